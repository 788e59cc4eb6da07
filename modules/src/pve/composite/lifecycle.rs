//! The stages that a VM and a container have in common: power, HA, a reboot, the wait for the boot, and removal.

use pvbook_converge::{Error, GuestKind, Halt, Json, Map, Plan, Report, Result, Stages};
use schemars::JsonSchema;
use serde::Deserialize;

use super::ha::Ha;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::destroy::{CtDestroy, VmDestroy};
use crate::pve::guest::power::{self, CtPower, VmPower};
use crate::pve::guest::settings::Settings;
use crate::pve::guest::wait::Boot;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Started,
    Stopped,
    Absent,
}

/// What a task may do to a running guest in order to apply a difference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Allow {
    Reboot,
    Rebuild,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Lifecycle {
    /// `started` by default, unless `ha` asks for a stopped guest. `stopped` shuts it down. `absent` cuts its power
    /// and destroys it with its disks, whatever the other arguments describe.
    state: Option<State>,
    /// `true` puts the guest under HA in the task's `state`, and `false` takes it out. It also takes a `state` of
    /// `ha_resource`, or a map of `state`, `group`, `failback`, `max_restart`, `max_relocate` and `comment`.
    #[serde(default, deserialize_with = "Ha::read")]
    #[schemars(schema_with = "Ha::schema")]
    ha: Option<Ha>,
    /// Whether to wait until a started guest is up; true by default.
    wait: Option<bool>,
    /// Seconds to wait for it; 600 by default.
    pub timeout: Option<u32>,
    /// With `state: absent`, let its detached disks (`unusedN`) be destroyed with it.
    #[serde(default)]
    detached_disks: bool,
}

/// How the later stages find the guest that `made` is the result about. `given` is the task's own selector.
pub(super) fn selector_for(made: &Report, given: &GuestSelector) -> GuestSelector {
    GuestSelector {
        vmid: made.vmid().or(given.vmid),
        name: given.name.clone(),
        node: None,
    }
}

async fn set_power(
    stages: &Stages<'_>,
    kind: GuestKind,
    guest: &GuestSelector,
    state: power::State,
) -> Result<Report, Halt> {
    let task = VmPower {
        guest: guest.clone(),
        state,
        only_if_needed: state == power::State::Rebooted,
        timeout: None,
        force: false,
    };
    let name = format!("power {state:?}");
    let result = match kind {
        GuestKind::Vm => stages.run(&name, &task).await,
        GuestKind::Container => stages.run(&name, &CtPower { task }).await,
    };
    // The advice of `vm_power` is about its own arguments.
    let advise = |error: Error| match error.fix() {
        Some(fix) if fix.contains("`force") => {
            let fix = format!("in a `{}_power` task, {fix}", kind.prefix());
            error.help(fix)
        }
        _ => error,
    };
    result.map_err(|halt| halt.map_error(advise))
}

impl Lifecycle {
    pub fn state(&self) -> State {
        match (self.state, self.ha.as_ref().and_then(Ha::running)) {
            (Some(state), _) => state,
            (None, Some(false)) => State::Stopped,
            (None, Some(true) | None) => State::Started,
        }
    }

    /// Whether the task asks for a guest that HA may start on any node.
    pub fn wants_ha(&self) -> bool {
        self.ha.as_ref().is_some_and(Ha::manages)
    }

    pub fn check(&self) -> Result<()> {
        let contradicts = matches!(
            (self.state(), self.ha.as_ref().and_then(Ha::running)),
            (State::Started, Some(false)) | (State::Stopped, Some(true))
        );
        refuse_arguments([
            (
                contradicts,
                "ha",
                "`ha` and `state` disagree on whether the guest runs; with `ha: true`, HA follows `state`",
            ),
            (
                self.wait == Some(false) && self.timeout.is_some(),
                "timeout",
                "`timeout` is for the wait, which `wait: false` turns off",
            ),
        ])
    }

    async fn set_ha(&self, stages: &Stages<'_>, guest: &GuestSelector) -> Result<(), Halt> {
        let Some(ha) = &self.ha else { return Ok(()) };
        let blame = |mut error: Error| {
            for key in ["group", "failback", "comment"] {
                error = error.moving_argument(key, &["ha", key]);
            }
            error
        };
        let task = ha.task(guest, self.state() == State::Started);
        let result = stages.run("HA", &task).await;
        result.map_err(|halt| halt.map_error(blame))?;
        Ok(())
    }

    /// The stages for a guest whose settings and disks hold, and the task's result.
    pub async fn finish(
        &self,
        stages: &Stages<'_>,
        kind: GuestKind,
        guest: &GuestSelector,
        may_reboot: bool,
    ) -> Result<Report, Halt> {
        // HA lets go of a guest before its power changes, and gets one only afterwards. So it never has to act, and
        // the guest is not started a second time.
        if !self.wants_ha() {
            self.set_ha(stages, guest).await?;
        }
        let runs = self.state() == State::Started;
        let state = if runs {
            power::State::Started
        } else {
            power::State::Stopped
        };
        set_power(stages, kind, guest, state).await?;
        if runs && may_reboot {
            set_power(stages, kind, guest, power::State::Rebooted).await?;
        }
        if self.wants_ha() {
            self.set_ha(stages, guest).await?;
        }

        let mut values = Map::new();
        values.insert(
            "status".into(),
            if runs { "running" } else { "stopped" }.into(),
        );
        values.insert("address".into(), Json::Null);
        if runs && self.wait != Some(false) {
            let boot = Boot {
                is_trial: false,
                guest: guest.clone(),
                kind,
                timeout: self.timeout,
            };
            let booted = stages.run("boot", &boot).await?;
            for key in ["address", "ansible_facts"] {
                if let Some(value) = booted.get(key) {
                    values.insert(key.into(), value.clone());
                }
            }
        }

        // With no settings, this removes revoked SSH keys from a guest that now runs, and says what is still pending.
        let last_look = VmConfig {
            guest: guest.clone(),
            rename_from: None,
            allow_template: false,
            settings: Settings::parse_for(kind, Map::new())?,
        };
        match stages.plan(&last_look).await? {
            Plan::Converged(report) => Ok(report.with_all(values)),
            unfinished => Err(Halt::Unfinished(Box::new(unfinished))),
        }
    }

    /// The one stage of `state: absent`, and the task's result.
    pub async fn destroy(
        &self,
        stages: &Stages<'_>,
        kind: GuestKind,
        guest: &GuestSelector,
        allow_template: bool,
    ) -> Result<Report, Halt> {
        let task = VmDestroy {
            guest: guest.clone(),
            stop: true,
            allow_template,
            purge: None,
            detached_disks: self.detached_disks,
            unreferenced_disks: false,
        };
        let report = match kind {
            GuestKind::Vm => stages.run("destroy", &task).await?,
            GuestKind::Container => stages.run("destroy", &CtDestroy { task }).await?,
        };
        Ok(report.with("status", "absent").with("address", Json::Null))
    }
}
