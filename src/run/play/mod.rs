//! Drives the plays.
//!
//! `sequence` takes each play through its batches, after `prompts` has asked for variables and `preflight` has looked
//! for problems. `dispatch` starts the tasks that a batch's schedule hands out, and `needs` holds those that wait for
//! other hosts.

mod address_ranges;
mod dispatch;
mod needs;
mod preflight;
mod prompts;
mod sequence;

pub use prompts::prompt_all;
pub use sequence::run_all;
