//! The items of a `loop` or `with_*`, and the variables that each of them sets.

use std::rc::Rc;
use std::sync::Arc;

use minijinja::value::ValueKind;

use super::evaluator::Evaluator;
use super::stop::Stop;
use crate::playbook::Loop;
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::template::{Value, Var};
use crate::vars::{Locals, View};

/// A loop's items, rendered.
pub struct LoopItems<'a> {
    looping: &'a Loop,
    pub values: Vec<Value>,
    extended: bool,
    all: Option<Value>,
    pub pause: f64,
    /// The parts of the items that came from a secret.
    secrets: TaskSecrets,
}

impl<'a> LoopItems<'a> {
    pub fn new(looping: &'a Loop, eval: &Evaluator) -> Result<Self, Stop> {
        let secrets = TaskSecrets::default();
        let values = secrets.collect_values(|| Self::render(looping, eval))?;
        let extended = eval.flag(&looping.extended)? == Some(true);
        let has_allitems = extended && eval.flag(&looping.extended_allitems)? != Some(false);
        let all = has_allitems.then(|| values.clone().into());
        Ok(Self {
            looping,
            values,
            extended,
            all,
            pause: eval.number(&looping.pause)?.unwrap_or(0.0),
            secrets,
        })
    }

    fn render(looping: &Loop, eval: &Evaluator) -> Result<Vec<Value>, Stop> {
        if let Some(lookup) = &looping.lookup {
            return eval.or_stop(eval.templar().lookup(lookup, &looping.items, &eval.scope));
        }
        let list = eval.value(&looping.items)?;
        if !matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable) {
            let problem = Diagnostic::new(format!(
                "`loop` needs a list, but this is of type {}",
                list.kind()
            ));
            let help = "use `dict2items` on a map, and `query` in place of `lookup`";
            return Err(problem.at(looping.items.span()).help(help).into());
        }
        Ok(list.try_iter().into_iter().flatten().collect())
    }

    /// `eval` with the loop's variables for one item.
    pub fn eval(&self, index: usize, eval: &Evaluator) -> Evaluator {
        let Loop { var, index_var, .. } = self.looping;
        let item = self.values.get(index).cloned().unwrap_or_default();
        let mut vars: Vec<(Arc<str>, Value)> = vec![
            (var.clone(), item),
            ("ansible_loop_var".into(), var.clone().into()),
        ];
        if let Some(name) = index_var {
            vars.extend([
                (name.clone(), index.into()),
                ("ansible_index_var".into(), name.clone().into()),
            ]);
        }
        if self.extended {
            vars.push(("ansible_loop".into(), self.position(index)));
        }
        let vars = vars
            .into_iter()
            .map(|(name, value)| (name, Var::kept(value, &self.secrets)))
            .collect();
        let mut view = View::clone(&eval.view);
        view.locals = Some(Rc::new(Locals {
            vars,
            outer: view.locals.take(),
        }));
        Evaluator::new(view)
    }

    fn position(&self, index: usize) -> Value {
        let length = self.values.len();
        let fields = [
            ("index", Some((index + 1).into())),
            ("index0", Some(index.into())),
            ("first", Some((index == 0).into())),
            ("last", Some((index + 1 == length).into())),
            ("length", Some(length.into())),
            ("revindex", Some((length - index).into())),
            ("revindex0", Some((length - index - 1).into())),
            ("allitems", self.all.clone()),
            ("nextitem", self.values.get(index + 1).cloned()),
            (
                "previtem",
                index
                    .checked_sub(1)
                    .and_then(|before| self.values.get(before))
                    .cloned(),
            ),
        ];
        Value::from_pairs(
            fields
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?))),
        )
    }
}
