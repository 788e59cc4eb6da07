//! `pvbook sim capture`: reads a real cluster into a cluster file for the simulator.
//!
//! Only GET is sent. Left out are all that may be secret, and the nodes' addresses, so that nothing run
//! against the twin can reach a real node.

mod guests;
mod storages;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use pvbook_pve::{Class, Client, Error, Request, decode, flag, number, segment, tags, text};
use pvbook_sim::{
    AclEntry, Cluster, Datacenter, NodeSpec, PoolSpec, Simulator, TokenSpec, UserSpec, Version,
};
use serde_json::Value;

use crate::cli::api::list;
use crate::cli::hosts::{ClusterFlags, Hosts};
use crate::cli::load::rendered;
use crate::cli::{Exit, Failure, block_on, settings};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Write the cluster file here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the guests' descriptions, in which people sometimes note passwords
    #[arg(long)]
    keep_descriptions: bool,
    /// Give the twin's login only the privileges of this one
    #[arg(long)]
    keep_privileges: bool,
    #[command(flatten)]
    hosts: ClusterFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = settings()?;
    let cluster = block_on(async {
        let connections = Hosts::load(&args.hosts, &settings)
            .await?
            .connections()
            .map_err(rendered)?;
        let Some(first) = connections
            .first()
            .filter(|first| connections.iter().all(|other| other.urls == first.urls))
        else {
            return Err(
                "the inventory names several clusters: choose one with -l and a host of it".into(),
            );
        };
        capture(&Client::new(first)?, args).await
    })?;
    let yaml = format!(
        "# A twin of a real cluster, from `pvbook sim capture`.\n{}",
        cluster.to_yaml()?
    );
    match &args.output {
        Some(path) => save(path, &yaml)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        None => report::out_verbatim(yaml.as_bytes()),
    }
    let nodes = cluster.nodes.len();
    let guests = cluster.guests.len();
    let storages = cluster.storages.len();
    let templates = cluster.templates.as_ref().map_or(0, Vec::len);
    // The file is checked only after it is saved, because the user can still repair one that fails the check.
    Simulator::start(pvbook_sim::Options {
        cluster,
        ..pvbook_sim::Options::default()
    })
    .map_err(|error| {
        format!("the simulator cannot start from the captured file; edit it: {error}")
    })?;
    report::err(&format!(
        "captured nodes: {nodes}, storages: {storages}, templates: {templates}, guests: {guests}"
    ));
    Ok(Exit::Done)
}

fn save(path: &Path, text: &str) -> std::io::Result<()> {
    if path.exists() && !path.is_file() {
        return std::fs::write(path, text);
    }
    let mut file =
        tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// Reads something that the captured cluster can do without. If PVE refuses, that is only a warning.
async fn optional(client: &Client, path: &str) -> Result<Value, Error> {
    match client.read(&Request::get(path)).await {
        Err(error) if error.class() == Class::Rejected => {
            report::warn(&format!("not captured: {error}"));
            Ok(Value::Null)
        }
        result => result,
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words(value: &Value) -> Vec<String> {
    let mut words: Vec<String> = match value.as_str() {
        Some(text) => tags::split(text).map(str::to_owned).collect(),
        None => items(value).filter_map(text).collect(),
    };
    words.sort();
    words
}

fn gibibytes(bytes: &Value) -> Option<u64> {
    number(bytes)
        .filter(|bytes| *bytes > 0)
        .map(|bytes| bytes.div_ceil(1 << 30))
}

async fn capture(client: &Client, args: &Args) -> Result<Cluster, Failure> {
    let version = client.read(&Request::get("/version")).await?;
    let mut resources = list(client, "/cluster/resources").await?;
    resources.sort_by_key(|entry| (number(&entry["vmid"]), text(&entry["id"])));
    let of_type = |kind: &'static str| resources.iter().filter(move |entry| entry["type"] == kind);
    let status = optional(client, "/cluster/status").await?;
    let mut cluster = Cluster {
        pve_version: nearest(decode("the version", version["version"].clone())?),
        nodes: try_join_all(of_type("node").map(|entry| node(client, entry))).await?,
        pools: of_type("pool")
            .filter_map(|pool| Some((text(&pool["pool"])?, PoolSpec::default())))
            .collect(),
        datacenter: datacenter(&optional(client, "/cluster/options").await?),
        ..Cluster::default()
    };
    if let Some(name) = items(&status)
        .find(|entry| entry["type"] == "cluster")
        .and_then(|entry| text(&entry["name"]))
    {
        cluster.name = name;
    }
    guests::capture(client, &resources, args.keep_descriptions, &mut cluster).await?;
    storages::capture(client, &resources, &mut cluster).await?;
    if args.keep_privileges {
        restrict(
            &mut cluster,
            &client.read(&Request::get("/access/permissions")).await?,
        );
    }
    Ok(cluster)
}

/// The newest simulated release that is not newer than the real one.
fn nearest(real: pvbook_pve::Version) -> Version {
    let fits = |version: &&Version| {
        version
            .to_string()
            .parse()
            .is_ok_and(|version: pvbook_pve::Version| version <= real)
    };
    let nearest = Version::ALL
        .iter()
        .rev()
        .find(fits)
        .copied()
        .unwrap_or(Version::ALL[0]);
    if nearest.to_string() != real.to_string() {
        report::warn(&format!(
            "Proxmox VE {real} is not simulated; the twin runs {nearest}"
        ));
    }
    nearest
}

async fn node(client: &Client, entry: &Value) -> Result<NodeSpec, Error> {
    let mut node = NodeSpec::named(entry["node"].as_str().unwrap_or_default());
    node.cpus = number(&entry["maxcpu"])
        .and_then(|cpus| cpus.try_into().ok())
        .unwrap_or(node.cpus);
    node.memory_gib = gibibytes(&entry["maxmem"]).unwrap_or(node.memory_gib);
    // `any_bridge` takes in Open vSwitch bridges and SDN vnets.
    let request =
        Request::get(format!("/nodes/{}/network", segment(&node.name))).param("type", "any_bridge");
    match if entry["status"] == "offline" {
        None
    } else {
        Some(client.read(&request).await)
    } {
        Some(Ok(bridges)) => {
            node.bridges = items(&bridges)
                .filter_map(|bridge| text(&bridge["iface"]))
                .collect();
            node.bridges.sort();
        }
        Some(Err(error)) if !error.is_unreachable() => return Err(error),
        _ => {
            report::warn(&format!(
                "{} is down, so its guests are captured without their settings",
                node.name
            ));
            node.online = false;
        }
    }
    Ok(node)
}

fn datacenter(options: &Value) -> Datacenter {
    let usual = Datacenter::default();
    let bound = |name: &str| number(&options["next-id"][name]).and_then(|id| id.try_into().ok());
    Datacenter {
        next_id_lower: bound("lower").unwrap_or(usual.next_id_lower),
        next_id_upper: bound("upper").unwrap_or(usual.next_id_upper),
        tags_keep_case: flag(&options["tag-style"]["case-sensitive"]),
        tags_keep_order: options["tag-style"]["ordering"] == "config",
        registered_tags: words(&options["registered-tags"]),
    }
}

/// Gives the simulated login the same privileges on each path as the real login has.
fn restrict(cluster: &mut Cluster, permissions: &Value) {
    const USER: &str = "twin@pve";
    let mut roles: BTreeMap<Vec<String>, String> = BTreeMap::new();
    let paths: BTreeMap<_, _> = permissions.as_object().into_iter().flatten().collect();
    for (path, held) in paths {
        for propagate in [true, false] {
            let held = held
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| flag(value) == propagate);
            let mut privileges: Vec<String> =
                held.map(|(privilege, _)| privilege.clone()).collect();
            privileges.sort();
            if !privileges.is_empty() {
                let fresh = format!("captured-{}", roles.len() + 1);
                let role = roles.entry(privileges).or_insert(fresh).clone();
                cluster.acl.push(AclEntry {
                    path: path.clone(),
                    to: USER.into(),
                    role,
                    propagate,
                });
            }
        }
    }
    cluster.roles = roles
        .into_iter()
        .map(|(privileges, role)| (role, privileges))
        .collect();
    let tokens = [(
        "twin".to_owned(),
        TokenSpec {
            privsep: false,
            ..TokenSpec::default()
        },
    )]
    .into();
    cluster.users.insert(
        USER.into(),
        UserSpec {
            tokens,
            ..UserSpec::default()
        },
    );
    cluster.login = format!("{USER}!twin");
}
