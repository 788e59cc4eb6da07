//! `proxmox_vm_info`

use std::collections::BTreeMap;

use pvbook_cluster::guest::listing::GuestRows;
use pvbook_cluster::objects::field;
use pvbook_cluster::raw::RawGet;
use pvbook_converge::{
    AtArgument, GuestKind, Json, Map, Module, Observer, Plan, Pve, Report, Result, Spec,
};
use pvbook_pve::{Request, Vmid, flag};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, COLLECTIONS};
use crate::pve::guest::common::Description;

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

impl Kind {
    fn guest_kind(self) -> Option<GuestKind> {
        match self {
            Self::All => None,
            Self::Qemu => Some(GuestKind::Vm),
            Self::Lxc => Some(GuestKind::Container),
        }
    }
}

fn vmid_of(row: &Json) -> Option<Vmid> {
    field(row, "vmid").parse().ok()
}

impl VmInfo {
    /// The guests' rows in the cluster's list, with the live values of their nodes' lists on top. `None` means every id.
    async fn rows(&self, pve: &Pve<'_>, vmid: Option<Vmid>) -> Result<BTreeMap<Vmid, Json>> {
        let cluster_list = GuestRows {
            kind: self.kind.guest_kind(),
            vmid,
            node: None,
        };
        let mut rows = BTreeMap::new();
        for row in pve.read(cluster_list).await? {
            if let Some(vmid) = vmid_of(&row)
                && self
                    .node
                    .as_ref()
                    .is_none_or(|node| *node == field(&row, "node"))
            {
                rows.insert(vmid, row);
            }
        }
        for node in pve.nodes().await? {
            for kind in GuestKind::ALL {
                let is_in_list =
                    |row: &Json| row["node"] == node.name.as_str() && row["type"] == kind.segment();
                if !node.online || !rows.values().any(is_in_list) {
                    continue;
                }
                let node_list = GuestRows {
                    kind: Some(kind),
                    vmid,
                    node: Some(&node.name),
                };
                for live in pve.read(node_list).await? {
                    let row = vmid_of(&live).and_then(|vmid| rows.get_mut(&vmid));
                    if let (Some(Json::Object(row)), Json::Object(live)) = (row, live) {
                        row.extend(live);
                    }
                }
            }
        }
        Ok(rows)
    }

    /// As [`VmInfo::rows`], for the guests that bear `name`. It reads no other guest's row, so a plan can give the
    /// answer although earlier tasks would change other guests.
    async fn rows_named(&self, pve: &Pve<'_>, name: &str) -> Result<BTreeMap<Vmid, Json>> {
        let mut rows = BTreeMap::new();
        for kind in GuestKind::ALL {
            if self.kind.guest_kind().is_some_and(|wanted| wanted != kind) {
                continue;
            }
            for guest in pve.all_named(kind, name).await? {
                rows.extend(self.rows(pve, Some(guest.vmid)).await?);
            }
        }
        Ok(rows)
    }

    /// The guest's entry in the result.
    async fn describe(&self, pve: &Pve<'_>, vmid: Vmid, row: &Json) -> Result<Map> {
        let mut entry = row.as_object().cloned().unwrap_or_default();
        entry.insert("vmid".into(), vmid.get().into());
        entry.insert("template".into(), flag(&row["template"]).into());
        let path = format!(
            "/nodes/{}/{}/{vmid}",
            field(row, "node"),
            field(row, "type")
        );
        if self.config != Config::None {
            let current = u8::from(self.config == Config::Current);
            let request = Request::get(format!("{path}/config")).param("current", current);
            let mut config = pve.read(RawGet(&request)).await?;
            remove_marker(&mut config);
            entry.insert("config".into(), config);
        }
        if self.network && row["type"] == "lxc" {
            let request = Request::get(format!("{path}/interfaces"));
            let interfaces = pve.read(RawGet(&request)).await.at("network")?;
            entry.insert("network".into(), interfaces);
        } else if self.network {
            let request = Request::get(format!("{path}/agent/network-get-interfaces"));
            let reply = pve.read(RawGet(&request)).await.at("network")?;
            entry.insert("network".into(), reply["result"].clone());
        }
        Ok(entry)
    }
}

/// A playbook that compares descriptions must see what it wrote.
fn remove_marker(config: &mut Json) {
    let whole = config["description"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    let Json::Object(config) = config else {
        return;
    };
    let plain = Description::plain(&whole);
    if plain.is_empty() {
        config.shift_remove("description");
    } else if plain != whole.trim_end() {
        config.insert("description".into(), plain.into());
    }
}

impl Module for VmInfo {
    type Observed = Vec<Map>;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = self.api.connect(observer)?;
        if let Some(node) = &self.node {
            pve.node(node).await.at("node")?;
        }
        let rows = match (&self.name, self.vmid) {
            // Finding the name first costs requests that only a plan needs.
            (Some(name), None) if observer.check_mode() => self.rows_named(&pve, name).await?,
            _ => self.rows(&pve, self.vmid).await?,
        };
        let mut guests = Vec::new();
        for (vmid, row) in &rows {
            if self
                .name
                .as_ref()
                .is_none_or(|name| *name == field(row, "name"))
            {
                guests.push(self.describe(&pve, *vmid, row).await?);
            }
        }
        Ok(guests)
    }

    fn plan(&self, guests: Self::Observed) -> Result<Plan> {
        Ok(Report::new().with("proxmox_vms", guests).into())
    }
}
