//! One module call: observe, plan and apply, round after round, until it converges.

use std::collections::HashMap;
use std::time::Duration;

use pvbook_pve::Vmid;
use tokio::time::Instant;

use super::apply::Applied;
use super::interim::Interim;
use super::together::Lane;
use crate::permits::Grant;
use crate::{
    Change, Clearance, Diff, Effect, Error, Fate, Kind, Map, Mode, Observer, Outcome, Plan,
    Progress, Report, Result, Spec, Step, Subject, Wait,
};
use pvbook_cluster::Backoff;
use pvbook_cluster::Deadline;
use pvbook_cluster::Limits;

/// No module needs this many applied changes; one that does is going in circles.
const MOST_CHANGES: usize = 100;
/// How often a guest may move or vanish between two reads of one observation.
const MOST_VANISHINGS: usize = 5;

pub(super) enum End {
    Report(Report),
    Skipped(Report),
}

/// An unbroken series of waits.
struct Waiting {
    /// The deadline of the wait that has been in force `since`.
    limit: Duration,
    since: Instant,
    spent: HashMap<Duration, Duration>,
    backoff: Backoff,
}

pub(super) struct ModuleCall<'a> {
    pub observer: &'a Observer,
    pub module: &'static str,
    pub changed: bool,
    /// A write has really been sent.
    pub has_written: bool,
    /// It came to a change that cannot be foreseen.
    pub unforeseen: bool,
    /// Each with the guest that it is about.
    diffs: Vec<(Option<Vmid>, Diff)>,
    /// Those guests, as they last were.
    subjects: HashMap<Vmid, Subject>,
    fates: Vec<(Vmid, Fate)>,
    pub warnings: Vec<String>,
    subject: Option<Subject>,
    pub missing_privileges: Vec<Error>,
    /// Fingerprints of the changes that were applied in full.
    applied: Vec<String>,
    /// Permits kept across a second look.
    pub held: Option<Grant>,
    /// The write clock when this round's observation began.
    pub observed_at: u64,
    waiting: Option<Waiting>,
    pub unanswered: Backoff,
    pub busy: Backoff,
    /// For the wait behind another task's automatic id, which that task's deadlines bound.
    pub turn: Backoff,
    /// How often each step has lost a race.
    pub races: HashMap<String, u32>,
    pub lanes: HashMap<String, Lane<'a>>,
    pub interim: Interim,
}

impl<'a> ModuleCall<'a> {
    pub fn new(observer: &'a Observer, module: &'static str) -> Self {
        Self {
            observer,
            module,
            changed: false,
            has_written: false,
            unforeseen: false,
            diffs: Vec::new(),
            subjects: HashMap::new(),
            fates: Vec::new(),
            warnings: Vec::new(),
            subject: None,
            missing_privileges: Vec::new(),
            applied: Vec::new(),
            held: None,
            observed_at: 0,
            waiting: None,
            unanswered: Backoff::default(),
            busy: Backoff::default(),
            turn: Backoff::default(),
            races: HashMap::new(),
            lanes: HashMap::new(),
            interim: Interim::Ends,
        }
    }

    pub async fn run(&mut self, spec: &Spec, args: Map) -> Result<End> {
        let observer = self.observer;
        for (name, value) in &args {
            if let Some(secret) = value
                .as_str()
                .filter(|_| spec.param(name).is_some_and(|param| param.secret))
            {
                observer.secret(secret);
            }
        }
        let module = spec.instantiate(args)?;
        let is_passed_over = spec.kind == Kind::Host && observer.guard_passes_over();
        if (spec.no_check_mode || is_passed_over) && observer.forecasting() {
            return self.unforeseeable(Report::new(), spec.name);
        }
        let mut vanishings = 0;
        loop {
            self.observed_at = observer.run_state.clock.get();
            observer.state.since.set(Instant::now());
            observer.state.confirming.set(self.held.is_some());
            observer.state.from_recent_reads.set(false);
            observer.state.out_of_turn.set(false);
            observer.has_changed.set(self.changed);
            observer.address_writer.take();
            let plan = match module.next(observer).await {
                Err(error)
                    if vanishings < MOST_VANISHINGS
                        && error.pve().is_some_and(|pve| pve.is_missing_guest()) =>
                {
                    vanishings += 1;
                    continue;
                }
                Err(error) => Plan::Wait(error.wait().cloned().ok_or(error)?),
                Ok(plan) => plan,
            };
            if let Plan::Change(change) = &plan
                && Box::pin(self.await_leases(change)).await? == Clearance::ObserveAgain
            {
                continue;
            }
            match self.once_writable(plan).await? {
                Plan::Converged(report) => return Ok(End::Report(report)),
                Plan::Wait(wait) => self.wait(wait).await?,
                Plan::Change(change) => {
                    self.waiting = None;
                    if let Some(end) = self.change(change).await? {
                        return Ok(end);
                    }
                }
            }
        }
    }

    /// The plan, unless it is a change that has to wait: for a guest's lock, or for an unanswered copy of a step that
    /// must not be sent twice at once.
    async fn once_writable(&self, plan: Plan) -> Result<Plan> {
        let Plan::Change(change) = &plan else {
            return Ok(plan);
        };
        for step in &change.steps {
            if let Some(guest) = &step.needs_unlocked
                && let Some(wait) = Box::pin(self.observer.pve()?.blocking_lock(guest)).await?
            {
                return Ok(wait.into());
            }
            let sets_power = |effect: &Effect| matches!(effect, Effect::SetPower { .. });
            if !self.observer.forecasting() && step.effects.iter().any(sets_power) {
                Box::pin(self.observer.pve()?.note_free_memory()).await?;
            }
            for effect in &step.effects {
                if let Effect::CreateGuest(guest) = effect {
                    self.observer.pve()?.note_creation(guest.name());
                }
            }
            if step.wait_before_resending
                && self.observer.pve()?.may_still_be_in_flight(&step.label)
            {
                let what = format!("an unanswered request to {} to land or lapse", step.label);
                return Ok(Wait::new(what).into());
            }
        }
        Ok(plan)
    }

    pub fn outcome(mut self, end: Result<End>) -> Outcome {
        if end.is_ok()
            && let Some(session) = self.observer.session.borrow().clone()
        {
            crate::Pve::new(self.observer, session).release_vmid();
        }
        let reported = match &end {
            Ok(End::Report(report)) => report.subject.clone(),
            _ => None,
        };
        let mut outcome = match end {
            Ok(End::Report(report)) => Outcome::of_report(report, self.changed),
            Ok(End::Skipped(report)) => Outcome::skipped(report),
            Err(error) => Outcome::of_error(&error, self.changed),
        };
        self.warnings.append(&mut outcome.warnings);
        self.warnings.extend(
            self.missing_privileges
                .iter()
                .map(|error| format!("a run would fail: {error}")),
        );
        for warning in self.warnings {
            if !outcome.warnings.contains(&warning) {
                outcome.warnings.push(warning);
            }
        }
        let own = reported.or(self.subject);
        self.subjects
            .extend(own.clone().map(|subject| (subject.vmid, subject)));
        let about = |vmid: Option<Vmid>| {
            vmid.and_then(|vmid| self.subjects.get(&vmid))
                .or(own.as_ref())
                .cloned()
        };
        let diffs = self
            .diffs
            .into_iter()
            .map(|(vmid, diff)| (about(vmid), diff));
        Outcome {
            diffs: diffs.chain(outcome.diffs).collect(),
            fates: self.fates,
            ..outcome
        }
    }

    /// Time in a queue, or in a wait with its own deadline, does not count against the deadlines for retries.
    pub fn excuse(&mut self, time: Duration) {
        self.unanswered.excuse(time);
        self.busy.excuse(time);
    }

    pub fn subject_name(&self) -> Option<&str> {
        self.subject.as_ref().map(|subject| subject.name.as_str())
    }

    fn unforeseeable(&mut self, report: Report, what: &str) -> Result<End> {
        self.unforeseen = true;
        match self.observer.task.mode {
            Mode::Plan => Err(Error::undetermined(format!(
                "the effect of `{what}` cannot be foreseen"
            ))),
            Mode::Check | Mode::Apply => Ok(End::Skipped(report)),
        }
    }

    async fn wait(&mut self, wait: Wait) -> Result<()> {
        let observer = self.observer;
        self.held = None;
        observer.end_turns();
        if observer.state.is_preflight {
            return Err(Error::undetermined(format!("waiting for {}", wait.what)));
        }
        if observer.state.from_recent_reads.get() {
            return Ok(());
        }
        let session = observer.session.borrow().clone();
        let (limit, setting) = match (wait.deadline, &session) {
            (Deadline::Exactly(limit), _) => (observer.run_state.scaled(limit), None),
            (Deadline::Task, Some(session)) => (session.limits.task, Some("pve_task_timeout")),
            (Deadline::Lock, Some(session)) => (session.limits.lock, Some("pve_lock_timeout")),
            (_, None) => (Duration::from_secs(Limits::LOCK_SECONDS.into()), None),
        };
        // What is waited for can change, as when a long task ends and its lock lingers. Each deadline has its own clock.
        let waiting = self.waiting.get_or_insert_with(|| Waiting {
            limit,
            since: observer.state.since.get(),
            spent: HashMap::new(),
            backoff: Backoff::default(),
        });
        let lately = std::mem::replace(&mut waiting.since, Instant::now()).elapsed();
        *waiting
            .spent
            .entry(std::mem::replace(&mut waiting.limit, limit))
            .or_default() += lately;
        let spent = waiting.spent.get(&limit).copied().unwrap_or_default();
        let Some(left) = limit.checked_sub(spent) else {
            let error = Error::failed(format!(
                "timed out after {spent:.0?} waiting for {}",
                wait.what
            ));
            if let Some(key) = wait.timeout_note {
                observer.pin(key, || Ok(error.message().into()))?;
                self.waiting = None;
                return Ok(());
            }
            let error = error.with("elapsed", spent.as_secs());
            return Err(match (wait.help, setting) {
                (Some(help), _) => error.help(help),
                (None, Some(name)) => error.help(format!("`{name}` sets how long to wait")),
                (None, None) => error,
            });
        };
        let delay = wait
            .interval
            .unwrap_or_else(|| waiting.backoff.next_delay())
            .min(left);
        self.excuse(lately);
        tracing::debug!("waiting for {}", wait.what);
        observer.progress(Progress::Waiting {
            what: wait.what,
            limit: setting,
        });
        observer.run_state.pause(delay).await
    }

    /// Applies a change, or in check mode predicts it. `None` means "observe again".
    async fn change(&mut self, mut change: Change) -> Result<Option<End>> {
        let observer = self.observer;
        let first = change
            .steps
            .first()
            .map(|step| step.label.clone())
            .unwrap_or_default();
        self.share_diffs_with_steps(&mut change);
        if observer.forecasting() && !change.foreseeable {
            for step in &change.steps {
                Box::pin(self.ask_guard(step, false)).await?;
            }
            for effect in change.steps.iter().flat_map(|step| &step.effects) {
                observer.state.touches(effect.scopes());
            }
            return self.unforeseeable(change.report, &first).map(Some);
        }
        let fingerprint = change
            .steps
            .iter()
            .map(|step| step.fingerprint())
            .collect::<Vec<_>>()
            .join("\n");
        if self.applied.contains(&fingerprint) || self.applied.len() >= MOST_CHANGES {
            let keys = change
                .diffs
                .iter()
                .map(|diff| diff.key.as_str())
                .collect::<Vec<_>>();
            let still = if keys.is_empty() {
                String::new()
            } else {
                format!(" ({} still differs)", keys.join(", "))
            };
            return Err(Error::failed(format!(
                "did not converge: `{first}` succeeded and is needed again{still}"
            ))
            .help(
                "something else is changing it back, or it is stored in a form that pvbook does not expect",
            ));
        }
        self.warnings
            .extend(Box::pin(observer.host_key_warning(&change)).await);
        self.subject = change.report.subject.clone().or(self.subject.take());
        let effects = || change.steps.iter().flat_map(|step| &step.effects);
        let is_known = |effect: &Effect| !matches!(effect, Effect::Unknown(_));
        let predicts = effects().any(is_known);
        let predicted = effects().filter_map(|effect| Some(effect.guest_after()?.subject()));
        // They are kept only once the change is made: until then, an automatic id may be that of another guest.
        let subjects = change.report.subject.clone().into_iter().chain(predicted);
        let subjects: Vec<_> = subjects.map(|subject| (subject.vmid, subject)).collect();
        if change.together && !observer.forecasting() {
            self.subjects.extend(subjects);
            if self.apply_together(&mut change).await? {
                self.applied.push(fingerprint);
            }
            return Ok(None);
        }
        let mut results = Vec::new();
        for mut step in std::mem::take(&mut change.steps) {
            let applied = self.apply(&mut step, results.is_empty()).await;
            if matches!(applied, Ok(Applied::Done(_) | Applied::Uncertain)) {
                // Sticky: if the reply was lost and the change is then found made, it was ours.
                self.changed |= !step.bookkeeping;
                self.note_interim(&step, matches!(applied, Ok(Applied::Done(_))));
                self.note_fates(&step);
                self.subjects.extend(subjects.clone());
                self.record(&mut change);
            }
            match applied? {
                Applied::Done(done) => results.push(done),
                Applied::Uncertain | Applied::Again => return Ok(None),
            }
        }
        if results.is_empty() {
            self.changed = true;
            self.subjects.extend(subjects);
            self.record(&mut change);
        }
        self.applied.push(fingerprint);
        match change.finish {
            Some(finish) if !observer.forecasting() => {
                finish(change.report, results).map(|report| Some(End::Report(report)))
            }
            None if !results.is_empty() && (predicts || !observer.forecasting()) => Ok(None),
            _ => Ok(Some(End::Report(change.report))),
        }
    }

    /// Keeps the guests that a step makes and destroys, which the totals count.
    pub fn note_fates(&mut self, step: &Step) {
        for effect in &step.effects {
            let fate = match effect {
                Effect::CreateGuest(guest) | Effect::DestroyGuest(guest) if guest.is_spare() => {
                    continue;
                }
                Effect::CreateGuest(guest) => (guest.vmid, Fate::Created),
                Effect::DestroyGuest(guest) => (guest.vmid, Fate::Destroyed),
                _ => continue,
            };
            // A step whose reply was lost may be sent again.
            if self.fates.last() != Some(&fate) {
                self.fates.push(fate);
            }
        }
    }

    /// Keeps a change's diffs, one for each guest and key: from its first old value to its last new one.
    pub fn record(&mut self, change: &mut Change) {
        self.warnings.extend(change.report.warnings.iter().cloned());
        let vmid = change.report.subject.as_ref().map(|subject| subject.vmid);
        for diff in change.diffs.drain(..) {
            let mut own = self
                .diffs
                .iter_mut()
                .filter(|(about, _)| *about == vmid)
                .map(|(_, known)| known);
            match own.find(|known| known.key == diff.key && known.text == diff.text) {
                Some(known) => {
                    known.private |= diff.private;
                    (known.after, known.impact) = (diff.after, known.impact.max(diff.impact));
                }
                None => self.diffs.push((vmid, diff)),
            }
        }
    }
}
