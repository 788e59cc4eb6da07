//! `ct_info`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::info::VmInfo;
use crate::pve::guest::{NAME, NODE, REBOOT_NEEDED, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtInfo>("ct_info")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("exists", "Whether the container exists. If not, nothing below is returned."),
        ("status", "`running` or `stopped`."),
        ("template", "Whether it is a template."),
        ("tags", "Its tags, as a sorted list in lower case."),
        ("config", "Its config with pending changes applied; numbers are numbers."),
        ("disks", "For `rootfs` and each mount point: `volume`, `storage`, `size` and `bytes`."),
        super::PENDING,
        REBOOT_NEEDED,
        ("addresses", "With `addresses: true`: each NIC's addresses, if it runs."),
        (
            "containers",
            "When the task names none: every container's entry in PVE's cluster listing, which lags by about 10 s.",
        ),
    ])
    .example("\n- ct_info: { name: cache1 }\n  register: cache\n- debug: { var: cache.disks.rootfs.size }\n");

/// Reads a container's state and config, or lists all containers.
#[derive(Deserialize, JsonSchema)]
struct CtInfo {
    #[serde(flatten)]
    guest: GuestSelector,
    /// Also ask for its addresses, which PVE gives from 8.1 on.
    #[serde(default)]
    addresses: bool,
}

impl Module for CtInfo {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let task = VmInfo {
            guest: self.guest.clone(),
            addresses: self.addresses,
        };
        task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, report: Self::Observed) -> Result<Plan> {
        Ok(report.into())
    }
}
