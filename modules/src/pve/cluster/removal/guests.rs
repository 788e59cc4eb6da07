//! Finding the guests whose settings name something. PVE keeps no such index, so every config is read.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pvbook_cluster::guest::listing::{AllGuests, ListedConfig, ListedGuest};
use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{Found, Guest, Json, Pve, Result};
use pvbook_pve::NodeName;

use super::Usage;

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
    /// The guests that can be read, on `only` or on any node.
    pub(super) async fn listed_guests(
        &mut self,
        pve: &Pve<'_>,
        only: Option<&NodeName>,
    ) -> Result<Vec<ListedGuest>> {
        // No guest has the id 0, so only a grant that covers every guest covers that one.
        if !pve.may("/vms/0", "VM.Audit").await? {
            self.gaps
                .push("seeing all guests takes VM.Audit on /vms".to_owned());
        }
        let nodes = pve.nodes().await?;
        let mut guests = Vec::new();
        for guest in self
            .rows("/cluster/resources", pve.read(AllGuests).await)?
            .into_values()
        {
            if only.is_some_and(|only| *only != guest.node) {
                continue;
            }
            if nodes
                .iter()
                .any(|node| node.name == guest.node && node.online)
            {
                guests.push(guest);
            } else {
                self.gaps
                    .push(format!("node {} is offline, and has guests", guest.node));
            }
        }
        Ok(guests)
    }

    /// The guests that have `text` anywhere in the list at `tail` below their path.
    pub(super) async fn suspects(
        &mut self,
        pve: &Pve<'_>,
        listed: &[ListedGuest],
        tail: &str,
        text: &str,
    ) -> Result<Vec<Guest>> {
        let paths: Vec<String> = listed
            .iter()
            .map(|guest| guest.guest().path(tail))
            .collect();
        let replies = join_all(
            paths
                .iter()
                .map(|path| pve.objects(ObjectList::new(path, ""))),
        )
        .await;
        let text = text.to_lowercase();
        let mut suspects = Vec::new();
        for ((guest, path), reply) in listed.iter().zip(&paths).zip(replies) {
            let has_moved = reply
                .as_ref()
                .is_err_and(|error| error.pve().is_some_and(|pve| pve.is_missing_guest()));
            let rows = Json::from(self.rows(path, reply)?);
            if (has_moved || rows.to_string().to_lowercase().contains(&text))
                && let Found::Guest(guest) | Found::Unnamed(guest) = pve.guest(guest.vmid).await?
            {
                suspects.push(*guest);
            }
        }
        Ok(suspects)
    }

    /// The guests that have `text` in one of their settings.
    pub(super) async fn guests_mentioning(
        &mut self,
        pve: &Pve<'_>,
        text: &str,
        only: Option<&NodeName>,
    ) -> Result<Vec<Guest>> {
        let listed = self.listed_guests(pve, only).await?;
        let configs = join_all(listed.iter().map(|guest| pve.read(ListedConfig(guest)))).await;
        let mut guests = Vec::new();
        for (listed, config) in listed.iter().zip(configs) {
            if let Some(guest) = self.rows(&listed.guest().path("/pending"), config)?
                && only.is_none_or(|only| *only == guest.node)
                && settings(&guest).any(|(_, value)| value.contains(text))
            {
                guests.push(guest);
            }
        }
        Ok(guests)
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
