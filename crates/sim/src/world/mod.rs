//! The cluster's state, and the rules about it that take no time: no clock, lock or socket here.

mod access;
pub(crate) mod cloudinit;
mod config;
mod files;
mod guest;
pub(crate) mod network;
mod nocloud;
pub(crate) mod objects;
pub(crate) mod property;
pub(crate) mod sshd;
mod stats;
mod system_disk;
mod volumes;

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use access::{Access, Caller};
pub use cloudinit::CloudInitImage;
pub use config::Config;
pub use files::Layout;
pub(crate) use files::{Files, split_file_volid};
pub use guest::{Boot, Guest};
pub(crate) use guest::{HaActivity, Process, Snapshot};
pub(crate) use objects::Entries;
pub use volumes::Volume;
pub(crate) use volumes::{NewVolume, disk_number, storage_of, volume_owner};

use crate::error::{Failure, Outcome, die};
use crate::{
    Cluster, Datacenter, Download, Durations, GuestKind, NodeSpec, PoolSpec, StorageSpec, Version,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct World {
    pub version: Version,
    pub name: String,
    pub nodes: IndexMap<String, Node>,
    pub storages: IndexMap<String, StorageSpec>,
    /// Change a guest only through this type's methods, which tell the statistics.
    pub guests: BTreeMap<u32, Guest>,
    pub volumes: BTreeMap<String, Volume>,
    pub pools: BTreeMap<String, PoolSpec>,
    pub access: Access,
    #[serde(default)]
    pub objects: objects::Objects,
    pub datacenter: Datacenter,
    pub durations: Durations,
    pub downloads: BTreeMap<String, Download>,
    pub quorum_lost: bool,
    /// How often this world has been loaded from a state file.
    pub runs: u64,
    leases: BTreeMap<u32, u32>,
    #[serde(skip)]
    pub stats: stats::Stats,
    #[serde(skip)]
    pub random: fastrand::Rng,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Node {
    pub spec: NodeSpec,
    /// The statistics round in which it went down. `None` while it is up, or if that is long ago.
    #[serde(skip)]
    pub down_since: Option<u64>,
}

impl Node {
    pub fn new(spec: NodeSpec) -> Self {
        Self {
            spec,
            down_since: None,
        }
    }
}

impl World {
    pub fn new(cluster: &Cluster, version: Version, access: Access, seed: u64) -> Self {
        Self {
            version,
            name: cluster.name.clone(),
            nodes: IndexMap::new(),
            storages: IndexMap::new(),
            guests: BTreeMap::new(),
            volumes: BTreeMap::new(),
            pools: cluster.pools.clone(),
            access,
            objects: objects::Objects::default(),
            datacenter: cluster.datacenter.clone(),
            durations: cluster.durations,
            downloads: cluster.downloads.clone(),
            quorum_lost: false,
            runs: 0,
            leases: BTreeMap::new(),
            stats: stats::Stats::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn node(&self, name: &str) -> Outcome<&NodeSpec> {
        let node = self.nodes.get(name).map(|node| &node.spec);
        node.ok_or_else(|| Failure::died(format!("no such cluster node '{name}'")))
    }

    pub fn is_online(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.spec.online)
    }

    pub fn is_quorate(&self) -> bool {
        let online = self.nodes.values().filter(|node| node.spec.online).count();
        !self.quorum_lost && online * 2 > self.nodes.len()
    }

    pub fn check_quorum(&self) -> Outcome {
        if self.is_quorate() {
            Ok(())
        } else {
            die("cluster not ready - no quorum?")
        }
    }

    /// Without quorum `/etc/pve` is read-only, and a handler that does not ask first meets only that.
    pub fn check_writable(&self, node: &str, vmid: u32) -> Outcome {
        if self.is_quorate() {
            return Ok(());
        }
        let folder = self
            .guests
            .get(&vmid)
            .map_or(GuestKind::Qemu, |guest| guest.kind)
            .folder();
        die(format!(
            "unable to open file '/etc/pve/nodes/{node}/{folder}/{vmid}.conf.tmp.1402' - Permission denied"
        ))
    }

    /// The VM as `node` sees it: one on another node, or a container, does not exist.
    pub fn vm(&self, node: &str, vmid: u32) -> Outcome<&Guest> {
        self.of_kind(GuestKind::Qemu, node, vmid)
    }

    pub fn of_kind(&self, kind: GuestKind, node: &str, vmid: u32) -> Outcome<&Guest> {
        let found = self
            .guests
            .get(&vmid)
            .filter(|guest| guest.node == node && guest.kind == kind);
        found.ok_or_else(|| {
            let folder = kind.folder();
            Failure::died(format!(
                "Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist"
            ))
        })
    }

    /// Whether the VM runs. A missing one gives another text than [`Self::vm`] does.
    pub fn vm_runs(&self, node: &str, vmid: u32) -> Outcome<bool> {
        let missing = |_| {
            Failure::died(format!(
                "unable to find configuration file for VM {vmid} on node '{node}'"
            ))
        };
        self.vm(node, vmid).map(|vm| vm.running).map_err(missing)
    }

    pub fn guest(&self, vmid: u32) -> Outcome<&Guest> {
        self.guests
            .get(&vmid)
            .ok_or_else(|| Failure::died(format!("no such VMID '{vmid}'")))
    }

    pub fn guest_mut(&mut self, vmid: u32) -> Outcome<&mut Guest> {
        self.stats.touch(vmid);
        self.guests
            .get_mut(&vmid)
            .ok_or_else(|| Failure::died(format!("no such VMID '{vmid}'")))
    }

    pub fn guests_on(&self, node: &str) -> Vec<u32> {
        self.guests
            .values()
            .filter(|guest| guest.node == node)
            .map(|guest| guest.vmid)
            .collect()
    }

    pub fn insert_guest(&mut self, mut guest: Guest) {
        self.objects.add_replication_jobs(&mut guest);
        self.stats.touch(guest.vmid);
        self.guests.insert(guest.vmid, guest);
    }

    /// Removes a guest's configuration, grants and lease, but none of its volumes.
    pub fn remove_guest(&mut self, vmid: u32) {
        self.stats.touch(vmid);
        self.objects.forget_guest(vmid);
        if let Some(lease) = self.guests.remove(&vmid).and_then(|guest| guest.lease) {
            self.leases.remove(&lease);
        }
    }

    /// A NIC as it is stored: `MODEL=MAC` first, with a new MAC if it has none or `renew` is set.
    pub fn nic_with_mac(&mut self, text: &str, renew: bool) -> String {
        let mut nic = property::Nic::parse(text);
        if renew || nic.mac.is_empty() {
            nic.mac = self.new_mac();
        }
        nic.to_string()
    }

    /// A container's NIC as it is stored: its name first, with a type and a MAC.
    pub fn veth_with_mac(&mut self, text: &str, renew: bool) -> String {
        let mut options = property::parse(text, "");
        if renew || !options.has("hwaddr") {
            options.set("hwaddr", self.new_mac());
        }
        options.set("type", "veth");
        for key in ["firewall", "link_down"] {
            if let Some(flag) = options.get(key).and_then(property::parse_bool) {
                options.set(key, u8::from(flag).to_string());
            }
        }
        let name = format!("name={}", options.remove("name").unwrap_or_default());
        options
            .iter()
            .fold(name, |all, (key, value)| format!("{all},{key}={value}"))
    }

    fn new_mac(&mut self) -> String {
        let [a, b, c, d, e, f, ..] = self.random.u64(..).to_le_bytes();
        let [a, b, c] = if self.version >= Version(8, 1) {
            [0xBC, 0x24, 0x11]
        } else {
            [a & 0xFC | 2, b, c]
        };
        format!("{a:02X}:{b:02X}:{c:02X}:{d:02X}:{e:02X}:{f:02X}")
    }

    /// The NIC's bridge, if the node does not have it.
    pub fn missing_bridge(&self, node: &str, nic: &property::Nic) -> Option<String> {
        let (bridge, node) = (nic.options.get("bridge")?, self.node(node).ok()?);
        let is_vnet = self.objects.zone_on(&node.name, bridge).is_some();
        (!is_vnet && !node.bridges.iter().any(|known| known == bridge)).then(|| bridge.to_owned())
    }

    /// Adds the keys that the server gives every new VM.
    pub fn add_identity(&mut self, config: &mut Config) {
        if !config.has("smbios1") {
            config.set(
                "smbios1",
                format!("uuid={}", property::uuid(&mut self.random)),
            );
        }
        if config.get("vmgenid").is_none_or(|id| id == "1") {
            config.set("vmgenid", property::uuid(&mut self.random));
        }
        if !config.has("meta") {
            config.set(
                "meta",
                format!(
                    "creation-qemu={},ctime={}",
                    self.version.qemu(),
                    unix_time()
                ),
            );
        }
    }

    /// Tags as an update stores them.
    pub fn normal_tags(&self, text: &str) -> String {
        let mut tags: Vec<String> = Vec::new();
        for tag in property::split_list(text) {
            let tag = if self.datacenter.tags_keep_case {
                tag.to_owned()
            } else {
                tag.to_lowercase()
            };
            if !tags.contains(&tag) {
                tags.push(tag);
            }
        }
        if !self.datacenter.tags_keep_order {
            tags.sort();
        }
        if tags.is_empty() {
            " ".to_owned()
        } else {
            tags.join(";")
        }
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}
