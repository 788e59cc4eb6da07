//! community.proxmox's modules, on the same guests and objects as pvbook's own.

use serde_json::{Value, json};

use super::{Generator, absent, cluster, comment, containers, guests, network, storage, vms};
use crate::plans::draft::{Call, Draft, Guest, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("proxmox_kvm", kvm),
    Generator::new("proxmox", container),
    Generator::new("proxmox_disk", disk),
    Generator::new("proxmox_nic", nic),
    Generator::new("proxmox_snap", snap),
    Generator::new("proxmox_cluster_ha_groups", ha_groups).through("8.4"),
    Generator::new("proxmox_template", template),
    Generator::new("proxmox_pool", pool),
    Generator::new("proxmox_cluster_ha_rules", ha_rules).since("9.0"),
    Generator::new("proxmox_pool_member", pool_member),
    Generator::new("proxmox_cluster_ha_resources", ha_resources),
    Generator::new("proxmox_vm_info", vm_info),
    Generator::new("proxmox_node_info", |_| json!({}).into()),
];

/// These modules know nothing of the host's guest. `name_key` is the argument that takes its name.
fn naming(draft: &Draft, guest: Guest, name_key: &str, mut args: Value) -> Call {
    args[name_key] = draft.name_of(guest).into();
    args["vmid"] = draft.vmid_of(guest);
    draft.for_hosts_of(guest, args)
}

/// The arguments for a state that `proxmox_kvm` and `proxmox` share.
fn change_state(draft: &Draft, guest: Guest) -> Value {
    let state = draft.pick(&[
        "started",
        "started",
        "stopped",
        "restarted",
        "absent",
        "absent",
        "template",
    ]);
    match state {
        "absent" => draft.set(guest.kind, guest.name, false),
        "template" => draft.set(Kind::Part, &guest.part("template"), true),
        _ => draft.set(Kind::Running, guest.name, state != "stopped"),
    }
    json!({"state": state, "force": (state != "started" && draft.flag()).then_some(true)})
}

fn kvm(draft: &Draft) -> Call {
    let action = draft.pick(&[
        "clone", "create", "restore", "update", "update", "migrate", "state", "state", "suspend",
    ]);
    let archive = (action == "restore").then(|| guests::need_backup(draft, Kind::Vm));
    let guest = match action {
        "clone" | "create" | "restore" => draft.new_guest(Kind::Vm),
        _ => draft.guest(Kind::Vm),
    };
    let args = match action {
        "clone" => {
            let is_full = draft.flag();
            let args = json!({
                "clone": "debian-12", "name": draft.name_of(guest), "newid": draft.vmid_of(guest),
                "node": "pve1", "target": draft.flag().then(|| draft.node()), "pool": draft.mention(Kind::Pool),
                "full": is_full, "storage": is_full.then(|| storage::for_disks(draft)),
            });
            return draft.for_hosts_of(guest, args);
        }
        "create" => json!({
            "node": draft.node(), "cores": draft.pick(&[1, 2]), "pool": draft.mention(Kind::Pool),
            "scsi": {"scsi0": format!("{}:3", storage::for_disks(draft))},
            "net": {"net0": format!("virtio,bridge={}", network::bridge(draft))},
        }),
        "restore" => json!({"node": draft.node(), "archive": archive}),
        "update" => json!({
            "node": draft.node(), "update": true, "cores": draft.pick(&[1, 2, 3]),
            "memory": draft.maybe(40, &[1024, 2048]), "tags": draft.maybe(30, &[["a"], ["c"]]),
            "ciuser": draft.maybe(30, &["a", "b"]),
        }),
        "migrate" => json!({"node": draft.node(), "migrate": true}),
        "suspend" => {
            draft.power(guest, true);
            json!({"state": draft.pick(&["paused", "hibernated", "current"])})
        }
        _ => change_state(draft, guest),
    };
    naming(draft, guest, "name", args)
}

fn container(draft: &Draft) -> Call {
    let action = draft.pick(&[
        "create", "create", "clone", "update", "update", "state", "state",
    ]);
    let guest = match action {
        "create" | "clone" => draft.new_guest(Kind::Container),
        _ => draft.guest(Kind::Container),
    };
    let args = match action {
        "create" => json!({
            "node": draft.node(), "ostemplate": containers::archive(draft), "pool": draft.mention(Kind::Pool),
            "disk": format!("{}:4", storage::for_disks(draft)), "force": draft.maybe(25, &[true]),
            "netif": {"net0": format!("name=eth0,bridge={},ip=dhcp", network::bridge(draft))},
        }),
        "clone" if draft.flag() => json!({"node": draft.node(), "clone": 9200}),
        "clone" => {
            json!({"node": draft.node(), "clone": 9200, "clone_type": "full", "storage": storage::for_disks(draft)})
        }
        "update" => json!({
            "node": draft.node(), "update": true, "cores": draft.pick(&[1, 2]), "memory": draft.maybe(40, &[512, 1024]),
            "mounts": draft.maybe(25, &[json!({"mp0": "ceph:2,mp=/srv"})]),
        }),
        _ => change_state(draft, guest),
    };
    naming(draft, guest, "hostname", args)
}

fn disk(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let state = draft.pick(&[
        "present", "present", "cdrom", "resized", "moved", "given", "detached", "absent",
    ]);
    let args = match state {
        "present" => {
            draft.set(Kind::Part, &guest.part("scsi1"), true);
            json!({
                "disk": "scsi1", "storage": storage::for_disks(draft), "size": "4",
                "ssd": draft.maybe(30, &[true, false]), "create": draft.maybe(20, &["forced"]),
            })
        }
        "cdrom" => json!({"disk": "ide0", "media": "cdrom", "iso_image": draft.need(Kind::Iso)}),
        "resized" => {
            json!({"disk": "scsi0", "state": state, "size": draft.pick(&["+1G", "20G", "30G"])})
        }
        "moved" => json!({
            "disk": if draft.flag() { vms::need_disk(draft, guest) } else { "scsi0" },
            "state": state, "target_storage": storage::for_disks(draft), "delete_moved": draft.flag(),
        }),
        _ => {
            let slot = vms::need_disk(draft, guest);
            draft.set(Kind::Part, &guest.part(slot), false);
            if state != "given" {
                return naming(draft, guest, "name", json!({"disk": slot, "state": state}));
            }
            draft.avoid(Kind::Vm, guest.name);
            let receiver = draft.guest(Kind::Vm).vmid().unwrap_or(100);
            // Only one guest can give its disk to that slot, so this is no task for a whole group.
            return json!({
                "name": guest.name, "disk": slot, "state": "moved", "target_vmid": receiver, "target_disk": "scsi4",
            })
            .into();
        }
    };
    naming(draft, guest, "name", args)
}

fn nic(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let slot = draft.pick(&["net0", "net1", "net1"]);
    let args = if draft.removes(Kind::Part, &guest.part(slot)) {
        json!({"interface": slot, "state": "absent"})
    } else {
        json!({"interface": slot, "bridge": network::bridge(draft), "tag": draft.maybe(30, &[0, 5]), "firewall": draft.flag()})
    };
    naming(draft, guest, "name", args)
}

fn snap(draft: &Draft) -> Call {
    let guest = draft.any_guest();
    let state = draft.pick(&["present", "present", "absent", "rollback"]);
    let args = if state == "present" {
        json!({"snapname": draft.pick(&["one", "two"]), "retention": draft.maybe(30, &[1, 2]), "description": comment(draft)})
    } else {
        json!({"snapname": guests::need_snapshot(draft, guest), "state": state})
    };
    draft.set(
        Kind::Part,
        &guest.part(args["snapname"].as_str().unwrap()),
        state != "absent",
    );
    naming(draft, guest, "hostname", args)
}

fn template(draft: &Draft) -> Call {
    let (kind, volid) = storage::any_file(draft);
    let (storage, content, name) = storage::parts(volid);
    let mut args = json!({"node": draft.node(), "storage": storage, "content_type": content});
    if draft.removes(kind, volid) {
        args["template"] = name.into();
        args["state"] = "absent".into();
    } else if kind == Kind::Archive && draft.chance(25) {
        args["template"] = "alpine-3.20-default_20240908_amd64.tar.xz".into();
    } else if kind != Kind::Image && draft.flag() {
        args["src"] = name.into();
    } else {
        args["url"] = format!("https://images.example.com/{name}").into();
    }
    args["force"] = draft.maybe(20, &[true]).into();
    args.into()
}

fn pool(draft: &Draft) -> Call {
    let name = draft.name(Kind::Pool);
    if draft.removes(Kind::Pool, name) {
        return absent(name);
    }
    json!({"poolid": name, "comment": comment(draft)}).into()
}

fn pool_member(draft: &Draft) -> Call {
    let pool = draft.need(Kind::Pool);
    if draft.chance(40) {
        let members =
            json!([{"vm": draft.any_guest().name}, {"storage": storage::for_disks(draft)}]);
        return json!({"poolid": pool, "members": members, "exclusive": draft.flag(), "allow_move": draft.flag()}).into();
    }
    let guest = draft.any_guest();
    let state = draft
        .removes(Kind::Part, &guest.part(pool))
        .then_some("absent");
    draft.for_hosts_of(
        guest,
        json!({"poolid": pool, "member": draft.name_of(guest), "state": state}),
    )
}

fn ha_groups(draft: &Draft) -> Call {
    let name = draft.name(Kind::HaGroup);
    if draft.removes(Kind::HaGroup, name) {
        return absent(name);
    }
    let mut args = cluster::group(draft, name);
    args["state"] = "present".into();
    args.into()
}

/// A guest with an automatic id most often gets 100.
fn service_id(guest: Guest) -> String {
    let prefix = if guest.kind == Kind::Vm { "vm" } else { "ct" };
    format!("{prefix}:{}", guest.vmid().unwrap_or(100))
}

fn ha_resources(draft: &Draft) -> Call {
    let guest = draft.any_guest();
    if draft.removes(Kind::UnderHa, guest.name) {
        return absent(&service_id(guest));
    }
    let group = if draft.since("9.0") {
        None
    } else {
        draft.mention(Kind::HaGroup)
    };
    json!({
        "name": service_id(guest), "state": "present", "group": group, "comment": comment(draft),
        "hastate": draft.maybe(60, &["started", "stopped", "ignored"]),
    })
    .into()
}

fn ha_rules(draft: &Draft) -> Call {
    let name = draft.name(Kind::HaRule);
    if draft.removes(Kind::HaRule, name) {
        return absent(name);
    }
    let guests = cluster::some_guests(draft, cluster::guest_under_ha);
    let resources: Vec<_> = guests.into_iter().map(service_id).collect();
    let mut args =
        json!({"name": name, "state": "present", "resources": resources, "force": draft.flag()});
    if resources.len() > 1 && draft.flag() {
        args["type"] = "resource-affinity".into();
        args["affinity"] = draft.pick(&["positive", "negative"]).into();
    } else {
        args["type"] = "node-affinity".into();
        args["nodes"] = cluster::ha_nodes(draft);
    }
    args.into()
}

fn vm_info(draft: &Draft) -> Call {
    let name = draft.chance(70).then(|| draft.any_guest().name);
    json!({"name": name, "config": draft.maybe(50, &["current", "pending"])}).into()
}
