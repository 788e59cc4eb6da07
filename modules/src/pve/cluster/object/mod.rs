//! "Make this object have these fields", for anything that PVE lists, creates, updates and deletes by id.
//!
//! A module declares a [`Kind`], asks it for the [`Object`] that the task wants, and observes that. The [`Observed`]
//! object gives the plan: the request, the diffs, the result, and the effect that later tasks of a plan see.
//! `group.rs`, which is `pve_group`, is a whole module of this sort.

mod encryption_key;
mod kind;
mod observed;
mod property_map;
mod wanted;
mod write;

pub(crate) use kind::may_change;
pub(super) use kind::{ASCII, Fields, Kind, PLAIN};
pub(super) use observed::Observed;
pub(super) use wanted::Object;

pub(super) const RETURNS: &[(&str, &str)] = &[(
    "object",
    "Its fields under PVE's names, or null if it is absent.",
)];
