use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::{refuse_arguments, unless_empty, word_of};
use crate::host::admin::{
    Answer, PlannedSteps, check_file_name, query_with_file, script, transition,
};
use crate::host::files::File;

pub(super) static SPEC: Spec = Spec::host::<Selinux>("selinux")
    .collections(&["ansible.posix", "ansible.builtin"])
    .example("- selinux:\n    policy: targeted\n    state: enforcing\n")
    .returns(&[
        (
            "reboot_required",
            "Whether only a reboot brings the kernel to `state`.",
        ),
        ("policy", "The policy."),
        ("state", "As given."),
        ("configfile", "The file."),
    ]);

const ENFORCE: &str = "/sys/fs/selinux/enforce";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    Enforcing,
    Permissive,
    Disabled,
}

/// Sets SELinux's mode and policy, now and for the next boot. Turning it on or off takes a reboot.
#[derive(Deserialize, JsonSchema)]
struct Selinux {
    /// The mode.
    state: State,
    /// The policy, such as `targeted`. It is needed unless `state` is `disabled`.
    #[serde(default, deserialize_with = "unless_empty")]
    policy: Option<String>,
    /// The file, by default `/etc/selinux/config`.
    #[schemars(extend("x-aliases" = ["conf", "file"]))]
    configfile: Option<String>,
    /// Only `false` is supported.
    #[serde(default)]
    update_kernel_param: bool,
}

fn setting(lines: &[String], key: &str) -> Option<String> {
    let value = lines
        .iter()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim().to_owned())
}

fn set(lines: &mut Vec<String>, key: &str, value: &str) {
    let wanted = format!("{key}={value}");
    match setting(lines, key) {
        None => lines.push(wanted),
        Some(current) if current == value => {}
        Some(_) => {
            for line in lines
                .iter_mut()
                .filter(|line| line.starts_with(&format!("{key}=")))
            {
                line.clone_from(&wanted);
            }
        }
    }
}

impl Module for Selinux {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        if self.update_kernel_param {
            return Err(
                Error::unsupported("`update_kernel_param: true` is not supported")
                    .at("update_kernel_param"),
            );
        }
        if let Some(policy) = &self.policy {
            check_file_name("policy", policy)?;
        }
        refuse_arguments([(
            self.policy.is_none() && self.state != State::Disabled,
            "policy",
            "`policy` is needed unless `state` is `disabled`",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let text = format!(
            "[ ! -e /etc/selinux/{}/policy ] || pv_field installed\n\
             [ ! -r {ENFORCE} ] || {{ pv_field enforcing; cat {ENFORCE}; }}",
            quote(self.policy.as_deref().unwrap_or_default())
        );
        let path = self.configfile.as_deref().unwrap_or("/etc/selinux/config");
        query_with_file(observer, path, &text).await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        if !file.exists() {
            return Err(answer
                .missing(format!("the target has no {}", file.path))
                .help("install an SELinux policy"));
        }
        let mut lines = file.lines()?;
        if let Some(policy) = &self.policy {
            if setting(&lines, "SELINUXTYPE").as_ref() != Some(policy) && !answer.has("installed") {
                return Err(answer
                    .missing(format!("the policy {policy} is not installed"))
                    .at("policy"));
            }
            set(&mut lines, "SELINUXTYPE", policy);
        }
        set(&mut lines, "SELINUX", &word_of(&self.state));
        let mut work = PlannedSteps::default();
        work.edit(file.with_lines(&lines)?);

        let is_on = answer.has("enforcing");
        let enforces = self.state == State::Enforcing;
        if is_on && (answer.get("enforcing") == "1") != enforces {
            let command = script(&format!("echo {} >{ENFORCE}", u8::from(enforces)));
            work.add(
                answer.step("selinux", "set SELinux's mode", command),
                [transition("enforcing", !enforces, enforces)],
            );
        }
        let needs_reboot = is_on == (self.state == State::Disabled);
        let mut report = work
            .summary()
            .with("configfile", file.path.as_str())
            .with("policy", setting(&lines, "SELINUXTYPE"))
            .with("state", word_of(&self.state))
            .with("reboot_required", needs_reboot);
        if needs_reboot {
            report = report.warn(format!(
                "SELinux will be {} only after a reboot",
                word_of(&self.state)
            ));
        }
        Ok(work.plan(report))
    }
}
