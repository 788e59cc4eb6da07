//! The arguments that say how a template is built, compared with one that is there already.

use pvbook_converge::{Error, Guest, Observer, Plan, Pve, Result};

use super::site::Site;
use super::{DISK, VmTemplate};
use crate::arguments::Presence;
use crate::pve::cluster::pool_member::Member;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::drive::Drive;

/// A template is never rebuilt, as linked clones depend on its disk. So a difference is refused.
pub(super) async fn refuse_other_build(
    task: &VmTemplate,
    pve: &Pve<'_>,
    site: &Site,
    guest: &Guest,
) -> Result<()> {
    let mut differences = Vec::new();
    if let Some(disk) = Drive::at(guest, DISK)? {
        if let Some(storage) = disk.storage().filter(|storage| *storage != task.storage) {
            differences.push((
                "storage",
                format!("its disk is on {storage} and not on `{}`", task.storage),
            ));
        }
        // An image that is larger than `disk_size` keeps its size, so only a smaller disk is a difference.
        if let (Some(size), Some(wanted)) = (disk.size(), task.disk_size)
            && size < wanted
        {
            differences.push((
                "disk_size",
                format!("its disk has {size} and not the `disk_size` of {wanted}"),
            ));
        }
    }
    // `bios` is a setting like any other, and is applied.
    let has_efi = guest.get("bios") == Some("ovmf");
    if task.settings.text("bios").is_none() && task.efi.is_some_and(|wanted| wanted != has_efi) {
        differences.push(("efi", format!("it was built with `efi: {has_efi}`")));
    }
    if !task.nodes.is_empty()
        && guest.node != site.node
        && !pve.storage(&site.node, &task.storage, None).await?.shared
    {
        differences.push(("nodes", format!("it is not on node `{}`", site.node)));
    }
    let Some((argument, _)) = differences.first().cloned() else {
        return Ok(());
    };
    let differences: Vec<_> = differences.into_iter().map(|(_, what)| what).collect();
    let problem = format!(
        "{guest} on {} differs from the task: {}",
        guest.node,
        differences.join("; ")
    );
    let help = "a template is never rebuilt: build under another name and id, or give the task the \
                template's values";
    Err(Error::setup(problem).help(help).at(argument))
}

/// The change that puts the template into the task's pool, if it is not there.
pub(super) async fn join_pool(
    task: &VmTemplate,
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Option<Plan>> {
    let Some(pool) = &task.pool else {
        return Ok(None);
    };
    // PVE does not show a guest's pool to a login without this.
    if !pve.may(&format!("/pool/{pool}"), "Pool.Audit").await? {
        return Ok(None);
    }
    let member = Member {
        pool: pool.clone(),
        guest: GuestSelector {
            vmid: Some(guest.vmid),
            name: Some(guest.name().to_owned()),
            node: None,
        },
        storage: None,
        may_move: false,
        state: Presence::Present,
    };
    match observer.plan_for(&member).await {
        Ok(Plan::Converged(_)) => Ok(None),
        Ok(plan) => Ok(Some(plan)),
        Err(error) => Err(error.context("as `pve_pool_member`")),
    }
}
