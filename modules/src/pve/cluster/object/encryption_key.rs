//! The key with which a backup server's storage encrypts backups.
//!
//! The cluster may have the only copy. PVE deletes it with the storage and overwrites it with any key that it is
//! sent, and no earlier backup can be read after that (pve-storage, `PBSPlugin.pm`). The storage's definition shows
//! the key's fingerprint, or 1 for a key that has none.

use pvbook_cluster::objects::field;
use pvbook_converge::{Diff, Error, Impact, Json, Result};

use super::Observed;

pub(super) const FIELD: &str = "encryption-key";
/// Has PVE make a key.
const AUTOGEN: &str = "autogen";
const NO_FINGERPRINT: &str = "1";

/// The fingerprint in a key file, in the form in which the storage's definition would show it.
fn fingerprint(key: &str) -> Result<String> {
    let file = serde_json::from_str::<Json>(key)
        .ok()
        .filter(|file| file.get("data").is_some());
    let file = file.ok_or_else(|| {
        Error::invalid("`encryption-key` takes `autogen`, or the JSON of a key file")
    })?;
    let shown = field(&file, "fingerprint");
    Ok(if shown.is_empty() {
        NO_FINGERPRINT.to_owned()
    } else {
        shown
    })
}

fn require_consent(observed: &Observed, deed: &str) -> Result<()> {
    let (name, id) = (&observed.object.name, &observed.object.id.id);
    if observed.object.may_discard_key {
        return Ok(());
    }
    let message = format!(
        "{deed} {name} deletes its encryption key, without which its backups cannot be read"
    );
    let help = format!(
        "keep a copy of /etc/pve/priv/storage/{id}.enc, then give `pve_storage` `discard_encryption_key: true`"
    );
    Err(Error::setup(message)
        .help(help)
        .at(observed.object.id_argument))
}

/// Decides what becomes of the key. `wanted` is the task's, if it gives one; empty text asks for none.
/// `has_written` says that the task has created or updated the storage, or may have.
pub(super) fn settle(
    observed: &mut Observed,
    wanted: Option<String>,
    has_written: bool,
) -> Result<()> {
    let present = observed
        .current
        .as_ref()
        .map(|storage| field(storage, FIELD))
        .filter(|shown| !shown.is_empty());
    if observed.removes() && present.is_some() {
        return require_consent(observed, "removing");
    }
    let Some(wanted) = wanted.filter(|_| observed.after().is_some()) else {
        return Ok(());
    };
    let after = match wanted.trim() {
        "" => None,
        AUTOGEN => present.clone().or(Some(NO_FINGERPRINT.to_owned())),
        key => Some(fingerprint(key).map_err(|error| observed.object.blame(error, FIELD))?),
    };
    if after == present {
        if present.as_deref() == Some(NO_FINGERPRINT) && wanted.trim() != AUTOGEN && !has_written {
            let name = &observed.object.name;
            let warning = format!(
                "{name} keeps its encryption key, which has no fingerprint to compare with the task's"
            );
            observed.report = std::mem::take(&mut observed.report).warn(warning);
        }
        return Ok(());
    }
    if present.is_some() {
        require_consent(
            observed,
            if after.is_some() {
                "giving another key to"
            } else {
                "ending the encryption of"
            },
        )?;
    }
    let impact = if present.is_some() {
        Impact::Destroys
    } else {
        Impact::Live
    };
    let hidden = |key: &Option<String>, word: &str| key.as_ref().map(|_| word.to_owned());
    let diff = Diff::value(
        format!("{}: {FIELD}", observed.object.name),
        hidden(&present, "(old)"),
        hidden(&after, "(new)"),
    );
    observed.side_effects.push(diff.impact(impact));
    observed.key_change = Some(KeyChange {
        key: wanted.trim().to_owned(),
        shown: after,
    });
    Ok(())
}

/// A write of the key.
pub(super) struct KeyChange {
    /// What is sent; empty to remove the key.
    pub key: String,
    /// What the storage's definition will show.
    pub shown: Option<String>,
}
