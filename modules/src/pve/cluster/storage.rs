//! `pve_storage`

use std::path::{Path, PathBuf};

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::flag;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{check_id, check_options, field, rows, wire};
use super::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static STORAGE: Kind = Kind {
    noun: "storage",
    list: "/storage",
    key: "storage",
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
    fixed: "type path export share vgname thinpool datastore portal target base iscsiprovider snapshot-as-volume-chain",
    widest: ASCII,
    ..PLAIN
};

const PASSWORD_SENT: &str = "password sent";
const NETWORK_FILES: &[&str] = &["nfs", "cifs", "cephfs", "glusterfs"];
const NETWORK_OTHER: &[&str] = &["rbd", "pbs", "iscsi", "iscsidirect", "zfs"];

pub(super) static SPEC: Spec = Spec::pve::<PveStorage>("pve_storage").returns(RETURNS).example(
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

    fn content_path(&self, node: &impl std::fmt::Display) -> String {
        format!("/nodes/{node}/storage/{}/content", self.name)
    }

    /// Refuses what PVE would take and then store otherwise (pve-storage, `decode_value` and `parse_config` in
    /// `Plugin.pm`).
    fn check_kept(&self, observed: &Observed) -> Result<()> {
        if self.name == "local" && (observed.removes() || observed.sets("nodes").is_some()) {
            return Err(
                Error::setup("PVE always has the storage `local`, on every node")
                    .help("`enabled: false` takes it out of use"),
            );
        }
        let kind = observed
            .after()
            .map(|storage| field(&storage, "type"))
            .unwrap_or_default();
        let possible: &[&str] = match kind.as_str() {
            "lvm" | "lvmthin" | "rbd" | "zfspool" => &["images", "rootdir"],
            "iscsi" | "iscsidirect" => &["images", "none"],
            "cephfs" => &["vztmpl", "iso", "backup", "snippets", "import"],
            "pbs" => &["backup", "none"],
            _ => return Ok(()),
        };
        let content = observed.sets("content").map(wire).unwrap_or_default();
        match content
            .split_terminator(',')
            .map(str::trim)
            .find(|content| !possible.contains(content))
        {
            Some(content) => Err(Error::setup(format!(
                "a storage of type {kind} cannot have the content `{content}`"
            ))
            .help(format!("it takes {}", possible.join(", ")))),
            None => Ok(()),
        }
    }

    /// Later tasks ask each node what storages it has.
    async fn foresee(&self, pve: &Pve<'_>, observed: &mut Observed) -> Result<()> {
        let after = observed.after();
        for node in pve.nodes().await?.iter().filter(|node| node.online) {
            let path = format!("/nodes/{}/storage", node.name);
            let listed = pve.shared(&path, &[]).await?;
            let (own, mut all): (Vec<_>, Vec<_>) = rows("storages", &listed)?
                .iter()
                .cloned()
                .partition(|row| field(row, "storage") == self.name);
            if let Some(after) = &after {
                let (kind, nodes) = (field(after, "type"), field(after, "nodes"));
                let remote = NETWORK_FILES.contains(&kind.as_str())
                    || NETWORK_OTHER.contains(&kind.as_str());
                let here =
                    nodes.is_empty() || nodes.split(',').any(|name| name == node.name.as_str());
                let usable = here && !after.get("disable").is_some_and(flag);
                all.push(json!({
                    "storage": self.name, "type": kind, "content": field(after, "content"),
                    "shared": remote || after.get("shared").is_some_and(flag), "enabled": usable, "active": usable,
                    "avail": own.first().and_then(|row| row.get("avail")).filter(|avail| **avail != 0),
                }));
            }
            if observed.creates() {
                observed.predicts(self.content_path(&node.name), json!([]));
            }
            observed.predicts(path, all);
        }
        Ok(())
    }
}

impl Module for PveStorage {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.update_secrets == Some(true)
            && self
                .options
                .get("encryption-key")
                .is_some_and(|key| key == "autogen")
        {
            return Err(Error::invalid("`update_secrets` with `autogen` asks for a new key on every run, and earlier backups need the old one")
                .help("leave out `update_secrets`, or `encryption-key: autogen`; the storage keeps its key"));
        }
        check_id("a storage", &self.name, "._-", 128)?;
        check_options(&self.options, &self.fields())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let mut object = STORAGE
            .object(&self.name, self.state, self.fields())
            .with_options(&self.options);
        let kind = self.kind.as_deref().unwrap_or_default();
        let (required, content) = match kind {
            "dir" | "btrfs" => ("path", "images,rootdir"),
            "nfs" => ("server export", "images"),
            "cifs" => ("server share", "images"),
            "lvm" => ("vgname", "images"),
            "lvmthin" => ("vgname thinpool", "images,rootdir"),
            "zfspool" => ("pool", "images,rootdir"),
            "pbs" => ("server datastore", "backup"),
            "cephfs" => ("", "backup"),
            _ => ("type", "images"),
        };
        (object.required, object.update_secrets) = (required, self.update_secrets);
        (object.force, object.may_discard_key) = (self.force, self.discard_encryption_key);
        object.implied.insert("content".into(), content.into());
        if NETWORK_FILES.contains(&kind) {
            object
                .implied
                .insert("path".into(), format!("/mnt/pve/{}", self.name).into());
        }
        let mut observed = object.observe(observer).await?;
        match observed
            .current
            .as_ref()
            .map(|storage| field(storage, "type"))
            .as_deref()
        {
            Some("nfs" | "cifs" | "pbs") => {
                observed.object.fixed =
                    "type path server export share datastore snapshot-as-volume-chain"
            }
            Some("zfspool") => observed.object.fixed = "type pool",
            _ => {}
        }
        for node in self
            .nodes
            .iter()
            .flatten()
            .filter(|_| observed.sets("nodes").is_some())
        {
            pve.node(node).await?;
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
        if observed.writes() && observer.check_mode() {
            self.foresee(&pve, &mut observed).await?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
