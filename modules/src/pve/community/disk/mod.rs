//! `proxmox_disk`

mod present;
mod reassign;

use pvbook_converge::{
    AtArgument, Error, Guest, KnownArgs, Map, Module, Observer, Plan, Result, Scope, Spec,
};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::guest::config::blame_device_part;
use super::guest::{
    GuestRef, blame_given_name, check_names_a_guest, guest_scopes, image_format, selector_of,
    unchanged,
};
use super::unused::{unused_arguments, warn_not_applied};
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::refuse_arguments;
use crate::pve::guest::disk::{self as native, VmDisk};
use crate::pve::guest::disk_resize::DiskResize;
use crate::pve::guest::drive::{Drive, bus};

pub(super) static SPEC: Spec = Spec::pve::<Disk>("proxmox_disk")
    .collections(COLLECTIONS)
    .may_change(may_change)
    .returns(&[crate::pve::guest::VMID, super::MSG])
    .example(
        "
- community.proxmox.proxmox_disk: { name: web1, disk: scsi1, storage: ceph, size: 100, ssd: true }
- community.proxmox.proxmox_disk: { name: web1, disk: scsi0, size: +5G, state: resized }
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = guest_scopes(args, "vmid", "name");
    if args.given("target_vmid").is_some() {
        let target = args
            .text("target_vmid")
            .and_then(|id| id.parse::<Vmid>().ok());
        scopes.extend(Scope::whole_guest(target));
    }
    scopes
}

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
        let mut properties = Map::new();
        for (kind, names) in OPTIONS {
            let schema = json!({ "description": "PVE's drive option of this name.", "type": kind });
            for name in names {
                properties.insert((*name).to_owned(), schema.clone());
            }
        }
        schemars::json_schema!({ "type": "object", "properties": properties })
    }
}

/// The `size` of `state: resized`.
enum Resize {
    To(DiskSize),
    By(DiskSize),
}

fn is_unused_slot(slot: &str) -> bool {
    slot.strip_prefix("unused")
        .is_some_and(|index| index.parse::<u8>().is_ok())
}

/// The volume that a slot holds, whether it is a drive's or an unused one.
fn volume_at(guest: &Guest, slot: &str) -> Option<String> {
    guest.get(slot)?.split(',').next().map(str::to_owned)
}

impl Disk {
    fn options(&self) -> Result<Props> {
        let mut props = Props::from_json(&self.disk, &self.options.0.clone().into())?;
        // An unquoted `on` has reached us as a boolean.
        if matches!(props.get("discard"), Some("True" | "true" | "yes")) {
            props.set("discard", "on")?;
        }
        if let Some(iso) = &self.iso_image {
            props
                .set("file", iso)
                .map_err(|invalid| Error::from(invalid).at("iso_image"))?;
        }
        Ok(props)
    }

    fn drive(&self, guest: &Guest) -> Result<Drive> {
        Drive::at(guest, &self.disk)?.ok_or_else(|| {
            Error::failed(format!("{guest} has no disk at {}", self.disk)).at("disk")
        })
    }

    fn wanted_resize(&self) -> Result<Resize> {
        let Some(text) = self.size.as_deref().map(str::trim) else {
            return Err(Error::invalid("`state: resized` needs a `size`").at("state"));
        };
        let size = text.trim_start_matches('+').parse().map_err(Error::from);
        let size = size.at("size")?;
        Ok(if text.starts_with('+') {
            Resize::By(size)
        } else {
            Resize::To(size)
        })
    }

    async fn resize(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let slot = &self.disk;
        let present = self.drive(guest)?.size();
        // What goes on the wire is absolute, so a request that is sent twice grows the disk once.
        let first = adapter.first_value("first size", present.map(DiskSize::bytes))?;
        let bytes = match (self.wanted_resize()?, first) {
            (Resize::To(size), _) => size.bytes(),
            (Resize::By(growth), Some(first)) => first.saturating_add(growth.bytes()),
            (Resize::By(_), None) if adapter.observer.check_mode() => {
                let why = format!("{slot} of {guest} has no size yet to grow from");
                return Err(Error::undetermined(why));
            }
            (Resize::By(_), None) => {
                let problem = format!("PVE gives no size for {slot} of {guest} to grow from");
                return Err(Error::failed(problem).at("size"));
            }
        };
        // An imported disk can have any size, and `disk_resize` takes whole KiB.
        let size = DiskSize::from_bytes(bytes.div_ceil(1024).saturating_mul(1024));
        if present == Some(size) {
            return Ok(unchanged(guest));
        }
        let resize = DiskResize {
            guest: selector_of(guest),
            disk: slot.clone(),
            size,
        };
        adapter.observer.plan_for(&resize).await
    }

    async fn relocate(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        if let Some(vmid) = self.target_vmid {
            let slot = self.target_disk.as_ref().unwrap_or(&self.disk);
            return reassign::plan(adapter, (guest, &self.disk), (vmid, slot)).await;
        }
        let drive = self.drive(guest)?;
        if drive.storage() == self.target_storage.as_deref() && self.format.is_none() {
            return Ok(unchanged(guest));
        }
        let relocation = VmDisk {
            guest: selector_of(guest),
            disk: self.disk.clone(),
            storage: self.target_storage.clone(),
            format: image_format(self.format.as_deref())?,
            keep_source: !self.delete_moved,
            bwlimit: self.bwlimit,
            ..VmDisk::default()
        };
        let plan = adapter.observer.plan_for(&relocation).await;
        plan.map_err(|error| {
            error
                .renaming_argument("storage", "target_storage")
                .renaming_argument("keep_source", "delete_moved")
        })
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let wanted = GuestRef::vm(self.vmid, self.name.as_deref());
        let guest = adapter.existing(wanted).await?;
        let slot = &self.disk;
        let existed = adapter.first_value("existed", guest.get(slot).is_some())?;
        let plan = match self.state {
            State::Present => self.present(adapter, &guest).await?,
            State::Resized => self.resize(adapter, &guest).await?,
            State::Moved => self.relocate(adapter, &guest).await?,
            State::Detached if is_unused_slot(slot) => unchanged(&guest),
            State::Detached => adapter.delete_settings(&guest, &[slot]).await?,
            State::Absent => destroy(adapter, &guest, slot).await?,
        };
        let changed = match self.state {
            State::Present if existed && self.create != Create::Forced => "updated in",
            State::Present => "created in",
            State::Resized => "resized in",
            State::Moved => "moved from",
            State::Detached => "detached from",
            State::Absent => "removed from",
        };
        let vmid = guest.vmid;
        Ok(adapter.with_msg(
            plan,
            format!("Disk {slot} {changed} VM {vmid}"),
            format!("Disk {slot} is up to date in VM {vmid}"),
        ))
    }

    /// Has an error about the drive's setting blame the argument that gave the part at fault.
    fn blame(&self, error: Error) -> Error {
        let whole = match self.iso_image {
            Some(_) => "iso_image",
            None => "disk",
        };
        let error = blame_device_part(error, &self.disk, whole);
        blame_given_name(error, self.vmid, "name").renaming_argument("delete", "disk")
    }

    /// What the task gives and its `state` has no use for.
    fn unused_arguments(&self) -> Vec<&str> {
        let present = self.state == State::Present;
        let resizes = self.state == State::Resized;
        let moves = self.state == State::Moved;
        let copies = moves && self.target_vmid.is_none();
        let mut unused = unused_arguments([
            ("create", self.create != Create::Regular, present),
            ("storage", self.storage.is_some(), present),
            ("size", self.size.is_some(), present || resizes),
            ("format", self.format.is_some(), present || copies),
            ("import_from", self.import_from.is_some(), present),
            ("iso_image", self.iso_image.is_some(), present),
            ("target_storage", self.target_storage.is_some(), moves),
            ("delete_moved", self.delete_moved, copies),
            ("bwlimit", self.bwlimit.is_some(), copies),
            ("target_vmid", self.target_vmid.is_some(), moves),
        ]);
        if !present {
            unused.extend(self.options.0.keys().map(String::as_str));
        }
        unused
    }
}

/// Destroys what the slot held when the task began.
pub(super) async fn destroy(adapter: &Adapter<'_>, guest: &Guest, slot: &str) -> Result<Plan> {
    let volume = volume_at(guest, slot);
    let first = adapter.first_value(&format!("volume at {slot}"), volume.clone())?;
    if volume.is_none() || volume != first {
        return Ok(unchanged(guest));
    }
    if Drive::at(guest, slot)?.is_some_and(|drive| drive.is_cdrom()) {
        return adapter.delete_settings(guest, &[slot]).await;
    }
    let removal = VmDisk {
        guest: selector_of(guest),
        disk: slot.to_owned(),
        state: native::State::Absent,
        ..VmDisk::default()
    };
    adapter.observer.plan_for(&removal).await
}

impl Module for Disk {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let moves = self.state == State::Moved;
        let reassigns = self.target_vmid.is_some();
        let takes_unused =
            matches!(self.state, State::Absent | State::Detached) || (moves && reassigns);
        let is_target_slot = |slot| reassigns && (bus(slot).is_some() || is_unused_slot(slot));
        let combinations = refuse_arguments([
            (
                bus(&self.disk).is_none() && !(is_unused_slot(&self.disk) && takes_unused),
                "disk",
                "`disk` takes a slot such as scsi1, or with `absent`, `detached` and `target_vmid` one such as unused0",
            ),
            (
                !self.target_disk.as_deref().is_none_or(is_target_slot),
                "target_disk",
                "`target_disk` takes a slot such as scsi1, of the VM that `target_vmid` names",
            ),
            (
                self.import_from.is_some() && self.size.is_some(),
                "size",
                "give `import_from` or `size`, not both",
            ),
            (
                moves && self.target_storage.is_some() == reassigns,
                "state",
                "`state: moved` needs one of `target_storage` and `target_vmid`",
            ),
        ]);
        let mut checks = vec![
            combinations,
            check_names_a_guest(self.vmid, self.name.as_deref(), "name"),
            self.options().map(drop),
        ];
        if self.state == State::Resized {
            checks.push(self.wanted_resize().map(drop));
        }
        Error::all(checks.into_iter().filter_map(Result::err))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let plan = self
            .next(&adapter)
            .await
            .map_err(|error| self.blame(error))?;
        let unused = self.unused_arguments();
        Ok(warn_not_applied(plan, unused, "with this `state`"))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
