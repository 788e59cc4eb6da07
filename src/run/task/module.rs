//! Hands a task to the executor.

use std::rc::Rc;

use pvbook_converge::{self as converge, Json, Kind, Map, Mode, Spec};
use pvbook_modules::AnsibleModule;

use super::call::TaskCall;
use super::facts::{keep_facts, mark_facts_unknown};
use super::gates::{needed_gates, release_while_idle};
use super::module_context::ModuleContext;
use super::result_fields;
use super::timeout::{task_timeout, with_timeout};
use crate::playbook::{Action, Args, External};
use crate::run::outcome::Outcome;
use crate::run::render::arguments::{is_unknown, module_arguments};
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::secrets::{self, VaultTexts};

const DEFAULT_POLL: usize = 15;

/// A module call, rendered.
struct Request {
    spec: &'static Spec,
    args: Map,
    /// What `args` took from a vault.
    from_vault: VaultTexts,
    mode: Mode,
    diff: bool,
    /// For the result of an item, if the loop is registered.
    invocation: Option<Json>,
    timeout: Option<u64>,
    /// It is to return a job for `async_status`, and is not one that runs detached.
    as_job: bool,
}

pub async fn run_module(
    call: &TaskCall,
    args: &Args,
    iteration: &Iteration,
) -> Result<Outcome, Stop> {
    let spec = if let Action::Module(spec, _) = call.task.action {
        Some(spec)
    } else {
        None
    };
    let on_host = spec.is_none_or(|spec| spec.kind == Kind::Host);
    let mut awaited = 0;
    loop {
        call.acquire(
            call.evaluate(|| needed_gates(call, iteration, on_host))
                .await?,
        )
        .await?;
        // Rendered only now, so that under `throttle` a lookup sees what the host before has done.
        let tried = match render_request(call, spec, args, iteration) {
            // Boxed, so that a call which still waits for its gates is small.
            Ok(request) => Box::pin(execute(call, request, iteration)).await,
            Err(stop) => Err(stop),
        };
        match tried {
            Err(Stop::Peer(peer)) => call.await_peer(peer, &mut awaited).await?,
            done => return done,
        }
    }
}

/// Whether pvbook's own module lacks one of the arguments, and Ansible may take the task.
fn is_left_to_ansible(spec: &Spec, args: &Map) -> bool {
    if spec.kind != Kind::Host || pvbook_ansible::fallback().is_none() {
        return false;
    }
    let problems = spec.validate(args.clone(), &[]);
    problems.iter().any(|problem| problem.is_unsupported)
}

fn render_request(
    call: &TaskCall,
    spec: Option<&'static Spec>,
    args: &Args,
    iteration: &Iteration,
) -> Result<Request, Stop> {
    let task = &call.task;
    if let Action::External(External::Unavailable(refusal), _) = &task.action {
        return Err(Stop::Failed(refusal.clone()));
    }
    let eval = &iteration.eval;
    let options = &call.engine().options;
    let (args, secret_texts) = secrets::watch(|| module_arguments(spec, args, iteration));
    let from_vault = VaultTexts::default();
    from_vault.add(&secret_texts);
    call.reporter.secrets.add_for_module(secret_texts);
    let args = args?;
    for text in args.values().filter_map(Json::as_str) {
        call.reporter.secrets.remember_lines(text);
    }
    if options.mode != Mode::Apply
        && let Some((name, _)) = args.iter().find(|(_, value)| is_unknown(value))
    {
        return Err(Stop::Undetermined(format!(
            "its `{name}` is known only after an earlier task has run"
        )));
    }
    let mut invocation = None;
    let (mut spec, mut args) = match &task.action {
        Action::Module(spec, _) if !is_left_to_ansible(spec, &args) => {
            if task.register.is_some() && task.looping.is_some() {
                invocation = Some(result_fields::invocation(spec, &args));
            }
            (*spec, args)
        }
        Action::External(External::Library(path), _) => {
            pvbook_modules::library(path, &task.action_name, args)
        }
        _ => {
            let collections = task.context.collections.iter();
            let module = AnsibleModule {
                name: task.action_name.to_string(),
                args: args.into(),
                collections: collections.map(ToString::to_string).collect(),
                search_path: task.context.search_path.to_vec(),
                is_delegated: iteration.delegate.is_some(),
            };
            module.call()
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
    let mut timeout = task_timeout(call, eval)?;
    let mut as_job = false;
    if let Some(limit) = eval.count(&task.async_limit)?.filter(|limit| *limit > 0) {
        let poll = eval.count(&task.poll)?.unwrap_or(DEFAULT_POLL);
        let plain = spec;
        (spec, args) = pvbook_modules::in_background(spec, args, limit as u64, poll as u64)?;
        if std::ptr::eq(spec, plain) {
            timeout = Some(timeout.unwrap_or(u64::MAX).min(limit as u64));
            as_job = poll == 0;
        }
    }
    let diff = eval.flag(&task.context.diff)?.unwrap_or(options.diff)
        && !call.reporter.secrets.no_log.get();
    Ok(Request {
        spec,
        args,
        from_vault,
        mode,
        diff,
        invocation,
        timeout,
        as_job,
    })
}

/// Leaves the result with `diff` and `invocation` only where a playbook can read them.
fn set_registered_fields(
    call: &TaskCall,
    outcome: &mut Outcome,
    wants_diff: bool,
    invocation: Option<Json>,
) {
    if call.task.register.is_none() {
        return result_fields::remove_all(&mut outcome.result);
    }
    if wants_diff {
        result_fields::add_diff(&mut outcome.result, &outcome.changes);
    }
    if let Some(invocation) = invocation {
        result_fields::add_invocation(&mut outcome.result, invocation);
    } else if call.task.looping.is_none() {
        result_fields::remove_invocation(&mut outcome.result);
    }
}

async fn execute(
    call: &TaskCall,
    request: Request,
    iteration: &Iteration,
) -> Result<Outcome, Stop> {
    let Request {
        spec,
        args,
        from_vault,
        mode,
        diff,
        invocation,
        timeout,
        as_job,
    } = request;
    if spec.name == "async_status"
        && let Some(outcome) = call.engine().jobs.status(&args)
    {
        return Ok(outcome);
    }
    let module_context = Rc::new(
        ModuleContext::new(iteration, &call.task.context, Some(call.reporter.clone()))
            .with_vault_texts(from_vault),
    );
    let task = converge::Task {
        mode,
        diff,
        registered: call.task.register.is_some(),
        priority: call.progress(),
        batch: call.batch.number,
        ..module_context.task(call.id, call.host)
    };
    call.reporter.start();
    call.reporter.resume();
    call.reporter.idle.set(false);
    let work = with_timeout(timeout, call.engine().executor.run(spec, args, task));
    let ended = if spec.kind == Kind::Host {
        release_while_idle(call, work).await
    } else {
        work.await
    };
    let done = match ended {
        Ok(done) => done,
        Err(late) => return Ok(*late),
    };
    if done.left_undone {
        call.engine().left_undone.set(true);
    }
    if !call.reporter.secrets.no_log.get() {
        for warning in &done.warnings {
            call.engine().warn(format!(
                "{}: {}",
                call.reporter.host,
                call.reporter.secrets.mask(warning)
            ));
        }
    }
    call.reporter.secrets.add_output(&done.result);
    let mut outcome = Outcome::from(done);
    set_registered_fields(call, &mut outcome, diff, invocation);
    if as_job {
        call.engine()
            .jobs
            .keep(call.engine().next_number(), &mut outcome);
    }
    match module_context.stop.take() {
        // The module failed because something that it asked for could not be rendered. It has written nothing, so
        // the caller can wait for a peer and call it again, or report the template's own error.
        Some(stop) if outcome.is("failed") && !outcome.is("changed") => return Err(stop),
        _ if outcome.is("undetermined") => mark_facts_unknown(call, spec, iteration),
        _ => keep_facts(call, spec, iteration, &outcome),
    }
    Ok(outcome)
}
