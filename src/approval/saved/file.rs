//! The file of a saved plan.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use indexmap::IndexSet;
use pvbook_converge::{Action, ClusterIdentity, Impact};
use pvbook_pve::Vmid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checksum::{Checksum, sha256};
use crate::source::{self, Diagnostic};

const FORMAT: &str = "pvbook-plan";
const VERSION: u64 = 1;
const SAVE_AGAIN: &str = "save the plan again with `pvbook plan --save`";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPlan {
    /// The playbooks and the flags of `pvbook plan`.
    pub arguments: Vec<Argument>,
    pub simulated: bool,
    pub(super) clusters: Vec<ClusterIdentity>,
    /// Those that write to PVE or are undetermined.
    pub(super) tasks: Vec<Task>,
    pub(super) placements: Placements,
    /// Present if the run may have tasks or hosts that the plan never met, as after an undetermined include. It has
    /// the hosts on which each task was met.
    pub(super) tasks_met: Option<BTreeMap<String, BTreeSet<String>>>,
    pub(super) inputs: Inputs,
}

/// The node of each guest with `node: auto`, by the guest's name and the task that places it.
pub(super) type Placements = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Argument {
    Word(String),
    /// An `-e` that may hold a secret, by the names of its variables. `apply` must be given it again.
    Withheld {
        withheld: Vec<String>,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Inputs {
    pub inventory: Vec<String>,
    /// Every file in these is among `files`, so any other is new.
    pub folders: BTreeSet<String>,
    pub files: BTreeMap<String, Checksum>,
    /// What inventory programs printed, and each withheld `-e`.
    pub texts: BTreeMap<String, Checksum>,
    /// Tells whether a token is the one that sealed the checksums.
    pub token_check: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Task {
    pub host: String,
    pub name: String,
    /// The module and where it is written, such as `vm at site.yml:4`.
    pub task: String,
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub writes: IndexSet<Operation>,
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub changes: IndexSet<Change>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undetermined: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Guest {
    pub vmid: Vmid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Operation {
    pub action: Action,
    /// An index into the plan's clusters.
    #[serde(default, skip_serializing_if = "is_first")]
    pub cluster: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Guest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// pvbook has chosen the new guest's id, so the run may choose another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub automatic_vmid: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    #[serde(default, skip_serializing_if = "is_first")]
    pub cluster: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Guest>,
    pub key: String,
    pub before: Option<Text>,
    pub after: Option<Text>,
    #[serde(with = "ImpactName")]
    pub impact: Impact,
}

/// The format has its own names, so that a new kind of impact cannot change it unnoticed.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Impact", rename_all = "snake_case")]
enum ImpactName {
    Live,
    NeedsReboot,
    RerunsCloudInit,
    Downtime,
    Destroys,
}

/// A text of several lines is a list, so that a reviewer can read it.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Text {
    Line(String),
    Lines(Vec<String>),
}

impl Text {
    pub fn new(text: &str) -> Self {
        if text.contains('\n') {
            return Self::Lines(text.split('\n').map(str::to_owned).collect());
        }
        Self::Line(text.to_owned())
    }

    pub fn whole(&self) -> String {
        match self {
            Self::Line(line) => line.clone(),
            Self::Lines(lines) => lines.join("\n"),
        }
    }
}

fn is_first(cluster: &usize) -> bool {
    *cluster == 0
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    format: String,
    version: u64,
    saved_by: String,
    plan: Value,
    /// Of `plan`, however it is laid out. It shows damage, and is no signature.
    sha256: String,
}

fn checksum_of(plan: &Value) -> String {
    let mut plan = plan.clone();
    plan.sort_all_objects();
    sha256(plan.to_string().as_bytes())
}

impl SavedPlan {
    /// Fails if `path` is in no folder, or is a file that saving would be wrong to replace.
    pub fn check_destination(path: &Path) -> Result<(), Diagnostic> {
        let failed = Diagnostic::new(format!("cannot save the plan to {}", path.display()));
        if path.exists() {
            let bytes = path.is_file().then(|| std::fs::read(path));
            let text = bytes.and_then(|bytes| source::decode(path, &bytes.ok()?).ok());
            let is_plan = |text: &str| text.starts_with('{') && text.contains(FORMAT);
            if !text.is_some_and(|text| text.trim().is_empty() || is_plan(text.trim())) {
                let failed = failed.cause("it exists and is not a saved plan");
                return Err(failed.help("choose another name, or remove it"));
            }
        }
        scratch_file_beside(path).map_err(|error| failed.cause(error.to_string()))?;
        Ok(())
    }

    /// Replaces the file in one step, so that a killed process leaves no half of a plan.
    pub fn write(&self, path: &Path) -> Result<(), Diagnostic> {
        let write = || -> std::io::Result<()> {
            let plan = serde_json::to_value(self)?;
            let envelope = Envelope {
                format: FORMAT.into(),
                version: VERSION,
                saved_by: concat!("pvbook ", env!("CARGO_PKG_VERSION")).into(),
                sha256: checksum_of(&plan),
                plan,
            };
            let mut file = scratch_file_beside(path)?;
            file.write_all((serde_json::to_string_pretty(&envelope)? + "\n").as_bytes())?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|error| {
            Diagnostic::new(format!("cannot save the plan to {}", path.display()))
                .cause(error.to_string())
        })
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let name = path.display();
        let bytes = std::fs::read(path).map_err(|error| {
            Diagnostic::new(format!("cannot read {name}")).cause(error.to_string())
        })?;
        let text = source::decode(path, &bytes)?;
        let damaged = |cause: &dyn std::fmt::Display| {
            let problem = Diagnostic::new(format!("the saved plan {name} is damaged"));
            problem.cause(cause.to_string()).help(SAVE_AGAIN)
        };
        let document = match serde_json::from_str::<Value>(&text) {
            Ok(document) if document.get("format").is_some_and(|word| word == FORMAT) => document,
            Err(error) if text.trim().is_empty() || text.trim_start().starts_with('{') => {
                return Err(damaged(&error));
            }
            _ => {
                return Err(Diagnostic::new(format!("{name} is not a saved plan"))
                    .help("`pvbook plan PLAYBOOK --save FILE` makes one, and `pvbook run` runs a playbook"));
            }
        };
        let version = document.get("version").and_then(Value::as_u64);
        if let Some(version) = version.filter(|version| *version > VERSION) {
            let problem = format!(
                "the saved plan {name} has format version {version}, and this pvbook reads version {VERSION}"
            );
            let help =
                "apply it with the later pvbook that saved it, or save it again with this one";
            return Err(Diagnostic::new(problem).help(help));
        }
        let envelope: Envelope = serde_json::from_value(document).map_err(|why| damaged(&why))?;
        if envelope.version != VERSION || envelope.sha256 != checksum_of(&envelope.plan) {
            return Err(damaged(
                &"it does not match its checksum, so it was changed after it was saved",
            ));
        }
        serde_json::from_value(envelope.plan).map_err(|why| damaged(&why))
    }
}

fn scratch_file_beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let whole = std::path::absolute(path)?;
    let folder = whole.parent().unwrap_or(&whole);
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
}
