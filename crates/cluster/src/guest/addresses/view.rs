//! Who has an address, as one module call finds it: the real guests, those of the forecast, and other calls' holds.

use std::rc::Rc;

use super::ledger::{Entry, ForeseenAddresses, Hold, Ledger};
use super::settings::{Place, Role};
use crate::{Guest, Pve};

/// A guest that has, or is about to have, an address that another asks for.
pub(super) struct Rival {
    pub entry: Entry,
    /// The host that is giving it the address.
    pub asked_for_by: Option<String>,
}

/// The addresses as one call finds them.
pub(super) struct Addresses<'a> {
    pve: &'a Pve<'a>,
    guest: &'a Guest,
    real: &'a Ledger,
    foreseen: Option<&'a ForeseenAddresses>,
}

impl Addresses<'_> {
    fn entries_of_others(&self, place: &Place) -> impl Iterator<Item = &Entry> {
        let is_replaced = |vmid| self.foreseen.is_some_and(|all| all.replaces(vmid));
        let real = self.real.entries_at(place);
        let foreseen = self.foreseen.map(|all| all.ledger.entries_at(place));
        real.filter(move |entry| !is_replaced(entry.guest.vmid))
            .chain(foreseen.into_iter().flatten())
            .filter(|entry| {
                let was_read = self.guest.digest.is_some();
                let is_own =
                    self.is_same_guest(entry) || (was_read && entry.guest.vmid == self.guest.vmid);
                !is_own
            })
    }

    /// Until a guest is made, its automatic id may be that of another, so the id alone does not tell them apart.
    fn is_same_guest(&self, entry: &Entry) -> bool {
        entry.guest.vmid == self.guest.vmid && entry.guest.name == self.guest.name()
    }

    fn holds(&self, place: &Place) -> impl Iterator<Item = &Hold> {
        let foreseen = self.foreseen.map(|all| all.ledger.holds_at(place));
        let real = self.real.holds_at(place);
        real.chain(foreseen.into_iter().flatten())
    }

    fn is_own(&self, hold: &Hold) -> bool {
        hold.call.ptr_eq(&Rc::downgrade(&self.pve.task.life))
    }

    pub fn call_holds(&self, place: &Place) -> bool {
        self.holds(place).any(|hold| self.is_own(hold))
    }

    fn holds_of_others(&self, place: &Place) -> impl Iterator<Item = &Hold> {
        self.holds(place).filter(|hold| {
            let is_peer = (hold.task, hold.batch) == (self.pve.task.id, self.pve.task.batch)
                && hold.host.as_deref() != self.pve.caller.host();
            let is_in_force = is_peer || hold.call.strong_count() > 0;
            is_in_force && !self.is_same_guest(&hold.entry) && !self.is_own(hold)
        })
    }

    pub fn earlier_batch_may_free(&self, place: &Place) -> bool {
        self.holds(place)
            .any(|hold| !hold.is_new && hold.batch < self.pve.task.batch)
    }

    pub fn others_use(&self, place: &Place) -> bool {
        let nodes = self.pve.cluster().addresses.nodes.borrow();
        self.entries_of_others(place).next().is_some()
            || self.holds_of_others(place).next().is_some()
            || nodes.values().any(|node| node.may_use(place))
    }

    /// Holds come first, as they are the same whether or not their write has been made yet.
    pub fn rivals(&self, place: &Place, weakest: Role) -> Vec<Rival> {
        let mut rivals = Vec::new();
        for hold in self.holds_of_others(place) {
            let name = || hold.entry.guest.name.clone();
            rivals.push(Rival {
                entry: hold.entry.clone(),
                asked_for_by: hold.is_new.then(|| hold.host.clone().unwrap_or_else(name)),
            });
        }
        rivals.extend(self.entries_of_others(place).map(|entry| Rival {
            entry: entry.clone(),
            asked_for_by: None,
        }));
        rivals.retain(|rival| rival.entry.role >= weakest);
        rivals
    }
}

impl Pve<'_> {
    pub(super) fn with_addresses<T>(
        &self,
        guest: &Guest,
        work: impl FnOnce(&Addresses<'_>) -> T,
    ) -> T {
        let forecast = &mut *self.cluster().forecast.borrow_mut();
        let mut foreseen = None;
        if self.task.is_forecast {
            forecast.addresses.catch_up(&forecast.effects);
            foreseen = Some(&forecast.addresses);
        }
        work(&Addresses {
            pve: self,
            guest,
            real: &self.cluster().addresses.ledger.borrow(),
            foreseen,
        })
    }
}
