//! `delete` and `revert`, which each take a list of config keys.

use pvbook_converge::{Change, Diff, Effect, Guest, Plan, Report, Result, Step};
use pvbook_pve::Request;

use crate::pve::community::guest::config::with_digest;
use crate::pve::community::guest::unchanged;
use crate::pve::community::{Adapter, disk};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::staged;

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|key| !key.is_empty())
}

pub(super) async fn delete(adapter: &Adapter<'_>, guest: &Guest, list: &str) -> Result<Plan> {
    let plan = next_deletion(adapter, guest, list).await?;
    Ok(adapter.with_msg(
        plan,
        format!("Settings deleted on {guest}"),
        format!("{guest} has none of these settings"),
    ))
}

async fn next_deletion(adapter: &Adapter<'_>, guest: &Guest, list: &str) -> Result<Plan> {
    let (unused, settings): (Vec<_>, Vec<_>) =
        keys(list).partition(|key| key.starts_with("unused"));
    // Detaching a disk fills an unused slot, which must not then be taken for the one that the task meant.
    for slot in unused {
        let plan = disk::destroy(adapter, guest, slot)
            .await
            .map_err(|error| error.renaming_argument("disk", "delete"))?;
        if !matches!(plan, Plan::Converged(_)) {
            return Ok(plan);
        }
    }
    adapter.delete_settings(guest, &settings).await
}

pub(super) async fn revert(adapter: &Adapter<'_>, guest: &Guest, list: &str) -> Result<Plan> {
    let pending: Vec<_> = keys(list)
        .filter(|key| guest.pending.contains_key(*key))
        .collect();
    let plan = if pending.is_empty() {
        unchanged(guest)
    } else {
        let power = adapter.pve.power(guest).await?;
        staged::check(guest, &power, |key| pending.contains(&key))?;
        reversion(guest, &pending)?.into()
    };
    Ok(adapter.with_msg(
        plan,
        format!("Settings reverted on {guest}"),
        format!("none of these is pending on {guest}"),
    ))
}

/// Drops the pending change of each of `keys`.
fn reversion(guest: &Guest, keys: &[&str]) -> Result<Change> {
    let mut after = guest.clone();
    let mut diffs = Vec::new();
    for key in keys {
        let in_effect = guest.in_effect(key).map(str::to_owned);
        let pending = guest.get(key).map(str::to_owned);
        after.pending.shift_remove(*key);
        after.set(key, in_effect.clone());
        diffs.push(Diff::value(*key, pending, in_effect));
    }
    // A disk that was waiting to be attached is kept as an unused one (qemu-server, `$update_vm_api` in API2/Qemu.pm).
    for key in keys {
        if let Some(drive) = Drive::at(guest, key)?
            && !after.mentions(drive.volume())
        {
            drive.set_aside(&mut after);
        }
    }
    let request = Request::put(guest.path("/config")).param("revert", keys.join(","));
    let step = Step::api(
        format!("revert {}", keys.join(", ")),
        with_digest(request, guest),
        Effect::update_guest(after),
    );
    Ok(Change::new(Report::about(guest.subject()))
        .step(step.on_guest(guest))
        .diffs(diffs))
}
