//! Pools, HA, backup jobs, nodes, and the modules that reach any endpoint.

use serde_json::{Value, json};

use super::{Generator, absent, absent_perhaps_by_force, comment, network, storage};
use crate::plans::draft::{Call, Draft, Guest, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("pve_pool", pve_pool),
    Generator::new("pve_pool_member", pve_pool_member),
    Generator::new("backup_job", backup_job),
    Generator::new("pve_metric_server", pve_metric_server),
    Generator::new("ha_resource", ha_resource),
    Generator::new("ha_group", ha_group).through("8.4"),
    Generator::new("node_drain", node_drain),
    Generator::new("pve_resource", pve_resource),
    Generator::new("pve_api", pve_api),
    Generator::new("ha_rule", ha_rule).since("9.0"),
    Generator::new("node_info", node_info),
    Generator::new("task_info", task_info),
];

fn pve_metric_server(draft: &Draft) -> Call {
    let name = draft.pick(&["influxdb", "graphite"]);
    if draft.removes(Kind::Part, &format!("metrics/{name}")) {
        return absent(name);
    }
    let mut args = json!({
        "name": name, "type": name,
        "server": draft.pick(&["192.0.2.60", "metrics.example.com"]),
        "port": draft.maybe(95, &[2003, 8086]),
        "enabled": draft.maybe(40, &[true, false]),
        "mtu": draft.maybe(40, &[json!(1400), json!(1500), json!("")]),
    });
    if name == "graphite" {
        args["protocol"] = draft.maybe(40, &["udp", "tcp"]).into();
        args["path"] = draft.maybe(50, &["proxmox", "pve.office", ""]).into();
    } else {
        args["protocol"] = draft.maybe(40, &["udp", "https"]).into();
        args["bucket"] = draft.maybe(50, &["one", "two", ""]).into();
        args["verify_certificate"] = draft.maybe(30, &[true, false]).into();
        args["token"] = draft.maybe(40, &["first-token", "second-token"]).into();
        args["update_secrets"] = draft.maybe(30, &[true, false]).into();
    }
    args.into()
}

fn pve_pool(draft: &Draft) -> Call {
    let name = draft.name(Kind::Pool);
    if draft.chance(10) {
        return json!({"name": format!("{name}/inner"), "state": draft.pick(&["present", "present", "absent"])}).into();
    }
    if draft.removes(Kind::Pool, name) {
        return absent_perhaps_by_force(draft, name);
    }
    json!({"name": name, "comment": comment(draft)}).into()
}

fn pve_pool_member(draft: &Draft) -> Call {
    let pool = draft.need(Kind::Pool);
    let state = |member: &str| {
        draft
            .removes(Kind::Part, &format!("{member}/{pool}"))
            .then_some("absent")
    };
    if draft.chance(25) {
        let storage = storage::for_disks(draft);
        return json!({"pool": pool, "storage": storage, "state": state(storage)}).into();
    }
    let guest = draft.any_guest();
    let state = state(guest.name);
    let moves = state.is_none() && draft.flag();
    draft.on(
        guest,
        json!({"pool": pool, "state": state, "move": moves.then_some(true)}),
    )
}

fn backup_job(draft: &Draft) -> Call {
    let name = draft.name(Kind::BackupJob);
    if draft.removes(Kind::BackupJob, name) {
        return absent(name);
    }
    let mut args = json!({
        "name": name,
        "schedule": draft.pick(&["02:30", "sat 01:00"]),
        "storage": storage::for_backups(draft),
        "enabled": draft.maybe(20, &[true, false]),
        "prune_backups": draft.maybe(30, &[json!({"keep-daily": 7}), json!({"keep-weekly": 2})]),
    });
    match draft.pick(&["guests", "guests", "pool", "all"]) {
        "guests" => {
            args["guests"] = some_guests(draft, Draft::any_guest)
                .iter()
                .map(|guest| guest.name)
                .collect()
        }
        "pool" => args["pool"] = draft.need(Kind::Pool).into(),
        _ => {
            args["all"] = true.into();
            args["exclude"] = draft
                .flag()
                .then(|| [draft.any_guest().name])
                .map(Value::from)
                .into();
        }
    }
    args.into()
}

/// One guest, or two different ones.
pub fn some_guests(draft: &Draft, choose: fn(&Draft) -> Guest) -> Vec<Guest> {
    let mut guests = vec![choose(draft)];
    if draft.chance(60) {
        draft.avoid(guests[0].kind, guests[0].name);
        let second = choose(draft);
        if second.name != guests[0].name {
            guests.push(second);
        }
    }
    guests
}

pub fn guest_under_ha(draft: &Draft) -> Guest {
    let guest = draft.any_guest();
    if draft.must_make(Kind::UnderHa, guest.name) {
        draft.add("ha_resource", draft.on(guest, json!({})));
    }
    guest
}

fn ha_resource(draft: &Draft) -> Call {
    let guest = draft.any_guest();
    if draft.removes(Kind::UnderHa, guest.name) {
        return draft.on(guest, json!({"state": "absent"}));
    }
    let state = draft.pick(&[
        "present", "started", "started", "stopped", "disabled", "ignored",
    ]);
    if !matches!(state, "present" | "ignored") {
        draft.set(Kind::Running, guest.name, state == "started");
    }
    let mut args =
        json!({"state": state, "max_restart": draft.maybe(30, &[1, 2]), "comment": comment(draft)});
    if !draft.since("9.0") {
        args["group"] = draft.mention(Kind::HaGroup).into();
    }
    draft.on(guest, args)
}

pub fn ha_nodes(draft: &Draft) -> Value {
    draft.pick(&[
        json!(["pve1", "pve2", "pve3"]),
        json!(["pve1:2", "pve2"]),
        json!(["pve2"]),
    ])
}

pub fn group(draft: &Draft, name: &str) -> Value {
    json!({
        "name": name, "nodes": ha_nodes(draft),
        "restricted": draft.maybe(40, &[true, false]), "nofailback": draft.maybe(30, &[true, false]),
    })
}

fn ha_group(draft: &Draft) -> Call {
    let name = draft.name(Kind::HaGroup);
    if draft.removes(Kind::HaGroup, name) {
        return absent(name);
    }
    group(draft, name).into()
}

fn ha_rule(draft: &Draft) -> Call {
    let name = draft.name(Kind::HaRule);
    if draft.removes(Kind::HaRule, name) {
        return absent(name);
    }
    let resources: Vec<_> = some_guests(draft, guest_under_ha)
        .iter()
        .map(|guest| guest.name)
        .collect();
    let mut args =
        json!({"name": name, "resources": resources, "enabled": draft.maybe(20, &[true, false])});
    if resources.len() > 1 && draft.flag() {
        args["affinity"] = draft.pick(&["positive", "negative"]).into();
    } else {
        args["nodes"] = ha_nodes(draft);
        args["strict"] = draft.maybe(40, &[true, false]).into();
    }
    args.into()
}

fn node_drain(draft: &Draft) -> Call {
    let guest = draft.any_guest();
    let node = draft.node();
    let other = if node == "pve2" { "pve1" } else { "pve2" };
    json!({
        "node": node,
        "targets": draft.maybe(30, &[[other]]),
        "exclude": draft.maybe(40, &[guest.name, "base"]).map(|name| [name]),
        "running_only": draft.maybe(30, &[true]),
        "restart_containers": draft.chance(85),
    })
    .into()
}

/// Mostly objects that other modules read and write too.
fn pve_resource(draft: &Draft) -> Call {
    let (kind, path, key) = match draft.pick(&["options", "alias", "pool", "group", "guest"]) {
        "options" => {
            let fields = [
                json!({"keyboard": "de"}),
                json!({"keyboard": ""}),
                json!({"keyboard": "fr"}),
            ];
            return json!({"path": "/cluster/options", "fields": draft.pick(&fields)}).into();
        }
        "guest" => {
            let guest = draft.guest(Kind::Vm);
            let path = format!(
                "/nodes/{}/qemu/{}/config",
                draft.node(),
                guest.vmid().unwrap_or(100)
            );
            return json!({"path": path, "fields": {"onboot": draft.flag()}}).into();
        }
        "alias" => (Kind::Alias, "/cluster/firewall/aliases", "name"),
        "pool" => (Kind::Pool, "/pools", "poolid"),
        _ => (Kind::Group, "/access/groups", "groupid"),
    };
    let id = draft.name(kind);
    if draft.removes(kind, id) {
        return json!({"path": path, "key": key, "id": id, "state": "absent"}).into();
    }
    if kind == Kind::Alias {
        return network::alias(draft, id).into();
    }
    json!({"path": path, "key": key, "id": id, "fields": {"comment": draft.pick(&["one", "two"])}})
        .into()
}

fn pve_api(draft: &Draft) -> Call {
    match draft.pick(&["read", "read", "pool", "group", "guest"]) {
        "read" => {
            let paths = [
                "/pools",
                "/version",
                "/storage",
                "/access/groups",
                "/cluster/ha/resources",
                "/cluster/nextid",
            ];
            json!({"path": draft.pick(&paths)}).into()
        }
        "guest" => {
            let guest = draft.guest(Kind::Vm);
            let path = format!(
                "/nodes/{}/qemu/{}/config",
                draft.node(),
                guest.vmid().unwrap_or(100)
            );
            json!({"method": "PUT", "path": path, "params": {"cores": draft.pick(&[2, 3])}}).into()
        }
        object => {
            let (kind, path, key) = match object {
                "pool" => (Kind::Pool, "/pools", "poolid"),
                _ => (Kind::Group, "/access/groups", "groupid"),
            };
            let id = draft.name(kind);
            if draft.removes(kind, id) {
                return json!({"method": "DELETE", "path": format!("{path}/{id}")}).into();
            }
            json!({"method": "POST", "path": path, "params": {key: id}}).into()
        }
    }
}

fn node_info(draft: &Draft) -> Call {
    json!({"node": draft.flag().then(|| draft.node()), "details": draft.flag()}).into()
}

fn task_info(draft: &Draft) -> Call {
    json!({"node": draft.flag().then(|| draft.node()), "type": draft.maybe(60, &["qmclone", "vzdump", "qmstart"])}).into()
}
