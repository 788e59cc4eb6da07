//! The `disks` argument, each of whose entries becomes a `vm_disk` task.

use indexmap::IndexMap;
use pvbook_converge::{Error, ErrorKind, Halt, Json, Map, Module, Result, Stages};
use pvbook_pve::DiskSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::disk::VmDisk;
use crate::pve::guest::drive::Format;
use crate::pve::guest::settings::Settings;

/// The arguments of `vm_disk` that an entry takes under the same name.
const OWN_KEYS: [&str; 5] = ["size", "storage", "format", "import_from", "delete"];

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a map such as { size: 20G, storage: ceph }")]
pub(crate) struct Disk {
    pub size: Option<DiskSize>,
    pub storage: Option<String>,
    pub format: Option<Format>,
    import_from: Option<String>,
    #[serde(default)]
    delete: Vec<String>,
    /// PVE's drive options.
    #[serde(flatten)]
    options: Map,
}

/// By slot, in the task's order.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Disks(#[schemars(with = "Map")] pub IndexMap<String, Disk>);

/// Has an error of `vm_disk` point at the entry of `slot`.
fn blame(slot: &str, mut error: Error) -> Error {
    for key in OWN_KEYS {
        error = error.moving_argument(key, &["disks", slot, key]);
    }
    for key in ["disk", "options", "volume"] {
        error = error.moving_argument(key, &["disks", slot]);
    }
    error
}

impl Disk {
    fn task(&self, guest: &GuestSelector, slot: &str) -> VmDisk {
        let mut options = self.options.clone();
        options.retain(|_, value| *value != Json::Null);
        VmDisk {
            guest: guest.clone(),
            disk: slot.to_owned(),
            size: self.size,
            storage: self.storage.clone(),
            format: self.format,
            import_from: self.import_from.clone(),
            delete: self.delete.clone(),
            options,
            ..VmDisk::default()
        }
    }
}

impl Disks {
    /// `settings` are the task's own, which can name a drive too.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let mut problems = Vec::new();
        for (slot, disk) in &self.0 {
            if let Err(problem) = disk.task(&GuestSelector::default(), slot).check() {
                problems.push(blame(slot, problem));
            }
            problems.extend(check_named_once(slot, settings).err());
        }
        Error::all(problems)
    }

    /// One stage for each disk. A new one that names no storage goes to `default_storage`.
    pub async fn run(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        default_storage: Option<&str>,
    ) -> Result<(), Halt> {
        for (slot, disk) in &self.0 {
            let plan = async || {
                let (_, vm) = guest.vm(stages.observer()).await?;
                let mut task = disk.task(guest, slot);
                if vm.get(slot).is_none() && task.storage.is_none() {
                    task.storage = default_storage.map(str::to_owned);
                }
                let plan = stages.plan(&task).await;
                plan.map_err(|error| blame(slot, stopping_the_play(error)))
            };
            stages.run_with(&format!("disk {slot}"), plan).await?;
        }
        Ok(())
    }
}

/// Refuses a slot of `disks` that the task's own `settings` name too.
pub(super) fn check_named_once(slot: &str, settings: &Settings) -> Result<()> {
    if !settings.names().contains(slot) {
        return Ok(());
    }
    let problem = format!("`{slot}` is in `disks`, and is also set or deleted beside it");
    let error = Error::invalid(problem).help("describe it in `disks` alone");
    Err(error.at(slot).at("disks"))
}

/// A disk that would have to shrink is refused before the play's first write, so that the task's earlier stages do
/// not change a guest which it then cannot finish.
pub(super) fn stopping_the_play(error: Error) -> Error {
    if error.kind() == ErrorKind::Failed && error.blame().path == ["size"] {
        return error.of_kind(ErrorKind::Setup);
    }
    error
}
