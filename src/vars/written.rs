//! What tasks have written on one host.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::schedule::Place;
use crate::template::Var;

/// The three layers that tasks write to, lowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// `ansible_facts` from a module.
    Fact,
    /// `include_vars`.
    Included,
    /// `set_fact` and `register`.
    Set,
}

/// Variables that an undetermined task might have written, whose names are not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnknownVars {
    #[default]
    None,
    Facts,
    Any,
}

#[derive(Clone)]
pub(super) struct Version {
    pub level: Level,
    /// Absent once every later task may see it.
    pub at: Option<Rc<Place>>,
    /// Absent if the task that wrote it was undetermined.
    pub value: Option<Var>,
}

#[derive(Clone, Default)]
pub struct TaskVars {
    /// Each name's versions, in order of level and then of place.
    names: HashMap<Arc<str>, Vec<Version>>,
    pub unknown_vars: UnknownVars,
    pub gathered: bool,
}

impl TaskVars {
    /// `None` marks the name as undetermined.
    pub fn set(&mut self, level: Level, name: Arc<str>, value: Option<Var>) {
        self.insert(
            name,
            Version {
                level,
                at: None,
                value,
            },
        );
    }

    /// Takes over what a task wrote. With a place, only what is ordered after that place sees it.
    pub fn merge_from(&mut self, task: &Self, at: Option<&Rc<Place>>) {
        for (name, versions) in &task.names {
            for version in versions {
                self.insert(
                    name.clone(),
                    Version {
                        at: at.cloned(),
                        ..version.clone()
                    },
                );
            }
        }
        self.unknown_vars = self.unknown_vars.max(task.unknown_vars);
        self.gathered |= task.gathered;
    }

    fn insert(&mut self, name: Arc<str>, new: Version) {
        let versions = self
            .names
            .entry(name)
            .or_insert_with(|| Vec::with_capacity(1));
        match versions.binary_search_by(|old| (old.level, &old.at).cmp(&(new.level, &new.at))) {
            Ok(same) => versions[same] = new,
            Err(index) => versions.insert(index, new),
        }
    }

    /// Drops the versions that no task can see any more. Those whose place `is_past` are visible from everywhere.
    pub fn forget(&mut self, is_past: &dyn Fn(&Place) -> bool) {
        for versions in self.names.values_mut() {
            forget(versions, is_past);
        }
    }

    /// As [`TaskVars::forget`], for the names that `task` wrote.
    pub fn forget_replaced(&mut self, task: &Self, is_past: &dyn Fn(&Place) -> bool) {
        for name in task.names.keys() {
            if let Some(versions) = self
                .names
                .get_mut(name)
                .filter(|versions| versions.len() > 1)
            {
                forget(versions, is_past);
            }
        }
    }

    pub fn clear_facts(&mut self) {
        self.names.retain(|_, versions| {
            versions.retain(|version| version.level != Level::Fact);
            !versions.is_empty()
        });
        self.gathered = false;
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub fn has_facts(&self) -> bool {
        self.names
            .values()
            .flatten()
            .any(|version| version.level == Level::Fact)
    }

    pub(super) fn versions(&self, name: &str) -> &[Version] {
        self.names.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &[Version])> {
        self.names
            .iter()
            .map(|(name, versions)| (name, versions.as_slice()))
    }
}

fn forget(versions: &mut Vec<Version>, is_past: &dyn Fn(&Place) -> bool) {
    for version in versions.iter_mut() {
        version.at.take_if(|at| is_past(at));
    }
    versions.dedup_by(|later, earlier| {
        let replaces = later.level == earlier.level && later.at.is_none();
        if replaces {
            std::mem::swap(later, earlier);
        }
        replaces
    });
}
