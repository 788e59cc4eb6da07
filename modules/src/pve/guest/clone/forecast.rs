//! The config that PVE gives a clone (`clone_vm` in qemu-server's API2/Qemu.pm and in pve-container's API2/LXC.pm).

use pvbook_converge::{GuestKind, Result};

use super::VmClone;
use super::route::Route;
use crate::pve::guest::addresses::{draw_generation_id, draw_macs, draw_smbios_uuid};
use crate::pve::guest::common::{ClonedFrom, Description, Marker};
use crate::pve::guest::drive::{Drive, Format, VolumeNames};
use crate::pve::guest::revoked_keys;

/// Keys that a clone does not inherit.
const DROPPED: &[&str] = &[
    "template",
    "lock",
    "parent",
    "snaptime",
    "vmstate",
    "runningcpu",
    "runningmachine",
];

impl Route {
    /// Fills in the clone's config.
    pub(super) fn foresee(&mut self, task: &VmClone, name: &str, names: VolumeNames) -> Result<()> {
        let description = self.description(task)?;
        let Self { source, clone, .. } = self;
        for key in source.config.keys().chain(source.pending.keys()) {
            if !DROPPED.contains(&key.as_str()) && !key.starts_with("unused") {
                clone.set(key, source.in_effect(key).map(str::to_owned));
            }
        }
        clone.set(clone.kind.name_key(), Some(name.to_owned()));
        clone.set("description", Some(description.encode()?));
        draw_macs(clone)?;
        if clone.kind == GuestKind::Vm {
            draw_smbios_uuid(clone)?;
            draw_generation_id(clone);
        }
        clone.config.sort_keys();
        clone.take_origin_of(source);
        self.give_own_volumes(task, names)
    }

    fn description(&self, task: &VmClone) -> Result<Description> {
        let source = &self.source;
        let mut marker = Marker::made(self.clone.vmid);
        // Even a direct clone shows on the source's node, unlocked, just before it moves.
        if task.is_marked_until_finished || source.node != self.destination {
            marker.set(Marker::PLACE, Some(self.destination.to_string()));
        }
        revoked_keys::note_inherited(source, &mut marker)?;
        ClonedFrom::new(source, task.snapshot.as_deref(), self.full)?
            .write(&mut marker, ClonedFrom::FIELD);
        let text = match task.settings.description() {
            Some(text) => text.to_owned(),
            None => Description::plain(source.get("description").unwrap_or_default()),
        };
        Ok(Description {
            text,
            marker: Some(marker),
        })
    }

    /// PVE goes through a VM's drives in alphabetical order, and through a container's in no fixed order.
    fn give_own_volumes(&mut self, task: &VmClone, mut names: VolumeNames) -> Result<()> {
        let mut drives = Drive::all(&self.clone)?;
        drives.retain(Drive::is_owned);
        let requested = self.storage.as_ref().map(|storage| storage.id.as_str());
        let storages: Vec<&str> = drives
            .iter()
            .filter_map(|drive| requested.or(drive.storage()))
            .collect();
        if self.clone.kind == GuestKind::Container {
            names.allocated_in_any_order(&storages);
        }
        for (drive, storage) in drives.iter().zip(storages) {
            let own = if self.full || drive.is_cloud_init() {
                names.copy(drive.clone(), storage, task.format.map(Format::word))?
            } else {
                names.link(drive.clone(), task.snapshot.is_some())?
            };
            self.clone.set(&own.slot, Some(own.props.to_string()));
        }
        Ok(())
    }
}
