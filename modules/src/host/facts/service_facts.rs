use std::collections::BTreeMap;

use pvbook_converge::{Json, Module, Observer, Plan, Report, Result, Spec};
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
        "`services`: each one's `name`, `state`, `source` and (at boot) `status`. Under OpenRC, also its `runlevels`.",
    )]);

/// Lists the services of systemd, OpenRC and System V init.
#[derive(Deserialize, JsonSchema)]
struct ServiceFacts {}

// `list-units` has a unit only under its own name, so an alias is asked for its state. Before systemd 246 the file
// of an alias is listed as enabled.
const SCRIPT: &str = r#"if [ -d /run/systemd/system ]; then
  units=$(systemctl list-units --no-pager --type service --all --plain --no-legend) || exit
  files=$(systemctl list-unit-files --no-pager --type service --all --no-legend)
  pv_field units "$units"; pv_field files "$files"; pv_field aliases
  printf '%s\n' "$files" | while read -r n status rest; do
    case $n:$status in *@.*) continue;; *:alias|*:enabled) ;; *) continue;; esac
    case $units in "$n "*|*"
$n "*) continue;; esac
    echo "$n" $(systemctl show --property=ActiveState -- "$n" </dev/null)
  done
fi
if [ $pv_init = openrc ]; then
  pv_field openrc; rc-status --nocolor --servicelist; pv_field levels; rc-update show
elif pv_has chkconfig; then
  pv_field chkconfig
  chkconfig --list 2>/dev/null | while read -r n zero one two three rest; do
    case $three in 3:*) service "$n" status >/dev/null 2>&1 </dev/null; echo "$n $? $three";; esac
  done
elif pv_has service; then
  pv_field sysv; service --status-all 2>/dev/null </dev/null
fi"#;

#[derive(Serialize)]
struct Service<'a> {
    name: &'a str,
    state: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a str>,
    /// Only OpenRC has them. They are null for a service that is in none.
    #[serde(skip_serializing_if = "Option::is_none")]
    runlevels: Option<Json>,
    source: &'a str,
}

impl<'a> Service<'a> {
    fn new(source: &'a str, name: &'a str, state: &'a str, status: Option<&'a str>) -> Self {
        Self {
            name,
            state,
            status,
            runlevels: None,
            source,
        }
    }
}

/// The `ActiveState` of a unit file that `list-units` leaves out.
fn unlisted_state<'a>(aliases: &'a str, name: &str) -> &'a str {
    if name.contains("@.") {
        return "unknown";
    }
    rows(aliases)
        .filter(|row| row.first() == Some(&name))
        .flatten()
        .find_map(|word| word.strip_prefix("ActiveState="))
        .unwrap_or("inactive")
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
        let [units, files, aliases] = ["units", "files", "aliases"].map(|name| answer.get(name));
        let [openrc, levels, sysv, chkconfig] =
            ["openrc", "levels", "sysv", "chkconfig"].map(|name| answer.get(name));
        let mut services = BTreeMap::new();
        for row in rows(&sysv) {
            if let ["[", sign @ ("+" | "-"), "]", name] = row[..] {
                let state = if sign == "+" { "running" } else { "stopped" };
                services.insert(name, Service::new("sysv", name, state, None));
            }
        }
        for row in rows(&chkconfig) {
            if let [name, exit, level] = row[..] {
                let state = if exit == "0" { "running" } else { "stopped" };
                let status = if level == "3:on" {
                    "enabled"
                } else {
                    "disabled"
                };
                services.insert(name, Service::new("sysv", name, state, Some(status)));
            }
        }
        for row in rows(&openrc) {
            if let [name, "[", state, ..] = row[..] {
                let runlevels = rows(&levels).find_map(|row| match &row[..] {
                    [service, "|", runlevels @ ..] if *service == name && !runlevels.is_empty() => {
                        Some(runlevels.to_vec())
                    }
                    _ => None,
                });
                let status = if runlevels.is_some() {
                    "enabled"
                } else {
                    "disabled"
                };
                let mut service = Service::new("openrc", name, state, Some(status));
                service.runlevels = Some(json!(runlevels));
                services.insert(name, service);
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
                let state = unlisted_state(&aliases, name);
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
