//! The arguments of `proxmox_kvm` that are a VM's settings, and their translation to PVE's keys.

use pvbook_converge::{Error, Json, Map, Result, boolean};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::pve::guest::settings::Settings;

/// Arguments that are PVE's keys of the same names.
#[rustfmt::skip]
const SAME: &[&str] = &[
    "acpi", "agent", "args", "autostart", "balloon", "bios", "boot", "bootdisk", "cicustom", "cipassword", "citype",
    "ciupgrade", "ciuser", "cores", "cpu", "cpulimit", "cpuunits", "description", "freeze", "hookscript", "hotplug",
    "hugepages", "keyboard", "kvm", "localtime", "machine", "memory", "migrate_downtime", "migrate_speed", "onboot",
    "ostype", "protection", "reboot", "rng0", "scsihw", "shares", "sockets", "spice_enhancements", "sshkeys", "startdate", "startup",
    "tablet", "tags", "tdf", "vcpus", "vga", "watchdog",
];
const RENAMED: &[(&str, &str)] = &[
    ("allow_ksm", "allow-ksm"),
    ("nameservers", "nameserver"),
    ("searchdomains", "searchdomain"),
    ("numa_enabled", "numa"),
    ("smbios", "smbios1"),
];
/// Arguments that are maps from numbered keys to their values.
const FAMILIES: &[&str] = &[
    "audio", "hostpci", "ide", "ipconfig", "net", "numa", "parallel", "sata", "scsi", "serial",
    "usb", "virtio", "virtiofs",
];
const DRIVES: &[&str] = &["ide", "sata", "scsi", "virtio"];
/// What an update leaves alone without `update_unsafe`, beside the drives.
const UNSAFE: &[&str] = &["net", "efidisk0", "tpmstate0", "virtiofs"];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Given(Map);

fn is_unsafe(name: &str) -> bool {
    DRIVES.contains(&name) || UNSAFE.contains(&name)
}

impl Given {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn unsafe_names(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| is_unsafe(name))
    }

    fn slots(&self, families: &[&str]) -> Vec<&str> {
        let maps = families
            .iter()
            .filter_map(|family| self.0.get(*family)?.as_object());
        maps.flat_map(Map::keys).map(String::as_str).collect()
    }

    pub fn drive_slots(&self) -> Vec<&str> {
        self.slots(DRIVES)
    }

    pub fn nic_slots(&self) -> Vec<&str> {
        self.slots(&["net"])
    }

    /// As `vm_config` takes them; disks and NICs only with `devices`. `storage` is for a disk that names none.
    pub fn translated(&self, devices: bool, storage: Option<&str>) -> Result<Map> {
        let mut settings = Map::new();
        for (name, value) in self
            .0
            .iter()
            .filter(|(name, _)| devices || !is_unsafe(name))
        {
            let value = match name.as_str() {
                family if FAMILIES.contains(&family) => {
                    let entries = value.as_object().ok_or_else(|| {
                        Error::invalid(format!(
                            "`{family}` takes a map, as in `{family}: {{ {family}0: ... }}`"
                        ))
                    })?;
                    let storage = storage.filter(|_| DRIVES.contains(&family));
                    let entries = entries.iter().filter(|(_, value)| !value.is_null());
                    settings.extend(
                        entries.map(|(key, value)| (key.clone(), on_storage(value, storage))),
                    );
                    continue;
                }
                "efidisk0" => fixed_disk(
                    name,
                    value,
                    &["storage", "format", "efitype", "pre_enrolled_keys"],
                )?,
                "tpmstate0" => fixed_disk(name, value, &["storage", "version"])?,
                "agent" => value
                    .as_str()
                    .and_then(boolean)
                    .map_or_else(|| value.clone(), Json::from),
                "nameservers" | "searchdomains" if *value == json!([]) || value == "" => continue,
                _ => value.clone(),
            };
            let key = RENAMED
                .iter()
                .find(|(theirs, _)| theirs == name)
                .map_or(name.as_str(), |(_, key)| key);
            settings.insert(key.to_owned(), value);
        }
        Ok(settings)
    }
}

/// What `proxmox_default_behavior: compatibility` stands for.
pub(super) fn old_defaults() -> Json {
    json!({
        "acpi": true, "autostart": false, "balloon": 0, "boot": "cnd", "cores": 1, "cpu": "kvm64", "cpuunits": 1000,
        "kvm": true, "memory": 512, "ostype": "l26", "sockets": 1, "tablet": false, "vga": "std",
    })
}

/// A drive that is only a size goes on `storage`.
fn on_storage(value: &Json, storage: Option<&str>) -> Json {
    let is_size = |text: &String| {
        text.split(',')
            .next()
            .is_some_and(|first| first.parse::<f64>().is_ok())
    };
    match (storage, pvbook_pve::text(value).filter(is_size)) {
        (Some(storage), Some(text)) => format!("{storage}:{text}").into(),
        _ => value.clone(),
    }
}

fn fixed_disk(name: &str, value: &Json, known: &[&str]) -> Result<Json> {
    let wrong = || Error::invalid(format!("`{name}` takes a map of {}", known.join(", ")));
    let mut disk = Map::new();
    if name == "tpmstate0" {
        disk.insert("version".into(), "v2.0".into());
    }
    for (key, value) in value
        .as_object()
        .ok_or_else(wrong)?
        .iter()
        .filter(|(_, value)| !value.is_null())
    {
        let text = pvbook_pve::text(value)
            .filter(|_| known.contains(&key.as_str()))
            .ok_or_else(wrong)?;
        let text = match key.as_str() {
            "version" if text == "2" => "v2.0".to_owned(),
            "version" => format!("v{text}"),
            "pre_enrolled_keys" => u8::from(boolean(&text).ok_or_else(wrong)?).to_string(),
            _ => text,
        };
        disk.insert(key.replace('_', "-"), text.into());
    }
    Ok(disk.into())
}

impl JsonSchema for Given {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "KvmSettings".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let ours = Settings::json_schema(generator).to_value();
        let keys = SAME
            .iter()
            .map(|name| (*name, *name))
            .chain(RENAMED.iter().copied());
        let plain =
            keys.filter_map(|(name, key)| Some((name, ours.get("properties")?.get(key)?.clone())));
        let map = |about: &str| json!({ "description": about, "type": "object" });
        let families = FAMILIES.iter().map(|name| {
            (
                *name,
                map(&format!("`{name}0` and so on, each as PVE's text.")),
            )
        });
        let disks = [
            (
                "efidisk0",
                map(
                    "The disk for OVMF's variables: `storage`, `format`, `efitype`, `pre_enrolled_keys`.",
                ),
            ),
            (
                "tpmstate0",
                map("The disk for the TPM's state: `storage`, and a `version` of 2.0 or 1.2."),
            ),
        ];
        let all = plain
            .chain(families)
            .chain(disks)
            .map(|(name, schema)| (name.to_owned(), schema));
        schemars::json_schema!({ "type": "object", "properties": all.collect::<Map>() })
    }
}
