//! The next thing to do to one copy of a file.

use pvbook_cluster::volume::Volume;
use pvbook_converge::{AtArgument, Error, Observer, Pve, Result, Step};

use super::StorageFile;
use super::compare::{Stored, Verdict};
use super::upload::{self, LocalFile};
use crate::arguments::Presence;
use crate::pve::cluster::Usage;
use crate::pve::storage::download::{Download, is_spare};
use crate::pve::storage_content::StorageContent;

pub(super) enum Work {
    /// With the name of its spare copy, if it is replacing a file.
    Upload(LocalFile, Option<String>),
    /// With the name of its spare copy, if it is replacing a file.
    Download(Download, Option<String>),
    /// Has PVE hash the file.
    Verify(Box<Step>),
    /// Downloads the successor under this spare name, as PVE neither downloads over a file nor renames one.
    DownloadSpare(Download, String),
    /// Uploads the successor under this spare name.
    UploadSpare(LocalFile, String),
    /// The file makes room for its successor, of which there is a spare copy.
    MakeRoom,
    RemoveSpare(String),
    Remove,
}

impl StorageFile {
    /// The next thing to do to one copy, which is `held` if it is there. Adds to `warnings`.
    pub(super) async fn work(
        &self,
        observer: &Observer,
        stored: &Stored<'_>,
        held: Option<&Volume>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Work>> {
        let Stored {
            pve,
            storage_content,
            name,
            source,
            ..
        } = stored;
        let title = storage_content.title(name);
        let Some(held) = held else {
            observer.pin(&title, || Ok(true.into()))?;
            return match (source, self.download()?) {
                (Some(file), _) => Ok(Some(Work::Upload(file.clone(), None))),
                (_, Some(download)) => {
                    let spare = download.spare_name(name);
                    let standing_by = storage_content.find(pve, &spare).await?.map(|_| spare);
                    Ok(Some(Work::Download(download, standing_by)))
                }
                _ => leftover_spare(pve, storage_content, name).await,
            };
        };
        if self.state == Presence::Absent {
            if self.force != Some(true) {
                Usage::of_volume(
                    pve,
                    &storage_content.volid(name),
                    storage_content.sole_node(),
                )
                .await?
                .refuse_removal(&title)
                .at("filename")?;
            }
            return Ok(Some(Work::Remove));
        }
        // A file that has appeared during this task is as new as `force` could make it.
        let is_new =
            observer.pinned(&title).is_some() || pve.shared_result(&stored.written_key()).is_some();
        let has_other_size = match (source, held.size) {
            (Some(file), Some(size)) => file.size != size && self.force != Some(false),
            _ => false,
        };
        let verdict = if has_other_size || (self.force == Some(true) && !is_new) {
            Verdict::Differs
        } else if is_new {
            stored.note_right();
            Verdict::Same
        } else {
            stored.compare(held).await?
        };
        match verdict {
            Verdict::Same => {}
            Verdict::Unknown(why) => {
                warnings.push(format!("the content of {title} was not compared: {why}"))
            }
            Verdict::Ask(step) => return Ok(Some(Work::Verify(step))),
            Verdict::Differs => return self.replacement(stored, held.size).await.map(Some),
        }
        leftover_spare(pve, storage_content, name).await
    }

    /// The next step in replacing a file of this size.
    async fn replacement(&self, stored: &Stored<'_>, size: Option<u64>) -> Result<Work> {
        let Stored {
            pve,
            storage_content,
            name,
            source,
            ..
        } = stored;
        let title = storage_content.title(name);
        if self.never_replaces() {
            return Err(Error::failed(format!(
                "checksum mismatch: {title} is not the file that `checksum` describes"
            ))
            .help("`force: true` replaces the file")
            .at("checksum"));
        }
        if let Some(file) = source {
            return upload::replacement(stored, file, size).await;
        }
        let download = self
            .download()?
            .ok_or_else(|| Error::invalid("storage_file needs `src` or `url`"))?;
        let spare = download.spare_name(name);
        Ok(match storage_content.find(pve, &spare).await? {
            Some(_) => Work::MakeRoom,
            None => Work::DownloadSpare(download, spare),
        })
    }
}

/// The removal of a spare copy that has served, or that a killed run left.
async fn leftover_spare(
    pve: &Pve<'_>,
    storage_content: &StorageContent,
    name: &str,
) -> Result<Option<Work>> {
    let names = storage_content.names(pve, storage_content.files()).await?;
    let spare = names.into_iter().find(|file| is_spare(file, name));
    Ok(spare.map(Work::RemoveSpare))
}
