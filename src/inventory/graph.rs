//! Hosts, groups and who belongs to what.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Index;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::source::{self, Diagnostic};
use crate::template::{Var, Vars};
use crate::yaml::Node;

const MAX_HOSTS: usize = 250_000;
const MAX_NESTING: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(usize);

impl HostId {
    /// Dense and stable, for tables with a row per host.
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct GroupId(usize);

pub(super) const IMPLICIT: HostId = HostId(0);
pub(super) const ALL: GroupId = GroupId(0);
pub(super) const UNGROUPED: GroupId = GroupId(1);

#[derive(Clone, Default)]
pub(super) struct Host {
    pub name: Arc<str>,
    pub vars: Arc<Vars>,
    /// The file that first named it.
    pub source: Option<Arc<Path>>,
    /// The URL of the cluster whose live inventory listed it.
    pub cluster: Option<Arc<str>>,
    /// Its variable layers, until something that they depend on changes.
    pub layers: OnceCell<Rc<[Arc<Vars>]>>,
    /// A refresh no longer found it. It keeps its id, for tasks that still run on it.
    gone: bool,
    /// The groups that list it, `all` and `ungrouped` aside.
    groups: Vec<GroupId>,
}

#[derive(Clone, Default)]
pub(super) struct Group {
    pub name: Arc<str>,
    pub vars: Arc<Vars>,
    pub children: IndexSet<GroupId>,
    parents: IndexSet<GroupId>,
    hosts: IndexSet<HostId>,
    priority: i128,
    /// The longest way down from `all`.
    depth: usize,
}

#[derive(Clone)]
pub(super) struct Graph {
    hosts: Vec<Host>,
    groups: Vec<Group>,
    host_ids: HashMap<Arc<str>, HostId>,
    group_ids: HashMap<Arc<str>, GroupId>,
}

impl Default for Graph {
    fn default() -> Self {
        let local = Vars::from_iter([("ansible_connection".into(), Var::Data("local".into()))]);
        let implicit = Host {
            name: "localhost".into(),
            vars: local.into(),
            ..Host::default()
        };
        let mut graph = Self {
            hosts: vec![implicit],
            groups: Vec::new(),
            host_ids: HashMap::new(),
            group_ids: HashMap::new(),
        };
        graph.insert_group("all");
        graph.insert_group("ungrouped");
        graph.finish_groups();
        graph
    }
}

impl Index<HostId> for Graph {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id.0]
    }
}

impl Index<GroupId> for Graph {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        &self.groups[id.0]
    }
}

fn check_name(kind: &str, name: &str) -> Result<(), Diagnostic> {
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err(Diagnostic::new(format!(
            "{name:?} cannot be the name of a {kind}"
        )));
    }
    Ok(())
}

impl Graph {
    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn host(&self, name: &str) -> Option<HostId> {
        self.host_ids
            .get(name)
            .copied()
            .filter(|host| !self[*host].gone)
    }

    pub fn group(&self, name: &str) -> Option<GroupId> {
        self.group_ids.get(name).copied()
    }

    /// In the order first named, without the implicit localhost.
    pub fn host_ids(&self) -> impl Iterator<Item = HostId> {
        (1..self.hosts.len())
            .map(HostId)
            .filter(|host| !self[*host].gone)
    }

    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..self.groups.len()).map(GroupId)
    }

    /// Finds or adds a host.
    pub fn add_host(
        &mut self,
        name: &str,
        source: Option<&Arc<Path>>,
    ) -> Result<HostId, Diagnostic> {
        if let Some(id) = self.host_ids.get(name).copied() {
            self.hosts[id.0].gone = false;
            return Ok(id);
        }
        check_name("host", name)?;
        if self.hosts.len() > MAX_HOSTS {
            return Err(Diagnostic::new(format!(
                "the inventory has more than {MAX_HOSTS} hosts, which is the limit"
            )));
        }
        let id = HostId(self.hosts.len());
        let name = Arc::<str>::from(name);
        self.host_ids.insert(Arc::clone(&name), id);
        self.hosts.push(Host {
            name,
            source: source.cloned(),
            ..Host::default()
        });
        Ok(id)
    }

    /// Finds or adds a group.
    pub fn add_group(&mut self, name: &str) -> Result<GroupId, Diagnostic> {
        check_name("group", name)?;
        Ok(self.group(name).unwrap_or_else(|| self.insert_group(name)))
    }

    fn insert_group(&mut self, name: &str) -> GroupId {
        let id = GroupId(self.groups.len());
        let name = Arc::<str>::from(name);
        self.group_ids.insert(Arc::clone(&name), id);
        self.groups.push(Group {
            name,
            priority: 1,
            ..Group::default()
        });
        id
    }

    /// Puts a host in a group. Returns false if it was there already.
    pub fn join(&mut self, host: HostId, group: GroupId) -> bool {
        if !self.groups[group.0].hosts.insert(host) {
            return false;
        }
        if group != ALL && group != UNGROUPED {
            self.host_mut(host).groups.push(group);
        }
        true
    }

    /// Makes one group the child of another. Returns false if it was already.
    pub fn add_child(&mut self, parent: GroupId, child: GroupId) -> Result<bool, Diagnostic> {
        if self[parent].children.contains(&child) {
            return Ok(false);
        }
        let (above, levels_above) = self.walk([parent], |group| &group.parents);
        let (_, levels_below) = self.walk([child], |group| &group.children);
        let refuse = |why: &str| {
            Diagnostic::new(format!(
                "the group `{}` cannot be a child of `{}`",
                self[child].name, self[parent].name
            ))
            .cause(why)
        };
        if child == ALL || above.contains(&child) {
            return Err(refuse("it would contain itself"));
        }
        if levels_above + levels_below > MAX_NESTING {
            return Err(refuse(&format!(
                "groups would nest more than {MAX_NESTING} deep, which is the limit"
            )));
        }
        self.link(parent, child);
        Ok(true)
    }

    fn link(&mut self, parent: GroupId, child: GroupId) {
        self.groups[parent.0].children.insert(child);
        self.groups[child.0].parents.insert(parent);
    }

    /// Changing a host through this drops its cached layers.
    pub fn host_mut(&mut self, host: HostId) -> &mut Host {
        let host = &mut self.hosts[host.0];
        host.layers.take();
        host
    }

    pub fn set_host_var(&mut self, host: HostId, name: Arc<str>, value: Var) {
        Arc::make_mut(&mut self.host_mut(host).vars).insert(name, value);
    }

    /// The hosts of a range share one map until they come to differ.
    pub fn add_host_vars(&mut self, host: HostId, vars: &Arc<Vars>) {
        let own = &mut self.host_mut(host).vars;
        if own.is_empty() {
            *own = Arc::clone(vars);
        } else if !vars.is_empty() {
            Arc::make_mut(own).extend(
                vars.iter()
                    .map(|(name, value)| (Arc::clone(name), value.clone())),
            );
        }
    }

    pub fn set_group_var(
        &mut self,
        group: GroupId,
        name: &str,
        value: Node,
    ) -> Result<(), Diagnostic> {
        let group = &mut self.groups[group.0];
        if name == "ansible_group_priority" {
            let priority = value
                .as_int()
                .or_else(|| value.as_str()?.trim().parse().ok());
            group.priority = priority.ok_or_else(|| value.mismatch(name, "a whole number"))?;
        } else {
            Arc::make_mut(&mut group.vars).insert(name.into(), Var::Raw(value));
        }
        Ok(())
    }

    /// Call this after groups have changed. It makes `all` the parent of each group that has none, and computes the depths.
    pub fn finish_groups(&mut self) {
        for group in self.group_ids().skip(1) {
            if self[group].parents.is_empty() {
                self.link(ALL, group);
            }
        }
        self.compute_depths();
    }

    /// Computes each group's depth. A group without a parent counts as a child of `all` but is not made one, because a
    /// later source may still give it a parent.
    pub fn compute_depths(&mut self) {
        let top = |group: &GroupId| {
            *group != ALL && self[*group].parents.iter().all(|parent| *parent == ALL)
        };
        let mut level = self.group_ids().filter(top).collect::<HashSet<_>>();
        let mut depth = 1;
        while !level.is_empty() {
            for group in &level {
                self.groups[group.0].depth = depth;
            }
            level = level
                .iter()
                .flat_map(|group| &self[*group].children)
                .copied()
                .collect();
            depth += 1;
        }
        self.forget_layers();
    }

    /// Takes over another graph's content, while every host id goes on meaning the same name.
    pub fn replace(&mut self, fresh: Self) -> Result<(), Diagnostic> {
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.groups.clear();
            host.gone = HostId(index) != IMPLICIT;
        }
        let mut ids = vec![IMPLICIT];
        for host in fresh.hosts.into_iter().skip(1) {
            let id = self.add_host(&host.name, None)?;
            self.hosts[id.0] = host;
            ids.push(id);
        }
        self.groups = fresh.groups;
        self.group_ids = fresh.group_ids;
        for group in &mut self.groups {
            group.hosts = group.hosts.iter().map(|host| ids[host.0]).collect();
        }
        self.forget_layers();
        Ok(())
    }

    pub fn forget_layers(&mut self) {
        for host in &mut self.hosts {
            host.layers.take();
        }
    }

    pub fn warn_of_shared_names(&self) {
        for group in self
            .groups
            .iter()
            .filter(|group| self.host(&group.name).is_some())
        {
            source::warn(Diagnostic::new(format!(
                "`{}` is the name of both a host and a group",
                group.name
            )));
        }
    }

    /// The groups reached from `start`, level by level, and the number of levels.
    fn walk(
        &self,
        start: impl IntoIterator<Item = GroupId>,
        next: fn(&Group) -> &IndexSet<GroupId>,
    ) -> (IndexSet<GroupId>, usize) {
        let mut seen: IndexSet<GroupId> = start.into_iter().collect();
        let mut done = 0;
        let mut levels = 0;
        while done < seen.len() {
            let level = done..seen.len();
            done = level.end;
            levels += 1;
            for at in level {
                seen.extend(next(&self[seen[at]]));
            }
        }
        (seen, levels)
    }

    /// The hosts that a group lists itself.
    pub fn direct_members(&self, group: GroupId) -> Vec<HostId> {
        if group == UNGROUPED {
            let listed = &self[group].hosts;
            let others = self.host_ids().filter(|host| !listed.contains(host));
            listed
                .iter()
                .copied()
                .chain(others)
                .filter(|host| self[*host].groups.is_empty())
                .collect()
        } else {
            self[group].hosts.iter().copied().collect()
        }
    }

    /// A group's hosts in Ansible's order: its own, then its children's, level by level.
    pub fn members(&self, group: GroupId) -> Vec<HostId> {
        let (groups, _) = self.walk([group], |group| &group.children);
        let hosts: IndexSet<HostId> = groups
            .into_iter()
            .flat_map(|group| self.direct_members(group))
            .collect();
        hosts
            .into_iter()
            .filter(|host| group != ALL || *host != IMPLICIT)
            .collect()
    }

    /// Every group that a host is in but `all`, from the weakest variables to the strongest.
    pub fn groups_by_precedence(&self, host: HostId) -> Vec<GroupId> {
        let own = &self[host].groups;
        let ungrouped = (own.is_empty() && host != IMPLICIT).then_some(UNGROUPED);
        let (groups, _) = self.walk(own.iter().copied().chain(ungrouped), |group| &group.parents);
        let mut groups: Vec<GroupId> = groups.into_iter().filter(|group| *group != ALL).collect();
        groups.sort_by_key(|group| {
            (
                self[*group].depth,
                self[*group].priority,
                &self[*group].name,
            )
        });
        groups
    }
}
