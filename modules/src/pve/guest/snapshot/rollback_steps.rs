//! What surrounds a rollback: the refusals, the shutdown before it, and the list of what it undoes.

use pvbook_converge::{Diff, Error, Guest, Impact, Plan, Pve, Report, Result};

use super::Snapshot;
use super::list::{self, Entry};
use super::rollback::Rollback;
use crate::pve::guest::common::Search;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::power::{Outage, is_owed_a_start};
use crate::pve::guest::revoked_keys;

/// Keys that a rollback keeps, or that PVE writes for its own bookkeeping.
const NOT_SETTINGS: &[&str] = &[
    "description",
    "parent",
    "lock",
    "vmgenid",
    "snapstate",
    "runningcpu",
    "runningmachine",
    "running-nets-host-mtu",
];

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
    then.config = list::config(pve, guest, &to.name).await?;
    let storages = pve.storages(&guest.node).await?;
    for drive in Drive::all(&then)?.iter().filter(|drive| !drive.is_cdrom()) {
        let storage = storages
            .iter()
            .find(|storage| drive.storage() == Some(&storage.id));
        if !storage.is_some_and(|storage| matches!(storage.kind.as_str(), "zfspool" | "zfs")) {
            continue;
        }
        for entry in &later {
            if list::config(pve, guest, &entry.name)
                .await?
                .values()
                .any(|value| value.split(',').next() == Some(drive.volume()))
            {
                return Err(Error::setup(format!(
                    "{} of {guest} is on ZFS, and `{}` is not its most recent snapshot: {} came after it",
                    drive.slot, to.name, entry.name
                ))
                .help("ZFS returns only to its newest snapshot: remove the later ones first"));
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
    let diff = Diff::value(
        "settings changed since",
        Some(keys.join(", ")),
        Some("as in the snapshot".into()),
    );
    (!keys.is_empty()).then_some(diff)
}

impl Snapshot {
    /// The next step; `None` once it is all done.
    pub(super) async fn roll_back(
        &self,
        search: &Search<'_>,
        guest: &Guest,
        entries: &[Entry],
        to: &Entry,
        mut report: Report,
    ) -> Result<Option<Plan>> {
        let Search { observer, pve, .. } = search;
        let start = self.start.or(is_owed_a_start(guest)?.then_some(true));
        let rollback = Rollback::observe(search, guest, to, start).await?;
        let power = pve.power(guest).await?;
        let outage = Outage {
            observer,
            pve,
            guest,
            power: &power,
        };
        let Some(rollback) = rollback else {
            return outage.end().await;
        };
        if matches!(rollback, Rollback::Inherited)
            && let Some(plan) = outage.end().await?
        {
            return Ok(Some(plan));
        }
        if let Some(wait) = pve.blocking_lock(guest).await? {
            return Err(wait.into());
        }
        let mut diffs = Vec::new();
        if let Rollback::Send { start, resumes, .. } = &rollback {
            check_newest(pve, guest, entries, to).await?;
            let restarts_as = (*start || *resumes).then_some("restarted");
            // PVE's rollback begins by cutting the power (pve-guest-common, `snapshot_rollback`).
            if !self.force
                && let Some(plan) = outage.begin(self.timeout, restarts_as).await?
            {
                return Ok(Some(plan.before_new_host_keys()));
            }
            if power.running {
                let after = restarts_as.unwrap_or("stopped");
                diffs.push(
                    Diff::value("status", Some("running".into()), Some(after.into()))
                        .impact(Impact::Downtime),
                );
            }
            let mut then = guest.clone();
            then.config = list::config(pve, guest, &to.name).await?;
            diffs.extend(undone(guest, &then));
            report = report.warn_all(revoked_keys::warn_of_return(guest, &then));
        }
        Ok(Some(match rollback.plan(guest, &to.name, report) {
            Plan::Change(change) => change.diffs(diffs).into(),
            plan => plan,
        }))
    }
}
