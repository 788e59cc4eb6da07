//! Runs the built-in that a task names.

use pvbook_converge::Spec;
use serde::de::DeserializeOwned;

use super::assert::assert;
use super::debug::debug;
use super::include_vars::include_vars;
use super::inventory::{add_host, group_by};
use super::pause::pause;
use super::set_fact::set_fact;
use super::set_stats::set_stats;
use super::validate::validate_argument_spec;
use crate::playbook::Args;
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::{Evaluator, to_map};
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::task::call::TaskCall;
use crate::run::task::gates::needed_gates;
use crate::run::task::timeout::{task_timeout, with_timeout};

pub async fn run_builtin(
    call: &TaskCall,
    spec: &Spec,
    args: &Args,
    iteration: &Iteration,
) -> Result<Outcome, Stop> {
    // Most end at once, but `throttle` also spaces out their tries and items.
    if call.task.context.throttle.is_some()
        && (!call.task.until.is_empty() || call.task.looping.is_some())
    {
        call.acquire(
            call.evaluate(|| needed_gates(call, iteration, false))
                .await?,
        )
        .await?;
    }
    if std::ptr::eq(spec, &builtin_specs::PAUSE) {
        let options = call.evaluate(|| parse(spec, args, &iteration.eval)).await?;
        let timeout = call
            .evaluate(|| task_timeout(call, &iteration.eval))
            .await?;
        return Box::pin(with_timeout(timeout, pause(call, options)))
            .await
            .unwrap_or_else(|late| Ok(*late));
    }
    let eval = &iteration.eval;
    call.evaluate(|| match spec.name {
        "debug" => debug(args, eval, call.engine().options.verbosity),
        "assert" => assert(args, eval),
        "set_fact" => set_fact(call, args, iteration),
        "fail" => {
            let message = parse::<builtin_specs::Fail>(spec, args, eval)?.msg;
            Ok(Outcome::of([
                ("failed", true.into()),
                (
                    "msg",
                    message.unwrap_or("Failed as requested from task".into()),
                ),
            ]))
        }
        "include_vars" => include_vars(call, parse(spec, args, eval)?, iteration),
        "add_host" => add_host(call, args, eval),
        "group_by" => group_by(call, parse(spec, args, eval)?),
        "set_stats" => Ok(set_stats(
            call,
            call.reporter.secrets.collect(|| parse(spec, args, eval))?,
        )),
        "validate_argument_spec" => validate_argument_spec(parse(spec, args, eval)?, eval),
        other => Err(Stop::failed(format!(
            "`{other}` is not built into the engine"
        ))),
    })
    .await
}

fn parse<A: DeserializeOwned>(spec: &Spec, args: &Args, eval: &Evaluator) -> Result<A, Stop> {
    Ok(spec.parse(to_map(&eval.arguments(args, &[])?))?)
}
