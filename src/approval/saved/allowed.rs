//! Looks a write up in a saved plan.
//!
//! A write may come from another task or host than in the plan: hosts share work, and after a kill an earlier task may
//! find what a later one has left. So only what the plan holds as a pattern is tied to its task.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use pvbook_converge::{Action, Diff, GuestName, Operation};
use pvbook_pve::Vmid;

use super::file::{self, Text};
use super::pattern::{has_gaps, matches};
use crate::secrets::MASK;

/// The cluster's index, and the guest's id in the plan.
type Place = (usize, Option<Vmid>);

/// Who sends a write, and where to.
pub struct Sender<'a> {
    pub cluster: usize,
    pub host: &'a str,
    pub task: &'a str,
}

/// Values by their place and a text, such as the key of a setting.
struct Index<T> {
    exact: HashMap<(Place, String), Vec<T>>,
    /// By place and task.
    patterns: HashMap<(Place, String), PatternsByHost<T>>,
}

type PatternsByHost<T> = HashMap<String, Vec<(String, T)>>;

impl<T> Index<T> {
    fn new() -> Self {
        Self {
            exact: HashMap::new(),
            patterns: HashMap::new(),
        }
    }

    fn add(&mut self, place: Place, text: String, task: &file::Task, value: T) {
        if has_gaps(&text) {
            let hosts = self.patterns.entry((place, task.task.clone())).or_default();
            let patterns = hosts.entry(task.host.clone()).or_default();
            patterns.push((text, value));
        } else {
            self.exact.entry((place, text)).or_default().push(value);
        }
    }

    fn find(&self, places: &[Place], spellings: &[String], sender: &Sender) -> Vec<&T> {
        let mut found = Vec::new();
        for place in places {
            for text in spellings {
                let values = self.exact.get(&(*place, text.clone()));
                found.extend(values.into_iter().flatten());
            }
            let Some(hosts) = self.patterns.get(&(*place, sender.task.to_owned())) else {
                continue;
            };
            let patterns: Vec<_> = match hosts.get(sender.host) {
                Some(own) => own.iter().collect(),
                None => hosts.values().flatten().collect(),
            };
            for (pattern, value) in patterns {
                if spellings.iter().any(|text| matches(pattern, text)) {
                    found.push(value);
                }
            }
        }
        found
    }
}

struct Transition {
    task: String,
    before: Option<String>,
    after: Option<String>,
}

/// How a changed value compares with the plan.
pub enum Comparison {
    Planned,
    /// The plan does not change this key.
    Unplanned,
    /// Someone has changed the value since.
    Stale {
        planned: Option<String>,
        /// The plan has the sender's own task change it.
        is_own: bool,
    },
    OtherResult {
        planned: Option<String>,
    },
}

pub struct Allowed {
    operations: Index<Action>,
    transitions: Index<Transition>,
    /// Each name that the plan knows a guest by.
    names: HashMap<Place, HashSet<String>>,
    /// By cluster and name, the ids that the plan has chosen for new guests.
    automatic: HashMap<(usize, String), Vec<Vmid>>,
    /// For the ids that those guests have really got, the ids in the plan.
    renumbered: RefCell<HashMap<(usize, Vmid), Vec<Vmid>>>,
}

impl Allowed {
    pub fn new(tasks: &[file::Task]) -> Self {
        let mut allowed = Self {
            operations: Index::new(),
            transitions: Index::new(),
            names: HashMap::new(),
            automatic: HashMap::new(),
            renumbered: RefCell::default(),
        };
        let mut created = HashSet::new();
        for task in tasks {
            for write in &task.writes {
                let place = allowed.add_guest(write.cluster, write.guest.as_ref());
                let mut target = write.target.clone().unwrap_or_default();
                match write.action {
                    Action::CreateGuest => drop(created.insert(place)),
                    // A plan does not know the UUID of a guest that it has only foreseen.
                    Action::DestroyGuest if target.is_empty() && created.contains(&place) => {
                        target = MASK.into();
                    }
                    _ => {}
                }
                allowed.operations.add(place, target, task, write.action);
                if let Some(guest) = write.guest.as_ref().filter(|_| write.automatic_vmid) {
                    let key = (write.cluster, guest.name.clone().unwrap_or_default());
                    allowed.automatic.entry(key).or_default().push(guest.vmid);
                }
            }
            for change in &task.changes {
                let place = allowed.add_guest(change.cluster, change.guest.as_ref());
                let transition = Transition {
                    task: task.task.clone(),
                    before: change.before.as_ref().map(Text::whole),
                    after: change.after.as_ref().map(Text::whole),
                };
                if matches!(change.key.as_str(), "name" | "hostname") {
                    let names = allowed.names.entry(place).or_default();
                    names.extend(transition.after.clone());
                }
                // A run that is killed in the middle of a restart leaves the guest stopped.
                if change.key == "status" && transition.after.as_deref() == Some("restarted") {
                    let rest = Transition {
                        task: task.task.clone(),
                        before: Some("stopped".into()),
                        after: Some("running".into()),
                    };
                    let key = change.key.clone();
                    allowed.transitions.add(place, key, task, rest);
                }
                let key = change.key.clone();
                allowed.transitions.add(place, key, task, transition);
            }
        }
        allowed
    }

    fn add_guest(&mut self, cluster: usize, guest: Option<&file::Guest>) -> Place {
        let place = (cluster, guest.map(|guest| guest.vmid));
        if let Some(name) = guest.and_then(|guest| guest.name.clone()) {
            self.names.entry(place).or_default().insert(name);
        }
        place
    }

    /// A guest with an automatic id is known by its name, as the run may give it another id than the plan did.
    pub fn note_guest(&self, cluster: usize, vmid: Vmid, name: &str) {
        if let Some(planned) = self.automatic.get(&(cluster, name.to_owned())) {
            let mut renumbered = self.renumbered.borrow_mut();
            renumbered.insert((cluster, vmid), planned.clone());
        }
    }

    /// Where the plan may have the guest.
    fn places(&self, cluster: usize, guest: Option<&GuestName>) -> Vec<Place> {
        let Some(guest) = guest else {
            return vec![(cluster, None)];
        };
        let renumbered = self.renumbered.borrow();
        let planned = renumbered.get(&(cluster, guest.vmid));
        let mut places = Vec::new();
        for vmid in planned.into_iter().flatten().chain([&guest.vmid]) {
            let place = (cluster, Some(*vmid));
            let has_name = match (&guest.name, self.names.get(&place)) {
                (Some(name), Some(known)) => known.iter().any(|known| matches(known, name)),
                _ => true,
            };
            if has_name && !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// The text as it is, and with the plan's ids for the renumbered guests that it mentions.
    fn spellings(&self, cluster: usize, text: &str) -> Vec<String> {
        let renumbered = self.renumbered.borrow();
        let mut spellings = vec![text.to_owned()];
        for choose in [<[Vmid]>::first, <[Vmid]>::last] {
            let mut spelling = String::new();
            for piece in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
                let digits = piece.trim_end_matches(|c: char| !c.is_ascii_digit());
                let vmid = digits.parse::<Vmid>().ok();
                match vmid.and_then(|vmid| choose(renumbered.get(&(cluster, vmid))?)) {
                    Some(planned) => spelling += &piece.replacen(digits, &planned.to_string(), 1),
                    None => spelling += piece,
                }
            }
            if !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        spellings
    }

    pub fn holds(&self, operation: &Operation, sender: &Sender) -> bool {
        let places = self.places(sender.cluster, operation.guest.as_ref());
        let target = operation.target.as_deref().unwrap_or_default();
        let targets = self.spellings(sender.cluster, target);
        let actions = self.operations.find(&places, &targets, sender);
        actions.contains(&&operation.action)
    }

    pub fn compare(&self, diff: &Diff, guest: Option<&GuestName>, sender: &Sender) -> Comparison {
        let places = self.places(sender.cluster, guest);
        let keys = self.spellings(sender.cluster, &diff.key);
        let planned = self.transitions.find(&places, &keys, sender);
        let (Some(first), Some(last)) = (planned.first(), planned.last()) else {
            return Comparison::Unplanned;
        };
        let fits = |pattern: &Option<String>, value: &Option<String>| match (pattern, value) {
            (Some(pattern), Some(value)) => {
                let spellings = self.spellings(sender.cluster, value);
                spellings.iter().any(|value| matches(pattern, value))
            }
            (pattern, value) => pattern == value,
        };
        // A value that the plan itself leads to is what a killed run has left.
        let is_known =
            |one: &&Transition| fits(&one.before, &diff.before) || fits(&one.after, &diff.before);
        if !planned.iter().any(is_known) {
            return Comparison::Stale {
                planned: first.before.clone(),
                is_own: planned.iter().any(|one| one.task == sender.task),
            };
        }
        if planned.iter().any(|one| fits(&one.after, &diff.after)) {
            return Comparison::Planned;
        }
        Comparison::OtherResult {
            planned: last.after.clone(),
        }
    }
}
