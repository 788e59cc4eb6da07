//! `unbind` of `proxmox_snap`. While a container's mount points are off its marker holds them, so that a later run
//! can put them back.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, Impact, Plan, PowerState, Report, Result, Step,
};
use pvbook_pve::Request;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::guest::fenced;
use super::{Adapter, SHUTDOWN_SECONDS};
use crate::pve::guest::common::{Description, Marker, follow_up, wait_for_ha_manager};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::power::check_gentle;

const FIELD: &str = "unbound";
const SHUT_DOWN: &str = "shut down the container to take its mount points off";

#[derive(Default, Serialize, Deserialize)]
struct Note {
    mounts: BTreeMap<String, String>,
    running: bool,
}

impl Note {
    fn of(guest: &Guest) -> Result<Option<Self>> {
        let read = |text| serde_json::from_slice(&BASE64.decode(text).ok()?).ok();
        let damaged =
            || Error::failed(format!("`{FIELD}` in the marker of {guest} cannot be read"));
        Description::of(guest)?
            .field(FIELD)
            .map(|text| read(text.to_owned()).ok_or_else(damaged))
            .transpose()
    }
}

/// One write to the config, in which `None` removes a key.
async fn write(
    adapter: &Adapter<'_>,
    guest: &Guest,
    label: &str,
    edits: Vec<(String, Option<String>)>,
) -> Result<Plan> {
    if let Some(wait) = adapter.pve.blocking_lock(guest).await? {
        return Ok(wait.into());
    }
    let (mut request, mut after) = (Request::put(guest.path("/config")), guest.clone());
    let (mut change, mut deleted) = (Change::new(Report::about(guest.subject())), Vec::new());
    for (key, value) in edits {
        let before = after.config.shift_remove(&key);
        change =
            change.diffs((key != "description").then(|| Diff::value(&key, before, value.clone())));
        match value {
            Some(value) => {
                request = request.param(&key, &value);
                after.config.insert(key, value);
            }
            None => deleted.push(key),
        }
    }
    if !deleted.is_empty() {
        request = request.param("delete", deleted.join(","));
    }
    Ok(change
        .step(fenced(label.to_owned(), guest, request).effect(Effect::update_guest(after)))
        .into())
}

async fn keep(adapter: &Adapter<'_>, guest: &Guest, note: Option<&Note>) -> Result<Plan> {
    let (mut description, bare) = (Description::of(guest)?, Marker::new(guest.vmid));
    let mut marker = description.marker.take().unwrap_or_else(|| bare.clone());
    marker.set(
        FIELD,
        note.map(|note| BASE64.encode(json!(note).to_string())),
    );
    description.marker = Some(marker).filter(|marker| *marker != bare);
    let whole = Some(description.encode()?).filter(|whole| !whole.is_empty());
    write(
        adapter,
        guest,
        "update the marker",
        vec![("description".into(), whole)],
    )
    .await
}

/// Refuses, before the container is stopped, what would fail while its mount points are off.
async fn check(adapter: &Adapter<'_>, guest: &Guest, drives: &[Drive]) -> Result<()> {
    let refusal = |why: String| {
        Err(Error::setup(format!(
            "cannot snapshot {guest} with `unbind`: {why}"
        )))
    };
    if guest.get("protection") == Some("1") {
        return refusal("it is protected".into());
    }
    for drive in drives {
        let Some(id) = drive.storage() else {
            if adapter.pve.is_root() {
                continue;
            }
            return refusal(format!(
                "only root@pam may put back the host path at {}",
                drive.slot
            ));
        };
        let kind = adapter.pve.storage(&guest.node, id, None).await?.kind;
        if drive.slot == "rootfs" && matches!(kind.as_str(), "dir" | "nfs" | "cifs" | "lvm") {
            return refusal(format!(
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
    let mounts = guest.config.iter().filter(|(key, _)| key.starts_with("mp"));
    let mounts: BTreeMap<_, _> = mounts
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    if mounts.is_empty() {
        return Ok(None);
    }
    if let Some(wait) = adapter.pve.wait_for_running_task(guest).await? {
        return Ok(Some(wait.into()));
    }
    let power = adapter.pve.power(guest).await?;
    let (mut note, running) = (Note::of(guest)?.unwrap_or_default(), power.running);
    if mounts
        .iter()
        .any(|(slot, value)| note.mounts.get(slot) != Some(value))
        || running && !note.running
    {
        check(adapter, guest, &Drive::all(guest)?).await?;
        note.mounts.extend(mounts);
        note.running |= running;
        return keep(adapter, guest, Some(&note)).await.map(Some);
    }
    if !running {
        let edits = mounts.into_keys().map(|slot| (slot, None)).collect();
        return write(adapter, guest, "take the mount points off", edits)
            .await
            .map(Some);
    }
    if let Some(wait) = wait_for_ha_manager(guest, &power)? {
        return Ok(Some(wait.into()));
    }
    check_gentle(guest, &power, timeout.unwrap_or(SHUTDOWN_SECONDS))?;
    if adapter.observer.done(SHUT_DOWN).is_some() {
        return Ok(Some(follow_up(guest, "stop").into()));
    }
    // `ct_power` would not start it again in a run in which the reply to its shutdown was lost.
    let request = Request::post(guest.path("/status/shutdown"))
        .param("timeout", timeout.unwrap_or(SHUTDOWN_SECONDS));
    let step = Step::api_without_effect(SHUT_DOWN, request)
        .on_guest_despite_lock(guest.vmid)
        .wait_before_resending()
        .requires(guest.acl(), "VM.PowerMgmt")
        .raced_if("not running")
        .effect(Effect::power(&guest, PowerState::Stopped));
    let diff = Diff::value("status", Some("running".into()), Some("stopped".into()))
        .impact(Impact::Downtime);
    Ok(Some(
        Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into(),
    ))
}

/// The next step in undoing [`take_off`], if there is one.
pub(super) async fn put_back(adapter: &Adapter<'_>, guest: &Guest) -> Result<Option<Plan>> {
    let Some(Note { mounts, running }) = Note::of(guest)? else {
        return Ok(None);
    };
    let missing = mounts
        .into_iter()
        .filter(|(slot, _)| guest.get(slot).is_none());
    let edits: Vec<_> = missing.map(|(slot, value)| (slot, Some(value))).collect();
    if !edits.is_empty() {
        return write(adapter, guest, "put the mount points back", edits)
            .await
            .map(Some);
    }
    if running {
        match adapter
            .ask_about(guest, "ct_power", json!({ "state": "started" }))
            .await?
        {
            Plan::Converged(_) => {}
            plan => return Ok(Some(plan)),
        }
    }
    keep(adapter, guest, None).await.map(Some)
}
