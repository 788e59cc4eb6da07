//! The inventory as commands without a playbook use it: to show it, or to learn how to connect.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexSet;
use pvbook_cluster::guest::fleet::FleetName;
use pvbook_pve::Connection;
use pvbook_remote::{Defaults, Target};

use super::Failure;
use super::flags::{InventoryFlags, unlock_vault};
use super::load::rendered;
use crate::config::Settings;
use crate::inventory::{self, HostId, HostScope, Inventory, Reach};
use crate::source::Diagnostic;
use crate::template::{Templar, Vars};
use crate::{playbook, report, secrets, vault};

#[derive(clap::Args)]
pub struct WholeInventoryFlags {
    #[command(flatten)]
    inventory: InventoryFlags,
    /// Where to look for a playbook's group_vars/ and host_vars/ [default: the current directory]
    #[arg(long, value_name = "DIR")]
    playbook_dir: Option<PathBuf>,
    #[command(flatten)]
    vault: vault::Passwords,
}

impl WholeInventoryFlags {
    pub async fn load(&self, settings: &Settings, reach: Reach) -> Result<Inventory, Failure> {
        unlock_vault(&self.vault, settings)?;
        let sources = self.inventory.sources(settings);
        let inventory = Inventory::load(&sources, &inventory::Options { reach }).await;
        let mut inventory = inventory.map_err(rendered)?;
        let dir = self.playbook_dir.as_deref().unwrap_or(Path::new("."));
        if !dir.is_dir() {
            return Err(format!("--playbook-dir: {} is not a directory", dir.display()).into());
        }
        inventory.set_playbook_dir(dir).map_err(rendered)?;
        Ok(inventory)
    }
}

#[derive(clap::Args)]
pub struct HostFlags {
    /// Only the hosts that match this pattern, or those listed in @FILE
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    #[command(flatten)]
    whole: WholeInventoryFlags,
}

impl HostFlags {
    pub async fn load(&self, settings: &Settings) -> Result<Inventory, Failure> {
        let mut inventory = self.whole.load(settings, Reach::Real).await?;
        if let Some(limit) = &self.limit {
            inventory.set_limit(limit).map_err(rendered)?;
        }
        Ok(inventory)
    }
}

#[derive(clap::Args)]
pub struct ClusterFlags {
    #[command(flatten)]
    hosts: HostFlags,
    /// Variables that beat the inventory's: key=value, YAML, JSON or @FILE
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
}

/// The inventory's hosts, with their connection variables rendered on demand.
pub struct Hosts {
    inventory: Rc<Inventory>,
    extra_vars: Rc<Vars>,
    templar: Templar,
}

impl Hosts {
    pub async fn load(flags: &ClusterFlags, settings: &Settings) -> Result<Self, Failure> {
        let inventory = flags.hosts.load(settings).await;
        report::source_warnings();
        let inventory = inventory?;
        let extra_vars = playbook::extra_vars(&flags.extra_vars).map_err(rendered)?;
        Ok(Self::new(inventory, extra_vars))
    }

    pub fn new(inventory: Inventory, extra_vars: Vars) -> Self {
        Self {
            inventory: Rc::new(inventory),
            extra_vars: Rc::new(extra_vars),
            templar: Templar::new(false),
        }
    }

    fn scope(&self, host: HostId) -> HostScope {
        HostScope {
            inventory: Rc::clone(&self.inventory),
            host,
            extra_vars: Rc::clone(&self.extra_vars),
        }
    }

    /// The distinct connections of the selected hosts; failing that, localhost's. Never none.
    pub fn connections(&self) -> Result<Vec<Connection>, Diagnostic> {
        let mut found = IndexSet::new();
        for host in self.inventory.select("all")? {
            let names_one = self.scope(host).with_lookup(&self.templar, |lookup| {
                ["pve_url", "pve_token", "pve_password"]
                    .into_iter()
                    .any(|name| lookup(name).is_some())
            })?;
            match self.connection(host) {
                Ok(connection) => {
                    found.insert(connection);
                }
                Err(error) if names_one => {
                    return Err(error.context(format!("host {}", self.inventory.name(host))));
                }
                // Either this host is not a guest, or the environment is wrong. In that case localhost reports the error.
                Err(_) => {}
            }
        }
        if found.is_empty() {
            found.insert(self.connection(self.inventory.localhost())?);
        }
        Ok(found.into_iter().collect())
    }

    /// For each fleet, the connections of its hosts.
    pub fn connections_of_fleets(
        &self,
    ) -> Result<HashMap<FleetName, IndexSet<Connection>>, Diagnostic> {
        let mut fleets = HashMap::<_, IndexSet<_>>::new();
        for host in self.inventory.select("all")? {
            let scope = self.scope(host);
            let value = scope.with_lookup(&self.templar, |lookup| lookup(FleetName::VARIABLE))?;
            // A bad name or connection is reported where it is needed.
            if let Ok(Some(fleet)) =
                FleetName::from_variable(FleetName::VARIABLE, &value.unwrap_or_default())
                && let Ok(connection) = self.connection(host)
            {
                fleets.entry(fleet).or_default().insert(connection);
            }
        }
        Ok(fleets)
    }

    pub fn into_inventory(self) -> Inventory {
        Rc::unwrap_or_clone(self.inventory)
    }

    fn connection(&self, host: HostId) -> Result<Connection, Diagnostic> {
        let connection = self
            .scope(host)
            .with_lookup(&self.templar, Connection::from_lookup)?;
        let connection = connection.map_err(|error| Diagnostic::new(error.to_string()))?;
        secrets::register(connection.credentials.secret().expose());
        Ok(connection)
    }

    /// How to reach the inventory host of that name, if there is one. `defaults` rank below its variables.
    pub fn target(&self, name: &str, defaults: &Vars) -> Result<Option<Target>, Diagnostic> {
        let Some(host) = self.inventory.find(name) else {
            return Ok(None);
        };
        let target = self.scope(host).with_lookup(&self.templar, |lookup| {
            let lookup = |name: &str| {
                lookup(name).or_else(|| defaults.get(name).map(inventory::export::plain))
            };
            Target::from_vars(name, &lookup, &Defaults::default())
        })?;
        target
            .map(Some)
            .map_err(|error| Diagnostic::new(error.to_string()))
    }
}
