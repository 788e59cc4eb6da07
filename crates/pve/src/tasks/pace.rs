//! When to ask about a task next. Pure, so that its promises are tested without a clock.

use std::time::Duration;

const FIRST_POLL: Duration = Duration::from_millis(20);
const SHORTEST_GAP: Duration = Duration::from_millis(50);
/// For a task whose kind has usually ended by now.
const SHORTEST_OVERDUE_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// The gap while a task is younger than its kind usually gets, in case this one is quicker.
const EARLY_GAP: Duration = Duration::from_millis(500);
/// A gap is this fraction of the task's age, which bounds how late its end is noticed.
const SHARE_OF_AGE: u32 = 14;
/// A task that is only just overdue will probably end soon, so its gap is at most this fraction of the delay.
const SHARE_OF_DELAY: u32 = 4;

/// The age at which to poll a task that was last polled at age `polled` (zero for never).
pub(super) fn next_poll(polled: Duration, usual: Option<Duration>, failures: u32) -> Duration {
    let delay = usual
        .and_then(|usual| polled.checked_sub(usual))
        .unwrap_or(Duration::MAX);
    let gap = (polled / SHARE_OF_AGE).min(delay / SHARE_OF_DELAY);
    let shortest = if usual.is_some() && failures == 0 {
        SHORTEST_OVERDUE_GAP
    } else {
        SHORTEST_GAP * 2u32.pow(failures.min(7))
    };
    let gap = gap.max(shortest).min(LONGEST_GAP);
    match usual {
        Some(usual) if polled < usual => usual
            .min(polled + gap.max(EARLY_GAP))
            .max(polled + FIRST_POLL),
        _ if polled.is_zero() => FIRST_POLL,
        _ => polled + gap,
    }
}

/// How long such tasks usually take, now that one was seen to have ended at `age`. It follows the quickest,
/// since polling early costs a request and polling late costs time.
pub(super) fn learn(usual: Option<Duration>, age: Duration, seen_running_late: bool) -> Duration {
    match usual {
        None => age,
        Some(usual) if seen_running_late => age.min(usual.mul_f32(1.25)),
        // It had ended by the usual time, perhaps long before: try a little sooner.
        Some(usual) => age.min(usual.mul_f32(0.95)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The polls made, when the end was noticed, and what was learnt.
    fn watch(length: Duration, usual: Option<Duration>) -> (u32, Duration, Duration) {
        let (mut polls, mut age, mut late) = (0, Duration::ZERO, false);
        while age < length {
            late |= usual.is_some_and(|usual| age >= usual);
            age = next_poll(age, usual, 0);
            polls += 1;
        }
        (polls, age, learn(usual, age, late))
    }

    #[test]
    fn an_end_is_noticed_within_a_tenth_of_the_tasks_length() {
        for length in [1, 30, 200, 1000, 9000, 360_000].map(Duration::from_millis) {
            let (_, noticed, _) = watch(length, None);
            assert!(
                noticed - length <= (length / 10).max(SHORTEST_GAP),
                "{length:?} noticed at {noticed:?}"
            );
        }
    }

    #[test]
    fn a_run_of_like_tasks_costs_under_two_polls_each() {
        let (mut usual, mut total) = (None, 0);
        for _ in 0..50 {
            let (polls, _, learnt) = watch(Duration::from_millis(300), usual);
            (usual, total) = (Some(learnt), total + polls);
        }
        assert!(total < 100, "{total}");
    }

    #[test]
    fn a_task_that_is_a_little_late_is_noticed_within_a_hundredth_of_its_length() {
        let length = Duration::from_millis(61_000);
        let (polls, noticed, _) = watch(length, Some(Duration::from_secs(60)));
        assert!(
            noticed - length <= length / 100 && polls < 70,
            "{polls} polls, {noticed:?}"
        );
    }

    #[test]
    fn a_quick_task_after_slow_ones_is_not_left_waiting() {
        let (_, noticed, learnt) = watch(Duration::from_millis(400), Some(Duration::from_secs(60)));
        assert_eq!((noticed, learnt), (EARLY_GAP, EARLY_GAP));
    }
}
