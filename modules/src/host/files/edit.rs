//! Planning the script that brings one file to the wanted content and access.

use pvbook_converge::{Change, Diff, Done, Error, Map, Observer, Plan, Report, Result, Step};
use pvbook_remote::{Attributes, Content, Output, Script, lines_of, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::{Entry, FORMAT, Kind, fields};
use super::path::exact;
use super::privacy::Privacy;
use super::probe::DIFF_LIMIT;
use super::{Access, File};
use crate::host::files::split;

/// How a file is written.
#[derive(Clone, Copy)]
pub(crate) struct WriteOptions<'a> {
    pub access: &'a Access,
    pub backup: bool,
    /// A command in which `%s` stands for the new file.
    pub validate: Option<&'a str>,
    /// Make missing parent directories.
    pub parents: bool,
    /// Permissions that the file does not get unless `access` has a mode, because its source lacks them.
    pub withheld: u32,
}

impl<'a> WriteOptions<'a> {
    pub fn new(access: &'a Access) -> Self {
        Self {
            access,
            backup: false,
            validate: None,
            parents: false,
            withheld: 0,
        }
    }

    pub fn check(&self) -> Result<()> {
        if let Some(command) = self.validate {
            validator(command)?;
        }
        self.access.check()
    }
}

/// The arguments of a module that saves a file's new content.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SaveArguments {
    /// Keep a dated copy of the old file.
    #[serde(default)]
    pub backup: bool,
    /// A command that must accept the new file, `%s`, first.
    validate: Option<String>,
    #[serde(flatten)]
    pub access: Access,
}

impl SaveArguments {
    pub fn write_options(&self) -> WriteOptions<'_> {
        WriteOptions {
            backup: self.backup,
            validate: self.validate.as_deref().filter(|text| !text.is_empty()),
            ..WriteOptions::new(&self.access)
        }
    }

    /// For a module with `create`, which also makes the file's directory. See [`WriteOptions::withheld`].
    pub fn creating(&self, withheld: u32) -> WriteOptions<'_> {
        WriteOptions {
            parents: true,
            withheld,
            ..self.write_options()
        }
    }
}

fn validator(command: &str) -> Result<String> {
    if !command.contains("%s") {
        return Err(Error::invalid(format!(
            "validate must contain %s: {command}"
        )));
    }
    let word = |word: &String| {
        let parts = word.split("%%").map(|part| {
            part.split("%s")
                .map(quote)
                .collect::<Vec<_>>()
                .join("\"$pv_new\"")
        });
        parts.collect::<Vec<_>>().join("%")
    };
    Ok(split(command)?
        .iter()
        .map(word)
        .collect::<Vec<_>>()
        .join(" "))
}

/// The status and the streams of the `validate` command, if that is what made a write fail.
fn validation_fields(output: &Output) -> Option<Map> {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    let (_, details) = complaint.split_once("failed to validate: rc:")?;
    let (status, both_streams) = details.split_once(" error:")?;
    let stderr = both_streams.strip_suffix(&*stdout).unwrap_or(both_streams);
    Some(fields([
        ("exit_status", status.parse::<i32>().ok()?.into()),
        ("stdout_lines", lines_of(&stdout).into()),
        ("stdout", stdout.as_ref().into()),
        ("stderr_lines", lines_of(stderr).into()),
        ("stderr", stderr.into()),
    ]))
}

/// Where new content comes from.
#[derive(Clone)]
pub(crate) enum Source {
    Local(Content),
    /// A shell word for a file on the target.
    Remote(String),
}

/// One script, and what it changes.
pub(crate) struct Edit {
    pub script: Script,
    pub diffs: Vec<Diff>,
    pub backup: Option<String>,
    /// The content is replaced, as opposed to only the owner or mode.
    pub rewrites: bool,
    label: String,
    lock: String,
    /// The path as it was found, for the result of a failure.
    described: Map,
}

impl Edit {
    /// Hosts that delegate edits of one file to one machine take turns, so none is lost.
    pub fn step(&self) -> Step {
        let described = self.described.clone();
        Step::script(&self.label, self.script.clone())
            .exclusive(&self.lock)
            .describe_failure(move |output| {
                validation_fields(output).unwrap_or_else(|| described.clone())
            })
    }

    /// See [`Script::brief`].
    pub(super) fn brief(self) -> Self {
        Self {
            script: self.script.brief(),
            ..self
        }
    }

    /// The whole of a task's change.
    pub fn plan(self, mut report: Report) -> Plan {
        if let Some(backup) = &self.backup {
            report = report.with("backup_file", backup.as_str());
        }
        Change::new(report)
            .step(self.step())
            .diffs(self.diffs)
            .last()
            .into()
    }
}

/// A file's content for a diff. `None` stands for content that was not fetched.
fn shown(content: Option<&[u8]>, size: Option<u64>) -> String {
    let text = content.filter(|bytes| bytes.len() as u64 <= DIFF_LIMIT && !bytes.contains(&0));
    match (text, size) {
        (Some(text), _) => String::from_utf8_lossy(text).into_owned(),
        (None, Some(size)) => format!("({size} bytes, not shown)\n"),
        (None, None) => "(new content, not shown)\n".to_owned(),
    }
}

impl File {
    /// The permissions to withhold from this file when `text` is added to it. Only a new file is kept private for a
    /// Vault value: the other lines of an existing one have readers of their own.
    pub(super) fn withheld_for(&self, observer: &Observer, text: &str) -> u32 {
        if !self.exists() && observer.holds_vault_value(text) {
            Privacy::of_vault().withheld_from(self)
        } else {
            0
        }
    }

    /// The edit, if one is needed, that makes `wanted` this file's content. The file must have been probed with its content.
    pub fn edit(&self, wanted: &[u8], options: WriteOptions<'_>) -> Result<Option<Edit>> {
        if self.content.as_deref() == Some(wanted) {
            return self.adjust(options.access);
        }
        self.replace(Source::Local(wanted.into()), options)
            .map(Some)
    }

    /// The edit, if one is needed, that gives an existing file the owner, group and mode of `access`.
    pub fn adjust(&self, access: &Access) -> Result<Option<Edit>> {
        let Some(entry) = &self.entry else {
            return Ok(None);
        };
        let adjustment = access.adjust(&self.path, entry, self.umask)?;
        let text = adjustment.script(&self.word());
        Ok(self.brief_edit("set the owner and mode of", text, adjustment.diffs))
    }

    /// The path's own mode, owner and size, as results give them.
    pub fn summary(&self) -> Map {
        self.link
            .as_ref()
            .map(|(link, _)| link)
            .or(self.entry.as_ref())
            .map(Entry::summary)
            .unwrap_or_default()
    }

    /// The path with its [summary](File::summary).
    pub fn described(&self) -> Map {
        let mut described = fields([("path", self.path.as_str().into())]);
        described.extend(self.summary());
        described
    }

    /// A failure whose result describes the path.
    pub(super) fn refusal(&self, message: String) -> Error {
        let mut error = Error::failed(message).with_all(self.described());
        let warnings = self.unknown_owner_warnings();
        if !warnings.is_empty() {
            error = error.with("warnings", warnings);
        }
        error
    }

    /// For a file that was probed with [`Access::look_up_owners`].
    pub(super) fn unknown_owner_warnings(&self) -> Vec<String> {
        let warning = |owner| {
            let owner = String::from_utf8_lossy(owner);
            format!("failed to look up {owner}; a run needs an earlier task to make it")
        };
        self.fields.all("unknown").map(warning).collect()
    }

    /// The plan for `edit`, whose result describes the path as it is afterwards.
    pub fn conclude(&self, edit: Option<Edit>, report: Report) -> Plan {
        let report = report.with_all(self.summary());
        match edit {
            Some(edit) => self.end_change_with(Change::new(report), edit),
            None => report.into(),
        }
    }

    /// Makes `edit` the last step of `change`, and has the result describe the path as it is afterwards.
    pub(super) fn end_change_with(&self, change: Change, edit: Edit) -> Plan {
        self.end_change_with_fields(change, edit, |_| Map::new())
    }

    /// As [`File::end_change_with`], with more fields that are made from what the steps printed.
    pub(super) fn end_change_with_fields(
        &self,
        change: Change,
        mut edit: Edit,
        more_fields: impl FnOnce(&[Done]) -> Map + 'static,
    ) -> Plan {
        edit.script = edit
            .script
            .followed_by(&format!("stat -c \"{FORMAT}\" {}", exact(&self.path)));
        let step = edit.step();
        let backup = edit.backup;
        let change = change
            .step(step)
            .diffs(edit.diffs)
            .finish(|mut report, done| {
                if let Some(path) = backup {
                    report = report.with("backup_file", path);
                }
                let output = done.last().and_then(|done| done.output.as_ref());
                if let Some((entry, _)) = output.and_then(|output| Entry::parse(&output.stdout)) {
                    report = report.with_all(entry.summary());
                }
                Ok(report.with_all(more_fields(&done)))
            });
        change.into()
    }

    /// The edit that deletes this file, if it exists.
    pub fn remove(&self) -> Option<Edit> {
        if !self.exists() {
            return None;
        }
        let before = self
            .content
            .as_deref()
            .map(|bytes| match str::from_utf8(bytes) {
                Ok(text) => text.to_owned(),
                Err(_) => format!("({} bytes, not shown)\n", bytes.len()),
            });
        let text = format!("rm -f -- {}", quote(&self.path));
        Some(self.change("remove", text, vec![self.content_diff(before, None)]))
    }

    /// A diff of this file's content, which is private if the file is so now.
    fn content_diff(&self, before: Option<String>, after: Option<String>) -> Diff {
        let diff = Diff::text(&self.path, before, after);
        match &self.entry {
            Some(entry) => diff.with_file_mode(entry.mode()),
            None => diff,
        }
    }

    /// Any other change to this path. `verb` leads the step's name.
    pub fn change(&self, verb: &str, text: String, diffs: Vec<Diff>) -> Edit {
        Edit {
            script: Script::new(text).self_contained(),
            diffs,
            backup: None,
            rewrites: false,
            label: format!("{verb} {}", self.path),
            lock: format!("file {} on {}", self.real, self.machine),
            described: self.described(),
        }
    }

    /// A change by a script that soon ends, or `None` if `text` has no command.
    pub(super) fn brief_edit(&self, verb: &str, text: String, diffs: Vec<Diff>) -> Option<Edit> {
        if text.is_empty() {
            return None;
        }
        Some(self.change(verb, text, diffs).brief())
    }

    /// An edit that changes nothing, for a plan that only needs to describe the path after its other steps.
    pub(super) fn empty_edit(&self) -> Edit {
        self.change("look at", String::new(), Vec::new())
    }

    /// A new name beside the file, as Ansible gives to a backup.
    pub(super) fn backup_path(&self) -> String {
        let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%d@%H:%M:%S");
        format!("{}.{}.{now}~", self.path, fastrand::u32(1000..1_000_000))
    }

    /// Replaces the content, whatever it is now.
    pub fn replace(&self, source: Source, options: WriteOptions<'_>) -> Result<Edit> {
        if matches!(self.kind(), Some(Kind::Directory | Kind::Other)) {
            return Err(Error::failed(format!(
                "{} is not a regular file, so it is not replaced",
                self.path
            )));
        }
        let old = self
            .entry
            .as_ref()
            .filter(|entry| entry.kind() == Kind::File);
        let current = old.map_or(0o666 & !self.umask, Entry::mode);
        let asked = options
            .access
            .mode
            .as_ref()
            .map(|mode| mode.resolve(current, false, self.umask))
            .transpose()?;
        let narrowed = if asked.is_none() && current & options.withheld != 0 {
            Some(current & !options.withheld)
        } else {
            None
        };
        let mode = asked.or(narrowed);
        let backup = (options.backup && self.exists()).then(|| self.backup_path());
        let attributes = Attributes {
            owner: options.access.owner.clone(),
            group: options.access.group.clone(),
            mode: mode.map(|bits| format!("{bits:04o}")),
            mode_is_optional: narrowed.is_some(),
            private: mode
                .or(old.map(Entry::mode))
                .is_some_and(|bits| bits & 0o004 == 0),
            context: options.access.context.options(),
            parents: options.parents,
            backup: backup.clone(),
            validate: options.validate.map(validator).transpose()?,
            unsafe_writes: options.access.unsafe_writes,
        };
        let after = match &source {
            Source::Local(Content::Bytes(bytes)) => shown(Some(bytes), Some(bytes.len() as u64)),
            _ => shown(None, None),
        };
        let before = self
            .entry
            .as_ref()
            .map(|entry| shown(self.content.as_deref(), Some(entry.size)));
        let mut diffs = vec![
            self.content_diff(before, Some(after))
                .with_file_mode(mode.unwrap_or(current)),
        ];
        if let Some(entry) = old {
            diffs.extend(options.access.adjust(&self.path, entry, self.umask)?.diffs);
        }
        if let Some(bits) = narrowed {
            let before = old.map(|_| format!("{current:04o}"));
            diffs.push(Diff::value(
                format!("{} mode", self.path),
                before,
                Some(format!("{bits:04o}")),
            ));
        }
        let script = match source {
            Source::Local(content) => Script::write_file(&self.real, content, &attributes),
            Source::Remote(word) => Script::copy_file(&word, &self.real, &attributes),
        };
        Ok(Edit {
            script,
            backup,
            rewrites: true,
            ..self.change("write", String::new(), diffs)
        })
    }
}

/// The `msg` of a text module: its own, and whether the owner or mode changed.
pub(super) fn with_access_note(message: &str, edit: Option<&Edit>) -> String {
    const NOTE: &str = "ownership, perms or SE linux context changed";
    match edit {
        Some(edit) if !edit.rewrites => NOTE.to_owned(),
        Some(edit) if edit.diffs.len() > 1 => format!("{message} and {NOTE}"),
        _ => message.to_owned(),
    }
}

pub(crate) fn finish(edit: Option<Edit>, report: Report) -> Plan {
    match edit {
        Some(edit) => edit.plan(report),
        None => report.into(),
    }
}
