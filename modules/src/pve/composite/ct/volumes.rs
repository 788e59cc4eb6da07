//! A container's `disks`, each of whose entries becomes a `ct_config` and a `ct_resize` task.

use indexmap::IndexMap;
use pvbook_converge::{
    Error, ErrorKind, Guest, GuestKind, Halt, Json, Map, Plan, Report, Result, Stages,
};
use pvbook_pve::DiskSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::composite::disks::{check_named_once, stopping_the_play};
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::container::resize::CtResize;
use crate::pve::guest::drive::{Drive, is_mount};
use crate::pve::guest::settings::{CtSettings, Settings};

const ROOT: &str = "rootfs";

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a map such as { size: 20G, mp: /srv/data }")]
struct Volume {
    size: Option<DiskSize>,
    storage: Option<String>,
    #[serde(default)]
    delete: Vec<String>,
    /// PVE's options of a mount point.
    #[serde(flatten)]
    options: Map,
}

/// By slot, in the task's order.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct Volumes(#[schemars(with = "Map")] IndexMap<String, Volume>);

/// Has an error about the setting `slot` point at its entry.
fn blame(slot: &str, error: Error) -> Error {
    error.moving_argument(slot, &["disks", slot])
}

fn parse(slot: &str, given: Map) -> Result<Settings> {
    Settings::parse_for(GuestKind::Container, given)
        .map_err(|error| blame(slot, error).moving_argument("delete", &["disks", slot, "delete"]))
}

async fn plan_settings(
    stages: &Stages<'_>,
    guest: &GuestSelector,
    slot: &str,
    settings: Settings,
) -> Result<Plan> {
    let task = VmConfig {
        guest: guest.clone(),
        rename_from: None,
        allow_template: false,
        settings,
    };
    let plan = stages.plan(&task).await;
    let plan = plan.map_err(|mut error| {
        // A volume that cannot be made is refused before the play's first write.
        if error.kind() == ErrorKind::Failed && error.pve().is_none() {
            error = error.of_kind(ErrorKind::Setup);
        }
        blame(slot, error)
    })?;
    Ok(plan.observing_again())
}

impl Volume {
    fn given_options(&self) -> Map {
        let mut options = self.options.clone();
        options.retain(|_, value| *value != Json::Null);
        options
    }

    /// The setting that makes the volume in an empty slot.
    fn allocation(&self, slot: &str) -> Result<Settings> {
        let mut entry = self.given_options();
        if let Some(storage) = &self.storage {
            entry.insert("storage".into(), storage.as_str().into());
        }
        if let Some(size) = self.size {
            entry.insert("size".into(), size.to_string().into());
        } else if slot == ROOT && self.storage.is_some() {
            entry.insert(
                "size".into(),
                format!("{}G", CtSettings::DEFAULT_ROOT_GIB).into(),
            );
        }
        parse(slot, Map::from_iter([(slot.to_owned(), entry.into())]))
    }

    /// The settings that give a volume which exists its options.
    fn option_settings(&self, slot: &str) -> Result<Settings> {
        let (options, mut given) = (self.given_options(), Map::new());
        if !options.is_empty() {
            given.insert(slot.to_owned(), options.into());
        }
        if !self.delete.is_empty() {
            let removals = self.delete.iter().map(|option| format!("{slot}.{option}"));
            given.insert("delete".to_owned(), removals.collect());
        }
        parse(slot, given)
    }

    /// Refuses a volume that is on another storage than the task's.
    fn check_storage(&self, container: &Guest, present: &Drive) -> Result<()> {
        let (slot, vmid) = (&present.slot, container.vmid);
        let Some(wanted) = self.storage.as_deref() else {
            return Ok(());
        };
        if present.storage() == Some(wanted) {
            return Ok(());
        }
        let place = present.storage().unwrap_or(present.volume());
        let problem = format!("{slot} of {container} is on {place}, not on {wanted}");
        let help = format!(
            "pvbook moves no container's volume; name the storage that it is on, or stop the container and run \
             `pct move-volume {vmid} {slot} {wanted}`"
        );
        Err(Error::setup(problem)
            .help(help)
            .at("storage")
            .at(slot)
            .at("disks"))
    }

    /// Adds the volume if its slot is empty.
    async fn plan_presence(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        slot: &str,
        default_storage: Option<&str>,
    ) -> Result<Plan> {
        let observer = stages.observer();
        let (_, container) = guest.existing(observer, GuestKind::Container).await?;
        let drives = Drive::all(&container)?;
        if let Some(present) = drives.iter().find(|drive| drive.slot == slot) {
            self.check_storage(&container, present)?;
            return Ok(Report::new().into());
        }
        let settings = CtSettings(self.allocation(slot)?).on_storage(default_storage)?;
        plan_settings(stages, guest, slot, settings).await
    }
}

impl Volumes {
    /// `settings` are the task's own, which can name a volume too.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let mut problems = Vec::new();
        for (slot, volume) in &self.0 {
            if !is_mount(slot) {
                let error = Error::invalid(format!("{slot:?} is not a container's volume"))
                    .help("give rootfs, or a mount point such as mp0");
                problems.push(error.at(slot).at("disks"));
                continue;
            }
            problems.extend(volume.option_settings(slot).err());
            problems.extend(check_named_once(slot, settings).err());
        }
        Error::all(problems)
    }

    pub fn root_storage(&self) -> Option<&str> {
        self.0.get(ROOT)?.storage.as_deref()
    }

    /// The volumes that the request which creates a container can make.
    pub fn for_creation(&self) -> Result<Settings> {
        let mut settings = Settings::parse_for(GuestKind::Container, Map::new())?;
        for (slot, volume) in &self.0 {
            if volume.size.is_some() || (slot == ROOT && volume.storage.is_some()) {
                settings = volume.allocation(slot)?.over(settings);
            }
        }
        Ok(settings)
    }

    /// Has an error about [`Volumes::for_creation`] point at the entry at fault.
    pub fn blame_all(&self, error: Error) -> Error {
        self.0.keys().fold(error, |error, slot| blame(slot, error))
    }

    /// Up to three stages for each volume. A new one that names no storage goes to `default_storage`.
    pub async fn run(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        default_storage: Option<&str>,
    ) -> Result<(), Halt> {
        for (slot, volume) in &self.0 {
            let presence = async || {
                volume
                    .plan_presence(stages, guest, slot, default_storage)
                    .await
            };
            stages.run_with(&format!("volume {slot}"), presence).await?;

            // It grows before its options change, as a pending value would keep the old size.
            if let Some(size) = volume.size {
                let task = CtResize {
                    guest: guest.clone(),
                    disk: Some(slot.clone()),
                    size,
                };
                let blame = |error| {
                    stopping_the_play(error)
                        .moving_argument("size", &["disks", slot, "size"])
                        .moving_argument("disk", &["disks", slot])
                };
                let resized = stages.run(&format!("size of {slot}"), &task).await;
                resized.map_err(|halt| halt.map_error(blame))?;
            }

            let options = volume.option_settings(slot)?;
            if !options.is_empty() {
                let plan = async || plan_settings(stages, guest, slot, options).await;
                stages.run_with(&format!("options of {slot}"), plan).await?;
            }
        }
        Ok(())
    }
}
