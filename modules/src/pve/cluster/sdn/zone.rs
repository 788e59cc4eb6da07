//! `sdn_zone`

use pvbook_cluster::sdn::ZONES;
use pvbook_converge::{AtArgument, Json, Map, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::ALLOCATE;
use crate::arguments::Presence;
use crate::pve::cluster::fields::{Number, check_id, check_options};
use crate::pve::cluster::object::{ASCII, Kind, Observed, PLAIN, RETURNS};

pub static ZONE: Kind = Kind {
    noun: "SDN zone",
    list: ZONES,
    sees: Some(("/sdn/zones/{id}", &["SDN.Audit", ALLOCATE])),
    writes: Some(("/sdn/zones/{id}", &[ALLOCATE])),
    fixed: &["type"],
    sets: &["nodes", "exitnodes"],
    resent: &[
        "advertise-subnets",
        "bridge",
        "bridge-disable-mac-learning",
        "controller",
        "dhcp",
        "disable-arp-nd-suppression",
        "dns",
        "dnszone",
        "dp-id",
        "exitnodes",
        "exitnodes-local-routing",
        "exitnodes-primary",
        "fabric",
        "ipam",
        "mac",
        "mtu",
        "nodes",
        "peers",
        "reversedns",
        "rt-import",
        "tag",
        "vlan-protocol",
        "vrf-vxlan",
        "vxlan-port",
    ],
    widest: ASCII,
    ..PLAIN
};

pub static SPEC: Spec = Spec::pve::<Zone>("sdn_zone")
    .may_change(|args| ZONE.may_change(args))
    .returns(RETURNS)
    .example("\n- sdn_zone: { name: office, type: vlan, bridge: vmbr0 }\n");

#[derive(Clone, Copy, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ZoneType {
    Simple,
    Vlan,
    Qinq,
    Vxlan,
    Evpn,
}

/// Creates, changes or removes an SDN zone. It takes effect with `sdn_apply`.
#[derive(Deserialize, JsonSchema)]
struct Zone {
    /// Up to 8 letters and digits.
    name: String,
    /// How its vnets are carried between nodes.
    #[serde(rename = "type")]
    kind: Option<ZoneType>,
    /// The nodes that have it. An empty list is all of them.
    nodes: Option<Vec<String>>,
    /// The bridge underneath, for `vlan` and `qinq`.
    bridge: Option<String>,
    /// The outer VLAN, for `qinq`.
    tag: Option<Number>,
    /// The addresses of all nodes, for `vxlan`.
    peers: Option<Vec<String>>,
    /// The MTU.
    mtu: Option<Number>,
    /// The address manager, such as `pve`.
    ipam: Option<String>,
    /// `dnsmasq`, for a `simple` zone that serves DHCP.
    dhcp: Option<String>,
    /// Any other fields, under PVE's names.
    #[serde(default)]
    options: Map,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Zone {
    fn fields(&self) -> Json {
        json!({
            "zone": null, "type": self.kind, "nodes": self.nodes, "bridge": self.bridge, "tag": self.tag,
            "peers": self.peers, "mtu": self.mtu, "ipam": self.ipam, "dhcp": self.dhcp,
        })
    }
}

impl Module for Zone {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("an SDN zone", &self.name, "", 8).at("name")?;
        check_options(&self.options, &self.fields())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let mut observed = ZONE
            .object(&self.name, self.state, self.fields())
            .with_options(&self.options)
            .observe(observer)
            .await?;
        observed.object.required = match self.kind {
            Some(ZoneType::Vlan) => &["bridge"],
            Some(ZoneType::Qinq) => &["bridge", "tag"],
            Some(ZoneType::Evpn) => &["controller", "vrf-vxlan"],
            _ => &["type"],
        };
        if observed.sets("nodes").is_some() {
            for node in self.nodes.iter().flatten() {
                observer.pve()?.node(node).await.at("nodes")?;
            }
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        super::plan(observed)
    }
}
