//! `ha_resource`

use pvbook_cluster::objects::{HA_RESOURCES, RULES_VERSION, field};
use pvbook_converge::{
    AtArgument, Diff, Effect, Error, Guest, GuestKind, Impact, Json, KnownArgs, Module, Observer,
    Plan, PowerState, Pve, Report, Result, Scope, Spec, Wait,
};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::group::explain_groups;
use super::{GROUP, HA};
use crate::arguments::Presence;
use crate::pve::cluster::any_guest;
use crate::pve::cluster::object::{self, Kind, Observed, RETURNS};
use crate::pve::guest::common::{GuestSelector, check_ha};
use crate::pve::guest::power::{State, VmPower, hand_back};

pub static RESOURCE: Kind = Kind {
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

pub static RESOURCE_SPEC: Spec = Spec::pve::<Resource>("ha_resource")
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
