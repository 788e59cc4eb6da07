//! Renders keywords and arguments with the variables of one host.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_converge::{Json, Map};

use super::stop::Stop;
use crate::playbook::Args;
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::template::{self, Scope, Templar, Value};
use crate::vars::{Unavailable, UnknownVars, View};
use crate::yaml::Node;

pub type Arguments = IndexMap<Arc<str>, Value>;

#[derive(Clone)]
pub struct Evaluator {
    pub view: Rc<View>,
    pub scope: Rc<dyn Scope>,
}

impl Evaluator {
    pub fn new(view: View) -> Self {
        let view = Rc::new(view);
        Self {
            scope: view.clone(),
            view,
        }
    }

    pub fn templar(&self) -> Templar {
        self.view.templar()
    }

    /// Turns the templar's error into ours.
    pub fn or_stop<T>(&self, result: Result<T, template::Error>) -> Result<T, Stop> {
        result.map_err(|error| match error {
            template::Error::Undefined { problem, .. }
                if self.view.unknown_vars() == UnknownVars::Any =>
            {
                Stop::Undetermined(format!(
                    "{}, but an undetermined task may define it",
                    problem.message
                ))
            }
            template::Error::Undefined { problem, name } => Stop::Undefined { problem, name },
            template::Error::Failed(problem) => Stop::Failed(problem),
            template::Error::Undetermined(problem) => Stop::Undetermined(problem.message.clone()),
            template::Error::Aborted(abort) => abort
                .0
                .downcast_ref::<Unavailable>()
                .cloned()
                .map_or(Stop::Cancelled, Stop::from),
        })
    }

    pub fn value(&self, node: &Node) -> Result<Value, Stop> {
        self.or_stop(self.templar().render(node, &self.scope))
    }

    /// A keyword's value, unless it is absent, empty or `omit`.
    pub fn keyword(&self, node: &Option<Node>) -> Result<Option<Value>, Stop> {
        let value = node.as_ref().map(|node| self.value(node)).transpose()?;
        Ok(value.filter(|value| !value.is_none() && !template::is_omit(value)))
    }

    pub fn text(&self, node: &Node) -> Result<String, Stop> {
        match node.literal_text() {
            Some(text) => Ok(text.to_owned()),
            None => Ok(template::to_text(&self.value(node)?)),
        }
    }

    /// The name of a play or a task, without what it takes from a secret.
    pub fn name_to_show(&self, node: &Node) -> Result<String, Stop> {
        let secrets = TaskSecrets::new(self.view.run.forecasting);
        let name = secrets.collect(|| self.text(node))?;
        Ok(secrets.mask(&name))
    }

    pub fn optional_text(&self, node: &Option<Node>) -> Result<Option<String>, Stop> {
        Ok(self
            .keyword(node)?
            .map(|value| template::to_text(&value))
            .filter(|text| !text.is_empty()))
    }

    /// A text, or each text of a list, at any depth.
    pub fn texts(&self, node: &Node) -> Result<Vec<String>, Stop> {
        fn flatten(value: Json, texts: &mut Vec<String>) {
            match value {
                Json::Null => {}
                Json::Array(items) => {
                    for item in items {
                        flatten(item, texts);
                    }
                }
                Json::String(text) => texts.push(text),
                other => texts.push(other.to_string()),
            }
        }
        let mut texts = Vec::new();
        if let Some(value) = self.keyword(&Some(node.clone()))? {
            flatten(template::to_json(&value), &mut texts);
        }
        Ok(texts)
    }

    fn typed<T>(
        &self,
        node: &Option<Node>,
        wanted: &str,
        read: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Stop> {
        let (Some(at), Some(text)) = (node, self.optional_text(node)?) else {
            return Ok(None);
        };
        let wrong = || {
            Diagnostic::new(format!("expected {wanted}, but the value is `{text}`")).at(at.span())
        };
        Ok(Some(read(text.trim()).ok_or_else(wrong)?))
    }

    pub fn flag(&self, node: &Option<Node>) -> Result<Option<bool>, Stop> {
        self.typed(node, "true or false", pvbook_converge::boolean)
    }

    pub fn number(&self, node: &Option<Node>) -> Result<Option<f64>, Stop> {
        self.typed(node, "a number", |text| {
            text.trim_end_matches('%')
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite())
        })
    }

    /// A negative number counts as 0, as in Ansible.
    pub fn count(&self, node: &Option<Node>) -> Result<Option<usize>, Stop> {
        Ok(self.number(node)?.map(|number| number as usize))
    }

    /// The first condition that is false. One that is undetermined decides nothing if another is false.
    pub fn first_false<'a>(&self, conditions: &'a [Node]) -> Result<Option<&'a Node>, Stop> {
        let mut undetermined = None;
        for condition in conditions {
            match self.or_stop(self.templar().condition(condition, &self.scope)) {
                Ok(true) => {}
                Ok(false) => return Ok(Some(condition)),
                Err(stop @ Stop::Undetermined(_)) => undetermined = undetermined.or(Some(stop)),
                Err(stop @ Stop::Peer(_)) => return Err(stop),
                Err(stop) => return Err(undetermined.unwrap_or(stop)),
            }
        }
        match undetermined {
            Some(stop) => Err(stop),
            None => Ok(None),
        }
    }

    pub fn holds(&self, conditions: &[Node]) -> Result<bool, Stop> {
        Ok(self.first_false(conditions)?.is_none())
    }

    /// The entries of a node that renders to a map.
    pub fn entries(&self, node: &Node, what: &str) -> Result<Arguments, Stop> {
        let Some(value) = self.keyword(&Some(node.clone()))? else {
            return Ok(Arguments::new());
        };
        let pairs = match value.as_object() {
            Some(map) if value.kind() == minijinja::value::ValueKind::Map => map.try_iter_pairs(),
            _ => None,
        };
        let Some(pairs) = pairs else {
            return Err(Diagnostic::new(format!("{what} must be a map"))
                .at(node.span())
                .into());
        };
        Ok(pairs
            .map(|(key, value)| (template::to_text(&key).into(), value))
            .collect())
    }

    /// A module's arguments, but for those in `except`, with `omit` left out.
    pub fn arguments(&self, args: &Args, except: &[&str]) -> Result<Arguments, Stop> {
        let mut rendered = Arguments::with_capacity(args.named.len());
        for spread in &args.spread {
            rendered.extend(self.entries(spread, "a module's arguments")?);
        }
        for (name, key, node) in args
            .named
            .named()
            .filter(|(name, ..)| !except.contains(name))
        {
            let value = self.value(node)?;
            if !template::is_omit(&value) {
                rendered.insert(self.name(name, key)?, value);
            }
        }
        Ok(rendered)
    }

    /// Shares the text of a plain key, as every host may keep it.
    pub fn name(&self, name: &str, key: &Node) -> Result<Arc<str>, Stop> {
        Ok(match key.kind() {
            _ if !key.is_literal() => self.text(key)?.into(),
            crate::yaml::Kind::Str(shared) => shared.clone(),
            _ => name.into(),
        })
    }
}

pub fn to_map(arguments: &Arguments) -> Map {
    arguments
        .iter()
        .map(|(name, value)| (name.to_string(), template::to_json(value)))
        .collect()
}
