//! The volumes of one content type on one storage.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{NodeName, Vmid, flag, number, segment, text};

use super::{Volume, disks, files_scope, owner_of};
use crate::catalog::entries;
use crate::objects::STORAGES;
use crate::{Effect, Guest, Json, NotModelled, Pve, Resource, Result, Scope, Storage};

#[derive(Clone, Copy)]
pub struct Volumes<'a> {
    pub(super) node: &'a NodeName,
    pub(super) storage: &'a str,
    pub(super) content: &'a str,
    pub(super) owner: Option<Vmid>,
    pub(super) max_age: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub(super) volumes: Vec<Volume>,
    /// An earlier step would bring the storage into use, and nobody knows what it already holds.
    pub(super) is_partial: bool,
}

impl Listing {
    /// The volumes that are known to be there.
    pub fn known(&self) -> &[Volume] {
        &self.volumes
    }

    /// Whether there are no others.
    pub fn is_complete(&self) -> bool {
        !self.is_partial
    }
}

impl<'a> Volumes<'a> {
    pub fn files(storage: &'a Storage, content: &'a str) -> Self {
        Self {
            node: &storage.node,
            storage: &storage.id,
            content,
            owner: None,
            max_age: None,
        }
    }

    /// The backups under a guest's id, which may once have been a guest of the other kind.
    pub fn backups(storage: &'a Storage, vmid: Vmid) -> Self {
        Self::files(storage, "backup").owned_by(vmid)
    }

    /// The disks that bear a guest's id, whether or not its config names them.
    pub fn disks(storage: &'a Storage, guest: &Guest) -> Self {
        Self::files(storage, guest.kind.disk_content()).owned_by(guest.vmid)
    }

    /// Only those that have this guest's id in their name.
    pub fn owned_by(mut self, vmid: Vmid) -> Self {
        self.owner = Some(vmid);
        self
    }

    /// As [`Volumes::disks`], for a guest that is yet to be made. One listing of the whole storage serves all of them.
    pub fn disks_of_new(storage: &'a Storage, guest: &Guest) -> Self {
        // PVE lists a volume that no guest owns under `images` (pve-storage, `list_volumes` in Plugin.pm).
        let lists_orphans = storage.content.iter().any(|content| content == "images");
        let content = if lists_orphans {
            "images"
        } else {
            guest.kind.disk_content()
        };
        Self {
            content,
            max_age: Some(Duration::from_secs(3600)),
            ..Self::disks(storage, guest)
        }
    }

    /// Accepts a listing that was read this long ago.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = Some(age);
        self
    }

    fn lists_disks(&self) -> bool {
        matches!(self.content, "images" | "rootdir")
    }

    /// PVE knows the owner of disks and backups only. An older listing of disks is one that all guests share.
    fn is_filtered_by_pve(&self) -> bool {
        self.content != "iso" && !(self.lists_disks() && self.max_age.is_some())
    }

    async fn request(&self, pve: &Pve<'_>) -> Result<Rc<Json>> {
        let path = content_path(self.node, self.storage);
        let owner = self.owner.map(|vmid| vmid.to_string());
        let mut params = vec![("content", self.content)];
        if let Some(vmid) = &owner
            && self.is_filtered_by_pve()
        {
            params.push(("vmid", vmid));
        }
        match self.max_age {
            Some(age) => pve.shared_within(age, &path, &params).await,
            // A backup joins the list as its task ends, which may be within one observation.
            None if self.content == "backup" => pve.query(&path, &params).await.map(Rc::new),
            None => pve.shared_now(&path, &params).await,
        }
    }
}

pub(super) fn content_path(node: &NodeName, storage: &str) -> String {
    format!("/nodes/{node}/storage/{}/content", segment(storage))
}

impl fmt::Display for Volumes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "what storage {} holds", self.storage)
    }
}

impl Resource for Volumes<'_> {
    type Value = Listing;

    fn scopes(&self) -> Vec<Scope> {
        if self.lists_disks() {
            vec![Scope::disks(self.owner)]
        } else {
            vec![files_scope(self.storage, self.content, self.owner)]
        }
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Listing> {
        if pve.is_new_storage(self.node, self.storage).await? {
            return Ok(Listing {
                volumes: Vec::new(),
                is_partial: true,
            });
        }
        let reply = self.request(pve).await?;
        let rows = entries(&format!("volumes on {}", self.storage), &reply)?;
        let mut volumes = Vec::new();
        for row in rows {
            let volid = row["volid"].as_str().unwrap_or_default();
            if self.is_filtered_by_pve() || self.owner.is_none() || owner_of(volid) == self.owner {
                volumes.extend(parse(row));
            }
        }
        Ok(Listing {
            volumes,
            is_partial: false,
        })
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Listing>> {
        let Some(change) = disks::change(effect, earlier, self.node, self.storage).await? else {
            return Ok(None);
        };
        let mut listing = earlier.read(*self).await?;
        change.apply(&mut listing.volumes);
        Ok(Some(listing))
    }

    fn apply(&self, listing: &mut Listing, effect: &Effect) -> Result<(), NotModelled> {
        if disks::is_on_guest(effect) {
            return Ok(());
        }
        let Effect::Volume(effect) = effect else {
            return Err(NotModelled);
        };
        if effect.is_on(self.node, self.storage) {
            listing.volumes.retain(|held| held.volid != effect.volid);
            if let Some((volume, _)) = &effect.written {
                listing.volumes.push(volume.clone());
            }
        }
        Ok(())
    }
}

fn parse(row: &Json) -> Option<Volume> {
    let field = |key| row.get(key).and_then(text);
    Some(Volume {
        volid: field("volid")?,
        size: Some(row.get("size").and_then(number).unwrap_or_default()),
        ctime: row.get("ctime").and_then(number).unwrap_or_default(),
        notes: field("notes").unwrap_or_default().trim().to_owned(),
        protected: row.get("protected").is_some_and(flag),
        subtype: field("subtype"),
        ..Volume::default()
    })
}

/// The fields of a storage's definition that say where its data is.
const LOCATION: [&str; 11] = [
    "type",
    "path",
    "content-dirs",
    "server",
    "export",
    "share",
    "pool",
    "vgname",
    "thinpool",
    "datastore",
    "namespace",
];

fn definition_scope(storage: &str) -> Scope {
    STORAGES.object(storage).scope()
}

impl Pve<'_> {
    /// All of the volumes. It is undetermined if the storage may hold others than those that are known.
    pub async fn volumes(&self, key: Volumes<'_>) -> Result<Vec<Volume>> {
        let listing = self.read(key).await?;
        if listing.is_partial {
            return Err(self.not_modelled(&key));
        }
        Ok(listing.volumes)
    }

    /// Whether any step of the plan so far would define, change or remove the storage.
    fn changes_storage(&self, storage: &str) -> bool {
        let whole_plan = self.before(usize::MAX);
        let effects = whole_plan.effects_within(&[definition_scope(storage)]);
        !effects.is_empty()
    }

    /// Fails if earlier steps would leave `node` without the storage, which PVE could not tell.
    pub(super) async fn check_storage_remains(&self, node: &NodeName, storage: &str) -> Result<()> {
        self.depends_on(&definition_scope(storage), &format!("storage {storage}"));
        if self.changes_storage(storage) {
            self.storage(node, storage, None).await?;
        }
        Ok(())
    }

    /// Whether `node` has this storage only once the plan is carried out, so that PVE cannot list it yet.
    pub(super) async fn is_new_storage(&self, node: &NodeName, storage: &str) -> Result<bool> {
        if !self.changes_storage(storage) {
            return Ok(false);
        }
        let usable_now = self.before(0).storages(node).await?;
        if !usable_now.iter().any(|usable| usable.id == storage) {
            return Ok(true);
        }
        // It may have been removed, and defined again for other data.
        let now = self
            .before(0)
            .cached_object(STORAGES, storage)
            .await?
            .unwrap_or_default();
        let then = self
            .before(usize::MAX)
            .cached_object(STORAGES, storage)
            .await?
            .unwrap_or_default();
        Ok(LOCATION
            .iter()
            .any(|key| !then[key].is_null() && then[key] != now[key]))
    }

    /// Whether the storage has this content type only once the plan is carried out. Until then PVE lists no files
    /// of that type (pve-storage, `volume_list` in Storage.pm), though someone may have copied some there.
    pub(super) async fn is_new_content(
        &self,
        node: &NodeName,
        storage: &str,
        content: &str,
    ) -> Result<bool> {
        if !self.changes_storage(storage) {
            return Ok(false);
        }
        let usable_now = self.before(0).storages(node).await?;
        Ok(!usable_now.iter().any(|usable| {
            usable.id == storage && usable.content.iter().any(|held| held == content)
        }))
    }
}
