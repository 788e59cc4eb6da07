//! Choosing the id of a new guest that was given none, and finding the other guests of its name.

use std::rc::{Rc, Weak};
use std::time::Duration;

use pvbook_pve::props::Props;
use pvbook_pve::{Vmid, number};
use tokio::time::Instant;

use super::find::{Reading, is_unnamed};
use crate::{Effect, Error, ErrorKind, Json, Result, Scope};
use crate::{Found, Guest, Pve, Selector};

/// A task waits for others to make their guests, so that one list from each node serves them all. It waits this many
/// times as long as reading the lists takes, so quick lists hold a rollout up little and slow ones are read seldom.
const GATHERING_PER_LISTING: u32 = 20;
const SHORTEST_GATHERING: Duration = Duration::from_millis(400);
const LONGEST_GATHERING: Duration = Duration::from_secs(2);
const GATHERING_POLL: Duration = Duration::from_millis(10);

/// The tasks that will soon need fresh lists of the nodes' guests.
#[derive(Default)]
pub(super) struct NameChecks {
    /// The life of each task that is still making its guest.
    expected: Vec<Weak<()>>,
    /// When the tasks that are waiting go ahead without the rest.
    deadline: Option<Instant>,
    /// The longest that reading the lists has taken.
    slowest_listing: Duration,
}

impl Pve<'_> {
    /// For a task that creates the guest if it is absent: what is found, and the id to create it under.
    ///
    /// An automatic id is the lowest that is free just before every existing guest is named and none is found to
    /// be this one. Two processes that race for a name therefore pick the same id, and PVE lets only one have it.
    pub async fn find_or_allocate(&self, selector: &Selector) -> Result<(Found, Option<Vmid>)> {
        let (None, Some(name)) = (selector.vmid, &selector.name) else {
            return Ok((self.find(selector).await?, selector.vmid));
        };
        let earlier = self.task.history.borrow().allocated;
        if let Some(vmid) = earlier {
            match self.guest(vmid).await? {
                // A VM has no name until its restore ends, so this may well be the one that the task sent for.
                Found::Guest(guest) if self.is_being_restored(&guest).await? => {
                    return Ok((Found::Unnamed(guest), Some(vmid)));
                }
                Found::Guest(guest) if !is_unnamed(&guest) && guest.name() != name => {}
                Found::Hidden(_) if self.task.history.borrow().uncertain.is_empty() => {}
                // What the task did to a guest that it has since taken back says nothing of the one that stays.
                Found::Absent if self.task.history.borrow().uncertain.is_empty() => {
                    self.task.history.borrow_mut().done.clear();
                }
                Found::Absent => {
                    // Another process may have made it meanwhile, under another id.
                    let found = self
                        .search(selector.kind, name, Reading::Config, Some(Instant::now()))
                        .await?;
                    return Ok((found, Some(vmid)));
                }
                found => return Ok((found, Some(vmid))),
            }
            self.release_vmid();
            self.task.history.borrow_mut().uncertain.clear();
        }
        let found = self
            .search(selector.kind, name, Reading::Config, None)
            .await;
        if let Ok(found @ Found::Guest(_)) = found {
            return Ok((found, None));
        }
        // Until the executor holds the permit to allocate, any id will do: it observes again then.
        let exact = self.task.confirming.get() && !self.task.is_forecast;
        let vmid = self.free_vmid(exact).await?;
        let found = match found {
            Ok(Found::Absent) if !exact => Found::Absent,
            stale if self.task.is_forecast => stale?,
            _ => {
                self.search(selector.kind, name, Reading::Config, Some(Instant::now()))
                    .await?
            }
        };
        Ok((found, Some(vmid)))
    }

    /// The lowest id that is free. Unless it must be `exact`, the run's index is trusted to know the ids in use.
    async fn free_vmid(&self, exact: bool) -> Result<Vmid> {
        self.note_inventory_ids();
        // PVE still offers ids from the range that it has.
        for (_, effect) in self.effects_within(&[Scope::objects("/cluster/options")]) {
            if matches!(effect, Effect::Object(write) if write.sets("next-id").is_some()) {
                return Err(self.not_modelled(&"which id is the lowest free one"));
            }
        }
        let reply = self
            .shared_for_index(exact.then(Instant::now), "/cluster/nextid")
            .await?;
        let odd = || Error::odd_reply("PVE offers no usable VMID", &reply);
        let lowest = number(&reply).ok_or_else(odd)?;
        let freed = self.freed_ids_below(lowest).await?;
        for candidate in freed.into_iter().chain(lowest..) {
            let vmid: Vmid = candidate.to_string().parse().map_err(|_| odd())?;
            let is_in_use = match self.foreseen_guest(vmid) {
                Some(guest) => guest.is_some(),
                None => {
                    candidate > lowest && self.cluster().directory.borrow().place(vmid).is_some()
                }
            };
            if is_in_use || self.is_set_aside(vmid) {
                continue;
            }
            if exact && candidate != lowest && !self.is_free(vmid).await? {
                continue;
            }
            if !self.cluster().reserved.borrow().contains_key(&vmid) {
                return Ok(vmid);
            }
            // Another task of this run is still trying for the id.
            self.task.out_of_turn.set(exact);
        }
        Err(odd())
    }

    /// Keeps the ids that the inventory gives to its hosts from being given out automatically.
    fn note_inventory_ids(&self) {
        if self.cluster().knows_inventory.replace(true) {
            return;
        }
        let ids = self.inventory_ids();
        self.cluster().asked_for.borrow_mut().extend(ids);
    }

    /// Whether the run has another use for the id, or a failed request with it may still take effect.
    fn is_set_aside(&self, vmid: Vmid) -> bool {
        let cluster = self.cluster();
        let reserved = cluster.reserved.borrow();
        reserved
            .get(&vmid)
            .is_some_and(|task| task.strong_count() == 0)
            || cluster.quarantined.borrow().contains(&vmid)
            || cluster.pinned.borrow().contains_key(&vmid)
            || cluster.asked_for.borrow().contains(&vmid)
    }

    /// In a plan, the ids below `lowest` that PVE would offer once their guests are destroyed. It offers none below
    /// the datacenter option `next-id`, which it shows only with Sys.Audit (pve-manager, `nextid` and `get_options`
    /// in API2/Cluster.pm).
    async fn freed_ids_below(&self, lowest: u64) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        if self.task.is_forecast {
            for vmid in &self.cluster().forecast.borrow().destroyed {
                if u64::from(vmid.get()) < lowest && !self.is_set_aside(*vmid) {
                    ids.push(u64::from(vmid.get()));
                }
            }
        }
        if ids.is_empty() {
            return Ok(ids);
        }
        if !self.may("/", "Sys.Audit").await? {
            return Err(self.not_modelled(&"which id is the lowest free one"));
        }
        let options = self.cached_settings("/cluster/options").await?;
        let lower_bound = match &options["next-id"] {
            Json::String(text) => {
                let range = Props::parse("next-id", text)?;
                range.get("lower").and_then(|lower| lower.parse().ok())
            }
            range => number(&range["lower"]),
        };
        ids.retain(|id| lower_bound.is_none_or(|lower| *id >= lower));
        Ok(ids)
    }
}

impl Pve<'_> {
    /// The other guests of its kind that bear one of `names`, by lists that are read once for the run.
    pub async fn namesakes(&self, guest: &Guest, names: &[&str]) -> Result<Vec<Guest>> {
        let mut ids = Vec::new();
        for name in names {
            ids.extend(self.candidates(guest.kind, name, None).await?);
        }
        self.read_namesakes(guest, names, ids).await
    }

    /// As [`Pve::namesakes`], but it sends no request unless the index has a second guest of that name.
    pub async fn known_namesakes(&self, guest: &Guest, names: &[&str]) -> Result<Vec<Guest>> {
        let ids = names
            .iter()
            .flat_map(|name| self.cluster().directory.borrow().named(name))
            .collect();
        self.read_namesakes(guest, names, ids).await
    }

    /// As [`Pve::namesakes`], by lists that are read from now on. Every node is
    /// asked, as the index cannot tell when an id has just changed hands.
    pub async fn namesakes_now(&self, guest: &Guest, names: &[&str]) -> Result<Vec<Guest>> {
        let asked = Instant::now();
        self.gather_name_checks().await?;
        let nodes = self
            .nodes()
            .await?
            .into_iter()
            .map(|node| node.name)
            .collect();
        let listing = Instant::now();
        self.read_node_lists(guest.kind, nodes, Some(asked), names)
            .await?;
        {
            let checks = &mut self.cluster().directory.borrow_mut().name_checks;
            checks.slowest_listing = checks.slowest_listing.max(listing.elapsed());
        }
        self.known_namesakes(guest, names).await
    }

    /// Says that this task is making a guest, and will then call [`Pve::namesakes_now`].
    pub fn expect_name_check(&self) {
        let life = Rc::downgrade(&self.task.life);
        let expected = &mut self.cluster().directory.borrow_mut().name_checks.expected;
        if !expected.iter().any(|other| other.ptr_eq(&life)) {
            expected.push(life);
        }
    }

    /// A node's list grows with its guests, so one for each new guest would make a rollout's cost quadratic.
    async fn gather_name_checks(&self) -> Result<()> {
        let (now, life) = (Instant::now(), Rc::downgrade(&self.task.life));
        let deadline = {
            let checks = &mut self.cluster().directory.borrow_mut().name_checks;
            checks
                .expected
                .retain(|other| other.strong_count() > 0 && !other.ptr_eq(&life));
            let shared = checks.deadline.filter(|deadline| *deadline > now);
            let wait = (checks.slowest_listing * GATHERING_PER_LISTING)
                .clamp(SHORTEST_GATHERING, LONGEST_GATHERING);
            *checks.deadline.insert(shared.unwrap_or(now + wait))
        };
        let others_are_due = || {
            self.cluster()
                .directory
                .borrow()
                .name_checks
                .expected
                .iter()
                .any(|task| task.strong_count() > 0)
        };
        while others_are_due() && Instant::now() < deadline {
            self.caller.pause(GATHERING_POLL).await?;
        }
        Ok(())
    }

    /// A guest on a node that is down is left out.
    async fn read_namesakes(
        &self,
        guest: &Guest,
        names: &[&str],
        ids: Vec<Vmid>,
    ) -> Result<Vec<Guest>> {
        let mut namesakes = Vec::new();
        for vmid in ids.into_iter().filter(|vmid| *vmid != guest.vmid) {
            match self.guest(vmid).await {
                Ok(Found::Guest(other))
                    if other.kind == guest.kind && names.contains(&other.name()) =>
                {
                    namesakes.push(*other);
                }
                Err(error) if error.kind() != ErrorKind::Unreachable => return Err(error),
                _ => {}
            }
        }
        Ok(namesakes)
    }

    /// How long another run gets to take its next step before it is taken for dead: 10 s by default.
    pub fn time_for_another_run(&self) -> Duration {
        self.session.limits.retry / 9
    }

    /// Keeps the run's other tasks off an automatic id that this one is sending a request with.
    pub fn reserve_vmid(&self, vmid: Vmid) {
        self.release_vmid();
        self.task.history.borrow_mut().allocated = Some(vmid);
        self.cluster()
            .reserved
            .borrow_mut()
            .insert(vmid, Rc::downgrade(&self.task.life));
    }

    pub fn release_vmid(&self) {
        if let Some(vmid) = self.task.history.borrow_mut().allocated.take() {
            self.cluster().reserved.borrow_mut().remove(&vmid);
        }
    }
}
