//! The `mode`, `owner`, `group` and SELinux arguments that every file module takes.

use pvbook_converge::{Diff, Result};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Mode;
use super::context::Context;
use super::entry::{Entry, Kind};
use super::result_diff::AttributeDiff;

pub(super) const CHATTR: &str = "have a `file` task run chattr after this one";

/// Ansible's other common file arguments.
pub(crate) const REFUSED: &[(&str, &str)] = &[("attributes", CHATTR), ("attr", CHATTR)];

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct Access {
    /// Permissions, as `'0644'` or `u=rw,go=r`.
    pub mode: Option<Mode>,
    /// The owning user's name or number.
    pub owner: Option<String>,
    /// The owning group's name or number.
    pub group: Option<String>,
    /// Overwrite in place if the file cannot be replaced atomically, as when it is bind-mounted.
    #[serde(default)]
    pub unsafe_writes: bool,
    #[serde(flatten)]
    pub context: Context,
}

/// Commands such as `chmod 00644`, to which the path is still to be appended, and what they change.
#[derive(Default)]
pub(crate) struct Adjustment {
    pub commands: Vec<String>,
    pub diffs: Vec<Diff>,
    /// The same changes, for the result.
    pub attributes: AttributeDiff,
}

impl Adjustment {
    pub fn script(&self, path_word: &str) -> String {
        self.commands
            .iter()
            .map(|command| format!("{command} {path_word} || exit\n"))
            .collect()
    }
}

impl Access {
    pub fn check(&self) -> Result<()> {
        self.context.check()?;
        if let Some(mode) = &self.mode {
            mode.resolve(0, false, 0)?;
        }
        Ok(())
    }

    /// Shell text for [`super::Probe::also`] that prints a field `unknown` for an owner or group that the target lacks.
    pub(super) fn look_up_owners(&self) -> String {
        let mut text = String::new();
        for (what, database, name) in [
            ("user", "passwd", &self.owner),
            ("group", "group", &self.group),
        ] {
            if let Some(name) = name {
                // 2 is getent's status for a missing key, as opposed to a missing getent.
                text.push_str(&format!(
                    "getent {database} -- {name} >/dev/null 2>&1; [ $? != 2 ] || pv_field unknown {what}' '{name}\n",
                    name = quote(name)
                ));
            }
        }
        text
    }

    /// The commands that give an existing entry this owner, group, mode and context.
    pub fn adjust(&self, path: &str, entry: &Entry, umask: u32) -> Result<Adjustment> {
        let mut adjustment = Adjustment::default();
        let mut add = |command: String, what: &str, before: String, after: String| {
            adjustment.commands.push(command);
            adjustment
                .attributes
                .set(what, before.as_str(), after.as_str());
            adjustment.diffs.push(Diff::value(
                format!("{path} {what}"),
                Some(before),
                Some(after),
            ));
        };
        if let Some((current, options)) = entry.context.as_ref().zip(self.context.options()) {
            let wanted = self.context.over(current);
            if wanted != *current {
                add(
                    format!("chcon -h {options}"),
                    "secontext",
                    current.clone(),
                    wanted,
                );
            }
        }
        let mut changes_owner = false;
        for (program, what, wanted, name, id) in [
            ("chown", "owner", &self.owner, entry.owner_name(), entry.uid),
            ("chgrp", "group", &self.group, entry.group_name(), entry.gid),
        ] {
            if let Some(wanted) = wanted
                .as_ref()
                .filter(|wanted| **wanted != name && wanted.parse() != Ok(id))
            {
                add(
                    format!("{program} -h -- {}", quote(wanted)),
                    what,
                    name,
                    wanted.clone(),
                );
                changes_owner = true;
            }
        }
        if let Some(mode) = &self.mode
            && entry.kind() != Kind::Link
        {
            let bits = mode.resolve(entry.mode(), entry.is_directory(), umask)?;
            if bits != entry.mode() {
                add(
                    chmod(bits),
                    "mode",
                    format!("{:04o}", entry.mode()),
                    format!("{bits:04o}"),
                );
            } else if changes_owner && bits & 0o6000 != 0 {
                // A change of owner clears the set-id bits.
                adjustment.commands.push(chmod(bits));
            }
        }
        Ok(adjustment)
    }

    /// The commands that give this owner, group, mode and context to an entry that is about to be made.
    pub(super) fn for_new(&self, kind: Kind, umask: u32) -> Result<Adjustment> {
        let mut commands = Vec::new();
        if let Some(options) = self.context.options() {
            commands.push(format!("[ -z \"$pv_selinux\" ] || chcon -h {options}"));
        }
        if let Some(owner) = &self.owner {
            commands.push(format!("chown -h -- {}", quote(owner)));
        }
        if let Some(group) = &self.group {
            commands.push(format!("chgrp -h -- {}", quote(group)));
        }
        if let Some(mode) = &self.mode
            && kind != Kind::Link
        {
            let is_directory = kind == Kind::Directory;
            let initial = if is_directory { 0o777 } else { 0o666 } & !umask;
            commands.push(chmod(mode.resolve(initial, is_directory, umask)?));
        }
        Ok(Adjustment {
            commands,
            ..Adjustment::default()
        })
    }

    /// Shell text that makes a directory and its missing parents, giving each new one this access.
    pub fn make_directories(&self, path_word: &str, umask: u32) -> Result<String> {
        let adjust = self.for_new(Kind::Directory, umask)?.script("\"$1\"");
        if adjust.is_empty() {
            return Ok(format!("mkdir -p {path_word} || exit\n"));
        }
        Ok(format!(
            "pv_mkdir() {{\n\
             case $1 in ?*/*) [ -d \"${{1%/*}}\" ] || pv_mkdir \"${{1%/*}}\";; esac\n\
             [ ! -d \"$1\" ] || return 0\n\
             mkdir \"$1\" || [ -d \"$1\" ] || exit\n\
             {adjust}}}\n\
             pv_mkdir {path_word}\n"
        ))
    }
}

/// With fewer than five digits, GNU's chmod keeps a directory's set-id bits.
fn chmod(bits: u32) -> String {
    format!("chmod {bits:05o}")
}
