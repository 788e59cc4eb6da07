//! Steps that the hosts take together, and the failures that spread at them.

use super::{Job, LaneId, Pace, Schedule, StepResult};

/// The lanes that are taking a barrier step.
#[derive(Debug)]
pub(super) struct BarrierGroup {
    running: usize,
    ended: Vec<(LaneId, StepResult)>,
    /// At a [`Pace::Once`] step, the lanes to hand out with the first.
    others: Vec<LaneId>,
}

impl Schedule {
    /// Opens the first occupied step of `node`, if it is a barrier to which no more hosts can come.
    pub(super) fn try_barrier(&mut self, node: usize) {
        let node_occupancy = &self.node_occupancies[node];
        if node_occupancy.outside > 0 {
            return;
        }
        let Some((_, &id)) = node_occupancy.occupied.first_key_value() else {
            return;
        };
        let occupancy = &mut self.step_occupancies[id];
        if occupancy.parked.len() < occupancy.present {
            return;
        }
        let mut lanes = std::mem::take(&mut occupancy.parked);
        lanes.sort_unstable_by_key(|lane| self.lanes[*lane].host);
        let running = lanes.len();
        let others = if occupancy.step.pace == Pace::Once {
            lanes.split_off(1)
        } else {
            Vec::new()
        };
        if occupancy.step.pace == Pace::Gathering {
            occupancy.step.pace = Pace::Gathered;
        } else {
            occupancy.barrier_group = Some(BarrierGroup {
                running,
                ended: Vec::with_capacity(running),
                others,
            });
        }
        for lane in lanes {
            self.make_ready(lane);
        }
    }

    /// The job for a lane whose turn has come, unless its host has been stopped since.
    pub(super) fn take_job(&mut self, lane: LaneId) -> Option<Job> {
        let occupancy = &mut self.step_occupancies[self.lanes[lane].occupancy];
        let task = occupancy.step.task;
        let place = occupancy.place.clone();
        let (pace, mut others) = match &mut occupancy.barrier_group {
            Some(barrier_group) => (
                occupancy.step.pace,
                std::mem::take(&mut barrier_group.others),
            ),
            None if occupancy.step.pace == Pace::Gathered => (Pace::Gathered, Vec::new()),
            None => (Pace::Free, Vec::new()),
        };
        let lane_runs = !self.finish_if_stopped(lane);
        others.retain(|other| !self.finish_if_stopped(*other));
        let lane = if lane_runs {
            lane
        } else if others.is_empty() {
            return None;
        } else {
            others.remove(0)
        };
        Some(Job {
            task,
            place,
            pace,
            lane,
            others,
        })
    }

    /// Ends a lane's step without running it if its host has been stopped. Returns whether it did.
    fn finish_if_stopped(&mut self, lane: LaneId) -> bool {
        let Some(step_result) = self.result_without_running(lane) else {
            return false;
        };
        self.finish(lane, step_result);
        true
    }

    pub(super) fn finish_at_barrier(&mut self, lane: LaneId, step_result: StepResult) {
        let occupancy = &mut self.step_occupancies[self.lanes[lane].occupancy];
        let Some(barrier_group) = &mut occupancy.barrier_group else {
            return;
        };
        barrier_group.ended.push((lane, step_result));
        barrier_group.running -= 1;
        if barrier_group.running > 0 {
            return;
        }
        let mut ended = std::mem::take(&mut barrier_group.ended);
        occupancy.barrier_group = None;
        // The order in which the hosts ended must not decide the order of what they include.
        ended.sort_unstable_by_key(|(lane, _)| self.lanes[*lane].host);
        let fatal = ended.iter().any(|(_, step_result)| {
            matches!(
                step_result,
                StepResult::Failed { fatal: true } | StepResult::Unreachable { fatal: true }
            )
        });
        if fatal && !self.would_rescue(lane) {
            self.has_fatal_failure = true;
        }
        for (lane, step_result) in ended {
            let spreads = fatal
                && matches!(
                    step_result,
                    StepResult::Done | StepResult::Enter(_) | StepResult::Leave
                );
            self.apply(
                lane,
                if spreads {
                    StepResult::Failed { fatal }
                } else {
                    step_result
                },
            );
        }
        if self.failed > self.max_failures {
            self.has_fatal_failure = true;
            self.halt();
        }
    }
}
