//! Checksums of large files. The hosts of a run share each one for as long as the file cannot have changed.

use std::path::Path;
use std::rc::Rc;

use pvbook_pve::NodeName;
use pvbook_remote::{Script, quote};
use sha2::{Digest, Sha256};

use super::succeeded;
use crate::cache::Slot;
use crate::{Error, Json, Pve, Result, Scope};

/// The SHA-256 of `content`, in hexadecimal.
pub fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Only the first to ask does the `work`.
async fn once(
    slot: Rc<Slot<Rc<Json>>>,
    work: impl Future<Output = Result<String>>,
) -> Result<String> {
    let digits = slot
        .get(
            None,
            Box::pin(async { Ok(Rc::new(Json::from(work.await?))) }),
        )
        .await?;
    Ok(digits.as_str().unwrap_or_default().to_owned())
}

impl Pve<'_> {
    /// Whether this is the silent forecast ahead of a play, for which no large file is worth reading.
    pub fn is_preflight(&self) -> bool {
        self.task.is_preflight
    }

    /// Whether the inventory says how to run commands on this node.
    pub fn inventory_reaches(&self, node: &NodeName) -> Result<bool> {
        let simulated = self.caller.is_simulated();
        Ok(!simulated && self.caller.node_target(node.as_str())?.is_some())
    }

    /// The checksum of a file on a node, in hexadecimal. `algorithm` is one of coreutils', such as `sha256`.
    pub async fn node_checksum(
        &self,
        node: &NodeName,
        path: &str,
        algorithm: &'static str,
    ) -> Result<String> {
        let key = format!("{algorithm} of {path} on {node}");
        let work = async {
            let script = Script::new(format!("{algorithm}sum <{}", quote(path)));
            let output = succeeded(
                &format!("read {path} on {node}"),
                self.read_on_node(node, &script).await?,
            )?;
            let printed = String::from_utf8_lossy(&output.stdout);
            Ok(printed
                .split_whitespace()
                .next()
                .unwrap_or_default()
                .to_owned())
        };
        let slot = self
            .cluster()
            .cache
            .borrow_mut()
            .slot(key, vec![Scope::all_files()]);
        self.if_reachable(node, once(slot, work)).await
    }

    /// The SHA-256 of a file on the control machine, which is read off the runtime's thread.
    pub async fn local_sha256(&self, path: &Path) -> Result<String> {
        let owned = path.to_owned();
        let hash = move || {
            let mut file = std::fs::File::open(owned)?;
            let (mut hash, mut buffer) = (Sha256::new(), vec![0; 256 * 1024]);
            loop {
                match std::io::Read::read(&mut file, &mut buffer)? {
                    0 => return std::io::Result::Ok(hex::encode(hash.finalize())),
                    count => hash.update(&buffer[..count]),
                }
            }
        };
        let work = async {
            let digits = async { tokio::task::spawn_blocking(hash).await? }.await;
            digits
                .map_err(|error| Error::failed(format!("cannot read {}: {error}", path.display())))
        };
        // A task may write the file anew.
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let key = format!("{} at {modified:?}", path.display());
        let slot = self
            .cluster()
            .local_checksums
            .borrow_mut()
            .slot(key, Vec::new());
        once(slot, work).await
    }
}
