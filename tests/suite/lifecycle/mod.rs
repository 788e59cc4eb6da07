//! Disks, NICs, snapshots, migration and backups, and the example playbooks that use them.

pub mod backups;
mod clone_arguments;
mod destroying;
mod disks;
mod examples;
mod faults;
mod high_availability;
mod locks;
mod migration;
mod placement_rules;
mod power_cuts;
mod restores;
mod rights;
mod snapshots;
pub mod sweeps;

use crate::fleet::lab::Lab;

/// How many tasks of this type have succeeded on the cluster.
fn succeeded(lab: &Lab, kind: &str) -> usize {
    let tasks = lab.sim.state().tasks;
    tasks
        .iter()
        .filter(|task| task.kind == kind && task.exit_status.as_deref() == Some("OK"))
        .count()
}
