//! Steps that the hosts take together, and the failures that spread at them.

use super::{Job, LaneId, Pace, Schedule, StepResult};

/// The lanes that are taking a barrier step.
#[derive(Debug)]
pub(super) struct Cohort {
    running: usize,
    ended: Vec<(LaneId, StepResult)>,
    /// At a [`Pace::Once`] step, the lanes to hand out with the first.
    others: Vec<LaneId>,
}

impl Schedule {
    /// Opens the first occupied step of `node`, if it is a barrier to which no more hosts can come.
    pub(super) fn try_barrier(&mut self, node: usize) {
        let front = &self.fronts[node];
        if front.outside > 0 {
            return;
        }
        let Some((_, &id)) = front.occupied.first_key_value() else {
            return;
        };
        let station = &mut self.stations[id];
        if station.parked.len() < station.present {
            return;
        }
        let mut lanes = std::mem::take(&mut station.parked);
        lanes.sort_unstable_by_key(|lane| self.lanes[*lane].host);
        let running = lanes.len();
        let others = if station.step.pace == Pace::Once {
            lanes.split_off(1)
        } else {
            Vec::new()
        };
        station.cohort = Some(Cohort {
            running,
            ended: Vec::with_capacity(running),
            others,
        });
        for lane in lanes {
            self.make_ready(lane);
        }
    }

    /// The job for a lane whose turn has come, unless its host has been stopped since.
    pub(super) fn hand_out(&mut self, lane: LaneId) -> Option<Job> {
        let station = &mut self.stations[self.lanes[lane].station];
        let task = station.step.task;
        let place = station.place.clone();
        let (pace, mut others) = match &mut station.cohort {
            Some(cohort) => (station.step.pace, std::mem::take(&mut cohort.others)),
            None => (Pace::Free, Vec::new()),
        };
        let lane_runs = !self.finish_if_overruled(lane);
        others.retain(|other| !self.finish_if_overruled(*other));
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
    fn finish_if_overruled(&mut self, lane: LaneId) -> bool {
        let Some(step_result) = self.overrule(lane) else {
            return false;
        };
        self.finish(lane, step_result);
        true
    }

    pub(super) fn finish_in_cohort(&mut self, lane: LaneId, step_result: StepResult) {
        let station = &mut self.stations[self.lanes[lane].station];
        let Some(cohort) = &mut station.cohort else {
            return;
        };
        cohort.ended.push((lane, step_result));
        cohort.running -= 1;
        if cohort.running > 0 {
            return;
        }
        let mut ended = std::mem::take(&mut cohort.ended);
        station.cohort = None;
        // The order in which the hosts ended must not decide the order of what they include.
        ended.sort_unstable_by_key(|(lane, _)| self.lanes[*lane].host);
        let fatal = ended.iter().any(|(_, step_result)| {
            matches!(
                step_result,
                StepResult::Failed { fatal: true } | StepResult::Unreachable { fatal: true }
            )
        });
        if fatal && !self.would_rescue(lane) {
            self.doomed = true;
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
        if self.failed > self.tolerance {
            self.doomed = true;
            self.halt();
        }
    }
}
