//! `pvbook inventory`: what the inventory holds, in `ansible-inventory`'s formats.

use serde_json::{Map, Value};

use super::hosts::HostFlags;
use super::load::rendered;
use super::{Exit, Failure, block_on, settings};
use crate::inventory::{HostId, Inventory, export};
use crate::source::Diagnostic;
use crate::{report, secrets};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    view: View,
    /// With --graph: show each host's variables
    #[arg(long, requires = "graph")]
    vars: bool,
    /// Show passwords, tokens and the contents of vaulted files
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    hosts: HostFlags,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct View {
    /// Print all groups, hosts and variables as JSON, as an inventory program does
    #[arg(long)]
    list: bool,
    /// Print the groups as a tree (the default)
    #[arg(long, value_name = "GROUP", num_args = 0..=1, default_missing_value = "all")]
    graph: Option<String>,
    /// Print one host's variables as JSON
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// Print the hosts that a pattern selects, one a line
    #[arg(long = "match", value_name = "PATTERN")]
    pattern: Option<String>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = settings()?;
    let text =
        block_on(async { describe(args, &args.hosts.load(&settings).await?).map_err(rendered) });
    report::source_warnings();
    // Masked already, value by value, so that no secret can break the JSON.
    report::out_verbatim(text?.as_bytes());
    Ok(Exit::Done)
}

fn describe(args: &Args, inventory: &Inventory) -> Result<String, Diagnostic> {
    let vars = |host: HostId| {
        let mut vars = export::host(inventory, host)?;
        if !args.show_secrets {
            mask(&mut vars);
        }
        Ok(vars)
    };
    let View {
        list,
        graph,
        host,
        pattern,
    } = &args.view;
    let text = if *list {
        format!("{:#}\n", export::list(inventory, &vars)?)
    } else if let Some(name) = host {
        let unknown =
            || inventory.suggest(Diagnostic::new(format!("there is no host `{name}`")), name);
        let host = inventory.find(name).ok_or_else(unknown)?;
        format!("{:#}\n", Value::Object(vars(host)?))
    } else if let Some(pattern) = pattern {
        inventory
            .select(pattern)?
            .iter()
            .map(|host| format!("{}\n", inventory.name(*host)))
            .collect()
    } else {
        let shown = |host| {
            if args.vars {
                vars(host)
            } else {
                Ok(Map::new())
            }
        };
        export::tree(inventory, graph.as_deref().unwrap_or("all"), &shown)?
    };
    Ok(escape_controls(&text))
}

fn mask(vars: &mut Map<String, Value>) {
    for (name, value) in vars {
        let by_name = ["password", "_pass", "_token", "_secret"]
            .iter()
            .any(|end| name.ends_with(end));
        // A template only says where the secret is, and a `!vault` value is still encrypted.
        let in_clear =
            value.is_number() || value.as_str().is_some_and(|text| !text.starts_with("{{"));
        if by_name && (in_clear || value.get("__ansible_unsafe").is_some()) {
            *value = secrets::MASK.into();
        }
        secrets::redact_json(value);
    }
}

/// A guest's description must not steer the terminal. In JSON these escapes mean the same characters.
fn escape_controls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' {
            shown += &format!("\\u{:04x}", u32::from(c))
        } else {
            shown.push(c)
        }
    }
    shown
}
