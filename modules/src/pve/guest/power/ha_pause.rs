//! Having HA ignore a guest for the length of a shutdown.
//!
//! Asked to stop a guest, HA goes by its own rule: it always cuts the power of a VM that outlasts the timeout, and never
//! that of a container (pve-ha-manager, `shutdown` in `HA/Resources/PVEVM.pm` and `PVECT.pm`). For `force` to decide,
//! the resource is set to `ignored`. The same write adds a note to its comment, by which a later run can end the pause.

use pvbook_converge::{
    Change, Diff, Error, Guest, Json, Observer, Plan, Pve, Report, Result, Step, Wait,
};
use pvbook_pve::Request;

use crate::pve::guest::common::{follow_up, ha_id};

const RESOURCES: &str = "/cluster/ha/resources";
const NOTE: &str = "[ignored while pvbook shuts it down]";
const PAUSE: &str = "have HA ignore the guest";

/// A guest's entry among the HA resources.
pub(super) struct HaResource {
    entry: Json,
    others: Vec<Json>,
}

pub(super) async fn may_pause(pve: &Pve<'_>) -> Result<bool> {
    Ok(pve.may("/", "Sys.Console").await? && pve.may("/", "Sys.Audit").await?)
}

/// The HA manager drops an ignored resource only in its next round, and until then would start the guest again.
/// `/cluster/resources` gives the manager's state while it has one, and the configured state after that.
pub(super) async fn wait_for_manager(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Option<Wait>> {
    if observer.check_mode() {
        return Ok(None);
    }
    let guests = pve
        .shared_now("/cluster/resources", &[("type", "vm")])
        .await?;
    Ok((!is_listed_as_ignored(&guests, guest))
        .then(|| follow_up(guest, "be ignored by the HA manager")))
}

fn is_listed_as_ignored(guests: &Json, guest: &Guest) -> bool {
    let mut rows = guests.as_array().into_iter().flatten();
    rows.any(|row| row["vmid"] == guest.vmid.get() && row["hastate"] == "ignored")
}

impl HaResource {
    async fn read(pve: &Pve<'_>, guest: &Guest) -> Result<Option<Self>> {
        let mut others = pve
            .shared_now(RESOURCES, &[])
            .await?
            .as_array()
            .cloned()
            .unwrap_or_default();
        let own = others.iter().position(|entry| entry["sid"] == ha_id(guest));
        Ok(own.map(|index| Self {
            entry: others.remove(index),
            others,
        }))
    }

    /// The resource, if this run or an interrupted one has paused it.
    pub async fn paused(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        ha_managed: bool,
    ) -> Result<Option<Self>> {
        if ha_managed {
            return Ok(None);
        }
        let asked = observer.done(PAUSE).is_some() || observer.uncertain(PAUSE);
        let suspect = asked || pve.is_listed_under_ha(guest.vmid);
        if !suspect || !pve.may("/", "Sys.Audit").await? {
            return Ok(None);
        }
        Ok(Self::read(pve, guest)
            .await?
            .filter(|own| is_paused(&own.entry)))
    }

    fn comment(&self) -> &str {
        self.entry["comment"].as_str().unwrap_or_default().trim()
    }

    pub async fn pause(pve: &Pve<'_>, guest: &Guest) -> Result<Plan> {
        let missing = || Error::failed(format!("HA manages {guest}, but does not list it"));
        let resource = Self::read(pve, guest).await?.ok_or_else(missing)?;
        let undo = request(guest, "started", resource.comment());
        let comment = format!("{} {NOTE}", resource.comment());
        let step = resource.step(PAUSE, guest, "ignored", comment.trim());
        Ok(change(
            guest,
            step.leaves_interim(Some(undo), still_ignored(guest)),
            "started",
            "ignored",
        ))
    }

    /// Hands the guest back to HA, to be kept as it now is.
    pub fn resume(self, guest: &Guest, running: bool) -> Plan {
        let comment = self.comment().trim_end_matches(NOTE).trim().to_owned();
        let state = if running { "started" } else { "stopped" };
        let step = self.step("hand the guest back to HA", guest, state, &comment);
        change(guest, step.ends_interim(), "ignored", state)
    }

    fn step(self, label: &str, guest: &Guest, state: &str, comment: &str) -> Step {
        let Self {
            mut entry,
            mut others,
        } = self;
        if let Some(fields) = entry.as_object_mut() {
            fields.insert("state".into(), state.into());
            fields.insert("comment".into(), comment.into());
        }
        others.push(entry);
        Step::api_without_effect(label, request(guest, state, comment))
            .on_guest_despite_lock(guest.vmid)
            .wait_before_resending()
            .requires("/", "Sys.Console")
            .predicts_fact(RESOURCES, others)
            .predicts_fact(guest.ha_fact(), state)
    }
}

/// It has no digest, which covers every resource and so would set a fleet's shutdowns against each other.
fn request(guest: &Guest, state: &str, comment: &str) -> Request {
    let request = Request::put(format!("{RESOURCES}/{}", ha_id(guest))).param("state", state);
    match comment {
        "" => request.param("delete", "comment"),
        comment => request.param("comment", comment),
    }
}

fn change(guest: &Guest, step: Step, before: &str, after: &str) -> Plan {
    let diff = Diff::value("HA state", Some(before.into()), Some(after.into()));
    Change::new(Report::about(guest.subject()))
        .step(step)
        .diff(diff)
        .into()
}

/// The warning of a task that fails before it has handed the guest back.
pub(super) fn still_ignored(guest: &Guest) -> String {
    format!(
        "HA may still ignore {guest}, and would then not recover it: run the task again, or `ha_resource`, to hand it back"
    )
}

/// Whether an entry among the HA resources is `ignored` only for a shutdown.
fn is_paused(entry: &Json) -> bool {
    entry["state"] == "ignored"
        && entry["comment"]
            .as_str()
            .is_some_and(|comment| comment.trim().ends_with(NOTE))
}

/// The change that ends a pause which an interrupted run has left in `entry`, the guest's HA resource.
pub(crate) async fn hand_back(pve: &Pve<'_>, guest: &Guest, entry: &Json) -> Result<Option<Plan>> {
    if !is_paused(entry) {
        return Ok(None);
    }
    let running = pve.power(guest).await?.running;
    Ok(HaResource::read(pve, guest)
        .await?
        .map(|resource| resource.resume(guest, running)))
}
