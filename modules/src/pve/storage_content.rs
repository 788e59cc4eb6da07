//! The files of one content type on one storage, as one node sees them.

use indexmap::IndexMap;
use pvbook_converge::{Error, Json, Pve, Result, Step, Storage, closest};
use pvbook_pve::{NodeName, Request, Source, number, segment, text};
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
        let mut fitting = pve.storages(node).await?;
        fitting.retain(|storage| storage.content.iter().any(|held| held == content.word()));
        let best = fitting
            .iter()
            .min_by_key(|storage| (!storage.shared, storage.id != "local", &storage.id));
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
        match self.storage.shared {
            true => self.volid(name),
            false => format!("{} on {}", self.volid(name), self.storage.node),
        }
    }

    /// The node whose guests alone can use its files, unless the storage is shared.
    pub fn sole_node(&self) -> Option<&NodeName> {
        (!self.storage.shared).then_some(&self.storage.node)
    }

    pub fn path(&self, tail: &str) -> String {
        format!(
            "/nodes/{}/storage/{}{tail}",
            self.storage.node, self.storage.id
        )
    }

    /// Each file's name and size, as they really are: the forecast does not reach this.
    pub async fn listing(&self, pve: &Pve<'_>) -> Result<IndexMap<String, u64>> {
        let reply = pve
            .shared_now(&self.path("/content"), &[("content", self.content.word())])
            .await?;
        let entries = reply.as_array().ok_or_else(|| {
            Error::odd_reply(
                format!("PVE's list of files on {} is not a list", self.storage.id),
                &reply,
            )
        })?;
        let prefix = self.volid("");
        let file = |entry: &Json| {
            let name = entry
                .get("volid")
                .and_then(text)?
                .strip_prefix(&prefix)?
                .to_owned();
            Some((name, entry.get("size").and_then(number).unwrap_or_default()))
        };
        Ok(entries.iter().filter_map(file).collect())
    }

    /// The size of a file, if it is there or would be by now.
    pub async fn size(&self, pve: &Pve<'_>, name: &str) -> Result<Option<u64>> {
        match pve.fact(&self.title(name)) {
            Some(foreseen) => Ok(foreseen.as_u64()),
            None => Ok(self.listing(pve).await?.get(name).copied()),
        }
    }

    pub async fn must_hold(&self, pve: &Pve<'_>, name: &str) -> Result<()> {
        if self.size(pve, name).await?.is_some() {
            return Ok(());
        }
        let (Storage { id, node, .. }, held) = (&self.storage, self.listing(pve).await?);
        let help = match closest(name, held.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`storage_file` puts one there".to_owned(),
        };
        Err(Error::setup(format!(
            "there is no `{name}` in storage {id} on node {node}"
        ))
        .help(help))
    }

    /// A write after which the file has this size, or is gone.
    pub fn step(&self, verb: &str, name: &str, request: Request, size: Option<u64>) -> Step {
        let title = self.title(name);
        Step::api_without_effect(self.label(verb, name), request)
            .exclusive(&title)
            .predicts_fact(title, size)
    }

    pub fn label(&self, verb: &str, name: &str) -> String {
        format!("{verb} {}", self.title(name))
    }

    /// `fields` are the checksum's. PVE overwrites a file of that name.
    pub fn upload(&self, name: &str, source: Source, size: u64, fields: &[(&str, String)]) -> Step {
        let request = Request::post(self.path("/upload")).param("content", self.content.word());
        let request = fields
            .iter()
            .fold(request, |request, (key, value)| request.param(*key, value));
        self.step("upload", name, request.upload(source, name), Some(size))
            .requires(self.storage.acl(), "Datastore.AllocateTemplate")
    }

    pub fn remove(&self, name: &str) -> Step {
        let request =
            Request::delete(self.path(&format!("/content/{}", segment(&self.volid(name)))));
        self.step("remove", name, request, None)
            .requires(self.storage.acl(), "Datastore.Allocate")
    }
}
