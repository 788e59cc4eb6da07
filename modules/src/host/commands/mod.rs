//! Modules that run something on a target, or wait for it.

mod async_status;
mod fallback;
mod job;
mod library;
mod multipart;
mod ping;
mod program;
mod raw;
mod reboot;
mod run;
mod script;
mod shell;
mod uri;
mod uri_result;
mod wait_for;
mod wait_for_connection;

pub use fallback::AnsibleModule;
pub use job::{check_unpolled, in_background};
pub use library::{library, needs_ansible};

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
