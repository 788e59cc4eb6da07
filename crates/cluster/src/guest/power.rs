//! Whether a guest runs, and whether HA decides that.

use std::fmt;

use pvbook_pve::{flag, number};

use crate::objects::ha;
use crate::{Effect, Error, Guest, Json, NotModelled, Pve, Resource, Result, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerState {
    Stopped,
    Running,
    Paused,
}

impl PowerState {
    pub fn running_if(running: bool) -> Self {
        if running {
            Self::Running
        } else {
            Self::Stopped
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Power {
    pub running: bool,
    pub paused: bool,
    /// Changes whenever the guest is really restarted.
    pub pid: Option<u64>,
    /// Seconds since that process began.
    pub uptime: u64,
    pub ha_managed: bool,
    /// The HA manager's state for the guest, unless that is `started` or `stopped`; `queued` before it has one.
    pub ha_busy: Option<String>,
    /// The state comes from a forecast, so nothing inside the guest can be asked.
    pub foreseen: bool,
}

impl Power {
    /// Reads the reply of `GET .../status/current`.
    pub(super) fn read(guest: &Guest, reply: &Json) -> Result<Self> {
        let running = match reply.get("status").and_then(Json::as_str) {
            Some("running") => true,
            Some("stopped") => false,
            _ => {
                return Err(Error::odd_reply(
                    format!("PVE gives no known status for {guest}"),
                    reply,
                ));
            }
        };
        let ha_managed = reply.pointer("/ha/managed").is_some_and(flag);
        let ha_state = reply
            .pointer("/ha/state")
            .and_then(Json::as_str)
            .unwrap_or("queued");
        let qemu_status = reply.get("qmpstatus").and_then(Json::as_str);
        // To back up a stopped VM, PVE starts a QEMU process that never runs the guest, and reports the VM as
        // running (qemu-server, `enforce_vm_running_for_backup` in VZDump/QemuServer.pm).
        let only_for_backup = qemu_status == Some("prelaunch") && reply["lock"] == "backup";
        let running = running && !only_for_backup;
        Ok(Self {
            running,
            paused: running && matches!(qemu_status, Some("paused" | "suspended" | "prelaunch")),
            pid: reply
                .get("pid")
                .and_then(number)
                .filter(|_| !only_for_backup),
            uptime: number(&reply["uptime"]).unwrap_or_default(),
            ha_managed,
            ha_busy: (ha_managed && !matches!(ha_state, "started" | "stopped"))
                .then(|| ha_state.to_owned()),
            foreseen: false,
        })
    }

    /// The guest's `status` in results and diffs.
    pub fn status(&self) -> &'static str {
        if self.running { "running" } else { "stopped" }
    }

    fn switch_to(&mut self, state: PowerState) {
        *self = Self {
            running: state != PowerState::Stopped,
            paused: state == PowerState::Paused,
            pid: None,
            uptime: 0,
            ha_managed: self.ha_managed,
            ha_busy: None,
            foreseen: true,
        };
    }

    fn of_new_guest() -> Self {
        Self {
            foreseen: true,
            ..Self::default()
        }
    }
}

struct PowerOf<'a>(&'a Guest);

impl fmt::Display for PowerOf<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct PowerReading {
    power: Power,
    /// HA has been asked for the other state, and nothing has waited for it to act.
    is_changing: bool,
}

impl From<Power> for PowerReading {
    fn from(power: Power) -> Self {
        Self {
            power,
            is_changing: false,
        }
    }
}

impl Resource for PowerOf<'_> {
    type Value = PowerReading;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::power(self.0.vmid), ha::entry_scope(self.0)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<PowerReading> {
        let guest = self.0;
        if let Some(power) = &guest.power {
            return Ok(power.clone().into());
        }
        let power = match guest.origin_path("/status/current") {
            Some(path) if !guest.is_foreseen() => Power::read(guest, &pve.get(&path).await?)?,
            _ => Power::of_new_guest(),
        };
        Ok(power.into())
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<PowerReading>> {
        Ok(match effect {
            Effect::CreateGuest(_) | Effect::DestroyGuest(_) => Some(Power::of_new_guest().into()),
            _ => None,
        })
    }

    fn apply(&self, reading: &mut PowerReading, effect: &Effect) -> Result<(), NotModelled> {
        let PowerReading { power, is_changing } = reading;
        match effect {
            Effect::SetPower { state, .. } => {
                power.switch_to(*state);
                *is_changing = false;
            }
            Effect::Object(entry) => {
                if let Some(is_managed) = entry.ha_managed() {
                    power.ha_managed = is_managed;
                    power.ha_busy = None;
                }
                match entry.sets("state").and_then(Json::as_str) {
                    Some("started" | "enabled") => *is_changing |= !power.running,
                    Some("stopped" | "disabled") => *is_changing |= power.running,
                    _ => {}
                }
            }
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

impl Pve<'_> {
    pub async fn power(&self, guest: &Guest) -> Result<Power> {
        let reading = self.read(PowerOf(guest)).await?;
        if reading.is_changing {
            return Err(self.not_modelled(&format!("whether {guest} runs")));
        }
        Ok(reading.power)
    }

    /// The power states that earlier steps would have given the guest since it was made.
    fn foreseen_states(&self, guest: &Guest) -> Vec<PowerState> {
        let mut states = Vec::new();
        for (_, effect) in self.effects_within(&[Scope::power(guest.vmid)]) {
            match effect {
                Effect::SetPower { state, .. } => states.push(state),
                Effect::CreateGuest(_) | Effect::DestroyGuest(_) => states.clear(),
                _ => {}
            }
        }
        states
    }

    /// Whether earlier steps would have made, started or stopped the guest.
    pub(super) fn has_foreseen_power(&self, guest: &Guest) -> bool {
        guest.is_foreseen() || !self.foreseen_states(guest).is_empty()
    }

    /// Whether the guest is known never to have run: this run made it, and has not started it.
    pub fn never_booted(&self, guest: &Guest) -> bool {
        if self.task.is_forecast {
            guest.is_foreseen() && !self.foreseen_states(guest).contains(&PowerState::Running)
        } else {
            self.cluster().unbooted.borrow().contains(&guest.vmid)
        }
    }
}
