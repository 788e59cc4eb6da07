//! Connections, and the modules that work on files and commands.

mod attributes;
mod differential;
mod foreign;
mod guests;
mod logins;
pub mod sshd;
mod tasks;
mod transport;
mod web;
