//! The hosts, their groups and their inventory variables, from files, programs and live clusters.
//!
//! Variables are handed out unrendered, as shared layers in Ansible's order of precedence. Where Ansible
//! would warn and go on with part of an inventory, loading fails: a pattern means something else there.

mod constructed;
pub mod export;
mod graph;
mod layers;
mod live;
mod names;
mod pattern;
mod scope;
mod sources;
mod vars_dir;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub use graph::HostId;
pub use layers::MAGIC;
pub use scope::HostScope;

use crate::source::Diagnostic;
use crate::template::{Value, Var, Vars};
use graph::Graph;
use vars_dir::VarsDir;

/// How far loading may reach beyond files.
#[derive(Clone, Default)]
pub enum Reach {
    #[default]
    Real,
    /// A live inventory reads this simulator, and no program is run.
    Simulated(pvbook_pve::Connection),
    /// Nothing is contacted or run; such sources are only checked.
    Offline,
}

#[derive(Clone, Default)]
pub struct Options {
    pub reach: Reach,
}

#[derive(Clone, Default)]
pub struct Inventory {
    graph: Graph,
    /// `group_vars/` and `host_vars/` beside each source, in order.
    source_dirs: Vec<Rc<VarsDir>>,
    playbook_dir: Option<Rc<VarsDir>>,
    limit: Option<Vec<String>>,
    /// A source was left out, so a pattern that matches nothing may still be right.
    partial: bool,
    /// The `groups` variable, shared by all hosts.
    groups: OnceCell<Value>,
}

impl Inventory {
    /// Reads each source in order: a file, a directory, a program, or a list of hosts with a comma in it.
    pub async fn load(sources: &[PathBuf], options: &Options) -> Result<Self, Diagnostic> {
        let mut inventory = Self::default();
        for source in sources {
            sources::load(&mut inventory, source, options).await?;
        }
        inventory.graph.settle();
        inventory.graph.warn_of_shared_names();
        Ok(inventory)
    }

    /// One more than the largest [`HostId::index`].
    pub fn host_count(&self) -> usize {
        self.graph.host_count()
    }

    /// Every host but the implicit localhost.
    pub fn hosts(&self) -> Vec<HostId> {
        self.graph.members(graph::ALL)
    }

    pub fn name(&self, host: HostId) -> &Arc<str> {
        &self.graph[host].name
    }

    /// The host of that name. The names of the local machine are always found.
    pub fn find(&self, name: &str) -> Option<HostId> {
        self.graph.host(name).or_else(|| names::is_local(name).then(|| self.localhost()))
    }

    /// The inventory's own entry for the local machine, or else the implicit one.
    pub fn localhost(&self) -> HostId {
        names::LOCAL.iter().filter_map(|name| self.graph.host(name)).min().unwrap_or(graph::IMPLICIT)
    }

    pub fn is_implicit(&self, host: HostId) -> bool {
        host == graph::IMPLICIT
    }

    /// The `add_host` task. `name` may end in `:PORT`. Also says whether anything changed.
    pub fn add_host(
        &mut self,
        name: &str,
        groups: &[String],
        mut vars: Vars,
    ) -> Result<(HostId, bool), Diagnostic> {
        let (name, port) = names::split_port(name.trim());
        if let Some(port) = port {
            vars.insert("ansible_ssh_port".into(), Var::Data(port.into()));
        }
        let mut changed = self.graph.host(name).is_none();
        let host = self.graph.add_host(name, None)?;
        if changed {
            self.graph.join(host, graph::ALL);
            self.groups.take();
        }
        for (name, value) in vars {
            changed |= self.graph[host]
                .vars
                .get(&name)
                .is_none_or(|old| export::plain(old) != export::plain(&value));
            self.graph.set_host_var(host, name, value);
        }
        for group in groups {
            changed |= self.add_to_group(host, group, &[])?;
        }
        Ok((host, changed))
    }

    /// The `group_by` task. Says whether anything changed.
    pub fn add_to_group(
        &mut self,
        host: HostId,
        group: &str,
        parents: &[String],
    ) -> Result<bool, Diagnostic> {
        let known = self.graph.group_count();
        let group = self.graph.add_group(group)?;
        let mut reshaped = self.graph.group_count() > known;
        for parent in parents {
            let parent = self.graph.add_group(parent)?;
            reshaped |= self.graph.adopt(parent, group)?;
        }
        if reshaped {
            self.graph.settle();
        }
        let changed = self.graph.join(host, group) || reshaped;
        if changed {
            self.groups.take();
        }
        Ok(changed)
    }
}
