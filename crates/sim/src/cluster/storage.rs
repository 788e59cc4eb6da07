//! Storages and their contents in the cluster file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;

/// One storage definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageSpec {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: StorageKind,
    /// By default `images` and `rootdir`.
    pub content: Vec<String>,
    /// Network storages are shared whatever this says.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: bool,
    /// The nodes that have it; empty for all.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// The nodes on which it cannot be activated.
    #[serde(skip_serializing_if = "is_default")]
    pub inactive_on: Vec<String>,
    /// Where a file storage is on its nodes: by default `/var/lib/vz` for `local`, else `/mnt/pve/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Subdirectories that differ from the usual ones, by content type.
    #[serde(skip_serializing_if = "is_default")]
    pub content_dirs: BTreeMap<String, String>,
    pub size_gib: u64,
    /// Multiplies the time that allocating and copying take here.
    pub slowness: f64,
}

impl Default for StorageSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: StorageKind::Dir,
            content: vec!["images".into(), "rootdir".into()],
            shared: false,
            nodes: Vec::new(),
            disabled: false,
            inactive_on: Vec::new(),
            path: None,
            content_dirs: BTreeMap::new(),
            size_gib: 4096,
            slowness: 1.0,
        }
    }
}

impl StorageSpec {
    pub(super) fn defaults() -> Vec<Self> {
        let storage = |name: &str, kind, content: &str| Self {
            name: name.into(),
            kind,
            content: content.split(',').map(String::from).collect(),
            ..Self::default()
        };
        vec![
            storage(
                "local",
                StorageKind::Dir,
                "iso,vztmpl,snippets,import,backup",
            ),
            storage("local-lvm", StorageKind::Lvmthin, "images,rootdir"),
            storage("ceph", StorageKind::Rbd, "images,rootdir"),
            storage("cephfs", StorageKind::Cephfs, "iso,snippets"),
        ]
    }

    pub(crate) fn is_shared(&self) -> bool {
        use StorageKind::{Cephfs, Cifs, Glusterfs, Iscsi, Nfs, Pbs, Rbd, Zfs};
        self.shared
            || matches!(
                self.kind,
                Nfs | Cifs | Glusterfs | Rbd | Cephfs | Iscsi | Pbs | Zfs
            )
    }

    pub(crate) fn has_files(&self) -> bool {
        use StorageKind::{Btrfs, Cephfs, Cifs, Dir, Glusterfs, Nfs};
        matches!(self.kind, Dir | Nfs | Cifs | Glusterfs | Cephfs | Btrfs)
    }

    pub(crate) fn holds(&self, content: &str) -> bool {
        self.content.iter().any(|held| held == content)
    }

    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|name| name == node)
    }

    pub(crate) fn is_active_on(&self, node: &str) -> bool {
        !self.disabled && self.is_on(node) && !self.inactive_on.iter().any(|name| name == node)
    }

    pub(crate) fn mount_point(&self) -> String {
        match &self.path {
            Some(path) => path.clone(),
            None if self.name == "local" => "/var/lib/vz".into(),
            None => format!("/mnt/pve/{}", self.name),
        }
    }
}

/// A storage plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StorageKind {
    Dir,
    Nfs,
    Cifs,
    Glusterfs,
    Cephfs,
    Btrfs,
    Lvm,
    Lvmthin,
    Zfspool,
    Zfs,
    Rbd,
    Iscsi,
    Pbs,
}

/// A disk volume that exists by itself, such as one left over from a failed clone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeSpec {
    /// Such as `ceph:vm-101-cloudinit`.
    pub volid: String,
    /// By default, the first node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Such as `32G`. By default `4M`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
}

/// A file on a storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileSpec {
    /// Such as `local:snippets/vendor.yml`.
    pub volid: String,
    /// By default, every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub content: String,
}

/// What a URL serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Download {
    pub content: String,
    /// Makes the download fail, such as `404 Not Found`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
