//! `delete` and `revert`, which each take a list of config keys.

use pvbook_converge::{Change, Diff, Effect, Guest, Map, Plan, Report, Result};
use pvbook_pve::Request;
use serde_json::json;

use crate::pve::community::guest::{fenced, unchanged};
use crate::pve::community::{Adapter, disk};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::staged;

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|key| !key.is_empty())
}

pub(super) async fn delete(adapter: &Adapter<'_>, guest: Guest, list: &str) -> Result<Plan> {
    let (unused, settings): (Vec<_>, Vec<_>) =
        keys(list).partition(|key| key.starts_with("unused"));
    // Detaching a disk fills an unused slot, which must not then be taken for the one that the task meant.
    let mut plan = unchanged(&guest);
    for slot in unused {
        if let Plan::Converged(_) = plan {
            plan = disk::destroyed(adapter, &guest, slot).await?;
        }
    }
    if let Plan::Converged(_) = plan {
        plan = adapter
            .configure(
                guest.clone(),
                Map::from_iter([("delete".into(), json!(settings))]),
            )
            .await?;
    }
    Ok(adapter.with_msg(
        plan,
        format!("Settings deleted on {guest}"),
        format!("{guest} has none of these settings"),
    ))
}

pub(super) async fn revert(adapter: &Adapter<'_>, guest: Guest, list: &str) -> Result<Plan> {
    let pending: Vec<_> = keys(list)
        .filter(|key| guest.pending.contains_key(*key))
        .collect();
    let plan = if pending.is_empty() {
        unchanged(&guest)
    } else if let Some(wait) = adapter.pve.blocking_lock(&guest).await? {
        wait.into()
    } else {
        staged::check(&guest, &adapter.pve.power(&guest).await?, |key| {
            pending.contains(&key)
        })?;
        let (mut after, mut change) = (guest.clone(), Change::new(Report::about(guest.subject())));
        for key in &pending {
            let in_effect = after.pending.shift_remove(*key).flatten();
            change = change.diff(Diff::value(
                *key,
                after.config.shift_remove(*key),
                in_effect.clone(),
            ));
            after
                .config
                .extend(in_effect.map(|value| ((*key).to_owned(), value)));
        }
        // A disk that was waiting to be attached is kept as an unused one.
        for key in &pending {
            if let Some(drive) =
                Drive::at(&guest, key)?.filter(|drive| !after.mentions(drive.volume()))
            {
                drive.set_aside(&mut after);
            }
        }
        let request = Request::put(guest.path("/config")).param("revert", pending.join(","));
        change
            .step(
                fenced(format!("revert {}", pending.join(", ")), &guest, request)
                    .effect(Effect::update_guest(after)),
            )
            .into()
    };
    Ok(adapter.with_msg(
        plan,
        format!("Settings reverted on {guest}"),
        format!("none of these is pending on {guest}"),
    ))
}
