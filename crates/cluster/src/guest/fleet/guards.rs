//! Why a list of orphans may be wrong, so that nothing is pruned by it.

use std::collections::{BTreeMap, HashSet};

use futures_util::StreamExt;

use super::search::READS_AT_ONCE;
use super::{Census, FleetName, Membership, Orphan, Roster};
use crate::{Error, Found, Pve, Result};

const NAMES_SHOWN: usize = 10;

/// A fleet's orphans, and what is known so far of the guests that it keeps.
#[derive(Default)]
struct Tally<'a> {
    orphans: Vec<&'a Orphan>,
    kept: usize,
}

impl Tally<'_> {
    fn keeps_half(&self) -> bool {
        self.kept >= self.orphans.len()
    }

    fn refusal(&self, fleet: &FleetName, total: usize) -> Error {
        let mut names = Vec::new();
        for orphan in self.orphans.iter().take(NAMES_SHOWN) {
            names.push(format!("{} ({})", orphan.guest.name, orphan.guest.vmid));
        }
        if self.orphans.len() > NAMES_SHOWN {
            names.push(format!("and {} more", self.orphans.len() - NAMES_SHOWN));
        }
        let problem = format!(
            "it would destroy more than half of the fleet `{fleet}`, {} of {}: {}",
            self.orphans.len(),
            self.orphans.len() + self.kept,
            names.join(", ")
        );
        let help = format!(
            "check that the inventory is whole; if they are all to go, add `--max-destroy {total}`"
        );
        Error::setup(problem).help(help)
    }
}

impl Pve<'_> {
    /// Refuses a cluster of which some guests cannot be seen.
    pub async fn check_all_guests_visible(&self, census: &Census) -> Result<()> {
        let mut problems = Vec::new();
        for node in &census.nodes_down {
            let problem = format!("node {node} is down, and holds guests");
            problems.push(Error::setup(problem).help("run again when the node is back"));
        }
        if let Some(path) = self.path_without_audit().await? {
            let who = self.identity();
            let problem = format!("{who} cannot see every guest, as it lacks VM.Audit on {path}");
            let help = "prune with a login that has VM.Audit on /vms and on all below it";
            problems.push(Error::setup(problem).help(help));
        }
        Error::all(problems)
    }

    /// A path that hides guests from the login, if there is one.
    pub(crate) async fn path_without_audit(&self) -> Result<Option<String>> {
        if let Some(path) = self.lacks_below("/vms", "VM.Audit").await? {
            return Ok(Some(path));
        }
        // PVE leaves a path with `NoAccess` out of the login's permissions (pve-access-control,
        // `get_effective_permissions`), so only the access control list and a taken id can show one.
        for grant in self.all_grants().await? {
            if let Some(Ok(vmid)) = grant.path.strip_prefix("/vms/").map(str::parse)
                && grant.role == "NoAccess"
                && matches!(self.guest(vmid).await?, Found::Hidden(_))
            {
                return Ok(Some(grant.path));
            }
        }
        Ok(None)
    }

    /// Refuses orphans that are more than half of their fleet, as a wrong inventory looks like that. `total` is the
    /// number of orphans on all clusters.
    ///
    /// The other guests' configs are read only until there are enough of them to dispel the doubt.
    pub async fn check_half_is_kept(
        &self,
        census: &Census,
        roster: &Roster,
        orphans: &[Orphan],
        total: usize,
    ) -> Result<()> {
        let mut tallies: BTreeMap<&FleetName, Tally> = BTreeMap::new();
        for orphan in orphans {
            tallies
                .entry(&orphan.fleet)
                .or_default()
                .orphans
                .push(orphan);
        }
        let orphan_ids: HashSet<_> = orphans.iter().map(|orphan| orphan.guest.vmid).collect();
        let mut others: Vec<_> = census.guests.iter().collect();
        others.retain(|guest| !orphan_ids.contains(&guest.vmid));
        others.sort_by_key(|guest| !roster.accounts_for(guest.vmid, &guest.name));
        let mut reads = futures_util::stream::iter(others)
            .map(|guest| self.guest(guest.vmid))
            .buffered(READS_AT_ONCE);
        while !tallies.values().all(Tally::keeps_half)
            && let Some(found) = reads.next().await
        {
            if let Found::Guest(guest) = found?
                && let Ok(Some(membership)) = Membership::of(&guest)
                && let Some(tally) = tallies.get_mut(&membership.fleet)
            {
                tally.kept += 1;
            }
        }
        tallies.retain(|_, tally| !tally.keeps_half());
        Error::all(
            tallies
                .iter()
                .map(|(fleet, tally)| tally.refusal(fleet, total)),
        )
    }
}
