//! Changes that someone has left pending, which a write to other keys must neither apply nor undo.

use pvbook_converge::{Error, Guest, GuestKind, Json, Observer, Power, Pve, Result};
use pvbook_pve::props::{Props, is_property_string};

use super::compare::Edit;
use super::{Settings, boot, origin};
use crate::pve::guest::cloud_init::restart;
use crate::pve::guest::common::{Description, Marker};

/// The marker's field that lists the changes which pvbook itself has left pending.
const FIELD: &str = "pending";
/// The parts of a device that PVE chooses or fills in, and that are therefore unknown before the write.
const CHOSEN_BY_PVE: &[&str] = &[
    "file",
    "format",
    "import-from",
    "macaddr",
    "media",
    "ms-cert",
    "size",
];

/// A value without the `ignored` parts, and with the others in a fixed order.
fn comparable(key: &str, value: Option<&str>, ignored: &[&str]) -> Option<String> {
    let value = value?;
    let Some(props) = Props::parse(key, value)
        .ok()
        .filter(|_| is_property_string(key))
    else {
        return Some(value.to_owned());
    };
    let kept = props.iter().filter(|(part, _)| !ignored.contains(part));
    let mut parts: Vec<_> = kept
        .map(|(part, value)| format!("{part}={value}"))
        .collect();
    parts.sort();
    Some(parts.join(","))
}

/// The field's entry for a pending key. It hashes the value in effect and the pending one, so that it does not fit
/// a change that someone else makes to the same key.
fn entry(guest: &Guest, key: &str) -> String {
    let old = comparable(key, guest.in_effect(key), &["size"]);
    let new = comparable(key, guest.get(key), CHOSEN_BY_PVE);
    format!(
        "{key}:{}",
        origin::fingerprint(&serde_json::json!([old, new]).to_string())
    )
}

fn is_recorded(guest: &Guest, description: &Description, key: &str) -> bool {
    let entries = description.field(FIELD).unwrap_or_default();
    guest.pending.contains_key(key)
        && entries
            .split(',')
            .any(|recorded| recorded == entry(guest, key))
}

/// Has the marker list pvbook's own pending changes, for the write that turns `before` into `after`.
pub(super) fn record(before: &Guest, after: &Guest, description: &mut Description) {
    if before.kind == GuestKind::Container {
        return;
    }
    let mut entries = Vec::new();
    for key in after
        .pending
        .keys()
        .filter(|key| !restart::is_reminder(after, key))
    {
        // Someone else's boot order remains theirs when a device drops out of it.
        let is_rewritten = key != boot::KEY && before.get(key) != after.get(key);
        if !before.pending.contains_key(key)
            || is_rewritten
            || is_recorded(before, description, key)
        {
            entries.push(entry(after, key));
        }
    }
    let bare = Marker::new(after.vmid);
    if !entries.is_empty() {
        description
            .marker
            .get_or_insert(bare)
            .set(FIELD, Some(entries.join(",")));
    } else if description.field(FIELD).is_some() {
        description.set(FIELD, None);
        description.marker.take_if(|marker| *marker == bare);
    }
}

/// [`check`], for a write that names no pending key.
pub(crate) async fn refuse_others(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    if guest.pending.is_empty() {
        return Ok(());
    }
    check(guest, &pve.power(guest).await?, |_| false)
}

/// PVE applies everything that is pending with any write to a stopped VM's config (qemu-server,
/// `vmconfig_apply_pending`), even a disk's destruction. A container takes only the keys that the write names.
///
/// Refuses such a write unless each pending change is one that pvbook has left, or one whose key the task `names`.
pub(crate) fn check(guest: &Guest, power: &Power, names: impl Fn(&str) -> bool) -> Result<()> {
    if power.running || guest.kind == GuestKind::Container {
        return Ok(());
    }
    let description = Description::of(guest)?;
    let names = |key: &str| names(key) || is_recorded(guest, &description, key);
    let is_own = |key: &str| match key {
        // Nobody can stage these two. They are what a write left that failed half-way.
        "name" | "description" => true,
        boot::KEY => names(key) || boot::differs_only_by(guest, names),
        "machine" => names(key) || names("ostype"),
        "bootdisk" => names(key) || names(boot::KEY),
        // A guest that powers itself off, or whose node fails, leaves the reminder of a restart pending.
        _ => names(key) || restart::is_reminder(guest, key),
    };
    let others: Vec<&str> = guest
        .pending
        .keys()
        .map(String::as_str)
        .filter(|key| !is_own(key))
        .collect();
    if others.is_empty() {
        return Ok(());
    }
    let Guest { vmid, node, .. } = guest;
    Err(Error::setup(format!(
        "{guest} is stopped with pending changes to {}, which PVE would apply along with any other setting",
        others.join(", ")
    ))
    .help(format!(
        "start the VM to apply them, or name them in this task; to drop them, on {node}, run `qm set {vmid} --revert {}`",
        others.join(",")
    )))
}

/// The `boot` setting that keeps a pending boot order, if the edits would undo it.
///
/// When PVE drops a device from the order or appends a CD-ROM, it starts from the order in effect and overwrites a
/// pending one. It takes the keys of a request in no fixed order, so the next round may have to send this again.
pub(super) fn boot_order(
    observer: &Observer,
    guest: &Guest,
    edits: &[Edit],
) -> Result<Option<Settings>> {
    if let Some(overwritten) = boot::overwritten(guest, edits) {
        let kept = boot::side_effect(guest, edits)
            .map_or(guest.get(boot::KEY).map(str::to_owned), |diff| diff.after);
        observer.pin(&boot_note(guest), || {
            Ok(serde_json::json!({ "overwritten": overwritten, "kept": kept }))
        })?;
        return setting(kept.as_deref()).map(Some);
    }
    let kept = overwritten_boot_order(observer, guest);
    kept.map(|order| setting(order.as_deref())).transpose()
}

fn boot_note(guest: &Guest) -> String {
    format!("pending boot order of {}", guest.vmid)
}

/// The `boot` setting that is to be sent again, if PVE has overwritten it in this task's last write.
pub(crate) fn overwritten_boot_order(observer: &Observer, guest: &Guest) -> Option<Option<String>> {
    let noted = observer.pinned(&boot_note(guest))?;
    let text = |key| noted.get(key).and_then(Json::as_str);
    if text("overwritten") != guest.get(boot::KEY).map(str::trim) {
        return None;
    }
    Some(text("kept").map(str::to_owned))
}

fn setting(order: Option<&str>) -> Result<Settings> {
    match order {
        Some(order) => Settings::one(boot::KEY, order),
        None => Settings::one("delete", boot::KEY),
    }
}
