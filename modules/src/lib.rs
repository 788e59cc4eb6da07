//! The built-in modules. Each is one file in its family's folder and one line in that family's `SPECS`.

mod command;
mod facts;
mod files;
mod packages;
mod system;
mod vm;

use pvbook_converge::Spec;

static FAMILIES: &[&[&Spec]] =
    &[vm::SPECS, command::SPECS, files::SPECS, packages::SPECS, system::SPECS, facts::SPECS];

/// Every built-in module.
pub fn all() -> impl Iterator<Item = &'static Spec> {
    FAMILIES.iter().copied().flatten().copied()
}

/// The module that a task calls `name`, with or without a collection's prefix.
pub fn find(name: &str) -> Option<&'static Spec> {
    all().find(|spec| spec.answers_to(name))
}
