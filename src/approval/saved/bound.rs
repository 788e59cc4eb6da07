//! Holds a run to its saved plan: first as a whole, in the review, and then write by write.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::future::LocalBoxFuture;
use indexmap::IndexSet;
use pvbook_converge::{
    self as converge, Certainty, Clearance, ClusterIdentity, Diff, Error, Guard, GuestName,
    Operation, Purpose, PveWrite, TaskOrigin,
};
use pvbook_pve::{NodeName, Secret, Vmid};

use super::allowed::{Allowed, Comparison, Sender};
use super::checksum::token_check;
use super::cluster;
use super::file::SavedPlan;
use super::inputs::Origin;
use super::record::{masked, masked_diff, task_of};
use crate::approval::Approval;
use crate::approval::destroys::describe_loss;
use crate::report::{self, Event};
use crate::source::{Diagnostic, read_log};

/// More differences than this say no more than that the plan is stale.
const MOST_SHOWN: usize = 50;
const PLAN_AGAIN: &str = "save a new plan with `pvbook plan --save`, and review that";

pub struct Bound {
    plan: SavedPlan,
    origin: Origin,
    allowed: Allowed,
    /// By host and task.
    undetermined: HashSet<(String, String)>,
    /// The hosts for which the plan has a write or an undetermined task.
    hosts: HashSet<String>,
    is_reviewing: Cell<bool>,
    /// For each address, its index among the plan's clusters, or why it is none of them.
    clusters: RefCell<HashMap<String, Result<usize, String>>>,
    /// The token that sealed the plan's checksums, if this run logs in with it.
    token: RefCell<Option<Secret>>,
    /// What the review has found.
    differences: RefCell<IndexSet<String>>,
    failures: RefCell<IndexSet<String>>,
}

impl Bound {
    /// Fails if a file has changed since the plan.
    pub fn new(mut plan: SavedPlan, origin: Origin) -> Result<Self, Diagnostic> {
        let tasks = std::mem::take(&mut plan.tasks);
        let undetermined = tasks.iter().filter(|task| task.undetermined);
        let bound = Self {
            allowed: Allowed::new(&tasks),
            undetermined: undetermined
                .map(|task| (task.host.clone(), task.task.clone()))
                .collect(),
            hosts: tasks.iter().map(|task| task.host.clone()).collect(),
            plan,
            origin,
            is_reviewing: Cell::new(true),
            clusters: RefCell::default(),
            token: RefCell::default(),
            differences: RefCell::default(),
            failures: RefCell::default(),
        };
        if let Some(missing) = bound.origin.playbooks.iter().find(|path| !path.exists()) {
            let problem = format!("{} is missing", missing.display());
            let help =
                "run `pvbook apply` in the directory of the checkout where `pvbook plan` ran";
            return Err(bound
                .refusal("its playbook is not here", [problem])
                .help(help));
        }
        bound.refuse_inputs(bound.plan.inputs.changes_on_disk(&bound.origin))?;
        Ok(bound)
    }

    /// Fails if the settings or the playbooks have been loaded from a file that the plan did not know.
    pub fn check_loaded(&self) -> Result<(), Diagnostic> {
        let loaded = read_log::so_far().files;
        self.refuse_inputs(self.plan.inputs.new_among(loaded.keys(), &self.origin))
    }

    fn refuse_inputs(&self, changes: BTreeSet<String>) -> Result<(), Diagnostic> {
        if changes.is_empty() {
            return Ok(());
        }
        let why = "the playbooks, variables or inventory have changed since it was saved";
        Err(self.refusal(why, changes))
    }

    fn refusal(&self, why: &str, reasons: impl IntoIterator<Item = String>) -> Diagnostic {
        let mut message = format!("cannot apply {}: {why}", self.origin.plan_file.display());
        let mut reasons = reasons.into_iter();
        for reason in reasons.by_ref().take(MOST_SHOWN) {
            message += &format!("\n  - {}", reason.replace('\n', "\n    "));
        }
        let more = reasons.count();
        if more > 0 {
            message += &format!("\n  and {more} more");
        }
        Diagnostic::new(message).help(format!("nothing was changed; {PLAN_AGAIN}"))
    }

    fn judge(&self) -> Result<(), Diagnostic> {
        let clusters = self.clusters.borrow();
        let strangers = clusters.values().filter_map(|one| one.clone().err());
        let strangers: BTreeSet<_> = strangers.collect();
        if !strangers.is_empty() {
            return Err(self.refusal("it was made for another cluster", strangers));
        }
        let token = self.token.borrow();
        let inputs = &self.plan.inputs;
        self.refuse_inputs(inputs.later_changes(&self.origin, token.as_ref()))?;
        let (differences, failures) = (self.differences.take(), self.failures.take());
        if !differences.is_empty() {
            let why = "it is stale, as the run would now do what the plan did not show";
            return Err(self.refusal(why, differences.into_iter().chain(failures)));
        }
        if !failures.is_empty() {
            return Err(self.refusal("planning it again fails", failures));
        }
        let unchecked = inputs.with_secrets();
        if token.is_none() && !unchecked.is_empty() && !self.plan.simulated {
            report::warn(&format!(
                "a changed secret would go unnoticed in {}: that check needs the API token that made the plan",
                unchecked.join(", ")
            ));
        }
        Ok(())
    }

    /// Whether the plan could not tell what the task does on the host.
    fn is_undetermined(&self, host: &str, task: &str) -> bool {
        let is_unmet = self.plan.tasks_met.as_ref().is_some_and(|met| {
            let hosts = met.get(task);
            !hosts.is_some_and(|hosts| hosts.contains(host))
        });
        is_unmet || self.undetermined.contains(&(host.into(), task.into()))
    }

    /// What the write does that the plan did not show.
    fn differences(&self, write: &PveWrite) -> Vec<String> {
        let cluster = match self.clusters.borrow().get(&write.cluster) {
            Some(Ok(index)) => *index,
            Some(Err(why)) => return vec![why.clone()],
            None => return vec![format!("{} is not the plan's cluster", write.cluster)],
        };
        let task = task_of(&self.origin.project, write.origin.as_ref());
        let sender = Sender {
            cluster,
            host: &write.host,
            task: &task,
        };
        let guests = write.operations.iter().flat_map(|one| &one.guest);
        for guest in guests.chain(&write.guest) {
            if let Some(name) = &guest.name {
                self.allowed.note_guest(cluster, guest.vmid, name);
            }
        }
        let is_undetermined = self.is_undetermined(&write.host, &task);
        let has_work = is_undetermined || self.hosts.contains(&write.host);
        if write.purpose == Purpose::Recovery && has_work {
            return Vec::new();
        }

        let mut unplanned = write.operations.clone();
        unplanned.retain(|operation| !self.allowed.holds(operation, &sender));
        let losses = unplanned.iter().filter(|one| one.action.destroys());
        let mut differences: Vec<_> = losses
            .map(|loss| unplanned_loss(loss, is_undetermined))
            .collect();
        // What a review has foreseen from doubtful reads is checked when the run comes to it.
        let is_certain = matches!(write.certainty, Certainty::Real | Certainty::Foreseen);
        if !differences.is_empty() || !is_certain || write.purpose == Purpose::Bookkeeping {
            return differences;
        }
        for diff in &write.diffs {
            let comparison = self.allowed.compare(diff, write.guest.as_ref(), &sender);
            let is_stale = matches!(comparison, Comparison::Stale { is_own: true, .. });
            if !is_undetermined || (is_stale && self.is_reviewing.get()) {
                differences.extend(describe(diff, write.guest.as_ref(), comparison));
            }
        }
        if differences.is_empty() && !unplanned.is_empty() && !is_undetermined {
            differences.push(format!("the plan does not {}", masked(&write.label)));
        }
        differences
    }
}

fn unplanned_loss(loss: &Operation, is_undetermined: bool) -> String {
    let why = if is_undetermined {
        "which a task that the plan had as undetermined may not"
    } else {
        "which the plan does not"
    };
    format!("the run would destroy {}, {why}", describe_loss(loss))
}

fn describe(diff: &Diff, guest: Option<&GuestName>, comparison: Comparison) -> Option<String> {
    if matches!(comparison, Comparison::Planned) {
        return None;
    }
    let diff = masked_diff(diff, guest.is_some());
    let what = match guest {
        Some(GuestName {
            vmid,
            name: Some(name),
        }) => format!("{} of {name} ({vmid})", diff.key),
        _ => diff.key.clone(),
    };
    // A whole file would bury the other differences.
    let shown = |value: &Option<String>| match value {
        None => "absent".to_owned(),
        Some(value) if diff.text || value.trim_end().contains('\n') => {
            format!("a text of {}", report::count(value.lines().count(), "line"))
        }
        Some(value) => format!("`{}`", value.trim_end()),
    };
    let (before, after) = (shown(&diff.before), shown(&diff.after));
    Some(match comparison {
        Comparison::Stale { planned, .. } => format!(
            "{what} has changed since the plan: it was {}, and is now {before}",
            shown(&planned)
        ),
        Comparison::OtherResult { planned } => format!(
            "{what} would become {after}, which differs from the plan's {}",
            shown(&planned)
        ),
        Comparison::Planned | Comparison::Unplanned => {
            format!("{what} would go from {before} to {after}, which is not in the plan")
        }
    })
}

impl Guard for Bound {
    fn check<'a>(&'a self, write: &'a PveWrite) -> LocalBoxFuture<'a, converge::Result<Clearance>> {
        let only_checks = write.origin.as_ref().is_some_and(|task| task.only_checks);
        let mut differences = Vec::new();
        if !only_checks {
            differences = self.differences(write);
        }
        let mut clearance = Ok(Clearance::Send);
        if self.is_reviewing.get() {
            let of_host = |difference| format!("{}: {difference}", write.host);
            let mut found = self.differences.borrow_mut();
            found.extend(differences.into_iter().map(of_host));
        } else if !differences.is_empty() {
            let problem = format!("refused by the saved plan: {}", differences.join("; "));
            clearance = Err(Error::failed(problem).help(PLAN_AGAIN));
        }
        Box::pin(std::future::ready(clearance))
    }

    /// After a kill, such a host may be half way up, where the run would first wait for it.
    fn passes_over(&self, host: &str, origin: Option<&TaskOrigin>) -> bool {
        let task = task_of(&self.origin.project, origin);
        self.is_reviewing.get() && origin.is_some() && self.is_undetermined(host, &task)
    }

    fn uses_saved_plan(&self) -> bool {
        true
    }

    fn note_cluster(&self, address: &str, identity: ClusterIdentity, token: Option<&Secret>) {
        let plan = &self.plan;
        let mut found = Err(format!("{address}: the plan uses no cluster"));
        for (index, saved) in plan.clusters.iter().enumerate() {
            found = match cluster::difference(saved, &identity, plan.simulated) {
                None => Ok(index),
                Some(why) => Err(format!("{address} is not the plan's cluster: {why}")),
            };
            if found.is_ok() {
                break;
            }
        }
        // Every task on a cluster may have been undetermined before it came to log in.
        if found.is_err() && plan.clusters.is_empty() && !self.undetermined.is_empty() {
            found = Ok(0);
        }
        self.clusters.borrow_mut().insert(address.into(), found);
        if token.is_some() && token.map(token_check) == plan.inputs.token_check {
            self.token.replace(token.cloned());
        }
    }

    fn note_guest(&self, address: &str, vmid: Vmid, name: &str) {
        if let Some(Ok(cluster)) = self.clusters.borrow().get(address) {
            self.allowed.note_guest(*cluster, vmid, name);
        }
    }

    /// Free memory changes by the minute, so the plan's node is kept for as long as the guest fits there.
    fn choose_node(
        &self,
        origin: Option<&TaskOrigin>,
        guest: &str,
        fitting: &[NodeName],
        best: NodeName,
    ) -> NodeName {
        let Some(nodes) = self.plan.placements.get(guest) else {
            return best;
        };
        // After a kill, another task than in the plan may come to place the guest.
        let task = task_of(&self.origin.project, origin);
        let planned = nodes.get(&task).or(nodes.values().next());
        let is_planned = |node: &&NodeName| planned == Some(&node.to_string());
        fitting.iter().find(is_planned).cloned().unwrap_or(best)
    }
}

impl Approval for Bound {
    fn needs_review(&self) -> bool {
        true
    }

    fn note_event(&self, event: &Event) {
        let failure = match event {
            _ if !self.is_reviewing.get() => return,
            Event::TaskFinished(task) => match report::failure_of(task) {
                Some(why) => format!("{}: {}: {why}", task.host, task.task.name),
                None => return,
            },
            Event::Error(message) => message.clone(),
            _ => return,
        };
        self.failures.borrow_mut().insert(failure);
    }

    fn judge_review(&self) -> LocalBoxFuture<'_, Result<(), Diagnostic>> {
        self.is_reviewing.set(false);
        Box::pin(std::future::ready(self.judge()))
    }
}
