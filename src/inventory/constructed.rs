//! Variables and groups made from expressions: `compose`, `groups` and `keyed_groups`.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::graph::HostId;
use super::plugin::{check_keys, expression, flag, option, text};
use super::vars_dir::entries;
use super::{Inventory, Options, Reach, layers};
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::template::{self, Scope, Templar, Var, Vars};
use crate::yaml::Node;

pub(super) const KEYS: [&str; 7] = [
    "plugin",
    "strict",
    "compose",
    "groups",
    "keyed_groups",
    "leading_separator",
    "use_extra_vars",
];
const KEYED_KEYS: [&str; 6] = [
    "key",
    "prefix",
    "separator",
    "parent_group",
    "default_value",
    "trailing_separator",
];

pub(super) struct Rules {
    pub templar: Templar,
    /// Whether an expression that fails for a host is an error, or is passed over.
    pub strict: bool,
    compose: Vec<(Arc<str>, Node)>,
    groups: Vec<(Arc<str>, Node)>,
    keyed: Vec<Keyed>,
}

struct Keyed {
    key: Node,
    /// The prefix and the separator after it.
    lead: String,
    separator: String,
    parent: Option<Node>,
    default: Option<String>,
    trailing_separator: bool,
}

/// `plugin: constructed`, which applies the rules to the hosts of the sources before it.
pub(super) fn load(
    inventory: &mut Inventory,
    root: &Node,
    options: &Options,
) -> Result<(), Diagnostic> {
    check_keys(root, &[&KEYS, &["use_vars_plugins"]])?;
    let rules = Rules::read(root, options)?;
    let dirs = inventory.source_dirs.clone();
    if !flag(root, "use_vars_plugins", false)? {
        inventory.source_dirs.clear();
    }
    inventory.graph.compute_depths();
    for host in inventory.graph.host_ids().collect::<Vec<_>>() {
        let vars = layers::flatten(&inventory.gather(host)?);
        rules.apply(inventory, host, vars)?;
    }
    inventory.source_dirs = dirs;
    Ok(())
}

/// A group name that is also a valid variable name.
fn identifier(name: &str) -> String {
    let valid = |(at, c): (usize, char)| {
        if c.is_alphanumeric() && (at > 0 || !c.is_numeric()) {
            c
        } else {
            '_'
        }
    };
    name.chars().enumerate().map(valid).collect()
}

impl Rules {
    pub fn read(root: &Node, options: &Options) -> Result<Self, Diagnostic> {
        if flag(root, "use_extra_vars", false)? {
            let at = root.get("use_extra_vars").unwrap_or(root).span();
            return Err(Diagnostic::new("`use_extra_vars` is not supported")
                .at(at)
                .help("use lookup('env', ..)"));
        }
        let expressions = |name: &str| -> Result<Vec<_>, Diagnostic> {
            let Some(map) = root.get(name) else {
                return Ok(Vec::new());
            };
            entries(map, &format!("`{name}`"))?
                .map(|(name, _, value)| Ok((name.into(), expression(value)?)))
                .collect()
        };
        let leading_separator = flag(root, "leading_separator", true)?;
        let keyed = root
            .get("keyed_groups")
            .map(Node::one_or_many)
            .unwrap_or_default();
        Ok(Self {
            templar: Templar::new(!matches!(options.reach, Reach::Real)),
            strict: flag(root, "strict", false)?,
            compose: expressions("compose")?,
            groups: expressions("groups")?,
            keyed: keyed
                .iter()
                .map(|entry| Keyed::read(entry, leading_separator))
                .collect::<Result<_, _>>()?,
        })
    }

    /// `None` stands for a failure that is passed over.
    pub fn tolerate<T>(
        &self,
        host: &str,
        result: Result<T, template::Error>,
    ) -> Result<Option<T>, Diagnostic> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if self.strict => {
                Err(Diagnostic::from(error).context(format!("cannot evaluate this for `{host}`")))
            }
            Err(_) => Ok(None),
        }
    }

    /// Sets the `compose` variables, and returns the scope with them in it.
    pub fn compose(
        &self,
        inventory: &mut Inventory,
        host: HostId,
        mut vars: Vars,
    ) -> Result<Rc<Vars>, Diagnostic> {
        for name in super::MAGIC.into_iter().filter(|name| *name != "groups") {
            if let Some(value) = inventory.magic(host, name) {
                vars.insert(name.into(), Var::Data(value));
            }
        }
        let mut vars = Rc::new(vars);
        let scope: Rc<dyn Scope> = vars.clone();
        for (name, expression) in &self.compose {
            let secrets = TaskSecrets::default();
            let value = secrets.collect(|| self.templar.evaluate(expression, &scope));
            if let Some(value) = self.tolerate(inventory.name(host), value)? {
                let var = Var::kept(value, &secrets);
                Rc::make_mut(&mut vars).insert(Arc::clone(name), var.clone());
                inventory.graph.set_host_var(host, Arc::clone(name), var);
            }
        }
        Ok(vars)
    }

    pub fn apply(
        &self,
        inventory: &mut Inventory,
        host: HostId,
        vars: Vars,
    ) -> Result<(), Diagnostic> {
        if self.compose.is_empty() && self.groups.is_empty() && self.keyed.is_empty() {
            return Ok(());
        }
        let scope: Rc<dyn Scope> = self.compose(inventory, host, vars)?;
        let name = Arc::clone(inventory.name(host));
        let graph = &mut inventory.graph;
        for (group, condition) in &self.groups {
            let holds = self.tolerate(&name, self.templar.evaluate(condition, &scope))?;
            if holds.is_some_and(|holds| holds.is_true()) {
                let group = graph.add_group(&identifier(group))?;
                graph.join(host, group);
            }
        }
        for keyed in &self.keyed {
            let Some(key) = self.tolerate(&name, self.templar.evaluate(&keyed.key, &scope))? else {
                continue;
            };
            let parent = keyed
                .parent
                .as_ref()
                .map(|parent| self.templar.render(parent, &scope))
                .transpose();
            let Some(parent) = self.tolerate(&name, parent)? else {
                continue;
            };
            let parent = parent
                .filter(|parent| !template::is_omit(parent))
                .map(|parent| template::to_text(&parent));
            let key = template::to_json(&key);
            let names = keyed.names(&key);
            if self.strict && names.is_empty() && !key.is_array() && !key.is_object() {
                return Err(
                    Diagnostic::new(format!("this key is empty for `{name}`")).at(keyed.key.span())
                );
            }
            for group in names {
                let group = graph.add_group(&identifier(&format!("{}{group}", keyed.lead)))?;
                graph.join(host, group);
                if let Some(parent) = parent.as_deref().filter(|parent| !parent.is_empty()) {
                    let parent = graph.add_group(&identifier(parent))?;
                    graph
                        .add_child(parent, group)
                        .map_err(|error| error.at(keyed.key.span()))?;
                }
            }
        }
        Ok(())
    }
}

impl Keyed {
    fn read(entry: &Node, leading_separator: bool) -> Result<Self, Diagnostic> {
        check_keys(entry, &[&KEYED_KEYS])?;
        let invalid = |why: &str| Diagnostic::new(why).at(entry.span());
        if option(entry, "default_value")
            .and(option(entry, "trailing_separator"))
            .is_some()
        {
            return Err(invalid(
                "a keyed group takes `default_value` or `trailing_separator`, not both",
            ));
        }
        let prefix = text(entry, "prefix")?.unwrap_or("");
        let separator = text(entry, "separator")?.unwrap_or("_");
        Ok(Self {
            key: expression(
                option(entry, "key").ok_or_else(|| invalid("a keyed group needs a `key`"))?,
            )?,
            lead: if prefix.is_empty() && !leading_separator {
                String::new()
            } else {
                format!("{prefix}{separator}")
            },
            separator: separator.to_owned(),
            parent: option(entry, "parent_group").cloned(),
            default: text(entry, "default_value")?.map(str::to_owned),
            trailing_separator: flag(entry, "trailing_separator", true)?,
        })
    }

    /// The groups for a key's value, before the prefix.
    fn names(&self, key: &Value) -> Vec<String> {
        let word = |value: &Value| match value {
            Value::Null => self.default.clone(),
            Value::String(text) if text.is_empty() => self.default.clone(),
            other => Some(template::to_text(&template::from_json(other))),
        };
        match key {
            Value::Array(items) => items
                .iter()
                .map(|item| word(item).unwrap_or_default())
                .collect(),
            Value::Object(map) => {
                let pair = |(name, value): (&String, &Value)| match word(value) {
                    None if !self.trailing_separator => name.clone(),
                    value => format!("{name}{}{}", self.separator, value.unwrap_or_default()),
                };
                map.iter().map(pair).collect()
            }
            Value::Bool(false) => Vec::new(),
            other => word(other).into_iter().collect(),
        }
    }
}
