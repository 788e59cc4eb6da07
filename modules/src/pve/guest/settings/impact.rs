//! What a changed key does to a running VM. The rules are those of qemu-server's `vmconfig_hotplug_pending`.

use pvbook_converge::{Guest, GuestKind};
use pvbook_pve::props::Props;
use pvbook_pve::tags;

use super::compare::Edit;
use super::keys::{Form, Right};
use crate::pve::guest::drive::{Drive, bus};

const AT_ONCE: &[&str] = &[
    "cpulimit",
    "cpuunits",
    "description",
    "hookscript",
    "migrate_downtime",
    "migrate_speed",
    "onboot",
    "protection",
    "shares",
    "startup",
    "tags",
    "vmstatestorage",
];
/// A NIC is replaced when one of these changes.
const NIC_IDENTITY: &[&str] = &["model", "macaddr", "queues", "mtu"];
/// QEMU takes these only when a disk is attached.
const FIXED_WHILE_ATTACHED: &[&str] = &[
    "aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor",
];

fn can_hot_plug(vm: &Guest, feature: &str) -> bool {
    let hotplug = vm
        .in_effect("hotplug")
        .filter(|features| *features != "1")
        .unwrap_or("network,disk,usb");
    tags::split(hotplug).any(|allowed| allowed == feature)
}

/// Whether a disk can enter or leave `slot` while the VM runs.
pub(crate) fn plugs_disk(vm: &Guest, slot: &str) -> bool {
    can_hot_plug(vm, "disk") && matches!(bus(slot), Some("scsi" | "virtio"))
}

/// Whether PVE applies the edit to a running VM, rather than keeping it for the next start.
pub(super) fn hot_plugs(guest: &Guest, edit: &Edit) -> bool {
    if guest.kind == GuestKind::Container {
        return super::container::hot_plugs(guest, edit);
    }
    let allows = |feature| can_hot_plug(guest, feature);
    let old = guest.in_effect(&edit.name);
    let both = old
        .and_then(|old| Props::parse(&edit.name, old).ok())
        .zip(edit.new_props());
    let keeps = |parts: &[&str]| {
        both.as_ref()
            .is_some_and(|(old, new)| parts.iter().all(|part| old.get(part) == new.get(part)))
    };
    match edit.key.name {
        name if AT_ONCE.contains(&name) || edit.key.right == Right::CloudInit => true,
        "net" => {
            let bridged = both
                .as_ref()
                .is_some_and(|(old, new)| old.get("bridge").and(new.get("bridge")).is_some());
            allows("network") || (bridged && keeps(NIC_IDENTITY))
        }
        "memory" => allows("memory"),
        "vcpus" => allows("cpu"),
        "tablet" => allows("usb"),
        "usb" => {
            allows("usb")
                && matches!(
                    guest.get("ostype"),
                    Some("l26" | "win8" | "win10" | "win11")
                )
        }
        "balloon" => (old == Some("0")) == (edit.new.as_deref() == Some("0")),
        "agent" => keeps(&["enabled", "type", "freeze-fs"]),
        "hotplug" => ![old, edit.new.as_deref()]
            .iter()
            .flatten()
            .any(|set| set.contains("cpu") || set.contains("memory")),
        "efidisk0" | "tpmstate0" => false,
        _ if edit.key.form == Form::Drive => match &both {
            Some((old, _)) if !edit.replaces_disk() => {
                Drive::new(&edit.name, old.clone()).is_cdrom() || keeps(FIXED_WHILE_ATTACHED)
            }
            _ => plugs_disk(guest, &edit.name),
        },
        _ => false,
    }
}
