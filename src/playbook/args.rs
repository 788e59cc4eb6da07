//! Gathers a task's arguments from all the places that they can be written.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_converge::{Kind as ModuleKind, Spec};
use serde_json::Value as Json;

use super::catalog::Found;
use super::walk::Walk;
use super::{Args, Context, kv};
use crate::source::{Diagnostic, Span};
use crate::yaml::{Kind, Map, Node};

const PROXMOX_GROUPS: [&str; 3] = [
    "group/proxmox",
    "group/community.proxmox.proxmox",
    "group/community.general.proxmox",
];

/// A task's action as it was written.
pub(super) struct Call {
    pub name: Arc<str>,
    pub span: Span,
    pub found: Found,
    /// The `args` keyword.
    pub args: Option<Node>,
    /// Maps and `k=v` texts, which beat `args`; a later one wins.
    pub layers: Vec<Node>,
}

impl Call {
    pub fn spec(&self) -> Option<&'static Spec> {
        if let Found::Spec(spec) = self.found {
            Some(spec)
        } else {
            None
        }
    }

    /// The argument that takes text which is not `k=v`.
    fn free_form(&self) -> Option<&'static str> {
        match self.found {
            Found::Directive(directive) => directive.arguments.first().map(|(name, _)| *name),
            Found::Spec(spec) => spec.free_form,
            Found::Library(_) | Found::Ansible => Some("_raw_params"),
        }
    }

    pub fn is_command(&self) -> bool {
        kv::is_command(&self.name)
    }

    fn canonical<'n>(&self, name: &'n str) -> &'n str {
        match &self.found {
            Found::Spec(spec) => spec
                .param(name)
                .filter(|param| !param.numbered)
                .map_or(name, |param| &param.name),
            Found::Directive(directive) if name == "role" && directive.name.ends_with("_role") => {
                "name"
            }
            _ => name,
        }
    }

    fn takes_defaults_of(&self, key: &str, context: &Context) -> bool {
        match self.spec() {
            _ if PROXMOX_GROUPS.contains(&key) => self
                .name
                .rsplit('.')
                .next()
                .is_some_and(|name| name.starts_with("proxmox")),
            _ if key.starts_with("group/") => pvbook_ansible::fallback().is_some_and(|ansible| {
                let is_member = ansible.is_in_group(key, &self.name, &context.collections);
                is_member.unwrap_or(false)
            }),
            Some(spec) => spec.answers_to(key),
            None => key.rsplit('.').next() == self.name.rsplit('.').next(),
        }
    }
}

impl Walk<'_> {
    pub(super) fn module_defaults(&mut self, value: &Node, context: &mut Context) {
        for part in value.one_or_many() {
            for (name, key, args) in self
                .map(part, "`module_defaults`")
                .into_iter()
                .flat_map(Map::named)
            {
                if name.starts_with("group/") && !PROXMOX_GROUPS.contains(&name) {
                    self.check_module_group(name, key.span());
                } else if !name.starts_with("group/") && self.loader.find_action(name).is_none() {
                    // Defaults run nothing, so they only have to be for a module that exists.
                    self.external(name, key.span(), None, &context.optional());
                }
                if args.is_literal() && args.as_map().is_none() && !args.is_null() {
                    self.error(args.mismatch(&format!("the defaults of `{name}`"), "a map"));
                    continue;
                }
                let name = self.loader.spec(name).map_or(name, |spec| spec.name);
                context
                    .module_defaults
                    .retain(|(known, _)| **known != *name);
                context.module_defaults.push((name.into(), args.clone()));
            }
        }
    }

    /// Only Ansible knows the members of a group that is not Proxmox's.
    fn check_module_group(&mut self, name: &str, span: &Span) {
        let error = Diagnostic::new(format!("the module group `{name}` is not supported")).at(span);
        let error = match pvbook_ansible::fallback()
            .map(|ansible| ansible.is_in_group(name, "ping", &[]))
        {
            Some(Ok(_)) => return,
            Some(Err(cause)) => error.cause(cause.to_string()),
            None => error.help("give the defaults for each module, or pass --ansible-fallback"),
        };
        self.error(error.suggest(name, PROXMOX_GROUPS));
    }

    pub(super) fn args(&mut self, call: &Call, context: &Context) -> Args {
        let mut defaults: Vec<_> = context
            .module_defaults
            .iter()
            .filter(|(key, _)| call.takes_defaults_of(key, context))
            .collect();
        defaults.sort_by_key(|(key, _)| !key.starts_with("group/"));
        let has_defaults = !defaults.is_empty();
        let mut merged = Merged::default();
        for layer in defaults.into_iter().map(|(_, args)| args).chain(&call.args) {
            match layer.kind() {
                Kind::Null | Kind::Map(_) => self.add_layer(call, layer, &mut merged),
                Kind::Str(_) if !layer.is_literal() => merged.spread(layer.clone()),
                _ => self.error(layer.mismatch("`args`", "a map")),
            }
        }
        for layer in &call.layers {
            self.add_layer(call, layer, &mut merged);
        }
        let args = Args {
            spread: merged.spread,
            named: Map::new(merged.named.into_values().collect()),
        };
        if self.is_first_check(&call.span) || has_defaults {
            self.check_args(call, &args, context, merged.unreadable);
        }
        args
    }

    fn add_layer(&mut self, call: &Call, layer: &Node, merged: &mut Merged) {
        let entries = match layer.kind() {
            Kind::Null => return,
            Kind::Map(map) => map.iter().cloned().collect(),
            _ => match split_text(call, layer) {
                Ok((entries, spread)) => {
                    if let Some(template) = spread {
                        merged.spread(template);
                    }
                    entries
                }
                Err(error) => {
                    merged.unreadable = true;
                    return self.error(error);
                }
            },
        };
        let mut given = HashSet::new();
        for (key, value) in &entries {
            let written = key.text().unwrap_or_default();
            let name = call.canonical(written);
            if !given.insert(name) {
                let twice =
                    Diagnostic::new(format!("the argument `{name}` is given twice")).at(key.span());
                self.error(if name == written {
                    twice
                } else {
                    twice.cause(format!("`{written}` is another name for it"))
                });
            }
            let value = match call.spec().and_then(|spec| Some((spec, spec.param(name)?))) {
                Some((spec, param)) => {
                    as_typed(value, Some(&param.schema), spec.kind == ModuleKind::Pve)
                }
                None => value.clone(),
            };
            let key = if name == written {
                key.clone()
            } else {
                Node::string(name, key.span().clone())
            };
            merged.named.insert(name.to_owned(), (key, value));
        }
    }
}

#[derive(Default)]
struct Merged {
    spread: Vec<Node>,
    named: IndexMap<String, (Node, Node)>,
    unreadable: bool,
}

impl Merged {
    /// Adds a template that renders to a map of arguments. It overrides the arguments named so far, so those become a
    /// layer below it.
    fn spread(&mut self, template: Node) {
        if !self.named.is_empty() {
            let below = Map::new(std::mem::take(&mut self.named).into_values().collect());
            self.spread
                .push(Node::new(Kind::Map(below), template.span().clone()));
        }
        self.spread.push(template);
    }
}

/// Undoes YAML's typing where the module takes only text, at any depth: `1.10` is no 1.1. PVE takes
/// text for everything, so with `is_pve` a number of no declared type keeps its digits too.
fn as_typed(value: &Node, schema: Option<&Json>, is_pve: bool) -> Node {
    let branches = schema.map(branches).unwrap_or_default();
    let part = |key: &str| branches.iter().find_map(|branch| branch.get(key));
    let allows = |name: &str| {
        let mut declared = branches.iter().filter_map(|branch| branch.get("type"));
        declared.any(|types| {
            types == name
                || types
                    .as_array()
                    .is_some_and(|types| types.contains(&name.into()))
        })
    };
    let kind = match (value.kind(), value.text()) {
        (Kind::Seq(items), _) => Kind::Seq(
            items
                .iter()
                .map(|item| as_typed(item, part("items"), is_pve))
                .collect(),
        ),
        (Kind::Map(map), _) => {
            let field = |name| {
                part("properties")
                    .and_then(|fields| fields.get(name))
                    .or(part("additionalProperties"))
            };
            let entries = map
                .named()
                .map(|(name, key, value)| (key.clone(), as_typed(value, field(name), is_pve)));
            Kind::Map(Map::new(entries.collect()))
        }
        (Kind::Bool(_) | Kind::Int(_) | Kind::Float(_), Some(typed)) => {
            let takes_scalars = ["integer", "number", "boolean"].into_iter().any(allows);
            let loses_digits = match value.kind() {
                Kind::Int(_) => typed.contains(':') || typed.len() > 1 && typed.starts_with('0'),
                Kind::Float(number) => number.to_string() != typed,
                _ => false,
            };
            match part("items") {
                _ if takes_scalars => return value.clone(),
                _ if allows("string") || is_pve && loses_digits => Kind::Str(typed.into()),
                Some(item) => return as_typed(value, Some(item), is_pve),
                None => return value.clone(),
            }
        }
        _ => return value.clone(),
    };
    Node::new(kind, value.span().clone())
}

fn branches(schema: &Json) -> Vec<&Json> {
    let inner = ["anyOf", "oneOf", "allOf"]
        .iter()
        .filter_map(|key| schema.get(key)?.as_array())
        .flatten();
    std::iter::once(schema)
        .chain(inner.flat_map(branches))
        .collect()
}

type Entries = Vec<(Node, Node)>;

/// Reads `k=v` and free-form text. Also gives back a template that stands for a whole map.
fn split_text(call: &Call, layer: &Node) -> Result<(Entries, Option<Node>), Diagnostic> {
    let span = layer.span();
    let text = layer.text().ok_or_else(|| {
        layer.mismatch(
            &format!("the arguments of {}", call.name),
            "a map or `key=value` text",
        )
    })?;
    let parsed = kv::parse(text, call.is_command()).map_err(|mark| {
        Diagnostic::new(format!(
            "the arguments of {} lack a closing {mark}",
            call.name
        ))
        .at(span)
        .help("close it, or write the arguments as a map")
    })?;
    let like_layer = |text: &str| match layer.kind() {
        Kind::Unsafe(_) => Node::new(Kind::Unsafe(text.into()), span.narrow(text)),
        _ => Node::string(text, span.narrow(text)),
    };
    let key = |name: &str| Node::string(name, span.narrow(&format!("{name}=")).narrow(name));
    let mut entries: Entries = parsed
        .pairs
        .iter()
        .map(|(name, value)| (key(name), like_layer(value)))
        .collect();
    if parsed.rest.is_empty() {
        return Ok((entries, None));
    }
    let is_template = parsed.rest.starts_with("{{") && parsed.rest.trim_end().ends_with("}}");
    let is_external = matches!(call.found, Found::Library(_) | Found::Ansible);
    let free_form = if is_template && is_external && !call.is_command() {
        None
    } else {
        call.free_form()
    };
    match free_form {
        Some(name) => entries.push((Node::string(name, span.clone()), like_layer(&parsed.rest))),
        None if is_template => return Ok((entries, Some(like_layer(&parsed.rest)))),
        None => {
            return Err(
                Diagnostic::new(format!("{} takes only `key=value` arguments", call.name))
                    .at(&span.narrow(&parsed.rest))
                    .help("put quotes around a value with spaces, or write the arguments as a map"),
            );
        }
    }
    Ok((entries, None))
}
