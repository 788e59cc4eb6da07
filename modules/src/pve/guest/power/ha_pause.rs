//! Having HA ignore a guest for the length of a shutdown.
//!
//! Asked to stop a guest, HA goes by its own rule: it always cuts the power of a VM that outlasts the timeout, and never
//! that of a container (pve-ha-manager, `shutdown` in `HA/Resources/PVEVM.pm` and `PVECT.pm`). For `force` to decide,
//! the resource is set to `ignored`. The same write adds a note to its comment, by which a later run can end the pause.

use pvbook_cluster::guest::listing::GuestRows;
use pvbook_cluster::objects::{HA_RESOURCES, field};
use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, Json, Observer, Plan, Pve, Report, Result, Step,
};
use pvbook_pve::Request;
use serde_json::json;

use crate::pve::guest::common::follow_up;

const NOTE: &str = "[ignored while pvbook shuts it down]";
const PAUSE: &str = "have HA ignore the guest";

/// A guest's entry among the HA resources.
pub(super) struct HaResource {
    /// Without the note of a pause.
    comment: String,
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
) -> Result<()> {
    if observer.check_mode() {
        return Ok(());
    }
    let own = GuestRows {
        vmid: Some(guest.vmid),
        ..GuestRows::default()
    };
    let rows = pve.read(own).await?;
    if rows.iter().any(|row| row["hastate"] == "ignored") {
        return Ok(());
    }
    Err(follow_up(guest, "be ignored by the HA manager").into())
}

impl HaResource {
    fn of(entry: &Json) -> Self {
        let comment = field(entry, "comment");
        Self {
            comment: comment.trim().trim_end_matches(NOTE).trim().to_owned(),
        }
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
        let may_be_paused = asked || pve.is_listed_under_ha(guest.vmid);
        if !may_be_paused || !pve.may("/", "Sys.Audit").await? {
            return Ok(None);
        }
        let entry = pve.ha_entry(guest).await?;
        Ok(entry.filter(is_paused).as_ref().map(Self::of))
    }

    pub async fn pause(pve: &Pve<'_>, guest: &Guest) -> Result<Plan> {
        let Some(entry) = pve.ha_entry(guest).await? else {
            return Err(Error::failed(format!(
                "HA manages {guest}, but does not list it"
            )));
        };
        let Self { comment } = Self::of(&entry);
        let undo = request(guest, "started", &comment);
        // HA is not paused until the shutdown can follow, for which any lock on the guest must be gone.
        let step = step(PAUSE, guest, "ignored", format!("{comment} {NOTE}").trim())
            .on_guest(guest)
            .leaves_interim(Some(undo), still_ignored(guest));
        Ok(change(guest, step, "started", "ignored"))
    }

    /// Hands the guest back to HA, to be kept as it now is.
    pub fn resume(self, guest: &Guest, running: bool) -> Plan {
        let state = if running { "started" } else { "stopped" };
        let step = step("hand the guest back to HA", guest, state, &self.comment)
            .on_guest_despite_lock(guest.vmid)
            .ends_interim();
        change(guest, step, "ignored", state)
    }
}

fn step(label: &str, guest: &Guest, state: &str, comment: &str) -> Step {
    let stored_comment = Some(comment).filter(|comment| !comment.is_empty());
    let effect = Effect::ha_update(guest, json!({ "state": state, "comment": stored_comment }));
    Step::api(label, request(guest, state, comment), effect)
        .wait_before_resending()
        .requires("/", "Sys.Console")
}

/// It has no digest, which covers every resource and so would set a fleet's shutdowns against each other.
fn request(guest: &Guest, state: &str, comment: &str) -> Request {
    let request =
        Request::put(format!("{}/{}", HA_RESOURCES.path, guest.ha_id())).param("state", state);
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
        "HA may still ignore {guest}, and would then not recover it: run the task again, or \
         `ha_resource`, to hand it back"
    )
}

/// Whether an entry among the HA resources is `ignored` only for a shutdown.
fn is_paused(entry: &Json) -> bool {
    entry["state"] == "ignored" && field(entry, "comment").trim().ends_with(NOTE)
}

/// The change that ends a pause which an interrupted run has left in `entry`, the guest's HA resource.
pub(crate) async fn hand_back(pve: &Pve<'_>, guest: &Guest, entry: &Json) -> Result<Option<Plan>> {
    if !is_paused(entry) {
        return Ok(None);
    }
    let running = pve.power(guest).await?.running;
    Ok(Some(HaResource::of(entry).resume(guest, running)))
}
