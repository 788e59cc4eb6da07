//! `ct_resize`

use pvbook_converge::{Error, GuestKind, Look, Module, Plan, Result, Spec};
use pvbook_pve::DiskSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::guest::Naming;
use crate::vm::disk_resize::DiskResize;
use crate::vm::drive::is_mount;
use crate::vm::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtResize>("ct_resize")
    .returns(&[VMID, NAME, NODE, ("disk", "The volume's key."), ("size", "Its size.")])
    .example("\n- ct_resize: { size: 16G }\n- ct_resize: { disk: mp0, size: 100G }\n");

/// Grows a container's volume, and the file system on it, to an absolute size.
///
/// An equal size is no change, and a smaller one fails. The container may be running.
#[derive(Deserialize, JsonSchema)]
struct CtResize {
    #[serde(flatten)]
    guest: Naming,
    /// `rootfs`, which is the default, or a mount point such as `mp0`.
    disk: Option<String>,
    /// The size to end with, with its unit: `16G`.
    size: DiskSize,
}

impl CtResize {
    fn task(&self) -> DiskResize {
        let disk = self.disk.as_deref().unwrap_or("rootfs").to_owned();
        DiskResize { guest: self.guest.clone(), disk, size: self.size }
    }
}

impl Module for CtResize {
    type Seen = <DiskResize as Module>::Seen;

    fn check(&self) -> Result<()> {
        match self.disk.as_deref().filter(|disk| !is_mount(disk)) {
            Some(disk) => Err(Error::invalid(format!("{disk:?} is not a container's volume"))
                .help("give rootfs, or a mount point such as mp0")),
            None => Ok(()),
        }
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        self.task().observe_as(look, GuestKind::Container).await
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        self.task().plan(seen)
    }
}
