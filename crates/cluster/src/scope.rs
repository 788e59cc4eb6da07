//! The parts of a cluster that a read depends on and that an effect changes.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound;

use percent_encoding::percent_decode_str;
use pvbook_pve::Vmid;

const CONFIGS: &str = "configs";
const NAMES: &str = "names";
const POWER: &str = "power";
const SNAPSHOTS: &str = "snapshots";
const DISKS: &str = "disks";
const MEMBERSHIPS: &str = "memberships";
const FIREWALLS: &str = "firewalls";
const REFERENCES: &str = "references";
const FILES: &str = "files";
const OBJECTS: &str = "objects";

/// A branch of the tree of all that a cluster holds. Two scopes overlap if one contains the other, so an effect on
/// one volume reaches a read of that volume and a listing of its storage alike.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(Vec<String>);

impl Scope {
    fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        Self(segments.into_iter().map(str::to_owned).collect())
    }

    fn per_guest(branch: &str, vmid: Option<Vmid>) -> Self {
        match vmid {
            Some(vmid) => Self::new([branch, vmid.to_string().as_str()]),
            None => Self::new([branch]),
        }
    }

    pub fn everything() -> Self {
        Self(Vec::new())
    }

    /// Whether a guest exists, where it is, and its settings. Here and below, `None` means every guest.
    pub fn config(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(CONFIGS, vmid.into())
    }

    pub fn power(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(POWER, vmid.into())
    }

    pub fn snapshots(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(SNAPSHOTS, vmid.into())
    }

    /// The volumes that a guest owns, on any storage.
    pub fn disks(owner: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(DISKS, owner.into())
    }

    /// Which pool a guest is in.
    pub fn membership(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(MEMBERSHIPS, vmid.into())
    }

    /// A guest's own rules, aliases, IP sets and options.
    pub fn firewall(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(FIREWALLS, vmid.into())
    }

    /// A guest's place in HA rules, backup jobs and replication jobs, which it loses when it goes.
    pub fn references(vmid: impl Into<Option<Vmid>>) -> Self {
        Self::per_guest(REFERENCES, vmid.into())
    }

    /// Which guests bear a name. `None` means any name.
    pub fn guest_name(name: Option<&str>) -> Self {
        Self::new([NAMES].into_iter().chain(name))
    }

    /// The files of every storage: ISOs, container templates, imports, snippets and backups.
    pub fn all_files() -> Self {
        Self::new([FILES])
    }

    /// The files of one content type. [`Scope::child`] narrows it to a storage, and then to a file.
    pub fn files(content: &str) -> Self {
        Self::new([FILES, content])
    }

    /// The objects at and below an API path that is the same on every node, such as `/pools` or `/access/users`.
    pub fn objects(path: &str) -> Self {
        Self::new([OBJECTS]).below(path)
    }

    /// Narrows the scope by each segment of an API path.
    pub(crate) fn below(mut self, path: &str) -> Self {
        for segment in path.split('/').filter(|segment| !segment.is_empty()) {
            self = self.child(&percent_decode_str(segment).decode_utf8_lossy());
        }
        self
    }

    /// The guest, if this is the scope of one guest's config.
    pub(crate) fn guest_of_config(&self) -> Option<Vmid> {
        match self.0.as_slice() {
            [branch, vmid, ..] if branch == CONFIGS => vmid.parse().ok(),
            _ => None,
        }
    }

    /// Whether `other` is this scope, or lies within it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub fn child(mut self, segment: &str) -> Self {
        self.0.push(segment.to_owned());
        self
    }

    /// All that is stored with a guest, and goes when it is destroyed.
    pub fn whole_guest(vmid: impl Into<Option<Vmid>>) -> Vec<Self> {
        let vmid = vmid.into();
        let branches = [CONFIGS, POWER, SNAPSHOTS, DISKS, MEMBERSHIPS, FIREWALLS];
        let mut scopes = Vec::from(branches.map(|branch| Self::per_guest(branch, vmid)));
        if vmid.is_none() {
            scopes.push(Self::guest_name(None));
        }
        scopes
    }
}

impl Borrow<[String]> for Scope {
    fn borrow(&self) -> &[String] {
        &self.0
    }
}

/// Values by scope, which are looked up by overlap.
pub(crate) struct ScopeMap<T>(BTreeMap<Scope, T>);

impl<T> Default for ScopeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ScopeMap<T> {
    pub fn insert(&mut self, scope: Scope, value: T) {
        self.0.insert(scope, value);
    }

    pub fn entry(&mut self, scope: Scope) -> &mut T
    where
        T: Default,
    {
        self.0.entry(scope).or_default()
    }

    pub fn overlapping<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = (&'a Scope, &'a T)> {
        let segments = scope.0.as_slice();
        let wider =
            (0..segments.len()).filter_map(|depth| self.0.get_key_value(&segments[..depth]));
        let within = self
            .0
            .range::<[String], _>((Bound::Included(segments), Bound::Unbounded))
            .take_while(move |(other, _)| other.0.starts_with(segments));
        wider.chain(within)
    }

    pub fn remove_overlapping(&mut self, scope: &Scope) -> Vec<T> {
        let keys: Vec<Scope> = self
            .overlapping(scope)
            .map(|(key, _)| key.clone())
            .collect();
        keys.iter().filter_map(|key| self.0.remove(key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_overlap_when_one_contains_the_other() {
        let mut map = ScopeMap::default();
        for path in ["/access", "/access/users/a", "/access/users2", "/pools"] {
            map.insert(Scope::objects(path), path);
        }
        let met = |scope: Scope| -> Vec<&str> {
            map.overlapping(&scope).map(|(_, path)| *path).collect()
        };
        assert_eq!(
            met(Scope::objects("/access/users")),
            ["/access", "/access/users/a"]
        );
        assert_eq!(met(Scope::objects("/pools/web")), ["/pools"]);
        assert_eq!(met(Scope::everything()).len(), 4);
        assert!(met(Scope::all_files()).is_empty());
    }
}
