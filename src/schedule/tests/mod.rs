//! Random programs, run in random orders, against a plain recursive reading of the same programs.

mod program;
mod world;

use std::rc::Rc;

use super::{
    Event, Format, Fragment, Gates, Graph, Item, Node, Pace, Problem, Schedule, Step, StepResult,
};
use program::Program;
use world::World;

const CASES: u64 = 1500;

/// `World::run` checks edges, barriers, limits and waits as it goes, and that nothing is left stuck.
#[test]
fn any_order_of_completion_gives_each_host_the_same_steps() {
    let mut steps = 0;
    for seed in 0..CASES {
        let program = Program::random(seed, false);
        let expected = program.expected_steps();
        for order in 0..2 {
            let taken = World::run(&program, seed * 2 + order);
            assert_eq!(taken, expected, "seed {seed}, order {order}");
        }
        steps += expected.iter().flatten().map(Vec::len).sum::<usize>();
    }
    assert!(
        steps > 20_000,
        "the programs are too small to show much: {steps} steps"
    );
}

#[test]
fn fatal_failures_and_lost_hosts_leave_nothing_stuck() {
    for seed in 0..CASES {
        World::run(&Program::random(seed, true), seed);
    }
}

fn node(id: &str, after: Option<&[&str]>) -> Node {
    let after = after.map(|ids| ids.iter().map(|id| (*id).to_owned()).collect());
    Node {
        label: id.to_owned(),
        id: Some(id.to_owned()),
        after,
        ..Node::default()
    }
}

#[test]
fn a_node_without_after_waits_for_every_branch_above() {
    let needs = vec![("a".to_owned(), "servers".to_owned())];
    let nodes = [
        node("a", None),
        node("b", Some(&[])),
        Node {
            needs,
            ..node("c", None)
        },
        node("d", None),
    ];
    let text = Graph::build(&nodes).unwrap().render(Format::Text, "play");
    let expected = "play\n  1  a  at once\n  2  b  at once\n  3  c  after 1, 2; needs 1 on servers\n  4  d  after 3\n";
    assert_eq!(text, expected);
}

#[test]
fn nothing_passes_a_fence() {
    let nodes = [
        node("a", None),
        Node {
            fence: true,
            ..node("fence", None)
        },
        node("b", Some(&[])),
    ];
    assert!(Graph::build(&nodes).unwrap().precedes(0, 2));
}

#[test]
fn every_problem_is_reported() {
    let nodes = [
        node("a", Some(&["b"])),
        node("b", None),
        node("a", Some(&["nope"])),
    ];
    let expected = [
        Problem::DuplicateId { node: 2, first: 0 },
        Problem::UnknownId {
            node: 2,
            id: "nope".into(),
        },
        Problem::Cycle(vec![0, 1]),
    ];
    assert_eq!(Graph::build(&nodes).unwrap_err(), expected);
}

#[test]
fn the_host_furthest_along_goes_first() {
    let graph = Rc::new(Graph::build(&[node("a", None), node("b", None)]).unwrap());
    let body = |task| {
        Rc::new(Fragment::new(&[Item::Step(Step {
            task,
            pace: Pace::Free,
        })]))
    };
    let mut schedule = Schedule::new(graph, vec![body(0), body(1)], 2, usize::MAX);
    let mut order = Vec::new();
    while let Some(event) = schedule.next_event() {
        let Event::Run(job) = event else { continue };
        order.push((schedule.host(job.lane), job.task));
        schedule.finish(job.lane, StepResult::Done);
    }
    assert_eq!(order, [(0, 0), (0, 1), (1, 0), (1, 1)]);
}

#[test]
fn a_freed_gate_goes_to_the_furthest_along_that_can_use_it() {
    let mut gates = Gates::default();
    let forks = gates.add(1);
    let other = gates.add(1);
    gates.request(0, 0, vec![forks]);
    gates.request(1, 0, vec![other]);
    assert_eq!([gates.grant(), gates.grant()], [Some(0), Some(1)]);
    gates.request(2, 1, vec![forks]);
    gates.request(3, 9, vec![forks, other]);
    gates.request(4, 5, vec![forks]);
    assert_eq!(gates.grant(), None);
    gates.release(&[forks]);
    assert_eq!([gates.grant(), gates.grant()], [Some(4), None]);
}
