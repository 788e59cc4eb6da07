//! Finds a task's module among its keys, and turns it into an action.

use pvbook_converge::Kind as ModuleKind;

use super::args::Call;
use super::catalog::Found;
use super::directives::META_ACTIONS;
use super::keywords::{self, BLOCK, HANDLER, Places, TASK};
use super::walk::{Extra, Walk};
use super::{Action, Args, Context, External, Meta};
use crate::source::{Diagnostic, Span, did_you_mean};
use crate::yaml::{Kind, Map, Node};

impl Walk<'_> {
    /// The task's action, and the key that names it if that is no keyword.
    pub(super) fn call<'n>(
        &mut self,
        node: &Node,
        map: &'n Map,
    ) -> (Option<Call>, Option<&'n str>) {
        let spelt_out = ["action", "local_action"].map(|key| map.get(key));
        let (written, key) = match spelt_out {
            [Some(_), Some(second)] => {
                self.error(
                    Diagnostic::new("a task cannot have both `action` and `local_action`")
                        .at(second.span()),
                );
                (None, None)
            }
            [Some(value), None] | [None, Some(value)] => (self.ok(spelt_out_action(value)), None),
            [None, None] => match self.action_key(map) {
                Some((name, key, value)) => (
                    Some((name.to_owned(), key.span().clone(), vec![value.clone()])),
                    Some(name),
                ),
                None => {
                    let error = Diagnostic::new("this task has no module").at(node.span());
                    self.error(error.help("check for a stray `-` before the module's name"));
                    (None, None)
                }
            },
        };
        let Some((name, span, layers)) = written else {
            return (None, key);
        };
        let args = map.get("args").cloned();
        if key == Some("hosts") {
            self.error(
                Diagnostic::new("a play stands where a task belongs")
                    .at(&span)
                    .help("use `import_playbook` for a file of plays"),
            );
            return (None, key);
        }
        let found = match self.loader.find_action(&name) {
            Some(found) => Ok(found),
            None => self.loader.unknown_action(&name, &span),
        };
        (
            self.ok(found).map(|found| Call {
                name: name.into(),
                span,
                found,
                args,
                layers,
            }),
            key,
        )
    }

    /// Of the keys that are no keywords: a known module, else the one least like a misspelt keyword.
    fn action_key<'n>(&self, map: &'n Map) -> Option<Extra<'n>> {
        const ANY_TASK: Places = TASK | HANDLER;
        let others = || {
            map.named().filter(|(name, ..)| {
                keywords::find(name, ANY_TASK).is_none() && !name.starts_with("with_")
            })
        };
        others()
            .find(|(name, ..)| self.loader.find_action(name).is_some())
            .or_else(|| {
                others().find(|(name, ..)| {
                    did_you_mean(name, keywords::names(ANY_TASK | BLOCK)).is_none()
                })
            })
            .or_else(|| others().last())
    }

    pub(super) fn unknown_key(
        &mut self,
        (name, key, _): Extra<'_>,
        call: Option<&Call>,
        place: Places,
    ) {
        let error = keywords::unknown(name, key, place);
        self.error(match call {
            Some(Call {
                found: Found::Spec(spec),
                name: module,
                ..
            }) if spec.param(name).is_some() => error.help(format!(
                "it is an argument of {module}; indent it under `{module}:`"
            )),
            Some(call) if self.loader.find_action(name).is_some() => Diagnostic::new(format!(
                "this task has two modules, `{}` and `{name}`",
                call.name
            ))
            .at(key.span())
            .help("start a new task with `- `"),
            _ => error,
        });
    }

    pub(super) fn action(&mut self, call: &Call, context: &Context) -> Option<Action> {
        let args = self.args(call, context);
        Some(match &call.found {
            Found::Spec(spec) if spec.kind == ModuleKind::Engine => Action::Builtin(spec, args),
            Found::Spec(spec) => Action::Module(spec, args),
            Found::Library(path) if pvbook_modules::needs_ansible(path) => Action::External(
                self.external(&call.name, &call.span, Some(path), context),
                args,
            ),
            Found::Library(path) => Action::External(External::Library(path.clone()), args),
            Found::Ansible => {
                Action::External(self.external(&call.name, &call.span, None, context), args)
            }
            Found::Directive(_) => Action::Meta(self.meta(call, &args, context)?),
        })
    }

    fn meta(&mut self, call: &Call, args: &Args, context: &Context) -> Option<Meta> {
        let value = args.named.get("action");
        let name = value.and_then(Node::text).unwrap_or_default().trim();
        let names = META_ACTIONS.map(|(name, _)| name);
        let error = match META_ACTIONS
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, meta)| *meta)
        {
            Some(Meta::EndRole) if context.role.is_none() || self.in_handlers => {
                Diagnostic::new("`end_role` works only among a role's tasks")
            }
            Some(meta) => {
                let ends = [Meta::EndBatch, Meta::EndHost, Meta::EndPlay, Meta::EndRole];
                self.play.may_have_ended |= ends.contains(&meta);
                return Some(meta);
            }
            None => Diagnostic::new(format!("meta has no action `{name}`"))
                .help(format!("the actions are {}", names.join(", ")))
                .suggest(name, names),
        };
        self.error(error.at(value.map_or(&call.span, Node::span)));
        None
    }
}

/// `action: copy src=a`, or a map with `module`: the module's name, its place and its arguments.
fn spelt_out_action(value: &Node) -> Result<(String, Span, Vec<Node>), Diagnostic> {
    let line = value.get("module").unwrap_or(value);
    let text = line
        .as_str()
        .ok_or_else(|| value.mismatch("an action", "text or a map with `module`"))?
        .trim_start();
    let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let rest = if matches!(line.kind(), Kind::Unsafe(_)) {
        Kind::Unsafe(rest.into())
    } else {
        Kind::Str(rest.into())
    };
    let mut layers = vec![Node::new(rest, line.span().clone())];
    if let Some(map) = value.as_map() {
        let own = map
            .iter()
            .filter(|(key, _)| !matches!(key.as_str(), Some("module" | "args")));
        layers.insert(
            0,
            Node::new(
                Kind::Map(Map::new(own.cloned().collect())),
                value.span().clone(),
            ),
        );
        layers.extend(map.get("args").cloned());
    }
    Ok((name.to_owned(), line.span().narrow(name), layers))
}
