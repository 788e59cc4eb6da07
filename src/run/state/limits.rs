//! `forks`, `throttle` and `host_limit`.

use std::collections::HashMap;
use std::rc::Rc;

use super::reporter::TaskReporter;
use crate::schedule::{GateId, Gates, LaneId};

/// How many PVE tasks a plan works on at once. Each one under way takes memory, and more would only queue for the API.
const FORECASTS_AT_ONCE: usize = 256;

pub struct Limits {
    gates: Gates,
    forks: GateId,
    forecasts: GateId,
    /// By step.
    throttles: HashMap<usize, GateId>,
    hosts: HashMap<String, GateId>,
    /// Requests since the last round of grants. Those that it leaves waiting are reported.
    new_requests: HashMap<LaneId, (Rc<TaskReporter>, Vec<GateId>)>,
}

impl Limits {
    pub fn new(forks: usize) -> Self {
        let mut gates = Gates::default();
        let forks = gates.add(forks);
        let forecasts = gates.add(FORECASTS_AT_ONCE);
        Self {
            gates,
            forks,
            forecasts,
            throttles: HashMap::new(),
            hosts: HashMap::new(),
            new_requests: HashMap::new(),
        }
    }

    pub fn forks_gate(&self) -> GateId {
        self.forks
    }

    pub fn forecasts_gate(&self) -> GateId {
        self.forecasts
    }

    /// The gate of a step's `throttle`. The first host to reach the step sets its size.
    pub fn throttle_gate(&mut self, step: usize, limit: usize) -> GateId {
        *self
            .throttles
            .entry(step)
            .or_insert_with(|| self.gates.add(limit))
    }

    pub fn host_gate(&self, machine: &str) -> Option<GateId> {
        self.hosts.get(machine).copied()
    }

    pub fn add_host_gate(&mut self, machine: &str, limit: usize) -> GateId {
        let gate = self.gates.add(limit);
        self.hosts.insert(machine.to_owned(), gate);
        gate
    }

    /// Queues a lane for all of its gates at once.
    pub fn request(
        &mut self,
        lane: LaneId,
        priority: u64,
        reporter: &Rc<TaskReporter>,
        wanted: &HeldGates,
    ) {
        self.gates.request(lane, priority, wanted.gates.clone());
        self.new_requests
            .insert(lane, (reporter.clone(), wanted.gates.clone()));
    }

    pub fn release(&mut self, held: &HeldGates) {
        self.gates.release(&held.gates);
    }

    /// Drops every request, and returns the lanes that were waiting.
    pub fn cancel(&mut self) -> Vec<LaneId> {
        self.new_requests.clear();
        self.gates.cancel()
    }

    /// Returns the lanes that now hold their gates, and reports what the other new requests wait for.
    pub fn grant(&mut self) -> Vec<LaneId> {
        let mut granted = Vec::new();
        while let Some(lane) = self.gates.grant() {
            self.new_requests.remove(&lane);
            granted.push(lane);
        }
        for (reporter, gates) in std::mem::take(&mut self.new_requests).into_values() {
            // A request lists the host's gate last.
            let (limit, what) = match self.gates.first_full(&gates) {
                Some(gate) if gate == self.forks => ("forks", "a free fork"),
                Some(gate) if gate == self.forecasts => ("", "other hosts to be planned"),
                gate if gate.as_ref() == gates.last() => {
                    ("host_limit", "other tasks on the same host")
                }
                _ => ("throttle", "other hosts to end this task"),
            };
            reporter.wait(limit, what.to_owned());
        }
        granted
    }
}

/// The gates that a lane holds.
#[derive(Default)]
pub struct HeldGates {
    pub gates: Vec<GateId>,
    /// Under `throttle` or the linear strategy, the gates are kept through delays, as in Ansible. Otherwise a host
    /// gives them back while it waits.
    pub kept: bool,
}
