//! Arguments that take effect when a guest is made, compared with a guest that exists.
//!
//! Each difference is a warning on every run, which names the module that would apply it. A move costs a copy or a
//! restart, and leaving a pool takes the guest from those who have rights on it, so neither is done unasked.

use pvbook_converge::{Guest, GuestKind, Pve, Result};

use super::AUTO;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::drive::format_of;

/// `node` is the task's own argument. The host's `pve_node` is only where a guest begins, and is not compared.
pub(crate) async fn placement_differences(
    pve: &Pve<'_>,
    guest: &Guest,
    node: Option<&str>,
    pool: Option<&str>,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if let Some(node) = node
        .map(str::trim)
        .filter(|node| *node != AUTO && *node != guest.node.as_str())
    {
        let prefix = guest.kind.prefix();
        warnings.push(format!(
            "{guest} is on {}, not on the `node` {node}; `{prefix}_migrate` moves it",
            guest.node
        ));
    }
    let Some(wanted) = pool else {
        return Ok(warnings);
    };
    if pve.is_in_pool(guest.vmid, wanted).await? {
        return Ok(warnings);
    }
    let actual = match pve.pool_of(guest.vmid).await? {
        Some(actual) => format!("is in the pool {actual}, not"),
        None if pve.may(&format!("/pool/{wanted}"), "Pool.Audit").await? => "is not".to_owned(),
        None => return Ok(warnings),
    };
    warnings.push(format!(
        "{guest} {actual} in the `pool` {wanted}; `pve_pool_member` puts it there"
    ));
    Ok(warnings)
}

/// `disks` are those that the task made. A disk that was added later may well be on another storage.
pub(crate) fn storage_differences(
    guest: &Guest,
    disks: &[Drive],
    storage: Option<&str>,
    format: Option<&str>,
) -> Vec<String> {
    let mover = if guest.kind == GuestKind::Vm {
        "`vm_disk`"
    } else {
        "`pct move-volume`"
    };
    let mut warnings = Vec::new();
    for disk in disks {
        let slot = &disk.slot;
        if let (Some(wanted), Some(actual)) = (storage, disk.storage())
            && wanted != actual
        {
            warnings.push(format!(
                "{slot} of {guest} is on {actual}, not on the `storage` {wanted}; {mover} moves it"
            ));
        }
        // PVE keeps a TPM's state raw, whatever is asked for.
        let can_be_chosen = !slot.starts_with("tpmstate");
        let actual = format_of(disk);
        if let Some(wanted) = format.filter(|wanted| can_be_chosen && *wanted != actual) {
            warnings.push(format!(
                "{slot} of {guest} is {actual}, not in the `format` {wanted}; {mover} converts it"
            ));
        }
    }
    warnings
}
