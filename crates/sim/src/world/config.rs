//! A guest's configuration: keys and their text.

use std::collections::{BTreeMap, btree_map};

use serde::{Deserialize, Serialize};

use super::property::{self, Drive};

/// Keys and values as the configuration file holds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Sets a key and returns what it held.
    pub fn set(&mut self, key: &str, value: impl Into<String>) -> Option<String> {
        self.0.insert(key.to_owned(), value.into())
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every key and value, sorted by key.
    pub fn iter(&self) -> btree_map::Iter<'_, String, String> {
        self.0.iter()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.0.retain(|key, value| keep(key, value));
    }

    /// Whether a boolean is set and true, in any of the spellings that a property string allows.
    pub(crate) fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(property::parse_bool) == Some(true)
    }

    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// The attached drives, sorted by slot.
    pub(crate) fn drives(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.iter()
            .filter(|(key, _)| property::is_drive(key))
            .map(|(key, text)| (key.as_str(), Drive::parse(text)))
    }

    /// A VM's drives, or a container's mounts other than those of a host path.
    pub(crate) fn disks(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.volumes().filter(|(key, drive)| {
            property::is_drive(key) || (property::is_mount(key) && !drive.file.starts_with('/'))
        })
    }

    /// Everything that can name a volume: drives, unused disks and a container's mounts.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.iter()
            .filter(|(key, _)| {
                property::is_drive(key) || key.starts_with("unused") || property::is_mount(key)
            })
            .map(|(key, text)| (key.as_str(), Drive::parse(text)))
    }

    pub(crate) fn cloudinit_drive(&self) -> Option<(&str, Drive)> {
        self.drives().find(|(_, drive)| drive.is_cloudinit())
    }

    pub(crate) fn is_windows(&self) -> bool {
        self.get("ostype")
            .is_some_and(|ostype| ostype.starts_with('w'))
    }

    pub(crate) fn memory_mib(&self) -> u64 {
        self.get("memory")
            .and_then(|text| property::parse(text, "current").number("current"))
            .unwrap_or(512)
    }

    pub(crate) fn boot_order(&self) -> Vec<String> {
        let boot = property::parse(self.get("boot").unwrap_or_default(), "legacy");
        property::split_list(boot.get("order").unwrap_or_default())
            .map(String::from)
            .collect()
    }
}

impl<'a> IntoIterator for &'a Config {
    type Item = (&'a String, &'a String);
    type IntoIter = btree_map::Iter<'a, String, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Config {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}
