//! Checks variables against an argument specification.

use pvbook_converge::Map;

use super::specs::ValidateArgumentSpec;
use crate::playbook::ArgumentSpec;
use crate::run::evaluate::{Eval, Stop};
use crate::run::outcome::Outcome;
use crate::template;

pub fn run(_: ValidateArgumentSpec, _: &Eval) -> Result<Outcome, Stop> {
    Err(Stop::failed("`validate_argument_spec` as a task is not supported yet"))
}

pub fn check_arguments(spec: &ArgumentSpec, mut given: Map, eval: &Eval) -> Result<Outcome, Stop> {
    for name in spec.names() {
        if !given.contains_key(name)
            && let Some(value) = eval.lift(eval.view.given(name))?
        {
            given.insert(name.to_owned(), template::to_json(&value));
        }
    }
    let faults = spec.check(&given);
    let mut outcome = Outcome::of([("msg", "The arg spec validation passed".into())]);
    if !faults.is_empty() {
        outcome.fail(format!("Validation of arguments failed:\n{}", faults.join("\n")));
        outcome.set("argument_errors", faults);
    }
    Ok(outcome)
}
