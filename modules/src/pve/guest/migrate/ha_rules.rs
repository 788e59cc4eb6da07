//! Where HA lets a guest stay. It accepts a request to move a guest anywhere, and then drops or undoes one that breaks
//! a rule (pve-ha-manager, `queue_resource_motion` and `select_service_node` in `HA/Manager.pm`).

use std::collections::{BTreeMap, BTreeSet};

use pvbook_converge::{Error, Found, Guest, Json, Power, Pve, Result};
use pvbook_pve::{NodeName, Version, flag};

use crate::pve::cluster::fields::{field, read_rows};
use crate::pve::guest::common::ha_id;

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
    /// The nodes that are up and not in maintenance mode.
    usable: BTreeSet<String>,
    in_maintenance: BTreeSet<String>,
    /// The guests that it must not share a node with, each with the rule's name.
    apart_from: Vec<(Guest, String)>,
    /// The guests that HA moves along with it.
    pub companions: Vec<Guest>,
}

fn members(rule: &Json) -> Vec<String> {
    field(rule, "resources")
        .split(',')
        .map(str::to_owned)
        .collect()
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
        let resources = read_rows(pve, "/cluster/ha/resources", &[]).await?;
        let Some(own) = resources
            .iter()
            .find(|row| field(row, "sid") == ha_id(guest))
        else {
            return Ok(Self::default());
        };
        let mut rules = Self {
            fails_back: own.get("failback").is_none_or(flag),
            ..Self::default()
        };
        let group = field(own, "group");
        if !group.is_empty() {
            let groups = read_rows(pve, "/cluster/ha/groups", &[]).await?;
            if let Some(row) = groups.iter().find(|row| field(row, "group") == group) {
                rules.affinity = Some(NodeAffinity::read(
                    format!("the HA group `{group}`"),
                    row,
                    "restricted",
                ));
                rules.fails_back = !flag(&row["nofailback"]);
            }
        } else if pve.version().await? >= Version::new(9, 0) {
            rules.read_rules(pve, guest, &resources).await?;
        }
        // HA leaves a stopped guest where it is.
        rules.fails_back &= running;
        for row in read_rows(pve, "/cluster/resources", &[("type", "node")]).await? {
            if row["hastate"] == "maintenance" {
                rules.in_maintenance.insert(field(&row, "node"));
            } else if row["status"] != "offline" {
                rules.usable.insert(field(&row, "node"));
            }
        }
        Ok(rules)
    }

    async fn read_rules(&mut self, pve: &Pve<'_>, guest: &Guest, resources: &[Json]) -> Result<()> {
        let mut rules = read_rows(pve, "/cluster/ha/rules", &[]).await?;
        rules.retain(|rule| !flag(&rule["disable"]) && rule["errors"].is_null());
        // Guests that are kept together share each other's rules, also by way of a third.
        let mut together = BTreeSet::from([ha_id(guest)]);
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
                self.apart_from.extend(
                    managed(pve, resources, id)
                        .await?
                        .map(|other| (other, name.clone())),
                );
            }
        }
        for id in together.iter().filter(|id| **id != ha_id(guest)) {
            self.companions.extend(managed(pve, resources, id).await?);
        }
        Ok(())
    }

    /// Refuses a node that HA would not move the guest to, or would not leave it on.
    pub fn check(&self, node: &NodeName) -> Result<()> {
        if self.in_maintenance.contains(node.as_str()) {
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
            self.usable.contains(node)
                && !self
                    .apart_from
                    .iter()
                    .any(|(other, _)| other.node.as_str() == node)
        };
        let best = priorities
            .iter()
            .filter(|(node, _)| is_open(node))
            .max_by_key(|(_, priority)| **priority);
        match best {
            Some((preferred, priority)) if self.fails_back && Some(priority) > own => {
                Err(Error::setup(format!("{title} prefers {preferred}, and HA would move it there again")).help(format!(
                    "turn failback off (`failback` of `ha_resource`, or `nofailback` of `ha_group`), or on a node run \
                     `ha-manager crm-command node-maintenance enable {preferred}`"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The guest with this HA id, unless HA ignores it or the login cannot see it.
async fn managed(pve: &Pve<'_>, resources: &[Json], id: &str) -> Result<Option<Guest>> {
    let is_managed = resources
        .iter()
        .any(|row| row["sid"] == id && row["state"] != "ignored");
    let vmid = id.split_once(':').and_then(|(_, vmid)| vmid.parse().ok());
    match vmid.filter(|_| is_managed) {
        Some(vmid) => Ok(if let Found::Guest(guest) = pve.guest(vmid).await? {
            Some(*guest)
        } else {
            None
        }),
        None => Ok(None),
    }
}
