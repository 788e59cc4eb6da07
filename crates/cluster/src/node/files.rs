//! Scripts and files on a PVE node. The API can neither write nor read a snippet, so these go over SSH.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use pvbook_pve::NodeName;
use pvbook_remote::{Attributes, Output, Script, Target, quote};

use super::{sha256, succeeded};
use crate::{Error, Guest, Json, Pve, Result};

/// A file on a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeFile {
    pub size: u64,
    /// The time of its last change, which PVE's content listing also gives.
    pub ctime: u64,
    /// Its permission bits.
    pub mode: u32,
    pub sha256: String,
    /// As much of its beginning as was asked for.
    pub head: Vec<u8>,
}

impl NodeFile {
    /// The mode that a file gets when `content` is written over one of mode `old`. It may hold passwords, and PVE
    /// reads snippets and runs hookscripts as root, so only the owner keeps access. A hookscript must be executable.
    pub fn private_mode(old: Option<u32>, content: &[u8]) -> u32 {
        let executable = if is_script(content) { 0o100 } else { 0 };
        (old.unwrap_or(0o600) & 0o700) | executable
    }
}

fn is_script(content: &[u8]) -> bool {
    content.starts_with(b"#!")
}

impl Pve<'_> {
    /// The inventory host of the node's name; failing that, root at the node's cluster address.
    pub async fn node_target(&self, node: &NodeName) -> Result<Target> {
        if let Some(target) = self.caller.node_target(node.as_str())? {
            return Ok(target);
        }
        let help = format!(
            "add a host named {node} to the inventory, with its `ansible_host` and `ansible_user`"
        );
        let status = self.shared("/cluster/status", &[]).await;
        let status = status.map_err(|error| {
            error
                .context(format_args!("cannot find {node}'s address"))
                .help(&help)
        })?;
        let is = |entry: &Json, key: &str, value: &str| {
            entry.get(key).and_then(Json::as_str) == Some(value)
        };
        let mut entries = status.as_array().into_iter().flatten();
        let entry =
            entries.find(|entry| is(entry, "type", "node") && is(entry, "name", node.as_str()));
        match entry.and_then(|entry| entry.get("ip")?.as_str()?.parse::<std::net::IpAddr>().ok()) {
            Some(address) => Ok(Target::ssh(&address.to_string(), "root")),
            None => {
                Err(Error::unreachable(format!("PVE gives no address for node {node}")).help(help))
            }
        }
    }

    /// Runs a script that changes nothing on a node. A non-zero exit is not an error.
    pub async fn read_on_node(&self, node: &NodeName, script: &Script) -> Result<Output> {
        self.on_node(node, &script.clone().read_only()).await
    }

    pub(crate) async fn on_node(&self, node: &NodeName, script: &Script) -> Result<Output> {
        self.caller
            .real_world(&format!("commands on node {node}"))?;
        let target = self.node_target(node).await?;
        self.caller
            .shells()
            .run(&target, script)
            .await
            .map_err(|error| {
                Error::from(error).help(format!(
                    "the inventory host named {node} says how to log in to that node"
                ))
            })
    }

    /// Runs a script that changes nothing as root in a running container, through its node.
    pub async fn read_in_container(&self, container: &Guest, script: &Script) -> Result<Output> {
        let inside = Target::root_of_container(
            &self.node_target(&container.node).await?,
            container.vmid.get(),
        );
        Ok(self
            .caller
            .shells()
            .run(&inside, &script.clone().read_only())
            .await?)
    }

    /// The file at an absolute `path`, hashed on the node, with its first `head` bytes. `None` if there is none.
    pub async fn node_file(
        &self,
        node: &NodeName,
        path: &str,
        head: usize,
    ) -> Result<Option<NodeFile>> {
        let what = format!("read {path} on {node}");
        if let Some(local) = self.caller.simulated_path(node.as_str(), path) {
            return read_local(&local, head)
                .map_err(|error| Error::failed(format!("cannot {what}: {error}")));
        }
        let script = format!(
            "f={}; [ -e \"$f\" ] || exit 0\n\
             stat -L -c '%s %Z %a' \"$f\" && sha256sum <\"$f\" && head -c {head} \"$f\"",
            quote(path)
        );
        let output = succeeded(&what, self.read_on_node(node, &Script::new(script)).await?)?;
        if output.stdout.is_empty() {
            return Ok(None);
        }
        let file = parse(&output.stdout);
        file.map(Some).ok_or_else(|| {
            Error::failed(format!("cannot {what}: stat or sha256sum gave odd output"))
        })
    }

    /// As [`Pve::node_file`], for a caller that can do without.
    pub async fn node_file_if_reachable(
        &self,
        node: &NodeName,
        path: &str,
        head: usize,
    ) -> Result<Option<NodeFile>> {
        self.if_reachable(node, self.node_file(node, path, head))
            .await
    }

    /// A node that could not be reached once is not tried again, as each try may take a whole connect timeout.
    pub(crate) async fn if_reachable<T>(
        &self,
        node: &NodeName,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some(error) = self.cluster().without_ssh.borrow().get(node) {
            return Err(error.clone());
        }
        read.await.inspect_err(|error| {
            if error.kind() == crate::ErrorKind::Unreachable {
                self.cluster()
                    .without_ssh
                    .borrow_mut()
                    .insert(node.clone(), error.clone());
            }
        })
    }

    /// Fails unless the login on the node could put a file at `path`, making its directory if need be.
    pub async fn check_may_write_node_file(&self, node: &NodeName, path: &str) -> Result<()> {
        if self.caller.simulated_path(node.as_str(), path).is_some() {
            return Ok(());
        }
        let script = Script::new(format!(
            "d=$(dirname {}); while [ ! -e \"$d\" ]; do d=$(dirname \"$d\"); done\n\
             [ -w \"$d\" ] || {{ echo \"$(id -un) may not write to $d\" >&2; exit 1; }}",
            quote(path)
        ));
        let output = self.if_reachable(node, self.read_on_node(node, &script));
        succeeded(&format!("write {path} on {node}"), output.await?).map(drop)
    }

    pub(crate) async fn write_node_file(
        &self,
        node: &NodeName,
        path: &str,
        content: &[u8],
    ) -> Result<()> {
        let what = format!("write {path} on {node}");
        if let Some(local) = self.caller.simulated_path(node.as_str(), path) {
            return write_local(&local, content)
                .map_err(|error| Error::failed(format!("cannot {what}: {error}")));
        }
        let mode = if is_script(content) { "u+x,go=" } else { "go=" };
        let script = Script::write_file(
            path,
            content.to_vec(),
            &Attributes {
                parents: true,
                mode: Some(mode.to_owned()),
                ..Attributes::default()
            },
        );
        // Writing the same bytes twice is harmless, so a lost link may repeat it as it would a read.
        let written = succeeded(&what, self.on_node(node, &script.read_only()).await?);
        written.map(drop).map_err(|error| {
            error.help(format!(
                "if the login is not root, set `ansible_become: true` on the inventory host {node}"
            ))
        })
    }
}

fn parse(output: &[u8]) -> Option<NodeFile> {
    let mut parts = output.splitn(3, |byte| *byte == b'\n');
    let mut line = || std::str::from_utf8(parts.next()?).ok();
    let (size, rest) = line()?.split_once(' ')?;
    let (ctime, mode) = rest.split_once(' ')?;
    let sha256 = line()?.split(' ').next()?.to_owned();
    Some(NodeFile {
        size: size.parse().ok()?,
        ctime: ctime.parse().ok()?,
        mode: u32::from_str_radix(mode, 8).ok()? & 0o777,
        sha256,
        head: parts.next()?.to_vec(),
    })
}

fn read_local(path: &Path, head: usize) -> std::io::Result<Option<NodeFile>> {
    let mut content = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        content => content?,
    };
    let (size, sha256) = (content.len() as u64, sha256(&content));
    content.truncate(head);
    let metadata = path.metadata()?;
    let (ctime, mode) = (metadata.ctime().unsigned_abs(), metadata.mode() & 0o777);
    Ok(Some(NodeFile {
        size,
        ctime,
        mode,
        sha256,
        head: content,
    }))
}

fn write_local(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    let old = path.metadata().ok().map(|metadata| metadata.mode());
    file.as_file()
        .set_permissions(PermissionsExt::from_mode(NodeFile::private_mode(
            old, content,
        )))?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
