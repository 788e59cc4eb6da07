//! What the arguments of many modules have in common.

use pvbook_converge::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Presence {
    #[default]
    Present,
    Absent,
}

impl Presence {
    pub fn wanted(self) -> bool {
        self == Self::Present
    }

    pub fn name(self) -> &'static str {
        if self.wanted() { "present" } else { "absent" }
    }
}

/// The default of an argument that is on unless it is turned off.
pub(crate) fn yes() -> bool {
    true
}

/// Refuses arguments for each rule that they break.
pub(crate) fn refuse_if<'a>(rules: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    Error::all(rules.into_iter().filter(|(broken, _)| *broken).map(|(_, why)| Error::invalid(why)))
}
