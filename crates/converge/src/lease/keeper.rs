//! Takes one lease, renews it and gives it back.
//!
//! Every step reads the alias and then writes with its digest. So after a lost reply the next read shows what
//! happened, and a late copy of an update or a removal does nothing.

use std::rc::Rc;
use std::time::Duration;

use pvbook_cluster::{Backoff, Session, unanswered};
use pvbook_pve::Class;
use tokio::time::Instant;

use super::alias::{self, Alias, LONGEST_LIFETIME, Record, Stored, Written};
use super::{Lease, Leased, Leases, Phase, Status, Validity};
use crate::{Error, Result};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);
const RENEWALS_PER_LIFETIME: u32 = 6;
/// The longest pause between two looks at another run's lease, or two tries to renew this run's.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the end of a run is held up by a lease that cannot be given back.
const RETURN_TIMEOUT: Duration = Duration::from_secs(10);

/// Another run's lease, as this one has watched it.
struct Watched {
    digest: String,
    unchanged_since: Instant,
    waiting_since: Instant,
}

pub struct Keeper {
    leases: Rc<Leases>,
    lease: Rc<Lease>,
    session: Rc<Session>,
    alias: Alias,
    /// What this keeper last tried to write.
    record: Record,
    watched: Option<Watched>,
    /// Requests to create the alias that got no answer and have not been seen to land: their serials, and when they
    /// were sent.
    unanswered_creates: Vec<(u64, Instant)>,
}

/// Names this process to the people whose runs wait for it.
fn holder_name(session: &Session) -> String {
    let system = rustix::system::uname();
    let machine = system.nodename().to_string_lossy();
    let user = std::env::var("USER").map(|user| format!("{user}@"));
    let name = format!(
        "{}{machine} (process {}, {})",
        user.unwrap_or_default(),
        std::process::id(),
        session.connection.credentials.identity()
    );
    // PVE writes the comment into its file as it is, line breaks included.
    name.replace(char::is_control, " ")
}

fn class_of(error: &Error) -> Class {
    error.pve().map_or(Class::Unknown, pvbook_pve::Error::class)
}

impl Keeper {
    pub fn new(leases: Rc<Leases>, lease: Rc<Lease>, session: Rc<Session>) -> Self {
        // `pve_retry_timeout` says how long PVE may stay silent, and a lease has to outlast a part of that.
        let lifetime = (session.limits.retry / 3).clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME);
        Self {
            alias: Alias::of(&lease.leased, session.client.clone()),
            record: Record {
                id: lease.id.clone(),
                serial: 0,
                lifetime: Duration::from_secs(lifetime.as_secs()),
                is_waiting: false,
                holder: holder_name(&session),
            },
            leases,
            lease,
            session,
            watched: None,
            unanswered_creates: Vec::new(),
        }
    }

    /// Returns a warning for the user, if there is cause for one.
    pub async fn run(mut self) -> Option<String> {
        let leased = self.lease.leased.clone();
        if let Err(mut error) = self.take().await {
            if error.is_forbidden() {
                let identity = self.session.connection.credentials.identity();
                error = error.help(alias::grant_help(&leased, identity));
            }
            let error = error.context(format_args!("cannot take the lease of {leased}"));
            self.set_status(Status::Unavailable(error));
        }
        if self.lease.is_held() {
            self.lease.used_at.set(Instant::now());
            tracing::info!("took the lease of {leased}");
            if let Err(lost) = self.keep().await {
                let warning = lost.message().to_owned();
                self.set_status(Status::Forfeited(lost));
                return Some(warning);
            }
            self.set_status(Status::Returned);
        }
        // Even a write that seemed to fail may have given this run the lease.
        if self.record.serial == 0 {
            return None;
        }
        let error = self.give_back().await.err()?;
        Some(format!(
            "cannot give back the lease of {leased}, so the next run may wait {:?} for it: {}",
            self.record.lifetime,
            error.message()
        ))
    }

    fn set_status(&self, status: Status) {
        self.leases.set_status(&self.lease, status);
    }

    /// Goes on until the lease is no longer [`Status::Wanted`].
    async fn take(&mut self) -> Result<()> {
        let mut pauses = Backoff::default();
        let mut failures = Backoff::default();
        while self.leases.phase.get() == Phase::Running {
            let attempt = self.try_to_take().await;
            if !matches!(self.lease.status(), Status::Wanted { .. }) {
                return Ok(());
            }
            let pause = match attempt {
                Ok(()) => {
                    failures = Backoff::default();
                    pauses.next_delay()
                }
                Err(error) => {
                    self.check_worth_retrying(error, &failures)?;
                    failures.next_delay()
                }
            };
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
        }
        let ended = Error::failed("the run ended while this task waited for a lease");
        self.set_status(Status::Forfeited(ended));
        Ok(())
    }

    fn check_worth_retrying(&mut self, error: Error, failures: &Backoff) -> Result<()> {
        // Without quorum the holder cannot renew either, so that time does not count against it.
        if error.pve().is_some_and(pvbook_pve::Error::lacks_quorum)
            && let Some(watched) = &mut self.watched
        {
            watched.unchanged_since = Instant::now();
        }
        let limits = &self.session.limits;
        match class_of(&error) {
            Class::Rejected => Err(error),
            Class::Busy if failures.exhausted(limits.lock) => {
                Err(error.help("`pve_lock_timeout` sets how long to wait"))
            }
            Class::NotSent | Class::Unknown if failures.exhausted(limits.retry) => {
                Err(unanswered(error, failures))
            }
            _ => {
                tracing::info!("{error}; trying again");
                self.lease.last_error.replace(Some(error));
                self.leases.changed.notify_waiters();
                Ok(())
            }
        }
    }

    async fn try_to_take(&mut self) -> Result<()> {
        let stored = self.read().await?;
        self.lease.last_error.take();
        if let Some(other) = &stored
            && other.record.id != self.record.id
        {
            // Hosts with different URLs may be on one cluster, and the run must not wait for itself.
            let own = self
                .leases
                .find(|lease| lease.id == other.record.id && !lease.is_over());
            if let Some(own) = own {
                let key = (self.session.cluster.id, self.lease.leased.clone());
                self.leases.by_key.borrow_mut().insert(key, own);
                self.set_status(Status::Returned);
                return Ok(());
            }
            if !self.has_expired(other) {
                return Ok(());
            }
        }
        self.write(stored.as_ref()).await.map(drop)
    }

    /// Watches another run's lease, and tells the tasks who holds it.
    fn has_expired(&mut self, Stored { record, digest }: &Stored) -> bool {
        let now = Instant::now();
        let watched = self.watched.get_or_insert_with(|| Watched {
            digest: digest.clone(),
            unchanged_since: now,
            waiting_since: now,
        });
        let shows_life = watched.digest != *digest;
        if shows_life {
            watched.digest.clone_from(digest);
            watched.unchanged_since = now;
        }
        let has_expired = watched.unchanged_since.elapsed() >= record.lifetime;
        let waited = watched.waiting_since.elapsed();

        // A dead holder is waited out even if `pve_lock_timeout` is short, or no run could ever write again.
        if shows_life && waited >= self.session.limits.lock {
            let error = Error::failed(format!(
                "timed out after {waited:.0?} waiting for the lease of {}, held by {}",
                self.lease.leased, record.holder
            ));
            let help = "that run is still at work; `pve_lock_timeout` sets how long to wait";
            self.set_status(Status::Forfeited(error.help(help)));
            return false;
        }
        self.lease.was_contested.set(true);
        if record.is_waiting {
            self.leases.give_way_for(&self.lease);
        }
        let holder = Some(record.holder.clone());
        self.set_status(Status::Wanted { holder });
        has_expired
    }

    /// Renews the lease until it is to be given back. The error says that it was lost.
    async fn keep(&mut self) -> Result<()> {
        let leases = self.leases.clone();
        let first_serial = self.record.serial;
        let interval = self.record.lifetime / RENEWALS_PER_LIFETIME;
        let mut next_renewal = Instant::now() + interval;
        let mut failures = Backoff::default();
        while !self.is_to_be_given_back() {
            // Other runs can end a deadlock only once they know that this one is waiting.
            let has_news = self.record.is_waiting != self.waits_for_another_lease();
            if !has_news && Instant::now() < next_renewal {
                let _ = tokio::time::timeout_at(next_renewal, leases.changed.notified()).await;
                continue;
            }
            self.record.is_waiting = self.waits_for_another_lease();
            let began = Instant::now();
            let renewal = match self.read().await {
                // An earlier serial is a late copy of a create, which can land only once the alias has gone.
                Ok(Some(stored))
                    if stored.record.id == self.record.id
                        && stored.record.serial >= first_serial =>
                {
                    self.write(Some(&stored)).await
                }
                Ok(stored) => return Err(self.lost(stored)),
                Err(error) => Err(error),
            };
            if matches!(renewal, Ok(Written::Done)) {
                failures = Backoff::default();
                next_renewal = began + interval;
            } else {
                next_renewal = Instant::now() + failures.next_delay().min(LONGEST_PAUSE);
            }
            self.lease.last_error.replace(renewal.err());
            leases.changed.notify_waiters();
        }
        Ok(())
    }

    fn waits_for_another_lease(&self) -> bool {
        self.leases.find(Lease::is_held_by_another_run).is_some()
    }

    fn is_to_be_given_back(&self) -> bool {
        match self.leases.phase.get() {
            Phase::Running => {
                // Runs on all fleets share this lease, so none keeps it through its work inside guests.
                let is_idle = self.lease.leased == Leased::AddressRanges
                    && self.lease.used_at.get().elapsed() >= self.record.lifetime;
                self.lease.writers.get() == 0 && (is_idle || self.lease.is_giving_way())
            }
            // A create has no digest. While the alias is there a late copy is refused, and afterwards it would leave
            // a lease behind.
            Phase::Ending => {
                let mut creates = self.unanswered_creates.iter();
                creates.all(|(_, sent)| sent.elapsed() >= self.record.lifetime)
            }
            Phase::EndingInHaste => true,
        }
    }

    fn lost(&self, stored: Option<Stored>) -> Error {
        let taker = stored.map(|stored| format!(" to {}", stored.record.holder));
        Error::failed(format!(
            "this run has lost the lease of {}{}, and writes no more under it",
            self.lease.leased,
            taker.unwrap_or_default()
        ))
        .help("a run loses its lease when it is suspended or cannot reach PVE; a rerun continues from here")
    }

    async fn give_back(&mut self) -> Result<()> {
        let mut failures = Backoff::default();
        loop {
            let removal = match self.read().await {
                Ok(Some(stored)) if stored.record.id == self.record.id => {
                    self.alias.remove(&stored).await
                }
                Ok(_) => return Ok(()),
                Err(error) => Err(error),
            };
            let error = match removal {
                Ok(Written::Done) => return Ok(()),
                Ok(Written::Raced) => Error::failed("the aliases keep changing"),
                Err(error) => error,
            };
            // Even a refusal is worth another try, as the next run would otherwise have to wait.
            if error.is_forbidden() || failures.exhausted(RETURN_TIMEOUT) {
                return Err(error);
            }
            tokio::time::sleep(failures.next_delay().min(LONGEST_PAUSE)).await;
        }
    }

    async fn read(&mut self) -> Result<Option<Stored>> {
        let stored = self.alias.read().await?;
        if let Some(Stored { record, .. }) = &stored
            && record.id == self.record.id
        {
            self.unanswered_creates
                .retain(|(serial, _)| *serial != record.serial);
        }
        Ok(stored)
    }

    /// Takes or renews the lease.
    async fn write(&mut self, stored: Option<&Stored>) -> Result<Written> {
        self.record.serial += 1;
        // A waiter counts the lifetime from when it sees this write, which is later than now. The last third is left
        // for requests that are on their way.
        let until = Validity::from_now(self.record.lifetime * 2 / 3);
        let written = self.alias.write(&self.record, stored).await;
        match &written {
            Ok(Written::Done) => {
                self.lease.last_error.take();
                self.set_status(Status::Held { until });
            }
            Err(error) if stored.is_none() && class_of(error) == Class::Unknown => {
                let create = (self.record.serial, Instant::now());
                self.unanswered_creates.push(create);
            }
            Ok(Written::Raced) | Err(_) => {}
        }
        written
    }
}
