//! The nameless, diskless VM that stands in for one being restored, and stays if the restore fails.

use pvbook_cluster::guest::PveTask;
use pvbook_converge::{Found, Guest, GuestKind, Pve, Result};

/// PVE replaces the config by `memory: 128` before it makes the disks, and cleans nothing up after a failure
/// (qemu-server, `restore_vma_archive`). Any VM that was created has more keys, such as `smbios1`.
pub(super) fn is_stub(guest: &Guest) -> bool {
    let is_placeholder = |(key, value): (&String, &String)| key == "memory" && value == "128";
    guest.kind == GuestKind::Vm && guest.config.iter().all(is_placeholder)
}

/// Whether the task restored `archive`. Every kind of restore logs the name of the backup that it reads.
pub(super) async fn restores(pve: &Pve<'_>, task: &PveTask, archive: &str) -> Result<bool> {
    let name = archive
        .split_once(":backup/")
        .map_or(archive, |(_, name)| name);
    Ok(task.log(pve).await?.iter().any(|line| line.contains(name)))
}

/// Whether the last restore into `stub` was of `archive`.
pub(super) async fn is_left_by(pve: &Pve<'_>, stub: &Guest, archive: &str) -> Result<bool> {
    match pve
        .task_history(&stub.node, stub.vmid, "qmrestore")
        .await?
        .first()
    {
        Some(last) => restores(pve, last, archive).await,
        None => Ok(false),
    }
}

/// The stubs in the cluster, after a search by name has found nothing.
pub(super) async fn all(pve: &Pve<'_>) -> Result<Vec<Guest>> {
    let mut stubs = Vec::new();
    for nameless in pve.nameless(GuestKind::Vm) {
        if let Ok(Found::Guest(guest)) = pve.guest(nameless.vmid).await
            && is_stub(&guest)
        {
            stubs.push(*guest);
        }
    }
    Ok(stubs)
}

pub(super) fn advice(Guest { vmid, node, .. }: &Guest) -> String {
    format!(
        "PVE keeps what a failed restore has made, and a rerun restores over it. To be rid of it instead: if VM {vmid} \
         is there with no disks, on {node}, run `qm destroy {vmid}`"
    )
}
