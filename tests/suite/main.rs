//! Tests that drive the real `pvbook` binary.

mod cli;
mod engine;
mod fleet;
mod inventory;
mod load;
mod remote;
mod sim;
mod support;
mod template;
