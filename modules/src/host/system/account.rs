//! The account databases, as `user`, `group` and `authorized_key` read and write them.

use pvbook_converge::{Error, Result, Step};

use crate::host::admin::{Answer, check_name, script};

pub(super) fn refuse_local(local: bool) -> Result<()> {
    if local {
        let error =
            Error::unsupported("`local: true` is not supported, as libuser's tools are not used");
        return Err(error.help("leave it out to use useradd's").at("local"));
    }
    Ok(())
}

/// Defines `pv_entry DATABASE KEY`, and reports whether there are only BusyBox's account tools.
pub(super) const LOOKUP: &str = r#"pv_entry() {
  if pv_has getent; then getent "$1" "$2" && return; fi
  k=$2 awk -F: -v db="$1" '$1 == ENVIRON["k"] || (db != "shadow" && $3 == ENVIRON["k"]) { print; exit }' "/etc/$1"
} 2>/dev/null
pv_has useradd || pv_field busybox
"#;

pub(super) struct Account {
    pub uid: u32,
    pub gid: u32,
    pub comment: String,
    pub home: String,
    pub shell: String,
}

impl Account {
    /// A lookup of `1000` also finds the account with that number, which is not the one named.
    pub fn parse(line: &str, name: &str) -> Option<Self> {
        let [found, _, uid, gid, comment, home, shell] = line.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        if found != name && name.parse::<u32>().is_ok() {
            return None;
        }
        Some(Self {
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            comment: comment.to_owned(),
            home: home.to_owned(),
            shell: shell.to_owned(),
        })
    }
}

pub(super) struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

impl Group {
    pub fn parse(line: &str) -> Option<Self> {
        let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let members = members.split(',').map(str::to_owned).collect();
        Some(Self {
            name: name.to_owned(),
            gid: gid.parse().ok()?,
            members,
        })
    }
}

/// The arguments that choose the number of a new user or group.
pub(super) struct Numbering {
    /// `uid` or `gid`.
    pub kind: &'static str,
    pub system: bool,
    pub min: Option<u32>,
    pub max: Option<u32>,
}

impl Numbering {
    /// Shell text that reports the first number that is not for the system's accounts.
    pub fn probe(&self) -> String {
        if !self.system {
            return String::new();
        }
        let key = self.kind.to_uppercase();
        format!(
            "pv_field first_ordinary; awk '$1 == \"{key}_MIN\" {{ print $2 }}' /etc/login.defs 2>/dev/null\n"
        )
    }

    /// A warning if an existing account has a number that these arguments would not have chosen. As in Ansible it
    /// keeps that number, which its files carry.
    pub fn warning(&self, answer: &Answer, name: &str, number: u32) -> Option<String> {
        // `nobody` and `nogroup` are the system's too, above the ordinary range.
        let ordinary = answer.get("first_ordinary").parse().unwrap_or(1000)..65_534;
        let kind = self.kind;
        let argument = if self.min.is_some_and(|min| number < min) {
            format!("{kind}_min")
        } else if self.max.is_some_and(|max| number > max) {
            format!("{kind}_max")
        } else if self.system && self.min.is_none() && ordinary.contains(&number) {
            "system".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "{name} keeps the {kind} {number}, which does not fit `{argument}`; give `{kind}` to change it"
        ))
    }
}

/// A value that becomes a field of `/etc/passwd` or its kin.
pub(super) fn check_field(argument: &str, value: &str) -> Result<()> {
    if value.contains([':', '\n', '\r']) {
        return Err(
            Error::invalid(format!("`{argument}` cannot hold a colon or a line break"))
                .at(argument),
        );
    }
    Ok(())
}

pub(super) fn check_account_name(argument: &str, value: &str) -> Result<()> {
    check_name(argument, value)?;
    check_field(argument, value)
}

pub(super) fn needs_shadow(what: &str) -> Error {
    Error::failed(format!("BusyBox's account tools cannot handle `{what}`"))
        .help("install the `shadow` package on the target first")
}

/// BusyBox has no usermod or groupmod. `word` is a shell word for the new value of a 1-based field.
pub(super) fn rewrite_field(file: &str, name_word: &str, field: usize, word: &str) -> String {
    format!(
        "cp -p {file} {file}+ && k={name_word} v={word} awk -F: -v OFS=: \
         '$1 == ENVIRON[\"k\"] {{ ${field} = ENVIRON[\"v\"] }} 1' {file} >{file}+ && mv {file}+ {file}"
    )
}

/// Runs the commands until one fails.
pub(super) fn step(answer: &Answer, label: String, commands: &[String]) -> Step {
    let text: String = commands
        .iter()
        .map(|command| format!("{command} || exit\n"))
        .collect();
    answer.step("accounts", label, script(&text).changes_accounts())
}
