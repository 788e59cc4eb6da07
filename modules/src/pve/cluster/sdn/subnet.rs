//! `sdn_subnet`

use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_cluster::objects::{ObjectList, field};
use pvbook_cluster::sdn::{VNETS, subnets_path};
use pvbook_converge::{
    AtArgument, Error, Json, KnownArgs, Module, Observer, Plan, Pve, Result, Scope, Spec,
};
use pvbook_pve::{Request, Version, flag};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{ALLOCATE, VNET, vnet};
use crate::arguments::Presence;
use crate::pve::cluster::object::{ASCII, Kind, Observed, PLAIN, RETURNS};

const DHCP_SINCE: Version = Version::new(8, 1);

pub static SUBNET: Kind = Kind {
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

/// A release that has DHCP lists a subnet's ranges even if there are none.
static SUBNET_WITH_DHCP: Kind = Kind {
    added: |_| json!({ "dhcp-range": [] }),
    ..SUBNET
};

pub static SPEC: Spec = Spec::pve::<Subnet>("sdn_subnet").may_change(may_change).returns(RETURNS).example(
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

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    match args.text("vnet") {
        Some(vnet) => vec![Scope::objects(&subnets_path(&vnet))],
        None => vec![VNETS.scope()],
    }
}

fn address_in(network: IpNet, text: &str) -> Result<IpAddr> {
    match text.trim().parse() {
        Ok(address) if network.contains(&address) => Ok(address),
        _ => Err(Error::invalid(format!("{text:?} is not an address in {network}")).about(text)),
    }
}

/// PVE refuses a subnet on a VLAN-aware vnet, and a network that another vnet of the zone has, as both would get one id
/// (pve-network, `create` in API2/Network/SDN/Subnets.pm).
async fn check_can_add(pve: &Pve<'_>, vnet: &Json, network: IpNet) -> Result<()> {
    let (name, zone) = (field(vnet, VNETS.key), field(vnet, "zone"));
    if flag(&vnet["vlanaware"]) {
        let message = format!("vnet {name} is VLAN-aware, so it cannot have subnets");
        return Err(Error::setup(message).at("vnet"));
    }
    for other in pve.objects(VNETS).await? {
        let other_name = field(&other, VNETS.key);
        if other_name == name || field(&other, "zone") != zone {
            continue;
        }
        let path = subnets_path(&other_name);
        let subnets = pve.objects(ObjectList::new(&path, SUBNET.list.key)).await?;
        if subnets
            .iter()
            .any(|subnet| field(subnet, "cidr").parse() == Ok(network))
        {
            let message =
                format!("vnet {other_name} of zone {zone} already has the subnet {network}");
            return Err(Error::setup(message).at("cidr"));
        }
    }
    Ok(())
}

impl Subnet {
    fn network(&self) -> Result<IpNet> {
        match self.cidr.trim().parse::<IpNet>() {
            Ok(network) if network == network.trunc() => Ok(network),
            _ => {
                let message = format!("{:?} is not a network such as 192.0.2.0/24", self.cidr);
                Err(Error::invalid(message).at("cidr"))
            }
        }
    }

    fn ranges(&self, network: IpNet) -> Result<Option<Vec<Json>>> {
        let Some(given) = &self.dhcp_ranges else {
            return Ok(None);
        };
        let mut ranges = Vec::new();
        for (position, text) in given.iter().enumerate() {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let address = |text| address_in(network, text).at(position).at("dhcp_ranges");
            ranges.push(json!({ "start-address": address(first)?, "end-address": address(last)? }));
        }
        Ok(Some(ranges))
    }
}

impl Module for Subnet {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let network = self.network()?;
        // A single address has its gateway outside it.
        if let Some(gateway) = &self.gateway
            && !gateway.is_empty()
            && network.prefix_len() < network.max_prefix_len()
        {
            address_in(network, gateway).at("gateway")?;
        }
        self.ranges(network)?;
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let network = self.network()?;
        let list = subnets_path(&self.vnet);
        let fields = json!({
            "gateway": self.gateway, "snat": self.snat, "dhcp-range": self.ranges(network)?,
            "dhcp-dns-server": self.dhcp_dns_server, "dnszoneprefix": self.dns_zone_prefix,
        });
        let mut object = SUBNET
            .object_in(
                &list,
                SUBNET.list.key,
                &network.to_string(),
                self.state,
                fields,
            )
            .forced(self.force);
        object.id_argument = "cidr";
        let Some(vnet) = VNET.find(&pve, &self.vnet).await? else {
            if self.state == Presence::Present {
                VNET.must_exist(&pve, &self.vnet).await.at("vnet")?;
            }
            return object.compare_with(observer, None).await;
        };
        // PVE names a subnet `ZONE-NETWORK-MASK`, and shows the parts of that name as fields (pve-network,
        // `sdn_subnets_config` in Network/SDN/Subnets.pm).
        let zone = field(&vnet, "zone");
        let (address, mask) = (network.addr(), network.prefix_len().to_string());
        let id = format!("{zone}-{address}-{mask}");
        object = object.addressed_as(&id);
        object.create = Request::post(list)
            .param("subnet", network)
            .param("type", "subnet");
        if let Json::Object(implied) = json!({
            "type": "subnet", "vnet": self.vnet, "zone": zone, "subnet": id, "id": id, "network": address, "mask": mask,
        }) {
            object.implied = implied;
        }
        object.requires.push((vnet::acl_path(&vnet), ALLOCATE));
        let mut observed = object.observe(observer).await?;
        if observed.creates() {
            check_can_add(&pve, &vnet, network).await?;
        }
        if observed.writes() && pve.version().await? >= DHCP_SINCE {
            observed.object.shown_as = &SUBNET_WITH_DHCP;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        super::plan(observed)
    }
}
