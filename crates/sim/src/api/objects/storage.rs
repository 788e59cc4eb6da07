//! Storage definitions.

use serde_json::{Value, json};

use super::section::{
    DELETE, DIGEST, PLAIN, Section, create, delete, index, read, sort_list, update,
};
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{boolean, formats, formatted, int, list, one_of, pattern, text};
use crate::world::property::split_list;
use crate::world::{Entries, World};
use crate::{Config, StorageKind, StorageSpec};

const ALLOCATE: &[&str] = &["Datastore.Allocate"];

pub(super) fn routes(table: &mut Table) {
    let changeable = [
        formatted("storage", formats::storage_id).required(),
        list("content", formats::content),
        list("nodes", formats::node),
        boolean("disable|fuse|krbd|mkdir|nocow|nowritecache|saferemove|shared|sparse|tagged_only"),
        text(
            "blocksize|bwlimit|comstar_hg|comstar_tg|content-dirs|data-pool|domain|encryption-key|format",
        ),
        text(
            "fs-name|is_mountpoint|keyring|lio_tpg|master-pubkey|monhost|mountpoint|namespace|options|password",
        ),
        text("pool|prune-backups|saferemove_throughput|server|smbversion|subdir|username"),
        pattern("fingerprint", "([A-Fa-f0-9]{2}:){31}[A-Fa-f0-9]{2}"),
        one_of("preallocation", "off|metadata|falloc|full"),
        int("max-protected-backups").min(-1),
        int("port").range(1, 65535),
        text("maxfiles|server2|transport").before(9, 0),
        boolean("create-base-path|create-subdirs").since(8, 0),
        boolean("skip-cert-verification").since(8, 1),
        boolean("snapshot-as-volume-chain").since(9, 0),
        text("saferemove-stepsize|zfs-base-path").since(9, 0),
    ];
    let fixed = [
        one_of(
            "type",
            "btrfs|cephfs|cifs|dir|esxi|iscsi|iscsidirect|lvm|lvmthin|nfs|pbs|rbd|zfs|zfspool",
        )
        .required(),
        text("authsupported|base|datastore|iscsiprovider|portal|share|target|thinpool|vgname"),
        pattern("path|export", "/.*"),
        text("volume").before(9, 0),
    ];
    table
        .add("GET /storage", |c| index(c, &STORAGE))
        .params(&[text("type")]);
    table
        .add("GET /storage/{storage}", |c| read(c, &STORAGE))
        .needs("/storage/{storage}", ALLOCATE);
    table
        .add("POST /storage", |c| write(c, true))
        .needs("/storage", ALLOCATE)
        .params(&changeable)
        .params(&fixed);
    table
        .add("PUT /storage/{storage}", |c| write(c, false))
        .needs("/storage", ALLOCATE)
        .params(&changeable)
        .params(&[DELETE, DIGEST]);
    table
        .add("DELETE /storage/{storage}", |c| delete(c, &STORAGE))
        .needs("/storage", ALLOCATE);
}

static STORAGE: Section = Section {
    file: "storage",
    key: "storage",
    options,
    numbers: "disable shared krbd sparse port max-protected-backups",
    exists: "storage ID '{}' already defined",
    missing: "storage '{}' does not exist",
    failed: ["create storage", "update storage", "delete storage"],
    load,
    visible: |call, id, _| {
        call.allows(
            &format!("/storage/{id}"),
            &["Datastore.Audit", "Datastore.AllocateSpace"],
        )
    },
    show,
    store,
    ..PLAIN
};

fn options(kind: &str) -> Option<&'static str> {
    macro_rules! any {
        ($own:expr) => {
            Some(concat!("nodes disable content bwlimit ", $own))
        };
    }
    macro_rules! files {
        ($own:literal) => {
            any!(concat!(
                "content-dirs prune-backups max-protected-backups maxfiles format mkdir create-base-path ",
                "create-subdirs preallocation snapshot-as-volume-chain= ",
                $own
            ))
        };
    }
    match kind {
        "dir" => files!("path! shared is_mountpoint"),
        "btrfs" => files!("path! shared is_mountpoint nocow"),
        "nfs" => files!("path= server! export! options"),
        "cifs" => files!("path= server! share! subdir username password domain smbversion options"),
        "cephfs" => files!("path= monhost subdir options username fuse keyring fs-name"),
        "lvm" => {
            any!(
                "vgname! shared saferemove saferemove_throughput base= tagged_only snapshot-as-volume-chain"
            )
        }
        "lvmthin" => any!("vgname! thinpool!"),
        "zfspool" => any!("pool! blocksize sparse mountpoint"),
        "rbd" => any!("monhost pool data-pool namespace username krbd keyring"),
        "iscsi" => any!("portal! target!"),
        "pbs" => any!(
            "server! datastore! namespace port username password encryption-key master-pubkey prune-backups \
             max-protected-backups fingerprint"
        ),
        _ => None,
    }
}

/// A storage from the cluster file gets a section that describes it.
fn load(world: &World, entries: &mut Entries) {
    for spec in world.storages.values() {
        entries.entry(spec.name.clone()).or_insert_with(|| {
            use StorageKind::{Cifs, Iscsi, Lvm, Lvmthin, Nfs, Pbs, Rbd, Zfspool};
            let dirs: Vec<_> = spec
                .content_dirs
                .iter()
                .map(|(content, dir)| format!("{content}={dir}"))
                .collect();
            let is = |kinds: &[StorageKind]| kinds.contains(&spec.kind);
            let fields = [
                (
                    true,
                    "type",
                    json!(spec.kind).as_str().unwrap_or_default().to_owned(),
                ),
                (true, "content", spec.content.join(",")),
                (spec.has_files(), "path", spec.mount_point()),
                (spec.shared, "shared", "1".into()),
                (spec.disabled, "disable", "1".into()),
                (!spec.nodes.is_empty(), "nodes", spec.nodes.join(",")),
                (!dirs.is_empty(), "content-dirs", dirs.join(",")),
                (is(&[Lvm, Lvmthin]), "vgname", "pve".into()),
                (is(&[Lvmthin]), "thinpool", "data".into()),
                (is(&[Rbd, Zfspool]), "pool", spec.name.clone()),
                (is(&[Nfs, Cifs, Pbs]), "server", "192.0.2.200".into()),
                (is(&[Nfs]), "export", format!("/{}", spec.name)),
                (is(&[Cifs]), "share", spec.name.clone()),
                (is(&[Pbs]), "datastore", spec.name.clone()),
                (is(&[Iscsi]), "portal", "192.0.2.200".into()),
                (is(&[Iscsi]), "target", spec.name.clone()),
            ];
            fields
                .into_iter()
                .filter(|(present, ..)| *present)
                .map(|(_, key, value)| (key, value))
                .collect()
        });
    }
}

fn show(call: &Context, id: &str, row: &mut Value) {
    let world = call.sim.world();
    let Ok(spec) = world.storage(id) else { return };
    row["content"] = json!(call.sim.shuffled(spec.content.clone()).join(","));
    // PVE returns this one parsed (pve-storage, `decode_value` in `Plugin.pm`).
    if let Some(text) = row.get("content-dirs").and_then(Value::as_str) {
        let dirs = split_list(text).filter_map(|pair| pair.split_once('='));
        row["content-dirs"] = dirs.collect();
    }
    if spec.is_shared() {
        row["shared"] = json!(1);
    }
    // A path that a client chose must read back as it was sent.
    if spec.has_files() && world.objects.get("storage/paths", id).is_none() {
        row["path"] = json!(call.sim.files.reported_path(spec));
    }
}

fn key_fingerprint(key: &str) -> Outcome<String> {
    if key == "autogen" {
        return Ok(
            std::iter::repeat_with(|| format!("{:02x}", fastrand::u8(..)))
                .take(32)
                .collect::<Vec<_>>()
                .join(":"),
        );
    }
    match serde_json::from_str::<Value>(key)
        .ok()
        .filter(|file| file.get("data").is_some())
    {
        Some(file) => Ok(file["fingerprint"].as_str().unwrap_or("1").to_owned()),
        None => die("Value does not seems like a valid, JSON formatted encryption key!"),
    }
}

fn store(call: &Context, id: &str, config: Option<&mut Config>) -> Outcome {
    let mut world = call.sim.world_mut();
    let Some(config) = config else {
        world.storages.shift_remove(id);
        world.objects.file("storage/paths").remove(id);
        world
            .pools
            .values_mut()
            .for_each(|pool| pool.storages.retain(|member| member != id));
        world
            .access
            .acl
            .retain(|entry| entry.path != format!("/storage/{id}"));
        return Ok(());
    };
    config.retain(|key, _| !matches!(key, "password" | "keyring"));
    // The section keeps only a sign of each key (pve-storage, `on_add_hook` in `PBSPlugin.pm`).
    if let Some(key) = call.get("encryption-key") {
        config.set("encryption-key", key_fingerprint(key)?);
    }
    if call.get("master-pubkey").is_some() {
        config.set("master-pubkey", "1");
    }
    let name = config.get("type").unwrap_or_default().to_owned();
    let kind: StorageKind = serde_json::from_value(json!(name))
        .map_err(|_| Failure::not_modelled(&format!("a storage of type {name}")))?;
    let (holds, usual) = match kind {
        StorageKind::Dir | StorageKind::Btrfs => ("", "images,rootdir"),
        StorageKind::Nfs | StorageKind::Cifs | StorageKind::Glusterfs => ("", "images"),
        StorageKind::Cephfs => ("vztmpl,iso,backup,snippets,import", "backup"),
        StorageKind::Pbs => ("backup,none", "backup"),
        StorageKind::Iscsi | StorageKind::Zfs => ("images,none", "images"),
        StorageKind::Lvm | StorageKind::Rbd => ("images,rootdir", "images"),
        StorageKind::Lvmthin | StorageKind::Zfspool => ("images,rootdir", "images,rootdir"),
    };
    let refused =
        |content: &&str| !holds.is_empty() && !split_list(holds).any(|held| held == *content);
    if let Some(content) = split_list(call.text("content")).find(refused) {
        return die(format!("storage does not support content type '{content}'"));
    }
    if !config.has("content") {
        config.set("content", usual);
    }
    sort_list(config, "content");
    sort_list(config, "nodes");
    if let Some(path) = config.remove("path") {
        let parts = path.split('/').filter(|part| !matches!(*part, "" | "."));
        config.set(
            "path",
            parts.fold(String::new(), |path, part| path + "/" + part),
        );
    }
    if config
        .get("path")
        .is_some_and(|path| path.split('/').any(|part| part == ".."))
    {
        return Err(Failure::not_modelled("a storage path with `..`"));
    }
    let items = |key| {
        split_list(config.get(key).unwrap_or_default())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let dirs = items("content-dirs");
    let dirs = dirs
        .iter()
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, dir)| !dir.contains(".."));
    let spec = StorageSpec {
        name: id.to_owned(),
        kind,
        content: items("content"),
        shared: config.flag("shared"),
        nodes: items("nodes"),
        disabled: config.flag("disable"),
        path: config.get("path").map(String::from),
        content_dirs: dirs
            .map(|(content, dir)| (content.to_owned(), dir.trim_matches('/').to_owned()))
            .collect(),
        ..world.storages.get(id).cloned().unwrap_or_default()
    };
    world.storages.insert(id.to_owned(), spec);
    if call.get("path").is_some() {
        world
            .objects
            .file("storage/paths")
            .insert(id.to_owned(), Config::default());
    }
    call.sim
        .files
        .prepare(&world)
        .or_else(|error| die(format!("mkdir: {error}")))
}

async fn write(call: Call, creating: bool) -> Outcome<Value> {
    if creating {
        create(call.clone(), &STORAGE).await?
    } else {
        update(call.clone(), &STORAGE).await?
    }
    let id = call.text("storage");
    Ok(json!({ "storage": id, "type": STORAGE.find(&call, id)?.get("type") }))
}
