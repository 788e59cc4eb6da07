//! `pve_storage`

use std::path::{Path, PathBuf};

use pvbook_cluster::objects::{STORAGES, field, items};
use pvbook_cluster::storages::SHARED_TYPES;
use pvbook_converge::{AtArgument, Error, Json, Map, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{check_id, check_options};
use super::object::{ASCII, Fields, Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static STORAGE: Kind = Kind {
    noun: "storage",
    list: STORAGES,
    sees: Some((
        "/storage/{id}",
        &["Datastore.Audit", "Datastore.AllocateSpace"],
    )),
    writes: Some(("/storage", &["Datastore.Allocate"])),
    defaults: &[
        ("mkdir", "1"),
        ("create-base-path", "1"),
        ("create-subdirs", "1"),
    ],
    added,
    sets: &["content", "nodes"],
    maps: &["content-dirs"],
    fixed: &[
        "type",
        "path",
        "export",
        "share",
        "vgname",
        "thinpool",
        "datastore",
        "portal",
        "target",
        "base",
        "iscsiprovider",
        "snapshot-as-volume-chain",
    ],
    widest: ASCII,
    ..PLAIN
};

const PASSWORD_SENT: &str = "password sent";

/// What PVE fills in by a storage's type (pve-storage, `parse_config` in `Plugin.pm`, and each plugin's `plugindata`
/// and `check_config`).
fn added(storage: &Json) -> Json {
    let kind = field(storage, "type");
    let content = match kind.as_str() {
        "dir" | "btrfs" | "lvmthin" | "zfspool" => "images,rootdir",
        "pbs" | "cephfs" => "backup",
        "esxi" => "import",
        _ => "images",
    };
    let is_mounted = matches!(kind.as_str(), "nfs" | "cifs" | "cephfs" | "glusterfs");
    json!({
        "content": content,
        "path": is_mounted.then(|| format!("/mnt/pve/{}", field(storage, "storage"))),
        "shared": SHARED_TYPES.contains(&kind.as_str()).then_some(1),
    })
}

fn required(kind: &str) -> Fields {
    match kind {
        "dir" | "btrfs" => &["path"],
        "nfs" => &["server", "export"],
        "cifs" => &["server", "share"],
        "lvm" => &["vgname"],
        "lvmthin" => &["vgname", "thinpool"],
        "zfspool" => &["pool"],
        "pbs" => &["server", "datastore"],
        _ => &["type"],
    }
}

fn fixed(kind: &str) -> Fields {
    match kind {
        "nfs" | "cifs" | "pbs" => &[
            "type",
            "path",
            "server",
            "export",
            "share",
            "datastore",
            "snapshot-as-volume-chain",
        ],
        "zfspool" => &["type", "pool"],
        _ => STORAGE.fixed,
    }
}

pub(super) static SPEC: Spec = Spec::pve::<PveStorage>("pve_storage").returns(RETURNS).may_change(|args| STORAGE.may_change(args)).example(
    "\n- pve_storage: { name: nas, type: nfs, server: 192.0.2.50, export: /srv/pve, content: [images, iso] }\n\
     - pve_storage: { name: local, content: [iso, vztmpl, backup, snippets] }\n",
);

/// Defines a storage, changes its definition, or removes it.
///
/// Removing a definition leaves the volumes where they are. PVE deletes its password, its keyring and its
/// encryption key, so one that has a key is removed only with `discard_encryption_key`.
#[derive(Deserialize, JsonSchema)]
struct PveStorage {
    /// The storage's id.
    #[schemars(extend("x-aliases" = ["storage"]))]
    name: String,
    /// `dir`, `nfs`, `cifs`, `lvm`, `lvmthin`, `zfspool`, `rbd`, `cephfs`, `pbs` or another of PVE's types.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// All that it holds, out of `images`, `rootdir`, `iso`, `vztmpl`, `backup`, `snippets` and `import`.
    content: Option<Vec<String>>,
    /// The nodes that have it. An empty list is all of them.
    nodes: Option<Vec<String>>,
    /// Whether it may be used.
    enabled: Option<bool>,
    /// For `dir`, `btrfs` and `lvm`: all nodes see the same data.
    shared: Option<bool>,
    /// The directory, for `dir` and `btrfs`.
    path: Option<String>,
    /// The server, for `nfs`, `cifs` and `pbs`.
    server: Option<String>,
    /// The NFS export.
    export: Option<String>,
    /// The CIFS share.
    share: Option<String>,
    /// The ZFS or Ceph pool.
    pool: Option<String>,
    /// The LVM volume group.
    vgname: Option<String>,
    /// The LVM thin pool.
    thinpool: Option<String>,
    /// The datastore on a backup server.
    datastore: Option<String>,
    /// The fingerprint of a backup server's certificate.
    fingerprint: Option<String>,
    /// The login on the server.
    username: Option<String>,
    /// Its password. PVE never shows it, so an existing storage gets it only with `update_secrets`.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// How many backups to keep, such as `{keep-daily: 7, keep-weekly: 4}`. A limit that is left out stays; 0 ends it.
    prune_backups: Option<Map>,
    /// Any other fields, under PVE's names. `keyring` and `master-pubkey` are treated as `password` is.
    /// `encryption-key` is compared by its fingerprint; `autogen` makes one if there is none.
    #[serde(default)]
    options: Map,
    /// `true` sends the secrets to an existing storage too, which is a change on every run. `false` keeps them for
    /// creation. Left out, it is `false` with a warning.
    update_secrets: Option<bool>,
    /// Let PVE delete the storage's encryption key, or replace it. Its backups then need a copy of that key.
    #[serde(default)]
    discard_encryption_key: bool,
    /// Remove the definition even though guests or backup jobs use it.
    #[serde(default)]
    force: bool,
    /// Whether it should be defined.
    #[serde(default)]
    state: Presence,
}

impl PveStorage {
    fn fields(&self) -> Json {
        // Without `content` PVE takes the type's default.
        let content = self.content.as_ref().map(|all| {
            if all.is_empty() {
                json!("none")
            } else {
                json!(all)
            }
        });
        // PVE stores a path without `.` and spare slashes.
        let path = self
            .path
            .as_ref()
            .map(|path| Path::new(path).components().collect::<PathBuf>());
        json!({
            "storage": null, "type": self.kind, "content": content, "nodes": self.nodes,
            "disable": self.enabled.map(|enabled| !enabled), "shared": self.shared, "path": path,
            "server": self.server, "export": self.export, "share": self.share, "pool": self.pool,
            "vgname": self.vgname, "thinpool": self.thinpool, "datastore": self.datastore,
            "fingerprint": self.fingerprint, "username": self.username, "password": self.password,
            "prune-backups": self.prune_backups,
        })
    }

    /// Refuses what PVE would take and then store otherwise (pve-storage, `decode_value` and `parse_config` in
    /// `Plugin.pm`).
    fn check_kept(&self, observed: &Observed) -> Result<()> {
        if self.name == "local" && (observed.removes() || observed.sets("nodes").is_some()) {
            return Err(
                Error::setup("PVE always has the storage `local`, on every node")
                    .help("`enabled: false` takes it out of use")
                    .at("name"),
            );
        }
        let after = observed.after().unwrap_or_default();
        let kind = field(&after, "type");
        let possible: &[&str] = match kind.as_str() {
            "lvm" | "lvmthin" | "rbd" | "zfspool" => &["images", "rootdir"],
            "iscsi" | "iscsidirect" => &["images", "none"],
            "cephfs" => &["vztmpl", "iso", "backup", "snippets", "import"],
            "pbs" => &["backup", "none"],
            _ => return Ok(()),
        };
        if observed.sets("content").is_none() {
            return Ok(());
        }
        for content in items(&after, "content") {
            if !possible.contains(&content.as_str()) {
                let message =
                    format!("a storage of type {kind} cannot have the content `{content}`");
                let help = format!("it takes {}", possible.join(", "));
                return Err(Error::setup(message)
                    .help(help)
                    .about(content)
                    .at("content"));
            }
        }
        Ok(())
    }
}

impl Module for PveStorage {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let makes_key = self
            .options
            .get("encryption-key")
            .is_some_and(|key| key == "autogen");
        if makes_key && self.update_secrets == Some(true) {
            let message = "`update_secrets` with `autogen` asks for a new key on every run, and earlier backups need the old one";
            let help = "leave out `update_secrets`, or `encryption-key: autogen`; the storage keeps its key";
            return Err(Error::invalid(message).help(help).at("update_secrets"));
        }
        check_id("a storage", &self.name, "._-", 128).at("name")?;
        check_options(&self.options, &self.fields())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let mut object = STORAGE
            .object(&self.name, self.state, self.fields())
            .with_options(&self.options);
        object.required = required(self.kind.as_deref().unwrap_or_default());
        object.update_secrets = self.update_secrets;
        object.force = self.force;
        object.may_discard_key = self.discard_encryption_key;
        let mut observed = object.observe(observer).await?;
        if let Some(current) = &observed.current {
            observed.object.fixed = fixed(&field(current, "type"));
        }
        if observed.sets("nodes").is_some() {
            for node in self.nodes.iter().flatten() {
                pve.node(node).await.at("nodes")?;
            }
        }
        self.check_kept(&observed)?;
        let is_new_login = observed.sets("username").is_some() && self.password.is_some();
        if is_new_login && !observed.creates() && self.update_secrets.is_none() {
            // The old user's password would not do for the new one.
            observed.object.update_secrets = Some(true);
            observer.pin(PASSWORD_SENT, || Ok(true.into()))?;
        } else if observer.pinned(PASSWORD_SENT).is_some() {
            observed.object.update_secrets = Some(false);
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
