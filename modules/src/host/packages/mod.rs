//! Modules for packages, their repositories, and git checkouts.
//!
//! A package module first reads what is installed. If that does not settle the task, it has the package manager do a
//! dry run of the command, and the transaction that this prints becomes the diff.

mod apk;
mod apt;
mod apt_key;
mod apt_repository;
mod deb822_repository;
mod debconf;
mod dnf;
mod dpkg;
mod dpkg_selections;
mod git;
mod openpgp;
mod package;
mod pip;
mod rpm_key;
mod yum_repository;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &apk::SPEC,
    &apt::SPEC,
    &apt_key::SPEC,
    &apt_repository::SPEC,
    &deb822_repository::SPEC,
    &debconf::SPEC,
    &dnf::SPEC,
    &dpkg_selections::SPEC,
    &git::SPEC,
    &package::SPEC,
    &pip::SPEC,
    &rpm_key::SPEC,
    &yum_repository::SPEC,
];

/// The packages that a `name` argument lists.
fn listed(names: &[String]) -> impl Iterator<Item = &str> {
    names
        .iter()
        .map(|name| name.trim())
        .filter(|name| !name.is_empty())
}
