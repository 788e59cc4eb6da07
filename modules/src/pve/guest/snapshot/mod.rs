//! `vm_snapshot` and `ct_snapshot`: one planner for both kinds of guest.

mod fitness;
mod rollback;
mod rollback_steps;
mod writes;

use std::time::Duration;

use pvbook_cluster::guest::snapshots::{Snapshot as Entry, Snapshots};
use pvbook_converge::{
    Change, Error, Guest, GuestKind, Json, Module, Observer, Plan, Pve, Report, Result, Spec, Wait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::refuse_arguments;
use crate::pve::guest::common::{GuestSelector, Search};
use crate::pve::guest::power::remove_stale_note;
use crate::pve::guest::{NAME, NODE, VMID};

/// The key under which the task remembers the id of its guest.
const FOUND_VMID: &str = "vmid";

const RETURNS: &[(&str, &str)] = &[
    VMID,
    NAME,
    NODE,
    ("snapshot", "The snapshot's name."),
    ("snapshots", "The names of all, oldest first."),
];

pub(super) static VM_SPEC: Spec = Spec::pve::<VmSnapshot>("vm_snapshot")
    .returns(RETURNS)
    .example(
        "
- vm_snapshot: { snapshot: release-42, keep: 3, prefix: release- }
- vm_snapshot: { snapshot: release-42, state: rollback }
",
    );

pub(super) static CT_SPEC: Spec = Spec::pve::<CtSnapshot>("ct_snapshot")
    .returns(RETURNS)
    .example(
        "
- ct_snapshot: { snapshot: before-upgrade }
- ct_snapshot: { snapshot: before-upgrade, state: absent }
",
    );

/// Takes, removes or rolls back to a snapshot of a VM, and removes old ones.
///
/// A snapshot that exists is never taken anew. A rollback happens on every run, and discards all that came after.
/// A running guest is shut down for it.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct VmSnapshot {
    #[serde(flatten)]
    pub common: Snapshot,
    /// Also save the memory of a running VM, so that a rollback resumes it.
    #[serde(default)]
    pub vmstate: bool,
}

/// Takes, removes or rolls back to a snapshot of a container, and removes old ones.
///
/// A snapshot that exists is never taken anew. A rollback happens on every run, and discards all that came after.
/// A running guest is shut down for it.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CtSnapshot {
    #[serde(flatten)]
    pub common: Snapshot,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Snapshot {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The snapshot's name: a letter, then 1 to 39 letters, digits, `_` and `-`.
    #[schemars(extend("x-aliases" = ["snapname"]))]
    pub snapshot: String,
    /// Whether it exists, or `rollback` to return to it.
    #[serde(default)]
    pub state: State,
    /// The snapshot's notes.
    pub description: Option<String>,
    /// Of the snapshots whose names begin with `prefix`, keep only this many: this one and the newest others.
    pub keep: Option<usize>,
    /// Which snapshots `keep` may remove. An empty text means all.
    pub prefix: Option<String>,
    /// Whether the guest runs after a rollback. By default it does if it did before.
    pub start: Option<bool>,
    /// With `absent`: drop it from the config even if its data cannot be removed from the storage. With `rollback`: cut
    /// the power of a running guest instead of shutting it down.
    #[serde(default)]
    pub force: bool,
    /// With `rollback`: seconds for a running guest to shut down first; 180 by default.
    pub timeout: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Present,
    Absent,
    Rollback,
}

pub(crate) struct Observed {
    guest: Guest,
    entries: Vec<Entry>,
    due: Option<Due>,
}

enum Due {
    Take {
        with_memory: bool,
    },
    Describe(Entry),
    Remove(Entry),
    /// The next step of a rollback, or of tidying up after one.
    Rollback(Box<Plan>),
}

impl Snapshot {
    fn check(&self, vmstate: bool) -> Result<()> {
        let name = &self.snapshot;
        let valid = (2..=40).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let takes = vmstate || self.description.is_some() || self.keep.is_some();
        refuse_arguments([
            (
                !valid,
                "snapshot",
                "`snapshot` takes a letter, then 1 to 39 letters, digits, `_` and `-`",
            ),
            (
                matches!(name.as_str(), "current" | "vzdump")
                    || name.eq_ignore_ascii_case("pending"),
                "snapshot",
                "`current`, `pending` and `vzdump` are names that PVE keeps for itself",
            ),
            (
                takes && self.state != State::Present,
                "state",
                "`description`, `vmstate` and `keep` go with `state: present`",
            ),
            (
                self.start.is_some() && self.state != State::Rollback,
                "start",
                "`start` goes with `state: rollback`",
            ),
            (
                self.force && self.state == State::Present,
                "force",
                "`force` goes with `state: absent` or `rollback`",
            ),
            (
                self.timeout.is_some() && (self.state != State::Rollback || self.force),
                "timeout",
                "`timeout` is for the shutdown before a rollback without `force`",
            ),
            (
                self.keep == Some(0),
                "keep",
                "`keep` counts this snapshot too, so it is at least 1",
            ),
            (
                self.keep.is_some() != self.prefix.is_some(),
                if self.keep.is_some() {
                    "keep"
                } else {
                    "prefix"
                },
                "`keep` and `prefix` go together: only snapshots whose names begin with `prefix` are removed",
            ),
            (
                self.prefix
                    .as_ref()
                    .is_some_and(|prefix| !name.starts_with(prefix)),
                "snapshot",
                "`snapshot` must begin with `prefix`",
            ),
        ])
    }

    /// The oldest snapshot that retention has no room for.
    fn surplus(&self, entries: &[Entry]) -> Option<Entry> {
        let keep = self.keep?;
        let prefix = self.prefix.as_ref()?;
        let mut others = Vec::new();
        for entry in entries {
            // `vzdump` belongs to a container's running backup.
            let name = &entry.name;
            if name.starts_with(prefix) && *name != self.snapshot && name != "vzdump" {
                others.push(entry);
            }
        }
        if others.len() < keep {
            return None;
        }
        others.first().copied().cloned()
    }

    async fn observe(
        &self,
        observer: &Observer,
        kind: GuestKind,
        vmstate: bool,
    ) -> Result<Observed> {
        let search = self.search(observer, kind).await?;
        let pve = &search.pve;
        let guest = search.existing().await?;
        observer.pin(FOUND_VMID, || Ok(guest.vmid.get().into()))?;
        let entries = pve.read(Snapshots(&guest)).await?;
        let own = entries.iter().find(|entry| entry.name == self.snapshot);
        if self.state != State::Absent
            && let Some(phase) = own.and_then(|own| own.unfinished.as_ref())
        {
            return Err(self.wait_until_complete(pve, &guest, phase).await?.into());
        }
        let mut due = match (self.state, own) {
            (State::Present, None) => {
                fitness::check(pve, &guest).await?;
                let with_memory = vmstate && pve.power(&guest).await?.running;
                Some(Due::Take { with_memory })
            }
            (State::Present, Some(own))
                if self.description.is_some() && self.description() != own.description =>
            {
                Some(Due::Describe(own.clone()))
            }
            (State::Present, Some(_)) => self.surplus(&entries).map(Due::Remove),
            (State::Absent, own) => own.cloned().map(Due::Remove),
            (State::Rollback, Some(own)) => {
                let report = self.report(&guest, &entries);
                let next = self
                    .roll_back(&search, &guest, &entries, own, report)
                    .await?;
                next.map(|plan| Due::Rollback(Box::new(plan)))
            }
            (State::Rollback, None) => return Err(self.no_such_snapshot(&guest, &entries)),
        };
        if due.is_none()
            && self.state != State::Rollback
            && let Some(plan) = remove_stale_note(observer, pve, &guest).await?
        {
            due = Some(Due::Rollback(Box::new(plan)));
        }
        Ok(Observed {
            guest,
            entries,
            due,
        })
    }

    /// A rollback also restores the guest's name, so once one has been sent the guest is found by its id alone.
    async fn search<'a>(&self, observer: &'a Observer, kind: GuestKind) -> Result<Search<'a>> {
        let mut search = self.guest.search(observer, kind).await?;
        let rollback = rollback::label(&self.snapshot);
        if observer.done(&rollback).is_some() || observer.uncertain(&rollback) {
            let found = observer.pinned(FOUND_VMID);
            search.selector.vmid = found.and_then(|vmid| serde_json::from_value(vmid).ok());
            search.selector.name = None;
        }
        Ok(search)
    }

    /// The wait for a snapshot that is being taken or removed, or was when its task was interrupted.
    async fn wait_until_complete(&self, pve: &Pve<'_>, guest: &Guest, phase: &str) -> Result<Wait> {
        if let Some(wait) = pve.blocking_lock(guest).await? {
            return Ok(wait);
        }
        let name = &self.snapshot;
        let what = format!("the snapshot `{name}` of {guest} to leave the state `{phase}`");
        let help = "an interrupted task left it incomplete: remove it with `state: absent` and `force: true`";
        // The task may have begun after the guest was read, so its lock gets a moment to show.
        Ok(Wait::new(what).at_most(Duration::from_secs(10)).help(help))
    }

    fn no_such_snapshot(&self, guest: &Guest, entries: &[Entry]) -> Error {
        let mut names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
        if names.is_empty() {
            names.push("none");
        }
        Error::setup(format!("{guest} has no snapshot `{}`", self.snapshot))
            .help(format!("its snapshots: {}", names.join(", ")))
            .at("snapshot")
    }

    fn report(&self, guest: &Guest, entries: &[Entry]) -> Report {
        let names = entries
            .iter()
            .map(|entry| entry.name.as_str())
            .collect::<Json>();
        Report::about(guest.subject())
            .with("snapshot", self.snapshot.as_str())
            .with("snapshots", names)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let Observed {
            guest,
            entries,
            due,
        } = observed;
        let report = self.report(&guest, &entries);
        let (step, diff) = match due {
            None => return Ok(report.into()),
            Some(Due::Rollback(plan)) => return Ok(*plan),
            Some(Due::Take { with_memory }) => self.take(&guest, with_memory),
            Some(Due::Describe(snapshot)) => self.describe(&guest, snapshot),
            Some(Due::Remove(snapshot)) => self.remove(&guest, snapshot),
        };
        // PVE takes no digest here, and a late copy could undo what a later task does under the same name.
        let step = step
            .wait_before_resending()
            .on_guest(&guest)
            .requires(guest.acl(), "VM.Snapshot");
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

impl Module for VmSnapshot {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check(self.vmstate)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common
            .observe(observer, GuestKind::Vm, self.vmstate)
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let name = &self.common.snapshot;
        let own = observed.entries.iter().find(|entry| entry.name == *name);
        if !self.vmstate || own.is_none_or(|own| own.with_memory) {
            return self.common.plan(observed);
        }
        let warning = format!(
            "the snapshot `{name}` of {} holds no memory, though `vmstate` is set: it was taken without \
             `vmstate`, or of a stopped VM, and is never taken anew",
            observed.guest
        );
        let plan = self.common.plan(observed)?;
        Ok(plan.map_report(|report| report.warn(warning)))
    }
}

impl Module for CtSnapshot {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check(false)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common
            .observe(observer, GuestKind::Container, false)
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.common.plan(observed)
    }
}
