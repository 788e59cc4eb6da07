//! What must hold before a guest's data is destroyed. Each refusal stops a play before its first write.

use pvbook_converge::{Error, Guest, Pve, Result};

use super::{Search, volumes};
use crate::pve::guest::drive::Drive;

/// The host variable by which ids from the live inventory count as if the user had written them.
const TRUST_LIVE_VMID: &str = "pve_trust_live_vmid";

impl Search<'_> {
    /// Refuses a guest that only its name ties to the task.
    pub fn identified(&self, guest: &Guest, in_order_to: &str) -> Result<()> {
        if self.selector.vmid.is_some() || guest.is_made_by_pvbook()? {
            return Ok(());
        }
        Err(Error::setup(format!(
            "{guest} on {} has that name but was not made by pvbook, and a name alone is not enough to {in_order_to}",
            guest.node
        ))
        .help(format!(
            "if it is the right one, give `vmid: {0}` or set `pve_vmid: {0}`",
            guest.vmid
        ))
        .at("name"))
    }

    /// For what cannot be undone: refuses a guest that pvbook did not make, unless the user has written its id. The
    /// live inventory has a name and an id for every guest, so there the two agree whatever the user meant.
    pub fn owned(&self, guest: &Guest, in_order_to: &str) -> Result<()> {
        self.identified(guest, in_order_to)?;
        if guest.is_made_by_pvbook()?
            || !self.observer.is_live_vmid(guest.vmid)
            || self.observer.is_set(TRUST_LIVE_VMID)?
        {
            return Ok(());
        }
        Err(Error::setup(format!(
            "{guest} on {} was not made by pvbook, and an id from the live inventory is not enough to {in_order_to}",
            guest.node
        ))
        .help(format!(
            "if it is the right one, write `vmid: {0}` in the task or `pve_vmid: {0}` in its host_vars; \
             `-e {TRUST_LIVE_VMID}=true` allows it for every host of the run",
            guest.vmid
        )))
    }
}

/// PVE removes neither a protected guest nor any of its disks.
pub(crate) fn check_unprotected(guest: &Guest) -> Result<()> {
    if guest.get("protection") != Some("1") {
        return Ok(());
    }
    Err(
        Error::setup(format!("{guest} is protected, and so are its disks")).help(format!(
            "lift that first: `{}_config: {{ protection: false }}`",
            guest.kind.prefix()
        )),
    )
}

/// Refuses to free volumes of `guest` that another guest has attached, or is a linked clone of. PVE goes by the id in
/// a volume's name, and frees it whoever else uses it. It does refuse for a linked clone, but names none.
pub(crate) async fn check_no_other_user(
    pve: &Pve<'_>,
    guest: &Guest,
    volumes: &[Drive],
) -> Result<()> {
    if volumes.is_empty() {
        return Ok(());
    }
    // One search serves all of the volumes, as each has its owner's id in its name.
    let suspects = pve
        .holders(guest.kind, &format!("-{}-", guest.vmid), guest.vmid)
        .await?;
    if suspects.is_empty() {
        return Ok(());
    }
    let storages = pve.storages(&guest.node).await?;
    for drive in volumes {
        let volume = drive.volume();
        let shared = storages
            .iter()
            .any(|storage| storage.shared && drive.storage() == Some(&storage.id));
        let (mut clones, mut users) = (Vec::new(), Vec::new());
        for other in suspects
            .iter()
            .filter(|other| shared || other.node == guest.node)
        {
            if other.mentions(&format!("{volume}/")) {
                clones.push(other);
            } else if has_attached(other, volume)? {
                users.push(other);
            }
        }
        if !clones.is_empty() {
            return Err(
                Error::setup(format!("{guest} has linked clones: {}", first_ten(&clones))).help(
                    "destroy them first, or move their disks to another storage, which copies them",
                ),
            );
        }
        if !users.is_empty() {
            return Err(Error::setup(format!(
                "{volume} of {guest} would be destroyed, and is attached to {}",
                first_ten(&users)
            ))
            .help("detach it there first, or copy it there with `vm_disk`, another `storage` and `keep_source: true`"));
        }
    }
    Ok(())
}

fn has_attached(guest: &Guest, volume: &str) -> Result<bool> {
    Ok(volumes::in_config(guest)?
        .iter()
        .any(|drive| drive.volume() == volume))
}

fn first_ten(guests: &[&Guest]) -> String {
    let names = guests
        .iter()
        .take(10)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    match guests.len().saturating_sub(10) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
