//! Everything under `/nodes/{node}/qemu`.

mod agent;
mod clone;
mod cloudinit;
mod disk;
mod drives;
mod guest_os;
mod lifecycle;
mod migrate;
mod pending;
mod permits;
mod power;
mod read;
mod snapshot;
mod update;

use super::call::Context;
use super::route::Table;
use crate::Guest;
use crate::error::{Outcome, die};

/// The ACL path of the VM in the request.
const VM: &str = "/vms/{vmid}";

pub(super) fn routes(table: &mut Table) {
    agent::routes(table);
    clone::routes(table);
    cloudinit::routes(table);
    disk::routes(table);
    lifecycle::routes(table);
    migrate::routes(table);
    power::routes(table);
    read::routes(table);
    snapshot::routes(table);
    update::routes(table);
}

impl Context {
    /// A copy of the VM in the request, as it is now.
    fn vm(&self) -> Outcome<Guest> {
        self.sim.world().vm(&self.node, self.vmid()).cloned()
    }

    /// Changes the VM in the request.
    fn edit_vm<T>(&self, change: impl FnOnce(&mut Guest) -> T) -> Outcome<T> {
        self.sim.world_mut().vm_mut(&self.node, self.vmid()).map(change)
    }

    fn check_writable(&self) -> Outcome {
        self.sim.world().check_writable(&self.node, self.vmid())
    }

    /// The VM, if it has not changed since the request's `digest`, and is not locked.
    fn unlocked_vm(&self) -> Outcome<Guest> {
        let vm = self.vm()?;
        if self.get("digest").is_some_and(|digest| !digest.is_empty() && digest != vm.digest()) {
            let word = if self.sim.since(8, 3) { "mismatch" } else { "missmatch" };
            return die(format!("checksum {word} (file change by other user?)"));
        }
        if !self.flag("skiplock") {
            vm.check_lock()?;
        }
        Ok(vm)
    }
}
