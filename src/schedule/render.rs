//! Draws a [`Graph`].

use petgraph::Direction;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::graph::{Edge, Graph};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Dot,
    Mermaid,
}

/// A drawn node, and the edges into it from nodes given by their numbers in the drawing.
struct Shape<'a> {
    title: String,
    after: Vec<usize>,
    needs: Vec<(usize, &'a str)>,
}

impl Graph {
    /// The whole drawing, under `title`, with a line end after it.
    pub fn render(&self, format: Format, title: &str) -> String {
        let shapes = self.shapes();
        let lines = match format {
            Format::Text => text(title, &shapes),
            Format::Dot => dot(title, &shapes),
            Format::Mermaid => mermaid(title, &shapes),
        };
        lines.join("\n") + "\n"
    }

    fn shapes(&self) -> Vec<Shape<'_>> {
        let drawn: Vec<usize> = (0..self.len())
            .filter(|node| !self.node(*node).hidden)
            .collect();
        let number = |node: usize| drawn.binary_search(&node).ok().map(|index| index + 1);
        let shape = |&node: &usize| {
            let written = self.node(node);
            let title = match &written.id {
                Some(id) if *id != written.label => format!("{} [{id}]", written.label),
                _ => written.label.clone(),
            };
            let mut needs: Vec<(usize, &str)> = self
                .dag
                .edges_directed(NodeIndex::new(node), Direction::Incoming)
                .filter_map(|edge| match edge.weight() {
                    Edge::Needs(hosts) => Some((number(edge.source().index())?, hosts.as_str())),
                    Edge::After => None,
                })
                .collect();
            needs.sort_unstable();
            let after = self
                .drawn_before(node)
                .into_iter()
                .filter_map(number)
                .collect();
            Shape {
                title: title.replace(char::is_control, " "),
                after,
                needs,
            }
        };
        drawn.iter().map(shape).collect()
    }

    /// The direct predecessors, looking through hidden nodes.
    fn drawn_before(&self, node: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut pending = self.links[node].before.clone();
        while let Some(earlier) = pending.pop() {
            if self.node(earlier).hidden {
                pending.extend(&self.links[earlier].before);
            } else {
                found.push(earlier);
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

fn text(title: &str, shapes: &[Shape]) -> Vec<String> {
    let width = shapes
        .iter()
        .map(|shape| shape.title.chars().count())
        .max()
        .unwrap_or(0)
        .min(50);
    let mut lines = vec![title.to_owned()];
    for (number, shape) in (1..).zip(shapes) {
        let after: Vec<String> = shape.after.iter().map(usize::to_string).collect();
        let mut notes = vec![if after.is_empty() {
            "at once".into()
        } else {
            format!("after {}", after.join(", "))
        }];
        notes.extend(
            shape
                .needs
                .iter()
                .map(|(earlier, hosts)| format!("needs {earlier} on {hosts}")),
        );
        lines.push(format!(
            "{number:>3}  {:width$}  {}",
            shape.title,
            notes.join("; ")
        ));
    }
    lines
}

fn dot(title: &str, shapes: &[Shape]) -> Vec<String> {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let mut lines = vec![
        format!("digraph {} {{", quote(title)),
        "  node [shape=box];".into(),
    ];
    for (number, shape) in (1..).zip(shapes) {
        lines.push(format!("  n{number} [label={}];", quote(&shape.title)));
        lines.extend(
            shape
                .after
                .iter()
                .map(|earlier| format!("  n{earlier} -> n{number};")),
        );
        for (earlier, hosts) in &shape.needs {
            lines.push(format!(
                "  n{earlier} -> n{number} [style=dashed, label={}];",
                quote(hosts)
            ));
        }
    }
    lines.push("}".into());
    lines
}

fn mermaid(title: &str, shapes: &[Shape]) -> Vec<String> {
    let quote = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('#', "#35;")
                .replace('"', "#quot;")
                .replace('<', "#lt;")
        )
    };
    let mut lines = vec![
        "flowchart TD".into(),
        format!("  %% {}", title.replace(char::is_control, " ")),
    ];
    for (number, shape) in (1..).zip(shapes) {
        lines.push(format!("  n{number}[{}]", quote(&shape.title)));
        lines.extend(
            shape
                .after
                .iter()
                .map(|earlier| format!("  n{earlier} --> n{number}")),
        );
        for (earlier, hosts) in &shape.needs {
            lines.push(format!("  n{earlier} -.->|{}| n{number}", quote(hosts)));
        }
    }
    lines
}
