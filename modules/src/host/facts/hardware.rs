//! Processors, memory, disks, mounts, firmware and virtualization.

use std::collections::BTreeSet;

use pvbook_converge::{Json, Map};
use serde_json::json;

use super::raw::{Collector, RawFacts, entries, pairs};
use crate::host::files::fstab::unescape;

pub(super) const COLLECTORS: &[Collector] = &[
    Collector {
        names: &[
            "hardware",
            "devices",
            "mounts",
            "processor",
            "processor_cores",
            "processor_count",
        ],
        minimal: false,
        files: "/proc/cpuinfo /proc/meminfo /proc/uptime /proc/mounts /sys/class/dmi/id/[bcps][hiory]*_* \
                /sys/block/*/size /sys/block/*/removable /sys/block/*/queue/rotational \
                /sys/block/*/queue/logical_block_size /sys/block/*/queue/discard_granularity \
                /sys/block/*/device/model /sys/block/*/device/vendor /sys/block/*/serial \
                /sys/block/*/*/start /sys/block/*/*[0-9]/size /sys/block/*/queue/scheduler \
                /sys/block/*/device/sas_address /sys/block/*/device/sas_device_handle \
                /sys/block/*/slaves/*/dev /sys/block/*/dm/name /sys/block/*/device/serial \
                /proc/self/mountinfo",
        script: r#"pv_field nproc; nproc
        pv_field links; ls -l /dev/disk/by-id /dev/disk/by-label /dev/disk/by-uuid
        while read -r d m t x; do
          case $d in /*|*:/*) ;; *) continue;; esac
          pv_field usage "$m "
          case $m in *\\*) m=$(printf '%s\n' "$m" | sed 's/\\/\\0/g'); m=$(printf %b "$m");; esac
          pv_timed stat -f -c '%S %b %a %c %d' "$m"
        done </proc/mounts"#,
        read: hardware,
    },
    Collector {
        names: &[
            "virtual",
            "virtualization_role",
            "virtualization_type",
            "virtualization_tech_guest",
            "virtualization_tech_host",
        ],
        minimal: false,
        files: "/proc/1/cgroup /proc/cpuinfo /proc/modules /run/systemd/container /sys/class/dmi/id/[bcps][hiory]*_*",
        script: r#"pv_field container; tr '\0' '\n' </proc/1/environ | sed -n 's/^container=//p'
        for f in /.dockerenv /run/.containerenv /dev/kvm /proc/xen; do [ ! -e $f ] || pv_field $f; done"#,
        read: virtualization,
    },
    Collector {
        names: &["loadavg"],
        minimal: false,
        files: "/proc/loadavg",
        script: "",
        read: |raw| {
            let loads = raw
                .text("/proc/loadavg")
                .split(' ')
                .map(|load| load.parse::<f64>().ok());
            json!({"loadavg": (["1m", "5m", "15m"].into_iter().zip(loads).collect::<Json>())})
        },
    },
    Collector {
        names: &["chroot", "is_chroot"],
        minimal: false,
        files: "",
        script: "[ ! -e /proc/1/root/. ] || [ / -ef /proc/1/root/. ] || pv_field chroot",
        read: |raw| json!({"is_chroot": raw.answer.has("chroot")}),
    },
];

fn hardware(raw: &RawFacts) -> Json {
    let parts = [processors(raw), memory(raw), firmware(raw), storage(raw)];
    Json::Object(parts.into_iter().flat_map(entries).collect())
}

fn processors(raw: &RawFacts) -> Json {
    let text = raw.text("/proc/cpuinfo");
    let values = |name: &'static str| {
        pairs(text)
            .filter(move |(key, _)| *key == name)
            .map(|(_, value)| value)
    };
    let number = |name| {
        values(name)
            .next()
            .and_then(|value| value.parse::<usize>().ok())
    };
    let threads = values("processor").count();
    let sockets = values("physical id").collect::<BTreeSet<_>>().len();
    let cores = number("cpu cores").unwrap_or(1).max(1);
    let described =
        pairs(text).filter(|(key, _)| matches!(*key, "processor" | "vendor_id" | "model name"));
    let uptime = raw
        .text("/proc/uptime")
        .split('.')
        .next()
        .and_then(|text| text.parse::<u64>().ok());
    json!({
        "processor": described.map(|(_, value)| value).collect::<Json>(),
        "processor_count": if sockets == 0 { threads } else { sockets },
        "processor_cores": cores,
        "processor_threads_per_core": number("siblings").unwrap_or(cores) / cores,
        "processor_vcpus": threads,
        "processor_nproc": raw.answer.get("nproc").parse().unwrap_or(threads),
        "flags": values("flags").next().unwrap_or_default().split_whitespace().collect::<Json>(),
        "uptime_seconds": uptime,
    })
}

fn memory(raw: &RawFacts) -> Json {
    let megabytes = |name: &str| {
        let value = pairs(raw.text("/proc/meminfo")).find(|(key, _)| *key == name);
        value
            .and_then(|(_, value)| value.split(' ').next()?.parse::<i64>().ok())
            .unwrap_or(0)
            / 1024
    };
    let [total, free, swap, swap_free] =
        ["MemTotal", "MemFree", "SwapTotal", "SwapFree"].map(megabytes);
    let reclaimable = free + megabytes("Cached") + megabytes("Buffers");
    json!({
        "memtotal_mb": total,
        "memfree_mb": free,
        "swaptotal_mb": swap,
        "swapfree_mb": swap_free,
        "memory_mb": {
            "real": {"total": total, "free": free, "used": total - free},
            "nocache": {"free": reclaimable, "used": total - reclaimable},
            "swap": {"total": swap, "free": swap_free, "used": swap - swap_free, "cached": megabytes("SwapCached")},
        },
    })
}

fn dmi<'a>(raw: &'a RawFacts, name: &str) -> &'a str {
    raw.file(&format!("/sys/class/dmi/id/{name}"))
        .filter(|value| !value.is_empty())
        .unwrap_or("NA")
}

fn firmware(raw: &RawFacts) -> Json {
    let names = "bios_date bios_vendor bios_version board_asset_tag board_name board_serial board_vendor \
                 board_version chassis_asset_tag chassis_serial chassis_vendor chassis_version product_name \
                 product_serial product_uuid product_version";
    let form = match dmi(raw, "chassis_type") {
        "NA" => "NA",
        "1" => "Other",
        "3" => "Desktop",
        "6" => "Mini Tower",
        "7" => "Tower",
        "9" => "Laptop",
        "10" => "Notebook",
        "17" => "Main Server Chassis",
        "23" => "Rack Mount Chassis",
        "28" => "Blade",
        "35" => "Mini PC",
        _ => "Unknown",
    };
    let more = [
        ("system_vendor", dmi(raw, "sys_vendor")),
        ("form_factor", form),
    ];
    names
        .split(' ')
        .map(|name| (name, dmi(raw, name)))
        .chain(more)
        .collect()
}

fn human_size(sectors: i64) -> String {
    let mut size = sectors as f64 * 512.0;
    let mut unit = "Bytes";
    for larger in ["KB", "MB", "GB", "TB", "PB"] {
        if size >= 1024.0 {
            size /= 1024.0;
            unit = larger;
        }
    }
    format!("{size:.2} {unit}")
}

/// The kind (`uuid`), name and device of each link under `/dev/disk`.
fn disk_links(listing: &str) -> Vec<(&str, &str, &str)> {
    let mut kind = "";
    let mut links = Vec::new();
    for line in listing.lines() {
        if let Some(heading) = line.strip_prefix("/dev/disk/by-") {
            kind = heading.trim_end_matches(':');
        } else if let Some((left, device)) = line.split_once(" -> ../../") {
            links.push((kind, left.rsplit(' ').next().unwrap_or_default(), device));
        }
    }
    links
}

/// The devices that are built on `device`, such as `dm-0` or `md1`.
fn masters<'a>(raw: &'a RawFacts, device: &str) -> Vec<&'a str> {
    let suffix = format!("/slaves/{device}/dev");
    raw.paths()
        .filter_map(|path| path.strip_prefix("/sys/block/")?.strip_suffix(&suffix))
        .collect()
}

/// The names of the device mapper's devices among its [`masters`].
fn holders<'a>(raw: &'a RawFacts, device: &str) -> Vec<&'a str> {
    masters(raw, device)
        .into_iter()
        .filter_map(|master| raw.file(&format!("/sys/block/{master}/dm/name")))
        .collect()
}

/// The name that the links under `/dev/disk` have for a device: `dm-1` for `/dev/mapper/pve-root`.
fn kernel_name<'a>(raw: &'a RawFacts, device: &'a str) -> &'a str {
    let mapped = device.strip_prefix("/dev/mapper/").and_then(|name| {
        raw.between("/sys/block/", "/dm/name")
            .find(|block| raw.text(&format!("/sys/block/{block}/dm/name")) == name)
    });
    mapped.unwrap_or(device.trim_start_matches("/dev/"))
}

/// Whether only a part of a file system is mounted on `path`.
fn is_bind_mount(raw: &RawFacts, path: &str) -> bool {
    raw.text("/proc/self/mountinfo").lines().any(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next() != Some("/") && fields.next() == Some(path)
    })
}

fn storage(raw: &RawFacts) -> Json {
    let listing = raw.answer.get("links");
    let links = disk_links(&listing);
    let linked = |kind: &str, device: &str| -> Vec<&str> {
        links
            .iter()
            .filter(|link| link.0 == kind && link.2 == device)
            .map(|link| link.1)
            .collect()
    };
    let links_of = |device: &str| {
        json!({
            "ids": linked("id", device),
            "labels": linked("label", device),
            "masters": masters(raw, device),
            "uuids": linked("uuid", device),
        })
    };
    let mut devices = Map::new();
    for name in raw.between("/sys/block/", "/size") {
        let base = format!("/sys/block/{name}/");
        let file = |part: &str| raw.file(&format!("{base}{part}"));
        let sectors = |part: &str| raw.number(&format!("{base}{part}size")).unwrap_or(0);
        let partition = |part: &str| {
            let sectors = sectors(&format!("{part}/"));
            json!({
                "start": file(&format!("{part}/start")),
                "sectors": sectors,
                "sectorsize": 512,
                "holders": holders(raw, part),
                "size": human_size(sectors),
                "uuid": linked("uuid", part).first(),
                "links": links_of(part),
            })
        };
        // The kernel counts in 512 bytes, whatever the size of the disk's own sectors.
        let sector_size = raw.number(&format!("{base}queue/logical_block_size"));
        let own_sectors = sectors("") / (sector_size.unwrap_or(512) / 512).max(1);
        let scheduler = file("queue/scheduler").and_then(|all| all.split(['[', ']']).nth(1));
        let mut device = entries(json!({
            "holders": holders(raw, name),
            "scheduler_mode": scheduler.unwrap_or_default(),
            "sas_address": file("device/sas_address"),
            "sas_device_handle": file("device/sas_device_handle"),
            "model": file("device/model"),
            "vendor": file("device/vendor"),
            "removable": file("removable"),
            "rotational": file("queue/rotational"),
            "support_discard": file("queue/discard_granularity"),
            "sectors": own_sectors,
            "sectorsize": file("queue/logical_block_size"),
            "size": human_size(sectors("")),
            "links": links_of(name),
            "partitions": raw.between(&base, "/start").map(|part| (part, partition(part))).collect::<Json>(),
        }));
        if let Some(serial) = file("device/serial").or(file("serial")) {
            device.insert("serial".into(), serial.into());
        }
        let ids = linked("id", name);
        if let Some(wwn) = ids.iter().find_map(|id| id.strip_prefix("wwn-")) {
            device.insert("wwn".into(), wwn.into());
        }
        devices.insert(name.to_owned(), device.into());
    }
    let usages: Vec<_> = raw
        .answer
        .fields
        .all("usage")
        .map(String::from_utf8_lossy)
        .collect();
    let mount = |line: &str| {
        let [device, path, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        if !device.starts_with('/') && !device.contains(":/") {
            return None;
        }
        let usage = usages
            .iter()
            .find_map(|usage| usage.strip_prefix(path)?.strip_prefix(' '))?;
        let uuid = linked("uuid", kernel_name(raw, device))
            .first()
            .copied()
            .unwrap_or("N/A");
        let bind = if is_bind_mount(raw, path) {
            ",bind"
        } else {
            ""
        };
        let options = format!("{options}{bind}");
        let mut mount = entries(json!({
            "device": unescape(device), "mount": unescape(path), "fstype": kind, "options": options,
            "dump": 0, "passno": 0, "uuid": uuid,
        }));
        let numbers: Vec<u64> = usage
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect();
        if let [size, blocks, free, inodes, free_inodes] = numbers[..] {
            mount.extend(entries(json!({
                "size_total": blocks.saturating_mul(size), "size_available": free.saturating_mul(size),
                "block_size": size, "block_total": blocks, "block_available": free,
                "block_used": blocks.saturating_sub(free),
                "inode_total": inodes, "inode_available": free_inodes,
                "inode_used": inodes.saturating_sub(free_inodes),
            })));
        }
        Some(mount)
    };
    let mut mounts: Vec<Map> = Vec::new();
    for mount in raw.text("/proc/mounts").lines().filter_map(mount) {
        // A later mount on the same path hides the earlier one.
        mounts.retain(|earlier| earlier.get("mount") != mount.get("mount"));
        mounts.push(mount);
    }
    json!({"devices": devices, "mounts": mounts})
}

/// The kinds of container that the target shows signs of, in the order in which Ansible trusts those signs.
fn container_kinds(raw: &RawFacts) -> Vec<&str> {
    let cgroups = raw.text("/proc/1/cgroup");
    let declared = raw.answer.get("container");
    let told_by_systemd = raw.text("/run/systemd/container");
    let signs = [
        (
            "docker",
            cgroups.contains("/docker/") || cgroups.contains("/docker-"),
        ),
        (
            "lxc",
            cgroups.contains("/lxc/") || cgroups.contains("/machine.slice/machine-lxc"),
        ),
        (
            "containerd",
            cgroups.contains("/system.slice/containerd.service"),
        ),
        ("lxc", declared.starts_with("lxc")),
        ("podman", declared.starts_with("podman")),
        ("container", !declared.is_empty()),
        (told_by_systemd, !told_by_systemd.is_empty()),
        ("docker", raw.answer.has("/.dockerenv")),
        // Only root can read the environment of process 1.
        (
            "podman",
            raw.answer.has("/run/.containerenv") && declared.is_empty(),
        ),
    ];
    let seen = signs.into_iter().filter(|(_, is_seen)| *is_seen);
    seen.map(|(kind, _)| kind).collect()
}

fn virtualization(raw: &RawFacts) -> Json {
    let observed = |path| raw.answer.has(path);
    let containers = container_kinds(raw);
    let maker = ["sys_vendor", "product_name", "bios_vendor"]
        .map(|name| dmi(raw, name))
        .join(" ");
    let signs = [
        ("KVM", "kvm"),
        ("oVirt", "oVirt"),
        ("KubeVirt", "KubeVirt"),
        ("Xen", "xen"),
        ("Parallels", "parallels"),
        ("QEMU", "kvm"),
        ("Bochs", "kvm"),
        ("Nutanix", "kvm"),
        ("Scaleway", "kvm"),
        ("Linode", "kvm"),
        ("Amazon EC2", "kvm"),
        ("Google", "kvm"),
        ("Hetzner", "kvm"),
        ("DigitalOcean", "kvm"),
        ("OpenStack", "openstack"),
        ("VMware", "VMware"),
        ("VirtualBox", "virtualbox"),
        ("Microsoft Corporation Virtual", "VirtualPC"),
    ];
    let processor = raw.text("/proc/cpuinfo");
    let hypervisor = match signs.iter().find(|(sign, _)| maker.contains(sign)) {
        Some((_, name)) => Some(*name),
        None if observed("/proc/xen") => Some("xen"),
        None if processor.contains("QEMU") || processor.contains("Common KVM") => Some("kvm"),
        None => None,
    };
    let hosts = observed("/dev/kvm")
        || raw
            .text("/proc/modules")
            .lines()
            .any(|line| line.starts_with("kvm "));
    let (kind, role) = match containers.first().copied().or(hypervisor) {
        Some(kind) => (kind, "guest"),
        None if hosts => ("kvm", "host"),
        None => ("NA", "NA"),
    };
    let mut guest_of = BTreeSet::from_iter(hypervisor);
    if !containers.is_empty() {
        guest_of.extend(containers);
        guest_of.insert("container");
    }
    let host_of: &[&str] = if hosts { &["kvm"] } else { &[] };
    json!({
        "virtualization_type": kind,
        "virtualization_role": role,
        "virtualization_tech_guest": guest_of,
        "virtualization_tech_host": host_of,
    })
}
