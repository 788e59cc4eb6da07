//! The stages that give a VM the task's cloud-init data: its snippets and PVE's drive, or an ISO.

use pvbook_converge::{Error, Guest, Halt, Json, Map, Observer, Plan, Report, Result, Stages};
use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{Delivery, Parts, Way, Wishes};
use crate::arguments::refuse_arguments;
use crate::pve::cloudinit::iso::CloudinitIso;
use crate::pve::cloudinit::regen::CloudinitRegen;
use crate::pve::cloudinit::snippet::SnippetUpload;
use crate::pve::guest::cloud_init::{delivery, inputs, isos, own_snippets};
use crate::pve::guest::common::{Description, GuestSelector, Marker};
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::creation::is_made_by_this_task;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::{Context, Settings, Update};

const DELIVERY: &str = "delivery of the cloud-init data";

#[derive(Deserialize, JsonSchema)]
pub(super) struct CloudInit {
    /// Replaces PVE's user data, and so `ciuser`, `cipassword` and `sshkeys`. A map becomes cloud-config. An empty
    /// text removes it.
    #[schemars(extend("type" = ["string", "object"], "writeOnly" = true, "x-document" = true))]
    user_data: Option<Json>,
    /// Adds to the user data. A map becomes cloud-config. An empty text removes it.
    #[schemars(extend("type" = ["string", "object"], "writeOnly" = true, "x-document" = true))]
    vendor_data: Option<Json>,
    /// Replaces PVE's network data, in cloud-init's version 1 or 2. An empty text removes it.
    #[schemars(extend("type" = ["string", "object"]))]
    network_data: Option<Json>,
    /// How that data reaches the VM. By default a VM keeps the way that it has, and a new one gets snippets if pvbook
    /// can write them over SSH, or else an ISO.
    cloud_init: Option<Way>,
    /// The storage for the snippets or the ISO. By default the one in use, else a shared one, else `local`.
    cloud_init_storage: Option<String>,
}

fn is_empty(data: &Json) -> bool {
    data.as_str().is_some_and(|text| text.trim().is_empty())
}

/// Has an error of the modules for cloud-init point at the task's own argument.
fn blame(error: Error) -> Error {
    error.renaming_argument("storage", "cloud_init_storage")
}

/// Whether `cloudinit_regen` has work or a record to keep for a VM whose task gives no data. For any other, the write
/// of its settings already notes that it needs a reboot, and PVE builds the image at the start.
fn needs_regen(guest: &Guest) -> Result<bool> {
    let Some(drive) = Drive::cloud_init(guest)? else {
        return Ok(guest.config.keys().any(|key| delivery::is_setting(key)));
    };
    let marker = Description::of(guest)?.marker;
    Ok(
        marker.as_ref().is_some_and(inputs::recorded)
            || delivery::may_be_unseen(guest, &drive.slot),
    )
}

/// Notes the storage in the marker before the first snippet goes there, so that a destroy finds every one.
async fn plan_note(observer: &Observer, guest: &GuestSelector, storage: &str) -> Result<Plan> {
    let (pve, vm) = guest.vm(observer).await?;
    if own_snippets::storages(&vm)?.iter().any(|id| id == storage) {
        return Ok(Report::new().into());
    }
    let (vmid, unchanged) = (vm.vmid, Settings::default());
    let context = Context::observe(observer, &pve, vm, &unchanged, true).await?;
    let mut update = Update::new(context, &unchanged);
    let marker = &mut update.description.marker;
    own_snippets::note(marker.get_or_insert_with(|| Marker::new(vmid)), storage);
    update.plan(|report| report)
}

impl CloudInit {
    fn given(&self) -> [(&'static str, Option<&Json>); 3] {
        [
            ("user", self.user_data.as_ref()),
            ("network", self.network_data.as_ref()),
            ("vendor", self.vendor_data.as_ref()),
        ]
    }

    fn has_data(&self) -> bool {
        self.given().iter().any(|(_, data)| data.is_some())
    }

    /// `settings` are the task's own.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let only_deletes = settings.text("cicustom").is_none();
        let leaves_snippets = only_deletes && self.cloud_init == Some(Way::Iso);
        refuse_arguments([
            (
                !self.has_data() && self.cloud_init.is_some(),
                "cloud_init",
                "`cloud_init` goes with `user_data`, `vendor_data` or `network_data`",
            ),
            (
                !self.has_data() && self.cloud_init_storage.is_some(),
                "cloud_init_storage",
                "`cloud_init_storage` goes with `user_data`, `vendor_data` or `network_data`",
            ),
            (
                self.has_data() && settings.names().contains("cicustom") && !leaves_snippets,
                "cicustom",
                "`user_data`, `vendor_data` and `network_data` set `cicustom`, so the task cannot; \
                 `delete: cicustom` goes with `cloud_init: iso`",
            ),
        ])
    }

    fn iso_task(&self, guest: &GuestSelector) -> CloudinitIso {
        let unless_empty = |data: &Option<Json>| data.clone().filter(|data| !is_empty(data));
        CloudinitIso {
            guest: guest.clone(),
            user_data: unless_empty(&self.user_data),
            vendor_data: unless_empty(&self.vendor_data),
            network_data: unless_empty(&self.network_data),
            ..CloudinitIso::default()
        }
    }

    /// The task's data, checked.
    fn parts(&self, observer: &Observer) -> Result<Parts> {
        let mut parts = self.iso_task(&GuestSelector::default()).parts(observer)?;
        for (part, data) in self.given() {
            if data.is_some_and(is_empty) {
                parts.push((part, String::new()));
            }
        }
        Ok(parts)
    }

    fn wishes(&self, parts: Parts, wants_ha: bool) -> Wishes<'_> {
        Wishes {
            parts,
            way: self.cloud_init,
            storage: self.cloud_init_storage.as_deref(),
            wants_ha,
        }
    }

    /// The `cicustom` of a VM that this task has just made, if it is to have snippets. It cannot start until they are
    /// there, so it never boots without them. This also refuses bad data before the VM is made.
    pub async fn first_settings(
        &self,
        observer: &Observer,
        guest: &GuestSelector,
        wants_ha: bool,
    ) -> Result<Option<Settings>> {
        let parts = self.parts(observer)?;
        if parts.is_empty() || !is_made_by_this_task(observer) {
            return Ok(None);
        }
        let search = guest.search(observer, Default::default()).await?;
        if search.pve.whereabouts(&search.selector).await?.is_none() {
            return Ok(None);
        }
        // Whatever is wrong with what is found here is for the clone to report.
        let Ok(Some(vm)) = search.optional().await else {
            return Ok(None);
        };
        let description = Description::of(&vm)?;
        let place = description.field(Marker::PLACE);
        let has_arrived = place.is_none_or(|node| node == vm.node.as_str());
        if !has_arrived || !search.pve.never_booted(&vm) {
            return Ok(None);
        }
        let wishes = self.wishes(parts, wants_ha);
        let delivery = Delivery::observe(observer, &search.pve, &vm, &wishes).await;
        delivery.map_err(blame)?.cicustom(&vm).map(Some)
    }

    /// Has an error about the `cicustom` that the data sets point at the data.
    pub fn blame_for_cicustom(&self, error: Error) -> Error {
        match self.given().iter().find(|(_, data)| data.is_some()) {
            Some((part, _)) => error.renaming_argument("cicustom", &format!("{part}_data")),
            None => error,
        }
    }

    /// The way that the task's data has taken, if it gives any.
    pub async fn run(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        wants_ha: bool,
    ) -> Result<Option<Way>, Halt> {
        let observer = stages.observer();
        let (pve, vm) = guest.vm(observer).await?;
        // It is decided once, as the first write changes what it is decided by.
        let delivery: Delivery = match observer.pinned(DELIVERY).map(serde_json::from_value) {
            Some(Ok(delivery)) => delivery,
            _ => {
                let wishes = self.wishes(self.parts(observer)?, wants_ha);
                let delivery = Delivery::observe(observer, &pve, &vm, &wishes).await;
                let delivery = delivery.map_err(blame)?;
                observer.pin(DELIVERY, || Ok(serde_json::json!(delivery)))?;
                delivery
            }
        };
        let result = match delivery.way {
            Some(Way::Iso) => self.run_iso(stages, guest, &delivery).await,
            _ => {
                self.run_snippets(stages, guest, &vm, &delivery, wants_ha)
                    .await
            }
        };
        result.map_err(|halt| halt.map_error(|error| self.blame_for_cicustom(blame(error))))?;
        Ok(delivery.way)
    }

    async fn run_iso(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        delivery: &Delivery,
    ) -> Result<(), Halt> {
        let mut task = self.iso_task(guest);
        task.storage.clone_from(&delivery.storage);
        if let Some(id) = &delivery.instance_id {
            let meta_data = Map::from_iter([("instance-id".to_owned(), id.as_str().into())]);
            task.meta_data = Some(meta_data.into());
            // The id changes with all that takes a new instance.
            task.keep_instance = true;
        }
        stages.run("ISO", &task).await?;
        Ok(())
    }

    async fn run_snippets(
        &self,
        stages: &Stages<'_>,
        guest: &GuestSelector,
        vm: &Guest,
        delivery: &Delivery,
        wants_ha: bool,
    ) -> Result<(), Halt> {
        if let Some(storage) = &delivery.storage {
            let note = async || plan_note(stages.observer(), guest, storage).await;
            stages.run_with("note the snippets' storage", note).await?;
            for (part, content) in &delivery.uploads {
                let task = SnippetUpload {
                    guest: guest.clone(),
                    storage: storage.clone(),
                    filename: own_snippets::filename(vm.vmid, part),
                    content: Some(content.clone()),
                    all_nodes: wants_ha.then_some(true),
                    ..SnippetUpload::default()
                };
                // User and vendor data may hold passwords.
                let upload = async || Ok(stages.plan(&task).await?.with_private_diffs());
                stages.run_with(&format!("{part} snippet"), upload).await?;
            }
        }
        let cicustom = VmConfig {
            guest: guest.clone(),
            rename_from: None,
            allow_template: false,
            settings: delivery.cicustom(vm)?,
        };
        if !cicustom.settings.is_empty() {
            stages.run("cicustom", &cicustom).await?;
        }
        let regen = async || {
            let has_iso = isos::attached(vm)?.is_some();
            if has_iso || (delivery.way.is_none() && !needs_regen(vm)?) {
                return Ok(Report::new().into());
            }
            let task = CloudinitRegen {
                guest: guest.clone(),
                ..CloudinitRegen::default()
            };
            stages.plan(&task).await
        };
        stages.run_with("cloud-init drive", regen).await?;
        Ok(())
    }
}
