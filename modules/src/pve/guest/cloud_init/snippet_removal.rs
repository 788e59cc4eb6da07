//! Removing snippets. PVE's API can do that, although it cannot write one, so it takes no SSH.

use pvbook_cluster::volume::Volumes;
use pvbook_converge::{Change, Diff, Error, Guest, Pve, Result, Storage};
use pvbook_pve::Vmid;

use super::{inputs, own_snippets};
use crate::pve::storage_content::{file_title, remove_file};

/// Without this privilege, PVE also leaves snippets out of a storage's listing, so they would seem to be gone
/// (pve-storage, `check_volume_access` in Storage.pm).
pub(crate) async fn check_may_remove(pve: &Pve<'_>, storage: &Storage) -> Result<()> {
    if pve.may(&storage.acl(), "Datastore.Allocate").await? {
        return Ok(());
    }
    Err(Error::setup(format!(
        "removing a snippet takes Datastore.Allocate on {}",
        storage.acl()
    )))
}

/// The snippets that go with a VM that is about to be destroyed.
pub(crate) struct OwnSnippets {
    vmid: Vmid,
    /// Each copy's storage and id.
    files: Vec<(Storage, String)>,
    pub warnings: Vec<String>,
}

impl OwnSnippets {
    /// Every copy of those that no other VM needs. A VM that never had one costs no request.
    pub async fn find(pve: &Pve<'_>, vm: &Guest) -> Result<Self> {
        let mut found = Self {
            vmid: vm.vmid,
            files: Vec::new(),
            warnings: Vec::new(),
        };
        for id in own_snippets::storages(vm)? {
            let files = format!("{id}:snippets/{}", own_snippets::filename(vm.vmid, "*"));
            // A storage that is out of reach must not keep the VM from being destroyed.
            match found.search(pve, vm, &id, &files).await {
                Ok(()) => {}
                Err(error) if error.pve().is_some() => return Err(error),
                Err(error) => {
                    let why = error.message();
                    found.warnings.push(format!("{files} may be left: {why}"));
                }
            }
        }
        Ok(found)
    }

    /// Adds those on the storage `id`, which a warning calls `files`.
    async fn search(&mut self, pve: &Pve<'_>, vm: &Guest, id: &str, files: &str) -> Result<()> {
        let copies = pve.storage_copies(id, "snippets").await?;
        self.warnings
            .extend(copies.warnings(&format!("the removal of {files}")));
        let names = inputs::PARTS.map(|part| own_snippets::filename(vm.vmid, part));
        let volids = names.map(|name| format!("{id}:snippets/{name}"));
        for storage in copies.found {
            check_may_remove(pve, &storage).await?;
            for file in pve
                .read(Volumes::files(&storage, "snippets"))
                .await?
                .known()
            {
                let volid = &file.volid;
                if !volids.contains(volid) {
                    continue;
                }
                // A clone inherits `cicustom`. It keeps the copies of all nodes, as it may move to any of them.
                match pve.holders(vm.kind, volid, vm.vmid).await?.first() {
                    None => self.files.push((storage.clone(), volid.clone())),
                    Some(other) => self.warnings.push(format!(
                        "{} is kept, as {other} uses it and would not start without it",
                        file_title(&storage, volid)
                    )),
                }
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn add_removal(self, mut change: Change) -> Change {
        for (storage, volid) in &self.files {
            // A VM that is made again under the id gets snippets of the same names.
            let step = remove_file(storage, volid)
                .on_guest_despite_lock(self.vmid)
                .unfenced();
            let content = Some("cloud-init data".into());
            let diff = Diff::value(file_title(storage, volid), content, None);
            change = change.step(step).diff(diff);
        }
        change
    }
}
