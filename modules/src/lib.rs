//! The built-in modules. Each is a file or a folder in its family, and one line in that family's `SPECS`.

mod arguments;
mod host;
mod pve;
pub mod python_regex;

pub use host::commands::{AnsibleModule, check_unpolled, in_background, library, needs_ansible};
use pvbook_converge::Spec;
pub use pve::guest::overview;
pub use pve::guest::prune::SPEC as PRUNE;

static FAMILIES: &[&[&Spec]] = &[
    pve::composite::SPECS,
    pve::guest::SPECS,
    pve::cloudinit::SPECS,
    pve::storage::SPECS,
    pve::guest::container::SPECS,
    pve::cluster::SPECS,
    pve::community::SPECS,
    pve::community::cluster::SPECS,
    host::commands::SPECS,
    host::files::SPECS,
    host::packages::SPECS,
    host::system::SPECS,
    host::disks::SPECS,
    host::facts::SPECS,
];

/// Every built-in module.
pub fn all() -> impl Iterator<Item = &'static Spec> {
    FAMILIES.iter().copied().flatten().copied()
}

/// The module that a task calls `name`, with or without a collection's prefix.
pub fn find(name: &str) -> Option<&'static Spec> {
    all().find(|spec| spec.answers_to(name))
}
