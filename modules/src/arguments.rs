//! What the arguments of many modules have in common.

use pvbook_converge::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Presence {
    #[default]
    Present,
    Absent,
}

/// Refuses arguments for each rule that they break.
pub(crate) fn refuse_if<'a>(rules: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    Error::all(rules.into_iter().filter(|(broken, _)| *broken).map(|(_, why)| Error::invalid(why)))
}
