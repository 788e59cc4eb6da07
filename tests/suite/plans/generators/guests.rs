//! The tasks that VMs and containers have in common.

use serde_json::{Value, json};

use super::{comment, storage};
use crate::plans::draft::{Call, Draft, Guest, Kind};

/// It is short enough to run out, and holds an address that other tasks give by itself.
pub const RANGE: &str = "192.0.2.6-192.0.2.8/24";

pub fn power(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    let state = if draft.has(Kind::Running, guest.name) {
        draft.pick(&["started", "stopped", "stopped", "rebooted", "rebooted"])
    } else {
        draft.pick(&["started", "started", "started", "stopped", "rebooted"])
    };
    let mut args = json!({"state": state});
    match state {
        "rebooted" => args["only_if_needed"] = draft.chance(70).into(),
        "stopped" => args["force"] = draft.maybe(30, &[true]).into(),
        _ => {}
    }
    if state != "rebooted" {
        draft.set(Kind::Running, guest.name, state == "started");
    }
    draft.on(guest, args)
}

pub fn destroy(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest_or_template(kind);
    draft.set(kind, guest.name, false);
    let args = json!({
        "stop": draft.chance(75),
        "detached_disks": draft.maybe(50, &[true]),
        "unreferenced_disks": draft.maybe(20, &[true]),
        "purge": draft.maybe(15, &[false]),
        "allow_template": draft.maybe(50, &[true]),
    });
    draft.on(guest, args)
}

pub fn migrate(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    let key = draft.pick(&["target", "target", "away_from"]);
    let mut args = json!({key: draft.node(), "target_storage": draft.maybe(20, &["tank", "local-lvm", "ceph"])});
    if kind == Kind::Container {
        args["restart"] = draft.chance(80).into();
    }
    draft.on(guest, args)
}

/// The name of a snapshot that the guest has, as a rule.
pub fn need_snapshot(draft: &Draft, guest: Guest) -> &'static str {
    let name = draft.pick(&["one", "one", "two"]);
    if draft.must_make(Kind::Part, &guest.part(name)) {
        draft.add(
            &guest.module("snapshot"),
            draft.on(guest, json!({"snapshot": name})),
        );
    }
    name
}

pub fn snapshot(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    let args = match draft.pick(&["present", "present", "absent", "rollback"]) {
        "present" => {
            let name = draft.pick(&["one", "two", "three"]);
            draft.set(Kind::Part, &guest.part(name), true);
            let mut args = json!({"snapshot": name, "description": comment(draft)});
            if draft.chance(30) {
                args["keep"] = draft.pick(&[1, 2]).into();
                args["prefix"] = draft.pick(&["", &name[..1]]).into();
            }
            if kind == Kind::Vm {
                args["vmstate"] = draft.maybe(30, &[true]).into();
            }
            args
        }
        "absent" => {
            let name = need_snapshot(draft, guest);
            draft.set(Kind::Part, &guest.part(name), false);
            json!({"snapshot": name, "state": "absent"})
        }
        _ => {
            let name = need_snapshot(draft, guest);
            if draft.flag() {
                let args = json!({"cores": draft.pick(&[3, 4])});
                draft.add(&guest.module("config"), draft.on(guest, args));
            }
            json!({"snapshot": name, "state": "rollback", "start": draft.maybe(30, &[true, false])})
        }
    };
    draft.on(guest, args)
}

pub fn backup(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    let args = json!({
        "storage": storage::for_backups(draft),
        "mode": draft.maybe(30, &["stop", "suspend", "snapshot"]),
        "compress": draft.maybe(20, &["gzip", "none"]),
        "protected": draft.maybe(15, &[true]),
        "max_age": draft.maybe(30, &[3600]),
        "keep": draft.maybe(40, &[1, 2]),
    });
    draft.on(guest, args)
}

/// The archive of an earlier backup task.
pub fn need_backup(draft: &Draft, kind: Kind) -> String {
    let module = if kind == Kind::Vm {
        "vm_backup"
    } else {
        "ct_backup"
    };
    if draft.result_of(module, "archive").is_none() || draft.chance(20) {
        draft.add(module, backup(draft, kind));
    }
    draft.result_of(module, "archive").unwrap()
}

pub fn restore(draft: &Draft, kind: Kind) -> Call {
    let archive = need_backup(draft, kind);
    let replaces = draft.chance(35);
    let guest = if replaces {
        let guest = draft.guest(kind);
        draft.power(guest, false);
        guest
    } else {
        draft.new_guest(kind)
    };
    let args = json!({
        "archive": archive,
        "replace": replaces.then_some(true),
        "destroy_unsaved": (replaces && draft.flag()).then_some(true),
        "unique": draft.maybe(20, &[true, false]),
        "storage": draft.chance(40).then(|| storage::for_disks(draft)),
        "pool": draft.mention(Kind::Pool),
    });
    draft.placed(guest, args)
}

pub fn to_template(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    draft.power(guest, false);
    draft.set(Kind::Part, &guest.part("template"), true);
    draft.on(guest, json!({}))
}

/// Adds the arguments that say what a clone is made from: a guest that a task has converted, any other guest, or
/// else `usual`.
pub fn choose_source(draft: &Draft, kind: Kind, usual: &'static str, args: &mut Value) {
    args["template"] = usual.into();
    if !draft.chance(35) {
        return;
    }
    let source = draft.guest_or_template(kind);
    if draft.flag() && draft.must_make(Kind::Part, &source.part("template")) {
        draft.power(source, false);
        draft.add(&source.module("to_template"), draft.on(source, json!({})));
    }
    if draft.has(Kind::Part, &source.part("template")) {
        args["template"] = source.name.into();
    } else if let Some(vmid) = source.vmid() {
        args["template"] = vmid.to_string().into();
        args["snapshot"] = draft.flag().then(|| need_snapshot(draft, source)).into();
    }
    draft.avoid(kind, source.name);
}

pub fn info(draft: &Draft, kind: Kind) -> Call {
    if draft.chance(20) {
        return draft.on_localhost(json!({}));
    }
    let guest = draft.guest_or_template(kind);
    draft.on(guest, json!({"addresses": draft.maybe(15, &[true])}))
}

/// Never for a port: nothing may dial a simulated guest's address.
pub fn wait(draft: &Draft, kind: Kind) -> Call {
    let guest = draft.guest(kind);
    draft.power(guest, true);
    let mut args = json!({"timeout": 5});
    if kind == Kind::Vm {
        args["for"] = draft.maybe(60, &["agent", "address", "cloud_init"]).into();
    }
    draft.on(guest, args)
}

/// The call of `vm` or `ct`, with its power state, HA and leave to reboot.
pub fn lifecycle(draft: &Draft, guest: Guest, mut args: Value) -> Call {
    let state = draft.pick(&[
        "started", "started", "started", "started", "stopped", "absent",
    ]);
    args["state"] = state.into();
    args["ha"] = draft.maybe(30, &[true, true, false]).into();
    args["allow"] = draft.maybe(50, &[json!(["reboot"])]).into();
    args["wait"] = draft.maybe(20, &[false]).into();
    draft.set(guest.kind, guest.name, state != "absent");
    draft.set(Kind::Running, guest.name, state == "started");
    draft.placed(guest, args)
}

/// Keeps each of the settings in that share of the calls.
pub fn some_of(draft: &Draft, percent: u8, mut settings: Value) -> Value {
    let map = settings.as_object_mut().unwrap();
    map.retain(|_, _| draft.chance(percent));
    settings
}
