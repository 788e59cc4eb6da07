//! The functions that every template can call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::value::{Object, ObjectRepr};
use minijinja::{ErrorKind, State, Value};

use super::args::Args;
use super::error::{Fault, Res, fail};
use super::{lookups, python, work};
use crate::source::Diagnostic;

type Function = fn(Args) -> Res;

const FUNCTIONS: &[(&str, Function)] = &[
    ("range", range),
    ("dict", |args| python::dict(python::entries(args)?)),
    ("namespace", |args| {
        python::namespace(python::entries(args)?)
    }),
    ("lookup", |args| lookups::call(args, false)),
    ("query", |args| lookups::call(args, true)),
    ("q", |args| lookups::call(args, true)),
    ("now", |args| {
        let [utc, format] = args.bind(["utc", "fmt"])?;
        let now = python::time::now(utc.flag(false)?);
        match format.optional_str()? {
            Some(format) => python::time::format(&now, format),
            None => Ok(now),
        }
    }),
    ("undef", |args| {
        let [hint] = args.bind(["hint"])?;
        Err(Fault::undefined(
            hint.str_or("a mandatory variable has not been set")?,
        ))
    }),
    ("cycler", |args| {
        Ok(Value::from_object(Cycler {
            items: args.rest()?,
            turn: 0.into(),
        }))
    }),
    ("joiner", |args| {
        let [separator] = args.bind(["sep"])?;
        Ok(Value::from_object(Joiner {
            separator: separator.str_or(", ")?.into(),
            calls: 0.into(),
        }))
    }),
];

pub fn call(name: &str, args: Args) -> Res {
    match FUNCTIONS.iter().find(|(known, _)| *known == name) {
        Some((_, function)) => {
            function(args).map_err(|fault| fault.context(format_args!("`{name}()`")))
        }
        None => Err(Diagnostic::new(format!("unknown function `{name}`"))
            .suggest(name, FUNCTIONS.iter().map(|(known, _)| known))
            .into()),
    }
}

fn range(args: Args) -> Res {
    let [first, second, step] = args.bind(["start", "stop", "step"])?;
    let (start, stop) = match second.optional_int()? {
        Some(stop) => (i128::from(first.int()?), i128::from(stop)),
        None => (0, first.int()?.into()),
    };
    let step = i128::from(step.int_or(1)?);
    if step == 0 {
        return fail("the step may not be 0");
    }
    let count = ((stop - start + step - step.signum()) / step).max(0);
    work::charge(count.try_into().unwrap_or(usize::MAX))?;
    Ok(python::list(
        (0..count)
            .map(|index| python::int(start + index * step))
            .collect(),
    ))
}

#[derive(Debug)]
struct Cycler {
    items: Vec<Value>,
    turn: AtomicUsize,
}

impl Cycler {
    fn item(&self, turn: usize) -> Option<Value> {
        self.items.get(turn.checked_rem(self.items.len())?).cloned()
    }
}

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str() != Some("current") {
            return None;
        }
        self.item(self.turn.load(Ordering::Relaxed))
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        _: &[Value],
    ) -> Result<Value, minijinja::Error> {
        match name {
            "next" => Ok(self
                .item(self.turn.fetch_add(1, Ordering::Relaxed))
                .unwrap_or_default()),
            "reset" => {
                self.turn.store(0, Ordering::Relaxed);
                Ok(().into())
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

#[derive(Debug)]
struct Joiner {
    separator: String,
    calls: AtomicUsize,
}

impl Object for Joiner {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State, _: &[Value]) -> Result<Value, minijinja::Error> {
        Ok(if self.calls.fetch_add(1, Ordering::Relaxed) == 0 {
            ""
        } else {
            &self.separator
        }
        .into())
    }
}
