//! The `group_vars/` and `host_vars/` of one directory. They are listed once and read on demand.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::source::{self, Diagnostic};
use crate::template::{Var, Vars};
use crate::yaml::{self, Node};

/// In the order that Ansible looks; it reads only the first that exists.
const SUFFIXES: [&str; 4] = ["", ".yml", ".yaml", ".json"];
/// Deep enough for any layout, and an end to a loop of symbolic links.
pub(super) const MAX_DIRECTORY_DEPTH: usize = 16;

pub(super) struct VarsDir {
    pub path: PathBuf,
    pub groups: Folder,
    pub hosts: Folder,
}

pub(super) struct Folder {
    path: PathBuf,
    /// By file name.
    entries: HashMap<String, OnceCell<Result<Arc<Vars>, Diagnostic>>>,
}

impl VarsDir {
    pub fn open(path: &Path) -> Result<Self, Diagnostic> {
        let groups = Folder::open(path.join("group_vars"))?;
        let hosts = Folder::open(path.join("host_vars"))?;
        Ok(Self {
            path: path.to_owned(),
            groups,
            hosts,
        })
    }
}

impl Folder {
    fn open(path: PathBuf) -> Result<Self, Diagnostic> {
        let names = if path.is_dir() {
            list(&path)?
        } else {
            Vec::new()
        };
        Ok(Self {
            path,
            entries: names
                .into_iter()
                .map(|name| (name, OnceCell::new()))
                .collect(),
        })
    }

    /// The variables of the host or group of this name, if it has any here.
    pub fn vars(&self, name: &str) -> Result<Option<Arc<Vars>>, Diagnostic> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let mut found = SUFFIXES
            .iter()
            .filter_map(|suffix| self.entries.get_key_value(&format!("{name}{suffix}")));
        let Some((file, cell)) = found.next() else {
            return Ok(None);
        };
        let read = || {
            for (shadowed, _) in found {
                let path = self.path.join(shadowed);
                let warning = format!(
                    "{} is not read, because `{file}` beside it comes first",
                    path.display()
                );
                source::warn(
                    Diagnostic::new(warning)
                        .help(format!("keep both as files in a directory `{name}/`")),
                );
            }
            let mut vars = Vars::new();
            read_into(&mut vars, &self.path.join(file), 0).map(|()| Arc::new(vars))
        };
        cell.get_or_init(read).clone().map(Some)
    }
}

/// The sorted names in a directory, without hidden files and editors' backups.
pub(super) fn list(dir: &Path) -> Result<Vec<String>, Diagnostic> {
    let unreadable = |error: std::io::Error| {
        Diagnostic::new(format!("cannot read the directory {}", dir.display()))
            .cause(error.to_string())
    };
    let mut names = Vec::new();
    for entry in std::fs::read_dir(dir).map_err(unreadable)? {
        names.push(
            entry
                .map_err(unreadable)?
                .file_name()
                .to_string_lossy()
                .into_owned(),
        );
    }
    names.retain(|name| !name.starts_with('.') && !name.ends_with('~'));
    names.sort();
    Ok(names)
}

pub(super) fn too_deep(dir: &Path) -> Diagnostic {
    Diagnostic::new(format!(
        "{} is more than {MAX_DIRECTORY_DEPTH} directories deep",
        dir.display()
    ))
    .help("look for a symbolic link that leads back up")
}

fn read_into(vars: &mut Vars, path: &Path, depth: usize) -> Result<(), Diagnostic> {
    if !path.is_dir() {
        vars.extend(vars_of(&yaml::load(path)?, "a variables file")?);
        return Ok(());
    }
    if depth > MAX_DIRECTORY_DEPTH {
        return Err(too_deep(path));
    }
    for name in list(path)? {
        let inner = path.join(&name);
        let suffix = name.rfind('.').map_or("", |dot| &name[dot..]);
        if suffix.is_empty() || (SUFFIXES.contains(&suffix) && !inner.is_dir()) {
            read_into(vars, &inner, depth + 1)?;
        }
    }
    Ok(())
}

/// The entries of a map, or none for an empty value.
pub(super) fn entries<'a>(
    node: &'a Node,
    what: &str,
) -> Result<impl Iterator<Item = (&'a str, &'a Node, &'a Node)> + use<'a>, Diagnostic> {
    match node.as_map() {
        None if !node.is_null() => Err(node.mismatch(what, "a map (`name: value`)")),
        map => Ok(map.into_iter().flat_map(|map| map.named())),
    }
}

pub(super) fn vars_of(node: &Node, what: &str) -> Result<Vars, Diagnostic> {
    Ok(entries(node, what)?
        .map(|(name, _, value)| (name.into(), Var::Raw(value.clone())))
        .collect())
}
