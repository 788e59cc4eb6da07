//! `cloudinit_regen`: rebuilding PVE's cloud-init image of a VM.

mod image;
mod instance;
mod node_dns;
pub(crate) mod vendor_edit;

use pvbook_converge::{Error, Guest, Impact, Module, Observer, Plan, Pve, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use self::image::{Image, Inputs};
use crate::pve::guest::cloud_init::{delivery, isos};
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::{Context, Settings, Update};

pub(super) static SPEC: Spec = Spec::pve::<CloudinitRegen>("cloudinit_regen")
    .returns(&[
        crate::pve::guest::VMID,
        crate::pve::guest::NAME,
        crate::pve::guest::NODE,
        ("drive", "The slot of the cloud-init drive."),
        (
            "reruns_first_boot",
            "Whether this change gives the guest a new instance-id, so that it redoes its first-boot work.",
        ),
        crate::pve::guest::PENDING,
        crate::pve::guest::REBOOT_NEEDED,
    ])
    .example("\n- cloudinit_regen:\n- vm_power: { state: rebooted, only_if_needed: true }\n");

/// Rebuilds a VM's cloud-init image exactly when one of its inputs has changed, snippet contents included.
///
/// It adds a cloud-init drive if there is none, and refuses new data that would not reach the guest. A
/// running guest reads the new image at its next boot, which is reported until then. It needs no handler: what
/// the image was last built from is kept in the VM's marker.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CloudinitRegen {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The storage for a drive that has to be added. By default, that of the VM's first disk.
    pub storage: Option<String>,
    /// Move the drive of an OVMF VM from IDE or SATA to SCSI, where all cloud images find it. The VM must be
    /// stopped for that. By default it is moved when there is new data; `false` says that the guest sees it where it is.
    pub move_drive: Option<bool>,
    /// Accept new data that keeps the instance-id: an edit of the `vendor` snippet alone, or any under an id that a
    /// `meta` snippet sets. A guest that has booted then takes only what cloud-init does at every boot.
    #[serde(default)]
    pub keep_instance: bool,
}

pub(crate) enum Observed {
    /// The drive has to be added, or taken off a bus where it is not seen.
    Drive(Box<Context>, Settings),
    Image(Box<Image>),
}

/// What new cloud-init data does to a guest.
pub(super) fn impact(reruns_first_boot: bool, needs_reboot: bool) -> Impact {
    if reruns_first_boot {
        Impact::RerunsCloudInit
    } else if needs_reboot {
        Impact::NeedsReboot
    } else {
        Impact::Live
    }
}

impl CloudinitRegen {
    /// Whether the drive is to be moved to SCSI now. If it is left where the guest may miss it, that is a warning.
    async fn must_move(
        &self,
        pve: &Pve<'_>,
        guest: &Guest,
        drive: &Drive,
        inputs: &mut Inputs,
    ) -> Result<bool> {
        if !delivery::may_be_unseen(guest, &drive.slot) || self.move_drive == Some(false) {
            return Ok(false);
        }
        let problem = format!(
            "{guest} boots with OVMF and has its cloud-init drive at {}, where some cloud images \
             miss it",
            drive.slot
        );
        if self.move_drive.is_none() && !inputs.await_a_boot(pve, guest).await? {
            inputs
                .warnings
                .push(format!("{problem}; `move_drive: true` moves it to SCSI"));
            return Ok(false);
        }
        if pve.power(guest).await?.running {
            let help = "stop it first, so that the drive can move to SCSI; or if the guest does see \
                        it, set `move_drive: false`";
            return Err(Error::setup(problem).help(help).at("move_drive"));
        }
        Ok(true)
    }

    /// The warning for a drive that is not on the task's `storage`, which only places a new one.
    fn storage_warning(&self, guest: &Guest, drive: &Drive) -> Option<String> {
        let wanted = self.storage.as_deref()?;
        if drive.storage() == Some(wanted) {
            return None;
        }
        Some(format!(
            "the cloud-init drive of {guest} is {}, which is not on `{wanted}`; after \
             `vm_config: {{ delete: {} }}` a new one is made there",
            drive.volume(),
            drive.slot
        ))
    }

    /// The setting that adds the drive.
    fn new_drive(&self, observer: &Observer, guest: &Guest) -> Result<Settings> {
        let slot = delivery::free_slot(guest)?;
        let disks = Drive::all(guest)?;
        let former = observer.pinned("storage");
        let own = former
            .as_ref()
            .and_then(|id| id.as_str())
            .or_else(|| disks.iter().find(|drive| drive.is_owned())?.storage());
        let storage = self.storage.as_deref().or(own).ok_or_else(|| {
            Error::failed(format!(
                "{guest} has no cloud-init drive, and no disk to put one beside"
            ))
            .help("give `storage`")
        })?;
        Settings::one(&slot, &format!("{storage}:cloudinit"))
    }
}

impl Module for CloudinitRegen {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let (pve, guest) = self.guest.vm(observer).await?;
        if let Some(iso) = isos::attached(&guest)? {
            let slot = &iso.slot;
            let problem = format!("{guest} gets its cloud-init data from the ISO at {slot}");
            return Err(Error::failed(problem).help(format!(
                "`cloudinit_iso` keeps that up to date; to go back to PVE's drive, first \
                 `vm_config: {{ delete: {slot} }}`"
            )));
        }
        let mut inputs = Inputs::observe(observer, &pve, &guest).await?;
        if !self.keep_instance && !pve.never_booted(&guest) {
            inputs.check_instance_id(&pve, &guest).await?;
        }
        let settings = match Drive::cloud_init(&guest)? {
            None => self.new_drive(observer, &guest)?,
            Some(drive) => {
                if !self.must_move(&pve, &guest, &drive, &mut inputs).await? {
                    inputs.warnings.extend(self.storage_warning(&guest, &drive));
                    let image = Image::observe(observer, &pve, guest, drive.slot, inputs).await?;
                    return Ok(Observed::Image(Box::new(image)));
                }
                observer.pin("storage", || Ok(drive.storage().into()))?;
                Settings::one("delete", &drive.slot)?
            }
        };
        if inputs.are_new() {
            Error::all(inputs.problems)?;
        }
        let context = Context::observe(observer, &pve, guest, &settings, true).await;
        let context = context.map_err(|error| match error.blame().path.first().cloned() {
            // The task names the drive's storage, and not its slot.
            Some(slot) => error.renaming_argument(&slot, "storage"),
            None => error,
        })?;
        Ok(Observed::Drive(Box::new(context), settings))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Drive(context, settings) => {
                Update::new(*context, &settings).plan(|report| report)
            }
            Observed::Image(image) => image.plan(),
        }
    }
}
