//! `vm_nic`

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Result, Spec};
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::arguments::{Presence, refuse_arguments};
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::settings::{Context, Settings, Update};
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<VmNic>("vm_nic")
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("nic", "The NIC's slot."),
        ("macaddr", "Its MAC address, once it has one."),
        ("pending", "The keys whose change waits for a restart."),
        ("reboot_needed", "Whether anything is pending."),
    ])
    .example("\n- vm_nic: { nic: net1, bridge: vmbr0, tag: 20 }\n- vm_nic: { nic: net2, state: absent }\n");

/// Adds, changes or removes a VM's network interface.
///
/// Only what is named changes, so an existing NIC keeps its MAC address. The bridge is checked first.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct VmNic {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The NIC's slot, `net0` to `net31`.
    pub nic: String,
    /// Whether the VM has it.
    #[serde(default)]
    pub state: Presence,
    /// The bridge or SDN vnet. A new NIC needs one.
    pub bridge: Option<String>,
    /// The emulated card; `virtio` for a new NIC by default.
    pub model: Option<String>,
    /// The MAC address. PVE draws one for a new NIC by default.
    pub macaddr: Option<String>,
    /// The VLAN of its untagged traffic.
    pub tag: Option<u16>,
    /// The VLANs that it may pass tagged: ids, or ranges such as `40-50`.
    pub trunks: Option<Vec<String>>,
    /// Whether PVE's firewall filters it.
    pub firewall: Option<bool>,
    /// Whether its cable is pulled.
    pub link_down: Option<bool>,
    /// Its MTU; 1 takes the bridge's.
    pub mtu: Option<u16>,
    /// The number of packet queues.
    pub queues: Option<u8>,
    /// A limit in MB/s.
    pub rate: Option<f64>,
    /// Options to remove, such as `tag`.
    #[serde(default)]
    pub delete: Vec<String>,
}

impl VmNic {
    fn parts(&self) -> Map {
        let trunks = self.trunks.as_ref().map(|ids| ids.join(";"));
        let parts = [
            ("model", json!(self.model)),
            ("macaddr", json!(self.macaddr)),
            ("bridge", json!(self.bridge)),
            ("tag", json!(self.tag)),
            ("trunks", json!(trunks)),
            ("firewall", json!(self.firewall.map(u8::from))),
            ("link_down", json!(self.link_down.map(u8::from))),
            ("mtu", json!(self.mtu)),
            ("queues", json!(self.queues)),
            ("rate", json!(self.rate.map(|rate| rate.to_string()))),
        ];
        parts
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value))
            .collect()
    }

    /// The settings blame a part of the NIC, such as `net1.bridge`. Here each part is an argument.
    fn blame_own_argument(&self, error: Error) -> Error {
        let part = error.blame().path.get(1).cloned();
        error.renaming_argument(&self.nic, part.as_deref().unwrap_or("nic"))
    }

    fn settings(&self) -> Result<Settings> {
        let nic = &self.nic;
        if self.state == Presence::Absent {
            return Settings::one("delete", nic);
        }
        let removed = self
            .delete
            .iter()
            .map(|part| format!("{nic}.{part}"))
            .collect::<Json>();
        Settings::parse(Map::from_iter([
            (nic.clone(), self.parts().into()),
            ("delete".into(), removed),
        ]))
    }
}

impl Module for VmNic {
    type Observed = (Context, Settings);

    fn check(&self) -> Result<()> {
        let sets = !self.parts().is_empty() || !self.delete.is_empty();
        let mut trunked = self
            .trunks
            .iter()
            .flatten()
            .flat_map(|range| range.splitn(2, '-'));
        let is_vlan = |id: &str| {
            !id.starts_with('+') && id.parse::<u16>().is_ok_and(|id| (1..=4094).contains(&id))
        };
        refuse_arguments([
            (
                !trunked.all(is_vlan),
                "trunks",
                "`trunks` takes a list of ids from 1 to 4094, or ranges such as 40-50",
            ),
            (
                !(0..32).any(|index| self.nic == format!("net{index}")),
                "nic",
                "`nic` takes a slot from net0 to net31",
            ),
            (
                self.state == Presence::Absent && sets,
                "state",
                "`state: absent` takes no option of the NIC",
            ),
            (
                self.tag.is_some_and(|tag| !(1..=4094).contains(&tag)),
                "tag",
                "`tag` takes 1 to 4094; `delete: tag` removes it",
            ),
            (
                self.trunks.as_ref().is_some_and(Vec::is_empty),
                "trunks",
                "`trunks` is empty; `delete: trunks` removes them",
            ),
        ])?;
        self.settings()
            .map_err(|error| self.blame_own_argument(error))?;
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let (pve, guest) = self.guest.vm(observer).await?;
        // PVE would take it, and put the VM behind QEMU's own NAT.
        if self.state == Presence::Present
            && self.bridge.is_none()
            && guest.get(&self.nic).is_none()
        {
            return Err(Error::failed(format!("{guest} has no {}", self.nic))
                .help("to add it, give its `bridge`")
                .at("nic"));
        }
        let settings = self.settings()?;
        let context = Context::observe(observer, &pve, guest, &settings, false).await;
        Ok((
            context.map_err(|error| self.blame_own_argument(error))?,
            settings,
        ))
    }

    fn plan(&self, (context, settings): Self::Observed) -> Result<Plan> {
        let nic = Props::parse(&self.nic, context.guest.get(&self.nic).unwrap_or_default())?;
        Update::new(context, &settings).plan(|report| {
            report
                .with("nic", self.nic.as_str())
                .with("macaddr", nic.get("macaddr"))
        })
    }
}
