use std::time::Duration;

use pvbook_converge::{ErrorKind, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::{Output, Script};
use schemars::JsonSchema;
use serde::Deserialize;

use super::wait_for::{poll_again, seconds};

pub(super) static SPEC: Spec = Spec::host::<WaitForConnection>("wait_for_connection")
    .read_only()
    .no_check_mode()
    .example("- wait_for_connection:\n    timeout: 300\n")
    .returns(&[("elapsed", "The seconds waited.")]);

/// Waits until the target can be logged in to.
#[derive(Deserialize, JsonSchema)]
struct WaitForConnection {
    /// The most seconds to wait, 600 by default.
    timeout: Option<u32>,
    /// Seconds to wait before the first try.
    #[serde(default)]
    delay: u32,
    /// Seconds between tries, 1 by default.
    sleep: Option<u32>,
    /// Seconds that one try to connect may take; by default the connection's own timeout.
    connect_timeout: Option<u32>,
}

/// The output of a script that changes nothing, or why the machine is not ready for it. A machine
/// that is still starting may lack its keys, its user or its sudoers file, so any failure counts, except a
/// guest's host key that nothing can confirm.
pub(super) async fn attempt(
    observer: &Observer,
    text: &str,
    connect_timeout: Option<u32>,
) -> Result<Result<Output, String>> {
    observer.target()?;
    let script = Script::new(text)
        .connect_timeout(connect_timeout.map(seconds))
        .timeout(seconds(60));
    match observer.read(&script).await {
        Ok(output) if output.success() => Ok(Ok(output)),
        Ok(output) => Ok(Err(output.complaint())),
        Err(error) if pvbook_converge::is_unverifiable_host_key(&error) => Err(error),
        Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Failed) => {
            Ok(Err(error.to_string()))
        }
        Err(error) => Err(error),
    }
}

impl Module for WaitForConnection {
    /// The time so far, and what is still wrong.
    type Observed = (Duration, Option<String>);

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        observer.real_world(&format!("a login to {}", observer.target_host()))?;
        let elapsed = observer.elapsed();
        if elapsed < seconds(self.delay) {
            return Ok((elapsed, None));
        }
        observer.reset_connection().await?;
        let problem = attempt(observer, "true", self.connect_timeout).await?.err();
        Ok((observer.elapsed(), problem))
    }

    fn plan(&self, (elapsed, problem): Self::Observed) -> Result<Plan> {
        let report = Report::new().with("elapsed", elapsed.as_secs());
        let Some(waited) = elapsed.checked_sub(seconds(self.delay)) else {
            return Ok(poll_again(
                "the delay to pass",
                seconds(self.delay) - elapsed,
            ));
        };
        Ok(match problem {
            None => report.into(),
            Some(_) if waited < seconds(self.timeout.unwrap_or(600)) => {
                poll_again("a login", seconds(self.sleep.unwrap_or(1)))
            }
            Some(problem) => report
                .fail(format!("timed out waiting for a login: {problem}"))
                .into(),
        })
    }
}
