//! `storage_file`

mod compare;
mod upload;

use pvbook_converge::{
    Change, Copies, Diff, Error, Impact, Module, Observer, Plan, Pve, Report, Result, Spec, Step,
};
use pvbook_pve::Version;
use schemars::JsonSchema;
use serde::Deserialize;

use super::download::{Checksum, Download, is_spare, under_way};
use crate::arguments::{Presence, refuse_if};
use crate::pve::cluster::Usage;
use crate::pve::guest::common::AUTO;
use crate::pve::storage_content::{Content, StorageContent, stored_name};
use compare::{Stored, Verdict};
use upload::LocalFile;

pub(super) static SPEC: Spec = Spec::pve::<StorageFile>("storage_file")
    .returns(&[
        ("volid", "The file's id, such as `local:iso/installer.iso`."),
        ("nodes", "The nodes through which it was looked at."),
        ("size", "Its size in bytes, or null if it is absent."),
    ])
    .example(
        r#"
- storage_file: { storage: local, node: pve1, src: installer.iso }
- storage_file:
    storage: local
    all_nodes: true
    url: https://images.example.com/debian-13-standard_amd64.tar.zst
    checksum: sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
- storage_file: { storage: cephfs, filename: old.iso, state: absent }
"#,
    );

/// Uploads, downloads or removes an ISO, a container template or a disk image, through the API.
///
/// An upload is streamed from the control machine; a URL is fetched by the node. A file that is there is compared
/// with `checksum`, or else with `src`, and replaced if it differs. For a `url` without a `checksum` it is kept.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StorageFile {
    /// A file storage that takes the content type.
    pub storage: String,
    /// The node whose storage is meant. Defaults to the host's `pve_node`; a shared storage needs none.
    pub node: Option<String>,
    /// Work on every node that has the storage.
    #[serde(default)]
    pub all_nodes: bool,
    /// A file on the control machine, looked for in `files/` too.
    pub src: Option<String>,
    /// An address for the node to fetch. It unpacks `iso` content that ends in `.gz`, `.zst`, `.xz`, `.lzo` or `.bz2`.
    pub url: Option<String>,
    /// The name on the storage. By default that of `src` or `url`, with `_` for characters that PVE does not keep.
    pub filename: Option<String>,
    /// By default the name's ending tells: `.iso` and `.img` are `iso`, `.tar.*` is `vztmpl`, and `.qcow2`, `.raw`,
    /// `.vmdk` (PVE 8.4) and `.ova` (8.3) are `import`.
    pub content_type: Option<Content>,
    /// `ALGORITHM:HEX`. PVE checks what it receives against this before it puts the file in place, and a file that is
    /// already there is compared with it.
    pub checksum: Option<String>,
    /// Fail instead of replacing a file that differs from the `checksum` of the `url`.
    #[serde(default)]
    pub verify: bool,
    /// Whether the node checks the certificate of `url`. By default it does.
    pub validate_certs: Option<bool>,
    /// `true` replaces a file that is there on every run, and `false` never does. `true` also lets a file go
    /// that a guest uses, and an upload go ahead where no spare copy is possible.
    pub force: Option<bool>,
    /// Whether the file should be there.
    #[serde(default)]
    pub state: Presence,
}

pub(crate) struct Observed {
    name: String,
    report: Report,
    next: Option<Next>,
}

/// The first copy that needs work.
struct Next {
    storage_content: StorageContent,
    size: Option<u64>,
    work: Work,
    /// Under this key the task's other hosts learn that the file has been put in place.
    written_key: String,
}

enum Work {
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
    fn download(&self) -> Result<Option<Download>> {
        let parse = |url| Download::parse(url, self.checksum.as_deref(), self.validate_certs);
        self.url.as_deref().map(parse).transpose()
    }

    fn never_replaces(&self) -> bool {
        self.force == Some(false) || (self.verify && self.force.is_none())
    }

    fn name(&self) -> Result<(String, Content)> {
        let of_src = self
            .src
            .as_deref()
            .and_then(|src| src.rsplit('/').next())
            .map(stored_name);
        let name = self
            .filename
            .clone()
            .or(of_src)
            .or(self.download()?.as_ref().map(Download::file_name));
        let name =
            name.ok_or_else(|| Error::invalid("storage_file needs `src`, `url` or `filename`"))?;
        // PVE keeps other characters in a file that was put there by hand, so such a one can be removed.
        let kept = if self.state == Presence::Absent {
            !name.contains('/')
        } else {
            stored_name(&name) == name
        };
        if !kept || name.starts_with('.') {
            return Err(
                Error::invalid(format!("PVE would not keep the file name {name:?}"))
                    .help("give a `filename` of letters, digits, `_`, `-` and inner dots"),
            );
        }
        let possible = self
            .content_type
            .as_ref()
            .map_or(&Content::ALL[..], std::slice::from_ref);
        let content = possible
            .iter()
            .find(|content| content.takes(&name))
            .ok_or_else(|| {
                let endings = possible
                    .iter()
                    .flat_map(|content| content.endings())
                    .copied()
                    .collect::<Vec<_>>();
                Error::invalid(format!("PVE does not take a file named {name:?}")).help(format!(
                    "give a `filename` that ends in one of {}",
                    endings.join(", ")
                ))
            })?;
        Ok((name, *content))
    }

    async fn storages(&self, observer: &Observer, pve: &Pve<'_>, content: &str) -> Result<Copies> {
        let own = observer
            .var("pve_node")?
            .as_ref()
            .and_then(pvbook_pve::text);
        let itself = pve
            .nodes()
            .await?
            .into_iter()
            .find(|node| Some(node.name.as_str()) == observer.host());
        let node = self
            .node
            .clone()
            .or(own)
            .or(itself.map(|node| node.name.to_string()));
        if let Some(node) = node
            .as_deref()
            .filter(|node| !self.all_nodes && *node != AUTO)
        {
            return Ok(pve
                .storage(&pve.node(node).await?.name, &self.storage, Some(content))
                .await?
                .into());
        }
        let all = pve.storage_copies(&self.storage, content).await?;
        if all.found.len() > 1 && node.is_none() && !self.all_nodes {
            return Err(Error::invalid(format!(
                "storage `{}` is not shared, and the task does not say which node's is meant",
                self.storage
            ))
            .help("give `node`, set the host's `pve_node`, or set `all_nodes: true`"));
        }
        Ok(all)
    }

    /// The next thing to do to one copy, which has this size if it is there. Adds to `warnings`.
    async fn work(
        &self,
        observer: &Observer,
        stored: &Stored<'_>,
        size: Option<u64>,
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
        let Some(size) = size else {
            observer.pin(&title, || Ok(true.into()))?;
            return match (source, self.download()?) {
                (Some(file), _) => Ok(Some(Work::Upload(file.clone(), None))),
                (_, Some(download)) => {
                    let spare = download.spare_name(name);
                    let has_spare = storage_content.size(pve, &spare).await?.is_some();
                    Ok(Some(Work::Download(download, has_spare.then_some(spare))))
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
                .refuse_removal(&title)?;
            }
            return Ok(Some(Work::Remove));
        }
        // A file that has appeared during this task is as new as `force` could make it.
        let is_new =
            observer.pinned(&title).is_some() || pve.shared_result(&stored.written_key()).is_some();
        let has_other_size =
            source.as_ref().is_some_and(|file| file.size != size) && self.force != Some(false);
        let verdict = if has_other_size || (self.force == Some(true) && !is_new) {
            Verdict::Differs
        } else if is_new {
            stored.note_right();
            Verdict::Same
        } else {
            stored.compare().await?
        };
        match verdict {
            Verdict::Same => {}
            Verdict::Unknown(why) => {
                warnings.push(format!("the content of {title} was not compared: {why}"))
            }
            Verdict::Ask(step) => return Ok(Some(Work::Verify(step))),
            Verdict::Differs => return self.replacement(stored, size).await.map(Some),
        }
        leftover_spare(pve, storage_content, name).await
    }

    /// The next step in replacing a file of this size.
    async fn replacement(&self, stored: &Stored<'_>, size: u64) -> Result<Work> {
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
            .help("`force: true` replaces the file"));
        }
        if let Some(file) = source {
            return upload::replacement(stored, file, size).await;
        }
        let download = self
            .download()?
            .ok_or_else(|| Error::invalid("storage_file needs `src` or `url`"))?;
        let spare = download.spare_name(name);
        Ok(match storage_content.size(pve, &spare).await? {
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
    // A forecast has no use for it: it is no change that a plan would show.
    if pve.fact(&storage_content.title(name)).is_some() {
        return Ok(None);
    }
    for file in storage_content
        .listing(pve)
        .await?
        .into_keys()
        .filter(|file| is_spare(file, name))
    {
        if storage_content.size(pve, &file).await?.is_some() {
            return Ok(Some(Work::RemoveSpare(file)));
        }
    }
    Ok(None)
}

async fn check_version(pve: &Pve<'_>, name: &str) -> Result<()> {
    let since = Version::new(8, if name.ends_with(".ova") { 3 } else { 4 });
    let version = pve.version().await?;
    if version >= since {
        return Ok(());
    }
    Err(Error::setup(format!(
        "PVE takes {name} as `import` content from {since}, and this cluster has {version}"
    ))
    .help("`vm_template` imports a cloud image over SSH on older versions"))
}

impl Module for StorageFile {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let (src, url, absent) = (
            self.src.is_some(),
            self.url.is_some(),
            self.state == Presence::Absent,
        );
        let checksum = self.checksum.is_some();
        refuse_if([
            (
                !absent && src == url,
                "storage_file takes exactly one of `src` and `url`",
            ),
            (
                absent && (src || url || checksum),
                "`state: absent` goes by `filename` alone",
            ),
            (
                self.all_nodes && self.node.is_some(),
                "give `node` or `all_nodes`, not both",
            ),
            (
                self.validate_certs.is_some() && !url,
                "`validate_certs` is only for a `url`",
            ),
            (
                self.verify && !(url && checksum),
                "`verify` needs a `url` and a `checksum`",
            ),
        ])?;
        self.checksum.as_deref().map(Checksum::parse).transpose()?;
        let (download, (_, content)) = (self.download()?, self.name()?);
        let packed = download.is_some_and(|download| download.is_compressed());
        refuse_if([
            (
                packed && content == Content::Import,
                "PVE unpacks a compressed download only as `iso` content: give a `filename` that ends in .img",
            ),
            (
                packed && content == Content::Iso && self.verify,
                "`verify` cannot hold an unpacked file against the checksum of the compressed one",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let (pve, (name, content)) = (observer.pve()?, self.name()?);
        self.download()?
            .inspect(|download| download.hide_secrets(observer));
        if content == Content::Import && self.state == Presence::Present {
            check_version(&pve, &name).await?;
        }
        let storages = self.storages(observer, &pve, content.word()).await?;
        let nodes = storages
            .found
            .iter()
            .map(|storage| storage.node.to_string())
            .collect::<Vec<_>>();
        let mut report = Report::new()
            .with("nodes", nodes)
            .warn_all(storages.warnings(&name));
        for storage_content in storages
            .found
            .into_iter()
            .map(|storage| StorageContent { storage, content })
        {
            let size = storage_content.size(&pve, &name).await?;
            report = report
                .with("volid", storage_content.volid(&name))
                .with("size", size);
            let mut warnings = Vec::new();
            let source = self
                .src
                .as_deref()
                .map(|src| LocalFile::find(observer, src))
                .transpose()?;
            let stored = Stored {
                task: self,
                pve: &pve,
                storage_content: &storage_content,
                name: &name,
                source,
            };
            let work = self.work(observer, &stored, size, &mut warnings).await?;
            let written_key = stored.written_key();
            report = report.warn_all(warnings);
            let Some(work) = work else { continue };
            let fetched = match &work {
                Work::Download(download, _) => Some((download, &name)),
                Work::DownloadSpare(download, spare) => Some((download, spare)),
                _ => None,
            };
            if let Some((download, file)) = fetched {
                download.check_version(&pve, &storage_content).await?;
                if let Some(wait) = under_way(&pve, &storage_content, file).await? {
                    return Err(wait.into());
                }
            }
            return Ok(Observed {
                name,
                report,
                next: Some(Next {
                    storage_content,
                    size,
                    work,
                    written_key,
                }),
            });
        }
        Ok(Observed {
            name,
            report,
            next: None,
        })
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let Observed { name, report, next } = observed;
        let Some(Next {
            storage_content,
            size,
            work,
            written_key,
        }) = next
        else {
            return Ok(report.into());
        };
        let bytes = |size| format!("{size} bytes");
        let diff = |after| Diff::value(storage_content.title(&name), size.map(bytes), after);
        let change = Change::new(report);
        let checksum = self.checksum.as_deref().map(Checksum::parse).transpose()?;
        let fields = Checksum::fields(checksum.as_ref());
        let upload = |file: LocalFile, name: &str| {
            storage_content.upload(name, file.path.into(), file.size, &fields)
        };
        let in_place = |step: Step, spare: Option<String>| {
            let help = spare.map(|spare| {
                    format!("the old file may be gone, and the new one is there as {spare}; a rerun finishes")
                });
            let step = step.shared_as(written_key);
            if help.is_some() {
                step.explain(move |_| help.clone())
            } else {
                step
            }
        };
        let change = match work {
            Work::Upload(file, spare) => {
                let after = format!("{} from {}", bytes(file.size), file.path.display());
                change
                    .step(in_place(upload(file, &name), spare))
                    .diff(diff(Some(after)))
            }
            Work::Download(download, spare) => change
                .step(in_place(
                    download.step("download", &storage_content, &name),
                    spare,
                ))
                .diff(diff(Some(format!("from {}", download.shown())))),
            Work::UploadSpare(file, spare) => change.step(
                upload(file, &spare)
                    .exclusive(storage_content.title(&name))
                    .bookkeeping(),
            ),
            // Where the file is never replaced, the answer can only fail the task. Otherwise it decides what is
            // written.
            Work::Verify(step) if self.never_replaces() => change.step(*step),
            Work::Verify(step) => change.step(*step).unforeseeable(),
            Work::DownloadSpare(download, spare) => change.step(
                download
                    .step("download", &storage_content, &spare)
                    .exclusive(storage_content.title(&name))
                    .bookkeeping(),
            ),
            Work::RemoveSpare(spare) => change.step(
                storage_content
                    .remove(&spare)
                    .wait_before_resending()
                    .bookkeeping(),
            ),
            // A late copy would remove the file that takes this one's place.
            Work::MakeRoom | Work::Remove => change
                .step(storage_content.remove(&name).wait_before_resending())
                .diff(diff(None).impact(Impact::Destroys)),
        };
        Ok(change.into())
    }
}
