//! Fleets: which guests an inventory owns, told from the cluster alone.
//!
//! A guest's [`Membership`] is in its marker. A [`Roster`] is what an inventory accounts for, `search` compares a
//! cluster with it, and `guards` holds the reasons not to trust the outcome.

mod guards;
mod membership;
mod roster;
mod search;

pub use membership::{FleetName, Membership};
pub use roster::Roster;
pub use search::{Census, Orphan, OrphanReport, OrphanUse};
