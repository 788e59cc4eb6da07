//! `vm_info` and `ct_info`.

use pvbook_cluster::guest::listing::GuestRows;
use pvbook_converge::{
    Guest, GuestKind, Json, Map, Module, Observer, Plan, Pve, Report, Result, Spec, UNKNOWN,
};
use pvbook_pve::{sshkeys, tags};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::drive::Drive;
use super::{NAME, NODE, PENDING, REBOOT_NEEDED, VMID, addresses, settings};
use crate::pve::guest::common::{Description, GuestSelector};

/// Keys that stay text even when they look like a number.
const TEXTUAL: &[&str] = &[
    "name",
    "hostname",
    "description",
    "tags",
    "ciuser",
    "searchdomain",
    "parent",
];

pub(super) static SPEC: Spec = Spec::pve::<VmInfo>("vm_info")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("exists", "Whether the VM exists. If not, nothing below is returned."),
        ("status", "`running` or `stopped`."),
        ("template", "Whether it is a template."),
        ("tags", "Its tags, as a sorted list in lower case."),
        ("config", "Its config with pending changes applied; numbers are numbers, and `sshkeys` is a list."),
        ("disks", "For each disk's slot: `volume`, `storage`, `size` and `bytes`."),
        PENDING,
        REBOOT_NEEDED,
        ("addresses", "With `addresses: true`: each NIC's addresses, if the guest agent answers."),
        (
            "vms",
            "When the task names no VM: every VM's entry in PVE's cluster listing, which lags by about 10 s.",
        ),
    ])
    .example("\n- vm_info: { name: web1 }\n  register: web\n- debug: { var: web.config.memory }\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtInfo>("ct_info")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("exists", "Whether the container exists. If not, nothing below is returned."),
        ("status", "`running` or `stopped`."),
        ("template", "Whether it is a template."),
        ("tags", "Its tags, as a sorted list in lower case."),
        ("config", "Its config with pending changes applied; numbers are numbers."),
        ("disks", "For `rootfs` and each mount point: `volume`, `storage`, `size` and `bytes`."),
        ("pending", "The keys whose change waits for a restart."),
        REBOOT_NEEDED,
        ("addresses", "With `addresses: true`: each NIC's addresses, if it runs."),
        (
            "containers",
            "When the task names none: every container's entry in PVE's cluster listing, which lags by about 10 s.",
        ),
    ])
    .example("\n- ct_info: { name: cache1 }\n  register: cache\n- debug: { var: cache.disks.rootfs.size }\n");

/// Reads a VM's state and config, or lists all VMs.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmInfo {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// Also ask the guest agent for addresses. An agent that is not running takes 3 s to say so.
    #[serde(default)]
    pub addresses: bool,
}

/// Reads a container's state and config, or lists all containers.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtInfo {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// Also ask for its addresses, which PVE gives from 8.1 on.
    #[serde(default)]
    pub addresses: bool,
}

fn number_or_text(digits: &str, value: &str) -> Json {
    match digits.parse::<u64>() {
        Ok(number) => number.into(),
        Err(_) => value.into(),
    }
}

fn config(guest: &Guest, description: &Description) -> Map {
    let mut config = Map::new();
    for (key, value) in &guest.config {
        let typed = match key.as_str() {
            "description" => description.text.as_str().into(),
            "sshkeys" => sshkeys::decode(value).into(),
            key if TEXTUAL.contains(&key) => value.as_str().into(),
            "memory" => number_or_text(value.trim_start_matches("current="), value),
            _ => number_or_text(value, value),
        };
        config.insert(key.clone(), typed);
    }
    config
}

fn disks(guest: &Guest) -> Result<Map> {
    let mut disks = Map::new();
    for drive in Drive::all(guest)? {
        if drive.is_cdrom() {
            continue;
        }
        let mut about = json!({
            "volume": drive.volume(),
            "storage": drive.storage(),
            "size": drive.size().map(|size| size.to_string()),
            "bytes": drive.size().map(|size| size.bytes()),
        });
        if drive.has_unknown_size(guest) {
            about["size"] = UNKNOWN.into();
            about["bytes"] = UNKNOWN.into();
        }
        disks.insert(drive.slot, about);
    }
    Ok(disks)
}

/// Each NIC's addresses; nothing if the guest cannot be asked.
async fn nics(pve: &Pve<'_>, guest: &Guest, running: bool) -> Result<Map> {
    let mut nics = Map::new();
    if !running || !pve.can_list_interfaces(guest).await? {
        return Ok(nics);
    }
    let Some(interfaces) = pve.interfaces(guest).await? else {
        return Ok(nics);
    };
    for nic in guest.config.keys().filter(|key| key.starts_with("net")) {
        let Some(mac) = addresses::mac(guest, nic) else {
            continue;
        };
        let mut found = addresses::reported(&interfaces, &mac);
        if found.is_empty() {
            found =
                addresses::bridged(&interfaces, guest, &mac, &addresses::configured(guest, nic));
        }
        nics.insert(nic.clone(), json!(found));
    }
    Ok(nics)
}

impl VmInfo {
    async fn list(&self, pve: &Pve<'_>, kind: GuestKind) -> Result<Report> {
        let listing = GuestRows {
            kind: Some(kind),
            vmid: None,
            node: None,
        };
        let mut rows = pve.read(listing).await?;
        if let Some(node) = &self.guest.node {
            rows.retain(|row| row["node"] == *node);
        }
        rows.sort_by_key(|row| pvbook_pve::number(&row["vmid"]));
        let key = match kind {
            GuestKind::Vm => "vms",
            GuestKind::Container => "containers",
        };
        Ok(Report::new().with(key, rows))
    }

    async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Report> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = true;
        search.allow_other_fleet = true;
        let pve = &search.pve;
        if search.selector.vmid.is_none() && search.selector.name.is_none() {
            return self.list(pve, kind).await;
        }
        let Some(guest) = search.optional().await? else {
            return Ok(search.report_absent().with("exists", false));
        };
        let power = pve.power(&guest).await?;
        let description = Description::of(&guest)?;
        let tags = tags::set(guest.get("tags").unwrap_or_default());
        let mut report = settings::report(&guest, &description, &power)
            .with("exists", true)
            .with("status", power.status())
            .with("template", guest.is_template())
            .with("tags", Vec::from_iter(tags))
            .with("config", config(&guest, &description))
            .with("disks", disks(&guest)?);
        if self.addresses {
            report = report.with("addresses", nics(pve, &guest, power.running).await?);
        }
        Ok(report)
    }
}

impl Module for VmInfo {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, report: Self::Observed) -> Result<Plan> {
        Ok(report.into())
    }
}

impl Module for CtInfo {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let task = VmInfo {
            guest: self.guest.clone(),
            addresses: self.addresses,
        };
        task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, report: Self::Observed) -> Result<Plan> {
        Ok(report.into())
    }
}
