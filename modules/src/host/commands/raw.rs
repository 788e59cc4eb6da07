use pvbook_converge::{Change, Done, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;

use super::shell::command_line;
use crate::host::files::last_output;
use crate::host::files::with_streams;

pub(super) static SPEC: Spec = Spec::host::<Raw>("raw")
    .free_form("cmd")
    .no_check_mode()
    .example("- raw: apk add openssh-sftp-server\n")
    .returns(&[
        ("rc", "The exit status."),
        ("stdout", "The output, untrimmed."),
        ("stderr", "The error output."),
    ]);

/// Runs text in the user's login shell. There is no terminal, so lines end in `\n` and not `\r\n`.
#[derive(Deserialize, JsonSchema)]
struct Raw {
    /// The text to run.
    cmd: String,
    /// The shell to use instead.
    executable: Option<String>,
}

/// The result of `raw` and `script`.
pub(super) fn report(report: Report, done: Vec<Done>) -> Result<Report> {
    let output = last_output(done);
    let report = with_streams(
        report.with("rc", output.status),
        &output.stdout_text(),
        &output.stderr_text(),
    );
    Ok(if output.success() {
        report
    } else {
        report.fail("non-zero return code")
    })
}

impl Module for Raw {
    type Observed = ();

    async fn observe(&self, _: &Observer) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        let text = match &self.executable {
            Some(shell) => command_line(shell, &self.cmd),
            // A system account's shell refuses to run anything.
            None => format!(
                "case ${{SHELL-}} in */bash) {};; */zsh|*csh|*/fish) exec \"$SHELL\" -c {};; *) {};; esac",
                command_line("bash", &self.cmd),
                pvbook_remote::quote(&self.cmd),
                command_line("/bin/sh", &self.cmd)
            ),
        };
        let step = Step::script("run the command", Script::new(text))
            .action()
            .any_status();
        Ok(Change::new(Report::new()).step(step).finish(report).into())
    }
}
