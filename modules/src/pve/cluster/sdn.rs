//! `sdn_zone`, `sdn_vnet` and `sdn_subnet`
//!
//! Older releases replace the whole object on an update, so every update carries all fields.

use ipnet::IpNet;
use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Result, Spec};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{Number, check_id, check_options, field, wire};
use super::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

/// In a forecast: whether there are edits that have not been applied.
pub(super) const PENDING: &str = "SDN is pending";
const ALLOCATE: &str = "SDN.Allocate";

pub(super) static ZONE: Kind = Kind {
    noun: "SDN zone",
    list: ObjectList::new("/cluster/sdn/zones", "zone"),
    sees: Some(("/sdn/zones/{id}", &["SDN.Audit", ALLOCATE])),
    writes: Some(("/sdn/zones/{id}", &[ALLOCATE])),
    fixed: &["type"],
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
pub(super) static VNET: Kind = Kind {
    noun: "vnet",
    list: ObjectList::new("/cluster/sdn/vnets", "vnet"),
    resent: &["zone", "tag", "alias", "vlanaware", "isolate-ports"],
    widest: ASCII,
    ..PLAIN
};
pub(super) static SUBNET: Kind = Kind {
    noun: "subnet",
    list: ObjectList::new("", "cidr"),
    repeated: &["dhcp-range"],
    resent: &[
        "gateway",
        "snat",
        "dnszoneprefix",
        "dhcp-range",
        "dhcp-dns-server",
    ],
    widest: ASCII,
    ..PLAIN
};

pub(super) fn subnets_path(vnet: &str) -> String {
    format!("{}/{}/subnets", VNET.list.path, segment(vnet))
}

pub(super) fn rules_path(vnet: &str) -> String {
    format!("{}/{}/firewall/rules", VNET.list.path, segment(vnet))
}

fn plan(observed: Observed) -> Result<Plan> {
    observed.plan_with(|step| step.exclusive(PENDING).predicts_fact(PENDING, true))
}

pub(super) static ZONE_SPEC: Spec = Spec::pve::<Zone>("sdn_zone")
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
        check_id("an SDN zone", &self.name, "", 8)?;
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
        for node in self
            .nodes
            .iter()
            .flatten()
            .filter(|_| observed.sets("nodes").is_some())
        {
            observer.pve()?.node(node).await?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        plan(observed)
    }
}

pub(super) static VNET_SPEC: Spec = Spec::pve::<Vnet>("sdn_vnet")
    .returns(RETURNS)
    .example("\n- sdn_vnet: { name: web, zone: office, tag: 20 }\n");

/// Creates, changes or removes an SDN vnet. After `sdn_apply`, a NIC can use it as its `bridge`.
#[derive(Deserialize, JsonSchema)]
struct Vnet {
    /// Up to 8 letters and digits.
    name: String,
    /// Its zone.
    zone: Option<String>,
    /// Its VLAN or VXLAN id.
    tag: Option<Number>,
    /// A longer name.
    alias: Option<String>,
    /// Guests may use VLAN tags inside it.
    vlanaware: Option<bool>,
    /// Its guests on one node cannot reach each other.
    isolate_ports: Option<bool>,
    /// Remove it even though NICs or firewall rules use it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Vnet {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("a vnet", &self.name, "", 8)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let fields = json!({
            "zone": self.zone, "tag": self.tag, "alias": self.alias, "vlanaware": self.vlanaware,
            "isolate-ports": self.isolate_ports,
        });
        let mut observed = VNET
            .object(&self.name, self.state, fields)
            .forced(self.force)
            .observe(observer)
            .await?;
        observed.object.required = &["zone"];
        if let Some(zone) = observed.sets("zone").map(wire) {
            ZONE.must_exist(&observer.pve()?, &zone).await?;
            observed
                .object
                .requires
                .push((format!("/sdn/zones/{zone}"), ALLOCATE));
        } else if let Some(zone) = observed.current.as_ref().map(|vnet| field(vnet, "zone")) {
            observed
                .object
                .requires
                .push((format!("/sdn/zones/{zone}/{}", self.name), ALLOCATE));
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        plan(observed)
    }
}

pub(super) static SUBNET_SPEC: Spec = Spec::pve::<Subnet>("sdn_subnet").returns(RETURNS).example(
    "\n- sdn_subnet: { vnet: web, cidr: 192.0.2.0/24, gateway: 192.0.2.1, dhcp_ranges: [192.0.2.100-192.0.2.199] }\n",
);

/// Creates, changes or removes a subnet of an SDN vnet. It takes effect with `sdn_apply`.
#[derive(Deserialize, JsonSchema)]
struct Subnet {
    /// Its vnet.
    vnet: String,
    /// The network, such as `192.0.2.0/24`.
    cidr: String,
    /// The gateway's address.
    gateway: Option<String>,
    /// Masquerade what leaves it.
    snat: Option<bool>,
    /// From PVE 8.1: all ranges that DHCP hands out, each as `FIRST-LAST`.
    dhcp_ranges: Option<Vec<String>>,
    /// From PVE 8.1: the DNS server that DHCP announces.
    dhcp_dns_server: Option<String>,
    /// Goes between a guest's name and the zone's DNS domain.
    dns_zone_prefix: Option<String>,
    /// Remove it even though guests have addresses in it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Subnet {
    fn network(&self) -> Result<IpNet> {
        let network = self
            .cidr
            .trim()
            .parse::<IpNet>()
            .ok()
            .filter(|network| *network == network.trunc());
        network.ok_or_else(|| {
            Error::invalid(format!(
                "{:?} is not a network such as 192.0.2.0/24",
                self.cidr
            ))
        })
    }

    fn inside(&self, address: &str) -> Result<String> {
        let (network, parsed) = (self.network()?, address.trim().parse::<std::net::IpAddr>());
        let inside = parsed
            .ok()
            .filter(|address| network.contains(address))
            .map(|address| address.to_string());
        inside.ok_or_else(|| Error::invalid(format!("{address:?} is not an address in {network}")))
    }

    fn ranges(&self) -> Result<Option<Vec<Json>>> {
        let range = |text: &String| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Ok(json!({ "start-address": self.inside(first)?, "end-address": self.inside(last)? }))
        };
        self.dhcp_ranges
            .as_ref()
            .map(|ranges| ranges.iter().map(range).collect())
            .transpose()
    }
}

impl Module for Subnet {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let network = self.network()?;
        // A single address has its gateway outside it.
        let gateway = self.gateway.iter().filter(|gateway| {
            !gateway.is_empty() && network.prefix_len() < network.max_prefix_len()
        });
        gateway
            .into_iter()
            .try_for_each(|gateway| self.inside(gateway).map(drop))?;
        self.ranges().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let (pve, cidr, list) = (
            observer.pve()?,
            self.network()?.to_string(),
            subnets_path(&self.vnet),
        );
        let fields = json!({
            "gateway": self.gateway, "snat": self.snat, "dhcp-range": self.ranges()?,
            "dhcp-dns-server": self.dhcp_dns_server, "dnszoneprefix": self.dns_zone_prefix,
        });
        let mut object = SUBNET
            .object_in(&list, SUBNET.list.key, &cidr, self.state, fields)
            .forced(self.force);
        let Some(vnet) = VNET.find(&pve, &self.vnet).await? else {
            if self.state == Presence::Present {
                VNET.must_exist(&pve, &self.vnet).await?;
            }
            return object.compare_with(observer, None).await;
        };
        let zone = field(&vnet, "zone");
        object = object.addressed_as(&format!("{zone}-{}", cidr.replace('/', "-")));
        object.create = Request::post(list)
            .param("subnet", cidr)
            .param("type", "subnet");
        object
            .requires
            .push((format!("/sdn/zones/{zone}/{}", self.vnet), ALLOCATE));
        object.observe(observer).await
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        plan(observed)
    }
}
