//! What the arguments of many modules have in common.

use pvbook_converge::{Error, Json, Observer, Plan, Result};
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

/// Refuses arguments for each rule that they break.
pub(crate) fn refuse_if<'a>(rules: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    Error::all(
        rules
            .into_iter()
            .filter(|(broken, _)| *broken)
            .map(|(_, why)| Error::invalid(why)),
    )
}

/// What the module `name` would do next, as part of this task. `args` is an object, whose nulls count as not given.
pub(crate) async fn plan_of(observer: &Observer, name: &str, args: Json) -> Result<Plan> {
    let spec =
        crate::find(name).ok_or_else(|| Error::failed(format!("this build has no `{name}`")))?;
    let Json::Object(mut args) = args else {
        return Err(Error::failed(format!(
            "the arguments for `{name}` are not a map"
        )));
    };
    args.retain(|_, value| !value.is_null());
    observer.plan_of(spec, args).await
}
