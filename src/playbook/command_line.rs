//! What the command line gives in place of a file: extra variables, and the one task of `exec`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::paths::{absolute, within};
use super::walk::Walk;
use super::{Context, Loader, Playbook, kv, read_vars, vars};
use crate::source::{Diagnostic, Source, Span};
use crate::template::{Var, Vars};
use crate::yaml::{self, Kind, Map, Node};

/// Reads each `-e`: `@FILE`, a JSON or YAML map in braces, or `k=v` pairs, whose values are text.
pub fn extra_vars(values: &[String]) -> Result<Vars, Diagnostic> {
    let mut all = Vars::new();
    for value in values.iter().map(|value| value.trim()) {
        // Passwords are often given this way, so no message quotes the value.
        let source = Source::new("--extra-vars", value);
        let read = match value.strip_prefix('@') {
            Some(file) => Ok(read_vars(&within(Path::new("."), file))?),
            None if value.starts_with(['{', '[']) => {
                yaml::parse(&source).and_then(|node| vars::from_node(&node, "-e"))
            }
            None => pairs(&Span::whole(&source)),
        };
        all.extend(read.map_err(Diagnostic::unquoted)?);
    }
    Ok(all)
}

fn pairs(span: &Span) -> Result<Vars, Diagnostic> {
    let parsed = kv::parse(span.text(), false)
        .map_err(|mark| Diagnostic::new(format!("a value of -e lacks a closing {mark}")))?;
    if !parsed.rest.is_empty() {
        let help = if Path::new(span.text()).is_file() {
            "to read a file, put `@` before its name"
        } else {
            "write -e name=value, -e 'name=\"two words\"', -e '{\"name\": 1}' or -e @FILE"
        };
        return Err(
            Diagnostic::new("a value of -e has a word that is not `name=value`").help(help),
        );
    }
    let var = |value: &str| Var::Raw(Node::string(value, span.narrow(value)));
    Ok(parsed
        .pairs
        .iter()
        .map(|(name, value)| (name.as_str().into(), var(value)))
        .collect())
}

impl Loader {
    /// A play that runs `module` on `hosts`. `words` are its arguments as the shell split them.
    pub fn ad_hoc(
        &self,
        module: &str,
        words: &[String],
        hosts: &str,
    ) -> Result<Playbook, Vec<Diagnostic>> {
        let path = PathBuf::from("command line");
        let source = Source::new(&path, format!("{module} {}", words.join(" ")));
        let whole = Span::whole(&source);
        let text = |text: &str| Node::string(text, whole.narrow(text));
        let map = |entries| Node::new(Kind::Map(Map::new(entries)), whole.clone());

        let mut walk = Walk::new(self, &absolute(Path::new(".")));
        self.add_plugins_of(&walk.dir);
        let args = ad_hoc_args(
            module,
            words,
            &Span::new(&source, module.len() + 1..source.text().len()),
        );
        let task = map(vec![(text(module), args.map_err(|error| vec![error])?)]);
        let entries = Map::new(vec![
            (text("hosts"), text(hosts)),
            (text("gather_facts"), text("false")),
            (
                text("tasks"),
                Node::new(Kind::Seq(vec![task]), whole.clone()),
            ),
        ]);
        let play = walk.play(
            &Node::new(Kind::Null, whole.clone()),
            &entries,
            &Context::default(),
        );
        walk.finish(Playbook {
            path,
            plays: play.into_iter().map(Arc::new).collect(),
        })
    }
}

/// One word is read as a task's `k=v` text or as a map. Of several, each is one argument as it stands.
fn ad_hoc_args(module: &str, words: &[String], span: &Span) -> Result<Node, Diagnostic> {
    let is_command = kv::is_command(module);
    let is_pairs = |text: &str| kv::parse(text, false).is_ok_and(|parsed| parsed.rest.is_empty());
    match words {
        [word] if word.starts_with('{') && !word.starts_with("{{") && !is_command => {
            return yaml::parse(&Source::new(span.path(), word.as_str()));
        }
        [word] if is_command || is_pairs(word) => return Ok(Node::string(word, span.clone())),
        _ => {}
    }
    if is_command {
        let is_plain = |word: &str| {
            word.contains("{{") || !word.is_empty() && !word.contains([' ', '\t', '\n', '\'', '"'])
        };
        let quote = |word: &str| {
            if is_plain(word) {
                word.to_owned()
            } else {
                shell_words::quote(word).into_owned()
            }
        };
        let spell = |word: &String| match word.split_once('=').filter(|(key, _)| is_plain(key)) {
            Some((key, value)) if !value.is_empty() => format!("{key}={}", quote(value)),
            _ => quote(word),
        };
        return Ok(Node::string(
            &words.iter().map(spell).collect::<Vec<_>>().join(" "),
            span.clone(),
        ));
    }
    let entry = |word: &String| {
        let (name, value) = word.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let place = span.narrow(word);
        Some((
            Node::string(name, place.narrow(name)),
            Node::string(value, place.narrow(value)),
        ))
    };
    Ok(match words.iter().map(entry).collect() {
        Some(entries) => Node::new(Kind::Map(Map::new(entries)), span.clone()),
        None => Node::string(span.text(), span.clone()),
    })
}
