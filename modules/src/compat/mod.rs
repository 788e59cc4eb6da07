//! The modules of Ansible's `community.proxmox`, as fronts: each translates the collection's arguments for our
//! planners, and their results back. `docs/community-proxmox.md` lists where they differ on purpose.

mod api;
mod front;

pub(crate) use api::Api;
pub(crate) use front::{COLLECTIONS, Front};
use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[];
