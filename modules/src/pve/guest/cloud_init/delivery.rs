//! Why a VM's cloud-init settings would not reach its guest. PVE reports none of these.
//!
//! A setting that a snippet makes void is refused at once. An [`Obstacle`] may yet be removed by a later task, so it
//! is noted in the marker, reported on every run, and keeps pvbook from starting the VM.

use pvbook_converge::{Error, Guest, Result};

use super::{inputs, isos};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::{Drive, bus};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    NoDrive,
    /// The guest reads an ISO that was built before the change, or for the VM that it was cloned from.
    OldIso,
    /// Cloud-init applies users, keys and addresses only to a new instance (cloud-init, `stages.py`).
    FixedInstanceId,
    /// PVE writes an empty `vendor_data.json` (qemu-server, `generate_configdrive2`). Cloud-init cannot parse that,
    /// and rejects the whole drive (cloud-init, `sources/helpers/openstack.py`).
    ConfigDrive,
}

/// Whether a config key does nothing but feed cloud-init.
pub(crate) fn is_setting(key: &str) -> bool {
    matches!(
        key,
        "ciuser" | "cipassword" | "sshkeys" | "cicustom" | "nameserver" | "searchdomain"
    ) || key.starts_with("ipconfig")
}

/// Whether the guest is Linux and gets its data in OpenStack's format.
pub(crate) fn is_linux_config_drive(guest: &Guest) -> bool {
    guest.get("citype") == Some("configdrive2")
        && matches!(guest.get("ostype"), None | Some("l24" | "l26"))
}

/// Under OVMF, some cloud images, Debian's among them, see a CD-ROM drive only on SCSI.
pub(crate) fn may_be_unseen(guest: &Guest, slot: &str) -> bool {
    guest.get("bios") == Some("ovmf") && bus(slot) != Some("scsi")
}

/// A free slot in which the guest will see a cloud-init drive or ISO.
pub(crate) fn free_slot(guest: &Guest) -> Result<String> {
    let ide = ["ide2", "ide0", "ide3", "ide1"].map(str::to_owned);
    let scsi = (0..=30).rev().map(|index| format!("scsi{index}"));
    for slot in ide.into_iter().chain(scsi) {
        if guest.get(&slot).is_none()
            && !guest.pending.contains_key(&slot)
            && !may_be_unseen(guest, &slot)
        {
            return Ok(slot);
        }
    }
    Err(Error::failed(format!(
        "{guest} has no free slot for a cloud-init drive"
    )))
}

impl Obstacle {
    const ALL: [Self; 4] = [
        Self::NoDrive,
        Self::OldIso,
        Self::FixedInstanceId,
        Self::ConfigDrive,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::NoDrive => "drive",
            Self::OldIso => "iso",
            Self::FixedInstanceId => "id",
            Self::ConfigDrive => "format",
        }
    }

    /// Whether the VM's config has what this obstacle consists of.
    pub fn is_in(self, guest: &Guest) -> bool {
        let has_drive = matches!(Drive::cloud_init(guest), Ok(Some(_)));
        let has_iso = matches!(isos::attached(guest), Ok(Some(_)));
        match self {
            Self::NoDrive => {
                !has_drive && !has_iso && guest.config.keys().any(|key| is_setting(key))
            }
            Self::OldIso => has_iso,
            Self::FixedInstanceId => has_drive && inputs::snippet(guest, "meta").is_some(),
            Self::ConfigDrive => {
                has_drive
                    && is_linux_config_drive(guest)
                    && inputs::snippet(guest, "vendor").is_none()
            }
        }
    }

    pub fn note(self, marker: &mut Marker) {
        marker.set(inputs::OBSTACLE, Some(self.word().to_owned()));
    }

    /// The obstacle that the marker names, if it is still there. An ISO that pvbook's own copy of a VM has
    /// inherited needs no note, as its name gives it away.
    pub fn noted(guest: &Guest, description: &Description) -> Option<Self> {
        if description
            .marker
            .as_ref()
            .is_some_and(|marker| marker.made)
            && isos::is_inherited(guest)
        {
            return Some(Self::OldIso);
        }
        let word = description.field(inputs::OBSTACLE)?;
        Self::ALL
            .into_iter()
            .find(|obstacle| obstacle.word() == word && obstacle.is_in(guest))
    }

    pub fn error(self, guest: &Guest) -> Error {
        let (why, help) = match self {
            Self::NoDrive => (
                "it has no cloud-init drive",
                "run `cloudinit_regen`, which adds one, or `cloudinit_iso` before the VM is started",
            ),
            Self::OldIso => (
                "it reads an ISO that was built from older settings, or for another VM",
                "run `cloudinit_iso` for this VM after its settings are changed and before it is started",
            ),
            Self::FixedInstanceId => (
                "its meta data keeps the instance-id, and cloud-init applies users, keys and \
                 addresses only to a new instance",
                "change the instance-id too and run `cloudinit_regen` or `cloudinit_iso`, or give \
                 that task `keep_instance: true`",
            ),
            Self::ConfigDrive => (
                "with `citype: configdrive2`, cloud-init rejects the whole drive unless the \
                 vendor data is JSON",
                "set `citype: nocloud`, or give `cicustom` a vendor snippet that holds JSON, such as {}",
            ),
        };
        Error::setup(format!(
            "the cloud-init settings of {guest} do not reach the guest: {why}"
        ))
        .help(help)
    }
}

/// Refuses to boot a VM without the settings that pvbook has given it.
pub(crate) fn check_start(guest: &Guest) -> Result<()> {
    // A hibernated VM does not boot: it goes on where it was.
    if guest.lock() == Some("suspended") {
        return Ok(());
    }
    match Obstacle::noted(guest, &Description::of(guest)?) {
        Some(obstacle) => Err(obstacle.error(guest)),
        None => Ok(()),
    }
}

/// A problem and its fix as one line, for where it is only reported.
pub(crate) fn as_warning(problem: &Error) -> String {
    match problem.fix() {
        Some(fix) => format!("{}; {fix}", problem.message()),
        None => problem.message().to_owned(),
    }
}

/// The VM's settings that go into PVE's own `part`, and so are void once other data replaces that part.
pub(crate) fn settings_in<'a>(guest: &'a Guest, part: &str) -> Vec<&'a str> {
    // Cloudbase-init finds the password and the keys in the meta data as well.
    let in_meta_data = inputs::is_windows(guest)
        && matches!(guest.get("citype"), None | Some("configdrive2"))
        && inputs::snippet(guest, "meta").is_none();
    let mut keys = Vec::new();
    for (key, value) in &guest.config {
        let belongs = match key.as_str() {
            "ciuser" => part == "user",
            "cipassword" | "sshkeys" => part == "user" && !in_meta_data,
            "ciupgrade" => part == "user" && value != "0",
            "nameserver" => part == "network",
            other => part == "network" && other.starts_with("ipconfig"),
        };
        if belongs {
            keys.push(key.as_str());
        }
    }
    keys
}

/// The error for `keys` that are void because `replacement` stands in for PVE's `part`.
pub(crate) fn voided(guest: &Guest, replacement: &str, part: &str, keys: &[&str]) -> Error {
    let keys = keys.join(", ");
    let advice = if part == "user" {
        ", or give it as vendor data, which adds to PVE's"
    } else {
        ""
    };
    Error::setup(format!(
        "{replacement} replaces PVE's {part} data for {guest}, which voids {keys}"
    ))
    .help(format!(
        "take them out of the playbook, and off the VM with `delete: [{keys}]`{advice}"
    ))
}
