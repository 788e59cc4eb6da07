//! What a module needs in order to be an adapter for others: their plans, with a result of its own.

use pvbook_pve::Vmid;

use crate::module::AnyModule;
use crate::{Json, Module, Observer, Plan, Report, Result, Step};

impl Observer {
    /// From here on a guest is named by arguments alone: `pve_vmid`, `pve_node` and the inventory name play no part.
    pub fn name_guests_by_arguments(&self) {
        self.state.by_arguments.set(true);
    }

    /// Gives each PVE task this long, whatever `pve_task_timeout` says. Call it before the cluster is first reached.
    pub fn wait_for_tasks_at_least(&self, seconds: u32) {
        self.least_task_seconds.set(seconds);
    }

    /// Whether the module is planning for an adapter, which may not ask it again after its first change.
    pub fn is_delegated(&self) -> bool {
        self.state.delegating.get()
    }

    /// What another module would do next, as part of this task. A wait is returned as the plan.
    pub async fn plan_for<M: Module>(&self, module: &M) -> Result<Plan> {
        module.check()?;
        let before = self.state.delegating.replace(true);
        let plan = module.next(self).await;
        self.state.delegating.set(before);
        plan.or_else(|error| error.wait().cloned().map(Plan::Wait).ok_or(error))
    }
}

impl Plan {
    /// The result that the plan leads to, unless it is a wait.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Converged(report) => Some(report),
            Self::Change(change) => Some(&change.report),
            Self::Wait(_) => None,
        }
    }

    pub fn map_report(self, edit: impl FnOnce(Report) -> Report) -> Self {
        match self {
            Self::Converged(report) => Self::Converged(edit(report)),
            Self::Change(change) => Self::Change(crate::Change {
                report: edit(change.report),
                ..change
            }),
            wait @ Self::Wait(_) => wait,
        }
    }

    pub fn map_steps(mut self, edit: impl FnMut(Step) -> Step) -> Self {
        if let Self::Change(change) = &mut self {
            change.steps = change.steps.drain(..).map(edit).collect();
        }
        self
    }

    /// For another module's change that is only a means to this task's end: it shows no diffs, is about the guest
    /// of `report`, and does not end the task.
    pub fn into_preparation(mut self, report: Report) -> Self {
        if let Self::Change(change) = &mut self {
            change.diffs.clear();
            change.finish = None;
            change.report = report;
        }
        self
    }
}

impl Step {
    /// For a task that may need the same write twice. Under one label, the second would count as a repetition.
    pub fn relabel(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }
}

impl Report {
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.values.get(key)
    }

    /// The id of the guest that the result is about, if it is about one.
    pub fn vmid(&self) -> Option<Vmid> {
        self.subject.as_ref().map(|subject| subject.vmid)
    }
}
