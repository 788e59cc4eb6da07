//! What an ISO means to a guest that may have booted with other data.

use pvbook_converge::{Error, Guest, Json, Observer, Pve, Result};

use super::CloudinitIso;
use super::data::Seed;
use crate::pve::cloudinit::regen::vendor_edit;
use crate::pve::guest::cloud_init::delivery::Obstacle;
use crate::pve::guest::cloud_init::isos;
use crate::pve::guest::drive::Drive;

/// The pinned warning that first-boot work is not done again. It is found before the ISO is attached.
const NOT_REPEATED: &str = "not repeated";

pub(super) struct Novelty {
    /// The same file on another storage or node is nothing new to the guest.
    pub is_new_data: bool,
    pub needs_reboot: bool,
    pub reruns_first_boot: bool,
    /// Why the guest would pass over the new data.
    pub problem: Option<Error>,
    pub warning: Option<String>,
}

impl Novelty {
    pub async fn observe(
        task: &CloudinitIso,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        seed: &Seed,
    ) -> Result<Self> {
        let attached = isos::attached(guest)?;
        let old_volid = attached.as_ref().map_or("", Drive::volume);
        let old_name = old_volid.rsplit('/').next().unwrap_or_default();
        let had_data = attached.is_some() || Drive::cloud_init(guest)?.is_some();
        let may_have_booted = !pve.never_booted(guest);
        let is_same_instance = seed.is_instance_of(old_name);
        let reruns = may_have_booted && had_data && !is_same_instance;
        let is_new_data = old_name != seed.file_name;
        let mut novelty = Self {
            is_new_data,
            needs_reboot: is_new_data,
            reruns_first_boot: observer.pin("reruns", || Ok(reruns.into()))? == true,
            problem: None,
            warning: None,
        };
        if is_new_data && is_same_instance && may_have_booted {
            let edit = seed
                .vendor_work(observer)
                .compare(observer, guest, old_name)?;
            // Under an id of the task's own, the user or network data may be new too.
            novelty.needs_reboot = edit.needs_reboot || seed.has_own_id;
            if seed.has_own_id && !task.keep_instance {
                novelty.problem = Some(Obstacle::FixedInstanceId.error(guest).at("meta_data"));
            } else if edit.needs_new_instance && !task.keep_instance {
                let warning = vendor_edit::not_repeated(pve, guest, "`meta_data`").await;
                let warning = warning.map_err(|error| error.at("vendor_data"))?;
                observer.pin(NOT_REPEATED, || Ok(warning.into()))?;
            }
        }
        if let Some(Json::String(warning)) = observer.pinned(NOT_REPEATED) {
            novelty.warning = Some(warning);
        }
        Ok(novelty)
    }
}
