//! Where the time went: the critical path, and the waits on each limit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Status, TaskInfo, Wait};

/// Shorter work is not kept, so that half a million instant tasks cost no memory.
const SHORTEST_RECORDED: Duration = Duration::from_millis(1);
/// A host that starts a task this soon after its last one was held up by nothing else.
const AT_ONCE: Duration = Duration::from_millis(50);

/// One task on one host.
pub(super) struct Step {
    pub host: Arc<str>,
    pub task: Rc<TaskInfo>,
    pub status: Status,
    pub start: Duration,
    pub end: Duration,
    pub pauses: Vec<Pause>,
}

pub(super) struct Pause {
    pub wait: Wait,
    pub start: Duration,
    pub end: Duration,
}

impl Step {
    pub fn took(&self) -> Duration {
        self.end - self.start
    }

    /// The part of it spent waiting on limits.
    pub fn queued(&self) -> Duration {
        self.pauses
            .iter()
            .filter(|pause| !pause.wait.limit.is_empty())
            .map(|pause| pause.end - pause.start)
            .sum()
    }
}

#[derive(Default)]
pub(super) struct Timing {
    /// In the order in which they ended.
    pub steps: Vec<Step>,
    /// Waits between tasks. Kept only for a timeline.
    pub holds: Option<Vec<(Arc<str>, Pause)>>,
    /// Summed over hosts, by limit.
    pub waits: BTreeMap<&'static str, Duration>,
}

impl Timing {
    pub fn add_step(&mut self, step: Step) {
        for pause in &step.pauses {
            self.count(pause);
        }
        if step.took() >= SHORTEST_RECORDED {
            self.steps.push(step);
        }
    }

    pub fn add_hold(&mut self, host: &Arc<str>, pause: Pause) {
        self.count(&pause);
        if let Some(holds) = self.holds.as_mut()
            && pause.end - pause.start >= SHORTEST_RECORDED
        {
            holds.push((host.clone(), pause));
        }
    }

    fn count(&mut self, pause: &Pause) {
        if !pause.wait.limit.is_empty() {
            *self.waits.entry(pause.wait.limit).or_default() += pause.end - pause.start;
        }
    }

    /// Indices into `steps`, first to last. From the step that ended last, it goes back each time to the
    /// one whose end let it start: the host's own if that had just ended, else the latest on any host.
    pub fn critical_path(&self) -> Vec<usize> {
        let mut path = Vec::new();
        let mut next = self.steps.len().checked_sub(1);
        while let Some((index, step)) = next.and_then(|index| Some((index, self.steps.get(index)?)))
        {
            path.push(index);
            let earlier = self
                .steps
                .partition_point(|other| other.end <= step.start)
                .min(index);
            let just_ended = self.steps[..earlier].iter().enumerate().rev();
            let own = just_ended
                .take_while(|(_, other)| step.start - other.end <= AT_ONCE)
                .find(|(_, other)| other.host == step.host);
            next = own.map(|(index, _)| index).or(earlier.checked_sub(1));
        }
        path.reverse();
        path
    }

    /// The `most` longest steps of the critical path, in the order in which they ran.
    pub fn longest_critical(&self, most: usize) -> Vec<&Step> {
        let mut steps: Vec<&Step> = self
            .critical_path()
            .into_iter()
            .map(|index| &self.steps[index])
            .collect();
        steps.sort_by_key(|step| std::cmp::Reverse(step.took()));
        steps.truncate(most);
        steps.sort_by_key(|step| step.start);
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(steps: &[(&str, u64, u64)]) -> Vec<usize> {
        let mut timing = Timing::default();
        for &(host, start, end) in steps {
            let start = Duration::from_millis(start);
            let end = Duration::from_millis(end);
            let host = host.into();
            let task = Rc::default();
            timing.add_step(Step {
                host,
                task,
                status: Status::Ok,
                start,
                end,
                pauses: Vec::new(),
            });
        }
        timing.critical_path()
    }

    #[test]
    fn a_barrier_leads_back_to_the_slowest_host() {
        assert_eq!(
            path(&[
                ("a", 0, 100),
                ("b", 0, 900),
                ("b", 900, 950),
                ("a", 900, 2000)
            ]),
            [1, 3]
        );
    }

    #[test]
    fn a_host_that_runs_ahead_leads_back_to_itself() {
        assert_eq!(
            path(&[("a", 0, 500), ("b", 0, 501), ("a", 502, 900)]),
            [0, 2]
        );
    }
}
