//! Containers.

use serde_json::{Value, json};

use super::{Generator, guests, network, storage};
use crate::plans::draft::{Call, Draft, Guest, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("ct", whole_container),
    Generator::new("ct_create", create),
    Generator::new("ct_clone", clone),
    Generator::new("ct_config", config),
    Generator::new("ct_resize", resize),
    Generator::new("ct_power", |draft| guests::power(draft, Kind::Container)),
    Generator::new("ct_destroy", |draft| {
        guests::destroy(draft, Kind::Container)
    }),
    Generator::new("ct_migrate", |draft| {
        guests::migrate(draft, Kind::Container)
    }),
    Generator::new("ct_snapshot", |draft| {
        guests::snapshot(draft, Kind::Container)
    }),
    Generator::new("ct_backup", |draft| guests::backup(draft, Kind::Container)),
    Generator::new("ct_restore", |draft| {
        guests::restore(draft, Kind::Container)
    }),
    Generator::new("ct_to_template", |draft| {
        guests::to_template(draft, Kind::Container)
    }),
    Generator::new("ct_info", |draft| guests::info(draft, Kind::Container)),
    Generator::new("ct_wait", |draft| guests::wait(draft, Kind::Container)),
];

/// Every node has this one from the start.
const ARCHIVE: &str = "local:vztmpl/debian.tar.zst";

pub fn archive(draft: &Draft) -> &'static str {
    draft.mention(Kind::Archive).unwrap_or(ARCHIVE)
}

fn settings(draft: &Draft) -> Value {
    let nics = [
        json!({"tag": 5}),
        json!({"ip": "192.0.2.31/24", "gw": "192.0.2.1"}),
        json!({"ip": guests::RANGE}),
    ];
    let all = json!({
        "cores": draft.pick(&[1, 2]),
        "memory": draft.pick(&[512, 1024]),
        "swap": draft.pick(&[0, 256]),
        "onboot": draft.flag(),
        "protection": draft.chance(20),
        "tags": draft.pick(&["b,a", "c"]),
        "description": draft.pick(&["one", "two\n"]),
        "nameserver": "192.0.2.53",
        "features": {"nesting": draft.flag()},
        "net0": draft.pick(&nics),
    });
    let mut settings = guests::some_of(draft, 25, all);
    if draft.chance(25) {
        settings["mp0"] = json!({"storage": storage::for_disks(draft), "size": "2G", "mp": "/srv"});
    }
    if draft.chance(20) {
        settings["net1"] = json!({"bridge": network::bridge(draft), "ip": "dhcp"});
    }
    settings
}

pub fn plain_create(draft: &Draft, guest: Guest) -> Call {
    let storage = draft.pick(&["ceph", "local-lvm"]);
    let args = json!({"ostemplate": ARCHIVE, "storage": storage, "net0": {"bridge": "vmbr0", "ip": "dhcp"}});
    draft.placed(guest, args)
}

fn create(draft: &Draft) -> Call {
    let mut args = settings(draft);
    args["ostemplate"] = archive(draft).into();
    args["rootfs"] = json!({"storage": storage::for_disks(draft), "size": "4G"});
    args["net0"] = json!({"bridge": network::bridge(draft), "ip": "dhcp"});
    args["pool"] = draft.mention(Kind::Pool).into();
    draft.placed(draft.new_guest(Kind::Container), args)
}

fn clone(draft: &Draft) -> Call {
    let mut args = settings(draft);
    guests::choose_source(draft, Kind::Container, "base", &mut args);
    args["storage"] = draft.flag().then(|| storage::for_disks(draft)).into();
    args["pool"] = draft.mention(Kind::Pool).into();
    draft.placed(draft.new_guest(Kind::Container), args)
}

/// Makes a container, or describes one that other tasks have made and changed.
fn whole_container(draft: &Draft) -> Call {
    let guest = Guest {
        kind: Kind::Container,
        name: draft.name(Kind::Container),
    };
    let mut args = settings(draft);
    if draft.flag() {
        args["ostemplate"] = archive(draft).into();
        args["storage"] = storage::for_disks(draft).into();
        args["net0"] = json!({"bridge": network::bridge(draft), "ip": "dhcp"});
    } else if !draft.has(Kind::Container, guest.name) || draft.flag() {
        args["template"] = "base".into();
    }
    args["pool"] = draft.mention(Kind::Pool).into();
    let volumes = json!({
        "rootfs": {"size": draft.pick(&["8G", "16G", "16G"])},
        "mp1": {
            "size": draft.pick(&["2G", "4G", "4G"]),
            "storage": draft.pick(&["ceph", "ceph", "local-lvm"]),
            "mp": draft.pick(&["/data", "/var/data"]),
            "backup": draft.maybe(40, &[true, false]),
        },
    });
    args["disks"] = guests::some_of(draft, 55, volumes);
    guests::lifecycle(draft, guest, args)
}

fn config(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Container);
    let mut args = settings(draft);
    if draft.chance(25) {
        let key = draft.pick(&["mp0", "tags", "net1", "nameserver"]);
        args[key] = Value::Null;
        args["delete"] = key.into();
    }
    draft.on(guest, args)
}

fn resize(draft: &Draft) -> Call {
    let guest = draft.guest(Kind::Container);
    let args = json!({"disk": draft.maybe(15, &["mp0"]), "size": draft.pick(&["4G", "8G", "16G"])});
    draft.on(guest, args)
}
