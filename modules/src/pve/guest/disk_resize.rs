//! `disk_resize`, which also does the work of `ct_resize`.

use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, ErrorKind, Guest, GuestKind, Impact, Module, Observer,
    Plan, Report, Result, Spec, Step,
};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, Method, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use super::drive::{Drive, ROUNDING, bus};
use super::settings::staged;
use crate::pve::guest::common::GuestSelector;

pub(super) static SPEC: Spec = Spec::pve::<DiskResize>("disk_resize")
    .returns(&[
        super::VMID,
        super::NAME,
        super::NODE,
        ("disk", "The disk's slot."),
        ("size", "Its size."),
    ])
    .example("\n- disk_resize: { disk: scsi0, size: 40G }\n");

/// Grows a VM's disk to an absolute size.
///
/// An equal size is no change, and a smaller one fails. The guest's partitions and file systems are not touched.
/// Cloud images grow their root file system at each boot, so for a running VM the plan says *needs reboot*.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DiskResize {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The disk's slot, such as `scsi0`.
    pub disk: String,
    /// The size to end with, with its unit: `40G`.
    pub size: DiskSize,
}

pub(crate) struct Observed {
    pub guest: Guest,
    pub drive: Drive,
    /// The volume has the size already, and only the config is behind.
    resized: bool,
    /// It is a VM that runs, so nothing inside it follows the disk yet.
    needs_reboot: bool,
}

impl DiskResize {
    pub fn label(&self, guest: &Guest) -> String {
        format!("resize {} of {guest} to {}", self.disk, self.size)
    }

    fn drive(&self, guest: &Guest) -> Result<Drive> {
        let disk = &self.disk;
        let drives = Drive::all(guest)?;
        let Some(drive) = drives
            .iter()
            .find(|drive| drive.slot == *disk && !drive.is_cdrom())
        else {
            let disks = drives
                .iter()
                .filter(|drive| !drive.is_cdrom())
                .map(|drive| drive.slot.as_str());
            return Err(
                Error::failed(format!("{guest} has no disk at {disk}")).help(format!(
                    "its disks: {}",
                    disks.collect::<Vec<_>>().join(", ")
                )),
            );
        };
        if guest
            .pending
            .get(disk)
            .is_some_and(|old| old.as_ref().is_none_or(|old| !old.contains(drive.volume())))
        {
            return Err(Error::failed(format!(
                "{disk} of {guest} is attached only at its next start"
            ))
            .help("restart it first"));
        }
        if guest.kind == GuestKind::Container && drive.storage().is_none() {
            return Err(Error::failed(format!(
                "{disk} of {guest} is the host path {}, which has no size",
                drive.volume()
            )));
        }
        Ok(drive.clone())
    }

    pub async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let (pve, guest) = self.guest.existing(observer, kind).await?;
        let drive = self.drive(&guest).at("disk")?;
        let grows = drive.size().is_none_or(|size| size < self.size);
        // A container's new size is written first, and its file system grown afterwards.
        if kind == GuestKind::Container
            && observer.anything_uncertain()
            && let Some(wait) = pve.wait_for_running_task(&guest).await?
        {
            return Err(wait.into());
        }
        let is_pending = guest.pending.contains_key(&self.disk);
        let mut needs_reboot = false;
        if grows && kind == GuestKind::Vm && !pve.never_booted(&guest) {
            let power = pve.power(&guest).await?;
            needs_reboot = power.running;
            // PVE leaves the old size in a pending value of the disk, and correcting that is a write to the config.
            if is_pending && guest.lock().is_none() {
                staged::check(&guest, &power, |_| false)?;
            }
        }
        let props = Props::parse(&self.disk, guest.in_effect(&self.disk).unwrap_or_default())?;
        let size_in_effect = Drive::new(&self.disk, props).size();
        let resized = size_in_effect == Some(self.size)
            || (kind == GuestKind::Vm && observer.done(&self.label(&guest)).is_some());
        Ok(Observed {
            guest,
            drive,
            resized,
            needs_reboot,
        })
    }
}

impl Module for DiskResize {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        bus(&self.disk).map(drop).ok_or_else(|| {
            Error::invalid(format!("{:?} is not a disk's slot", self.disk))
                .help("give one such as scsi0, virtio1 or sata0")
                .at("disk")
        })
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let Observed {
            guest,
            mut drive,
            resized,
            needs_reboot,
        } = observed;
        let Self { disk, size, .. } = self;
        let mut report = Report::about(guest.subject())
            .with("disk", disk.as_str())
            .with("size", size.to_string());
        let before = drive.size();
        match before.and_then(|before| Some((before, before.bytes().checked_sub(size.bytes())?))) {
            Some((_, excess)) if excess < ROUNDING => return Ok(report.into()),
            Some((before, _)) => {
                // For a guest that is yet to be made, this stops the play before it is.
                let kind = if guest.is_foreseen() {
                    ErrorKind::Setup
                } else {
                    ErrorKind::Failed
                };
                return Err(Error::new(
                    kind,
                    format!("cannot shrink {disk} of {guest} from {before} to {size}"),
                )
                .help(format!("PVE only grows disks; ask for {before} or more"))
                .at("size"));
            }
            None => {}
        }
        // In a plan, the size of a disk that is yet to be imported is `UNKNOWN`.
        let shown_before = match before {
            Some(size) => Some(size.to_string()),
            None => drive.props.get("size").map(str::to_owned),
        };
        drive.props.set("size", &size.to_string())?;
        let (label, mut request) = if resized {
            // A resize that timed out after growing the volume leaves the config behind, and a second one,
            // finding nothing to do, writes nothing. Sending the drive again makes PVE read its true size.
            let method = if guest.kind == GuestKind::Vm {
                Method::Post
            } else {
                Method::Put
            };
            (
                format!("record the size of {disk}"),
                Request::new(method, guest.path("/config")).param(disk, &drive.props),
            )
        } else {
            (
                self.label(&guest),
                Request::put(guest.path("/resize"))
                    .param("disk", disk)
                    .param("size", size),
            )
        };
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        let mut after = guest.clone();
        after.set(disk, Some(drive.props.to_string()));
        let mut step = Step::api(label, request, Effect::update_guest(after))
            .on_guest(&guest)
            .requires(guest.acl(), "VM.Config.Disk")
            .explain(explain);
        if let Some(id) = drive.storage() {
            step = step.requires(format!("/storage/{id}"), "Datastore.AllocateSpace");
        }
        let mut diff = Diff::value(format!("{disk}.size"), shown_before, Some(size.to_string()));
        if needs_reboot {
            diff = diff.impact(Impact::NeedsReboot);
            report = report.warn(format!(
                "{guest} is running, and the file system on {disk} does not grow with it: a cloud image grows its \
                 root file system at the next boot, and any other must be grown in the guest"
            ));
        }
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

fn explain(text: &str) -> Option<String> {
    let help = "an earlier resize was cut short before it grew the file system; a slightly larger `size` mends both";
    if text.contains("already at specified size") {
        return Some(help.to_owned());
    }
    None
}
