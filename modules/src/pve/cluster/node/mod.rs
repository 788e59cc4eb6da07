//! A node's own settings, through the API.
//!
//! What these assume of PVE is from pve-manager, `API2/Nodes.pm`, and pve-common, `INotify.pm`.

mod dns;
mod hosts;
mod timezone;

pub(super) use dns::{DNS, DNS_SPEC};
pub(super) use hosts::HOSTS_SPEC;
use pvbook_converge::{AtArgument, Json, KnownArgs, Pve, Result, Scope};
pub(super) use timezone::TIMEZONE_SPEC;

use super::object::{Kind, Object};

/// `tail` follows the node in the page's path.
fn may_change(args: &KnownArgs, tail: &str) -> Vec<Scope> {
    let nodes = Scope::objects("/nodes");
    match args.text("node") {
        Some(node) => vec![nodes.child(node.trim()).child(tail)],
        None => vec![nodes],
    }
}

async fn page(
    pve: &Pve<'_>,
    kind: &'static Kind,
    node: &str,
    tail: &str,
    fields: Json,
) -> Result<Object> {
    let node = pve.node(node).await.at("node")?.name;
    let name = format!("{} of node {node}", kind.noun);
    let mut page = kind.page(&name, &format!("/nodes/{node}/{tail}"), fields);
    page.id_argument = "node";
    page.requires.push((format!("/nodes/{node}"), "Sys.Modify"));
    Ok(page)
}
