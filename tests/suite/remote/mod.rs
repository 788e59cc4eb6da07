//! Connections, and the modules that work on files and commands.

mod archives;
mod attributes;
mod checkouts;
mod differential;
mod fallback;
mod foreign;
mod guests;
mod logins;
mod losses;
mod privacy;
mod redirects;
mod results;
mod saved_text;
pub mod sshd;
mod tasks;
mod transport;
mod web;
