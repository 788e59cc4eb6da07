use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::run::{Guards, RETURNS, Run, SkipReason, Streams};
use crate::host::files::expand_path;

pub(super) static SPEC: Spec = Spec::host::<Shell>("shell")
    .free_form("cmd")
    .refuses(&[
        ("warn", "Ansible has dropped it too; remove it"),
        ("argv", "use the command module"),
    ])
    .example(
        "- shell: curl -sfL https://get.k3s.io | sh -\n  args:\n    creates: /usr/local/bin/k3s\n",
    )
    .returns(RETURNS);

/// Runs text in a shell. It is never repeated, even if its answer is lost.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Shell {
    /// The text to run.
    cmd: String,
    /// The shell, `/bin/sh` by default.
    executable: Option<String>,
    #[serde(flatten)]
    guards: Guards,
    #[serde(flatten)]
    streams: Streams,
}

/// A command line on which `shell` runs `text`.
pub(super) fn command_line(shell: &str, text: &str) -> String {
    let program = expand_path(shell);
    if !matches!(
        shell.rsplit('/').next(),
        Some("sh" | "bash" | "dash" | "ash" | "ksh" | "zsh")
    ) {
        return format!("exec {program} -c {}", quote(text));
    }
    // Any user can read a process's arguments, but not its environment, and the text may hold a secret.
    let text = quote(&format!("unset PVBOOK_TEXT; {text}"));
    format!("export PVBOOK_TEXT={text}; exec {program} -c 'eval \"$PVBOOK_TEXT\"'")
}

impl Shell {
    pub fn run(&self) -> Run {
        let shell = self.executable.as_deref().unwrap_or("/bin/sh");
        let line = command_line(shell, &self.cmd);
        Run::new(
            self.cmd.as_str().into(),
            &expand_path(shell),
            &line,
            &self.guards,
            &self.streams,
        )
    }
}

impl Module for Shell {
    type Observed = Option<SkipReason>;

    fn check(&self) -> Result<()> {
        if self.cmd.trim().is_empty() {
            Err(Error::invalid("no command given"))
        } else {
            Ok(())
        }
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.guards.observe(observer).await
    }

    fn plan(&self, skip_reason: Self::Observed) -> Result<Plan> {
        Ok(self.run().plan(skip_reason))
    }
}
