//! `update`

use pvbook_converge::{AtArgument, Error, Plan, Result};

use super::Kvm;
use crate::pve::community::Adapter;
use crate::pve::community::guest::config::replacing_whole_values;
use crate::pve::guest::common::check_name;
use crate::pve::guest::settings::Settings;

impl Kvm {
    pub(super) async fn update_config(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        // Beside an id, `name` is the name that the VM is to get.
        let wanted = match self.vmid {
            Some(_) => self.guest().without_name(),
            None => self.guest(),
        };
        let guest = adapter.existing(wanted).await?;
        if let Some(name) = &self.name
            && name != guest.name()
        {
            check_name(name).at("name")?;
        }
        // The task's own write changes the digest.
        let first_digest = adapter.first_value("digest", guest.digest.clone())?;
        let is_stale = self.digest.is_some() && self.digest != first_digest;
        let settings = replacing_whole_values(&guest, self.updatable_settings()?)?;
        let mut update = adapter
            .update(
                guest.clone(),
                &Settings::parse(settings)?,
                self.name.as_deref(),
            )
            .await?;
        update.skiplock = self.skiplock;
        let plan = match update.plan(|report| report)? {
            Plan::Change(_) if is_stale => {
                let problem = format!("the config of {guest} has changed since that `digest`");
                return Err(Error::failed(problem).at("digest"));
            }
            Plan::Converged(_) if self.template || self.lock.is_some() => {
                self.convert_and_lock(adapter, &guest).await?
            }
            plan => plan,
        };
        let plan = self.warn_of_skipped_devices(plan);
        let vm = format!("VM {} with vmid {}", guest.name(), guest.vmid);
        Ok(adapter.with_msg(plan, format!("{vm} updated"), format!("{vm} is up to date")))
    }
}
