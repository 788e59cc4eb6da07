//! The variables that a task may write, for when it has not run or its outcome cannot be known.

use std::rc::Rc;

use crate::playbook::{Action, Task};
use crate::run::builtin_specs;
use crate::vars::{Level, TaskVars, UnknownVars, View};

/// Marks whatever a task may write as not known.
pub fn mark_unknown(task: &Task, written: &mut TaskVars) {
    if let Some(name) = &task.register {
        written.set(Level::Set, name.clone(), None);
    }
    let unknown_vars = match &task.action {
        Action::Builtin(spec, args) if std::ptr::eq(*spec, &builtin_specs::SET_FACT) => {
            for (name, ..) in args.named.named() {
                written.set(Level::Set, name.into(), None);
            }
            if args.spread.is_empty() && args.named.iter().all(|(key, _)| key.is_literal()) {
                UnknownVars::None
            } else {
                UnknownVars::Any
            }
        }
        Action::Builtin(spec, _)
            if ["include_vars", "add_host", "group_by"].contains(&spec.name) =>
        {
            UnknownVars::Any
        }
        Action::Module(spec, _) if spec.name == "getent" => UnknownVars::Any,
        Action::Module(spec, _) if spec.name == "setup" || spec.name.ends_with("_facts") => {
            UnknownVars::Facts
        }
        Action::Include(_) => UnknownVars::Any,
        Action::External(..) => UnknownVars::Facts,
        _ => UnknownVars::None,
    };
    written.unknown_vars = written.unknown_vars.max(unknown_vars);
}

/// What tasks that have not run yet may write.
#[derive(Default)]
pub struct Unknowns(Rc<TaskVars>);

impl Unknowns {
    pub fn unknown_vars(&self) -> UnknownVars {
        self.0.unknown_vars
    }

    pub fn add(&mut self, task: &Task) {
        mark_unknown(task, Rc::make_mut(&mut self.0));
    }

    /// Makes these variables undetermined in `view`, and so any lookup that would run a program or reach out.
    pub fn apply_to(&self, mut view: View) -> View {
        view.unknown = Some(self.0.clone());
        view
    }
}
