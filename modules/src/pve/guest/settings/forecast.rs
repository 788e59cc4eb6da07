//! The config that PVE will hold after a write of settings, with all that it rewrites or fills in.

use pvbook_converge::{Diff, Guest, GuestKind, Result, UNKNOWN};
use pvbook_pve::DiskSize;
use pvbook_pve::props::Props;

use super::compare::Edit;
use super::keys::Form;
use super::{Context, Stage, Update, boot, drives, impact, windows};
use crate::pve::guest::drive::{Drive, VolumeNames, apply_pending};

/// The size of a TPM's state (qemu-server, `TPMSTATE_DISK_SIZE` in Drive.pm).
const TPM_STATE_SIZE: &str = "4M";
/// How PVE writes the size of a container's volume that is a plain directory (pve-common, `format_size`).
const EMPTY_SIZE: &str = "0T";

impl Update {
    /// The config as PVE will hold it, the description aside.
    pub fn foresee(&self) -> Result<Guest> {
        let Context {
            guest,
            power,
            edits,
            stage,
            ..
        } = &self.context;
        let mut after = guest.clone();
        // A stopped container takes only the keys that the write names.
        if !power.running && guest.kind == GuestKind::Vm {
            apply_pending(&mut after)?;
        }
        if let Some(name) = self.name.clone().filter(|name| !name.is_empty()) {
            after.set(guest.kind.name_key(), Some(name));
        }
        let mut names = self.volume_names();
        for edit in self.edits_in_order() {
            let value = self.stored_value(edit, &mut names)?;
            self.write(
                &mut after,
                &edit.name,
                value,
                impact::hot_plugs(guest, edit),
            );
        }
        for diff in self.side_effects() {
            self.write(&mut after, &diff.key, diff.after, false);
        }
        for edit in edits.iter().filter(|edit| edit.key.form == Form::Drive) {
            update_unused(guest, &mut after, edit)?;
        }
        if edits.iter().any(|edit| edit.key.form == Form::Password) {
            after.mask_password();
        }
        if *stage == Stage::ToBeCreated {
            fill_in_defaults(&mut after)?;
        }
        after.config.sort_keys();
        after.pending.sort_keys();
        Ok(after)
    }

    /// What PVE changes unasked in an existing guest.
    pub(super) fn side_effects(&self) -> Vec<Diff> {
        let Context {
            guest,
            edits,
            pinning,
            ..
        } = &self.context;
        let diffs = [
            boot::side_effect(guest, edits),
            boot::drops_bootdisk(guest, edits),
            pinning.clone(),
        ];
        diffs.into_iter().flatten().collect()
    }

    /// PVE goes through the keys of an update to a VM in no fixed order (qemu-server, `update_vm_api`).
    fn volume_names(&self) -> VolumeNames {
        let Context {
            guest,
            edits,
            stage,
            volume_names,
            ..
        } = &self.context;
        let mut names = volume_names.clone();
        if guest.kind == GuestKind::Vm && *stage != Stage::ToBeCreated {
            let mut disks: Vec<Drive> = edits.iter().filter_map(Edit::new_drive).collect();
            disks.retain(|disk| drives::allocation(disk).is_some());
            let storages: Vec<&str> = disks.iter().filter_map(Drive::storage).collect();
            names.allocated_in_any_order(&storages);
        }
        names
    }

    /// PVE allocates volumes in the alphabetical order of their keys, except for a new container: there `rootfs`
    /// comes first, and the mount points follow by number (pve-container, `valid_volume_keys`).
    fn edits_in_order(&self) -> Vec<&Edit> {
        let Context {
            guest,
            edits,
            stage,
            ..
        } = &self.context;
        let mut edits: Vec<&Edit> = edits.iter().collect();
        edits.sort_by_key(|edit| &edit.name);
        if guest.kind == GuestKind::Container && *stage == Stage::ToBeCreated {
            edits.sort_by_key(|edit| (edit.name != "rootfs", edit.name.len()));
        }
        edits
    }

    /// Puts a value into `after`, where it is pending unless the guest is stopped or PVE `hot_plugs` it.
    fn write(&self, after: &mut Guest, key: &str, value: Option<String>, hot_plugs: bool) {
        let old = self.context.guest.in_effect(key).map(str::to_owned);
        if self.context.power.running && !hot_plugs && old != value {
            after.pending.insert(key.to_owned(), old);
        } else {
            after.pending.shift_remove(key);
        }
        after.set(key, value);
    }

    fn stored_value(&self, edit: &Edit, names: &mut VolumeNames) -> Result<Option<String>> {
        let Some(given) = &edit.new else {
            return Ok(None);
        };
        if let Some(drive) = edit.new_drive() {
            return Ok(Some(self.stored_drive(drive, names)?.props.to_string()));
        }
        Ok(Some(match (edit.key.name, self.context.tag_style) {
            ("net", _) => stored_nic(self.context.guest.kind, &edit.name, given)?,
            ("tags", Some(style)) => style.stored(given),
            ("vmgenid", _) if given == "1" => UNKNOWN.to_owned(),
            _ => given.clone(),
        }))
    }

    fn stored_drive(&self, mut drive: Drive, names: &mut VolumeNames) -> Result<Drive> {
        let Context { guest, sizes, .. } = &self.context;
        let read_size = sizes.iter().find(|(slot, _)| *slot == drive.slot);
        let size = match (read_size, drives::allocated_size(&drive)) {
            (Some((_, Some(size))), _) => Some(size.to_string()),
            (Some((_, None)), _) => Some(UNKNOWN.to_owned()),
            (None, Some(size)) => Some(rounded(guest.kind, size).to_string()),
            _ if drives::allocation(&drive).is_none() => None,
            _ if drive.slot == "tpmstate0" => Some(TPM_STATE_SIZE.to_owned()),
            // The size of an import is in its file, and that of an EFI disk depends on the node's firmware.
            _ if guest.kind == GuestKind::Vm => Some(UNKNOWN.to_owned()),
            _ => Some(EMPTY_SIZE.to_owned()),
        };
        if let Some(size) = size {
            drive.props.set("size", &size)?;
        }
        if drives::allocates(&drive) {
            let storage = drive.storage().unwrap_or_default().to_owned();
            return names.allocate(drive, &storage);
        }
        // PVE writes a VM's drives anew, and keeps a container's mount point as it is given.
        if guest.kind == GuestKind::Vm {
            drive.props.sort();
        }
        Ok(drive)
    }
}

/// PVE rounds a VM's new disk up to KiB (pve-common, `convert_size`), and a container's volume down to MiB
/// (pve-container, `create_disks`).
fn rounded(kind: GuestKind, size: DiskSize) -> DiskSize {
    DiskSize::from_bytes(match kind {
        GuestKind::Vm => size.bytes().div_ceil(1 << 10).saturating_mul(1 << 10),
        GuestKind::Container => size.bytes() >> 20 << 20,
    })
}

/// PVE draws a MAC address for a NIC that has none.
fn stored_nic(kind: GuestKind, key: &str, given: &str) -> Result<String> {
    let mut nic = Props::parse(key, given)?;
    if nic.get(kind.mac_key()).is_none() {
        nic.set(kind.mac_key(), UNKNOWN)?;
    }
    if kind == GuestKind::Container {
        nic.set("type", "veth")?;
    }
    nic.sort();
    Ok(nic.to_string())
}

/// A disk that leaves its slot becomes an `unusedN`, and one that is attached stops being one.
fn update_unused(before: &Guest, after: &mut Guest, edit: &Edit) -> Result<()> {
    match (Drive::at(before, &edit.name)?, edit.new_drive()) {
        (Some(old), new) => {
            let leaves = new.is_none() || edit.replaces_disk();
            if leaves && !after.pending.contains_key(&edit.name) {
                old.set_aside(after);
            }
        }
        (None, Some(new)) => {
            after
                .config
                .retain(|key, volume| !key.starts_with("unused") || volume != new.volume());
        }
        (None, None) => {}
    }
    Ok(())
}

/// What PVE adds to the config of a guest that it creates (`create_vm` in qemu-server's API2/Qemu.pm and in
/// pve-container's API2/LXC.pm).
fn fill_in_defaults(guest: &mut Guest) -> Result<()> {
    let mut defaults = Vec::new();
    match guest.kind {
        GuestKind::Vm => {
            defaults.push((boot::KEY, boot::default_for(guest)?));
            defaults.push(("meta", format!("creation-qemu={UNKNOWN},ctime={UNKNOWN}")));
            defaults.push(("smbios1", format!("uuid={UNKNOWN}")));
            if guest.get("arch") != Some("aarch64") {
                defaults.push(("vmgenid", UNKNOWN.to_owned()));
            }
            if windows::is_windows(guest.get("ostype"))
                && let Some(machine) = windows::pinned_machine(guest)
            {
                guest.set(windows::MACHINE, Some(machine));
            }
        }
        GuestKind::Container => {
            defaults.extend(["arch", "ostype"].map(|key| (key, UNKNOWN.to_owned())));
            defaults.extend(["memory", "swap"].map(|key| (key, "512".to_owned())));
        }
    }
    for (key, value) in defaults {
        guest.config.entry(key.to_owned()).or_insert(value);
    }
    Ok(())
}
