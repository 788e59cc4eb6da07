//! Where a role is, and which of its files are meant.

use std::path::{Path, PathBuf};

use super::Context;
use super::paths::{absolute, not_found, within};
use super::walk::Walk;
use crate::source::{Diagnostic, Span};
use crate::template::Vars;

const EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
const MAX_FOLDER_DEPTH: usize = 8;

impl Walk<'_> {
    pub(super) fn find_role(
        &self,
        name: &str,
        context: &Context,
        span: &Span,
    ) -> Result<PathBuf, Diagnostic> {
        let mut tried = self.in_collections(name, "roles", context);
        let beside = context.role.iter().map(|role| &*role.path).chain(
            context
                .trail
                .last()
                .map(|path| &**path)
                .filter(|path| path.is_dir()),
        );
        let folders = std::iter::once(self.dir.join("roles"))
            .chain(self.loader.options.roles_path.iter().cloned())
            .chain(beside.filter_map(Path::parent).map(Path::to_owned))
            .chain([self.dir.to_path_buf(), PathBuf::from(".")]);
        tried.extend(folders.map(|folder| within(&folder, name)));
        if let Some(found) = tried.iter().find(|path| !name.is_empty() && path.is_dir()) {
            return Ok(found.clone());
        }
        let tried: indexmap::IndexSet<_> = tried.into_iter().collect();
        let missing = not_found(&format!("the role `{name}`"), &Vec::from_iter(tried), span);
        if missing.help.is_some() && !name.contains('.') {
            return Err(missing);
        }
        Err(missing.help("`pvbook galaxy install -r requirements.yml` installs the roles and collections that the file lists"))
    }

    /// Where `namespace.collection.name`, or a short name under `collections`, would be installed.
    pub(super) fn in_collections(
        &self,
        name: &str,
        folder: &str,
        context: &Context,
    ) -> Vec<PathBuf> {
        let qualified = context
            .collections
            .iter()
            .map(|collection| format!("{collection}.{name}"));
        let mut names = Vec::new();
        let is_qualified = name.split('.').count() >= 3;
        if is_qualified {
            names.push(name.to_owned());
        }
        names.extend(qualified);
        let roots: Vec<_> = std::iter::once(self.dir.join("collections"))
            .chain(self.loader.options.collections_path.iter().cloned())
            .collect();
        let mut places = Vec::new();
        for name in names.iter().filter(|name| !name.contains('/')) {
            let mut parts: Vec<_> = name.split('.').collect();
            parts.insert(2.min(parts.len()), folder);
            for root in &roots {
                let root = if root.ends_with("ansible_collections") {
                    root.clone()
                } else {
                    root.join("ansible_collections")
                };
                places.push(absolute(&root.join(parts.join("/"))));
            }
        }
        places
    }

    /// The role's `tasks/main.yml` or the like. Only a file that was asked for by name must exist.
    pub(super) fn role_file(
        &mut self,
        role: &Path,
        folder: &str,
        name: Option<&str>,
        span: &Span,
    ) -> Option<PathBuf> {
        let stem = within(&role.join(folder), name.unwrap_or("main"));
        let mut tried = EXTENSIONS
            .map(|extension| stem.with_added_extension(extension))
            .to_vec();
        tried.insert(if name.is_some() { 0 } else { tried.len() }, stem);
        let holds_vars = matches!(folder, "vars" | "defaults");
        let found = tried
            .iter()
            .find(|path| path.is_file() || holds_vars && path.is_dir())
            .cloned();
        if let (None, Some(name)) = (&found, name) {
            tried.rotate_left(usize::from(!name.contains('.')));
            self.error(not_found(
                &format!("`{name}` in the role's {folder}/"),
                &tried,
                span,
            ));
        }
        found
    }

    /// A file of variables, or a folder of them in the order of their names.
    pub(super) fn role_vars(&mut self, path: &Path, depth: usize) -> Vars {
        if !path.is_dir() {
            return self.check_var_file(path);
        }
        if depth >= MAX_FOLDER_DEPTH {
            let error = Diagnostic::new(format!(
                "the folders in {} are nested too deeply",
                path.display()
            ));
            self.error(error.cause(format!("the limit is {MAX_FOLDER_DEPTH}")));
            return Vars::new();
        }
        let mut files: Vec<_> = path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        files.retain(|file| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let is_vars = file
                .extension()
                .is_none_or(|end| EXTENSIONS.iter().any(|known| end == *known));
            is_vars && !name.starts_with('.') && !name.ends_with('~')
        });
        files.sort();
        files
            .iter()
            .flat_map(|file| self.role_vars(file, depth + 1))
            .collect()
    }
}
