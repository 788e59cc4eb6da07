//! One guest's line, in the table and in JSON.

use std::net::IpAddr;

use pvbook_cluster::guest::fleet::FleetName;
use pvbook_converge::Json;
use pvbook_modules::overview::Source;
use serde_json::json;

use crate::inventory::listing::{Guest, UNKNOWN};

pub const HEADINGS: [&str; 10] = [
    "VMID", "NAME", "TYPE", "NODE", "STATUS", "ADDRESS", "FLEET", "TEMPLATE", "REBOOT", "ORPHAN",
];
const NO_VALUE: &str = "-";
const UNKNOWN_VALUE: &str = "?";

/// How a guest stands with the inventory. Later variants know more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    Unknown,
    /// It is in no fleet that the inventory names.
    Foreign,
    Kept,
    Orphan,
}

/// In the fields that come from the guest's config, an outer `None` is a value that cannot be known.
pub struct Row<'a> {
    pub guest: &'a Guest,
    /// The URL that it was read at.
    pub cluster: String,
    pub digest: Option<String>,
    pub addresses: Option<Vec<IpAddr>>,
    pub fleet: Option<Option<FleetName>>,
    pub source: Option<Option<Source>>,
    pub awaits_reboot: Option<bool>,
    pub ownership: Ownership,
}

impl<'a> Row<'a> {
    /// The same for two readings of one guest.
    pub fn identity(&self) -> (u64, &'a str, &'a str, Option<String>) {
        let Guest {
            vmid, node, name, ..
        } = self.guest;
        (*vmid, node, name, self.digest.clone())
    }

    fn name(&self) -> Option<&str> {
        self.guest.is_named.then_some(&self.guest.name)
    }

    pub fn cells(&self) -> Vec<String> {
        let guest = self.guest;
        let name = (!guest.is_forgotten()).then(|| self.name());
        let address = self.addresses.as_ref().map(|all| all.first());
        let template = self.source.as_ref().map(|source| {
            let Source { vmid, name } = source.as_ref()?;
            Some(name.clone().unwrap_or_else(|| vmid.to_string()))
        });
        let orphan = match self.ownership {
            Ownership::Unknown => UNKNOWN_VALUE,
            Ownership::Foreign => NO_VALUE,
            Ownership::Kept => "no",
            Ownership::Orphan => "yes",
        };
        vec![
            guest.vmid.to_string(),
            cell(name),
            guest.kind.to_owned(),
            guest.node.clone(),
            if guest.is_template {
                "template"
            } else {
                &guest.status
            }
            .to_owned(),
            cell(address),
            cell(self.fleet.clone()),
            cell(template),
            cell(self.awaits_reboot.map(|awaits| awaits.then_some("pending"))),
            orphan.to_owned(),
        ]
    }

    pub fn to_json(&self) -> Json {
        let guest = self.guest;
        let source = self.source.as_ref().and_then(Option::as_ref);
        let is_orphan =
            (self.ownership != Ownership::Unknown).then_some(self.ownership == Ownership::Orphan);
        let unknown = [
            ("name", guest.is_forgotten()),
            ("status", guest.status == UNKNOWN),
            ("address", self.addresses.is_none()),
            ("fleet", self.fleet.is_none()),
            ("template", self.source.is_none()),
            ("reboot_pending", self.awaits_reboot.is_none()),
            ("orphan", is_orphan.is_none()),
            ("tags", guest.is_forgotten()),
        ];
        let unknown = unknown
            .into_iter()
            .filter_map(|(key, is)| is.then_some(key));
        json!({
            "vmid": guest.vmid,
            "name": self.name(),
            "type": guest.kind,
            "node": guest.node,
            "status": guest.status,
            "is_template": guest.is_template,
            "address": self.addresses.iter().flatten().next(),
            "addresses": self.addresses.as_deref().unwrap_or_default(),
            "fleet": self.fleet,
            "template": source.map(|source| &source.name),
            "template_vmid": source.map(|source| source.vmid.get()),
            "reboot_pending": self.awaits_reboot,
            "orphan": is_orphan,
            "pool": guest.pool,
            "tags": guest.tags,
            "cluster": self.cluster,
            "unknown": unknown.collect::<Vec<_>>(),
        })
    }
}

fn cell(value: Option<Option<impl ToString>>) -> String {
    match value {
        None => UNKNOWN_VALUE.to_owned(),
        Some(None) => NO_VALUE.to_owned(),
        Some(Some(value)) => value.to_string(),
    }
}
