//! How long to wait before the next try.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(3);

/// Delays that grow by half each time, with jitter so that a fleet does not retry in step.
#[derive(Default)]
pub struct Backoff {
    began: Option<Instant>,
    tries: u32,
}

impl Backoff {
    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    pub fn tries(&self) -> u32 {
        self.tries
    }

    /// Since the first delay.
    pub fn elapsed(&self) -> Duration {
        self.began.map(|began| began.elapsed()).unwrap_or_default()
    }

    /// Leaves out of `elapsed` a time that was spent on something else.
    pub fn excuse(&mut self, time: Duration) {
        self.began = self.began.map(|began| began + time);
    }

    /// Whether to give up. One slow attempt may use up all the time, so there are always a few.
    pub fn exhausted(&self, limit: Duration) -> bool {
        self.tries >= 2 && self.elapsed() >= limit
    }

    pub fn next_delay(&mut self) -> Duration {
        self.began.get_or_insert_with(Instant::now);
        let delay = FIRST
            .mul_f64(1.5_f64.powf(self.tries.min(20).into()))
            .min(LONGEST);
        self.tries += 1;
        delay.mul_f64(0.75 + fastrand::f64() / 2.0)
    }
}
