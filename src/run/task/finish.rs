//! The end of a task: its variables, its notifications, the counts, the report and the host's next move.

use serde_json::json;

use super::call::Call;
use crate::inventory::HostId;
use crate::playbook::Action;
use crate::report::{Counts, Event, Finished, Status};
use crate::run::outcome::Outcome;
use crate::run::render::blame;
use crate::run::state::handlers::Notified;
use crate::schedule::Verdict;
use crate::source::Diagnostic;
use crate::template;
use crate::vars::{Gap, Level, Written};

pub fn finish_task(call: Call, mut outcome: Outcome) {
    let verdict = if outcome.cancelled {
        Verdict::Done
    } else {
        record(&call, &mut outcome)
    };
    for lane in call.followers.iter().flatten() {
        call.batch.finish(*lane, Verdict::Done);
    }
    call.batch.finish(call.lane, verdict);
}

fn record(call: &Call, outcome: &mut Outcome) -> Verdict {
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
    let verdict = next_move(call, outcome, status);
    // Ansible counts no `meta` task, and shows one only if it is skipped.
    let is_meta = matches!(call.task.action, Action::Meta(_));
    if !is_meta || !matches!(status, Status::Ok | Status::Skipped) {
        let includes = if let Verdict::Enter(parts) = &verdict {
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
    verdict
}

fn next_move(call: &Call, outcome: &mut Outcome, status: Status) -> Verdict {
    let fatal = || {
        let keyword = call
            .eval
            .flag(&call.task.context.any_errors_fatal)
            .unwrap_or(Some(true));
        call.followers.is_some() || keyword.unwrap_or(call.engine().options.any_errors_fatal)
    };
    match status {
        Status::Failed if !outcome.ignored => Verdict::Failed { fatal: fatal() },
        Status::Unreachable if !outcome.ignored => Verdict::Unreachable { fatal: fatal() },
        _ if !outcome.parts.is_empty() => Verdict::Enter(std::mem::take(&mut outcome.parts)),
        _ => outcome.verdict.take().unwrap_or(Verdict::Done),
    }
}

fn keep_variables(call: &Call) -> Result<(), Diagnostic> {
    let mut pending = call.pending.take();
    let is_setup = matches!(call.task.action, Action::Module(spec, _) if spec.name == "setup");
    pending.gathered |= is_setup && pending.has_facts();
    if call.followers.is_some() {
        call.batch
            .vars
            .hosts
            .iter()
            .try_for_each(|host| keep_on_host(call, *host, &pending))?;
    } else {
        keep_on_host(call, call.host, &pending)?;
    }
    call.delegated
        .take()
        .iter()
        .try_for_each(|(host, written)| keep_on_host(call, *host, written))
}

fn keep_on_host(call: &Call, host: HostId, new: &Written) -> Result<(), Diagnostic> {
    let (batch, play) = (&call.batch.vars, &call.batch.play);
    let at = batch.slot(host).map(|_| &call.place);
    call.engine().vars.write(host, |written| {
        written.absorb(new, at);
        written.forget_replaced(new, &|place| batch.schedule.borrow().is_past(place));
    });
    // The name of a file in `vars_files` may use a fact.
    if at.is_some() && (new.has_facts() || new.gap == Gap::Facts) {
        play.files
            .choose(&play.engine, &play.vars, Some(host), !new.gathered)?;
    }
    Ok(())
}

fn set_rescue_variables(call: &Call, outcome: &Outcome) {
    let name = call
        .task
        .name
        .as_ref()
        .and_then(|name| call.eval.text(name).ok())
        .unwrap_or_default();
    let task =
        json!({"name": name, "action": &*call.task.action_name, "tags": call.task.context.tags});
    let mut written = Written::default();
    for (name, value) in [
        ("ansible_failed_task", task),
        ("ansible_failed_result", outcome.result.clone().into()),
    ] {
        written.set(
            Level::Set,
            name.into(),
            Some(call.kept(template::from_json(&value))),
        );
    }
    call.engine()
        .vars
        .write(call.host, |own| own.absorb(&written, Some(&call.place)));
}

fn notify_handlers(call: &Call, outcome: &mut Outcome, status: Status) {
    let notified = match status {
        Status::Changed => Notified::Surely,
        Status::Undetermined => Notified::Perhaps,
        _ => return,
    };
    outcome
        .notify
        .drain(..)
        .for_each(|name| call.batch.notifications.notify(call.slot, name, notified));
}

fn report_result(call: &Call, outcome: Outcome, status: Status, rescued: bool) {
    let (unit, engine) = (&call.unit, call.engine());
    let no_log = unit.secrets.no_log.get();
    let message = outcome
        .result
        .get("msg")
        .and_then(|message| message.as_str());
    let blamed = || {
        blame::explain(
            message.filter(|_| status == Status::Failed)?,
            &call.task,
            &*call.eval.scope,
        )
    };
    let diagnostic = outcome.diagnostic.or_else(blamed);
    let result = call.censored(outcome.result);
    let mut finished = Finished::new(
        unit.id,
        unit.host.clone(),
        unit.info.clone(),
        status,
        result,
    );
    finished.changes = outcome.changes;
    for change in &mut finished.changes {
        unit.secrets.mask_diff(&mut change.diff);
    }
    finished.delegated_to = outcome.delegated_to.map(|name| unit.secrets.mask(&name));
    finished.ignored = outcome.ignored;
    finished.rescued = rescued;
    finished.no_log = no_log;
    finished.show_result = outcome.show;
    finished.show_diff = call
        .eval
        .flag(&call.task.context.diff)
        .ok()
        .flatten()
        .unwrap_or(engine.options.diff);
    finished.diagnostic = diagnostic
        .filter(|_| !no_log)
        .map(|problem| unit.secrets.mask(&problem.render()));
    engine.sink.emit(Event::TaskFinished(Box::new(finished)));
}

/// As Ansible counts: `ok` includes changes and ignored failures, and an include is one for each file.
fn count(counts: &mut Counts, outcome: &Outcome, rescued: bool, includes: usize) {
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
