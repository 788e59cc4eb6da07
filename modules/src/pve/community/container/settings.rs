//! The arguments of `proxmox` that are a container's settings, and their translation to PVE's keys.

use ipnet::IpNet;
use pvbook_converge::{AtArgument, Error, Guest, Json, Map, Result};
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::community::guest::config::is_bare_size;

#[derive(Deserialize, JsonSchema)]
pub(super) struct CtArguments {
    /// The cores that it may use.
    cores: Option<u32>,
    /// The most host CPUs' worth of time to use: PVE's `cpulimit`.
    cpus: Option<u32>,
    /// Its weight in the host's CPU scheduler.
    cpuunits: Option<u32>,
    /// Memory in MiB.
    memory: Option<u64>,
    /// Swap in MiB.
    swap: Option<u64>,
    /// What its console opens: `tty`, `console` or `shell`.
    cmode: Option<String>,
    /// Notes.
    description: Option<String>,
    /// A snippet to run at start and stop.
    hookscript: Option<String>,
    /// DNS servers.
    nameserver: Option<String>,
    /// DNS search domains.
    searchdomain: Option<String>,
    /// Its time zone, or `host`.
    timezone: Option<String>,
    /// Start it when its node boots.
    onboot: Option<bool>,
    /// All of its tags.
    tags: Option<Vec<String>>,
    /// Features such as `nesting=1`.
    features: Option<Vec<String>>,
    /// Its place in the node's start order: `order=N`, `up=SECONDS`, `down=SECONDS`.
    startup: Option<Vec<String>>,
    /// `net0` and so on, each as PVE's text.
    netif: Option<Map>,
    /// The address of `net0`, with its prefix length.
    pub ip_address: Option<String>,
    /// The root volume: GiB, or PVE's text such as `local-lvm:8`.
    disk: Option<String>,
    /// The root volume, in parts.
    disk_volume: Option<Volume>,
    /// `mp0` and so on, each as PVE's text.
    mounts: Option<Map>,
    /// Mount points, in parts.
    mount_volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Volume {
    /// A mount point's slot, such as `mp0`.
    id: Option<String>,
    /// The storage that it is on.
    storage: Option<String>,
    /// An existing volume on that storage.
    volume: Option<String>,
    /// Its GiB.
    size: Option<u64>,
    /// A directory of the node to bind instead.
    host_path: Option<String>,
    /// Where it is mounted in the container.
    mountpoint: Option<String>,
    /// PVE's options for it.
    options: Option<Map>,
}

impl Volume {
    fn text(&self, slot: &str) -> Result<String> {
        let mut props = Props::from_json(slot, &self.options.clone().unwrap_or_default().into())?;
        let volume = match (&self.storage, &self.volume, self.size, &self.host_path) {
            (Some(storage), Some(volume), Some(size), None) => {
                props.set("size", &format!("{size}G"))?;
                format!("{storage}:{volume}")
            }
            (Some(storage), None, Some(size), None) => format!("{storage}:{size}"),
            (None, None, None, Some(path)) => path.clone(),
            _ => {
                return Err(Error::invalid(format!(
                    "{slot} takes `storage` with `size`, or else `host_path`"
                )));
            }
        };
        props.set("volume", &volume)?;
        props.set("mp", self.mountpoint.as_deref().unwrap_or_default())?;
        Ok(props.to_string())
    }
}

/// What `proxmox_default_behavior: compatibility` stands for.
pub(super) fn old_defaults(storage: &str) -> Map {
    let defaults = [
        ("rootfs", Json::from(format!("{storage}:3"))),
        ("cores", 1.into()),
        ("cpulimit", 1.into()),
        ("cpuunits", 1000.into()),
        ("memory", 512.into()),
        ("swap", 0.into()),
        ("onboot", false.into()),
    ];
    Map::from_iter(defaults.map(|(key, value)| (key.to_owned(), value)))
}

/// A property string, from the collection's list of its parts. An empty list changes nothing.
fn from_parts(parts: Option<&[String]>) -> Json {
    match parts {
        None => Json::Null,
        Some([]) => Map::new().into(),
        Some(parts) => parts.join(",").into(),
    }
}

/// A volume that is only a size is where `guest` has it, or else on `storage`.
fn with_storage(slot: &str, volume: String, guest: Option<&Guest>, storage: &str) -> Json {
    if !is_bare_size(&volume) {
        return volume.into();
    }
    let present = guest.and_then(|guest| guest.get(slot)?.split_once(':'));
    let storage = present.map_or(storage, |(storage, _)| storage);
    format!("{storage}:{volume}").into()
}

impl CtArguments {
    pub fn address(&self) -> Result<Option<IpNet>> {
        let Some(address) = &self.ip_address else {
            return Ok(None);
        };
        let problem = "`ip_address` takes an address with its prefix length, as in 192.0.2.9/24";
        match address.trim().parse() {
            Ok(address) => Ok(Some(address)),
            Err(_) => Err(Error::invalid(problem).at("ip_address")),
        }
    }

    /// `settings`, with `ip_address` as a part of `net0`.
    pub fn with_address(&self, mut settings: Map, guest: Option<&Guest>) -> Result<Map> {
        let Some(address) = self.address()? else {
            return Ok(settings);
        };
        let mut nic = match settings.get("net0") {
            Some(given) => Props::from_json("net0", given)?,
            None if guest.is_some_and(|guest| guest.get("net0").is_some()) => Props::new("net0"),
            None => {
                let problem = "`ip_address` is that of `net0`, which `netif` must give";
                return Err(Error::invalid(problem).at("ip_address"));
            }
        };
        let part = match address {
            IpNet::V4(_) => "ip",
            IpNet::V6(_) => "ip6",
        };
        nic.set(part, &address.to_string())?;
        settings.insert("net0".into(), nic.to_string().into());
        if let Some(Json::Array(deleted)) = settings.get_mut("delete") {
            deleted.retain(|entry| *entry != format!("net0.{part}"));
        }
        Ok(settings)
    }

    /// Each argument that is given and stands for one of PVE's keys, with the value for that key.
    fn single_settings(&self) -> Vec<(&'static str, Json)> {
        let mut settings = vec![
            ("cores", Json::from(self.cores)),
            ("cpus", self.cpus.into()),
            ("cpuunits", self.cpuunits.into()),
            ("memory", self.memory.into()),
            ("swap", self.swap.into()),
            ("cmode", self.cmode.clone().into()),
            ("description", self.description.clone().into()),
            ("hookscript", self.hookscript.clone().into()),
            ("nameserver", self.nameserver.clone().into()),
            ("searchdomain", self.searchdomain.clone().into()),
            ("timezone", self.timezone.clone().into()),
            ("onboot", self.onboot.into()),
            ("tags", self.tags.clone().into()),
            ("features", from_parts(self.features.as_deref())),
            ("startup", from_parts(self.startup.as_deref())),
        ];
        settings.retain(|(_, value)| !value.is_null());
        settings
    }

    /// The arguments that are given.
    pub fn names(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for (name, _) in self.single_settings() {
            names.push(name);
        }
        for (name, is_given) in [
            ("netif", self.netif.is_some()),
            ("ip_address", self.ip_address.is_some()),
            ("disk", self.disk.is_some()),
            ("disk_volume", self.disk_volume.is_some()),
            ("mounts", self.mounts.is_some()),
            ("mount_volumes", self.mount_volumes.is_some()),
        ] {
            if is_given {
                names.push(name);
            }
        }
        names
    }

    pub fn has_root(&self) -> bool {
        self.disk.is_some() || self.disk_volume.is_some()
    }

    /// The settings as `ct_config` takes them. `storage` is for a new volume that names none.
    pub fn translate(&self, guest: Option<&Guest>, storage: &str) -> Result<Map> {
        let twice = "give a volume as text (`disk`, `mounts`) or in parts, not both";
        if self.disk.is_some() && self.disk_volume.is_some() {
            return Err(Error::invalid(twice).at("disk_volume"));
        }
        if self.mounts.is_some() && self.mount_volumes.is_some() {
            return Err(Error::invalid(twice).at("mount_volumes"));
        }
        let mut settings = Map::new();
        for (name, value) in self.single_settings() {
            let key = if name == "cpus" { "cpulimit" } else { name };
            settings.insert(key.to_owned(), value);
        }
        for (slot, nic) in self.netif.iter().flatten() {
            if !nic.is_null() {
                settings.insert(slot.clone(), nic.clone());
            }
        }
        if let Some(root) = &self.disk {
            let root = with_storage("rootfs", root.clone(), guest, storage);
            settings.insert("rootfs".into(), root);
        }
        for (slot, mount) in self.mounts.iter().flatten() {
            let mount = pvbook_pve::text(mount).unwrap_or_default();
            settings.insert(slot.clone(), with_storage(slot, mount, guest, storage));
        }
        if let Some(root) = &self.disk_volume {
            let root = root.text("rootfs").at("disk_volume")?;
            settings.insert("rootfs".into(), root.into());
        }
        for (index, mount) in self.mount_volumes.iter().flatten().enumerate() {
            let (Some(slot), Some(_)) = (&mount.id, &mount.mountpoint) else {
                let problem = "each of `mount_volumes` needs `id` and `mountpoint`";
                return Err(Error::invalid(problem).at(index).at("mount_volumes"));
            };
            let mount = mount.text(slot).at(index).at("mount_volumes")?;
            settings.insert(slot.clone(), mount.into());
        }
        Ok(settings)
    }

    /// Has an error about one of PVE's keys blame the argument that gave it.
    pub fn blame(&self, mut error: Error) -> Error {
        for (argument, entries) in [("netif", &self.netif), ("mounts", &self.mounts)] {
            for (slot, _) in entries.iter().flatten() {
                error = error.moving_argument(slot, &[argument, slot]);
            }
        }
        for (index, mount) in self.mount_volumes.iter().flatten().enumerate() {
            if let Some(slot) = &mount.id {
                error = error.moving_argument(slot, &["mount_volumes", &index.to_string()]);
            }
        }
        let root = match self.disk_volume {
            Some(_) => "disk_volume",
            None => "disk",
        };
        error
            .renaming_argument("rootfs", root)
            .renaming_argument("cpulimit", "cpus")
    }
}
