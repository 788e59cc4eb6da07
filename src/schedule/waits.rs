//! Waits for other hosts in the middle of a step: `needs`, and reading a peer's variables.

use std::rc::Rc;

use super::batch::State;
use super::{Event, LaneId, Place, Schedule};

/// One node on a set of hosts. Any number of lanes may wait for it.
pub type WatchId = usize;

#[derive(Debug)]
struct Watch {
    unsettled: usize,
    failed_on: Option<usize>,
    lanes: Vec<LaneId>,
}

#[derive(Debug)]
pub(super) struct Waits {
    watches: Vec<Watch>,
    /// For each host, the watches that still count it, with their nodes.
    watched: Vec<Vec<(usize, WatchId)>>,
    /// For each host, the places that it is awaited at, with the lanes that wait.
    readers: Vec<Vec<(Rc<Place>, Vec<LaneId>)>>,
}

impl Waits {
    pub fn new(hosts: usize) -> Self {
        Self {
            watches: Vec::new(),
            watched: vec![Vec::new(); hosts],
            readers: vec![Vec::new(); hosts],
        }
    }
}

impl Schedule {
    /// Starts to follow `node` on `hosts`. Only a node that the graph puts earlier may be waited for.
    pub fn watch(&mut self, node: usize, hosts: &[usize]) -> WatchId {
        let id = self.waits.watches.len();
        let mut watch = Watch {
            unsettled: 0,
            failed_on: None,
            lanes: Vec::new(),
        };
        for &host in hosts {
            match self.state(host, node) {
                State::Done => {}
                State::Failed => watch.failed_on = watch.failed_on.or(Some(host)),
                State::Pending | State::Running => {
                    watch.unsettled += 1;
                    self.waits.watched[host].push((node, id));
                }
            }
        }
        self.waits.watches.push(watch);
        id
    }

    /// Whether the lane has to wait for an [`Event::Wake`]: until all the hosts are done, or one has failed.
    pub fn await_watch(&mut self, lane: LaneId, watch: WatchId) -> bool {
        let halted = self.is_halted();
        let watch = &mut self.waits.watches[watch];
        let waits = watch.unsettled > 0 && watch.failed_on.is_none() && !halted;
        if waits {
            watch.lanes.push(lane);
        }
        waits
    }

    /// A host on which the watched node failed or was blocked.
    pub fn failed_on(&self, watch: WatchId) -> Option<usize> {
        self.waits.watches[watch].failed_on
    }

    /// Whether `peer` has done all that it will ever do of what is ordered before `place`.
    pub fn has_reached(&self, peer: usize, place: &Place) -> bool {
        let is_settled =
            |node: usize| matches!(self.state(peer, node), State::Done | State::Failed);
        let is_there = |lane: &LaneId| {
            let lane = &self.lanes[*lane];
            lane.node == place.node && *self.step_occupancies[lane.occupancy].place >= *place
        };
        (is_settled(place.node) || self.hosts[peer].lanes.iter().any(is_there))
            && self.graph.links[place.node]
                .needed
                .iter()
                .copied()
                .all(is_settled)
    }

    /// Whether every step that is still to end, on any host, is certain to be ordered after `place`.
    pub fn is_past(&self, place: &Place) -> bool {
        let node_occupancy = &self.node_occupancies[place.node];
        self.graph.is_chain
            && node_occupancy.outside == 0
            && node_occupancy
                .occupied
                .first_key_value()
                .is_none_or(|(first, _)| **first > *place)
    }

    /// Whether the lane has to wait for an [`Event::Wake`]: until `peer` has reached the lane's step.
    pub fn await_peer(&mut self, lane: LaneId, peer: usize) -> bool {
        let place = &self.step_occupancies[self.lanes[lane].occupancy].place;
        if self.is_halted() || self.has_reached(peer, place) {
            return false;
        }
        let readers = &mut self.waits.readers[peer];
        match readers
            .iter_mut()
            .find(|(awaited, _)| Rc::ptr_eq(awaited, place))
        {
            Some((_, lanes)) => lanes.push(lane),
            None => readers.push((place.clone(), vec![lane])),
        }
        true
    }

    pub(super) fn wake_readers(&mut self, peer: usize) {
        let mut readers = std::mem::take(&mut self.waits.readers[peer]);
        readers.retain(|(place, lanes)| {
            let reached = self.has_reached(peer, place);
            if reached {
                self.notices.extend(lanes.iter().copied().map(Event::Wake));
            }
            !reached
        });
        self.waits.readers[peer] = readers;
    }

    pub(super) fn tell_watchers(&mut self, host: usize, node: usize, state: State) {
        let Waits {
            watches, watched, ..
        } = &mut self.waits;
        for (_, id) in watched[host].extract_if(.., |(watched, _)| *watched == node) {
            let watch = &mut watches[id];
            watch.unsettled -= 1;
            if state == State::Failed {
                watch.failed_on = watch.failed_on.or(Some(host));
            }
            if watch.unsettled == 0 || watch.failed_on.is_some() {
                self.notices.extend(watch.lanes.drain(..).map(Event::Wake));
            }
        }
    }

    pub(super) fn wake_all(&mut self) {
        let Waits {
            watches, readers, ..
        } = &mut self.waits;
        let watching = watches.iter_mut().flat_map(|watch| watch.lanes.drain(..));
        let reading = readers
            .iter_mut()
            .flat_map(|readers| readers.drain(..))
            .flat_map(|(_, lanes)| lanes);
        self.notices
            .extend(watching.chain(reading).map(Event::Wake));
    }
}
