//! The end of a task: its variables, its notifications, the counts, the report and the host's next move.

use serde_json::json;

use super::call::TaskCall;
use crate::inventory::HostId;
use crate::playbook::Action;
use crate::report::{Counts, Event, Finished, Status};
use crate::run::outcome::Outcome;
use crate::run::render::blame;
use crate::run::state::handlers::Notified;
use crate::schedule::StepResult;
use crate::source::Diagnostic;
use crate::template;
use crate::vars::{Level, TaskVars, UnknownVars};

pub fn finish_task(call: TaskCall, mut outcome: Outcome) {
    let step_result = if outcome.cancelled {
        StepResult::Done
    } else {
        record(&call, &mut outcome)
    };
    for lane in call.followers.iter().flatten() {
        call.batch.finish(*lane, StepResult::Done);
    }
    call.batch.finish(call.lane, step_result);
}

fn record(call: &TaskCall, outcome: &mut Outcome) -> StepResult {
    if outcome.status().is_failure() {
        // What a failed task set is dropped, even under `ignore_errors`.
        call.pending.take();
        call.delegated.take();
    }
    call.register(outcome);
    if let Err(problem) = keep_variables(call) {
        outcome.stop(problem.into(), &call.task.span);
    }
    let status = outcome.status();
    let rescued = status == Status::Failed
        && !outcome.ignored
        && call.batch.vars.schedule.borrow().would_rescue(call.lane);
    if rescued {
        set_rescue_variables(call, outcome);
    }
    notify_handlers(call, outcome, status);
    if let Some(once) = call.task.context.role.as_ref().and_then(|role| role.once)
        && status != Status::Skipped
        && !matches!(call.task.action, Action::Meta(_))
    {
        call.batch
            .roles
            .borrow_mut()
            .entry((call.slot, once))
            .or_default();
    }
    let step_result = next_move(call, outcome, status);
    // Ansible counts no `meta` task, and shows one only if it is skipped.
    let is_meta = matches!(call.task.action, Action::Meta(_));
    if !is_meta || !matches!(status, Status::Ok | Status::Skipped) {
        let includes = if let StepResult::Enter(parts) = &step_result {
            parts.len()
        } else {
            0
        };
        call.engine().count(call.host, |counts| {
            count(counts, outcome, rescued, includes)
        });
    }
    if !is_meta || status != Status::Ok {
        report_result(call, std::mem::take(outcome), status, rescued);
    }
    step_result
}

fn next_move(call: &TaskCall, outcome: &mut Outcome, status: Status) -> StepResult {
    let fatal = || {
        let keyword = call
            .eval
            .flag(&call.task.context.any_errors_fatal)
            .unwrap_or(Some(true));
        call.followers.is_some() || keyword.unwrap_or(call.engine().options.any_errors_fatal)
    };
    match status {
        Status::Failed if !outcome.ignored => StepResult::Failed { fatal: fatal() },
        Status::Unreachable if !outcome.ignored => StepResult::Unreachable { fatal: fatal() },
        _ if !outcome.parts.is_empty() => StepResult::Enter(std::mem::take(&mut outcome.parts)),
        _ => outcome.step_result.take().unwrap_or(StepResult::Done),
    }
}

fn keep_variables(call: &TaskCall) -> Result<(), Diagnostic> {
    let mut pending = call.pending.take();
    let is_setup = matches!(call.task.action, Action::Module(spec, _) if spec.name == "setup");
    pending.gathered |= is_setup && pending.has_facts();
    if call.followers.is_some() {
        for host in &call.batch.vars.hosts {
            keep_on_host(call, *host, &pending)?;
        }
    } else {
        keep_on_host(call, call.host, &pending)?;
    }
    for (host, written) in call.delegated.take() {
        keep_on_host(call, host, &written)?;
    }
    Ok(())
}

fn keep_on_host(call: &TaskCall, host: HostId, new: &TaskVars) -> Result<(), Diagnostic> {
    let batch = &call.batch.vars;
    let play = &call.batch.play;
    let at = batch.slot(host).map(|_| &call.place);
    call.engine().vars.write(host, |written| {
        written.merge_from(new, at);
        written.forget_replaced(new, &|place| batch.schedule.borrow().is_past(place));
    });
    // The name of a file in `vars_files` may use a fact.
    if at.is_some() && (new.has_facts() || new.unknown_vars == UnknownVars::Facts) {
        play.files
            .choose(&play.engine, &play.vars, Some(host), !new.gathered)?;
    }
    Ok(())
}

fn set_rescue_variables(call: &TaskCall, outcome: &Outcome) {
    let name = call
        .task
        .name
        .as_ref()
        .and_then(|name| call.eval.text(name).ok())
        .unwrap_or_default();
    let task =
        json!({"name": name, "action": &*call.task.action_name, "tags": call.task.context.tags});
    let mut written = TaskVars::default();
    for (name, var) in [
        (
            "ansible_failed_task",
            call.to_var(template::from_json(&task)),
        ),
        ("ansible_failed_result", call.result_var(&outcome.result)),
    ] {
        written.set(Level::Set, name.into(), Some(var));
    }
    call.engine()
        .vars
        .write(call.host, |own| own.merge_from(&written, Some(&call.place)));
}

fn notify_handlers(call: &TaskCall, outcome: &mut Outcome, status: Status) {
    let notified = match status {
        Status::Changed => Notified::Certainly,
        Status::Undetermined => Notified::Possibly,
        _ => return,
    };
    for name in outcome.notify.drain(..) {
        call.batch.notifications.notify(call.slot, name, notified);
    }
}

fn report_result(call: &TaskCall, outcome: Outcome, status: Status, rescued: bool) {
    let reporter = &call.reporter;
    let engine = call.engine();
    let no_log = reporter.secrets.no_log.get();
    let mut diagnostic = outcome.diagnostic;
    if diagnostic.is_none()
        && status == Status::Failed
        && let Some(error) = &outcome.error
    {
        diagnostic = blame::explain(error, &call.task, &call.eval, &reporter.secrets);
    }
    let result = call.censored(outcome.result);
    let mut finished = Finished::new(
        reporter.id,
        reporter.host.clone(),
        reporter.info.clone(),
        status,
        result,
    );
    finished.changes = outcome.changes;
    finished.fates = outcome.fates;
    for change in &mut finished.changes {
        reporter.secrets.mask_diff(&mut change.diff);
    }
    finished.delegated_to = outcome
        .delegated_to
        .map(|name| reporter.secrets.mask(&name));
    finished.failed_pve_task = outcome.failed_pve_task;
    finished.ignored = outcome.ignored;
    finished.rescued = rescued;
    finished.no_log = no_log;
    finished.show_result = outcome.show;
    finished.show_diff = match call.eval.flag(&call.task.context.diff) {
        Ok(Some(diff)) => diff,
        _ => engine.options.diff,
    };
    if !no_log && let Some(problem) = diagnostic {
        finished.diagnostic = Some(reporter.secrets.mask(&problem.render()));
    }
    engine.sink.emit(Event::TaskFinished(Box::new(finished)));
}

/// As Ansible counts: `ok` includes changes and ignored failures, and an include is one for each file.
pub fn count(counts: &mut Counts, outcome: &Outcome, rescued: bool, includes: usize) {
    let changed = u32::from(outcome.is("changed"));
    match outcome.status() {
        Status::Failed | Status::Unreachable if outcome.ignored => {
            counts.ok += 1;
            counts.ignored += 1;
            counts.changed += changed;
        }
        Status::Failed if rescued => counts.rescued += 1,
        Status::Failed => counts.failed += 1,
        Status::Unreachable => counts.unreachable += 1,
        Status::Skipped => counts.skipped += 1,
        Status::Undetermined => {
            counts.undetermined += 1;
            counts.ok += changed;
            counts.changed += changed;
        }
        Status::Ok | Status::Changed => {
            counts.ok += u32::try_from(includes.max(1)).unwrap_or(u32::MAX);
            counts.changed += changed;
        }
    }
}
