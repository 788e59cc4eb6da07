//! What PVE's schemas say about each kind of property string.

use crate::DiskSize;
use crate::reply::boolean;

#[rustfmt::skip]
const NIC_MODELS: [&str; 15] = [
    "e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b", "i82559er",
    "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "virtio", "vmxnet3", "igb",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Format {
    /// The sub-key that a part without `=` sets.
    pub default_key: Option<&'static str>,
}

impl Format {
    pub fn of(config_key: &str) -> Option<Self> {
        let stem = config_key.trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered = stem.len() < config_key.len();
        let default_key = match (stem, numbered) {
            ("ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate" | "unused", true) => {
                Some("file")
            }
            ("mp", true) | ("rootfs", false) => Some("volume"),
            ("net", true) | ("watchdog", false) => Some("model"),
            ("hostpci" | "usb", true) => Some("host"),
            ("rng", true) => Some("source"),
            ("dev", true) => Some("path"),
            ("virtiofs", true) => Some("dirid"),
            ("agent", false) => Some("enabled"),
            ("cpu", false) => Some("cputype"),
            ("memory", false) => Some("current"),
            ("boot", false) => Some("legacy"),
            ("startup", false) => Some("order"),
            ("vga" | "machine" | "amd-sev" | "intel-tdx", false) => Some("type"),
            ("ipconfig" | "numa" | "audio" | "smbios", true)
            | ("cicustom" | "features" | "ivshmem" | "spice_enhancements" | "meta", false) => None,
            _ => return None,
        };
        Some(Self { default_key })
    }

    pub fn is_nic_model(self, name: &str) -> bool {
        self.default_key == Some("model") && NIC_MODELS.contains(&name)
    }

    /// Whether the sub-key is a drive's limit in bytes a second, which PVE stores in MiB a second.
    pub fn is_limit_in_bytes(self, name: &str) -> bool {
        self.default_key == Some("file") && matches!(name, "bps" | "bps_rd" | "bps_wr")
    }

    pub fn canonical_name(self, name: &str) -> &str {
        match (self.default_key, name) {
            // A VM's drive has a `file` and a container's mount a `volume`; either word means both.
            (Some(own @ ("file" | "volume")), "file" | "volume") => own,
            (Some("file"), "bps") => "mbps",
            (Some("file"), "bps_rd") => "mbps_rd",
            (Some("file"), "bps_wr") => "mbps_wr",
            // PVE stores these four under their longer names (qemu-server, `Drive.pm`).
            (Some("file"), "bps_rd_length") => "bps_rd_max_length",
            (Some("file"), "bps_wr_length") => "bps_wr_max_length",
            (Some("file"), "iops_rd_length") => "iops_rd_max_length",
            (Some("file"), "iops_wr_length") => "iops_wr_max_length",
            _ => name,
        }
    }

    /// Every name of a sub-key that PVE stores under whichever name it was given, and takes only once.
    pub fn synonyms(self, name: &str) -> &'static [&'static str] {
        const FREEZE: &[&str] = &["freeze-fs", "freeze-fs-on-backup", "guest-fsfreeze"];
        if self.default_key == Some("enabled") && FREEZE.contains(&name) {
            FREEZE
        } else {
            &[]
        }
    }

    /// The sub-keys that cannot stand beside this one.
    pub fn rivals(self, name: &str) -> &'static [&'static str] {
        match (self.default_key, name) {
            (Some("host"), "host") => &["mapping"],
            (Some("host"), "mapping") => &["host"],
            (Some("legacy"), "order") => &["legacy"],
            (Some("legacy"), "legacy") => &["order"],
            _ => &[],
        }
    }
}

/// A value in the one spelling that all its equals share.
pub(super) fn meaning(name: &str, value: &str) -> String {
    match name {
        "macaddr" | "hwaddr" | "uuid" | "ip6" | "gw6" => value.to_ascii_lowercase(),
        "size" => {
            DiskSize::from_pve(value).map_or_else(|_| value.to_owned(), |size| size.to_string())
        }
        // PVE splits a list at spaces too, and stores it with semicolons.
        "order" => crate::tags::split(value).collect::<Vec<_>>().join(";"),
        // Free text, where `on` and `1` are different names.
        "file" | "volume" | "serial" | "name" | "bridge" | "mapping" | "model" | "product"
        | "vendor" | "mp" | "host" | "dirid" => value.to_owned(),
        _ => match (
            boolean(value),
            value.contains('.').then(|| value.parse::<f64>()),
        ) {
            (Some(flag), _) => u8::from(flag).to_string(),
            (None, Some(Ok(number))) => number.to_string(),
            _ => value.to_owned(),
        },
    }
}
