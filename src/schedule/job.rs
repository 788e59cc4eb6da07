//! What a [`Schedule`] and its caller say to each other.
//!
//! [`Schedule`]: super::Schedule

use std::rc::Rc;

use super::{Fragment, Pace, Place};

/// One host in one node. A host has several lanes while `after` branches overlap. The number is used again
/// once the node has ended.
pub type LaneId = usize;

/// A step to run now. Each of its lanes owes a call of `finish`.
#[derive(Debug)]
pub struct Job {
    pub task: usize,
    pub place: Rc<Place>,
    pub pace: Pace,
    pub lane: LaneId,
    /// At a [`Pace::Once`] step, the other lanes that came, in host order.
    pub others: Vec<LaneId>,
}

/// A fragment that a step includes.
#[derive(Debug, Clone)]
pub struct Part {
    /// Hosts that give the same key at the same step walk the fragment together.
    pub key: Rc<str>,
    pub fragment: Rc<Fragment>,
    /// Given back by `tag` while the lane is inside.
    pub tag: Option<usize>,
    /// What [`StepResult::Leave`] leaves.
    pub is_scope: bool,
}

/// How a step ended for a lane.
#[derive(Debug, Clone)]
pub enum StepResult {
    Done,
    /// A fatal failure at a barrier fails every host.
    Failed {
        fatal: bool,
    },
    Unreachable {
        fatal: bool,
    },
    /// The host leaves the play without having failed.
    End,
    Enter(Vec<Part>),
    /// Goes on after the innermost part that is a scope.
    Leave,
    /// The step has not run: it turned out to be a barrier, and is to be handed out again as one.
    Regroup(Pace),
}

#[derive(Debug)]
pub enum Event {
    Run(Job),
    /// What the lane was told to wait for has happened, or never will.
    Wake(LaneId),
    /// `host` has come to a barrier.
    Held {
        host: usize,
        task: usize,
    },
    /// `host` has nothing left to do.
    Done {
        host: usize,
    },
    /// `node` will not run on `host`, as `by` did not succeed there.
    Blocked {
        host: usize,
        node: usize,
        by: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostState {
    Active,
    Ended,
    Failed,
    Unreachable,
}
