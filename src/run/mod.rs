//! Runs playbooks. All tasks share one thread. Nothing here decides an order, writes to a machine or prints.
//!
//! Each folder imports only those after it:
//!
//! - `fleets` finds the orphans of the inventory's fleets, and prunes them.
//! - `play` takes each play through its batches, and starts the tasks that the schedule hands out.
//! - `task` runs one task on one host.
//! - `state` is what the tasks of a run, a play and a batch share.
//! - `render` turns what the user wrote into values for one host.

pub mod builtin_specs;
mod fleets;
mod interrupts;
mod options;
mod outcome;
mod outline;
mod play;
mod render;
mod state;
mod task;

use std::rc::Rc;

pub use fleets::roster_of;
pub use options::{Options, Reload, Services};
pub use outline::outline;

use crate::playbook::Playbook;
use crate::report::Recap;
use crate::signals::Signals;

/// Runs the playbooks in order, inside a `LocalSet`. Whatever goes wrong is sent to the sink.
pub async fn play_all(
    playbooks: &[Playbook],
    services: Services,
    options: Options,
    signals: &mut Signals,
) -> Recap {
    let engine = Rc::new(state::engine::Engine::new(services, options));
    let orphans = fleets::OrphanRecap::default();
    let ended = tokio::select! {
        // First, so that nothing starts after a signal that has already come.
        biased;
        () = interrupts::watch(&engine, signals) => Ok(()),
        ended = fleets::around_plays(&engine, playbooks, &orphans) => ended,
    };
    let mut recap = engine.recap(ended);
    orphans.add_to(&mut recap);
    recap
}
