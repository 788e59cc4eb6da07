//! What pvbook and a worker say to each other, as one line of JSON each time.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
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
    /// How to reach the host and whom to become, under Ansible's names.
    pub connection: Map<String, Value>,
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
}
