//! `include_vars`.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;
use pvbook_converge::{Json, Map};

use super::merge::merge;
use crate::run::builtin_specs::{HashBehaviour, IncludeVars};
use crate::run::outcome::Outcome;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::task::call::TaskCall;
use crate::source::Diagnostic;
use crate::template::{self, Var, Vars};
use crate::vars::{Level, hide_if_secret};
use crate::yaml::{self, Kind, Node};

/// A link can make a folder hold itself.
const MAX_DEPTH: usize = 32;

pub fn include_vars(
    call: &TaskCall,
    args: IncludeVars,
    iteration: &Iteration,
) -> Result<Outcome, Stop> {
    let paths = vars_paths(call, &args, iteration)?;
    let mut vars = Vars::new();
    for path in &paths {
        vars.extend(
            call.batch
                .play
                .files
                .read(path)?
                .iter()
                .map(|(name, var)| (name.clone(), var.clone())),
        );
    }
    let nodes = |vars: &Vars| -> Vec<(Node, Node)> {
        let raw = vars.iter().filter_map(|(name, var)| {
            if let Var::Raw(node) = var {
                Some((name, node))
            } else {
                None
            }
        });
        raw.map(|(name, node)| (Node::string(name, node.span().clone()), node.clone()))
            .collect()
    };
    if nodes(&vars)
        .iter()
        .any(|(_, node)| node.span().source().is_secret())
    {
        call.reporter.secrets.no_log.set(true);
    }
    if let Some(name) = &args.name {
        let whole = Node::new(
            Kind::Map(yaml::Map::new(nodes(&vars))),
            call.task.span.clone(),
        );
        vars = Vars::from_iter([(name.as_str().into(), Var::Raw(whole))]);
    }
    let eval = &iteration.eval;
    let secrets = &call.reporter.secrets;
    let mut facts = Map::new();
    for (name, mut var) in vars {
        let Var::Raw(node) = var.clone() else {
            continue;
        };
        if args.hash_behaviour == Some(HashBehaviour::Merge)
            && let Some(Json::Object(mut base)) = eval
                .or_stop(secrets.collect_values(|| eval.view.given(&name)))?
                .as_ref()
                .map(template::to_json)
            && let Json::Object(over) =
                template::to_json(&secrets.collect_values(|| eval.value(&node))?)
        {
            merge(&mut base, over);
            var = call.to_var(template::from_json(&base.into()));
        }
        let shown = template::literal(&node);
        if node.is_literal() {
            hide_if_secret(&name, &shown);
        }
        facts.insert(name.to_string(), template::to_json(&shown));
        call.write(iteration, Level::Included, name, Some(var));
    }
    // The variables stay lazy. A registered result is data, so it gets their values as they are now.
    if call.task.register.is_some() {
        for (name, shown) in &mut facts {
            if let Ok(Some(value)) = eval.view.given(name) {
                *shown = template::to_json(&value);
            }
        }
    }
    let files: Vec<String> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    Ok(Outcome::of([
        ("ansible_included_var_files", files.into()),
        ("ansible_facts", facts.into()),
    ]))
}

fn vars_paths(
    call: &TaskCall,
    args: &IncludeVars,
    iteration: &Iteration,
) -> Result<Vec<PathBuf>, Diagnostic> {
    let find = |name: &String| {
        let searched: Vec<String> = call
            .task
            .context
            .search_path
            .iter()
            .map(|base| base.display().to_string())
            .collect();
        let missing = Diagnostic::new(format!("cannot find `{name}` on this machine")).cause(
            format!("looked in {}, and in vars/ of each", searched.join(", ")),
        );
        template::find_file(&iteration.eval.scope, "vars", name).ok_or(missing)
    };
    let for_folder = args.depth.is_some()
        || args.files_matching.is_some()
        || args.ignore_files.is_some()
        || args.extensions.is_some()
        || args.ignore_unknown_extensions.is_some();
    match (&args.file, &args.dir) {
        (Some(file), None) if !for_folder => Ok(vec![find(file)?]),
        (None, Some(dir)) => {
            let mut paths = Vec::new();
            Filter::new(args)?.collect(&find(dir)?, 1, &mut paths)?;
            Ok(paths)
        }
        _ => Err(Diagnostic::new(
            "`include_vars` takes either `file`, or `dir` with the arguments for a folder",
        )),
    }
}

struct Filter<'a> {
    args: &'a IncludeVars,
    matching: Option<Regex>,
    ignored: Vec<Regex>,
}

impl<'a> Filter<'a> {
    fn new(args: &'a IncludeVars) -> Result<Self, Diagnostic> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                Diagnostic::new(format!("`{pattern}` is not a regular expression"))
                    .cause(error.to_string())
            })
        };
        let ignored = args
            .ignore_files
            .iter()
            .flatten()
            .map(|pattern| compile(&format!("{pattern}$")));
        Ok(Self {
            args,
            matching: args.files_matching.as_deref().map(compile).transpose()?,
            ignored: ignored.collect::<Result<_, _>>()?,
        })
    }

    /// A folder's files by name, and then its folders by name.
    fn collect(
        &self,
        folder: &Path,
        depth: usize,
        found: &mut Vec<PathBuf>,
    ) -> Result<(), Diagnostic> {
        let unreadable = |error: std::io::Error| {
            Diagnostic::new(format!("cannot list {}", folder.display())).cause(error.to_string())
        };
        let entries = std::fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
        entries.sort();
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|path| path.is_dir());
        for path in files {
            if self.takes(&path)? {
                found.push(path);
            }
        }
        let max_depth = self
            .args
            .depth
            .filter(|limit| *limit > 0)
            .unwrap_or(MAX_DEPTH);
        if depth < max_depth {
            for folder in &folders {
                self.collect(folder, depth + 1, found)?;
            }
        }
        Ok(())
    }

    fn takes(&self, path: &Path) -> Result<bool, Diagnostic> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let matches = |pattern: &Regex| pattern.is_match(&*name).unwrap_or(false);
        if !self.matching.as_ref().is_none_or(matches) || self.ignored.iter().any(matches) {
            return Ok(false);
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let known = match &self.args.extensions {
            Some(extensions) => extensions.iter().any(|known| *known == extension),
            None => matches!(&*extension, "yaml" | "yml" | "json"),
        };
        if known || self.args.ignore_unknown_extensions == Some(true) {
            return Ok(known);
        }
        Err(Diagnostic::new(format!(
            "{} does not have the extension of a variables file",
            path.display()
        ))
        .help("add it to `extensions`, or set `ignore_unknown_extensions: true`"))
    }
}
