//! Listing a directory tree, and adjusting many entries with few processes.

use indexmap::IndexMap;
use pvbook_converge::{Diff, Error, Result, Step};
use pvbook_remote::Script;

use super::entry::{Entry, FORMAT};
use super::{Access, Fields};

/// A recursive change shows this many entries, and counts the rest.
const SHOWN: usize = 50;

pub(super) struct Listed {
    pub path: Vec<u8>,
    pub entry: Entry,
}

impl Listed {
    pub fn path_text(&self) -> String {
        String::from_utf8_lossy(&self.path).into_owned()
    }
}

/// A command that reports each path given to it as the field `name`.
pub(super) fn stat_command(name: &str, follow: bool) -> String {
    format!(
        "stat {}-c \"${{pv_mark}}{name}={FORMAT}%n\"",
        if follow { "-L " } else { "" }
    )
}

/// A command that reports everything below `root` as the field `name`.
pub(super) fn list_command(name: &str, root: &str, follow: bool) -> String {
    let (flag, dangling) = if follow {
        ("-L ", "! -type l ")
    } else {
        ("", "")
    };
    format!(
        "find {flag}{root} -mindepth 1 {dangling}-exec {} {{}} +",
        stat_command(name, follow)
    )
}

pub(super) fn listed(fields: &Fields, name: &str) -> Result<Vec<Listed>> {
    let read = |line| {
        let (entry, path) = Entry::parse(line)
            .ok_or_else(|| Error::failed("cannot read the target's file listing"))?;
        Ok(Listed {
            path: path.to_vec(),
            entry,
        })
    };
    fields.all(name).map(read).collect()
}

/// Commands, each with the paths that need it.
#[derive(Default)]
pub(super) struct BatchedCommands {
    paths: IndexMap<String, Vec<u8>>,
    diffs: Vec<Diff>,
}

impl BatchedCommands {
    pub fn add(&mut self, command: String, path: &[u8]) {
        self.paths
            .entry(command)
            .or_default()
            .extend(path.iter().chain(b"\0"));
    }

    /// `followed` says that `entry` is what `path` leads to, should that be a link.
    pub fn adjust(
        &mut self,
        access: &Access,
        item: &Listed,
        umask: u32,
        followed: bool,
    ) -> Result<()> {
        let adjustment = access.adjust(&item.path_text(), &item.entry, umask)?;
        for command in adjustment.commands {
            self.add(
                if followed {
                    command.replacen(" -h ", " ", 1)
                } else {
                    command
                },
                &item.path,
            );
        }
        self.diffs.extend(adjustment.diffs);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn finish(mut self) -> (Vec<Step>, Vec<Diff>) {
        // Modes come last, as a change of owner clears the set-id bits.
        self.paths
            .sort_by_cached_key(|command, _| command.starts_with("chmod"));
        let step = |(command, paths): (String, Vec<u8>)| {
            let script = Script::new(format!("xargs -0 {command}"))
                .stdin(paths)
                .self_contained();
            Step::script(command, script)
        };
        (
            self.paths.into_iter().map(step).collect(),
            abridged(self.diffs),
        )
    }
}

pub(super) fn abridged(mut diffs: Vec<Diff>) -> Vec<Diff> {
    if diffs.len() > SHOWN {
        let more = diffs.split_off(SHOWN).len();
        diffs.push(Diff::value("further changes", None, Some(more.to_string())));
    }
    diffs
}
