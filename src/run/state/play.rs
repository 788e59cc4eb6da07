//! What lasts for one play, across its batches.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::engine::Engine;
use super::handlers::Handlers;
use super::program::Program;
use super::vars_files::VarsFiles;
use crate::inventory::HostId;
use crate::playbook::Target;
use crate::report::Event;
use crate::run::render::unknown::Unknowns;
use crate::schedule::{Fragment, Graph};
use crate::source::Diagnostic;
use crate::vars::{Locals, PlayVars, View};

/// A play that is running.
pub struct PlayRun {
    pub engine: Rc<Engine>,
    pub vars: Rc<PlayVars>,
    pub program: Program,
    pub handlers: Rc<Handlers>,
    pub files: VarsFiles,
    pub pattern: String,
    /// The hosts that the pattern names, whatever the limit. Worked out for the first `needs`.
    pub unlimited: OnceCell<Result<HashSet<HostId>, Diagnostic>>,
    /// The number of each host's batch.
    pub batch_of: HashMap<HostId, usize>,
    /// What each include step has loaded.
    pub included: RefCell<HashMap<(usize, Target), Rc<Fragment>>>,
    /// The loop variables of includes. A part's tag is an index here.
    pub locals: RefCell<Vec<Rc<Locals>>>,
    /// `meta: end_play` ran.
    pub ended: Cell<bool>,
    pub graph: Rc<Graph>,
    /// The steps of each node of `graph`.
    pub bodies: Vec<Rc<Fragment>>,
}

impl PlayRun {
    pub fn view(&self, host: Option<HostId>) -> View {
        View::new(&self.engine.vars, Some(&self.vars), host)
    }

    /// The variables that the play's tasks may write.
    pub fn unknowns(&self) -> Unknowns {
        let mut unknowns = Unknowns::default();
        for step in self.program.planned() {
            unknowns.add(&step.task);
        }
        unknowns
    }

    /// Those of `hosts` that have not failed.
    pub fn remaining(&self, hosts: &[HostId]) -> Vec<HostId> {
        let lost = self.engine.failed_hosts.borrow();
        hosts
            .iter()
            .copied()
            .filter(|host| !lost.contains(host))
            .collect()
    }

    pub fn leave_unfinished(&self, hosts: &[HostId]) {
        let names = hosts.iter().map(|host| self.engine.vars.name(*host));
        self.engine.unfinished.borrow_mut().hosts.extend(names);
    }

    pub fn announce(&self, hosts: &[HostId], tasks: usize) {
        self.engine.sink.emit(Event::PlayStarted {
            name: self.vars.name_to_show.borrow().clone(),
            hosts: hosts
                .iter()
                .map(|host| self.engine.vars.name(*host))
                .collect(),
            tasks,
            lockstep: self.program.lockstep,
        });
    }
}
