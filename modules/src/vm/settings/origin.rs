//! What a guest or a disk was made from. PVE does not keep that, so the marker holds a hash of it, with which a later
//! run compares its own arguments.

use pvbook_converge::{Guest, Result};
use sha2::{Digest, Sha256};

use super::compare::Edit;
use super::keys::Form;
use crate::guest::Description;

/// The marker's field for the source of the disk at `slot`.
pub(super) fn import_field(slot: &str) -> String {
    format!("from.{slot}")
}

fn fingerprint(source: &str) -> String {
    format!("{:.12}", hex::encode(Sha256::digest(source)))
}

/// Adds the field to the description's marker, if it has one.
pub(crate) fn record(description: &mut Description, field: &str, source: &str) {
    description.set(field, Some(fingerprint(source)));
}

/// False where nothing was recorded.
pub(crate) fn differs(guest: &Guest, field: &str, source: &str) -> Result<bool> {
    Ok(Description::of(guest)?.field(field).is_some_and(|recorded| recorded != fingerprint(source)))
}

/// Records the source of each disk that the edits import, and forgets that of each slot which they empty or fill anew.
pub(super) fn record_imports(description: &mut Description, edits: &[Edit]) {
    for edit in edits.iter().filter(|edit| edit.key.form == Form::Drive) {
        let field = import_field(&edit.name);
        match edit.new_props().as_ref().and_then(|props| props.get("import-from")) {
            Some(source) => record(description, &field, source),
            None if edit.old.is_none() || edit.new.is_none() => description.set(&field, None),
            None => {}
        }
    }
}
