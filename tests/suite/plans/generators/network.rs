//! SDN and the firewall.

use serde_json::{Value, json};

use super::{Generator, absent, absent_perhaps_by_force, comment};
use crate::plans::draft::{Call, Draft, Kind, Style};

pub const GENERATORS: &[Generator] = &[
    Generator::new("sdn_zone", sdn_zone),
    Generator::new("sdn_vnet", sdn_vnet),
    Generator::new("sdn_subnet", sdn_subnet),
    Generator::new("sdn_apply", sdn_apply),
    Generator::new("firewall_group", firewall_group),
    Generator::new("firewall_ipset", firewall_ipset),
    Generator::new("firewall_rule", firewall_rule),
    Generator::new("firewall_alias", firewall_alias),
    Generator::new("firewall_options", firewall_options),
];

/// A bridge that every node has, one that only pve2 has, or a vnet that has as a rule been applied.
pub fn bridge(draft: &Draft) -> &'static str {
    let Some(vnet) = draft.mention(Kind::Vnet) else {
        return if draft.chance(12) { "vmbr1" } else { "vmbr0" };
    };
    if draft.must_make(Kind::Part, &format!("{vnet}/applied")) {
        draft.add("sdn_apply", json!({"all_pending": true}));
    }
    vnet
}

pub fn zone(draft: &Draft, name: &str) -> Value {
    let mut args = json!({
        "name": name, "type": "simple", "mtu": draft.maybe(25, &[1400, 1450]),
        "nodes": draft.maybe(35, &[json!(["pve1"]), json!(["pve1", "pve2"]), json!([])]),
    });
    if name == "lab" {
        args["type"] = "vlan".into();
        args["bridge"] = "vmbr0".into();
    }
    args
}

fn sdn_zone(draft: &Draft) -> Call {
    let name = draft.name(Kind::Zone);
    if draft.removes(Kind::Zone, name) {
        return absent(name);
    }
    zone(draft, name).into()
}

pub fn vnet(draft: &Draft, name: &str) -> Value {
    let zone = draft.need(Kind::Zone);
    let tag = (zone == "lab").then(|| draft.pick(&[20, 30]));
    draft.set(Kind::Part, &format!("{name}/applied"), false);
    json!({"name": name, "zone": zone, "tag": tag, "alias": comment(draft)})
}

fn sdn_vnet(draft: &Draft) -> Call {
    let name = draft.name(Kind::Vnet);
    if draft.removes(Kind::Vnet, name) {
        return absent_perhaps_by_force(draft, name);
    }
    vnet(draft, name).into()
}

fn sdn_subnet(draft: &Draft) -> Call {
    let vnet = draft.need(Kind::Vnet);
    let network = draft.pick(&["192.0.2", "192.0.2", "198.51.100"]);
    let mut args = json!({"vnet": vnet, "cidr": format!("{network}.0/24")});
    if draft.removes(Kind::Part, &format!("{vnet}/{network}")) {
        args["state"] = "absent".into();
        return args.into();
    }
    args["gateway"] = draft
        .maybe(60, &[1, 254])
        .map(|host| format!("{network}.{host}"))
        .into();
    args["snat"] = draft.maybe(30, &[true, false]).into();
    if draft.since("8.1") && draft.chance(30) {
        args["dhcp_ranges"] = json!([format!("{network}.100-{network}.199")]);
    }
    args.into()
}

fn sdn_apply(draft: &Draft) -> Call {
    if draft.chance(60) {
        draft.add("sdn_vnet", sdn_vnet(draft));
    }
    json!({"all_pending": draft.maybe(50, &[true])}).into()
}

fn firewall_group(draft: &Draft) -> Call {
    let name = draft.name(Kind::SecurityGroup);
    if draft.removes(Kind::SecurityGroup, name) {
        return absent_perhaps_by_force(draft, name);
    }
    json!({"name": name, "comment": comment(draft)}).into()
}

pub fn alias(draft: &Draft, name: &str) -> Value {
    let fields = json!({"cidr": draft.pick(&["192.0.2.1", "192.0.2.2"])});
    json!({"path": "/cluster/firewall/aliases", "key": "name", "id": name, "fields": fields})
}

pub fn ipset(draft: &Draft, name: &str) -> Value {
    let mut entries = draft.pick(&[
        vec![],
        vec![json!("192.0.2.0/24")],
        vec![
            json!("192.0.2.0/24"),
            json!({"cidr": "192.0.2.7", "nomatch": true}),
        ],
    ]);
    entries.extend(draft.mention(Kind::Alias).map(Value::from));
    json!({"name": name, "entries": entries, "comment": comment(draft)})
}

fn firewall_ipset(draft: &Draft) -> Call {
    of_cluster_or_guest(draft, Kind::IpSet, ipset)
}

pub fn own_alias(draft: &Draft, name: &str) -> Value {
    let cidr = draft.pick(&["192.0.2.1/32", "192.0.2.0/24", "2001:db8::1"]);
    json!({"name": name, "cidr": cidr, "comment": draft.maybe(50, &["one", "two", ""])})
}

fn firewall_alias(draft: &Draft) -> Call {
    of_cluster_or_guest(draft, Kind::Alias, own_alias)
}

fn of_cluster_or_guest(draft: &Draft, kind: Kind, arguments: fn(&Draft, &str) -> Value) -> Call {
    let name = draft.name(kind);
    if draft.chance(65) {
        if draft.removes(kind, name) {
            return absent_perhaps_by_force(draft, name);
        }
        return arguments(draft, name).into();
    }
    let guest = draft.any_guest();
    let mut args = if draft.removes(Kind::Part, &guest.part(name)) {
        json!({"name": name, "state": "absent"})
    } else {
        arguments(draft, name)
    };
    args["scope"] = "guest".into();
    if draft.style == Style::Arguments {
        args["guest"] = guest.name.into();
        args["vmid"] = guest.vmid().into();
    }
    draft.for_hosts_of(guest, args)
}

/// With the cluster's firewall on, the guard against a lockout refuses some of the later tasks.
fn firewall_options(draft: &Draft) -> Call {
    let enabled = draft.maybe(70, &[true, true, false]);
    let policy = draft.maybe(70, &["ACCEPT", "ACCEPT", "ACCEPT", "DROP", ""]);
    match draft.pick(&["cluster", "node", "guest"]) {
        "guest" => {
            let args = json!({"scope": "guest", "enabled": enabled, "policy_in": policy});
            draft.on(draft.any_guest(), args)
        }
        "node" => json!({
            "scope": "node", "node": draft.node(), "enabled": enabled,
            "nf_conntrack_max": draft.maybe(40, &[json!(65536), json!("")]),
        })
        .into(),
        _ => json!({
            "scope": "cluster", "enabled": enabled, "policy_in": policy,
            "log_ratelimit": draft.maybe(40, &[json!({"burst": 9}), json!({"enable": false}), json!({})]),
        })
        .into(),
    }
}

fn firewall_rule(draft: &Draft) -> Call {
    match draft.pick(&["cluster", "cluster", "group", "node", "guest", "guest"]) {
        "guest" => {
            let guest = draft.any_guest();
            draft.on(guest, rule(draft, "guest", guest.name))
        }
        "cluster" => rule(draft, "cluster", "cluster").into(),
        scope => {
            let owner = if scope == "group" {
                draft.need(Kind::SecurityGroup)
            } else {
                "pve1"
            };
            let mut args = rule(draft, scope, owner);
            args[scope] = owner.into();
            args.into()
        }
    }
}

fn rule(draft: &Draft, scope: &str, owner: &str) -> Value {
    let (comment, other) = draft.pick(&[("ssh", "web"), ("web", "ssh")]);
    let mut args = json!({"scope": scope, "comment": comment});
    if draft.removes(Kind::Part, &format!("{owner}/{comment}")) {
        args["state"] = "absent".into();
        return args;
    }
    if let Some(group) = draft
        .mention(Kind::SecurityGroup)
        .filter(|_| scope != "group")
    {
        args["type"] = "group".into();
        args["action"] = group.into();
    } else {
        args["action"] = draft.pick(&["ACCEPT", "DROP"]).into();
        args["proto"] = "tcp".into();
        args["dport"] = draft.pick(&[22, 443]).into();
        args["source"] = draft
            .mention(Kind::IpSet)
            .map(|set| format!("+{set}"))
            .into();
        args["dest"] = draft.mention(Kind::Alias).into();
    }
    if draft.has(Kind::Part, &format!("{owner}/{other}")) && draft.flag() {
        args[draft.pick(&["before", "after"])] = other.into();
    } else {
        args["first"] = draft.maybe(25, &[true]).into();
    }
    args
}
