//! Where HA lets a guest stay. It accepts a request to move a guest anywhere, and then drops or undoes one that breaks
//! a rule (pve-ha-manager, `queue_resource_motion` and `select_service_node` in `HA/Manager.pm`).

use std::collections::{BTreeMap, BTreeSet};

use pvbook_cluster::guest::ha_nodes::{Availability, HaNodes};
use pvbook_cluster::objects::{HA_GROUPS, HA_RESOURCES, HA_RULES, field, items};
use pvbook_converge::{Error, Found, Guest, Json, Power, Pve, Result};
use pvbook_pve::{NodeName, Version, flag};

/// A node affinity rule, or before PVE 9 a group.
struct NodeAffinity {
    /// Such as "the HA rule `licensed`".
    title: String,
    /// The higher number is preferred.
    priorities: BTreeMap<String, u64>,
    /// The guest may be on no other node.
    strict: bool,
}

#[derive(Default)]
pub(super) struct HaRules {
    affinity: Option<NodeAffinity>,
    /// HA moves the guest to a node of higher priority whenever one is up.
    fails_back: bool,
    nodes: Availability,
    /// The guests that it must not share a node with, each with the rule's name.
    apart_from: Vec<(Guest, String)>,
    /// The guests that HA moves along with it.
    pub companions: Vec<Guest>,
}

fn members(rule: &Json) -> Vec<String> {
    items(rule, "resources")
}

impl NodeAffinity {
    fn read(title: String, row: &Json, strict: &str) -> Self {
        let mut priorities = BTreeMap::new();
        for entry in field(row, "nodes").split(',') {
            let (node, priority) = entry.split_once(':').unwrap_or((entry, "0"));
            priorities.insert(node.to_owned(), priority.parse().unwrap_or_default());
        }
        Self {
            title,
            priorities,
            strict: flag(&row[strict]),
        }
    }
}

impl HaRules {
    /// The guest's rules, and what the user should know of them. Reading them takes `Sys.Audit` on `/`.
    pub async fn with_warnings(
        pve: &Pve<'_>,
        guest: &Guest,
        power: &Power,
    ) -> Result<(Self, Vec<String>)> {
        if !power.ha_managed {
            return Ok((Self::default(), Vec::new()));
        }
        let rules = match Self::of(pve, guest, power.running).await {
            Err(error) if error.is_forbidden() => {
                let warning = format!(
                    "without Sys.Audit on /, HA's rules for {guest} are unknown, and HA may undo its move"
                );
                return Ok((Self::default(), vec![warning]));
            }
            rules => rules?,
        };
        let together =
            |other: &Guest| format!("HA keeps {other} together with {guest}, and moves both");
        let warnings = rules.companions.iter().map(together).collect();
        Ok((rules, warnings))
    }

    async fn of(pve: &Pve<'_>, guest: &Guest, running: bool) -> Result<Self> {
        let Some(own) = pve.ha_entry(guest).await? else {
            return Ok(Self::default());
        };
        let mut rules = Self {
            fails_back: own.get("failback").is_none_or(flag),
            ..Self::default()
        };
        let group = field(&own, "group");
        if !group.is_empty() {
            if let Some(row) = pve.object(HA_GROUPS, &group).await? {
                let title = format!("the HA group `{group}`");
                rules.affinity = Some(NodeAffinity::read(title, &row, "restricted"));
                rules.fails_back = !flag(&row["nofailback"]);
            }
        } else if pve.version().await? >= Version::new(9, 0) {
            rules.read_rules(pve, guest).await?;
        }
        // HA leaves a stopped guest where it is.
        rules.fails_back &= running;
        rules.nodes = pve.read(HaNodes).await?;
        Ok(rules)
    }

    async fn read_rules(&mut self, pve: &Pve<'_>, guest: &Guest) -> Result<()> {
        let mut rules = pve.objects(HA_RULES).await?;
        rules.retain(|rule| !flag(&rule["disable"]) && rule["errors"].is_null());
        // Guests that are kept together share each other's rules, also by way of a third.
        let mut together = BTreeSet::from([guest.ha_id()]);
        let concerns = |rule: &Json, together: &BTreeSet<String>| {
            members(rule).iter().any(|id| together.contains(id))
        };
        while let Some(at) = rules
            .iter()
            .position(|rule| rule["affinity"] == "positive" && concerns(rule, &together))
        {
            together.extend(members(&rules.remove(at)));
        }
        for rule in rules.iter().filter(|rule| concerns(rule, &together)) {
            let name = field(rule, "rule");
            if rule["type"] == "node-affinity" {
                self.affinity = Some(NodeAffinity::read(
                    format!("the HA rule `{name}`"),
                    rule,
                    "strict",
                ));
                continue;
            }
            for id in members(rule).iter().filter(|id| !together.contains(*id)) {
                if let Some(other) = managed(pve, id).await? {
                    self.apart_from.push((other, name.clone()));
                }
            }
        }
        together.remove(&guest.ha_id());
        for id in &together {
            if let Some(companion) = managed(pve, id).await? {
                self.companions.push(companion);
            }
        }
        Ok(())
    }

    /// Refuses a node that HA would not move the guest to, or would not leave it on.
    pub fn check(&self, node: &NodeName) -> Result<()> {
        if self.nodes.in_maintenance.contains(node.as_str()) {
            return Err(Error::setup(format!("HA has {node} in maintenance mode")));
        }
        if let Some((other, rule)) = self
            .apart_from
            .iter()
            .find(|(other, _)| other.node == *node)
        {
            return Err(Error::setup(format!(
                "the HA rule `{rule}` keeps it apart from {other}, which is on {node}"
            )));
        }
        let Some(NodeAffinity {
            title,
            priorities,
            strict,
        }) = &self.affinity
        else {
            return Ok(());
        };
        let own = priorities.get(node.as_str());
        if *strict && own.is_none() {
            let allowed: Vec<_> = priorities.keys().map(String::as_str).collect();
            return Err(Error::setup(format!(
                "{title} allows only {}",
                allowed.join(", ")
            )));
        }
        let is_open = |node: &str| {
            self.nodes.usable.contains(node)
                && !self
                    .apart_from
                    .iter()
                    .any(|(other, _)| other.node.as_str() == node)
        };
        let best = priorities
            .iter()
            .filter(|(node, _)| is_open(node))
            .max_by_key(|(_, priority)| **priority);
        if let Some((preferred, priority)) = best
            && self.fails_back
            && Some(priority) > own
        {
            let problem = format!("{title} prefers {preferred}, and HA would move it there again");
            let help = format!(
                "turn failback off (`failback` of `ha_resource`, or `nofailback` of `ha_group`), or on a node run \
                 `ha-manager crm-command node-maintenance enable {preferred}`"
            );
            return Err(Error::setup(problem).help(help));
        }
        Ok(())
    }
}

/// The guest with this HA id, unless HA ignores it or the login cannot see it.
async fn managed(pve: &Pve<'_>, id: &str) -> Result<Option<Guest>> {
    let entry = pve.object(HA_RESOURCES, id).await?;
    if entry.is_none_or(|entry| entry["state"] == "ignored") {
        return Ok(None);
    }
    let (_, vmid) = id.split_once(':').unwrap_or_default();
    let Ok(vmid) = vmid.parse() else {
        return Ok(None);
    };
    match pve.guest(vmid).await? {
        Found::Guest(guest) => Ok(Some(*guest)),
        _ => Ok(None),
    }
}
