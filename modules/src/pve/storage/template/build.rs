//! The next step for one copy of a template.

use pvbook_converge::{Error, Guest, Map, Module, Observer, Plan, Pve, Report, Result};

use super::import::Image;
use super::site::{Copy, Site};
use super::{DISK, VmTemplate, drift};
use crate::pve::guest::common::{Description, GuestSelector, Marker, wait_until_idle};
use crate::pve::guest::convert::Conversion;
use crate::pve::guest::creation;
use crate::pve::guest::creation::Creation;
use crate::pve::guest::disk_resize::DiskResize;
use crate::pve::guest::drive::{Drive, VolumeNames};
use crate::pve::guest::settings::{Context, Settings, Update};

pub(crate) enum Stage {
    Download(Image),
    Unsettled(Box<Plan>),
    Create(Box<Creation>),
    Import(Image, Box<Guest>, VolumeNames),
    Grow(DiskResize, <DiskResize as Module>::Observed),
    Convert(Conversion),
    /// The task's settings, and with them the name.
    Configure(Box<Context>),
    /// Joins the task's pool.
    Join(Box<Plan>),
    Whole(Guest),
}

/// What the VM is created with: all but what refers to the disk, which it does not have yet.
fn over_defaults(task: &VmTemplate) -> Result<Settings> {
    let efi = task.efi == Some(true) || task.settings.text("bios").as_deref() == Some("ovmf");
    let mut defaults = vec![
        ("ostype", "l26".to_owned()),
        ("memory", "2048".into()),
        ("scsihw", "virtio-scsi-single".into()),
        ("agent", "1".into()),
        // Debian's cloud images panic at their first boot after a resize if they have no serial port.
        ("serial0", "socket".into()),
        ("net0", "virtio,bridge=vmbr0".into()),
    ];
    if efi {
        let disk = format!("{}:1,efitype=4m,pre-enrolled-keys=0", task.storage);
        defaults.extend([
            ("bios", "ovmf".into()),
            ("machine", "q35".into()),
            ("efidisk0", disk),
        ]);
    }
    // Under OVMF, some cloud images see the drive only on SCSI.
    let slots: &[&str] = if efi {
        &["scsi30", "scsi29"]
    } else {
        &["ide2", "scsi30", "scsi29"]
    };
    if !task.settings.adds_cloud_init_drive()
        && let Some(slot) = slots.iter().find(|slot| task.settings.text(slot).is_none())
    {
        defaults.push((slot, format!("{}:cloudinit", task.storage)));
    }
    let defaults = defaults
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.into()));
    Ok(task
        .settings
        .over(Settings::parse(defaults.collect::<Map>())?)
        .without(&[DISK, "boot", "bootdisk"])
        .for_template())
}

/// Refuses what is not this task's template.
fn check_is_own(task: &VmTemplate, site: &Site, guest: &Guest) -> Result<()> {
    let why = match Description::of(guest)?.field(Marker::IMAGE) {
        None => "was not built by vm_template",
        Some(image) if image != task.image_id()? => "was built from an image with another checksum",
        Some(_) if guest.is_template() || guest.name() == site.working_name => return Ok(()),
        Some(_) => "is not a template",
    };
    Err(Error::setup(format!(
        "{guest} on {} {why}; nothing was changed",
        guest.node
    ))
    .help(format!(
        "build under another name and id, or remove it first: \
         `vm_destroy: {{ vmid: {}, name: {}, allow_template: true }}`",
        guest.vmid,
        guest.name()
    )))
}

pub(super) async fn observe(
    task: &VmTemplate,
    observer: &Observer,
    pve: &Pve<'_>,
    site: &Site,
) -> Result<Stage> {
    let guest = match site.find(task, observer, pve).await? {
        Copy::Present(guest) => *guest,
        Copy::Unsettled(plan) => return Ok(Stage::Unsettled(plan)),
        Copy::Absent(vmid) => {
            // This comes first so that nothing is downloaded for a VM that could not be made.
            let search = site.search(task, observer, pve);
            let pool = task.pool.as_deref();
            let settings =
                creation::first_settings(&search, vmid, pool, over_defaults(task)?).await?;
            let creation =
                Creation::observe(&search, (vmid, &site.working_name), &settings, pool).await?;
            let claim = site
                .first_claim(task, &search, &creation.foresee()?)
                .await?;
            let creation = creation.claiming(claim);
            let image = Image::observe(task, observer, pve, &site.node).await?;
            if !image.is_there {
                return Ok(Stage::Download(image));
            }
            let creation = creation.marked(Marker::IMAGE, task.image_id()?);
            return Ok(Stage::Create(Box::new(creation)));
        }
    };
    check_is_own(task, site, &guest)?;
    let unfinished = guest.name() != task.name;
    if unfinished && let Some(stage) = building(task, observer, pve, &guest).await? {
        return Ok(stage);
    }
    if !unfinished {
        drift::refuse_other_build(task, pve, site, &guest).await?;
        if let Some(plan) = drift::join_pool(task, observer, pve, &guest).await? {
            return Ok(Stage::Join(Box::new(plan)));
        }
    }
    let context = Context::observe(observer, pve, guest, &task.settings, unfinished).await?;
    if unfinished || !context.holds(&task.settings) {
        return Ok(Stage::Configure(Box::new(context)));
    }
    Ok(Stage::Whole(context.guest))
}

/// `None` once only the name is missing.
async fn building(
    task: &VmTemplate,
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Option<Stage>> {
    // The config tells the next step only once the last has ended. An import that a killed run began sets no lock.
    wait_until_idle(pve, guest).await?;
    let Some(disk) = Drive::at(guest, DISK)? else {
        let image = Image::observe(task, observer, pve, &guest.node).await?;
        let stage = if image.is_there {
            let target = std::slice::from_ref(&image.target);
            let names = VolumeNames::observe(observer, pve, guest, target).await?;
            Stage::Import(image, Box::new(guest.clone()), names)
        } else {
            Stage::Download(image)
        };
        return Ok(Some(stage));
    };
    if let Some(size) = task.disk_size
        && !guest.is_template()
        && disk.size().is_none_or(|present| present < size)
    {
        let selector = GuestSelector {
            vmid: Some(guest.vmid),
            name: Some(guest.name().to_owned()),
            node: None,
        };
        let resize = DiskResize {
            guest: selector,
            disk: DISK.into(),
            size,
        };
        let observed = resize.observe(observer).await?;
        return Ok(Some(Stage::Grow(resize, observed)));
    }
    Ok(Conversion::observe(observer, pve, guest)
        .await?
        .map(Stage::Convert))
}

impl Stage {
    pub(super) fn plan(self, task: &VmTemplate) -> Result<Plan> {
        match self {
            Self::Download(image) => image.download(task),
            Self::Unsettled(plan) => Ok(*plan),
            Self::Create(creation) => creation.plan(),
            Self::Import(image, guest, names) => image.import(&guest, names),
            Self::Grow(resize, observed) => resize.plan(observed),
            Self::Convert(conversion) => conversion.plan(),
            Self::Configure(context) => {
                let mut update = Update::new(*context, &task.settings);
                update.name = Some(task.name.clone());
                update.plan(|report| report)
            }
            Self::Join(plan) => Ok(*plan),
            Self::Whole(guest) => Ok(Report::about(guest.subject()).into()),
        }
    }
}
