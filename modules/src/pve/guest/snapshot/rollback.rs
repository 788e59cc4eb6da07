//! Rolling back, once, and seeing the guest run again.

use pvbook_cluster::guest::snapshots::{Snapshot, SnapshotConfig};
use pvbook_converge::{
    Effect, Error, Found, Guest, GuestKind, PowerState, Pve, Result, Step, UNKNOWN,
};
use pvbook_pve::Request;

use crate::pve::guest::attempts::{Outcome, outcome};
use crate::pve::guest::common::{Search, follow_up};
use crate::pve::guest::drive::keep_unused;
use crate::pve::guest::power::Verb;

pub(super) const ZFS_HELP: &str =
    "ZFS returns only to its newest snapshot: remove the later ones first";
const START: &str = "start the guest after its rollback";

pub(super) enum Rollback {
    /// The request is due. With `start`, the guest is to run afterwards.
    Send { start: bool },
    /// PVE's own start is a separate task, whose failure the rollback does not report. Ours would.
    Start,
    /// A killed run began the rollback, and this task has seen it end.
    Inherited,
}

pub(super) fn label(snapshot: &str) -> String {
    format!("roll back to `{snapshot}`")
}

impl Rollback {
    /// `None` once it is all done.
    pub async fn observe(
        search: &Search<'_>,
        guest: &Guest,
        to: &Snapshot,
        start: Option<bool>,
    ) -> Result<Option<Self>> {
        let Search { observer, pve, .. } = search;
        search.owned(guest, "roll it back")?;
        if to.with_memory && start == Some(false) {
            return Err(Error::failed(format!(
                "the snapshot `{}` holds memory, so PVE resumes {guest} from it",
                to.name
            ))
            .help("leave `start` out, and stop it afterwards")
            .at("start"));
        }
        let task_type = match guest.kind {
            GuestKind::Vm => "qmrollback",
            GuestKind::Container => "vzrollback",
        };
        let outcome = outcome(observer, pve, guest, &label(&to.name), task_type).await?;
        if let Some(wait) = pve.wait_for_running_task(guest).await? {
            return Err(wait.into());
        }
        let running = pve.power(guest).await?.running;
        let start = observer.pin("start", || Ok(start.unwrap_or(running).into()))? == true;
        let inherited =
            matches!(outcome, Outcome::Inherited(_)) && descends_from(pve, guest, to).await?;
        if !inherited && !matches!(outcome, Outcome::Done) {
            pve.usable(guest.vmid)?;
            return Ok(Some(Self::Send { start }));
        }
        if !start || running {
            return Ok(inherited.then_some(Self::Inherited));
        }
        if observer.done(START).is_some() {
            return Err(follow_up(guest, "run again").into());
        }
        Ok(Some(Self::Start))
    }
}

/// A rollback makes its snapshot the guest's `parent`. `guest` may have been read before the rollback ended, so this
/// reads it again.
async fn descends_from(pve: &Pve<'_>, guest: &Guest, snapshot: &Snapshot) -> Result<bool> {
    let Found::Guest(now) = pve.guest(guest.vmid).await? else {
        return Ok(false);
    };
    Ok(now.get("parent") == Some(&snapshot.name))
}

/// The guest as a rollback leaves it. PVE replaces the whole config but for the description, drops what was pending,
/// and keeps a disk that was added since as an unused one (pve-guest-common, `snapshot_rollback` in AbstractConfig.pm).
pub(super) async fn rolled_back(pve: &Pve<'_>, guest: &Guest, to: &Snapshot) -> Result<Guest> {
    let mut after = guest.clone();
    after.config = pve.read(SnapshotConfig(guest, &to.name)).await?;
    after.pending.clear();
    if let Some(description) = guest.get("description") {
        after
            .config
            .insert("description".into(), description.into());
    }
    // PVE draws a new generation id, and drops what it noted in order to resume the VM (qemu-server,
    // `__snapshot_rollback_hook` in QemuConfig.pm).
    if let Some(generation) = after.config.get_mut("vmgenid") {
        *generation = UNKNOWN.into();
    }
    for key in ["runningcpu", "runningmachine", "running-nets-host-mtu"] {
        after.config.shift_remove(key);
    }
    keep_unused(guest, &mut after, |_| true)?;
    Ok(after.descending_from(Some(&to.name)))
}

/// The step that turns `guest` into `after`, which is from [`rolled_back`].
pub(super) fn step(guest: &Guest, mut after: Guest, to: &Snapshot, start: bool) -> Step {
    // PVE resumes a VM from a snapshot that holds its memory without being asked.
    let asks_for_start = start && !to.with_memory;
    let mut request = Request::post(guest.path(&format!("/snapshot/{}/rollback", to.name)));
    if asks_for_start {
        request = request.param("start", 1);
    }
    after.mask_password();
    let power = Effect::power(guest, PowerState::running_if(start || to.with_memory));
    let mut step = Step::api(label(&to.name), request, Effect::update_guest(after))
        .effect(power)
        .on_guest(guest)
        .heavy(&guest.node)
        .replaces_host_keys()
        .requires_any(guest.acl(), &["VM.Snapshot.Rollback", "VM.Snapshot"])
        .explain(|text| {
            text.contains("is not most recent snapshot")
                .then(|| ZFS_HELP.to_owned())
        });
    if asks_for_start {
        step = step.requires(guest.acl(), "VM.PowerMgmt");
    }
    step
}

pub(super) fn start_step(guest: &Guest) -> Result<Step> {
    Verb::Start.step(START, guest, Verb::Start.request(guest))
}
