//! For a task that makes its guest if it is absent: the guest, or an id for it.

use pvbook_converge::{Error, Found, Guest, Plan, Result, Step};
use pvbook_pve::Vmid;

use super::{Description, Marker, Search, claim};

pub(crate) enum CreationTarget {
    /// The id to create it under.
    Absent(Vmid),
    /// A clone may still have a pending claim, which the write of its settings clears.
    Present(Box<Guest>),
    /// What has to happen first, for the guest to be the only one of its name.
    Unsettled(Box<Plan>),
}

/// The guest's name, and the guest if it is there and the task's own. `source` is what a clone is made from.
pub(crate) async fn seek(
    search: &Search<'_>,
    source: Option<&str>,
) -> Result<(String, CreationTarget)> {
    let (noun, prefix) = (search.selector.kind.noun(), search.selector.kind.prefix());
    let (verb, made) = if source.is_some() {
        ("clone", "clone")
    } else {
        ("create", noun)
    };
    let name = search.selector.name.clone().ok_or_else(|| {
        Error::invalid(format!(
            "{prefix}_{verb} needs a `name`, by which to tell its {noun} from a stranger's on the next run"
        ))
    })?;
    let (mut found, vmid) = search.pve.find_or_allocate(&search.selector).await?;
    if matches!(found, Found::Absent) && search.selector.vmid.is_none() && source != Some(&name) {
        found = converted(search, &name).await?;
    }
    let target = match (search.check_identity(found).await?, vmid) {
        (None, None) => return Err(search.absent()),
        (None, Some(vmid)) => CreationTarget::Absent(vmid),
        (Some(guest), _) => {
            search.identified(&guest, &format!("count it as this {made}"))?;
            let first = match source {
                Some(_) => claim::resolve(search, &guest).await?,
                None => claim::settle(search, &guest).await?,
            };
            match first {
                Some(plan) => CreationTarget::Unsettled(Box::new(plan)),
                None => CreationTarget::Present(Box::new(guest)),
            }
        }
    };
    Ok((name, target))
}

/// The template that an earlier run's guest has become. A search by name passes templates over, so without this
/// every run would make another.
async fn converted(search: &Search<'_>, name: &str) -> Result<Found> {
    for guest in search
        .pve
        .all_named(search.selector.kind, name)
        .await?
        .into_iter()
        .filter(Guest::is_template)
    {
        if Description::of(&guest)?
            .marker
            .is_some_and(|marker| marker.made && marker.get(Marker::IMAGE).is_none())
        {
            // Templates are read once for the whole run, and its settings may be about to change.
            return search.pve.guest(guest.vmid).await;
        }
    }
    Ok(Found::Absent)
}

/// Has the step that writes `guest` hold its id, which is the task's own or else `automatic`.
pub(crate) fn claim_id(step: Step, guest: &Guest, automatic: bool) -> Step {
    if automatic {
        step.allocates(guest.vmid)
            .exclusive(format!("the name {}", guest.name()))
    } else {
        step.on_guest_despite_lock(guest.vmid)
    }
}
