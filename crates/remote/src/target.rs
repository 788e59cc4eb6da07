//! Where a script runs, and as whom.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::HostKey;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Ssh {
    pub program: String,
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key: Option<String>,
    pub password: Option<Password>,
    pub arguments: Vec<String>,
    /// A value of `StrictHostKeyChecking`; without one, the user's SSH configuration decides.
    pub host_keys: Option<&'static str>,
    /// If there are any, they are the only host keys that are accepted.
    pub learnt_keys: Vec<HostKey>,
    pub timeout: Duration,
    pub retries: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Sudo,
    Su,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sudo => "sudo",
            Self::Su => "su",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Become {
    pub method: Method,
    pub user: String,
    pub password: Option<Password>,
    pub program: Option<String>,
    pub flags: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    Local,
    Ssh(Ssh),
    /// Needs the cluster's API, so the caller must resolve it or carry the script itself.
    Guest(Guest, Option<u32>),
    Container {
        node: Arc<Login>,
        vmid: u32,
    },
}

/// A way in that goes through Proxmox VE.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Guest {
    /// The QEMU guest agent of the host's VM.
    Agent,
    /// `pct exec` on the node of the host's container.
    Container,
}

/// Everything that distinguishes one open shell from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    /// For messages. It also keeps the shells of two inventory hosts apart.
    pub name: String,
    pub route: Route,
    pub shell: String,
    pub escalation: Option<Become>,
}

impl Login {
    /// The SSH connection at the bottom of this login, if there is one.
    pub fn ssh(&self) -> Option<&Ssh> {
        match &self.route {
            Route::Ssh(ssh) => Some(ssh),
            Route::Container { node, .. } => node.ssh(),
            Route::Local | Route::Guest(..) => None,
        }
    }

    pub fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        let mut login = self.clone();
        if let (Route::Ssh(ssh), Some(timeout)) = (&mut login.route, timeout) {
            ssh.timeout = timeout;
        }
        login
    }

    pub fn same_machine(&self, other: &Self) -> bool {
        match (&self.route, &other.route) {
            (Route::Ssh(a), Route::Ssh(b)) => a.address == b.address && a.port == b.port,
            (a, b) => a == b,
        }
    }
}

/// How to reach a machine, as whom, and with what environment. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    pub(crate) login: Arc<Login>,
    pub(crate) environment: Vec<(String, String)>,
}

impl Target {
    pub(crate) fn new(name: &str, route: Route) -> Self {
        let login = Login {
            name: name.to_owned(),
            route,
            shell: "/bin/sh".to_owned(),
            escalation: None,
        };
        Self {
            login: Arc::new(login),
            environment: Vec::new(),
        }
    }

    /// This machine, as the current user.
    pub fn local() -> Self {
        Self::new("localhost", Route::Local)
    }

    /// A machine that the user's SSH configuration says everything else about.
    pub fn ssh(address: &str, user: &str) -> Self {
        let ssh = Ssh {
            program: "ssh".to_owned(),
            address: address.to_owned(),
            user: Some(user.to_owned()),
            port: None,
            key: None,
            password: None,
            arguments: Vec::new(),
            host_keys: None,
            learnt_keys: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            retries: 0,
        };
        Self::new(address, Route::Ssh(ssh))
    }

    pub fn name(&self) -> &str {
        &self.login.name
    }

    pub fn is_local(&self) -> bool {
        self.login.route == Route::Local
    }

    pub fn uses_become(&self) -> bool {
        self.login.escalation.is_some()
    }

    /// Whether `ssh` logs in to the machine itself, and not to a node on the way to it.
    pub fn is_ssh(&self) -> bool {
        matches!(self.login.route, Route::Ssh(_))
    }

    /// This target at another address, if it is reached over SSH.
    pub fn at_address(&self, address: std::net::IpAddr) -> Self {
        self.with_ssh(|ssh| ssh.address = address.to_string())
    }

    pub(crate) fn with_ssh(&self, change: impl FnOnce(&mut Ssh)) -> Self {
        let mut login = Login::clone(&self.login);
        if let Route::Ssh(ssh) = &mut login.route {
            change(ssh);
        }
        Self {
            login: Arc::new(login),
            environment: self.environment.clone(),
        }
    }

    /// The address that `ssh` is given.
    pub fn address(&self) -> Option<&str> {
        self.login.ssh().map(|ssh| ssh.address.as_str())
    }

    pub fn environment(&self) -> &[(String, String)] {
        &self.environment
    }

    /// Set, with the host's `pve_vmid`, if this target cannot be reached without asking the cluster.
    pub fn guest(&self) -> Option<(Guest, Option<u32>)> {
        match self.login.route {
            Route::Guest(guest, vmid) => Some((guest, vmid)),
            _ => None,
        }
    }

    /// Root inside container `vmid` of `node`.
    pub fn root_of_container(node: &Target, vmid: u32) -> Self {
        Self::new(&format!("container {vmid}"), Route::Local).in_container(node, vmid)
    }

    /// This target's user and environment, inside container `vmid` of `node`.
    pub fn in_container(&self, node: &Target, vmid: u32) -> Self {
        let mut node = Login::clone(&node.login);
        // Only root may run pct. A login that is already root skips the switch.
        node.escalation.get_or_insert_with(|| Become {
            method: Method::Sudo,
            user: "root".to_owned(),
            password: None,
            program: None,
            flags: None,
        });
        let route = Route::Container {
            node: Arc::new(node),
            vmid,
        };
        let login = Login {
            route,
            ..Login::clone(&self.login)
        };
        Self {
            login: Arc::new(login),
            environment: self.environment.clone(),
        }
    }
}

// The environment and SSH arguments may hold secrets.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({})", self.login.name)
    }
}
