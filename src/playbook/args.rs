//! Gathers a task's arguments from all the places that they can be written, and checks them.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_converge::Spec;

use super::catalog::Found;
use super::walk::{MAX_ERRORS, Walk};
use super::{Args, Context, directives, kv};
use crate::source::{self, Diagnostic, Span};
use crate::template;
use crate::yaml::{Kind, Map, Node};

const PROXMOX_GROUPS: [&str; 3] =
    ["group/proxmox", "group/community.proxmox.proxmox", "group/community.general.proxmox"];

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
    fn spec(&self) -> Option<&'static Spec> {
        if let Found::Spec(spec) = self.found { Some(spec) } else { None }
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
            Found::Spec(spec) => {
                spec.param(name).filter(|param| !param.numbered).map_or(name, |param| &param.name)
            }
            Found::Directive(directive) if name == "role" && directive.name.ends_with("_role") => "name",
            _ => name,
        }
    }

    fn takes_defaults_of(&self, key: &str) -> bool {
        match self.spec() {
            _ if PROXMOX_GROUPS.contains(&key) => {
                self.name.rsplit('.').next().is_some_and(|name| name.starts_with("proxmox"))
            }
            Some(spec) => spec.answers_to(key),
            None => key.rsplit('.').next() == self.name.rsplit('.').next(),
        }
    }
}

impl Walk<'_> {
    pub(super) fn module_defaults(&mut self, value: &Node, context: &mut Context) {
        for part in value.one_or_many() {
            for (name, key, args) in self.map(part, "`module_defaults`").into_iter().flat_map(Map::named) {
                if name.starts_with("group/") && !PROXMOX_GROUPS.contains(&name) {
                    let error =
                        Diagnostic::new(format!("the module group `{name}` is not supported")).at(key.span());
                    self.error(error.help("give the defaults for each module").suggest(name, PROXMOX_GROUPS));
                } else if !name.starts_with("group/") && self.loader.find_action(name).is_none() {
                    self.ok(self.loader.unknown_action(name, key.span()));
                }
                if args.is_literal() && args.as_map().is_none() && !args.is_null() {
                    self.error(args.mismatch(&format!("the defaults of `{name}`"), "a map"));
                    continue;
                }
                let name = self.loader.spec(name).map_or(name, |spec| spec.name);
                context.module_defaults.retain(|(known, _)| **known != *name);
                context.module_defaults.push((name.into(), args.clone()));
            }
        }
    }

    pub(super) fn args(&mut self, call: &Call, context: &Context) -> Args {
        let mut defaults: Vec<_> =
            context.module_defaults.iter().filter(|(key, _)| call.takes_defaults_of(key)).collect();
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
        call.layers.iter().for_each(|layer| self.add_layer(call, layer, &mut merged));
        let args = Args { spread: merged.spread, named: Map::new(merged.named.into_values().collect()) };
        if self.first_sight(&call.span) || has_defaults {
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
                    spread.into_iter().for_each(|template| merged.spread(template));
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
                let twice = Diagnostic::new(format!("the argument `{name}` is given twice")).at(key.span());
                self.error(if name == written {
                    twice
                } else {
                    twice.cause(format!("`{written}` is another name for it"))
                });
            }
            let wants_text =
                call.spec().and_then(|spec| spec.param(name)).is_some_and(|param| param.wants_text);
            let value = match value.text() {
                Some(typed) if wants_text && value.as_str().is_none() => {
                    Node::string(typed, value.span().clone())
                }
                _ => value.clone(),
            };
            let key = if name == written { key.clone() } else { Node::string(name, key.span().clone()) };
            merged.named.insert(name.to_owned(), (key, value));
        }
    }

    fn check_args(&mut self, call: &Call, args: &Args, context: &Context, unreadable: bool) {
        let builtin = call.spec().map_or("", |spec| spec.name);
        args.spread
            .iter()
            .for_each(|layer| template::check(layer).into_iter().for_each(|error| self.error(error)));
        for (name, key, value) in args.named.named() {
            if builtin == "set_fact" && key.is_literal() {
                self.ok(super::vars::check_name(name, key));
            }
            let faults = match (builtin, name) {
                ("assert", "that") => {
                    self.check_conditions(name, value);
                    continue;
                }
                ("debug", "var") => template::check_expression(value),
                _ => template::check(key).into_iter().chain(template::check(value)).collect(),
            };
            faults.into_iter().for_each(|error| self.error(error));
            if name == "template" && builtin == "snippet_upload" || name == "src" && builtin == "template" {
                self.check_template_file(value, args, context);
            }
        }
        match call.found {
            Found::Spec(spec) => self.check_against(spec, call, args, unreadable || !args.spread.is_empty()),
            Found::Directive(directive) => self.check_directive(directive, args),
            Found::Library(_) | Found::Ansible => {}
        }
    }

    /// With `partial`, arguments may come that cannot be seen now, so none counts as missing.
    fn check_against(&mut self, spec: &'static Spec, call: &Call, args: &Args, partial: bool) {
        let mut literal = serde_json::Map::new();
        let mut later = Vec::new();
        let mut partial = partial;
        for (name, key, value) in args.named.named() {
            if !key.is_literal() {
                partial = true;
            } else if value.is_literal() {
                literal.insert(name.to_owned(), template::to_json(&template::literal(value)));
            } else {
                later.push(name);
            }
        }
        if partial {
            let unseen =
                spec.params().iter().filter(|param| !param.numbered && !literal.contains_key(&param.name));
            later.extend(unseen.map(|param| param.name.as_str()));
        }
        for problem in spec.validate(literal, &later).into_iter().take(MAX_ERRORS) {
            let entry = args.named.named().find(|(name, ..)| Some(*name) == problem.argument.as_deref());
            let mut error = Diagnostic::new(problem.message).at(match entry {
                Some((name, _, value)) if spec.param(name).is_some() && !value.is_null() => value.span(),
                Some((_, key, _)) => key.span(),
                None => &call.span,
            });
            if let Some(help) = problem.help {
                error = error.help(help);
            }
            if let Some((name, _, value)) = entry {
                match spec.param(name) {
                    Some(param) => error = error.suggest(value.text().unwrap_or_default(), param.choices()),
                    None if super::keywords::find(name, super::keywords::TASK).is_some()
                        && name != "name" =>
                    {
                        error = error.help(format!(
                            "`{name}` is a task keyword; indent it level with `{}`",
                            call.name
                        ));
                    }
                    None => {}
                }
            }
            let line = error.span.as_ref().map(Span::line);
            let mut secrets =
                args.named.named().filter(|(name, ..)| spec.param(name).is_some_and(|param| param.secret));
            let beside_secret =
                secrets.any(|(.., value)| value.is_literal() && Some(value.span().line()) == line);
            self.error(if beside_secret { error.unquoted() } else { error });
        }
    }

    fn check_directive(&mut self, directive: &directives::Directive, args: &Args) {
        if let Some(template) = args.spread.first() {
            let error =
                Diagnostic::new(format!("the arguments of {} cannot come from one template", directive.name));
            self.error(
                error.at(template.span()).help("write each argument out; its value may be a template"),
            );
        }
        let names = || directive.arguments.iter().map(|(name, _)| *name);
        for (name, key, _) in args.named.named().filter(|(name, ..)| !names().any(|known| known == *name)) {
            let error =
                Diagnostic::new(format!("{} has no argument `{name}`", directive.name)).at(key.span());
            let help = match name {
                "apply" => "an import's own keywords already apply to its tasks",
                _ => "pass variables with the `vars` keyword",
            };
            self.error(error.help(help).suggest(name, names()));
        }
    }

    /// Looks for unknown filters and bad syntax in a template file whose name is plainly written.
    fn check_template_file(&mut self, name: &Node, args: &Args, context: &Context) {
        let has_own_syntax = args.named.named().any(|(name, ..)| name.ends_with("_string"));
        let Some(name) = name.text().filter(|_| name.is_literal() && !has_own_syntax) else { return };
        let mut places =
            context.search_path.iter().flat_map(|dir| [dir.join("templates").join(name), dir.join(name)]);
        let Some(Ok(file)) = places.find(|path| path.is_file()).map(source::read) else { return };
        let whole = Span::whole(&file);
        if !file.text().starts_with("#jinja2:") && self.first_sight(&whole) {
            template::check(&Node::string(file.text(), whole))
                .into_iter()
                .for_each(|fault| self.doubt(fault));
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
    /// What is named so far must lose to the template, so it goes beneath it.
    fn spread(&mut self, template: Node) {
        if !self.named.is_empty() {
            let below = Map::new(std::mem::take(&mut self.named).into_values().collect());
            self.spread.push(Node::new(Kind::Map(below), template.span().clone()));
        }
        self.spread.push(template);
    }
}

type Entries = Vec<(Node, Node)>;

/// Reads `k=v` and free-form text. Also gives back a template that stands for a whole map.
fn split_text(call: &Call, layer: &Node) -> Result<(Entries, Option<Node>), Diagnostic> {
    let span = layer.span();
    let text = layer.text().ok_or_else(|| {
        layer.mismatch(&format!("the arguments of {}", call.name), "a map or `key=value` text")
    })?;
    let parsed = kv::parse(text, call.is_command()).map_err(|mark| {
        Diagnostic::new(format!("the arguments of {} lack a closing {mark}", call.name))
            .at(span)
            .help("close it, or write the arguments as a map")
    })?;
    let like_layer = |text: &str| match layer.kind() {
        Kind::Unsafe(_) => Node::new(Kind::Unsafe(text.into()), span.narrow(text)),
        _ => Node::string(text, span.narrow(text)),
    };
    let key = |name: &str| Node::string(name, span.narrow(&format!("{name}=")).narrow(name));
    let mut entries: Entries =
        parsed.pairs.iter().map(|(name, value)| (key(name), like_layer(value))).collect();
    if parsed.rest.is_empty() {
        return Ok((entries, None));
    }
    let is_template = parsed.rest.starts_with("{{") && parsed.rest.trim_end().ends_with("}}");
    let is_external = matches!(call.found, Found::Library(_) | Found::Ansible);
    match call.free_form().filter(|_| !(is_template && is_external) || call.is_command()) {
        Some(name) => entries.push((Node::string(name, span.clone()), like_layer(&parsed.rest))),
        None if is_template => return Ok((entries, Some(like_layer(&parsed.rest)))),
        None => {
            return Err(Diagnostic::new(format!("{} takes only `key=value` arguments", call.name))
                .at(&span.narrow(&parsed.rest))
                .help("put quotes around a value with spaces, or write the arguments as a map"));
        }
    }
    Ok((entries, None))
}
