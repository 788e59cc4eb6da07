//! Runs a task, or one item of its loop: `when`, the action, `changed_when`, `failed_when` and the retries of `until`.

use pvbook_converge::Mode;

use super::builtin::{check_arguments, run_builtin};
use super::call::TaskCall;
use super::include::run_include;
use super::meta::run_meta;
use super::module::run_module;
use super::stopped::stopped_outcome;
use crate::playbook::Action;
use crate::report::{Event, Status};
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::handlers::Notified;
use crate::yaml::Node;

const DEFAULT_RETRIES: usize = 3;

const DEFAULT_DELAY: f64 = 5.0;

/// The whole task if it has no loop, or else one item.
pub async fn run_item(call: &TaskCall, eval: &Evaluator) -> Outcome {
    let mut outcome = match call.evaluate(|| begin(call, eval)).await {
        Ok(Start::Run(iteration)) => {
            let mut outcome = try_until(call, &iteration).await;
            outcome.delegated_to = iteration.delegate.map(|delegate| delegate.name);
            outcome
        }
        Ok(Start::Skip(skipped)) => return skipped,
        Err(stop) => stopped_outcome(call, stop, eval),
    };
    if let Err(stop) = render_result_keywords(call, eval, &mut outcome).await {
        outcome.stop(stop, &call.task.span);
    }
    outcome
}

/// What `when` decided.
enum Start {
    Run(Iteration),
    Skip(Outcome),
}

/// Evaluates `when`, and the keywords that the action needs.
fn begin(call: &TaskCall, eval: &Evaluator) -> Result<Start, Stop> {
    let context = &call.task.context;
    if call.task.looping.is_none()
        && let Ok(Some(no_log)) = eval.flag(&context.no_log)
    {
        call.reporter.secrets.no_log.set(no_log);
    }
    if let Some(condition) = eval.first_false(&context.when)? {
        return Ok(Start::Skip(Outcome::skipped(condition)));
    }
    if call.notified == Notified::Possibly {
        return Err(Stop::Undetermined(
            "the task that notifies it is undetermined".into(),
        ));
    }
    // These keywords are rendered again when the task ends, too late to report an error, so check them now.
    for flag in [
        &context.no_log,
        &context.run_once,
        &context.any_errors_fatal,
    ] {
        eval.flag(flag)?;
    }
    let iteration = Iteration::new(&call.task, eval)?;
    iteration.machine()?;
    Ok(Start::Run(iteration))
}

async fn try_until(call: &TaskCall, iteration: &Iteration) -> Outcome {
    let task = &call.task;
    let eval = &iteration.eval;
    let limits = || {
        let default_retries = if task.until.is_empty() {
            0
        } else {
            DEFAULT_RETRIES
        };
        Ok((
            eval.count(&task.retries)?.unwrap_or(default_retries),
            eval.number(&task.delay)?.unwrap_or(DEFAULT_DELAY),
        ))
    };
    let (retries, delay) = match call.evaluate(limits).await {
        Ok(limits) => limits,
        Err(stop) => return stopped_outcome(call, stop, eval),
    };
    let mut attempt = 0;
    loop {
        attempt += 1;
        let mut outcome = run_action(call, iteration)
            .await
            .unwrap_or_else(|stop| stopped_outcome(call, stop, eval));
        if outcome.cancelled
            || outcome.diagnostic.is_some()
            || outcome.is("undetermined")
            || outcome.is("unreachable")
        {
            return outcome;
        }
        if retries > 0 {
            outcome.set("attempts", attempt);
        }
        let again = match apply_conditions(call, eval, &mut outcome, retries > 0).await {
            Ok(true) => return outcome,
            Ok(false) if call.engine().options.mode == Mode::Plan => Err(Stop::Undetermined(
                "`until` does not hold yet, and a plan does not wait".into(),
            )),
            Ok(false) if attempt > retries => {
                outcome.set("attempts", retries);
                outcome.set("failed", true);
                outcome
                    .result
                    .entry("msg")
                    .or_insert_with(|| format!("`until` did not hold in {attempt} tries").into());
                return outcome;
            }
            Ok(false) => Box::pin(await_retry(call, attempt, retries, delay)).await,
            Err(stop) => Err(stop),
        };
        if let Err(stop) = again {
            outcome.stop(stop, &task.span);
            return outcome;
        }
    }
}

async fn await_retry(
    call: &TaskCall,
    attempt: usize,
    retries: usize,
    delay: f64,
) -> Result<(), Stop> {
    let host = call.reporter.host.clone();
    let task = call.reporter.info.clone();
    call.engine().sink.emit(Event::Retrying {
        host,
        task,
        attempt: attempt as u64,
        attempts: (retries as u64).saturating_add(1),
    });
    // With no delay, a built-in would never let a signal in.
    tokio::task::yield_now().await;
    call.delay(if delay < 0.0 { 1.0 } else { delay }, "the next try")
        .await
}

async fn run_action(call: &TaskCall, iteration: &Iteration) -> Result<Outcome, Stop> {
    let mut outcome = match &call.task.action {
        Action::Builtin(spec, args) => run_builtin(call, spec, args, iteration).await?,
        Action::Module(_, args) | Action::External(_, args) => {
            Box::pin(run_module(call, args, iteration)).await?
        }
        Action::Include(include) => {
            call.evaluate(|| run_include(call, include, iteration))
                .await?
        }
        Action::Meta(meta) => Box::pin(run_meta(call, *meta, iteration)).await?,
        Action::CheckArguments(spec) => {
            call.evaluate(|| check_arguments(spec, Default::default(), &iteration.eval))
                .await?
        }
    };
    for flag in ["failed", "changed"] {
        if !outcome.result.contains_key(flag) && !outcome.is("unreachable") {
            outcome.set(flag, false);
        }
    }
    Ok(outcome)
}

/// Whether the conditions hold for the result. If one is broken, the result says why under `field`.
async fn judge(
    call: &TaskCall,
    eval: &Evaluator,
    outcome: &mut Outcome,
    conditions: &[Node],
    field: &str,
) -> Result<bool, Stop> {
    call.register(outcome);
    let verdict = call.evaluate(|| eval.holds(conditions)).await;
    if let Err(Stop::Undefined { problem, .. } | Stop::Failed(problem)) = &verdict {
        outcome.set(field, problem.to_string());
    }
    verdict
}

/// Applies `changed_when` and `failed_when`, and says whether the tries are over.
async fn apply_conditions(
    call: &TaskCall,
    eval: &Evaluator,
    outcome: &mut Outcome,
    retrying: bool,
) -> Result<bool, Stop> {
    let task = &call.task;
    if !task.changed_when.is_empty() && !outcome.is("skipped") {
        let changed = judge(
            call,
            eval,
            outcome,
            &task.changed_when,
            "changed_when_result",
        )
        .await?;
        outcome.set("changed", changed);
    }
    if !task.failed_when.is_empty() && !outcome.is("skipped") {
        let failed = judge(call, eval, outcome, &task.failed_when, "failed_when_result").await?;
        outcome.set("failed", failed);
        outcome.set("failed_when_result", failed);
    }
    // A command that check mode skips has no output to wait for.
    if !retrying || outcome.is("skipped") {
        return Ok(true);
    }
    if task.until.is_empty() {
        return Ok(!outcome.is("failed"));
    }
    call.register(outcome);
    call.evaluate(|| eval.holds(&task.until)).await
}

/// Renders the keywords that depend on how the item ended.
pub async fn render_result_keywords(
    call: &TaskCall,
    eval: &Evaluator,
    outcome: &mut Outcome,
) -> Result<(), Stop> {
    let context = &call.task.context;
    let ignoring = match outcome.status() {
        Status::Failed => &context.ignore_errors,
        Status::Unreachable => &context.ignore_unreachable,
        _ if context.notify.is_empty() => return Ok(()),
        status => {
            call.register(outcome);
            let render = || {
                context
                    .notify
                    .iter()
                    .map(|node| eval.texts(node))
                    .collect::<Result<Vec<_>, _>>()
            };
            let notify = call.evaluate(render).await?.concat();
            if status == Status::Changed {
                for name in &notify {
                    call.batch.play.handlers.check_notification(name)?;
                }
            }
            outcome.notify = notify;
            return Ok(());
        }
    };
    outcome.ignored = call.evaluate(|| eval.flag(ignoring)).await? == Some(true);
    Ok(())
}
