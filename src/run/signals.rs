//! Ctrl-C and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

use super::engine::Engine;
use crate::report::Event;

/// Winds the run down at the first signal, and returns at the second.
pub async fn watch(engine: &Engine) {
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return std::future::pending().await;
    };
    let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    next().await;
    engine.interrupt();
    let notice =
        "interrupted: starting nothing new, and letting running work end; press Ctrl-C again to leave now";
    engine.sink.emit(Event::Notice(notice.into()));
    next().await;
    let upids = engine.executor.running_tasks();
    engine.sink.emit(Event::Notice(if upids.is_empty() {
        "interrupted again: leaving; no PVE task of this run is running".into()
    } else {
        format!(
            "interrupted again: leaving; these PVE tasks go on, and a rerun waits for them:\n  {}",
            upids.join("\n  ")
        )
    }));
}
