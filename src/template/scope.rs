//! What a template can see, as the runner supplies it.

use std::any::Any;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use super::provenance;
use crate::secrets::{Origin, TaskSecrets};
use crate::source::Diagnostic;
use crate::yaml::Node;

#[derive(Clone, Debug)]
pub enum Var {
    /// As the user wrote it. It is templated each time it is read, in the reader's scope.
    Raw(Node),
    /// A result, a fact or anything else from outside. It is never templated.
    Data(Value),
    /// Data in which these texts came from a secret.
    Secret(Value, Arc<HashMap<Arc<str>, Origin>>),
}

impl Var {
    /// A value that a task keeps for later ones, which are to hide the same parts of it.
    pub fn kept(value: Value, secrets: &TaskSecrets) -> Self {
        let mut secret = HashMap::new();
        if !secrets.is_empty() {
            provenance::each_text_and_key(&value, &mut |text| {
                if let Some(origin) = secrets.origin_of(text) {
                    secret.insert(text.into(), origin);
                }
            });
        }
        if secret.is_empty() {
            Self::Data(value)
        } else {
            Self::Secret(value, Arc::new(secret))
        }
    }

    /// Has later tasks hide these texts of the value too.
    pub fn with_private(self, texts: Vec<&str>) -> Self {
        let (value, mut secret) = match self {
            _ if texts.is_empty() => return self,
            Self::Raw(_) => return self,
            Self::Data(value) => (value, HashMap::new()),
            Self::Secret(value, secret) => (value, Arc::unwrap_or_clone(secret)),
        };
        for text in texts {
            secret.entry(text.into()).or_insert(Origin::Other);
        }
        Self::Secret(value, Arc::new(secret))
    }

    /// The value, unless it is yet to be templated.
    pub fn data(&self) -> Option<&Value> {
        match self {
            Self::Raw(_) => None,
            Self::Data(value) | Self::Secret(value, _) => Some(value),
        }
    }
}

pub type Vars = IndexMap<Arc<str>, Var>;

/// A scope's own reason to stop an evaluation. Nothing in a template can catch it.
#[derive(Clone, Debug)]
pub struct Abort(pub Rc<dyn Any>);

/// `hostvars`, `vars` and `omit` are built from these methods; a scope does not define them.
pub trait Scope {
    /// The variable that wins by precedence.
    fn get(&self, name: &str) -> Result<Option<Var>, Abort>;

    /// Every variable's name. Only suggestions and walks over `vars` or `hostvars[x]` ask for it.
    fn names(&self) -> Vec<Arc<str>>;

    /// What `hostvars[name]` holds.
    fn host(&self, _name: &str) -> Result<Option<Rc<dyn Scope>>, Abort> {
        Ok(None)
    }

    fn host_names(&self) -> Vec<Arc<str>> {
        Vec::new()
    }

    /// The hosts that a pattern names, whatever `--limit` says. It serves `inventory_hostnames`.
    fn select_hosts(&self, _pattern: &str) -> Result<Vec<Arc<str>>, Diagnostic> {
        Err(Diagnostic::new("host patterns cannot be looked up here"))
    }

    /// The subfolder that `first_found` tries: `templates` in a template task, `vars` in `include_vars`.
    fn file_folder(&self) -> &'static str {
        "files"
    }

    /// Where relative files are looked for: roles, the task's folder, the playbook's folder.
    fn search_path(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

impl Scope for Vars {
    fn get(&self, name: &str) -> Result<Option<Var>, Abort> {
        Ok(IndexMap::get(self, name).cloned())
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.keys().cloned().collect()
    }
}

/// A few more variables on top of a scope.
pub(super) struct Overlay {
    pub vars: Vars,
    pub folder: Option<PathBuf>,
    pub under: Rc<dyn Scope>,
}

impl Scope for Overlay {
    fn get(&self, name: &str) -> Result<Option<Var>, Abort> {
        match self.vars.get(name) {
            Some(var) => Ok(Some(var.clone())),
            None => self.under.get(name),
        }
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.under
            .names()
            .into_iter()
            .chain(self.vars.keys().cloned())
            .collect()
    }

    fn host(&self, name: &str) -> Result<Option<Rc<dyn Scope>>, Abort> {
        self.under.host(name)
    }

    fn host_names(&self) -> Vec<Arc<str>> {
        self.under.host_names()
    }

    fn search_path(&self) -> Vec<PathBuf> {
        // The playbook's folder stays last, as programs and password files start from it.
        let outer = self.under.search_path();
        outer
            .iter()
            .chain(&self.folder)
            .chain(outer.last())
            .cloned()
            .collect()
    }
}
