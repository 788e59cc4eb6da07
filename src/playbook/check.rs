//! The offline check of a task's arguments: their names, their plain values and their templates.

use pvbook_converge::Spec;

use super::args::Call;
use super::catalog::Found;
use super::external::USE_FALLBACK;
use super::walk::{MAX_ERRORS, Walk};
use super::{Args, Context, directives, keywords, vars};
use crate::source::{Diagnostic, Span};
use crate::template;
use crate::yaml::Node;

impl Walk<'_> {
    pub(super) fn check_args(
        &mut self,
        call: &Call,
        args: &Args,
        context: &Context,
        unreadable: bool,
    ) {
        let builtin = call.spec().map_or("", |spec| spec.name);
        for layer in &args.spread {
            for error in template::check(layer) {
                self.error(error);
            }
        }
        for (name, key, value) in args.named.named() {
            if builtin == "set_fact" && key.is_literal() {
                self.ok(vars::check_name(name, key));
            }
            let faults = match (builtin, name) {
                ("assert", "that") => {
                    self.check_conditions(name, value);
                    continue;
                }
                ("debug", "var") => template::check_expression(value),
                _ => template::check(key)
                    .into_iter()
                    .chain(template::check(value))
                    .collect(),
            };
            for error in faults {
                self.error(error);
            }
            if name == "template" && builtin == "snippet_upload"
                || name == "src" && builtin == "template"
            {
                self.check_template_file(value, args, context);
            }
        }
        match call.found {
            Found::Spec(spec) => self.check_against(
                spec,
                call,
                args,
                context,
                unreadable || !args.spread.is_empty(),
            ),
            Found::Directive(directive) => self.check_directive(directive, args),
            Found::Library(_) | Found::Ansible => {}
        }
    }

    /// With `partial`, arguments may come that cannot be seen now, so none counts as missing.
    fn check_against(
        &mut self,
        spec: &'static Spec,
        call: &Call,
        args: &Args,
        context: &Context,
        partial: bool,
    ) {
        let mut literal = serde_json::Map::new();
        let mut later = Vec::new();
        let mut partial = partial;
        for (name, key, value) in args.named.named() {
            if !key.is_literal() {
                partial = true;
            } else if value.is_literal() {
                literal.insert(
                    name.to_owned(),
                    template::to_json(&template::literal(value)),
                );
            } else {
                later.push(name);
            }
        }
        if partial {
            let unseen = spec
                .params()
                .iter()
                .filter(|param| !param.numbered && !literal.contains_key(&param.name));
            later.extend(unseen.map(|param| param.name.as_str()));
        }
        let no_log = context
            .no_log
            .as_ref()
            .is_some_and(|no_log| keywords::flag(no_log) != Some(false));
        let hides_values = no_log || call.span.source().is_secret();
        for problem in spec.validate(literal, &later).into_iter().take(MAX_ERRORS) {
            if problem.is_unsupported {
                self.unsupported_arguments += 1;
                if pvbook_ansible::fallback().is_some() || self.is_optional(context) {
                    continue;
                }
            }
            let given = |wanted: &str| args.named.named().find(|(name, ..)| *name == wanted);
            let entry = problem.argument.as_deref().and_then(given);
            let blamed = problem.blame.path.first().and_then(|name| given(name));
            let message = match problem
                .argument
                .as_deref()
                .and_then(|name| spec.param(name))
            {
                // The module's own message repeats the value.
                Some(param) if hides_values => {
                    format!(
                        "bad value for `{}`: expected {}",
                        param.name,
                        param.type_name()
                    )
                }
                _ => problem.message,
            };
            let mut error = Diagnostic::new(message).at(match entry.or(blamed) {
                Some((name, _, value)) if spec.param(name).is_some() && !value.is_null() => {
                    value.span()
                }
                Some((_, key, _)) => key.span(),
                None => &call.span,
            });
            if let Some(help) = problem.help {
                error = error.help(help);
            }
            if problem.is_unsupported {
                error = error.cause(USE_FALLBACK);
            }
            if let Some((name, _, value)) = entry {
                match spec.param(name) {
                    Some(param) => {
                        error = error.suggest(value.text().unwrap_or_default(), param.choices())
                    }
                    None if keywords::find(name, keywords::TASK).is_some() && name != "name" => {
                        error = error.help(format!(
                            "`{name}` is a task keyword; indent it level with `{}`",
                            call.name
                        ));
                    }
                    None => {}
                }
            }
            let line = error.span.as_ref().map(Span::line);
            let mut secrets = args
                .named
                .named()
                .filter(|(name, ..)| spec.param(name).is_some_and(|param| param.secret));
            let beside_secret =
                secrets.any(|(.., value)| value.is_literal() && Some(value.span().line()) == line);
            self.error(if beside_secret {
                error.unquoted()
            } else {
                error
            });
        }
    }

    fn check_directive(&mut self, directive: &directives::Directive, args: &Args) {
        if let Some(template) = args.spread.first() {
            let error = Diagnostic::new(format!(
                "the arguments of {} cannot come from one template",
                directive.name
            ));
            self.error(
                error
                    .at(template.span())
                    .help("write each argument out; its value may be a template"),
            );
        }
        let names = || directive.arguments.iter().map(|(name, _)| *name);
        for (name, key, _) in args
            .named
            .named()
            .filter(|(name, ..)| !names().any(|known| known == *name))
        {
            let error = Diagnostic::new(format!("{} has no argument `{name}`", directive.name))
                .at(key.span());
            let help = match name {
                "apply" => "an import's own keywords already apply to its tasks",
                _ => "pass variables with the `vars` keyword",
            };
            self.error(error.help(help).suggest(name, names()));
        }
    }

    /// Looks for unknown filters and bad syntax in a template file whose name is plainly written.
    fn check_template_file(&mut self, name: &Node, args: &Args, context: &Context) {
        let has_own_syntax = args
            .named
            .named()
            .any(|(name, ..)| name.ends_with("_string"));
        if !name.is_literal() || has_own_syntax {
            return;
        }
        let Some(name) = name.text() else {
            return;
        };
        let mut places = context
            .search_path
            .iter()
            .flat_map(|dir| [dir.join("templates").join(name), dir.join(name)]);
        let Some(path) = places.find(|path| path.is_file()) else {
            return;
        };
        if self.template_files.insert(path.clone()) {
            for fault in template::check_file(&path) {
                self.error_if_strict(fault);
            }
        }
    }
}
