//! How far cloud-init has got in this boot, by a file that the guest agent reads. Running `cloud-init status` would
//! take the privilege to run any command in the guest.
//!
//! cloud-init writes the file as each of its stages begins and ends (cloud-init, `status_wrapper` in cmd/main.py). Its
//! first stage runs before any ordinary service, so a guest whose agent finds no such file does not run cloud-init.

use pvbook_converge::{Guest, Json, Pve, Result};

use crate::pve::guest::cloud_init::inputs::is_windows;

const STATUS_FILE: &str = "/run/cloud-init/status.json";
const STAGES: [&str; 4] = ["init-local", "init", "modules-config", "modules-final"];
/// What an agent answers if it may not read the file. Red Hat's packages turn the agent's file commands off.
const REFUSALS: [&str; 3] = ["failed to open file", "disabled", "not allowed"];

pub(super) enum Progress {
    AgentIsSilent,
    Running,
    Finished {
        errors: Vec<String>,
    },
    /// The guest runs no cloud-init, or the file may not be read.
    Unknown,
}

pub(super) async fn read(pve: &Pve<'_>, guest: &Guest) -> Result<Progress> {
    if is_windows(guest) {
        return Ok(Progress::Unknown);
    }
    let error = match pve.agent_file(guest, STATUS_FILE).await {
        Ok(Some(text)) => return Ok(parse(&text)),
        Ok(None) => return Ok(Progress::Unknown),
        Err(error) => error,
    };
    if error.is_forbidden() || REFUSALS.iter().any(|text| error.pve_said(text)) {
        return Ok(Progress::Unknown);
    }
    // An agent that cloud-init installs or upgrades can also go away in the middle of a read.
    let is_from_agent = ["is not running", "Agent error", "got timeout"];
    if is_from_agent.iter().any(|text| error.pve_said(text)) {
        return Ok(Progress::AgentIsSilent);
    }
    Err(error)
}

fn parse(text: &str) -> Progress {
    let status: Json = serde_json::from_str(text).unwrap_or_default();
    let Some(stages) = status.get("v1") else {
        return Progress::Unknown;
    };
    if stages["modules-final"]["finished"].is_null() {
        return Progress::Running;
    }
    let mut errors = Vec::new();
    for stage in STAGES {
        if let Json::Array(of_stage) = &stages[stage]["errors"] {
            errors.extend(of_stage.iter().filter_map(Json::as_str).map(str::to_owned));
        }
    }
    Progress::Finished { errors }
}
