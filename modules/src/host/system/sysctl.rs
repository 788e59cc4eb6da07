use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{Presence, refuse_arguments, yes};
use crate::host::admin::{
    Answer, PlannedSteps, check_line, check_name, flags, query_with_file, script, transition,
};
use crate::host::files::File;

pub(super) static SPEC: Spec = Spec::host::<Sysctl>("sysctl")
    .collections(&["ansible.posix", "ansible.builtin"])
    .example("- sysctl:\n    name: net.ipv4.ip_forward\n    value: 1\n    sysctl_file: /etc/sysctl.d/90-router.conf\n")
    .returns(&[("changed", "Whether the file or the running value changed.")]);

/// Sets a kernel parameter in a file, and in the running kernel.
#[derive(Deserialize, JsonSchema)]
struct Sysctl {
    /// The parameter.
    #[schemars(extend("x-aliases" = ["key"]))]
    name: String,
    /// Its value.
    #[schemars(extend("x-aliases" = ["val"]))]
    value: Option<String>,
    /// Whether the file should have it.
    #[serde(default)]
    state: Presence,
    /// The file. The default is `/etc/sysctl.conf`.
    sysctl_file: Option<String>,
    /// Load the file if it changed, or if the running value differs.
    #[serde(default = "yes")]
    reload: bool,
    /// Set this one running value, if it differs.
    #[serde(default)]
    sysctl_set: bool,
    /// Accept a parameter that the kernel does not know.
    #[serde(default)]
    ignoreerrors: bool,
}

fn same(one: &str, other: &str) -> bool {
    one.split_whitespace().eq(other.split_whitespace())
}

impl Sysctl {
    fn value(&self) -> &str {
        let value = self.value.as_deref().unwrap_or_default().trim();
        match value.to_lowercase().as_str() {
            "y" | "yes" | "on" | "true" | "t" => "1",
            "n" | "no" | "off" | "false" | "f" => "0",
            _ => value,
        }
    }

    fn edited(&self, lines: &[String]) -> Vec<String> {
        let mut missing = self.state.wanted();
        let new = format!("{}={}", self.name.trim(), self.value());
        let mut edited = Vec::new();
        for line in lines {
            match line
                .split_once('=')
                .filter(|(name, _)| name.trim() == self.name.trim())
            {
                None => edited.push(line.clone()),
                Some((_, value)) if missing => {
                    missing = false;
                    let kept = if same(value, self.value()) {
                        line
                    } else {
                        &new
                    };
                    edited.push(kept.clone());
                }
                Some(_) => {}
            }
        }
        if missing {
            edited.push(new);
        }
        edited
    }

    /// Some versions of sysctl end with status 0 after failing to set a key.
    fn run(&self, arguments: &str) -> String {
        format!(
            "pv_need sysctl 'install procps'\n\
             e=$(sysctl{} {arguments} 2>&1 >/dev/null) && case $e in *'setting key'*) false;; esac ||\n\
             {{ printf '%s\\n' \"$e\" >&2; exit 1; }}",
            flags(&[("-e", self.ignoreerrors)])
        )
    }
}

impl Module for Sysctl {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        check_name("name", &self.name)?;
        check_line("value", self.value())?;
        refuse_arguments([
            (
                self.name.contains(['=', '#', ';']) || self.name.contains(".."),
                "name",
                "`name` is not a kernel parameter's name",
            ),
            (
                self.state.wanted() && self.value.is_none(),
                "value",
                "`value` is needed unless the state is absent",
            ),
            (
                self.state.wanted() && self.value.as_deref() == Some(""),
                "value",
                "`value` cannot be blank",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        // In the dotted form, a slash stands for a dot, as in net.ipv4.conf.eth0/5.forwarding.
        let name = self.name.trim();
        let dotted = name.chars().find(|c| "./".contains(*c)) == Some('.');
        let swap = |c| match c {
            '.' if dotted => '/',
            '/' if dotted => '.',
            other => other,
        };
        let path = quote(&format!(
            "/proc/sys/{}",
            name.chars().map(swap).collect::<String>()
        ));
        let text = format!(
            "if [ -f {path} ]; then pv_field known; v=$(cat {path}) && pv_field running \"$v\"; fi"
        );
        query_with_file(
            observer,
            self.sysctl_file.as_deref().unwrap_or("/etc/sysctl.conf"),
            &text,
        )
        .await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        let name = self.name.trim();
        let value = self.value();
        let live = self.state.wanted() && (self.reload || self.sysctl_set);
        if live && !answer.has("known") && !self.ignoreerrors && !name.contains('*') {
            return Err(answer.missing(format!("the kernel has no parameter {name}")).help(
                "load its module first, or set `ignoreerrors: true` to write it to the file all the same",
            ));
        }
        let running = answer.get("running");
        let drifted = live && answer.has("running") && !same(&running, value);
        let mut work = PlannedSteps::default();
        // First, so that a value that the kernel refuses never reaches the file.
        if drifted {
            let set = script(&self.run(&format!("-w {}", quote(&format!("{name}={value}")))));
            work.add(
                answer.step("sysctl", format!("set {name}"), set),
                [transition(name, running, value)],
            );
        }
        work.edit(file.with_lines(&self.edited(&file.lines()?))?);
        if self.reload && !work.is_empty() {
            let load = script(&self.run(&format!("-p {}", file.word())));
            work.add(
                answer.step("sysctl", format!("load {}", file.path), load),
                [],
            );
        }
        Ok(work.plan(Report::new().warn_all(file.format_warning())))
    }
}
