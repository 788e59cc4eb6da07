//! Checks variables against an argument specification.

use pvbook_converge::Map;

use crate::playbook::ArgumentSpec;
use crate::run::builtin_specs::ValidateArgumentSpec;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::source::Source;
use crate::{template, yaml};

pub fn validate_argument_spec(
    args: ValidateArgumentSpec,
    eval: &Evaluator,
) -> Result<Outcome, Stop> {
    let text = serde_json::json!({"options": args.argument_spec}).to_string();
    let spec = ArgumentSpec::read("main", &yaml::parse(&Source::new("argument_spec", &text))?)?;
    let mut outcome = check_arguments(&spec, args.provided_arguments, eval)?;
    outcome.set(
        "validate_args_context",
        args.validate_args_context
            .unwrap_or_else(|| Map::new().into()),
    );
    Ok(outcome)
}

pub fn check_arguments(
    spec: &ArgumentSpec,
    mut given: Map,
    eval: &Evaluator,
) -> Result<Outcome, Stop> {
    for name in spec.names() {
        if !given.contains_key(name)
            && let Some(value) = eval.or_stop(eval.view.given(name))?
        {
            given.insert(name.to_owned(), template::to_json(&value));
        }
    }
    let faults = spec.check(&given);
    let mut outcome = Outcome::of([("msg", "The arg spec validation passed".into())]);
    if !faults.is_empty() {
        outcome.fail(format!(
            "Validation of arguments failed:\n{}",
            faults.join("\n")
        ));
        outcome.set("argument_errors", faults);
    }
    Ok(outcome)
}
