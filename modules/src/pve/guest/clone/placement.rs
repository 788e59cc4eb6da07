//! The move that finishes a clone's first placement.

use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, GuestKind, Plan, Report, Result, Step, Storage,
};
use pvbook_pve::{NodeName, Request};

use super::VmClone;
use crate::pve::guest::common::{Search, wait_until_idle};
use crate::pve::guest::drive::{Drive, VolumeNames};
use crate::pve::guest::migrate::outcome::{self, Arrival, departures, interpret};

pub(crate) struct Move {
    guest: Guest,
    /// The guest once it has arrived.
    after: Guest,
    /// For each slot, the destination's storage that receives its disk.
    receiving: Vec<(String, Storage)>,
    /// Some disk is on a storage that the task does not ask for.
    changes_storage: bool,
}

/// `guest` once it is on `node`, with its volumes on `storage` if one is given.
pub(super) fn arrived(
    guest: &Guest,
    node: &NodeName,
    storage: Option<&str>,
    mut names: VolumeNames,
) -> Result<Guest> {
    let mut after = guest.clone();
    after.node = node.clone();
    let Some(storage) = storage else {
        return Ok(after);
    };
    for drive in Drive::all(guest)? {
        if drive.is_owned() && drive.storage() != Some(storage) {
            let moved = names.migrate(drive, storage)?;
            after.set(&moved.slot, Some(moved.props.to_string()));
        }
    }
    Ok(after)
}

fn label(guest: &Guest, destination: &NodeName) -> String {
    format!("move {guest} to {destination}")
}

/// The result of the move that has brought `guest` to its node, if this task did not see it end.
pub(super) async fn arrival(search: &Search<'_>, guest: &Guest) -> Result<Arrival> {
    outcome::arrived(
        search.observer,
        &search.pve,
        guest,
        &label(guest, &guest.node),
    )
    .await
}

impl Move {
    pub(super) async fn observe(
        task: &VmClone,
        search: &Search<'_>,
        guest: Guest,
        place: &str,
    ) -> Result<Self> {
        let pve = &search.pve;
        departures(search.observer, pve, &guest).await?;
        // A migration that a killed run began takes its lock only after it has reached the other node over SSH.
        wait_until_idle(pve, &guest).await?;
        let destination = pve.node(place).await.at("node")?;
        if !destination.online {
            return Err(Error::unreachable(format!(
                "cannot finish placing {guest}: node {place} is offline"
            )));
        }
        if pve.power(&guest).await?.running {
            return Err(Error::failed(format!(
                "{guest} was started on {} before it had been moved to {place}",
                guest.node
            ))
            .help(format!("stop it, or migrate it to {place}, and run again")));
        }
        let (mut receiving, mut new_storages) = (Vec::new(), Vec::new());
        for drive in Drive::all(&guest)?.into_iter().filter(Drive::is_owned) {
            let id = task
                .storage
                .as_deref()
                .or(drive.storage())
                .unwrap_or_default();
            let content = Some(guest.kind.disk_content());
            let storage = pve
                .storage(&destination.name, id, content)
                .await
                .at("storage")?;
            if drive.storage() != Some(id) {
                new_storages.push(storage.clone());
            }
            receiving.push((drive.slot, storage));
        }
        let names = VolumeNames::observe(search.observer, pve, &guest, &new_storages).await?;
        Ok(Self {
            after: arrived(&guest, &destination.name, task.storage.as_deref(), names)?,
            guest,
            receiving,
            changes_storage: !new_storages.is_empty(),
        })
    }

    pub(super) fn plan(self, task: &VmClone) -> Result<Plan> {
        let Self {
            guest,
            after,
            receiving,
            changes_storage,
        } = self;
        let mut request = Request::post(guest.path("/migrate")).param("target", &after.node);
        if let Some(storage) = task.storage.as_ref().filter(|_| changes_storage) {
            let parameter = match guest.kind {
                GuestKind::Vm => "targetstorage",
                GuestKind::Container => "target-storage",
            };
            request = request.param(parameter, storage);
        }
        if let Some(limit) = task.bwlimit {
            request = request.param("bwlimit", limit);
        }
        let report = Report::about(after.subject());
        let diff = Diff::value(
            "node",
            Some(guest.node.to_string()),
            Some(after.node.to_string()),
        );
        let mut step = Step::api(
            label(&guest, &after.node),
            request,
            Effect::update_guest(after),
        )
        .on_guest(&guest)
        .heavy(&guest.node)
        .requires(guest.acl(), "VM.Migrate");
        for (_, storage) in &receiving {
            step = step.loads(storage);
        }
        let step = interpret(step, &guest, &receiving);
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}
