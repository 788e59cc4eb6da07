//! Guests as the effects of earlier steps would leave them.

use std::collections::BTreeSet;

use pvbook_pve::{NodeName, Vmid};

use super::{Guest, Power, PowerState};
use crate::{Effect, Pve, Scope};

impl Pve<'_> {
    /// `None` if no step would have changed the guest, and `Some(None)` if it would be gone.
    pub(crate) fn foreseen_guest(&self, vmid: Vmid) -> Option<Option<Guest>> {
        let (_, latest) = self.effects_within(&[Scope::config(vmid)]).pop()?;
        Some(latest.guest_after().cloned())
    }

    /// The ids of the guests that steps would have made, changed or destroyed within `scope`.
    fn foreseen_ids_within(&self, scope: Scope) -> BTreeSet<Vmid> {
        let mut ids = BTreeSet::new();
        for (_, effect) in self.effects_within(&[scope]) {
            match effect {
                Effect::CreateGuest(guest)
                | Effect::UpdateGuest(guest)
                | Effect::DestroyGuest(guest) => ids.insert(guest.vmid),
                Effect::SetPower { vmid, .. } => ids.insert(vmid),
                _ => continue,
            };
        }
        ids
    }

    pub(crate) fn foreseen_ids(&self) -> BTreeSet<Vmid> {
        self.foreseen_ids_within(Scope::everything())
    }

    /// Every id that a step would have given this name. A later step may have renamed or destroyed it.
    pub(crate) fn foreseen_named(&self, name: &str) -> BTreeSet<Vmid> {
        self.foreseen_ids_within(Scope::guest_name(Some(name)))
    }

    /// The guests that a forecast has on `node`, which the node's own lists may lack.
    pub fn foreseen_on(&self, node: &NodeName) -> Vec<Vmid> {
        let is_here = |vmid: &Vmid| matches!(self.foreseen_guest(*vmid), Some(Some(guest)) if guest.node == *node);
        let ids = self.foreseen_ids_within(Scope::config(None));
        ids.into_iter().filter(is_here).collect()
    }

    /// The power states that steps would have given the guest since it was made, latest first.
    fn foreseen_states(&self, vmid: Vmid) -> Vec<PowerState> {
        let mut states = Vec::new();
        for (_, effect) in self.effects_within(&[Scope::power(vmid)]).into_iter().rev() {
            match effect {
                Effect::SetPower { state, .. } => states.push(state),
                _ => break,
            }
        }
        states
    }

    pub(crate) fn foreseen_power(&self, guest: &Guest) -> Option<Power> {
        let state = match self.foreseen_states(guest.vmid).first() {
            Some(state) => *state,
            None if guest.is_foreseen() => PowerState::Stopped,
            None => return None,
        };
        Some(Power {
            running: state != PowerState::Stopped,
            paused: state == PowerState::Paused,
            foreseen: true,
            ..Power::default()
        })
    }

    /// Whether the guest is known never to have run: this run made it, and has not started it.
    pub fn never_booted(&self, guest: &Guest) -> bool {
        if self.task.is_forecast {
            guest.is_foreseen()
                && !self
                    .foreseen_states(guest.vmid)
                    .contains(&PowerState::Running)
        } else {
            self.cluster().unbooted.borrow().contains(&guest.vmid)
        }
    }
}
