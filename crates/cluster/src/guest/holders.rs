//! Which guests refer to a volume. PVE keeps no such list, so every guest's config is read, once for the run.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};

use futures_util::future::join_all;
use pvbook_pve::Vmid;

use crate::cache::Slot;
use crate::mentions::Mentions;
use crate::{ErrorKind, Found, Guest, GuestKind, Json, Pve, Result};

/// The configs that the run has searched.
#[derive(Default)]
pub(crate) struct SearchedConfigs {
    mentions: RefCell<Mentions>,
    /// Each is a shared read, and so goes when a write outdates it.
    configs: RefCell<HashMap<Vmid, Weak<Json>>>,
    /// The first search of each kind goes through every config, so the others wait for it.
    first_among_vms: Slot<()>,
    first_among_containers: Slot<()>,
}

impl SearchedConfigs {
    fn add(&self, vmid: Vmid, config: &Rc<Json>) {
        self.mentions.borrow_mut().add(vmid, values(config));
        self.configs
            .borrow_mut()
            .insert(vmid, Rc::downgrade(config));
    }

    fn is_current(&self, vmid: Vmid) -> bool {
        let configs = self.configs.borrow();
        configs
            .get(&vmid)
            .is_some_and(|config| config.strong_count() > 0)
    }

    fn first_search(&self, kind: GuestKind) -> &Slot<()> {
        match kind {
            GuestKind::Vm => &self.first_among_vms,
            GuestKind::Container => &self.first_among_containers,
        }
    }
}

impl Pve<'_> {
    /// The guests of a kind, other than `owner`, whose settings name `volid`. Those on a node that is down, and those
    /// that the login may not see, are left out.
    pub async fn holders(&self, kind: GuestKind, volid: &str, owner: Vmid) -> Result<Vec<Guest>> {
        let search = || Box::pin(self.real_suspects(kind, volid, owner));
        let mut found_first = None;
        let as_first = async {
            found_first = Some(search().await?);
            Ok(())
        };
        let searched = &self.cluster().searched_configs;
        searched.first_search(kind).get(None, as_first).await?;
        let mut suspects = match found_first {
            Some(suspects) => suspects,
            None => search().await?,
        };
        suspects.extend(self.foreseen_with(volid));
        suspects.remove(&owner);
        let mut holders = Vec::new();
        for vmid in suspects {
            match self.guest(vmid).await {
                Ok(Found::Guest(guest)) if guest.mentions(volid) => holders.push(*guest),
                Err(error) if error.kind() != ErrorKind::Unreachable && !error.is_forbidden() => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(holders)
    }

    /// The guests that had `volid` in their config when the run read it, and those whose config it cannot read.
    async fn real_suspects(
        &self,
        kind: GuestKind,
        volid: &str,
        owner: Vmid,
    ) -> Result<BTreeSet<Vmid>> {
        self.index(None).await?;
        let nodes = self.nodes().await?;
        let searched = &self.cluster().searched_configs;
        let candidates = searched.mentions.borrow().candidates(volid);
        let is_open =
            |vmid| vmid != owner && (candidates.contains(&vmid) || !searched.is_current(vmid));
        let mut listed = self.cluster().directory.borrow().select(kind, is_open);
        listed.retain(|guest| {
            nodes
                .iter()
                .any(|node| node.name == guest.node && node.online)
        });
        let paths: Vec<String> = listed.iter().map(|guest| guest.path("/pending")).collect();
        let configs = join_all(paths.iter().map(|path| self.shared(path, &[]))).await;
        let mut suspects = BTreeSet::new();
        for (guest, config) in listed.iter().zip(configs) {
            // A guest that cannot be read here may have moved, so the caller looks for it.
            let Ok(config) = config else {
                suspects.insert(guest.vmid);
                continue;
            };
            searched.add(guest.vmid, &config);
            if values(&config).any(|value| value.contains(volid)) {
                suspects.insert(guest.vmid);
            }
        }
        Ok(suspects)
    }
}

impl Guest {
    /// Whether a setting, in effect or pending, names this volume.
    pub fn mentions(&self, volid: &str) -> bool {
        self.setting_values().any(|value| value.contains(volid))
    }

    pub(crate) fn setting_values(&self) -> impl Iterator<Item = &str> {
        let in_effect = self.pending.values().flatten();
        self.config.values().chain(in_effect).map(String::as_str)
    }
}

/// The values in a reply of `GET .../pending`.
fn values(rows: &Json) -> impl Iterator<Item = &str> {
    let rows = rows.as_array().into_iter().flatten();
    rows.flat_map(|row| [&row["value"], &row["pending"]])
        .filter_map(Json::as_str)
}
