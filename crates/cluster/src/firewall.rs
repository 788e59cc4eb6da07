//! The firewalls of the cluster, its nodes and its guests.
//!
//! Their rules, aliases, IP sets and options are read as any other [`objects`](crate::objects). This file has what is
//! special about them: a rule is known only by its position, and a guest's firewall comes and goes with the guest.

use std::rc::Rc;

use pvbook_pve::{Version, Vmid};

use crate::objects::{ObjectList, field, scope_of};
use crate::{Effect, Error, Guest, Json, NotModelled, Pve, Result, Scope};

pub const SECURITY_GROUPS: ObjectList = ObjectList::new("/cluster/firewall/groups", "group");
pub const IP_SETS: ObjectList = ObjectList::new("/cluster/firewall/ipset", "name");
pub const ALIASES: ObjectList = ObjectList::new("/cluster/firewall/aliases", "name");

pub const VNET_FIREWALL_SINCE: Version = Version::new(8, 3);

/// PVE makes the IP sets `VNET-all` and so on for each vnet (proxmox-ve-rs, `ipsets` in sdn/config.rs).
pub const VNET_SET_SUFFIXES: [&str; 4] = ["-all", "-gateway", "-no-gateway", "-dhcp"];

/// The lists of a guest's firewall: the path below the guest, the field that tells rows apart, and the name.
const GUEST_LISTS: [(&str, &str, &str); 3] = [
    ("/firewall/rules", "pos", "firewall rules"),
    ("/firewall/ipset", "name", "IP sets"),
    ("/firewall/aliases", "name", "firewall aliases"),
];
const OPTIONS_PART: &str = "firewall options";

/// The names of all parts of a guest's firewall.
pub fn guest_parts() -> Vec<&'static str> {
    let mut parts = Vec::from(GUEST_LISTS.map(|(_, _, part)| part));
    parts.push(OPTIONS_PART);
    parts
}

/// The rules at `path`, in the order in which they are tried.
pub const fn rules_at(path: &str) -> ObjectList<'_> {
    ObjectList::new(path, "pos")
}

#[derive(Debug, Clone)]
pub enum RuleChange {
    /// PVE puts a new rule on top.
    Add(Json),
    Replace {
        position: usize,
        rule: Json,
    },
    /// `to` is the rule's position after the move.
    Move {
        from: usize,
        to: usize,
    },
    Remove {
        position: usize,
    },
}

#[derive(Debug, Clone)]
pub enum FirewallEffect {
    Rule {
        list: String,
        change: RuleChange,
    },
    /// `source` is the API path of a guest.
    Copy {
        source: String,
        vmid: Vmid,
    },
    /// The guest gets the firewall that a backup holds, which the API does not show.
    Restore(Vmid),
}

impl Effect {
    pub fn firewall_rule(list: &str, change: RuleChange) -> Self {
        let list = list.to_owned();
        Self::Firewall(Rc::new(FirewallEffect::Rule { list, change }))
    }

    /// A clone gets its source's whole firewall as it is at that moment, even if it is made from a snapshot
    /// (pve-firewall, `clone_vmfw_conf` in Firewall/Helpers.pm). This goes after the effect that creates the clone.
    pub fn copy_firewall(source: &Guest, vmid: Vmid) -> Self {
        let source = source.path("");
        Self::Firewall(Rc::new(FirewallEffect::Copy { source, vmid }))
    }

    /// This goes after the effect that creates or updates the restored guest.
    pub fn restore_firewall(vmid: Vmid) -> Self {
        Self::Firewall(Rc::new(FirewallEffect::Restore(vmid)))
    }
}

impl FirewallEffect {
    pub(crate) fn scope(&self) -> Scope {
        match self {
            Self::Rule { list, .. } => scope_of(list),
            Self::Copy { vmid, .. } | Self::Restore(vmid) => Scope::firewall(*vmid),
        }
    }

    pub(crate) fn apply(
        &self,
        list: ObjectList<'_>,
        rows: &mut Vec<Json>,
    ) -> Result<(), NotModelled> {
        match self {
            Self::Rule { change, .. } if self.scope() == list.scope() => change.apply(rows),
            // The row of a security group does not show its rules.
            Self::Rule { .. } => Ok(()),
            Self::Copy { .. } | Self::Restore(_) => Err(NotModelled),
        }
    }
}

impl RuleChange {
    fn apply(&self, rules: &mut Vec<Json>) -> Result<(), NotModelled> {
        let count = rules.len();
        match self {
            Self::Add(rule) => rules.insert(0, rule.clone()),
            Self::Replace { position, rule } => {
                *rules.get_mut(*position).ok_or(NotModelled)? = rule.clone();
            }
            Self::Move { from, to } if *from < count && *to < count => {
                let rule = rules.remove(*from);
                rules.insert(*to, rule);
            }
            Self::Remove { position } if *position < count => {
                rules.remove(*position);
            }
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

/// How an effect decides a guest's whole firewall.
pub(crate) enum NewFirewall {
    Empty,
    /// It has what was at this path of another guest's firewall.
    CopyOf(String),
}

impl NewFirewall {
    /// What `effect` puts at `path`, if that is in the firewall of a guest that it makes.
    pub fn at(path: &str, effect: &Effect) -> Option<Self> {
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let ["nodes", _, "qemu" | "lxc", _, "firewall", rest @ ..] = segments.as_slice() else {
            return None;
        };
        if let Effect::CreateGuest(_) = effect {
            return Some(Self::Empty);
        }
        if let Effect::Firewall(effect) = effect
            && let FirewallEffect::Copy { source, .. } = effect.as_ref()
        {
            let rest = rest.join("/");
            return Some(Self::CopyOf(format!("{source}/firewall/{rest}")));
        }
        None
    }
}

impl Pve<'_> {
    /// Whether the guest would by now have the firewall of a backup, which only a run can read.
    pub fn has_restored_firewall(&self, guest: &Guest) -> bool {
        let mut is_restored = false;
        for (_, effect) in self.effects_within(&[Scope::firewall(guest.vmid)]) {
            match effect {
                Effect::CreateGuest(_) => is_restored = false,
                Effect::Firewall(effect) => {
                    is_restored |= matches!(*effect, FirewallEffect::Restore(_))
                }
                _ => {}
            }
        }
        is_restored
    }

    /// The parts of the guest's firewall that hold anything.
    pub async fn firewall_contents(&self, guest: &Guest) -> Result<Vec<&'static str>> {
        let mut parts = Vec::new();
        for (tail, key, part) in GUEST_LISTS {
            let path = guest.path(tail);
            if !self.objects(ObjectList::new(&path, key)).await?.is_empty() {
                parts.push(part);
            }
        }
        let options = self.settings(&guest.path("/firewall/options")).await?;
        if let Json::Object(options) = options
            && options.keys().any(|key| key != "digest")
        {
            parts.push(OPTIONS_PART);
        }
        Ok(parts)
    }

    /// Checks an address of a rule or of an IP set's entry, if it is the name of an IP set (`+NAME`) or of an alias.
    /// PVE refuses one that neither the cluster nor `guest` has (pve-firewall, `verify_rule` in Firewall.pm and
    /// `create_ip` in API2/Firewall/IPSet.pm).
    pub async fn check_firewall_address(&self, address: &str, guest: Option<&Guest>) -> Result<()> {
        let (noun, tail, scoped_name) = match address.strip_prefix('+') {
            Some(name) => ("IP set", "/firewall/ipset", name),
            None => ("alias", "/firewall/aliases", address),
        };
        let name = match scoped_name.split_once('/') {
            Some(("dc" | "guest", name)) => name,
            _ => scoped_name,
        };
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        // The sets that PVE derives from SDN are in no list.
        let may_be_derived = address.starts_with('+')
            && (name.starts_with("guest-ipam-")
                || VNET_SET_SUFFIXES
                    .iter()
                    .any(|suffix| name.ends_with(suffix)));
        if !is_name || may_be_derived {
            return Ok(());
        }
        let mut paths = Vec::from_iter(guest.map(|guest| guest.path(tail)));
        paths.push(format!("/cluster{tail}"));
        for path in paths {
            let rows = match self.objects(ObjectList::new(&path, "name")).await {
                Ok(rows) => rows,
                // A login may use a name that it may not look up.
                Err(error) if error.is_forbidden() => return Ok(()),
                Err(error) => return Err(error),
            };
            if rows
                .iter()
                .any(|row| field(row, "name").eq_ignore_ascii_case(name))
            {
                return Ok(());
            }
        }
        let error = Error::setup(format!("there is no {noun} `{name}`"));
        Err(error.about(address).help("an earlier task can create it"))
    }
}
