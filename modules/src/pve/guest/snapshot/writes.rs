//! The requests that take, describe and remove a snapshot.

use pvbook_cluster::guest::snapshots::{Snapshot as Entry, SnapshotEffect};
use pvbook_converge::{Diff, Effect, Guest, Impact, Step};
use pvbook_pve::Request;

use super::{Snapshot, fitness};

impl Snapshot {
    pub(super) fn description(&self) -> &str {
        self.description.as_deref().unwrap_or_default().trim()
    }

    pub(super) fn take(&self, guest: &Guest, with_memory: bool) -> (Step, Diff) {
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

    pub(super) fn describe(&self, guest: &Guest, snapshot: Entry) -> (Step, Diff) {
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

    pub(super) fn remove(&self, guest: &Guest, snapshot: Entry) -> (Step, Diff) {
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
