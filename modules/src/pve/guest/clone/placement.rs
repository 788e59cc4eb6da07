//! The move that finishes a clone's first placement.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Plan, Report, Result, Step, Storage,
};
use pvbook_pve::{NodeName, Request};

use super::VmClone;
use crate::pve::guest::common::Search;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::migrate::outcome::{self, Arrival, departures, interpret};

pub(crate) struct Move {
    guest: Guest,
    destination: NodeName,
    /// For each slot, the destination's storage that receives its disk.
    receiving: Vec<(String, Storage)>,
    /// Some disk is on a storage that the task does not ask for.
    changes_storage: bool,
}

/// `guest` once it is on `node`, with its volumes on `storage` if one is given.
pub(super) fn arrived(guest: &Guest, node: &NodeName, storage: Option<&str>) -> Result<Guest> {
    let mut after = guest.clone();
    after.node = node.clone();
    for drive in Drive::all(guest)?.into_iter().filter(Drive::is_owned) {
        if let Some(storage) = storage.filter(|storage| drive.storage() != Some(storage)) {
            after.config.insert(
                drive.slot.clone(),
                drive.foreseen(guest.vmid, storage, None)?.props.to_string(),
            );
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
        if let Some(wait) = pve
            .blocking_lock(&guest)
            .await?
            .or(pve.wait_for_running_task(&guest).await?)
        {
            return Err(wait.into());
        }
        let destination = pve.node(place).await?;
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
        let (mut receiving, mut changes_storage) = (Vec::new(), false);
        for drive in Drive::all(&guest)?.iter().filter(|drive| drive.is_owned()) {
            let id = task
                .storage
                .as_deref()
                .or(drive.storage())
                .unwrap_or_default();
            changes_storage |= drive.storage() != Some(id);
            receiving.push((
                drive.slot.clone(),
                pve.storage(&destination.name, id, Some(guest.kind.disk_content()))
                    .await?,
            ));
        }
        Ok(Self {
            guest,
            destination: destination.name,
            receiving,
            changes_storage,
        })
    }

    pub(super) fn plan(self, task: &VmClone) -> Result<Plan> {
        let Self {
            guest, destination, ..
        } = &self;
        let mut request = Request::post(guest.path("/migrate")).param("target", destination);
        if let Some(storage) = task.storage.as_ref().filter(|_| self.changes_storage) {
            request = request.param(
                if guest.kind == GuestKind::Vm {
                    "targetstorage"
                } else {
                    "target-storage"
                },
                storage,
            );
        }
        let request = task
            .bwlimit
            .into_iter()
            .fold(request, |request, limit| request.param("bwlimit", limit));
        let after = arrived(guest, destination, task.storage.as_deref())?;
        let report = Report::about(after.subject());
        let step = Step::api_without_effect(label(guest, destination), request)
            .on_guest_despite_lock(guest.vmid)
            .heavy(&guest.node)
            .requires(guest.acl(), "VM.Migrate")
            .effect(Effect::update_guest(after));
        let step = self
            .receiving
            .iter()
            .fold(step, |step, (_, storage)| step.loads(storage));
        let step = interpret(step, guest, &self.receiving);
        let diff = Diff::value(
            "node",
            Some(guest.node.to_string()),
            Some(destination.to_string()),
        );
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}
