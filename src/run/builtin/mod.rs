//! The modules that the engine runs itself, as they touch only its variables, its inventory or the user.

mod include_vars;
mod inventory;
mod pause;
pub(super) mod specs;
mod validate;

use minijinja::value::ValueKind;
use pvbook_converge::{Json, Map, Spec};
use serde::de::DeserializeOwned;
pub use specs::all;
pub(super) use validate::check_arguments;

use super::call::{Call, Turn};
use super::evaluate::{Arguments, Eval, Stop, to_map};
use super::module::within;
use super::outcome::{Outcome, condition_text};
use crate::playbook::{Args, is_variable_name};
use crate::source::Diagnostic;
use crate::template::{self, Value, Var};
use crate::vars::{Level, hide_if_secret};
use crate::yaml::Node;

fn parse<A: DeserializeOwned>(spec: &Spec, args: &Args, eval: &Eval) -> Result<A, Stop> {
    Ok(spec.parse(to_map(&eval.arguments(args, &[])?))?)
}

impl Call {
    pub async fn builtin(&self, spec: &Spec, args: &Args, turn: &Turn) -> Result<Outcome, Stop> {
        // Most end at once, but `throttle` also spaces out their tries and items.
        if self.task.context.throttle.is_some()
            && (!self.task.until.is_empty() || self.task.looping.is_some())
        {
            self.acquire(self.settled(|| self.gates(turn, false)).await?)
                .await?;
        }
        if std::ptr::eq(spec, &specs::PAUSE) {
            let pause = self.settled(|| parse(spec, args, &turn.eval)).await?;
            let timeout = self.settled(|| self.timeout(&turn.eval)).await?;
            return Box::pin(within(timeout, self.pause(pause)))
                .await
                .unwrap_or_else(|late| Ok(*late));
        }
        let eval = &turn.eval;
        self.settled(|| match spec.name {
            "debug" => debug(args, eval, self.engine().options.verbosity),
            "assert" => assert(args, eval),
            "set_fact" => self.set_fact(args, turn),
            "fail" => {
                let message = parse::<specs::Fail>(spec, args, eval)?.msg;
                Ok(Outcome::of([
                    ("failed", true.into()),
                    (
                        "msg",
                        message.unwrap_or("Failed as requested from task".into()),
                    ),
                ]))
            }
            "include_vars" => self.include_vars(parse(spec, args, eval)?, turn),
            "add_host" => self.add_host(args, eval),
            "group_by" => self.group_by(parse(spec, args, eval)?),
            "set_stats" => {
                Ok(self.set_stats(self.unit.secrets.collect(|| parse(spec, args, eval))?))
            }
            "validate_argument_spec" => validate::run(parse(spec, args, eval)?, eval),
            other => Err(Stop::failed(format!(
                "`{other}` is not built into the engine"
            ))),
        })
        .await
    }

    /// A value that is undetermined leaves the task's other variables known.
    fn set_fact(&self, args: &Args, turn: &Turn) -> Result<Outcome, Stop> {
        let (eval, secrets) = (&turn.eval, &self.unit.secrets);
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
                Ok(value) => drop(facts.insert(name, value)),
                Err(stop @ Stop::Undetermined(_)) => unknown.push((name, stop)),
                Err(stop) => return Err(stop),
            }
        }
        let cacheable = match facts.shift_remove_entry("cacheable") {
            Some(option) => {
                specs::SET_FACT
                    .parse::<specs::SetFact>(to_map(&[option].into()))?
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
                self.write(
                    turn,
                    Level::Fact,
                    name.clone(),
                    Some(self.kept(value.clone())),
                );
            }
            self.write(turn, Level::Set, name, Some(self.kept(value)));
        }
        for (name, stop) in unknown {
            self.write(turn, Level::Set, name, None);
            outcome.stop(stop, &self.task.span);
        }
        Ok(outcome)
    }

    fn set_stats(&self, args: specs::SetStats) -> Outcome {
        let aggregate = args.aggregate.unwrap_or(true);
        let result = serde_json::json!({"data": args.data, "per_host": args.per_host, "aggregate": aggregate});
        let mut all = self.engine().stats.borrow_mut();
        let stats = all
            .entry(args.per_host.then(|| self.unit.host.clone()))
            .or_default();
        for (name, mut value) in args
            .data
            .into_iter()
            .filter(|_| !self.unit.secrets.no_log.get())
        {
            self.unit.secrets.mask_json(&mut value);
            match stats.get_mut(&name).filter(|_| aggregate) {
                Some(total) => add_to(total, value),
                None => drop(stats.insert(name, value)),
            }
        }
        Outcome::of([("ansible_stats", result)])
    }
}

fn add_to(total: &mut Json, more: Json) {
    match (total, more) {
        (Json::Array(total), Json::Array(more)) => total.extend(more),
        (Json::String(total), Json::String(more)) => total.push_str(&more),
        (Json::Object(total), Json::Object(more)) => merge(total, more),
        (total, more) => {
            let whole = total
                .as_i64()
                .zip(more.as_i64())
                .and_then(|(a, b)| a.checked_add(b))
                .map(Json::from);
            *total = whole
                .or_else(|| Some((total.as_f64()? + more.as_f64()?).into()))
                .unwrap_or(more);
        }
    }
}

fn merge(base: &mut Map, over: Map) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Json::Object(base)), Json::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn debug(args: &Args, eval: &Eval, verbosity: u8) -> Result<Outcome, Stop> {
    let mut given = to_map(&eval.arguments(args, &["var"])?);
    let message = given.shift_remove("msg");
    let options: specs::Debug = specs::DEBUG.parse(given)?;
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
            let value = match eval.lift(eval.templar().evaluate(var, &eval.scope)) {
                Err(Stop::Undefined(problem)) => {
                    format!("VARIABLE IS NOT DEFINED! ({})", problem.message).into()
                }
                value => template::to_json(&value?),
            };
            let name = eval
                .text(var)
                .unwrap_or_else(|_| var.text().unwrap_or_default().to_owned());
            // The status is read from the result, where a variable of such a name would pass for it.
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

fn assert(args: &Args, eval: &Eval) -> Result<Outcome, Stop> {
    let that = args.named.get("that").ok_or_else(|| {
        Stop::failed("write `that` in the task itself: data is never run as a condition")
    })?;
    let mut given = to_map(&eval.arguments(args, &["that"])?);
    given.insert("that".into(), Json::Array(Vec::new()));
    let options: specs::Assert = specs::ASSERT.parse(given)?;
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

/// `that: "{{ checks }}"` stands for the conditions in that variable. As one condition, any list would hold.
fn conditions(that: &Node, eval: &Eval) -> Result<Node, Stop> {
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
