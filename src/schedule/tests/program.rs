//! Random programs, and what each host should do in them.

use std::rc::Rc;

use fastrand::Rng;

use crate::schedule::{Fragment, Graph, Item, Node, Pace, Part, Step, StepResult};

/// The gates that every program has; each task asks for some.
pub const LIMITS: [usize; 3] = [1, 2, 3];

#[derive(Default)]
pub struct Task {
    pub node: usize,
    pub gates: Vec<usize>,
    /// A node and the hosts that it is needed on.
    pub needs: Option<(usize, Vec<usize>)>,
    pub reads: Option<usize>,
    pub regroups: bool,
    /// For each host, how the step ends, and the files that it includes if it succeeds.
    pub ends: Vec<(StepResult, Vec<usize>)>,
}

pub struct Program {
    pub hosts: usize,
    pub max_failures: usize,
    pub nodes: Vec<Node>,
    /// For each node, all that the user said must come first on the same host.
    pub before: Vec<Vec<usize>>,
    pub bodies: Vec<Vec<Item>>,
    pub tasks: Vec<Task>,
    files: Vec<Vec<Item>>,
    lockstep: bool,
    harsh: bool,
    rng: Rng,
}

/// For each host and node, the tasks in the order taken.
pub type Steps = Vec<Vec<Vec<usize>>>;

impl Program {
    /// A `harsh` program also has failures whose reach depends on timing.
    pub fn random(seed: u64, harsh: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let hosts = rng.usize(1..6);
        let mut program = Self {
            hosts,
            max_failures: if harsh { rng.usize(0..8) } else { usize::MAX },
            nodes: Vec::new(),
            before: Vec::new(),
            bodies: Vec::new(),
            tasks: Vec::new(),
            files: Vec::new(),
            lockstep: rng.u8(..4) == 0,
            harsh,
            rng,
        };
        for node in 0..program.rng.usize(1..7) {
            program.add_node(node);
        }
        program
    }

    fn some_of(&mut self, count: usize) -> Vec<usize> {
        (0..count).filter(|_| self.rng.u8(..3) == 0).collect()
    }

    fn add_node(&mut self, node: usize) {
        let after = self.rng.bool().then(|| self.some_of(node));
        let mut written = Node {
            id: Some(node.to_string()),
            after: after
                .as_ref()
                .map(|after| after.iter().map(usize::to_string).collect()),
            forced: self.harsh && self.rng.u8(..6) == 0,
            ..Node::default()
        };
        let mut body = Vec::new();
        if node > 0 && self.rng.u8(..3) == 0 {
            let needed = self.rng.usize(..node);
            written.needs.push((needed.to_string(), String::new()));
            let needs = Some((needed, self.some_of(self.hosts)));
            body.push(Item::Step(Step {
                task: self.tasks.len(),
                pace: Pace::Free,
            }));
            self.tasks.push(Task {
                node,
                needs,
                ends: vec![(StepResult::Done, Vec::new()); self.hosts],
                ..Task::default()
            });
        }
        body.extend(self.items(node, 3));
        self.before
            .push(after.unwrap_or_else(|| (0..node).collect()));
        self.nodes.push(written);
        self.bodies.push(body);
    }

    fn items(&mut self, node: usize, depth: u8) -> Vec<Item> {
        (0..self.rng.usize(..3))
            .map(|_| self.item(node, depth))
            .collect()
    }

    fn item(&mut self, node: usize, depth: u8) -> Item {
        if depth > 0 && self.rng.u8(..4) == 0 {
            let [body, rescue, always] = [(); 3].map(|()| self.items(node, depth - 1));
            return Item::Block {
                body,
                rescue,
                always,
            };
        }
        let mut files = Vec::new();
        while depth > 0 && self.rng.u8(..5) == 0 {
            let items = self.items(node, depth - 1);
            files.push(self.files.len());
            self.files.push(items);
        }
        let ends = (0..self.hosts).map(|_| self.end(&files)).collect();
        let pace = match self.rng.u8(..10) {
            0 => Pace::Once,
            1 => Pace::Together,
            _ if self.lockstep => Pace::Together,
            _ => Pace::Free,
        };
        let reads = (self.rng.u8(..4) == 0).then(|| self.rng.usize(..self.hosts));
        let gates = self.some_of(LIMITS.len());
        let regroups = self.rng.u8(..12) == 0;
        self.tasks.push(Task {
            node,
            gates,
            needs: None,
            reads,
            regroups,
            ends,
        });
        Item::Step(Step {
            task: self.tasks.len() - 1,
            pace,
        })
    }

    fn end(&mut self, files: &[usize]) -> (StepResult, Vec<usize>) {
        let fatal = self.harsh && self.rng.bool();
        let step_result = match self.rng.u8(..40) {
            0..3 => StepResult::Failed { fatal },
            3 if self.harsh => StepResult::Unreachable { fatal },
            4 if self.harsh => StepResult::End,
            5 if self.harsh => StepResult::Leave,
            _ => StepResult::Done,
        };
        let count = self.rng.usize(..3);
        (
            step_result,
            (0..count)
                .filter_map(|_| self.rng.choice(files).copied())
                .collect(),
        )
    }

    pub fn graph(&self) -> Rc<Graph> {
        Rc::new(Graph::build(&self.nodes).unwrap())
    }

    pub fn step_result(&self, task: usize, host: usize) -> StepResult {
        let part = |file: &usize| Part {
            key: file.to_string().into(),
            fragment: Rc::new(Fragment::new(&self.files[*file])),
            tag: None,
            is_scope: file.is_multiple_of(2),
        };
        match &self.tasks[task].ends[host] {
            (StepResult::Done, files) if !files.is_empty() => {
                StepResult::Enter(files.iter().map(part).collect())
            }
            (step_result, _) => step_result.clone(),
        }
    }

    /// Reads the program with no scheduler. Not for a harsh one.
    pub fn expected_steps(&self) -> Steps {
        let mut steps = vec![vec![Vec::new(); self.nodes.len()]; self.hosts];
        let mut succeeded: Vec<Vec<bool>> = Vec::new();
        for (node, body) in self.bodies.iter().enumerate() {
            let on_host = |(host, steps): (usize, &mut Vec<Vec<usize>>)| {
                self.before[node]
                    .iter()
                    .all(|earlier| succeeded[*earlier][host])
                    && self.walk(body, host, &succeeded, &mut steps[node])
            };
            let row = steps.iter_mut().enumerate().map(on_host).collect();
            succeeded.push(row);
        }
        steps
    }

    fn walk(
        &self,
        items: &[Item],
        host: usize,
        succeeded: &[Vec<bool>],
        steps: &mut Vec<usize>,
    ) -> bool {
        items.iter().all(|item| match item {
            Item::Block {
                body,
                rescue,
                always,
            } => {
                let held = self.walk(body, host, succeeded, steps)
                    || !rescue.is_empty() && self.walk(rescue, host, succeeded, steps);
                self.walk(always, host, succeeded, steps) && held
            }
            Item::Step(step) => {
                steps.push(step.task);
                let task = &self.tasks[step.task];
                let (step_result, files) = &task.ends[host];
                task.needs
                    .iter()
                    .all(|(node, hosts)| hosts.iter().all(|peer| succeeded[*node][*peer]))
                    && matches!(step_result, StepResult::Done)
                    && files
                        .iter()
                        .all(|file| self.walk(&self.files[*file], host, succeeded, steps))
            }
        })
    }
}
