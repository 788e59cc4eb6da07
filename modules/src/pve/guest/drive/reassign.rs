//! Giving a disk to another VM: `move_disk` with `target-vmid` (qemu-server, `move_vm_disk` in API2/Qemu.pm).
//!
//! PVE renames the volume after its new owner, and copies nothing.

use pvbook_converge::{Effect, Error, Guest, Pve, Result, Step, Storage};
use pvbook_pve::Request;

use super::{Drive, VolumeNames};

/// The storage types whose volumes have no `rename` feature (pve-storage, each plugin's `volume_has_feature`).
const CANNOT_RENAME: [&str; 3] = ["zfs", "iscsi", "iscsidirect"];

pub(crate) fn check_can_reassign(storage: &Storage) -> Result<()> {
    if !CANNOT_RENAME.contains(&storage.kind.as_str()) {
        return Ok(());
    }
    Err(Error::setup(format!(
        "PVE cannot give a disk on `{}`, of type {}, to another VM",
        storage.id, storage.kind
    ))
    .help("move the disk to a storage of another type"))
}

pub(crate) struct Reassignment {
    source_slot: String,
    storage: Storage,
    /// The drive under its new name, in the target's slot.
    pub renamed: Drive,
}

impl Reassignment {
    /// For giving `drive` to `target`, which gets it at `slot`.
    pub async fn observe(pve: &Pve<'_>, drive: &Drive, target: &Guest, slot: &str) -> Result<Self> {
        let id = drive.storage().unwrap_or_default();
        let storage = pve.storage(&target.node, id, None).await?;
        check_can_reassign(&storage)?;
        let mut names = VolumeNames::read(pve, target, &storage).await?;
        let mut renamed = names.copy(Drive::new(slot, drive.props.clone()), id, None)?;
        if let Some(format) = drive.props.get("format") {
            renamed.props.set("format", format)?;
            renamed.props.sort();
        }
        if let Some(base) = base_part(drive.volume()) {
            let own_part = renamed.volume().split_once(':').unwrap_or_default().1;
            renamed.props.set("file", &format!("{base}/{own_part}"))?;
        }
        Ok(Self {
            source_slot: drive.slot.clone(),
            storage,
            renamed,
        })
    }

    /// Each pair is a VM as it is, and as the step leaves it.
    pub fn step(
        &self,
        (source, source_after): (&Guest, Guest),
        (target, target_after): (&Guest, Guest),
    ) -> Step {
        let mut request = Request::post(source.path("/move_disk"))
            .param("disk", &self.source_slot)
            .param("target-vmid", target.vmid)
            .param("target-disk", &self.renamed.slot);
        for (parameter, guest) in [("digest", source), ("target-digest", target)] {
            if let Some(digest) = &guest.digest {
                request = request.param(parameter, digest);
            }
        }
        let label = format!("give {} of {source} to {target}", self.source_slot);
        Step::api(label, request, Effect::update_guest(target_after))
            .effect(Effect::update_guest(source_after))
            .on_guest(target)
            .exclusive(format!("guest {}", source.vmid))
            .loads(&self.storage)
            .requires(source.acl(), "VM.Config.Disk")
            .requires(target.acl(), "VM.Config.Disk")
            .requires(self.storage.acl(), "Datastore.AllocateSpace")
    }
}

/// The start of a linked volume's id, up to the name of its base: `local:9000/base-9000-disk-0.qcow2`.
fn base_part(volume: &str) -> Option<&str> {
    let base_begins = volume.find(":base-").or(volume.find("/base-"))? + 1;
    let base_length = volume.get(base_begins..)?.find('/')?;
    volume.get(..base_begins + base_length)
}
