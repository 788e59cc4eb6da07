//! `unbind` of `proxmox_snap`. While a container's mount points are off its marker holds them, so that a later run
//! can put them back.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use pvbook_converge::{Change, Diff, Effect, Error, Guest, Plan, Power, Report, Result, Step};
use pvbook_pve::Request;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Adapter;
use super::guest::config::with_digest;
use super::guest::power::{SHUTDOWN_SECONDS, interruption};
use crate::pve::guest::common::{Description, Marker, follow_up, wait_for_ha_manager};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::power::{Verb, check_gentle};

/// The marker's field that holds an [`Unbound`].
const FIELD: &str = "unbound";
const SHUT_DOWN: &str = "shut down the container to take its mount points off";

/// What the container had before its mount points were taken off.
#[derive(Default, Serialize, Deserialize)]
struct Unbound {
    mounts: BTreeMap<String, String>,
    running: bool,
}

impl Unbound {
    fn of(guest: &Guest) -> Result<Option<Self>> {
        let description = Description::of(guest)?;
        let Some(text) = description.field(FIELD) else {
            return Ok(None);
        };
        let damaged =
            || Error::failed(format!("`{FIELD}` in the marker of {guest} cannot be read"));
        let bytes = BASE64.decode(text).map_err(|_| damaged())?;
        serde_json::from_slice(&bytes).map_err(|_| damaged())
    }
}

/// One write to the config, in which `None` removes a key.
fn write(guest: &Guest, label: &str, edits: Vec<(String, Option<String>)>) -> Plan {
    let mut request = Request::put(guest.path("/config"));
    let mut after = guest.clone();
    let mut change = Change::new(Report::about(guest.subject()));
    let mut deleted = Vec::new();
    for (key, value) in edits {
        if key != "description" {
            let before = guest.get(&key).map(str::to_owned);
            change = change.diff(Diff::value(&key, before, value.clone()));
        }
        after.set(&key, value.clone());
        match value {
            Some(value) => request = request.param(key, value),
            None => deleted.push(key),
        }
    }
    if !deleted.is_empty() {
        request = request.param("delete", deleted.join(","));
    }
    let step = Step::api(
        label,
        with_digest(request, guest),
        Effect::update_guest(after),
    );
    change.step(step.on_guest(guest)).into()
}

/// Writes `unbound` into the marker, or removes it from there. A marker that holds nothing else goes too.
fn record(guest: &Guest, unbound: Option<&Unbound>) -> Result<Plan> {
    let empty = Marker::new(guest.vmid);
    let mut description = Description::of(guest)?;
    let mut marker = description.marker.take().unwrap_or_else(|| empty.clone());
    let encoded = unbound.map(|unbound| BASE64.encode(json!(unbound).to_string()));
    marker.set(FIELD, encoded);
    if marker != empty {
        description.marker = Some(marker);
    }
    let text = Some(description.encode()?).filter(|text| !text.is_empty());
    let edits = vec![("description".into(), text)];
    Ok(write(guest, "update the marker", edits))
}

/// Refuses, before the container is stopped, what would fail while its mount points are off.
async fn check_can_unbind(adapter: &Adapter<'_>, guest: &Guest) -> Result<()> {
    let refuse = |why: &str| {
        let problem = format!("cannot snapshot {guest} with `unbind`: {why}");
        Err(Error::setup(problem).at("unbind"))
    };
    if guest.get("protection") == Some("1") {
        return refuse("it is protected");
    }
    for drive in Drive::all(guest)? {
        let slot = &drive.slot;
        let Some(id) = drive.storage() else {
            if adapter.pve.is_root() {
                continue;
            }
            return refuse(&format!(
                "only root@pam may put back the host path at {slot}"
            ));
        };
        let kind = adapter.pve.storage(&guest.node, id, None).await?.kind;
        if slot == "rootfs" && matches!(kind.as_str(), "dir" | "nfs" | "cifs" | "lvm") {
            return refuse(&format!(
                "its root volume is on {id}, which cannot snapshot one"
            ));
        }
    }
    Ok(())
}

/// The next step towards a container without mount points, if it has any.
pub(super) async fn take_off(
    adapter: &Adapter<'_>,
    guest: &Guest,
    timeout: Option<u32>,
) -> Result<Option<Plan>> {
    let mut mounts = BTreeMap::new();
    for (key, value) in &guest.config {
        if key.starts_with("mp") {
            mounts.insert(key.clone(), value.clone());
        }
    }
    if mounts.is_empty() {
        return Ok(None);
    }
    if let Some(wait) = adapter.pve.wait_for_running_task(guest).await? {
        return Err(wait.into());
    }
    let power = adapter.pve.power(guest).await?;
    let mut unbound = Unbound::of(guest)?.unwrap_or_default();
    let has_all_mounts = mounts
        .iter()
        .all(|(slot, value)| unbound.mounts.get(slot) == Some(value));
    if !has_all_mounts || (power.running && !unbound.running) {
        check_can_unbind(adapter, guest).await?;
        unbound.mounts.extend(mounts);
        unbound.running |= power.running;
        return record(guest, Some(&unbound)).map(Some);
    }
    if power.running {
        let seconds = timeout.unwrap_or(SHUTDOWN_SECONDS);
        return shut_down(adapter, guest, &power, seconds).map(Some);
    }
    let edits = mounts.into_keys().map(|slot| (slot, None)).collect();
    Ok(Some(write(guest, "take the mount points off", edits)))
}

/// This is not left to `ct_power`, which would not start the container again in a run in which the reply to its own
/// shutdown was lost.
fn shut_down(adapter: &Adapter<'_>, guest: &Guest, power: &Power, seconds: u32) -> Result<Plan> {
    if let Some(wait) = wait_for_ha_manager(guest, power)? {
        return Err(wait.into());
    }
    check_gentle(guest, power, seconds)?;
    if adapter.observer.done(SHUT_DOWN).is_some() {
        return Err(follow_up(guest, "stop").into());
    }
    let request = Verb::Shutdown.request(guest).param("timeout", seconds);
    let step = Verb::Shutdown.step(SHUT_DOWN, guest, request)?;
    Ok(interruption(guest, step.wait_before_resending(), "stopped").into())
}

/// The next step in undoing [`take_off`], if there is one.
pub(super) async fn put_back(adapter: &Adapter<'_>, guest: &Guest) -> Result<Option<Plan>> {
    let Some(unbound) = Unbound::of(guest)? else {
        return Ok(None);
    };
    let mut edits = Vec::new();
    for (slot, value) in unbound.mounts {
        if guest.get(&slot).is_none() {
            edits.push((slot, Some(value)));
        }
    }
    if !edits.is_empty() {
        return Ok(Some(write(guest, "put the mount points back", edits)));
    }
    if unbound.running {
        let start = adapter.start(guest).await?;
        if !matches!(start, Plan::Converged(_)) {
            return Ok(Some(start));
        }
    }
    record(guest, None).map(Some)
}
