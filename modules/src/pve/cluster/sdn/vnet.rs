//! `sdn_vnet`

use pvbook_cluster::objects::{ObjectList, field, wire};
use pvbook_cluster::sdn::{VNETS, ZONES, subnets_path};
use pvbook_converge::{AtArgument, Error, Json, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::{flag, number};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{ALLOCATE, ZONE};
use crate::arguments::Presence;
use crate::pve::cluster::fields::{Number, check_id};
use crate::pve::cluster::object::{ASCII, Kind, Observed, PLAIN, RETURNS};

pub static VNET: Kind = Kind {
    noun: "vnet",
    list: VNETS,
    added: |_| json!({ "type": "vnet" }),
    required: &["zone"],
    resent: &["zone", "tag", "alias", "vlanaware", "isolate-ports"],
    widest: ASCII,
    ..PLAIN
};

pub static SPEC: Spec = Spec::pve::<Vnet>("sdn_vnet")
    .may_change(|args| VNET.may_change(args))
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

/// A vnet's path in access control lists.
pub(super) fn acl_path(vnet: &Json) -> String {
    format!(
        "/sdn/zones/{}/{}",
        field(vnet, "zone"),
        field(vnet, VNETS.key)
    )
}

/// A vnet with subnets can neither change its zone nor be VLAN-aware (pve-network, `update` in
/// API2/Network/SDN/Vnets.pm and `on_update_hook` in Network/SDN/VnetPlugin.pm).
async fn check_subnets_allow(pve: &Pve<'_>, before: &Json, after: &Json) -> Result<()> {
    let (argument, refused) = if field(before, "zone") != field(after, "zone") {
        ("zone", "move to another zone")
    } else if flag(&after["vlanaware"]) {
        ("vlanaware", "be VLAN-aware")
    } else {
        return Ok(());
    };
    let name = field(before, VNETS.key);
    let subnets = pve
        .objects(ObjectList::new(&subnets_path(&name), "cidr"))
        .await?;
    if subnets.is_empty() {
        return Ok(());
    }
    let error = Error::setup(format!("vnet {name} has subnets, so it cannot {refused}"));
    Err(error
        .help("remove them first, with `sdn_subnet` and `state: absent`")
        .at(argument))
}

/// Each type of zone has its own rules for a vnet's tag (pve-network, `vnet_update_hook` in Network/SDN/Zones). PVE is
/// left to judge a zone that the login cannot see.
async fn check_zone_allows(pve: &Pve<'_>, vnet: &Json) -> Result<()> {
    let zone_name = field(vnet, "zone");
    let Some(zone) = ZONE.find(pve, &zone_name).await? else {
        return Ok(());
    };
    let zone_type = field(&zone, "type");
    let tag = number(&vnet["tag"]);
    let refuse = |argument: &str, rule: &str| {
        let message = format!("a vnet in the {zone_type} zone {zone_name} {rule}");
        Err(Error::setup(message).at(argument))
    };
    match (zone_type.as_str(), tag) {
        ("simple", Some(_)) => refuse("tag", "takes no `tag`"),
        ("vlan" | "vxlan" | "evpn", None) => refuse("tag", "needs a `tag`"),
        ("vlan" | "qinq", Some(4097..)) => refuse("tag", "takes a `tag` of at most 4096"),
        ("evpn", _) if flag(&vnet["vlanaware"]) => refuse("vlanaware", "cannot be VLAN-aware"),
        ("vlan" | "qinq", _) => check_tag_is_free(pve, vnet, &[zone_name]).await,
        // A VXLAN id must be unique in the whole cluster.
        ("vxlan" | "evpn", _) => {
            let mut zones = Vec::new();
            for zone in pve.objects(ZONES).await? {
                if zone["type"] == "vxlan" || zone["type"] == "evpn" {
                    zones.push(field(&zone, ZONES.key));
                }
            }
            check_tag_is_free(pve, vnet, &zones).await
        }
        _ => Ok(()),
    }
}

async fn check_tag_is_free(pve: &Pve<'_>, vnet: &Json, zones: &[String]) -> Result<()> {
    let tag = field(vnet, "tag");
    for other in pve.objects(VNETS).await? {
        let (name, zone) = (field(&other, VNETS.key), field(&other, "zone"));
        if name == field(vnet, VNETS.key) || !zones.contains(&zone) || field(&other, "tag") != tag {
            continue;
        }
        let message = if tag.is_empty() {
            format!("only one vnet of zone {zone} can have no tag, and that is {name}")
        } else {
            format!("vnet {name} of zone {zone} already has the tag {tag}")
        };
        return Err(Error::setup(message).at("tag"));
    }
    Ok(())
}

impl Module for Vnet {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("a vnet", &self.name, "", 8).at("name")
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
        let pve = observer.pve()?;
        if let Some(zone) = observed.sets("zone").map(wire) {
            ZONE.must_exist(&pve, &zone).await.at("zone")?;
            let acl = format!("/sdn/zones/{zone}");
            observed.object.requires.push((acl, ALLOCATE));
        } else if let Some(vnet) = &observed.current {
            let acl = acl_path(vnet);
            observed.object.requires.push((acl, ALLOCATE));
        }
        if observed.writes()
            && let Some(after) = observed.after()
        {
            if let Some(before) = &observed.current {
                check_subnets_allow(&pve, before, &after).await?;
            }
            check_zone_allows(&pve, &after).await?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        super::plan(observed)
    }
}
