//! The names that PVE will give to a guest's new volumes.
//!
//! A new disk gets the lowest number that no volume of its guest has on that storage (pve-storage,
//! `get_next_vm_diskname` in Plugin.pm). Only a plan and a hand-over need the names, and list the storage. Where the
//! number is not known, the name has a stand-in for it.

use pvbook_cluster::volume::{Volumes, is_stand_in, stand_in};
use pvbook_converge::{Guest, GuestKind, Observer, Pve, Result, Storage};
use pvbook_pve::Vmid;

use super::format::{Formats, has_base_volumes, holds_images};
use super::{Drive, Format};

/// The size of every cloud-init volume (qemu-server, `CLOUDINIT_DISK_SIZE` in Cloudinit.pm).
const CLOUD_INIT_SIZE: &str = "4M";

/// Hands out names in the order in which it is asked, which must be the order in which PVE allocates.
#[derive(Clone)]
pub(crate) struct VolumeNames {
    owner: Vmid,
    kind: GuestKind,
    is_template: bool,
    targets: Vec<Target>,
    /// The settings that hold a stand-in already, which a new one must differ from.
    with_stand_ins: Vec<String>,
}

/// A storage that gets a volume.
#[derive(Clone)]
struct Target {
    storage: Storage,
    formats: Formats,
    /// The owner's volumes there, if they are known.
    volumes: Option<Vec<String>>,
}

/// What a volume is made as.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Image(Format),
    /// A container's own file system: a ZFS dataset, or a directory.
    Subvolume,
}

impl Target {
    /// Whether a volume is a file in a directory named after its guest.
    fn has_paths(&self) -> bool {
        holds_images(&self.storage) || self.storage.kind == "btrfs"
    }

    fn extension(&self, shape: Shape) -> String {
        match shape {
            Shape::Subvolume if self.has_paths() => ".subvol".to_owned(),
            Shape::Image(format) if self.has_paths() || format != Format::Raw => {
                format!(".{}", format.word())
            }
            _ => String::new(),
        }
    }

    /// The numbers in use. Only on a storage that can hold subvolumes do volumes of other formats count
    /// (pve-storage, `get_vm_disk_number` in Plugin.pm).
    fn numbers(&self, extension: &str) -> Option<Vec<u32>> {
        let all_formats_count = matches!(self.storage.kind.as_str(), "dir" | "btrfs" | "zfspool");
        let mut numbers = Vec::new();
        for volid in self.volumes.as_ref()? {
            if is_stand_in(volid) {
                return None;
            }
            if let Some(number) = disk_number(volid)
                && (all_formats_count || volid.ends_with(extension))
            {
                numbers.push(number);
            }
        }
        Some(numbers)
    }

    /// A container's volume is raw, except on ZFS and where it has no size (pve-container, `alloc_disk` in LXC.pm).
    fn shape_of_mount(&self, mount: &Drive) -> Shape {
        let has_no_size = mount.size().is_none_or(|size| size.bytes() == 0);
        if self.storage.kind == "zfspool" || (self.has_paths() && has_no_size) {
            Shape::Subvolume
        } else {
            Shape::Image(Format::Raw)
        }
    }
}

fn disk_number(volid: &str) -> Option<u32> {
    let (_, rest) = volid.rsplit([':', '/']).next()?.split_once("-disk-")?;
    rest.split('.').next()?.parse().ok()
}

async fn volumes_of(
    pve: &Pve<'_>,
    guest: &Guest,
    storage: &Storage,
) -> Result<Option<Vec<String>>> {
    let key = if guest.is_foreseen() {
        Volumes::disks_of_new(storage, guest)
    } else {
        Volumes::disks(storage, guest)
    };
    match pve.read(key).await {
        Ok(listing) if listing.is_complete() => {
            let volumes = listing.known().iter();
            Ok(Some(volumes.map(|volume| volume.volid.clone()).collect()))
        }
        Ok(_) => Ok(None),
        // A run can do without the names, so a refusal to list the storage must not fail a task.
        Err(error) if error.pve().is_some() => Ok(None),
        Err(error) => Err(error),
    }
}

impl VolumeNames {
    /// For a write that gives `guest` no volume.
    pub fn none(guest: &Guest) -> Self {
        let settings = guest
            .config
            .values()
            .chain(guest.pending.values().flatten());
        Self {
            owner: guest.vmid,
            kind: guest.kind,
            is_template: guest.is_template(),
            targets: Vec::new(),
            with_stand_ins: settings
                .filter(|value| is_stand_in(value))
                .cloned()
                .collect(),
        }
    }

    /// As [`VolumeNames::observe`], which asks a storage only in a plan. This asks in a run too.
    pub async fn read(pve: &Pve<'_>, guest: &Guest, storage: &Storage) -> Result<Self> {
        let mut names = Self::none(guest);
        names.targets.push(Target {
            storage: storage.clone(),
            formats: Formats::read(pve, storage).await?,
            volumes: volumes_of(pve, guest, storage).await?,
        });
        Ok(names)
    }

    /// For a write that gives `guest`, as it is before that write, volumes on these storages.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        storages: &[Storage],
    ) -> Result<Self> {
        let mut names = Self::none(guest);
        for storage in storages {
            if names.target(&storage.id).is_some() {
                continue;
            }
            let mut target = Target {
                storage: storage.clone(),
                formats: Formats::usual(storage),
                volumes: None,
            };
            if observer.check_mode() && guest.kind == GuestKind::Vm {
                target.formats = Formats::read(pve, storage).await?;
            }
            if observer.check_mode() && !observer.is_preflight() {
                target.volumes = volumes_of(pve, guest, storage).await?;
            }
            names.targets.push(target);
        }
        Ok(names)
    }

    /// Says that PVE allocates a disk on each of `storages` in no fixed order. Two on one storage may then swap numbers.
    pub fn allocated_in_any_order(&mut self, storages: &[&str]) {
        for target in &mut self.targets {
            if storages
                .iter()
                .filter(|id| **id == target.storage.id)
                .count()
                > 1
            {
                target.volumes = None;
            }
        }
    }

    /// For a write that frees some volumes and makes others, so that no number can be told.
    pub fn forget_numbers(&mut self) {
        for target in &mut self.targets {
            target.volumes = None;
        }
    }

    /// The drive once PVE has made a new volume for it, which is empty or imported (qemu-server, `create_disks`).
    pub fn allocate(&mut self, mut drive: Drive, storage: &str) -> Result<Drive> {
        let source = drive.props.remove("import-from");
        let source_volume = source.filter(|source| !source.starts_with('/'));
        let mut format = drive.props.remove("format");
        if drive.is_cloud_init() {
            drive.props.set("media", "cdrom")?;
            format.get_or_insert_with(|| Format::Qcow2.word().to_owned());
        } else if let Some(source) = &source_volume {
            let extension = source.rsplit_once('.').map(|(_, extension)| extension);
            let is_image = matches!(extension, Some("qcow2" | "vmdk"));
            format
                .get_or_insert_with(|| extension.filter(|_| is_image).unwrap_or("raw").to_owned());
        }
        let drive = self.name(drive, storage, format.as_deref(), None)?;
        // A template's new disk becomes a base volume, unless it is imported from another volume.
        let becomes_base = self.is_template
            && source_volume.is_none()
            && self.kind == GuestKind::Vm
            && !drive.is_cloud_init()
            && self
                .target(storage)
                .is_some_and(|target| has_base_volumes(&target.storage));
        if becomes_base {
            drive.into_base()
        } else {
            Ok(drive)
        }
    }

    /// The drive once PVE has copied its volume, by default in the same format (qemu-server, `clone_disk`).
    pub fn copy(&mut self, mut drive: Drive, storage: &str, format: Option<&str>) -> Result<Drive> {
        drive.props.remove("format");
        if drive.is_cloud_init() {
            drive.props.set("size", CLOUD_INIT_SIZE)?;
        }
        let format = format.unwrap_or(drive.format()).to_owned();
        self.name(drive, storage, Some(&format), None)
    }

    /// The drive once an offline migration has taken it to `storage`. It keeps its number if that is free there
    /// (pve-storage, `storage_migrate` in Storage.pm).
    pub fn migrate(&mut self, drive: Drive, storage: &str) -> Result<Drive> {
        let format = drive.format().to_owned();
        let number = disk_number(drive.volume());
        if is_stand_in(drive.volume()) {
            for target in self
                .targets
                .iter_mut()
                .filter(|target| target.storage.id == storage)
            {
                target.volumes = None;
            }
        }
        self.name(drive, storage, Some(&format), number)
    }

    /// The drive of a linked clone. Its volume's name begins with its base's wherever it depends on that, and in
    /// files it is always qcow2 (pve-storage, each plugin's `clone_image`).
    pub fn link(&mut self, mut drive: Drive, from_snapshot: bool) -> Result<Drive> {
        let base = drive.volume().to_owned();
        let storage = drive.storage().unwrap_or_default().to_owned();
        drive.props.remove("format");
        let stands_alone =
            |target: &Target| matches!(target.storage.kind.as_str(), "lvmthin" | "btrfs");
        let names_base = !from_snapshot && !self.target(&storage).is_some_and(stands_alone);
        let format = match self.target(&storage) {
            Some(target) if holds_images(&target.storage) => Format::Qcow2,
            _ => Format::Raw,
        };
        let mut drive = self.name(drive, &storage, Some(format.word()), None)?;
        if names_base {
            let own = drive.volume().split_once(':').unwrap_or_default().1;
            drive.props.set("file", &format!("{base}/{own}"))?;
        }
        Ok(drive)
    }

    fn target(&self, storage: &str) -> Option<&Target> {
        self.targets
            .iter()
            .find(|target| target.storage.id == storage)
    }

    fn name(
        &mut self,
        mut drive: Drive,
        storage: &str,
        format: Option<&str>,
        preferred_number: Option<u32>,
    ) -> Result<Drive> {
        let owner = self.owner;
        let (mut directory, mut extension) = (String::new(), String::new());
        let mut prefix = "vm";
        let mut numbers = None;
        if let Some(target) = self.target(storage) {
            let shape = match self.kind {
                GuestKind::Vm => Shape::Image(target.formats.resolve(format)),
                GuestKind::Container => target.shape_of_mount(&drive),
            };
            if shape == Shape::Subvolume {
                prefix = "subvol";
            }
            if target.has_paths() {
                directory = format!("{owner}/");
            }
            extension = target.extension(shape);
            numbers = target.numbers(&extension);
        }
        let ending = match numbers {
            _ if drive.is_cloud_init() => "cloudinit".to_owned(),
            Some(used) => {
                let mut candidates = preferred_number.into_iter().chain(0..);
                let number = candidates.find(|number| !used.contains(number));
                format!("disk-{}", number.unwrap_or_default())
            }
            None => format!("disk-{}", self.new_stand_in()),
        };
        let volid = format!("{storage}:{directory}{prefix}-{owner}-{ending}{extension}");
        for target in self
            .targets
            .iter_mut()
            .filter(|target| target.storage.id == storage)
        {
            if let Some(volumes) = &mut target.volumes {
                volumes.push(volid.clone());
            }
        }
        drive.props.set("file", &volid)?;
        drive.props.sort();
        Ok(drive)
    }

    fn new_stand_in(&mut self) -> String {
        let is_unused = |text: &String| !self.with_stand_ins.iter().any(|used| used.contains(text));
        let mut candidates = (1..).map(|count: u32| stand_in(count.to_string()));
        let text = candidates.find(is_unused).unwrap_or_default();
        self.with_stand_ins.push(text.clone());
        text
    }
}
