//! One guest: its configuration, and what has happened inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::property::{self, Drive};
use super::{CloudInitImage, Config, Files, World, unix_time};
use crate::error::{Outcome, die};
use crate::{Behaviour, ExecResult, GuestKind, HaState};

/// A VM or container as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Guest {
    pub vmid: u32,
    pub kind: GuestKind,
    pub node: String,
    /// The values in effect. Here `cipassword` is the stored hash.
    pub config: Config,
    /// New values that wait for the next start.
    pub pending: Config,
    /// Keys whose removal waits for the next start, each with whether its volume is then destroyed.
    pub pending_delete: BTreeMap<String, bool>,
    pub running: bool,
    pub paused: bool,
    pub pool: Option<String>,
    pub ha: Option<HaState>,
    /// From a cluster file or an older state file. It is emptied once each of these nodes has a replication job.
    pub(crate) replicated_to: Vec<String>,
    /// Every boot so far, oldest first.
    pub boots: Vec<Boot>,
    /// The files on its disk that cloud-init or the guest agent has written.
    pub files: BTreeMap<String, Vec<u8>>,
    pub(crate) behaviour: Behaviour,
    pub(crate) snapshots: BTreeMap<String, Snapshot>,
    /// What cloud-init keys held before they changed under a running VM; `None` if they were unset.
    pub(crate) cloudinit_before: BTreeMap<String, Option<String>>,
    pub(crate) lease: Option<u32>,
    pub(crate) started: u64,
    /// When the current boot began. `None` if that is long ago.
    #[serde(skip)]
    pub(crate) booting_since: Option<Instant>,
    #[serde(skip)]
    pub(crate) processes: BTreeMap<u64, Process>,
    #[serde(skip)]
    pub(crate) ha_activity: Option<HaActivity>,
}

/// The HA manager's state for a guest, when that is neither `started` nor `stopped`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HaActivity {
    /// The manager has yet to see the new resource.
    Queued,
    Stopping,
    Migrating,
    Failed,
}

/// What a guest really received at one boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    /// The cloud-init data that it read. `None` if it has no drive, or cannot see it.
    pub cloud_init: Option<CloudInitImage>,
    /// The instance-id differs from the last one, so cloud-init did its first-boot work.
    pub first_boot: bool,
    /// The configuration that it was started with.
    pub config: Config,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub config: Config,
    pub description: String,
    pub time: u64,
    pub with_memory: bool,
    /// The files on the disk. `None` for a snapshot from before they were known, which leaves them as they are.
    #[serde(default)]
    pub files: Option<BTreeMap<String, Vec<u8>>>,
}

impl Snapshot {
    pub fn of(config: &Config, description: &str, time: u64, with_memory: bool) -> Self {
        let mut config = config.clone();
        config
            .retain(|key, _| !matches!(key, "lock" | "description") && !key.starts_with("unused"));
        Self {
            config,
            description: description.to_owned(),
            time,
            with_memory,
            files: None,
        }
    }
}

/// A command started through the guest agent.
#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub result: ExecResult,
    pub ends: Instant,
}

impl Guest {
    /// Its id as an HA resource.
    pub(crate) fn sid(&self) -> String {
        match self.kind {
            GuestKind::Qemu => format!("vm:{}", self.vmid),
            GuestKind::Lxc => format!("ct:{}", self.vmid),
        }
    }

    pub(crate) fn new(vmid: u32, kind: GuestKind, node: &str, config: Config) -> Self {
        Self {
            vmid,
            kind,
            node: node.to_owned(),
            config,
            ..Self::default()
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.config.get(self.name_key())
    }

    /// The `lock` key.
    pub fn lock(&self) -> Option<&str> {
        self.config.get("lock")
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    /// The cloud-init data that it read at its last boot.
    pub fn received(&self) -> Option<&CloudInitImage> {
        self.boots.last()?.cloud_init.as_ref()
    }

    pub fn snapshot_names(&self) -> Vec<&str> {
        self.snapshots.keys().map(String::as_str).collect()
    }

    pub(crate) fn name_key(&self) -> &'static str {
        if self.kind == GuestKind::Lxc {
            "hostname"
        } else {
            "name"
        }
    }

    /// The name that lists show.
    pub(crate) fn display_name(&self) -> String {
        match (self.name(), self.kind) {
            (Some(name), _) => name.to_owned(),
            (None, GuestKind::Qemu) => format!("VM {}", self.vmid),
            (None, GuestKind::Lxc) => format!("CT{}", self.vmid),
        }
    }

    pub(crate) fn status(&self) -> &'static str {
        if self.running { "running" } else { "stopped" }
    }

    pub(crate) fn uptime(&self) -> u64 {
        if self.running {
            unix_time().saturating_sub(self.started)
        } else {
            0
        }
    }

    pub(crate) fn cpus(&self) -> u64 {
        let count = |key| self.config.number(key).unwrap_or(1);
        self.config
            .number("vcpus")
            .unwrap_or(count("cores").saturating_mul(count("sockets")))
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.config.memory_mib().saturating_mul(1 << 20)
    }

    /// The disks that it may boot from, in their order.
    pub(super) fn boot_disks(&self) -> impl Iterator<Item = Drive> {
        let mut keys = self.config.boot_order();
        keys.extend(
            self.config
                .get("bootdisk")
                .into_iter()
                .chain(["rootfs"])
                .map(String::from),
        );
        keys.into_iter()
            .filter_map(|key| self.config.get(&key))
            .map(Drive::parse)
            .filter(|drive| !drive.is_cdrom())
    }

    pub(crate) fn boot_disk_size(&self) -> u64 {
        self.boot_disks()
            .find_map(|drive| drive.size())
            .unwrap_or(0)
    }

    pub(crate) fn agent_enabled(&self) -> bool {
        self.config
            .get("agent")
            .is_some_and(|text| property::parse(text, "enabled").flag("enabled"))
    }

    /// The state that the HA manager has recorded for it.
    pub(crate) fn ha_status(&self) -> Option<&'static str> {
        match self.ha_activity {
            Some(HaActivity::Queued) => None,
            Some(HaActivity::Stopping) => Some("request_stop"),
            Some(HaActivity::Migrating) => Some("migrate"),
            Some(HaActivity::Failed) => Some("error"),
            None => Some(if self.ha == Some(HaState::Started) {
                "started"
            } else {
                "stopped"
            }),
        }
    }

    pub(crate) fn is_ha_managed(&self) -> bool {
        self.ha.is_some_and(|state| state != HaState::Ignored)
    }

    pub(crate) fn check_lock(&self) -> Outcome {
        self.lock().map_or(Ok(()), |reason| {
            die(format!("{} is locked ({reason})", self.kind.noun()))
        })
    }

    pub(crate) fn check_protection(&self, action: &str) -> Outcome {
        if self.config.flag("protection") {
            die(format!("{action} - protection mode enabled"))
        } else {
            Ok(())
        }
    }

    /// The configuration as it will be after the next start.
    pub(crate) fn with_pending(&self) -> Config {
        let mut config: Config = self.config.iter().chain(&self.pending).collect();
        config.retain(|key, _| !self.pending_delete.contains_key(key));
        config
    }

    /// Every volume that the configuration, its pending changes or its snapshots name.
    pub(crate) fn volume_ids(&self) -> BTreeSet<String> {
        let snapshots = self.snapshots.values().map(|snapshot| &snapshot.config);
        let drives = [&self.config, &self.pending]
            .into_iter()
            .chain(snapshots)
            .flat_map(Config::volumes);
        let disks = drives
            .filter(|(_, drive)| !drive.is_medium())
            .map(|(_, drive)| drive.file);
        disks
            .chain(self.config.get("vmstate").map(String::from))
            .collect()
    }

    /// Stands for the SHA-1 of the whole file: it changes when any section does.
    pub(crate) fn digest(&self) -> String {
        let sections = (
            &self.pending,
            &self.pending_delete,
            &self.cloudinit_before,
            &self.snapshots,
        );
        hex::encode(Sha1::digest(format!("{:?}{sections:?}", self.config)))
    }

    /// Lists a volume under the first free `unusedN`.
    pub(crate) fn add_unused(&mut self, volid: &str) {
        let listed = self
            .config
            .iter()
            .any(|(key, value)| key.starts_with("unused") && value == volid);
        let free = (0..256)
            .map(|index| format!("unused{index}"))
            .find(|key| !self.config.has(key));
        if let (false, Some(key)) = (listed, free) {
            self.config.set(&key, volid);
        }
    }

    pub(crate) fn power_off(&mut self) {
        (self.running, self.paused) = (false, false);
        self.processes.clear();
    }
}

impl World {
    /// Boots a guest that was running before the simulation began.
    pub fn boot_long_ago(&mut self, files: &Files, vmid: u32) -> Outcome {
        // It may name a snippet that is gone since, in which case its drive stays empty.
        let _ = self.rebuild_cloudinit(files, vmid);
        self.boot(files, vmid, None)
    }

    /// Boots the guest's operating system, which reads whatever its cloud-init drive or a NoCloud ISO holds now.
    pub fn boot(&mut self, files: &Files, vmid: u32, now: Option<Instant>) -> Outcome {
        let last_instance_id = self.load_system(vmid)?;
        let guest = self.guest(vmid)?;
        let blind =
            guest.config.get("bios") == Some("ovmf") && !guest.behaviour.sees_ide_under_ovmf;
        let drive = guest
            .config
            .cloudinit_drive()
            .filter(|(key, _)| !blind || key.starts_with("scsi"));
        let cloud_init =
            drive.and_then(|(_, drive)| self.volume(&guest.node, &drive.file)?.cloud_init.clone());
        let cloud_init = cloud_init.or_else(|| {
            let mut seen = guest
                .config
                .drives()
                .filter(|(key, _)| !blind || key.starts_with("scsi"));
            seen.find_map(|(_, drive)| {
                let path = files
                    .existing(self, &guest.node, &drive.file)
                    .ok()
                    .filter(|_| drive.is_cdrom())?;
                super::nocloud::read(&path)
            })
        });
        let first_boot = cloud_init
            .as_ref()
            .is_some_and(|image| last_instance_id.as_ref() != Some(&image.instance_id));
        let lease = guest.lease.unwrap_or_else(|| self.free_lease(vmid));
        self.leases.insert(lease, vmid);
        let guest = self.guest_mut(vmid)?;
        guest.boots.push(Boot {
            cloud_init,
            first_boot,
            config: guest.config.clone(),
        });
        if first_boot {
            guest.set_up_ssh();
        }
        guest.power_off();
        (guest.running, guest.started, guest.booting_since) = (true, unix_time(), now);
        guest.lease = Some(lease);
        Ok(())
    }
}
