//! One step: its permits, and its write or its prediction.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use pvbook_pve::{Request, Upid};
use tokio::time::Instant;

use super::rounds::ModuleCall;
use crate::TargetShell;
use crate::permits::{Claim, Grant};
use crate::step::Write;
use crate::{Clearance, Done, Effect, Error, Guest, Json, Progress, Result, Scope, Step};
use pvbook_cluster::Session;

/// The loser of a race for an id fails within about a second, so a task that has run this long owns its id.
const ID_SETTLES: Duration = Duration::from_secs(3);
const ALLOCATION: &str = "a free VMID";

pub(super) enum Applied {
    Done(Done),
    /// It may have run.
    Uncertain,
    /// It did not run.
    Again,
}

impl Step {
    /// The same for two steps that would write the same thing.
    pub(super) fn fingerprint(&self) -> String {
        let mut hasher = DefaultHasher::new();
        match &self.write {
            Write::Api(request) => {
                request.path.hash(&mut hasher);
                request
                    .params
                    .iter()
                    .filter(|(key, _)| key != "digest")
                    .for_each(|param| param.hash(&mut hasher));
            }
            Write::NodeFile {
                node,
                path,
                content,
            } => (node, path, content).hash(&mut hasher),
            Write::Script(_) | Write::NodeScript(..) | Write::Scripts(_) => {}
        }
        format!("{} {}", self.label, hasher.finish())
    }
}

/// A permit's key: what it guards, on which cluster.
pub(super) fn key(session: Option<&Session>, what: &str) -> String {
    format!(
        "{} {what}",
        session.map_or(usize::MAX, |session| session.cluster.id)
    )
}

fn claims(step: &Step, session: Option<&Session>) -> Vec<Claim> {
    let claim = |what: String, limit, setting| Claim {
        key: key(session, &what),
        limit,
        what,
        setting,
    };
    let exclusive = step
        .exclusive
        .iter()
        .cloned()
        .chain(step.allocates.map(|_| ALLOCATION.to_owned()));
    let mut claims = exclusive
        .map(|what| claim(what, 1, None))
        .collect::<Vec<_>>();
    if let Some(Session { limits, .. }) = session {
        let node = step.heavy_node.iter().map(|node| format!("node {node}"));
        claims.extend(node.map(|what| claim(what, limits.per_node, Some("pve_node_limit"))));
        let storages = step.storages.iter().map(|place| format!("storage {place}"));
        claims.extend(
            storages.map(|what| claim(what, limits.per_storage, Some("pve_storage_limit"))),
        );
    }
    claims
}

impl ModuleCall<'_> {
    /// `first` is whether nothing has been applied since the observation.
    pub(super) async fn apply(&mut self, step: &mut Step, first: bool) -> Result<Applied> {
        let observer = self.observer;
        let run_state = &observer.run_state;
        if step.action && observer.uncertain(&step.label) {
            return Err(
                Error::failed(format!("outcome unknown: `{}` got no answer", step.label))
                    .help("it is not safe to repeat, so check its effect by hand"),
            );
        }
        let session = observer.session.borrow().clone();
        let asked = Instant::now();
        if step.allocates.is_some() {
            observer.id_turn.wait().await;
        }
        let (mut grant, queued) = self.permits(claims(step, session.as_deref())).await?;
        let queue_time = asked.elapsed();
        self.excuse(queue_time);
        let exclusive = step
            .exclusive
            .iter()
            .map(|what| key(session.as_deref(), what))
            .collect::<Vec<_>>();
        let overtaken = exclusive
            .iter()
            .any(|key| run_state.last_write.borrow().get(key) > Some(&self.observed_at));
        let unconfirmed = (step.allocates.is_some()
            && (queued || !observer.state.confirming.get()))
            || (step.unfenced && queued);
        if first && (overtaken || unconfirmed || observer.state.from_recent_reads.get()) {
            self.held = Some(grant);
            return Ok(Applied::Again);
        }
        if step.allocates.is_some() && observer.state.out_of_turn.get() {
            // Another process would take the lower id for the same name, and PVE would make both guests.
            drop(grant);
            observer.progress(Progress::Waiting {
                what: ALLOCATION.to_owned(),
                limit: None,
            });
            run_state.pause(self.turn.next_delay()).await?;
            self.excuse(
                observer
                    .state
                    .since
                    .get()
                    .elapsed()
                    .saturating_sub(queue_time),
            );
            return Ok(Applied::Again);
        }
        // Every write passes this point, with its permits held and nothing left to wait for.
        let before_guard = Instant::now();
        if Box::pin(self.ask_guard(step, true)).await? == Clearance::ObserveAgain {
            self.excuse(before_guard.elapsed());
            return Ok(Applied::Again);
        }
        let result = if observer.forecasting() {
            self.predict(step, session.as_deref()).await
        } else {
            tracing::info!("{}: {}", observer.host().unwrap_or("localhost"), step.label);
            observer.progress(Progress::Working {
                what: step.label.clone(),
                percent: None,
            });
            for cluster in run_state.clusters() {
                cluster.drop_recent_reads();
            }
            self.has_written = true;
            let Some(result) = self.write(step, &mut grant).await.transpose() else {
                // The next round waits for the lease's renewal, or learns that it is lost.
                if step.allocates.is_some() && !observer.uncertain(&step.label) {
                    observer.pve()?.release_vmid();
                }
                return Ok(Applied::Again);
            };
            if !matches!(step.write, Write::Api(_)) {
                // A script may have put a file on a storage.
                for cluster in run_state.clusters() {
                    cluster.forget(&Scope::all_files());
                    cluster.forget(&Scope::disks(None));
                }
            }
            result
        };
        run_state.clock.set(run_state.clock.get() + 1);
        run_state.last_write.borrow_mut().extend(
            exclusive
                .into_iter()
                .map(|key| (key, run_state.clock.get())),
        );
        if let Some(session) = session.as_deref().filter(|_| !observer.forecasting()) {
            refresh_after(step, session, result.is_ok());
        }
        match result {
            Ok(done) => {
                (self.unanswered, self.busy) = Default::default();
                observer
                    .state
                    .history
                    .borrow_mut()
                    .done
                    .insert(step.label.clone(), done.clone());
                if let Some(key) = &step.shared_as {
                    observer.pve()?.share_result(key, done.reply.clone());
                }
                Ok(Applied::Done(done))
            }
            Err(error) => self.recover(step, error, session, grant).await,
        }
    }

    /// The permits, and whether they had to be waited for.
    async fn permits(&mut self, claims: Vec<Claim>) -> Result<(Grant, bool)> {
        let run_state = &self.observer.run_state;
        run_state.unless_interrupted(async {}).await?;
        // From here on the queue for permits keeps the order.
        self.observer.end_turns();
        if let Some(grant) = self.held.take().filter(|grant| grant.covers(&claims)) {
            return Ok((grant, false));
        }
        match run_state
            .permits
            .request(claims, self.observer.task.priority)
        {
            Ok(grant) => Ok((grant, false)),
            Err((obstacle, granted)) => {
                self.observer.progress(Progress::Waiting {
                    what: obstacle.what,
                    limit: obstacle.setting,
                });
                let grant = run_state.unless_interrupted(granted).await?;
                Ok((
                    grant.map_err(|_| {
                        Error::failed("the run ended while this task waited its turn")
                    })?,
                    true,
                ))
            }
        }
    }

    async fn predict(&mut self, step: &Step, session: Option<&Session>) -> Result<Done> {
        let observer = self.observer;
        let Some(session) = session else {
            return Ok(Done::default());
        };
        // PVE checks privileges before it writes. Those on a new guest come from the pool that the step puts it into.
        let makes_guest = new_guest(step).is_some();
        if !makes_guest {
            self.note_missing_privileges(step).await?;
        }
        for effect in &step.effects {
            let out_of_reach = match effect {
                Effect::SetPower { .. } | Effect::DestroyGuest(_) => self.subject_name(),
                _ => effect
                    .guest_after()
                    .filter(|guest| guest.is_foreseen())
                    .map(Guest::name),
            };
            if let Some(host) = out_of_reach {
                observer
                    .run_state
                    .foreseen_hosts
                    .borrow_mut()
                    .insert(host.to_owned());
            }
            observer.state.touches(effect.scopes());
            session.cluster.foresee(effect.clone(), self.module);
        }
        if makes_guest {
            self.note_missing_privileges(step).await?;
        }
        Ok(Done::default())
    }

    async fn note_missing_privileges(&mut self, step: &Step) -> Result<()> {
        for (path, privileges) in &step.privileges {
            let missing = self.observer.pve()?.lacks(path, privileges).await;
            self.missing_privileges.extend(missing);
        }
        Ok(())
    }

    /// `None` means that nothing was sent, because the fleet's lease has run out.
    async fn write(&mut self, step: &mut Step, grant: &mut Grant) -> Result<Option<Done>> {
        let observer = self.observer;
        if observer.lease_has_lapsed() {
            return Ok(None);
        }
        let with_reply = |reply| Done {
            reply,
            output: None,
        };
        let output = match &mut step.write {
            Write::Api(request) => {
                let request = request.clone();
                return Ok(self.request(step, &request, grant).await?.map(with_reply));
            }
            Write::Scripts(work) => {
                observer.real_world(&format!("`{}`", step.label))?;
                let work = work
                    .take()
                    .ok_or_else(|| Error::failed("an action cannot be repeated"))?;
                return Ok(Some(with_reply(work(TargetShell(observer)).await?)));
            }
            Write::NodeFile {
                node,
                path,
                content,
            } => {
                return observer
                    .session()?
                    .write_node_file(observer, node, path, content)
                    .await
                    .map(|()| Some(Done::default()));
            }
            Write::Script(script) => observer.on_target(script).await?,
            Write::NodeScript(node, script) => {
                observer
                    .session()?
                    .run_on_node(observer, node, script)
                    .await?
            }
        };
        let output = step.accept(output)?;
        Ok(Some(Done {
            reply: Json::Null,
            output: Some(output),
        }))
    }

    /// Sends the request and, if PVE answers with a task, sees it to its end.
    async fn request(
        &mut self,
        step: &Step,
        request: &Request,
        grant: &mut Grant,
    ) -> Result<Option<Json>> {
        let observer = self.observer;
        let session = observer.session()?;
        if let Some(vmid) = step.allocates {
            observer.pve()?.reserve_vmid(vmid);
        }
        let on_sent = |sent: u64, total: u64| {
            let percent = Some(100.0 * sent as f32 / total.max(1) as f32);
            observer.progress(Progress::Working {
                what: step.label.clone(),
                percent,
            });
        };
        let may_send = || !observer.lease_has_lapsed();
        let Some(reply) = session.client.send_if(request, &may_send, &on_sent).await? else {
            return Ok(None);
        };
        let Some(upid) = reply.as_str().filter(|text| text.starts_with("UPID:")) else {
            return Ok(Some(reply));
        };
        let upid: Upid = upid
            .parse()
            .map_err(|error| Error::failed(format!("cannot follow PVE's task: {error}")))?;
        let _listed = Listed::new(observer, &upid);

        let on_log = |line: &str| {
            if let Some(percent) = percent(line) {
                observer.progress(Progress::Working {
                    what: step.label.clone(),
                    percent: Some(percent),
                });
            }
        };
        let watched = observer.run_state.settings.live_progress && step.heavy_node.is_some();
        let on_log = watched.then_some(&on_log as &dyn Fn(&str));
        let mut ended = Box::pin(session.client.wait_task(
            &upid,
            &step.workload,
            Instant::now() + session.limits.task,
            session.limits.retry,
            on_log,
        ));
        let end = match (
            tokio::time::timeout(observer.run_state.scaled(ID_SETTLES), &mut ended).await,
            new_guest(step),
        ) {
            (Ok(end), _) => end,
            (Err(_), None) => ended.await,
            (Err(_), Some(guest)) => {
                session
                    .cluster
                    .note_creating(guest.vmid, Some(guest.name()));
                grant.release(&key(Some(&session), ALLOCATION));
                let end = ended.await;
                session.cluster.note_creating(guest.vmid, None);
                end
            }
        };
        let warnings = match end {
            Ok(end) => end.warnings,
            Err(error) => step
                .excuse
                .as_ref()
                .and_then(|excuse| excuse(error.log()))
                .ok_or(error)?,
        };
        self.warnings.extend(
            warnings
                .iter()
                .map(|warning| format!("{}: {warning}", step.label)),
        );
        Ok(Some(reply))
    }
}

/// The guest that the step creates, if it does.
fn new_guest(step: &Step) -> Option<&Guest> {
    let mut guests = step.effects.iter().filter_map(Effect::guest_after);
    guests.find(|guest| guest.is_foreseen())
}

/// Brings the run's index and shared reads up to date with a write.
fn refresh_after(step: &Step, session: &Session, succeeded: bool) {
    for effect in &step.effects {
        session.cluster.note_write(effect, succeeded);
    }
    // Writes to the cluster's own objects are few, and privileges, storages and bridges all follow from them.
    if matches!(step.write, Write::Api(_)) && step.guest.is_none() && step.allocates.is_none() {
        session.cluster.forget(&Scope::everything());
    }
}

/// The last percentage in a line of a task's log, as in `transferred 1.0 GiB of 3.0 GiB (33.33%)`.
fn percent(line: &str) -> Option<f32> {
    let (before, _) = line.rsplit_once('%')?;
    before
        .rsplit(|c: char| !c.is_ascii_digit() && c != '.')
        .next()?
        .parse()
        .ok()
}

/// Keeps a task in the list that a second Ctrl-C prints.
struct Listed<'a>(&'a crate::Observer, String);

impl<'a> Listed<'a> {
    fn new(observer: &'a crate::Observer, upid: &Upid) -> Self {
        observer
            .run_state
            .running
            .borrow_mut()
            .insert(upid.to_string());
        Self(observer, upid.to_string())
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.run_state.running.borrow_mut().remove(&self.1);
    }
}
