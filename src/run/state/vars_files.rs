//! Chooses and reads the files of a play's `vars_files`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use super::engine::Engine;
use crate::inventory::HostId;
use crate::playbook;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::source::Diagnostic;
use crate::template::Vars;
use crate::vars::{PlayVars, UnknownVars, View};
use crate::yaml::Node;

/// Reads a play's files of variables, each once for all hosts.
#[derive(Default)]
pub struct VarsFiles(RefCell<HashMap<PathBuf, (Stamp, Arc<Vars>)>>);

type Stamp = Option<(Option<SystemTime>, u64)>;

impl VarsFiles {
    /// Chooses the files of a host, or with `None` those of the play itself.
    ///
    /// A name may use a fact, so one that is undefined is left out while `facts_may_come`.
    pub fn choose(
        &self,
        engine: &Engine,
        play: &Rc<PlayVars>,
        host: Option<HostId>,
        facts_may_come: bool,
    ) -> Result<(), Diagnostic> {
        if host.is_some() && play.play.vars_files.iter().all(Node::is_literal) {
            return Ok(());
        }
        play.files.borrow_mut().insert(host, Vec::new());
        let eval = Evaluator::new(View::new(&engine.vars, Some(play), host));
        for entry in &play.play.vars_files {
            match self.first_found(&eval, play, entry) {
                Ok(vars) => play.files.borrow_mut().entry(host).or_default().push(vars),
                Err(Stop::Undefined { .. }) if facts_may_come => {}
                // A host's own variables may choose another file.
                Err(_) if host.is_none() && !entry.is_literal() => {}
                Err(Stop::Undetermined(_)) => {
                    if let Some(host) = host {
                        engine
                            .vars
                            .write(host, |vars| vars.unknown_vars = UnknownVars::Any);
                    }
                }
                Err(stop) => return Err(stop.into_diagnostic()),
            }
        }
        Ok(())
    }

    pub fn read(&self, path: &Path) -> Result<Arc<Vars>, Diagnostic> {
        // A task may have rewritten the file since.
        let stamp = std::fs::metadata(path)
            .ok()
            .map(|file| (file.modified().ok(), file.len()));
        if let Some((_, known)) = self.0.borrow().get(path).filter(|(then, _)| *then == stamp) {
            return Ok(known.clone());
        }
        let vars = Arc::new(playbook::read_vars(path)?);
        self.0
            .borrow_mut()
            .insert(path.to_owned(), (stamp, vars.clone()));
        Ok(vars)
    }

    fn first_found(
        &self,
        eval: &Evaluator,
        play: &PlayVars,
        entry: &Node,
    ) -> Result<Arc<Vars>, Stop> {
        let mut tried = Vec::new();
        for name in entry.one_or_many() {
            let name = eval.text(name)?;
            let written = crate::paths::expand(&name);
            let places = [
                play.play.dir.join("vars").join(&written),
                play.play.dir.join(&written),
            ];
            if let Some(path) = places.iter().find(|path| path.is_file()) {
                return Ok(self.read(path)?);
            }
            tried.push(format!("`{name}`"));
        }
        let problem = Diagnostic::new(format!(
            "cannot find the variables file {}",
            tried.join(" or ")
        ));
        Err(problem
            .at(entry.span())
            .cause(format!(
                "it is neither in {} nor in its vars/",
                play.play.dir.display()
            ))
            .into())
    }
}
