//! Which guests refer to a volume. PVE keeps no such list, so every guest's config is read, once for the run.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pvbook_pve::Vmid;

use crate::{ErrorKind, Json, Result};
use crate::{Found, Guest, GuestKind, Pve};

impl Pve<'_> {
    /// The guests of a kind, bar `owner`, whose settings name `volid`. Those out of reach or out of sight are left out.
    pub async fn holders(&self, kind: GuestKind, volid: &str, owner: Vmid) -> Result<Vec<Guest>> {
        self.index(None).await?;
        let nodes = self.nodes().await?;
        let mut listed = self.cluster().directory.borrow().all(kind);
        listed.retain(|vm| {
            vm.vmid != owner && nodes.iter().any(|node| node.name == vm.node && node.online)
        });
        let suspects = join_all(listed.iter().map(|vm| async move {
            // One that cannot be read here may have moved, and gets the closer look.
            let config = self.shared(&vm.path("/pending"), &[]).await;
            config
                .map_or(true, |config| mentions(&config, volid))
                .then_some(vm.vmid)
        }));
        let mut suspects: BTreeSet<_> = suspects.await.into_iter().flatten().collect();
        suspects.extend(
            nodes
                .iter()
                .flat_map(|node| self.foreseen_on(&node.name))
                .filter(|vmid| *vmid != owner),
        );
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
}

impl Guest {
    /// Whether a setting, in effect or pending, names this volume.
    pub fn mentions(&self, volid: &str) -> bool {
        self.config
            .values()
            .chain(self.pending.values().flatten())
            .any(|value| value.contains(volid))
    }
}

fn mentions(rows: &Json, volid: &str) -> bool {
    let rows = rows.as_array().into_iter().flatten();
    rows.flat_map(|row| [&row["value"], &row["pending"]])
        .filter_map(Json::as_str)
        .any(|value| value.contains(volid))
}
