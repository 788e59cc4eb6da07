//! Backup jobs and replication jobs, which lose a guest that is destroyed.

use super::ObjectList;
use super::fields::{field, remove_item};
use crate::{Effect, Json, NotModelled};

pub const BACKUP_JOBS: ObjectList = ObjectList::new("/cluster/backup", "id");
pub const REPLICATION_JOBS: ObjectList = ObjectList::new("/cluster/replication", "id");

/// A purge takes the id out of each job's `vmid` and `exclude`, and removes a job whose `vmid` it leaves empty
/// (pve-guest-common, `remove_vmid_from_job` in `VZDump/Plugin.pm`).
pub(super) fn apply_to_backup_jobs(
    jobs: &mut Vec<Json>,
    effect: &Effect,
) -> Result<(), NotModelled> {
    match effect {
        Effect::LeaveBackupJobs(vmid) => {
            let vmid = vmid.to_string();
            jobs.retain_mut(|job| {
                remove_item(job, "exclude", &vmid);
                !remove_item(job, "vmid", &vmid)
            });
        }
        Effect::DestroyGuest(_) | Effect::Object(_) => {}
        _ => return Err(NotModelled),
    }
    Ok(())
}

/// PVE destroys a replicated guest only with a purge, which removes its jobs (qemu-server, `destroy_vm` in
/// `API2/Qemu.pm`). A job's id is `VMID-NUMBER`.
pub(super) fn apply_to_replication_jobs(
    jobs: &mut Vec<Json>,
    effect: &Effect,
) -> Result<(), NotModelled> {
    match effect {
        Effect::DestroyGuest(guest) => {
            let prefix = format!("{}-", guest.vmid);
            jobs.retain(|job| !field(job, REPLICATION_JOBS.key).starts_with(&prefix));
        }
        Effect::LeaveBackupJobs(_) | Effect::Object(_) => {}
        _ => return Err(NotModelled),
    }
    Ok(())
}
