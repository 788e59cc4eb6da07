//! What the arguments of many modules have in common.

use pvbook_converge::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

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

/// Reads an argument for which Ansible takes `''` as not given, as roles do with `default('')`.
pub(crate) fn unless_empty<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    Ok(text.filter(|text| !text.is_empty()))
}

/// Fails with each rule that is broken. A rule is whether it is broken, the argument to point at, and the message.
pub(crate) fn refuse_arguments<'a>(
    rules: impl IntoIterator<Item = (bool, &'a str, &'a str)>,
) -> Result<()> {
    let mut errors = Vec::new();
    for (is_broken, argument, message) in rules {
        if is_broken {
            errors.push(Error::invalid(message).at(argument));
        }
    }
    Error::all(errors)
}

/// A choice as a task spells it.
pub(crate) fn word_of(choice: &impl Serialize) -> String {
    let word = serde_json::json!(choice);
    word.as_str().unwrap_or_default().to_owned()
}
