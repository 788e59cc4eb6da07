//! Lets the engine see each write to PVE before it is sent or foreseen, and refuse it.
//!
//! This is how a plan is saved, how a saved plan bounds a run, and how destroys are counted.

mod operation;

use std::collections::BTreeMap;

use futures_util::future::LocalBoxFuture;
use pvbook_pve::{NodeName, Secret, Vmid};
use serde::{Deserialize, Serialize};

pub(crate) use operation::operations;
pub use operation::{Action, GuestName, Operation};

use crate::{Diff, Result};

pub trait Guard {
    /// An error fails the task, and the write is not sent.
    fn check<'a>(&'a self, write: &'a PveWrite) -> LocalBoxFuture<'a, Result<Clearance>>;

    /// Whether a plan is to leave this task on a host undetermined, without logging in to the host.
    fn passes_over(&self, _host: &str, _origin: Option<&TaskOrigin>) -> bool {
        false
    }

    /// Whether the guard saves a plan or follows one. Only then is it told of clusters, which costs requests.
    fn uses_saved_plan(&self) -> bool {
        false
    }

    /// Tells of a cluster that a task uses, before any write to it. `token` is the secret of the login's API token.
    fn note_cluster(&self, _cluster: &str, _identity: ClusterIdentity, _token: Option<&Secret>) {}

    /// Tells of the guest that a finished task was about, even if it only read.
    fn note_guest(&self, _cluster: &str, _vmid: Vmid, _name: &str) {}

    /// Which of the `fitting` nodes a guest with `node: auto` goes to. `best` is pvbook's own choice.
    fn choose_node(
        &self,
        _origin: Option<&TaskOrigin>,
        _guest: &str,
        _fitting: &[NodeName],
        best: NodeName,
    ) -> NodeName {
        best
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clearance {
    Send,
    /// The write is allowed, but the answer took so long that the task must observe again first.
    ObserveAgain,
}

/// One step, as a [`Guard`] sees it.
pub struct PveWrite {
    /// The first URL of the task's connection.
    pub cluster: String,
    pub host: String,
    pub origin: Option<TaskOrigin>,
    /// The step's own words, such as "resize scsi0".
    pub label: String,
    pub purpose: Purpose,
    pub certainty: Certainty,
    pub operations: Vec<Operation>,
    /// The guest that `diffs` are about.
    pub guest: Option<GuestName>,
    /// The old and new values of the whole change that the step is a part of.
    pub diffs: Vec<Diff>,
    /// The step creates its guest under an id that pvbook has chosen.
    pub has_automatic_vmid: bool,
}

/// Where in a playbook a task is written.
#[derive(Debug, Clone)]
pub struct TaskOrigin {
    pub name: String,
    /// As the playbook spells it.
    pub module: String,
    /// `file:line`.
    pub location: Option<String>,
    /// The task has `check_mode: true`, so not even a real run sends its writes.
    pub only_checks: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// What the task was asked to do.
    #[default]
    Change,
    /// See [`crate::Step::bookkeeping`].
    Bookkeeping,
    /// See [`crate::Step::recovery`].
    Recovery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// The write is about to be sent.
    Real,
    Foreseen,
    /// It is foreseen from reads that an earlier, undetermined task may outdate.
    InDoubt,
    /// A run would send it, but nobody can tell what it changes.
    Unforeseeable,
}

/// What tells one cluster from another, whichever node's URL leads to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterIdentity {
    /// `None` if the login lacks `Sys.Audit` on `/`.
    pub name: Option<String>,
    /// The fingerprint of each node's certificate.
    pub nodes: BTreeMap<String, Option<String>>,
}
