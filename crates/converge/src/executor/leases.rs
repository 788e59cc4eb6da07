//! Holds a task's writes back until the run has the lease of its host's fleet.

use std::rc::Rc;
use std::time::Duration;

use pvbook_cluster::guest::fleet::FleetName;
use tokio::time::Instant;

use super::rounds::ModuleCall;
use super::{Executor, RunState};
use crate::lease::{Lease, LeaseWait, Status, alias};
use crate::step::Write;
use crate::{Change, Clearance, Error, Observer, Progress, Result, Step};

/// How long an interrupted run spends on giving its leases back.
const HASTY_RETURN: Duration = Duration::from_secs(5);

impl Step {
    fn needs_lease(&self) -> bool {
        matches!(
            self.write,
            Write::Api(_) | Write::NodeScript(..) | Write::NodeFile { .. }
        )
    }
}

impl Observer {
    /// Whether the task writes under a lease that has run out or been lost. It is asked just before each write.
    pub(super) fn lease_has_lapsed(&self) -> bool {
        let writer = self.writer.borrow();
        writer
            .as_ref()
            .is_some_and(|writer| !writer.lease.allows_writes())
    }
}

impl ModuleCall<'_> {
    /// Waits until the run may write to the host's fleet. A change that was planned before then must be planned
    /// again, as another run may have written since.
    pub(super) async fn await_lease(&mut self, change: &Change) -> Result<Clearance> {
        let observer = self.observer;
        let is_writer = observer.writer.borrow().is_some();
        if !is_writer && !change.steps.iter().any(Step::needs_lease) {
            self.check_lease_not_forfeited()?;
            return Ok(Clearance::Send);
        }
        let Some(fleet) = observer.fleet()? else {
            return Ok(Clearance::Send);
        };
        if observer.forecasting() {
            self.note_missing_lease_privileges(&fleet).await?;
            return Ok(Clearance::Send);
        }

        let began = Instant::now();
        let (lease, had_to_wait) = self.wait_for_lease(&fleet).await?;
        self.excuse(began.elapsed());
        let run_state = &observer.run_state;
        observer
            .writer
            .replace(Some(run_state.leases.admit(&lease)));

        run_state.drop_reads_before(&lease);
        let is_outdated = Some(observer.state.since.get()) < lease.reads_dropped_at.get();
        if !is_outdated && !had_to_wait {
            return Ok(Clearance::Send);
        }
        if !is_writer && !self.has_written {
            // The task has done nothing yet, so it starts over as if the run had only now come to it.
            observer.start_over();
            if lease.was_contested.get() {
                observer.pve()?.withdraw_node_choices();
            }
        }
        Ok(Clearance::ObserveAgain)
    }

    /// Work inside a guest takes no lease, as it needs no login to PVE. It stops all the same once another run is known
    /// to be at work on the fleet.
    fn check_lease_not_forfeited(&self) -> Result<()> {
        let leases = &self.observer.run_state.leases;
        let is_forfeited = |lease: &Lease| matches!(lease.status(), Status::Forfeited(_));
        if leases.find(is_forfeited).is_some()
            && let Some(fleet) = self.observer.fleet()?
            && let Some(lease) = leases.find(|lease| lease.fleet == fleet && is_forfeited(lease))
            && let Status::Forfeited(error) = lease.status()
        {
            return Err(error);
        }
        Ok(())
    }

    async fn note_missing_lease_privileges(&mut self, fleet: &FleetName) -> Result<()> {
        let pve = self.observer.pve()?;
        let path = alias::acl_path(fleet);
        for privilege in alias::PRIVILEGES {
            if pve.lacks(&path, &[privilege.to_owned()]).await.is_none() {
                continue;
            }
            let privileges = alias::PRIVILEGES.join(" and ");
            let problem = format!(
                "{} needs {privileges} on {path}, where the lease of the fleet `{fleet}` is kept",
                pve.identity()
            );
            let help = alias::grant_help(fleet, pve.identity());
            self.missing_privileges
                .push(Error::setup(problem).help(help));
            break;
        }
        Ok(())
    }

    /// The lease once it allows writes, and whether it had to be waited for.
    async fn wait_for_lease(&mut self, fleet: &FleetName) -> Result<(Rc<Lease>, bool)> {
        let observer = self.observer;
        let run_state = &observer.run_state;
        let is_writer = observer.writer.borrow().is_some();
        let mut had_to_wait = false;
        let mut reported = None;
        let on_wait = |wait: LeaseWait| {
            had_to_wait = true;
            self.held = None;
            if wait.is_for_other_run {
                // The hosts of other fleets may be queueing behind this one for a node or an id.
                observer.end_turns();
            }
            if wait.what != reported
                && let Some(what) = wait.what
            {
                reported = Some(what.clone());
                // A wait for a lock is printed at once, and one host is enough to say it.
                let limit = wait.is_news.then_some("pve_lock_timeout");
                observer.progress(Progress::Waiting { what, limit });
            }
        };
        let session = observer.session()?;
        let waiting = run_state
            .leases
            .wait_for(fleet, &session, is_writer, on_wait);
        let lease = run_state.unless_interrupted(waiting).await??;
        if reported.is_some() {
            observer.progress(Progress::Working {
                what: "reading".into(),
                percent: None,
            });
        }
        Ok((lease, had_to_wait))
    }
}

impl RunState {
    /// Drops what the run read before it first got this lease. Even a lease that was free may have been given back just
    /// now, after those reads.
    fn drop_reads_before(&self, lease: &Lease) {
        if lease.reads_dropped_at.get().is_some() {
            return;
        }
        // Hosts with different URLs may be on the one cluster.
        for cluster in self.clusters() {
            cluster.drop_reads();
            if lease.was_contested.get() {
                cluster.forget_free_memory();
            }
        }
        lease.reads_dropped_at.set(Some(Instant::now()));
    }
}

impl Executor {
    /// Gives back the lease of every fleet that the run has written to, and returns warnings. No task may follow.
    pub async fn give_back_leases(&self) -> Vec<String> {
        let leases = &self.run_state.leases;
        if !*self.run_state.interrupted.borrow() {
            return leases.give_back(false).await;
        }
        let returned = tokio::time::timeout(HASTY_RETURN, leases.give_back(true)).await;
        let late = "PVE has not confirmed that this run's leases are given back, so the next run may wait for them";
        returned.unwrap_or_else(|_| vec![late.to_owned()])
    }
}
