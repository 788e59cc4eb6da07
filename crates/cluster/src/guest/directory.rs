//! The run's index of guests: where each id is, and which ids bear a name.
//!
//! It only says where to look. What a module acts on is always read from the guest itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pvbook_pve::{NodeName, Vmid, number, text};
use tokio::time::Instant;

use super::allocate::NameChecks;
use super::is_placeholder;
use super::listing::ListedGuest;
use crate::catalog::entries;
use crate::{ErrorKind, Json, Result};
use crate::{Guest, GuestKind, Pve, Subject};

#[derive(Clone)]
pub(crate) struct Place {
    pub node: NodeName,
    pub kind: GuestKind,
    pub lock: Option<String>,
    /// From a live source. Empty for a guest that has none.
    name: Option<String>,
    /// From `/cluster/resources`, which lags by about 10 s and soon forgets the guests of a node that is down.
    pub lagging_name: Option<String>,
}

#[derive(Default)]
pub(crate) struct Directory {
    places: BTreeMap<Vmid, Place>,
    named: HashMap<String, BTreeSet<Vmid>>,
    unnamed: BTreeSet<Vmid>,
    under_ha: BTreeSet<Vmid>,
    pools: HashMap<Vmid, String>,
    pub(super) name_checks: NameChecks,
    /// The guests that tasks of this run have found to be their own.
    pub(super) described: BTreeSet<Vmid>,
}

impl Directory {
    pub(crate) fn place(&self, vmid: Vmid) -> Option<Place> {
        self.places.get(&vmid).cloned()
    }

    pub(super) fn named(&self, name: &str) -> Vec<Vmid> {
        self.named
            .get(name)
            .into_iter()
            .flatten()
            .copied()
            .collect()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str)
    }

    pub(super) fn count_on(&self, node: &NodeName) -> usize {
        let places = self.places.values();
        places.filter(|place| place.node == *node).count()
    }

    /// Every guest, by the best name that is known for it.
    pub(super) fn subjects(&self) -> Vec<Subject> {
        let subject = |(vmid, place): (&Vmid, &Place)| {
            let name = place.name.as_ref().or(place.lagging_name.as_ref());
            Subject {
                vmid: *vmid,
                name: name.cloned().unwrap_or_default(),
                node: place.node.clone(),
            }
        };
        self.places.iter().map(subject).collect()
    }

    /// The wanted guests of this kind, each with only its id and node.
    pub(super) fn select(&self, kind: GuestKind, is_wanted: impl Fn(Vmid) -> bool) -> Vec<Guest> {
        self.places
            .iter()
            .filter(|(vmid, place)| place.kind == kind && is_wanted(**vmid))
            .map(|(vmid, place)| Guest::new(kind, *vmid, place.node.clone()))
            .collect()
    }

    /// The guests of this kind whose live name is not known.
    pub(super) fn unnamed(&self, kind: GuestKind) -> Vec<(Vmid, Place)> {
        let places = self
            .unnamed
            .iter()
            .filter_map(|vmid| Some((*vmid, self.place(*vmid)?)));
        places.filter(|(_, place)| place.kind == kind).collect()
    }

    pub fn remove(&mut self, vmid: Vmid) {
        self.unnamed.remove(&vmid);
        let name = self.places.remove(&vmid).and_then(|place| place.name);
        if let Some(ids) = name.and_then(|name| self.named.get_mut(&name)) {
            ids.remove(&vmid);
        }
    }

    fn insert(&mut self, vmid: Vmid, place: Place) {
        self.remove(vmid);
        match &place.name {
            Some(name) => self.named.entry(name.clone()).or_default().insert(vmid),
            None => self.unnamed.insert(vmid),
        };
        self.places.insert(vmid, place);
    }

    /// Notes a guest that was just read or written.
    pub fn saw(&mut self, guest: &Guest) {
        self.saw_live(
            guest.vmid,
            guest.kind,
            &guest.node,
            guest.name(),
            guest.lock(),
        );
    }

    fn saw_live(
        &mut self,
        vmid: Vmid,
        kind: GuestKind,
        node: &NodeName,
        name: &str,
        lock: Option<&str>,
    ) {
        // A guest that is still being made gets its name later.
        let name = (!name.is_empty() || !matches!(lock, Some("clone" | "create")))
            .then(|| name.to_owned());
        let lagging_name = self
            .places
            .get(&vmid)
            .and_then(|place| place.lagging_name.clone());
        self.insert(
            vmid,
            Place {
                node: node.clone(),
                kind,
                lock: lock.map(str::to_owned),
                name,
                lagging_name,
            },
        );
    }

    fn reload(&mut self, resources: &Json) -> Result<()> {
        let mut fresh = Self::default();
        for entry in entries("guests", resources)? {
            let Some(ListedGuest {
                vmid,
                kind,
                node,
                lock,
            }) = ListedGuest::parse(entry)?
            else {
                continue;
            };
            let field = |key| entry.get(key).and_then(text);
            let lagging_name = field("name").filter(|name| !is_placeholder(name, vmid));
            // A live name is kept unless something hints that the id has changed hands.
            let name = self
                .places
                .get(&vmid)
                .filter(|old| old.kind == kind)
                .and_then(|old| {
                    let steady = lagging_name.is_none()
                        || [&old.name, &old.lagging_name].contains(&&lagging_name);
                    // A VM with no name may be one that is being restored, and gets it at the end.
                    old.name.clone().filter(|name| {
                        steady && !name.is_empty() && lock.as_deref() != Some("clone")
                    })
                });
            fresh.pools.extend(field("pool").map(|pool| (vmid, pool)));
            if entry.get("hastate").is_some() {
                fresh.under_ha.insert(vmid);
            }
            fresh.insert(
                vmid,
                Place {
                    node,
                    kind,
                    lock,
                    name,
                    lagging_name,
                },
            );
        }
        fresh.name_checks = std::mem::take(&mut self.name_checks);
        fresh.described = std::mem::take(&mut self.described);
        *self = fresh;
        Ok(())
    }
}

pub(super) fn vmid_of(entry: &Json) -> Option<Vmid> {
    entry.get("vmid").and_then(number)?.to_string().parse().ok()
}

impl Pve<'_> {
    /// Loads the index, unless a load began at `not_before` or later.
    pub(super) async fn index(&self, not_before: Option<Instant>) -> Result<()> {
        let load = async {
            let resources = self.query("/cluster/resources", &[("type", "vm")]).await?;
            self.cluster().directory.borrow_mut().reload(&resources)
        };
        let not_before = not_before.max(self.cluster().reads_dropped_at.get());
        self.cluster().index.get(not_before, Box::pin(load)).await
    }

    /// Whether the index has the guest as an HA resource. Unlike its status, that counts one which HA ignores.
    pub fn is_listed_under_ha(&self, vmid: Vmid) -> bool {
        self.cluster().directory.borrow().under_ha.contains(&vmid)
    }

    /// The guest's pool when the index was loaded. PVE lists it only to a login with `Pool.Audit` on that pool.
    pub(crate) fn listed_pool(&self, vmid: Vmid) -> Option<String> {
        self.cluster().directory.borrow().pools.get(&vmid).cloned()
    }

    /// Learns the names that the index lacks from the nodes' live lists. Those on a node that is down stay unknown.
    pub(super) async fn learn_names(
        &self,
        kind: GuestKind,
        not_before: Option<Instant>,
    ) -> Result<()> {
        let unnamed = self.cluster().directory.borrow().unnamed(kind);
        let ours = self.cluster().creating.borrow().clone();
        let nodes = unnamed
            .into_iter()
            .filter(|(vmid, _)| !ours.contains_key(vmid))
            .map(|(_, place)| place.node);
        self.read_node_lists(kind, nodes.collect(), not_before, &[])
            .await
    }

    /// Notes each listed guest whose name the index lacks, or that bears one of the `wanted` names.
    pub(super) async fn read_node_lists(
        &self,
        kind: GuestKind,
        nodes: BTreeSet<NodeName>,
        not_before: Option<Instant>,
        wanted: &[&str],
    ) -> Result<()> {
        let lists = nodes.into_iter().map(|node| async move {
            if self
                .nodes()
                .await?
                .iter()
                .any(|listed| listed.name == node && !listed.online)
            {
                return Ok(());
            }
            let list = match self
                .shared_for_index(not_before, &kind.list_path(&node))
                .await
            {
                Err(error) if error.kind() == ErrorKind::Unreachable => return Ok(()),
                list => list?,
            };
            let mut directory = self.cluster().directory.borrow_mut();
            for entry in entries("guests", &list)? {
                let Some(vmid) = vmid_of(entry) else { continue };
                let name = entry
                    .get("name")
                    .and_then(text)
                    .filter(|name| !is_placeholder(name, vmid));
                let is_wanted = name.as_deref().is_some_and(|name| wanted.contains(&name));
                if !is_wanted && !directory.unnamed.contains(&vmid) {
                    continue;
                }
                let lock = entry.get("lock").and_then(Json::as_str);
                directory.saw_live(vmid, kind, &node, &name.unwrap_or_default(), lock);
            }
            Ok(())
        });
        futures_util::future::join_all(lists)
            .await
            .into_iter()
            .collect()
    }
}
