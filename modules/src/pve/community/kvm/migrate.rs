//! `migrate`

use pvbook_converge::{Error, Guest, Plan, Result};

use super::Kvm;
use crate::pve::community::Adapter;
use crate::pve::community::guest::{selector_of, unchanged};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::migrate::{Migrate, VmMigrate};

impl Kvm {
    pub(super) async fn migrate_to_node(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.guest()).await?;
        let node = self.node.as_deref().unwrap_or_default();
        let has_arrived = guest.node.as_str() == node;
        if self.with_local_disks == Some(false) && !has_arrived {
            refuse_local_disks(adapter, &guest).await?;
        }
        // After a lost reply, `vm_migrate` has to see the migration to its end.
        let plan = if has_arrived && !adapter.observer.anything_uncertain() {
            unchanged(&guest)
        } else {
            let migration = VmMigrate {
                common: Migrate {
                    guest: selector_of(&guest),
                    target: Some(node.to_owned()),
                    ..Migrate::default()
                },
                online: Some(true),
            };
            let plan = adapter.observer.plan_for(&migration).await;
            plan.map_err(|error| error.renaming_argument("target", "node"))?
        };
        let vmid = guest.vmid;
        Ok(adapter.with_msg(
            plan,
            format!("VM {vmid} has been migrated to {node}"),
            format!("VM {vmid} is already on {node}"),
        ))
    }
}

/// PVE asks for `with-local-disks` only of a VM that runs (qemu-server, `scan_local_volumes` in QemuMigrate.pm).
async fn refuse_local_disks(adapter: &Adapter<'_>, guest: &Guest) -> Result<()> {
    if !adapter.pve.power(guest).await?.running {
        return Ok(());
    }
    for drive in Drive::all(guest)? {
        if !drive.is_cdrom()
            && let Some(id) = drive.storage()
            && !adapter.pve.storage(&guest.node, id, None).await?.shared
        {
            let problem = format!("{} of {guest} is on the local storage {id}", drive.slot);
            return Err(Error::failed(problem)
                .help("`with_local_disks: true` moves it too")
                .at("with_local_disks"));
        }
    }
    Ok(())
}
