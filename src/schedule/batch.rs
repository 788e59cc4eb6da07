//! The hosts of one batch on their way through a play.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::rc::Rc;

use super::barrier::BarrierGroup;
use super::cursor::{Cursor, Entry, Stop};
use super::waits::Waits;
use super::{Event, Fragment, Graph, HostState, LaneId, Pace, Part, Place, Step, StepResult};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Pending,
    Running,
    Done,
    /// Failed, or blocked by a failure.
    Failed,
}

#[derive(Debug, Default)]
pub(super) struct Host {
    pub lanes: Vec<LaneId>,
    settled: usize,
    failed: bool,
    ended: bool,
    unreachable: bool,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub host: usize,
    pub node: usize,
    pub cursor: Cursor,
    pub occupancy: usize,
    steps: u32,
}

/// A step at one place, and the lanes that are there.
#[derive(Debug)]
pub(super) struct StepOccupancy {
    pub place: Rc<Place>,
    pub step: Step,
    pub present: usize,
    pub parked: Vec<LaneId>,
    pub barrier_group: Option<BarrierGroup>,
    parts: usize,
    /// For each key, the instances made for it, with their numbers among this step's parts.
    variants: HashMap<Rc<str>, Vec<(usize, usize)>>,
}

#[derive(Debug)]
struct Instance {
    prefix: Vec<usize>,
    step_occupancies: Vec<Option<usize>>,
}

/// Which steps of one node have hosts at them.
#[derive(Debug)]
pub(super) struct NodeOccupancy {
    /// The number of hosts that may still enter the node.
    pub outside: usize,
    pub occupied: BTreeMap<Rc<Place>, usize>,
}

/// A lane whose step can start. The heap hands out the lane that is furthest along first, then goes by host order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReadyLane {
    progress: u64,
    host: Reverse<usize>,
    lane: LaneId,
}

#[derive(Debug)]
pub struct Schedule {
    pub(super) graph: Rc<Graph>,
    bodies: Vec<Rc<Fragment>>,
    pub(super) hosts: Vec<Host>,
    /// One byte for each host and node.
    states: Vec<State>,
    pub(super) lanes: Vec<Lane>,
    free_lanes: Vec<LaneId>,
    instances: Vec<Instance>,
    pub(super) step_occupancies: Vec<StepOccupancy>,
    pub(super) node_occupancies: Vec<NodeOccupancy>,
    ready: BinaryHeap<ReadyLane>,
    /// Nodes that a host may be able to start.
    unlocked: Vec<(usize, usize)>,
    pub(super) notices: VecDeque<Event>,
    pub(super) waits: Waits,
    /// How many hosts may fail before the batch stops.
    pub(super) max_failures: usize,
    pub(super) failed: usize,
    departures: usize,
    /// A fatal failure: only always sections and forced nodes still run.
    pub(super) has_fatal_failure: bool,
    halted: bool,
}

impl Schedule {
    /// `bodies` has the inside of each node of `graph`. Hosts are numbered from 0.
    pub fn new(
        graph: Rc<Graph>,
        bodies: Vec<Rc<Fragment>>,
        hosts: usize,
        max_failures: usize,
    ) -> Self {
        let nodes = graph.len();
        let roots: Vec<usize> = (0..nodes)
            .filter(|node| graph.links[*node].before.is_empty())
            .collect();
        let instance = |body: &Rc<Fragment>| Instance {
            prefix: Vec::new(),
            step_occupancies: vec![None; body.0.len()],
        };
        Self {
            instances: bodies.iter().map(instance).collect(),
            graph,
            bodies,
            hosts: (0..hosts).map(|_| Host::default()).collect(),
            states: vec![State::Pending; hosts * nodes],
            lanes: Vec::new(),
            free_lanes: Vec::new(),
            step_occupancies: Vec::new(),
            node_occupancies: (0..nodes)
                .map(|_| NodeOccupancy {
                    outside: hosts,
                    occupied: BTreeMap::new(),
                })
                .collect(),
            ready: BinaryHeap::new(),
            unlocked: (0..hosts)
                .flat_map(|host| roots.iter().map(move |node| (host, *node)))
                .collect(),
            notices: VecDeque::new(),
            waits: Waits::new(hosts),
            max_failures,
            failed: 0,
            departures: 0,
            has_fatal_failure: false,
            halted: false,
        }
    }

    /// The next thing to do. The batch is over when there is none and no job is running.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            self.start_unlocked();
            if let Some(notice) = self.notices.pop_front() {
                return Some(notice);
            }
            let lane = self.ready.pop()?.lane;
            if self.halted {
                return None;
            }
            if let Some(job) = self.take_job(lane) {
                return Some(Event::Run(job));
            }
        }
    }

    pub fn finish(&mut self, lane: LaneId, step_result: StepResult) {
        if self.step_occupancies[self.lanes[lane].occupancy]
            .barrier_group
            .is_some()
        {
            self.finish_at_barrier(lane, step_result);
        } else {
            self.apply(lane, step_result);
        }
    }

    /// Hands out no more jobs, and wakes every lane that waits.
    pub fn halt(&mut self) {
        self.halted = true;
        self.wake_all();
    }

    /// For `meta: clear_host_errors`. A host whose failure has ended its play already stays out of it.
    pub fn clear_failures(&mut self) {
        for lane in &mut self.lanes {
            lane.cursor.clear_failure();
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halted
    }

    /// Whether a fatal failure, or too many failures, stopped the batch.
    pub fn has_fatal_failure(&self) -> bool {
        self.has_fatal_failure
    }

    pub fn host(&self, lane: LaneId) -> usize {
        self.lanes[lane].host
    }

    /// The tag of the innermost part that the lane is in.
    pub fn tag(&self, lane: LaneId) -> Option<usize> {
        self.lanes[lane].cursor.tag()
    }

    /// Higher for a lane that is further along.
    pub fn progress(&self, lane: LaneId) -> u64 {
        let lane = &self.lanes[lane];
        u64::from(self.graph.links[lane.node].rank) << 32 | u64::from(lane.steps)
    }

    pub fn would_rescue(&self, lane: LaneId) -> bool {
        !self.has_fatal_failure && !self.halted && self.lanes[lane].cursor.would_rescue()
    }

    pub fn host_state(&self, host: usize) -> HostState {
        match &self.hosts[host] {
            Host {
                unreachable: true, ..
            } => HostState::Unreachable,
            Host { failed: true, .. } => HostState::Failed,
            Host { ended: true, .. } => HostState::Ended,
            _ => HostState::Active,
        }
    }

    /// Changes whenever a host fails, ends or becomes unreachable.
    pub fn departures(&self) -> usize {
        self.departures
    }

    pub(super) fn state(&self, host: usize, node: usize) -> State {
        self.states[host * self.graph.len() + node]
    }

    fn set_state(&mut self, host: usize, node: usize, state: State) {
        self.states[host * self.graph.len() + node] = state;
    }

    /// What becomes of a lane whose step is not to run at all.
    pub(super) fn result_without_running(&self, lane: LaneId) -> Option<StepResult> {
        let Lane {
            host, node, cursor, ..
        } = &self.lanes[lane];
        match &self.hosts[*host] {
            Host {
                unreachable: true, ..
            } => Some(StepResult::Unreachable { fatal: false }),
            Host { ended: true, .. } => Some(StepResult::End),
            _ if self.has_fatal_failure
                && !cursor.is_in_always()
                && !self.graph.node(*node).forced =>
            {
                Some(StepResult::Failed { fatal: false })
            }
            _ => None,
        }
    }

    pub(super) fn make_ready(&mut self, lane: LaneId) {
        self.ready.push(ReadyLane {
            progress: self.progress(lane),
            host: Reverse(self.host(lane)),
            lane,
        });
    }

    fn start_unlocked(&mut self) {
        while let Some((host, node)) = self.unlocked.pop() {
            let before = &self.graph.links[node].before;
            let is_open = |earlier: &usize| {
                matches!(self.state(host, *earlier), State::Pending | State::Running)
            };
            if self.state(host, node) != State::Pending || before.iter().any(is_open) {
                continue;
            }
            let by = before
                .iter()
                .copied()
                .find(|earlier| self.state(host, *earlier) == State::Failed);
            let Host {
                unreachable, ended, ..
            } = self.hosts[host];
            self.node_occupancies[node].outside -= 1;
            if unreachable
                || (by.is_some() || self.has_fatal_failure) && !self.graph.node(node).forced
            {
                if let Some(by) = by
                    && self.graph.node(node).after.is_some()
                {
                    self.notices.push_back(Event::Blocked { host, node, by });
                }
                self.settle(host, node, State::Failed);
            } else if ended {
                self.settle(host, node, State::Done);
            } else {
                self.open_lane(host, node);
            }
            self.moved(host, node);
        }
    }

    fn open_lane(&mut self, host: usize, node: usize) {
        let cursor = Cursor::new(Entry {
            instance: node,
            fragment: self.bodies[node].clone(),
            tag: None,
            is_scope: false,
        });
        let opened = Lane {
            host,
            node,
            cursor,
            occupancy: 0,
            steps: 0,
        };
        let lane = self.free_lanes.pop().unwrap_or(self.lanes.len());
        match self.lanes.get_mut(lane) {
            Some(slot) => *slot = opened,
            None => self.lanes.push(opened),
        }
        self.hosts[host].lanes.push(lane);
        self.set_state(host, node, State::Running);
        self.advance(lane, false);
    }

    pub(super) fn apply(&mut self, lane: LaneId, step_result: StepResult) {
        let Lane {
            host,
            node,
            occupancy,
            ..
        } = self.lanes[lane];
        if !matches!(step_result, StepResult::Regroup(_)) {
            self.leave(node, occupancy);
        }
        match step_result {
            StepResult::Regroup(pace) => {
                self.step_occupancies[occupancy].step.pace = pace;
                self.park(lane);
            }
            StepResult::Done => self.advance(lane, false),
            StepResult::Failed { .. } => self.advance(lane, true),
            StepResult::Enter(parts) => {
                let entries = self.instantiate(occupancy, parts);
                self.lanes[lane].cursor.enter(entries);
                self.advance(lane, false);
            }
            StepResult::Leave => {
                self.lanes[lane].cursor.leave_scope();
                self.advance(lane, false);
            }
            StepResult::Unreachable { .. } => {
                self.hosts[host].unreachable = true;
                self.departures += 1;
                self.close_lane(lane, State::Failed);
            }
            StepResult::End => {
                self.hosts[host].ended = true;
                self.departures += 1;
                self.close_lane(lane, State::Done);
            }
        }
        self.moved(host, node);
    }

    /// Parts keep each host's own order, and are shared with other hosts wherever that allows.
    fn instantiate(&mut self, occupancy: usize, parts: Vec<Part>) -> VecDeque<Entry> {
        let occupancy = &mut self.step_occupancies[occupancy];
        let mut least = 0;
        let mut entries = VecDeque::with_capacity(parts.len());
        for Part {
            key,
            fragment,
            tag,
            is_scope,
        } in parts
        {
            let variants = occupancy.variants.entry(key).or_default();
            let index = variants.partition_point(|(number, _)| *number < least);
            if index == variants.len() {
                variants.push((occupancy.parts, self.instances.len()));
                let prefix = [&occupancy.place.path[..], &[occupancy.parts]].concat();
                self.instances.push(Instance {
                    prefix,
                    step_occupancies: vec![None; fragment.0.len()],
                });
                occupancy.parts += 1;
            }
            let (number, instance) = variants[index];
            least = number + 1;
            entries.push_back(Entry {
                instance,
                fragment,
                tag,
                is_scope,
            });
        }
        entries
    }

    fn advance(&mut self, lane: LaneId, failed: bool) {
        let node = self.lanes[lane].node;
        let (instance, index, step) = match self.lanes[lane].cursor.advance(failed) {
            Stop::At {
                instance,
                index,
                step,
            } => (&mut self.instances[instance], index, step),
            Stop::End { failed } => {
                return self.close_lane(lane, if failed { State::Failed } else { State::Done });
            }
        };
        let id = *instance.step_occupancies[index].get_or_insert(self.step_occupancies.len());
        if id == self.step_occupancies.len() {
            let path = [&instance.prefix[..], &[index]].concat().into();
            let place = Rc::new(Place {
                rank: self.graph.links[node].rank,
                node,
                path,
            });
            let parked = Vec::new();
            let variants = HashMap::new();
            self.step_occupancies.push(StepOccupancy {
                place,
                step,
                present: 0,
                parked,
                barrier_group: None,
                parts: 0,
                variants,
            });
        }
        self.lanes[lane].occupancy = id;
        self.lanes[lane].steps = self.lanes[lane].steps.saturating_add(1);
        let occupancy = &mut self.step_occupancies[id];
        occupancy.present += 1;
        if occupancy.present == 1 {
            self.node_occupancies[node]
                .occupied
                .insert(occupancy.place.clone(), id);
        }
        match occupancy.step.pace {
            Pace::Free | Pace::Gathered => self.make_ready(lane),
            Pace::Together | Pace::Once | Pace::Gathering => self.park(lane),
        }
    }

    fn park(&mut self, lane: LaneId) {
        let Lane {
            host, occupancy, ..
        } = self.lanes[lane];
        self.step_occupancies[occupancy].parked.push(lane);
        self.notices.push_back(Event::Held {
            host,
            task: self.step_occupancies[occupancy].step.task,
        });
    }

    fn leave(&mut self, node: usize, occupancy: usize) {
        let occupancy = &mut self.step_occupancies[occupancy];
        occupancy.present -= 1;
        if occupancy.present == 0 {
            self.node_occupancies[node]
                .occupied
                .remove(&occupancy.place);
        }
    }

    fn close_lane(&mut self, lane: LaneId, mut state: State) {
        let Lane { host, node, .. } = self.lanes[lane];
        self.hosts[host].lanes.retain(|other| *other != lane);
        self.free_lanes.push(lane);
        // A forced node runs after a failure, but does not mend it.
        if self.graph.node(node).forced && (self.hosts[host].failed || self.has_fatal_failure) {
            state = State::Failed;
        }
        self.settle(host, node, state);
    }

    fn settle(&mut self, host: usize, node: usize, state: State) {
        self.set_state(host, node, state);
        if state == State::Failed && self.host_state(host) == HostState::Active {
            self.hosts[host].failed = true;
            self.failed += 1;
            self.departures += 1;
        }
        self.unlocked
            .extend(self.graph.links[node].next.iter().map(|next| (host, *next)));
        self.tell_watchers(host, node, state);
        self.hosts[host].settled += 1;
        if self.hosts[host].settled == self.graph.len() {
            self.notices.push_back(Event::Done { host });
        }
    }

    fn moved(&mut self, host: usize, node: usize) {
        self.wake_readers(host);
        self.try_barrier(node);
    }
}
