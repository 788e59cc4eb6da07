//! Runs the plays in order, and each play batch by batch.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use super::dispatch::run_batch;
use super::needs::impossible_needs;
use super::preflight;
use super::prompts::prompt_all;
use crate::inventory::HostId;
use crate::playbook::{Play, Playbook};
use crate::report::Event;
use crate::run::outline;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::run::state::batch::Batch;
use crate::run::state::engine::Engine;
use crate::run::state::handlers::Handlers;
use crate::run::state::play::PlayRun;
use crate::run::state::program::{Program, is_named};
use crate::run::state::vars_files::VarsFiles;
use crate::schedule::{HostState, Schedule};
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::vars::{BatchVars, PlayVars, UnknownVars, View};
use crate::yaml::Node;

type Problems = Vec<Diagnostic>;

fn as_problems(stop: impl Into<Stop>) -> Problems {
    vec![stop.into().into_diagnostic()]
}

#[derive(PartialEq)]
enum AfterPlay {
    Continue,
    Stop,
}

/// `plays` has the variables of each of the playbooks' plays, in order.
pub async fn run_all(
    engine: &Rc<Engine>,
    playbooks: &[Playbook],
    plays: &[Rc<PlayVars>],
) -> Result<(), Problems> {
    check(engine, playbooks)?;
    let mut plays_left = plays.iter();
    'playbooks: for playbook in playbooks {
        for vars in plays_left.by_ref().take(playbook.plays.len()) {
            let then = run_play(engine, vars.clone()).await;
            if engine.is_interrupted() {
                return Ok(());
            }
            let then = then.inspect_err(|_| engine.unfinished.borrow_mut().plays = true)?;
            if then == AfterPlay::Stop {
                break 'playbooks;
            }
        }
        if !engine.failed_hosts.borrow().is_empty() {
            break;
        }
    }
    engine.unfinished.borrow_mut().plays = plays_left.len() > 0;
    Ok(())
}

/// What must stop the run before its first play.
fn check(engine: &Engine, playbooks: &[Playbook]) -> Result<(), Problems> {
    let plays = || playbooks.iter().flat_map(|playbook| &playbook.plays);
    let mut problems: Problems = plays()
        .filter_map(|play| outline::outline(play).err())
        .flatten()
        .collect();
    if let Some(limit) = &engine.options.limit
        && let Err(problem) = engine.vars.inventory.borrow_mut().set_limit(limit)
    {
        problems.push(problem);
    }
    if let Some(wanted) = &engine.options.start_at_task {
        let mut tasks = Vec::new();
        for item in plays().flat_map(|play| play.items()) {
            item.each_task(&mut |task| tasks.push(task));
        }
        if !tasks.iter().any(|task| is_named(task, wanted)) {
            let problem = Diagnostic::new(format!("--start-at-task: no task is named `{wanted}`"))
                .help("`--list-tasks` shows the names; a task inside an `include_*` cannot be started at");
            problems.push(problem.suggest(wanted, tasks.iter().map(|task| task.title())));
        }
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

async fn run_play(engine: &Rc<Engine>, vars: Rc<PlayVars>) -> Result<AfterPlay, Problems> {
    let play = &vars.play.clone();
    engine.enter_playbook_dir(&play.dir).map_err(as_problems)?;
    prompt_all(engine, &vars).await.map_err(as_problems)?;
    let files = VarsFiles::default();
    files
        .choose(engine, &vars, None, true)
        .map_err(as_problems)?;
    let eval = Evaluator::new(View::new(&engine.vars, Some(&vars), None));
    let secrets = TaskSecrets::new(engine.vars.forecasting);
    if let Ok(Some(name)) = secrets.collect(|| eval.optional_text(&play.name)) {
        vars.name_to_show.replace(secrets.mask(&name));
        vars.name.replace(name);
    }
    let pattern = match eval.texts(&play.hosts) {
        Err(Stop::Undetermined(reason)) => {
            engine.warn(format!(
                "the hosts of the play `{}` are undetermined: {reason}",
                vars.name_to_show.borrow()
            ));
            return Ok(AfterPlay::Continue);
        }
        patterns => patterns.map_err(as_problems)?.join(","),
    };
    let hosts = select(engine, &eval, play, &pattern).map_err(as_problems)?;
    vars.set_hosts(hosts.clone());
    vars.gone.replace(engine.failed_hosts.borrow().clone());
    let batches = batches(&eval, play, &hosts).map_err(as_problems)?;

    let forced = eval
        .flag(&play.force_handlers)
        .map_err(as_problems)?
        .unwrap_or(engine.options.force_handlers);
    let top_level = outline::top_level(play);
    let graph = Rc::new(outline::graph(play, &top_level, forced)?);
    let program = Program::new(engine, play);
    let bodies = top_level.iter().map(|top| program.top(top)).collect();
    if engine.start_at.borrow().is_some() {
        return Ok(AfterPlay::Continue);
    }
    let handlers = Rc::new(Handlers::default());
    handlers.add(&program, &play.handlers, &eval.view, None);
    let numbered = batches.iter().enumerate();
    let run = Rc::new(PlayRun {
        engine: engine.clone(),
        vars,
        program,
        handlers,
        files,
        pattern,
        unlimited: OnceCell::new(),
        batch_of: numbered
            .flat_map(|(number, hosts)| hosts.iter().map(move |host| (*host, number)))
            .collect(),
        included: RefCell::default(),
        locals: RefCell::default(),
        ended: Cell::new(false),
        graph,
        bodies,
    });
    if hosts.is_empty() {
        run.announce(&[], 0);
        engine
            .sink
            .emit(Event::Notice("skipping: no hosts matched".into()));
        return Ok(AfterPlay::Continue);
    }
    let percentage = eval
        .number(&play.max_fail_percentage)
        .map_err(as_problems)?;
    let remaining = run.remaining(&hosts);
    check_before_start(&run, &remaining)?;
    if Box::pin(preflight::finds_problems(&run, &remaining)).await {
        engine.sink.emit(Event::Notice(
            "stopping: these problems were found before the play changed anything".into(),
        ));
        run.leave_unfinished(&remaining);
        return Ok(AfterPlay::Stop);
    }
    Ok(run_batches(&run, &batches, percentage).await)
}

fn select(
    engine: &Engine,
    eval: &Evaluator,
    play: &Play,
    pattern: &str,
) -> Result<Vec<HostId>, Stop> {
    let order = eval.optional_text(&play.order)?;
    let inventory = engine.vars.inventory.borrow();
    let mut hosts = crate::source::pointing_at(play.hosts.span(), || inventory.select(pattern))?;
    inventory.check_vars(&hosts)?;
    match order.as_deref().unwrap_or("inventory") {
        "inventory" => {}
        "reverse_inventory" => hosts.reverse(),
        "sorted" => hosts.sort_by_key(|host| inventory.name(*host)),
        "reverse_sorted" => hosts.sort_by_key(|host| std::cmp::Reverse(inventory.name(*host))),
        "shuffle" => fastrand::shuffle(&mut hosts),
        other => {
            let problem = Diagnostic::new(format!("`{other}` is not an order of hosts"))
                .help("use inventory, reverse_inventory, sorted, reverse_sorted or shuffle");
            return Err(problem
                .at(play.order.as_ref().map_or(&play.span, Node::span))
                .into());
        }
    }
    Ok(hosts)
}

/// Cuts the hosts by `serial`. The last size repeats, and one of 0 or less takes all that are left.
fn batches<'a>(
    eval: &Evaluator,
    play: &Play,
    hosts: &'a [HostId],
) -> Result<Vec<&'a [HostId]>, Stop> {
    let mut sizes = Vec::new();
    if let Some(serial) = &play.serial {
        for text in eval.texts(serial)? {
            let size = match text.trim().strip_suffix('%') {
                Some(share) => share
                    .trim()
                    .parse()
                    .ok()
                    .map(|share: f64| ((share / 100.0 * hosts.len() as f64) as usize).max(1)),
                None => text
                    .trim()
                    .parse()
                    .ok()
                    .map(|size: i64| usize::try_from(size).unwrap_or(0)),
            };
            let wrong = || {
                Diagnostic::new(format!(
                    "`serial` takes numbers and percentages, not `{text}`"
                ))
                .at(serial.span())
            };
            sizes.push(size.ok_or_else(wrong)?);
        }
    }
    let mut batches = Vec::new();
    let mut rest = hosts;
    while !rest.is_empty() {
        let size = sizes
            .get(batches.len())
            .or(sizes.last())
            .filter(|size| **size > 0);
        let (batch, later) = rest.split_at(size.map_or(rest.len(), |size| rest.len().min(*size)));
        batches.push(batch);
        rest = later;
    }
    Ok(batches)
}

/// Finds what can be found wrong before the play's first task.
fn check_before_start(play_run: &PlayRun, hosts: &[HostId]) -> Result<(), Problems> {
    if !play_run.vars.play.vars_files.iter().all(Node::is_literal) {
        let facts_may_come = play_run.unknowns().unknown_vars() != UnknownVars::None;
        for host in hosts {
            play_run
                .files
                .choose(
                    &play_run.engine,
                    &play_run.vars,
                    Some(*host),
                    facts_may_come,
                )
                .map_err(as_problems)?;
        }
    }
    let problems = impossible_needs(play_run, hosts);
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

async fn run_batches(
    play_run: &Rc<PlayRun>,
    batches: &[&[HostId]],
    max_fail_percentage: Option<f64>,
) -> AfterPlay {
    let tasks = play_run.program.planned().len();
    for (number, all) in batches.iter().enumerate() {
        let hosts = play_run.remaining(all);
        if play_run.engine.is_interrupted() || play_run.ended.get() {
            break;
        }
        play_run.announce(&hosts, tasks);
        let max_failures = match max_fail_percentage {
            Some(share) => (share * all.len() as f64 / 100.0) as usize,
            None => usize::MAX,
        };
        let schedule = Schedule::new(
            play_run.graph.clone(),
            play_run.bodies.clone(),
            hosts.len(),
            max_failures,
        );
        let vars = BatchVars::new(
            hosts,
            play_run.graph.clone(),
            schedule,
            play_run.program.lockstep,
        );
        let batch = Rc::new(Batch::new(play_run, number, vars));
        run_batch(&batch).await;
        let lost = close_batch(play_run, &batch);
        if batch.vars.schedule.borrow().has_fatal_failure() || lost == all.len() {
            if number + 1 < batches.len() || lost < all.len() {
                play_run.engine.sink.emit(Event::Notice(
                    "stopping: these failures end the run for every host".into(),
                ));
            }
            for hosts in batches.iter().skip(number) {
                play_run.leave_unfinished(hosts);
            }
            return AfterPlay::Stop;
        }
    }
    AfterPlay::Continue
}

/// Carries a batch's losses and variables over to what follows, and says how many hosts it lost.
fn close_batch(play_run: &PlayRun, batch: &Batch) -> usize {
    let schedule = batch.vars.schedule.borrow();
    let mut lost = 0;
    for (slot, &host) in batch.vars.hosts.iter().enumerate() {
        play_run
            .engine
            .vars
            .write(host, |written| written.forget(&|_| true));
        let host_state = schedule.host_state(slot);
        if host_state != HostState::Active {
            play_run.vars.gone.borrow_mut().insert(host);
        }
        if matches!(host_state, HostState::Failed | HostState::Unreachable)
            && !batch.errors_cleared.borrow().contains(&slot)
        {
            play_run.engine.failed_hosts.borrow_mut().insert(host);
            lost += 1;
        }
    }
    lost
}
