//! `poll: 0` on a Proxmox module. The task is seen to its end at once, and its result is kept for `async_status`.

use std::cell::RefCell;
use std::collections::HashMap;

use pvbook_converge::{Json, Map};

use crate::run::outcome::Outcome;

#[derive(Default)]
pub struct AsyncJobs(RefCell<HashMap<String, Map>>);

impl AsyncJobs {
    /// Makes `outcome` that of a finished job. `number` is unique in the run.
    pub fn keep(&self, number: u64, outcome: &mut Outcome) {
        let id = format!("pve{number}.{}", std::process::id());
        outcome.set("ansible_job_id", id.as_str());
        outcome.set("started", true);
        outcome.set("finished", true);
        self.0.borrow_mut().insert(id, outcome.result.clone());
    }

    /// The outcome of `async_status` with these arguments, if they name a job that is kept here.
    pub fn status(&self, args: &Map) -> Option<Outcome> {
        let id = args.get("jid")?.as_str()?;
        let mut jobs = self.0.borrow_mut();
        if args.get("mode").and_then(Json::as_str) == Some("cleanup") {
            jobs.remove(id)?;
            return Some(Outcome::of([
                ("changed", false.into()),
                ("ansible_job_id", id.into()),
            ]));
        }
        // The change has been reported by the task itself, but playbooks look for it here.
        Some(Outcome {
            result: jobs.get(id)?.clone(),
            ..Outcome::default()
        })
    }
}
