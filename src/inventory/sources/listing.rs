//! The JSON that an inventory program prints for `--list`, from a program or saved in a file.

use std::sync::Arc;

use super::Reader;
use crate::inventory::graph::GroupId;
use crate::inventory::vars_dir::{entries, vars_of};
use crate::source::{self, Diagnostic};
use crate::yaml::{Kind, Map, Node};

/// Turns the maps that stand for `!unsafe` and `!vault` in JSON back into those.
fn untag(node: &Node) -> Node {
    let tagged = |tag: &str| node.get(tag).and_then(Node::as_str).map(Arc::from);
    let kind = match (
        tagged("__ansible_unsafe"),
        tagged("__ansible_vault"),
        node.kind(),
    ) {
        (Some(text), ..) => Kind::Unsafe(text),
        (_, Some(text), _) => Kind::Vault(text),
        (.., Kind::Seq(items)) => Kind::Seq(items.iter().map(untag).collect()),
        (.., Kind::Map(map)) => Kind::Map(Map::new(
            map.iter()
                .map(|(key, item)| (key.clone(), untag(item)))
                .collect(),
        )),
        _ => return node.clone(),
    };
    Node::new(kind, node.span().clone())
}

/// Its host names are literal: no ranges, no ports.
pub(super) fn read(reader: &mut Reader<'_>, listing: &Node) -> Result<(), Diagnostic> {
    let listing = untag(listing);
    for (name, key, body) in entries(&listing, "an inventory program's output")? {
        if name != "_meta" {
            let group = reader.graph.add_group(name);
            group
                .and_then(|group| read_group(reader, group, body))
                .map_err(|error| error.or_at(key.span()))?;
        }
    }
    let Some(hostvars) = listing.get("_meta").and_then(|meta| meta.get("hostvars")) else {
        return Ok(());
    };
    for (name, _, vars) in entries(hostvars, "`hostvars`")? {
        add_vars(reader, name, vars)?;
    }
    Ok(())
}

pub(super) fn hosts_of(group: &Node) -> &[Node] {
    group
        .as_seq()
        .or_else(|| group.get("hosts")?.as_seq())
        .unwrap_or_default()
}

fn read_group(reader: &mut Reader<'_>, group: GroupId, body: &Node) -> Result<(), Diagnostic> {
    fn name(node: &Node) -> Result<&str, Diagnostic> {
        node.text().ok_or_else(|| node.mismatch("a name", "text"))
    }
    if body.as_seq().is_none() {
        for (section, key, value) in entries(body, "a group")? {
            let list = || {
                value
                    .as_seq()
                    .ok_or_else(|| value.mismatch(&format!("`{section}`"), "a list"))
            };
            match section {
                "hosts" => {
                    list()?;
                }
                "children" => {
                    for child in list()? {
                        let child = reader.graph.add_group(name(child)?)?;
                        reader.graph.add_child(group, child)?;
                    }
                }
                "vars" => {
                    for (name, _, value) in entries(value, "`vars`")? {
                        reader.graph.set_group_var(group, name, value.clone())?;
                    }
                }
                _ => source::warn(
                    Diagnostic::new(format!("a group's key `{section}` is not used"))
                        .at(key.span()),
                ),
            }
        }
    }
    for host in hosts_of(body) {
        let host = reader.graph.add_host(name(host)?, Some(&reader.file))?;
        reader.graph.join(host, group);
    }
    Ok(())
}

/// Variables for a host that no group lists are dropped, as by Ansible.
pub(super) fn add_vars(reader: &mut Reader<'_>, name: &str, vars: &Node) -> Result<(), Diagnostic> {
    let vars = Arc::new(vars_of(
        &untag(vars),
        &format!("the variables of `{name}`"),
    )?);
    if let Some(host) = reader.graph.host(name) {
        reader.graph.add_host_vars(host, &vars);
    }
    Ok(())
}
