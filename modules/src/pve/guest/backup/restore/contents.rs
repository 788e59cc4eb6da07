//! The guest that a backup turns into, and what making it takes.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_cluster::sha256;
use pvbook_cluster::volume::{BackupConfig, owner_of};
use pvbook_converge::{AtArgument, Diff, Error, Guest, GuestKind, Result, Step, Storage};
use pvbook_pve::Version;

use super::Restore;
use super::copy::{self, Override};
use crate::pve::guest::addresses::{draw_generation_id, draw_macs, draw_smbios_uuid};

use crate::pve::guest::common::{Description, Marker, Search};
use crate::pve::guest::drive::{Drive, VolumeNames, keep_unused};
use crate::pve::guest::revoked_keys;

pub(crate) struct Contents {
    pub(super) after: Guest,
    /// The one storage that receives everything, if there is one.
    pub(super) storage: Option<String>,
    receivers: Vec<Storage>,
    /// The slots whose data is in the backup.
    pub(super) saved: Vec<String>,
    /// The guest gets new MAC addresses.
    pub(super) unique: bool,
    pub(super) overrides: Vec<Override>,
    pub(super) warnings: Vec<String>,
    /// From 9.0 on, a privileged container takes a right of its own.
    guards_privileged: bool,
}

fn is_privileged(guest: &Guest) -> bool {
    guest.kind == GuestKind::Container && guest.get("unprivileged") != Some("1")
}

/// A VM's disk is saved unless it says otherwise, and a mount point only if it says so.
pub(crate) fn is_saved(drive: &Drive) -> bool {
    let flag = drive
        .props
        .get("backup")
        .map(|flag| !matches!(flag, "0" | "no" | "off" | "false"));
    flag.unwrap_or(!drive.slot.starts_with("mp"))
}

/// What a marker keeps of the backup that its guest came from.
pub(super) fn archive_hash(archive: &str) -> String {
    format!("{:.12}", sha256(archive.as_bytes()))
}

impl Contents {
    /// `after` gives the id and the node.
    pub(super) async fn read(
        search: &Search<'_>,
        mut after: Guest,
        task: &Restore,
        storage: Option<&str>,
    ) -> Result<Self> {
        let archive = task.archive.as_str();
        let pve = &search.pve;
        let kind = after.kind;
        let before = after.clone();
        let backup = BackupConfig {
            node: &after.node,
            volid: archive,
        };
        after.config = pve.read(backup).await.at("archive")?;
        if let Some(name) = &search.selector.name {
            after
                .config
                .insert(kind.name_key().to_owned(), name.clone());
        }
        // A storage that the task does not name is one that the backup does.
        let storage_argument = if storage.is_some() {
            "storage"
        } else {
            "archive"
        };
        after.pending.clear();
        // PVE puts all of a container's volumes on one storage, and `local` is its default.
        let root = Drive::at(&after, "rootfs")?;
        let storage = storage
            .or(root.as_ref().and_then(Drive::storage))
            .map(str::to_owned);
        let mut receivers = Vec::new();
        let mut saved = Vec::new();
        let mut restored = Vec::new();
        let mut warnings = Vec::new();
        if !before.config.is_empty() {
            warnings.extend(revoked_keys::warn_of_return(&before, &after));
        }
        for drive in Drive::all(&after)? {
            if drive.is_owned() && !is_saved(&drive) {
                let fate = if kind == GuestKind::Vm {
                    "is left out"
                } else {
                    "comes back empty"
                };
                warnings.push(format!(
                    "the backup does not hold the data of {}, which {fate}",
                    drive.slot
                ));
            }
            if kind == GuestKind::Vm && !is_saved(&drive) {
                after.config.shift_remove(&drive.slot);
            } else if drive.is_owned() {
                let id = storage
                    .as_deref()
                    .or(drive.storage())
                    .unwrap_or_default()
                    .to_owned();
                receivers.push(
                    pve.storage(&after.node, &id, Some(kind.disk_content()))
                        .await
                        .at(storage_argument)?,
                );
                if is_saved(&drive) {
                    saved.push(drive.slot.clone());
                }
                restored.push((drive, id));
            } else if kind == GuestKind::Container && !pve.is_root() {
                let problem = format!(
                    "{} in {archive} is the host path {}, which only root@pam may restore",
                    drive.slot,
                    drive.volume()
                );
                let help = "log in with `pve_user: root@pam` and `pve_password`; a token of root's is not enough";
                return Err(Error::setup(problem).help(help).at("archive"));
            }
        }
        let mut names = VolumeNames::observe(search.observer, pve, &before, &receivers).await?;
        if !before.config.is_empty() {
            names.forget_numbers();
        }
        // PVE allocates a VM's disks in alphabetical order, and a container's `rootfs` and then its others by number.
        restored.sort_by_key(|(drive, _)| drive.slot.clone());
        if kind == GuestKind::Container {
            restored.sort_by_key(|(drive, _)| (drive.slot != "rootfs", drive.slot.len()));
        }
        for (drive, id) in restored {
            let had_size = drive.props.get("size").is_some();
            let mut drive = names.copy(drive, &id, None)?;
            // Unlike a clone, a restore gives a cloud-init drive no size: it changes only the volume's name, and then
            // measures all but CD-ROMs (qemu-server, `restore_update_config_line` and `update_disk_config`).
            if !had_size && drive.is_cloud_init() {
                drive.props.remove("size");
            }
            after.set(&drive.slot, Some(drive.props.to_string()));
        }
        if kind == GuestKind::Vm {
            keep_unused(&before, &mut after, |drive| !saved.contains(&drive.slot))?;
        }
        let custom = after
            .config
            .keys()
            .filter(|key| key.starts_with("lxc."))
            .cloned()
            .collect::<Vec<_>>();
        if !custom.is_empty() && !pve.is_root() {
            // PVE skips them and still ends OK (pve-container, `sanitize_and_merge_config`).
            warnings.push(format!(
                "only root@pam may restore {}, so the container lacks them",
                custom.join(", ")
            ));
        }
        let unique = task.unique.unwrap_or(owner_of(archive) != Some(after.vmid));
        let mut overrides = Vec::new();
        if unique {
            if copy::source_remains(pve, archive, &after).await? {
                overrides = copy::overrides(&after)?;
            }
            for own in &overrides {
                after.config.insert(own.key.clone(), own.value.clone());
            }
            draw_macs(&mut after)?;
            if after.get("smbios1").is_some() {
                draw_smbios_uuid(&mut after)?;
            }
        }
        draw_generation_id(&mut after);
        let guards_privileged = is_privileged(&after) && pve.version().await? >= Version::new(9, 0);
        Ok(Self {
            after,
            storage,
            receivers,
            saved,
            unique,
            overrides,
            warnings,
            guards_privileged,
        })
    }

    /// Has the guest's marker say which backup it came from, how its claim on its name stands, and its fleet.
    pub(super) fn mark(
        &mut self,
        archive: &str,
        claim: Option<&str>,
        membership: Option<&Membership>,
    ) -> Result<()> {
        let mut description = Description::of(&self.after)?;
        let marker = description
            .marker
            .get_or_insert_with(|| Marker::new(self.after.vmid));
        // Under another id the backup's marker counts as none, but its disk holds the same keys.
        if let Some(source) = owner_of(archive).filter(|source| *source != self.after.vmid) {
            let mut original = self.after.clone();
            original.vmid = source;
            revoked_keys::note_inherited(&original, marker)?;
        }
        marker.set(Marker::RESTORED, Some(archive_hash(archive)));
        marker.set(Marker::CLAIM, claim.map(str::to_owned));
        Membership::record(membership, marker);
        let key = "description".to_owned();
        let value = description.encode()?;
        self.after.config.insert(key.clone(), value.clone());
        self.overrides.push(Override {
            key,
            value,
            privileges: &[],
            diffs: Vec::new(),
        });
        Ok(())
    }

    /// How the guest differs from the one that was backed up.
    pub(super) fn diffs(&self) -> Vec<Diff> {
        let mut diffs = Vec::new();
        if self.unique && self.after.config.keys().any(|key| key.starts_with("net")) {
            diffs.push(Diff::value(
                "MAC addresses",
                Some("the backup's".into()),
                Some("new".into()),
            ));
        }
        diffs.extend(self.overrides.iter().flat_map(|own| own.diffs.clone()));
        diffs
    }

    /// Adds the permits and privileges that the contents call for.
    pub(super) fn demands(&self, mut step: Step, old: Option<&Guest>) -> Step {
        for storage in &self.receivers {
            step = step
                .loads(storage)
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        for own in &self.overrides {
            step = step.requires_any(self.after.acl(), own.privileges);
        }
        // PVE sees the name as a setting that overrides the archive's.
        if !self.after.name().is_empty() {
            let vm = self.after.kind == GuestKind::Vm;
            step = step.requires(
                self.after.acl(),
                if vm {
                    "VM.Config.Options"
                } else {
                    "VM.Config.Network"
                },
            );
        }
        if self.guards_privileged && !old.is_some_and(is_privileged) {
            step = step.requires("/", "Sys.Modify");
        }
        step
    }
}
