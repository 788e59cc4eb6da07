//! `loop`, `with_*` and `loop_control`.

use pvbook_converge::Json;

use super::attempts::{render_result_keywords, run_item};
use super::call::TaskCall;
use super::stopped::stopped_outcome;
use crate::playbook::Loop;
use crate::report::{Event, Status};
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::loop_items::LoopItems;
use crate::run::render::stop::Stop;
use crate::template::{self, Value};

pub async fn run_loop(call: &TaskCall, looping: &Loop) -> Outcome {
    let items = match call.evaluate(|| LoopItems::new(looping, &call.eval)).await {
        Ok(items) => items,
        Err(stop) => return without_items(call, stop).await,
    };
    if items.values.is_empty() {
        let reason = ("skipped_reason", "No items in the list".into());
        return Outcome::of([
            ("changed", false.into()),
            ("skipped", true.into()),
            reason,
            ("results", Json::Array(vec![])),
        ]);
    }
    let evals = (0..items.values.len()).map(|index| items.eval(index, &call.eval));
    // One item under `no_log` hides the whole task, whose result holds them all.
    let no_log = &call.task.context.no_log;
    if no_log.is_some()
        && evals
            .clone()
            .all(|eval| matches!(eval.flag(no_log), Ok(Some(false))))
    {
        call.reporter.secrets.no_log.set(false);
    }
    let mut total = LoopResults::default();
    for (index, eval) in evals.enumerate() {
        let rested = if index > 0 {
            call.delay(items.pause, "the next item").await
        } else {
            Ok(())
        };
        let mut outcome = match rested {
            Ok(()) => run_item(call, &eval).await,
            Err(stop) => stopped_outcome(call, stop, &eval),
        };
        if outcome.cancelled {
            return total.cut_short(outcome);
        }
        let ends = close_item(call, looping, &eval, &mut outcome).await;
        total.add(outcome);
        if ends {
            break;
        }
    }
    total.outcome()
}

/// As in Ansible, a loop over something undefined is no error where `when` is false.
async fn without_items(call: &TaskCall, stop: Stop) -> Outcome {
    if matches!(stop, Stop::Undefined { .. } | Stop::Undetermined(_))
        && let Ok(Some(condition)) = call
            .evaluate(|| call.eval.first_false(&call.task.context.when))
            .await
    {
        return Outcome::skipped(condition);
    }
    let mut outcome = stopped_outcome(call, stop, &call.eval);
    if let Err(stop) = render_result_keywords(call, &call.eval, &mut outcome).await {
        outcome.stop(stop, &call.task.span);
    }
    outcome
}

/// Reports an item, and says whether it ends the loop.
async fn close_item(
    call: &TaskCall,
    looping: &Loop,
    eval: &Evaluator,
    outcome: &mut Outcome,
) -> bool {
    let locals = eval.view.locals.iter().flat_map(|locals| &locals.vars);
    let mut locals = locals.filter_map(|(name, var)| Some((name, var.data()?)));
    for (name, value) in locals.clone() {
        outcome.set(name, template::to_json(value));
    }
    call.register(outcome);
    let breaks = call
        .evaluate(|| Ok(!looping.break_when.is_empty() && eval.holds(&looping.break_when)?))
        .await;
    let label = match &looping.label {
        _ if call.reporter.secrets.no_log.get() => "(hidden by no_log)".to_owned(),
        Some(label) => eval
            .name_to_show(label)
            .unwrap_or_else(|_| label.text().unwrap_or_default().to_owned()),
        None => locals
            .next()
            .map(|(_, item)| item_label(call, item))
            .unwrap_or_default(),
    };
    let ends = breaks.unwrap_or_else(|stop| {
        outcome.stop(stop, &call.task.span);
        true
    });
    call.engine().sink.emit(Event::ItemFinished {
        host: call.reporter.host.clone(),
        task: call.reporter.info.clone(),
        label,
        status: outcome.status(),
        result: call.censored(outcome.result.clone()),
    });
    ends
}

/// Masks the item's values before they are quoted and joined.
fn item_label(call: &TaskCall, item: &Value) -> String {
    let plain = template::to_json(item);
    let mut masked = plain.clone();
    call.reporter.secrets.mask_json(&mut masked);
    if masked == plain {
        template::to_text(item)
    } else {
        template::to_text(&template::from_json(&masked))
    }
}

/// The outcomes of a loop's items, as one.
#[derive(Default)]
struct LoopResults {
    whole: Outcome,
    results: Vec<Json>,
    statuses: Vec<Status>,
    changed: bool,
    /// Some failure is not ignored.
    has_unignored_failure: bool,
}

impl LoopResults {
    fn add(&mut self, item: Outcome) {
        let status = item.status();
        let is_first_failure = status == Status::Failed && !self.statuses.contains(&status);
        self.changed |= item.is("changed");
        self.has_unignored_failure |= status.is_failure() && !item.ignored;
        self.statuses.push(status);
        self.results.push(item.result.into());
        let whole = &mut self.whole;
        whole.changes.extend(item.changes);
        whole.fates.extend(item.fates);
        whole.notify.extend(item.notify);
        whole.parts.extend(item.parts);
        whole.show |= item.show;
        whole.diagnostic = whole.diagnostic.take().or(item.diagnostic);
        if is_first_failure {
            whole.failed_pve_task = item.failed_pve_task;
        }
        whole.delegated_to = item.delegated_to.or(whole.delegated_to.take());
    }

    /// The outcome of an interrupted loop. If any item has run, the task fails and keeps the results so far.
    fn cut_short(self, cancelled: Outcome) -> Outcome {
        if self.results.is_empty() {
            return cancelled;
        }
        let done = self.results.len();
        let mut outcome = self.outcome();
        outcome.fail(format!("stopped after {done} of the loop's items"));
        outcome.ignored = false;
        outcome
    }

    fn outcome(self) -> Outcome {
        let Self {
            mut whole,
            results,
            statuses,
            changed,
            has_unignored_failure,
        } = self;
        let skipped = statuses.iter().all(|status| *status == Status::Skipped);
        whole.set("results", results);
        whole.set("skipped", skipped);
        whole.set("changed", changed);
        whole.set(
            "msg",
            if skipped {
                "All items skipped"
            } else {
                "All items completed"
            },
        );
        if statuses.contains(&Status::Unreachable) {
            whole.set("unreachable", true);
        }
        if statuses.contains(&Status::Failed) {
            whole.fail("One or more items failed".into());
        } else if statuses.contains(&Status::Undetermined) {
            whole.set("undetermined", true);
            whole.set("msg", "One or more items are undetermined");
        }
        whole.ignored = whole.status().is_failure() && !has_unignored_failure;
        whole
    }
}
