//! Telling whether a step takes addresses from a range. They go to the hosts in the order in which those begin the step,
//! so under `graph` all hosts must begin it together.

use pvbook_converge::{AddressRange, Json, Kind};

use crate::playbook::{Action, Task};
use crate::run::render::evaluator::Evaluator;
use crate::run::state::batch::Batch;
use crate::schedule::Job;
use crate::template;

/// Whether the arguments of the job's own host have a range. The first host that has one gathers the rest.
pub fn has_address_range(batch: &Batch, job: &Job, task: &Task) -> bool {
    let Action::Module(spec, args) = &task.action else {
        return false;
    };
    if spec.kind != Kind::Pve || spec.read_only || batch.vars.hosts.len() < 2 {
        return false;
    }
    let mut nodes: Vec<_> = args.spread.iter().collect();
    for (name, _, node) in args.named.named() {
        // community.proxmox's modules have them in `ipconfig` and `netif`.
        if name.starts_with("ipconfig") || (name.starts_with("net") && name != "network_data") {
            nodes.push(node);
        }
    }
    if nodes.is_empty() {
        return false;
    }
    // An argument may take its range from the loop's item.
    nodes.extend(task.looping.iter().map(|looping| &looping.items));
    let mut view = batch.view(job, job.lane).of_task(task);
    view.viewpoint = None;
    let eval = Evaluator::new(view);
    let mut values = nodes.into_iter().filter_map(|node| eval.value(node).ok());
    values.any(|value| holds_range(&template::to_json(&value)))
}

fn holds_range(value: &Json) -> bool {
    match value {
        Json::String(text) => AddressRange::occurs_in(text),
        Json::Array(items) => items.iter().any(holds_range),
        Json::Object(map) => map.values().any(holds_range),
        _ => false,
    }
}
