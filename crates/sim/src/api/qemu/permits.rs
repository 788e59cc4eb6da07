//! Which privilege each setting needs.

use crate::Config;
use crate::api::call::Context;
use crate::api::storage::check_volume_access;
use crate::error::{Failure, Outcome, die, reject};
use crate::world::property::{self, Drive, Nic, slot};
use crate::world::{cloudinit, split_file_volid, storage_of, volume_owner};

const CLASSES: [(&str, &str); 6] = [
    (
        "VM.Config.CPU",
        "cores cpu cpulimit cpuunits numa smp sockets vcpus",
    ),
    ("VM.Config.Memory", "memory balloon shares allow-ksm"),
    (
        "VM.Config.HWType",
        "acpi hotplug kvm machine scsihw smbios1 tablet vga watchdog audio0 rng0",
    ),
    (
        "VM.Config.Options",
        "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype \
         protection reboot startdate startup tdf template",
    ),
    ("VM.Config.Disk", "boot bootdisk vmstatestorage"),
    ("VM.PowerMgmt", "freeze"),
];

/// Requires one of the privileges on the VM, or on the pool that it is being created in.
pub(in crate::api) fn require(call: &Context, any_of: &[&str]) -> Outcome {
    if call
        .get("pool")
        .is_some_and(|pool| call.allows(&format!("/pool/{pool}"), any_of))
    {
        return Ok(());
    }
    call.require(&format!("/vms/{}", call.vmid()), any_of)
}

pub(in crate::api) fn check_pool(call: &Context) -> Outcome {
    match call
        .get("pool")
        .filter(|pool| !call.sim.world().pools.contains_key(*pool))
    {
        Some(pool) => Err(Failure::forbidden(format!("pool '{pool}' does not exist"))),
        None => Ok(()),
    }
}

/// The right to make a VM with the id in the parameter `id`.
pub(in crate::api) fn may_allocate(call: &Context, id: &str) -> Outcome {
    let paths = [
        Some(format!("/vms/{}", call.text(id))),
        call.get("pool").map(|pool| format!("/pool/{pool}")),
    ];
    if paths
        .iter()
        .flatten()
        .any(|path| call.allows(path, &["VM.Allocate"]))
    {
        Ok(())
    } else {
        Err(Failure::forbidden(""))
    }
}

/// The right to set or delete a key, as far as it does not depend on the value.
pub(super) fn check_key(call: &Context, key: &str) -> Outcome {
    let numbered = |prefix: &&str| slot(key, prefix).is_some();
    let by_value = ["unused", "serial", "usb", "virtiofs"].iter().any(numbered)
        || (numbered(&"hostpci") && call.sim.since(8, 0))
        || property::is_drive(key)
        || key == "tags";
    let class = CLASSES
        .iter()
        .find(|(_, keys)| keys.split_whitespace().any(|known| known == key));
    match class {
        _ if call.caller.is_root() || by_value => Ok(()),
        Some((privilege, _)) if key == "startup" => {
            require(call, &[privilege]).and_then(|()| call.require("/", &["Sys.Modify"]))
        }
        Some((privilege, _)) => require(call, &[privilege]),
        None if numbered(&"numa") => require(call, &["VM.Config.CPU"]),
        None if numbered(&"net") || (numbered(&"ipconfig") && !call.sim.since(8, 0)) => {
            require(call, &["VM.Config.Network"])
        }
        None if cloudinit::is_key(key) => {
            require(call, &["VM.Config.Cloudinit", "VM.Config.Network"])
        }
        None => die(format!("only root can set '{key}' config")),
    }
}

/// The right to pass a host device through. Cloning a VM needs it too.
pub(super) fn check_passthrough(call: &Context, key: &str, value: &str) -> Outcome {
    let Some((kind, path)) = [("hostpci", "pci"), ("usb", "usb"), ("virtiofs", "dir")]
        .into_iter()
        .find(|(kind, _)| slot(key, kind).is_some() && !call.caller.is_root())
    else {
        return Ok(());
    };
    let device = property::parse(value, if kind == "virtiofs" { "dirid" } else { "host" });
    match (
        device.get("host"),
        device.get("mapping").or(device.get("dirid")),
    ) {
        (Some("spice"), _) => Ok(()),
        (Some(_), _) if kind == "usb" => {
            die(format!("only root can set '{key}' config for real devices"))
        }
        (Some(_), _) => die(format!(
            "only root can set '{key}' config for non-mapped devices"
        )),
        (None, None) => die("either 'host' or 'mapping' must be set."),
        (None, _) if device.has("romfile") => reject(key, "only root@pam can set 'romfile' option"),
        (None, Some(mapping)) => {
            call.require(&format!("/mapping/{path}/{mapping}"), &["Mapping.Use"])
        }
    }
}

/// The right to set or remove this particular value.
pub(super) fn check_value(call: &Context, key: &str, value: &str) -> Outcome {
    check_passthrough(call, key, value)?;
    check_bridge(call, key, value)?;
    if slot(key, "serial").is_some() && value != "socket" && !call.caller.is_root() {
        return die(format!(
            "only root can modify '{key}' config for real devices"
        ));
    }
    if ["serial", "usb", "hostpci"]
        .iter()
        .any(|kind| slot(key, kind).is_some())
    {
        return require(call, &["VM.Config.HWType"]);
    }
    if !property::is_drive(key) && slot(key, "unused").is_none() {
        return Ok(());
    }
    match Drive::parse(value) {
        drive if drive.is_cloudinit() => require(call, &["VM.Config.Cloudinit"])
            .and_then(|()| require(call, &["VM.Config.CDROM"])),
        drive if drive.is_cdrom() => require(call, &["VM.Config.CDROM"]),
        _ => require(call, &["VM.Config.Disk"]),
    }
}

pub(in crate::api) fn check_bridge(call: &Context, key: &str, value: &str) -> Outcome {
    if slot(key, "net").is_none() || !call.sim.since(8, 0) {
        return Ok(());
    }
    let options = Nic::parse(value).options;
    let Some(bridge) = options.get("bridge") else {
        return Ok(());
    };
    let tag = options
        .get("tag")
        .map(|tag| format!("/{tag}"))
        .unwrap_or_default();
    let zone = call
        .sim
        .world()
        .objects
        .zone_on(&call.node, bridge)
        .unwrap_or("localnetwork")
        .to_owned();
    call.require(&format!("/sdn/zones/{zone}/{bridge}{tag}"), &["SDN.Use"])
}

pub(in crate::api) fn check_tags(call: &Context, old: &str, new: &str) -> Outcome {
    let has = |list: &str, tag: &str| property::split_list(list).any(|listed| listed == tag);
    let registered = call.sim.world().datacenter.registered_tags.clone();
    if registered.iter().any(|tag| has(old, tag) != has(new, tag)) {
        call.require("/", &["Sys.Modify"])?;
    }
    // Unlike other settings, not by way of the pool that a new guest joins.
    call.require(&format!("/vms/{}", call.vmid()), &["VM.Config.Options"])
}

pub(super) fn check_holds_images(call: &Context, node: &str, storage: &str) -> Outcome {
    if call.sim.world().storage_on(node, storage)?.holds("images") {
        Ok(())
    } else {
        reject(
            "storage",
            format!("storage '{storage}' does not support vm images"),
        )
    }
}

/// The right to every volume and storage that the settings name.
pub(super) fn check_storages(call: &Context, settings: &Config) -> Outcome {
    for (key, drive) in settings.volumes() {
        let (volid, content) = (
            drive.file.as_str(),
            split_file_volid(&drive.file).map(|(_, content, _)| content),
        );
        match storage_of(volid) {
            _ if volid == "none" || volid.ends_with(":cloudinit") => {}
            _ if volid == "cdrom" => call.require("/", &["Sys.Console"])?,
            Some(storage) if drive.requested_size().is_some() && !drive.is_cdrom() => {
                call.require_space(storage)?;
                check_holds_images(call, &call.node, storage)?;
            }
            _ if content.is_some_and(|content| content != "iso") => {
                return reject(key, "content type needs to be 'images' or 'iso'");
            }
            _ => check_volume_access(call, volid, Some(call.vmid()))?,
        }
        let Some(source) = drive.options.get("import-from") else {
            continue;
        };
        match (
            split_file_volid(source),
            volume_owner(source).filter(|_| storage_of(source).is_some()),
        ) {
            (Some((_, content, _)), _) if content != "import" => {
                return reject(
                    key,
                    format!(
                        "{source} has wrong type '{content}' - needs to be 'images' or 'import'"
                    ),
                );
            }
            (None, Some(owner)) => call.require(&format!("/vms/{owner}"), &["VM.Clone"])?,
            _ => check_volume_access(call, source, Some(call.vmid()))?,
        }
    }
    Ok(())
}
