//! In check mode, what the steps so far would have done. Reads consult it before the cluster.

use std::collections::{BTreeSet, HashMap, HashSet};

use pvbook_pve::{NodeName, Vmid};

use super::{Guest, Pve};
use crate::Json;
use crate::step::Prediction;

#[derive(Default)]
pub(crate) struct Forecast {
    /// `None` is a guest that would be gone.
    guests: HashMap<Vmid, Option<Guest>>,
    /// Every id that has been predicted under a name; a later prediction may have renamed it.
    names: HashMap<String, Vec<Vmid>>,
    running: HashMap<Vmid, bool>,
    paused: HashSet<Vmid>,
    booted: HashSet<Vmid>,
    facts: HashMap<String, Json>,
}

impl Forecast {
    pub fn record(&mut self, prediction: Prediction) {
        match prediction {
            Prediction::Guest(guest) => {
                let ids = self.names.entry(guest.name().to_owned()).or_default();
                if !ids.contains(&guest.vmid) {
                    ids.push(guest.vmid);
                }
                self.guests.insert(
                    guest.vmid,
                    Some(Guest {
                        digest: None,
                        power: None,
                        ..*guest
                    }),
                );
            }
            Prediction::Running(vmid, running) => {
                self.running.insert(vmid, running);
                self.paused.remove(&vmid);
                self.booted.extend(running.then_some(vmid));
            }
            Prediction::Paused(vmid) => {
                self.running.insert(vmid, true);
                self.paused.insert(vmid);
            }
            Prediction::Gone(vmid) => {
                self.guests.insert(vmid, None);
                self.running.remove(&vmid);
                self.booted.remove(&vmid);
            }
            Prediction::Fact(key, value) => drop(self.facts.insert(key, value)),
        }
    }
}

impl Pve<'_> {
    fn foreseen<T>(&self, read: impl FnOnce(&Forecast) -> Option<T>) -> Option<T> {
        self.observer
            .forecasting()
            .then(|| read(&self.cluster().forecast.borrow()))
            .flatten()
    }

    /// What a step predicted under `key` with `Step::predicts_fact`. Always `None` in a real run.
    pub fn fact(&self, key: &str) -> Option<Json> {
        self.foreseen(|forecast| forecast.facts.get(key).cloned())
    }

    /// The guests that a forecast has on `node`, which the node's own lists may lack.
    pub fn foreseen_on(&self, node: &NodeName) -> Vec<Vmid> {
        let here = |guest: &Guest| (guest.node == *node).then_some(guest.vmid);
        self.foreseen(|forecast| {
            Some(
                forecast
                    .guests
                    .values()
                    .flatten()
                    .filter_map(here)
                    .collect(),
            )
        })
        .unwrap_or_default()
    }

    /// Whether the guest is known never to have run: this run made it, and has not started it.
    pub fn never_booted(&self, guest: &Guest) -> bool {
        let foreseen = self.foreseen(|forecast| {
            Some(guest.is_foreseen() && !forecast.booted.contains(&guest.vmid))
        });
        foreseen.unwrap_or_else(|| self.cluster().unbooted.borrow().contains(&guest.vmid))
    }

    pub(super) fn foreseen_guest(&self, vmid: Vmid) -> Option<Option<Guest>> {
        self.foreseen(|forecast| forecast.guests.get(&vmid).cloned())
    }

    /// The guests that a forecast has changed, in order.
    pub(super) fn foreseen_ids(&self) -> BTreeSet<Vmid> {
        self.foreseen(|forecast| {
            Some(
                forecast
                    .guests
                    .keys()
                    .chain(forecast.running.keys())
                    .copied()
                    .collect(),
            )
        })
        .unwrap_or_default()
    }

    pub(super) fn any_fact(&self, fits: impl Fn(&str) -> bool) -> bool {
        self.foreseen(|forecast| Some(forecast.facts.keys().any(|key| fits(key))))
            .unwrap_or_default()
    }

    pub(super) fn foreseen_named(&self, name: &str) -> Vec<Vmid> {
        self.foreseen(|forecast| forecast.names.get(name).cloned())
            .unwrap_or_default()
    }

    pub(super) fn foreseen_paused(&self, vmid: Vmid) -> bool {
        self.foreseen(|forecast| forecast.paused.get(&vmid).copied())
            .is_some()
    }

    pub(super) fn foreseen_running(&self, vmid: Vmid) -> Option<bool> {
        self.foreseen(|forecast| forecast.running.get(&vmid).copied())
    }
}
