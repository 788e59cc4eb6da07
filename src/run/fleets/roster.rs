//! Works out, from the inventory and the plays, which fleets there are and which guests have a host.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_cluster::guest::fleet::{FleetName, Roster};
use pvbook_converge::Json;

use crate::inventory::{HostId, Inventory};
use crate::playbook::{Action, Args, Task};
use crate::run::render::evaluator::Evaluator;
use crate::run::render::loop_items::LoopItems;
use crate::run::render::stop::Stop;
use crate::source::Diagnostic;
use crate::template::{self, Vars};
use crate::vars::{Locals, PlayVars, RunVars, View};

/// The argument by which a task names the guest that it renames.
const RENAME_FROM: &str = "rename_from";
/// The arguments by which a task that can make a guest names it.
const NAMING_ARGUMENTS: [&str; 2] = ["name", RENAME_FROM];

/// A play, and all the hosts of its pattern whatever `--limit` says.
pub type PlayHosts = (Rc<PlayVars>, Vec<HostId>);

#[derive(Default)]
pub struct Fleets {
    pub roster: Roster,
    /// For each fleet and each `pve_url` that its hosts have, the variables of the first such host.
    pub sites: IndexMap<(FleetName, Option<String>), View>,
    /// The first variable that could not be evaluated, so that a host's guest may not be accounted for.
    pub problem: Option<Diagnostic>,
}

fn variable(view: &View, name: &str) -> Result<Json, Stop> {
    let value = view.given(name);
    let value = value.or_else(|error| Evaluator::new(view.clone()).or_stop(Err(error)))?;
    Ok(value.as_ref().map(template::to_json).unwrap_or_default())
}

/// What the inventory alone accounts for, for a command that has no playbook.
pub fn roster_of(inventory: Inventory, extra: Arc<Vars>) -> Result<Roster, Diagnostic> {
    let run = Rc::new(RunVars {
        inventory: RefCell::new(inventory),
        simulated: false,
        forecasting: true,
        settings: Vars::default(),
        playbook_dir: RefCell::default(),
        extra,
        fallback: Vars::default(),
        written: RefCell::default(),
    });
    let fleets = Fleets::read(&run, &[]);
    match fleets.problem {
        Some(problem) => Err(problem),
        None => Ok(fleets.roster),
    }
}

impl Fleets {
    /// The variables of `plays` count too, as a play often holds the connection to the cluster.
    pub fn read(run: &Rc<RunVars>, plays: &[PlayHosts]) -> Self {
        let hosts = run.inventory.borrow().hosts();
        let in_a_play: HashSet<&HostId> = plays.iter().flat_map(|(_, hosts)| hosts).collect();
        let views = || {
            let of_plays = plays
                .iter()
                .flat_map(|(play, hosts)| hosts.iter().map(move |host| (Some(play), *host)));
            let others = hosts.iter().filter(|host| !in_a_play.contains(host));
            let all = of_plays.chain(others.map(|host| (None, *host)));
            all.map(|(play, host)| (host, View::new(run, play, Some(host))))
        };

        let mut fleets = Self::default();
        for (host, view) in views() {
            if !run.inventory.borrow().is_implicit(host) {
                let added = fleets.add_site(view);
                fleets.note_problem(&run.name(host), added);
            }
        }
        let added = fleets.add_emptied_groups(run, plays.first().map(|(play, _)| play));
        fleets.note_problem("a group", added);
        if fleets.roster.fleets.is_empty() {
            return fleets;
        }

        let names = hosts.iter().map(|host| run.name(*host));
        fleets.roster.names.extend(names);
        for (host, view) in views() {
            let added = fleets.add_vmid(&view, run.name(host));
            fleets.note_problem(&run.name(host), added);
        }
        for (play, hosts) in plays {
            fleets.add_names_in_tasks(run, play, hosts);
        }
        fleets
    }

    fn note_problem(&mut self, whose: &str, result: Result<(), Stop>) {
        if let Err(stop) = result
            && self.problem.is_none()
        {
            let problem = stop.into_diagnostic();
            self.problem = Some(problem.context(format!("cannot read the variables of {whose}")));
        }
    }

    fn add_site(&mut self, view: View) -> Result<(), Stop> {
        let value = variable(&view, FleetName::VARIABLE)?;
        let Some(fleet) = FleetName::from_variable(FleetName::VARIABLE, &value)? else {
            return Ok(());
        };
        let is_new = self.roster.fleets.insert(fleet.clone());
        let url = match variable(&view, "pve_url") {
            // Another play has the fleet's connection, and the environment's may lead to another cluster.
            Ok(Json::Null) | Err(Stop::Undefined { .. }) if !is_new => return Ok(()),
            Ok(Json::Null) => None,
            url => Some(url?.to_string()),
        };
        self.sites.entry((fleet, url)).or_insert(view);
        Ok(())
    }

    /// A group goes on naming its fleet when its last host has been removed.
    fn add_emptied_groups(
        &mut self,
        run: &Rc<RunVars>,
        play: Option<&Rc<PlayVars>>,
    ) -> Result<(), Stop> {
        let groups = run
            .inventory
            .borrow()
            .vars_of_empty_groups(FleetName::VARIABLE)?;
        for mut vars in groups {
            // The group's variables stand in for a host's, which the play's and `-e` outrank.
            let mut view = View::new(run, play, None);
            vars.retain(|name, _| view.as_written(name).is_none());
            view.locals = Some(Rc::new(Locals {
                vars: vars.into_iter().collect(),
                outer: None,
            }));
            self.add_site(view)?;
        }
        Ok(())
    }

    fn add_vmid(&mut self, view: &View, host: Arc<str>) -> Result<(), Stop> {
        let value = match variable(view, "pve_vmid") {
            // An id that a task has yet to work out is that task's to account for.
            Ok(Json::Null) | Err(Stop::Undefined { .. } | Stop::Undetermined(_)) => return Ok(()),
            value => value?,
        };
        let vmid = serde_json::from_value(value)
            .map_err(|error| Stop::failed(format!("bad value for `pve_vmid`: {error}")))?;
        self.roster.vmids.entry(vmid).or_default().push(host);
        Ok(())
    }

    /// Adds each `name` and `rename_from` that can be worked out without running the play, whatever its task's `when` and tags
    /// say. For the others, the task itself marks the guest as its host's.
    fn add_names_in_tasks(&mut self, run: &Rc<RunVars>, play: &Rc<PlayVars>, hosts: &[HostId]) {
        for task in &play.play.pve_tasks {
            let Action::Module(spec, args) = &task.action else {
                continue;
            };
            for argument in NAMING_ARGUMENTS {
                let may_give = args.named.get(argument).is_some() || !args.spread.is_empty();
                if spec.param(RENAME_FROM).is_none() || !may_give {
                    continue;
                }
                for &host in hosts {
                    let mut view = View::new(run, Some(play), Some(host)).of_task(task);
                    // This is a look ahead, which must run no lookup that has an effect.
                    view.unknown = Some(Rc::default());
                    let names = values_of(argument, task, args, &Evaluator::new(view));
                    self.roster.names.extend(names);
                }
            }
        }
    }
}

fn values_of(argument: &str, task: &Task, args: &Args, eval: &Evaluator) -> Vec<Arc<str>> {
    let named = args.named.named().map(|(name, ..)| name);
    let others: Vec<&str> = named.filter(|name| *name != argument).collect();
    let value = |eval: &Evaluator| {
        let arguments = eval.arguments(args, &others).ok()?;
        Some(Arc::from(template::to_text(arguments.get(argument)?)))
    };
    let Some(looping) = &task.looping else {
        return Vec::from_iter(value(eval));
    };
    let Ok(items) = LoopItems::new(looping, eval) else {
        return Vec::new();
    };
    (0..items.values.len())
        .filter_map(|index| value(&items.eval(index, eval)))
        .collect()
}
