//! `vm_info`, which also does the work of `ct_info`.

use pvbook_converge::{
    Guest, GuestKind, Json, Map, Module, Observer, Plan, Pve, Report, Result, Spec,
};
use pvbook_pve::{sshkeys, tags};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::drive::Drive;
use super::{addresses, settings};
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
        super::VMID,
        super::NAME,
        super::NODE,
        ("exists", "Whether the VM exists. If not, nothing below is returned."),
        ("status", "`running` or `stopped`."),
        ("template", "Whether it is a template."),
        ("tags", "Its tags, as a sorted list in lower case."),
        ("config", "Its config with pending changes applied; numbers are numbers, and `sshkeys` is a list."),
        ("disks", "For each disk's slot: `volume`, `storage`, `size` and `bytes`."),
        super::PENDING,
        super::REBOOT_NEEDED,
        ("addresses", "With `addresses: true`: each NIC's addresses, if the guest agent answers."),
        (
            "vms",
            "When the task names no VM: every VM's entry in PVE's cluster listing, which lags by about 10 s.",
        ),
    ])
    .example("\n- vm_info: { name: web1 }\n  register: web\n- debug: { var: web.config.memory }\n");

/// Reads a VM's state and config, or lists all VMs.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmInfo {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// Also ask the guest agent for addresses. An agent that is not running takes 3 s to say so.
    #[serde(default)]
    pub addresses: bool,
}

fn config(guest: &Guest, description: &Description) -> Map {
    let typed = guest.config.iter().map(|(key, value)| {
        let value = match key.as_str() {
            "description" => description.text.as_str().into(),
            "sshkeys" => sshkeys::decode(value).into(),
            key if TEXTUAL.contains(&key) => value.as_str().into(),
            "memory" => value
                .trim_start_matches("current=")
                .parse::<u64>()
                .map_or_else(|_| value.as_str().into(), Json::from),
            _ => value
                .parse::<u64>()
                .map_or_else(|_| value.as_str().into(), Json::from),
        };
        (key.clone(), value)
    });
    typed.collect()
}

fn disks(guest: &Guest) -> Result<Map> {
    let disks = Drive::all(guest)?.into_iter().filter(|drive| !drive.is_cdrom()).map(|drive| {
        let (size, bytes) = drive.size().map(|size| (size.to_string(), size.bytes())).unzip();
        let about =
            json!({ "volume": drive.volume(), "storage": drive.storage(), "size": size, "bytes": bytes });
        (drive.slot, about)
    });
    Ok(disks.collect())
}

async fn nics(pve: &Pve<'_>, guest: &Guest, running: bool) -> Result<Map> {
    let interfaces = match running && pve.can_list_interfaces(guest).await? {
        true => pve.interfaces(guest).await?,
        false => None,
    };
    let nics = guest.config.keys().filter(|key| key.starts_with("net"));
    let found = |nic: &String| {
        let (interfaces, mac) = (interfaces.as_ref()?, addresses::mac(guest, nic)?);
        let mut found = addresses::reported(interfaces, &mac);
        if found.is_empty() {
            found = addresses::bridged(interfaces, guest, &mac, &addresses::configured(guest, nic));
        }
        Some((nic.clone(), json!(found)))
    };
    Ok(nics.filter_map(found).collect())
}

impl VmInfo {
    pub async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Report> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = true;
        let pve = &search.pve;
        if search.selector.vmid.is_none() && search.selector.name.is_none() {
            pve.guests_are_current(kind, None)?;
            let all = pve.query("/cluster/resources", &[("type", "vm")]).await?;
            let mut vms = all.as_array().cloned().unwrap_or_default();
            vms.retain(|vm| {
                vm["type"] == kind.segment()
                    && self
                        .guest
                        .node
                        .as_deref()
                        .is_none_or(|node| vm["node"] == node)
            });
            vms.sort_by_key(|vm| pvbook_pve::number(&vm["vmid"]));
            return Ok(Report::new().with(
                if kind == GuestKind::Vm {
                    "vms"
                } else {
                    "containers"
                },
                vms,
            ));
        }
        let mut guest = search.optional().await?;
        if let (None, None, Some(name)) = (&guest, search.selector.vmid, &search.selector.name) {
            guest = pve
                .all_named(kind, name)
                .await?
                .into_iter()
                .find(Guest::is_template);
        }
        let Some(guest) = guest else {
            return Ok(search.report_absent().with("exists", false));
        };
        let (power, description) = (pve.power(&guest).await?, Description::of(&guest)?);
        let report = settings::report(&guest, &description, &power)
            .with("exists", true)
            .with("status", if power.running { "running" } else { "stopped" })
            .with("template", guest.is_template())
            .with(
                "tags",
                Vec::from_iter(tags::set(guest.get("tags").unwrap_or_default())),
            )
            .with("config", config(&guest, &description))
            .with("disks", disks(&guest)?);
        Ok(match self.addresses {
            true => report.with("addresses", nics(pve, &guest, power.running).await?),
            false => report,
        })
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
