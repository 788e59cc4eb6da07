//! Finds what a task's action names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use pvbook_converge::Spec;

use super::Loader;
use super::directives::{self, DIRECTIVES, Directive};
use crate::source::{Diagnostic, Span, did_you_mean};

#[derive(Clone)]
pub(super) enum Found {
    Directive(&'static Directive),
    Spec(&'static Spec),
    Library(PathBuf),
    Ansible,
}

/// The user's own modules, by file name without its extension. The folder added first wins.
#[derive(Default)]
pub(super) struct Library {
    folders: HashSet<PathBuf>,
    modules: HashMap<String, PathBuf>,
}

impl Library {
    pub fn add(&mut self, folder: &Path) {
        if !self.folders.insert(folder.to_owned()) {
            return;
        }
        let mut files: Vec<_> = std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path())
            .collect();
        files.sort();
        for path in files {
            let is_notes = path.extension().is_some_and(|end| {
                ["md", "rst", "txt", "yml", "yaml", "pyc", "bak"]
                    .iter()
                    .any(|skip| end == *skip)
            });
            if let Some(name) = path.file_stem().and_then(|name| name.to_str())
                && !is_notes
                && path.is_file()
            {
                self.modules.entry(name.to_owned()).or_insert(path.clone());
            }
        }
    }
}

impl Loader {
    /// Makes the modules of a playbook's or a role's folder known, and to Ansible its other plugins too.
    pub(super) fn add_plugins_of(&self, folder: &Path) {
        self.library.borrow_mut().add(&folder.join("library"));
        if let Some(ansible) = pvbook_ansible::fallback() {
            ansible.add_folder(folder);
        }
    }

    /// As in Ansible, a module in `library/` hides a built-in one unless the name is fully qualified.
    pub(super) fn find_action(&self, name: &str) -> Option<Found> {
        let own = || {
            self.library
                .borrow()
                .modules
                .get(name.strip_prefix("ansible.legacy.").unwrap_or(name))
                .cloned()
        };
        directives::find(name)
            .map(Found::Directive)
            .or_else(|| own().map(Found::Library))
            .or_else(|| self.spec(name).map(Found::Spec))
    }

    pub(super) fn spec(&self, name: &str) -> Option<&'static Spec> {
        self.options
            .modules
            .iter()
            .copied()
            .find(|spec| spec.answers_to(name))
    }

    /// What to do with a name that [`Loader::find_action`] does not know.
    pub(super) fn unknown_action(&self, name: &str, span: &Span) -> Result<Found, Diagnostic> {
        let error = Diagnostic::new(format!("there is no module `{name}`")).at(span);
        match directives::unprefixed(name) {
            "include" => return Err(error.help("write `include_tasks` or `import_tasks`")),
            "import_playbook" => {
                return Err(error.help("`import_playbook` stands beside plays, not among tasks"));
            }
            _ if name.contains("{{") => {
                return Err(Diagnostic::new("a module's name cannot be a template")
                    .at(span)
                    .help("use `package` or `service`, which choose for themselves, or one task for each module with `when`"));
            }
            _ => {}
        }
        let is_part = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if name.is_empty() || !name.chars().all(is_part) {
            return Err(self.no_such_module(name, span));
        }
        Ok(Found::Ansible)
    }

    /// For a name that neither pvbook nor Ansible is known to have.
    pub(super) fn no_such_module(&self, name: &str, span: &Span) -> Diagnostic {
        let error = Diagnostic::new(format!("there is no module `{name}`")).at(span);
        match self.closest_action(name) {
            Some(closest) => error.help(format!("did you mean `{closest}`?")),
            None => error.help("`pvbook doc` lists the modules; with --ansible-fallback your installed Ansible runs the others"),
        }
    }

    fn closest_action(&self, name: &str) -> Option<String> {
        let (prefix, short) = name.rsplit_once('.').unwrap_or(("", name));
        let library = self.library.borrow();
        let specs = self
            .options
            .modules
            .iter()
            .flat_map(|spec| spec.aliases.iter().copied().chain([spec.name]));
        let names = specs
            .chain(DIRECTIVES.iter().map(|directive| directive.name))
            .chain(library.modules.keys().map(String::as_str));
        let closest = if self.find_action(short).is_some() {
            short.to_owned()
        } else {
            did_you_mean(short, names)?
        };
        let qualified = format!("{prefix}.{closest}");
        Some(if self.find_action(&qualified).is_some() {
            qualified
        } else {
            closest
        })
    }
}
