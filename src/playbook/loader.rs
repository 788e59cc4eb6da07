//! The entry point: settings for loading, and what is remembered between loads.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pvbook_converge::Spec;

use super::catalog::Library;
use super::paths::{absolute, folder_of};
use super::walk::Walk;
use super::{Playbook, Strategy, Survey};
use crate::source::{self, Diagnostic};
use crate::template::Vars;
use crate::yaml::{self, Node};

#[derive(Default)]
pub struct Options {
    /// The modules and the engine's built-ins.
    pub modules: Vec<&'static Spec>,
    pub roles_path: Vec<PathBuf>,
    pub library: Vec<PathBuf>,
    pub collections_path: Vec<PathBuf>,
    pub default_strategy: Option<Strategy>,
    pub tags: Vec<String>,
    pub skip_tags: Vec<String>,
    pub extra_vars: Arc<Vars>,
    /// Also refuse faults that a run might never reach, such as an unknown filter in a role's
    /// defaults. Otherwise they are warnings.
    pub strict: bool,
    /// Note who would run each task, for [`Loader::survey`].
    pub surveys: bool,
}

#[derive(Default)]
pub struct Loader {
    pub(super) options: Options,
    pub(super) library: RefCell<Library>,
    files: RefCell<HashMap<PathBuf, Result<Node, Diagnostic>>>,
    /// The fingerprints of role uses, whose positions are the numbers in [`super::Role::once`].
    pub(super) role_uses: RefCell<indexmap::IndexSet<String>>,
    pub(super) surveyed: RefCell<Survey>,
}

impl Loader {
    pub fn new(options: Options) -> Self {
        let loader = Self {
            options,
            ..Self::default()
        };
        for dir in &loader.options.library {
            loader.library.borrow_mut().add(dir);
        }
        loader
    }

    /// Loads and checks a playbook and all that it can reach without knowing a host.
    pub fn load(&self, path: &Path) -> Result<Playbook, Vec<Diagnostic>> {
        let root = source::read(path)
            .and_then(|source| yaml::parse(&source))
            .map_err(|error| vec![error])?;
        let mut walk = Walk::new(self, &folder_of(path));
        let plays = walk.playbook(&root, &absolute(path), &Default::default());
        walk.finish(Playbook {
            path: path.to_owned(),
            plays,
        })
    }

    /// Parses each file once, however often it is imported.
    pub(super) fn file(&self, path: &Path) -> Result<Node, Diagnostic> {
        self.files
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(|| yaml::load(path))
            .clone()
    }

    /// An earlier task may have written the file since it was checked.
    pub(super) fn refresh(&self, path: &Path) {
        let mut files = self.files.borrow_mut();
        let known = files.get(path).and_then(|file| file.as_ref().ok());
        let same = known.is_some_and(|node| {
            let source = node.span().source();
            source.is_secret() || source::read(path).is_ok_and(|now| now.text() == source.text())
        });
        if !same {
            files.remove(path);
        }
    }
}
