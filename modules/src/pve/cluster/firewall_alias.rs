//! `firewall_alias`
//!
//! What it assumes of PVE is from pve-firewall, `API2/Firewall/Aliases.pm` and `parse_alias` in `Firewall.pm`.

use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_cluster::firewall::ALIASES;
use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{AtArgument, Json, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{check_id, field, wire};
use super::firewall_owner::{self, Owner};
use super::object::{Kind, Observed, PLAIN, RETURNS};
use super::values::{Rule, check_values};
use crate::arguments::{Presence, refuse_arguments};

pub(super) static ALIAS: Kind = Kind {
    noun: "alias",
    list: ALIASES,
    added: |alias| json!({ "ipversion": ip_version(&field(alias, "cidr")) }),
    required: &["cidr"],
    // An update replaces the whole alias.
    resent: &["cidr", "comment"],
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Alias>("firewall_alias")
    .returns(RETURNS)
    .may_change(|args| firewall_owner::may_change(vec![ALIASES.scope()], args))
    .example(
        "
- firewall_alias: { name: office, cidr: 192.0.2.0/24, comment: The second floor }
- firewall_alias: { scope: guest, name: database, cidr: 192.0.2.30 }
",
    );

/// Creates, changes or removes a name for an address or a network, which firewall rules and IP sets can use.
///
/// The cluster's alias `local_network` replaces the network that PVE lets in to the nodes by itself.
#[derive(Deserialize, JsonSchema)]
struct Alias {
    #[serde(flatten)]
    owner: Owner,
    /// The alias's name. PVE takes it in any case.
    name: String,
    /// The address or network. Needed to create it.
    cidr: Option<String>,
    /// A note.
    comment: Option<String>,
    /// Remove it even though rules or IP sets name it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

fn ip_version(cidr: &str) -> u8 {
    if cidr.contains(':') { 6 } else { 4 }
}

/// PVE keeps a single address without its prefix.
pub(super) fn stored_address(cidr: &str) -> &str {
    let whole = if ip_version(cidr) == 6 { "/128" } else { "/32" };
    cidr.trim().trim_end_matches(whole)
}

impl Alias {
    fn fields(&self) -> Json {
        json!({
            "cidr": self.cidr.as_deref().map(stored_address),
            "comment": self.comment.as_deref().map(str::trim),
        })
    }
}

impl Module for Alias {
    /// `None` if its guest does not exist.
    type Observed = Option<Observed>;

    fn check(&self) -> Result<()> {
        self.owner.check()?;
        check_id("an alias", &self.name, "_-", 64).at("name")?;
        let is_address =
            |text: &str| text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok();
        refuse_arguments([(
            !self.cidr.as_deref().map(str::trim).is_none_or(is_address),
            "cidr",
            "`cidr` takes an IP address or a network",
        )])?;
        check_values(&self.fields(), &[("comment", Rule::Line(4096))])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let Some(place) = self.owner.find(observer, "aliases", self.state).await? else {
            return Ok(None);
        };
        let rows = pve
            .objects(ObjectList::new(&place.list, ALIASES.key))
            .await?;
        let current = rows
            .into_iter()
            .find(|row| field(row, ALIASES.key).eq_ignore_ascii_case(&self.name));
        // An update respells the name as its path has it.
        let spelling = current
            .as_ref()
            .map_or(self.name.clone(), |row| field(row, ALIASES.key));
        let mut object = ALIAS
            .object_in(
                &place.list,
                ALIASES.key,
                &spelling,
                self.state,
                self.fields(),
            )
            .forced(self.force);
        object.name = format!("alias {}", self.name);
        object.requires.push(place.privilege);
        let mut alias = object.compare_with(observer, current).await?;
        if let Some(cidr) = alias.sets("cidr").filter(|_| !alias.creates()).map(wire) {
            alias.object.unsent = &["ipversion"];
            alias
                .object
                .fields
                .insert("ipversion".into(), ip_version(&cidr).into());
        }
        if let Some(guest) = &place.guest {
            alias.report = Report::about(guest.subject());
        }
        alias.check_lockout(&pve).await?;
        Ok(Some(alias))
    }

    fn plan(&self, alias: Self::Observed) -> Result<Plan> {
        match alias {
            Some(alias) => alias.plan(),
            None => Ok(Report::new().with("object", Json::Null).into()),
        }
    }
}
