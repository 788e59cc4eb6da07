//! What a running playbook does to the inventory: `add_host`, `group_by` and `meta: refresh_inventory`.

use std::sync::Arc;

use super::{HostId, Inventory, export, graph, layers, names};
use crate::source::Diagnostic;
use crate::template::{Var, Vars};

#[derive(Clone)]
pub(super) enum Addition {
    Host {
        name: String,
        groups: Vec<String>,
        vars: Vars,
    },
    Membership {
        host: HostId,
        group: String,
        parents: Vec<String>,
    },
}

impl Inventory {
    /// The `add_host` task. `name` may end in `:PORT`. Also says whether anything changed.
    pub fn add_host(
        &mut self,
        name: &str,
        groups: &[String],
        vars: Vars,
    ) -> Result<(HostId, bool), Diagnostic> {
        let (bare, port) = names::split_port(name.trim());
        let mut changed = self.graph.host(bare).is_none();
        let host = self.graph.add_host(bare, None)?;
        if changed {
            self.graph.join(host, graph::ALL);
            self.groups.take();
        }
        let port = port.map(|port| ("ansible_ssh_port".into(), Var::Data(port.into())));
        for (name, value) in vars.clone().into_iter().chain(port) {
            changed |= self.graph[host]
                .vars
                .get(&name)
                .is_none_or(|old| export::plain(old) != export::plain(&value));
            self.graph.set_host_var(host, name, value);
        }
        for group in groups {
            changed |= self.join(host, group, &[])?;
        }
        self.additions.push(Addition::Host {
            name: name.to_owned(),
            groups: groups.to_vec(),
            vars,
        });
        Ok((host, changed))
    }

    /// The `group_by` task. Says whether anything changed.
    pub fn add_to_group(
        &mut self,
        host: HostId,
        group: &str,
        parents: &[String],
    ) -> Result<bool, Diagnostic> {
        let changed = self.join(host, group, parents)?;
        self.additions.push(Addition::Membership {
            host,
            group: group.to_owned(),
            parents: parents.to_vec(),
        });
        Ok(changed)
    }

    fn join(&mut self, host: HostId, group: &str, parents: &[String]) -> Result<bool, Diagnostic> {
        let known = self.graph.group_count();
        let group = self.graph.add_group(group)?;
        let mut reshaped = self.graph.group_count() > known;
        for parent in parents {
            let parent = self.graph.add_group(parent)?;
            reshaped |= self.graph.add_child(parent, group)?;
        }
        if reshaped {
            self.graph.finish_groups();
        }
        let changed = self.graph.join(host, group) || reshaped;
        if changed {
            self.groups.take();
        }
        Ok(changed)
    }

    /// Takes the hosts, groups and variables of a newly loaded inventory. Every [`HostId`] keeps its name, and
    /// the limit, the playbook's variable files and what tasks have added all stay.
    pub fn refresh(&mut self, fresh: Self) -> Result<(), Diagnostic> {
        // A host that has gone may still be in a play, and must not lose how it is reached.
        let gone: Vec<_> = self
            .graph
            .host_ids()
            .filter(|host| fresh.graph.host(self.name(*host)).is_none())
            .collect();
        for host in gone {
            if let Ok(layers) = self.layers(host) {
                self.graph.host_mut(host).vars = Arc::new(layers::flatten(&layers));
            }
        }
        self.graph.replace(fresh.graph)?;
        self.source_dirs = fresh.source_dirs;
        self.partial = fresh.partial;
        self.groups.take();
        if let Some(dir) = self.playbook_dir.take() {
            self.set_playbook_dir(&dir.path)?;
        }
        for addition in std::mem::take(&mut self.additions) {
            match addition {
                Addition::Host { name, groups, vars } => {
                    self.add_host(&name, &groups, vars)?;
                }
                Addition::Membership {
                    host,
                    group,
                    parents,
                } => {
                    if self.find(self.name(host)) == Some(host) {
                        self.add_to_group(host, &group, &parents)?;
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(hosts: &[&str]) -> Inventory {
        let mut inventory = Inventory::default();
        for host in hosts {
            inventory
                .add_host(host, &["web".into()], Vars::new())
                .unwrap();
        }
        inventory.additions.clear();
        inventory
    }

    #[test]
    fn a_refresh_keeps_ids_and_what_tasks_added() {
        let mut inventory = loaded(&["a", "b"]);
        let a = inventory.find("a").unwrap();
        let b = inventory.find("b").unwrap();
        let (added, _) = inventory.add_host("added", &[], Vars::new()).unwrap();
        for host in [a, b] {
            inventory.add_to_group(host, "picked", &[]).unwrap();
        }
        inventory.refresh(loaded(&["c", "b"])).unwrap();
        assert_eq!(
            inventory.select("web").unwrap(),
            [inventory.find("c").unwrap(), b]
        );
        assert_eq!(inventory.select("picked,added").unwrap(), [b, added]);
        assert_eq!(
            (
                inventory.find("a"),
                &**inventory.name(a),
                inventory.hosts().len()
            ),
            (None, "a", 3)
        );
        inventory.refresh(loaded(&["a"])).unwrap();
        assert_eq!(inventory.find("a"), Some(a));
    }
}
