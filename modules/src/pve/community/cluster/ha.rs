//! `proxmox_cluster_ha_resources`, `proxmox_cluster_ha_groups` and `proxmox_cluster_ha_rules`

use pvbook_cluster::objects::{HA_GROUPS, HA_RESOURCES, HA_RULES, field};
use pvbook_converge::{
    Error, Found, GuestKind, KnownArgs, Map, Module, Observer, Plan, Result, Scope, Spec,
};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::Presence;
use crate::pve::cluster::{ha as native, may_change_object};
use crate::pve::community::unused::{unused_arguments, warn_not_applied};
use crate::pve::community::{Adapter, Api, COLLECTIONS};
use crate::pve::guest::common::GuestSelector;

const OBJECT: (&str, &str) = (
    "object",
    "Its fields under PVE's names, or null if it is absent.",
);

pub(super) static RESOURCE_SPEC: Spec = Spec::pve::<Resource>("proxmox_cluster_ha_resources")
    .collections(COLLECTIONS)
    .may_change(resource_may_change)
    .returns(&[OBJECT])
    .example("\n- community.proxmox.proxmox_cluster_ha_resources: { name: \"vm:101\", state: present }\n");

// The manual shows a default only if it can be serialised.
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

/// Reads `vm:ID`, `ct:ID` or a bare id.
fn parse_ha_id(text: &str) -> Result<(Option<GuestKind>, Vmid)> {
    let text = text.trim();
    let (kind, id) = match text.split_once(':') {
        Some(("vm", id)) => (Some(GuestKind::Vm), id),
        Some(("ct", id)) => (Some(GuestKind::Container), id),
        _ => (None, text),
    };
    match id.parse() {
        Ok(vmid) => Ok((kind, vmid)),
        Err(invalid) => Err(Error::from(invalid).at("name")),
    }
}

/// The guest's HA entry, and its power, which HA then decides.
fn resource_may_change(args: &KnownArgs) -> Vec<Scope> {
    let Some(Ok((_, vmid))) = args.text("name").map(|name| parse_ha_id(&name)) else {
        let mut scopes = may_change_object(HA_RESOURCES, None, args);
        scopes.push(Scope::power(None));
        return scopes;
    };
    let mut scopes = vec![Scope::power(vmid)];
    for kind in GuestKind::ALL {
        let id = format!("{}:{vmid}", kind.prefix());
        scopes.extend(may_change_object(HA_RESOURCES, Some(id), args));
    }
    scopes
}

impl Resource {
    fn native(&self, vmid: Vmid) -> native::Resource {
        let state = match (self.state, self.hastate) {
            (Presence::Absent, _) => native::Requested::Absent,
            (_, Requested::Started) => native::Requested::Started,
            (_, Requested::Stopped) => native::Requested::Stopped,
            (_, Requested::Disabled) => native::Requested::Disabled,
            (_, Requested::Ignored) => native::Requested::Ignored,
        };
        native::Resource {
            guest: GuestSelector {
                vmid: Some(vmid),
                ..GuestSelector::default()
            },
            state,
            group: self.group.clone(),
            failback: None,
            max_restart: Some(self.max_restart.unwrap_or(1)),
            max_relocate: Some(self.max_relocate.unwrap_or(1)),
            comment: Some(self.comment.clone()),
            wait: Some(false),
            force: false,
        }
    }
}

impl Module for Resource {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        parse_ha_id(&self.name).map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        let (kind, vmid) = parse_ha_id(&self.name)?;
        if let Found::Guest(guest) = adapter.pve.guest(vmid).await?
            && kind.is_some_and(|kind| kind != guest.kind)
        {
            let problem = format!("{} is not {guest}; nothing was changed", self.name);
            return Err(Error::failed(problem).at("name"));
        }
        let state_argument = match self.state {
            Presence::Present => "hastate",
            Presence::Absent => "state",
        };
        let plan = observer.plan_for(&self.native(vmid)).await;
        plan.map_err(|error| {
            error
                .renaming_argument("vmid", "name")
                .renaming_argument("state", state_argument)
        })
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("proxmox_cluster_ha_groups")
    .collections(COLLECTIONS)
    .may_change(|args| may_change_object(HA_GROUPS, args.text("name"), args))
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
        self.api.connect(observer)?;
        let group = native::Group {
            name: self.name.clone(),
            nodes: self.nodes.clone(),
            restricted: Some(self.restricted),
            nofailback: Some(self.nofailback),
            comment: self.comment.clone(),
            state: self.state,
        };
        observer.plan_for(&group).await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

pub(super) static RULE_SPEC: Spec = Spec::pve::<Rule>("proxmox_cluster_ha_rules")
    .collections(COLLECTIONS)
    .may_change(|args| may_change_object(HA_RULES, args.text("name"), args))
    .returns(&[("rule", "The rule as PVE has it; empty if it is absent.")])
    .example(
        "
- community.proxmox.proxmox_cluster_ha_rules:
    { name: front, state: present, type: node-affinity, resources: [\"vm:101\"], nodes: [pve1] }
",
    );

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum RuleType {
    NodeAffinity,
    ResourceAffinity,
}

impl RuleType {
    fn word(self) -> &'static str {
        match self {
            Self::NodeAffinity => "node-affinity",
            Self::ResourceAffinity => "resource-affinity",
        }
    }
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
    affinity: Option<native::Affinity>,
    /// Keep the rule without following it.
    disable: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Replace an existing rule of the other type.
    #[serde(default)]
    force: bool,
}

impl Rule {
    fn is_node_affinity(&self) -> bool {
        self.kind == Some(RuleType::NodeAffinity)
    }

    fn native(&self) -> native::Rule {
        let mut rule = native::Rule {
            name: self.name.clone(),
            resources: self.resources.clone(),
            nodes: None,
            strict: None,
            affinity: None,
            enabled: self.disable.map(|disable| !disable),
            comment: self.comment.clone(),
            state: self.state,
        };
        // The collection ignores the arguments of the other type.
        if self.is_node_affinity() {
            rule.nodes.clone_from(&self.nodes);
            rule.strict = self.strict;
        } else {
            rule.affinity = self.affinity;
        }
        rule
    }

    /// Whether `force` has to remove a rule first, because PVE cannot change a rule's type.
    async fn replaces_other_type(&self, adapter: &Adapter<'_>) -> Result<bool> {
        if !self.force || self.state == Presence::Absent {
            return Ok(false);
        }
        let Some(existing) = adapter.pve.object(HA_RULES, &self.name).await? else {
            return Ok(false);
        };
        Ok(self
            .kind
            .is_some_and(|kind| field(&existing, "type") != kind.word()))
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let mut rule = self.native();
        if self.replaces_other_type(adapter).await? {
            // Planning a twin, which is never made, finds a wrong resource or node while the old rule stands.
            let twin = native::Rule {
                name: format!("new-{}", self.name),
                ..self.native()
            };
            adapter.observer.plan_for(&twin).await?;
            rule.state = Presence::Absent;
        }
        let plan = adapter.observer.plan_for(&rule).await?;
        if rule.state == Presence::Absent {
            return Ok(plan);
        }
        let by_node = self.is_node_affinity();
        let unused = unused_arguments([
            ("nodes", self.nodes.is_some(), by_node),
            ("strict", self.strict.is_some(), by_node),
            ("affinity", self.affinity.is_some(), !by_node),
        ]);
        Ok(warn_not_applied(plan, unused, "with this `type`"))
    }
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
        Err(Error::invalid(format!("this rule needs `{missing}`")).at("type"))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        let plan = self.next(&adapter).await;
        let plan = plan.map_err(|error| error.renaming_argument("enabled", "disable"))?;
        Ok(plan.map_report(|report| {
            let rule = match report.get("object") {
                Some(rule) if !rule.is_null() => rule.clone(),
                _ => Map::new().into(),
            };
            report.with("rule", rule)
        }))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
