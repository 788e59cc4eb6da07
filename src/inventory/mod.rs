//! The hosts, their groups and their inventory variables, from files, programs and live clusters.
//!
//! Variables are handed out unrendered, as shared layers in Ansible's order of precedence. Where Ansible
//! would warn and go on with part of an inventory, loading fails: a pattern means something else there.

mod changes;
mod constructed;
pub mod export;
mod fleets;
mod graph;
mod layers;
pub mod listing;
mod live;
mod names;
mod pattern;
mod plugin;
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
use crate::template::Value;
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
    /// What tasks have added, to be added again after a refresh.
    additions: Vec<changes::Addition>,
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
        inventory.graph.finish_groups();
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
        match self.graph.host(name) {
            None if names::is_local(name) => Some(self.localhost()),
            found => found,
        }
    }

    /// The inventory's own entry for the local machine, or else the implicit one.
    pub fn localhost(&self) -> HostId {
        names::LOCAL
            .iter()
            .filter_map(|name| self.graph.host(name))
            .min()
            .unwrap_or(graph::IMPLICIT)
    }

    pub fn is_implicit(&self, host: HostId) -> bool {
        host == graph::IMPLICIT
    }
}
