//! Everything under `/nodes/{node}/qemu`.

mod agent;
mod clone;
mod cloudinit;
mod disk;
mod drives;
mod guest_os;
mod hibernate;
mod lifecycle;
pub(super) mod migrate;
mod pending;
pub(super) mod permits;
pub(super) mod power;
pub(super) mod read;
mod reassign;
mod restore;
pub(super) mod rewrites;
pub(super) mod snapshot;
mod update;

use super::call::Context;
use super::route::Table;
use crate::error::{Outcome, die};
use crate::{Guest, GuestKind};

/// The ACL path of the VM in the request.
pub(super) const VM: &str = "/vms/{vmid}";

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
    /// A copy of the VM or container in the request, as it is now.
    pub(super) fn vm(&self) -> Outcome<Guest> {
        self.sim
            .world()
            .of_kind(self.kind, &self.node, self.vmid())
            .cloned()
    }

    /// Changes the VM in the request.
    pub(super) fn edit_vm<T>(&self, change: impl FnOnce(&mut Guest) -> T) -> Outcome<T> {
        let mut world = self.sim.world_mut();
        world.of_kind(self.kind, &self.node, self.vmid())?;
        world.guest_mut(self.vmid()).map(change)
    }

    pub(super) fn check_writable(&self) -> Outcome {
        self.sim.world().check_writable(&self.node, self.vmid())
    }

    /// The VM, if it has not changed since the request's `digest`, and is not locked.
    pub(super) fn unlocked_vm(&self) -> Outcome<Guest> {
        let vm = self.vm()?;
        if self
            .get("digest")
            .is_some_and(|digest| !digest.is_empty() && digest != vm.digest())
        {
            if self.kind == GuestKind::Lxc {
                vm.check_lock()?;
                return die(
                    "detected modified configuration - file changed by other user? Try again.",
                );
            }
            let word = if self.sim.since(8, 3) {
                "mismatch"
            } else {
                "missmatch"
            };
            return die(format!("checksum {word} (file change by other user?)"));
        }
        if !self.flag("skiplock") {
            vm.check_lock()?;
        }
        Ok(vm)
    }
}
