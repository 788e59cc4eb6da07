//! YAML inventories: groups with `hosts`, `vars` and `children`.

use super::Reader;
use crate::inventory::graph::GroupId;
use crate::inventory::vars_dir::{entries, vars_of};
use crate::source::Diagnostic;
use crate::template::Vars;
use crate::yaml::Node;

const SECTIONS: [&str; 3] = ["hosts", "vars", "children"];

pub(super) fn read(reader: &mut Reader<'_>, root: &Node) -> Result<(), Diagnostic> {
    if root.as_seq().is_some() {
        return Err(root
            .mismatch("an inventory", "a map of groups")
            .help("is this a playbook?"));
    }
    for (_, name, body) in entries(root, "an inventory")? {
        group(reader, name, body)?;
    }
    Ok(())
}

fn group(reader: &mut Reader<'_>, name: &Node, body: &Node) -> Result<GroupId, Diagnostic> {
    let text = name.text().unwrap_or_default();
    let id = reader
        .graph
        .add_group(text)
        .map_err(|error| error.at(name.span()))?;
    for (section, key, value) in entries(body, &format!("the group `{text}`"))? {
        let listed = || {
            entries(value, &format!("`{section}`"))
                .map_err(|error| error.help("write each as `NAME:`, with no dash"))
        };
        // A lone name may stand for a map with that one key.
        let lone = value.as_str();
        match (section, lone) {
            ("vars", _) => {
                for (name, _, value) in entries(value, "`vars`")? {
                    reader.graph.set_group_var(id, name, value.clone())?;
                }
            }
            ("hosts", Some(host)) => {
                reader.add_hosts(one_name(host, value)?, value.span(), id, Vars::new())?
            }
            ("hosts", None) => {
                for (host, key, vars) in listed()? {
                    reader.add_hosts(
                        host,
                        key.span(),
                        id,
                        vars_of(vars, &format!("the variables of `{host}`"))?,
                    )?;
                }
            }
            ("children", Some(child)) => {
                let child = reader.graph.add_group(one_name(child, value)?);
                child
                    .and_then(|child| reader.graph.add_child(id, child))
                    .map_err(|error| error.at(value.span()))?;
            }
            ("children", None) => {
                for (_, key, body) in listed()? {
                    let child = group(reader, key, body)?;
                    reader
                        .graph
                        .add_child(id, child)
                        .map_err(|error| error.at(key.span()))?;
                }
            }
            _ => {
                return Err(Diagnostic::new(format!("the group `{text}` has the unknown key `{section}`"))
                    .at(key.span())
                    .help("a host goes under `hosts:`, a variable under `vars:`, a group under `children:`")
                    .suggest(section, SECTIONS));
            }
        }
    }
    Ok(id)
}

/// YAML joins names on several lines without their colons into one text.
fn one_name<'a>(text: &'a str, node: &Node) -> Result<&'a str, Diagnostic> {
    if text.contains(char::is_whitespace) {
        return Err(Diagnostic::new(format!("`{text}` is not one name"))
            .at(node.span())
            .help("end each with a colon"));
    }
    Ok(text)
}
