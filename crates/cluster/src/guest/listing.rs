//! Lists of guests: the whole cluster's, and each node's.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use pvbook_pve::{NodeName, Vmid, text};

use super::directory::vmid_of;
use crate::catalog::entries;
use crate::{
    Effect, Error, Found, Guest, GuestKind, Json, NotModelled, Pve, Resource, Result, Scope,
};

/// A guest as a list shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedGuest {
    pub vmid: Vmid,
    pub kind: GuestKind,
    pub node: NodeName,
    pub lock: Option<String>,
}

impl ListedGuest {
    pub(crate) fn of(guest: &Guest) -> Self {
        Self {
            vmid: guest.vmid,
            kind: guest.kind,
            node: guest.node.clone(),
            lock: guest.lock().map(str::to_owned),
        }
    }

    /// Reads a row of `/cluster/resources`. `None` if it is about something other than a guest.
    pub(super) fn parse(row: &Json) -> Result<Option<Self>> {
        let kind = match row.get("type").and_then(Json::as_str) {
            Some("qemu") => GuestKind::Vm,
            Some("lxc") => GuestKind::Container,
            _ => return Ok(None),
        };
        let node = row.get("node").and_then(text).unwrap_or_default();
        let (Some(vmid), Ok(node)) = (vmid_of(row), node.parse()) else {
            let problem = "PVE lists a guest with no id or node";
            return Err(Error::odd_reply(problem, row));
        };
        Ok(Some(Self {
            vmid,
            kind,
            node,
            lock: row.get("lock").and_then(text),
        }))
    }

    /// The guest with an empty config, which is enough to build its API paths.
    pub fn guest(&self) -> Guest {
        Guest::new(self.kind, self.vmid, self.node.clone())
    }
}

type GuestsById = BTreeMap<Vmid, ListedGuest>;

fn apply_to_list(
    guests: &mut GuestsById,
    effect: &Effect,
    belongs: impl Fn(&Guest) -> bool,
) -> Result<(), NotModelled> {
    match effect {
        Effect::CreateGuest(guest) | Effect::UpdateGuest(guest) if belongs(guest) => {
            guests.insert(guest.vmid, ListedGuest::of(guest));
        }
        Effect::CreateGuest(guest) | Effect::UpdateGuest(guest) | Effect::DestroyGuest(guest) => {
            guests.remove(&guest.vmid);
        }
        _ => return Err(NotModelled),
    }
    Ok(())
}

async fn cluster_rows(pve: &Pve<'_>) -> Result<Rc<Json>> {
    pve.shared_now("/cluster/resources", &[("type", "vm")])
        .await
}

/// Every guest that the login may see, also those on a node that is down. The list is no older than this observation.
pub struct AllGuests;

impl fmt::Display for AllGuests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cluster's guests")
    }
}

impl Resource for AllGuests {
    type Value = GuestsById;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::config(None)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<GuestsById> {
        let mut guests = GuestsById::new();
        for row in entries("guests", &*cluster_rows(pve).await?)? {
            if let Some(guest) = ListedGuest::parse(row)? {
                guests.insert(guest.vmid, guest);
            }
        }
        Ok(guests)
    }

    fn apply(&self, guests: &mut GuestsById, effect: &Effect) -> Result<(), NotModelled> {
        apply_to_list(guests, effect, |_| true)
    }
}

/// A node's guests of one kind, by the node's own list, which does not lag as the cluster's does.
pub struct GuestsOnNode<'a>(pub &'a NodeName, pub GuestKind);

impl fmt::Display for GuestsOnNode<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the guests on {}", self.0)
    }
}

impl Resource for GuestsOnNode<'_> {
    type Value = GuestsById;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::config(None)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<GuestsById> {
        let Self(node, kind) = *self;
        let list = pve.get(&kind.list_path(node)).await?;
        let mut guests = GuestsById::new();
        for row in entries("guests", &list)? {
            let Some(vmid) = vmid_of(row) else {
                return Err(Error::odd_reply("PVE lists a guest with no id", row));
            };
            let guest = ListedGuest {
                vmid,
                kind,
                node: node.clone(),
                lock: row.get("lock").and_then(text),
            };
            guests.insert(vmid, guest);
        }
        Ok(guests)
    }

    fn apply(&self, guests: &mut GuestsById, effect: &Effect) -> Result<(), NotModelled> {
        let Self(node, kind) = *self;
        apply_to_list(guests, effect, |guest| {
            guest.node == *node && guest.kind == kind
        })
    }
}

/// The config of a guest from a list, or `None` if the guest has gone since. The hosts of a task share one request
/// for it, which suits a search through all guests.
pub struct ListedConfig<'a>(pub &'a ListedGuest);

impl fmt::Display for ListedConfig<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "guest {}", self.0.vmid)
    }
}

impl Resource for ListedConfig<'_> {
    type Value = Option<Guest>;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::config(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<Guest>> {
        let guest = self.0.guest();
        match pve.shared_now(&guest.path("/pending"), &[]).await {
            Ok(reply) => Ok(Some(guest.read_config(&reply)?)),
            // It may have moved since it was listed.
            Err(error) if error.pve().is_some_and(pvbook_pve::Error::is_missing_guest) => {
                match pve.guest(guest.vmid).await? {
                    Found::Guest(guest) | Found::Unnamed(guest) => Ok(Some(*guest)),
                    Found::Absent | Found::Hidden(_) => Ok(None),
                }
            }
            Err(error) => Err(error),
        }
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Option<Guest>>> {
        Ok(match effect {
            Effect::DestroyGuest(_) => Some(None),
            _ => effect.guest_after().map(|guest| Some(guest.clone())),
        })
    }
}

/// Rows about guests as PVE gives them, in order of id, for a module that passes them on to the user. They hold
/// figures such as the uptime that no plan can work out, so they are undetermined once an effect has touched one.
#[derive(Default)]
pub struct GuestRows<'a> {
    /// `None` means both kinds.
    pub kind: Option<GuestKind>,
    /// `None` means every guest.
    pub vmid: Option<Vmid>,
    /// Reads this node's live list instead of `/cluster/resources`.
    pub node: Option<&'a NodeName>,
}

impl GuestRows<'_> {
    fn shows(&self, vmid: Vmid, kind: GuestKind) -> bool {
        self.vmid.is_none_or(|wanted| wanted == vmid)
            && self.kind.is_none_or(|wanted| wanted == kind)
    }
}

impl fmt::Display for GuestRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = self.kind.map_or("guest", GuestKind::noun);
        match self.vmid {
            Some(vmid) => write!(f, "{noun} {vmid}"),
            None => write!(f, "the list of {noun}s"),
        }
    }
}

impl Resource for GuestRows<'_> {
    type Value = Vec<Json>;

    fn scopes(&self) -> Vec<Scope> {
        let mut scopes = vec![Scope::config(self.vmid), Scope::power(self.vmid)];
        if self.node.is_none() {
            scopes.push(Scope::membership(self.vmid));
            let ha_entries = Scope::objects("/cluster/ha/resources");
            match self.vmid {
                Some(vmid) => {
                    for kind in GuestKind::ALL {
                        let ha_id = format!("{}:{vmid}", kind.prefix());
                        scopes.push(ha_entries.clone().child(&ha_id));
                    }
                }
                None => scopes.push(ha_entries),
            }
        }
        scopes
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        if let Some(node) = self.node {
            for kind in GuestKind::ALL {
                if self.kind.is_some_and(|wanted| wanted != kind) {
                    continue;
                }
                let list = pve.shared_now(&kind.list_path(node), &[]).await?;
                for row in entries("guests", &list)? {
                    if vmid_of(row).is_some_and(|vmid| self.shows(vmid, kind)) {
                        rows.push(row.clone());
                    }
                }
            }
        } else {
            for row in entries("guests", &*cluster_rows(pve).await?)? {
                let listed = ListedGuest::parse(row)?;
                if listed.is_some_and(|guest| self.shows(guest.vmid, guest.kind)) {
                    rows.push(row.clone());
                }
            }
        }
        rows.sort_by_key(vmid_of);
        Ok(rows)
    }

    fn apply(&self, _: &mut Vec<Json>, effect: &Effect) -> Result<(), NotModelled> {
        let (vmid, kind) = match effect {
            Effect::CreateGuest(guest)
            | Effect::UpdateGuest(guest)
            | Effect::DestroyGuest(guest) => (guest.vmid, guest.kind),
            Effect::SetPower { vmid, kind, .. } => (*vmid, *kind),
            _ => return Err(NotModelled),
        };
        if self.shows(vmid, kind) {
            return Err(NotModelled);
        }
        Ok(())
    }
}
