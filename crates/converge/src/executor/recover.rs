//! What each class of failure leads to.

use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::Class;
use tokio::time::Instant;

use super::apply::{Applied, key};
use super::rounds::ModuleCall;
use crate::permits::Grant;
use crate::step::Write;
use crate::{Error, ErrorKind, Progress, Result, Step};
use pvbook_cluster::Backoff;
use pvbook_cluster::Session;
use pvbook_cluster::unanswered;

/// How long a storage stays at one task after its lock timed out.
const NARROW_FOR: Duration = Duration::from_secs(120);
/// How often the very same step may lose a race before the refusal is taken at its word.
const MOST_RACES: u32 = 12;

impl ModuleCall<'_> {
    /// Decides what a failed step leads to: another look, after a pause, or the end of the task.
    pub(super) async fn recover(
        &mut self,
        step: &Step,
        error: Error,
        session: Option<Rc<Session>>,
        grant: Grant,
    ) -> Result<Applied> {
        let observer = self.observer;
        let (Some(cause), Some(session), Write::Api(request)) =
            (error.pve().cloned(), session, &step.write)
        else {
            return Err(error);
        };
        let failure = |error: Error| {
            let help = step
                .explain
                .as_ref()
                .and_then(|explain| explain(&cause.to_string()));
            let error = error.context(format_args!("cannot {}", step.label));
            match help {
                Some(help) => error.help(help),
                None => error,
            }
        };
        let raced = (step.guest.is_some() && cause.is_missing_guest())
            || step.raced.iter().any(|text| {
                cause.mentions(text) || cause.log().iter().any(|line| line.contains(text))
            });
        let class = cause.class();
        if class == Class::Unknown {
            observer
                .state
                .history
                .borrow_mut()
                .uncertain
                .insert(step.label.clone(), Instant::now());
            if step.unfenced
                && let Some(vmid) = step.guest
            {
                session.cluster.quarantine(vmid);
            }
        }
        if cause.is_storage_lock_timeout() {
            for place in &step.storages {
                observer.run_state.permits.narrow(
                    &key(Some(&session), &format!("storage {place}")),
                    observer.run_state.scaled(NARROW_FOR),
                );
            }
        }
        drop(grant);

        let backoff: &mut Backoff = match class {
            Class::Unknown
                if cause.is_unfinished_task() && observer.elapsed() >= session.limits.task =>
            {
                return Err(failure(
                    error.help("a rerun waits for it; `pve_task_timeout` sets how long"),
                ));
            }
            Class::NotSent | Class::Unknown => {
                if let Some(down) = observer.pve()?.given_up_node(&request.path, &cause).await {
                    return Err(failure(down));
                }
                if self.unanswered.exhausted(session.limits.retry) {
                    return Err(failure(unanswered(error, &self.unanswered)));
                }
                &mut self.unanswered
            }
            Class::Busy if !self.busy.exhausted(session.limits.lock) => &mut self.busy,
            Class::Busy if cause.lacks_quorum() => {
                let waited = self.busy.elapsed();
                let error = error.context(format_args!(
                    "the cluster still has no quorum after {waited:.0?}"
                ));
                return Err(failure(error.help(
                    "without quorum PVE accepts no change: `pvecm status` on a node shows the votes that are \
                     missing; `pve_lock_timeout` sets how long to wait",
                )));
            }
            Class::Busy => {
                let waited = self.busy.elapsed();
                let error = error.context(format_args!("still busy after {waited:.0?}"));
                return Err(failure(
                    error.help("`pve_lock_timeout` sets how long to wait"),
                ));
            }
            Class::Rejected => {
                let races = self.races.entry(step.fingerprint()).or_default();
                *races += 1;
                if !raced || *races > MOST_RACES {
                    return Err(failure(error.of_kind(ErrorKind::Failed)));
                }
                &mut self.busy
            }
        };
        if step.allocates.is_some() && !observer.uncertain(&step.label) {
            observer.pve()?.release_vmid();
        }
        tracing::info!("{}: {cause}; looking again", step.label);
        // Most writes meet a lost quorum as "Permission denied" on a file in /etc/pve.
        let why = if cause.lacks_quorum() {
            "the cluster has no quorum"
        } else {
            cause.text()
        };
        observer.progress(Progress::Waiting {
            what: format!("another try to {} ({why})", step.label),
            limit: (class == Class::Busy).then_some("pve_lock_timeout"),
        });
        // An interrupt during the pause is met at the next step, so that a change that was made is still seen.
        drop(observer.run_state.pause(backoff.next_delay()).await);
        Ok(if class == Class::Unknown {
            Applied::Uncertain
        } else {
            Applied::Again
        })
    }
}
