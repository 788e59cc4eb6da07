//! Asking a target's administration tools, and planning their commands.

use pvbook_converge::{Change, Diff, Done, Error, Look, Plan, Report, Result, Step};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::command::http::{Client, Response};
use crate::files::{Edit, Fields, File, Probe, decode, encode, lines_of};

/// Under `su` the `sbin` directories are not on the path, and a translated answer cannot be parsed.
pub(crate) const PRELUDE: &str = r#"export PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin" LC_ALL=C.UTF-8 LANGUAGE=
pv_has() { command -v "$1" >/dev/null; }
pv_need() { pv_has "$1" || { printf 'the target has no `%s`%s\n' "$1" "${2:+: $2}" >&2; exit 1; }; }
"#;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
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

pub(crate) fn script(text: &str) -> Script {
    Script::new(format!("{PRELUDE}{text}"))
}

/// What a target said through `pv_field`.
pub(crate) struct Answer {
    pub fields: Fields,
    machine: String,
    /// Nothing was applied by earlier tasks, as this is check mode.
    pub forecast: bool,
}

/// Runs shell text that changes nothing. Only an explicit `exit` fails the task.
pub(crate) async fn ask(look: &Look, text: &str) -> Result<Answer> {
    Ok(Answer::new(look, Fields::read(look, script(text).followed_by("true")).await?))
}

/// As [`ask`], in the same round trip as reading a file. The text finds the file's path in `$f`.
pub(crate) async fn ask_with(look: &Look, path: &str, text: &str) -> Result<(File, Answer)> {
    let mut file = Probe::new(path).follow(true).content().also(PRELUDE).also(text).on(look).await?;
    let answer = Answer::new(look, std::mem::take(&mut file.fields));
    Ok((file, answer))
}

/// A file's lines, without their line breaks; none if there is no file.
pub(crate) fn lines(file: &File) -> Result<Vec<String>> {
    Ok(decode(file.editable(true)?).split_terminator('\n').map(str::to_owned).collect())
}

/// The inverse of [`lines`].
pub(crate) fn joined(lines: &[String]) -> Vec<u8> {
    encode(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>())
}

impl Answer {
    pub fn new(look: &Look, fields: Fields) -> Self {
        Self { fields, machine: look.target_host().to_owned(), forecast: look.check_mode() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.has(name)
    }

    /// A field without its final line break; empty if there is none.
    pub fn get(&self, name: &str) -> String {
        self.fields.line(name).unwrap_or_default()
    }

    /// Something that the task needs is not there. In check mode an earlier task may be what makes it.
    pub fn missing(&self, message: impl Into<String>) -> Error {
        if self.forecast { Error::undetermined(message) } else { Error::failed(message) }
    }

    /// Hosts that delegate to one machine take turns at its `resource`.
    pub fn step(&self, resource: &str, label: impl Into<String>, script: Script) -> Step {
        Step::script(label, script).exclusive(format!("{resource} on {}", self.machine))
    }
}

/// Each item as one shell word, each after a space.
pub(crate) fn words<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!(" {}", quote(item.as_ref()))).collect()
}

/// The flags that are on, each after a space.
pub(crate) fn flags(flags: &[(&str, bool)]) -> String {
    flags.iter().filter(|(_, on)| *on).map(|(flag, _)| format!(" {flag}")).collect()
}

/// ` FLAG VALUE`, if there is a value.
pub(crate) fn option(flag: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!(" {flag} {}", quote(&value.to_string()))).unwrap_or_default()
}

/// A line break would smuggle a second entry into a line-based file.
pub(crate) fn check_line(argument: &str, value: &str) -> Result<()> {
    if value.contains(['\n', '\r', '\0']) {
        return Err(Error::invalid(format!("`{argument}` must be one line")));
    }
    Ok(())
}

/// Refuses a name that a program would take for an option.
pub(crate) fn check_name(argument: &str, value: &str) -> Result<()> {
    if value.trim().is_empty() || value.trim_start().starts_with('-') {
        return Err(Error::invalid(format!("`{argument}` cannot be empty or start with `-`: {value:?}")));
    }
    check_line(argument, value)
}

/// Refuses a name that would lead out of the directory that it is a file in.
pub(crate) fn check_file_name(argument: &str, value: &str) -> Result<()> {
    if value.contains('/') || matches!(value, "." | "..") {
        return Err(Error::invalid(format!("`{argument}` must be a plain name, without `/`: {value:?}")));
    }
    check_name(argument, value)
}

pub(crate) fn transition(key: impl Into<String>, before: impl ToString, after: impl ToString) -> Diff {
    Diff::value(key, Some(before.to_string()), Some(after.to_string()))
}

/// Adds what the steps printed.
pub(crate) fn with_output(report: Report, done: &[Done]) -> Report {
    let outputs = || done.iter().filter_map(|done| done.output.as_ref());
    let stdout: String = outputs().map(|output| output.stdout_text()).collect();
    let stderr: String = outputs().map(|output| output.stderr_text()).collect();
    report
        .with("stdout_lines", lines_of(&stdout))
        .with("stdout", stdout)
        .with("stderr_lines", lines_of(&stderr))
        .with("stderr", stderr)
}

/// The steps and diffs that a task turns out to need, if any.
#[derive(Default)]
pub(crate) struct Work {
    pub steps: Vec<Step>,
    pub diffs: Vec<Diff>,
}

impl Work {
    pub fn add(&mut self, step: Step, diffs: impl IntoIterator<Item = Diff>) {
        self.steps.push(step);
        self.diffs.extend(diffs);
    }

    pub fn edit(&mut self, edit: Option<Edit>) {
        if let Some(edit) = edit {
            self.add(edit.step(), edit.diffs);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn change(self, report: Report) -> Change {
        self.steps.into_iter().fold(Change::new(report), Change::step).diffs(self.diffs)
    }

    /// The task looks again after these steps.
    pub fn round(self, report: Report) -> Plan {
        if self.is_empty() { report.into() } else { self.change(report).into() }
    }

    /// The task ends with these steps.
    pub fn plan(self, report: Report) -> Plan {
        if self.is_empty() { report.into() } else { self.change(report).last().into() }
    }
}

/// A small document, fetched by the target.
pub(crate) async fn download(look: &Look, url: &str, validate_certs: bool) -> Result<Vec<u8>> {
    let client = Client::plain(url, validate_certs)?;
    client.check()?;
    let text =
        client.request(30).script(true, None) + "[ -z \"$pv_ok\" ] || { pv_field body; cat \"$pv_body\"; }";
    let mut fields = ask(look, &text).await?.fields;
    fields.take("body").ok_or_else(|| {
        Error::failed(format!("cannot fetch {}: {}", client.shown_url(), Response::read(&fields).message))
    })
}

/// What it takes to delete a file that was read, if it exists.
pub(crate) fn remove(file: &File) -> Option<Edit> {
    let before = file.content.as_deref().map(|bytes| match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => format!("({} bytes, not shown)\n", bytes.len()),
    });
    let text = format!("rm -f -- {}", quote(&file.path));
    file.exists().then(|| file.change("remove", text, vec![Diff::text(&file.path, before, None)]))
}

/// Fails with each message whose condition holds.
pub(crate) fn refuse(problems: &[(bool, &str)]) -> Result<()> {
    Error::all(problems.iter().filter(|(found, _)| *found).map(|(_, message)| Error::invalid(*message)))
}
