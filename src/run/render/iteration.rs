//! The keywords that can differ for each item of a task's loop, rendered.

use super::evaluator::Evaluator;
use super::guest_arguments::GuestArguments;
use super::stop::Stop;
use crate::inventory::HostId;
use crate::playbook::Task;

#[derive(Clone)]
pub struct Delegate {
    pub name: String,
    /// Absent if it is in no inventory.
    pub host: Option<HostId>,
}

/// The task's keywords as they are for one item of its loop.
#[derive(Clone)]
pub struct Iteration {
    pub eval: Evaluator,
    pub delegate: Option<Delegate>,
    /// Set by `delegate_facts`.
    pub facts_to: Option<HostId>,
    pub guest: GuestArguments,
}

impl Iteration {
    pub fn new(task: &Task, eval: &Evaluator) -> Result<Self, Stop> {
        let delegate = eval.optional_text(&task.context.delegate_to)?.map(|name| {
            let host = eval.view.run.inventory.borrow().find(&name);
            Delegate { name, host }
        });
        let mut facts_to = None;
        if let Some(Delegate { name, host }) = &delegate
            && eval.flag(&task.context.delegate_facts)? == Some(true)
        {
            let unknown = || {
                Stop::failed(format!(
                    "`delegate_facts` cannot keep facts for `{name}`, which is in no inventory"
                ))
            };
            facts_to = Some(host.ok_or_else(unknown)?);
        }
        Ok(Self {
            eval: eval.clone(),
            delegate,
            facts_to,
            guest: GuestArguments::of(task),
        })
    }

    /// The variables of the machine that the task runs on.
    pub fn machine(&self) -> Result<Evaluator, Stop> {
        match &self.delegate {
            Some(delegate) => Ok(Evaluator::new(self.eval.view.on(delegate.host)?)),
            None => Ok(self.eval.clone()),
        }
    }
}
