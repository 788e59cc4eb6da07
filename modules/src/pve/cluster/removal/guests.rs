//! Finding the guests whose settings name something. PVE keeps no such index, so every config is read.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pvbook_converge::{Found, Guest, GuestKind, Pve, Result};
use pvbook_pve::{NodeName, Vmid};

use super::Usage;
use crate::pve::cluster::fields::field;

/// The values in a setting, without their keys. Those that are volumes have the form `STORAGE:NAME`.
pub(super) fn volumes(setting: &str) -> impl Iterator<Item = &str> {
    setting
        .split(',')
        .map(|part| part.split_once('=').map_or(part, |(_, value)| value))
}

/// A guest's settings: those that it will have, and those that are in effect until it restarts.
pub(super) fn settings(guest: &Guest) -> impl Iterator<Item = (&String, &String)> {
    let in_effect = guest
        .pending
        .iter()
        .filter_map(|(key, value)| Some((key, value.as_ref()?)));
    guest.config.iter().chain(in_effect)
}

impl Usage {
    /// The guests that can be read, on `only` or on any node, each without its config.
    pub(super) async fn listed_guests(
        &mut self,
        pve: &Pve<'_>,
        only: Option<&NodeName>,
    ) -> Result<Vec<Guest>> {
        // No guest has the id 0, so only a grant that covers every guest covers that one.
        if !pve.may("/vms/0", "VM.Audit").await? {
            self.gaps
                .push("seeing all guests takes VM.Audit on /vms".to_owned());
        }
        let nodes = pve.nodes().await?;
        let listed = pve
            .shared_now("/cluster/resources", &[("type", "vm")])
            .await;
        let mut guests = Vec::new();
        for row in self.rows("/cluster/resources", listed)? {
            let (vmid, node): (Vmid, NodeName) =
                (field(&row, "vmid").parse()?, field(&row, "node").parse()?);
            if only.is_some_and(|only| *only != node) {
                continue;
            }
            if !nodes
                .iter()
                .any(|listed| listed.name == node && listed.online)
            {
                self.gaps
                    .push(format!("node {node} is offline, and has guests"));
                continue;
            }
            let kind = if field(&row, "type") == "lxc" {
                GuestKind::Container
            } else {
                GuestKind::Vm
            };
            guests.push(Guest::new(kind, vmid, node));
        }
        Ok(guests)
    }

    /// The guests that have `text` anywhere in the list at `tail` below their path, and those that a forecast has
    /// changed. Each is then read by itself, so that the forecast has the last word.
    pub(super) async fn suspects(
        &mut self,
        pve: &Pve<'_>,
        listed: &[Guest],
        tail: &str,
        text: &str,
    ) -> Result<Vec<Guest>> {
        let paths: Vec<String> = listed.iter().map(|guest| guest.path(tail)).collect();
        let replies = join_all(paths.iter().map(|path| pve.shared_now(path, &[]))).await;
        let mut ids = BTreeSet::new();
        for ((guest, path), reply) in listed.iter().zip(&paths).zip(replies) {
            let has_moved = reply
                .as_ref()
                .is_err_and(|error| error.pve().is_some_and(|pve| pve.is_missing_guest()));
            let rows = serde_json::Value::from(self.rows(path, reply)?);
            if has_moved
                || rows
                    .to_string()
                    .to_lowercase()
                    .contains(&text.to_lowercase())
            {
                ids.insert(guest.vmid);
            }
        }
        for node in pve.nodes().await? {
            ids.extend(pve.foreseen_on(&node.name));
        }
        let mut suspects = Vec::new();
        for vmid in ids {
            if let Found::Guest(guest) | Found::Unnamed(guest) = pve.guest(vmid).await? {
                suspects.push(*guest);
            }
        }
        Ok(suspects)
    }

    pub(super) async fn guests_mentioning(
        &mut self,
        pve: &Pve<'_>,
        text: &str,
        only: Option<&NodeName>,
    ) -> Result<Vec<Guest>> {
        let listed = self.listed_guests(pve, only).await?;
        let mut suspects = self.suspects(pve, &listed, "/pending", text).await?;
        suspects.retain(|guest| only.is_none_or(|only| *only == guest.node));
        Ok(suspects)
    }

    /// Adds each setting of the guest that `uses` picks by its key and its value.
    pub(super) fn add_settings(&mut self, guest: &Guest, uses: impl Fn(&str, &str) -> bool) {
        let keys: BTreeSet<_> = settings(guest)
            .filter(|(key, value)| uses(key, value))
            .map(|(key, _)| key)
            .collect();
        self.users
            .extend(keys.into_iter().map(|key| format!("{key} of {guest}")));
    }
}
