//! Variables as they are written in playbooks and in files.

use std::path::Path;
use std::sync::Arc;

use crate::source::Diagnostic;
use crate::template::{Var, Vars};
use crate::yaml::{self, Node};

/// Reads a YAML or JSON file of variables.
pub fn read_vars(path: &Path) -> Result<Vars, Diagnostic> {
    from_node(&yaml::load(path)?, "a file of variables")
}

/// A map of variables, or the older list of such maps.
pub(super) fn from_node(node: &Node, what: &str) -> Result<Vars, Diagnostic> {
    let mut vars = Vars::new();
    for part in node.one_or_many() {
        let map = part.as_map().ok_or_else(|| {
            let wrong = part.mismatch(what, "a map of names and values");
            if part.as_str().is_some() {
                wrong.help("write each as `name: value`, with a space after the colon")
            } else {
                wrong
            }
        })?;
        vars.extend(
            map.named()
                .map(|(name, _, value)| (Arc::from(name), Var::Raw(value.clone()))),
        );
    }
    Ok(vars)
}

/// All the layers in one; a later layer wins.
pub(super) fn merged<'a>(layers: impl IntoIterator<Item = &'a Vars>) -> Arc<Vars> {
    Arc::new(
        layers
            .into_iter()
            .flatten()
            .map(|(name, var)| (name.clone(), var.clone()))
            .collect(),
    )
}

/// Whether a template could refer to a variable of this name.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_numeric())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !["true", "True", "false", "False", "none", "None", "not"].contains(&name)
}

pub(super) fn check_name(name: &str, node: &Node) -> Result<(), Diagnostic> {
    if is_variable_name(name) {
        return Ok(());
    }
    let help = if name.contains("{{") {
        "the name cannot be a template"
    } else {
        "use letters, digits and underscores, with no digit first, and not a word of Jinja's such as `true`"
    };
    Err(
        Diagnostic::new(format!("`{name}` cannot be the name of a variable"))
            .at(node.span())
            .help(help),
    )
}
