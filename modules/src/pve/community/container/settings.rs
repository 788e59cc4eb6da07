//! The arguments of `proxmox` that are a container's settings, and their translation to PVE's keys.

use ipnet::IpNet;
use pvbook_converge::{Error, Guest, Json, Map, Result};
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Given {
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

#[derive(Deserialize, Serialize, JsonSchema)]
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
pub(super) fn old_defaults(storage: &str) -> Json {
    json!({
        "rootfs": format!("{storage}:3"), "cores": 1, "cpulimit": 1, "cpuunits": 1000, "memory": 512, "swap": 0,
        "onboot": false,
    })
}

impl Given {
    pub fn address(&self) -> Result<Option<IpNet>> {
        let wrong = |_| {
            Error::invalid(
                "`ip_address` takes an address with its prefix length, as in 192.0.2.9/24",
            )
        };
        self.ip_address
            .as_ref()
            .map(|address| address.trim().parse().map_err(wrong))
            .transpose()
    }

    /// `settings`, with `ip_address` as a part of `net0`.
    pub fn addressed(&self, mut settings: Map, guest: Option<&Guest>) -> Result<Map> {
        let Some(address) = self.address()? else {
            return Ok(settings);
        };
        if !settings.contains_key("net0") && guest.is_none_or(|guest| guest.get("net0").is_none()) {
            return Err(Error::invalid(
                "`ip_address` is that of `net0`, which `netif` must give",
            ));
        }
        let mut nic = Props::from_json("net0", settings.get("net0").unwrap_or(&json!({})))?;
        let part = if address.addr().is_ipv4() {
            "ip"
        } else {
            "ip6"
        };
        nic.set(part, &address.to_string())?;
        settings.insert("net0".into(), nic.to_string().into());
        if let Some(Json::Array(deleted)) = settings.get_mut("delete") {
            deleted.retain(|entry| *entry != format!("net0.{part}"));
        }
        Ok(settings)
    }

    fn given(&self) -> Map {
        let mut given = json!(self).as_object().cloned().unwrap_or_default();
        given.retain(|_, value| !value.is_null());
        given
    }

    pub fn names(&self) -> Vec<String> {
        self.given().into_iter().map(|(name, _)| name).collect()
    }

    pub fn has_root(&self) -> bool {
        self.disk.is_some() || self.disk_volume.is_some()
    }

    /// As `ct_config` takes them. A volume that is only a size is where `guest` has it, or else on `storage`.
    pub fn translated(&self, guest: Option<&Guest>, storage: &str) -> Result<Map> {
        if (self.disk.is_some() && self.disk_volume.is_some())
            || (self.mounts.is_some() && self.mount_volumes.is_some())
        {
            return Err(Error::invalid(
                "give a volume as text (`disk`, `mounts`) or in parts, not both",
            ));
        }
        let placed = |slot: &str, value: &Json| {
            let text = pvbook_pve::text(value).unwrap_or_default();
            let own = guest.and_then(|guest| Some(guest.get(slot)?.split_once(':')?.0));
            let is_size = text
                .split(',')
                .next()
                .is_some_and(|first| first.parse::<f64>().is_ok());
            let text = if is_size {
                format!("{}:{text}", own.unwrap_or(storage))
            } else {
                text
            };
            (slot.to_owned(), Json::from(text))
        };
        let mut settings = Map::new();
        for (name, value) in self.given() {
            let entries = value.as_object().into_iter().flatten();
            match name.as_str() {
                "disk_volume" | "mount_volumes" | "ip_address" => {}
                "disk" => settings.extend([placed("rootfs", &value)]),
                "mounts" => settings.extend(entries.map(|(slot, value)| placed(slot, value))),
                "netif" => {
                    settings.extend(entries.map(|(slot, value)| (slot.clone(), value.clone())))
                }
                "cpus" => settings.extend([("cpulimit".to_owned(), value)]),
                "features" | "startup" => {
                    let parts: Vec<_> = value
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(Json::as_str)
                        .collect();
                    settings.insert(
                        name,
                        if parts.is_empty() {
                            json!({})
                        } else {
                            parts.join(",").into()
                        },
                    );
                }
                _ => settings.extend([(name, value)]),
            }
        }
        if let Some(root) = &self.disk_volume {
            settings.insert("rootfs".into(), root.text("rootfs")?.into());
        }
        for mount in self.mount_volumes.iter().flatten() {
            let slot = mount.id.as_ref().filter(|_| mount.mountpoint.is_some());
            let slot = slot.ok_or_else(|| {
                Error::invalid("each of `mount_volumes` needs `id` and `mountpoint`")
            })?;
            settings.insert(slot.clone(), mount.text(slot)?.into());
        }
        Ok(settings)
    }
}
