//! Whether a file on a storage has the content that a task wants.
//!
//! The API lists only names and sizes. So the file is hashed over SSH where the inventory has the node. Otherwise
//! PVE is asked to download it again with the checksum: for a file that is there it fetches nothing, and only
//! hashes it (pve-common, `download_file_from_url`). That is a PVE task, which a plan does not start.

use pvbook_cluster::volume::Volume;
use pvbook_converge::{Error, ErrorKind, Pve, Result, Step};
use pvbook_pve::Upid;

use super::StorageFile;
use super::upload::LocalFile;
use crate::pve::storage::download::{Checksum, Download};
use crate::pve::storage_content::{Content, StorageContent};

/// Stands in for the URL of a file that was uploaded. No name under `.invalid` resolves.
const NO_URL: &str = "https://pvbook.invalid/";
const MISMATCH: &str = "checksum mismatch";

pub(super) enum Verdict {
    Same,
    Differs,
    /// This step will tell.
    Ask(Box<Step>),
    /// With the reason.
    Unknown(String),
}

pub(super) struct Stored<'a> {
    pub task: &'a StorageFile,
    pub pve: &'a Pve<'a>,
    pub storage_content: &'a StorageContent,
    pub name: &'a str,
    pub source: Option<LocalFile>,
}

impl Stored<'_> {
    /// Names what the task's hosts share about this content in this file.
    fn key(&self, what: &str) -> String {
        let StorageFile { url, checksum, .. } = self.task;
        format!(
            "{what} {} {:?} {url:?} {checksum:?}",
            self.storage_content.title(self.name),
            self.source
        )
    }

    /// The key of the step that puts the wanted file in place.
    pub fn written_key(&self) -> String {
        self.key("written")
    }

    /// Spares the task's other hosts the comparison.
    pub fn note_right(&self) {
        self.pve.share_result(&self.key("right"), true.into());
    }

    /// The task's `src` stands in for a missing `checksum`.
    pub async fn compare(&self, held: &Volume) -> Result<Verdict> {
        let Self {
            task,
            pve,
            storage_content,
            source,
            ..
        } = self;
        if pve.is_preflight() || pve.shared_result(&self.key("right")).is_some() {
            return Ok(Verdict::Same);
        }
        let expected = match (&task.checksum, source) {
            (Some(given), _) => Checksum::parse(given)?,
            (None, Some(file)) if held.uploaded_from.as_ref() == Some(&file.path) => {
                return Ok(Verdict::Same);
            }
            (None, Some(file)) if task.force.is_none() => {
                Checksum::parse(&pve.local_sha256(&file.path).await?)?
            }
            (None, _) => return Ok(Verdict::Same),
        };
        if task
            .download()?
            .is_some_and(|download| download.is_compressed())
            && storage_content.content == Content::Iso
        {
            return Ok(match task.force {
                Some(_) => Verdict::Same,
                None => Verdict::Unknown(
                    "it is unpacked, and `checksum` is that of the compressed file".into(),
                ),
            });
        }
        let matches = match pve.shared_result(&self.key("hashed")) {
            _ if held.is_foreseen => Some(self.would_match(held, &expected).await?),
            Some(upid) => Some(
                self.had_checksum(&upid.as_str().unwrap_or_default().parse()?)
                    .await?,
            ),
            None if task.verify => None,
            None => self.hashed_over_ssh(&expected).await?,
        };
        match matches {
            Some(true) => {
                self.note_right();
                Ok(Verdict::Same)
            }
            Some(false) => Ok(Verdict::Differs),
            None => self.ask_pve(held, expected).await,
        }
    }

    /// Whether a file that earlier steps of the plan would write has this checksum.
    async fn would_match(&self, held: &Volume, expected: &Checksum) -> Result<bool> {
        if let Some(known) = &held.checksum {
            let known = Checksum::parse(known)?;
            if known.algorithm == expected.algorithm {
                return Ok(known.digits == expected.digits);
            }
        }
        if let Some(path) = &held.uploaded_from
            && expected.algorithm == "sha256"
        {
            return Ok(self.pve.local_sha256(path).await? == expected.digits);
        }
        Err(Error::undetermined(format!(
            "the content of {} is known only after an earlier task has run",
            held.volid
        )))
    }

    /// `None` if the node cannot be asked that way.
    async fn hashed_over_ssh(&self, expected: &Checksum) -> Result<Option<bool>> {
        let Self {
            pve,
            storage_content,
            name,
            ..
        } = self;
        let node = &storage_content.storage.node;
        if !pve.inventory_reaches(node)? {
            return Ok(None);
        }
        let directory = pve
            .storage_directory(
                &storage_content.storage,
                storage_content.content.word(),
                storage_content.content.directory(),
            )
            .await?;
        match pve
            .node_checksum(node, &format!("{directory}/{name}"), expected.algorithm)
            .await
        {
            Ok(digits) => Ok(Some(digits == expected.digits)),
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(_) => Ok(None),
        }
    }

    async fn ask_pve(&self, held: &Volume, expected: Checksum) -> Result<Verdict> {
        let Self {
            task,
            pve,
            storage_content,
            name,
            ..
        } = self;
        let node = &storage_content.storage.node;
        let on_node = format!("/nodes/{node}");
        let may_download = pve
            .may(&storage_content.storage.acl(), "Datastore.AllocateTemplate")
            .await?
            && (pve.may(&on_node, "Sys.AccessNetwork").await?
                || pve.may("/", "Sys.Modify").await?);
        if !may_download && !task.verify {
            let ways =
                format!("an inventory host named {node}, or the privileges for a download there");
            return Ok(Verdict::Unknown(format!("hashing it takes {ways}")));
        }
        let mut download = task
            .download()?
            .unwrap_or(Download::parse(NO_URL, None, None)?);
        download.checksum = Some(expected);
        let excuse_mismatch = |log: &[String]| {
            if log.iter().any(|line| line.contains(MISMATCH)) {
                Some(Vec::new())
            } else {
                None
            }
        };
        let step = download
            .step("verify", storage_content, name, held.size)
            .excuse(excuse_mismatch)
            .bookkeeping();
        Ok(Verdict::Ask(Box::new(step.shared_as(self.key("hashed")))))
    }

    /// Whether the file passed the check that the task `upid` made.
    async fn had_checksum(&self, upid: &Upid) -> Result<bool> {
        let status = self.pve.exit_status(upid).await?;
        Ok(!status.unwrap_or_default().contains(MISMATCH))
    }
}
