//! Firewall rules, security groups and IP sets. They are kept, and filter nothing.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::section::{DELETE, DIGEST, PLAIN, Section, check_digest, delete, digest, index, typed};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{boolean, int, one_of, pattern, text};
use crate::world::property::split_list;

pub(super) const NAME: &str = "[A-Za-z][A-Za-z0-9_-]+";
pub(super) const LOG_LEVELS: &str = "emerg|alert|crit|err|warning|notice|info|debug|nolog";
const AUDIT: &[&str] = &["Sys.Audit"];
const MODIFY: &[&str] = &["Sys.Modify"];
const NO_ADDRESS: &str =
    "invalid format - value does not look like a valid IP address or CIDR network\n";
const FIELDS: &str =
    "type action enable comment source dest proto sport dport iface macro log icmp-type";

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
    let (action, kind) = (
        pattern("action", NAME).max_length(20),
        one_of("type", "in|out|forward|group"),
    );
    let fields = [
        text("comment|dest|dport|icmp-type|iface|macro|proto|source|sport"),
        one_of("log", LOG_LEVELS),
        int("enable|pos").min(0),
        DIGEST,
    ];
    for [get, post, put, remove] in lists {
        let (path, see, change) = rights(get);
        table.add(get, rules).needs(path, see);
        table
            .add(post, add_rule)
            .needs(path, change)
            .params(&fields)
            .params(&[action.required(), kind.required()]);
        table
            .add(put, update_rule)
            .needs(path, change)
            .params(&fields)
            .params(&[action, kind, int("moveto").min(0), DELETE]);
        table
            .add(remove, remove_rule)
            .needs(path, change)
            .params(&[int("pos").min(0), DIGEST]);
    }
    // No rule of a vnet can be made, so the list is empty.
    table
        .add("GET /cluster/sdn/vnets/{vnet}/firewall/rules", |_| async {
            Ok(json!([]))
        })
        .since(8, 3);
    let named = [pattern("rename", NAME), text("comment"), DIGEST];
    table.add("GET /cluster/firewall/groups", |c| index(c, &GROUP));
    table
        .add("POST /cluster/firewall/groups", |c| async move {
            name(&c, GROUP.file, GROUP.key, GROUP.exists)
        })
        .needs("/", MODIFY)
        .params(&named)
        .params(&[pattern("group", NAME).required().max_length(18)]);
    table
        .add("DELETE /cluster/firewall/groups/{group}", |c| {
            delete(c, &GROUP)
        })
        .needs("/", MODIFY);
    macro_rules! sets {
        ($($path:literal),+) => {[$([
            concat!("GET ", $path),
            concat!("POST ", $path),
            concat!("DELETE ", $path, "/{name}"),
            concat!("GET ", $path, "/{name}"),
            concat!("POST ", $path, "/{name}"),
            concat!("GET ", $path, "/{name}/{cidr}"),
            concat!("PUT ", $path, "/{name}/{cidr}"),
            concat!("DELETE ", $path, "/{name}/{cidr}"),
        ]),+]};
    }
    let owners = sets!(
        "/cluster/firewall/ipset",
        "/nodes/{node}/qemu/{vmid}/firewall/ipset",
        "/nodes/{node}/lxc/{vmid}/firewall/ipset"
    );
    let entry = [text("cidr").required(), text("comment"), boolean("nomatch")];
    for [list, create, remove, get, post, read, put, take_out] in owners {
        let (path, see, change) = rights(list);
        table.add(list, sets).needs(path, see);
        table
            .add(create, name_set)
            .needs(path, change)
            .params(&named)
            .params(&[pattern("name", NAME).required().max_length(64)]);
        table
            .add(remove, remove_set)
            .needs(path, change)
            .params(&[boolean("force")]);
        table.add(get, addresses).needs(path, see);
        table
            .add(post, add_address)
            .needs(path, change)
            .params(&entry);
        table.add(read, read_address).needs(path, see).protected();
        table
            .add(put, update_address)
            .needs(path, change)
            .params(&entry)
            .params(&[DIGEST]);
        table
            .add(take_out, remove_address)
            .needs(path, change)
            .params(&[DIGEST]);
    }
}

/// A route's ACL path, and the privileges to read and to write there.
pub(super) fn rights(
    route: &str,
) -> (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
) {
    match (route.contains("{vmid}"), route.contains("{node}")) {
        (true, _) => ("/vms/{vmid}", &["VM.Audit"], &["VM.Config.Network"]),
        (_, true) => ("/nodes/{node}", AUDIT, MODIFY),
        _ => ("/", AUDIT, MODIFY),
    }
}

static GROUP: Section = Section {
    file: "firewall/groups",
    key: "group",
    exists: "Security group '{}' already exists",
    missing: "no such security group '{}'",
    store: |call, id, _| {
        drop_list(
            call,
            &format!("rules/group/{id}"),
            &format!("Security group '{id}'"),
        )
    },
    ..PLAIN
};

/// For the request's guest, or else the cluster: the file that names its sets, and the list of the set `name`.
fn set_places(call: &Context, name: &str) -> (String, String) {
    let owner = call
        .get("vmid")
        .map(|vmid| format!("guest/{vmid}/"))
        .unwrap_or_default();
    (
        format!("firewall/{owner}ipset"),
        format!("{owner}ipset/{name}"),
    )
}

async fn sets(call: Call) -> Outcome<Vec<Value>> {
    let sets = call
        .sim
        .world()
        .objects
        .files
        .get(&set_places(&call, "").0)
        .cloned()
        .unwrap_or_default();
    let row = |(name, config): (&String, &Config)| {
        let mut row = typed(config, "");
        (row["name"], row["digest"]) = (json!(name), json!(digest(&sets)));
        row
    };
    Ok(sets.iter().map(row).collect())
}

async fn name_set(call: Call) -> Outcome {
    name(
        &call,
        &set_places(&call, "").0,
        "name",
        "IPSet '{}' already exists",
    )
}

async fn remove_set(call: Call) -> Outcome {
    let name = call.text("name");
    call.sim.world().check_quorum()?;
    drop_list(&call, &address_list(&call)?, &format!("IPSet '{name}'"))?;
    call.sim
        .world_mut()
        .objects
        .file(&set_places(&call, name).0)
        .remove(name);
    Ok(())
}

fn drop_list(call: &Context, list: &str, what: &str) -> Outcome {
    if !stored(call, list).is_empty() && !call.flag("force") {
        return die(format!("{what} is not empty"));
    }
    call.sim.world_mut().objects.lists.remove(list);
    Ok(())
}

/// Creates a group or set; renaming one to its own name changes its comment.
fn name(call: &Context, file: &str, key: &str, exists: &str) -> Outcome {
    let (mut world, id) = (call.sim.world_mut(), call.text(key));
    world.check_quorum()?;
    let entries = world.objects.file(file);
    match (call.get("rename"), entries.contains_key(id)) {
        (None, true) => return reject(key, exists.replace("{}", id)),
        (None, false) => {}
        (Some(old), _) if old != id => {
            return Err(Failure::not_modelled("renaming a group or an IP set"));
        }
        (Some(_), false) => return reject(key, format!("'{id}' does not exist")),
        (Some(_), true) => check_digest(call, &digest(entries))?,
    }
    let config = entries.entry(id.to_owned()).or_default();
    call.get("comment")
        .and_then(|comment| config.set("comment", comment));
    config.retain(|_, value| !value.is_empty());
    Ok(())
}

fn stored(call: &Context, list: &str) -> Vec<Config> {
    call.sim
        .world()
        .objects
        .lists
        .get(list)
        .cloned()
        .unwrap_or_default()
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

fn edit(
    call: &Context,
    name: &str,
    fenced: bool,
    change: &dyn Fn(&mut Vec<Config>) -> Outcome,
) -> Outcome {
    call.sim.world().check_quorum()?;
    let mut list = stored(call, name);
    if fenced {
        check_digest(call, &digest(&list))?;
    }
    change(&mut list)?;
    call.sim
        .world_mut()
        .objects
        .lists
        .insert(name.to_owned(), list);
    Ok(())
}

fn rule_list(call: &Context) -> Outcome<String> {
    Ok(
        match (call.get("group"), call.get("vmid"), call.get("node")) {
            (Some(group), ..) => GROUP
                .find(call, group)
                .map(|_| format!("rules/group/{group}"))?,
            (_, Some(vmid), _) => format!("rules/guest/{vmid}"),
            (.., Some(node)) => format!("rules/node/{node}"),
            _ => "rules/cluster".to_owned(),
        },
    )
}

async fn rules(call: Call) -> Outcome<Vec<Value>> {
    let mut rows = rows(&call, &rule_list(&call)?);
    for (at, row) in rows.iter_mut().enumerate() {
        row["pos"] = json!(at);
        for key in ["source", "dest"] {
            let address = row[key].as_str().unwrap_or_default().to_owned();
            if alias_in(&address).is_some_and(|(prefix, name)| !has_alias(&call, prefix, name)) {
                row["errors"][key] = json!(format!("no such alias '{address}'"));
            }
        }
    }
    Ok(rows)
}

/// The prefix and the name, if the address is an alias.
fn alias_in(address: &str) -> Option<(&str, &str)> {
    let (prefix, name) = address.split_once('/').unwrap_or(("", address));
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    (is_name && matches!(prefix, "" | "dc" | "guest")).then_some((prefix, name))
}

/// As `resolve_alias` in pve-firewall's Firewall.pm.
fn has_alias(call: &Context, prefix: &str, name: &str) -> bool {
    let has = |file: &str| {
        call.sim
            .world()
            .objects
            .get(file, &name.to_lowercase())
            .is_some()
    };
    let is_guests = call
        .get("vmid")
        .is_some_and(|vmid| has(&format!("firewall/guest/{vmid}/aliases")));
    (prefix != "dc" && is_guests) || (prefix != "guest" && has("firewall/aliases"))
}

fn amend_rule(call: &Context, rule: &mut Config) -> Outcome {
    for key in FIELDS.split(' ') {
        call.get(key).and_then(|value| rule.set(key, value.trim()));
    }
    rule.retain(|key, value| {
        !matches!(value, "" | "-") && !split_list(call.text("delete")).any(|gone| gone == key)
    });
    let (kind, action) = (
        rule.get("type").unwrap_or_default(),
        rule.get("action").unwrap_or_default(),
    );
    if kind == "group" && call.get("group").is_some() {
        return reject("type", "security groups not allowed");
    }
    if kind != "group" && !matches!(action, "ACCEPT" | "DROP" | "REJECT") {
        return reject("action", format!("unknown action '{action}'"));
    }
    if let Some(port) = ["dport", "sport"]
        .into_iter()
        .find(|port| rule.has(port) && !rule.has("proto"))
    {
        return reject(
            "proto",
            format!("missing property - '{port}' requires this property"),
        );
    }
    for key in ["source", "dest"] {
        let set = rule
            .get(key)
            .and_then(|value| value.strip_prefix('+')?.rsplit('/').next());
        let files = ["firewall/ipset".to_owned(), set_places(call, "").0];
        let exists = |set: &str| {
            files
                .iter()
                .any(|file| call.sim.world().objects.get(file, set).is_some())
        };
        if let Some(set) = set.filter(|set| !exists(set)) {
            return reject(key, format!("no such ipset '{set}'"));
        }
        // A rule's alias may be the cluster's or the guest's, whatever its prefix says (`verify_rule` in Firewall.pm).
        let value = rule.get(key).unwrap_or_default();
        if alias_in(value).is_some_and(|(_, alias)| !has_alias(call, "", alias)) {
            return reject(key, format!("no such alias '{value}'"));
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
        let to = match call
            .text("moveto")
            .parse::<usize>()
            .ok()
            .filter(|to| *to != at)
        {
            Some(to) => (to - usize::from(to > at)).min(rules.len()),
            None => amend_rule(&call, &mut rule).map(|()| at)?,
        };
        rules.insert(to, rule);
        Ok(())
    })
}

async fn remove_rule(call: Call) -> Outcome {
    edit(&call, &rule_list(&call)?, true, &|rules| {
        position(&call, rules).map(|at| drop(rules.remove(at)))
    })
}

fn address_list(call: &Context) -> Outcome<String> {
    let (name, world) = (call.text("name"), call.sim.world());
    let (file, list) = set_places(call, name);
    world
        .objects
        .get(&file, name)
        .map_or_else(|| die(format!("no such IPSet '{name}'")), |_| Ok(list))
}

async fn addresses(call: Call) -> Outcome<Vec<Value>> {
    let mut rows = rows(&call, &address_list(&call)?);
    rows.sort_by_key(|row| row["cidr"].to_string());
    Ok(rows)
}

async fn read_address(call: Call) -> Outcome<Value> {
    let found = rows(&call, &address_list(&call)?)
        .into_iter()
        .find(|row| row["cidr"] == call.text("cidr"));
    found.ok_or_else(|| Failure::parameter("cidr", "no such IP/Network"))
}

/// An address as it is stored: without host bits, and without a prefix that covers only itself.
fn clean(cidr: &str) -> Outcome<String> {
    let (address, prefix) = cidr
        .split_once('/')
        .map_or((cidr, None), |(address, prefix)| (address, Some(prefix)));
    let Ok(parsed) = address.parse::<IpAddr>() else {
        return reject("cidr", NO_ADDRESS);
    };
    let bits = if parsed.is_ipv4() { 32 } else { 128 };
    match (prefix.map_or(Ok(bits), str::parse::<u32>), parsed) {
        (Ok(0), _) => reject("cidr", "a zero prefix is not allowed in ipset entries"),
        (Ok(length), _) if length == bits => Ok(address.to_owned()),
        (Ok(length @ ..32), IpAddr::V4(ip)) => Ok(format!(
            "{}/{length}",
            std::net::Ipv4Addr::from(ip.to_bits() & (u32::MAX << (32 - length)))
        )),
        (Ok(length @ ..128), IpAddr::V6(ip)) => Ok(format!(
            "{}/{length}",
            std::net::Ipv6Addr::from(ip.to_bits() & (u128::MAX << (128 - length)))
        )),
        _ => reject("cidr", NO_ADDRESS),
    }
}

fn address(call: &Context, cidr: &str) -> Config {
    let fields = [
        ("cidr", cidr),
        ("comment", call.text("comment")),
        ("nomatch", call.text("nomatch")),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| !matches!(*value, "" | "0"))
        .collect()
}

async fn add_address(call: Call) -> Outcome {
    edit(&call, &address_list(&call)?, false, &|entries| {
        let given = call.text("cidr");
        let cidr = match alias_in(given) {
            Some((prefix, name)) if has_alias(&call, prefix, name) => given.to_owned(),
            Some((_, name)) => return die(format!("no such alias '{name}'")),
            None => clean(given)?,
        };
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
        let entry = entries
            .iter_mut()
            .find(|entry| entry.get("cidr") == call.get("cidr"));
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
