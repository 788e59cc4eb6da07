//! Lays one level's keywords over the context that encloses it.

use std::sync::Arc;

use pvbook_remote::{Defaults, Target};

use super::walk::{Fields, Walk};
use super::{Context, vars};
use crate::source::Diagnostic;
use crate::template;
use crate::yaml::Node;

fn single<'c>(context: &'c mut Context, name: &str) -> Option<&'c mut Option<Node>> {
    Some(match name {
        "any_errors_fatal" => &mut context.any_errors_fatal,
        "become" => &mut context.escalate,
        "become_exe" => &mut context.become_exe,
        "become_flags" => &mut context.become_flags,
        "become_method" => &mut context.become_method,
        "become_user" => &mut context.become_user,
        "check_mode" => &mut context.check_mode,
        "connection" => &mut context.connection,
        "delegate_facts" => &mut context.delegate_facts,
        "delegate_to" => &mut context.delegate_to,
        "diff" => &mut context.diff,
        "ignore_errors" => &mut context.ignore_errors,
        "ignore_unreachable" => &mut context.ignore_unreachable,
        "no_log" => &mut context.no_log,
        "port" => &mut context.port,
        "remote_user" | "user" => &mut context.remote_user,
        "run_once" => &mut context.run_once,
        "throttle" => &mut context.throttle,
        "timeout" => &mut context.timeout,
        _ => return None,
    })
}

/// Asks the transport whether it knows a plainly written `connection` or `become_method`.
fn check_transport(name: &str, value: &Node) -> Result<(), Diagnostic> {
    let text = || value.literal_text().map(str::to_owned);
    let defaults = match name {
        "connection" => Defaults {
            connection: text(),
            ..Defaults::default()
        },
        "become_method" => Defaults {
            become_enabled: true,
            become_method: text(),
            ..Defaults::default()
        },
        _ => return Ok(()),
    };
    let problem = match Target::from_vars("any", &|_| None, &defaults) {
        Ok(_) => return Ok(()),
        Err(pvbook_remote::Error::Setting { problem, .. }) => problem,
        Err(other) => other.to_string(),
    };
    Err(Diagnostic::new(problem).at(value.span()))
}

impl Walk<'_> {
    /// `parent` with the inheritable keywords among `fields`. It is `parent` itself if there are none.
    pub(super) fn inherit(&mut self, parent: &Arc<Context>, fields: &Fields) -> Arc<Context> {
        let mut context = Context::clone(parent);
        let mut changed = false;
        for (name, value) in &fields.0 {
            self.ok(check_transport(name, value));
            match *name {
                "when" => context.when.extend_from_slice(value.one_or_many()),
                "notify" => context.notify = self.notify(value),
                "environment" => self.environment(value, &mut context),
                "vars" => context.vars = vars::merged([&*parent.vars, &self.vars(Some(value))]),
                "module_defaults" => self.module_defaults(value, &mut context),
                "collections" => self.collections(value, &mut context),
                name => match single(&mut context, name) {
                    Some(slot) => *slot = Some(value.clone()),
                    None => continue,
                },
            }
            changed = true;
        }
        // Last, as a tag may be a template that uses this level's variables.
        if let Some(tags) = fields.get("tags") {
            self.tags(tags, &mut context);
            changed = true;
        }
        if changed {
            Arc::new(context)
        } else {
            parent.clone()
        }
    }

    fn notify(&mut self, value: &Node) -> Vec<Node> {
        let names = self.names(value, "notify");
        self.play
            .notified
            .extend(names.iter().filter(|name| name.is_literal()).cloned());
        names
    }

    /// One name or a list of them, each as text.
    pub(super) fn names(&mut self, value: &Node, keyword: &str) -> Vec<Node> {
        let as_text = |node: &Node| match (node.as_str(), node.text()) {
            (Some(_), _) => Ok(node.clone()),
            (None, Some(text)) => Ok(Node::string(text, node.span().clone())),
            (None, None) => Err(node.mismatch(&format!("each entry of `{keyword}`"), "a name")),
        };
        value
            .one_or_many()
            .iter()
            .filter_map(|node| self.ok(as_text(node)))
            .collect()
    }

    fn environment(&mut self, value: &Node, context: &mut Context) {
        for part in value.one_or_many() {
            if part.as_map().is_none() && part.is_literal() {
                self.error(
                    part.mismatch("`environment`", "a map")
                        .help("write each as `NAME: value`"),
                );
            }
            context.environment.push(part.clone());
        }
    }

    pub(super) fn collections(&mut self, value: &Node, context: &mut Context) {
        let mut own = Vec::new();
        for name in self.names(value, "collections") {
            match name
                .as_str()
                .filter(|text| name.is_literal() && text.split('.').count() == 2)
            {
                Some(text) => own.push(Arc::from(text)),
                None => self.error(
                    Diagnostic::new("a collection's name must be written as `namespace.name`")
                        .at(name.span()),
                ),
            }
        }
        context.collections.splice(..0, own);
    }

    fn tags(&mut self, value: &Node, context: &mut Context) {
        for node in value.one_or_many() {
            let text = match node.text() {
                _ if node.as_seq().is_some() => {
                    self.tags(node, context);
                    continue;
                }
                Some(text) if node.is_literal() => Ok(text.to_owned()),
                Some(_) => {
                    self.render(node, context)
                        .map(|value| match template::to_json(&value) {
                            serde_json::Value::Array(tags) => {
                                let text = |tag: &serde_json::Value| {
                                    tag.as_str().map_or_else(|| tag.to_string(), str::to_owned)
                                };
                                tags.iter().map(text).collect::<Vec<_>>().join(",")
                            }
                            _ => template::to_text(&value),
                        })
                }
                None => Err(node.mismatch("a tag", "a name")),
            };
            for tag in self
                .ok(text)
                .unwrap_or_default()
                .split(',')
                .map(str::trim)
                .filter(|tag| !tag.is_empty())
            {
                if !context.tags.iter().any(|known| **known == *tag) {
                    context.tags.push(tag.into());
                }
            }
        }
    }
}
