//! New backups, and the guest's config that a backup holds.

use std::fmt;

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use pvbook_pve::NodeName;

use super::{Contents, STAND_IN, Volume, files_scope, scope_of, stand_in, storage_of};
use crate::{Effect, Error, Guest, NotModelled, Pve, Resource, Result, Scope, Storage};

impl Effect {
    /// `backup` is taken of the guest as it is now.
    pub fn back_up(storage: &Storage, mut backup: Volume, guest: &Guest) -> Self {
        backup.subtype = Some(guest.kind.segment().to_owned());
        let mut config = guest.config.clone();
        // vzdump saves the values that are in effect, and neither pending changes nor detached disks (qemu-server,
        // `assemble` in VZDump/QemuServer.pm).
        for (key, in_effect) in &guest.pending {
            match in_effect {
                Some(value) => config.insert(key.clone(), value.clone()),
                None => config.shift_remove(key),
            };
        }
        config.retain(|key, _| !key.starts_with("unused") && key != "parent");
        Self::write_volume(storage, backup, Contents::GuestConfig(config))
    }
}

impl Pve<'_> {
    /// The id by which a plan knows the guest's next backup. PVE names a backup after the second in which it begins.
    pub fn next_backup_id(&self, storage: &Storage, guest: &Guest) -> String {
        let scope = files_scope(&storage.id, "backup", Some(guest.vmid));
        let number = self.effects_within(&[scope]).len() + 1;
        let (id, kind, vmid) = (&storage.id, guest.kind.segment(), guest.vmid);
        format!("{id}:backup/vzdump-{kind}-{vmid}-{}", stand_in(number))
    }
}

/// The config in a backup, as a node can read it.
pub struct BackupConfig<'a> {
    pub node: &'a NodeName,
    pub volid: &'a str,
}

impl BackupConfig<'_> {
    fn unreadable(&self, error: Error) -> Error {
        let Self { node, volid } = self;
        error.context(format_args!("cannot read the backup {volid} on {node}"))
    }
}

impl fmt::Display for BackupConfig<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the backup {}", self.volid)
    }
}

impl Resource for BackupConfig<'_> {
    type Value = IndexMap<String, String>;

    fn scopes(&self) -> Vec<Scope> {
        vec![scope_of(self.volid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let Self { node, volid } = *self;
        let storage = storage_of(volid);
        if pve.task.is_forecast && volid.contains(STAND_IN) {
            let problem = format!("it is taken on another node, and `{storage}` is not shared");
            return Err(self.unreadable(Error::failed(problem)));
        }
        pve.check_storage_remains(node, storage).await?;
        if pve.is_new_storage(node, storage).await? {
            return Err(pve.not_modelled(self));
        }
        let path = format!("/nodes/{node}/vzdump/extractconfig");
        match pve.query(&path, &[("volume", volid)]).await {
            Ok(reply) => Ok(parse(reply.as_str().unwrap_or_default())),
            Err(error) => Err(self.unreadable(error)),
        }
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Self::Value>> {
        let Effect::Volume(effect) = effect else {
            return Ok(None);
        };
        if !effect.is_about(self.node, self.volid) {
            return Ok(None);
        }
        let whole_plan = earlier.before(usize::MAX);
        whole_plan
            .check_storage_remains(self.node, storage_of(self.volid))
            .await?;
        match &effect.written {
            Some((_, Contents::GuestConfig(config))) => Ok(Some(config.clone())),
            Some(_) => Ok(None),
            None => Err(self.unreadable(Error::failed("an earlier task removes it"))),
        }
    }

    fn apply(&self, _: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Volume(effect) if !effect.is_about(self.node, self.volid) => Ok(()),
            _ => Err(NotModelled),
        }
    }
}

/// Reads a config file. Its comments are the guest's description, but for those that vzdump adds.
fn parse(file: &str) -> IndexMap<String, String> {
    let mut config = IndexMap::new();
    let mut description = Vec::new();
    for line in file.lines() {
        if let Some(comment) = line.strip_prefix('#') {
            if !comment.starts_with("qmdump#") && !comment.starts_with("vzdump#") {
                description.push(percent_decode_str(comment).decode_utf8_lossy());
            }
        } else if let Some((key, value)) = line.split_once(": ") {
            config.insert(key.to_owned(), value.to_owned());
        }
    }
    if !description.is_empty() {
        config.insert("description".to_owned(), description.join("\n"));
    }
    config
}
