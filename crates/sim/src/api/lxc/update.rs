//! Changing a container's configuration. Each change is pending first, and then takes effect if it can.

use std::collections::BTreeMap;

use super::permits;
use crate::api::call::{Call, Context};
use crate::api::qemu::{VM, rewrites};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{container, formats, list, text};
use crate::world::property::{self, Drive, slot, split_list};
use crate::world::{NewVolume, World, storage_of, volume_owner};
use crate::{Config, Guest};

const ANY_CONFIG: &[&str] = &[
    "VM.Config.Disk",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];

/// Keys that a running container takes at once, whether they are set or deleted.
const IMMEDIATE: &str = "description onboot startup protection hostname hookscript cores tags lock memory swap cpulimit cpuunits";

pub(super) fn routes(table: &mut Table) {
    table
        .add("PUT /nodes/{node}/lxc/{vmid}/config", update)
        .needs(VM, ANY_CONFIG)
        .params(container::SETTINGS)
        .params(&[
            list("delete|revert", formats::config_id),
            text("digest").max_length(40),
        ]);
}

/// The request's settings, in the form in which they are stored.
pub(super) fn settings(call: &Context) -> Config {
    let given = call
        .params
        .iter()
        .filter(|(key, _)| container::setting(key, call.sim.version).is_some());
    let stored = |key: &str, value: &str| match key {
        "tags" => call.sim.world().normal_tags(value),
        "nameserver" | "searchdomain" => split_list(value).collect::<Vec<_>>().join(" "),
        "cpuunits" => rewrites::cpu_units(value),
        "description" => value.trim_end_matches('\n').to_owned(),
        _ => value.to_owned(),
    };
    given
        .map(|(key, value)| (key, stored(key, value)))
        .collect()
}

fn check_lists(call: &Context, settings: &Config) -> Outcome {
    for list in ["revert", "delete"] {
        for key in split_list(call.text(list)) {
            if container::setting(key, call.sim.version).is_none() {
                return reject(list, format!("unknown option '{key}'"));
            }
            if settings.has(key) {
                return reject(
                    list,
                    format!("you can't use '-{key}' and -{list} {key}' at the same time"),
                );
            }
        }
    }
    Ok(())
}

/// Enters the request's changes as pending ones.
fn queue(call: &Context, container: &mut Guest, settings: &Config) -> Outcome {
    let vmid = container.vmid;
    for key in split_list(call.text("revert")) {
        permits::check(call, &container.config, key, None)?;
        container.pending.remove(key);
        container.pending_delete.remove(key);
    }
    for key in split_list(call.text("delete")) {
        permits::check(call, &container.config, key, None)?;
        match key {
            _ if !container.config.has(key) && !container.pending.has(key) => continue,
            "memory" | "rootfs" | "ostype" => {
                return die(format!("unable to delete required option '{key}'"));
            }
            "unprivileged" => return die("unable to delete read-only option: 'unprivileged'"),
            _ if property::is_mount(key) || slot(key, "unused").is_some() => {
                container.check_protection(&format!("can't remove CT {vmid} drive '{key}'"))?;
            }
            _ => {}
        }
        // A pending value of the key stays, and is applied after the deletion.
        container.pending_delete.insert(key.to_owned(), false);
    }
    for (key, value) in settings {
        permits::check(call, &container.config, key, Some(value))?;
        if key == "unprivileged" {
            return die("unable to modify read-only option: 'unprivileged'");
        }
        if property::is_mount(key) {
            container.check_protection(&format!("can't update CT {vmid} drive '{key}'"))?;
            let mount = Drive::parse(value);
            if !mount.file.starts_with('/')
                && !call
                    .sim
                    .world()
                    .storage_holding(&mount.file)?
                    .holds("rootdir")
            {
                let storage = storage_of(&mount.file).unwrap_or_default();
                return die(format!(
                    "storage '{storage}' does not allow content type 'rootdir' (Container)"
                ));
            }
        }
        container.pending.set(key, value);
        container.pending_delete.remove(key);
    }
    container
        .pending
        .retain(|key, value| container.config.get(key) != Some(value));
    container
        .pending_delete
        .retain(|key, _| container.config.has(key));
    Ok(())
}

async fn update(call: Call) -> Outcome {
    let settings = settings(&call);
    if settings.is_empty() && call.get("delete").or(call.get("revert")).is_none() {
        return die("no options specified");
    }
    let job = call.job();
    let _held = job.lock_vm(call.vmid()).await?;
    job.work(call.sim.durations.config).await?;
    let mut container = call.unlocked_vm()?;
    check_lists(&call, &settings)?;
    queue(&call, &mut container, &settings)?;
    call.check_writable()?;
    let named =
        |key: &str| settings.has(key) || split_list(call.text("delete")).any(|gone| gone == key);
    let (mut world, mut errors) = (call.sim.world_mut(), BTreeMap::new());
    for key in waiting(&container) {
        if named(&key)
            && (!container.running || is_pluggable(&container, &key))
            && let Err(failure) = commit(&mut world, &mut container, &key)
        {
            let what = if container.running {
                format!("unable to hotplug {key}")
            } else {
                format!("unable to apply pending change {key} ")
            };
            errors.insert(key, format!("{what}: {}", failure.message));
        }
    }
    // With any error the file is not written, though a volume that was made for it stays.
    if !errors.is_empty() {
        return Err(Failure::parameters(errors));
    }
    // `update_lxc_config` needs the key, and runs once the file is written.
    let lost_arch = named("arch") && !container.config.has("arch");
    world.insert_guest(container);
    if lost_arch {
        return die("missing 'arch' - internal error");
    }
    Ok(())
}

fn waiting(container: &Guest) -> Vec<String> {
    let deleted = container
        .pending_delete
        .keys()
        .filter(|key| !container.pending.has(key));
    deleted
        .chain(container.pending.iter().map(|(key, _)| key))
        .cloned()
        .collect()
}

fn is_pluggable(container: &Guest, key: &str) -> bool {
    let numbered = |prefix| slot(key, prefix).is_some();
    let added = (numbered("mp") || numbered("dev")) && !container.config.has(key);
    // Only a NIC with a one-digit number is unplugged.
    let nic = slot(key, "net").is_some_and(|index| index < 10 || container.pending.has(key));
    IMMEDIATE.split(' ').any(|known| known == key) || nic || numbered("unused") || added
}

/// Applies everything, as a start or a stop does. What cannot be applied stays pending.
pub(super) fn apply_all(world: &mut World, container: &mut Guest) {
    for key in waiting(container) {
        let _ = commit(world, container, &key);
    }
}

/// Puts one pending change into effect.
fn commit(world: &mut World, container: &mut Guest, key: &str) -> Outcome {
    let new = match container.pending.get(key) {
        Some(text) if slot(key, "net").is_some() => {
            if container.running {
                super::power::check_bridge(world, &container.node, text)?;
            }
            Some(world.veth_with_mac(text, false))
        }
        Some(text) if slot(key, "mp").is_some() => {
            Some(realise(world, container, Drive::parse(text))?)
        }
        other => other.filter(|text| !text.is_empty()).map(String::from),
    };
    container.pending.remove(key);
    container.pending_delete.remove(key);
    let old = match &new {
        Some(value) => container.config.set(key, value),
        None => container.config.remove(key),
    };
    let [old, new] = [old, new].map(|text| text.map(|text| Drive::parse(&text).file));
    match old.filter(|old| Some(old) != new.as_ref() && volume_owner(old) == Some(container.vmid)) {
        Some(old) if slot(key, "mp").is_some() => container.add_unused(&old),
        Some(old) if slot(key, "unused").is_some() => {
            drop(world.remove_volume(&container.node, &old))
        }
        _ => {}
    }
    if property::is_mount(key) {
        container
            .config
            .retain(|key, value| !key.starts_with("unused") || Some(value) != new.as_deref());
    }
    Ok(())
}

/// A mount point with its volume made, or with the size of the volume that it names.
fn realise(world: &mut World, container: &Guest, mut mount: Drive) -> Outcome<String> {
    let Some(storage) = storage_of(&mount.file).map(String::from) else {
        return Ok(mount.to_string());
    };
    let size = match mount.requested_size() {
        Some(size) => {
            mount.file = world.create_volume(
                &container.node,
                &storage,
                &NewVolume::disk(container.vmid, size),
            )?;
            size
        }
        None => world.existing_volume(&container.node, &mount.file)?.size,
    };
    if mount.size().is_none() {
        mount.set_size(size);
    }
    Ok(mount.to_string())
}
