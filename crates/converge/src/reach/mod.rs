//! Getting a script to the machine that it is for: the task's target, or a PVE node.

mod guest;
mod host_keys;
mod new_host_keys;

use pvbook_cluster::succeeded;
use pvbook_remote::{Output, Script, Target, quote};

pub use host_keys::is_unverifiable_host_key;

use crate::{Error, Json, Observer, Result};

const FOUND_ADDRESS: &str = "the target's address";

impl Observer {
    /// The fact in which a wait for a guest records whose address `ansible_host` is: `vmid`, `interface`, `address`.
    pub const ADDRESS_SOURCE: &str = "pve_address_source";

    /// Runs a script that changes nothing on the task's target. A non-zero exit is not an error.
    pub async fn read(&self, script: &Script) -> Result<Output> {
        self.on_target(&script.clone().read_only()).await
    }

    /// As [`Observer::read`], where a non-zero exit is an error that begins with `what`. Returns stdout.
    pub async fn read_ok(&self, what: &str, script: &Script) -> Result<Vec<u8>> {
        succeeded(what, self.read(script).await?).map(|output| output.stdout)
    }

    /// How the task's target is reached.
    pub fn target(&self) -> Result<Target> {
        let target = match self.task.context.target() {
            Err(_) if self.target_var("ansible_host")? == Some(crate::UNKNOWN.into()) => {
                let host = self.target_host();
                return Err(Error::undetermined(format!(
                    "the address of {host} is known only once it has booted"
                )));
            }
            target => target?,
        };
        let address = self
            .pinned(FOUND_ADDRESS)
            .and_then(|address| address.as_str()?.parse().ok());
        Ok(address
            .map(|address| target.at_address(address))
            .unwrap_or(target))
    }

    /// Has the rest of this task use the address that it is about to make the host's `ansible_host`.
    pub fn reach_target_at(&self, address: std::net::IpAddr) -> Result<()> {
        if self.host() != Some(self.target_host()) {
            return Ok(());
        }
        self.pin(FOUND_ADDRESS, || Ok(address.to_string().into()))
            .map(drop)
    }

    /// As [`Observer::target`], for another program's `ssh`: with the guest's host keys, if `known_hosts` lacks them.
    pub async fn target_with_host_keys(&self) -> Result<Target> {
        let target = self.target()?;
        if target.is_ssh() && self.cluster_of_target()?.is_some() {
            // Any other failure to log in is for that program to report.
            if let Err(error) = self.read(&Script::new("true")).await
                && is_unverifiable_host_key(&error)
            {
                return Err(error);
            }
        }
        Ok(self.run_state.pool.with_learnt_host_keys(&target))
    }

    /// Closes the idle shells on the task's target, so that the next script logs in afresh.
    pub async fn reset_connection(&self) -> Result<()> {
        self.run_state.pool.reset(&self.target()?).await;
        Ok(())
    }

    /// As in Ansible, a relative path on the control machine starts at the playbook.
    fn beside_playbook(&self, script: &Script) -> Result<Script> {
        let directory = self.var("playbook_dir")?;
        let directory = directory.as_ref().and_then(Json::as_str).unwrap_or(".");
        Ok(script
            .clone()
            .preceded_by(&format!("cd {} 2>/dev/null", quote(directory))))
    }

    pub(crate) async fn on_target(&self, script: &Script) -> Result<Output> {
        let host = &self.task.target_host;
        self.real_world(&format!("commands on {host}"))?;
        if self.forecasting() && self.run_state.foreseen_hosts.borrow().contains(host) {
            let mut reason = format!("{host} is not running yet, so it cannot be examined");
            if self.target().is_ok_and(|target| target.is_ssh())
                && let Some(warning) = Box::pin(self.first_host_key_warning()).await
            {
                reason += &format!(". {warning}");
            }
            return Err(Error::undetermined(reason));
        }
        let target = self.target()?;
        match target.guest() {
            // Boxed, so that every other task's future stays small.
            Some((way, vmid)) => Box::pin(self.in_guest(&target, way, vmid, script)).await,
            None if target.is_local() => Ok(self
                .run_state
                .pool
                .run(&target, &self.beside_playbook(script)?)
                .await?),
            None => self.run_checking_host_key(&target, script).await,
        }
    }
}
