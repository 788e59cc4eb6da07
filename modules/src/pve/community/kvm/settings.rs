//! The arguments of `proxmox_kvm` that are a VM's settings, and their translation to PVE's keys.

use pvbook_converge::{AtArgument, Error, Json, Map, Result, boolean};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::pve::community::guest::config::is_bare_size;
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
/// The collection's argument, and PVE's key for it.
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
const OTHER_DEVICES: &[&str] = &["net", "efidisk0", "tpmstate0", "virtiofs"];

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct VmArguments(Map);

fn is_device(name: &str) -> bool {
    DRIVES.contains(&name) || OTHER_DEVICES.contains(&name)
}

impl VmArguments {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The arguments that give disks and NICs.
    pub fn device_names(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| is_device(name))
    }

    fn slots(&self, families: &[&str]) -> Vec<&str> {
        let mut slots = Vec::new();
        for family in families {
            if let Some(Json::Object(entries)) = self.0.get(*family) {
                slots.extend(entries.keys().map(String::as_str));
            }
        }
        slots
    }

    pub fn drive_slots(&self) -> Vec<&str> {
        self.slots(DRIVES)
    }

    pub fn nic_slots(&self) -> Vec<&str> {
        self.slots(&["net"])
    }

    /// The settings as `vm_config` takes them. `storage` is for a disk that names none.
    pub fn translate(&self, with_devices: bool, storage: Option<&str>) -> Result<Map> {
        let mut settings = Map::new();
        for (name, value) in &self.0 {
            if is_device(name) && !with_devices {
                continue;
            }
            if FAMILIES.contains(&name.as_str()) {
                settings.extend(family_entries(name, value, storage).at(name)?);
                continue;
            }
            let value = match name.as_str() {
                "efidisk0" => {
                    let parts = ["storage", "format", "efitype", "pre_enrolled_keys"];
                    firmware_disk(name, value, &parts).at(name)?
                }
                "tpmstate0" => firmware_disk(name, value, &["storage", "version"]).at(name)?,
                "agent" => match value.as_str().and_then(boolean) {
                    Some(enabled) => enabled.into(),
                    None => value.clone(),
                },
                "nameservers" | "searchdomains" if *value == json!([]) || value == "" => continue,
                _ => value.clone(),
            };
            settings.insert(key_of(name).to_owned(), value);
        }
        Ok(settings)
    }

    /// Has an error about one of PVE's keys blame the argument that gave it.
    pub fn blame(&self, mut error: Error) -> Error {
        for (name, key) in RENAMED {
            error = error.renaming_argument(key, name);
        }
        for family in FAMILIES {
            for slot in self.slots(&[family]) {
                error = error.moving_argument(slot, &[family, slot]);
            }
        }
        error
    }
}

/// PVE's key for an argument.
fn key_of(argument: &str) -> &str {
    match RENAMED.iter().find(|(name, _)| *name == argument) {
        Some((_, key)) => key,
        None => argument,
    }
}

/// What `proxmox_default_behavior: compatibility` stands for.
pub(super) fn old_defaults() -> Map {
    let defaults = [
        ("acpi", Json::from(true)),
        ("autostart", false.into()),
        ("balloon", 0.into()),
        ("boot", "cnd".into()),
        ("cores", 1.into()),
        ("cpu", "kvm64".into()),
        ("cpuunits", 1000.into()),
        ("kvm", true.into()),
        ("memory", 512.into()),
        ("ostype", "l26".into()),
        ("sockets", 1.into()),
        ("tablet", false.into()),
        ("vga", "std".into()),
    ];
    Map::from_iter(defaults.map(|(key, value)| (key.to_owned(), value)))
}

/// The settings in an argument such as `net`. A drive that is only a size goes on `storage`.
fn family_entries(family: &str, value: &Json, storage: Option<&str>) -> Result<Map> {
    let Json::Object(entries) = value else {
        return Err(Error::invalid(format!(
            "`{family}` takes a map, as in `{family}: {{ {family}0: ... }}`"
        )));
    };
    let mut settings = Map::new();
    for (slot, value) in entries {
        if DRIVES.contains(&family)
            && let (Some(storage), Some(drive)) = (storage, pvbook_pve::text(value))
            && is_bare_size(&drive)
        {
            settings.insert(slot.clone(), format!("{storage}:{drive}").into());
        } else if !value.is_null() {
            settings.insert(slot.clone(), value.clone());
        }
    }
    Ok(settings)
}

/// `efidisk0` or `tpmstate0`, from the collection's map of these `parts`.
fn firmware_disk(name: &str, value: &Json, parts: &[&str]) -> Result<Json> {
    let wrong = || Error::invalid(format!("`{name}` takes a map of {}", parts.join(", ")));
    let mut disk = Map::new();
    if name == "tpmstate0" {
        disk.insert("version".into(), "v2.0".into());
    }
    for (part, value) in value.as_object().ok_or_else(wrong)? {
        if value.is_null() {
            continue;
        }
        let text = match pvbook_pve::text(value) {
            Some(text) if parts.contains(&part.as_str()) => text,
            _ => return Err(wrong().at(part)),
        };
        let text = match part.as_str() {
            "version" if text == "2" => "v2.0".to_owned(),
            "version" => format!("v{text}"),
            "pre_enrolled_keys" => match boolean(&text) {
                Some(enrolled) => u8::from(enrolled).to_string(),
                None => return Err(wrong().at(part)),
            },
            _ => text,
        };
        disk.insert(part.replace('_', "-"), text.into());
    }
    Ok(disk.into())
}

impl JsonSchema for VmArguments {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "KvmSettings".into()
    }

    /// A setting has the schema of its key in `vm_config`, so the engine converts loose values for both alike.
    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let native = Settings::json_schema(generator).to_value();
        let mut properties = Map::new();
        for name in SAME.iter().chain(RENAMED.iter().map(|(name, _)| name)) {
            if let Some(schema) = native["properties"].get(key_of(name)) {
                properties.insert((*name).to_owned(), schema.clone());
            }
        }
        let mut add_map = |name: &str, about: &str| {
            let schema = json!({ "description": about, "type": "object" });
            properties.insert(name.to_owned(), schema);
        };
        for name in FAMILIES {
            add_map(name, &format!("`{name}0` and so on, each as PVE's text."));
        }
        add_map(
            "efidisk0",
            "The disk for OVMF's variables: `storage`, `format`, `efitype`, `pre_enrolled_keys`.",
        );
        add_map(
            "tpmstate0",
            "The disk for the TPM's state: `storage`, and a `version` of 2.0 or 1.2.",
        );
        schemars::json_schema!({ "type": "object", "properties": properties })
    }
}
