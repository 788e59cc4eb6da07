//! Finds the line that a PVE module's error is about.
//!
//! A module knows nothing of files, so its error names an argument. That argument may be a template. Then the
//! variables that the template mentions are searched for the place where the value is written.

use pvbook_converge::{Blame, Error, Json, Kind as ModuleKind};

use super::evaluator::Evaluator;
use crate::playbook::{Action, Args, Task};
use crate::secrets::TaskSecrets;
use crate::source::{Diagnostic, Span};
use crate::template::{self, Templar};
use crate::yaml::{Kind, Node};

/// Bounds the search, as variables may refer to each other in a circle.
const MOST_VALUES: usize = 200;

/// The error with the line that it is about. `None` if it lists several problems, or blames nothing that is written.
pub fn explain(
    error: &Error,
    task: &Task,
    eval: &Evaluator,
    secrets: &TaskSecrets,
) -> Option<Diagnostic> {
    let Action::Module(spec, args) = &task.action else {
        return None;
    };
    if spec.kind != ModuleKind::Pve || error.clone().split().len() > 1 {
        return None;
    }
    let span = Search { task, eval }.locate(args, error.blame())?;

    // Rendering indents a message of several lines, after which a secret in it could not be recognised.
    let mut diagnostic = Diagnostic::new(secrets.mask(error.message())).at(&span);
    if let Some(fix) = error.fix() {
        diagnostic = diagnostic.help(secrets.mask(fix));
    }
    Some(diagnostic)
}

/// A value as the user wrote it.
#[derive(Clone)]
struct Written {
    /// The name of the variable or key that has this value.
    name: Option<String>,
    node: Node,
}

struct Search<'a> {
    task: &'a Task,
    eval: &'a Evaluator,
}

impl Search<'_> {
    fn locate(&self, args: &Args, blame: &Blame) -> Option<Span> {
        let (mut node, mut path) = self.argument(args, &blame.path)?;
        while let Some((key, rest)) = path.split_first()
            && let Some(inner) = child(&node, key)
        {
            node = inner.clone();
            path = rest;
        }

        // Of equal values, prefer one under the blamed key, or under a name that the template mentions.
        let mut names: Vec<&str> = blame.path.last().map(String::as_str).into_iter().collect();
        names.extend(words(node.as_str().unwrap_or_default()));
        let mut candidates = self.reachable(&node);
        candidates.retain(|written| written.node.literal_text().is_some());
        candidates.sort_by_key(|written| {
            !written
                .name
                .as_deref()
                .is_some_and(|name| names.contains(&name))
        });

        let value = self.rendered_text(&node, path);
        let part = blame.part.as_deref();
        let find = |matches: &dyn Fn(&str) -> bool| {
            let found = candidates
                .iter()
                .find(|written| written.node.text().is_some_and(matches))?;
            Some(found.node.span().narrow(part.unwrap_or_default()))
        };
        find(&|text| Some(text) == part)
            .or_else(|| find(&|text| Some(text) == value.as_deref()))
            .or_else(|| find(&|text| part.is_some_and(|part| text.contains(part))))
            .or_else(|| Some(node.span().clone()))
    }

    /// Where the argument at the start of `path` is given, and the path from there to the blamed value.
    fn argument<'p>(&self, args: &Args, path: &'p [String]) -> Option<(Node, &'p [String])> {
        let (name, inside) = path.split_first()?;
        if let Some(node) = args.named.get(name) {
            return Some((node.clone(), inside));
        }
        for spread in args.spread.iter().rev() {
            if self
                .rendered(spread)
                .is_some_and(|map| map.get(name).is_some())
            {
                return Some((spread.clone(), path));
            }
        }
        let default = match name.as_str() {
            "node" => "pve_node",
            "vmid" => "pve_vmid",
            _ => return None,
        };
        Some((self.eval.view.as_written(default)?, inside))
    }

    /// Renders as a simulation does, so that no lookup runs a second time.
    fn rendered(&self, node: &Node) -> Option<Json> {
        let value = Templar::new(true).render(node, &self.eval.scope).ok()?;
        Some(template::to_json(&value))
    }

    /// The text or number at `path` in what `node` renders to. A path that goes on inside a text ends at that text.
    fn rendered_text(&self, node: &Node, path: &[String]) -> Option<String> {
        let mut value = &self.rendered(node)?;
        for key in path {
            value = match value {
                Json::Object(map) => map.get(key)?,
                Json::Array(items) => items.get(key.parse::<usize>().ok()?)?,
                _ => break,
            };
        }
        match value {
            Json::String(text) => Some(text.clone()),
            Json::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// `start`, the values inside it, and those of the variables that they mention, with the nearest first.
    fn reachable(&self, start: &Node) -> Vec<Written> {
        let mut found = vec![Written {
            name: None,
            node: start.clone(),
        }];
        for next in 0..MOST_VALUES {
            let Some(Written { name, node }) = found.get(next).cloned() else {
                break;
            };
            match node.kind() {
                Kind::Seq(items) => {
                    for item in items {
                        found.push(Written {
                            name: name.clone(),
                            node: item.clone(),
                        });
                    }
                }
                Kind::Map(map) => {
                    for (key, _, value) in map.named() {
                        found.push(Written {
                            name: Some(key.to_owned()),
                            node: value.clone(),
                        });
                    }
                }
                Kind::Str(text) if !node.is_literal() => {
                    found.extend(words(text).filter_map(|word| self.variable(word)));
                }
                _ => {}
            }
        }
        found
    }

    /// The variable of a loop stands for all of the loop's items.
    fn variable(&self, name: &str) -> Option<Written> {
        let node = match &self.task.looping {
            Some(looping) if *looping.var == *name => looping.items.clone(),
            _ => self.eval.view.as_written(name)?,
        };
        Some(Written {
            name: Some(name.to_owned()),
            node,
        })
    }
}

/// The value under a key of a map, or at a position in a list.
fn child<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    match node.as_seq() {
        Some(items) => items.get(key.parse::<usize>().ok()?),
        None => node.get(key),
    }
}

/// Whatever in a template could be the name of a variable or key.
fn words(template: &str) -> impl Iterator<Item = &str> {
    template
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}
