//! `proxmox_cluster_ha_resources`, `proxmox_cluster_ha_groups` and `proxmox_cluster_ha_rules`

use pvbook_converge::{Error, Found, GuestKind, Json, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::arguments::Presence;
use crate::pve::community::guest::{idle, without_effect};
use crate::pve::community::{Adapter, Api, COLLECTIONS};

const OBJECT: (&str, &str) = (
    "object",
    "Its fields under PVE's names, or null if it is absent.",
);

pub(super) static RESOURCE_SPEC: Spec = Spec::pve::<Resource>("proxmox_cluster_ha_resources")
    .collections(COLLECTIONS)
    .returns(&[OBJECT])
    .example("\n- community.proxmox.proxmox_cluster_ha_resources: { name: \"vm:101\", state: present }\n");

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Requested {
    #[default]
    Started,
    Stopped,
    Disabled,
    Ignored,
}

/// Puts a guest under HA or takes it out, as `community.proxmox` does. pvbook's own is `ha_resource`.
#[derive(Deserialize, JsonSchema)]
struct Resource {
    #[serde(flatten)]
    api: Api,
    /// `vm:ID`, `ct:ID` or the bare id.
    name: String,
    /// Whether HA should manage it.
    state: Presence,
    /// What HA should do with it.
    #[serde(default)]
    hastate: Requested,
    /// Its HA group, through PVE 8.
    group: Option<String>,
    /// How often a failed start is tried again on the same node. By default 1.
    max_restart: Option<u32>,
    /// How often it is then moved to another node. By default 1.
    max_relocate: Option<u32>,
    /// A note. Without one, an existing note is removed.
    #[serde(default)]
    comment: String,
}

impl Resource {
    fn guest(&self) -> Result<(Option<GuestKind>, Vmid)> {
        Ok(match self.name.trim().split_once(':') {
            Some(("vm", vmid)) => (Some(GuestKind::Vm), vmid.parse()?),
            Some(("ct", vmid)) => (Some(GuestKind::Container), vmid.parse()?),
            _ => (None, self.name.trim().parse()?),
        })
    }
}

impl Module for Resource {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        self.guest().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let (adapter, (kind, vmid)) = (Adapter::open(&self.api, observer)?, self.guest()?);
        if let Found::Guest(guest) = adapter.pve.guest(vmid).await?
            && kind.is_some_and(|kind| kind != guest.kind)
        {
            return Err(Error::failed(format!(
                "{} is not {guest}; nothing was changed",
                self.name
            )));
        }
        let state = if self.state == Presence::Absent {
            json!("absent")
        } else {
            json!(self.hastate)
        };
        let args = json!({
            "vmid": vmid, "state": state, "group": self.group, "comment": self.comment, "wait": false,
            "max_restart": self.max_restart.unwrap_or(1), "max_relocate": self.max_relocate.unwrap_or(1),
        });
        adapter.plan_of("ha_resource", args).await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("proxmox_cluster_ha_groups")
    .collections(COLLECTIONS)
    .returns(&[OBJECT])
    .example("\n- community.proxmox.proxmox_cluster_ha_groups: { name: front, nodes: [pve1, pve2], state: present }\n");

/// Creates, changes or removes an HA group, as `community.proxmox` does. pvbook's own is `ha_group`.
#[derive(Deserialize, JsonSchema)]
struct Group {
    #[serde(flatten)]
    api: Api,
    /// The group's name.
    name: String,
    /// Whether it should exist.
    state: Presence,
    /// Each as `NODE` or `NODE:PRIORITY`.
    nodes: Option<Vec<String>>,
    /// Do not move guests back when a node of higher priority returns.
    #[serde(default)]
    nofailback: bool,
    /// Its guests may run on no other node.
    #[serde(default)]
    restricted: bool,
    /// A note.
    comment: Option<String>,
}

impl Module for Group {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let args = json!({
            "name": self.name, "state": self.state, "nodes": self.nodes, "nofailback": self.nofailback,
            "restricted": self.restricted, "comment": self.comment,
        });
        Adapter::open(&self.api, observer)?
            .plan_of("ha_group", args)
            .await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

pub(super) static RULE_SPEC: Spec = Spec::pve::<Rule>("proxmox_cluster_ha_rules")
    .collections(COLLECTIONS)
    .returns(&[("rule", "The rule as PVE has it; empty if it is absent.")])
    .example(
        "
- community.proxmox.proxmox_cluster_ha_rules:
    { name: front, state: present, type: node-affinity, resources: [\"vm:101\"], nodes: [pve1] }
",
    );

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum RuleType {
    NodeAffinity,
    ResourceAffinity,
}

/// Creates, changes or removes an HA rule, as `community.proxmox` does. pvbook's own is `ha_rule`.
#[derive(Deserialize, JsonSchema)]
struct Rule {
    #[serde(flatten)]
    api: Api,
    /// The rule's name.
    name: String,
    /// Whether it should exist.
    state: Presence,
    /// The kind of rule.
    #[serde(rename = "type")]
    kind: Option<RuleType>,
    /// Each as `vm:ID` or `ct:ID`.
    resources: Option<Vec<String>>,
    /// For node affinity: each as `NODE` or `NODE:PRIORITY`.
    nodes: Option<Vec<String>>,
    /// For node affinity: they may run on no other node.
    strict: Option<bool>,
    /// For resource affinity: `positive` or `negative`.
    affinity: Option<String>,
    /// Keep the rule without following it.
    disable: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Replace an existing rule of the other type.
    #[serde(default)]
    force: bool,
}

impl Module for Rule {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let missing = match self.kind {
            _ if self.state == Presence::Absent => return Ok(()),
            None => "type",
            _ if self.resources.is_none() => "resources",
            Some(RuleType::NodeAffinity) if self.nodes.is_none() => "nodes",
            Some(RuleType::ResourceAffinity) if self.affinity.is_none() => "affinity",
            Some(_) => return Ok(()),
        };
        Err(Error::invalid(format!("this rule needs `{missing}`")))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        // The collection passes over the arguments of the other type.
        let by_node = self.kind == Some(RuleType::NodeAffinity);
        let args = |name: &str, state: Presence| {
            json!({
                "name": name, "state": state, "resources": self.resources, "comment": self.comment,
                "enabled": self.disable.map(|disable| !disable), "nodes": self.nodes.as_ref().filter(|_| by_node),
                "strict": self.strict.filter(|_| by_node), "affinity": self.affinity.as_ref().filter(|_| !by_node),
            })
        };
        let mut state = self.state;
        if self.force && state == Presence::Present {
            let rules = adapter.pve.shared_now("/cluster/ha/rules", &[]).await?;
            let mut rules = rules.as_array().into_iter().flatten();
            if rules
                .any(|rule| rule["rule"] == self.name.as_str() && rule["type"] != json!(self.kind))
            {
                // Planning a twin, which is never made, finds a wrong resource or node while the old rule stands.
                adapter
                    .plan_of("ha_rule", args(&format!("new-{}", self.name), state))
                    .await?;
                state = Presence::Absent;
            }
        }
        let passed_over = idle([
            ("nodes", self.nodes.is_some(), by_node),
            ("strict", self.strict.is_some(), by_node),
            ("affinity", self.affinity.is_some(), !by_node),
        ]);
        let plan = adapter.plan_of("ha_rule", args(&self.name, state)).await?;
        let plan = without_effect(
            plan,
            passed_over.filter(|_| state == Presence::Present),
            "with this `type`",
        );
        Ok(plan.map_report(|report| {
            let rule = report.get("object").filter(|rule| !rule.is_null()).cloned();
            report.with(
                "rule",
                rule.unwrap_or_else(|| Json::Object(Default::default())),
            )
        }))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
