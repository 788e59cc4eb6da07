//! What the marker remembers of the keys and accounts that cloud-init has put on a VM's disk.
//!
//! It is written in the same request as the change to `sshkeys`, so no run can end between the two.

use pvbook_cluster::sha256;
use std::collections::BTreeSet;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pvbook_converge::{Guest, GuestKind, Result};
use pvbook_pve::props::Props;
use pvbook_pve::sshkeys;

use crate::pve::guest::common::{Description, Marker};

/// Fingerprints of keys that may be on the disk. Those that `sshkeys` no longer has are the revoked ones.
const KEYS: &str = "ssh.keys";
/// The same for keys that a copy's source may never have had on its disk, such as those that a template lists.
const UNCERTAIN: &str = "ssh.maybe";
/// Fingerprints of keys that are gone from the disk, and that a snapshot may still hold.
const REMOVED: &str = "ssh.gone";
/// A hash of `vmgenid` when those were last seen to be gone.
const GENERATION: &str = "ssh.gen";
/// The values that `ciuser` had when keys were put there.
const USERS: &str = "ssh.users";
/// Stands for an unset `ciuser`. An account's name is percent-encoded, so it is never this.
const DEFAULT_USER: &str = "-";

/// The Base64 word of a line of `authorized_keys`, which is all that tells one key from another.
pub(super) fn key_in(line: &str) -> Option<&str> {
    // Every key begins with the length of its type's name as four bytes, of which three are zero.
    let is_key = |word: &&str| {
        word.starts_with("AAAA")
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
    };
    if line.trim_start().starts_with('#') {
        None
    } else {
        line.split_whitespace().find(is_key)
    }
}

pub(super) fn fingerprint(key: &str) -> String {
    format!("{:.12}", sha256(key.as_bytes()))
}

pub(super) fn configured_keys(guest: &Guest) -> BTreeSet<String> {
    let lines = sshkeys::decode(guest.get("sshkeys").unwrap_or_default());
    lines
        .iter()
        .filter_map(|line| key_in(line))
        .map(fingerprint)
        .collect()
}

/// Whether `cicustom` has this part. A `user` snippet replaces PVE's user data, so `sshkeys` and `ciuser`
/// then put nothing in the guest.
pub(super) fn has_snippet(guest: &Guest, part: &str) -> bool {
    let custom = guest
        .get("cicustom")
        .and_then(|text| Props::parse("cicustom", text).ok());
    custom.is_some_and(|custom| custom.get(part).is_some())
}

fn account(guest: &Guest) -> String {
    match guest.get("ciuser") {
        Some(name) => utf8_percent_encode(name, NON_ALPHANUMERIC).to_string(),
        None => DEFAULT_USER.to_owned(),
    }
}

fn list(field: Option<&str>) -> BTreeSet<String> {
    field
        .unwrap_or_default()
        .split(',')
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

fn store(marker: &mut Marker, field: &str, items: BTreeSet<String>) {
    marker.set(
        field,
        (!items.is_empty()).then(|| Vec::from_iter(items).join(",")),
    );
}

fn add(marker: &mut Marker, field: &str, items: impl IntoIterator<Item = String>) {
    let mut all = list(marker.get(field));
    all.extend(items);
    store(marker, field, all);
}

/// Notes what a config write leaves behind in the guest, and returns the warning for a former `ciuser` or `cipassword`.
pub(crate) fn note_change(
    before: &Guest,
    after: &Guest,
    never_booted: bool,
    description: &mut Description,
) -> Option<String> {
    if before.kind != GuestKind::Vm || has_snippet(before, "user") {
        return None;
    }
    let had_login = ["ciuser", "sshkeys", "cipassword"]
        .iter()
        .any(|key| before.get(key).is_some());
    let inherited = list(description.field(USERS)).contains(&account(before));
    let leaves_account =
        account(before) != account(after) && had_login && (inherited || !never_booted);

    let mut left_behind = configured_keys(before);
    let had_keys = !left_behind.is_empty();
    if !has_snippet(after, "user") {
        left_behind = &left_behind - &configured_keys(after);
    }
    if !never_booted && had_keys && (leaves_account || !left_behind.is_empty()) {
        let marker = description
            .marker
            .get_or_insert_with(|| Marker::new(before.vmid));
        add(marker, KEYS, left_behind);
        add(marker, USERS, [account(before)]);
    }
    let former = match before.get("ciuser") {
        Some(name) => format!("`{name}`"),
        None => "the image's default user".to_owned(),
    };
    if leaves_account {
        return Some(format!(
            "the account of {former} remains in {before} if it has booted with it, with its keys, password and \
             sudo rights, as cloud-init removes no account; the `user` module with `state: absent` does"
        ));
    }
    let leaves_password = before.get("cipassword").is_some() && after.get("cipassword").is_none();
    if leaves_password && !never_booted {
        return Some(format!(
            "the password of {former} still works in {before} if it has booted with it, as cloud-init removes \
             none; the `user` module with `password: '!'` does"
        ));
    }
    None
}

/// Notes in the marker of a clone, or of a restored copy, what the disk that it copies may hold.
pub(crate) fn note_inherited(source: &Guest, marker: &mut Marker) -> Result<()> {
    let description = Description::of(source)?;
    // A template that pvbook built from an image has never run.
    if source.kind != GuestKind::Vm || description.field(Marker::IMAGE).is_some() {
        return Ok(());
    }
    for field in [KEYS, UNCERTAIN, USERS] {
        add(marker, field, list(description.field(field)));
    }
    // The copy may be of a snapshot from before their removal.
    add(marker, UNCERTAIN, list(description.field(REMOVED)));
    let keys = configured_keys(source);
    if !keys.is_empty() && !has_snippet(source, "user") {
        add(
            marker,
            if source.is_template() {
                UNCERTAIN
            } else {
                KEYS
            },
            keys,
        );
        add(marker, USERS, [account(source)]);
    }
    Ok(())
}

/// PVE draws a new `vmgenid` at a rollback, and leaves the description as it is (qemu-server,
/// `__snapshot_rollback_hook`).
fn generation(guest: &Guest) -> String {
    fingerprint(guest.get("vmgenid").unwrap_or_default())
}

/// The fingerprints of the keys that were taken out of `sshkeys` and are not known to be gone from the guest.
pub(super) fn taken_out(guest: &Guest, description: &Description) -> BTreeSet<String> {
    let mut keys = list(description.field(KEYS));
    if description.field(GENERATION) != Some(&generation(guest)) {
        keys.extend(list(description.field(REMOVED)));
    }
    &keys - &configured_keys(guest)
}

/// The fingerprints of all keys to look for: those [taken out](taken_out), and those that a copy may have inherited.
pub(crate) fn revoked(guest: &Guest, description: &Description) -> BTreeSet<String> {
    let inherited = &list(description.field(UNCERTAIN)) - &configured_keys(guest);
    &taken_out(guest, description) | &inherited
}

/// The warning for a rollback or a restore to a time when `sshkeys` had keys that it has `now` lost.
pub(crate) fn warn_of_return(now: &Guest, then: &Guest) -> Option<String> {
    let returning = &configured_keys(then) - &configured_keys(now);
    if returning.is_empty() || has_snippet(then, "user") {
        return None;
    }
    Some(format!(
        "this puts {} back into the `sshkeys` of {now}, and so lets a revoked key log in until a task sets \
         `sshkeys` again",
        super::count(returning.len())
    ))
}

/// The accounts that `sshkeys` has served. `None` is the image's default user.
pub(super) fn accounts(description: &Description) -> Vec<Option<String>> {
    let decode = |name: &String| percent_decode_str(name).decode_utf8_lossy().into_owned();
    list(description.field(USERS))
        .iter()
        .map(|name| (name != DEFAULT_USER).then(|| decode(name)))
        .collect()
}

/// Notes that the revoked keys are gone. Former accounts stay noted, as they keep the keys that are revoked next.
pub(super) fn forget_revoked(guest: &Guest, description: &mut Description, has_snapshots: bool) {
    let mut removed = BTreeSet::new();
    if has_snapshots {
        removed = &list(description.field(REMOVED)) | &revoked(guest, description);
    }
    let Some(marker) = &mut description.marker else {
        return;
    };
    marker.set(GENERATION, (!removed.is_empty()).then(|| generation(guest)));
    store(marker, REMOVED, removed);
    for field in [KEYS, UNCERTAIN] {
        store(
            marker,
            field,
            &list(marker.get(field)) & &configured_keys(guest),
        );
    }
    if [KEYS, UNCERTAIN, REMOVED]
        .iter()
        .all(|field| marker.get(field).is_none())
    {
        let mut users = list(marker.get(USERS));
        users.remove(&account(guest));
        store(marker, USERS, users);
    }
}
