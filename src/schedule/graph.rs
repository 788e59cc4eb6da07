//! The order among a play's top-level tasks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use petgraph::Direction;
use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

/// A top-level task or block, as it was written.
#[derive(Debug, Clone, Default)]
pub struct Node {
    pub label: String,
    pub id: Option<String>,
    /// `None` stands for everything above.
    pub after: Option<Vec<String>>,
    /// Each id that is waited for on other hosts, with the pattern of those hosts.
    pub needs: Vec<(String, String)>,
    /// Ends a section of the play: nothing below starts before it, whatever its `after` says.
    pub fence: bool,
    /// Runs on hosts that have failed too.
    pub forced: bool,
    /// Not written by the user, and not worth drawing.
    pub hidden: bool,
}

/// Why the nodes form no DAG. The numbers are indices into them.
#[derive(Debug, PartialEq, Eq)]
pub enum Problem {
    DuplicateId { node: usize, first: usize },
    UnknownId { node: usize, id: String },
    Cycle(Vec<usize>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Edge {
    /// On the same host.
    After,
    /// On the hosts of this pattern.
    Needs(String),
}

#[derive(Debug)]
pub struct Graph {
    pub(super) dag: DiGraph<Node, Edge>,
    pub(super) links: Vec<Links>,
    /// No two nodes can overlap on a host.
    pub(super) is_chain: bool,
    ids: HashMap<String, usize>,
}

/// What the cursors ask of the DAG at every move, worked out once.
#[derive(Debug, Default)]
pub(super) struct Links {
    /// The position in a topological order that keeps to the written order where it can.
    pub rank: u32,
    pub before: Vec<usize>,
    pub next: Vec<usize>,
    /// The nodes that precede this one only by way of a `needs`.
    pub needed: Vec<usize>,
    earlier_here: Bits,
    earlier_anywhere: Bits,
}

#[derive(Debug, Clone, Default)]
struct Bits(Vec<u64>);

impl Bits {
    fn new(len: usize) -> Self {
        Self(vec![0; len.div_ceil(64)])
    }

    fn has(&self, bit: usize) -> bool {
        self.0[bit / 64] & (1 << (bit % 64)) != 0
    }

    fn add(&mut self, bit: usize, others: &Self) {
        self.0[bit / 64] |= 1 << (bit % 64);
        for (word, other) in self.0.iter_mut().zip(&others.0) {
            *word |= other;
        }
    }
}

impl Graph {
    pub fn build(nodes: &[Node]) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let mut ids = HashMap::new();
        let mut dag = DiGraph::with_capacity(nodes.len(), nodes.len());
        for (node, written) in nodes.iter().enumerate() {
            dag.add_node(written.clone());
            if let Some(id) = &written.id {
                let first = *ids.entry(id.clone()).or_insert(node);
                if first != node {
                    problems.push(Problem::DuplicateId { node, first });
                }
            }
        }
        connect(&mut dag, nodes, &ids, &mut problems);
        let order = written_order(&dag);
        if order.len() < nodes.len() {
            problems.extend(cycles(&dag));
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let links = link(&dag, &order);
        let is_chain = order
            .windows(2)
            .all(|pair| links[pair[1]].earlier_here.has(pair[0]));
        Ok(Self {
            dag,
            links,
            is_chain,
            ids,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    pub fn node(&self, node: usize) -> &Node {
        &self.dag[NodeIndex::new(node)]
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.ids.get(id).copied()
    }

    /// Whether a host finishes `earlier` before it starts `later`.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.links[later].earlier_here.has(earlier)
    }

    /// As [`Graph::precedes`], counting `needs` too.
    pub fn precedes_anywhere(&self, earlier: usize, later: usize) -> bool {
        self.links[later].earlier_anywhere.has(earlier)
    }
}

fn connect(
    dag: &mut DiGraph<Node, Edge>,
    nodes: &[Node],
    ids: &HashMap<String, usize>,
    problems: &mut Vec<Problem>,
) {
    let mut fence = None;
    // The nodes above that nothing waits for yet. Waiting for these is waiting for everything above.
    let mut without_successor: Vec<usize> = Vec::new();
    for (node, written) in nodes.iter().enumerate() {
        let mut find = |id: &String| {
            let found = ids.get(id).copied();
            if found.is_none() {
                problems.push(Problem::UnknownId {
                    node,
                    id: id.clone(),
                });
            }
            found
        };
        let mut before: Vec<usize> = match &written.after {
            Some(after) => after.iter().filter_map(&mut find).collect(),
            None => without_successor.clone(),
        };
        if let Some(fence) = fence
            && before.iter().all(|earlier| *earlier < fence)
        {
            before.push(fence);
        }
        before.sort_unstable();
        before.dedup();
        without_successor.retain(|earlier| before.binary_search(earlier).is_err());
        without_successor.push(node);
        for earlier in before {
            dag.add_edge(NodeIndex::new(earlier), NodeIndex::new(node), Edge::After);
        }
        for (id, hosts) in &written.needs {
            if let Some(earlier) = find(id) {
                dag.add_edge(
                    NodeIndex::new(earlier),
                    NodeIndex::new(node),
                    Edge::Needs(hosts.clone()),
                );
            }
        }
        if written.fence {
            fence = Some(node);
        }
    }
}

/// A topological order. It leaves out the nodes in and after a cycle.
fn written_order(dag: &DiGraph<Node, Edge>) -> Vec<usize> {
    let mut unmet: Vec<usize> = dag
        .node_indices()
        .map(|node| dag.edges_directed(node, Direction::Incoming).count())
        .collect();
    let mut free: BinaryHeap<_> = (0..unmet.len())
        .filter(|node| unmet[*node] == 0)
        .map(Reverse)
        .collect();
    let mut order = Vec::with_capacity(unmet.len());
    while let Some(Reverse(node)) = free.pop() {
        order.push(node);
        for next in dag.neighbors(NodeIndex::new(node)).map(NodeIndex::index) {
            unmet[next] -= 1;
            if unmet[next] == 0 {
                free.push(Reverse(next));
            }
        }
    }
    order
}

fn cycles(dag: &DiGraph<Node, Edge>) -> Vec<Problem> {
    let is_cycle =
        |group: &Vec<NodeIndex>| group.len() > 1 || dag.contains_edge(group[0], group[0]);
    let describe = |group: Vec<NodeIndex>| {
        let mut nodes: Vec<usize> = group.into_iter().map(NodeIndex::index).collect();
        nodes.sort_unstable();
        Problem::Cycle(nodes)
    };
    tarjan_scc(dag)
        .into_iter()
        .filter(is_cycle)
        .map(describe)
        .collect()
}

fn link(dag: &DiGraph<Node, Edge>, order: &[usize]) -> Vec<Links> {
    let mut links: Vec<Links> = order.iter().map(|_| Links::default()).collect();
    for (rank, &node) in (0..).zip(order) {
        let mut here = Bits::new(order.len());
        let mut anywhere = Bits::new(order.len());
        for edge in dag.edges_directed(NodeIndex::new(node), Direction::Incoming) {
            let earlier = edge.source().index();
            anywhere.add(earlier, &links[earlier].earlier_anywhere);
            if *edge.weight() == Edge::After {
                here.add(earlier, &links[earlier].earlier_here);
                links[node].before.push(earlier);
                links[earlier].next.push(node);
            }
        }
        let link = &mut links[node];
        if here.0 != anywhere.0 {
            link.needed = (0..order.len())
                .filter(|other| anywhere.has(*other) && !here.has(*other))
                .collect();
        }
        link.before.sort_unstable();
        link.rank = rank;
        link.earlier_here = here;
        link.earlier_anywhere = anywhere;
    }
    links
}
