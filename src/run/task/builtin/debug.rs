//! `debug`.

use crate::playbook::Args;
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::{Evaluator, to_map};
use crate::run::render::stop::Stop;
use crate::template;

pub fn debug(args: &Args, eval: &Evaluator, verbosity: u8) -> Result<Outcome, Stop> {
    let mut given = to_map(&eval.arguments(args, &["var"])?);
    let message = given.shift_remove("msg");
    let options: builtin_specs::Debug = builtin_specs::DEBUG.parse(given)?;
    if options.verbosity > verbosity {
        return Ok(Outcome::of([
            ("skipped", true.into()),
            ("skipped_reason", "Verbosity threshold not met.".into()),
        ]));
    }
    let mut outcome = match (args.named.get("var"), message.or(options.msg)) {
        _ if options.var.is_some() => {
            return Err(Stop::failed(
                "write `var` in the task itself: data is never run as an expression",
            ));
        }
        (Some(_), Some(_)) => return Err(Stop::failed("`debug` takes `msg` or `var`, not both")),
        (Some(var), None) => {
            // An undefined variable is only reported, but a template that is to give its name must work.
            eval.value(var)?;
            let value = match eval.or_stop(eval.templar().evaluate(var, &eval.scope)) {
                Err(Stop::Undefined { problem, .. }) => {
                    format!("VARIABLE IS NOT DEFINED! ({})", problem.message).into()
                }
                value => template::to_json(&value?),
            };
            let name = eval
                .text(var)
                .unwrap_or_else(|_| var.text().unwrap_or_default().to_owned());
            // The task's status is read from its result, so a variable named `failed` must not become a key of it.
            let is_flag = [
                "failed",
                "changed",
                "skipped",
                "unreachable",
                "undetermined",
            ]
            .contains(&name.as_str());
            Outcome::of([(&if is_flag { format!("var {name}") } else { name }, value)])
        }
        (None, message) => Outcome::of([("msg", message.unwrap_or_else(|| "Hello world!".into()))]),
    };
    outcome.show = true;
    Ok(outcome)
}
