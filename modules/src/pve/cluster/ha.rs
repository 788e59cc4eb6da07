//! `ha_resource`, `ha_group` and `ha_rule`

use pvbook_cluster::objects::{HA_GROUPS, HA_RESOURCES, HA_RULES, RULES_VERSION, field};
use pvbook_converge::{
    AtArgument, Diff, Effect, Error, Guest, GuestKind, Impact, Json, KnownArgs, Module, Observer,
    Plan, PowerState, Pve, Report, Result, Scope, Spec, Wait,
};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fields::check_id;
use super::object::{self, Kind, Observed, PLAIN, RETURNS};
use super::{any_guest, listed_guest};
use crate::arguments::Presence;
use crate::pve::guest::common::{GuestSelector, check_ha};
use crate::pve::guest::power::{State, VmPower, hand_back};

const HA: Kind = Kind {
    writes: Some(("/", &["Sys.Console"])),
    widest: '\u{ff}',
    ..PLAIN
};

pub(super) static RESOURCE: Kind = Kind {
    noun: "HA resource",
    list: HA_RESOURCES,
    added: |entry| json!({ "type": field(entry, "sid").split(':').next() }),
    defaults: &[
        ("state", "started"),
        ("max_restart", "1"),
        ("max_relocate", "1"),
        ("failback", "1"),
    ],
    ..HA
};
pub(super) static GROUP: Kind = Kind {
    noun: "HA group",
    list: HA_GROUPS,
    added: |_| json!({ "type": "group" }),
    required: &["nodes"],
    sets: &["nodes"],
    ..HA
};
pub(super) static RULE: Kind = Kind {
    noun: "HA rule",
    list: HA_RULES,
    sets: &["nodes", "resources"],
    defaults: &[("disable", "0")],
    fixed: &["type"],
    unicode: &["comment"],
    encoded: &["comment"],
    resent: &["type", "resources", "nodes", "affinity"],
    ..HA
};

fn explain_groups(error: Error) -> Error {
    if !error.pve_said("migrated to rules") {
        return error;
    }
    Error::setup("this cluster has no HA groups: from PVE 9, rules take their place")
        .help("use `ha_rule` with `nodes` and the guests as `resources`")
}

/// `NODE` or `NODE:PRIORITY`, as PVE stores them: without a priority of 0.
fn ranked(nodes: Option<&Vec<String>>) -> Option<Vec<&str>> {
    let trimmed = nodes?.iter().map(|node| node.trim());
    Some(
        trimmed
            .map(|node| node.strip_suffix(":0").unwrap_or(node))
            .collect(),
    )
}

async fn check_nodes(pve: &Pve<'_>, observed: &Observed) -> Result<()> {
    if let Some(Json::Array(nodes)) = observed.sets("nodes") {
        for node in nodes.iter().filter_map(Json::as_str) {
            let name = node.split_once(':').map_or(node, |(name, _)| name);
            pve.node(name).await.at("nodes")?;
        }
    }
    Ok(())
}

async fn shut_down(observer: &Observer, guest: &Guest) -> Result<Plan> {
    observer.pin(SHUTTING_DOWN, || Ok(true.into()))?;
    let power = VmPower {
        guest: GuestSelector {
            vmid: Some(guest.vmid),
            name: Some(guest.name().to_owned()),
            node: None,
        },
        state: State::Stopped,
        only_if_needed: false,
        timeout: None,
        force: false,
    };
    observer.plan_for(&power).await
}

fn resource_may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = args.guest();
    let Some(Ok(vmid)) = args.text("vmid").map(|vmid| vmid.parse::<Vmid>()) else {
        scopes.extend(object::may_change(HA_RESOURCES, None, args));
        return scopes;
    };
    for kind in GuestKind::ALL {
        let id = format!("{}:{vmid}", kind.prefix());
        scopes.extend(object::may_change(HA_RESOURCES, Some(id), args));
    }
    scopes
}

pub(super) static RESOURCE_SPEC: Spec = Spec::pve::<Resource>("ha_resource")
    .returns(RETURNS)
    .may_change(resource_may_change)
    .example("\n- ha_resource: { state: started, max_restart: 2 }\n");

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Requested {
    #[default]
    Present,
    Started,
    Stopped,
    Disabled,
    Ignored,
    Absent,
}

/// Puts a VM or container under HA, changes its HA settings, or takes it out.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Resource {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// What HA should do with it. `present` keeps it running or stopped as it is; `disabled` stops it and clears
    /// HA's error state; `absent` ends HA's management and leaves the guest alone.
    #[serde(default)]
    pub state: Requested,
    /// The HA group that places it, through PVE 8.
    pub group: Option<String>,
    /// From PVE 9: move it back when a node of higher priority returns.
    pub failback: Option<bool>,
    /// How often a failed start is tried again on the same node.
    pub max_restart: Option<u32>,
    /// How often it is then moved to another node.
    pub max_relocate: Option<u32>,
    /// A note.
    pub comment: Option<String>,
    /// After changing the state to `started`, `stopped` or `disabled`, wait until HA has brought the guest there. By default true.
    pub wait: Option<bool>,
    /// Leave the stop of a running VM to HA, which cuts its power after a minute. By default the VM is first shut
    /// down as by `vm_power`, unless `wait` is false.
    #[serde(default)]
    pub force: bool,
}

const SHUTTING_DOWN: &str = "shutting down";
const REQUESTED: &str = "HA state requested";

pub(crate) enum Next {
    /// The plan for a guest that does not exist, or that has to shut down or be handed back to HA first.
    Planned(Plan),
    /// The guest's entry, with the power state that its write leads to.
    Entry(Box<Observed>, Option<Effect>),
}

impl Resource {
    async fn observe_entry(&self, observer: &Observer, guest: &Guest) -> Result<Observed> {
        let mut presence = Presence::Present;
        if self.state == Requested::Absent {
            presence = Presence::Absent;
        } else if guest.is_template() {
            let message = format!("{guest} is a template, which HA cannot start");
            return Err(Error::failed(message).at("vmid"));
        }
        let fields = json!({
            "state": Some(self.state).filter(|state| *state != Requested::Present),
            "group": self.group, "failback": self.failback, "comment": self.comment,
            "max_restart": self.max_restart, "max_relocate": self.max_relocate,
        });
        let object = RESOURCE.object(&guest.ha_id(), presence, fields);
        let mut observed = object.observe(observer).await?;
        observed.report = Report::about(guest.subject());
        // `enabled` is an old name for `started` (pve-ha-manager, `read_and_check_resources_config`).
        if let Some(entry) = &mut observed.current
            && let Some(state) = entry.get_mut("state")
            && *state == "enabled"
        {
            *state = "started".into();
        }
        Ok(observed)
    }

    /// Whether the guest is to run, if the task asks for either and waits for it.
    fn awaited_power(&self) -> Option<bool> {
        match self.state {
            _ if self.wait == Some(false) => None,
            Requested::Started => Some(true),
            Requested::Stopped | Requested::Disabled => Some(false),
            _ => None,
        }
    }

    async fn wait_for_power(&self, pve: &Pve<'_>, guest: &Guest, running: bool) -> Result<()> {
        let power = pve.power(guest).await?;
        if power.running == running {
            return Ok(());
        }
        // Disabling clears the error state, but only in the manager's next round.
        if self.state != Requested::Disabled {
            check_ha(guest, &power)?;
        }
        let verb = if running { "start" } else { "stop" };
        let help =
            "`ha-manager status` on a node shows why; `pve_lock_timeout` sets how long to wait";
        Err(Wait::new(format!("HA to {verb} {guest}")).help(help).into())
    }
}

async fn check_placement(pve: &Pve<'_>, observed: &Observed) -> Result<()> {
    if let Some(Json::String(group)) = observed.sets("group") {
        GROUP
            .must_exist(pve, group)
            .await
            .map_err(explain_groups)
            .at("group")?;
    }
    if observed.sets("failback").is_some() && pve.version().await? < RULES_VERSION {
        let error = Error::setup("`failback` needs PVE 9");
        return Err(error
            .help("before that, set `nofailback` on the `ha_group`")
            .at("failback"));
    }
    Ok(())
}

impl Module for Resource {
    type Observed = Next;

    async fn observe(&self, observer: &Observer) -> Result<Next> {
        let (pve, guest) = match any_guest(&self.guest, observer).await? {
            (search, Some(guest)) => (search.pve, guest),
            (search, None) if self.state == Requested::Absent => {
                let report = search.report_absent().with("object", Json::Null);
                return Ok(Next::Planned(report.into()));
            }
            (search, None) => return Err(search.absent()),
        };
        if observer.pinned(SHUTTING_DOWN).is_some() {
            match shut_down(observer, &guest).await? {
                Plan::Converged(_) => {}
                unfinished => return Ok(Next::Planned(unfinished)),
            }
        }
        let mut observed = self.observe_entry(observer, &guest).await?;
        // Another `comment` would erase the only sign that HA was to ignore the guest for no more than a shutdown.
        if self.state != Requested::Absent
            && let Some(entry) = &observed.current
            && let Some(plan) = hand_back(&pve, &guest, entry).await?
        {
            return Ok(Next::Planned(plan));
        }
        check_placement(&pve, &observed).await?;
        let sets_state = observed.sets("state").is_some();
        if sets_state
            && matches!(self.state, Requested::Stopped | Requested::Disabled)
            && let power = pve.power(&guest).await?
            && power.running
        {
            // HA's own shutdown of a VM ends in a power cut (pve-ha-manager, `shutdown` in `Resources/PVEVM.pm`).
            let is_gentle = guest.kind == GuestKind::Vm && !self.force && self.wait != Some(false);
            if is_gentle && power.ha_busy.as_deref() != Some("error") {
                return Ok(Next::Planned(shut_down(observer, &guest).await?));
            }
            let power = Diff::value("power", Some("running".into()), Some("stopped".into()));
            observed.side_effects.push(power.impact(Impact::Downtime));
        }
        // PVE's own default would start a guest that someone has stopped.
        if observed.creates() && self.state == Requested::Present {
            let running = pve.power(&guest).await?.running;
            let state = if running { "started" } else { "stopped" };
            observed.object.fields.insert("state".into(), state.into());
        }
        let mut power = None;
        if let Some(running) = self.awaited_power() {
            if sets_state {
                observer.pin(REQUESTED, || Ok(true.into()))?;
                power = Some(Effect::power(&guest, PowerState::running_if(running)));
            } else if observer.pinned(REQUESTED).is_some() && !observed.writes() {
                self.wait_for_power(&pve, &guest, running).await?;
            }
        }
        Ok(Next::Entry(Box::new(observed), power))
    }

    fn plan(&self, next: Next) -> Result<Plan> {
        match next {
            Next::Planned(plan) => Ok(plan),
            Next::Entry(observed, Some(power)) => observed.plan_with(|step| step.effect(power)),
            Next::Entry(observed, None) => observed.plan(),
        }
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("ha_group")
    .returns(RETURNS)
    .may_change(|args| GROUP.may_change(args))
    .example("\n- ha_group: { name: front, nodes: [\"pve1:2\", pve2], restricted: true }\n");

/// Creates, changes or removes an HA group, through PVE 8.
///
/// From PVE 9, use `ha_rule`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Group {
    /// The group's name.
    pub name: String,
    /// Each as `NODE` or `NODE:PRIORITY`. The highest priority is preferred.
    pub nodes: Option<Vec<String>>,
    /// Its guests may run on no other node.
    pub restricted: Option<bool>,
    /// Do not move guests back when a node of higher priority returns.
    pub nofailback: Option<bool>,
    /// A note.
    pub comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    pub state: Presence,
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("an HA group", &self.name, "_-", 128).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "restricted": self.restricted,
            "nofailback": self.nofailback, "comment": self.comment,
        });
        let observed = GROUP
            .object(&self.name, self.state, fields)
            .observe(observer)
            .await
            .map_err(explain_groups)?;
        check_nodes(&observer.pve()?, &observed).await?;
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}

pub(super) static RULE_SPEC: Spec = Spec::pve::<Rule>("ha_rule")
    .returns(RETURNS)
    .may_change(|args| RULE.may_change(args))
    .example(
        "\n- ha_rule: { name: front, resources: [web1, web2], nodes: [\"pve1:2\", pve2] }\n\
     - ha_rule: { name: apart, resources: [db1, db2], affinity: negative }\n",
    );

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Affinity {
    Positive,
    Negative,
}

/// Creates, changes or removes an HA rule, from PVE 9.
///
/// With `nodes` it is a node affinity rule, and with `affinity` a resource affinity rule.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rule {
    /// The rule's name.
    pub name: String,
    /// Guests that are under HA, each by its name, its id, or as `vm:ID` or `ct:ID`.
    pub resources: Option<Vec<String>>,
    /// Where they should run, each as `NODE` or `NODE:PRIORITY`.
    pub nodes: Option<Vec<String>>,
    /// They may run on no other node.
    pub strict: Option<bool>,
    /// Keep them together (`positive`) or apart (`negative`).
    pub affinity: Option<Affinity>,
    /// Whether HA follows the rule.
    pub enabled: Option<bool>,
    /// A note.
    pub comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    pub state: Presence,
}

impl Module for Rule {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.affinity.is_some() && (self.nodes.is_some() || self.strict.is_some()) {
            return Err(
                Error::invalid("`affinity` goes with neither `nodes` nor `strict`")
                    .help("write two rules")
                    .at("affinity"),
            );
        }
        check_id("an HA rule", &self.name, "_-", 128).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        if version < RULES_VERSION {
            return Err(
                Error::setup(format!("HA rules need PVE 9, and this is {version}"))
                    .help("use `ha_group`"),
            );
        }
        let mut resources = Vec::new();
        if self.state == Presence::Present {
            for item in self.resources.iter().flatten() {
                if item.contains(':') {
                    resources.push(item.trim().to_owned());
                } else {
                    resources.push(listed_guest(observer, item).await.at("resources")?.ha_id());
                }
            }
        }
        let kind = match (self.affinity, &self.nodes) {
            (Some(_), _) => Some("resource-affinity"),
            (None, Some(_)) => Some("node-affinity"),
            (None, None) => None,
        };
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "type": kind, "resources": self.resources.as_ref().map(|_| &resources),
            "strict": self.strict, "affinity": self.affinity, "comment": self.comment,
            // PVE drops `disable=0` from an update, so the field is unset instead.
            "disable": self.enabled.map(|enabled| if enabled { "" } else { "1" }),
        });
        let mut object = RULE.object(&self.name, self.state, fields);
        object.required = match self.affinity {
            Some(_) => &["resources"],
            None => &["resources", "nodes"],
        };
        let observed = object.observe(observer).await?;
        if observed.sets("resources").is_some() {
            for id in &resources {
                // Another host may be about to add it, so this does not stop a play ahead of its start.
                if RESOURCE.find(&pve, id).await?.is_none() {
                    let error = Error::failed(format!("{id} is not under HA"));
                    return Err(error
                        .help("add it first, with `ha_resource`")
                        .at("resources"));
                }
            }
        }
        check_nodes(&pve, &observed).await?;
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
