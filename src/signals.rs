//! The signals that would end the process. They are caught, so that reports are written and temporary files removed.

use std::io;
use std::task::Poll;
use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const ALWAYS_CAUGHT: [Signal; 2] = [Signal::INT, Signal::TERM];
/// These stay ignored if the process was started so, as `nohup` starts it for SIGHUP.
const CAUGHT_UNLESS_IGNORED: [Signal; 12] = [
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
    Signal::TRAP,
    Signal::SYS,
];

/// How much later than a child this process may learn of a signal that both were sent.
const DELIVERY_DELAY: Duration = Duration::from_millis(200);

pub struct Signals(Vec<(SignalKind, unix::Signal)>);

impl Signals {
    /// From here on, none of these signals ends the process by itself. Call it inside the runtime.
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_signals();
        let mut numbers = ALWAYS_CAUGHT.map(Signal::as_raw).to_vec();
        for number in CAUGHT_UNLESS_IGNORED
            .map(Signal::as_raw)
            .into_iter()
            .chain(system_specific())
        {
            if ignored & (1 << (number - 1)) == 0 {
                numbers.push(number);
            }
        }
        let mut listeners = Vec::new();
        for signal in numbers.into_iter().map(SignalKind::from_raw) {
            listeners.push((signal, unix::signal(signal)?));
        }
        Ok(Self(listeners))
    }

    /// A terminal signals the whole process group, so a child may be seen to fail before the signal that ended it is
    /// seen. This gives that signal, if there is one.
    pub async fn after_child_failed(&mut self) -> Option<SignalKind> {
        tokio::time::timeout(DELIVERY_DELAY, self.next()).await.ok()
    }

    pub async fn next(&mut self) -> SignalKind {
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

/// On Linux, SIGIO, SIGPWR and the real-time signals end a process too. The C library keeps the first two or three
/// real-time signals for itself, and emulators and debuggers keep the last two.
#[cfg(target_os = "linux")]
fn system_specific() -> Vec<i32> {
    let first_real_time = if cfg!(target_env = "musl") { 35 } else { 34 };
    [Signal::IO.as_raw(), Signal::POWER.as_raw()]
        .into_iter()
        .chain(first_real_time..=62)
        .collect()
}

#[cfg(not(target_os = "linux"))]
fn system_specific() -> Vec<i32> {
    Vec::new()
}

/// A bit for each ignored signal, the lowest for signal 1. Asking `sigaction` would take unsafe code, so this reads
/// Linux's status file. Where there is none, SIGHUP counts as ignored, which leaves it as it was inherited.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(1)
}
