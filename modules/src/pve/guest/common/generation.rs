//! The `generation` of a VM's system: a text of the user's, whose change calls for a rebuild.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pvbook_converge::{Error, Guest, Json, Observer, Result};

use super::{Description, Marker};

const FIELD: &str = "generation";
const LONGEST: usize = 64;
/// The key under which a task that can rebuild its VM notes its generation.
const OF_TASK: &str = "the generation to rebuild to";
/// All but what a marker's value can hold as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'=')
    .remove(b',');

pub(crate) fn check(generation: Option<&str>) -> Result<()> {
    if generation.is_none_or(|text| (1..=LONGEST).contains(&text.chars().count())) {
        return Ok(());
    }
    Err(Error::invalid(format!("`generation` takes 1 to {LONGEST} characters")).at("generation"))
}

/// Any text, as a value for the marker.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(crate) fn unescape(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}

pub(crate) fn of(description: &Description) -> Option<String> {
    description.field(FIELD).map(unescape)
}

pub(crate) fn record(marker: &mut Marker, generation: Option<&str>) {
    marker.set(FIELD, generation.map(escape));
}

/// Tells the task's clone that a later stage can rebuild the VM. A new VM then records `generation`, and another
/// template is left for that stage to report.
pub(crate) fn announce(observer: &Observer, generation: Option<&str>) -> Result<()> {
    observer.pin(OF_TASK, || Ok(generation.into()))?;
    Ok(())
}

pub(crate) fn is_announced(observer: &Observer) -> bool {
    observer.pinned(OF_TASK).is_some()
}

/// Adds the task's `generation`, if it has one, to the marker of the VM that it is about to make.
pub(crate) fn record_announced(observer: &Observer, new_vm: &mut Guest) -> Result<()> {
    if let Some(Json::String(generation)) = observer.pinned(OF_TASK) {
        let mut description = Description::of(new_vm)?;
        description.set(FIELD, Some(escape(&generation)));
        new_vm.set("description", Some(description.encode()?));
    }
    Ok(())
}
