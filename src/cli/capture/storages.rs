//! Storages, and what lies on them. Only names are captured: the API cannot read a file.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use pvbook_pve::props::Props;
use pvbook_pve::{Client, DiskSize, Error, VolumeId, flag, number, segment, text};
use pvbook_sim::{Cluster, FileSpec, GuestSpec, StorageKind, StorageSpec, VolumeSpec};
use serde_json::Value;

use super::{gibibytes, items, list, optional, words};
use crate::report;

const SNIPPET: &str =
    "#cloud-config\n# A stand-in: the real content cannot be read through the API.\n{}\n";

/// Needs the nodes and guests to be captured already.
pub(super) async fn capture(
    client: &Client,
    resources: &[Value],
    cluster: &mut Cluster,
) -> Result<(), Error> {
    let mut definitions = list(client, "/storage").await?;
    definitions.sort_by_key(|definition| text(&definition["storage"]));
    cluster.storages = definitions
        .iter()
        .filter_map(|definition| storage(definition, resources, cluster))
        .collect();
    let used = volumes_in_use(cluster);

    let mut places = Vec::new();
    for storage in cluster
        .storages
        .iter()
        .filter(|storage| !storage.disabled && storage.kind != StorageKind::Pbs)
    {
        let has_it = |name: &String| storage.nodes.is_empty() || storage.nodes.contains(name);
        let nodes = cluster
            .nodes
            .iter()
            .filter(|node| node.online && has_it(&node.name));
        places.extend(
            nodes
                .take(if storage.shared { 1 } else { usize::MAX })
                .map(|node| (&node.name, storage)),
        );
    }
    let listings = try_join_all(places.iter().map(async |(node, storage)| {
        optional(
            client,
            &format!(
                "/nodes/{}/storage/{}/content",
                segment(node),
                segment(&storage.name)
            ),
        )
        .await
    }))
    .await?;
    for ((node, _), listing) in places.iter().zip(&listings) {
        for entry in items(listing) {
            let (Some(volid), node) = (text(&entry["volid"]), Some((*node).clone())) else {
                continue;
            };
            match entry["content"].as_str().unwrap_or_default() {
                "snippets" => cluster.files.push(FileSpec {
                    volid,
                    node,
                    content: SNIPPET.into(),
                }),
                "iso" | "vztmpl" | "import" => cluster.files.push(FileSpec {
                    volid,
                    node,
                    content: String::new(),
                }),
                "images" | "rootdir"
                    if volid.parse().is_ok_and(|volume| !used.contains(&volume)) =>
                {
                    let size =
                        number(&entry["size"]).map(|bytes| DiskSize::from_bytes(bytes).to_string());
                    cluster.volumes.push(VolumeSpec { volid, node, size });
                }
                _ => {}
            }
        }
    }
    cluster
        .files
        .sort_by(|one, other| (&one.volid, &one.node).cmp(&(&other.volid, &other.node)));
    cluster
        .volumes
        .sort_by(|one, other| (&one.volid, &one.node).cmp(&(&other.volid, &other.node)));
    stand_in_for_hidden(cluster, &used);
    Ok(())
}

/// Takes named fields only: the rest of a definition has servers, users and keys.
fn storage(definition: &Value, resources: &[Value], cluster: &Cluster) -> Option<StorageSpec> {
    let name = text(&definition["storage"])?;
    let usual = StorageSpec::default();
    let path = text(&definition["path"]);
    let kind = serde_json::from_value(definition["type"].clone()).unwrap_or_else(|_| {
        report::warn(&format!(
            "the storage type {} is not simulated; {name} gets a similar one",
            definition["type"]
        ));
        if path.is_some() {
            StorageKind::Dir
        } else {
            StorageKind::Lvm
        }
    });
    let usage = || {
        resources
            .iter()
            .filter(|entry| entry["type"] == "storage" && entry["storage"] == name)
    };
    let directories =
        Props::from_json("content-dirs", &definition["content-dirs"]).unwrap_or(Props::new(""));
    let listed = words(&definition["nodes"]);
    // A definition may still name a node that has left the cluster.
    let nodes: Vec<String> = cluster
        .nodes
        .iter()
        .map(|node| node.name.clone())
        .filter(|n| listed.contains(n))
        .collect();
    Some(StorageSpec {
        kind,
        path,
        content: words(&definition["content"])
            .into_iter()
            .filter(|kind| kind != "none")
            .collect(),
        shared: flag(&definition["shared"]) || usage().any(|entry| flag(&entry["shared"])),
        disabled: flag(&definition["disable"]) || (nodes.is_empty() && !listed.is_empty()),
        nodes,
        content_dirs: directories
            .iter()
            .map(|(kind, directory)| (kind.to_owned(), directory.to_owned()))
            .collect(),
        size_gib: usage()
            .filter_map(|entry| gibibytes(&entry["maxdisk"]))
            .max()
            .unwrap_or(usual.size_gib),
        name,
        ..usual
    })
}

fn volumes_of(guest: &GuestSpec) -> Vec<VolumeId> {
    let mut volumes = Vec::new();
    for (key, value) in guest.config.iter().chain(guest.pending.iter()) {
        let Ok(props) = Props::parse(key, value) else {
            continue;
        };
        let named = props
            .iter()
            .filter(|(name, _)| key == "cicustom" || ["file", "volume"].contains(name));
        volumes.extend(named.filter_map(|(_, volume)| volume.parse::<VolumeId>().ok()));
    }
    volumes
}

fn volumes_in_use(cluster: &Cluster) -> BTreeSet<VolumeId> {
    cluster
        .templates
        .iter()
        .flatten()
        .chain(&cluster.guests)
        .flat_map(volumes_of)
        .collect()
}

/// PVE leaves out of its lists, without a word, the storages and snippets that the login may not see.
fn stand_in_for_hidden(cluster: &mut Cluster, used: &BTreeSet<VolumeId>) {
    let sees_snippets = cluster.files.iter().any(|file| file.content == SNIPPET);
    for volume in used {
        let name = volume.storage();
        if !cluster.storages.iter().any(|storage| storage.name == name) {
            report::warn(&format!(
                "the storage {name} is in use but not listed (it needs Datastore.Audit); a stand-in is made"
            ));
            let has_files = volume.name().contains('.');
            let content = if has_files {
                "images,iso,rootdir,snippets"
            } else {
                "images,rootdir"
            };
            cluster.storages.push(StorageSpec {
                name: name.into(),
                kind: if has_files {
                    StorageKind::Dir
                } else {
                    StorageKind::Lvmthin
                },
                content: words(&content.into()),
                ..StorageSpec::default()
            });
        }
        if volume.name().starts_with("snippets/") && !sees_snippets {
            report::warn(&format!(
                "{volume} is in use but not listed (it needs Datastore.Allocate); a stand-in is made"
            ));
            cluster.files.push(FileSpec {
                volid: volume.to_string(),
                node: None,
                content: SNIPPET.into(),
            });
        }
    }
}
