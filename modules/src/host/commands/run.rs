//! What `command`, `shell` and `script` share: `creates`, `removes` and `chdir`, their script and their result.

use jiff::{SignedDuration, ZonedDateTime};
use pvbook_converge::{Change, Error, Json, Observer, Plan, Report, Result, Step};
use pvbook_remote::{Output, Script, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::yes;
use crate::host::files::{Fields, expand, expand_path, last_output, with_streams};

pub(super) const RETURNS: &[(&str, &str)] = &[
    ("rc", "The exit status; 128 plus its number for a signal."),
    ("stdout", "The output, also as `stdout_lines`."),
    ("stderr", "The error output, also as `stderr_lines`."),
    ("cmd", "The command."),
    (
        "start",
        "When it began, by the control machine's clock; also `end` and `delta`.",
    ),
];

const NO_DIRECTORY: &str = "pvbook: no directory";
const NO_PROGRAM: &str = "pvbook: no program";

/// The arguments that say whether and where a command runs.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(super) struct Guards {
    /// Do nothing if this path or glob exists.
    pub creates: Option<String>,
    /// Do nothing unless this path or glob exists.
    pub removes: Option<String>,
    /// The directory to run in.
    pub chdir: Option<String>,
}

/// The path of `creates` or `removes` that makes the task skip its command.
#[derive(Serialize, Deserialize)]
pub(super) struct SkipReason {
    pub path: String,
    pub exists: bool,
}

impl Guards {
    pub fn are_given(&self) -> bool {
        self.checks().next().is_some()
    }

    fn checks(&self) -> impl Iterator<Item = (&String, bool)> {
        let given = self
            .creates
            .iter()
            .map(|path| (path, true))
            .chain(self.removes.iter().map(|path| (path, false)));
        given.filter(|(path, _)| !path.is_empty())
    }

    /// Shell text that enters `chdir`. Links are resolved, so that `$PWD` and `..` mean the real directory.
    pub fn enter(&self) -> String {
        self.enter_or(&format!("printf '{NO_DIRECTORY}' >&2; exit 1"))
    }

    fn enter_or(&self, on_failure: &str) -> String {
        match self.chdir.as_deref() {
            None | Some("") => String::new(),
            Some(directory) => format!(
                "cd -P {} 2>/dev/null || {{ {on_failure}; }}\n",
                expand_path(directory)
            ),
        }
    }

    pub async fn observe(&self, observer: &Observer) -> Result<Option<SkipReason>> {
        if !self.are_given() {
            return Ok(None);
        }
        // With an empty IFS, an unquoted variable is matched as a glob but not split.
        let mut text = self.enter_or("pv_field no_directory; exit 0") + "IFS=\n";
        for (path, exists) in self.checks() {
            let join = if exists { "&&" } else { "||" };
            text.push_str(&format!(
                "p={}; set -- $p; {{ [ -e \"$1\" ] || [ -L \"$1\" ]; }} {join} pv_field {exists} \"$p\"\n",
                expand(path)
            ));
        }
        let fields = Fields::read(observer, Script::new(text + "true")).await?;
        if fields.has("no_directory") {
            return Err(Error::failed(no_directory(self.chdir.as_deref())));
        }
        let found = |exists: bool| {
            fields
                .text(&exists.to_string())
                .map(|path| SkipReason { path, exists })
        };
        Ok(found(true).or_else(|| found(false)))
    }
}

fn no_directory(directory: Option<&str>) -> String {
    format!(
        "Unable to change directory before execution: cannot enter {}",
        directory.unwrap_or_default()
    )
}

/// The arguments about a command's input and output.
#[derive(Clone, Deserialize, JsonSchema)]
pub(super) struct Streams {
    /// Text for the command's standard input.
    stdin: Option<String>,
    /// End `stdin` with a line break.
    #[serde(default = "yes")]
    stdin_add_newline: bool,
    /// Remove line breaks from the end of the output.
    #[serde(default = "yes")]
    strip_empty_ends: bool,
}

impl Streams {
    pub fn input(&self) -> String {
        match self.stdin.as_deref() {
            None | Some("") => String::new(),
            Some(text) => format!("{text}{}", if self.stdin_add_newline { "\n" } else { "" }),
        }
    }
}

/// A command, ready to run in the foreground or as a job.
#[derive(Clone)]
pub(super) struct Run {
    pub guards: Guards,
    pub text: String,
    pub input: String,
    pub result_format: ResultFormat,
}

/// The arguments that shape a command's result. An async job stores them beside its output.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ResultFormat {
    cmd: Json,
    chdir: Option<String>,
    strip: bool,
}

impl Run {
    /// `program` is a shell word, and `line` is the whole command line that starts it.
    pub fn new(cmd: Json, program: &str, line: &str, guards: &Guards, streams: &Streams) -> Self {
        Self {
            text: format!(
                "{}command -v {program} >/dev/null || {{ printf '{NO_PROGRAM}' >&2; exit 2; }}\n({line})",
                guards.enter()
            ),
            input: streams.input(),
            result_format: ResultFormat {
                cmd,
                chdir: guards.chdir.clone(),
                strip: streams.strip_empty_ends,
            },
            guards: guards.clone(),
        }
    }

    pub fn plan(self, skip_reason: Option<SkipReason>) -> Plan {
        if let Some(skip_reason) = &skip_reason {
            return self.result_format.skipped(skip_reason).into();
        }
        let forecast = self
            .result_format
            .not_run("Command would have run if not in check mode".into(), "");
        let step = Step::script("run the command", Script::new(self.text).stdin(self.input));
        let result_format = self.result_format;
        let start = ZonedDateTime::now();
        let change = Change::new(forecast)
            .step(step.action().any_status())
            .finish(move |_, done| {
                let output = last_output(done);
                Ok(result_format.report(&output, &start, &ZonedDateTime::now()))
            });
        if self.guards.are_given() {
            change.into()
        } else {
            change.unforeseeable().into()
        }
    }
}

impl ResultFormat {
    fn not_run(&self, message: String, stdout: &str) -> Report {
        let report = Report::new()
            .with("cmd", self.cmd.clone())
            .with("rc", 0)
            .with("msg", message)
            .with("start", Json::Null)
            .with("end", Json::Null)
            .with("delta", Json::Null);
        with_streams(report, stdout, "")
    }

    pub fn skipped(&self, SkipReason { path, exists }: &SkipReason) -> Report {
        let state = if *exists { "exists" } else { "does not exist" };
        let message = format!("Did not run command since '{path}' {state}");
        self.not_run(message, &format!("skipped, since {path} {state}"))
    }

    pub fn report(&self, output: &Output, start: &ZonedDateTime, end: &ZonedDateTime) -> Report {
        let stdout = output.stdout_text();
        let stderr = output.stderr_text();
        let report = Report::new().with("cmd", self.cmd.clone());
        let unstarted = |report: Report, message: String| {
            with_streams(report, "", "").changed(false).fail(message)
        };
        if stderr == NO_DIRECTORY {
            return unstarted(
                report.with("rc", Json::Null),
                no_directory(self.chdir.as_deref()),
            );
        }
        if stderr == NO_PROGRAM {
            let name = self
                .cmd
                .get(0)
                .and_then(Json::as_str)
                .unwrap_or("the shell");
            let message = format!(
                "Error executing command: No such file or directory: {}",
                quote(name)
            );
            return unstarted(report.with("rc", 2), message);
        }
        let ends: &[char] = if self.strip { &['\r', '\n'] } else { &[] };
        let time = |time: &ZonedDateTime| time.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string();
        let took = start.duration_until(end).max(SignedDuration::ZERO);
        let minutes = took.as_mins() % 60;
        let seconds = took.as_secs() % 60;
        let micros = took.subsec_micros();
        let report = with_streams(
            report,
            stdout.trim_end_matches(ends),
            stderr.trim_end_matches(ends),
        )
        .with("rc", output.status)
        .with("start", time(start))
        .with("end", time(end))
        .with(
            "delta",
            format!("{}:{minutes:02}:{seconds:02}.{micros:06}", took.as_hours()),
        )
        .with("msg", "")
        .changed(true);
        if output.success() {
            report
        } else {
            report.fail("non-zero return code")
        }
    }
}
