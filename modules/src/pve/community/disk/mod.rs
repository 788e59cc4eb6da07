//! `proxmox_disk`

mod reassign;

use pvbook_converge::{
    Error, Guest, GuestKind, Json, Map, Module, Observer, Plan, Report, Result, Spec,
};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::guest::{Who, kept_warning, one_of, unchanged, without_effect};
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::refuse_if;
use crate::pve::guest::drive::format_of;
use crate::pve::guest::drive::{Drive, bus};
use crate::pve::guest::settings::{Context, Settings, Update, origin};

pub(super) static SPEC: Spec = Spec::pve::<Disk>("proxmox_disk")
    .collections(COLLECTIONS)
    .returns(&[crate::pve::guest::VMID, super::MSG])
    .example(
        "
- community.proxmox.proxmox_disk: { name: web1, disk: scsi1, storage: ceph, size: 100, ssd: true }
- community.proxmox.proxmox_disk: { name: web1, disk: scsi0, size: +5G, state: resized }
",
    );

/// community.proxmox's module that adds, changes, grows, moves, detaches or destroys a VM's disk.
///
/// An option that the task leaves out stays as it is.
#[derive(Deserialize, JsonSchema)]
struct Disk {
    #[serde(flatten)]
    api: Api,
    /// The VM's id.
    vmid: Option<Vmid>,
    /// The VM's name.
    name: Option<String>,
    /// The slot, such as `scsi1` or `unused0`.
    disk: String,
    /// `detached` keeps the volume as an unused disk; `absent` destroys it.
    #[serde(default)]
    state: State,
    /// `disabled` only changes a disk that exists. `forced` makes a new one on every run and detaches the old.
    #[serde(default)]
    create: Create,
    /// The storage of a new disk.
    storage: Option<String>,
    /// A new disk's GiB. With `resized`, a size such as `40G`, or `+5G` to grow by that on every run.
    size: Option<String>,
    /// The image format of a new or moved disk.
    format: Option<String>,
    /// A volume or, for root@pam, a path to copy into a new disk.
    import_from: Option<String>,
    /// The ISO for a CD-ROM drive, or `none`.
    iso_image: Option<String>,
    /// With `moved`: where to.
    target_storage: Option<String>,
    /// With `moved`: the VM of the same node that is to have the disk.
    target_vmid: Option<Vmid>,
    /// With `target_vmid`: its slot there; by default the same.
    target_disk: Option<String>,
    /// With `moved`: destroy the old volume instead of keeping it as an unused disk.
    #[serde(default)]
    delete_moved: bool,
    /// With `moved`: the most KiB/s.
    bwlimit: Option<u64>,
    /// The least that the task waits for PVE, in seconds, if `pve_task_timeout` is shorter.
    timeout: Option<u32>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Resized,
    Detached,
    Moved,
    Absent,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Create {
    Disabled,
    #[default]
    Regular,
    Forced,
}

/// PVE's drive options by their JSON types. The collection has them under the same names.
#[rustfmt::skip]
const OPTIONS: [(&str, &[&str]); 4] = [
    ("boolean", &["backup", "detect_zeroes", "iothread", "replicate", "ro", "scsiblock", "shared", "snapshot", "ssd"]),
    ("string", &["aio", "cache", "discard", "media", "rerror", "serial", "trans", "werror", "wwn"]),
    ("number", &["mbps", "mbps_max", "mbps_rd", "mbps_rd_max", "mbps_wr", "mbps_wr_max"]),
    ("integer", &[
        "bps_max_length", "bps_rd_max_length", "bps_wr_max_length", "cyls", "heads", "iops", "iops_max",
        "iops_max_length", "iops_rd", "iops_rd_max", "iops_rd_max_length", "iops_wr", "iops_wr_max",
        "iops_wr_max_length", "queues", "secs",
    ]),
];

#[derive(Deserialize)]
#[serde(transparent)]
struct Options(Map);

impl JsonSchema for Options {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "DriveOptions".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let entries = OPTIONS.iter().flat_map(|(kind, names)| {
            let schema = json!({ "description": "PVE's drive option of this name.", "type": kind });
            names
                .iter()
                .map(move |name| ((*name).to_owned(), schema.clone()))
        });
        schemars::json_schema!({ "type": "object", "properties": entries.collect::<Map>() })
    }
}

impl Disk {
    fn options(&self) -> Result<Props> {
        let mut props = Props::from_json(&self.disk, &self.options.0.clone().into())?;
        // An unquoted `on` has reached us as a boolean.
        if matches!(props.get("discard"), Some("True" | "true" | "yes")) {
            props.set("discard", "on")?;
        }
        props.set("file", self.iso_image.as_deref().unwrap_or_default())?;
        Ok(props)
    }

    /// The value that allocates the disk.
    fn fresh(&self) -> Result<Props> {
        let mut props = self.options()?;
        if self.iso_image.is_some() {
            return Ok(props);
        }
        let needs =
            |what: &str| Error::failed(format!("a new disk at {} needs its `{what}`", self.disk));
        let storage = self.storage.as_deref().ok_or_else(|| needs("storage"))?;
        let volume = match (&self.import_from, &self.size) {
            (Some(_), _) => format!("{storage}:0"),
            _ if props.get("media") == Some("cdrom") => storage.to_owned(),
            (_, Some(size)) => format!("{storage}:{}", size.trim_end_matches('G')),
            (_, None) => return Err(needs("size")),
        };
        props.set("file", &volume)?;
        props.set(
            "import-from",
            self.import_from.as_deref().unwrap_or_default(),
        )?;
        props.set("format", self.format.as_deref().unwrap_or_default())?;
        Ok(props)
    }

    async fn present(&self, adapter: &Adapter<'_>, guest: Guest) -> Result<Plan> {
        let drive = Drive::at(&guest, &self.disk)?;
        let first = adapter.observer.pin("first volume", || {
            Ok(json!(drive.as_ref().map(Drive::volume)))
        })?;
        let mut unapplied = Vec::new();
        let (props, warning) = match drive {
            None if self.create == Create::Disabled => {
                let why = format!(
                    "{guest} has no disk at {}, and `create` is disabled",
                    self.disk
                );
                return Ok(Report::about(guest.subject()).warn(why).into());
            }
            None => (self.fresh()?, None),
            Some(drive)
                if self.create == Create::Forced
                    && !drive.is_cdrom()
                    && first == drive.volume() =>
            {
                return self.replaced(adapter, &guest).await;
            }
            Some(drive) => {
                let props = self.options()?;
                let named = |part: &str| {
                    matches!(part, "file" | "size" | "format" | "media")
                        || props.get(part).is_some()
                };
                let warning = kept_warning(&self.disk, &drive.props, &named);
                if first == drive.volume() && !drive.is_cdrom() {
                    unapplied = self.unlike(&guest, &drive)?;
                }
                (props, warning)
            }
        };
        let value = (!props.is_empty()).then(|| (self.disk.clone(), Json::from(props.to_string())));
        let settings = Map::from_iter(value);
        let plan = adapter
            .configure(guest, settings)
            .await?
            .map_report(|report| report.warn_all(warning));
        Ok(without_effect(
            plan,
            unapplied,
            "to a disk that exists, but by `state: moved` or `resized`",
        ))
    }

    /// The arguments for a new disk that `drive` does not match.
    fn unlike(&self, guest: &Guest, drive: &Drive) -> Result<Vec<&str>> {
        let slot = &self.disk;
        let mut unlike = Vec::new();
        if self.storage.is_some() && drive.storage() != self.storage.as_deref() {
            unlike.push("storage");
        }
        // PVE chooses the size of these itself.
        let fixed = matches!(bus(slot), Some("efidisk" | "tpmstate"));
        if let Some(size) = &self.size
            && let Ok(size) = format!("{}G", size.trim_end_matches('G')).parse::<DiskSize>()
            && !fixed
            && drive.size() < Some(size)
        {
            unlike.push("size");
        }
        if self
            .format
            .as_deref()
            .is_some_and(|format| format != format_of(drive))
        {
            unlike.push("format");
        }
        if let Some(source) = &self.import_from
            && origin::differs(guest, &origin::import_field(slot), source)?
        {
            unlike.push("import_from");
        }
        Ok(unlike)
    }

    /// `create: forced`. In one write, as a slot that is emptied first drops out of the boot order.
    async fn replaced(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let label = format!("replace {} of {guest}", self.disk);
        if adapter.observer.done(&label).is_some() {
            return Ok(unchanged(guest));
        }
        let settings = Settings::one(&self.disk, &self.fresh()?.to_string())?.replacing_disks();
        let context = Context::observe(
            adapter.observer,
            &adapter.pve,
            guest.clone(),
            &settings,
            false,
        )
        .await?;
        let mut update = Update::new(context, &settings);
        update.label = Some(label);
        update.plan(|report| report)
    }

    fn drive(&self, guest: &Guest) -> Result<Drive> {
        Drive::at(guest, &self.disk)?
            .ok_or_else(|| Error::failed(format!("{guest} has no disk at {}", self.disk)))
    }

    /// The size, and whether it is a growth.
    fn resize(&self) -> Result<(DiskSize, bool)> {
        let size = self
            .size
            .as_deref()
            .ok_or_else(|| Error::invalid("`state: resized` needs a `size`"))?
            .trim();
        Ok((size.trim_start_matches('+').parse()?, size.starts_with('+')))
    }

    async fn resized(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let (present, (size, relative)) = (self.drive(guest)?.size(), self.resize()?);
        // What goes on the wire is absolute, so a request that is sent twice grows the disk once.
        let size = adapter.observer.pin("size", || {
            let unknown = || match adapter.observer.check_mode() {
                true => Error::undetermined(format!(
                    "{} of {guest} has no size yet to grow from",
                    self.disk
                )),
                false => Error::failed(format!(
                    "PVE gives no size for {} of {guest} to grow from",
                    self.disk
                )),
            };
            let base = if relative {
                present.ok_or_else(unknown)?.bytes()
            } else {
                0
            };
            // An imported disk can have any size, and `disk_resize` takes whole KiB.
            Ok(base
                .saturating_add(size.bytes())
                .div_ceil(1024)
                .saturating_mul(1024)
                .into())
        })?;
        let size = DiskSize::from_bytes(size.as_u64().unwrap_or_default());
        if present == Some(size) {
            return Ok(unchanged(guest));
        }
        adapter
            .ask_about(
                guest,
                "disk_resize",
                json!({ "disk": self.disk, "size": size.to_string() }),
            )
            .await
    }

    async fn moved(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        if let Some(vmid) = self.target_vmid {
            let slot = self.target_disk.as_ref().unwrap_or(&self.disk);
            return reassign::plan(adapter, (guest, &self.disk), (vmid, slot)).await;
        }
        let drive = self.drive(guest)?;
        if drive.storage() == self.target_storage.as_deref() && self.format.is_none() {
            return Ok(unchanged(guest));
        }
        let args = json!({
            "disk": self.disk,
            "storage": self.target_storage,
            "format": self.format,
            "keep_source": !self.delete_moved,
            "bwlimit": self.bwlimit,
        });
        adapter.ask_about(guest, "vm_disk", args).await
    }
}

async fn detached(adapter: &Adapter<'_>, guest: &Guest, slot: &str) -> Result<Plan> {
    adapter
        .configure(
            guest.clone(),
            Map::from_iter([("delete".into(), Json::from(slot))]),
        )
        .await
}

/// Destroys what the slot held when the task began.
pub(super) async fn destroyed(adapter: &Adapter<'_>, guest: &Guest, slot: &str) -> Result<Plan> {
    let volume = json!(guest.get(slot).and_then(|value| value.split(',').next()));
    let first = adapter
        .observer
        .pin(&format!("volume at {slot}"), || Ok(volume.clone()))?;
    match Drive::at(guest, slot)? {
        _ if volume.is_null() || volume != first => Ok(unchanged(guest)),
        Some(drive) if drive.is_cdrom() => detached(adapter, guest, slot).await,
        _ => {
            adapter
                .ask_about(guest, "vm_disk", json!({ "disk": slot, "state": "absent" }))
                .await
        }
    }
}

impl Module for Disk {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let is_unused = |slot: &str| {
            slot.strip_prefix("unused")
                .is_some_and(|index| index.parse::<u8>().is_ok())
        };
        let (moved, given_away) = (self.state == State::Moved, self.target_vmid.is_some());
        let takes_unused =
            matches!(self.state, State::Absent | State::Detached) || (moved && given_away);
        let rules = [
            (
                bus(&self.disk).is_none() && !(is_unused(&self.disk) && takes_unused),
                "`disk` takes a slot such as scsi1, or with `absent`, `detached` and `target_vmid` one such as unused0",
            ),
            (
                self.target_disk
                    .as_deref()
                    .is_some_and(|slot| !given_away || !(bus(slot).is_some() || is_unused(slot))),
                "`target_disk` takes a slot such as scsi1, of the VM that `target_vmid` names",
            ),
            (
                self.import_from.is_some() && self.size.is_some(),
                "give `import_from` or `size`, not both",
            ),
            (
                moved && self.target_storage.is_some() == given_away,
                "`state: moved` needs one of `target_storage` and `target_vmid`",
            ),
        ];
        let problems = refuse_if(rules).err().into_iter();
        let size = self.resize().err().filter(|_| self.state == State::Resized);
        let others = [
            one_of(self.vmid, self.name.as_deref(), "name").err(),
            self.options().err(),
            size,
        ];
        Error::all(problems.chain(others.into_iter().flatten()))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let who = Who {
            kind: GuestKind::Vm,
            vmid: self.vmid,
            name: self.name.as_deref(),
        };
        let guest = adapter.existing(who).await?;
        let (slot, vmid) = (&self.disk, guest.vmid);
        let existed = observer.pin("existed", || Ok(guest.get(slot).is_some().into()))? == true;
        let (plan, changed) = match self.state {
            State::Present => {
                let updates = existed && self.create != Create::Forced;
                (
                    self.present(&adapter, guest).await?,
                    if updates { "updated in" } else { "created in" },
                )
            }
            State::Resized => (self.resized(&adapter, &guest).await?, "resized in"),
            State::Moved => (self.moved(&adapter, &guest).await?, "moved from"),
            State::Detached if bus(slot).is_none() => (unchanged(&guest), ""),
            State::Detached => (detached(&adapter, &guest, slot).await?, "detached from"),
            State::Absent => (destroyed(&adapter, &guest, slot).await?, "removed from"),
        };
        let (present, moved) = (self.state == State::Present, self.state == State::Moved);
        let copies = moved && self.target_vmid.is_none();
        let idle = super::guest::idle([
            ("create", self.create != Create::Regular, present),
            ("storage", self.storage.is_some(), present),
            (
                "size",
                self.size.is_some(),
                present || self.state == State::Resized,
            ),
            ("format", self.format.is_some(), present || copies),
            ("import_from", self.import_from.is_some(), present),
            ("iso_image", self.iso_image.is_some(), present),
            ("target_storage", self.target_storage.is_some(), moved),
            ("delete_moved", self.delete_moved, copies),
            ("bwlimit", self.bwlimit.is_some(), copies),
            ("target_vmid", self.target_vmid.is_some(), moved),
        ]);
        let options = self
            .options
            .0
            .keys()
            .map(String::as_str)
            .filter(|_| !present);
        let plan = without_effect(plan, idle.chain(options), "with this `state`");
        Ok(adapter.with_msg(
            plan,
            format!("Disk {slot} {changed} VM {vmid}"),
            format!("Disk {slot} is up to date in VM {vmid}"),
        ))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
