//! Puts each write to PVE before the run's [`Guard`].

use std::rc::Rc;

use pvbook_cluster::Session;
use pvbook_pve::{Credentials, Vmid};

use super::RunState;
use super::clusters::cluster_name;
use super::interim::Interim;
use super::rounds::ModuleCall;
use crate::guard::operations;
use crate::step::Write;
use crate::{
    Certainty, Change, Clearance, ClusterIdentity, Diff, Effect, Error, ErrorKind, Guard,
    GuestName, Json, Observer, Outcome, Purpose, Pve, PveWrite, Result, Step, Subject,
};

/// What a change shows the user, which each of its steps answers for.
#[derive(Default)]
pub(crate) struct Shown {
    subject: Option<Subject>,
    diffs: Vec<Diff>,
}

impl RunState {
    pub(super) fn guard_uses_saved_plan(&self) -> bool {
        let guard = self.settings.guard.as_ref();
        guard.is_some_and(|guard| guard.uses_saved_plan())
    }
}

impl Observer {
    /// The check before a play is no part of any plan, so it has no guard.
    fn guard(&self) -> Option<&Rc<dyn Guard>> {
        let guard = self.run_state.settings.guard.as_ref();
        guard.filter(|_| !self.is_preflight())
    }

    fn host_for_guard(&self) -> &str {
        self.host().unwrap_or("localhost")
    }

    pub(super) fn guard_passes_over(&self) -> bool {
        self.guard().is_some_and(|guard| {
            guard.passes_over(self.host_for_guard(), self.task.context.origin().as_ref())
        })
    }

    /// Tells the guard which cluster a finished task has used, and which guest it has found.
    pub(super) async fn tell_guard_of_end(&self, outcome: &Outcome) {
        let session = self.session.borrow().clone();
        let (Some(guard), Some(session)) = (self.guard(), session) else {
            return;
        };
        // Each task would wait once more for a cluster that does not answer.
        let kind = outcome.error.as_ref().map(Error::kind);
        let is_cut_off = matches!(kind, Some(ErrorKind::Unreachable | ErrorKind::Interrupted));
        if is_cut_off || self.introduce_cluster(&**guard, &session).await.is_err() {
            return;
        }
        let vmid = outcome.result.get("vmid").and_then(pvbook_pve::text);
        if let Some(vmid) = vmid.and_then(|vmid| vmid.parse().ok())
            && let Some(name) = outcome.result.get("name").and_then(Json::as_str)
        {
            guard.note_guest(&address(&session), vmid, name);
        }
    }

    /// Asks each cluster who it is, once in a run and only for a saved plan.
    async fn introduce_cluster(&self, guard: &dyn Guard, session: &Rc<Session>) -> Result<()> {
        if !guard.uses_saved_plan() {
            return Ok(());
        }
        let introduced = &self.run_state.introduced;
        let once = Rc::clone(introduced.borrow_mut().entry(address(session)).or_default());
        let introduce = || async {
            let identity = ClusterIdentity {
                nodes: Pve::new(self, session.clone()).node_certificates().await?,
                name: cluster_name(&session.client).await,
            };
            let token = match &session.connection.credentials {
                Credentials::Token { secret, .. } => Some(secret),
                Credentials::Password { .. } => None,
            };
            guard.note_cluster(&address(session), identity, token);
            Ok(())
        };
        once.get_or_try_init(introduce).await.copied()
    }
}

/// See [`PveWrite::cluster`].
fn address(session: &Session) -> String {
    let first = session.connection.urls.first();
    first.map(ToString::to_string).unwrap_or_default()
}

impl ModuleCall<'_> {
    /// Gives each step the change's diffs, which the change itself gives up after its first step.
    pub(super) fn share_diffs_with_steps(&self, change: &mut Change) {
        if self.observer.guard().is_none() {
            return;
        }
        let shown = Rc::new(Shown {
            subject: change.report.subject.clone(),
            diffs: change.diffs.clone(),
        });
        for step in &mut change.steps {
            step.shown = Some(shown.clone());
        }
    }

    /// `is_foreseeable` is false for a step that a plan passes over.
    pub(super) async fn ask_guard(&self, step: &Step, is_foreseeable: bool) -> Result<Clearance> {
        let observer = self.observer;
        // A step with no effect is work on a host, and no write to PVE.
        let Some(guard) = observer.guard().filter(|_| !step.effects.is_empty()) else {
            return Ok(Clearance::Send);
        };
        let certainty = if !observer.forecasting() {
            Certainty::Real
        } else if !is_foreseeable {
            Certainty::Unforeseeable
        } else if observer.state.first_doubt().is_some() {
            Certainty::InDoubt
        } else {
            Certainty::Foreseen
        };
        let session = observer.session()?;
        observer.introduce_cluster(&**guard, &session).await?;
        let write = self.describe(step, &session, certainty);
        observer
            .run_state
            .unless_interrupted(guard.check(&write))
            .await?
    }

    fn describe(&self, step: &Step, session: &Session, certainty: Certainty) -> PveWrite {
        let observer = self.observer;
        let shown = step.shown.clone().unwrap_or_default();
        let subject = shown.subject.as_ref();
        let mut operations = operations(step, &shown.diffs);
        for guest in operations.iter_mut().filter_map(|one| one.guest.as_mut()) {
            guest.name = name_of(guest.vmid, step, subject);
        }
        let mut diffs = shown.diffs.clone();
        if matches!(step.write, Write::NodeFile { .. }) {
            // A snippet that must not be shown has a checksum in its diff, from which a short secret can be found.
            for diff in &mut diffs {
                diff.private |= !diff.text;
            }
        }
        PveWrite {
            cluster: address(session),
            host: observer.host_for_guard().to_owned(),
            origin: observer.task.context.origin(),
            label: step.label.clone(),
            // A state that the task has set for its own length must end, whatever has happened meanwhile.
            purpose: match step.interim {
                Some(Interim::Ends) => Purpose::Recovery,
                _ => step.purpose,
            },
            certainty,
            operations,
            guest: subject.map(|subject| GuestName {
                vmid: subject.vmid,
                name: name_of(subject.vmid, step, Some(subject)),
            }),
            diffs,
            has_automatic_vmid: step.allocates.is_some(),
        }
    }
}

fn name_of(vmid: Vmid, step: &Step, subject: Option<&Subject>) -> Option<String> {
    if let Some(subject) = subject.filter(|subject| subject.vmid == vmid) {
        return Some(subject.name.clone());
    }
    let in_effects = step.effects.iter().filter_map(|effect| match effect {
        Effect::DestroyGuest(guest) => Some(&**guest),
        other => other.guest_after(),
    });
    let mut guests = in_effects
        .chain(step.needs_unlocked.as_deref())
        .chain(step.precedes_destroy.as_deref());
    let guest = guests.find(|guest| guest.vmid == vmid)?;
    Some(guest.name().to_owned())
}
