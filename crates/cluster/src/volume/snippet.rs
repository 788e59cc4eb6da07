//! The content of a snippet, which only a shell on a node can read.

use std::fmt;

use super::{Contents, Volume, scope_of};
use crate::{Effect, NodeFile, NotModelled, Pve, Resource, Result, Scope, Storage, sha256};

/// A snippet on one physical storage. Its value is `None` if there is no such file.
pub struct Snippet<'a> {
    pub storage: &'a Storage,
    pub filename: &'a str,
    /// How many of its first bytes are read.
    pub head: usize,
    /// The caller can do without, so a node that could not be reached once is not tried again.
    pub is_optional: bool,
}

fn volid(storage: &Storage, filename: &str) -> String {
    format!("{}:snippets/{filename}", storage.id)
}

impl Effect {
    pub fn write_snippet(storage: &Storage, filename: &str, content: &[u8], mode: u32) -> Self {
        let size = content.len() as u64;
        let volume = Volume {
            volid: volid(storage, filename),
            size: Some(size),
            ..Volume::default()
        };
        let file = NodeFile {
            size,
            ctime: 0,
            mode,
            sha256: sha256(content),
            head: content.to_vec(),
        };
        Self::write_volume(storage, volume, Contents::Snippet(file))
    }
}

impl fmt::Display for Snippet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the snippet {}", volid(self.storage, self.filename))
    }
}

impl Resource for Snippet<'_> {
    type Value = Option<NodeFile>;

    fn scopes(&self) -> Vec<Scope> {
        vec![scope_of(&volid(self.storage, self.filename))]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<NodeFile>> {
        let Storage { id, node, kind, .. } = self.storage;
        // PVE mounts a network storage only once it is defined. A directory can be read before that.
        if kind != "dir" && pve.is_new_storage(node, id).await? {
            return Err(pve.not_modelled(self));
        }
        let path = pve.snippet_path(self.storage, self.filename).await?;
        if self.is_optional {
            pve.node_file_if_reachable(node, &path, self.head).await
        } else {
            pve.node_file(node, &path, self.head).await
        }
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        let Effect::Volume(effect) = effect else {
            return Ok(None);
        };
        if !effect.is_on(&self.storage.node, &self.storage.id) {
            return Ok(None);
        }
        Ok(match &effect.written {
            Some((_, Contents::Snippet(file))) => Some(Some(file.clone())),
            Some(_) => None,
            None => Some(None),
        })
    }

    fn apply(&self, _: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Volume(effect) if !effect.is_on(&self.storage.node, &self.storage.id) => Ok(()),
            _ => Err(NotModelled),
        }
    }
}

impl Pve<'_> {
    /// Where the snippet lies on the storage's node.
    pub async fn snippet_path(&self, storage: &Storage, filename: &str) -> Result<String> {
        let directory = self
            .storage_directory(storage, "snippets", "snippets")
            .await?;
        Ok(format!("{directory}/{filename}"))
    }
}
