//! `proxmox_nic`

use pvbook_converge::{Error, Guest, Json, Map, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

use super::guest::config::blame_device_part;
use super::guest::{GuestRef, blame_given_name, check_names_a_guest, guest_scopes};
use super::unused::kept_options_warning;
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::Presence;

pub(super) static SPEC: Spec = Spec::pve::<Nic>("proxmox_nic")
    .collections(COLLECTIONS)
    .may_change(|args| guest_scopes(args, "vmid", "name"))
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
    /// Each part that the task speaks of, with its value.
    fn parts(&self) -> Vec<(&'static str, String)> {
        let model = self.model.as_deref().unwrap_or("virtio");
        let trunks = self.trunks.as_ref().map(|ids| {
            let ids: Vec<_> = ids.iter().map(u16::to_string).collect();
            ids.join(";")
        });
        let mut parts = Vec::new();
        for (part, value) in [
            ("model", Some(model.to_owned())),
            ("macaddr", self.mac.clone().filter(|mac| !mac.is_empty())),
            ("bridge", self.bridge.clone()),
            ("firewall", Some(u8::from(self.firewall).to_string())),
            ("link_down", Some(u8::from(self.link_down).to_string())),
            ("mtu", self.mtu.map(|mtu| mtu.to_string())),
            ("queues", self.queues.map(|queues| queues.to_string())),
            ("rate", self.rate.map(|rate| rate.to_string())),
            ("tag", self.tag.map(|tag| tag.to_string())),
            ("trunks", trunks),
        ] {
            if let Some(value) = value {
                parts.push((part, value));
            }
        }
        parts
    }

    async fn present(&self, adapter: &Adapter<'_>, guest: Guest) -> Result<Plan> {
        let slot = &self.interface;
        let parts = self.parts();
        let old = Props::parse(slot, guest.get(slot).unwrap_or_default())?;
        let warning = kept_options_warning(slot, &old, |part| {
            part == "macaddr" || parts.iter().any(|(named, _)| *named == part)
        });
        let mut nic = Map::new();
        let mut deleted = Vec::new();
        for (part, value) in parts {
            if matches!(value.as_str(), "" | "0") {
                deleted.push(format!("{slot}.{part}"));
            } else {
                nic.insert(part.into(), value.into());
            }
        }
        let settings = Map::from_iter([
            (slot.clone(), Json::from(nic)),
            ("delete".into(), deleted.into()),
        ]);
        let plan = adapter.configure(guest, settings).await?;
        Ok(plan.map_report(|report| report.warn_all(warning)))
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let wanted = GuestRef::vm(self.vmid, self.name.as_deref());
        let guest = adapter.existing(wanted).await?;
        let slot = &self.interface;
        let on_vm = format!("on VM with vmid {}", guest.vmid);
        let plan = match self.state {
            Presence::Present => self.present(adapter, guest).await?,
            Presence::Absent => adapter.delete_settings(&guest, &[slot]).await?,
        };
        let (changed, same) = match self.state {
            Presence::Present => ("updated", "unchanged"),
            Presence::Absent => ("deleted", "does not exist"),
        };
        Ok(adapter.with_msg(
            plan,
            format!("Nic {slot} {changed} {on_vm}"),
            format!("Nic {slot} {same} {on_vm}"),
        ))
    }
}

impl Module for Nic {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let slot = &self.interface;
        let index = slot.strip_prefix("net").map(str::parse::<u8>);
        if !matches!(index, Some(Ok(0..32))) {
            let problem = format!("`interface` takes net0 to net31, not {slot:?}");
            return Err(Error::invalid(problem).at("interface"));
        }
        check_names_a_guest(self.vmid, self.name.as_deref(), "name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        self.next(&adapter).await.map_err(|error| {
            let error = blame_device_part(error, &self.interface, "interface");
            blame_given_name(error, self.vmid, "name").renaming_argument("delete", "interface")
        })
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
