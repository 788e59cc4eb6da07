//! The inventory as `ansible-inventory` shows it. Templates stay unrendered and vaulted values encrypted.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::graph::{ALL, GroupId};
use super::{HostId, Inventory, layers};
use crate::source::Diagnostic;
use crate::template::{self, Var, Vars};
use crate::yaml::{Kind, Node};

/// Gives the variables to show for a host.
pub type Shown<'a> = &'a dyn Fn(HostId) -> Result<Map<String, Value>, Diagnostic>;

/// What an inventory program prints for `--list`, within `--limit`.
pub fn list(inventory: &Inventory, vars: Shown<'_>) -> Result<Value, Diagnostic> {
    let graph = &inventory.graph;
    let hosts = inventory.select("all")?;
    let mut hostvars = Map::new();
    for id in &hosts {
        let vars = vars(*id)?;
        if !vars.is_empty() {
            hostvars.insert(inventory.name(*id).to_string(), vars.into());
        }
    }
    let mut listing = Map::from_iter([("_meta".to_owned(), json!({ "hostvars": hostvars }))]);
    let shown: HashSet<HostId> = hosts.into_iter().collect();
    for group in graph.group_ids() {
        let hosts: Vec<&str> = shown_members(inventory, group, &shown)
            .map(|host| &**inventory.name(host))
            .collect();
        let children: Vec<&str> = graph[group]
            .children
            .iter()
            .map(|child| &*graph[*child].name)
            .collect();
        let sections = [("hosts", hosts), ("children", children)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        let body: Map<_, _> = sections
            .map(|(section, names)| (section.to_owned(), json!(names)))
            .collect();
        if !body.is_empty() {
            listing.insert(graph[group].name.to_string(), body.into());
        }
    }
    Ok(listing.into())
}

/// All of a host's inventory variables, by name.
pub fn host(inventory: &Inventory, host: HostId) -> Result<Map<String, Value>, Diagnostic> {
    Ok(object(&layers::flatten(&inventory.layers(host)?)))
}

/// The groups from `root` down as an indented tree.
pub fn tree(inventory: &Inventory, root: &str, vars: Shown<'_>) -> Result<String, Diagnostic> {
    let graph = &inventory.graph;
    let unknown =
        || inventory.suggest(Diagnostic::new(format!("there is no group `{root}`")), root);
    let shown: HashSet<HostId> = inventory.select("all")?.into_iter().collect();
    let mut text = String::new();
    let mut line = |depth: usize, item: &str| {
        let _ = writeln!(
            text,
            "{}{}{item}",
            "  |".repeat(depth),
            if depth == 0 { "" } else { "--" }
        );
    };
    // A group's hosts come after its children, so it is on the stack once for each.
    let mut stack = vec![(graph.group(root).ok_or_else(unknown)?, 0, false)];
    while let Some((group, depth, opened)) = stack.pop() {
        if opened {
            for host in shown_members(inventory, group, &shown) {
                line(depth + 1, inventory.name(host));
                for (name, value) in vars(host)? {
                    let value = value
                        .as_str()
                        .map_or_else(|| value.to_string(), str::to_owned);
                    line(depth + 2, &format!("{{{name} = {value}}}"));
                }
            }
        } else {
            line(depth, &format!("@{}:", graph[group].name));
            stack.push((group, depth, true));
            stack.extend(
                graph[group]
                    .children
                    .iter()
                    .rev()
                    .map(|child| (*child, depth + 1, false)),
            );
        }
    }
    Ok(text)
}

/// `all` lists no host itself: each is in some group below it.
fn shown_members(
    inventory: &Inventory,
    group: GroupId,
    shown: &HashSet<HostId>,
) -> impl Iterator<Item = HostId> {
    inventory
        .graph
        .direct_members(group)
        .into_iter()
        .filter(move |host| group != ALL && shown.contains(host))
}

fn object(vars: &Vars) -> Map<String, Value> {
    let mut object: Map<_, _> = vars
        .iter()
        .map(|(name, value)| (name.to_string(), plain(value)))
        .collect();
    object.sort_keys();
    object
}

/// A variable as JSON, unrendered.
pub fn plain(value: &Var) -> Value {
    match value {
        Var::Raw(node) => raw(node),
        Var::Data(value) | Var::Secret(value, _) => mark_unsafe(template::to_json(value)),
    }
}

fn raw(node: &Node) -> Value {
    match node.kind() {
        Kind::Unsafe(text) => json!({ "__ansible_unsafe": **text }),
        Kind::Vault(text) => json!({ "__ansible_vault": **text }),
        Kind::Seq(items) => items.iter().map(raw).collect(),
        Kind::Map(map) => Value::Object(
            map.named()
                .map(|(name, _, value)| (name.to_owned(), raw(value)))
                .collect(),
        ),
        _ => template::to_json(&template::literal(node)),
    }
}

/// Marks text from PVE that looks like a template, so that whoever reads the listing does not run it.
fn mark_unsafe(value: Value) -> Value {
    match value {
        Value::String(text) if template::is_template(&text) => json!({ "__ansible_unsafe": text }),
        Value::Array(items) => items.into_iter().map(mark_unsafe).collect(),
        Value::Object(map) => Value::Object(
            map.into_iter()
                .map(|(key, item)| (key, mark_unsafe(item)))
                .collect(),
        ),
        other => other,
    }
}
