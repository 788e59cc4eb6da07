//! `vm_snapshot` and `ct_snapshot`: one planner for both kinds of guest.

mod fitness;
mod rollback;
mod rollback_steps;

use std::time::Duration;

use pvbook_cluster::guest::snapshots::{Snapshot as Entry, SnapshotEffect, Snapshots};
use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Json, Module, Observer, Plan, Report,
    Result, Spec, Step, Wait,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::refuse_if;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::{NAME, NODE, VMID};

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
    /// The next step of a rollback.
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
        refuse_if([
            (
                !valid,
                "`snapshot` takes a letter, then 1 to 39 letters, digits, `_` and `-`",
            ),
            (
                matches!(name.as_str(), "current" | "vzdump")
                    || name.eq_ignore_ascii_case("pending"),
                "`current`, `pending` and `vzdump` are names that PVE keeps for itself",
            ),
            (
                takes && self.state != State::Present,
                "`description`, `vmstate` and `keep` go with `state: present`",
            ),
            (
                self.start.is_some() && self.state != State::Rollback,
                "`start` goes with `state: rollback`",
            ),
            (
                self.force && self.state == State::Present,
                "`force` goes with `state: absent` or `rollback`",
            ),
            (
                self.timeout.is_some() && (self.state != State::Rollback || self.force),
                "`timeout` is for the shutdown before a rollback without `force`",
            ),
            (
                self.keep == Some(0),
                "`keep` counts this snapshot too, so it is at least 1",
            ),
            (
                self.keep.is_some() != self.prefix.is_some(),
                "`keep` and `prefix` go together: only snapshots whose names begin with `prefix` are removed",
            ),
            (
                self.prefix
                    .as_ref()
                    .is_some_and(|prefix| !name.starts_with(prefix)),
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
        let mut search = self.guest.search(observer, kind).await?;
        // A rollback also restores the name.
        let rollback = rollback::label(&self.snapshot);
        if observer.done(&rollback).is_some() || observer.uncertain(&rollback) {
            search.selector.vmid = observer
                .pinned("vmid")
                .and_then(|vmid| serde_json::from_value(vmid).ok());
            search.selector.name = None;
        }
        let (pve, guest) = (&search.pve, search.existing().await?);
        observer.pin("vmid", || Ok(guest.vmid.get().into()))?;
        let entries = pve.read(Snapshots(&guest)).await?;
        let own = entries.iter().find(|entry| entry.name == self.snapshot);
        if let Some(phase) = own
            .and_then(|own| own.unfinished.as_ref())
            .filter(|_| self.state != State::Absent)
        {
            // It may have begun after the guest was read, so its lock gets a moment to show.
            let stuck = Wait::new(format!(
                "the snapshot `{}` of {guest} to leave the state `{phase}`",
                self.snapshot
            ))
            .at_most(Duration::from_secs(10))
            .help("an interrupted task left it incomplete: remove it with `state: absent` and `force: true`");
            return Err(pve.blocking_lock(&guest).await?.unwrap_or(stuck).into());
        }
        let due = match (self.state, own) {
            (State::Present, None) => {
                fitness::check(pve, &guest).await?;
                Some(Due::Take {
                    with_memory: vmstate && pve.power(&guest).await?.running,
                })
            }
            (State::Present, Some(own))
                if self
                    .description
                    .as_ref()
                    .is_some_and(|text| text.trim() != own.description) =>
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
                return Ok(Observed {
                    guest,
                    entries,
                    due: next.map(Box::new).map(Due::Rollback),
                });
            }
            (State::Rollback, None) => {
                let names = entries
                    .iter()
                    .map(|entry| entry.name.as_str())
                    .collect::<Vec<_>>();
                let names = if names.is_empty() {
                    "none".to_owned()
                } else {
                    names.join(", ")
                };
                return Err(
                    Error::setup(format!("{guest} has no snapshot `{}`", self.snapshot))
                        .help(format!("its snapshots: {names}")),
                );
            }
        };
        Ok(Observed {
            guest,
            entries,
            due,
        })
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

    fn description(&self) -> &str {
        self.description.as_deref().unwrap_or_default().trim()
    }

    fn take(&self, guest: &Guest, with_memory: bool) -> (Step, Diff) {
        let name = &self.snapshot;
        let mut request = Request::post(guest.path("/snapshot")).param("snapname", name);
        if !self.description().is_empty() {
            request = request.param("description", self.description());
        }
        if with_memory {
            request = request.param("vmstate", 1);
        }
        let snapshot = Entry {
            name: name.clone(),
            description: self.description().into(),
            with_memory,
            ..Entry::default()
        };
        let effect = Effect::Snapshot(guest.vmid, SnapshotEffect::take(guest, snapshot));
        let help = fitness::help(guest.kind);
        let step = Step::api(format!("take the snapshot `{name}`"), request, effect)
            .effect(Effect::update_guest(guest.descending_from(Some(name))))
            .heavy(&guest.node)
            .raced_if("already used")
            .explain(move |text| {
                text.contains("feature is not available")
                    .then(|| help.into())
            });
        let diff = Diff::value(format!("snapshot {name}"), None, Some("taken".into()));
        (step, diff)
    }

    fn describe(&self, guest: &Guest, snapshot: Entry) -> (Step, Diff) {
        let name = &snapshot.name;
        let request = Request::put(guest.path(&format!("/snapshot/{name}/config")))
            .param("description", self.description());
        let change = SnapshotEffect::Describe {
            name: name.clone(),
            description: self.description().into(),
        };
        let effect = Effect::Snapshot(guest.vmid, change);
        let step = Step::api(format!("describe the snapshot `{name}`"), request, effect);
        let diff = Diff::value(
            format!("snapshot {name}.description"),
            Some(snapshot.description),
            Some(self.description().into()),
        );
        (step, diff)
    }

    fn remove(&self, guest: &Guest, snapshot: Entry) -> (Step, Diff) {
        let name = &snapshot.name;
        let mut request = Request::delete(guest.path(&format!("/snapshot/{name}")));
        if self.force {
            request = request.param("force", 1);
        }
        let effect = Effect::Snapshot(guest.vmid, SnapshotEffect::Remove { name: name.clone() });
        let mut step = Step::api(format!("remove the snapshot `{name}`"), request, effect)
            .heavy(&guest.node)
            .raced_if(format!("snapshot '{name}' does not exist"));
        if guest.get("parent") == Some(name) {
            let after = guest.descending_from(snapshot.parent.as_deref());
            step = step.effect(Effect::update_guest(after));
        }
        let diff = Diff::value(format!("snapshot {name}"), Some("taken".into()), None);
        (step, diff.impact(Impact::Destroys))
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
        let lacks_memory = self.vmstate
            && observed
                .entries
                .iter()
                .any(|own| own.name == *name && !own.with_memory);
        let warning = lacks_memory.then(|| {
                format!(
                    "the snapshot `{name}` of {} holds no memory, though `vmstate` is set: it was taken without \
                     `vmstate`, or of a stopped VM, and is never taken anew",
                    observed.guest
                )
            });
        Ok(self
            .common
            .plan(observed)?
            .map_report(|report| report.warn_all(warning)))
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
