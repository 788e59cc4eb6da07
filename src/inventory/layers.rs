//! A host's inventory variables, in Ansible's order of precedence, and the magic ones that describe it.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::graph::ALL;
use super::vars_dir::VarsDir;
use super::{HostId, Inventory};
use crate::source::Diagnostic;
use crate::template::{self, Value, Var, Vars};

/// The variables that [`Inventory::magic`] supplies.
pub const MAGIC: [&str; 6] = [
    "inventory_hostname",
    "inventory_hostname_short",
    "group_names",
    "groups",
    "inventory_file",
    "inventory_dir",
];

impl Inventory {
    /// Takes the `group_vars/` and `host_vars/` beside a playbook, in place of the last playbook's.
    pub fn set_playbook_dir(&mut self, dir: &Path) -> Result<(), Diagnostic> {
        let dir = std::path::absolute(dir.join(".")).unwrap_or_else(|_| dir.to_owned());
        if self
            .playbook_dir
            .as_ref()
            .is_none_or(|known| known.path != dir)
        {
            self.playbook_dir = Some(self.vars_dir(&dir)?);
            self.graph.forget_layers();
        }
        Ok(())
    }

    pub(super) fn vars_dir(&self, dir: &Path) -> Result<Rc<VarsDir>, Diagnostic> {
        match self.source_dirs.iter().find(|known| known.path == dir) {
            Some(known) => Ok(Rc::clone(known)),
            None => VarsDir::open(dir).map(Rc::new),
        }
    }

    /// A host's variables, weakest layer first. A file is read when a host first needs it, so a vault that
    /// belongs to other hosts needs no password.
    pub fn layers(&self, host: HostId) -> Result<Rc<[Arc<Vars>]>, Diagnostic> {
        let cached = &self.graph[host].layers;
        if let Some(layers) = cached.get() {
            return Ok(Rc::clone(layers));
        }
        let layers = self.gather(host)?;
        Ok(Rc::clone(cached.get_or_init(|| layers.into())))
    }

    pub(super) fn gather(&self, host: HostId) -> Result<Vec<Arc<Vars>>, Diagnostic> {
        let graph = &self.graph;
        let groups_by_precedence = graph.groups_by_precedence(host);
        let dirs = || self.source_dirs.iter().chain(&self.playbook_dir);
        let mut layers: Vec<_> = [ALL]
            .iter()
            .chain(&groups_by_precedence)
            .map(|group| Arc::clone(&graph[*group].vars))
            .collect();
        for dir in dirs() {
            layers.extend(dir.groups.vars("all")?);
        }
        for dir in dirs() {
            for group in &groups_by_precedence {
                layers.extend(dir.groups.vars(&graph[*group].name)?);
            }
        }
        layers.push(Arc::clone(&graph[host].vars));
        for dir in dirs() {
            layers.extend(dir.hosts.vars(&graph[host].name)?);
        }
        layers.retain(|layer| !layer.is_empty());
        Ok(layers)
    }

    /// The variables of the group `all`, which also hold for a machine that is in no inventory.
    pub fn layers_of_all(&self) -> Result<Vec<Arc<Vars>>, Diagnostic> {
        let mut layers = vec![Arc::clone(&self.graph[ALL].vars)];
        for dir in self.source_dirs.iter().chain(&self.playbook_dir) {
            layers.extend(dir.groups.vars("all")?);
        }
        Ok(layers)
    }

    /// Reads all variable files of these hosts, so that a broken one stops a play before it starts.
    pub fn check_vars(&self, hosts: &[HostId]) -> Result<(), Diagnostic> {
        for host in hosts {
            self.layers(*host)?;
        }
        Ok(())
    }

    pub fn variable(&self, host: HostId, name: &str) -> Result<Option<Var>, Diagnostic> {
        Ok(self
            .layers(host)?
            .iter()
            .rev()
            .find_map(|layer| layer.get(name))
            .cloned())
    }

    /// One of [`MAGIC`]; `None` for any other name.
    pub fn magic(&self, host: HostId, name: &str) -> Option<Value> {
        let own = &self.graph[host];
        let path =
            |path: Option<&Path>| template::from_json(&json!(path.map(Path::to_string_lossy)));
        Some(match name {
            "inventory_hostname" => Value::from(&*own.name),
            "inventory_hostname_short" if own.name.parse::<std::net::IpAddr>().is_ok() => {
                Value::from(&*own.name)
            }
            "inventory_hostname_short" => Value::from(own.name.split('.').next()?),
            "group_names" => {
                let mut names: Vec<&str> = self
                    .graph
                    .groups_by_precedence(host)
                    .iter()
                    .map(|id| &*self.graph[*id].name)
                    .collect();
                names.sort_unstable();
                template::from_json(&json!(names))
            }
            "groups" => self.groups.get_or_init(|| self.all_groups()).clone(),
            "inventory_file" if !self.is_implicit(host) => path(own.source.as_deref()),
            "inventory_dir" if !self.is_implicit(host) => {
                path(own.source.as_deref().and_then(Path::parent))
            }
            _ => return None,
        })
    }

    fn all_groups(&self) -> Value {
        let members = |group| {
            self.graph
                .members(group)
                .iter()
                .map(|host| json!(**self.name(*host)))
                .collect()
        };
        let groups = self
            .graph
            .group_ids()
            .map(|group| (self.graph[group].name.to_string(), members(group)));
        template::from_json(&serde_json::Value::Object(groups.collect()))
    }
}

/// All layers as one map.
pub(super) fn flatten(layers: &[Arc<Vars>]) -> Vars {
    layers
        .iter()
        .flat_map(|layer| layer.iter())
        .map(|(name, value)| (Arc::clone(name), value.clone()))
        .collect()
}
