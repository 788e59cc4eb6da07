//! Interfaces, addresses and default routes, from `/sys` and an `ip` that may be BusyBox's.

use ipnet::{Ipv4Net, Ipv6Net};
use pvbook_converge::{Json, Map};
use serde_json::json;

use super::raw::{Collector, RawFacts, after, entries};

// `route get` only asks the kernel's table: nothing is sent to these documentation addresses. Any
// address that no particular route covers would do.
pub(super) const COLLECTORS: &[Collector] = &[Collector {
    names: &[
        "network",
        "interfaces",
        "default_ipv4",
        "default_ipv6",
        "all_ipv4_addresses",
        "all_ipv6_addresses",
    ],
    minimal: false,
    files: "/sys/class/net/*/address /sys/class/net/*/mtu /sys/class/net/*/operstate /sys/class/net/*/type \
            /sys/class/net/*/flags /sys/class/net/*/speed /sys/class/net/*/bridge/stp_state \
            /sys/class/net/*/brif/*/port_no /sys/class/net/*/bonding/slaves /sys/class/net/*/bridge/bridge_id \
            /sys/class/net/*/bonding/mode /sys/class/net/*/bonding/miimon /sys/class/net/*/bonding/lacp_rate \
            /sys/class/net/*/bonding/primary /sys/class/net/*/bonding_slave/perm_hwaddr",
    script: "pv_field addresses; ip -o addr show
    pv_field drivers; ls -ld /sys/class/net/*/device /sys/class/net/*/device/driver/module
    pv_field route4; ip -4 route get 203.0.113.251
    pv_field route6; ip -6 route get 2001:db8:ffff:ffff::fffb",
    read: network,
}];

fn link(raw: &RawFacts, name: &str) -> Map {
    let path = |part: &str| format!("/sys/class/net/{name}/{part}");
    let flags =
        u32::from_str_radix(raw.text(&path("flags")).trim_start_matches("0x"), 16).unwrap_or(0);
    let kind = match raw.text(&path("type")) {
        "1" => "ether",
        "32" => "infiniband",
        "512" => "ppp",
        "772" => "loopback",
        "65534" => "tunnel",
        _ => "unknown",
    };
    let mut link = entries(json!({
        "device": name,
        "type": kind,
        "mtu": raw.number(&path("mtu")),
        "active": raw.text(&path("operstate")) != "down",
        "promisc": flags & 0x100 != 0,
    }));
    if let Some(mac) = raw.file(&path("address"))
        && !matches!(mac, "" | "00:00:00:00:00:00")
    {
        link.insert("macaddress".into(), mac.into());
    }
    if let Some(speed) = raw.number(&path("speed")) {
        link.insert("speed".into(), speed.into());
    }
    if let Some(stp) = raw.file(&path("bridge/stp_state")) {
        let ports: Json = raw.between(&path("brif/"), "/port_no").collect();
        link.extend(entries(
            json!({"type": "bridge", "stp": stp == "1", "interfaces": ports}),
        ));
    }
    if let Some(members) = raw.file(&path("bonding/slaves")) {
        link.extend(entries(
            json!({"type": "bonding", "slaves": members.split_whitespace().collect::<Json>()}),
        ));
    }
    let words = [
        ("id", "bridge/bridge_id"),
        ("mode", "bonding/mode"),
        ("miimon", "bonding/miimon"),
        ("lacp_rate", "bonding/lacp_rate"),
        ("primary", "bonding/primary"),
        ("perm_macaddress", "bonding_slave/perm_hwaddr"),
    ];
    for (fact, file) in words {
        if let Some(word) = raw.text(&path(file)).split_whitespace().next() {
            link.insert(fact.into(), word.into());
        }
    }
    let drivers = raw.answer.get("drivers");
    for (fact, file) in [("pciid", "device"), ("module", "device/driver/module")] {
        let arrow = format!(" {} -> ", path(file));
        if let Some((_, target)) = drivers.lines().find_map(|line| line.split_once(&arrow)) {
            link.insert(fact.into(), target.rsplit('/').next().into());
        }
    }
    link
}

/// The label of an IPv4 address: its interface's name, or an alias such as `eth0:1`.
fn label(line: &str) -> Option<&str> {
    after(line, "inet")?;
    line.split('\\').next()?.split_whitespace().last()
}

/// The address on a line of `ip -o addr`. A point-to-point one has its prefix on the peer.
fn with_prefix(line: &str, family: &str) -> Option<String> {
    let address = after(line, family)?;
    if address.contains('/') {
        return Some(address.to_owned());
    }
    Some(format!(
        "{address}/{}",
        after(line, "peer")?.split_once('/')?.1
    ))
}

fn ipv4(line: &str) -> Option<Json> {
    let net: Ipv4Net = with_prefix(line, "inet")?.parse().ok()?;
    Some(json!({
        "address": net.addr(),
        "broadcast": after(line, "brd").unwrap_or_default(),
        "netmask": net.netmask(),
        "network": net.network(),
        "prefix": net.prefix_len().to_string(),
    }))
}

fn ipv6(line: &str) -> Option<Json> {
    let net: Ipv6Net = with_prefix(line, "inet6")?.parse().ok()?;
    Some(
        json!({"address": net.addr(), "prefix": net.prefix_len().to_string(), "scope": after(line, "scope")}),
    )
}

fn default_route(raw: &RawFacts, route: &str, addresses: &[Json]) -> Map {
    let (Some(device), Some(source)) = (after(route, "dev"), after(route, "src")) else {
        return Map::new();
    };
    let found = addresses
        .iter()
        .find(|address| address["address"] == source)
        .cloned();
    let mut facts = entries(found.unwrap_or_else(|| json!({"address": source})));
    let link = link(raw, device);
    facts.extend(
        link.into_iter()
            .filter(|(key, _)| matches!(key.as_str(), "macaddress" | "mtu" | "type")),
    );
    facts.insert("interface".into(), device.into());
    if let Some(gateway) = after(route, "via") {
        facts.insert("gateway".into(), gateway.into());
    }
    if source.contains('.') {
        let listing = raw.answer.get("addresses");
        let line = listing
            .lines()
            .find(|line| ipv4(line).is_some_and(|found| found["address"] == source));
        facts.insert(
            "alias".into(),
            line.and_then(label).unwrap_or(device).into(),
        );
    }
    facts
}

fn network(raw: &RawFacts) -> Json {
    let listing = raw.answer.get("addresses");
    let names: Vec<_> = raw.between("/sys/class/net/", "/mtu").collect();
    let mut facts = Map::new();
    let mut interfaces: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
    for name in &names {
        let lines = || {
            listing
                .lines()
                .filter(|line| line.split_whitespace().nth(1) == Some(name))
        };
        let mut link = link(raw, name);
        let mut four = Vec::new();
        for line in lines() {
            let Some(address) = ipv4(line) else {
                continue;
            };
            let Some(alias) = label(line).filter(|label| label != name) else {
                four.push(address);
                continue;
            };
            // An alias is an interface of its own. A second address in a subnet is also listed under the device.
            let described = if line.contains(" secondary ") {
                four.push(address.clone());
                json!({"ipv4_secondaries": [address]})
            } else {
                json!({"ipv4": address})
            };
            facts.insert(alias.replace([':', '-'], "_"), described);
            interfaces.push(alias.replace(':', "_"));
        }
        let mut four = four.into_iter();
        if let Some(first) = four.next() {
            link.insert("ipv4".into(), first);
        }
        let secondaries: Vec<_> = four.collect();
        if !secondaries.is_empty() {
            link.insert("ipv4_secondaries".into(), secondaries.into());
        }
        let six: Vec<_> = lines().filter_map(ipv6).collect();
        if !six.is_empty() {
            link.insert("ipv6".into(), six.into());
        }
        facts.insert(name.replace('-', "_"), link.into());
    }
    let four: Vec<_> = listing.lines().filter_map(ipv4).collect();
    let six: Vec<_> = listing.lines().filter_map(ipv6).collect();
    let outward = |addresses: &[Json]| -> Json {
        let all = addresses
            .iter()
            .filter_map(|address| address["address"].as_str());
        all.filter(|address| !address.starts_with("127.") && *address != "::1")
            .collect()
    };
    facts.extend(entries(json!({
        "interfaces": interfaces,
        "all_ipv4_addresses": outward(&four),
        "all_ipv6_addresses": outward(&six),
        "default_ipv4": default_route(raw, &raw.answer.get("route4"), &four),
        "default_ipv6": default_route(raw, &raw.answer.get("route6"), &six),
    })));
    facts.into()
}
