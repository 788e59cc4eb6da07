use std::collections::BTreeMap;

use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::SERVICE_MANAGER;
use crate::host::admin::{Answer, query};

pub(super) static SPEC: Spec = Spec::host::<ServiceFacts>("service_facts")
    .read_only()
    .example("- service_facts:\n- debug:\n    msg: \"{{ ansible_facts.services['ssh.service'].state }}\"\n")
    .returns(&[(
        "ansible_facts",
        "`services`: each one's `name`, `state`, `source` and (at boot) `status`.",
    )]);

/// Lists the services of systemd, OpenRC and System V init.
#[derive(Deserialize, JsonSchema)]
struct ServiceFacts {}

const SCRIPT: &str = r#"if [ -d /run/systemd/system ]; then
  pv_field units; systemctl list-units --no-pager --type service --all --plain --no-legend || exit
  pv_field files; systemctl list-unit-files --no-pager --type service --all --no-legend
fi
if [ $pv_init = openrc ]; then
  pv_field openrc; rc-status --nocolor --servicelist; pv_field levels; rc-update show
elif pv_has service && ! pv_has chkconfig; then
  pv_field sysv; service --status-all 2>/dev/null </dev/null
fi"#;

#[derive(Serialize)]
struct Service<'a> {
    name: &'a str,
    state: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a str>,
    source: &'a str,
}

impl<'a> Service<'a> {
    fn new(source: &'a str, name: &'a str, state: &'a str, status: Option<&'a str>) -> Self {
        Self {
            name,
            state,
            status,
            source,
        }
    }
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect())
}

impl Module for ServiceFacts {
    type Observed = Answer;

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        query(observer, &format!("{SERVICE_MANAGER}{SCRIPT}")).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let [units, files, openrc, levels, sysv] =
            ["units", "files", "openrc", "levels", "sysv"].map(|name| answer.get(name));
        let mut services = BTreeMap::new();
        for row in rows(&sysv) {
            if let ["[", sign @ ("+" | "-"), "]", name] = row[..] {
                let state = if sign == "+" { "running" } else { "stopped" };
                services.insert(name, Service::new("sysv", name, state, None));
            }
        }
        for row in rows(&openrc) {
            if let [name, "[", state, ..] = row[..] {
                let boots = rows(&levels).any(|row| row.first() == Some(&name) && row.len() > 2);
                let status = Some(if boots { "enabled" } else { "disabled" });
                services.insert(name, Service::new("openrc", name, state, status));
            }
        }
        let is_bad = |word: &&str| matches!(*word, "not-found" | "masked" | "failed");
        for row in rows(&units) {
            if let [name, load, active, detail, ..] = row[..] {
                let state = if detail == "running" {
                    "running"
                } else {
                    "stopped"
                };
                let status = [load, active].into_iter().find(is_bad).or(Some(active));
                services.insert(name, Service::new("systemd", name, state, status));
            }
        }
        for row in rows(&files) {
            if let [name, status, ..] = row[..] {
                let state = if name.contains("@.") {
                    "unknown"
                } else {
                    "inactive"
                };
                let service = services
                    .entry(name)
                    .or_insert(Service::new("systemd", name, state, None));
                service.status = service.status.filter(is_bad).or(Some(status));
            }
        }
        Ok(Report::new()
            .with("ansible_facts", json!({"services": services}))
            .into())
    }
}
