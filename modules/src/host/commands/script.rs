use pvbook_converge::{Change, Error, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Content, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::run::{Guards, SkipReason};
use crate::arguments::yes;
use crate::host::files::split;
use crate::host::files::{local_content, receive, runnable};

pub(super) static SPEC: Spec = Spec::host::<LocalScript>("script")
    .free_form("cmd")
    .example("- script: install.sh --channel stable\n  args:\n    creates: /opt/app\n")
    .returns(&[
        ("rc", "The exit status."),
        ("stdout", "The output, untrimmed."),
        ("stderr", "The error output."),
    ]);

/// Copies a script from the control machine to the target, runs it there and removes it.
#[derive(Deserialize, JsonSchema)]
struct LocalScript {
    /// The script, looked for in `files/`, and its arguments, which a shell reads.
    cmd: String,
    /// The program to run it with.
    executable: Option<String>,
    /// Decrypt a script that is a vault.
    #[serde(default = "yes")]
    decrypt: bool,
    #[serde(flatten)]
    guards: Guards,
}

/// Makes the directory `"$pv_tmp"`, which goes when the script ends. It is under the home directory
/// if possible, since hardened machines cannot run programs from /tmp.
pub(super) const SCRATCH: &str = r#"pv_tmp=$({ [ -O "$HOME" ] && mktemp -d "$HOME/.pvbook-XXXXXX"; } 2>/dev/null || mktemp -d) || exit
trap 'rm -rf "$pv_tmp"' EXIT; trap 'exit 1' HUP INT TERM PIPE
"#;

impl LocalScript {
    /// The script's name, and the rest of the line as it was written.
    fn parts(&self) -> Result<(String, &str)> {
        let line = self.cmd.trim();
        let ends = line
            .match_indices(char::is_whitespace)
            .map(|(index, _)| index)
            .chain([line.len()]);
        let mut words =
            ends.filter_map(|end| Some((split(&line[..end]).ok()?.pop()?, &line[end..])));
        words
            .next()
            .ok_or_else(|| Error::invalid("no script given"))
    }
}

impl Module for LocalScript {
    type Observed = std::result::Result<Content, SkipReason>;

    fn check(&self) -> Result<()> {
        self.parts().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        if let Some(skip_reason) = self.guards.observe(observer).await? {
            return Ok(Err(skip_reason));
        }
        let (name, _) = self.parts()?;
        let path = observer.find_file("files", &name)?;
        Ok(Ok(local_content(observer, &path, self.decrypt)?))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let content = match observed {
            Ok(Content::Bytes(bytes)) => runnable(&bytes).into(),
            Ok(large) => large,
            Err(SkipReason { path, exists }) => {
                let why = if exists {
                    "exists, matching creates"
                } else {
                    "does not exist, matching removes"
                };
                return Ok(Report::new()
                    .with("skipped", true)
                    .with("msg", format!("{path} {why} option"))
                    .into());
            }
        };
        let (name, arguments) = self.parts()?;
        let copy = format!(
            "\"$pv_tmp\"/{}",
            quote(name.rsplit('/').next().unwrap_or_default())
        );
        let script = receive(SCRATCH, content).followed_by(&format!(
            "[ -e {copy} ] || mv \"$pv_upload\" {copy}; chmod u+x {copy}\n{}({} {copy}{arguments}\n)",
            self.guards.enter(),
            self.executable.as_deref().unwrap_or_default()
        ));
        let step = Step::script(format!("run {name}"), script)
            .action()
            .any_status();
        let change = Change::new(Report::new())
            .step(step)
            .finish(super::raw::report);
        if self.guards.are_given() {
            Ok(change.into())
        } else {
            Ok(change.unforeseeable().into())
        }
    }
}
