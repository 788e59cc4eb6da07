//! Runs one batch: each job that the schedule hands out becomes a future.

use std::rc::Rc;
use std::task::{Context, Waker};

use tokio::task::JoinSet;

use super::address_ranges::has_address_range;
use super::needs::{await_needs, report_blocked};
use crate::config::Gathering;
use crate::playbook;
use crate::report::{self, Wait};
use crate::run::render::evaluator::Evaluator;
use crate::run::state::batch::Batch;
use crate::run::state::handlers::Notified;
use crate::run::state::program::{Purpose, StepKind, TaskStep, is_always_once};
use crate::run::task::call::TaskCall;
use crate::run::task::execute::run_task;
use crate::schedule::{Event, Job, LaneId, Pace, Part, StepResult};

/// Steps that end at once never yield, so after this many the runtime gets a turn for I/O and signals.
const STEPS_PER_TURN: usize = 512;

/// The modules that make a guest, and choose its node if that is `auto`.
const PLACING_MODULES: &[&str] = &["vm", "ct", "vm_clone", "vm_create", "ct_clone", "ct_create"];

/// The modules that move a guest, and choose its node if they are given `away_from`.
const MIGRATING_MODULES: &[&str] = &["vm_migrate", "ct_migrate"];

pub async fn run_batch(batch: &Rc<Batch>) {
    let engine = &batch.play.engine;
    let mut running = JoinSet::new();
    let mut steps = 0;
    loop {
        if engine.is_interrupted() {
            batch.halt();
        }
        let event = batch.vars.schedule.borrow_mut().next_event();
        if let Some(event) = event {
            handle_event(batch, event, &mut running);
            steps += 1;
            if steps % STEPS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
            continue;
        }
        batch.grant_gates();
        if running.is_empty() {
            return;
        }
        tokio::select! {
            Some(ended) = running.join_next() => {
                if let Err(Ok(panic)) = ended.map_err(tokio::task::JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
            () = batch.gates_changed.notified() => {}
            _ = engine.unless_interrupted(std::future::pending::<()>()), if !batch.is_halted() => {}
        }
    }
}

fn handle_event(batch: &Rc<Batch>, event: Event, running: &mut JoinSet<()>) {
    let sink = &batch.play.engine.sink;
    match event {
        Event::Run(job) => start_job(batch, job, running),
        Event::Wake(lane) => batch.wake(lane),
        Event::Blocked { host, node, by } => report_blocked(batch, host, node, by),
        Event::Done { host } => sink.emit(report::Event::HostDone {
            host: batch.name(host),
        }),
        Event::Held { .. } if batch.vars.lockstep => {}
        Event::Held { host, task } => {
            if let StepKind::Task(step) = batch.play.program.op(task) {
                let what = format!("the other hosts to reach `{}`", step.info.borrow().name);
                sink.emit(report::Event::HostWaiting {
                    host: batch.name(host),
                    wait: Wait {
                        limit: "barrier",
                        what,
                    },
                });
            }
        }
    }
}

fn start_job(batch: &Rc<Batch>, job: Job, running: &mut JoinSet<()>) {
    let lane = job.lane;
    let slot = batch.slot(job.lane);
    match batch.play.program.op(job.task) {
        StepKind::Task(step) => start_task(batch, job, &step, running),
        StepKind::Needs(item) => launch(await_needs(batch.clone(), job, item), running),
        StepKind::Flush => batch.finish(lane, batch.notifications.flush(slot)),
        StepKind::Role {
            once: Some(once), ..
        } if batch.roles.borrow().get(&(slot, once)) == Some(&true) => {
            batch.finish(lane, StepResult::Done);
        }
        StepKind::Role { body, .. } => {
            let tag = batch.vars.schedule.borrow().tag(lane);
            batch.finish(
                lane,
                StepResult::Enter(vec![Part {
                    key: "".into(),
                    fragment: body,
                    tag,
                    is_scope: true,
                }]),
            );
        }
        StepKind::RoleDone(once) => {
            batch
                .roles
                .borrow_mut()
                .entry((slot, once))
                .and_modify(|ended| *ended = true);
            batch.finish(lane, StepResult::Done);
        }
    }
}

fn start_task(batch: &Rc<Batch>, job: Job, step: &Rc<TaskStep>, running: &mut JoinSet<()>) {
    let task = &step.task;
    if job.pace == Pace::Free
        && task.context.delegate_to.is_some()
        && delegates_within(batch, &job, task)
    {
        return batch.finish(job.lane, StepResult::Regroup(Pace::Together));
    }
    if job.pace == Pace::Free
        && (chooses_nodes(batch, &job, task) || has_address_range(batch, &job, task))
    {
        return batch.finish(job.lane, StepResult::Regroup(Pace::Gathering));
    }
    let lanes = std::iter::once(job.lane).chain(job.others.iter().copied());
    let mut due = lanes.filter_map(|lane| {
        let due = should_run(batch, &job, lane, step);
        if due.is_none() {
            batch.finish(lane, StepResult::Done);
        }
        Some((lane, due?))
    });
    while let Some((lane, notified)) = due.next() {
        let mut call = TaskCall::new(batch, &job, lane, step, notified);
        // A `run_once` that cannot be rendered counts as set, so that the task fails once.
        if job.pace == Pace::Once
            && (is_always_once(&task.action)
                || !matches!(
                    call.eval.flag(&task.context.run_once),
                    Ok(Some(false) | None)
                ))
        {
            call.followers = Some(due.by_ref().map(|(lane, _)| lane).collect());
        }
        launch(run_task(call), running);
    }
}

/// `None` if the host skips the step and nothing is reported, as for a handler that was not notified.
fn should_run(batch: &Batch, job: &Job, lane: LaneId, step: &TaskStep) -> Option<Notified> {
    let slot = batch.slot(lane);
    let runs = match step.purpose {
        Purpose::Handler(number) => return batch.notifications.take_due(slot, number),
        Purpose::Task | Purpose::InHandler => true,
        Purpose::Gather => {
            let engine = &batch.play.engine;
            let asked =
                Evaluator::new(batch.view(job, lane)).flag(&batch.play.vars.play.gather_facts);
            match (asked, engine.options.gathering) {
                (Ok(Some(false)), _) => false,
                (_, Gathering::Smart) => !engine
                    .vars
                    .write(batch.host(slot), |written| written.gathered),
                _ => true,
            }
        }
    };
    if runs {
        Some(Notified::Certainly)
    } else {
        None
    }
}

/// Whether a host may delegate this step to another of the batch. What cannot be known yet counts as yes.
fn delegates_within(batch: &Batch, job: &Job, task: &playbook::Task) -> bool {
    if let Some(known) = batch.delegating.borrow().get(&job.task) {
        return *known;
    }
    let mut view = batch.view(job, job.lane).of_task(task);
    view.viewpoint = None;
    let within = batch.vars.hosts.len() > 1
        && batch.vars.hosts.iter().any(|&host| {
            view.host = Some(host);
            match Evaluator::new(view.clone()).optional_text(&task.context.delegate_to) {
                Ok(name) => name
                    .and_then(|name| view.run.inventory.borrow().find(&name))
                    .is_some_and(|delegate| {
                        delegate != host && batch.vars.slot(delegate).is_some()
                    }),
                Err(_) => true,
            }
        });
    batch.delegating.borrow_mut().insert(job.task, within);
    within
}

/// Whether pvbook chooses a node for some host's guest at this step. The choice goes by where the other hosts' guests
/// are, so it must not depend on how far those hosts have come.
fn chooses_nodes(batch: &Batch, job: &Job, task: &playbook::Task) -> bool {
    let playbook::Action::Module(spec, args) = &task.action else {
        return false;
    };
    if batch.vars.hosts.len() < 2 {
        return false;
    }
    if MIGRATING_MODULES.contains(&spec.name) {
        return args.named.get("away_from").is_some();
    }
    if !PLACING_MODULES.contains(&spec.name) {
        return false;
    }
    if let Some(known) = batch.placing.borrow().get(&job.task) {
        return *known;
    }
    let mut view = batch.view(job, job.lane).of_task(task);
    view.viewpoint = None;
    let argument = args.named.get("node").cloned();
    let chooses = batch.vars.hosts.iter().any(|&host| {
        view.host = Some(host);
        if let Ok(Some(node)) = Evaluator::new(view.clone()).optional_text(&argument) {
            return node == "auto";
        }
        matches!(view.given("pve_node"), Ok(Some(node)) if node.as_str() == Some("auto"))
    });
    batch.placing.borrow_mut().insert(job.task, chooses);
    chooses
}

/// Most steps end at their first poll, and never become a task of the runtime.
fn launch(work: impl Future<Output = ()> + 'static, running: &mut JoinSet<()>) {
    let mut work = Box::pin(work);
    if work
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
    {
        running.spawn_local(work);
    }
}
