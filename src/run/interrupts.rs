//! What a run does at Ctrl-C and the other signals.

use tokio::signal::unix::SignalKind;

use super::state::engine::Engine;
use crate::report::Event;
use crate::signals::Signals;

/// Winds the run down at the first signal. Returns at the second, or at SIGQUIT, and the run then ends at once.
pub async fn watch(engine: &Engine, signals: &mut Signals) {
    let first = signals.next().await;
    engine.interrupt();
    if first != SignalKind::quit() {
        let notice = "interrupted: starting nothing new, and letting running work end; press Ctrl-C again to leave now";
        engine.sink.emit(Event::Notice(notice.into()));
        signals.next().await;
    }
    let mut notice = "interrupted: leaving now".to_owned();
    let upids = engine.executor.running_tasks();
    if upids.is_empty() {
        notice += "; no PVE task of this run is running";
    } else {
        notice += &format!(
            "; these PVE tasks go on, and a rerun waits for them:\n  {}",
            upids.join("\n  ")
        );
    }
    let hosts = engine.executor.leave_commands_running();
    if !hosts.is_empty() {
        notice += &format!(
            "\ncommands go on to their end on: {}; let them end before a rerun",
            hosts.join(", ")
        );
    }
    engine.sink.emit(Event::Notice(notice));
}
