//! A rerun finishes the job, and the plan is true.

mod campaign;
mod foreseen;
mod interrupts;
mod killed_runs;
pub mod leases;
pub mod overlapping_runs;
mod preflight;
mod reverse_proxy;
mod secrets;
pub mod sweep;
mod tasks;
mod unforeseen;
