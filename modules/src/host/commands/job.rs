//! `async`: a command that runs detached on the target, and so outlives the connection.
//!
//! A job is a directory under `ansible_async_dir`, with `account` (versioned JSON), `start`,
//! `stdout`, `stderr`, and once it is over `end`, which holds the status and the time.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use pvbook_converge::{
    Change, Error, ErrorKind, Json, Kind, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Output, Script, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::run::{ResultFormat, Run, SkipReason};
use super::wait_for::{poll_again, seconds};
use super::{program, shell};
use crate::host::files::with_streams;
use crate::host::files::{Fields, expand_path};

static SPEC: Spec = Spec::host::<Job>("async");

const VERSION: u32 = 1;
const STEP: &str = "start the job";

/// The module and arguments that run a task with `async: limit` and `poll: poll`. A module that
/// cannot be detached comes back as it is, for the caller to run with `limit` as its timeout.
pub fn in_background(
    spec: &'static Spec,
    args: Map,
    limit: u64,
    poll: u64,
) -> Result<(&'static Spec, Map)> {
    match spec.name {
        "command" | "shell" => {
            let clamp = |seconds: u64| u32::try_from(seconds).unwrap_or(u32::MAX);
            let job = Job {
                shell: spec.name == "shell",
                args: args.into(),
                limit: clamp(limit),
                poll: clamp(poll),
            };
            Ok((&SPEC, super::library::as_map(&job)))
        }
        _ if poll > 0 => Ok((spec, args)),
        _ => {
            check_unpolled(spec)?;
            Ok((spec, args))
        }
    }
}

/// Refuses `poll: 0` for a module that would then have to go on beside later tasks, and cannot.
pub fn check_unpolled(spec: &Spec) -> Result<()> {
    if spec.kind == Kind::Pve || matches!(spec.name, "command" | "shell" | super::fallback::NAME) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`poll: 0` works with command and shell and the Proxmox modules, not with {}",
        spec.name
    ))
    .help("under `strategy: graph`, `after:` lets later tasks run beside this one"))
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Job {
    shell: bool,
    args: Json,
    limit: u32,
    poll: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    account: ResultFormat,
    limit: u32,
    skipped: Option<SkipReason>,
}

/// A job's place on the target.
pub(super) struct JobDirectory {
    id: String,
    pub path: String,
    word: String,
}

pub(super) enum Progress {
    Missing,
    Running(Report),
    Finished(Report),
}

impl JobDirectory {
    pub fn new(observer: &Observer, id: &str) -> Result<Self> {
        if !id.starts_with(char::is_alphanumeric)
            || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
        {
            return Err(Error::invalid(format!("`{id}` is not a job's id")));
        }
        let directory = observer.var("ansible_async_dir")?;
        let directory = directory
            .as_ref()
            .and_then(Json::as_str)
            .unwrap_or("~/.ansible_async");
        let path = format!("{directory}/{id}");
        Ok(Self {
            id: id.to_owned(),
            word: expand_path(&path),
            path,
        })
    }

    pub fn describe(&self, report: Report, finished: bool) -> Report {
        report
            .with("ansible_job_id", self.id.as_str())
            .with("started", true)
            .with("finished", finished)
    }

    pub async fn progress(&self, observer: &Observer) -> Result<Progress> {
        let text = format!(
            "cd {} 2>/dev/null || exit 0; pv_field path \"$PWD\"; [ -e end ] || exit 0\n\
             for f in account start end stdout stderr; do pv_field $f; cat $f || exit; done",
            self.word
        );
        let mut fields = Fields::read(observer, Script::new(text)).await?;
        let Some(path) = fields.text("path") else {
            return Ok(Progress::Missing);
        };
        let Some(end) = fields.line("end") else {
            let report = with_streams(Report::new(), "", "").with("results_file", path);
            return Ok(Progress::Running(self.describe(report, false)));
        };
        let stored = fields
            .take("account")
            .and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        let stored = stored.filter(|stored| stored.version == VERSION);
        let stored = stored.ok_or_else(|| {
            Error::failed(format!(
                "this version of pvbook cannot read the job in {path}"
            ))
        })?;
        let (status, end) = end.split_once(' ').unwrap_or((&end, ""));
        let time = |text: &str| {
            Timestamp::from_second(text.parse().unwrap_or_default())
                .unwrap_or_default()
                .to_zoned_datetime(TimeZone::system())
        };
        let stdout = fields.take("stdout").unwrap_or_default();
        let stderr = fields.take("stderr").unwrap_or_default();
        let output = Output {
            status: status.parse().unwrap_or(137),
            stdout,
            stderr,
        };
        let start = time(&fields.line("start").unwrap_or_default());
        let mut report = match &stored.skipped {
            Some(skip_reason) => stored.account.skipped(skip_reason),
            None => stored.account.report(&output, &start, &time(end)),
        };
        if status == "timeout" {
            report = report.fail(format!(
                "async task did not complete within the requested time - {}s",
                stored.limit
            ));
        }
        Ok(Progress::Finished(
            self.describe(report.with("results_file", path), true),
        ))
    }

    /// Removes the job's files, and ends the task with `report`.
    pub fn erase(&self, report: Report) -> Plan {
        let script = Script::new(format!("rm -rf {}", self.word)).self_contained();
        Change::new(report)
            .step(Step::script("remove the job's files", script).bookkeeping())
            .last()
            .into()
    }
}

enum Observed {
    Unstarted(Option<SkipReason>),
    /// `None` while the machine does not answer.
    Started(Option<Progress>, Duration),
}

impl Job {
    fn run(&self) -> Result<Run> {
        let args = self.args.as_object().cloned().unwrap_or_default();
        if self.shell {
            Ok(shell::SPEC.parse::<shell::Shell>(args)?.run())
        } else {
            program::SPEC.parse::<program::Command>(args)?.run()
        }
    }

    fn launch(&self, handle: &JobDirectory, run: &Run, skipped: Option<SkipReason>) -> Script {
        // The job leads its own process group, so `kill 0` ends it and nothing else.
        let job = format!(
            "unset PVBOOK_JOB\n\
             end() {{ echo \"$1 $(date +%s)\" >\"$pv_job/ending\" && mv \"$pv_job/ending\" \"$pv_job/end\"; }}\n\
             (trap 'kill $!; exit' TERM; sleep {} & wait; end timeout; kill -KILL 0) &\n\
             pv_timer=$!\n\
             printf %s {} | (eval {}) >>\"$pv_job/stdout\" 2>>\"$pv_job/stderr\"\n\
             pv_status=$?; kill $pv_timer; end $pv_status",
            self.limit,
            quote(&run.input),
            quote(&run.text)
        );
        let stored = Stored {
            version: VERSION,
            account: run.result_format.clone(),
            limit: self.limit,
            skipped,
        };
        Script::new(format!(
            "command -v setsid >/dev/null || {{ echo 'async needs setsid on the target' >&2; exit 1; }}\n\
             pv_job=$(umask 077; mkdir -p {0} && cd {0} && printf %s {1} >account && date +%s >start && \
             : >stdout && : >stderr && pwd) || exit\n\
             export pv_job PVBOOK_JOB={2}\n\
             setsid /bin/sh -c 'eval \"$PVBOOK_JOB\"' </dev/null >/dev/null 2>&1 &\n\
             printf %s \"$pv_job\"",
            handle.word,
            quote(&serde_json::json!(stored).to_string()),
            quote(&job)
        ))
    }
}

impl Module for Job {
    type Observed = (JobDirectory, Observed);

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let id = observer.pin("job", || {
            Ok(format!("j{}.{}", fastrand::u64(..1 << 40), std::process::id()).into())
        })?;
        let handle = JobDirectory::new(observer, id.as_str().unwrap_or_default())?;
        if observer.done(STEP).is_none() {
            return Ok((
                handle,
                Observed::Unstarted(self.run()?.guards.observe(observer).await?),
            ));
        }
        let progress = match handle.progress(observer).await {
            Err(error) if error.kind() == ErrorKind::Unreachable => None,
            progress => Some(progress?),
        };
        Ok((handle, Observed::Started(progress, observer.elapsed())))
    }

    fn plan(&self, (handle, observed): Self::Observed) -> Result<Plan> {
        let run = self.run()?;
        match observed {
            Observed::Unstarted(Some(skip_reason)) if self.poll > 0 => {
                Ok(run.result_format.skipped(&skip_reason).into())
            }
            Observed::Unstarted(skip_reason) => {
                // The task returns a job id that `async_status` must find, so a skipped command still starts a job.
                let job = if skip_reason.is_some() {
                    Run {
                        text: "true".into(),
                        ..run
                    }
                } else {
                    run
                };
                let step = Step::script(STEP, self.launch(&handle, &job, skip_reason)).action();
                let mut change = Change::new(handle.describe(Report::new(), false)).step(step);
                if self.poll == 0 {
                    change = change.finish(|report, mut done| {
                        let output = done.pop().and_then(|done| done.output);
                        Ok(report.with("results_file", output.map(|output| output.stdout_text())))
                    });
                }
                Ok(change.unforeseeable().into())
            }
            Observed::Started(Some(Progress::Finished(report)), _) => Ok(handle.erase(report)),
            Observed::Started(Some(Progress::Missing), _) => {
                Err(Error::failed("outcome unknown: the job's files are gone"))
            }
            // A job that reaches its limit says so itself, unless the machine went down under it.
            Observed::Started(_, elapsed) if elapsed > seconds(self.limit) + seconds(60) => {
                Err(Error::failed(format!(
                    "outcome unknown: async task did not complete within the requested time - {}s",
                    self.limit
                )))
            }
            Observed::Started(_, elapsed) => Ok(poll_again(
                "the job to end",
                (elapsed / 2).min(seconds(self.poll)),
            )),
        }
    }
}
