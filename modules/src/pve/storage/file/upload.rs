//! The file that a task uploads, and how it takes the place of a stored one.

use std::path::PathBuf;
use std::time::SystemTime;

use pvbook_converge::{AtArgument, Error, Observer, Result};

use super::compare::Stored;
use super::work::Work;
use crate::pve::cluster::Usage;
use crate::pve::storage::download::spare_name;

/// A file on the control machine, as it is now.
#[derive(Debug, Clone)]
pub(super) struct LocalFile {
    pub path: PathBuf,
    pub size: u64,
    modified: Option<SystemTime>,
}

impl LocalFile {
    pub fn find(observer: &Observer, src: &str) -> Result<Self> {
        let path = observer.find_file("files", src).at("src")?;
        match std::fs::metadata(&path) {
            Ok(file) if file.is_file() && file.len() > 0 => Ok(Self {
                path,
                size: file.len(),
                modified: file.modified().ok(),
            }),
            Ok(_) => Err(Error::failed(format!(
                "{} is empty, or not a regular file",
                path.display()
            ))
            .at("src")),
            Err(error) => {
                Err(Error::failed(format!("cannot read {}: {error}", path.display())).at("src"))
            }
        }
    }

    /// The name of its spare copy, while it replaces the stored file `name`.
    pub fn spare_name(&self, name: &str) -> String {
        spare_name(
            name,
            &format!("{} {} {:?}", self.path.display(), self.size, self.modified),
        )
    }
}

/// The next step in replacing a stored file of `old_size` bytes, if that is known.
///
/// PVE copies an upload over the old file, and removes both if that fails (pve-storage, `upload` in
/// `API2/Storage/Status.pm`). So the new file is first uploaded under a spare name.
pub(super) async fn replacement(
    stored: &Stored<'_>,
    file: &LocalFile,
    old_size: Option<u64>,
) -> Result<Work> {
    let Stored {
        task,
        pve,
        storage_content,
        name,
        ..
    } = stored;
    let title = storage_content.title(name);
    let storage = &storage_content.storage;
    let is_forced = task.force == Some(true);
    let has_room = |bytes: u64| storage.available_bytes.is_none_or(|free| bytes <= free);
    let growth = old_size.map_or(0, |old| file.size.saturating_sub(old));
    if !has_room(growth) {
        return Err(Error::setup(format!(
            "storage `{}` has no room for the new {name}",
            storage.id
        ))
        .at("storage"));
    }
    if !is_forced
        && let Some(guest) = Usage::running_with_volume(
            pve,
            &storage_content.volid(name),
            storage_content.sole_node(),
        )
        .await?
    {
        return Err(Error::setup(format!(
            "an upload would overwrite {title} while {guest} runs with it"
        ))
        .help("give the new file another `filename`, stop the guest first, or set `force: true`"));
    }
    let spare = file.spare_name(name);
    let held = storage_content.find(pve, &spare).await?;
    if held.is_some_and(|held| held.size == Some(file.size)) {
        return Ok(Work::Upload(file.clone(), Some(spare)));
    }
    let lacking = if !has_room(file.size.saturating_add(growth)) {
        format!("room for two copies on storage `{}`", storage.id)
    } else if !pve.may(&storage.acl(), "Datastore.Allocate").await? {
        format!(
            "Datastore.Allocate on {}, to remove the spare copy",
            storage.acl()
        )
    } else {
        return Ok(Work::UploadSpare(file.clone(), spare));
    };
    if is_forced {
        return Ok(Work::Upload(file.clone(), None));
    }
    let help = "`force: true` uploads straight over the file, which is lost if PVE fails to copy the new one";
    Err(Error::setup(format!("replacing {title} takes {lacking}")).help(help))
}
