//! Firewall rules, security groups and the cluster's IP sets. They are kept, and filter nothing.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::section::{DELETE, DIGEST, PLAIN, Section, check_digest, delete, digest, index, typed};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{boolean, int, one_of, pattern, text};
use crate::world::property::split_list;

const NAME: &str = "[A-Za-z][A-Za-z0-9_-]+";
const AUDIT: &[&str] = &["Sys.Audit"];
const MODIFY: &[&str] = &["Sys.Modify"];
const FIELDS: &str = "type action enable comment source dest proto sport dport iface macro log icmp-type";

pub(super) fn routes(table: &mut Table) {
    macro_rules! lists {
        ($($path:literal),+) => {[$([
            concat!("GET ", $path),
            concat!("POST ", $path),
            concat!("PUT ", $path, "/{pos}"),
            concat!("DELETE ", $path, "/{pos}"),
        ]),+]};
    }
    let lists = lists!(
        "/cluster/firewall/rules",
        "/cluster/firewall/groups/{group}",
        "/nodes/{node}/firewall/rules",
        "/nodes/{node}/qemu/{vmid}/firewall/rules",
        "/nodes/{node}/lxc/{vmid}/firewall/rules"
    );
    let (action, kind) = (pattern("action", NAME).max_length(20), one_of("type", "in|out|forward|group"));
    let fields = [
        text("comment|dest|dport|icmp-type|iface|macro|proto|source|sport"),
        one_of("log", "emerg|alert|crit|err|warning|notice|info|debug|nolog"),
        int("enable|pos").min(0),
        DIGEST,
    ];
    for [get, post, put, remove] in lists {
        let (path, see, change) = match (get.contains("{vmid}"), get.contains("{node}")) {
            (true, _) => ("/vms/{vmid}", &["VM.Audit"][..], &["VM.Config.Network"][..]),
            (_, true) => ("/nodes/{node}", AUDIT, MODIFY),
            _ => ("/", AUDIT, MODIFY),
        };
        table.add(get, rules).needs(path, see);
        table
            .add(post, add_rule)
            .needs(path, change)
            .params(&fields)
            .params(&[action.required(), kind.required()]);
        table.add(put, update_rule).needs(path, change).params(&fields).params(&[
            action,
            kind,
            int("moveto").min(0),
            DELETE,
        ]);
        table.add(remove, remove_rule).needs(path, change).params(&[int("pos").min(0), DIGEST]);
    }
    let named = [pattern("rename", NAME), text("comment"), DIGEST];
    table.add("GET /cluster/firewall/groups", |c| index(c, &GROUP));
    table
        .add("POST /cluster/firewall/groups", |c| name(c, &GROUP))
        .needs("/", MODIFY)
        .params(&named)
        .params(&[pattern("group", NAME).required().max_length(18)]);
    table.add("DELETE /cluster/firewall/groups/{group}", |c| delete(c, &GROUP)).needs("/", MODIFY);
    table.add("GET /cluster/firewall/ipset", |c| index(c, &SET)).needs("/", AUDIT);
    table
        .add("POST /cluster/firewall/ipset", |c| name(c, &SET))
        .needs("/", MODIFY)
        .params(&named)
        .params(&[pattern("name", NAME).required().max_length(64)]);
    table
        .add("DELETE /cluster/firewall/ipset/{name}", |c| delete(c, &SET))
        .needs("/", MODIFY)
        .params(&[boolean("force")]);
    let entry = [text("cidr").required(), text("comment"), boolean("nomatch")];
    table.add("GET /cluster/firewall/ipset/{name}", addresses).needs("/", AUDIT);
    table.add("POST /cluster/firewall/ipset/{name}", add_address).needs("/", MODIFY).params(&entry);
    table
        .add("PUT /cluster/firewall/ipset/{name}/{cidr}", update_address)
        .needs("/", MODIFY)
        .params(&entry)
        .params(&[DIGEST]);
    table
        .add("DELETE /cluster/firewall/ipset/{name}/{cidr}", remove_address)
        .needs("/", MODIFY)
        .params(&[DIGEST]);
}

static GROUP: Section = Section {
    file: "firewall/groups",
    key: "group",
    exists: "Security group '{}' already exists",
    missing: "no such security group '{}'",
    store: |call, id, _| drop_list(call, &format!("rules/group/{id}"), &format!("Security group '{id}'")),
    ..PLAIN
};

static SET: Section = Section {
    file: "firewall/ipset",
    key: "name",
    exists: "IPSet '{}' already exists",
    missing: "no such IPSet '{}'",
    store: |call, id, _| drop_list(call, &format!("ipset/{id}"), &format!("IPSet '{id}'")),
    ..PLAIN
};

fn drop_list(call: &Context, list: &str, what: &str) -> Outcome {
    if !stored(call, list).is_empty() && !call.flag("force") {
        return die(format!("{what} is not empty"));
    }
    call.sim.world_mut().objects.lists.remove(list);
    Ok(())
}

/// Creates a group or set; renaming one to its own name changes its comment.
async fn name(call: Call, section: &Section) -> Outcome {
    let (mut world, id) = (call.sim.world_mut(), call.text(section.key));
    world.check_quorum()?;
    let entries = world.objects.file(section.file);
    match (call.get("rename"), entries.contains_key(id)) {
        (None, true) => return reject(section.key, section.exists.replace("{}", id)),
        (None, false) => {}
        (Some(old), _) if old != id => return Err(Failure::not_modelled("renaming a group or an IP set")),
        (Some(_), false) => return reject(section.key, format!("'{id}' does not exist")),
        (Some(_), true) => check_digest(&call, &digest(entries))?,
    }
    let config = entries.entry(id.to_owned()).or_default();
    call.get("comment").and_then(|comment| config.set("comment", comment));
    config.retain(|_, value| !value.is_empty());
    Ok(())
}

fn stored(call: &Context, list: &str) -> Vec<Config> {
    call.sim.world().objects.lists.get(list).cloned().unwrap_or_default()
}

fn rows(call: &Context, list: &str) -> Vec<Value> {
    let list = stored(call, list);
    let digest = digest(&list);
    let row = |config| {
        let mut row = typed(config, "enable nomatch");
        row["digest"] = json!(digest);
        row
    };
    list.iter().map(row).collect()
}

fn edit(call: &Context, name: &str, fenced: bool, change: &dyn Fn(&mut Vec<Config>) -> Outcome) -> Outcome {
    call.sim.world().check_quorum()?;
    let mut list = stored(call, name);
    if fenced {
        check_digest(call, &digest(&list))?;
    }
    change(&mut list)?;
    call.sim.world_mut().objects.lists.insert(name.to_owned(), list);
    Ok(())
}

fn rule_list(call: &Context) -> Outcome<String> {
    Ok(match (call.get("group"), call.get("vmid"), call.get("node")) {
        (Some(group), ..) => GROUP.find(call, group).map(|_| format!("rules/group/{group}"))?,
        (_, Some(vmid), _) => format!("rules/guest/{vmid}"),
        (.., Some(node)) => format!("rules/node/{node}"),
        _ => "rules/cluster".to_owned(),
    })
}

async fn rules(call: Call) -> Outcome<Vec<Value>> {
    let mut rows = rows(&call, &rule_list(&call)?);
    rows.iter_mut().enumerate().for_each(|(at, row)| row["pos"] = json!(at));
    Ok(rows)
}

fn amend_rule(call: &Context, rule: &mut Config) -> Outcome {
    for key in FIELDS.split(' ') {
        call.get(key).and_then(|value| rule.set(key, value.trim()));
    }
    rule.retain(|key, value| {
        !matches!(value, "" | "-") && !split_list(call.text("delete")).any(|gone| gone == key)
    });
    let (kind, action) = (rule.get("type").unwrap_or_default(), rule.get("action").unwrap_or_default());
    if kind == "group" && call.get("group").is_some() {
        return reject("type", "security groups not allowed");
    }
    if kind != "group" && !matches!(action, "ACCEPT" | "DROP" | "REJECT") {
        return reject("action", format!("unknown action '{action}'"));
    }
    if let Some(port) = ["dport", "sport"].into_iter().find(|port| rule.has(port) && !rule.has("proto")) {
        return reject("proto", format!("missing property - '{port}' requires this property"));
    }
    for key in ["source", "dest"] {
        let set = rule.get(key).and_then(|value| value.strip_prefix('+')?.rsplit('/').next());
        if let Some(set) = set.filter(|set| SET.find(call, set).is_err()) {
            return reject(key, format!("no such ipset '{set}'"));
        }
    }
    Ok(())
}

/// A new rule goes to the top: `pos` and `digest` are accepted and not looked at.
async fn add_rule(call: Call) -> Outcome {
    edit(&call, &rule_list(&call)?, false, &|rules| {
        let mut rule = Config::from_iter([("enable", "0")]);
        amend_rule(&call, &mut rule).map(|()| rules.insert(0, rule))
    })
}

fn position(call: &Context, rules: &[Config]) -> Outcome<usize> {
    let at = call.text("pos").parse().ok().filter(|at| *at < rules.len());
    at.ok_or_else(|| Failure::died(format!("no rule at position {}", call.text("pos"))))
}

async fn update_rule(call: Call) -> Outcome {
    edit(&call, &rule_list(&call)?, true, &|rules| {
        let at = position(&call, rules)?;
        let mut rule = rules.remove(at);
        // `moveto` names the rule to go in front of, counted before the move. A move changes nothing else.
        let to = match call.text("moveto").parse::<usize>().ok().filter(|to| *to != at) {
            Some(to) => (to - usize::from(to > at)).min(rules.len()),
            None => amend_rule(&call, &mut rule).map(|()| at)?,
        };
        rules.insert(to, rule);
        Ok(())
    })
}

async fn remove_rule(call: Call) -> Outcome {
    edit(&call, &rule_list(&call)?, true, &|rules| position(&call, rules).map(|at| drop(rules.remove(at))))
}

fn address_list(call: &Context) -> Outcome<String> {
    SET.find(call, call.text("name")).map(|_| format!("ipset/{}", call.text("name")))
}

async fn addresses(call: Call) -> Outcome<Vec<Value>> {
    let mut rows = rows(&call, &address_list(&call)?);
    rows.sort_by_key(|row| row["cidr"].to_string());
    Ok(rows)
}

/// An address as it is stored: without host bits, and without a prefix that covers only itself.
fn clean(cidr: &str) -> Outcome<String> {
    let (address, prefix) =
        cidr.split_once('/').map_or((cidr, None), |(address, prefix)| (address, Some(prefix)));
    let Ok(parsed) = address.parse::<IpAddr>() else { return die(format!("no such alias '{cidr}'")) };
    let bits = if parsed.is_ipv4() { 32 } else { 128 };
    match (prefix.map_or(Ok(bits), str::parse::<u32>), parsed) {
        (Ok(0), _) => reject("cidr", "a zero prefix is not allowed in ipset entries"),
        (Ok(length), _) if length == bits => Ok(address.to_owned()),
        (Ok(length @ ..32), IpAddr::V4(ip)) => {
            Ok(format!("{}/{length}", std::net::Ipv4Addr::from(ip.to_bits() & (u32::MAX << (32 - length)))))
        }
        (Ok(length @ ..128), IpAddr::V6(ip)) => {
            Ok(format!("{}/{length}", std::net::Ipv6Addr::from(ip.to_bits() & (u128::MAX << (128 - length)))))
        }
        _ => reject("cidr", "invalid format - value does not look like a valid IP address or CIDR network\n"),
    }
}

fn address(call: &Context, cidr: &str) -> Config {
    let fields = [("cidr", cidr), ("comment", call.text("comment")), ("nomatch", call.text("nomatch"))];
    fields.into_iter().filter(|(_, value)| !matches!(*value, "" | "0")).collect()
}

async fn add_address(call: Call) -> Outcome {
    edit(&call, &address_list(&call)?, false, &|entries| {
        let cidr = clean(call.text("cidr"))?;
        if entries.iter().any(|entry| entry.get("cidr") == Some(&cidr)) {
            return reject("cidr", format!("address '{cidr}' already exists"));
        }
        entries.push(address(&call, &cidr));
        entries.sort_by(|a, b| a.get("cidr").cmp(&b.get("cidr")));
        Ok(())
    })
}

async fn update_address(call: Call) -> Outcome {
    edit(&call, &address_list(&call)?, true, &|entries| {
        let entry = entries.iter_mut().find(|entry| entry.get("cidr") == call.get("cidr"));
        *entry.ok_or_else(|| Failure::parameter("cidr", "no such IP/Network"))? =
            address(&call, call.text("cidr"));
        Ok(())
    })
}

async fn remove_address(call: Call) -> Outcome {
    edit(&call, &address_list(&call)?, true, &|entries| {
        entries.retain(|entry| entry.get("cidr") != call.get("cidr"));
        Ok(())
    })
}
