//! `loop`, `with_*` and `loop_control`.

use std::rc::Rc;
use std::sync::Arc;

use minijinja::value::ValueKind;
use pvbook_converge::Json;

use super::call::Call;
use super::evaluate::{Eval, Stop};
use super::outcome::Outcome;
use crate::playbook::Loop;
use crate::report::{Event, Status};
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::template::{self, Value, Var};
use crate::vars::{Locals, View};

/// A loop's items, rendered.
pub struct Items<'a> {
    looping: &'a Loop,
    pub values: Vec<Value>,
    extended: bool,
    all: Option<Value>,
    pause: f64,
    /// The parts of the items that came from a secret.
    secrets: TaskSecrets,
}

impl<'a> Items<'a> {
    pub fn new(looping: &'a Loop, eval: &Eval) -> Result<Self, Stop> {
        let secrets = TaskSecrets::default();
        let values = secrets.collect_values(|| Self::render(looping, eval))?;
        let extended = eval.flag(&looping.extended)? == Some(true);
        let all = (extended && eval.flag(&looping.extended_allitems)? != Some(false))
            .then(|| values.clone().into());
        Ok(Self {
            looping,
            values,
            extended,
            all,
            pause: eval.number(&looping.pause)?.unwrap_or(0.0),
            secrets,
        })
    }

    fn render(looping: &Loop, eval: &Eval) -> Result<Vec<Value>, Stop> {
        if let Some(lookup) = &looping.lookup {
            return eval.lift(eval.templar().lookup(lookup, &looping.items, &eval.scope));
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
    pub fn eval(&self, index: usize, eval: &Eval) -> Eval {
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
        Eval::new(view)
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

impl Call {
    pub async fn run_loop(&self, looping: &Loop) -> Outcome {
        let items = match self.settled(|| Items::new(looping, &self.eval)).await {
            Ok(items) => items,
            Err(stop) => return self.without_items(stop).await,
        };
        if items.values.is_empty() {
            let reason = ("skipped_reason", "No items in the list".into());
            return Outcome::of([
                ("changed", false.into()),
                ("skipped", true.into()),
                reason,
                ("results", Json::Array(vec![])),
            ]);
        }
        let evals = (0..items.values.len()).map(|index| items.eval(index, &self.eval));
        // One item under `no_log` hides the whole task, whose result holds them all.
        let no_log = &self.task.context.no_log;
        if no_log.is_some()
            && evals
                .clone()
                .all(|eval| matches!(eval.flag(no_log), Ok(Some(false))))
        {
            self.unit.secrets.no_log.set(false);
        }
        let mut total = Total::default();
        for (index, eval) in evals.enumerate() {
            let rested = if index > 0 {
                self.rest(items.pause, "the next item").await
            } else {
                Ok(())
            };
            let mut outcome = match rested {
                Ok(()) => self.run_item(&eval).await,
                Err(stop) => self.stopped(stop, &eval),
            };
            if outcome.cancelled {
                return total.cut_short(outcome);
            }
            let ends = self.close_item(looping, &eval, &mut outcome).await;
            total.add(outcome);
            if ends {
                break;
            }
        }
        total.outcome()
    }

    /// As in Ansible, a loop over something undefined is no error where `when` is false.
    async fn without_items(&self, stop: Stop) -> Outcome {
        if matches!(stop, Stop::Undefined(_) | Stop::Undetermined(_))
            && let Ok(Some(condition)) = self
                .settled(|| self.eval.first_false(&self.task.context.when))
                .await
        {
            return Outcome::skipped(condition);
        }
        let mut outcome = self.stopped(stop, &self.eval);
        if let Err(stop) = self.follow_up(&self.eval, &mut outcome).await {
            outcome.stop(stop, &self.task.span);
        }
        outcome
    }

    /// Reports an item, and says whether it ends the loop.
    async fn close_item(&self, looping: &Loop, eval: &Eval, outcome: &mut Outcome) -> bool {
        let locals = eval.view.locals.iter().flat_map(|locals| &locals.vars);
        let mut locals = locals.filter_map(|(name, var)| Some((name, var.data()?)));
        locals
            .clone()
            .for_each(|(name, value)| outcome.set(name, template::to_json(value)));
        self.register(outcome);
        let breaks = self
            .settled(|| Ok(!looping.break_when.is_empty() && eval.holds(&looping.break_when)?))
            .await;
        let label = match &looping.label {
            _ if self.unit.secrets.no_log.get() => "(hidden by no_log)".to_owned(),
            Some(label) => eval
                .name_to_show(label)
                .unwrap_or_else(|_| label.text().unwrap_or_default().to_owned()),
            None => locals
                .next()
                .map(|(_, item)| self.item_label(item))
                .unwrap_or_default(),
        };
        let ends = breaks.unwrap_or_else(|stop| {
            outcome.stop(stop, &self.task.span);
            true
        });
        self.engine().sink.emit(Event::ItemFinished {
            host: self.unit.host.clone(),
            task: self.unit.info.clone(),
            label,
            status: outcome.status(),
            result: self.censored(outcome.result.clone()),
        });
        ends
    }

    /// Masks the item's values before they are quoted and joined.
    fn item_label(&self, item: &Value) -> String {
        let plain = template::to_json(item);
        let mut masked = plain.clone();
        self.unit.secrets.mask_json(&mut masked);
        if masked == plain {
            template::to_text(item)
        } else {
            template::to_text(&template::from_json(&masked))
        }
    }
}

/// The outcomes of a loop's items, as one.
#[derive(Default)]
struct Total {
    whole: Outcome,
    results: Vec<Json>,
    statuses: Vec<Status>,
    changed: bool,
    /// Some failure is not ignored.
    serious: bool,
}

impl Total {
    fn add(&mut self, item: Outcome) {
        let status = item.status();
        self.changed |= item.is("changed");
        self.serious |= status.is_failure() && !item.ignored;
        self.statuses.push(status);
        self.results.push(item.result.into());
        let whole = &mut self.whole;
        whole.changes.extend(item.changes);
        whole.notify.extend(item.notify);
        whole.parts.extend(item.parts);
        whole.show |= item.show;
        whole.diagnostic = whole.diagnostic.take().or(item.diagnostic);
        whole.delegated_to = item.delegated_to.or(whole.delegated_to.take());
    }

    /// A loop that has done some of its items must not pass for one that did all, nor for one that did none.
    fn cut_short(self, cancelled: Outcome) -> Outcome {
        if self.results.is_empty() {
            return cancelled;
        }
        let done = self.results.len();
        let mut outcome = self.outcome();
        outcome.fail(format!("stopped after {done} of the loop's items"));
        outcome.ignored = false;
        outcome
    }

    fn outcome(self) -> Outcome {
        let Self {
            mut whole,
            results,
            statuses,
            changed,
            serious,
        } = self;
        let skipped = statuses.iter().all(|status| *status == Status::Skipped);
        whole.set("results", results);
        whole.set("skipped", skipped);
        whole.set("changed", changed);
        whole.set(
            "msg",
            if skipped {
                "All items skipped"
            } else {
                "All items completed"
            },
        );
        if statuses.contains(&Status::Unreachable) {
            whole.set("unreachable", true);
        }
        if statuses.contains(&Status::Failed) {
            whole.fail("One or more items failed".into());
        } else if statuses.contains(&Status::Undetermined) {
            whole.set("undetermined", true);
            whole.set("msg", "One or more items are undetermined");
        }
        whole.ignored = whole.status().is_failure() && !serious;
        whole
    }
}
