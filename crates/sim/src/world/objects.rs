//! The cluster's other configuration files: HA, firewall, SDN, jobs, and what else has no type of its own here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::property::split_list;
use super::{Config, Guest, World};

/// The sections of one file, by id.
pub(crate) type Entries = BTreeMap<String, Config>;

/// The file of replication jobs.
pub(crate) const REPLICATION: &str = "replication";

/// A replication job's id is `VMID-NUMBER`.
pub(crate) fn guest_of_job(id: &str) -> Option<u32> {
    id.split_once('-')?.0.parse().ok()
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    pub files: BTreeMap<String, Entries>,
    /// Firewall rules and IP sets, which are ordered.
    pub lists: BTreeMap<String, Vec<Config>>,
}

impl Objects {
    pub fn entries(&self, file: &str) -> impl Iterator<Item = (&String, &Config)> {
        self.files.get(file).into_iter().flatten()
    }

    pub fn get(&self, file: &str, id: &str) -> Option<&Config> {
        self.files.get(file)?.get(id)
    }

    pub fn file(&mut self, file: &str) -> &mut Entries {
        self.files.entry(file.to_owned()).or_default()
    }

    /// The zone of a vnet that `node` has brought up.
    pub fn zone_on(&self, node: &str, vnet: &str) -> Option<&str> {
        self.get("sdn/bridges", node)?.get(vnet)
    }

    /// Takes a resource out of HA's rules, and drops those that it leaves empty.
    pub fn purge_from_rules(&mut self, sid: &str) {
        self.file("ha/rules").retain(|_, rule| {
            let listed = split_list(rule.get("resources").unwrap_or_default());
            let rest = listed
                .filter(|other| *other != sid)
                .collect::<Vec<_>>()
                .join(",");
            rule.set("resources", rest.as_str());
            !rest.is_empty()
        });
    }

    /// Takes a guest out of the backup jobs, and drops those that it leaves with no guest to back up
    /// (pve-guest-common, `remove_vmid_from_backup_jobs`).
    pub fn purge_from_backup_jobs(&mut self, vmid: u32) {
        let vmid = vmid.to_string();
        self.file("jobs").retain(|_, job| {
            for key in ["vmid", "exclude"] {
                let Some(listed) = job.get(key) else { continue };
                let rest: Vec<&str> = split_list(listed).filter(|id| *id != vmid).collect();
                let rest = rest.join(",");
                if !rest.is_empty() {
                    job.set(key, rest.as_str());
                } else if key == "vmid" {
                    return false;
                } else {
                    job.remove(key);
                }
            }
            true
        });
    }

    /// The nodes that a guest's replication jobs send to.
    pub fn replication_targets(&self, vmid: u32) -> Vec<&str> {
        self.entries(REPLICATION)
            .filter(|(id, _)| guest_of_job(id) == Some(vmid))
            .filter_map(|(_, job)| job.get("target"))
            .collect()
    }

    /// Turns a guest's `replicated_to` into jobs.
    pub fn add_replication_jobs(&mut self, guest: &mut Guest) {
        for (number, target) in guest.replicated_to.drain(..).enumerate() {
            let job = [
                ("type", "local"),
                ("source", &guest.node),
                ("target", &target),
            ];
            let id = format!("{}-{number}", guest.vmid);
            self.file(REPLICATION).insert(id, Config::from_iter(job));
        }
    }

    /// After a migration, a job that sent to the new node sends to the old one (pve-guest-common,
    /// `switch_replication_job_target`).
    pub fn reverse_replication(&mut self, vmid: u32, from: &str, to: &str) {
        for (id, job) in self.file(REPLICATION) {
            if guest_of_job(id) == Some(vmid) {
                job.set("source", to);
                if job.get("target") == Some(to) {
                    job.set("target", from);
                }
            }
        }
    }

    pub(super) fn forget_guest(&mut self, vmid: u32) {
        self.file(REPLICATION)
            .retain(|id, _| guest_of_job(id) != Some(vmid));
        for sid in [format!("vm:{vmid}"), format!("ct:{vmid}")] {
            self.file("ha/resources").remove(&sid);
            self.purge_from_rules(&sid);
        }
        self.lists.remove(&format!("rules/guest/{vmid}"));
        self.lists
            .retain(|name, _| !name.starts_with(&format!("guest/{vmid}/")));
        self.files
            .retain(|name, _| !format!("{name}/").starts_with(&format!("firewall/guest/{vmid}/")));
    }

    /// Gives a clone its source's firewall.
    pub fn copy_firewall(&mut self, from: u32, to: u32) {
        fn copy<T: Clone>(all: &mut BTreeMap<String, T>, from: u32, to: u32) {
            let (from, to) = (format!("guest/{from}"), format!("guest/{to}"));
            let own = all
                .iter()
                .filter(|(name, _)| format!("{name}/").contains(&format!("{from}/")));
            let copies: Vec<_> = own
                .map(|(name, value)| (name.replacen(&from, &to, 1), value.clone()))
                .collect();
            all.extend(copies);
        }
        copy(&mut self.files, from, to);
        copy(&mut self.lists, from, to);
    }
}

impl World {
    /// All that is configured apart from guests, secrets left out, under names such as `ha/rules/web`.
    pub fn describe_objects(&self) -> BTreeMap<String, String> {
        let line = |config: &Config| {
            config
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut all = BTreeMap::new();
        for (file, entries) in self
            .objects
            .files
            .iter()
            .filter(|(file, _)| *file != "sdn/versions")
        {
            all.extend(
                entries
                    .iter()
                    .map(|(id, config)| (format!("{file}/{id}"), line(config))),
            );
        }
        for (name, list) in &self.objects.lists {
            all.extend(
                list.iter()
                    .enumerate()
                    .map(|(at, config)| (format!("{name}/{at}"), line(config))),
            );
        }
        for (name, pool) in &self.pools {
            let comment = pool.comment.as_deref().unwrap_or_default();
            all.insert(
                format!("pools/{name}"),
                format!("comment={comment} storages={}", pool.storages.join(",")),
            );
        }
        for entry in &self.access.acl {
            let name = format!("acl{} {} {}", entry.path, entry.to, entry.role);
            all.insert(name, format!("propagate={}", u8::from(entry.propagate)));
        }
        all
    }
}
