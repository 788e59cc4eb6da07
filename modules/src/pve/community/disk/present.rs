//! `state: present`: adding a disk, changing its options, or replacing it.

use pvbook_converge::{Error, Guest, Map, Plan, Report, Result};
use pvbook_pve::DiskSize;
use pvbook_pve::props::Props;

use super::{Create, Disk};
use crate::pve::community::Adapter;
use crate::pve::community::guest::unchanged;
use crate::pve::community::unused::{kept_options_warning, warn_not_applied};
use crate::pve::guest::drive::{Drive, bus, format_of};
use crate::pve::guest::settings::{Settings, origin};

impl Disk {
    pub(super) async fn present(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let slot = &self.disk;
        let drive = Drive::at(guest, slot)?;
        let volume = drive.as_ref().map(|drive| drive.volume().to_owned());
        let first_volume = adapter.first_value("first volume", volume.clone())?;
        let Some(drive) = drive else {
            if self.create == Create::Disabled {
                let why = format!("{guest} has no disk at {slot}, and `create` is disabled");
                return Ok(Report::about(guest.subject()).warn(why).into());
            }
            return self.set_drive(adapter, guest, &self.new_drive()?).await;
        };
        let is_older_disk = volume == first_volume && !drive.is_cdrom();
        if is_older_disk && self.create == Create::Forced {
            return self.replace(adapter, guest).await;
        }
        let options = self.options()?;
        let warning = kept_options_warning(slot, &drive.props, |part| {
            matches!(part, "file" | "size" | "format" | "media") || options.get(part).is_some()
        });
        let plan = self.set_drive(adapter, guest, &options).await?;
        let plan = plan.map_report(|report| report.warn_all(warning));
        if !is_older_disk {
            return Ok(plan);
        }
        Ok(warn_not_applied(
            plan,
            self.unmatched_arguments(guest, &drive)?,
            "to a disk that exists, but by `state: moved` or `resized`",
        ))
    }

    async fn set_drive(&self, adapter: &Adapter<'_>, guest: &Guest, drive: &Props) -> Result<Plan> {
        let mut settings = Map::new();
        if !drive.is_empty() {
            settings.insert(self.disk.clone(), drive.to_string().into());
        }
        adapter.configure(guest.clone(), settings).await
    }

    /// The value that allocates the disk.
    fn new_drive(&self) -> Result<Props> {
        let mut props = self.options()?;
        if self.iso_image.is_some() {
            return Ok(props);
        }
        let needs = |what: &str| {
            Error::failed(format!("a new disk at {} needs its `{what}`", self.disk)).at("disk")
        };
        let storage = self.storage.as_deref().ok_or_else(|| needs("storage"))?;
        let volume = if let Some(source) = &self.import_from {
            props.set("import-from", source)?;
            format!("{storage}:0")
        } else if props.get("media") == Some("cdrom") {
            storage.to_owned()
        } else {
            let size = self.size.as_deref().ok_or_else(|| needs("size"))?;
            format!("{storage}:{}", size.trim_end_matches('G'))
        };
        props.set("file", &volume)?;
        if let Some(format) = &self.format {
            props.set("format", format)?;
        }
        Ok(props)
    }

    /// The arguments for a new disk that `drive` does not match.
    fn unmatched_arguments(&self, guest: &Guest, drive: &Drive) -> Result<Vec<&str>> {
        let slot = &self.disk;
        let mut unmatched = Vec::new();
        if self.storage.is_some() && drive.storage() != self.storage.as_deref() {
            unmatched.push("storage");
        }
        // PVE chooses the size of these itself.
        let has_fixed_size = matches!(bus(slot), Some("efidisk" | "tpmstate"));
        if let Some(size) = &self.size
            && let Ok(size) = format!("{}G", size.trim_end_matches('G')).parse::<DiskSize>()
            && !has_fixed_size
            && drive.size() < Some(size)
        {
            unmatched.push("size");
        }
        if let Some(format) = &self.format
            && format != format_of(drive)
        {
            unmatched.push("format");
        }
        if let Some(source) = &self.import_from
            && origin::differs(guest, &origin::import_field(slot), source)?
        {
            unmatched.push("import_from");
        }
        Ok(unmatched)
    }

    /// `create: forced`. It takes one write, because a slot that is emptied first drops out of the boot order.
    async fn replace(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let label = format!("replace {} of {guest}", self.disk);
        if adapter.observer.done(&label).is_some() {
            return Ok(unchanged(guest));
        }
        let settings = Settings::one(&self.disk, &self.new_drive()?.to_string())?.replacing_disks();
        let mut update = adapter.update(guest.clone(), &settings, None).await?;
        update.label = Some(label);
        update.plan(|report| report)
    }
}
