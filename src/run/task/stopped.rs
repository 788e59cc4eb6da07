//! The outcome of a task that could not be rendered, and what follows from that for later tasks.

use pvbook_converge::Map;

use super::call::TaskCall;
use crate::playbook::Action;
use crate::run::outcome::Outcome;
use crate::run::outline::{self, TopLevel};
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::run::render::unknown::mark_unknown;
use crate::source::Diagnostic;
use crate::template;
use crate::vars::TaskVars;

pub fn stopped_outcome(call: &TaskCall, stop: Stop, eval: &Evaluator) -> Outcome {
    if matches!(stop, Stop::Undetermined(_)) {
        mark_unknown(&call.task, &mut call.pending.borrow_mut());
        pass_over(call, eval);
    }
    let stop = match stop {
        Stop::Undefined {
            problem,
            name: Some(name),
        } => Stop::Undefined {
            problem: hint_at_race(call, problem, &name),
            name: Some(name),
        },
        other => other,
    };
    Outcome::stopped(stop, &call.task.span)
}

/// Tells the executor of a task that may or may not run, so that whatever it could change counts as unknown.
fn pass_over(call: &TaskCall, eval: &Evaluator) {
    let Action::Module(spec, args) = &call.task.action else {
        return;
    };
    // Render as a simulation does, so that no lookup runs for a task that might not run itself.
    let templar = template::Templar::new(true);
    let mut rendered = Map::new();
    for (name, _, node) in args.named.named() {
        let value = match templar.render(node, &eval.scope) {
            Ok(value) => template::to_json(&value),
            Err(_) => node.text().into(),
        };
        rendered.insert(name.to_owned(), value);
    }
    call.engine()
        .executor
        .pass_over(spec, &rendered, &call.reporter.host);
}

/// Explains an undefined variable that a task on another branch sets, whether or not that has run yet.
fn hint_at_race(call: &TaskCall, problem: Diagnostic, name: &str) -> Diagnostic {
    let graph = &call.batch.vars.graph;
    let here = call.place.node;
    let top_level = outline::top_level(&call.batch.play.vars.play);
    for (node, top) in top_level.iter().enumerate() {
        let TopLevel::Item(item) = top else {
            continue;
        };
        if node == here || graph.precedes(node, here) || graph.precedes(here, node) {
            continue;
        }
        let mut writes = TaskVars::default();
        item.each_task(&mut |task| mark_unknown(task, &mut writes));
        if writes.has(name) {
            let other = graph.node(node);
            let fix = match &other.id {
                Some(id) => format!("add `{id}` to this task's `after`"),
                None => "give that task an `id`, and add it to this task's `after`".to_owned(),
            };
            let help = format!(
                "`{name}` is set by `{}`, which is not ordered before this task; {fix}",
                other.label
            );
            return problem.help(help);
        }
    }
    problem
}
