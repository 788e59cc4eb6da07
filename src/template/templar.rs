//! The ways in. Each call is one evaluation, with its own allowance of work.

use std::path::Path;
use std::rc::Rc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::args::Args;
use super::compile::{self, Dialect};
use super::error::{Error, Fault, Res};
use super::evaluation::{Evaluation, enter};
use super::{FileOptions, Scope, Var, convert, file, is_template, lookups, provenance, python};
use crate::source::{self, Diagnostic, Span};
use crate::yaml::{Kind, Node};

#[derive(Clone, Debug)]
pub struct Templar {
    pub(super) simulated: bool,
    pub(super) forecasting: bool,
}

impl Templar {
    /// In a simulated run, a lookup that would reach outside gives [`Error::Undetermined`].
    pub fn new(simulated: bool) -> Self {
        Self {
            simulated,
            forecasting: false,
        }
    }

    /// In a forecast, so does reading a result that only a run can tell.
    pub fn forecasting(self, forecasting: bool) -> Self {
        Self {
            forecasting,
            ..self
        }
    }

    /// Renders a YAML value to its depths. `omit` is dropped from lists and maps; the value itself may be it.
    pub fn render(&self, node: &Node, scope: &Rc<dyn Scope>) -> Result<Value, Error> {
        if node.is_literal() {
            return Ok(literal(node));
        }
        enter(scope, self, |evaluation| render(evaluation, node))
    }

    /// A variable's rendered value, or nothing if it is not set or is `omit`.
    pub fn variable(&self, name: &str, scope: &Rc<dyn Scope>) -> Result<Option<Value>, Error> {
        match scope.get(name).map_err(Error::Aborted)? {
            None => Ok(None),
            Some(Var::Data(value) | Var::Secret(value, _)) => Ok(Some(value)),
            Some(Var::Raw(node)) => {
                Ok(Some(self.render(&node, scope)?).filter(|value| !convert::is_omit(value)))
            }
        }
    }

    /// Evaluates a bare expression, as in `debug: var=` or an inventory's `compose`.
    pub fn evaluate(&self, node: &Node, scope: &Rc<dyn Scope>) -> Result<Value, Error> {
        enter(scope, self, |evaluation| {
            finish(evaluation, expression(evaluation, node), node.span())
        })
    }

    /// Evaluates `when:` and its kin. A list holds if all of its items do.
    pub fn condition(&self, node: &Node, scope: &Rc<dyn Scope>) -> Result<bool, Error> {
        let lenient = |what: &str, verdict: bool| {
            let warning = Diagnostic::warning(format!(
                "this condition is {what}, which counts as {verdict}"
            ));
            source::warn(
                warning
                    .at(node.span())
                    .help("make it a boolean, with `| bool`, `| length > 0` or a test"),
            );
            verdict
        };
        match node.kind() {
            Kind::Bool(value) => Ok(*value),
            Kind::Seq(nodes) => {
                nodes.iter().try_fold(
                    true,
                    |holds, node| Ok(holds && self.condition(node, scope)?),
                )
            }
            _ if node.is_null() || node.as_str().is_some_and(|text| text.trim().is_empty()) => {
                Ok(lenient("empty", true))
            }
            Kind::Map(_) => Err(Error::Failed(
                node.mismatch("a condition", "an expression")
                    .help("quote it, as YAML reads `: ` as a map"),
            )),
            _ => enter(scope, self, |evaluation| {
                let value = expression(evaluation, node)?;
                let verdict = python::truth(&value).map_err(|fault| fault.within(node.span()))?;
                Ok(if value.kind() == ValueKind::Bool {
                    verdict
                } else {
                    lenient(python::describe(&value), verdict)
                })
            }),
        }
    }

    /// Renders a template file, as the `template` module does.
    pub fn render_file(
        &self,
        path: &Path,
        options: &FileOptions,
        scope: &Rc<dyn Scope>,
    ) -> Result<String, Error> {
        enter(scope, self, |evaluation| {
            file::render(evaluation, path, options)
        })
    }

    /// The items of `with_NAME: terms`.
    pub fn lookup(
        &self,
        name: &str,
        terms: &Node,
        scope: &Rc<dyn Scope>,
    ) -> Result<Vec<Value>, Error> {
        enter(scope, self, |evaluation| {
            let run = || {
                let terms = evaluation.node(terms, 0)?;
                let terms = if python::is_list(&terms) {
                    python::loose_items(&terms)?
                } else {
                    vec![terms]
                };
                let items = lookups::run(name, Args::positional(terms))?;
                python::loose_items(&evaluation.finish(items.into())?)
            };
            run().map_err(|fault| fault.within(terms.span()))
        })
    }
}

fn literal(node: &Node) -> Value {
    let value = convert::literal(node);
    if node.span().source().is_secret() {
        provenance::note_vault_value(&value);
    }
    value
}

fn finish(evaluation: &Evaluation, value: Res, span: &Span) -> Res {
    value
        .and_then(|value| evaluation.finish(value))
        .map_err(|fault| fault.within(span))
}

/// Finishes each string on its own, so that a fault points at the string and not at the whole map.
fn render(evaluation: &Evaluation, node: &Node) -> Res {
    match node.kind() {
        _ if node.is_literal() => Ok(literal(node)),
        Kind::Seq(nodes) => {
            let items = nodes
                .iter()
                .map(|node| render(evaluation, node))
                .collect::<Res<Vec<_>>>()?;
            Ok(items
                .into_iter()
                .filter(|item| !convert::is_omit(item))
                .collect::<Vec<_>>()
                .into())
        }
        Kind::Map(map) => {
            let mut entries = indexmap::IndexMap::with_capacity(map.len());
            for (key, value) in map.iter() {
                let value = render(evaluation, value)?;
                if !convert::is_omit(&value) {
                    entries.insert(convert::literal(key), value);
                }
            }
            Ok(Value::from_object(entries))
        }
        _ => finish(evaluation, evaluation.node(node, 0), node.span()),
    }
}

fn expression(evaluation: &Evaluation, node: &Node) -> Res {
    let (span, text) = match node.kind() {
        Kind::Str(text) => (node.span(), text.trim()),
        Kind::Unsafe(_) | Kind::Vault(_) => {
            return Err(Fault::failed(
                "`!unsafe` and `!vault` text is never taken as an expression",
            )
            .within(node.span()));
        }
        _ => return evaluation.node(node, 0),
    };
    if !is_template(text) || compile::inline(text, Dialect::Expression, span).is_ok() {
        return evaluation.text(text, Dialect::Expression, span, 0);
    }
    // The old style, `when: "{{ a }} == 1"`: the rendered text is the expression.
    let value = evaluation.text(text, Dialect::Value, span, 0)?;
    match value.as_str().map(str::trim) {
        None | Some("") => Ok(value),
        Some("True" | "true") => Ok(true.into()),
        Some("False" | "false") => Ok(false.into()),
        Some(text)
            if !evaluation.read_secret.get() && (!evaluation.read_data.get() || is_name(text)) =>
        {
            evaluation.text(text, Dialect::Expression, span, 0)
        }
        Some(_) => Err(Diagnostic::new(
            "this would run text from a result, a fact or a vault as an expression",
        )
        .at(span)
        .help("write the expression without `{{ }}`")
        .into()),
    }
}

/// `debug: var={{ item }}` can only name a variable, which runs nothing.
fn is_name(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'))
}
