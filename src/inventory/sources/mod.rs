//! Telling what kind of source a path is, and reading it into the inventory.

mod ini;
mod listing;
mod literal;
mod program;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::graph::{Graph, GroupId, UNGROUPED};
use super::vars_dir::{self, MAX_DIRECTORY_DEPTH};
use super::{Inventory, Options, Reach, constructed, live, names};
use crate::paths::absolute;
use crate::source::{self, Diagnostic, Source, Span};
use crate::template::{Var, Vars};
use crate::yaml::{self, Node};

/// What Ansible passes over in an inventory directory.
const SKIPPED_NAMES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];
const SKIPPED_SUFFIXES: [&str; 11] = [
    ".pyc", ".pyo", ".swp", ".bak", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry",
];
/// Bounds the work of many large ranges that name the same hosts again.
const MAX_ENTRIES: usize = 1_000_000;

/// Adds one file's hosts to the graph.
struct Reader<'a> {
    graph: &'a mut Graph,
    file: Arc<Path>,
    entries: usize,
}

impl Reader<'_> {
    /// Adds the hosts that `written` stands for. As in Ansible, a port counts only where a host is first named.
    fn add_hosts(
        &mut self,
        written: &str,
        at: &Span,
        group: GroupId,
        vars: Vars,
    ) -> Result<(), Diagnostic> {
        let (names, port) = names::expand(written).map_err(|error| error.at(at))?;
        self.entries += names.len();
        if self.entries > MAX_ENTRIES {
            return Err(Diagnostic::new(format!(
                "this file lists over {MAX_ENTRIES} hosts, which is the limit"
            ))
            .at(at));
        }
        let vars = Arc::new(vars);
        for name in names {
            let known = self.graph.host(&name).is_some();
            let host = self
                .graph
                .add_host(&name, Some(&self.file))
                .map_err(|error| error.at(at))?;
            if let Some(port) = port
                && !known
            {
                self.graph
                    .set_host_var(host, "ansible_port".into(), Var::Data(port.into()));
            }
            self.graph.add_host_vars(host, &vars);
            self.graph.join(host, group);
        }
        Ok(())
    }
}

pub(super) async fn load(
    inventory: &mut Inventory,
    path: &Path,
    options: &Options,
) -> Result<(), Diagnostic> {
    if !path.exists() {
        let written = path.to_string_lossy();
        return if written.contains(',') {
            host_list(inventory, &written)
        } else {
            Err(missing(path))
        };
    }
    let whole = absolute(path);
    let beside = if path.is_dir() {
        &whole
    } else {
        whole.parent().unwrap_or(&whole)
    };
    let dir = inventory.vars_dir(beside)?;
    inventory.source_dirs.push(dir);
    let mut files = Vec::new();
    collect(path, 0, &mut files)?;
    for path in files {
        file(inventory, &path, options).await?;
    }
    Ok(())
}

fn missing(path: &Path) -> Diagnostic {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let siblings = vars_dir::list(absolute(path).parent().unwrap_or(path)).unwrap_or_default();
    Diagnostic::new(format!("the inventory {} does not exist", path.display()))
        .help(format!(
            "for a host of that name, add a comma: -i {},",
            path.display()
        ))
        .suggest(&name, siblings)
}

fn host_list(inventory: &mut Inventory, list: &str) -> Result<(), Diagnostic> {
    let at = Span::whole(&Source::new("-i", list));
    let mut reader = Reader {
        graph: &mut inventory.graph,
        file: Path::new(list).into(),
        entries: 0,
    };
    let hosts = list
        .split(',')
        .map(str::trim)
        .filter(|host| !host.is_empty());
    for host in hosts {
        reader.add_hosts(host, &at.narrow(host), UNGROUPED, Vars::new())?;
    }
    Ok(())
}

fn collect(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), Diagnostic> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    if depth > MAX_DIRECTORY_DEPTH {
        return Err(vars_dir::too_deep(path));
    }
    for name in vars_dir::list(path)? {
        if !SKIPPED_NAMES.contains(&name.as_str())
            && !SKIPPED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        {
            collect(&path.join(name), depth + 1, files)?;
        }
    }
    Ok(())
}

async fn file(inventory: &mut Inventory, path: &Path, options: &Options) -> Result<(), Diagnostic> {
    let file: Arc<Path> = absolute(path).into();
    let mut reader = Reader {
        graph: &mut inventory.graph,
        file: Arc::clone(&file),
        entries: 0,
    };
    if program::is_program(path) {
        if let Reach::Real = options.reach {
            return program::run(&mut reader).await;
        }
        let why = format!(
            "the inventory program {} is not run here, so its hosts are missing",
            path.display()
        );
        source::warn(
            Diagnostic::new(why)
                .help("save its output of --list as a .json file and pass that with -i"),
        );
        inventory.partial = true;
        return Ok(());
    }
    let text = source::read(path)?;
    match syntax(&text) {
        Syntax::Ini => ini::read(&mut reader, &text),
        Syntax::Refused(why) => Err(Diagnostic::new(format!(
            "cannot use {}: {why}",
            path.display()
        ))),
        Syntax::Yaml => {
            let root = yaml::parse(&text)?;
            match root
                .get("plugin")
                .filter(|plugin| plugin.as_str().is_some())
            {
                Some(name) => plugin(inventory, name, &root, &file, options).await,
                None if root.get("_meta").is_some() => listing::read(&mut reader, &root),
                None => tree::read(&mut reader, &root),
            }
        }
    }
}

async fn plugin(
    inventory: &mut Inventory,
    name: &Node,
    root: &Node,
    file: &Arc<Path>,
    options: &Options,
) -> Result<(), Diagnostic> {
    match name.as_str().unwrap_or_default() {
        "pve" | "pvbook.pve" => live::load(inventory, live::Dialect::Own, root, file, options).await,
        "community.proxmox.proxmox" | "community.general.proxmox" | "proxmox" => {
            live::load(inventory, live::Dialect::Community, root, file, options).await
        }
        "constructed" | "ansible.builtin.constructed" => constructed::load(inventory, root, options),
        other => Err(Diagnostic::new(format!("the inventory plugin `{other}` is not supported"))
            .at(name.span())
            .cause("the supported ones are pve, community.proxmox.proxmox and constructed")
            .help("save the output of `ansible-inventory --list` as a .json file and pass that with -i")),
    }
}

enum Syntax {
    Ini,
    Yaml,
    Refused(&'static str),
}

/// Goes by the first line as well as the name, so that an error comes from the parser that the author meant.
fn syntax(file: &Source) -> Syntax {
    let extension = file
        .path()
        .extension()
        .and_then(|extension| extension.to_str())
        .unwrap_or_default();
    let first = file
        .text()
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let word = first
        .and_then(|line| line.split_whitespace().next())
        .unwrap_or_default();
    let like_yaml = word.starts_with(['{', '%'])
        || word.starts_with("---")
        || (word.ends_with(':') && !names::is_ipv6(word));
    match extension {
        _ if file.text().starts_with("#!/") && !like_yaml && !word.starts_with('[') => {
            Syntax::Refused("it is a script that is not executable; run chmod +x on it")
        }
        "toml" => Syntax::Refused("TOML inventories are not supported; write it as INI or YAML"),
        "yml" | "yaml" | "json" if !word.starts_with('[') => Syntax::Yaml,
        _ if like_yaml => Syntax::Yaml,
        _ => Syntax::Ini,
    }
}
