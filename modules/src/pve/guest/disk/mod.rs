//! `vm_disk`. Adding, attaching, detaching and options are VM settings, and growing is `disk_resize`; only moving, handing
//! over and destroying are written here.

mod destroy;
mod hand_over;
mod relocate;

use pvbook_cluster::volume::is_stand_in;
use pvbook_converge::{
    AtArgument, Error, Guest, GuestKind, Json, Map, Module, Observer, Plan, Report, Result, Spec,
    UNKNOWN,
};
use pvbook_pve::DiskSize;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use self::destroy::Destruction;
use self::relocate::Relocation;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::disk_resize::DiskResize;
use crate::pve::guest::drive::check_format;
use crate::pve::guest::drive::{Drive, Format, bus};
use crate::pve::guest::settings::{Context, Settings, Update};
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<VmDisk>("vm_disk")
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("disk", "The disk's slot."),
        (
            "volume",
            "The volume in the slot, or the one that this task took out of it.",
        ),
        ("size", "The size of the disk in the slot."),
        ("pending", "The keys whose change waits for a restart."),
        ("reboot_needed", "Whether anything is pending."),
    ])
    .example(
        r#"
- vm_disk: { disk: scsi1, storage: ceph, size: 100G, options: { discard: "on", ssd: true } }
- vm_disk: { disk: scsi2, storage: ceph, import_from: "local:import/data.qcow2" }
- vm_disk: { disk: scsi3, state: detached }
- vm_disk: { disk: scsi4, take_from: { name: db1, disk: scsi1 } }
"#,
    );

/// Adds, imports, moves, grows, detaches or destroys a VM's disk, or takes over that of another VM.
///
/// An empty slot gets a new disk. A disk that is there is never replaced: it is moved if it is on another storage
/// or in another format, and grown if it is smaller, also while the VM runs.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct VmDisk {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The disk's slot, such as `scsi1`. With `state: absent` also a detached one, such as `unused0`.
    pub disk: String,
    /// `detached` keeps the volume as an unused disk; `absent` destroys it.
    #[serde(default)]
    pub state: State,
    /// The storage that it is to be on.
    pub storage: Option<String>,
    /// The size to end with, with its unit: `40G`.
    pub size: Option<DiskSize>,
    /// The image format, on a storage that has a choice.
    pub format: Option<Format>,
    /// An image or another VM's volume to copy into an empty slot, such as `local:import/data.qcow2`.
    pub import_from: Option<String>,
    /// An existing volume to attach. With `detached` or `absent`, any other volume in the slot is refused.
    pub volume: Option<String>,
    /// Another VM's disk to put into an empty slot, without a copy: that VM's `name`, its `vmid` unless pvbook made
    /// it, and its `disk` if that is another slot. It must be on the same node, and stopped unless the disk is detached.
    pub take_from: Option<hand_over::Source>,
    /// PVE's drive options, such as `cache`, `discard`, `iothread`, `ssd` and `backup`. They merge into those there.
    #[serde(default)]
    pub options: Map,
    /// Options to remove.
    #[serde(default)]
    pub delete: Vec<String>,
    /// After a move, keep the old volume as an unused disk.
    #[serde(default)]
    pub keep_source: bool,
    /// The most KiB/s for a move.
    pub bwlimit: Option<u64>,
    /// Let the VM be a template. Its disks cannot be grown.
    #[serde(default)]
    pub allow_template: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Present,
    Detached,
    Absent,
}

pub(crate) enum Observed {
    HandOver(Box<Plan>),
    Slot(Box<Slot>),
}

/// What is to be done with the task's own slot.
pub(crate) struct Slot {
    destruction: Option<Destruction>,
    relocation: Option<Relocation>,
    growth: Option<(DiskResize, <DiskResize as Module>::Observed)>,
    context: Context,
    settings: Settings,
    values: Map,
    warning: Option<String>,
}

fn is_unused(slot: &str) -> bool {
    (0..256).any(|index| slot == format!("unused{index}"))
}

impl VmDisk {
    fn has_fixed_size(&self) -> bool {
        matches!(bus(&self.disk), Some("efidisk" | "tpmstate"))
    }

    /// The settings blame a part of the drive, such as `scsi1.storage`. Here that is an argument, or one of `options`.
    fn blame_own_argument(&self, error: Error) -> Error {
        let part = error.blame().path.get(1).cloned();
        let argument = match part.as_deref() {
            Some("file") => "volume",
            Some("import-from") => "import_from",
            Some(own @ ("storage" | "size" | "format")) => own,
            Some(_) => "options",
            None if self.volume.is_some() => "volume",
            None => "disk",
        };
        error.renaming_argument(&self.disk, argument)
    }

    /// The settings to write, given whether the slot is `empty`.
    fn settings(&self, empty: bool) -> Result<Settings> {
        match self.state {
            State::Detached if !empty => return Settings::one("delete", &self.disk),
            State::Detached | State::Absent => return Ok(Settings::default()),
            State::Present => {}
        }
        let mut parts = self.options.clone();
        if let Some(volume) = &self.volume {
            parts.insert("file".into(), json!(volume));
        } else if empty {
            // An import has its source's size, and is grown afterwards.
            let size = self.size.filter(|_| self.import_from.is_none());
            let of_new_disk = [
                ("storage", json!(self.storage)),
                ("size", json!(size.map(|size| size.to_string()))),
                ("format", json!(self.format.map(Format::word))),
                ("import-from", json!(self.import_from)),
            ];
            for (key, value) in of_new_disk {
                if !value.is_null() {
                    parts.insert(key.into(), value);
                }
            }
        }
        let removed = self
            .delete
            .iter()
            .map(|part| format!("{}.{part}", self.disk))
            .collect::<Json>();
        Settings::parse(Map::from_iter([
            (self.disk.clone(), parts.into()),
            ("delete".into(), removed),
        ]))
    }

    /// What the slot holds, if that is something that the task may touch.
    fn drive(&self, guest: &Guest) -> Result<Option<Drive>> {
        let disk = &self.disk;
        let Some(value) = guest.get(disk) else {
            let sized = self.size.is_some() || self.import_from.is_some() || self.has_fixed_size();
            if self.state == State::Present
                && self.volume.is_none()
                && !(sized && self.storage.is_some())
            {
                let help = "to add one, give `storage` with `size` or `import_from`; to attach one, its `volume`";
                let error = Error::setup(format!("{guest} has no disk at {disk}"));
                return Err(error.help(help).at("disk"));
            }
            return Ok(None);
        };
        let drive = Drive {
            slot: disk.clone(),
            props: pvbook_pve::props::Props::parse(disk, value)?,
        };
        if drive.is_cdrom() {
            return Err(Error::setup(format!(
                "{disk} of {guest} is a CD-ROM or cloud-init drive, not a disk"
            ))
            .help("use a free slot; `vm_config` changes such drives")
            .at("disk"));
        }
        if let Some(volume) = &self.volume
            && volume != drive.volume()
        {
            let held = drive.volume();
            if is_stand_in(held) {
                return Err(Error::undetermined(format!(
                    "which volume {disk} of {guest} would hold is not known"
                )));
            }
            let problem =
                format!("{disk} of {guest} holds {held}, not {volume}; nothing was changed");
            return Err(Error::setup(problem).at("volume"));
        }
        Ok(Some(drive))
    }
}

impl Module for VmDisk {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let makes = self.storage.is_some() || self.format.is_some() || self.import_from.is_some();
        let moves = self.keep_source || self.bwlimit.is_some();
        let sets = makes
            || moves
            || self.take_from.is_some()
            || self.size.is_some()
            || !self.options.is_empty()
            || !self.delete.is_empty();
        let own = [
            "file",
            "volume",
            "storage",
            "size",
            "format",
            "import-from",
            "media",
        ];
        refuse_arguments([
            (
                bus(&self.disk).is_none()
                    && !(is_unused(&self.disk) && self.state == State::Absent),
                "disk",
                "`disk` takes a slot such as scsi1, virtio0 or sata0, and with `state: absent` one such as unused0",
            ),
            (
                self.state != State::Present && sets,
                "state",
                "`detached` and `absent` take only `disk` and `volume`",
            ),
            (
                self.volume.is_some() && makes,
                "volume",
                "`volume` does not go with `storage`, `format` or `import_from`",
            ),
            (
                self.take_from.is_some() && (self.volume.is_some() || self.import_from.is_some()),
                "take_from",
                "`take_from` does not go with `volume` or `import_from`",
            ),
            (
                self.take_from.is_some() && !hand_over::takes_data(&self.disk),
                "take_from",
                "`take_from` is for a data disk, and no EFI or TPM disk",
            ),
            (
                self.import_from.is_some() && self.storage.is_none(),
                "import_from",
                "`import_from` needs the `storage` to copy to",
            ),
            (
                moves && self.storage.is_none() && self.format.is_none(),
                if self.keep_source {
                    "keep_source"
                } else {
                    "bwlimit"
                },
                "`keep_source` and `bwlimit` are for a move, so give `storage`",
            ),
            (
                self.size.is_some() && self.has_fixed_size(),
                "size",
                "an EFI or TPM disk has a fixed size",
            ),
            (
                self.size.is_some_and(|size| size.bytes() == 0),
                "size",
                "`size` must be above 0",
            ),
            (
                own.iter().any(|key| self.options.contains_key(*key)),
                "options",
                "`options` cannot hold the volume, storage, size, format, media or source; \
                 use the task's own arguments",
            ),
        ])?;
        if let Some(source) = &self.take_from {
            source.check()?;
        }
        self.settings(false)
            .map_err(|error| self.blame_own_argument(error))?;
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Vm).await?;
        search.allow_template = self.allow_template;
        if let Some(source) = &self.take_from {
            source.check_one_taker(&search, &self.disk)?;
        }
        let pve = &search.pve;
        let guest = search.existing().await?;
        if let Some(source) = &self.take_from
            && let Some(plan) = Box::pin(source.plan(&search, &guest, &self.disk)).await?
        {
            return Ok(Observed::HandOver(Box::new(plan)));
        }
        let mut drive = self.drive(&guest)?;
        let mut destruction = None;
        let mut relocation = None;
        let mut growth = None;
        let mut warning = None;
        let mut volume = json!(drive.as_ref().map(Drive::volume));
        if self.state != State::Present {
            volume = observer.pin("volume", || Ok(volume))?;
            // PVE reuses slots, and only the volume that the task found there is meant.
            drive = drive.filter(|drive| volume == drive.volume());
        }
        match (&drive, self.state) {
            (Some(drive), State::Absent) => {
                destruction = Some(Destruction::observe(&search, &guest, drive).await?)
            }
            (Some(drive), State::Present) => {
                relocation = Relocation::observe(self, &search, &guest, drive).await?;
                warning = relocate::unfreed(self, &search, &guest, drive).await?;
                if let Some(size) = self.size.filter(|size| drive.size() != Some(*size)) {
                    let resize = DiskResize {
                        guest: self.guest.clone(),
                        disk: self.disk.clone(),
                        size,
                    };
                    let observed = resize.observe(observer).await?;
                    growth = Some((resize, observed));
                }
            }
            (None, State::Present) => {
                if let (Some(id), Some(format)) = (&self.storage, self.format) {
                    let storage = pve
                        .storage(&guest.node, id, Some("images"))
                        .await
                        .at("storage")?;
                    check_format(pve, &storage, format).await.at("format")?;
                }
            }
            (_, State::Detached) | (None, State::Absent) => {}
        }
        let mut size = drive
            .as_ref()
            .and_then(Drive::size)
            .map(|size| size.to_string());
        if drive
            .as_ref()
            .is_some_and(|drive| drive.has_unknown_size(&guest))
        {
            size = Some(UNKNOWN.into());
        }
        let mut values = Map::new();
        values.insert("disk".into(), json!(self.disk));
        values.insert("volume".into(), volume);
        values.insert("size".into(), json!(size));
        let blame = |error| self.blame_own_argument(error);
        let settings = self.settings(drive.is_none()).map_err(blame)?;
        let context = Context::observe(observer, pve, guest, &settings, false)
            .await
            .map_err(blame)?;
        Ok(Observed::Slot(Box::new(Slot {
            destruction,
            relocation,
            growth,
            context,
            settings,
            values,
            warning,
        })))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let slot = match observed {
            Observed::HandOver(plan) => return Ok(*plan),
            Observed::Slot(slot) => *slot,
        };
        let Slot {
            destruction,
            relocation,
            growth,
            context,
            settings,
            values,
            warning,
        } = slot;
        // Planned first, so that a shrink is refused before a move; applied after it, on the new storage.
        let growth = growth
            .map(|(resize, observed)| resize.plan(observed))
            .transpose()?;
        match (destruction, relocation, growth) {
            (Some(destruction), ..) => Ok(destruction.plan(&context.guest)),
            (_, Some(relocation), _) => relocation.plan(self, &context.guest),
            (.., Some(plan @ (Plan::Change(_) | Plan::Wait(_)))) => Ok(plan),
            _ => Update::new(context, &settings)
                .plan(|report: Report| report.with_all(values).warn_all(warning)),
        }
    }
}
