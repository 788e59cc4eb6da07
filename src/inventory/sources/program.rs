//! Inventory programs, and the JSON that they print for `--list`.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Reader;
use crate::inventory::graph::GroupId;
use crate::inventory::vars_dir::{entries, vars_of};
use crate::source::{self, Diagnostic, Source, Span};
use crate::yaml::{Kind, Map, Node};

const PATIENCE: Duration = Duration::from_secs(300);

/// The executable bit alone says little: on some file systems every file has it.
pub(super) fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(start, [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F'] | [0xcf, 0xfa, ..] | [0xca, 0xfe, ..])
}

pub(super) async fn run(reader: &mut Reader<'_>) -> Result<(), Diagnostic> {
    let program = Arc::clone(&reader.file);
    let listing = ask(&program, &["--list"]).await?;
    read_listing(reader, &listing)?;
    if listing.get("_meta").and_then(|meta| meta.get("hostvars")).is_some() {
        return Ok(());
    }
    let mut asked = std::collections::HashSet::new();
    for (_, _, body) in entries(&listing, "the output")? {
        for name in hosts_of(body).iter().filter_map(Node::text).filter(|name| asked.insert(*name)) {
            let vars = ask(&program, &["--host", name]).await?;
            add_vars(reader, name, &vars)?;
        }
    }
    Ok(())
}

async fn ask(program: &Path, args: &[&str]) -> Result<Node, Diagnostic> {
    let command = format!("{} {}", program.display(), args.join(" "));
    let failed =
        |why: String| Diagnostic::new(format!("the inventory program `{command}` failed")).cause(why);
    let running =
        tokio::process::Command::new(program).args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = match tokio::time::timeout(PATIENCE, running).await {
        Ok(output) => {
            output.map_err(|error| failed(format!("{error}; check its #! line and its line ends")))?
        }
        Err(_) => return Err(failed(format!("it did not finish in {} s", PATIENCE.as_secs()))),
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(failed(format!("{}: {}", output.status, complaint.trim())));
    }
    if !complaint.trim().is_empty() {
        source::warn(Diagnostic::new(format!("`{command}` said: {}", complaint.trim())));
    }
    let json = if args.len() > 1 && output.stdout.trim_ascii().is_empty() {
        Value::Null
    } else {
        serde_json::from_slice(&output.stdout)
            .map_err(|error| failed(format!("its output is not JSON: {error}")))?
    };
    Ok(node(&json, &Span::whole(&Source::new(program, command.as_str()))))
}

fn node(json: &Value, at: &Span) -> Node {
    let kind = match json {
        Value::Null => Kind::Null,
        Value::Number(number) if number.is_f64() => Kind::Float(number.as_f64().unwrap_or_default()),
        Value::Bool(_) | Value::Number(_) => return Node::plain(&json.to_string(), at.clone()),
        Value::String(text) => Kind::Str(text.as_str().into()),
        Value::Array(items) => Kind::Seq(items.iter().map(|item| node(item, at)).collect()),
        Value::Object(map) => Kind::Map(Map::new(
            map.iter().map(|(key, value)| (Node::string(key, at.clone()), node(value, at))).collect(),
        )),
    };
    Node::new(kind, at.clone())
}

/// Turns the maps that stand for `!unsafe` and `!vault` in JSON back into those.
fn untag(node: &Node) -> Node {
    let tagged = |tag: &str| node.get(tag).and_then(Node::as_str).map(Arc::from);
    let kind = match (tagged("__ansible_unsafe"), tagged("__ansible_vault"), node.kind()) {
        (Some(text), ..) => Kind::Unsafe(text),
        (_, Some(text), _) => Kind::Vault(text),
        (.., Kind::Seq(items)) => Kind::Seq(items.iter().map(untag).collect()),
        (.., Kind::Map(map)) => {
            Kind::Map(Map::new(map.iter().map(|(key, item)| (key.clone(), untag(item))).collect()))
        }
        _ => return node.clone(),
    };
    Node::new(kind, node.span().clone())
}

/// Reads what a program prints for `--list`. Its host names are literal: no ranges, no ports.
pub(super) fn read_listing(reader: &mut Reader<'_>, listing: &Node) -> Result<(), Diagnostic> {
    let listing = untag(listing);
    for (name, key, body) in entries(&listing, "an inventory program's output")? {
        if name != "_meta" {
            let group = reader.graph.add_group(name);
            group
                .and_then(|group| read_group(reader, group, body))
                .map_err(|error| error.or_at(key.span()))?;
        }
    }
    let Some(hostvars) = listing.get("_meta").and_then(|meta| meta.get("hostvars")) else { return Ok(()) };
    entries(hostvars, "`hostvars`")?.try_for_each(|(name, _, vars)| add_vars(reader, name, vars))
}

fn hosts_of(group: &Node) -> &[Node] {
    group.as_seq().or_else(|| group.get("hosts")?.as_seq()).unwrap_or_default()
}

fn read_group(reader: &mut Reader<'_>, group: GroupId, body: &Node) -> Result<(), Diagnostic> {
    fn name(node: &Node) -> Result<&str, Diagnostic> {
        node.text().ok_or_else(|| node.mismatch("a name", "text"))
    }
    if body.as_seq().is_none() {
        for (section, key, value) in entries(body, "a group")? {
            let list = || value.as_seq().ok_or_else(|| value.mismatch(&format!("`{section}`"), "a list"));
            match section {
                "hosts" => drop(list()?),
                "children" => {
                    for child in list()? {
                        let child = reader.graph.add_group(name(child)?)?;
                        reader.graph.adopt(group, child)?;
                    }
                }
                "vars" => {
                    for (name, _, value) in entries(value, "`vars`")? {
                        reader.graph.set_group_var(group, name, value.clone())?;
                    }
                }
                _ => source::warn(
                    Diagnostic::new(format!("a group's key `{section}` is not used")).at(key.span()),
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
fn add_vars(reader: &mut Reader<'_>, name: &str, vars: &Node) -> Result<(), Diagnostic> {
    let vars = Arc::new(vars_of(&untag(vars), &format!("the variables of `{name}`"))?);
    if let Some(host) = reader.graph.host(name) {
        reader.graph.add_host_vars(host, &vars);
    }
    Ok(())
}
