//! Whether the user wrote the id of a task's guest, or the live inventory may have supplied it.
//!
//! Facts, results and `hostvars` do not say where their values came from. So an id that the live inventory lists counts
//! as written only if it is found in the task, or in a variable or loop that the task's argument leads to.

use std::collections::HashSet;
use std::sync::Arc;

use pvbook_pve::Vmid;

use crate::playbook::{Action, Task};
use crate::vars::View;
use crate::yaml::Node;

/// The arguments that name a task's guest, as they are written.
#[derive(Clone, Default)]
pub struct GuestArguments {
    vmid: Option<Node>,
    /// Only for community.proxmox's modules, where a name without a `vmid` selects the guest.
    name: Option<Node>,
    /// The loop's variable and its items.
    looping: Option<(Arc<str>, Node)>,
    /// The guest's name is no template, so it is the same on every host.
    pub has_fixed_name: bool,
}

impl GuestArguments {
    pub fn of(task: &Task) -> Self {
        let Action::Module(spec, args) = &task.action else {
            return Self::default();
        };
        let vmid = args.named.get("vmid").or(args.spread.last()).cloned();
        let goes_by_name = vmid.is_none() && spec.collections.contains(&"community.proxmox");
        let name = args.named.get("hostname").or(args.named.get("name"));
        let looping = task
            .looping
            .as_ref()
            .map(|looping| (looping.var.clone(), looping.items.clone()));
        Self {
            vmid,
            name: name.filter(|_| goes_by_name).cloned(),
            looping,
            has_fixed_name: name.is_some_and(Node::is_literal),
        }
    }

    pub fn is_live_vmid(&self, view: &View, vmid: Vmid) -> bool {
        let id = vmid.to_string();
        if self
            .vmid
            .as_ref()
            .is_some_and(|argument| self.search(view, &id).in_node(argument))
        {
            return false;
        }
        let listed_as = view.run.inventory.borrow().live_hosts(vmid);
        if listed_as.is_empty() || self.search(view, &id).in_variable("pve_vmid") {
            return false;
        }
        for host in listed_as {
            let name = view.run.inventory.borrow().name(host).to_string();
            let is_named = self
                .name
                .as_ref()
                .is_some_and(|argument| self.search(view, &name).in_node(argument));
            let own_view = View::new(&view.run, None, Some(host));
            if !is_named && !self.search(&own_view, &id).in_variable("pve_vmid") {
                return true;
            }
        }
        false
    }

    fn search<'a>(&'a self, view: &'a View, wanted: &'a str) -> Search<'a> {
        Search {
            view,
            looping: self.looping.as_ref(),
            wanted,
            visited: HashSet::new(),
        }
    }
}

/// The search for one value in what the user wrote.
struct Search<'a> {
    view: &'a View,
    looping: Option<&'a (Arc<str>, Node)>,
    wanted: &'a str,
    visited: HashSet<String>,
}

impl Search<'_> {
    fn in_node(&mut self, node: &Node) -> bool {
        if let Some(items) = node.as_seq() {
            return items.iter().any(|item| self.in_node(item));
        }
        if let Some(map) = node.as_map() {
            return map
                .iter()
                .any(|(key, value)| self.in_node(key) || self.in_node(value));
        }
        let number = node.as_int().map(|number| number.to_string());
        let text = number.as_deref().or(node.as_str()).unwrap_or_default();
        if node.is_literal() {
            return text.trim() == self.wanted;
        }
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| word == self.wanted || self.in_variable(word))
    }

    fn in_variable(&mut self, name: &str) -> bool {
        if !self.visited.insert(name.to_owned()) {
            return false;
        }
        match self.looping {
            Some((variable, items)) if **variable == *name => self.in_node(items),
            _ => self
                .view
                .as_written(name)
                .is_some_and(|node| self.in_node(&node)),
        }
    }
}
