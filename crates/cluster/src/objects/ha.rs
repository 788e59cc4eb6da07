//! HA's resources, groups and rules.

use pvbook_pve::{Version, Vmid};

use super::fields::{field, remove_item, set};
use super::{ObjectChange, ObjectEffect, ObjectList};
use crate::{Effect, Guest, Json, NotModelled, PowerState, Pve, Result, Scope};

pub const HA_RESOURCES: ObjectList = ObjectList::new("/cluster/ha/resources", "sid");
pub const HA_GROUPS: ObjectList = ObjectList::new("/cluster/ha/groups", "group");
pub const HA_RULES: ObjectList = ObjectList::new("/cluster/ha/rules", "rule");

/// From this version on, HA has rules and no groups.
pub const RULES_VERSION: Version = Version::new(9, 0);

impl Guest {
    /// The guest's id among HA's resources, such as `vm:100`.
    pub fn ha_id(&self) -> String {
        format!("{}:{}", self.kind.prefix(), self.vmid)
    }
}

pub(super) fn vmid_of(ha_id: &str) -> Option<Vmid> {
    let (_, vmid) = ha_id.split_once(':')?;
    vmid.parse().ok()
}

pub(crate) fn entry_scope(guest: &Guest) -> Scope {
    HA_RESOURCES.object(&guest.ha_id()).scope()
}

impl Effect {
    /// HA is asked to keep the guest in this state.
    pub fn ha_state(guest: &Guest, state: &str) -> Self {
        Self::ha_update(guest, serde_json::json!({ "state": state }))
    }

    /// The guest's HA entry gets the fields of this JSON object. A null one is unset.
    pub fn ha_update(guest: &Guest, fields: Json) -> Self {
        let fields = fields.as_object().cloned().unwrap_or_default();
        Self::object(
            HA_RESOURCES.object(&guest.ha_id()),
            ObjectChange::Update(fields),
        )
    }
}

impl ObjectEffect {
    /// For an effect on an HA entry: whether HA manages the guest afterwards. `None` if that stays as it was.
    pub fn ha_managed(&self) -> Option<bool> {
        match (&self.change, self.sets("state")) {
            (ObjectChange::Remove, _) => Some(false),
            (_, Some(state)) => Some(state != "ignored"),
            (ObjectChange::Create(_), None) => Some(true),
            (ObjectChange::Update(_), None) => None,
        }
    }
}

impl Pve<'_> {
    /// The guest's row among HA's resources. Unlike the guest's status, it also shows one that HA ignores.
    pub async fn ha_entry(&self, guest: &Guest) -> Result<Option<Json>> {
        self.object(HA_RESOURCES, &guest.ha_id()).await
    }
}

pub(super) fn apply_to_resources(
    entries: &mut Vec<Json>,
    effect: &Effect,
) -> Result<(), NotModelled> {
    let is_of = |entry: &Json, vmid| vmid_of(&field(entry, HA_RESOURCES.key)) == Some(vmid);
    match effect {
        Effect::DestroyGuest(guest) => entries.retain(|entry| !is_of(entry, guest.vmid)),
        Effect::SetPower { vmid, state, .. } => {
            if let Some(entry) = entries.iter_mut().find(|entry| is_of(entry, *vmid)) {
                request_power(entry, *state);
            }
        }
        Effect::CreateGuest(_) => {}
        _ => return Err(NotModelled),
    }
    Ok(())
}

/// PVE starts or stops a guest under HA by changing the state that its entry requests (qemu-server, `vm_start` and
/// `vm_stop` in `API2/Qemu.pm`).
fn request_power(entry: &mut Json, power: PowerState) {
    match (field(entry, "state").as_str(), power) {
        ("stopped" | "disabled", PowerState::Running) => set(entry, "state", "started".into()),
        ("" | "started" | "enabled", PowerState::Stopped) => set(entry, "state", "stopped".into()),
        _ => {}
    }
}

/// A resource that goes leaves every rule, and a rule goes with its last resource (pve-ha-manager,
/// `delete_service_from_config` in `Config.pm`).
pub(super) fn apply_to_rules(rules: &mut Vec<Json>, effect: &Effect) -> Result<(), NotModelled> {
    let gone = match effect {
        Effect::DestroyGuest(guest) => guest.ha_id(),
        Effect::Object(effect) => match effect.removed_from(HA_RESOURCES) {
            Some(id) => id.to_owned(),
            None => return Ok(()),
        },
        Effect::LeaveBackupJobs(_) => return Ok(()),
        _ => return Err(NotModelled),
    };
    rules.retain_mut(|rule| !remove_item(rule, "resources", &gone));
    Ok(())
}
