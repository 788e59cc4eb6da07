//! Which guests have an address, and which tasks are holding it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::rc::{Rc, Weak};

use pvbook_pve::Vmid;

use super::range::AddressRange;
use super::settings::{Network, Place, Role};
use crate::{Effect, Guest, GuestKind, Subject};

#[derive(Clone)]
pub(super) struct Entry {
    pub guest: Rc<Subject>,
    pub kind: GuestKind,
    pub role: Role,
}

impl Entry {
    pub fn new(guest: &Guest, role: Role) -> Self {
        Self {
            guest: Rc::new(guest.subject()),
            kind: guest.kind,
            role,
        }
    }
}

/// An address that a module call is giving to its guest, or may be taking from it.
///
/// It outlasts the call for the other hosts of the same task and batch. What they find must not depend on which host is quicker,
/// or a run would differ from its plan.
pub(super) struct Hold {
    pub entry: Entry,
    pub is_new: bool,
    pub task: u64,
    pub batch: usize,
    pub host: Option<String>,
    pub call: Weak<()>,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: HashMap<Place, BTreeMap<Vmid, Entry>>,
    places: HashMap<Vmid, Vec<Place>>,
    holds: HashMap<Place, Vec<Hold>>,
    /// Where each task's last search of a range ended, so that its hosts do not all search from the start.
    pub search_ends: HashMap<(u64, Network, AddressRange), IpAddr>,
}

impl Ledger {
    /// Adds the guest's addresses to those that it is known to have.
    pub fn add(&mut self, guest: &Guest) {
        for (place, role) in guest.address_roles() {
            let entries = self.entries.entry(place.clone()).or_default();
            match entries.get_mut(&guest.vmid) {
                Some(entry) => entry.role = entry.role.max(role),
                None => {
                    entries.insert(guest.vmid, Entry::new(guest, role));
                    self.places.entry(guest.vmid).or_default().push(place);
                }
            }
        }
    }

    pub fn remove(&mut self, vmid: Vmid) {
        for place in self.places.remove(&vmid).unwrap_or_default() {
            if let Some(entries) = self.entries.get_mut(&place) {
                entries.remove(&vmid);
            }
        }
    }

    pub fn guests(&self) -> impl Iterator<Item = Vmid> {
        self.places.keys().copied()
    }

    pub fn entries_at(&self, place: &Place) -> impl Iterator<Item = &Entry> + use<'_> {
        self.entries
            .get(place)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    pub fn holds_at(&self, place: &Place) -> impl Iterator<Item = &Hold> + use<'_> {
        self.holds.get(place).into_iter().flatten()
    }

    pub fn hold(&mut self, place: Place, hold: Hold) {
        let holds = self.holds.entry(place).or_default();
        // An earlier round of the same call is no other holder.
        match holds.last_mut() {
            Some(last) if last.call.ptr_eq(&hold.call) && last.is_new == hold.is_new => {
                *last = hold
            }
            _ => holds.push(hold),
        }
    }
}

/// In a forecast, the addresses of the guests that effects have touched. They replace what the guests really have.
#[derive(Default)]
pub(crate) struct ForeseenAddresses {
    pub(super) ledger: Ledger,
    touched: HashSet<Vmid>,
    applied_effects: usize,
}

impl ForeseenAddresses {
    /// Takes in those of the forecast's effects that are new. Most plans never need to.
    pub(super) fn catch_up(&mut self, effects: &[Effect]) {
        for effect in effects.iter().skip(self.applied_effects) {
            if let Effect::CreateGuest(guest)
            | Effect::UpdateGuest(guest)
            | Effect::DestroyGuest(guest) = effect
            {
                self.touched.insert(guest.vmid);
                self.ledger.remove(guest.vmid);
            }
            if let Some(guest) = effect.guest_after() {
                self.ledger.add(guest);
            }
        }
        self.applied_effects = effects.len();
    }

    pub(super) fn replaces(&self, vmid: Vmid) -> bool {
        self.touched.contains(&vmid)
    }
}
