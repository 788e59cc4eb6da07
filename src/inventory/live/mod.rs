//! An inventory read from a cluster, described by a file with `plugin: pve` or by one written for the
//! community.proxmox plugin. Everything that PVE says is data and is never templated.

mod config;
mod facts;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use pvbook_pve::{Client, Vmid};
use serde_json::{Value, json};

pub(super) use config::Dialect;

use super::listing::{Cluster, Guest};
use super::{HostId, Inventory, Options, Reach, export, names};
use crate::source::{self, Diagnostic};
use crate::template::{self, Scope, Var, Vars};
use crate::yaml::Node;
use config::{Config, Facts};

/// Guests whose facts are fetched at once. The client limits each node further.
const FACTS_AT_ONCE: usize = 64;

pub(super) async fn load(
    inventory: &mut Inventory,
    dialect: Dialect,
    root: &Node,
    file: &Arc<Path>,
    options: &Options,
) -> Result<(), Diagnostic> {
    let config = Config::read(dialect, root, options)?;
    let (connection, login) = match &options.reach {
        Reach::Real => config.connection(root)?,
        Reach::Simulated(connection) => (connection.clone(), Vars::new()),
        Reach::Offline => {
            inventory.partial = true;
            return Ok(());
        }
    };
    let unreadable = |error: pvbook_pve::Error| {
        Diagnostic::new(format!(
            "cannot read the cluster for {}",
            root.span().path().display()
        ))
        .cause(error.to_string())
    };
    let client = Client::new(&connection).map_err(unreadable)?;
    let cluster = Cluster::read(&client, config.node_addresses)
        .await
        .map_err(unreadable)?;
    let origin = connection
        .urls
        .first()
        .map(ToString::to_string)
        .unwrap_or_default()
        .into();
    let mut builder = Builder {
        inventory,
        config: &config,
        file,
        login: Arc::new(login),
        origin,
    };
    builder.nodes(&cluster)?;

    let mut guests: Vec<(&Guest, Vars)> = cluster
        .guests
        .iter()
        .filter(|guest| config.kinds.contains(&guest.kind))
        .map(|guest| (guest, builder.basics(guest)))
        .collect();
    if config.facts == Facts::BeforeFilters {
        add_facts(&client, &config, &mut guests)
            .await
            .map_err(unreadable)?;
    }
    let mut kept = Vec::new();
    for (guest, vars) in guests {
        if builder.passes_filters(guest, &vars)? {
            kept.push((guest, vars));
        }
    }
    if config.facts == Facts::AfterFilters {
        add_facts(&client, &config, &mut kept)
            .await
            .map_err(unreadable)?;
    }
    let mut guests_by_name: HashMap<&str, usize> = HashMap::new();
    for (guest, _) in &kept {
        *guests_by_name.entry(&guest.name).or_default() += 1;
    }
    for (guest, vars) in kept {
        let shared = guests_by_name.get(guest.name.as_str()) > Some(&1)
            || cluster.nodes.iter().any(|n| n.name == guest.name);
        builder.guest(guest, vars, shared)?;
    }
    for pool in &cluster.pools {
        builder.group(&format!("pool_{pool}"), None)?;
    }
    Ok(())
}

impl Inventory {
    /// The hosts that a live inventory has listed with this id: one at most for each cluster.
    pub fn live_hosts(&self, vmid: Vmid) -> Vec<HostId> {
        let mut hosts = self.hosts();
        hosts.retain(|host| {
            self.graph[*host].cluster.is_some() && self.own_vmid(*host) == Some(vmid.get().into())
        });
        hosts
    }

    fn own_vmid(&self, host: HostId) -> Option<u64> {
        pvbook_pve::number(&export::plain(self.graph[host].vars.get("pve_vmid")?))
    }
}

async fn add_facts(
    client: &Client,
    config: &Config,
    guests: &mut [(&Guest, Vars)],
) -> Result<(), pvbook_pve::Error> {
    let reads = stream::iter(guests).map(|(guest, vars)| async move {
        let mut facts = facts::read(client, guest).await?;
        if config.dialect == Dialect::Own {
            // pvbook sets the tags itself, as a list, whether or not facts are gathered.
            facts.remove("tags");
        }
        vars.extend(
            facts
                .iter()
                .map(|(name, value)| (config.fact(name), data(value))),
        );
        Ok(())
    });
    reads.buffer_unordered(FACTS_AT_ONCE).try_collect().await
}

fn data(value: &Value) -> Var {
    Var::Data(template::from_json(value))
}

struct Builder<'a> {
    inventory: &'a mut Inventory,
    config: &'a Config,
    file: &'a Arc<Path>,
    /// The connection that the file gives, which its hosts' tasks use too.
    login: Arc<Vars>,
    origin: Arc<str>,
}

impl Builder<'_> {
    fn group(&mut self, name: &str, member: Option<HostId>) -> Result<(), Diagnostic> {
        let group = self.inventory.graph.add_group(&self.config.group(name))?;
        if let Some(host) = member {
            self.inventory.graph.join(host, group);
        }
        Ok(())
    }

    fn host(&mut self, name: &str) -> Result<HostId, Diagnostic> {
        let graph = &mut self.inventory.graph;
        let host = graph.add_host(name, Some(self.file))?;
        graph.add_host_vars(host, &self.login);
        graph.host_mut(host).cluster = Some(Arc::clone(&self.origin));
        Ok(host)
    }

    fn own_vars(&self, host: HostId) -> Vars {
        Vars::clone(&self.inventory.graph[host].vars)
    }

    fn is_from_another_cluster(&self, name: &str) -> bool {
        let graph = &self.inventory.graph;
        graph
            .host(name)
            .and_then(|host| graph[host].cluster.as_ref())
            .is_some_and(|origin| *origin != self.origin)
    }

    fn nodes(&mut self, cluster: &Cluster) -> Result<(), Diagnostic> {
        let mut names = vec!["lxc", "qemu", "running", "stopped"];
        if self.config.extended_statuses {
            names.extend(["prelaunch", "paused"]);
        }
        for name in names {
            self.group(&format!("all_{name}"), None)?;
        }
        for node in &cluster.nodes {
            if self.config.with_nodes {
                if self.is_from_another_cluster(&node.name) {
                    return Err(Diagnostic::new(format!(
                        "two clusters each have a node `{}`",
                        node.name
                    ))
                    .help(format!(
                        "set `exclude_nodes: true` in {}",
                        self.file.display()
                    )));
                }
                let host = self.host(&node.name)?;
                self.group("nodes", Some(host))?;
                if let Some(address) = &node.address
                    && !self.inventory.graph[host].vars.contains_key("ansible_host")
                {
                    self.inventory.graph.set_host_var(
                        host,
                        "ansible_host".into(),
                        data(&json!(address)),
                    );
                }
                // A node has none of a guest's facts, so strict rules written for guests cannot apply to it.
                if self.config.dialect == Dialect::Community && node.up {
                    let vars = self.own_vars(host);
                    self.config.rules.compose(self.inventory, host, vars)?;
                }
            }
            match self.config.dialect {
                Dialect::Own => self.group(&format!("node_{}", node.name), None)?,
                Dialect::Community => {
                    self.group(&format!("{}_lxc", node.name), None)?;
                    self.group(&format!("{}_qemu", node.name), None)?;
                }
            }
        }
        Ok(())
    }

    fn basics(&self, guest: &Guest) -> Vars {
        let mut facts = vec![
            ("node", json!(guest.node)),
            ("vmid", json!(guest.vmid)),
            ("vmtype", json!(guest.kind)),
        ];
        if self.config.dialect == Dialect::Own {
            facts.extend([
                ("name", json!(guest.name)),
                ("status", json!(guest.status)),
                ("pool", json!(guest.pool)),
            ]);
            facts.push(("tags", json!(guest.tags)));
        }
        let mut vars: Vars = facts
            .iter()
            .map(|(name, value)| (self.config.fact(name), data(value)))
            .collect();
        // Guest modules find their guest by these, whatever the prefix.
        vars.insert("pve_vmid".into(), data(&json!(guest.vmid)));
        vars.insert("pve_node".into(), data(&json!(guest.node)));
        vars
    }

    /// A guest that a filter cannot be evaluated for is left out. Ansible would keep it, and then act on it.
    fn passes_filters(&self, guest: &Guest, vars: &Vars) -> Result<bool, Diagnostic> {
        for filter in &self.config.filters {
            let scope: Rc<dyn Scope> = Rc::new(vars.clone());
            let left_out = |error: template::Error| {
                Diagnostic::from(error).context(format!("a filter fails for `{}`", guest.name))
            };
            match self
                .config
                .rules
                .templar
                .evaluate(filter, &scope)
                .map_err(left_out)
            {
                Ok(verdict) if verdict.is_true() => continue,
                Ok(_) => {}
                Err(error) if self.config.rules.strict => return Err(error),
                Err(error) => {
                    source::warn(error.help("the guest is left out; use `| default(..)` to decide"))
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// PVE's names need not be unique. Two machines must never become one host, so a clash gets the VMID added.
    fn host_name(&self, guest: &Guest, shared: bool) -> String {
        let pinned = self
            .inventory
            .graph
            .host(&guest.name)
            .and_then(|host| self.inventory.own_vmid(host));
        let clashes = pinned.map_or(shared, |vmid| vmid != guest.vmid);
        if !(clashes || names::is_local(&guest.name) || self.is_from_another_cluster(&guest.name)) {
            return guest.name.clone();
        }
        let mut name = format!("{}_{}", guest.name, guest.vmid);
        while self.is_from_another_cluster(&name) {
            name.push('_');
        }
        let warning = format!(
            "the name `{}` is not unique, so guest {} is listed as `{name}`",
            guest.name, guest.vmid
        );
        source::warn(Diagnostic::new(warning));
        name
    }

    fn guest(&mut self, guest: &Guest, mut vars: Vars, shared: bool) -> Result<(), Diagnostic> {
        let qmp = if self.config.extended_statuses {
            vars.get(&self.config.fact("qmpstatus")).map(export::plain)
        } else {
            None
        };
        let status = qmp
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or(&guest.status);
        let host = self.host(&self.host_name(guest, shared))?;
        // An id that the user wrote stays theirs, as it is their consent to destroy the guest.
        if self.inventory.own_vmid(host) == Some(guest.vmid) {
            vars.shift_remove("pve_vmid");
        }
        self.inventory.graph.add_host_vars(host, &Arc::new(vars));
        let vars = self.own_vars(host);
        self.config.rules.apply(self.inventory, host, vars)?;

        let mut groups = vec![format!("all_{}", guest.kind), format!("all_{status}")];
        groups.extend(guest.pool.iter().map(|pool| format!("pool_{pool}")));
        match self.config.dialect {
            Dialect::Own => {
                groups.push(format!("node_{}", guest.node));
                groups.extend(guest.tags.iter().map(|tag| format!("tag_{tag}")));
            }
            Dialect::Community => groups.push(format!("{}_{}", guest.node, guest.kind)),
        }
        for group in &groups {
            self.group(group, Some(host))?;
        }
        Ok(())
    }
}
