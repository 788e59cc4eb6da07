//! What a clone records in its marker of the guest that it was made from.

use pvbook_cluster::sha256;
use pvbook_converge::{Guest, GuestKind, Result};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;

use super::{Description, Marker};
use crate::pve::guest::drive::Drive;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClonedFrom {
    pub vmid: Vmid,
    pub name: Option<String>,
    /// Tells the source from a later guest of the same id.
    pub identity: Option<String>,
    pub snapshot: Option<String>,
    /// On LVM-thin and Btrfs, a volume's name does not tell a full clone from a linked one.
    pub is_full: bool,
    /// The slots of the disks that came from the source.
    pub slots: Vec<String>,
}

impl ClonedFrom {
    /// The marker's field for the source's id. The names of the other fields begin with it.
    pub const FIELD: &str = "from";

    pub fn new(source: &Guest, snapshot: Option<&str>, is_full: bool) -> Result<Self> {
        Ok(Self {
            vmid: source.vmid,
            name: Some(source.name().to_owned()).filter(|name| !name.is_empty()),
            identity: identity(source)?,
            snapshot: snapshot.map(str::to_owned),
            is_full,
            slots: disks(source)?.into_iter().map(|disk| disk.slot).collect(),
        })
    }

    pub fn of(description: &Description) -> Option<Self> {
        Self::read(description, Self::FIELD)
    }

    /// The record under `field`, if there is one.
    pub fn read(description: &Description, field: &str) -> Option<Self> {
        let part = |name: &str| description.field(&format!("{field}.{name}"));
        let slots = part("disks").unwrap_or_default().split_terminator(',');
        Some(Self {
            vmid: description.field(field)?.parse().ok()?,
            name: part("name").map(str::to_owned),
            identity: part("id").map(str::to_owned),
            snapshot: part("snapshot").map(str::to_owned),
            is_full: part("kind") == Some("full"),
            slots: slots.map(str::to_owned).collect(),
        })
    }

    pub fn write(&self, marker: &mut Marker, field: &str) {
        let kind = if self.is_full { "full" } else { "linked" };
        marker.set(field, Some(self.vmid.to_string()));
        for (name, value) in [
            ("name", self.name.clone()),
            ("id", self.identity.clone()),
            ("snapshot", self.snapshot.clone()),
            ("kind", Some(kind.to_owned())),
            ("disks", Some(self.slots.join(","))),
        ] {
            marker.set(&format!("{field}.{name}"), value);
        }
    }

    pub fn erase(marker: &mut Marker, field: &str) {
        marker.set(field, None);
        for name in ["name", "id", "snapshot", "kind", "disks"] {
            marker.set(&format!("{field}.{name}"), None);
        }
    }

    /// Notes that whatever `slot` holds from now on did not come from the source.
    pub fn forget_slot(description: &mut Description, slot: &str) {
        if let (Some(mut record), Some(marker)) = (Self::of(description), &mut description.marker) {
            record.slots.retain(|inherited| inherited != slot);
            record.write(marker, Self::FIELD);
        }
    }

    /// Whether `guest` is the source itself, and not one that was made later under its id.
    pub fn is(&self, guest: &Guest) -> Result<bool> {
        let is_remade = self.identity.is_some() && self.identity != identity(guest)?;
        Ok(guest.vmid == self.vmid && !is_remade)
    }
}

impl std::fmt::Display for ClonedFrom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.vmid)?;
        match &self.name {
            Some(name) => write!(f, " ({name})"),
            None => Ok(()),
        }
    }
}

/// PVE draws an SMBIOS UUID for each VM that it creates or clones, and notes the time of a creation in `meta`
/// (qemu-server, `create_vm` and `clone_vm` in API2/Qemu.pm). A rename, a move and a restore keep both.
fn identity(guest: &Guest) -> Result<Option<String>> {
    if guest.kind != GuestKind::Vm {
        return Ok(None);
    }
    let smbios = Props::parse("smbios1", guest.get("smbios1").unwrap_or_default())?;
    let uuid = smbios.get("uuid").unwrap_or_default();
    let mut meta = guest.get("meta").unwrap_or_default().split(',');
    let created = meta.find(|part| part.starts_with("ctime="));
    let both = format!("{uuid} {}", created.unwrap_or_default());
    Ok(Some(format!("{:.12}", sha256(both.as_bytes()))))
}

/// The drives that hold a guest's data, of which a clone gets its own.
pub(crate) fn disks(guest: &Guest) -> Result<Vec<Drive>> {
    let mut drives = Drive::all(guest)?;
    drives.retain(|drive| drive.is_owned() && !drive.is_cloud_init());
    Ok(drives)
}

/// The slots in the guest's boot order, if it has one.
pub(crate) fn boot_order(guest: &Guest) -> Result<Option<Vec<String>>> {
    let boot = Props::parse("boot", guest.get("boot").unwrap_or_default())?;
    let order = boot.get("order");
    Ok(order.map(|order| order.split(';').map(str::to_owned).collect()))
}

pub(crate) fn boot_disk(guest: &Guest) -> Result<Option<Drive>> {
    let disks = disks(guest)?;
    let order = boot_order(guest)?.unwrap_or_default();
    let mut candidates = order
        .iter()
        .map(String::as_str)
        .chain(guest.get("bootdisk"))
        .chain(["rootfs", "scsi0", "virtio0", "sata0", "ide0"]);
    let found = candidates.find_map(|slot| disks.iter().find(|disk| disk.slot == slot));
    Ok(found.cloned())
}

/// The disks that came from the guest's source. Without a record, that is taken to be only the one that it boots from.
pub(crate) fn inherited_disks(guest: &Guest, description: &Description) -> Result<Vec<Drive>> {
    let Some(record) = ClonedFrom::of(description) else {
        return Ok(Vec::from_iter(boot_disk(guest)?));
    };
    let mut disks = disks(guest)?;
    disks.retain(|disk| record.slots.contains(&disk.slot));
    Ok(disks)
}
