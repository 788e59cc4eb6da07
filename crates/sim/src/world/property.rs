//! Reads and writes the small text formats inside a configuration. Nothing here validates: `schema` does.

use std::fmt;

use super::Config;

pub(crate) const NIC_MODELS: &str = "e1000|e1000-82540em|e1000-82544gc|e1000-82545em|e1000e|i82551|i82557b|\
                                     i82559er|ne2k_isa|ne2k_pci|pcnet|rtl8139|virtio|vmxnet3";

const UNITS: [(char, u64); 4] = [
    ('T', 1 << 40),
    ('G', 1 << 30),
    ('M', 1 << 20),
    ('K', 1 << 10),
];

/// The parts of a property string. One without a key belongs to `default_key`.
pub(crate) fn parse(text: &str, default_key: &str) -> Config {
    let parts = text.split(',').filter(|part| !part.trim().is_empty());
    parts
        .map(|part| part.split_once('=').unwrap_or((default_key, part)))
        .collect()
}

pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\0'))
        .filter(|item| !item.is_empty())
}

pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn parse_decimal(text: &str) -> Option<f64> {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split('.').all(digits).then(|| text.parse().ok())?
}

/// Bytes, from a number with an optional upper-case unit.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let with_unit = UNITS
        .iter()
        .find_map(|(unit, factor)| Some((text.strip_suffix(*unit)?, *factor)));
    let (number, factor) = with_unit.unwrap_or((text, 1));
    Some((parse_decimal(number)? * factor as f64) as u64)
}

/// A size in the largest unit that divides it.
pub(crate) fn format_size(bytes: u64) -> String {
    match UNITS
        .iter()
        .find(|(_, factor)| bytes > 0 && bytes.is_multiple_of(*factor))
    {
        Some((unit, factor)) => format!("{}{unit}", bytes / factor),
        None => bytes.to_string(),
    }
}

/// The number in a key such as `net3`.
pub(crate) fn slot(key: &str, prefix: &str) -> Option<u32> {
    let digits = key.strip_prefix(prefix)?;
    let plain = digits == "0" || digits.starts_with(|c: char| matches!(c, '1'..='9'));
    digits.parse().ok().filter(|_| plain)
}

pub(crate) fn is_drive(key: &str) -> bool {
    let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
    let slots = match bus {
        "ide" => 4,
        "sata" => 6,
        "scsi" => 31,
        "virtio" => 16,
        "efidisk" | "tpmstate" => 1,
        _ => return false,
    };
    slot(key, bus).is_some_and(|index| index < slots)
}

/// Whether a key is one of a container's volumes.
pub(crate) fn is_mount(key: &str) -> bool {
    key == "rootfs" || slot(key, "mp").is_some()
}

pub(crate) fn uuid(random: &mut fastrand::Rng) -> String {
    let (a, b, c) = (random.u32(..), random.u16(..), random.u16(..0x1000));
    format!(
        "{a:08x}-{b:04x}-4{c:03x}-{:04x}-{:012x}",
        random.u16(0x8000..0xC000),
        random.u64(..1 << 48)
    )
}

fn write_options(f: &mut fmt::Formatter<'_>, options: &Config) -> fmt::Result {
    options
        .iter()
        .try_for_each(|(key, value)| write!(f, ",{key}={value}"))
}

/// A disk, CD-ROM or mount: its volume, then its options.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Drive {
    pub file: String,
    pub options: Config,
}

impl Drive {
    pub fn parse(text: &str) -> Self {
        Self::from_parts(parse(text, "file"))
    }

    pub fn from_parts(mut options: Config) -> Self {
        let file = options
            .remove("file")
            .or_else(|| options.remove("volume"))
            .unwrap_or_default();
        Self { file, options }
    }

    pub fn size(&self) -> Option<u64> {
        parse_size(self.options.get("size")?)
    }

    pub fn set_size(&mut self, bytes: u64) {
        self.options.set("size", format_size(bytes));
    }

    /// The bytes asked for by `STORAGE:GIB`, or by a bare number of GiB.
    pub fn requested_size(&self) -> Option<u64> {
        let gib = parse_decimal(self.file.rsplit(':').next()?)?;
        Some(((gib * 1024.0 * 1024.0) as u64).saturating_mul(1024))
    }

    /// Whether it is a cloud-init drive, or asks for one.
    pub fn is_cloudinit(&self) -> bool {
        let name = self.file.rsplit(['/', ':']).next().unwrap_or_default();
        let stem = name.split('.').next().unwrap_or_default();
        self.file.ends_with(":cloudinit")
            || (stem.starts_with("vm-") && stem.ends_with("-cloudinit"))
    }

    pub fn is_cdrom(&self) -> bool {
        self.options.get("media") == Some("cdrom")
    }

    /// Whether it is a CD-ROM other than the cloud-init drive, and so not the guest's own volume.
    pub fn is_medium(&self) -> bool {
        self.is_cdrom() && !self.is_cloudinit()
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        // A mount's path is required, and PVE writes those options first (pve-common, `print_property_string`).
        let mut options = self.options.clone();
        if let Some(path) = options.remove("mp") {
            write!(f, ",mp={path}")?;
        }
        write_options(f, &options)
    }
}

/// A VM's network card.
pub(crate) struct Nic {
    pub model: String,
    pub mac: String,
    pub options: Config,
}

impl Nic {
    pub fn parse(text: &str) -> Self {
        let mut options = parse(text, "model");
        let model = options.remove("model").unwrap_or_default();
        let mut nic = Self {
            model,
            mac: options.remove("macaddr").unwrap_or_default(),
            options,
        };
        for model in NIC_MODELS.split('|') {
            if let Some(mac) = nic.options.remove(model) {
                (nic.model, nic.mac) = (model.to_owned(), mac);
            }
        }
        for key in ["firewall", "link_down"] {
            if let Some(flag) = nic.options.get(key).and_then(parse_bool) {
                nic.options.set(key, u8::from(flag).to_string());
            }
        }
        nic
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.model, self.mac)?;
        write_options(f, &self.options)
    }
}
