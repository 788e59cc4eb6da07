//! One task that is made of several modules, which run one after another as separate tasks would.
//!
//! A stage that has converged is not asked again, so a later stage may undo its work, as a reboot does to a start.
//! Within a round the stages share their reads: the one that shows a stage's write is also the next stage's first.

use std::time::Duration;

use crate::module::AnyModule;
use crate::{Error, Module, Observer, Plan, Report, Result};

/// What keeps a task from going on to its next stage.
pub enum Halt {
    /// A change or a wait.
    Unfinished(Box<Plan>),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    /// Rewrites a failure, for example to blame an argument of the task and not one of the stage's module.
    pub fn map_error(self, edit: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(edit(error)),
            unfinished @ Self::Unfinished(_) => unfinished,
        }
    }
}

pub struct Stages<'a> {
    observer: &'a Observer,
}

impl Observer {
    /// The next plan of a task whose `work` goes through its stages in order and ends with its result. The warnings
    /// of all stages are added to that.
    pub async fn in_stages(
        &self,
        work: impl AsyncFnOnce(&Stages<'_>) -> Result<Report, Halt>,
    ) -> Result<Plan> {
        self.state.round_reads.open();
        let end = work(&Stages { observer: self }).await;
        self.state.round_reads.close();
        match end {
            Ok(mut report) => {
                let mut warnings = Vec::new();
                for (_, stage) in self.finished_stages.borrow().iter() {
                    warnings.extend(stage.warnings.iter().cloned());
                    report.left_undone |= stage.left_undone;
                }
                report.warnings.splice(..0, warnings);
                Ok(report.into())
            }
            Err(Halt::Unfinished(plan)) => Ok(*plan),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    /// For a stage that is about to wait for something else than its guest's config and status: they are read again
    /// only once they are `age` old.
    pub fn keep_reads_while_waiting(&self, age: Duration) {
        // The preflight check's answers may be that old already.
        if !self.state.from_recent_reads.get() {
            let age = self.run_state.scaled(age);
            self.state.round_reads.carry_over(age);
        }
    }
}

impl<'a> Stages<'a> {
    pub fn observer(&self) -> &'a Observer {
        self.observer
    }

    /// The result of the stage `name`, once `module` has converged.
    pub async fn run<M: Module>(&self, name: &str, module: &M) -> Result<Report, Halt> {
        self.run_with(name, async || self.plan(module).await).await
    }

    /// As [`Stages::run`], for a stage that has to look at the cluster before it knows its module's arguments.
    pub async fn run_with(
        &self,
        name: &str,
        plan: impl AsyncFnOnce() -> Result<Plan>,
    ) -> Result<Report, Halt> {
        let finished = &self.observer.finished_stages;
        if let Some((_, report)) = finished.borrow().iter().find(|(stage, _)| stage == name) {
            return Ok(report.clone());
        }
        match Box::pin(plan()).await? {
            Plan::Converged(report) => {
                let stage = (name.to_owned(), report.clone());
                finished.borrow_mut().push(stage);
                Ok(report)
            }
            unfinished => Err(Halt::Unfinished(Box::new(unfinished))),
        }
    }

    /// What `module` would do next as a task of its own. With [`Observer::plan_for`] it would leave some of its
    /// checks and warnings to an adapter.
    pub async fn plan<M: Module>(&self, module: &M) -> Result<Plan> {
        module.check()?;
        module.next(self.observer).await
    }
}

impl Plan {
    /// For a module whose [last](crate::Change::last) change would end the task, although more stages follow.
    pub fn observing_again(mut self) -> Self {
        if let Self::Change(change) = &mut self {
            change.finish = None;
        }
        self
    }

    /// Keeps the contents of the files that the plan writes out of the reports.
    pub fn with_private_diffs(mut self) -> Self {
        if let Self::Change(change) = &mut self {
            for diff in &mut change.diffs {
                diff.private |= diff.text;
            }
        }
        self
    }
}
