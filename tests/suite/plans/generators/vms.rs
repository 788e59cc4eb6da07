//! VMs, with their disks, NICs and cloud-init.

use serde_json::{Value, json};

use super::{Generator, guests, network, storage};
use crate::fleet::lab::{KEY_A, KEY_B};
use crate::plans::draft::{Call, Draft, Guest, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("vm", whole_vm),
    Generator::new("vm_clone", clone),
    Generator::new("vm_config", config),
    Generator::new("vm_create", create),
    Generator::new("disk_resize", resize),
    Generator::new("vm_disk", disk),
    Generator::new("vm_nic", nic),
    Generator::new("cloudinit_regen", cloudinit_regen),
    Generator::new("cloudinit_iso", cloudinit_iso),
    Generator::new("vm_power", |draft| guests::power(draft, Kind::Vm)),
    Generator::new("vm_destroy", |draft| guests::destroy(draft, Kind::Vm)),
    Generator::new("vm_migrate", |draft| guests::migrate(draft, Kind::Vm)),
    Generator::new("vm_snapshot", |draft| guests::snapshot(draft, Kind::Vm)),
    Generator::new("vm_backup", |draft| guests::backup(draft, Kind::Vm)),
    Generator::new("vm_restore", |draft| guests::restore(draft, Kind::Vm)),
    Generator::new("vm_to_template", |draft| {
        guests::to_template(draft, Kind::Vm)
    }),
    Generator::new("vm_info", |draft| guests::info(draft, Kind::Vm)),
    Generator::new("vm_wait", |draft| guests::wait(draft, Kind::Vm)),
];

fn settings(draft: &Draft) -> Value {
    let nics = [
        json!({"tag": 5}),
        json!({"firewall": true}),
        json!({"mtu": 1400}),
    ];
    let all = json!({
        "cores": draft.pick(&[1, 2, 3]),
        "memory": draft.pick(&[1024, 2048]),
        "onboot": draft.flag(),
        "protection": draft.chance(20),
        "tags": draft.pick(&["b,a", "c"]),
        "description": draft.pick(&["one", "two\n"]),
        "net0": draft.pick(&nics),
        "ipconfig0": draft.pick(&["ip=dhcp", "ip=192.0.2.7/24,gw=192.0.2.1", &format!("ip={}", guests::RANGE)]),
        "ciuser": draft.pick(&["a", "b"]),
        "cipassword": draft.pick(&["first-password", "second-password"]),
        "sshkeys": draft.pick(&[KEY_A, KEY_B]),
        "scsi1": "ceph:4",
        "sata0": draft.pick(&["ceph:2", "local-lvm:2"]),
        "scsi0": {"discard": "on"},
    });
    let mut settings = guests::some_of(draft, 22, all);
    if let Some(snippet) = draft.mention(Kind::Snippet) {
        settings["cicustom"] = json!({draft.pick(&["user", "vendor"]): snippet});
    }
    settings["ide0"] = draft.mention(Kind::Iso).into();
    if draft.chance(20) {
        settings["net1"] = json!({"bridge": network::bridge(draft)});
    }
    settings
}

pub fn plain_clone(draft: &Draft, guest: Guest) -> Call {
    let args = json!({"template": "debian-12", "storage": draft.maybe(40, &["ceph", "local-lvm"])});
    draft.placed(guest, args)
}

fn clone(draft: &Draft) -> Call {
    let mut args = settings(draft);
    let built = draft.since("8.4").then(|| draft.mention(Kind::Template));
    guests::choose_source(
        draft,
        Kind::Vm,
        built.flatten().unwrap_or("debian-12"),
        &mut args,
    );
    if draft.chance(55) {
        args["storage"] = storage::for_disks(draft).into();
    } else {
        args["full"] = draft.maybe(30, &[true]).into();
    }
    args["pool"] = draft.mention(Kind::Pool).into();
    draft.placed(draft.new_guest(Kind::Vm), args)
}

/// Makes a VM, or describes one that other tasks have made and changed.
fn whole_vm(draft: &Draft) -> Call {
    let guest = Guest {
        kind: Kind::Vm,
        name: draft.name(Kind::Vm),
    };
    let mut args = settings(draft);
    args["template"] = "debian-12".into();
    args["storage"] = draft.maybe(30, &["ceph", "local-lvm"]).into();
    args["pool"] = draft.mention(Kind::Pool).into();
    args["scsi0"] = Value::Null;
    args["disks"] = guests::some_of(
        draft,
        45,
        json!({
            "scsi0": {"size": draft.pick(&["10G", "20G", "20G"]), "discard": draft.maybe(30, &["on"])},
            "scsi2": {"size": draft.pick(&["4G", "8G", "8G"]), "storage": draft.pick(&["ceph", "local-lvm"])},
        }),
    );
    if draft.chance(60) {
        args["cicustom"] = Value::Null;
        args["vendor_data"] = draft.pick(&[
            json!({"packages": ["git"]}),
            json!({"packages": ["curl"]}),
            json!({"bootcmd": ["date"]}),
            json!(""),
        ]);
        args["user_data"] = draft.maybe(10, &[json!({"hostname": "one"})]).into();
        args["cloud_init"] = draft.maybe(35, &["iso", "iso", "snippet"]).into();
        args["cloud_init_storage"] = draft.maybe(25, &["local", "cephfs"]).into();
    }
    let state = draft.pick(&[
        "started", "started", "started", "started", "stopped", "absent",
    ]);
    args["state"] = state.into();
    args["ha"] = draft.maybe(30, &[true, true, false]).into();
    args["allow"] = draft
        .maybe(50, &[["reboot"]])
        .map(|allow| json!(allow))
        .into();
    args["wait"] = draft.maybe(20, &[false]).into();
    if state != "absent" && draft.chance(35) {
        call_for_rebuild(draft, guest, &mut args);
    }
    draft.set(Kind::Vm, guest.name, state != "absent");
    draft.set(Kind::Running, guest.name, state == "started");
    draft.placed(guest, args)
}

/// Adds a task that gives the VM a first generation, and has `args` ask for another, or for another template.
fn call_for_rebuild(draft: &Draft, guest: Guest, args: &mut Value) {
    let first = json!({
        "template": "debian-12", "generation": 1, "storage": args["storage"], "ha": draft.maybe(25, &[true]),
        "disks": {"scsi2": draft.maybe(50, &[json!({"size": "4G", "storage": "ceph"})])},
    });
    draft.add("vm", draft.placed(guest, first));
    if draft.since("8.4") && draft.chance(40) {
        args["template"] = draft.need(Kind::Template).into();
    }
    args["generation"] = draft.pick(&[1, 2, 2, 2]).into();
    args["allow"] = json!(draft.maybe(85, &[["rebuild"]]));
    args["scsihw"] = draft.maybe(70, &["virtio-scsi-single"]).into();
    // Without an agent, the run would dial the VM's address.
    args["agent"] = true.into();
}

/// Gives the VM the data disk of another one, which is on its node as a rule.
fn take_disk(draft: &Draft, guest: Guest) -> Value {
    let name = if guest.name == "vm2" { "vm3" } else { "vm2" };
    let source = Guest { name, ..guest };
    if draft.must_make(Kind::Vm, name) {
        draft.add("vm_clone", plain_clone(draft, source));
    }
    let mut slot = need_disk(draft, source);
    draft.set(Kind::Part, &source.part(slot), false);
    for vm in [source, guest] {
        draft.power(vm, false);
        draft.add("vm_migrate", draft.on(vm, json!({"target": "pve1"})));
    }
    if draft.flag() {
        draft.add(
            "vm_disk",
            draft.on(source, json!({"disk": slot, "state": "detached"})),
        );
        slot = "unused0";
    }
    draft.power(guest, draft.flag());
    json!({
        "disk": "scsi4", "take_from": {"name": name, "vmid": source.vmid(), "disk": slot},
        "size": draft.maybe(30, &["9G"]),
    })
}

fn create(draft: &Draft) -> Call {
    let mut args = settings(draft);
    args["scsi0"] = json!({"storage": storage::for_disks(draft), "size": "3G"});
    args["net0"] = json!({"bridge": network::bridge(draft)});
    args["pool"] = draft.mention(Kind::Pool).into();
    draft.placed(draft.new_guest(Kind::Vm), args)
}

fn config(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let mut args = settings(draft);
    if draft.chance(25) {
        let key = draft.pick(&["scsi1", "ide0", "cicustom", "tags", "net1", "sshkeys"]);
        args[key] = Value::Null;
        args["delete"] = key.into();
    }
    args["allow_template"] = draft.maybe(20, &[true]).into();
    draft.on(guest, args)
}

fn resize(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let slot = if draft.chance(25) {
        need_disk(draft, guest)
    } else {
        "scsi0"
    };
    draft.on(
        guest,
        json!({"disk": slot, "size": draft.pick(&["10G", "20G", "30G"])}),
    )
}

/// The slot of a data disk that the VM has, as a rule.
pub fn need_disk(draft: &Draft, guest: Guest) -> &'static str {
    if draft.must_make(Kind::Part, &guest.part("scsi1")) {
        let args = json!({"disk": "scsi1", "storage": storage::for_disks(draft), "size": "4G"});
        draft.add("vm_disk", draft.on(guest, args));
    }
    "scsi1"
}

fn disk(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let action = draft.pick(&[
        "add", "add", "import", "move", "move", "detached", "absent", "unused", "attach", "take",
    ]);
    let args = match action {
        "take" => take_disk(draft, guest),
        "import" if draft.since("8.4") => {
            json!({"disk": "scsi2", "storage": storage::for_disks(draft), "import_from": draft.need(Kind::Image)})
        }
        "import" => json!({"disk": "scsi2", "storage": "ceph", "import_from": need_volume(draft)}),
        "move" => json!({
            "disk": if draft.flag() { need_disk(draft, guest) } else { "scsi0" },
            "storage": storage::for_disks(draft),
            "keep_source": draft.maybe(35, &[true]),
        }),
        "detached" | "absent" => {
            let slot = need_disk(draft, guest);
            draft.set(Kind::Part, &guest.part(slot), false);
            json!({"disk": slot, "state": action})
        }
        "unused" | "attach" => {
            let slot = need_disk(draft, guest);
            draft.set(Kind::Part, &guest.part(slot), false);
            draft.add(
                "vm_disk",
                draft.on(guest, json!({"disk": slot, "state": "detached"})),
            );
            if action == "unused" {
                json!({"disk": "unused0", "state": "absent"})
            } else {
                json!({"disk": "scsi3", "volume": need_volume(draft)})
            }
        }
        _ => {
            draft.set(Kind::Part, &guest.part("scsi1"), true);
            json!({
                "disk": "scsi1", "storage": storage::for_disks(draft), "size": draft.pick(&["4G", "8G"]),
                "options": draft.maybe(30, &[json!({"ssd": true}), json!({"backup": false})]),
            })
        }
    };
    draft.on(guest, args)
}

/// The volume of an earlier task, which may since have been moved or destroyed, or one that no guest uses.
fn need_volume(draft: &Draft) -> String {
    let earlier = draft
        .result_of("vm_disk", "volume")
        .filter(|_| draft.chance(70));
    earlier.unwrap_or_else(|| "ceph:vm-101-disk-7".to_owned())
}

fn nic(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    let slot = draft.pick(&["net0", "net1", "net1"]);
    if draft.removes(Kind::Part, &guest.part(slot)) {
        return draft.on(guest, json!({"nic": slot, "state": "absent"}));
    }
    let args = json!({
        "nic": slot,
        "bridge": network::bridge(draft),
        "model": draft.maybe(20, &["e1000", "virtio"]),
        "tag": draft.maybe(25, &[5, 6]),
        "firewall": draft.maybe(30, &[true, false]),
        "link_down": draft.maybe(15, &[true, false]),
    });
    draft.on(guest, args)
}

/// Gives cloud-init something new to notice, more often than not.
fn change_cloud_init_input(draft: &Draft, guest: Guest) {
    if draft.chance(30) {
        draft.add("snippet_upload", storage::snippet_upload(draft));
    }
    let mut args = settings(draft);
    if draft.chance(35) {
        // A snippet of the guest's own, which goes to the nodes that `snippet_upload` chooses by default.
        let (storage, filename) = (
            draft.pick(&["cephfs", "local"]),
            format!("{}.yml", draft.name_of(guest)),
        );
        let content = format!("#cloud-config\n# {}\n", draft.pick(&[1, 2]));
        args["cicustom"] =
            json!({draft.pick(&["user", "vendor"]): format!("{storage}:snippets/{filename}")});
        let upload = json!({"storage": storage, "filename": filename, "content": content});
        draft.add("snippet_upload", draft.on(guest, upload));
    }
    if draft.chance(65) {
        draft.add("vm_config", draft.on(guest, args));
    }
}

fn cloudinit_regen(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    change_cloud_init_input(draft, guest);
    draft.on(guest, json!({"keep_instance": draft.maybe(30, &[true])}))
}

fn cloudinit_iso(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Vm);
    // Mostly not, as the ISO is refused for a VM that has snippets.
    if draft.chance(35) {
        change_cloud_init_input(draft, guest);
    }
    let args = json!({
        "storage": draft.maybe(70, &["local", "cephfs"]),
        draft.pick(&["user_data", "vendor_data"]): {"packages": [draft.pick(&["git", "curl"])]},
        "keep_instance": draft.maybe(30, &[true]),
    });
    draft.on(guest, args)
}
