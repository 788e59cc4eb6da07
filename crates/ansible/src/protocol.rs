//! What pvbook and a worker say to each other, as one line of JSON each time.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PluginKind {
    Module,
    Filter,
    Test,
    Lookup,
}

/// One module call on one host.
#[derive(Debug, Serialize)]
pub struct Task {
    pub module: String,
    pub args: Map<String, Value>,
    /// Where a short name is sought first.
    pub collections: Vec<String>,
    /// Where relative files are sought, in order.
    pub search_path: Vec<PathBuf>,
    pub environment: Value,
    pub check_mode: bool,
    pub diff: bool,
    pub host: String,
    /// The host is the control machine.
    pub is_local: bool,
    /// The host's `ansible_*` variables. Unless they name another connection, its commands come back to pvbook.
    pub variables: Map<String, Value>,
}

/// What Ansible asks to have done on a task's host.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// `text` is for a POSIX shell.
    Run {
        text: String,
        #[serde(deserialize_with = "from_base64")]
        stdin: Vec<u8>,
    },
    Put {
        source: PathBuf,
        destination: String,
    },
    Fetch {
        source: String,
        destination: PathBuf,
    },
}

/// What a [`Command`] left.
#[derive(Serialize)]
pub struct Output {
    pub status: i32,
    #[serde(serialize_with = "to_base64")]
    pub stdout: Vec<u8>,
    #[serde(serialize_with = "to_base64")]
    pub stderr: Vec<u8>,
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    STANDARD.decode(text).map_err(serde::de::Error::custom)
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

/// One use of a filter, a test or a lookup.
#[derive(Debug, Serialize)]
pub struct PluginCall {
    pub kind: PluginKind,
    pub name: String,
    /// A filter's or a test's input comes first.
    pub args: Vec<Value>,
    pub kwargs: Map<String, Value>,
    pub search_path: Vec<PathBuf>,
}

/// The variables that a lookup may read. Each is rendered only if it is asked for.
pub trait Variables {
    fn names(&mut self) -> Vec<String>;
    /// `None` if it cannot be rendered, which ends the lookup.
    fn get(&mut self, name: &str) -> Option<Value>;
}

#[derive(Serialize)]
pub(crate) struct Request<'a> {
    /// The playbooks' and roles' folders, which may hold plugins and collections.
    pub folders: &'a [PathBuf],
    #[serde(flatten)]
    pub work: Work<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Work<'a> {
    Find {
        kind: PluginKind,
        name: &'a str,
        collections: &'a [String],
    },
    Group {
        group: &'a str,
        module: &'a str,
        collections: Vec<&'a str>,
    },
    Task(&'a Task),
    Call(&'a PluginCall),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Result(Value),
    Error(String),
    /// A question about the [`Variables`]: for one of them, or else for their names.
    Variable(Option<String>),
    /// It is answered with an [`Output`], or with null if the host cannot be reached.
    Command(Command),
}
