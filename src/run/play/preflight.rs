//! Before a play's first write: renders what can be known of its PVE tasks, for the executor to check.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_converge::{Kind, Mode, Spec, Upcoming};

use crate::inventory::HostId;
use crate::playbook::{Action, Args, Item, Meta, Task};
use crate::report::{Event, Finished, Status, UnitId};
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::render::arguments::module_arguments;
use crate::run::render::blame;
use crate::run::render::evaluator::Eval;
use crate::run::render::iteration::Turn;
use crate::run::render::loop_items::Items;
use crate::run::render::stop::Stop;
use crate::run::render::unknown::{Unknowns, mark_unknown};
use crate::run::state::play::PlayRun;
use crate::run::state::program::{Prepared, may_be_true};
use crate::run::task::module_context::Site;
use crate::secrets::TaskSecrets;
use crate::template::Var;
use crate::vars::{Gap, Level, Written};

/// The tasks whose failure would be final. Others are the playbook's own business.
fn unguarded<'a>(item: &'a Item, found: &mut Vec<&'a Arc<Task>>) {
    match item {
        Item::Block(block) if block.rescue.is_empty() => {
            block
                .body
                .iter()
                .chain(&block.always)
                .for_each(|item| unguarded(item, found));
        }
        Item::Block(_) => {}
        Item::Task(task) => {
            let context = &task.context;
            let handled = may_be_true(&context.ignore_errors)
                || !task.failed_when.is_empty()
                || !task.until.is_empty();
            if !handled && task.retries.is_none() && !may_be_true(&context.check_mode) {
                found.push(task);
            }
        }
    }
}

#[derive(Default)]
struct Forecast {
    unknowns: Unknowns,
    /// The values of `set_fact` that could be worked out. They go over the unknowns, on their own host.
    facts: HashMap<HostId, Rc<RefCell<Written>>>,
    calls: Vec<Upcoming>,
    /// Whose each call is.
    owners: Vec<(HostId, Rc<Prepared>)>,
    /// An earlier task may have changed the cluster in a way that is not forecast.
    blind: bool,
    /// Those of all the calls, which share one log.
    secrets: Rc<TaskSecrets>,
}

/// Reports each problem as a failure of its host and task, and says whether there was any.
pub async fn finds_problems(play: &PlayRun, hosts: &[HostId]) -> bool {
    let planned = play.program.planned();
    if play.engine.options.mode != Mode::Apply
        || !planned.iter().any(|prepared| writes_to_pve(&prepared.task))
    {
        return false;
    }
    play.engine
        .sink
        .emit(Event::Checking { hosts: hosts.len() });
    let mut checked = Vec::new();
    play.vars
        .play
        .items()
        .for_each(|item| unguarded(item, &mut checked));
    let mut forecast = Forecast::default();
    for prepared in &planned {
        let task = &prepared.task;
        let is_checked = checked.iter().any(|other| Arc::ptr_eq(other, task));
        match &task.action {
            Action::Module(spec, args) if writes_to_pve(task) => {
                if is_checked {
                    forecast.add(play, hosts, prepared, spec, args)
                } else {
                    forecast.blind = true
                }
            }
            Action::Module(spec, _) => forecast.blind |= !spec.read_only,
            Action::External(..) | Action::Meta(Meta::FlushHandlers) => forecast.blind = true,
            // Whether the rest runs at all is not known.
            Action::Meta(
                Meta::EndBatch
                | Meta::EndHost
                | Meta::EndPlay
                | Meta::EndRole
                | Meta::RefreshInventory,
            ) => break,
            _ => {}
        }
        forecast.blind |= !task.context.notify.is_empty()
            && play
                .vars
                .play
                .pre_tasks
                .iter()
                .any(|item| holds(item, task));
        forecast.pass(play, hosts, task, is_checked);
        // Any variable may differ from here on.
        if forecast.unknowns.gap() == Gap::Any {
            break;
        }
    }
    let Forecast {
        calls,
        owners,
        secrets,
        ..
    } = forecast;
    let has_no_log = owners
        .iter()
        .any(|(_, prepared)| may_be_true(&prepared.task.context.no_log));
    secrets.no_log.set(play.engine.options.no_log || has_no_log);
    let checking = secrets.clone().guard(play.engine.executor.preflight(calls));
    let problems = play
        .engine
        .unless_interrupted(checking)
        .await
        .unwrap_or_default();
    let mut by_task: IndexMap<(HostId, u64), (&Prepared, Vec<String>)> = IndexMap::new();
    let mut said = HashSet::new();
    for ((host, prepared), error) in problems
        .iter()
        .filter_map(|(index, error)| Some((owners.get(*index)?, error)))
    {
        // A cause that stops all of a host's tasks is said once.
        if said.insert((*host, error.to_string())) {
            by_task
                .entry((*host, prepared.id))
                .or_insert((prepared, Vec::new()))
                .1
                .push(error.to_string());
        }
    }
    if !by_task.is_empty() {
        play.announce(hosts, 0);
    }
    for ((host, _), (prepared, messages)) in &by_task {
        report(play, *host, prepared, secrets.mask(&messages.join("\n")));
    }
    !by_task.is_empty()
}

fn writes_to_pve(task: &Task) -> bool {
    matches!(task.action, Action::Module(spec, _) if spec.kind == Kind::Pve && !spec.read_only)
}

fn holds(item: &Item, task: &Arc<Task>) -> bool {
    let mut found = false;
    item.each_task(&mut |other| found |= Arc::ptr_eq(other, task));
    found
}

fn report(play: &PlayRun, host: HostId, prepared: &Prepared, message: String) {
    let engine = &play.engine;
    let blamed = blame::explain(
        &message,
        &prepared.task,
        &play.view(Some(host)).of_task(&prepared.task),
    );
    let mut outcome = Outcome::of([("changed", false.into()), ("preflight", true.into())]);
    outcome.fail(message);
    let (unit, info) = (UnitId(engine.next_number()), prepared.info.borrow().clone());
    let mut finished = Finished::new(
        unit,
        engine.vars.name(host),
        info,
        Status::Failed,
        outcome.result.into(),
    );
    finished.no_log = engine.options.no_log || may_be_true(&prepared.task.context.no_log);
    finished.diagnostic = blamed.map(|problem| problem.render());
    engine.count(host, |counts| counts.failed += 1);
    engine.sink.emit(Event::TaskFinished(Box::new(finished)));
}

impl Forecast {
    fn eval(&self, play: &PlayRun, host: HostId, task: &Task) -> Eval {
        let mut view = self.unknowns.apply_to(play.view(Some(host))).of_task(task);
        view.pending = self.facts.get(&host).cloned();
        Eval::new(view)
    }

    /// Takes in what a task writes. `is_sure` says that it runs, unless `when` is false or the host has failed.
    fn pass(&mut self, play: &PlayRun, hosts: &[HostId], task: &Task, is_sure: bool) {
        let context = &task.context;
        let is_plain = is_sure
            && task.looping.is_none()
            && context.run_once.is_none()
            && context.delegate_facts.is_none();
        let args = match &task.action {
            Action::Builtin(spec, args) if std::ptr::eq(*spec, &builtin_specs::SET_FACT) => {
                Some(args)
            }
            _ => None,
        };
        for &host in hosts
            .iter()
            .filter(|_| args.is_some() || task.register.is_some())
        {
            let eval = self.eval(play, host, task);
            let runs = args.filter(|_| is_plain && matches!(eval.holds(&context.when), Ok(true)));
            // A copy, as the calls that are already listed look at the variables only later.
            let mut facts = self
                .facts
                .get(&host)
                .map(|facts| facts.borrow().clone())
                .unwrap_or_default();
            mark_unknown(task, &mut facts);
            let values = self
                .secrets
                .collect(|| runs.and_then(|args| eval.arguments(args, &[]).ok()));
            for (name, value) in values.unwrap_or_default() {
                facts.set(Level::Set, name, Some(Var::kept(value, &self.secrets)));
            }
            self.facts.insert(host, Rc::new(RefCell::new(facts)));
        }
        self.unknowns.add(task);
    }

    fn add(
        &mut self,
        play: &PlayRun,
        hosts: &[HostId],
        prepared: &Rc<Prepared>,
        spec: &'static Spec,
        args: &Args,
    ) {
        let task = &prepared.task;
        let count = if may_be_true(&task.context.run_once) {
            1
        } else {
            hosts.len()
        };
        let mut missed = false;
        for &host in hosts.iter().take(count) {
            let eval = self.eval(play, host, task);
            let mut add_item = |eval: &Eval| {
                if eval.holds(&task.context.when)? {
                    let turn = Turn::new(task, eval)?;
                    let args = self
                        .secrets
                        .collect(|| module_arguments(Some(spec), args, &turn))?;
                    let task =
                        Rc::new(Site::new(&turn, &task.context, None)).task(prepared.id, host);
                    self.calls.push(Upcoming {
                        spec,
                        args,
                        task,
                        blind: self.blind,
                    });
                    self.owners.push((host, prepared.clone()));
                }
                Ok::<_, Stop>(())
            };
            let added = match &task.looping {
                None => add_item(&eval),
                Some(looping) if looping.break_when.is_empty() => Items::new(looping, &eval)
                    .and_then(|items| {
                        (0..items.values.len())
                            .try_for_each(|index| add_item(&items.eval(index, &eval)))
                    }),
                Some(_) => Err(Stop::Cancelled),
            };
            missed |= added.is_err();
        }
        self.blind |= missed;
    }
}
