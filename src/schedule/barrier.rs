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
        let Some((_, &id)) = front
            .occupied
            .first_key_value()
            .filter(|_| front.outside == 0)
        else {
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
        lanes.into_iter().for_each(|lane| self.make_ready(lane));
    }

    /// The job for a lane whose turn has come, unless its host has been stopped since.
    pub(super) fn hand_out(&mut self, lane: LaneId) -> Option<Job> {
        let station = &mut self.stations[self.lanes[lane].station];
        let (task, place) = (station.step.task, station.place.clone());
        let (pace, mut others) = match &mut station.cohort {
            Some(cohort) => (station.step.pace, std::mem::take(&mut cohort.others)),
            None => (Pace::Free, Vec::new()),
        };
        let mut stays = |lane: LaneId| {
            self.overrule(lane)
                .map(|step_result| self.finish(lane, step_result))
                .is_none()
        };
        let first = stays(lane).then_some(lane);
        others.retain(|lane| stays(*lane));
        let lane = first.or_else(|| (!others.is_empty()).then(|| others.remove(0)))?;
        Some(Job {
            task,
            place,
            pace,
            lane,
            others,
        })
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
