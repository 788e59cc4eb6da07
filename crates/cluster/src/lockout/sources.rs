//! The addresses that a rule's `source` or `dest` stands for.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use pvbook_pve::flag;

use super::config::{Firewall, NodeAddresses};
use crate::Json;
use crate::objects::{field, wire};

/// PVE lets this set reach the API and SSH, and adds the local network to it (pve-firewall, `compile_ipsets`).
pub(super) const MANAGEMENT: &str = "management";
const LOCAL_NETWORK: &str = "local_network";

/// A part of what a field stands for.
pub(super) enum Block {
    Known {
        range: RangeInclusive<IpAddr>,
        except: Vec<RangeInclusive<IpAddr>>,
    },
    /// Something that cannot be read, by its name.
    Unknown(String),
}

impl Block {
    /// `None` if nobody can tell.
    pub fn contains(&self, address: IpAddr) -> Option<bool> {
        let Self::Known { range, except } = self else {
            return None;
        };
        Some(range.contains(&address) && !except.iter().any(|hole| hole.contains(&address)))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known { range, except } => write!(f, "{range:?} except {except:?}"),
            Self::Unknown(name) => f.write_str(name),
        }
    }
}

/// An address, a network, or `FIRST-LAST`.
fn range(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if let Ok(network) = text.trim().parse::<IpNet>() {
        return Some(network.network()..=network.broadcast());
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

impl Firewall {
    /// PVE skips a rule in which it has found a fault. One that only lacked an alias or a set comes into force with it.
    pub(super) fn skips(&self, rule: &Json) -> bool {
        let is_mended = |key: &str, fault: &Json| {
            let name = field(rule, key).trim().to_lowercase();
            let exists = match name.strip_prefix('+') {
                Some(set) => self.sets.contains_key(set.trim_start_matches("dc/")),
                None => self.aliases.contains_key(name.trim_start_matches("dc/")),
            };
            matches!(key, "source" | "dest") && wire(fault).starts_with("no such") && exists
        };
        let mut faults = rule["errors"].as_object().into_iter().flatten();
        faults.any(|(key, fault)| !is_mended(key, fault))
    }

    /// `text` is a list of addresses, an alias, or `+` and an IP set.
    pub(super) fn blocks(&self, text: &str, node: &NodeAddresses) -> Vec<Block> {
        let text = text.trim().to_lowercase();
        match text.strip_prefix('+') {
            Some(set) => self.blocks_of_set(set.trim_start_matches("dc/"), node),
            None => text.split(',').map(|item| self.block(item)).collect(),
        }
    }

    fn range_of(&self, item: &str) -> Option<RangeInclusive<IpAddr>> {
        let alias = item.trim_start_matches("dc/").to_lowercase();
        range(self.aliases.get(&alias).map_or(item, String::as_str))
    }

    fn block(&self, item: &str) -> Block {
        match self.range_of(item) {
            Some(range) => Block::Known {
                range,
                except: Vec::new(),
            },
            None => Block::Unknown(item.to_owned()),
        }
    }

    /// In a set, the narrowest entry that has an address decides.
    fn blocks_of_set(&self, name: &str, node: &NodeAddresses) -> Vec<Block> {
        let (mut blocks, mut excluded) = (Vec::new(), Vec::new());
        if name == MANAGEMENT {
            blocks.push(match node.local_network() {
                Some(network) if !self.aliases.contains_key(LOCAL_NETWORK) => {
                    self.block(&network.to_string())
                }
                _ => self.block(LOCAL_NETWORK),
            });
        } else if !self.sets.contains_key(name) {
            // The sets that PVE derives from SDN are in no list.
            return vec![Block::Unknown(format!("+{name}"))];
        }
        for entry in self.sets.get(name).into_iter().flatten() {
            let cidr = field(entry, "cidr");
            if flag(&entry["nomatch"]) {
                excluded.extend(self.range_of(&cidr));
            } else {
                blocks.push(self.block(&cidr));
            }
        }
        for block in &mut blocks {
            if let Block::Known { range, except } = block {
                let is_within = |hole: &&RangeInclusive<IpAddr>| {
                    range.contains(hole.start()) && range.contains(hole.end())
                };
                except.extend(excluded.iter().filter(is_within).cloned());
            }
        }
        blocks
    }
}
