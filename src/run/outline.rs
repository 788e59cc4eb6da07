//! A play's top level, as the nodes of a graph.

use std::sync::Arc;

use crate::playbook::{Item, Play, Task};
use crate::schedule::{Graph, Node, Problem};
use crate::source::Diagnostic;
use crate::yaml;

pub enum TopLevel<'a> {
    Gather(&'a Arc<Task>),
    Item(&'a Item),
    /// Handlers run, and the next section of the play starts.
    Flush,
}

/// The DAG of a play's top-level tasks.
pub fn outline(play: &Play) -> Result<Graph, Vec<Diagnostic>> {
    graph(play, &top_level(play), false)
}

pub fn top_level(play: &Play) -> Vec<TopLevel<'_>> {
    let sections = [&play.pre_tasks, &play.tasks, &play.post_tasks]
        .into_iter()
        .filter(|items| !items.is_empty());
    let sections =
        sections.flat_map(|items| items.iter().map(TopLevel::Item).chain([TopLevel::Flush]));
    play.gather
        .iter()
        .map(TopLevel::Gather)
        .chain(sections)
        .collect()
}

pub fn graph(
    play: &Play,
    top_level: &[TopLevel],
    force_handlers: bool,
) -> Result<Graph, Vec<Diagnostic>> {
    let node = |top: &TopLevel| match top {
        TopLevel::Gather(task) => Node {
            label: task.title(),
            fence: true,
            ..Node::default()
        },
        TopLevel::Item(item) => written(item),
        TopLevel::Flush => Node {
            label: "handlers".into(),
            fence: true,
            forced: force_handlers,
            hidden: play.handlers.is_empty(),
            ..Node::default()
        },
    };
    let nodes: Vec<Node> = top_level.iter().map(node).collect();
    let explain = |problem| explain(problem, play, top_level, &nodes);
    Graph::build(&nodes).map_err(|problems| problems.into_iter().map(explain).collect())
}

fn written(item: &Item) -> Node {
    let order = item.order();
    let id = order.id.as_ref().map(|id| id.name.to_string());
    let needs = order.needs.iter().map(|need| {
        (
            need.task.name.to_string(),
            need.hosts
                .as_ref()
                .map_or_else(|| "all".to_owned(), yaml::Node::comma_separated),
        )
    });
    let mut first = None;
    item.each_task(&mut |task| first = first.or(Some(task)));
    let label = match item {
        Item::Task(task) => task.title(),
        Item::Block(block) => (block.name.clone().or_else(|| id.clone())).unwrap_or_else(|| {
            first
                .map(|task| format!("{}, ...", task.title()))
                .unwrap_or_default()
        }),
    };
    Node {
        label,
        hidden: first.is_none() && id.is_none(),
        id,
        after: order
            .after
            .as_ref()
            .map(|after| after.iter().map(|label| label.name.to_string()).collect()),
        needs: needs.collect(),
        ..Node::default()
    }
}

fn explain(problem: Problem, play: &Play, top_level: &[TopLevel], nodes: &[Node]) -> Diagnostic {
    let span = |node: usize| match top_level.get(node) {
        Some(TopLevel::Item(item)) => item.span(),
        _ => &play.span,
    };
    let name = |node: &usize| {
        nodes
            .get(*node)
            .map(|node| format!("`{}`", node.id.as_ref().unwrap_or(&node.label)))
    };
    match problem {
        Problem::DuplicateId { node, first } => Diagnostic::new("two tasks have the same id")
            .at(span(node))
            .cause(format!("the other is at {}", span(first))),
        Problem::UnknownId { node, id } => {
            Diagnostic::new(format!("no task of this play has the id `{id}`"))
                .at(span(node))
                .suggest(&id, nodes.iter().filter_map(|node| node.id.as_ref()))
        }
        Problem::Cycle(cycle) => {
            let names: Vec<String> = cycle.iter().filter_map(name).collect();
            Diagnostic::new(format!("these tasks wait for each other in a cycle: {}", names.join(", ")))
                .at(span(cycle.first().copied().unwrap_or_default()))
                .help("a task without `after` waits for every task above it; move one, or give it an `after`")
        }
    }
}
