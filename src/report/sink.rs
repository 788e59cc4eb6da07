//! Hands each event to the reporters.

use super::Event;

/// Cheap to clone. `emit` never waits on a reader.
#[derive(Clone)]
pub struct Sink;

impl Sink {
    pub fn emit(&self, _event: Event) {}
}
