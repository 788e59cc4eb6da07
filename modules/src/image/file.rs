//! `storage_file`

use std::path::PathBuf;

use pvbook_converge::{Change, Copies, Diff, Error, Impact, Look, Module, Plan, Pve, Report, Result, Spec};
use pvbook_pve::Version;
use schemars::JsonSchema;
use serde::Deserialize;

use super::download::{Checksum, Download, under_way};
use super::shelf::{Content, Shelf, stored_name};
use crate::arguments::{Presence, refuse_if};
use crate::guest::{AUTO, Ready};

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
/// An upload is streamed from the control machine; a URL is fetched by the node. PVE lists only a file's name and
/// size, so a file that is there counts as right if it has the size of `src`, and always for a `url`. `verify` and
/// `force` go further.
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
    /// `ALGORITHM:HEX`. PVE checks what it receives against this before it puts the file in place.
    pub checksum: Option<String>,
    /// Have the node hold a file that is already there against the `checksum` of the `url`, and fail if it differs.
    #[serde(default)]
    pub verify: bool,
    /// Whether the node checks the certificate of `url`. By default it does.
    pub validate_certs: Option<bool>,
    /// `true` replaces a file that is there on every run, and `false` never does.
    pub force: Option<bool>,
    /// Whether the file should be there.
    #[serde(default)]
    pub state: Presence,
}

pub(crate) struct Seen {
    name: String,
    report: Report,
    /// The first copy that needs work, with the size that it has.
    next: Option<(Shelf, Option<u64>, Work)>,
}

enum Work {
    Upload(PathBuf, u64),
    Download(Download),
    Verify(Download),
    Remove,
}

impl StorageFile {
    fn download(&self) -> Result<Option<Download>> {
        let parse = |url| Download::parse(url, self.checksum.as_deref(), self.validate_certs);
        self.url.as_deref().map(parse).transpose()
    }

    fn name(&self) -> Result<(String, Content)> {
        let of_src = self.src.as_deref().and_then(|src| src.rsplit('/').next()).map(stored_name);
        let name = self.filename.clone().or(of_src).or(self.download()?.as_ref().map(Download::file_name));
        let name = name.ok_or_else(|| Error::invalid("storage_file needs `src`, `url` or `filename`"))?;
        // PVE keeps other characters in a file that was put there by hand, so such a one can be removed.
        let kept =
            if self.state == Presence::Absent { !name.contains('/') } else { stored_name(&name) == name };
        if !kept || name.starts_with('.') {
            return Err(Error::invalid(format!("PVE would not keep the file name {name:?}"))
                .help("give a `filename` of letters, digits, `_`, `-` and inner dots"));
        }
        let possible = self.content_type.as_ref().map_or(&Content::ALL[..], std::slice::from_ref);
        let content = possible.iter().find(|content| content.takes(&name)).ok_or_else(|| {
            let endings = possible.iter().flat_map(|content| content.endings()).copied().collect::<Vec<_>>();
            Error::invalid(format!("PVE does not take a file named {name:?}"))
                .help(format!("give a `filename` that ends in one of {}", endings.join(", ")))
        })?;
        Ok((name, *content))
    }

    async fn storages(&self, look: &Look, pve: &Pve<'_>, content: &str) -> Result<Copies> {
        let own = look.var("pve_node")?.as_ref().and_then(pvbook_pve::text);
        let itself = pve.nodes().await?.into_iter().find(|node| Some(node.name.as_str()) == look.host());
        let node = self.node.clone().or(own).or(itself.map(|node| node.name.to_string()));
        if let Some(node) = node.as_deref().filter(|node| !self.all_nodes && *node != AUTO) {
            return Ok(pve.storage(&pve.node(node).await?.name, &self.storage, Some(content)).await?.into());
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

    fn local_file(&self, look: &Look) -> Result<Option<(PathBuf, u64)>> {
        let Some(src) = &self.src else { return Ok(None) };
        let path = look.find_file("files", src)?;
        match std::fs::metadata(&path) {
            Ok(file) if file.is_file() && file.len() > 0 => Ok(Some((path, file.len()))),
            Ok(_) => Err(Error::failed(format!("{} is empty, or not a regular file", path.display()))),
            Err(error) => Err(Error::failed(format!("cannot read {}: {error}", path.display()))),
        }
    }

    fn work(&self, look: &Look, shelf: &Shelf, name: &str, size: Option<u64>) -> Result<Option<Work>> {
        let done = |verb| look.done(&shelf.label(verb, name)).is_some();
        if size.is_none() {
            look.pin(&shelf.title(name), || Ok(true.into()))?;
        }
        // A file that has appeared during this task is as new as `force` could make it.
        let fresh = look.pinned(&shelf.title(name)).is_some() || done("upload");
        let forced = self.force == Some(true) && !fresh;
        Ok(match (self.local_file(look)?, self.download()?, size) {
            (Some((path, own)), _, size) => {
                let differs = size.is_none_or(|size| size != own && self.force != Some(false));
                (differs || forced).then_some(Work::Upload(path, own))
            }
            (_, Some(download), None) => Some(Work::Download(download)),
            // PVE downloads over nothing.
            (_, Some(_), Some(_)) if forced => Some(Work::Remove),
            (_, Some(download), Some(_)) => {
                (self.verify && !fresh && !done("verify")).then_some(Work::Verify(download))
            }
            (None, None, size) => size.map(|_| Work::Remove),
        })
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
    type Seen = Ready<Seen>;

    fn check(&self) -> Result<()> {
        let (src, url, absent) = (self.src.is_some(), self.url.is_some(), self.state == Presence::Absent);
        let (checksum, force) = (self.checksum.is_some(), self.force.is_some());
        refuse_if([
            (!absent && src == url, "storage_file takes exactly one of `src` and `url`"),
            (absent && (src || url || checksum || force), "`state: absent` goes by `filename` alone"),
            (self.all_nodes && self.node.is_some(), "give `node` or `all_nodes`, not both"),
            (self.validate_certs.is_some() && !url, "`validate_certs` is only for a `url`"),
            (self.verify && !(url && checksum), "`verify` needs a `url` and a `checksum`"),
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

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let (pve, (name, content)) = (look.pve()?, self.name()?);
        self.download()?.inspect(|download| download.hide_secrets(look));
        if content == Content::Import && self.state == Presence::Present {
            check_version(&pve, &name).await?;
        }
        let storages = self.storages(look, &pve, content.word()).await?;
        let nodes = storages.found.iter().map(|storage| storage.node.to_string()).collect::<Vec<_>>();
        let mut report = Report::new().with("nodes", nodes).warn_all(storages.warnings(&name));
        for shelf in storages.found.into_iter().map(|storage| Shelf { storage, content }) {
            let size = shelf.size(&pve, &name).await?;
            report = report.with("volid", shelf.volid(&name)).with("size", size);
            let Some(work) = self.work(look, &shelf, &name, size)? else { continue };
            // Also before the removal that makes room for it.
            if let Some(download) = self.download()? {
                download.check_version(&pve, &shelf).await?;
            }
            if matches!(work, Work::Download(_))
                && let Some(wait) = under_way(&pve, &shelf, &name).await?
            {
                return Ok(Ready::After(wait));
            }
            return Ok(Ready::Now(Seen { name, report, next: Some((shelf, size, work)) }));
        }
        Ok(Ready::Now(Seen { name, report, next: None }))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|Seen { name, report, next }| {
            let Some((shelf, size, work)) = next else { return Ok(report.into()) };
            let bytes = |size| format!("{size} bytes");
            let diff = |after| Diff::value(shelf.title(&name), size.map(bytes), after);
            let change = Change::new(report);
            let change = match work {
                Work::Upload(path, own) => {
                    let checksum = self.checksum.as_deref().map(Checksum::parse).transpose()?;
                    let after = format!("{} from {}", bytes(own), path.display());
                    let fields = Checksum::fields(checksum.as_ref());
                    change.step(shelf.upload(&name, path.into(), own, &fields)).diff(diff(Some(after)))
                }
                Work::Download(download) => change
                    .step(download.step("download", &shelf, &name))
                    .diff(diff(Some(format!("from {}", download.shown())))),
                Work::Verify(download) => {
                    let help = |text: &str| {
                        text.contains("checksum mismatch").then(|| "`force: true` replaces the file".into())
                    };
                    change.step(download.step("verify", &shelf, &name).explain(help).bookkeeping())
                }
                // A late copy would remove the file that takes this one's place.
                Work::Remove => {
                    change.step(shelf.remove(&name).patient()).diff(diff(None).impact(Impact::Destroys))
                }
            };
            Ok(change.into())
        })
    }
}
