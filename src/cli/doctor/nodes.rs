//! What snippets need on each node: a storage that takes them, and an SSH login that may write there.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;
use pvbook_pve::props::Props;
use pvbook_pve::{Client, Error, flag, text};
use pvbook_remote::{Pool, Script, Target, quote};
use serde_json::Value;

use super::api::Node;
use super::{Finding, Findings, Verdict};
use crate::cli::api::list;
use crate::cli::hosts::Hosts;
use crate::template::Vars;

const FILE_STORAGES: [&str; 6] = ["dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"];
const DOCUMENTATION_NETWORKS: [&str; 4] = [
    "192.0.2.0/24",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "2001:db8::/32",
];

/// What says how to log in to a node.
#[derive(Clone, Copy)]
pub(super) struct Logins<'a> {
    pub hosts: &'a Hosts,
    /// From flags and the configuration.
    pub defaults: &'a Vars,
}

/// With no `logins`, SSH is not tried and snippets are taken to be optional.
pub(super) async fn check(
    client: &Client,
    nodes: &[Node],
    logins: Option<Logins<'_>>,
    findings: &mut Findings,
) {
    let lists = join_all(nodes.iter().map(|node| usable_storages(client, node))).await;
    let mut alike: IndexMap<Result<Vec<String>, String>, Vec<&str>> = IndexMap::new();
    for (node, storages) in nodes.iter().zip(&lists) {
        match storages {
            Ok(storages) => alike
                .entry(snippet_storages(storages))
                .or_default()
                .push(node.name.as_str()),
            Err(error) => findings.add(Finding::new(
                Verdict::Problem,
                "snippets",
                error.to_string(),
            )),
        }
    }
    for (storages, nodes) in alike {
        let nodes = nodes.join(", ");
        let verdict = if logins.is_some() {
            Verdict::Problem
        } else {
            Verdict::Warning
        };
        findings.add(match storages {
            Ok(storages) => Finding::new(
                Verdict::Ok,
                "snippets",
                format!("{} on {nodes}", storages.join(", ")),
            ),
            Err(fix) => Finding::new(
                verdict,
                "snippets",
                format!("no storage takes them on {nodes}"),
            )
            .fix(fix),
        });
    }

    let Some(logins) = logins else { return };
    let definitions = list(client, "/storage").await.unwrap_or_default();
    let pool = Pool::new();
    let tries = nodes.iter().zip(&lists).map(|(node, storages)| {
        let names = storages
            .as_deref()
            .ok()
            .and_then(|storages| snippet_storages(storages).ok())
            .unwrap_or_default();
        let defined = definitions
            .iter()
            .filter(|storage| names.iter().any(|name| storage["storage"] == *name));
        ssh(
            &pool,
            logins,
            node,
            defined.filter_map(snippets_directory).collect(),
        )
    });
    for finding in join_all(tries).await {
        findings.add(finding);
    }
    pool.close().await;
}

async fn usable_storages(client: &Client, node: &Node) -> Result<Vec<Value>, Error> {
    let mut storages = list(client, &format!("/nodes/{}/storage", node.name)).await?;
    storages.retain(|storage| flag(&storage["active"]));
    storages.sort_by_key(|storage| (storage["storage"] != "local", text(&storage["storage"])));
    Ok(storages)
}

fn contents(storage: &Value) -> Vec<&str> {
    let mut kinds: Vec<&str> = storage["content"]
        .as_str()
        .unwrap_or_default()
        .split(',')
        .collect();
    kinds.retain(|kind| !["", "none"].contains(kind));
    kinds.sort_unstable();
    kinds
}

/// Their names, or else the fix.
fn snippet_storages(storages: &[Value]) -> Result<Vec<String>, String> {
    let taking = storages
        .iter()
        .filter(|storage| contents(storage).contains(&"snippets"));
    let names: Vec<String> = taking
        .filter_map(|storage| text(&storage["storage"]))
        .collect();
    if !names.is_empty() {
        return Ok(names);
    }
    Err(
        match storages
            .iter()
            .find(|storage| FILE_STORAGES.iter().any(|kind| storage["type"] == *kind))
        {
            Some(storage) => {
                let name = storage["storage"].as_str().unwrap_or_default();
                let mut kinds = contents(storage);
                kinds.push("snippets");
                format!(
                    "as root on a node: pvesm set {} --content {}",
                    quote(name),
                    quote(&kinds.join(","))
                )
            }
            None => {
                "add a directory storage with that content type, or grant Datastore.Audit on one"
                    .into()
            }
        },
    )
}

fn snippets_directory(storage: &Value) -> Option<String> {
    let overrides = Props::from_json("content-dirs", &storage["content-dirs"]).ok();
    let directory = overrides
        .as_ref()
        .and_then(|overrides| overrides.get("snippets"))
        .unwrap_or("snippets");
    Some(format!("{}/{directory}", storage["path"].as_str()?))
}

/// The same choice as `snippet_upload` makes: the inventory host of the node's name, or root at its address.
fn target(logins: Logins<'_>, node: &Node) -> Result<Target, Finding> {
    let name = node.name.as_str();
    let stuck = |verdict, why: &str| Finding::new(verdict, "ssh", format!("{name}: {why}"));
    if let Some(target) = logins
        .hosts
        .target(name, logins.defaults)
        .map_err(|error| stuck(Verdict::Problem, &error.to_string()))?
    {
        return Ok(target);
    }
    let fix =
        format!("add a host named {name} to the inventory, with its ansible_host and ansible_user");
    let is_example = |address: &IpAddr| {
        DOCUMENTATION_NETWORKS
            .iter()
            .filter_map(|net| net.parse::<ipnet::IpNet>().ok())
            .any(|net| net.contains(address))
    };
    match node
        .address
        .as_deref()
        .and_then(|address| address.parse().ok())
    {
        None => Err(stuck(Verdict::Problem, "PVE gives no address for it").fix(fix)),
        Some(address) if is_example(&address) => Err(stuck(
            Verdict::Warning,
            &format!("not tried: {address} is an example address, as a simulator's are"),
        )
        .fix(fix)),
        Some(address) => Ok(Target::ssh(&address.to_string(), "root")),
    }
}

async fn ssh(pool: &Pool, logins: Logins<'_>, node: &Node, directories: Vec<String>) -> Finding {
    let target = match target(logins, node) {
        Ok(target) => target,
        Err(finding) => return finding,
    };
    // A directory that is not there yet is made by the first upload, so its nearest parent decides.
    let directories: Vec<String> = directories
        .iter()
        .map(|directory| quote(directory).to_string())
        .collect();
    let script = format!(
        "id -un\nfor d in {}; do p=$d; while [ ! -e \"$p\" ]; do p=$(dirname \"$p\"); done; [ -w \"$p\" ] || echo \"$d\"; done",
        directories.join(" ")
    );
    let name = &node.name;
    let output = match pool
        .run(
            &target,
            &Script::new(script)
                .read_only()
                .timeout(Duration::from_secs(30)),
        )
        .await
    {
        Ok(output) => output.stdout_text(),
        Err(error) => {
            return Finding::new(Verdict::Problem, "ssh", format!("{name}: {error}")).fix(format!(
                "the inventory host named {name} says how to log in; only snippets need this (see --no-ssh)"
            ));
        }
    };
    let mut lines = output.lines();
    let user = lines.next().unwrap_or_default();
    match lines.collect::<Vec<_>>().join(", ") {
        unwritable if unwritable.is_empty() => {
            Finding::new(Verdict::Ok, "ssh", format!("{name}: works, as {user}"))
        }
        unwritable => Finding::new(
            Verdict::Problem,
            "ssh",
            format!("{name}: {user} cannot write to {unwritable}"),
        )
        .fix(format!(
            "set ansible_become: true on the inventory host {name}"
        )),
    }
}
