//! Guests as the effects of earlier steps would leave them.

use std::collections::BTreeSet;

use pvbook_pve::Vmid;

use super::Guest;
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

    /// Every id that a step would have given this name. A later step may have renamed or destroyed it.
    pub(crate) fn foreseen_named(&self, name: &str) -> BTreeSet<Vmid> {
        self.foreseen_ids_within(Scope::guest_name(Some(name)))
    }
}
