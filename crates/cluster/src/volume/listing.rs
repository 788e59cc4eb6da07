//! The volumes of one content type on one storage.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{NodeName, Vmid, flag, number, segment, text};

use super::{Volume, disks, files_scope};
use crate::catalog::entries;
use crate::{Effect, Guest, GuestKind, Json, NotModelled, Pve, Resource, Result, Scope, Storage};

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
        Self {
            owner: Some(vmid),
            ..Self::files(storage, "backup")
        }
    }

    /// The disks that bear a guest's id, whether or not its config names them.
    pub fn disks(storage: &'a Storage, guest: &Guest) -> Self {
        Self {
            owner: Some(guest.vmid),
            ..Self::files(storage, guest.kind.disk_content())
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

    async fn request(&self, pve: &Pve<'_>) -> Result<Rc<Json>> {
        let path = content_path(self.node, self.storage);
        let owner = self.owner.map(|vmid| vmid.to_string());
        let mut params = vec![("content", self.content)];
        if let Some(vmid) = &owner {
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
        Ok(Listing {
            volumes: rows.iter().filter_map(parse).collect(),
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
    let guest_kind = match field("subtype").as_deref() {
        Some("qemu") => Some(GuestKind::Vm),
        Some("lxc") => Some(GuestKind::Container),
        _ => None,
    };
    Some(Volume {
        volid: field("volid")?,
        size: Some(row.get("size").and_then(number).unwrap_or_default()),
        ctime: row.get("ctime").and_then(number).unwrap_or_default(),
        notes: field("notes").unwrap_or_default().trim().to_owned(),
        protected: row.get("protected").is_some_and(flag),
        guest_kind,
        is_foreseen: false,
    })
}

fn definition_scope(storage: &str) -> Scope {
    Scope::objects("/storage").child(storage)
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
        Ok(!usable_now.iter().any(|usable| usable.id == storage))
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
