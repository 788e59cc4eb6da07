//! The fleet of a task's host, and the search for orphans on every cluster that the inventory's fleets are on.

use std::collections::HashSet;

use pvbook_cluster::guest::fleet::{FleetName, Orphan, OrphanReport, OrphanUse, Roster};

use super::Executor;
use crate::{Error, Observer, Pve, Result, Task};

impl Observer {
    /// The host's `pve_fleet`.
    pub fn fleet(&self) -> Result<Option<FleetName>> {
        self.fleet_in(FleetName::VARIABLE)
    }

    /// The fleet that a variable of the host names.
    pub fn fleet_in(&self, variable: &str) -> Result<Option<FleetName>> {
        FleetName::from_variable(variable, &self.var(variable)?.unwrap_or_default())
    }

    /// See [`crate::TaskContext::is_lasting_host`].
    pub fn is_lasting_host(&self, name: &str) -> bool {
        self.task.context.is_lasting_host(name)
    }

    /// See [`crate::TaskContext::has_a_guest_per_host`].
    pub fn has_a_guest_per_host(&self) -> bool {
        self.task.context.has_a_guest_per_host()
    }
}

/// One cluster, and the fleets that the inventory has on it.
struct ClusterFleets<'a> {
    id: usize,
    pve: Pve<'a>,
    /// Each with the index of its task.
    fleets: Vec<(usize, FleetName)>,
}

impl Executor {
    /// Each of `tasks` is on a host whose variables name a fleet, and lead to a cluster that the fleet is on.
    pub async fn find_orphans(
        &self,
        tasks: Vec<Task>,
        mut roster: Roster,
        purpose: OrphanUse,
    ) -> OrphanReport {
        let mut report = OrphanReport::default();
        let observers: Vec<Observer> = tasks
            .into_iter()
            .map(|task| Observer::new(self.run_state.clone(), task, false))
            .collect();
        let mut clusters = Vec::new();
        for (index, observer) in observers.iter().enumerate() {
            let added = self.add_fleet(&mut clusters, index, observer);
            report.problems.extend(added.err());
        }

        let is_for_pruning = purpose != OrphanUse::Listing;
        let mut counted = Vec::new();
        for cluster in clusters {
            match cluster.pve.census(is_for_pruning).await {
                Ok(census) => {
                    census.note_in(&mut roster);
                    counted.push((cluster, census));
                }
                Err(error) => report.problems.push(error),
            }
        }

        let mut searched = Vec::new();
        // Two nodes' URLs count as two clusters, although they may be one.
        let mut seen: HashSet<Orphan> = HashSet::new();
        for (cluster, census) in counted {
            let pve = &cluster.pve;
            if is_for_pruning {
                let visible = pve.check_all_guests_visible(&census).await;
                report.problems.extend(visible.err());
            }
            let found = pve
                .find_orphans(&census, &roster, &mut report.warnings)
                .await;
            let found = found.unwrap_or_else(|error| {
                report.problems.push(error);
                Vec::new()
            });
            let mut orphans = Vec::new();
            for orphan in found {
                // A fleet of the same name on a cluster where the inventory has none is somebody else's.
                let own = cluster
                    .fleets
                    .iter()
                    .find(|(_, fleet)| *fleet == orphan.fleet);
                if let Some((index, _)) = own
                    && seen.insert(orphan.clone())
                {
                    report.orphans.push((*index, orphan.clone()));
                    orphans.push(orphan);
                }
            }
            searched.push((cluster.pve, census, orphans));
        }

        if purpose == OrphanUse::UnboundedPruning && report.problems.is_empty() {
            let total = report.orphans.len();
            for (pve, census, orphans) in &searched {
                let kept = pve
                    .check_half_is_kept(census, &roster, orphans, total)
                    .await;
                report.problems.extend(kept.err());
            }
        }
        report
    }

    fn add_fleet<'a>(
        &self,
        clusters: &mut Vec<ClusterFleets<'a>>,
        index: usize,
        observer: &'a Observer,
    ) -> Result<()> {
        let Some(fleet) = observer.fleet()? else {
            return Ok(());
        };
        let id = self.cluster_of(observer)?;
        match clusters.iter_mut().find(|known| known.id == id) {
            Some(known) => known.fleets.push((index, fleet)),
            None => clusters.push(ClusterFleets {
                id,
                pve: observer.pve()?,
                fleets: vec![(index, fleet)],
            }),
        }
        Ok(())
    }

    /// The cluster that the host's variables name. A task's own variables or arguments can name another, and a fleet
    /// of the same name on this one would then be somebody else's.
    fn cluster_of(&self, observer: &Observer) -> Result<usize> {
        let id = observer.session()?.cluster.id;
        let host = observer.host().unwrap_or("localhost");
        let mut used_by_host = Vec::new();
        for (used_id, (cluster, _)) in self.run_state.clusters_used.borrow().iter() {
            if cluster.hosts.contains(host) {
                used_by_host.push(*used_id);
            }
        }
        if used_by_host.is_empty() || used_by_host.contains(&id) {
            return Ok(id);
        }
        let problem = format!("the tasks of {host} use another cluster than its variables name");
        Err(Error::setup(problem).help("set `pve_url` in the inventory or in the play's variables"))
    }
}
