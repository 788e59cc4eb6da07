//! One volume of any content type, as a node sees it.

use std::fmt;

use pvbook_pve::{NodeName, number, segment};

use super::listing::content_path;
use super::{Volume, Volumes, disks, file_of, owner_of, scope_of, storage_of};
use crate::catalog::entries;
use crate::{Effect, Error, NotModelled, Pve, Resource, Result, Scope, closest};

pub enum Lookup {
    Found(Volume),
    /// With the error for a task that needs it.
    Missing(Error),
}

impl Lookup {
    pub fn found(self) -> Option<Volume> {
        match self {
            Self::Found(volume) => Some(volume),
            Self::Missing(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
struct VolumeOn<'a> {
    node: &'a NodeName,
    volid: &'a str,
}

impl<'a> VolumeOn<'a> {
    fn missing(&self) -> Lookup {
        let Self { node, volid } = *self;
        let storage = storage_of(volid);
        let name = match file_of(volid) {
            Some((_, name)) => name,
            None => volid.split_once(':').map_or(volid, |(_, name)| name),
        };
        let problem = format!("there is no `{name}` in storage {storage} on node {node}");
        Lookup::Missing(Error::setup(problem).about(volid))
    }

    fn neighbours(&self, content: &'a str) -> Volumes<'a> {
        Volumes {
            node: self.node,
            storage: storage_of(self.volid),
            content,
            owner: owner_of(self.volid),
            max_age: None,
        }
    }

    /// Files are looked up in the storage's listing, which the hosts of a task share.
    async fn fetch_file(&self, pve: &Pve<'_>, content: &'a str) -> Result<Lookup> {
        let listing = self.neighbours(content).fetch(pve).await?;
        let mut volumes = listing.volumes.into_iter();
        match volumes.find(|volume| volume.volid == self.volid) {
            Some(volume) => Ok(Lookup::Found(volume)),
            None if listing.is_partial => Err(pve.not_modelled(self)),
            None => Ok(self.missing()),
        }
    }

    async fn fetch_disk(&self, pve: &Pve<'_>) -> Result<Lookup> {
        let Self { node, volid } = *self;
        let storage = storage_of(volid);
        if pve.is_new_storage(node, storage).await? {
            return Err(pve.not_modelled(self));
        }
        let path = format!("{}/{}", content_path(node, storage), segment(volid));
        match pve.get(&path).await {
            Ok(reply) => Ok(Lookup::Found(Volume {
                volid: volid.to_owned(),
                size: reply.get("size").and_then(number),
                ..Volume::default()
            })),
            Err(error) if error.is_about_missing_object() => match self.listed_disk(pve).await? {
                Some(disk) => Ok(Lookup::Found(disk)),
                None => Ok(Lookup::Missing(error)),
            },
            Err(error) => Err(error),
        }
    }

    /// PVE answers as for a missing disk whenever it cannot read the size, as of a qcow2 disk on LVM that is not
    /// active (pve-storage, `volume_size_info` in LVMPlugin.pm). The storage still lists such a disk.
    async fn listed_disk(&self, pve: &Pve<'_>) -> Result<Option<Volume>> {
        let Some(owner) = owner_of(self.volid) else {
            return Ok(None);
        };
        let path = content_path(self.node, storage_of(self.volid));
        let reply = match pve.query(&path, &[("vmid", &owner.to_string())]).await {
            Err(error) if error.is_about_missing_object() || error.is_forbidden() => {
                return Ok(None);
            }
            reply => reply?,
        };
        let rows = entries("volumes", &reply)?;
        let Some(row) = rows.iter().find(|row| row["volid"] == self.volid) else {
            return Ok(None);
        };
        Ok(Some(Volume {
            volid: self.volid.to_owned(),
            size: number(&row["size"]),
            ..Volume::default()
        }))
    }
}

impl fmt::Display for VolumeOn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the volume {}", self.volid)
    }
}

impl Resource for VolumeOn<'_> {
    type Value = Lookup;

    fn scopes(&self) -> Vec<Scope> {
        vec![scope_of(self.volid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Lookup> {
        match file_of(self.volid) {
            Some((content, _)) => self.fetch_file(pve, content).await,
            None => self.fetch_disk(pve).await,
        }
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Lookup>> {
        let Self { node, volid } = *self;
        if let Effect::Volume(effect) = effect
            && effect.is_about(node, volid)
        {
            return Ok(Some(match &effect.written {
                Some((volume, _)) => Lookup::Found(volume.clone()),
                None => self.missing(),
            }));
        }
        let Some(change) = disks::change(effect, earlier, node, storage_of(volid)).await? else {
            return Ok(None);
        };
        if change.freed.iter().any(|freed| freed == volid) {
            return Ok(Some(self.missing()));
        }
        if let Some(disk) = change.written.iter().find(|disk| disk.volid == volid) {
            return Ok(Some(Lookup::Found(disk.clone())));
        }
        if !change.written.iter().any(|disk| disk.is_foreseen) {
            return Ok(None);
        }
        // A name that is free may be the one that PVE gives to a new disk whose number is not known.
        match earlier.read(*self).await? {
            Lookup::Missing(_) => Err(earlier.not_modelled(self)),
            found => Ok(Some(found)),
        }
    }

    fn apply(&self, _: &mut Lookup, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            // It is about another volume, or about another node's storage of the same id.
            Effect::Volume(_) => Ok(()),
            _ if disks::is_on_guest(effect) => Ok(()),
            _ => Err(NotModelled),
        }
    }
}

impl Pve<'_> {
    pub async fn volume(&self, node: &NodeName, volid: &str) -> Result<Lookup> {
        self.check_storage_remains(node, storage_of(volid)).await?;
        self.read(VolumeOn { node, volid }).await
    }

    /// Checks that `node` has a volume that a guest is to use or to import. What is neither a guest's disk nor a
    /// file that a storage lists, such as a path or a LUN, is left to PVE.
    pub async fn require_volume(&self, node: &NodeName, volid: &str) -> Result<()> {
        // A storage lists an OVA, and not the disks inside it.
        let volid = match volid.split_once(".ova/") {
            Some((stem, _)) => &format!("{stem}.ova"),
            None => volid,
        };
        let file = file_of(volid);
        let can_be_looked_up = match file {
            Some((content, name)) => content == "backup" || !name.contains('/'),
            None => !volid.starts_with('/') && owner_of(volid).is_some(),
        };
        if !can_be_looked_up {
            return Ok(());
        }
        let error = match self.volume(node, volid).await {
            Ok(Lookup::Found(_)) => return Ok(()),
            Ok(Lookup::Missing(error)) => error,
            // Using a volume does not take the right to read it.
            Err(error) if error.is_forbidden() => return Ok(()),
            Err(error) => return Err(error),
        };
        let Some((content, name)) = file else {
            return Err(error.help(format!("the volume {volid} must exist on {node}")));
        };
        let key = VolumeOn { node, volid };
        if self
            .is_new_content(node, storage_of(volid), content)
            .await?
        {
            return Err(self.not_modelled(&key));
        }
        let listing = self.read(key.neighbours(content)).await?;
        let files = listing.known().iter().filter_map(|it| file_of(&it.volid));
        Err(match closest(name, files.map(|(_, name)| name)) {
            Some(meant) => error.help(format!("did you mean `{meant}`?")),
            None => error.help("`storage_file` puts one there"),
        })
    }
}
