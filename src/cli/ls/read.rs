//! Fills in what PVE's lists do not show. That takes a request for each guest's config, and one more for the address
//! of a running guest whose settings give none.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use pvbook_cluster::guest::fleet::{Membership, Roster};
use pvbook_converge::{self as converge, Error, GuestKind, Power};
use pvbook_modules::overview;
use pvbook_pve::{Class, Client, Request, Vmid};
use tokio::time::Instant;

use super::Site;
use super::filters::Filters;
use super::row::{Ownership, Row};
use crate::inventory::listing::{Cluster, Guest, Node};
use crate::report::{self, count};

/// For each node. The client limits it further.
const CONFIGS_AT_ONCE: usize = 32;
/// An agent that does not answer blocks one of pvedaemon's three workers for 3 s, so one is left for everybody else.
const AGENTS_AT_ONCE: usize = 2;

pub struct Reader<'a> {
    site: &'a Site,
    client: &'a Client,
    cluster: &'a Cluster,
    roster: &'a Roster,
    filters: &'a Filters,
    template_names: HashMap<u64, &'a str>,
}

/// A row, and its guest if that is still to be asked for its addresses.
type Draft<'a> = (Row<'a>, Option<converge::Guest>);

impl<'a> Reader<'a> {
    pub fn new(
        site: &'a Site,
        client: &'a Client,
        cluster: &'a Cluster,
        roster: &'a Roster,
        filters: &'a Filters,
    ) -> Self {
        let templates = cluster
            .guests
            .iter()
            .filter(|guest| guest.is_template && guest.is_named);
        Self {
            site,
            client,
            cluster,
            roster,
            filters,
            template_names: templates
                .map(|guest| (guest.vmid, guest.name.as_str()))
                .collect(),
        }
    }

    /// The guests that pass the filters, by VMID. It warns of what it cannot know.
    pub async fn rows(&self, agent_timeout: Duration) -> Vec<Row<'a>> {
        let nodes = self.cluster.nodes.iter();
        let nodes = nodes.filter(|node| self.filters.allow_node(&node.name));
        let mut by_node = join_all(nodes.map(|node| self.read_node(node))).await;
        if !agent_timeout.is_zero() {
            let deadline = Instant::now() + agent_timeout;
            let asking = by_node.iter_mut().map(|drafts| self.ask_guests(drafts));
            if tokio::time::timeout_at(deadline, join_all(asking))
                .await
                .is_err()
            {
                let unasked = by_node
                    .iter()
                    .flatten()
                    .filter(|(_, guest)| guest.is_some());
                report::warn(&format!(
                    "no address yet from {} after {agent_timeout:?}; filter the list, or raise --agent-timeout",
                    count(unasked.count(), "guest")
                ));
            }
        }
        let mut rows: Vec<Row> = by_node.into_iter().flatten().map(|(row, _)| row).collect();
        rows.sort_by_key(|row| row.guest.vmid);
        rows
    }

    async fn read_node(&self, node: &Node) -> Vec<Draft<'a>> {
        let guests = self.cluster.guests.iter();
        let on_node: Vec<&Guest> = guests.filter(|guest| guest.node == node.name).collect();
        let is_down = &Cell::new(!node.up);
        let listed = on_node
            .iter()
            .filter(|guest| self.filters.allow_listed(guest));
        let drafts = stream::iter(listed).map(|guest| self.read_guest(guest, is_down));
        let mut drafts: Vec<Draft> = drafts.buffer_unordered(CONFIGS_AT_ONCE).collect().await;
        drafts.retain(|(row, _)| {
            let fleet = row.fleet.as_ref().and_then(Option::as_ref);
            self.filters.allow_fleet(fleet)
        });
        if is_down.get() && !on_node.is_empty() {
            let mut warning = format!(
                "node {} is down, so the status, address, fleet and template of its {} cannot be read",
                node.name,
                count(on_node.len(), "guest")
            );
            if let Some(flags) = self.filters.needing_the_node() {
                warning += &format!(", and {flags} may leave some out");
            }
            report::warn(&warning);
        }
        drafts
    }

    async fn read_guest(&self, listed: &'a Guest, is_down: &Cell<bool>) -> Draft<'a> {
        let mut row = self.unread_row(listed);
        if is_down.get() {
            return (row, None);
        }
        let filled = match self.config(listed).await {
            Ok(guest) => self.fill_in(&mut row, guest),
            Err(error) => Err(error),
        };
        match filled {
            Ok(to_ask) => return (row, to_ask),
            // The node's other guests would each wait just as long for nothing.
            Err(error)
                if error
                    .pve()
                    .is_some_and(|error| error.class() != Class::Rejected) =>
            {
                is_down.set(true);
            }
            Err(error) => report::warn(&format!("guest {}: {}", listed.vmid, error.message())),
        }
        (row, None)
    }

    /// What is known without the guest's config.
    fn unread_row(&self, guest: &'a Guest) -> Row<'a> {
        let has_host = vmid(guest).is_ok_and(|vmid| self.roster.accounts_for(vmid, &guest.name));
        let ownership = if self.roster.fleets.is_empty() || guest.is_template {
            Ownership::Foreign
        } else if has_host {
            Ownership::Kept
        } else {
            Ownership::Unknown
        };
        let url = self.site.connection.urls.first();
        Row {
            guest,
            cluster: url.map(ToString::to_string).unwrap_or_default(),
            digest: None,
            addresses: None,
            fleet: None,
            source: None,
            awaits_reboot: None,
            ownership,
        }
    }

    async fn config(&self, listed: &Guest) -> converge::Result<converge::Guest> {
        let mut kinds = GuestKind::ALL.into_iter();
        let kind = kinds.find(|kind| kind.segment() == listed.kind);
        let node = listed.node.parse()?;
        let guest = converge::Guest::new(kind.unwrap_or_default(), vmid(listed)?, node);
        let reply = self
            .client
            .read(&Request::get(guest.path("/pending")))
            .await?;
        guest.read_config(&reply)
    }

    /// Returns the guest if only it can tell its addresses.
    fn fill_in(
        &self,
        row: &mut Row,
        guest: converge::Guest,
    ) -> converge::Result<Option<converge::Guest>> {
        let power = Power {
            running: row.guest.status == "running",
            pid: row.guest.pid,
            ..Power::default()
        };
        row.digest.clone_from(&guest.digest);
        let addresses = overview::static_addresses(&guest);
        if !addresses.is_empty() || !power.running || !overview::has_nic(&guest) {
            row.addresses = Some(addresses);
        }

        let fleet = Membership::of(&guest)?.map(|membership| membership.fleet);
        let is_ours = fleet.as_ref().is_some_and(|fleet| {
            self.roster.fleets.contains(fleet) && !self.site.fleets_elsewhere.contains(fleet)
        });
        row.fleet = Some(fleet);
        row.ownership = if !is_ours {
            Ownership::Foreign
        } else if self.roster.is_orphan(&guest)? {
            Ownership::Orphan
        } else {
            Ownership::Kept
        };
        row.awaits_reboot = Some(overview::awaits_reboot(&guest, &power)?);
        let mut source = overview::source(&guest)?;
        if let Some(source) = source.as_mut().filter(|source| source.name.is_none()) {
            let name = self.template_names.get(&source.vmid.get().into());
            source.name = name.map(ToString::to_string);
        }
        row.source = Some(source);
        Ok(row.addresses.is_none().then_some(guest))
    }

    /// A guest with no agent, or one that the login may not ask, keeps an unknown address.
    async fn ask_guests(&self, drafts: &mut [Draft<'a>]) {
        let ask = async |(row, unasked): &mut Draft| {
            if let Some(guest) = unasked
                && let Some(path) = overview::interfaces_path(guest)
                && let Ok(reply) = self.client.send(&Request::get(path)).await
            {
                row.addresses = overview::reported_addresses(guest, &reply);
            }
            *unasked = None;
        };
        stream::iter(drafts)
            .for_each_concurrent(AGENTS_AT_ONCE, ask)
            .await;
    }
}

fn vmid(listed: &Guest) -> Result<Vmid, Error> {
    Ok(listed.vmid.to_string().parse()?)
}
