//! Plays the dispatcher's part, moving jobs on in a random order and checking each move.

use std::rc::Rc;

use fastrand::Rng;

use super::program::{LIMITS, Program, Steps};
use crate::schedule::{
    Event, Fragment, Gates, Job, LaneId, Pace, Place, Schedule, StepResult, WatchId,
};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Needs,
    Reads,
    Gates,
    Running,
}

struct Active {
    job: Job,
    phase: Phase,
    asleep: bool,
    watch: Option<WatchId>,
}

pub struct World<'a> {
    program: &'a Program,
    seed: u64,
    schedule: Schedule,
    gates: Gates,
    active: Vec<Active>,
    steps: Steps,
    /// Barriers that have opened: no host may be at an earlier place of that node from then on.
    opened: Vec<Rc<Place>>,
    /// A host, and a place before which a reader was told that it would do nothing more.
    read: Vec<(usize, Rc<Place>)>,
    /// A host and a step that it has ended.
    passed: Vec<(usize, Rc<Place>)>,
    /// A host and a node that someone has taken as over, by `after` or `needs`.
    over: Vec<(usize, usize)>,
}

impl<'a> World<'a> {
    pub fn run(program: &'a Program, seed: u64) -> Steps {
        let bodies = program
            .bodies
            .iter()
            .map(|items| Rc::new(Fragment::new(items)))
            .collect();
        let mut world = Self {
            program,
            seed,
            schedule: Schedule::new(program.graph(), bodies, program.hosts, program.max_failures),
            gates: Gates::default(),
            active: Vec::new(),
            steps: vec![vec![Vec::new(); program.nodes.len()]; program.hosts],
            opened: Vec::new(),
            read: Vec::new(),
            passed: Vec::new(),
            over: Vec::new(),
        };
        for limit in LIMITS {
            world.gates.add(limit);
        }
        let mut rng = Rng::with_seed(seed);
        loop {
            world.dispatch();
            let awake: Vec<usize> = (0..world.active.len())
                .filter(|index| !world.active[*index].asleep)
                .collect();
            let Some(index) = rng.choice(awake) else {
                break;
            };
            world.move_on(index);
        }
        assert!(world.active.is_empty(), "seed {seed}: jobs wait for ever");
        let stuck = world
            .schedule
            .node_occupancies
            .iter()
            .any(|node_occupancy| {
                node_occupancy.outside > 0 || !node_occupancy.occupied.is_empty()
            });
        assert!(
            !stuck || world.schedule.is_halted(),
            "seed {seed}: hosts are stuck at a barrier"
        );
        world.steps
    }

    fn sleeper(&mut self, lane: LaneId) -> &mut Active {
        self.active
            .iter_mut()
            .find(|active| active.job.lane == lane && active.asleep)
            .unwrap()
    }

    fn dispatch(&mut self) {
        while let Some(event) = self.schedule.next_event() {
            match event {
                Event::Run(job) => self.start(job),
                Event::Wake(lane) => self.sleeper(lane).asleep = false,
                Event::Blocked { .. } | Event::Held { .. } | Event::Done { .. } => {}
            }
        }
        while let Some(lane) = self.gates.grant() {
            self.sleeper(lane).asleep = false;
        }
        let users = |gate: usize| {
            let holders = self
                .active
                .iter()
                .filter(|active| active.phase == Phase::Running && !active.asleep);
            holders
                .filter(|active| self.program.tasks[active.job.task].gates.contains(&gate))
                .count()
        };
        for (gate, limit) in LIMITS.into_iter().enumerate() {
            assert!(
                users(gate) <= limit,
                "seed {}: a limit is exceeded",
                self.seed
            );
        }
        for queued in self
            .active
            .iter()
            .filter(|active| active.phase == Phase::Running && active.asleep)
        {
            let wanted = &self.program.tasks[queued.job.task].gates;
            assert!(
                wanted.iter().any(|gate| users(*gate) == LIMITS[*gate]),
                "seed {}: a needless wait",
                self.seed
            );
        }
    }

    fn start(&mut self, job: Job) {
        if self.program.tasks[job.task].regroups && job.pace == Pace::Free {
            return self
                .schedule
                .finish(job.lane, StepResult::Regroup(Pace::Together));
        }
        let seed = self.seed;
        let at_barrier = self
            .active
            .iter()
            .filter(|other| other.job.pace != Pace::Free);
        for barrier in at_barrier
            .map(|other| &other.job.place)
            .filter(|place| place.node == job.place.node)
        {
            let left = self
                .hosts_of(&job)
                .iter()
                .any(|host| self.passed.contains(&(*host, barrier.clone())));
            assert!(
                !left,
                "seed {seed}: a host went on while another was at the same barrier"
            );
        }
        if job.pace == Pace::Once {
            assert!(
                !self.opened.contains(&job.place),
                "seed {seed}: a step for one host ran twice"
            );
        }
        if job.pace != Pace::Free {
            self.opened.push(job.place.clone());
        }
        for host in self.hosts_of(&job) {
            self.over.extend(
                self.program.before[job.place.node]
                    .iter()
                    .map(|earlier| (host, *earlier)),
            );
        }
        self.active.push(Active {
            job,
            phase: Phase::Needs,
            asleep: false,
            watch: None,
        });
    }

    fn hosts_of(&self, job: &Job) -> Vec<usize> {
        job.others
            .iter()
            .chain([&job.lane])
            .map(|lane| self.schedule.host(*lane))
            .collect()
    }

    fn move_on(&mut self, index: usize) {
        let active = &mut self.active[index];
        let lane = active.job.lane;
        let task = &self.program.tasks[active.job.task];
        match active.phase {
            Phase::Needs => {
                if let Some((node, hosts)) = &task.needs {
                    let watch = *active
                        .watch
                        .get_or_insert_with(|| self.schedule.watch(*node, hosts));
                    active.asleep = self.schedule.await_watch(lane, watch);
                    if active.asleep {
                        return;
                    }
                    if self.schedule.failed_on(watch).is_some() || self.schedule.is_halted() {
                        return self.finish(index, true);
                    }
                    self.over.extend(hosts.iter().map(|host| (*host, *node)));
                }
                active.phase = Phase::Reads;
            }
            Phase::Reads => {
                if let Some(peer) = task.reads {
                    active.asleep = self.schedule.await_peer(lane, peer);
                    if active.asleep {
                        return;
                    }
                    if !self.schedule.is_halted() {
                        self.read.push((peer, active.job.place.clone()));
                    }
                }
                active.phase = Phase::Gates;
            }
            Phase::Gates => {
                self.gates
                    .request(lane, self.schedule.progress(lane), task.gates.clone());
                active.phase = Phase::Running;
                active.asleep = true;
            }
            Phase::Running => {
                self.gates.release(&task.gates);
                self.finish(index, false);
            }
        }
    }

    /// A step that ends must not be one that anybody has counted on being over.
    fn finish(&mut self, index: usize, blocked: bool) {
        let job = self.active.swap_remove(index).job;
        let seed = self.seed;
        let place = &job.place;
        let graph = self.schedule.graph.clone();
        assert_eq!(place.node, self.program.tasks[job.task].node);
        let is_before = |later: &Place| {
            graph.precedes_anywhere(place.node, later.node)
                || place.node == later.node && **place < *later
        };
        let late = self
            .opened
            .iter()
            .any(|barrier| barrier.node == place.node && is_before(barrier));
        assert!(!late, "seed {seed}: a barrier opened early");
        for &lane in job.others.iter().chain([&job.lane]) {
            let host = self.schedule.host(lane);
            assert!(
                !self.over.contains(&(host, place.node)),
                "seed {seed}: an edge is violated"
            );
            let stale = self
                .read
                .iter()
                .any(|(peer, at)| *peer == host && is_before(at));
            assert!(!stale, "seed {seed}: a peer was read too soon");
            self.passed.push((host, place.clone()));
            self.steps[host][place.node].push(job.task);
            let step_result = if blocked {
                StepResult::Failed { fatal: false }
            } else {
                self.program.step_result(job.task, host)
            };
            self.schedule.finish(lane, step_result);
        }
    }
}
