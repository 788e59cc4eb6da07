use std::time::Duration;

use pvbook_converge::{Change, Diff, Error, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::wait_for::{poll_again, seconds};
use super::wait_for_connection::attempt;

pub(super) static SPEC: Spec = Spec::host::<Reboot>("reboot")
    .example("- reboot:\n    reboot_timeout: 300\n")
    .returns(&[
        ("rebooted", "Whether it came back."),
        ("elapsed", "The seconds that it took."),
    ]);

/// Reboots the target from inside, and waits until it is back. The order is never sent twice.
#[derive(Deserialize, JsonSchema)]
struct Reboot {
    /// The most seconds to wait for the machine, 600 by default.
    #[schemars(extend("x-aliases" = ["reboot_timeout_sec"]))]
    reboot_timeout: Option<u32>,
    /// Seconds of warning, which `shutdown` rounds down to minutes.
    #[serde(default)]
    pre_reboot_delay: u32,
    /// Seconds to wait after the order, before the first look.
    #[serde(default)]
    post_reboot_delay: u32,
    /// Seconds that one try to connect may take; by default the connection's own timeout.
    #[schemars(extend("x-aliases" = ["connect_timeout_sec"]))]
    connect_timeout: Option<u32>,
    /// A command that succeeds once the machine is ready, `whoami` by default.
    test_command: Option<String>,
    /// The message for logged-in users.
    msg: Option<String>,
    /// The directories to find the command in.
    search_paths: Option<Vec<String>>,
    /// A command whose output differs from boot to boot; by default it reads the kernel's boot id.
    boot_time_command: Option<String>,
    /// The command to run in place of `shutdown -r`.
    reboot_command: Option<String>,
}

enum Observed {
    NotSent,
    /// The time since the reboot command was sent, and why the machine does not count as back yet.
    Sent(Duration, Option<String>),
}

const STEP: &str = "reboot";

impl Reboot {
    fn command_text(&self) -> String {
        let paths = self.search_paths.as_ref().map(|paths| paths.join(":"));
        let paths = quote(
            paths
                .as_deref()
                .unwrap_or("/sbin:/bin:/usr/sbin:/usr/bin:/usr/local/sbin"),
        );
        let message = quote(self.msg.as_deref().unwrap_or("Reboot initiated by pvbook"));
        let delay = self.pre_reboot_delay;
        // BusyBox has no shutdown.
        let usual = format!(
            "if command -v shutdown >/dev/null; then shutdown -r +{} {message}; else reboot -d {delay}; fi",
            delay / 60
        );
        format!(
            "PATH={paths}:$PATH\n{}",
            self.reboot_command.as_ref().unwrap_or(&usual)
        )
    }
}

impl Module for Reboot {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let boot = self
            .boot_time_command
            .as_deref()
            .unwrap_or("cat /proc/sys/kernel/random/boot_id");
        let Some(done) = observer.done(STEP) else {
            if observer.target()?.is_local() {
                return Err(Error::failed(
                    "reboot over a local connection would reboot the control machine",
                ));
            }
            let before = observer
                .read_ok("tell when the machine booted", &Script::new(boot))
                .await?;
            observer.pin("boot", || Ok(String::from_utf8_lossy(&before).into()))?;
            return Ok(Observed::NotSent);
        };
        // A shell that the shutdown itself killed ends with a signal's status.
        if let Some(output) = done
            .output
            .filter(|output| (1..128).contains(&output.status))
        {
            return Err(
                Error::failed(format!("Reboot command failed: {}", output.complaint()))
                    .with("rebooted", false),
            );
        }
        let sent_at = observer
            .pin("asked", || Ok(observer.elapsed().as_secs_f64().into()))?
            .as_f64()
            .unwrap_or_default();
        let since = || {
            observer
                .elapsed()
                .saturating_sub(Duration::from_secs_f64(sent_at))
        };
        if since() < seconds(self.post_reboot_delay) {
            return Ok(Observed::Sent(
                since(),
                Some("the delay has not passed".into()),
            ));
        }
        let problem = match attempt(observer, boot, self.connect_timeout).await? {
            Err(problem) => Some(problem),
            Ok(now)
                if now.stdout.is_empty()
                    || observer.pinned("boot") == Some(now.stdout_text().into()) =>
            {
                Some("it has not gone down".into())
            }
            Ok(_) => {
                observer.reset_connection().await?;
                attempt(
                    observer,
                    self.test_command.as_deref().unwrap_or("whoami"),
                    self.connect_timeout,
                )
                .await?
                .err()
            }
        };
        Ok(Observed::Sent(since(), problem))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let report = |elapsed: Duration| {
            Report::new()
                .with("rebooted", true)
                .with("elapsed", elapsed.as_secs())
        };
        let limit = seconds(self.reboot_timeout.unwrap_or(600)) + seconds(self.post_reboot_delay);
        Ok(match observed {
            Observed::NotSent => {
                let step = Step::script(STEP, Script::new(self.command_text()).ends_the_link())
                    .action()
                    .any_status();
                let diff = Diff::value("machine", Some("running".into()), Some("rebooted".into()));
                Change::new(report(Duration::ZERO))
                    .step(step)
                    .diff(diff)
                    .into()
            }
            Observed::Sent(elapsed, None) => report(elapsed).into(),
            Observed::Sent(elapsed, Some(_)) if elapsed < limit => {
                poll_again("the machine to come back", seconds(1))
            }
            Observed::Sent(elapsed, Some(problem)) => report(elapsed)
                .fail(format!(
                    "timed out waiting for the machine to come back: {problem}"
                ))
                .into(),
        })
    }
}
