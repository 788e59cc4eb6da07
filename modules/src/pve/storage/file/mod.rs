//! `storage_file`

mod compare;
mod upload;
mod work;

use pvbook_cluster::volume::{Volume, scope_of};
use pvbook_converge::{
    AtArgument, Change, Copies, Diff, Error, Impact, KnownArgs, Module, Observer, Plan, Pve,
    Report, Result, Scope, Spec, Step,
};
use pvbook_pve::Version;
use schemars::JsonSchema;
use serde::Deserialize;

use super::download::{Checksum, Download, under_way};
use crate::arguments::{Presence, refuse_arguments};

use crate::pve::guest::common::AUTO;
use crate::pve::storage_content::{Content, StorageContent, size_text, size_value, stored_name};
use compare::Stored;
use upload::LocalFile;
use work::Work;

pub(super) static SPEC: Spec = Spec::pve::<StorageFile>("storage_file")
    .may_change(may_change)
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

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = Vec::new();
    for content in Content::ALL.map(Content::word) {
        scopes.push(match (args.text("storage"), args.text("filename")) {
            (Some(storage), Some(name)) => scope_of(&format!("{storage}:{content}/{name}")),
            (Some(storage), None) => Scope::files(content).child(&storage),
            (None, _) => Scope::files(content),
        });
    }
    scopes
}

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
    held: Option<Volume>,
    work: Work,
    /// Under this key the task's other hosts learn that the file has been put in place.
    written_key: String,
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
        let (argument, name) = if let Some(filename) = &self.filename {
            ("filename", filename.clone())
        } else if let Some(src) = &self.src {
            ("src", stored_name(src.rsplit('/').next().unwrap_or(src)))
        } else if let Some(download) = self.download()? {
            ("url", download.file_name())
        } else {
            return Err(Error::invalid(
                "storage_file needs `src`, `url` or `filename`",
            ));
        };
        // PVE keeps other characters in a file that was put there by hand, so such a one can be removed.
        let kept = if self.state == Presence::Absent {
            !name.contains('/')
        } else {
            stored_name(&name) == name
        };
        if !kept || name.starts_with('.') {
            return Err(
                Error::invalid(format!("PVE would not keep the file name {name:?}"))
                    .help("give a `filename` of letters, digits, `_`, `-` and inner dots")
                    .at(argument),
            );
        }
        let possible = match self.content_type {
            Some(content) => vec![content],
            None => Content::ALL.to_vec(),
        };
        let mut endings = Vec::new();
        for content in possible {
            if content.takes(&name) {
                return Ok((name, content));
            }
            endings.extend_from_slice(content.endings());
        }
        let help = format!(
            "give a `filename` that ends in one of {}",
            endings.join(", ")
        );
        Err(
            Error::invalid(format!("PVE does not take a file named {name:?}"))
                .help(help)
                .at(argument),
        )
    }

    /// The task's `node`, or else the host's `pve_node`, or else the node that the host itself is.
    async fn node(&self, observer: &Observer, pve: &Pve<'_>) -> Result<Option<String>> {
        let variable = observer.var("pve_node")?;
        if let Some(node) = self
            .node
            .clone()
            .or(variable.as_ref().and_then(pvbook_pve::text))
        {
            return Ok(Some(node));
        }
        for node in pve.nodes().await? {
            if Some(node.name.as_str()) == observer.host() {
                return Ok(Some(node.name.to_string()));
            }
        }
        Ok(None)
    }

    async fn storages(&self, observer: &Observer, pve: &Pve<'_>, content: &str) -> Result<Copies> {
        let node = self.node(observer, pve).await?;
        if let Some(node) = &node
            && !self.all_nodes
            && node != AUTO
        {
            let node = pve.node(node).await.at("node")?;
            let storage = pve.storage(&node.name, &self.storage, Some(content)).await;
            return Ok(storage.at("storage")?.into());
        }
        let all = pve
            .storage_copies(&self.storage, content)
            .await
            .at("storage")?;
        if all.found.len() > 1 && node.is_none() && !self.all_nodes {
            return Err(Error::invalid(format!(
                "storage `{}` is not shared, and the task does not say which node's is meant",
                self.storage
            ))
            .help("give `node`, set the host's `pve_node`, or set `all_nodes: true`")
            .at("storage"));
        }
        Ok(all)
    }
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
        let has_src = self.src.is_some();
        let has_url = self.url.is_some();
        let has_checksum = self.checksum.is_some();
        let is_absent = self.state == Presence::Absent;
        let rules = [
            (
                !is_absent && has_src == has_url,
                "src",
                "storage_file takes exactly one of `src` and `url`",
            ),
            (
                is_absent && (has_src || has_url || has_checksum),
                "state",
                "`state: absent` goes by `filename` alone",
            ),
            (
                self.all_nodes && self.node.is_some(),
                "node",
                "give `node` or `all_nodes`, not both",
            ),
            (
                self.validate_certs.is_some() && !has_url,
                "validate_certs",
                "`validate_certs` is only for a `url`",
            ),
            (
                self.verify && !(has_url && has_checksum),
                "verify",
                "`verify` needs a `url` and a `checksum`",
            ),
        ];
        refuse_arguments(rules)?;
        if let Some(checksum) = &self.checksum {
            Checksum::parse(checksum)?;
        }
        let (_, content) = self.name()?;
        if !self
            .download()?
            .is_some_and(|download| download.is_compressed())
        {
            return Ok(());
        }
        if content == Content::Import {
            let why = "PVE unpacks a compressed download only as `iso` content: give a `filename` that ends in .img";
            return Err(Error::invalid(why).at("url"));
        }
        if content == Content::Iso && self.verify {
            let why =
                "`verify` cannot hold an unpacked file against the checksum of the compressed one";
            return Err(Error::invalid(why).at("verify"));
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let (name, content) = self.name()?;
        if let Some(download) = self.download()? {
            download.hide_secrets(observer);
        }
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
        for storage in storages.found {
            let storage_content = StorageContent { storage, content };
            let held = storage_content.find(&pve, &name).await?;
            report = report
                .with("volid", storage_content.volid(&name))
                .with("size", held.as_ref().map(size_value));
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
            let work = self
                .work(observer, &stored, held.as_ref(), &mut warnings)
                .await?;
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
                    held,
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
            held,
            work,
            written_key,
        }) = next
        else {
            return Ok(report.into());
        };
        let before = held.as_ref().map(size_text);
        let diff = |after| Diff::value(storage_content.title(&name), before, after);
        let change = Change::new(report);
        let checksum = self.checksum.as_deref().map(Checksum::parse).transpose()?;
        let upload = |file: LocalFile, name: &str| {
            let volume = Volume {
                size: Some(file.size),
                checksum: checksum.as_ref().map(Checksum::to_string),
                uploaded_from: Some(file.path.clone()),
                ..Volume::default()
            };
            storage_content.upload(name, file.path.into(), volume)
        };
        let in_place = |step: Step, spare: Option<String>| {
            let step = step.shared_as(written_key);
            let Some(spare) = spare else { return step };
            let help = format!(
                "the old file may be gone, and the new one is there as {spare}; a rerun finishes"
            );
            step.explain(move |_| Some(help.clone()))
        };
        let change = match work {
            Work::Upload(file, spare) => {
                let after = format!("{} bytes from {}", file.size, file.path.display());
                change
                    .step(in_place(upload(file, &name), spare))
                    .diff(diff(Some(after)))
            }
            Work::Download(download, spare) => change
                .step(in_place(
                    download.step("download", &storage_content, &name, None),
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
                    .step("download", &storage_content, &spare, None)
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
