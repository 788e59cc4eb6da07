use pvbook_converge::{Change, Error, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::{Entry, FORMAT};
use super::expand_path;
use crate::host::files::last_output;

pub(super) static SPEC: Spec = Spec::host::<TempFile>("tempfile")
    .no_check_mode()
    .example("- tempfile:\n    state: directory\n  register: scratch\n")
    .returns(&[("path", "The new file or directory.")]);

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    File,
    Directory,
}

/// Makes a temporary file or directory that only its owner can use.
#[derive(Deserialize, JsonSchema)]
struct TempFile {
    /// What to make, a file by default.
    #[serde(default)]
    state: State,
    /// The directory to make it in; by default the target's temporary one.
    path: Option<String>,
    /// The start of its name, `ansible.` by default.
    prefix: Option<String>,
    /// The end of its name.
    #[serde(default)]
    suffix: String,
}

impl Module for TempFile {
    type Observed = ();

    fn check(&self) -> Result<()> {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        for (name, text) in [("prefix", prefix), ("suffix", &self.suffix)] {
            if text.contains('/') {
                let problem = format!("{name} is a part of a name, and cannot hold a slash");
                return Err(Error::invalid(problem)
                    .help("give the directory as `path`")
                    .at(name));
            }
        }
        Ok(())
    }

    async fn observe(&self, _: &Observer) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        // BusyBox's mktemp takes no suffix. Both ways of making it fail if the name is taken.
        let random: String =
            std::iter::repeat_with(|| fastrand::alphanumeric().to_ascii_lowercase())
                .take(12)
                .collect();
        let name = quote(&format!(
            "{}{random}{}",
            self.prefix.as_deref().unwrap_or("ansible."),
            self.suffix
        ));
        let directory = self
            .path
            .as_deref()
            .map_or("\"${TMPDIR:-/tmp}\"".to_owned(), expand_path);
        let make = match self.state {
            State::File => "set -C && true >\"$f\"",
            State::Directory => "mkdir \"$f\"",
        };
        let text = format!(
            "umask 077; cd {directory} && f=${{PWD%/}}/{name} && {make} && stat -c \"{FORMAT}%n\" \"$f\""
        );
        let step =
            Step::script("make a temporary file", Script::new(text).self_contained()).action();
        Ok(Plan::from(Change::new(Report::new()).step(step).finish(
            |report, done| {
                let output = last_output(done);
                let (entry, path) = Entry::parse(&output.stdout)
                    .ok_or_else(|| Error::failed("cannot read stat's answer"))?;
                Ok(report
                    .with("path", String::from_utf8_lossy(path))
                    .with_all(entry.summary()))
            },
        )))
    }
}
