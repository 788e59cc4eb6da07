//! What surrounds a rollback: the refusals, the shutdown before it, and the list of what it undoes.

use pvbook_cluster::guest::snapshots::{Snapshot as Entry, SnapshotConfig};
use pvbook_converge::{Change, Diff, Error, Guest, Impact, Plan, Pve, Report, Result};

use super::Snapshot;
use super::rollback::{self, Rollback};
use crate::pve::guest::common::Search;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::power::{Outage, is_owed_a_start};
use crate::pve::guest::revoked_keys;

/// Keys that a rollback keeps, or that PVE writes for its own bookkeeping.
const NOT_SETTINGS: &[&str] = &["description", "parent", "lock", "vmgenid"];

/// ZFS returns only to a volume's newest snapshot. PVE would say so only once the guest has been shut down.
async fn check_newest(pve: &Pve<'_>, guest: &Guest, entries: &[Entry], to: &Entry) -> Result<()> {
    let later: Vec<_> = entries
        .iter()
        .skip_while(|entry| entry.name != to.name)
        .skip(1)
        .collect();
    if later.is_empty() {
        return Ok(());
    }
    let mut then = guest.clone();
    then.config = pve.read(SnapshotConfig(guest, &to.name)).await?;
    let storages = pve.storages(&guest.node).await?;
    for drive in Drive::all(&then)?.iter().filter(|drive| !drive.is_cdrom()) {
        let storage = storages
            .iter()
            .find(|storage| drive.storage() == Some(&storage.id));
        if !storage.is_some_and(|storage| matches!(storage.kind.as_str(), "zfspool" | "zfs")) {
            continue;
        }
        for entry in &later {
            if pve
                .snapshot_holds(guest, &entry.name, drive.volume())
                .await?
            {
                let problem = format!(
                    "{} of {guest} is on ZFS, and `{}` is not its most recent snapshot: {} came after it",
                    drive.slot, to.name, entry.name
                );
                return Err(Error::setup(problem)
                    .help(rollback::ZFS_HELP)
                    .at("snapshot"));
            }
        }
    }
    Ok(())
}

/// A rollback replaces the whole config, and leaves a disk that was added since as an unused one. Only keys are listed,
/// as values may be secret.
fn undone(guest: &Guest, then: &Guest) -> Option<Diff> {
    let then = &then.config;
    let mut keys: Vec<&str> = guest
        .config
        .keys()
        .chain(then.keys())
        .map(String::as_str)
        .collect();
    keys.retain(|key| !NOT_SETTINGS.contains(key) && !key.starts_with("unused"));
    // PVE hides the password in a live config, so there is nothing to compare but whether one is set.
    keys.retain(|key| match (guest.get(key), then.get(*key)) {
        (Some(_), Some(_)) if *key == "cipassword" => false,
        (now, then) => now != then.map(String::as_str),
    });
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        return None;
    }
    Some(Diff::value(
        "settings changed since",
        Some(keys.join(", ")),
        Some("as in the snapshot".into()),
    ))
}

impl Snapshot {
    /// The next step; `None` once it is all done.
    pub(super) async fn roll_back(
        &self,
        search: &Search<'_>,
        guest: &Guest,
        entries: &[Entry],
        to: &Entry,
        report: Report,
    ) -> Result<Option<Plan>> {
        let Search { observer, pve, .. } = search;
        let mut start = self.start;
        if start.is_none() && is_owed_a_start(guest)? {
            start = Some(true);
        }
        let rollback = Rollback::observe(search, guest, to, start).await?;
        let power = pve.power(guest).await?;
        let outage = Outage {
            observer,
            pve,
            guest,
            power: &power,
        };
        let start = match rollback {
            None => return outage.end().await,
            Some(Rollback::Inherited) => {
                let tidying = outage.end().await?;
                return Ok(tidying.or_else(|| Some(report.changed(true).into())));
            }
            Some(Rollback::Start) => {
                let change = Change::new(report).step(rollback::start_step(guest)?);
                return Ok(Some(change.into()));
            }
            Some(Rollback::Send { start }) => start,
        };
        // For the length of its backup, a container has one more snapshot (pve-container, `snapshot` in VZDump/LXC.pm).
        if let Some(wait) = pve.blocking_lock(guest).await? {
            return Err(wait.into());
        }
        check_newest(pve, guest, entries, to).await?;
        let restarts_as = (start || to.with_memory).then_some("restarted");
        // PVE's rollback begins by cutting the power (pve-guest-common, `snapshot_rollback`).
        if !self.force
            && let Some(plan) = outage.begin(self.timeout, restarts_as).await?
        {
            return Ok(Some(plan.before_new_host_keys()));
        }
        let after = rollback::rolled_back(pve, guest, to).await?;
        let report = report.warn_all(revoked_keys::warn_of_return(guest, &after));
        let state = format!("snapshot {}", to.name);
        let state = Diff::value("state", Some("current".into()), Some(state));
        let mut change = Change::new(report).diff(state.impact(Impact::Destroys));
        if power.running {
            let status = restarts_as.unwrap_or("stopped");
            let status = Diff::value("status", Some("running".into()), Some(status.into()));
            change = change.diff(status.impact(Impact::Downtime));
        }
        let change = change
            .diffs(undone(guest, &after))
            .step(rollback::step(guest, after, to, start));
        Ok(Some(change.into()))
    }
}
