//! The cluster file: what a simulated cluster starts as. Every field has a default, so a file
//! names only what differs from the default cluster.

mod build;
mod guest;
mod storage;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use build::{add_guest, build};
pub use guest::{Behaviour, CloudInitOutcome, ExecResult, GuestKind, GuestSpec, HaState};
pub use storage::{Download, FileSpec, StorageKind, StorageSpec, VolumeSpec};

use crate::{Error, Fault, Version, yaml};

const FORMAT: u32 = 1;

/// A whole cluster file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// The version of this file format.
    pub format: u32,
    pub pve_version: Version,
    /// The cluster's name. A single node is standalone and has none.
    pub name: String,
    pub nodes: Vec<NodeSpec>,
    pub storages: Vec<StorageSpec>,
    /// Guests that are templates. Left out, there is one: 9000, `debian-12`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub templates: Option<Vec<GuestSpec>>,
    pub guests: Vec<GuestSpec>,
    /// Disk volumes that no guest's configuration names.
    pub volumes: Vec<VolumeSpec>,
    /// Snippets, ISO images and the like.
    pub files: Vec<FileSpec>,
    /// What `download-url` finds at a URL. The simulator never dials one.
    pub downloads: BTreeMap<String, Download>,
    pub pools: BTreeMap<String, PoolSpec>,
    /// Users besides `root@pam`, who always exists and has the token `sim`.
    pub users: BTreeMap<String, UserSpec>,
    /// Roles besides the built-in ones, with their privileges.
    pub roles: BTreeMap<String, Vec<String>>,
    pub acl: Vec<AclEntry>,
    /// The token that the simulator hands to its user, as `USER@REALM!NAME`.
    pub login: String,
    pub datacenter: Datacenter,
    pub durations: Durations,
    pub faults: Vec<Fault>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            format: FORMAT,
            pve_version: Version::default(),
            name: "sim".into(),
            nodes: ["pve1", "pve2", "pve3"].map(NodeSpec::named).into(),
            storages: StorageSpec::defaults(),
            templates: None,
            guests: Vec::new(),
            volumes: Vec::new(),
            files: Vec::new(),
            downloads: BTreeMap::new(),
            pools: BTreeMap::new(),
            users: BTreeMap::new(),
            roles: BTreeMap::new(),
            acl: Vec::new(),
            login: "root@pam!sim".into(),
            datacenter: Datacenter::default(),
            durations: Durations::default(),
            faults: Vec::new(),
        }
    }
}

impl Cluster {
    /// Reads the text of a cluster file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        // Looked at first, since a newer file would otherwise be blamed for its unknown fields.
        if let Ok(Header { format }) = yaml::read(text)
            && format != FORMAT
        {
            return Err(Error::Invalid(format!(
                "it has format {format}, and this pvbook reads format {FORMAT}"
            )));
        }
        let cluster: Option<Self> = yaml::read(text)?;
        Ok(cluster.unwrap_or_default())
    }

    /// The text of a cluster file that reads back as this cluster.
    pub fn to_yaml(&self) -> Result<String, Error> {
        serde_saphyr::to_string(self)
            .map_err(|e| Error::Invalid(format!("cannot write the cluster as YAML: {e}")))
    }
}

/// One node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSpec {
    pub name: String,
    /// What `/cluster/status` reports. By default, a documentation address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    pub online: bool,
    /// Its daemons have only just started, so its status is `unknown` until the first statistics round.
    #[serde(skip_serializing_if = "is_default")]
    pub just_started: bool,
    pub cpus: u32,
    pub memory_gib: u64,
    pub bridges: Vec<String>,
    /// Bridges that someone has added to its network configuration and not yet applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged_bridges: Vec<String>,
    /// Those of `bridges` that have no ports, and so lead nowhere outside the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub isolated_bridges: Vec<String>,
}

impl NodeSpec {
    /// A node with the default hardware.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            address: None,
            online: true,
            staged_bridges: Vec::new(),
            isolated_bridges: Vec::new(),
            just_started: false,
            cpus: 32,
            memory_gib: 256,
            bridges: vec!["vmbr0".into()],
        }
    }
}

/// A resource pool. Guests name their pool themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    pub storages: Vec<String>,
}

/// A user. A password or token secret that is left out is made up at start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// Turns on a second factor, with this as the only code that it accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totp_code: Option<String>,
    pub groups: Vec<String>,
    pub tokens: BTreeMap<String, TokenSpec>,
}

/// An API token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The token has only those of its user's privileges that the ACL also gives to the token.
    pub privsep: bool,
    /// Unix time after which it is refused; 0 for never.
    pub expire: u64,
}

impl Default for TokenSpec {
    fn default() -> Self {
        Self {
            secret: None,
            privsep: true,
            expire: 0,
        }
    }
}

/// One grant of a role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AclEntry {
    pub path: String,
    /// `USER@REALM`, `USER@REALM!TOKEN` or `@GROUP`.
    pub to: String,
    pub role: String,
    #[serde(default = "yes")]
    pub propagate: bool,
}

/// The datacenter's options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Datacenter {
    pub next_id_lower: u32,
    /// The first VMID that `/cluster/nextid` never suggests.
    pub next_id_upper: u32,
    pub tags_keep_case: bool,
    pub tags_keep_order: bool,
    /// Tags that only a caller with `Sys.Modify` on `/` may add or remove.
    pub registered_tags: Vec<String>,
}

impl Default for Datacenter {
    fn default() -> Self {
        Self {
            next_id_lower: 100,
            next_id_upper: 1_000_000,
            tags_keep_case: false,
            tags_keep_order: false,
            registered_tags: Vec::new(),
        }
    }
}

/// How long things take, in seconds before the time scale is applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Durations {
    /// Any request.
    pub request: f64,
    /// The delay before a 401.
    pub unauthorized: f64,
    /// From a task's UPID to its first action.
    pub fork: f64,
    /// Allocating, linking or freeing a volume, under the storage's lock.
    pub allocate: f64,
    pub copy_per_gib: f64,
    pub config: f64,
    pub cloudinit_image: f64,
    pub resize: f64,
    pub start: f64,
    /// From start until the guest agent answers.
    pub boot: f64,
    /// From the agent's first answer until DHCP has given an address.
    pub dhcp: f64,
    /// From the agent's first answer until cloud-init is done.
    pub cloud_init: f64,
    /// The wait for an agent that does not answer.
    pub agent_ping: f64,
    pub shutdown: f64,
    pub stop: f64,
    pub migrate: f64,
    pub snapshot: f64,
    pub download: f64,
    /// From an HA request until the manager acts on it.
    pub ha: f64,
    /// Between the statistics rounds that feed `/cluster/resources`; 0 keeps it fresh.
    pub stats: f64,
}

impl Default for Durations {
    fn default() -> Self {
        Self {
            request: 0.005,
            unauthorized: 3.0,
            fork: 0.1,
            allocate: 0.8,
            copy_per_gib: 2.5,
            config: 0.05,
            cloudinit_image: 0.4,
            resize: 0.8,
            start: 2.0,
            boot: 15.0,
            dhcp: 2.0,
            cloud_init: 10.0,
            agent_ping: 3.0,
            shutdown: 5.0,
            stop: 1.0,
            migrate: 3.0,
            snapshot: 1.5,
            download: 10.0,
            ha: 8.0,
            stats: 10.0,
        }
    }
}

fn yes() -> bool {
    true
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
