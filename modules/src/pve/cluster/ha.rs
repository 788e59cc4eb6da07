//! `ha_resource`, `ha_group` and `ha_rule`

use pvbook_converge::{
    Diff, Effect, Error, Guest, GuestKind, Impact, Json, Module, Observer, Plan, PowerState, Pve,
    Report, Result, Spec, Wait,
};
use pvbook_pve::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fields::{check_id, field, rows, wire};
use super::object::{Kind, Observed, PLAIN, RETURNS};
use super::removal::loss;
use super::{any_guest, listed_guest};
use crate::arguments::Presence;
use crate::pve::guest::common::{GuestSelector, check_ha, ha_id};
use crate::pve::guest::power::hand_back;

const RULES: Version = Version::new(9, 0);
const HA: Kind = Kind {
    writes: Some(("/", &["Sys.Console"])),
    widest: '\u{ff}',
    ..PLAIN
};

pub(super) static RESOURCE: Kind = Kind {
    noun: "HA resource",
    list: "/cluster/ha/resources",
    key: "sid",
    defaults: &[
        ("state", "started"),
        ("max_restart", "1"),
        ("max_relocate", "1"),
        ("failback", "1"),
    ],
    ..HA
};
static GROUP: Kind = Kind {
    noun: "HA group",
    list: "/cluster/ha/groups",
    key: "group",
    ..HA
};
static RULE: Kind = Kind {
    noun: "HA rule",
    list: "/cluster/ha/rules",
    key: "rule",
    defaults: &[("disable", "0")],
    fixed: "type",
    unicode: "comment",
    encoded: "comment",
    resent: "type resources nodes affinity",
    ..HA
};

/// Whether HA lists the guest. Its own status does not tell, as one that HA ignores counts as unmanaged.
pub(crate) async fn is_resource(pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
    if let Some(state) = pve.fact(&guest.ha_fact()) {
        return Ok(!state.is_null());
    }
    match pve.shared_now(RESOURCE.list, &[]).await {
        Err(error) if error.is_forbidden() => Ok(false),
        listed => Ok(rows("HA resources", &*listed?)?
            .iter()
            .any(|row| field(row, "sid") == ha_id(guest))),
    }
}

fn explain_groups(error: Error) -> Error {
    match error.pve_said("migrated to rules") {
        true => Error::setup("this cluster has no HA groups: from PVE 9, rules take their place")
            .help("use `ha_rule` with `nodes` and the guests as `resources`"),
        false => error,
    }
}

/// `NODE` or `NODE:PRIORITY`, as PVE stores them.
fn ranked(nodes: Option<&Vec<String>>) -> Option<Vec<&str>> {
    nodes.map(|nodes| {
        nodes
            .iter()
            .map(|node| node.trim())
            .map(|node| node.strip_suffix(":0").unwrap_or(node))
            .collect()
    })
}

async fn check_nodes(pve: &Pve<'_>, observed: &Observed) -> Result<()> {
    for node in observed
        .sets("nodes")
        .and_then(Json::as_array)
        .into_iter()
        .flatten()
        .map(wire)
    {
        pve.node(node.split(':').next().unwrap_or_default()).await?;
    }
    Ok(())
}

/// Whether a forecast has taken the guest with this `sid` out of HA, as destroying it does.
pub(super) fn has_left(pve: &Pve<'_>, sid: &str) -> bool {
    let Some(("vm" | "ct", vmid)) = sid.split_once(':') else {
        return false;
    };
    pve.fact(&format!("HA state of {vmid}"))
        .is_some_and(|state| state.is_null())
}

/// From PVE 9, removing a resource takes it out of every rule, and removes each rule that this leaves empty
/// (pve-ha-manager, `delete_service_from_config`). Returns those changes.
pub(super) async fn leave_rules(
    pve: &Pve<'_>,
    sid: &str,
    observed: &mut Observed,
) -> Result<Vec<Diff>> {
    if pve.version().await? < RULES {
        return Ok(Vec::new());
    }
    let mut rules = rows("HA rules", &*pve.shared_now(RULE.list, &[]).await?)?.to_vec();
    rules.sort_by_key(|rule| field(rule, RULE.key));
    let (mut diffs, mut rest) = (Vec::new(), Vec::new());
    for mut rule in rules {
        let (name, before) = (
            format!("{} {}", RULE.noun, field(&rule, RULE.key)),
            field(&rule, "resources"),
        );
        let after = before
            .split(',')
            .filter(|other| *other != sid)
            .collect::<Vec<_>>()
            .join(",");
        if after.is_empty() {
            diffs.push(loss(name));
            continue;
        }
        if after != before {
            diffs.push(Diff::value(
                format!("{name}: {sid}"),
                Some("member".into()),
                None,
            ));
        }
        if let Some(fields) = rule.as_object_mut() {
            fields.insert("resources".into(), after.into());
        }
        rest.push(rule);
    }
    observed.predicts(RULE.list, rest);
    Ok(diffs)
}

async fn shut_down(observer: &Observer, guest: &Guest) -> Result<Plan> {
    observer.pin(SHUTTING_DOWN, || Ok(true.into()))?;
    crate::arguments::plan_of(
        observer,
        "vm_power",
        json!({ "vmid": guest.vmid, "name": guest.name(), "state": "stopped" }),
    )
    .await
}

pub(super) static RESOURCE_SPEC: Spec = Spec::pve::<Resource>("ha_resource")
    .returns(RETURNS)
    .example("\n- ha_resource: { state: started, max_restart: 2 }\n");

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Requested {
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
struct Resource {
    #[serde(flatten)]
    guest: GuestSelector,
    /// What HA should do with it. `present` keeps it running or stopped as it is; `disabled` stops it and clears
    /// HA's error state; `absent` ends HA's management and leaves the guest alone.
    #[serde(default)]
    state: Requested,
    /// The HA group that places it, through PVE 8.
    group: Option<String>,
    /// From PVE 9: move it back when a node of higher priority returns.
    failback: Option<bool>,
    /// How often a failed start is tried again on the same node.
    max_restart: Option<u32>,
    /// How often it is then moved to another node.
    max_relocate: Option<u32>,
    /// A note.
    comment: Option<String>,
    /// After changing the state to `started`, `stopped` or `disabled`, wait until HA has brought the guest there. By default true.
    wait: Option<bool>,
    /// Leave the stop of a running VM to HA, which cuts its power after a minute. By default the VM is first shut
    /// down as by `vm_power`, unless `wait` is false.
    #[serde(default)]
    force: bool,
}

const SHUTTING_DOWN: &str = "shutting down";
const REQUESTED: &str = "HA state requested";

impl Module for Resource {
    /// `Err` is the plan for a guest that does not exist or has to shut down first. The rest is the power state that the write leads to.
    type Observed = std::result::Result<(Observed, Option<Effect>), Plan>;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let (pve, guest) = match any_guest(&self.guest, observer).await? {
            (search, Some(guest)) => (search.pve, guest),
            (search, None) if self.state == Requested::Absent => {
                return Ok(Err(search
                    .report_absent()
                    .with("object", Json::Null)
                    .into()));
            }
            (search, None) => return Err(search.absent()),
        };
        if observer.pinned(SHUTTING_DOWN).is_some() {
            match shut_down(observer, &guest).await? {
                Plan::Converged(_) => {}
                unfinished => return Ok(Err(unfinished)),
            }
        }
        let state = if self.state == Requested::Absent {
            Presence::Absent
        } else {
            Presence::Present
        };
        if guest.is_template() && state == Presence::Present {
            return Err(Error::failed(format!(
                "{guest} is a template, which HA cannot start"
            )));
        }
        let fields = json!({
            "state": Some(self.state).filter(|state| *state != Requested::Present),
            "group": self.group, "failback": self.failback, "comment": self.comment,
            "max_restart": self.max_restart, "max_relocate": self.max_relocate,
        });
        let mut observed = RESOURCE
            .object(&ha_id(&guest), state, fields)
            .observe(observer)
            .await?;
        observed.report = Report::about(guest.subject());
        match (pve.fact(&guest.ha_fact()), &mut observed.current) {
            (Some(Json::Null), current) => *current = None,
            (Some(state), Some(Json::Object(row))) => drop(row.insert("state".into(), state)),
            _ => {}
        }
        // Another `comment` would erase the only sign that HA was to ignore the guest for no more than a shutdown.
        if let Some(entry) = observed
            .current
            .as_ref()
            .filter(|_| self.state != Requested::Absent)
            && let Some(plan) = hand_back(&pve, &guest, entry).await?
        {
            return Ok(Err(plan));
        }
        if let Some(old) = observed
            .current
            .as_mut()
            .and_then(|row| row.get_mut("state"))
            .filter(|old| *old == "enabled")
        {
            *old = "started".into();
        }
        if let Some(group) = observed.sets("group") {
            GROUP
                .must_exist(&pve, &wire(group))
                .await
                .map_err(explain_groups)?;
        }
        if observed.sets("failback").is_some() && pve.version().await? < RULES {
            return Err(Error::setup("`failback` needs PVE 9")
                .help("before that, set `nofailback` on the `ha_group`"));
        }
        let stops = matches!(self.state, Requested::Stopped | Requested::Disabled)
            && observed.sets("state").is_some();
        if stops
            && let power = pve.power(&guest).await?
            && power.running
        {
            // HA's own shutdown of a VM ends in a power cut (pve-ha-manager, `shutdown` in `Resources/PVEVM.pm`).
            let is_gentle = guest.kind == GuestKind::Vm && !self.force && self.wait != Some(false);
            if is_gentle && power.ha_busy.as_deref() != Some("error") {
                return Ok(Err(shut_down(observer, &guest).await?));
            }
            let power = Diff::value("power", Some("running".into()), Some("stopped".into()));
            observed.side_effects.push(power.impact(Impact::Downtime));
        }
        // PVE's own default would start a guest that someone has stopped.
        if observed.creates() && self.state == Requested::Present {
            let running = pve.power(&guest).await?.running;
            observed.object.fields.insert(
                "state".into(),
                if running { "started" } else { "stopped" }.into(),
            );
        }
        match observed.sets("state").cloned() {
            _ if observed.removes() => observed.predicts(guest.ha_fact(), Json::Null),
            Some(state) => observed.predicts(guest.ha_fact(), state),
            None => {}
        }
        let running = self.state == Requested::Started;
        let awaited = (running || matches!(self.state, Requested::Stopped | Requested::Disabled))
            && self.wait != Some(false);
        if awaited && observed.sets("state").is_some() {
            observer.pin(REQUESTED, || Ok(true.into()))?;
            return Ok(Ok((
                observed,
                Some(Effect::power(&guest, PowerState::running_if(running))),
            )));
        }
        if observer.pinned(REQUESTED).is_some()
            && !observed.writes()
            && let power = pve.power(&guest).await?
            && power.running != running
        {
            // Disabling clears the error state, but only in the manager's next round.
            if self.state != Requested::Disabled {
                check_ha(&guest, &power)?;
            }
            let wait = Wait::new(format!(
                "HA to {} {guest}",
                if running { "start" } else { "stop" }
            ));
            return Err(wait.help(
                "`ha-manager status` on a node shows why; `pve_lock_timeout` sets how long to wait",
            ).into());
        }
        Ok(Ok((observed, None)))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Err(plan) => Ok(plan),
            Ok((observed, Some(power))) => observed.plan_with(|step| step.effect(power)),
            Ok((observed, None)) => observed.plan(),
        }
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("ha_group")
    .returns(RETURNS)
    .example("\n- ha_group: { name: front, nodes: [\"pve1:2\", pve2], restricted: true }\n");

/// Creates, changes or removes an HA group, through PVE 8.
///
/// From PVE 9, use `ha_rule`.
#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The group's name.
    name: String,
    /// Each as `NODE` or `NODE:PRIORITY`. The highest priority is preferred.
    nodes: Option<Vec<String>>,
    /// Its guests may run on no other node.
    restricted: Option<bool>,
    /// Do not move guests back when a node of higher priority returns.
    nofailback: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("an HA group", &self.name, "_-", 128)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "restricted": self.restricted,
            "nofailback": self.nofailback, "comment": self.comment,
        });
        let mut observed = GROUP
            .object(&self.name, self.state, fields)
            .observe(observer)
            .await
            .map_err(explain_groups)?;
        observed.object.required = "nodes";
        check_nodes(&observer.pve()?, &observed)
            .await
            .map(|()| observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}

pub(super) static RULE_SPEC: Spec = Spec::pve::<Rule>("ha_rule").returns(RETURNS).example(
    "\n- ha_rule: { name: front, resources: [web1, web2], nodes: [\"pve1:2\", pve2] }\n\
     - ha_rule: { name: apart, resources: [db1, db2], affinity: negative }\n",
);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Affinity {
    Positive,
    Negative,
}

/// Creates, changes or removes an HA rule, from PVE 9.
///
/// With `nodes` it is a node affinity rule, and with `affinity` a resource affinity rule.
#[derive(Deserialize, JsonSchema)]
struct Rule {
    /// The rule's name.
    name: String,
    /// Guests that are under HA, each by its name, its id, or as `vm:ID` or `ct:ID`.
    resources: Option<Vec<String>>,
    /// Where they should run, each as `NODE` or `NODE:PRIORITY`.
    nodes: Option<Vec<String>>,
    /// They may run on no other node.
    strict: Option<bool>,
    /// Keep them together (`positive`) or apart (`negative`).
    affinity: Option<Affinity>,
    /// Whether HA follows the rule.
    enabled: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Rule {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.affinity.is_some() && (self.nodes.is_some() || self.strict.is_some()) {
            return Err(
                Error::invalid("`affinity` goes with neither `nodes` nor `strict`")
                    .help("write two rules"),
            );
        }
        check_id("an HA rule", &self.name, "_-", 128)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        if version < RULES {
            return Err(
                Error::setup(format!("HA rules need PVE 9, and this is {version}"))
                    .help("use `ha_group`"),
            );
        }
        let mut resources = Vec::new();
        for item in self
            .resources
            .iter()
            .flatten()
            .filter(|_| self.state == Presence::Present)
        {
            resources.push(match item.contains(':') {
                true => item.trim().to_owned(),
                false => ha_id(&listed_guest(observer, item).await?),
            });
        }
        let kind = self
            .affinity
            .map(|_| "resource-affinity")
            .or(self.nodes.as_ref().map(|_| "node-affinity"));
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "type": kind, "resources": self.resources.as_ref().map(|_| &resources),
            "strict": self.strict, "affinity": self.affinity, "comment": self.comment,
            // PVE drops `disable=0` from an update, so the field is unset instead.
            "disable": self.enabled.map(|enabled| if enabled { "" } else { "1" }),
        });
        // PVE removes a rule with its last guest, which an earlier task of a forecast may have destroyed.
        let mut rules = rows("HA rules", &*pve.shared_now(RULE.list, RULE.query).await?)?.to_vec();
        rules.retain(|rule| {
            !field(rule, "resources")
                .split(',')
                .all(|sid| has_left(&pve, sid))
        });
        let object = RULE.object(&self.name, self.state, fields);
        let mut observed = object
            .observe_in(observer, Json::from(rules).into())
            .await?;
        observed.object.required = if self.affinity.is_some() {
            "resources"
        } else {
            "resources nodes"
        };
        for sid in resources
            .iter()
            .filter(|_| observed.sets("resources").is_some())
        {
            // Another host may be about to add it, so this does not stop a play ahead of its start.
            if RESOURCE.find(&pve, sid).await?.is_none() {
                return Err(Error::failed(format!("{sid} is not under HA"))
                    .help("add it first, with `ha_resource`"));
            }
        }
        check_nodes(&pve, &observed).await.map(|()| observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
