//! The SELinux arguments that every file module takes.

use pvbook_converge::{Error, Result};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct Context {
    /// The user part of the SELinux context. Like the other parts, it has no effect where SELinux is off.
    seuser: Option<String>,
    /// The role part of the SELinux context.
    serole: Option<String>,
    /// The type part of the SELinux context.
    setype: Option<String>,
    /// The level part of the SELinux context, such as `s0`.
    selevel: Option<String>,
}

impl Context {
    /// Each part in a context's order: its argument's name, `chcon`'s option, and what is wanted.
    fn parts(&self) -> [(&str, &str, Option<&str>); 4] {
        [
            ("seuser", "-u", self.seuser.as_deref()),
            ("serole", "-r", self.serole.as_deref()),
            ("setype", "-t", self.setype.as_deref()),
            ("selevel", "-l", self.selevel.as_deref()),
        ]
    }

    pub(super) fn check(&self) -> Result<()> {
        match self
            .parts()
            .into_iter()
            .find(|(_, _, wanted)| *wanted == Some("_default"))
        {
            Some((name, ..)) => Err(Error::invalid(format!(
                "`{name}: _default` is not implemented"
            ))
            .help("a new file gets the policy's context anyway; for an old one, run restorecon")),
            None => Ok(()),
        }
    }

    /// The options that have `chcon` set the given parts, if there are any.
    pub(super) fn options(&self) -> Option<String> {
        let option =
            |(_, flag, wanted): (_, _, Option<&str>)| Some(format!("{flag} {}", quote(wanted?)));
        let options: Vec<_> = self.parts().into_iter().filter_map(option).collect();
        (!options.is_empty()).then(|| options.join(" "))
    }

    /// `current` with the given parts in place of its own. A level may hold colons.
    pub(super) fn over(&self, current: &str) -> String {
        let mut old = current.splitn(4, ':');
        let parts = self.parts().map(|(_, _, wanted)| wanted.or(old.next()));
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }
}
