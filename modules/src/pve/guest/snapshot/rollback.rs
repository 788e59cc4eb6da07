//! Rolling back, once, and seeing the guest run again.

use pvbook_converge::{
    Change, Diff, Effect, Error, Found, Guest, GuestKind, Impact, Plan, PowerState, Report, Result,
    Step,
};
use pvbook_pve::Request;

use super::list::{self, Entry};
use crate::pve::guest::attempts::{Outcome, outcome};
use crate::pve::guest::common::{Search, follow_up};
use crate::pve::guest::drive::keep_unused;
use crate::pve::guest::settings::password;

const START: &str = "start the guest after its rollback";

pub(super) enum Rollback {
    Send {
        after: Box<Guest>,
        start: bool,
        resumes: bool,
    },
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
        to: &Entry,
        start: Option<bool>,
    ) -> Result<Option<Self>> {
        let Search { observer, pve, .. } = search;
        search.owned(guest, "roll it back")?;
        if to.with_memory && start == Some(false) {
            return Err(Error::failed(format!(
                "the snapshot `{}` holds memory, so PVE resumes {guest} from it",
                to.name
            ))
            .help("leave `start` out, and stop it afterwards"));
        }
        let kind = if guest.kind == GuestKind::Vm {
            "qmrollback"
        } else {
            "vzrollback"
        };
        let outcome = outcome(observer, pve, guest, &label(&to.name), kind).await?;
        if let Some(wait) = pve.wait_for_running_task(guest).await? {
            return Err(wait.into());
        }
        let running = pve.power(guest).await?.running;
        let start = observer.pin("start", || Ok(start.unwrap_or(running).into()))? == true;
        // A rollback makes its snapshot the guest's `parent`. `guest` may have been read before it ended.
        let inherited = matches!(outcome, Outcome::Inherited(_))
            && matches!(pve.guest(guest.vmid).await?, Found::Guest(now) if now.get("parent") == Some(&to.name));
        if inherited || matches!(outcome, Outcome::Done) {
            return Ok(match (start && !running, observer.done(START)) {
                (false, _) => inherited.then_some(Self::Inherited),
                (true, None) => Some(Self::Start),
                (true, Some(_)) => return Err(follow_up(guest, "run again").into()),
            });
        }
        pve.usable(guest.vmid)?;
        let mut after = guest.clone();
        if observer.check_mode() {
            after.config = list::config(pve, guest, &to.name).await?;
            after.config.extend(
                guest
                    .get("description")
                    .map(|text| ("description".into(), text.into())),
            );
            // PVE draws a new generation id (qemu-server, `__snapshot_rollback_hook`).
            after
                .config
                .entry("vmgenid".into())
                .and_modify(|id| *id = pvbook_converge::UNKNOWN.into());
            after.pending.clear();
            keep_unused(guest, &mut after, |_| true)?;
        }
        Ok(Some(Self::Send {
            after: Box::new(after),
            start,
            resumes: to.with_memory,
        }))
    }

    pub fn plan(self, guest: &Guest, snapshot: &str, report: Report) -> Plan {
        if matches!(self, Self::Inherited) {
            return report.changed(true).into();
        }
        let Self::Send {
            after,
            start,
            resumes,
        } = self
        else {
            let step = Step::api_without_effect(START, Request::post(guest.path("/status/start")))
                .on_guest_despite_lock(guest.vmid)
                .raced_if("already running");
            return Change::new(report).step(step).into();
        };
        let mut request = Request::post(guest.path(&format!("/snapshot/{snapshot}/rollback")));
        if start && !resumes {
            request = request.param("start", 1);
        }
        let mut step =
            password::predict(Step::api_without_effect(label(snapshot), request), *after)
                .on_guest_despite_lock(guest.vmid)
                .heavy(&guest.node)
                .replaces_host_keys()
                .requires_any(guest.acl(), &["VM.Snapshot.Rollback", "VM.Snapshot"])
                .effect(Effect::power(
                    &guest,
                    PowerState::running_if(start || resumes),
                ))
                .explain(|text| {
                    text.contains("is not most recent snapshot").then(|| {
                        "ZFS returns only to its newest snapshot: remove the later ones first"
                            .to_owned()
                    })
                });
        if start && !resumes {
            step = step.requires(guest.acl(), "VM.PowerMgmt");
        }
        let diff = Diff::value(
            "state",
            Some("current".into()),
            Some(format!("snapshot {snapshot}")),
        );
        Change::new(report)
            .step(step)
            .diff(diff.impact(Impact::Destroys))
            .into()
    }
}
