//! `ct_wait`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::wait::{Family, Observed, VmWait};
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtWait>("ct_wait")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("address", "The NIC's first address."),
        (
            "addresses",
            "All of the NIC's addresses but link-local ones.",
        ),
    ])
    .example("\n- ct_wait:\n  register: container\n- ct_wait: { port: 22 }\n");

/// Waits until a running container has an address, or a port is open.
///
/// The address is the one that its node sees on the NIC; before PVE 8.1, the static one in its settings. A host
/// with no `ansible_host` gets it as that.
#[derive(Deserialize, JsonSchema)]
struct CtWait {
    #[serde(flatten)]
    guest: GuestSelector,
    /// Also wait until this TCP port takes a connection from the control machine.
    port: Option<u16>,
    /// The NIC whose address is meant; `net0` by default.
    interface: Option<String>,
    /// Accept only addresses of this family. By default IPv4 is preferred.
    family: Option<Family>,
    /// Seconds to wait at most; 300 by default.
    timeout: Option<u32>,
}

impl Module for CtWait {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let Self {
            port,
            family,
            timeout,
            ..
        } = *self;
        let (guest, interface) = (self.guest.clone(), self.interface.clone());
        let task = VmWait {
            guest,
            goal: None,
            port,
            interface,
            family,
            timeout,
        };
        task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}
