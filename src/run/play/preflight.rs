//! Before a play's first write: renders what can be known of its PVE tasks, for the executor to check.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_converge::{Error, Kind, Mode, Spec, Upcoming};

use crate::inventory::HostId;
use crate::playbook::{Action, Args, Item, Meta, Task};
use crate::report::{Event, Finished, Status, TaskRunId};
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::render::arguments::module_arguments;
use crate::run::render::blame;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::iteration::Iteration;
use crate::run::render::loop_items::LoopItems;
use crate::run::render::stop::Stop;
use crate::run::render::unknown::{Unknowns, mark_unknown};
use crate::run::state::play::PlayRun;
use crate::run::state::program::{TaskStep, may_be_true};
use crate::run::task::module_context::ModuleContext;
use crate::secrets::TaskSecrets;
use crate::template::Var;
use crate::vars::{Level, TaskVars, UnknownVars};

/// Collects the tasks whose failure would stop their host. A task whose failure the playbook handles, with `rescue`,
/// `ignore_errors`, `failed_when` or retries, must not stop the play before it starts.
fn collect_unhandled_tasks<'a>(item: &'a Item, found: &mut Vec<&'a Arc<Task>>) {
    match item {
        Item::Block(block) if block.rescue.is_empty() => {
            for item in block.body.iter().chain(&block.always) {
                collect_unhandled_tasks(item, found);
            }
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
struct UpcomingCalls {
    unknowns: Unknowns,
    /// The values of `set_fact` that could be worked out. They go over the unknowns, on their own host.
    facts: HashMap<HostId, Rc<RefCell<TaskVars>>>,
    calls: Vec<Upcoming>,
    /// The host and the task of each of `calls`.
    owners: Vec<(HostId, Rc<TaskStep>)>,
    /// An earlier task may have changed the cluster in a way that is not forecast.
    blind: bool,
    /// The secrets of all the calls together, as the executor checks them in one piece of work.
    secrets: Rc<TaskSecrets>,
}

/// Reports each problem as a failure of its host and task, and says whether there was any.
pub async fn finds_problems(play: &PlayRun, hosts: &[HostId]) -> bool {
    let planned = play.program.planned();
    if play.engine.options.mode != Mode::Apply
        || !planned.iter().any(|step| writes_to_pve(&step.task))
    {
        return false;
    }
    play.engine
        .sink
        .emit(Event::Checking { hosts: hosts.len() });
    let UpcomingCalls {
        calls,
        owners,
        secrets,
        ..
    } = upcoming_calls(play, hosts, &planned);

    let has_no_log = owners
        .iter()
        .any(|(_, step)| may_be_true(&step.task.context.no_log));
    secrets.no_log.set(play.engine.options.no_log || has_no_log);
    let checking = secrets.clone().guard(play.engine.executor.preflight(calls));
    let problems = play
        .engine
        .unless_interrupted(checking)
        .await
        .unwrap_or_default();
    let mut by_task: IndexMap<(HostId, u64), (&TaskStep, Vec<Error>)> = IndexMap::new();
    let mut reported = HashSet::new();
    for (index, error) in problems {
        let Some((host, step)) = owners.get(index) else {
            continue;
        };
        // A cause that stops all of a host's tasks is reported once.
        if reported.insert((*host, error.to_string())) {
            let (_, errors) = by_task
                .entry((*host, step.id))
                .or_insert((step, Vec::new()));
            errors.push(error);
        }
    }
    if by_task.is_empty() {
        return false;
    }
    play.announce(hosts, 0);
    for ((host, _), (step, errors)) in by_task {
        if let Err(error) = Error::all(errors) {
            report(play, host, step, &error, &secrets);
        }
    }
    true
}

/// Goes through the play's tasks in order, as far as it can be known which of them run.
fn upcoming_calls(play: &PlayRun, hosts: &[HostId], planned: &[Rc<TaskStep>]) -> UpcomingCalls {
    let mut checked = Vec::new();
    for item in play.vars.play.items() {
        collect_unhandled_tasks(item, &mut checked);
    }
    let mut upcoming = UpcomingCalls::default();
    for step in planned {
        let task = &step.task;
        let is_checked = checked.iter().any(|other| Arc::ptr_eq(other, task));
        match &task.action {
            Action::Module(spec, args) if writes_to_pve(task) => {
                if is_checked {
                    upcoming.add(play, hosts, step, spec, args)
                } else {
                    upcoming.blind = true
                }
            }
            Action::Module(spec, _) => upcoming.blind |= !spec.read_only,
            Action::External(..) | Action::Meta(Meta::FlushHandlers) => upcoming.blind = true,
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
        upcoming.blind |= !task.context.notify.is_empty()
            && play
                .vars
                .play
                .pre_tasks
                .iter()
                .any(|item| contains_task(item, task));
        upcoming.record_variables(play, hosts, task, is_checked);
        // Any variable may differ from here on.
        if upcoming.unknowns.unknown_vars() == UnknownVars::Any {
            break;
        }
    }
    upcoming
}

fn writes_to_pve(task: &Task) -> bool {
    matches!(task.action, Action::Module(spec, _) if spec.kind == Kind::Pve && !spec.read_only)
}

fn contains_task(item: &Item, task: &Arc<Task>) -> bool {
    let mut found = false;
    item.each_task(&mut |other| found |= Arc::ptr_eq(other, task));
    found
}

fn report(play: &PlayRun, host: HostId, step: &TaskStep, error: &Error, secrets: &TaskSecrets) {
    let engine = &play.engine;
    let eval = Evaluator::new(play.view(Some(host)).of_task(&step.task));
    let blamed = blame::explain(error, &step.task, &eval, secrets);
    let mut outcome = Outcome::of([("changed", false.into()), ("preflight", true.into())]);
    outcome.fail(secrets.mask(&error.to_string()));
    let unit = TaskRunId(engine.next_number());
    let info = step.info.borrow().clone();
    let mut finished = Finished::new(
        unit,
        engine.vars.name(host),
        info,
        Status::Failed,
        outcome.result.into(),
    );
    finished.no_log = engine.options.no_log || may_be_true(&step.task.context.no_log);
    finished.diagnostic = blamed.map(|problem| secrets.mask(&problem.render()));
    engine.count(host, |counts| counts.failed += 1);
    engine.sink.emit(Event::TaskFinished(Box::new(finished)));
}

impl UpcomingCalls {
    fn eval(&self, play: &PlayRun, host: HostId, task: &Task) -> Evaluator {
        let mut view = self.unknowns.apply_to(play.view(Some(host))).of_task(task);
        view.pending = self.facts.get(&host).cloned();
        Evaluator::new(view)
    }

    /// Takes in what a task writes. `is_sure` says that it runs, unless `when` is false or the host has failed.
    fn record_variables(&mut self, play: &PlayRun, hosts: &[HostId], task: &Task, is_sure: bool) {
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
        if args.is_none() && task.register.is_none() {
            self.unknowns.add(task);
            return;
        }
        for &host in hosts {
            let eval = self.eval(play, host, task);
            // A copy, as the calls that are already listed look at the variables only later.
            let mut facts = self
                .facts
                .get(&host)
                .map(|facts| facts.borrow().clone())
                .unwrap_or_default();
            mark_unknown(task, &mut facts);
            if let Some(args) = args
                && is_plain
                && matches!(eval.holds(&context.when), Ok(true))
                && let Ok(values) = self.secrets.collect(|| eval.arguments(args, &[]))
            {
                for (name, value) in values {
                    facts.set(Level::Set, name, Some(Var::kept(value, &self.secrets)));
                }
            }
            self.facts.insert(host, Rc::new(RefCell::new(facts)));
        }
        self.unknowns.add(task);
    }

    fn add(
        &mut self,
        play: &PlayRun,
        hosts: &[HostId],
        step: &Rc<TaskStep>,
        spec: &'static Spec,
        args: &Args,
    ) {
        let task = &step.task;
        let count = if may_be_true(&task.context.run_once) {
            1
        } else {
            hosts.len()
        };
        let mut missed = false;
        for &host in hosts.iter().take(count) {
            let eval = self.eval(play, host, task);
            let mut add_item = |eval: &Evaluator| {
                if eval.holds(&task.context.when)? {
                    let iteration = Iteration::new(task, eval)?;
                    let args = self
                        .secrets
                        .collect(|| module_arguments(Some(spec), args, &iteration))?;
                    let mut task = Rc::new(ModuleContext::new(&iteration, &task.context, None))
                        .task(step.id, host);
                    task.batch = play.batch_of.get(&host).copied().unwrap_or_default();
                    self.calls.push(Upcoming {
                        spec,
                        args,
                        task,
                        blind: self.blind,
                    });
                    self.owners.push((host, step.clone()));
                }
                Ok::<_, Stop>(())
            };
            let added = match &task.looping {
                None => add_item(&eval),
                Some(looping) if looping.break_when.is_empty() => LoopItems::new(looping, &eval)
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
