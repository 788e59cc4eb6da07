//! The states of `proxmox` that are about power.

use pvbook_converge::{Guest, Plan, Result};

use super::{Container, State};
use crate::pve::community::Adapter;
use crate::pve::community::guest::unchanged;
use crate::pve::guest::power::is_owed_a_start;

/// The key under which a task notes that it has found a restart half done.
const INTERRUPTED: &str = "restart under way";

/// The key under which a restart with `force` notes that the container has been down.
const WAS_STOPPED: &str = "stopped";

impl Container {
    pub(super) async fn reach_state(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.guest()).await?;
        if self.state == State::Restarted && is_owed_a_start(&guest)? {
            adapter.note(INTERRUPTED);
        }
        let was_running = adapter.was_running(&guest).await? || adapter.has_noted(INTERRUPTED);
        let plan = match self.state {
            State::Started => adapter.start(&guest).await?,
            State::Template => {
                adapter
                    .convert_to_template(&guest, self.timeout, self.force)
                    .await?
            }
            _ if !was_running => unchanged(&guest),
            State::Stopped => adapter.stop(&guest, self.timeout, self.force).await?,
            State::Restarted if self.force => self.stop_and_start(adapter, &guest).await?,
            State::Restarted => adapter.reboot(&guest, self.timeout).await?,
            State::Present | State::Absent => unchanged(&guest),
        };
        let (changed, same) = match self.state {
            State::Template => ("converted to template", "is already a template"),
            State::Stopped | State::Restarted if !was_running => ("", "is not running"),
            State::Stopped => ("stopped", "is already stopped"),
            State::Restarted if !self.force => ("is restarted", ""),
            _ => ("started", "is already running"),
        };
        let vm = format!("VM {} ({})", guest.name(), guest.vmid);
        Ok(adapter.with_msg(plan, format!("{vm} {changed}."), format!("{vm} {same}.")))
    }

    async fn stop_and_start(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        if !adapter.has_noted(WAS_STOPPED) && adapter.pve.power(guest).await?.running {
            return adapter.stop(guest, self.timeout, true).await;
        }
        adapter.note(WAS_STOPPED);
        adapter.start(guest).await
    }
}
