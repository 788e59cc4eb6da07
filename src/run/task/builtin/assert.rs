//! `assert`.

use minijinja::value::ValueKind;
use pvbook_converge::Json;

use crate::playbook::Args;
use crate::run::builtin_specs;
use crate::run::outcome::{Outcome, condition_text};
use crate::run::render::evaluator::{Evaluator, to_map};
use crate::run::render::stop::Stop;
use crate::source::Diagnostic;
use crate::template::{Value, Var};
use crate::yaml::Node;

pub fn assert(args: &Args, eval: &Evaluator) -> Result<Outcome, Stop> {
    let that = args.named.get("that").ok_or_else(|| {
        Stop::failed("write `that` in the task itself: data is never run as a condition")
    })?;
    let mut given = to_map(&eval.arguments(args, &["that"])?);
    given.insert("that".into(), Json::Array(Vec::new()));
    let options: builtin_specs::Assert = builtin_specs::ASSERT.parse(given)?;
    let that = conditions(that, eval)?;
    let mut outcome = match eval.first_false(that.one_or_many())? {
        Some(condition) => Outcome::of([
            ("failed", true.into()),
            ("evaluated_to", false.into()),
            ("assertion", condition_text(condition)),
            (
                "msg",
                options
                    .fail_msg
                    .unwrap_or_else(|| "Assertion failed".into()),
            ),
        ]),
        None => Outcome::of([(
            "msg",
            options
                .success_msg
                .unwrap_or_else(|| "All assertions passed".into()),
        )]),
    };
    outcome.show = !options.quiet;
    Ok(outcome)
}

/// `that: "{{ checks }}"` stands for the conditions in that variable. Taken as a single condition, any list that is
/// not empty would be true.
fn conditions(that: &Node, eval: &Evaluator) -> Result<Node, Stop> {
    let inner = that
        .as_str()
        .and_then(|text| text.trim().strip_prefix("{{")?.strip_suffix("}}"));
    let Some(inner) = inner.filter(|inner| !inner.contains("{{")) else {
        return Ok(that.clone());
    };
    if let Ok(Some(Var::Raw(list))) = eval.scope.get(inner.trim())
        && list.as_seq().is_some()
    {
        return Ok(list);
    }
    let value: Value = eval.value(that)?;
    if value.kind() != ValueKind::Seq {
        return Ok(that.clone());
    }
    let items: Vec<Value> = value.try_iter().into_iter().flatten().collect();
    if items.iter().any(|item| item.kind() != ValueKind::Bool) {
        return Err(
            Diagnostic::new("this list is data, which is never run as conditions")
                .at(that.span())
                .into(),
        );
    }
    Ok(Node::new(
        crate::yaml::Kind::Bool(items.iter().all(Value::is_true)),
        that.span().clone(),
    ))
}
