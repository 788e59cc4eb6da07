//! The guest that a backup turns into, and what making it takes.

use pvbook_converge::{Error, Guest, GuestKind, Result, Step, Storage};
use pvbook_pve::Version;

use crate::guest::Search;
use crate::lifecycle::backup::archives;
use crate::vm::addresses::draw_macs;
use crate::vm::drive::{Drive, keep_unused};

pub(crate) struct Contents {
    pub(super) after: Guest,
    /// The one storage that receives everything, if there is one.
    pub(super) storage: Option<String>,
    receivers: Vec<Storage>,
    /// The slots whose data is in the backup.
    saved: Vec<String>,
    /// From 9.0 on, a privileged container takes a right of its own.
    guards_privileged: bool,
}

fn is_privileged(guest: &Guest) -> bool {
    guest.kind == GuestKind::Container && guest.get("unprivileged") != Some("1")
}

/// A VM's disk is saved unless it says otherwise, and a mount point only if it says so.
fn is_saved(drive: &Drive) -> bool {
    let flag = drive.props.get("backup").map(|flag| !matches!(flag, "0" | "no" | "off" | "false"));
    flag.unwrap_or(!drive.slot.starts_with("mp"))
}

impl Contents {
    /// `after` gives the id and the node.
    pub(super) async fn read(
        search: &Search<'_>,
        mut after: Guest,
        archive: &str,
        storage: Option<&str>,
        unique: bool,
    ) -> Result<Self> {
        let (pve, kind, before) = (&search.pve, after.kind, after.clone());
        after.config = archives::config(pve, &after.node, archive).await?;
        after.config.extend(search.selector.name.clone().map(|name| (kind.name_key().to_owned(), name)));
        after.pending.clear();
        // PVE puts all of a container's volumes on one storage, and `local` is its default.
        let root = Drive::at(&after, "rootfs")?;
        let storage = storage.or(root.as_ref().and_then(Drive::storage)).map(str::to_owned);
        let (mut receivers, mut saved) = (Vec::new(), Vec::new());
        for drive in Drive::all(&after)? {
            if kind == GuestKind::Vm && !is_saved(&drive) {
                after.config.shift_remove(&drive.slot);
            } else if drive.is_owned() {
                let id = storage.as_deref().or(drive.storage()).unwrap_or_default().to_owned();
                receivers.push(pve.storage(&after.node, &id, Some(kind.disk_content())).await?);
                saved.extend(is_saved(&drive).then(|| drive.slot.clone()));
                after
                    .config
                    .insert(drive.slot.clone(), drive.foreseen(after.vmid, &id, None)?.props.to_string());
            } else if kind == GuestKind::Container && !pve.is_root() {
                return Err(Error::setup(format!(
                    "{} in {archive} is the host path {}, which only root@pam may restore",
                    drive.slot,
                    drive.volume()
                ))
                .help(
                    "log in with `pve_user: root@pam` and `pve_password`; a token of root's is not enough",
                ));
            }
        }
        if kind == GuestKind::Vm {
            keep_unused(&before, &mut after, |drive| !saved.contains(&drive.slot))?;
        }
        if unique {
            draw_macs(&mut after)?;
        }
        let guards_privileged = is_privileged(&after) && pve.version().await? >= Version::new(9, 0);
        Ok(Self { after, storage, receivers, saved, guards_privileged })
    }

    /// Refuses to overwrite a container that has data which the backup cannot bring back.
    pub(super) fn check_covers(&self, old: &Guest) -> Result<()> {
        let volumes = Drive::all(old)?.into_iter().filter(Drive::is_owned).map(|drive| drive.slot);
        let unused = old.config.keys().filter(|key| key.starts_with("unused")).cloned();
        let lost = volumes.chain(unused).filter(|slot| !self.saved.contains(slot)).collect::<Vec<_>>();
        if lost.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the backup lacks {} of {old}, which a restore would destroy",
            lost.join(", ")
        ))
        .help("restore under another id, or set `destroy_unsaved: true`"))
    }

    /// Adds the permits and privileges that the contents call for.
    pub(super) fn demands(&self, mut step: Step, old: Option<&Guest>) -> Step {
        for storage in &self.receivers {
            step = step.loads(storage).requires(storage.acl(), "Datastore.AllocateSpace");
        }
        // PVE sees the name as a setting that overrides the archive's.
        if !self.after.name().is_empty() {
            let vm = self.after.kind == GuestKind::Vm;
            step =
                step.requires(self.after.acl(), if vm { "VM.Config.Options" } else { "VM.Config.Network" });
        }
        if self.guards_privileged && !old.is_some_and(is_privileged) {
            step = step.requires("/", "Sys.Modify");
        }
        step
    }
}
