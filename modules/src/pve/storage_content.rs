//! The files of one content type on one storage, as one node sees them.

use pvbook_cluster::volume::{Volume, Volumes};
use pvbook_converge::{Effect, Json, Pve, Result, Step, Storage, UNKNOWN};
use pvbook_pve::{NodeName, Request, Source, segment};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Content {
    Iso,
    Vztmpl,
    Import,
}

impl Content {
    pub const ALL: [Self; 3] = [Self::Iso, Self::Vztmpl, Self::Import];

    pub fn word(self) -> &'static str {
        match self {
            Self::Iso => "iso",
            Self::Vztmpl => "vztmpl",
            Self::Import => "import",
        }
    }

    /// Where a file storage keeps it, unless the storage's `content-dirs` says otherwise.
    pub fn directory(self) -> &'static str {
        match self {
            Self::Iso => "template/iso",
            Self::Vztmpl => "template/cache",
            Self::Import => "import",
        }
    }

    /// The endings that some version of PVE takes.
    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Iso => &[".iso", ".img"],
            Self::Vztmpl => &[".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2", ".tar"],
            Self::Import => &[".qcow2", ".raw", ".vmdk", ".ova"],
        }
    }

    pub fn takes(self, name: &str) -> bool {
        self.endings()
            .iter()
            .any(|ending| name.to_ascii_lowercase().ends_with(ending))
    }
}

/// A file name as PVE will store it.
pub(crate) fn stored_name(name: &str) -> String {
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c),
        "_",
    )
}

/// The node's storages that take `content`: the shared ones, then `local`, then the others.
pub(crate) async fn best_first(
    pve: &Pve<'_>,
    node: &NodeName,
    content: &str,
) -> Result<Vec<Storage>> {
    let mut fitting = pve.storages(node).await?;
    fitting.retain(|storage| storage.content.iter().any(|held| held == content));
    fitting.sort_by_key(|storage| (!storage.shared, storage.id != "local", storage.id.clone()));
    Ok(fitting)
}

#[derive(Debug, Clone)]
pub(crate) struct StorageContent {
    pub storage: Storage,
    pub content: Content,
}

impl StorageContent {
    pub async fn open(pve: &Pve<'_>, node: &NodeName, id: &str, content: Content) -> Result<Self> {
        Ok(Self {
            storage: pve.storage(node, id, Some(content.word())).await?,
            content,
        })
    }

    /// The storage `id`; without one, a storage of the node that takes `content`, a shared one if there is one.
    pub async fn choose(
        pve: &Pve<'_>,
        node: &NodeName,
        id: Option<&str>,
        content: Content,
    ) -> Result<Self> {
        let fitting = best_first(pve, node, content.word()).await?;
        let best = fitting.first();
        // With none, the error for `local` gives the command that enables the content type there.
        Self::open(
            pve,
            node,
            id.or(best.map(|storage| storage.id.as_str()))
                .unwrap_or("local"),
            content,
        )
        .await
    }

    pub fn volid(&self, name: &str) -> String {
        format!("{}:{}/{name}", self.storage.id, self.content.word())
    }

    /// Names the physical file.
    pub fn title(&self, name: &str) -> String {
        file_title(&self.storage, &self.volid(name))
    }

    /// The node whose guests alone can use its files, unless the storage is shared.
    pub fn sole_node(&self) -> Option<&NodeName> {
        if self.storage.shared {
            None
        } else {
            Some(&self.storage.node)
        }
    }

    pub fn path(&self, tail: &str) -> String {
        api_path(&self.storage, tail)
    }

    pub fn files(&self) -> Volumes<'_> {
        Volumes::files(&self.storage, self.content.word())
    }

    /// The names of those of its `files` that are known to be there.
    pub async fn names(&self, pve: &Pve<'_>, files: Volumes<'_>) -> Result<Vec<String>> {
        let prefix = self.volid("");
        let mut names = Vec::new();
        for volume in pve.read(files).await?.known() {
            if let Some(name) = volume.volid.strip_prefix(&prefix) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    pub async fn find(&self, pve: &Pve<'_>, name: &str) -> Result<Option<Volume>> {
        let lookup = pve.volume(&self.storage.node, &self.volid(name)).await?;
        Ok(lookup.found())
    }

    /// A request that writes the file `name`. `file` holds what is known of it beforehand.
    pub fn write(&self, verb: &str, name: &str, request: Request, mut file: Volume) -> Step {
        file.volid = self.volid(name);
        let effect = Effect::write_file(&self.storage, file);
        Step::api(self.label(verb, name), request, effect)
            .exclusive(self.title(name))
            .requires(self.storage.acl(), "Datastore.AllocateTemplate")
    }

    pub fn label(&self, verb: &str, name: &str) -> String {
        format!("{verb} {}", self.title(name))
    }

    /// PVE overwrites a file of that name, once it has checked the upload against the `file`'s checksum.
    pub fn upload(&self, name: &str, source: Source, file: Volume) -> Step {
        let mut request = Request::post(self.path("/upload")).param("content", self.content.word());
        if let Some((algorithm, digits)) =
            file.checksum.as_ref().and_then(|sum| sum.split_once(':'))
        {
            request = request
                .param("checksum-algorithm", algorithm)
                .param("checksum", digits);
        }
        self.write("upload", name, request.upload(source, name), file)
    }

    pub fn remove(&self, name: &str) -> Step {
        remove_file(&self.storage, &self.volid(name))
    }
}

fn api_path(storage: &Storage, tail: &str) -> String {
    format!("/nodes/{}/storage/{}{tail}", storage.node, storage.id)
}

/// Names the physical file: its id, and its node unless the storage is shared.
pub(crate) fn file_title(storage: &Storage, volid: &str) -> String {
    if storage.shared {
        volid.to_owned()
    } else {
        format!("{volid} on {}", storage.node)
    }
}

pub(crate) fn remove_file(storage: &Storage, volid: &str) -> Step {
    let request = Request::delete(api_path(storage, &format!("/content/{}", segment(volid))));
    let title = file_title(storage, volid);
    let effect = Effect::remove_volume(storage, volid);
    Step::api(format!("remove {title}"), request, effect)
        .exclusive(title)
        .requires(storage.acl(), "Datastore.Allocate")
}

/// A file's size for a task's result.
pub(crate) fn size_value(file: &Volume) -> Json {
    match file.size {
        Some(bytes) => bytes.into(),
        None => UNKNOWN.into(),
    }
}

/// A file's size for a diff.
pub(crate) fn size_text(file: &Volume) -> String {
    match file.size {
        Some(bytes) => format!("{bytes} bytes"),
        None => format!("{UNKNOWN} bytes"),
    }
}
