use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::host::admin::{Answer, PlannedSteps, query_with_file, script, transition};
use crate::host::files::{Access, File, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<Hostname>("hostname")
    .example("- hostname:\n    name: '{{ inventory_hostname }}'\n")
    .returns(&[
        ("name", "The name."),
        (
            "ansible_facts",
            "The new hostname, nodename, fqdn and domain.",
        ),
    ]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    Systemd,
    Debian,
    Redhat,
    Alpine,
    Openrc,
    Generic,
}

/// Sets the machine's name, now and for later boots. It does not touch `/etc/hosts`.
#[derive(Deserialize, JsonSchema)]
struct Hostname {
    /// The name.
    name: String,
    /// `systemd` insists on hostnamectl; any other writes `/etc/hostname`. By default hostnamectl is used
    /// where it works.
    #[serde(rename = "use")]
    strategy: Option<Strategy>,
}

impl Module for Hostname {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        let label = |label: &str| {
            !label.is_empty()
                && !label.starts_with('-')
                && label
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if self.name.len() > 64 || !self.name.split('.').all(label) {
            return Err(
                Error::invalid(format!("{:?} is not a valid host name", self.name))
                    .help("use at most 64 letters, digits, hyphens and dots"),
            );
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let text = format!(
            "pv_field current; uname -n; pv_field names; getent hosts {}\n\
             if [ -d /run/systemd/system ] && hostnamectl status >/dev/null 2>&1; then pv_field systemd; fi",
            self.name
        );
        query_with_file(observer, "/etc/hostname", &text).await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        let name = self.name.as_str();
        let names = answer.get("names");
        let known = names
            .lines()
            .take(1)
            .flat_map(|line| line.split_whitespace().skip(1));
        let fqdn = known
            .into_iter()
            .find(|name| name.contains('.'))
            .unwrap_or(name);
        let facts = json!({
            "ansible_hostname": name.split('.').next(),
            "ansible_nodename": name,
            "ansible_fqdn": fqdn,
            "ansible_domain": fqdn.split_once('.').map_or("", |(_, domain)| domain),
        });
        let saved = file
            .lines()?
            .into_iter()
            .find(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let saved = saved.unwrap_or_default().trim().to_owned();
        let current = answer.get("current");
        let diff = transition(
            "hostname",
            if current == name { &saved } else { &current },
            name,
        );
        let set = |command: String| answer.step("hostname", "set the host name", script(&command));
        let mut work = PlannedSteps::default();
        let uses_hostnamectl = match self.strategy {
            Some(strategy) => strategy == Strategy::Systemd,
            None => answer.has("systemd"),
        };
        if uses_hostnamectl {
            if saved != name || current != name {
                work.add(
                    set(format!(
                        "hostnamectl --static --transient set-hostname {name}"
                    )),
                    [diff],
                );
            }
        } else {
            if current != name {
                let command = format!(
                    "if pv_has hostname; then hostname {name}; else echo {name} >/proc/sys/kernel/hostname; fi"
                );
                work.add(set(command), [diff]);
            }
            if saved != name {
                // A container's file is often bind-mounted.
                let access = Access {
                    unsafe_writes: true,
                    ..Access::default()
                };
                work.edit(file.edit(format!("{name}\n").as_bytes(), WriteOptions::new(&access))?);
            }
        }
        Ok(work.plan(
            Report::new()
                .with("name", name)
                .with("ansible_facts", facts),
        ))
    }
}
