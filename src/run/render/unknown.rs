//! The variables that a task may write, for when it has not run or its outcome cannot be known.

use std::rc::Rc;

use crate::playbook::{Action, Task};
use crate::run::builtin_specs;
use crate::vars::{Gap, Level, View, Written};

/// Marks whatever a task may write as not known.
pub fn mark_unknown(task: &Task, written: &mut Written) {
    if let Some(name) = &task.register {
        written.set(Level::Set, name.clone(), None);
    }
    let gap = match &task.action {
        Action::Builtin(spec, args) if std::ptr::eq(*spec, &builtin_specs::SET_FACT) => {
            args.named
                .named()
                .for_each(|(name, ..)| written.set(Level::Set, name.into(), None));
            if args.spread.is_empty() && args.named.iter().all(|(key, _)| key.is_literal()) {
                Gap::None
            } else {
                Gap::Any
            }
        }
        Action::Builtin(spec, _)
            if ["include_vars", "add_host", "group_by"].contains(&spec.name) =>
        {
            Gap::Any
        }
        Action::Module(spec, _) if spec.name == "getent" => Gap::Any,
        Action::Module(spec, _) if spec.name == "setup" || spec.name.ends_with("_facts") => {
            Gap::Facts
        }
        Action::Include(_) => Gap::Any,
        Action::External(..) => Gap::Facts,
        _ => Gap::None,
    };
    written.gap = written.gap.max(gap);
}

/// What tasks that have not run yet may write.
#[derive(Default)]
pub struct Unknowns(Rc<Written>);

impl Unknowns {
    pub fn gap(&self) -> Gap {
        self.0.gap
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
