//! Connections, and the modules that work on files and commands.

mod logins;
pub mod sshd;
mod transport;
