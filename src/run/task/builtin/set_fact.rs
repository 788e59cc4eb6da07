//! `set_fact`.

use crate::playbook::{Args, is_variable_name};
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::{Arguments, to_map};
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::task::call::TaskCall;
use crate::source::Diagnostic;
use crate::template;
use crate::vars::{Level, hide_if_secret};

/// A value that is undetermined leaves the task's other variables known.
pub fn set_fact(call: &TaskCall, args: &Args, iteration: &Iteration) -> Result<Outcome, Stop> {
    let eval = &iteration.eval;
    let secrets = &call.reporter.secrets;
    let mut facts = Arguments::with_capacity(args.named.len());
    for spread in &args.spread {
        facts.extend(
            secrets.collect_values(|| eval.entries(spread, "the arguments of `set_fact`"))?,
        );
    }
    let mut unknown = Vec::new();
    for (name, key, node) in args.named.named() {
        let name = eval.name(name, key)?;
        match secrets.collect_values(|| eval.value(node)) {
            Ok(value) if template::is_omit(&value) => {}
            Ok(value) => {
                facts.insert(name, value);
            }
            Err(stop @ Stop::Undetermined(_)) => unknown.push((name, stop)),
            Err(stop) => return Err(stop),
        }
    }
    let cacheable = match facts.shift_remove_entry("cacheable") {
        Some(option) => {
            builtin_specs::SET_FACT
                .parse::<builtin_specs::SetFact>(to_map(&[option].into()))?
                .cacheable
        }
        None => false,
    };
    if let Some(name) = facts.keys().find(|name| !is_variable_name(name)) {
        let problem = Diagnostic::new(format!("`{name}` cannot be the name of a variable"));
        return Err(problem
            .help("use letters, digits and underscores, with no digit first")
            .into());
    }
    if facts.is_empty() && unknown.is_empty() {
        return Err(Stop::failed(
            "`set_fact` needs at least one variable to set",
        ));
    }
    let mut outcome = Outcome::of([("ansible_facts", to_map(&facts).into())]);
    for (name, value) in facts {
        hide_if_secret(&name, &value);
        if cacheable {
            call.write(
                iteration,
                Level::Fact,
                name.clone(),
                Some(call.to_var(value.clone())),
            );
        }
        call.write(iteration, Level::Set, name, Some(call.to_var(value)));
    }
    for (name, stop) in unknown {
        call.write(iteration, Level::Set, name, None);
        outcome.stop(stop, &call.task.span);
    }
    Ok(outcome)
}
