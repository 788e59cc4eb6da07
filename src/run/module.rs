//! Hands a task to the executor.

use std::rc::Rc;
use std::time::Duration;

use pvbook_converge::{self as converge, Json, Kind, Map, Mode, Spec};

use super::call::{Call, Turn};
use super::evaluate::{Eval, Stop, to_map};
use super::outcome::Outcome;
use super::task_context::Site;
use crate::playbook::{Action, Args, External};
use crate::secrets::{self, VaultTexts};
use crate::template;
use crate::yaml::Node;

const DEFAULT_POLL: usize = 15;

/// A module call, rendered.
struct Request {
    spec: &'static Spec,
    args: Map,
    /// What `args` took from a vault.
    from_vault: VaultTexts,
    mode: Mode,
    diff: bool,
    timeout: Option<u64>,
    /// It is to return a job for `async_status`, and is not one that runs detached.
    as_job: bool,
}

/// Renders a module's arguments, and hides the secret ones from all output.
pub fn arguments(spec: Option<&Spec>, args: &Args, turn: &Turn) -> Result<Map, Stop> {
    let rendered = turn.eval.arguments(args, &[])?;
    let mut map = to_map(&rendered);
    map.values().for_each(hide_url_logins);
    let Some(spec) = spec else { return Ok(map) };
    if !args.spread.is_empty() {
        // An alias in a spread map gives way to the argument's own name.
        map.retain(|name, _| {
            spec.param(name)
                .is_none_or(|param| param.name == *name || !rendered.contains_key(&*param.name))
        });
    }
    for (name, value) in &map {
        if let Some(param) = spec
            .param(name)
            .filter(|param| param.secret && !is_unknown(value))
        {
            match value {
                Json::Object(_) if param.document => secrets::register_document("", value),
                Json::Number(number) => secrets::register(&number.to_string()),
                other => secrets::register_strings(other),
            }
        }
    }
    Ok(map)
}

/// Masks `USER:PASSWORD` of each URL in `value`. The two go together, as a password alone may be a common word.
fn hide_url_logins(value: &Json) {
    match value {
        Json::String(text) => {
            for rest in text.split("://").skip(1) {
                let authority = rest
                    .split(|c: char| matches!(c, '/' | '"') || c.is_whitespace())
                    .next()
                    .unwrap_or(rest);
                if let Some((login, _)) = authority
                    .rsplit_once('@')
                    .filter(|(login, _)| login.contains(':'))
                {
                    secrets::register(login);
                }
            }
        }
        Json::Array(items) => items.iter().for_each(hide_url_logins),
        Json::Object(map) => map.values().for_each(hide_url_logins),
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}

/// Whether a value was made from [`converge::UNKNOWN`].
fn is_unknown(value: &Json) -> bool {
    match value {
        Json::String(text) => text.to_ascii_lowercase().contains(converge::UNKNOWN),
        Json::Array(items) => items.iter().any(is_unknown),
        Json::Object(map) => map.values().any(is_unknown),
        Json::Null | Json::Bool(_) | Json::Number(_) => false,
    }
}

/// The error is the outcome of work that was given up after `seconds`.
pub async fn within<T>(
    seconds: Option<u64>,
    work: impl Future<Output = T>,
) -> Result<T, Box<Outcome>> {
    let Some(seconds) = seconds else {
        return Ok(work.await);
    };
    tokio::time::timeout(Duration::from_secs(seconds), work)
        .await
        .map_err(|_| {
            let mut outcome = Outcome::of([("timedout", serde_json::json!({"period": seconds}))]);
            outcome.fail(format!(
                "timed out after {seconds} s; what the task had started may still be running"
            ));
            Box::new(outcome)
        })
}

impl Call {
    pub fn timeout(&self, eval: &Eval) -> Result<Option<u64>, Stop> {
        let keyword = eval
            .count(&self.task.context.timeout)?
            .map(|seconds| seconds as u64);
        Ok(keyword
            .or(self.engine().options.task_timeout)
            .filter(|seconds| *seconds > 0))
    }

    pub async fn module(&self, args: &Args, turn: &Turn) -> Result<Outcome, Stop> {
        let spec = if let Action::Module(spec, _) = self.task.action {
            Some(spec)
        } else {
            None
        };
        let on_host = spec.is_none_or(|spec| spec.kind == Kind::Host);
        let mut awaited = 0;
        loop {
            self.acquire(self.settled(|| self.gates(turn, on_host)).await?)
                .await?;
            // Rendered only now, so that under `throttle` a lookup sees what the host before has done.
            let tried = match self.request(spec, args, turn) {
                Ok(request) => self.execute(request, turn).await,
                Err(stop) => Err(stop),
            };
            match tried {
                Err(Stop::Peer(peer)) => self.await_peer(peer, &mut awaited).await?,
                done => return done,
            }
        }
    }

    /// Has the executor doubt what this task might have changed, had it been determined.
    pub fn pass_over(&self, eval: &Eval) {
        let Action::Module(spec, args) = &self.task.action else {
            return;
        };
        // As a simulation does, so that no lookup runs for a task that might not.
        let rendered = |node: &Node| template::Templar::new(true).render(node, &eval.scope).ok();
        let known = |node: &Node| rendered(node).map(|value| template::to_json(&value));
        let value = |node: &Node| known(node).unwrap_or_else(|| node.text().into());
        let args = args
            .named
            .named()
            .map(|(name, _, node)| (name.to_owned(), value(node)))
            .collect();
        self.engine()
            .executor
            .pass_over(spec, &args, &self.unit.host);
    }

    fn request(
        &self,
        spec: Option<&'static Spec>,
        args: &Args,
        turn: &Turn,
    ) -> Result<Request, Stop> {
        let (task, eval, options) = (&self.task, &turn.eval, &self.engine().options);
        let (args, secret_texts) = secrets::watch(|| arguments(spec, args, turn));
        let from_vault = VaultTexts::default();
        from_vault.add(&secret_texts);
        self.unit.secrets.add_for_module(secret_texts);
        let args = args?;
        args.values()
            .filter_map(Json::as_str)
            .for_each(|text| self.unit.secrets.remember_lines(text));
        if let Some((name, _)) = args
            .iter()
            .find(|(_, value)| options.mode != Mode::Apply && is_unknown(value))
        {
            return Err(Stop::Undetermined(format!(
                "its `{name}` is known only after an earlier task has run"
            )));
        }
        let (mut spec, mut args) = match &task.action {
            Action::Module(spec, _) => (*spec, args),
            Action::External(External::Library(path), _) => {
                pvbook_modules::library(path, &task.action_name, args)
            }
            _ => {
                let folders: Vec<_> = task.context.search_path.iter().rev().cloned().collect();
                pvbook_modules::ansible_fallback(&task.action_name, args, &folders)
            }
        };
        let mode = match (options.mode, eval.flag(&task.context.check_mode)?) {
            (Mode::Plan, Some(false)) if !spec.read_only => {
                return Err(Stop::Undetermined(
                    "it has `check_mode: false`, and a plan runs nothing".into(),
                ));
            }
            (Mode::Apply, Some(true)) => Mode::Check,
            (Mode::Check, Some(false)) => Mode::Apply,
            (mode, _) => mode,
        };
        let (mut timeout, mut as_job) = (self.timeout(eval)?, false);
        if let Some(limit) = eval.count(&task.async_limit)?.filter(|limit| *limit > 0) {
            let (poll, plain) = (eval.count(&task.poll)?.unwrap_or(DEFAULT_POLL), spec);
            (spec, args) = pvbook_modules::in_background(spec, args, limit as u64, poll as u64)?;
            if std::ptr::eq(spec, plain) {
                timeout = Some(timeout.unwrap_or(u64::MAX).min(limit as u64));
                as_job = poll == 0;
            }
        }
        let diff = eval.flag(&task.context.diff)?.unwrap_or(options.diff)
            && !self.unit.secrets.no_log.get();
        Ok(Request {
            spec,
            args,
            from_vault,
            mode,
            diff,
            timeout,
            as_job,
        })
    }

    async fn execute(&self, request: Request, turn: &Turn) -> Result<Outcome, Stop> {
        let Request {
            spec,
            args,
            from_vault,
            mode,
            diff,
            timeout,
            as_job,
        } = request;
        if let Some(outcome) = (spec.name == "async_status")
            .then(|| self.engine().jobs.status(&args))
            .flatten()
        {
            return Ok(outcome);
        }
        let site = Rc::new(
            Site::new(turn, &self.task.context, Some(self.unit.clone()))
                .with_vault_texts(from_vault),
        );
        let task = converge::Task {
            mode,
            diff,
            priority: self.progress(),
            ..site.task(self.id, self.host)
        };
        self.unit.start();
        self.unit.resume();
        self.unit.idle.set(false);
        let work = within(timeout, self.engine().executor.run(spec, args, task));
        let done = match if spec.kind == Kind::Host {
            self.lending(work).await
        } else {
            work.await
        } {
            Ok(done) => done,
            Err(late) => return Ok(*late),
        };
        if done
            .warnings
            .iter()
            .any(|warning| warning.starts_with(converge::UNFINISHED))
        {
            self.engine().left_undone.set(true);
        }
        if !self.unit.secrets.no_log.get() {
            for warning in &done.warnings {
                self.engine().warn(format!(
                    "{}: {}",
                    self.unit.host,
                    self.unit.secrets.mask(warning)
                ));
            }
        }
        self.unit.secrets.add_output(&done.result);
        let mut outcome = Outcome::from(done);
        if as_job {
            self.engine()
                .jobs
                .keep(self.engine().next_number(), &mut outcome);
        }
        match site.stop.take() {
            // Nothing was written, so the call can be made again or put down to its true cause.
            Some(stop) if outcome.is("failed") && !outcome.is("changed") => return Err(stop),
            _ if outcome.is("undetermined") => self.mark_facts_unknown(spec, turn),
            _ => self.keep_facts(spec, turn, &outcome),
        }
        Ok(outcome)
    }
}
