//! The variables that the engine defines.

use std::path::Path;
use std::sync::Arc;

use super::{PlayVars, View};
use crate::inventory::{self, HostId};
use crate::playbook::Role;
use crate::template::{Value, Var};

const OF_PLAY: [&str; 10] = [
    "ansible_dependent_role_names",
    "ansible_play_batch",
    "ansible_play_hosts",
    "ansible_play_hosts_all",
    "ansible_play_name",
    "ansible_play_role_names",
    "ansible_role_names",
    "ansible_search_path",
    "play_hosts",
    "role_names",
];

fn path(path: &Path) -> Value {
    Value::from(path.to_string_lossy().into_owned())
}

fn list(items: impl Iterator<Item = Value>) -> Value {
    Value::from(items.collect::<Vec<_>>())
}

impl View {
    pub(super) fn magic(&self, name: &str) -> Option<Value> {
        match name {
            "playbook_dir" => self.run.playbook_dir.borrow().as_deref().map(path),
            _ if inventory::MAGIC.contains(&name) => {
                let inventory = self.run.inventory.borrow();
                match self.host {
                    Some(host) => inventory.magic(host, name),
                    None if name == "groups" => inventory.magic(inventory.localhost(), name),
                    None => None,
                }
            }
            _ if OF_PLAY.contains(&name) => {
                self.play.as_ref().and_then(|play| self.of_play(play, name))
            }
            _ if Role::VARIABLES.contains(&name) => {
                self.role().and_then(|role| role.variable(name))
            }
            _ => match self.run.settings.get(name) {
                Some(Var::Data(value)) => Some(value.clone()),
                _ => None,
            },
        }
    }

    pub(super) fn magic_names(&self) -> impl Iterator<Item = Arc<str>> {
        let fixed = inventory::MAGIC
            .into_iter()
            .chain(OF_PLAY)
            .chain(Role::VARIABLES)
            .chain(["ansible_facts", "playbook_dir"]);
        let defined = fixed.filter(|name| {
            self.magic(name).is_some() || (*name == "ansible_facts" && self.host.is_some())
        });
        defined
            .map(Arc::from)
            .chain(self.run.settings.keys().cloned())
    }

    /// What a task sees of a connection variable that nothing defines.
    pub(super) fn connection_default(&self, name: &str) -> Option<Var> {
        let context = self.context.as_ref()?;
        let host = self.host?;
        let keyword = match name {
            "ansible_user" | "ansible_ssh_user" => &context.remote_user,
            "ansible_port" | "ansible_ssh_port" => &context.port,
            "ansible_connection" => &context.connection,
            _ => &None,
        };
        let set = keyword
            .clone()
            .map(Var::Raw)
            .or_else(|| self.run.fallback.get(name).cloned());
        set.or_else(|| match name {
            "ansible_host" if self.unknown_vars() == super::UnknownVars::None => {
                Some(Var::Data(self.run.name(host).into()))
            }
            "ansible_connection" => Some(Var::Data("ssh".into())),
            _ => None,
        })
    }

    fn of_play(&self, play: &PlayVars, name: &str) -> Option<Value> {
        let roles = |wanted: fn(&Role) -> bool| {
            list(
                play.roles
                    .borrow()
                    .iter()
                    .filter(|role| wanted(role))
                    .map(|role| role.name.clone().into()),
            )
        };
        Some(match name {
            "ansible_play_name" => play.name.borrow().as_str().into(),
            "ansible_play_hosts_all" => play
                .all_names
                .borrow_mut()
                .get_or_insert_with(|| self.names_of(&play.hosts.borrow(), |_| true))
                .clone(),
            "ansible_play_hosts" => self.remaining(play, false),
            "ansible_play_batch" | "play_hosts" => self.remaining(play, true),
            "ansible_role_names" => roles(|_| true),
            "ansible_dependent_role_names" => roles(|role| !role.parents.is_empty()),
            "ansible_search_path" => list(
                self.context
                    .as_ref()?
                    .search_path
                    .iter()
                    .map(|folder| path(folder)),
            ),
            _ => roles(|role| role.parents.is_empty()),
        })
    }

    fn names_of(&self, hosts: &[HostId], keep: impl Fn(HostId) -> bool) -> Value {
        list(
            hosts
                .iter()
                .filter(|host| keep(**host))
                .map(|host| self.run.name(*host).into()),
        )
    }

    /// The hosts of the play, or of the batch, that are still in it. One list serves all until one leaves.
    fn remaining(&self, play: &PlayVars, of_batch: bool) -> Value {
        let all = play.hosts.borrow();
        let gone = play.gone.borrow();
        let Some(batch) = self.viewpoint.as_ref().map(|viewpoint| &viewpoint.batch) else {
            return self.names_of(&all, |host| !gone.contains(&host));
        };
        let departures = batch.schedule.borrow().departures();
        let cached = &mut batch.lists.borrow_mut()[usize::from(of_batch)];
        cached.take_if(|(made_at, _)| *made_at != departures);
        let hosts = if of_batch { &batch.hosts } else { &*all };
        let make = || {
            (
                departures,
                self.names_of(hosts, |host| !gone.contains(&host) && !batch.has_lost(host)),
            )
        };
        cached.get_or_insert_with(make).1.clone()
    }
}
