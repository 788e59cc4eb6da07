//! Takes each play through its batches.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::dispatch::Batch;
use super::engine::Engine;
use super::evaluate::{Eval, Stop};
use super::play_vars::{VarsFiles, prompt_all};
use super::program::{Program, is_named};
use super::unknown::Unknowns;
use super::{needs, outline, preflight};
use crate::inventory::HostId;
use crate::playbook::{Play, Playbook, Target};
use crate::report::Event;
use crate::schedule::{Fragment, Graph, Schedule, Standing};
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::vars::{BatchVars, Gap, Locals, PlayVars, View};
use crate::yaml::Node;

/// A play that is running.
pub struct PlayRun {
    pub engine: Rc<Engine>,
    pub vars: Rc<PlayVars>,
    pub program: Program,
    pub files: VarsFiles,
    pub pattern: String,
    /// The hosts that the pattern names, whatever the limit. Worked out for the first `needs`.
    pub unlimited: OnceCell<Result<HashSet<HostId>, Diagnostic>>,
    /// The number of each host's batch.
    pub batch_of: HashMap<HostId, usize>,
    /// What each include step has loaded.
    pub included: RefCell<HashMap<(usize, Target), Rc<Fragment>>>,
    /// The loop variables of includes. A part's tag is an index here.
    pub locals: RefCell<Vec<Rc<Locals>>>,
    /// `meta: end_play` ran.
    pub ended: Cell<bool>,
    graph: Rc<Graph>,
    bodies: Vec<Rc<Fragment>>,
}

type Refusal = Vec<Diagnostic>;

fn refuse(stop: impl Into<Stop>) -> Refusal {
    vec![stop.into().into_diagnostic()]
}

#[derive(PartialEq)]
enum Then {
    GoOn,
    Stop,
}

pub async fn run_all(engine: &Rc<Engine>, playbooks: &[Playbook]) -> Result<(), Refusal> {
    check(engine, playbooks)?;
    let mut plays_left: usize = playbooks.iter().map(|playbook| playbook.plays.len()).sum();
    'playbooks: for playbook in playbooks {
        for play in &playbook.plays {
            let then = run_play(engine, Rc::new(PlayVars::new(play))).await;
            if engine.is_interrupted() {
                return Ok(());
            }
            let then = then.inspect_err(|_| engine.unfinished.borrow_mut().plays = true)?;
            plays_left -= 1;
            if then == Then::Stop {
                break 'playbooks;
            }
        }
        if !engine.lost.borrow().is_empty() {
            break;
        }
    }
    engine.unfinished.borrow_mut().plays = plays_left > 0;
    Ok(())
}

/// What must stop the run before its first play.
fn check(engine: &Engine, playbooks: &[Playbook]) -> Result<(), Refusal> {
    let plays = || playbooks.iter().flat_map(|playbook| &playbook.plays);
    let mut problems: Refusal = plays()
        .filter_map(|play| outline(play).err())
        .flatten()
        .collect();
    if let Some(limit) = &engine.options.limit {
        problems.extend(engine.vars.inventory.borrow_mut().set_limit(limit).err());
    }
    if let Some(wanted) = &engine.options.start_at_task {
        let mut tasks = Vec::new();
        plays()
            .flat_map(|play| play.items())
            .for_each(|item| item.each_task(&mut |task| tasks.push(task)));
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

async fn run_play(engine: &Rc<Engine>, vars: Rc<PlayVars>) -> Result<Then, Refusal> {
    let play = &vars.play.clone();
    engine
        .vars
        .playbook_dir
        .replace(Some(play.dir.to_path_buf()));
    engine
        .vars
        .inventory
        .borrow_mut()
        .set_playbook_dir(&play.dir)
        .map_err(refuse)?;
    prompt_all(engine, &vars).await.map_err(refuse)?;
    let files = VarsFiles::default();
    files.choose(engine, &vars, None, true).map_err(refuse)?;
    let eval = Eval::new(View::new(&engine.vars, Some(&vars), None));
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
            return Ok(Then::GoOn);
        }
        patterns => patterns.map_err(refuse)?.join(","),
    };
    let hosts = select(engine, &eval, play, &pattern).map_err(refuse)?;
    vars.set_hosts(hosts.clone());
    vars.gone.replace(engine.lost.borrow().clone());
    let batches = batches(&eval, play, &hosts).map_err(refuse)?;

    let forced = eval
        .flag(&play.force_handlers)
        .map_err(refuse)?
        .unwrap_or(engine.options.force_handlers);
    let tops = outline::tops(play);
    let graph = Rc::new(outline::graph(play, &tops, forced)?);
    let program = Program::new(engine, play);
    let bodies = tops.iter().map(|top| program.top(top)).collect();
    if engine.start_at.borrow().is_some() {
        return Ok(Then::GoOn);
    }
    program.add_handlers(&play.handlers, &eval.view, None);
    let numbered = batches.iter().enumerate();
    let run = Rc::new(PlayRun {
        engine: engine.clone(),
        vars,
        program,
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
        return Ok(Then::GoOn);
    }
    let percentage = eval.number(&play.max_fail_percentage).map_err(refuse)?;
    let remaining = run.remaining(&hosts);
    run.prepare(&remaining)?;
    if Box::pin(preflight::finds_problems(&run, &remaining)).await {
        engine.sink.emit(Event::Notice(
            "stopping: these problems were found before the play changed anything".into(),
        ));
        run.leave_unfinished(&remaining);
        return Ok(Then::Stop);
    }
    Ok(run.run_batches(&batches, percentage).await)
}

fn select(engine: &Engine, eval: &Eval, play: &Play, pattern: &str) -> Result<Vec<HostId>, Stop> {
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
fn batches<'a>(eval: &Eval, play: &Play, hosts: &'a [HostId]) -> Result<Vec<&'a [HostId]>, Stop> {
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
    let (mut batches, mut rest) = (Vec::new(), hosts);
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

impl PlayRun {
    pub fn view(&self, host: Option<HostId>) -> View {
        View::new(&self.engine.vars, Some(&self.vars), host)
    }

    fn remaining(&self, hosts: &[HostId]) -> Vec<HostId> {
        let lost = self.engine.lost.borrow();
        hosts
            .iter()
            .copied()
            .filter(|host| !lost.contains(host))
            .collect()
    }

    fn leave_unfinished(&self, hosts: &[HostId]) {
        let names = hosts.iter().map(|host| self.engine.vars.name(*host));
        self.engine.unfinished.borrow_mut().hosts.extend(names);
    }

    pub fn announce(&self, hosts: &[HostId], tasks: usize) {
        self.engine.sink.emit(Event::PlayStarted {
            name: self.vars.name_to_show.borrow().clone(),
            hosts: hosts
                .iter()
                .map(|host| self.engine.vars.name(*host))
                .collect(),
            tasks,
            lockstep: self.program.lockstep,
        });
    }

    /// Finds what can be found wrong before the play's first task.
    fn prepare(&self, hosts: &[HostId]) -> Result<(), Refusal> {
        if !self.vars.play.vars_files.iter().all(Node::is_literal) {
            let facts_may_come = Unknowns::of_play(self).gap() != Gap::None;
            for host in hosts {
                self.files
                    .choose(&self.engine, &self.vars, Some(*host), facts_may_come)
                    .map_err(refuse)?;
            }
        }
        let problems = needs::check(self, hosts);
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems)
        }
    }

    async fn run_batches(
        self: &Rc<Self>,
        batches: &[&[HostId]],
        max_fail_percentage: Option<f64>,
    ) -> Then {
        let tasks = self.program.planned().len();
        for (number, all) in batches.iter().enumerate() {
            let hosts = self.remaining(all);
            if self.engine.is_interrupted() || self.ended.get() {
                break;
            }
            self.announce(&hosts, tasks);
            let tolerance = max_fail_percentage.map_or(usize::MAX, |share| {
                (share * all.len() as f64 / 100.0) as usize
            });
            let schedule = Schedule::new(
                self.graph.clone(),
                self.bodies.clone(),
                hosts.len(),
                tolerance,
            );
            let vars = BatchVars::new(hosts, self.graph.clone(), schedule, self.program.lockstep);
            let batch = Rc::new(Batch::new(self, number, vars));
            batch.run().await;
            let lost = self.close(&batch);
            if batch.vars.schedule.borrow().is_doomed() || lost == all.len() {
                if number + 1 < batches.len() || lost < all.len() {
                    self.engine.sink.emit(Event::Notice(
                        "stopping: these failures end the run for every host".into(),
                    ));
                }
                for hosts in batches.iter().skip(number) {
                    self.leave_unfinished(hosts);
                }
                return Then::Stop;
            }
        }
        Then::GoOn
    }

    /// Carries a batch's losses and variables over to what follows, and says how many hosts it lost.
    fn close(&self, batch: &Batch) -> usize {
        let schedule = batch.vars.schedule.borrow();
        let mut lost = 0;
        for (slot, &host) in batch.vars.hosts.iter().enumerate() {
            self.engine
                .vars
                .write(host, |written| written.forget(&|_| true));
            let standing = schedule.standing(slot);
            if standing != Standing::Active {
                self.vars.gone.borrow_mut().insert(host);
            }
            if matches!(standing, Standing::Failed | Standing::Unreachable)
                && !batch.forgiven.borrow().contains(&slot)
            {
                self.engine.lost.borrow_mut().insert(host);
                lost += 1;
            }
        }
        lost
    }
}
