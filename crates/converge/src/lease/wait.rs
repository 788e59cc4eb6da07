//! Waiting until a lease allows writes.

use std::rc::Rc;

use pvbook_cluster::Session;
use pvbook_pve::Class;
use tokio::time::Instant;

use super::{Lease, Leased, Leases, Status};
use crate::{Error, Result};

/// Why a lease does not allow writes yet.
pub struct LeaseWait {
    /// Words to follow "waiting for". Taking a free lease is too quick to be worth any.
    pub what: Option<String>,
    /// No other waiter has been given these words.
    pub is_news: bool,
    pub is_for_other_run: bool,
}

impl Leases {
    /// Calls `on_wait` before each pause. A task that `is_writer` already goes on while the lease is giving way.
    pub async fn wait_for(
        self: &Rc<Self>,
        leased: &Leased,
        session: &Rc<Session>,
        is_writer: bool,
        mut on_wait: impl FnMut(LeaseWait),
    ) -> Result<Rc<Lease>> {
        let mut lease = self.request(leased, session);
        let mut lapsed_at = None;
        loop {
            let error = lease.last_error.borrow().clone();
            let cause = error.as_ref().and_then(Error::pve);
            let mut what = format!("the lease of {leased}");
            let mut deadline = None;
            match lease.status() {
                Status::Unavailable(error) | Status::Forfeited(error) => return Err(error),
                _ if lease.is_giving_way() && !is_writer => {
                    what += ", which this run has left to another so that neither is stuck";
                }
                Status::Returned => {
                    lease = self.request(leased, session);
                    continue;
                }
                Status::Held { .. } if lease.allows_writes() => return Ok(lease),
                Status::Held { .. } => {
                    let is_busy = cause.is_some_and(|cause| cause.class() == Class::Busy);
                    let limits = &session.limits;
                    let patience = if is_busy { limits.lock } else { limits.retry };
                    deadline = Some(*lapsed_at.get_or_insert_with(Instant::now) + patience);
                    what += " to be renewed";
                }
                Status::Wanted {
                    holder: Some(holder),
                } => what += &format!(", held by {holder}"),
                Status::Wanted { holder: None } => {}
            }
            if let Some(cause) = cause {
                what += &format!(" ({})", cause.text());
            }
            let is_for_other_run = lease.was_contested.get() || lease.is_giving_way();
            let is_worth_saying = is_for_other_run || cause.is_some();
            on_wait(LeaseWait {
                is_news: is_worth_saying && lease.announced.replace(what.clone()) != what,
                what: is_worth_saying.then_some(what),
                is_for_other_run,
            });

            let changed = self.changed.notified();
            match deadline {
                None => changed.await,
                Some(deadline) => tokio::time::timeout_at(deadline, changed)
                    .await
                    .map_err(|_| not_renewed(&lease))?,
            }
        }
    }
}

fn not_renewed(lease: &Lease) -> Error {
    let cause = lease.last_error.borrow().clone();
    cause
        .unwrap_or_else(|| Error::failed("PVE answers too slowly"))
        .context(format_args!("cannot renew the lease of {}", lease.leased))
        .help("nothing is written without it; a rerun continues from here")
}
