//! Which guests refer to a volume. PVE keeps no such list, so every guest's config is read, once for the run.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pvbook_pve::Vmid;

use crate::{ErrorKind, Found, Guest, GuestKind, Json, Pve, Result, Scope};

impl Pve<'_> {
    /// The guests of a kind, other than `owner`, whose settings name `volid`. Those on a node that is down, and those
    /// that the login may not see, are left out.
    pub async fn holders(&self, kind: GuestKind, volid: &str, owner: Vmid) -> Result<Vec<Guest>> {
        self.index(None).await?;
        let nodes = self.nodes().await?;
        let mut listed = self.cluster().directory.borrow().all(kind);
        listed.retain(|guest| {
            guest.vmid != owner
                && nodes
                    .iter()
                    .any(|node| node.name == guest.node && node.online)
        });
        let paths: Vec<String> = listed.iter().map(|guest| guest.path("/pending")).collect();
        let configs = join_all(paths.iter().map(|path| self.shared(path, &[]))).await;
        let mut suspects = BTreeSet::new();
        for (guest, config) in listed.iter().zip(configs) {
            // A guest that cannot be read here may have moved, so it is looked for below.
            if !config.is_ok_and(|config| !mentions(&config, volid)) {
                suspects.insert(guest.vmid);
            }
        }
        for (_, effect) in self.effects_within(&[Scope::config(None)]) {
            if let Some(guest) = effect.guest_after()
                && guest.vmid != owner
                && guest.mentions(volid)
            {
                suspects.insert(guest.vmid);
            }
        }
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
