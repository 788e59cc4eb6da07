//! Which privilege each of a container's settings needs.

use crate::Config;
use crate::api::call::Context;
use crate::api::qemu::permits::{check_bridge, check_tags, require};
use crate::api::storage::check_volume_access;
use crate::error::{Failure, Outcome};
use crate::world::property::{self, Drive, slot};
use crate::world::storage_of;

fn root_only(what: &str) -> Outcome {
    Err(Failure::forbidden(format!(
        "{what} is only allowed for root@pam"
    )))
}

/// The right to set a key, or with `None` to delete it, in a container that now has the config `old`.
pub(super) fn check(call: &Context, old: &Config, key: &str, new: Option<&str>) -> Outcome {
    match key {
        _ if call.caller.is_root() => Ok(()),
        "cores" | "cpuunits" | "cpulimit" => require(call, &["VM.Config.CPU"]),
        "memory" | "swap" => require(call, &["VM.Config.Memory"]),
        "nameserver" | "searchdomain" | "hostname" => require(call, &["VM.Config.Network"]),
        "hookscript" => root_only("changing the hookscript"),
        "features" => check_features(call, old, new),
        "tags" => check_tags(
            call,
            old.get(key).unwrap_or_default(),
            new.unwrap_or_default(),
        ),
        _ if slot(key, "dev").is_some() => root_only("configuring device passthrough"),
        _ if slot(key, "net").is_some() => {
            require(call, &["VM.Config.Network"])?;
            new.into_iter()
                .flat_map(|new| [old.get(key), Some(new)])
                .flatten()
                .try_for_each(|nic| check_bridge(call, key, nic))
        }
        _ if property::is_mount(key) => {
            require(call, &["VM.Config.Disk"])?;
            new.map_or(Ok(()), |text| check_mount(call, &Drive::parse(text)))
        }
        _ => require(call, &["VM.Config.Options"]),
    }
}

fn check_mount(call: &Context, mount: &Drive) -> Outcome {
    match (storage_of(&mount.file), mount.requested_size()) {
        _ if mount.file.starts_with("/dev/") => root_only("mount point type device"),
        _ if mount.file.starts_with('/') => root_only("mount point type bind"),
        (Some(storage), Some(_)) => call.require_space(storage),
        (None, Some(_)) => Ok(()),
        _ => check_volume_access(call, &mount.file, Some(call.vmid())),
    }
}

fn check_features(call: &Context, old: &Config, new: Option<&str>) -> Outcome {
    if !old.flag("unprivileged") {
        return root_only("changing feature flags for privileged container");
    }
    let [before, after] =
        [old.get("features"), new].map(|text| property::parse(text.unwrap_or_default(), ""));
    let differs = |key: &&String| before.get(key) != after.get(key);
    let changed: Vec<&String> = before
        .iter()
        .chain(&after)
        .map(|(key, _)| key)
        .filter(differs)
        .collect();
    if changed.is_empty() {
        Ok(())
    } else if changed.iter().all(|key| *key == "nesting") {
        require(call, &["VM.Allocate"])
    } else {
        root_only("changing feature flags (except nesting)")
    }
}
