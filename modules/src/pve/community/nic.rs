//! `proxmox_nic`

use pvbook_converge::{Error, Guest, GuestKind, Json, Map, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::guest::{Who, kept_warning, one_of};
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::Presence;

pub(super) static SPEC: Spec = Spec::pve::<Nic>("proxmox_nic")
    .collections(COLLECTIONS)
    .returns(&[crate::pve::guest::VMID, super::MSG])
    .example("\n- community.proxmox.proxmox_nic: { name: web1, interface: net1, bridge: vmbr0, tag: 20 }\n");

/// community.proxmox's module that adds, changes or removes a VM's NIC.
///
/// An option with no default that the task leaves out stays as it is; 0 removes a number.
#[derive(Deserialize, JsonSchema)]
struct Nic {
    #[serde(flatten)]
    api: Api,
    /// The VM's id.
    vmid: Option<Vmid>,
    /// The VM's name.
    name: Option<String>,
    /// The NIC's slot, such as `net0`.
    interface: String,
    /// Whether the NIC is to exist.
    #[serde(default)]
    state: Presence,
    /// The emulated card; `virtio` by default.
    model: Option<String>,
    /// The MAC address.
    mac: Option<String>,
    /// The bridge or vnet.
    bridge: Option<String>,
    /// Filter it with PVE's firewall.
    #[serde(default)]
    firewall: bool,
    /// Pull its cable.
    #[serde(default)]
    link_down: bool,
    /// Its MTU; 1 takes the bridge's.
    mtu: Option<u32>,
    /// Its packet queues.
    queues: Option<u32>,
    /// The most MB/s.
    rate: Option<f64>,
    /// Its VLAN.
    tag: Option<u16>,
    /// The VLANs that it passes.
    trunks: Option<Vec<u16>>,
}

impl Nic {
    /// Each part that the task speaks of, with its value or `None` to remove it.
    fn parts(&self) -> Vec<(&'static str, Option<String>)> {
        let trunks = self
            .trunks
            .as_ref()
            .map(|ids| ids.iter().map(u16::to_string).collect::<Vec<_>>().join(";"));
        let parts = [
            (
                "model",
                Some(self.model.clone().unwrap_or_else(|| "virtio".into())),
            ),
            ("macaddr", self.mac.clone().filter(|mac| !mac.is_empty())),
            ("bridge", self.bridge.clone()),
            ("firewall", Some(u8::from(self.firewall).to_string())),
            ("link_down", Some(u8::from(self.link_down).to_string())),
            ("mtu", self.mtu.map(|mtu| mtu.to_string())),
            ("queues", self.queues.map(|queues| queues.to_string())),
            ("rate", self.rate.map(|rate| rate.to_string())),
            ("tag", self.tag.map(|tag| tag.to_string())),
            ("trunks", trunks),
        ];
        let set = |value: String| Some(value).filter(|value| !matches!(value.as_str(), "" | "0"));
        parts
            .into_iter()
            .filter_map(|(part, value)| Some((part, set(value?))))
            .collect()
    }

    async fn present(&self, adapter: &Adapter<'_>, guest: Guest) -> Result<Plan> {
        let (slot, parts) = (&self.interface, self.parts());
        let old = Props::parse(slot, guest.get(slot).unwrap_or_default())?;
        let named = |part: &str| part == "macaddr" || parts.iter().any(|(own, _)| *own == part);
        let warning = kept_warning(slot, &old, &named);
        let (mut nic, mut deleted) = (Map::new(), Vec::new());
        for (part, value) in parts {
            match value {
                Some(value) => drop(nic.insert(part.into(), value.into())),
                None => deleted.push(format!("{slot}.{part}")),
            }
        }
        let settings = Map::from_iter([
            (slot.clone(), Json::from(nic)),
            ("delete".into(), deleted.into()),
        ]);
        Ok(adapter
            .configure(guest, settings)
            .await?
            .map_report(|report| report.warn_all(warning)))
    }
}

impl Module for Nic {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        if !self
            .interface
            .strip_prefix("net")
            .is_some_and(|index| index.parse::<u8>().is_ok_and(|n| n < 32))
        {
            return Err(Error::invalid(format!(
                "`interface` takes net0 to net31, not {:?}",
                self.interface
            )));
        }
        one_of(self.vmid, self.name.as_deref(), "name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        let who = Who {
            kind: GuestKind::Vm,
            vmid: self.vmid,
            name: self.name.as_deref(),
        };
        let guest = adapter.existing(who).await?;
        let (slot, vmid) = (&self.interface, guest.vmid);
        let (plan, changed, same) = match self.state {
            Presence::Present => (self.present(&adapter, guest).await?, "updated", "unchanged"),
            Presence::Absent => {
                let settings = Map::from_iter([("delete".into(), json!(slot))]);
                (
                    adapter.configure(guest, settings).await?,
                    "deleted",
                    "does not exist",
                )
            }
        };
        let [changed, same] =
            [changed, same].map(|what| format!("Nic {slot} {what} on VM with vmid {vmid}"));
        Ok(adapter.with_msg(plan, changed, same))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
