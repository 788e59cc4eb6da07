//! Counted limits, such as `forks` and `throttle`. A lane gets all that it asks for at once, or nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::LaneId;

pub type GateId = usize;

/// A heap serves the request of the lane that is furthest along first, and then the oldest request.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    progress: u64,
    number: Reverse<u64>,
    lane: LaneId,
    gates: Vec<GateId>,
}

#[derive(Debug)]
struct Gate {
    room: usize,
    /// Requests that found this gate full. Each waits at one gate only, so a release looks at few.
    queue: BinaryHeap<Request>,
}

#[derive(Debug, Default)]
pub struct Gates {
    gates: Vec<Gate>,
    /// Requests that no gate is known to hold back, with the gate that each last waited at.
    candidates: BinaryHeap<(Request, Option<GateId>)>,
    requests: u64,
}

impl Gates {
    /// Makes a gate that lets `limit` lanes through at a time, and at least one.
    pub fn add(&mut self, limit: usize) -> GateId {
        self.gates.push(Gate {
            room: limit.max(1),
            queue: BinaryHeap::new(),
        });
        self.gates.len() - 1
    }

    /// The first of `gates` that has no room now.
    pub fn first_full(&self, gates: &[GateId]) -> Option<GateId> {
        gates
            .iter()
            .copied()
            .find(|gate| self.gates[*gate].room == 0)
    }

    /// Queues a request for distinct gates. The lane must hold none.
    pub fn request(&mut self, lane: LaneId, progress: u64, gates: Vec<GateId>) {
        self.requests += 1;
        self.candidates.push((
            Request {
                progress,
                number: Reverse(self.requests),
                lane,
                gates,
            },
            None,
        ));
    }

    pub fn release(&mut self, gates: &[GateId]) {
        for &gate in gates {
            self.gates[gate].room += 1;
            self.call_next(gate);
        }
    }

    /// The next lane that now holds what it asked for.
    ///
    /// Granting is apart from releasing, so that a host's next step can ask before a slower host is let in.
    pub fn grant(&mut self) -> Option<LaneId> {
        while let Some((request, waited_at)) = self.candidates.pop() {
            let Some(full) = self.first_full(&request.gates) else {
                for gate in &request.gates {
                    self.gates[*gate].room -= 1;
                }
                return Some(request.lane);
            };
            self.gates[full].queue.push(request);
            // The request was woken because its old gate had room. It cannot use that room, so the next in that queue may.
            if let Some(gate) = waited_at.filter(|gate| self.gates[*gate].room > 0) {
                self.call_next(gate);
            }
        }
        None
    }

    /// Drops every request, and gives the lanes that made them.
    pub fn cancel(&mut self) -> Vec<LaneId> {
        let queued = self.gates.iter_mut().flat_map(|gate| gate.queue.drain());
        queued
            .chain(self.candidates.drain().map(|(request, _)| request))
            .map(|request| request.lane)
            .collect()
    }

    fn call_next(&mut self, gate: GateId) {
        if let Some(request) = self.gates[gate].queue.pop() {
            self.candidates.push((request, Some(gate)));
        }
    }
}
