//! The built-in modules. Each is a file or a folder in its family, and one line in that family's `SPECS`.

mod admin;
mod arguments;
mod cluster;
mod command;
mod compat;
mod container;
mod facts;
mod files;
mod guest;
mod image;
mod lifecycle;
mod packages;
pub mod python_regex;
mod system;
mod vm;

pub use command::{ansible_fallback, check_unpolled, in_background, library, needs_ansible};
use pvbook_converge::Spec;

static FAMILIES: &[&[&Spec]] = &[
    vm::SPECS,
    lifecycle::SPECS,
    image::SPECS,
    container::SPECS,
    cluster::SPECS,
    compat::SPECS,
    compat::cluster::SPECS,
    command::SPECS,
    files::SPECS,
    packages::SPECS,
    system::SPECS,
    facts::SPECS,
];

/// Whether the guest's marker says that pvbook created it.
pub fn made_by_pvbook(guest: &pvbook_converge::Guest) -> bool {
    guest::Description::of(guest)
        .is_ok_and(|description| description.marker.is_some_and(|marker| marker.made))
}

/// Every built-in module.
pub fn all() -> impl Iterator<Item = &'static Spec> {
    FAMILIES.iter().copied().flatten().copied()
}

/// The module that a task calls `name`, with or without a collection's prefix.
pub fn find(name: &str) -> Option<&'static Spec> {
    all().find(|spec| spec.answers_to(name))
}
