//! Finds the line that a PVE module's failure is about. A module knows nothing of files, but it quotes the
//! value or the argument at fault, which is then looked for in the task and in the variables that it reads.

use pvbook_converge::Kind as ModuleKind;

use crate::playbook::{Action, Task};
use crate::source::Diagnostic;
use crate::template::{Scope, Var};
use crate::yaml::{Kind, Node};

/// Variables may refer to each other in a circle.
const MOST_VALUES: usize = 200;

/// `None` unless the message is one problem, and something that it quotes is written somewhere.
pub fn explain(message: &str, task: &Task, scope: &dyn Scope) -> Option<Diagnostic> {
    let Action::Module(spec, args) = &task.action else {
        return None;
    };
    let (problem, help) = message.split_once("\nhelp: ").unwrap_or((message, ""));
    if spec.kind != ModuleKind::Pve || problem.contains('\n') || help.contains('\n') {
        return None;
    }
    let quoted: Vec<&str> = problem.split('`').skip(1).step_by(2).collect();
    let is_quoted = |node: &Node| node.text().is_some_and(|text| quoted.contains(&text));
    let variable = |name: &str| match scope.get(name) {
        Ok(Some(Var::Raw(node))) => Some(node),
        _ => None,
    };
    let given = args.named.iter().map(|(_, value)| value.clone());
    let values = reachable(given.chain(variable("pve_node")).collect(), &variable);
    // In `net0: virtio,bridge=vmbr9` it is a part of a value.
    let as_part = |node: &Node| {
        let mut parts = node
            .text()
            .filter(|_| node.is_literal())?
            .split([',', '=', ':', '/']);
        parts
            .find(|part| quoted.contains(part))
            .map(|part| node.span().narrow(part))
    };
    let by_name = || {
        args.named
            .iter()
            .find(|(key, _)| is_quoted(key))
            .map(|(_, value)| value.span().clone())
    };
    let by_value = values
        .iter()
        .find(|value| is_quoted(value))
        .map(|value| value.span().clone());
    let span = by_value
        .or_else(|| values.iter().find_map(as_part))
        .or_else(by_name)?;
    Some(Diagnostic::new(message).at(&span))
}

/// These values, those inside them, and those of the variables that they mention; the nearest first.
fn reachable(mut values: Vec<Node>, variable: &dyn Fn(&str) -> Option<Node>) -> Vec<Node> {
    for next in 0..MOST_VALUES {
        let Some(value) = values.get(next).cloned() else {
            break;
        };
        match value.kind() {
            Kind::Seq(items) => values.extend(items.iter().cloned()),
            Kind::Map(map) => values.extend(map.iter().map(|(_, inner)| inner.clone())),
            Kind::Str(text) if !value.is_literal() => {
                values.extend(
                    text.split(|c: char| !c.is_alphanumeric() && c != '_')
                        .filter_map(variable),
                );
            }
            _ => {}
        }
    }
    values
}
