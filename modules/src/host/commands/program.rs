//! The `command` module.

use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::run::{Guards, RETURNS, Run, SkipReason, Streams};
use crate::arguments::yes;
use crate::host::files::expand;
use crate::host::files::split;

pub(super) static SPEC: Spec = Spec::host::<Command>("command")
    .free_form("cmd")
    .refuses(&[("warn", "Ansible has dropped it too; remove it")])
    .example("- command: k3s kubectl get nodes\n  changed_when: false\n- command:\n    argv: [tar, xf, app.tar]\n    chdir: /opt\n    creates: app\n")
    .returns(RETURNS);

/// Runs a program, with no shell. It is never repeated, even if its answer is lost.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Command {
    /// The program and its arguments, split at blanks outside quotes.
    cmd: Option<String>,
    /// The program and its arguments, as a list.
    argv: Option<Vec<String>>,
    /// Expand `~` and `$NAME` in the arguments.
    #[serde(default = "yes")]
    expand_argument_vars: bool,
    /// As in Ansible, this only earns a warning, because no shell is started. Use `shell` to choose one.
    executable: Option<String>,
    #[serde(flatten)]
    guards: Guards,
    #[serde(flatten)]
    streams: Streams,
}

impl Command {
    pub fn run(&self) -> Result<Run> {
        let argv = match (
            self.cmd.as_deref().filter(|line| !line.trim().is_empty()),
            &self.argv,
        ) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "only command or argv can be given, not both",
                ));
            }
            (Some(line), None) => split(line)?,
            (None, argv) => argv.clone().unwrap_or_default(),
        };
        let word = if self.expand_argument_vars {
            expand
        } else {
            quote
        };
        let words: Vec<_> = argv.iter().map(|argument| word(argument)).collect();
        let program = words
            .first()
            .ok_or_else(|| Error::invalid("no command given"))?;
        let line = format!("exec {}", words.join(" "));
        Ok(Run::new(
            argv.into(),
            program,
            &line,
            &self.guards,
            &self.streams,
        ))
    }
}

impl Module for Command {
    type Observed = Option<SkipReason>;

    fn check(&self) -> Result<()> {
        self.run().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.guards.observe(observer).await
    }

    fn plan(&self, skip_reason: Self::Observed) -> Result<Plan> {
        let unused = self.executable.as_ref().map(|shell| {
            format!(
                "`command` starts no shell, so {shell} is not used; the `shell` module would use it"
            )
        });
        let plan = self.run()?.plan(skip_reason);
        Ok(plan.map_report(|report| report.warn_all(unused)))
    }
}
