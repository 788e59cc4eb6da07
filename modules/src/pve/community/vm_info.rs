//! `proxmox_vm_info`

use std::collections::{BTreeMap, BTreeSet};

use pvbook_converge::{
    Found, GuestKind, Json, Map, Module, Observer, Plan, Pve, Report, Result, Selector, Spec,
};
use pvbook_pve::{Vmid, flag, number};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, COLLECTIONS};

pub(super) static SPEC: Spec = Spec::pve::<VmInfo>("proxmox_vm_info")
    .collections(COLLECTIONS)
    .read_only()
    .returns(&[(
        "proxmox_vms",
        "The guests by id, each with PVE's own fields, and `config` and `network` if asked.",
    )])
    .example("\n- community.proxmox.proxmox_vm_info: { name: web1, config: current }\n  register: found\n");

/// community.proxmox's module that lists VMs and containers.
///
/// Names and statuses are the nodes' live ones, so a guest that has only just been made is found.
#[derive(Deserialize, JsonSchema)]
struct VmInfo {
    #[serde(flatten)]
    api: Api,
    /// Only guests on this node.
    node: Option<String>,
    /// Only guests of this kind.
    #[serde(default, rename = "type")]
    kind: Kind,
    /// Only the guest with this id.
    vmid: Option<Vmid>,
    /// Only guests of this name.
    name: Option<String>,
    /// Add each guest's config: the one in effect, or with its pending changes.
    #[serde(default)]
    config: Config,
    /// Add each guest's interfaces. It fails for a VM whose agent does not answer.
    #[serde(default)]
    network: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    All,
    Qemu,
    Lxc,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Config {
    #[default]
    None,
    Current,
    Pending,
}

fn field<'a>(entry: &'a Map, key: &str) -> &'a str {
    entry.get(key).and_then(Json::as_str).unwrap_or_default()
}

/// The API path of the list that the guest is in.
fn list_path(entry: &Map) -> String {
    format!("/nodes/{}/{}", field(entry, "node"), field(entry, "type"))
}

fn by_vmid(list: &Json) -> impl Iterator<Item = (u64, Map)> {
    let entries = list.as_array().into_iter().flatten();
    entries.filter_map(|entry| Some((number(entry.get("vmid")?)?, entry.as_object()?.clone())))
}

impl VmInfo {
    fn may_match(&self, vmid: u64, entry: &Map) -> bool {
        let kind = if field(entry, "type") == "lxc" {
            Kind::Lxc
        } else {
            Kind::Qemu
        };
        (self.kind == Kind::All || self.kind == kind)
            && self
                .vmid
                .is_none_or(|wanted| u64::from(wanted.get()) == vmid)
            && self
                .node
                .as_deref()
                .is_none_or(|node| node == field(entry, "node"))
    }

    /// PVE's answers do not show what a forecast has done.
    async fn check_current(&self, pve: &Pve<'_>) -> Result<()> {
        let kinds = [
            (Kind::Qemu, GuestKind::Vm),
            (Kind::Lxc, GuestKind::Container),
        ];
        for (_, kind) in kinds
            .into_iter()
            .filter(|(own, _)| [Kind::All, *own].contains(&self.kind))
        {
            let mut only = self.vmid;
            if only.is_none() && self.name.is_some() {
                let selector = Selector {
                    kind,
                    vmid: None,
                    name: self.name.clone(),
                    node: None,
                };
                let Ok(Found::Guest(guest)) = pve.find(&selector).await else {
                    continue;
                };
                only = Some(guest.vmid);
            }
            pve.guests_are_current(kind, only)?;
        }
        Ok(())
    }

    async fn add_details(&self, pve: &Pve<'_>, vmid: u64, entry: &mut Map) -> Result<()> {
        let path = format!("{}/{vmid}", list_path(entry));
        if self.config != Config::None {
            let current = if self.config == Config::Current {
                "1"
            } else {
                "0"
            };
            let mut config = pve
                .query(&format!("{path}/config"), &[("current", current)])
                .await?;
            without_marker(&mut config);
            entry.insert("config".into(), config);
        }
        if self.network {
            let network = match field(entry, "type") {
                "lxc" => pve.query(&format!("{path}/interfaces"), &[]).await?,
                _ => {
                    let reply = pve
                        .query(&format!("{path}/agent/network-get-interfaces"), &[])
                        .await?;
                    reply.get("result").cloned().unwrap_or_default()
                }
            };
            entry.insert("network".into(), network);
        }
        Ok(())
    }
}

/// A playbook that compares descriptions must see what it wrote.
fn without_marker(config: &mut Json) {
    let Some(config) = config.as_object_mut() else {
        return;
    };
    let whole = field(config, "description");
    let plain = crate::pve::guest::common::Description::plain(whole);
    if plain.is_empty() {
        config.shift_remove("description");
    } else if plain != whole.trim_end() {
        config.insert("description".into(), plain.into());
    }
}

impl Module for VmInfo {
    type Observed = Vec<Json>;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = self.api.connect(observer)?;
        if let Some(node) = &self.node {
            pve.node(node).await?;
        }
        if observer.check_mode() {
            self.check_current(&pve).await?;
        }
        let resources = pve
            .shared_now("/cluster/resources", &[("type", "vm")])
            .await?;
        let mut guests: BTreeMap<_, _> = by_vmid(&resources)
            .filter(|(vmid, entry)| self.may_match(*vmid, entry))
            .collect();
        let nodes = pve.nodes().await?;
        let is_up = |entry: &&Map| {
            nodes
                .iter()
                .any(|node| node.online && node.name.as_str() == field(entry, "node"))
        };
        for path in guests
            .values()
            .filter(is_up)
            .map(list_path)
            .collect::<BTreeSet<_>>()
        {
            let list = pve.shared_now(&path, &[]).await?;
            for (vmid, live) in by_vmid(&list) {
                if let Some(entry) = guests.get_mut(&vmid) {
                    entry.extend(live);
                }
            }
        }
        guests.retain(|_, entry| {
            self.name
                .as_deref()
                .is_none_or(|name| name == field(entry, "name"))
        });
        for (vmid, entry) in &mut guests {
            entry.insert("vmid".into(), (*vmid).into());
            entry.insert(
                "template".into(),
                entry.get("template").is_some_and(flag).into(),
            );
            self.add_details(&pve, *vmid, entry).await?;
        }
        Ok(guests.into_values().map(Json::Object).collect())
    }

    fn plan(&self, guests: Self::Observed) -> Result<Plan> {
        Ok(Report::new().with("proxmox_vms", guests).into())
    }
}
