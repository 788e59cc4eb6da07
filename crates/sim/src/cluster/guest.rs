//! Guests in the cluster file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::Config;

/// A VM, container or template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GuestSpec {
    pub vmid: u32,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: GuestKind,
    /// By default, the first node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Short for the `name` (or a container's `hostname`) in `config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub running: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Puts the guest under HA, with this requested state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ha: Option<HaState>,
    /// Gives it a replication job to each of these nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub replicated_to: Vec<String>,
    /// Proxmox VE's own keys. The volumes that it names are created; `STORAGE:GIB` and
    /// `STORAGE:cloudinit` allocate one, and a NIC without a MAC gets one.
    pub config: Config,
    /// Changes that wait for the next start.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: Config,
    #[serde(skip_serializing_if = "is_default")]
    pub snapshots: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub behaviour: Behaviour,
}

/// A VM or a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestKind {
    #[default]
    Qemu,
    Lxc,
}

impl GuestKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Lxc => "lxc",
        }
    }

    /// What messages call it.
    pub(crate) fn noun(self) -> &'static str {
        if self == Self::Lxc { "CT" } else { "VM" }
    }

    /// The folder of its configuration files.
    pub(crate) fn folder(self) -> &'static str {
        if self == Self::Lxc {
            "lxc"
        } else {
            "qemu-server"
        }
    }
}

/// The requested state of an HA resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HaState {
    Started,
    Stopped,
    Disabled,
    Ignored,
}

impl HaState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Stopped => "stopped",
            Self::Disabled => "disabled",
            Self::Ignored => "ignored",
        }
    }
}

/// How the operating system inside a guest behaves. A clone inherits it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// The guest agent is not installed, whatever the configuration says.
    pub no_agent: bool,
    pub ignores_shutdown: bool,
    pub ipv6_only: bool,
    /// A NIC that the network data leaves out stays without an address.
    pub no_dhcp_fallback: bool,
    /// Under OVMF it still sees a cloud-init drive on IDE or SATA, which Debian's cloud kernel does not.
    pub sees_ide_under_ovmf: bool,
    /// Interfaces such as `docker0`, which the agent lists before the real ones.
    pub extra_interfaces: Vec<String>,
    /// The address that DHCP gives the first NIC, in place of a documentation address.
    pub address: Option<String>,
    /// The first NIC is a port of this bridge in the guest, which has the addresses and its own MAC address.
    pub bridge: Option<String>,
    /// The line of the public host key that cloud-init makes, in place of a new one each time.
    pub host_key: Option<String>,
    /// Overrides `durations.boot`.
    pub boot_seconds: Option<f64>,
    /// When a container's volume grows to at most this size, its file system does not.
    pub resize2fs_fails_up_to_gib: Option<u64>,
    pub cloud_init: CloudInitOutcome,
    /// What the agent's `exec` gives for a command line, its words joined by spaces.
    pub commands: BTreeMap<String, ExecResult>,
}

/// How cloud-init ends in a guest that got its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CloudInitOutcome {
    #[default]
    Done,
    /// Done, with recoverable errors: exit code 2.
    Degraded,
    Error,
    Hangs,
    NotInstalled,
}

/// The result of a command in a guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExecResult {
    pub exit: i32,
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
}
