//! What the nodes' firewall consists of, as it is or as a write would leave it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_pve::NodeName;

use crate::bridges::network_path;
use crate::catalog::{entries, named};
use crate::firewall::{ALIASES, IP_SETS, SECURITY_GROUPS, rules_at};
use crate::objects::{ObjectChange, ObjectId, ObjectList, field};
use crate::{Effect, Json, Pve, Result};

const OPTIONS: &str = "/cluster/firewall/options";

/// A node, and where it can be reached.
pub(super) struct NodeAddresses {
    pub name: NodeName,
    pub is_online: bool,
    /// The address by which the cluster knows it.
    pub address: Option<IpAddr>,
    /// Each of its addresses, with the interface. Empty unless `address` is among them.
    pub interfaces: Vec<(String, IpNet)>,
}

impl NodeAddresses {
    pub fn has(&self, address: IpAddr) -> bool {
        self.address == Some(address)
            || self.interfaces.iter().any(|(_, own)| own.addr() == address)
    }

    /// The network of `address`, which PVE lets in unless an alias says otherwise (pve-firewall, `local_network`).
    pub fn local_network(&self) -> Option<IpNet> {
        let mut networks = self.interfaces.iter().map(|(_, own)| own);
        let own = networks.find(|own| Some(own.addr()) == self.address)?;
        Some(own.trunc())
    }
}

impl Pve<'_> {
    pub(super) async fn node_addresses(&self) -> Result<Vec<NodeAddresses>> {
        let status = self.shared("/cluster/status", &[]).await?;
        let mut members = entries("nodes", &status)?.to_vec();
        members.retain(|member| member["type"] == "node");
        let mut nodes = Vec::new();
        for node in self.nodes().await? {
            let member = named(&members, "name", node.name.as_str());
            let mut found = NodeAddresses {
                address: member.and_then(|member| field(member, "ip").parse().ok()),
                name: node.name,
                is_online: node.online,
                interfaces: Vec::new(),
            };
            if found.is_online {
                let path = network_path(&found.name);
                for row in self.cached_objects(ObjectList::new(&path, "iface")).await? {
                    for key in ["cidr", "cidr6"] {
                        if let Ok(network) = field(&row, key).parse() {
                            found.interfaces.push((field(&row, "iface"), network));
                        }
                    }
                }
            }
            // PVE leaves out the bridges that the login may not use.
            if found.local_network().is_none() {
                found.interfaces.clear();
            }
            nodes.push(found);
        }
        Ok(nodes)
    }
}

/// One node's own part of the firewall.
pub(super) struct NodeFirewall {
    pub is_on: bool,
    pub rules: Vec<Json>,
}

/// Names are in lower case, as PVE compares them.
#[derive(Default)]
pub(super) struct Firewall {
    pub is_on: bool,
    pub accepts_by_default: bool,
    pub rules: Vec<Json>,
    /// The address or network of each.
    pub aliases: BTreeMap<String, String>,
    /// The entries of each.
    pub sets: BTreeMap<String, Vec<Json>>,
    /// The rules of each.
    pub groups: BTreeMap<String, Vec<Json>>,
    /// Only a node itself serves its part, so one that is offline is missing.
    pub nodes: BTreeMap<NodeName, NodeFirewall>,
}

/// Reads the firewall as it would be after some effects.
pub(super) struct View<'a> {
    pve: &'a Pve<'a>,
    effects: &'a [Effect],
}

impl<'a> View<'a> {
    pub fn new(pve: &'a Pve<'a>, effects: &'a [Effect]) -> Self {
        Self { pve, effects }
    }

    /// A value above 1 turns the firewall on for a minute (pve-firewall, `parse_clusterfw_option`). Such a trial is
    /// no proof that anybody gets in, so it counts only for the state after a write.
    pub async fn is_on(&self) -> Result<bool> {
        Ok(
            match field(&self.options(OPTIONS).await?, "enable").as_str() {
                "" | "0" => false,
                "1" => true,
                _ => !self.effects.is_empty(),
            },
        )
    }

    pub async fn read(&self, nodes: &[NodeAddresses]) -> Result<Firewall> {
        if !self.is_on().await? {
            return Ok(Firewall::default());
        }
        let mut firewall = Firewall {
            is_on: true,
            accepts_by_default: self.options(OPTIONS).await?["policy_in"] == "ACCEPT",
            rules: self.rows(rules_at("/cluster/firewall/rules")).await?,
            sets: self.lists_below(IP_SETS, "cidr").await?,
            groups: self.lists_below(SECURITY_GROUPS, "pos").await?,
            ..Firewall::default()
        };
        for alias in self.rows(ALIASES).await? {
            let name = field(&alias, ALIASES.key).to_lowercase();
            firewall.aliases.insert(name, field(&alias, "cidr"));
        }
        for node in nodes.iter().filter(|node| node.is_online) {
            let path = |tail| format!("/nodes/{}/firewall/{tail}", node.name);
            let own = NodeFirewall {
                is_on: field(&self.options(&path("options")).await?, "enable") != "0",
                rules: self.rows(rules_at(&path("rules"))).await?,
            };
            firewall.nodes.insert(node.name.clone(), own);
        }
        Ok(firewall)
    }

    async fn options(&self, path: &str) -> Result<Json> {
        let mut options = Some(self.pve.settings(path).await?);
        for effect in self.effects {
            if let Effect::Object(effect) = effect
                && effect.object.scope() == ObjectId::at(path).scope()
            {
                let applied = effect.apply_to_row(&mut options);
                applied.map_err(|_| self.pve.not_modelled(&path))?;
            }
        }
        Ok(options.unwrap_or_default())
    }

    async fn rows(&self, list: ObjectList<'_>) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        if !self.creates(list.path) {
            rows = self.pve.objects(list).await?;
        }
        for effect in self.effects {
            let applied = match effect {
                Effect::Object(effect) if effect.is_in(list) => {
                    effect.apply_to_rows(&mut rows, list.key)
                }
                Effect::Firewall(effect) => effect.apply(list, &mut rows),
                _ => Ok(()),
            };
            applied.map_err(|_| self.pve.not_modelled(&list.path))?;
        }
        Ok(rows)
    }

    fn creates(&self, path: &str) -> bool {
        self.effects.iter().any(|effect| {
            matches!(effect, Effect::Object(effect)
                if matches!(effect.change, ObjectChange::Create(_)) && effect.object.path() == path)
        })
    }

    /// The list that each object of `owners` has at its own path.
    async fn lists_below(
        &self,
        owners: ObjectList<'_>,
        key: &str,
    ) -> Result<BTreeMap<String, Vec<Json>>> {
        let mut lists = BTreeMap::new();
        for owner in self.rows(owners).await? {
            let name = field(&owner, owners.key);
            let path = owners.object(&name).path();
            match self.rows(ObjectList::new(&path, key)).await {
                // It has gone since it was listed, as when an unanswered removal lands.
                Err(error) if error.pve_said("no such") => {}
                rows => drop(lists.insert(name.to_lowercase(), rows?)),
            }
        }
        Ok(lists)
    }
}
