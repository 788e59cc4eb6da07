//! Choosing between snippets and an ISO, and which snippets to write where.
//!
//! A VM keeps the way that it has, as a change would give it a new instance-id and so make it redo its first boot.
//! Otherwise snippets come first: only root on a node can read them, and PVE keeps the rest of the data up to date.

use pvbook_cluster::volume::Snippet;
use pvbook_converge::{AtArgument, Error, ErrorKind, Guest, Map, Observer, Pve, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::instance;
use crate::pve::guest::cloud_init::{inputs, isos, own_snippets, snippets};
use crate::pve::guest::common::Description;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::Settings;
use crate::pve::storage_content::{Content, StorageContent, best_first};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Way {
    Snippet,
    Iso,
}

/// The text of each part of the data that a task gives, under its name in `cicustom`. An empty one is to be removed.
pub(super) type Parts = Vec<(&'static str, String)>;

/// What a task asks for.
pub(super) struct Wishes<'a> {
    pub parts: Parts,
    pub way: Option<Way>,
    pub storage: Option<&'a str>,
    pub wants_ha: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Delivery {
    /// `None` if the task has no data for the VM.
    pub way: Option<Way>,
    /// The storage of the ISO, or of the `uploads`.
    pub storage: Option<String>,
    /// The instance-id for the ISO, if not its default.
    pub instance_id: Option<String>,
    /// The VM's own snippets, each with its part of `cicustom` and its content.
    pub uploads: Vec<(String, String)>,
    /// The parts to take out of `cicustom`.
    removals: Vec<String>,
}

/// The storage for the VM's snippets, or why pvbook can write to none.
async fn snippet_storage(pve: &Pve<'_>, vm: &Guest, wanted: Option<&str>) -> Result<String> {
    let fitting = best_first(pve, &vm.node, "snippets").await?;
    let best = fitting.first().map(|storage| storage.id.as_str());
    // With none, the error for `local` gives the command that enables the content type there.
    let id = wanted.or(best).unwrap_or("local");
    let storage = pve
        .storage(&vm.node, id, Some("snippets"))
        .await
        .at("storage")?;
    let filename = own_snippets::filename(vm.vmid, "vendor");
    pve.read(Snippet {
        storage: &storage,
        filename: &filename,
        head: 0,
        is_optional: true,
    })
    .await?;
    let path = pve.snippet_path(&storage, &filename).await?;
    pve.check_may_write_node_file(&vm.node, &path).await?;
    Ok(storage.id)
}

/// The storage for the VM's ISO. Of those that take ISOs, one that the login may upload to comes first.
async fn iso_storage(pve: &Pve<'_>, vm: &Guest, wishes: &Wishes<'_>) -> Result<String> {
    let attached = isos::attached(vm)?;
    let in_use = attached.as_ref().and_then(Drive::storage);
    let mut id = wishes.storage.or(in_use).map(str::to_owned);
    if id.is_none() {
        for storage in best_first(pve, &vm.node, Content::Iso.word()).await? {
            if pve
                .may(&storage.acl(), "Datastore.AllocateTemplate")
                .await?
            {
                id = Some(storage.id);
                break;
            }
        }
    }
    let chosen = StorageContent::choose(pve, &vm.node, id.as_deref(), Content::Iso).await;
    let chosen = chosen.at("storage")?;
    if wishes.wants_ha {
        isos::check_for_ha(vm, &chosen.storage)?;
    }
    Ok(chosen.storage.id)
}

/// The way and the storage for a VM that has neither snippets nor an ISO.
async fn choose(pve: &Pve<'_>, vm: &Guest, wishes: &Wishes<'_>) -> Result<(Way, String)> {
    let no_snippets = match snippet_storage(pve, vm, wishes.storage).await {
        Ok(storage) => return Ok((Way::Snippet, storage)),
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::Interrupted | ErrorKind::Undetermined
            ) =>
        {
            return Err(error);
        }
        // That PVE did not answer says nothing about what the login can do.
        Err(error) if error.pve().is_some() && !error.is_forbidden() => return Err(error),
        Err(error) => error,
    };
    let no_iso = match iso_storage(pve, vm, wishes).await {
        Ok(storage) => {
            let privilege = ["Datastore.AllocateTemplate".to_owned()];
            match pve.lacks(&format!("/storage/{storage}"), &privilege).await {
                None => return Ok((Way::Iso, storage)),
                Some(error) => error,
            }
        }
        Err(error) if error.kind() == ErrorKind::Setup => error,
        Err(error) => return Err(error),
    };
    Err(no_iso.context(format_args!(
        "pvbook can write no snippet for {vm} ({}), and no ISO",
        no_snippets.message()
    )))
}

/// Whether the VM's snippet for `part` can stay as it is: a file of the user's that has this content, or one that
/// cannot be read for want of SSH and is on record as having it.
async fn can_stay(pve: &Pve<'_>, vm: &Guest, part: &str, content: &str) -> Result<bool> {
    let Some(volid) = inputs::snippet(vm, part) else {
        return Ok(false);
    };
    let Some(snippet) = snippets::find(pve, vm, &volid).await? else {
        return Ok(false);
    };
    if let Some(present) = &snippet.content {
        return Ok(own_snippets::owner(&volid).is_none() && present == content.as_bytes());
    }
    let description = Description::of(vm)?;
    let recorded = description.field(&inputs::field(part)).unwrap_or_default();
    Ok(
        inputs::has_content(recorded, content.as_bytes()) == Some(true)
            && inputs::same(recorded, &snippet.fingerprint),
    )
}

impl Delivery {
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        vm: &Guest,
        wishes: &Wishes<'_>,
    ) -> Result<Self> {
        let has_data = wishes.parts.iter().any(|(_, text)| !text.is_empty());
        let (way, storage) = match (isos::attached(vm)?, wishes.way) {
            (Some(iso), Some(Way::Snippet)) => {
                let slot = &iso.slot;
                let problem = format!("{vm} gets its cloud-init data from the ISO at {slot}");
                let help =
                    format!("to change to snippets, first run `vm_config: {{ delete: {slot} }}`");
                return Err(Error::setup(problem).help(help).at("cloud_init"));
            }
            // A new ISO would lack the data that this task does not give.
            (Some(_), _) if wishes.parts.is_empty() && !isos::is_inherited(vm) => {
                return Ok(Self::default());
            }
            (Some(_), _) | (None, Some(Way::Iso)) => {
                (Way::Iso, iso_storage(pve, vm, wishes).await?)
            }
            (None, None) if has_data && vm.get("cicustom").is_none() => {
                choose(pve, vm, wishes).await?
            }
            (None, _) => return Self::of_snippets(observer, pve, vm, wishes, None).await,
        };
        if way == Way::Snippet {
            return Self::of_snippets(observer, pve, vm, wishes, Some(storage)).await;
        }
        Ok(Self {
            way: Some(Way::Iso),
            storage: Some(storage),
            instance_id: instance::id_for_iso(observer, pve, vm, &wishes.parts).await?,
            ..Self::default()
        })
    }

    async fn of_snippets(
        observer: &Observer,
        pve: &Pve<'_>,
        vm: &Guest,
        wishes: &Wishes<'_>,
        chosen: Option<String>,
    ) -> Result<Self> {
        let mut parts = wishes.parts.clone();
        if let Some(id) = instance::id_for_snippets(observer, pve, vm, &parts).await? {
            // It goes first, so that a rerun still sees why it is needed if this run is killed in between.
            parts.insert(0, ("meta", format!("instance-id: {id}\n")));
        }
        let mut delivery = Self::default();
        for (part, content) in parts {
            if content.is_empty() {
                delivery.removals.push(part.to_owned());
                continue;
            }
            delivery.way = Some(Way::Snippet);
            let is_on = |storage: &str| {
                inputs::snippet(vm, part)
                    .is_some_and(|volid| volid.starts_with(&format!("{storage}:")))
            };
            if !(wishes.storage.is_none_or(is_on) && can_stay(pve, vm, part, &content).await?) {
                delivery.uploads.push((part.to_owned(), content));
            }
        }
        if !delivery.uploads.is_empty() {
            let in_use = own_snippets::in_use(vm).into_iter().next();
            delivery.storage = Some(match (chosen, wishes.storage, in_use) {
                (Some(storage), ..) | (None, None, Some(storage)) => storage,
                (None, Some(storage), Some(_)) => storage.to_owned(),
                (None, wanted, None) => snippet_storage(pve, vm, wanted).await?,
            });
        }
        Ok(delivery)
    }

    /// The settings that have the VM use its snippets.
    pub fn cicustom(&self, vm: &Guest) -> Result<Settings> {
        let mut snippets = Map::new();
        if let Some(storage) = &self.storage {
            for (part, _) in &self.uploads {
                let volid = own_snippets::volid(storage, vm.vmid, part);
                snippets.insert(part.clone(), volid.into());
            }
        }
        let removals = self.removals.iter().map(|part| format!("cicustom.{part}"));
        Settings::parse(Map::from_iter([
            ("cicustom".to_owned(), snippets.into()),
            ("delete".to_owned(), removals.collect()),
        ]))
    }
}
