//! What the search for orphans has to know of the inventory, beyond its hosts.

use super::graph::ALL;
use super::{HostId, Inventory, layers, names};
use crate::source::Diagnostic;
use crate::template::Vars;

impl Inventory {
    /// Whether a source lists a host of this name, other than the local machine. `add_host` is no source.
    pub fn is_lasting_host(&self, name: &str) -> bool {
        let is_listed = |host: HostId| self.graph[host].source.is_some();
        !names::is_local(name) && self.graph.host(name).is_some_and(is_listed)
    }

    /// Whether a source was left out, so that hosts may be missing.
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// For each group that has no hosts and sets `variable`, the variables that a host in it would have.
    pub fn vars_of_empty_groups(&self, variable: &str) -> Result<Vec<Vars>, Diagnostic> {
        let mut found = Vec::new();
        for id in self.graph.group_ids() {
            let group = &self.graph[id];
            let is_empty = match id {
                ALL => self.hosts().is_empty(),
                _ => self.graph.members(id).is_empty(),
            };
            if !is_empty {
                continue;
            }
            let mut is_set = group.vars.contains_key(variable);
            for dir in self.source_dirs.iter().chain(&self.playbook_dir) {
                let files = dir.groups.vars(&group.name)?;
                is_set |= files.iter().any(|vars| vars.contains_key(variable));
            }
            if is_set {
                let mut with_member = self.clone();
                let groups = [group.name.to_string()];
                let (member, _) = with_member.add_host("any-host", &groups, Vars::new())?;
                found.push(layers::flatten(&with_member.layers(member)?));
            }
        }
        Ok(found)
    }
}
