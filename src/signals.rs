//! The signals that would end the process. They are caught, so that reports are written and temporary files removed.

use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const ALWAYS_CAUGHT: [Signal; 2] = [Signal::INT, Signal::TERM];
/// These stay ignored if the process was started so, as `nohup` starts it for SIGHUP.
const CAUGHT_UNLESS_IGNORED: [Signal; 10] = [
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::VTALARM,
    Signal::PROF,
    Signal::XCPU,
    Signal::XFSZ,
    Signal::ABORT,
];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From here on, none of these signals ends the process by itself. Call it inside the runtime.
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_signals();
        let mut signals = ALWAYS_CAUGHT.to_vec();
        for signal in CAUGHT_UNLESS_IGNORED {
            if ignored & (1 << (signal.as_raw() - 1)) == 0 {
                signals.push(signal);
            }
        }
        let mut listeners = Vec::new();
        for signal in signals {
            listeners.push((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        }
        Ok(Self(listeners))
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            for (signal, listener) in &mut self.0 {
                if listener.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// A bit for each ignored signal, the lowest for signal 1. Asking `sigaction` would take unsafe code, so this reads
/// Linux's status file. Where there is none, SIGHUP counts as ignored, which leaves it as it was inherited.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(1)
}
