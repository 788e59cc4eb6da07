//! `needs`: waiting for a task on other hosts, and saying what a failure has blocked.

use std::rc::Rc;

use serde_json::json;

use crate::inventory::HostId;
use crate::playbook::{Item, Need};
use crate::report::{Event, Finished, Status, TaskInfo, TaskRunId, Wait};
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::run::state::batch::Batch;
use crate::run::state::play::PlayRun;
use crate::run::state::program::location;
use crate::schedule::{Job, StepResult, WatchId};
use crate::source::Diagnostic;
use crate::vars::{Level, View};
use crate::yaml::Node;

/// Whether the conditions that all of an item's tasks share hold. One about a loop's item is undetermined.
fn shared_conditions_hold(item: &Item, view: &View) -> Result<bool, Stop> {
    let mut tasks = Vec::new();
    item.each_task(&mut |task| tasks.push(task));
    let Some(first) = tasks.first() else {
        return Ok(false);
    };
    let is_shared = |condition: &&Node| {
        tasks.iter().all(|task| {
            task.context
                .when
                .iter()
                .any(|other| other.id() == condition.id())
        })
    };
    let shared: Vec<Node> = first
        .context
        .when
        .iter()
        .filter(is_shared)
        .cloned()
        .collect();
    let mut view = view.clone().of_task(first);
    let mut unknown = view.unknown.as_deref().cloned().unwrap_or_default();
    for looping in tasks.iter().filter_map(|task| task.looping.as_ref()) {
        for name in [looping.var.clone(), "ansible_loop".into()]
            .into_iter()
            .chain(looping.index_var.clone())
        {
            unknown.set(Level::Set, name, None);
        }
    }
    view.unknown = Some(Rc::new(unknown));
    Evaluator::new(view).holds(&shared)
}

/// The hosts of the play that `pattern` names.
fn needed_hosts(play: &PlayRun, need: &Need, pattern: &str) -> Result<Vec<HostId>, Diagnostic> {
    let inventory = play.engine.vars.inventory.borrow();
    let select = || {
        Ok(inventory
            .select_unlimited(&play.pattern)?
            .into_iter()
            .collect())
    };
    let of_play = play
        .unlimited
        .get_or_init(select)
        .as_ref()
        .map_err(Diagnostic::clone)?;
    let mut hosts = inventory
        .select_unlimited(pattern)
        .map_err(|problem| problem.or_at(&need.task.span))?;
    hosts.retain(|host| of_play.contains(host));
    let task = &need.task.name;
    if hosts.is_empty() {
        let problem = Diagnostic::new(format!(
            "`{task}` is needed on `{pattern}`, which names no host of this play"
        ));
        return Err(problem
            .at(&need.task.span)
            .help("a task can only wait for hosts that run the same play"));
    }
    let count = hosts.len();
    hosts.retain(|host| play.batch_of.contains_key(host));
    if hosts.len() < count {
        play.engine.warn(format!(
            "`{task}` is needed on hosts of `{pattern}` that are outside the limit; it counts as done there"
        ));
    }
    Ok(hosts)
}

fn in_later_batch(play: &PlayRun, need: &Need, host: HostId) -> Diagnostic {
    let host = play.engine.vars.name(host);
    Diagnostic::new(format!(
        "`{}` is needed on {host}, which is in a later `serial` batch",
        need.task.name
    ))
    .at(&need.task.span)
    .help("list the needed hosts first in `hosts`, or give them a play of their own")
}

/// The needs that can be seen to be impossible before the play starts.
pub fn impossible_needs(play: &PlayRun, hosts: &[HostId]) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut unknowns = None;
    for (item, need) in play
        .vars
        .play
        .items()
        .flat_map(|item| item.order().needs.iter().map(move |need| (item, need)))
    {
        let Some(node) = need.hosts.as_ref().filter(|node| node.is_literal()) else {
            continue;
        };
        let pattern = Evaluator::new(play.view(None))
            .texts(node)
            .unwrap_or_default()
            .join(",");
        let batch = |host: &HostId| play.batch_of.get(host);
        let (problem, needed_in) = match needed_hosts(play, need, &pattern)
            .map(|needed| needed.into_iter().max_by_key(batch))
        {
            Ok(Some(last)) => (in_later_batch(play, need, last), batch(&last)),
            Ok(None) => continue,
            Err(problem) => (problem, Some(&usize::MAX)),
        };
        let mut too_early = hosts.iter().filter(|host| batch(host) < needed_in);
        let unknowns = unknowns.get_or_insert_with(|| play.unknowns());
        if too_early.any(|host| {
            matches!(
                shared_conditions_hold(item, &unknowns.apply_to(play.view(Some(*host)))),
                Ok(true)
            )
        }) {
            problems.push(problem);
        }
    }
    problems
}

pub async fn await_needs(batch: Rc<Batch>, job: Job, item: Item) {
    let view = batch.view(&job, job.lane);
    // A host that skips the item waits for nobody, and is blocked by nobody.
    let skips = || matches!(shared_conditions_hold(&item, &view), Ok(false));
    let met = if skips() {
        Ok(())
    } else {
        await_each_need(&batch, &job, &item, &Evaluator::new(view.clone())).await
    };
    let step_result = match met {
        Ok(()) | Err(Stop::Cancelled | Stop::Undetermined(_)) => StepResult::Done,
        Err(_) if skips() => StepResult::Done,
        Err(stop) => {
            let slot = batch.slot(job.lane);
            let outcome = Outcome::stopped(stop, item.span());
            batch
                .play
                .engine
                .count(batch.host(slot), |counts| counts.failed += 1);
            let mut finished = finished_for_node(
                &batch,
                slot,
                job.place.node,
                Status::Failed,
                outcome.result.into(),
            );
            finished.task = Rc::new(TaskInfo {
                name: finished.task.name.clone(),
                location: location(item.span()),
                ..TaskInfo::default()
            });
            batch.play.engine.sink.emit(Event::TaskFinished(finished));
            StepResult::Failed { fatal: false }
        }
    };
    batch.finish(job.lane, step_result);
}

async fn await_each_need(
    batch: &Batch,
    job: &Job,
    item: &Item,
    eval: &Evaluator,
) -> Result<(), Stop> {
    for need in &item.order().needs {
        let Some(node) = batch.vars.graph.find(&need.task.name) else {
            continue;
        };
        let pattern = loop {
            match need
                .hosts
                .as_ref()
                .map(|hosts| eval.texts(hosts))
                .transpose()
            {
                Err(Stop::Peer(peer))
                    if batch.vars.schedule.borrow_mut().await_peer(job.lane, peer) => {}
                texts => break texts?.map(|texts| texts.join(",")),
            }
            batch.sleep(job.lane).await?;
        };
        let (watch, lost) = shared_watch(batch, node, need, &pattern)?;
        if lost.is_none()
            && batch
                .vars
                .schedule
                .borrow_mut()
                .await_watch(job.lane, watch)
        {
            let what = format!(
                "task {} on {}",
                need.task.name,
                pattern.as_deref().unwrap_or("every host")
            );
            let host = batch.name(batch.slot(job.lane));
            batch.play.engine.sink.emit(Event::HostWaiting {
                host,
                wait: Wait {
                    limit: "needs",
                    what,
                },
            });
            batch.sleep(job.lane).await?;
        }
        let failed = batch
            .vars
            .schedule
            .borrow()
            .failed_on(watch)
            .map(|slot| batch.host(slot));
        if let Some(host) = lost
            .or(failed)
            .map(|host| batch.play.engine.vars.name(host))
        {
            return Err(Stop::failed(format!(
                "blocked by `{}`, which did not succeed on {host}",
                need.task.name
            )));
        }
    }
    Ok(())
}

/// All the hosts that give the same pattern share one watch.
fn shared_watch(
    batch: &Batch,
    node: usize,
    need: &Need,
    pattern: &Option<String>,
) -> Result<(WatchId, Option<HostId>), Diagnostic> {
    let make = || {
        let hosts = match pattern {
            Some(pattern) => needed_hosts(&batch.play, need, pattern)?,
            None => batch.vars.hosts.clone(),
        };
        if let Some(later) = hosts
            .iter()
            .find(|host| batch.play.batch_of.get(host) > Some(&batch.number))
        {
            return Err(in_later_batch(&batch.play, need, *later));
        }
        let lost = hosts
            .iter()
            .copied()
            .find(|host| batch.play.engine.failed_hosts.borrow().contains(host));
        let slots: Vec<usize> = hosts
            .iter()
            .filter_map(|host| batch.vars.slot(*host))
            .collect();
        Ok((batch.vars.schedule.borrow_mut().watch(node, &slots), lost))
    };
    batch
        .watches
        .borrow_mut()
        .entry((node, pattern.clone()))
        .or_insert_with(make)
        .clone()
}

/// Says that a task with an `after` is left out on a host that has failed.
pub fn report_blocked(batch: &Batch, slot: usize, node: usize, by: usize) {
    let by = batch.vars.graph.node(by);
    let message = format!(
        "blocked by `{}`, which did not succeed",
        by.id.as_ref().unwrap_or(&by.label)
    );
    let result = json!({"changed": false, "skipped": true, "msg": message});
    batch
        .play
        .engine
        .count(batch.host(slot), |counts| counts.skipped += 1);
    let mut finished = finished_for_node(batch, slot, node, Status::Skipped, result);
    finished.show_result = true;
    batch.play.engine.sink.emit(Event::TaskFinished(finished));
}

fn finished_for_node(
    batch: &Batch,
    slot: usize,
    node: usize,
    status: Status,
    result: serde_json::Value,
) -> Box<Finished> {
    let info = TaskInfo {
        name: batch.vars.graph.node(node).label.clone(),
        ..TaskInfo::default()
    };
    let unit = TaskRunId(batch.play.engine.next_number());
    Box::new(Finished::new(
        unit,
        batch.name(slot),
        Rc::new(info),
        status,
        result,
    ))
}
