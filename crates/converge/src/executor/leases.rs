//! Holds a task's writes back until the run has the lease of its host's fleet, and that of the address ranges if it
//! takes an address.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::rounds::ModuleCall;
use super::{Executor, RunState};
use crate::lease::{Lease, LeaseWait, Leased, Status, Writer, alias};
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
        let has_lapsed = |writer: &RefCell<Option<Writer>>| {
            let writer = writer.borrow();
            writer
                .as_ref()
                .is_some_and(|writer| !writer.lease.allows_writes())
        };
        has_lapsed(&self.fleet_writer) || has_lapsed(&self.address_writer)
    }

    fn writer_of(&self, leased: &Leased) -> &RefCell<Option<Writer>> {
        match leased {
            Leased::Fleet(_) => &self.fleet_writer,
            Leased::AddressRanges => &self.address_writer,
        }
    }
}

impl ModuleCall<'_> {
    /// Waits until the run has the leases that the change needs. A change that was planned before then must be planned
    /// again, as another run may have written since.
    pub(super) async fn await_leases(&mut self, change: &Change) -> Result<Clearance> {
        let observer = self.observer;
        let is_writer = observer.fleet_writer.borrow().is_some();
        if !is_writer && !change.steps.iter().any(Step::needs_lease) {
            self.check_lease_not_forfeited()?;
            return Ok(Clearance::Send);
        }
        if let Some(fleet) = observer.fleet()?
            && self.await_lease(Leased::Fleet(fleet)).await? == Clearance::ObserveAgain
        {
            return Ok(Clearance::ObserveAgain);
        }
        if change.steps.iter().any(|step| step.takes_address) {
            return self.await_lease(Leased::AddressRanges).await;
        }
        Ok(Clearance::Send)
    }

    async fn await_lease(&mut self, leased: Leased) -> Result<Clearance> {
        let observer = self.observer;
        let is_writer = observer.fleet_writer.borrow().is_some();
        if observer.forecasting() {
            self.note_missing_lease_privileges(&leased).await?;
            return Ok(Clearance::Send);
        }

        let began = Instant::now();
        let (lease, had_to_wait) = self.wait_for_lease(&leased).await?;
        self.excuse(began.elapsed());
        let run_state = &observer.run_state;
        observer
            .writer_of(&leased)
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
            && let Some(fleet) = self.observer.fleet()?.map(Leased::Fleet)
            && let Some(lease) = leases.find(|lease| lease.leased == fleet && is_forfeited(lease))
            && let Status::Forfeited(error) = lease.status()
        {
            return Err(error);
        }
        Ok(())
    }

    async fn note_missing_lease_privileges(&mut self, leased: &Leased) -> Result<()> {
        let pve = self.observer.pve()?;
        let path = alias::acl_path(leased);
        for privilege in alias::PRIVILEGES {
            if pve.lacks(&path, &[privilege.to_owned()]).await.is_none() {
                continue;
            }
            let privileges = alias::PRIVILEGES.join(" and ");
            let problem = format!(
                "{} needs {privileges} on {path}, where the lease of {leased} is kept",
                pve.identity()
            );
            let help = alias::grant_help(leased, pve.identity());
            self.missing_privileges
                .push(Error::setup(problem).help(help));
            break;
        }
        Ok(())
    }

    /// The lease once it allows writes, and whether it had to be waited for.
    async fn wait_for_lease(&mut self, leased: &Leased) -> Result<(Rc<Lease>, bool)> {
        let observer = self.observer;
        let run_state = &observer.run_state;
        let is_writer = observer.writer_of(leased).borrow().is_some();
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
            .wait_for(leased, &session, is_writer, on_wait);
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
            if lease.was_contested.get() || lease.leased == Leased::AddressRanges {
                cluster.forget_addresses();
            }
        }
        lease.reads_dropped_at.set(Some(Instant::now()));
    }
}

impl Executor {
    /// Gives back every lease that the run holds, and returns warnings. No task may follow.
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
