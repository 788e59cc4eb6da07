//! Modules that run something on a target, or wait for it.

mod async_status;
mod fallback;
pub(crate) mod http;
mod job;
mod library;
mod ping;
mod program;
mod raw;
mod reboot;
mod run;
mod script;
mod shell;
mod uri;
mod wait_for;
mod wait_for_connection;
mod words;

pub use fallback::ansible_fallback;
pub use job::{check_unpolled, in_background};
pub use library::{library, needs_ansible};
pub(crate) use run::{last_output, with_streams};
pub(crate) use script::receive;
pub(crate) use words::split;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &async_status::SPEC,
    &ping::SPEC,
    &program::SPEC,
    &raw::SPEC,
    &reboot::SPEC,
    &script::SPEC,
    &shell::SPEC,
    &uri::SPEC,
    &wait_for::SPEC,
    &wait_for_connection::SPEC,
];
