//! Values that PVE accepts, and stores as something else.

use crate::Config;
use crate::api::call::Context;
use crate::error::{Outcome, reject};
use crate::world::property::{self, Drive};

/// `clamp_cpu_shares`, on a node with cgroup v2.
pub(crate) fn cpu_units(value: &str) -> String {
    value
        .parse::<u64>()
        .map_or_else(|_| value.to_owned(), |units| units.min(10_000).to_string())
}

/// `write_vm_config` never writes `smp`.
pub(super) fn drop_smp(config: &mut Config) {
    if let Some(count) = config.remove("smp").filter(|_| !config.has("sockets")) {
        config.set("sockets", count);
        config.remove("cores");
    }
}

/// `parse_drive`: aliases, and the limits that exclude each other.
pub(super) fn drive_limits(key: &str, drive: &mut Drive) -> Outcome {
    let options = &mut drive.options;
    let mut clash = false;
    for limit in ["bps", "bps_rd", "bps_wr"] {
        // PVE divides whether the limit is defined, not the limit.
        if options.remove(limit).is_some() {
            clash |= options.set(&format!("m{limit}"), "0.000").is_some();
        }
    }
    for limit in ["bps_rd", "bps_wr", "iops_rd", "iops_wr"] {
        if let Some(seconds) = options.remove(&format!("{limit}_length")) {
            clash |= options
                .set(&format!("{limit}_max_length"), seconds)
                .is_some();
        }
    }
    let is_set = |option: &str| options.get(option).is_some_and(|value| value != "0");
    for both in ["mbps", "iops"] {
        clash |= is_set(both) && (is_set(&format!("{both}_rd")) || is_set(&format!("{both}_wr")));
    }
    if clash {
        reject(key, "unable to parse drive options")
    } else {
        Ok(())
    }
}

/// `check_and_pin_machine_string`: the `machine` that a Windows VM gets, if its own names no version.
pub(super) fn pinned_machine(call: &Context, machine: Option<&str>) -> Option<String> {
    let mut parts = property::parse(machine.unwrap_or_default(), "type");
    let family = match parts.remove("type").as_deref() {
        None | Some("pc") => "pc-i440fx",
        Some("q35") => "pc-q35",
        Some("virt") => "virt",
        Some(_) => return None,
    };
    let releases = [((9, 0), "10.0"), ((8, 4), "9.2"), ((8, 0), "8.0")];
    let installed = releases
        .iter()
        .find(|((major, minor), _)| call.sim.since(*major, *minor));
    let mut pinned = format!("{family}-{}", installed.map_or("7.2", |(_, qemu)| qemu));
    for (option, value) in &parts {
        pinned.push_str(&format!(",{option}={value}"));
    }
    Some(pinned)
}
