use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::job::{JobDirectory, Progress};
use crate::host::files::with_streams;

pub(super) static SPEC: Spec = Spec::host::<AsyncStatus>("async_status")
    .example("- async_status:\n    jid: '{{ started.ansible_job_id }}'\n  register: job\n  until: job.finished\n  retries: 60\n")
    .returns(&[("finished", "Whether the job has ended. If so, its result is here too."), ("erased", "What `cleanup` removed.")]);

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Status,
    Cleanup,
}

/// Reports on a task that was started with `async` and `poll: 0`.
#[derive(Deserialize, JsonSchema)]
struct AsyncStatus {
    /// The `ansible_job_id` that the task returned.
    jid: String,
    /// `cleanup` removes the job's files instead.
    #[serde(default)]
    mode: Mode,
}

impl Module for AsyncStatus {
    type Observed = (JobDirectory, Progress);

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let handle = JobDirectory::new(observer, &self.jid)?;
        let progress = handle.progress(observer).await?;
        Ok((handle, progress))
    }

    fn plan(&self, (handle, progress): Self::Observed) -> Result<Plan> {
        let no_output = with_streams(Report::new(), "", "");
        Ok(match (progress, self.mode) {
            (Progress::Missing, _) => handle
                .describe(no_output, true)
                .fail("could not find job")
                .into(),
            (_, Mode::Cleanup) => handle.erase(
                handle
                    .describe(no_output, false)
                    .with("started", false)
                    .with("erased", &*handle.path),
            ),
            (Progress::Running(report) | Progress::Finished(report), Mode::Status) => report.into(),
        })
    }
}
