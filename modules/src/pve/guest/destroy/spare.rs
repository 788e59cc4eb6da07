//! Finding and destroying the spare VM in which a rebuild makes its new disks. An interrupted rebuild may have left
//! one, which then goes with its VM.

use pvbook_converge::{
    Change, Effect, Error, Found, Guest, GuestKind, Plan, Pve, Report, Result, Step,
};
use pvbook_pve::{Request, Vmid};

use super::{VmDestroy, storages_of};
use crate::pve::guest::common::{Description, GuestSelector, Marker, Search, wait_until_idle};

/// The field of a VM's marker that has the id of its spare.
pub(crate) const FIELD: &str = "rebuild.spare";
/// The host variable that gives another id.
pub(crate) const SPARE_VMID: &str = "pve_spare_vmid";

pub(crate) fn selector(vm: &Guest, vmid: Vmid) -> GuestSelector {
    GuestSelector {
        vmid: Some(vmid),
        name: Some(format!("pvbook-spare-{}", vm.vmid)),
        node: Some(vm.node.to_string()),
    }
}

/// The VM's spare, if it exists, once no task is working on it.
pub(crate) async fn find(search: &Search<'_>, vm: &Guest, vmid: Vmid) -> Result<Option<Guest>> {
    let taken = |other: &dyn std::fmt::Display| {
        Error::setup(format!(
            "a rebuild of {vm} needs the id {vmid} for a spare VM, and {other} has it"
        ))
        .help(format!("give this host a free id as `{SPARE_VMID}`"))
    };
    let selector = selector(vm, vmid);
    if let Found::Guest(other) = search.pve.guest(vmid).await?
        && !other.name().is_empty()
        && selector.name.as_deref() != Some(other.name())
    {
        return Err(taken(&other));
    }
    let search = selector.search(search.observer, GuestKind::Vm).await?;
    let Some(spare) = search.optional().await? else {
        return Ok(None);
    };
    if Description::of(&spare)?.field(Marker::SPARE) != Some(&vm.vmid.to_string()) {
        return Err(taken(&spare));
    }
    wait_until_idle(&search.pve, &spare).await?;
    if search.pve.power(&spare).await?.running {
        return Err(
            Error::failed(format!("somebody has started the spare {spare}"))
                .help("stop and destroy it, and run the task again"),
        );
    }
    Ok(Some(spare))
}

/// The next step in destroying the spare of `vm`. A task may destroy one that an earlier run has left and then its own,
/// and `which` tells the two apart.
pub(crate) async fn destroy(pve: &Pve<'_>, vm: &Guest, spare: &Guest, which: &str) -> Result<Plan> {
    let step = match disarm(spare) {
        Some(step) => step.relabel(format!("let the {which} {spare} be destroyed")),
        None => {
            let step = VmDestroy::default().destroy(spare, &storages_of(pve, spare).await?);
            step.relabel(format!("destroy the {which} {spare}"))
        }
    };
    let change = Change::new(Report::about(vm.subject()));
    Ok(change.step(step.recovery()).into())
}

pub(crate) fn id_in(description: &Description) -> Option<Vmid> {
    description.field(FIELD)?.parse().ok()
}

/// For a guest that is about to be destroyed, the next step in removing its spare, if it has one.
pub(super) async fn removal(search: &Search<'_>, vm: &Guest) -> Result<Option<Plan>> {
    let Some(vmid) = Description::of(vm).ok().as_ref().and_then(id_in) else {
        return Ok(None);
    };
    match find(search, vm, vmid).await? {
        Some(spare) => destroy(&search.pve, vm, &spare, "abandoned")
            .await
            .map(Some),
        None => Ok(None),
    }
}

/// A clone inherits `onboot`, which would start it with its node, and `protection`, which would keep it for ever.
pub(crate) fn disarm(spare: &Guest) -> Option<Step> {
    let mut keys = vec!["onboot", "protection"];
    keys.retain(|key| spare.get(key) == Some("1"));
    if keys.is_empty() {
        return None;
    }
    let mut request = Request::put(spare.path("/config")).param("delete", keys.join(","));
    if let Some(digest) = &spare.digest {
        request = request.param("digest", digest);
    }
    let mut after = spare.clone();
    after.config.retain(|key, _| !keys.contains(&key.as_str()));
    let label = format!("remove {} from {spare}", keys.join(" and "));
    let step = Step::api(label, request, Effect::update_guest(after));
    Some(
        step.on_guest(spare)
            .requires(spare.acl(), "VM.Config.Options"),
    )
}
