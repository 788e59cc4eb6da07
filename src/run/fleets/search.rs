//! Asks each cluster that the inventory's fleets are on for its orphans.

use std::rc::Rc;
use std::sync::Arc;

use pvbook_cluster::guest::fleet::{Orphan, OrphanUse};
use pvbook_converge as converge;

use super::roster::{Fleets, PlayHosts};
use crate::run::render::evaluator::Evaluator;
use crate::run::render::guest_arguments::GuestArguments;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::engine::Engine;
use crate::run::state::reporter::TaskReporter;
use crate::run::state::vars_files::VarsFiles;
use crate::run::task::module_context::ModuleContext;
use crate::source::Diagnostic;
use crate::vars::{PlayVars, View};

#[derive(Default)]
pub struct Findings {
    pub has_fleets: bool,
    /// Each with the variables of a host of its fleet on its cluster.
    pub orphans: Vec<(View, Orphan)>,
    /// Why the list may be incomplete or, for pruning, wrong.
    pub problems: Vec<Diagnostic>,
}

pub async fn find(engine: &Engine, plays: &[Rc<PlayVars>], purpose: OrphanUse) -> Findings {
    let plays = match with_hosts(engine, plays) {
        Ok(plays) => plays,
        Err(problem) => {
            return Findings {
                problems: vec![problem],
                ..Findings::default()
            };
        }
    };
    let fleets = Fleets::read(&engine.vars, &plays);
    let mut findings = Findings {
        has_fleets: !fleets.sites.is_empty(),
        orphans: Vec::new(),
        problems: Vec::from_iter(fleets.problem),
    };
    if engine.vars.inventory.borrow().is_partial() {
        let problem = "an inventory source was left out, so its hosts would look removed";
        findings.problems.push(Diagnostic::new(problem));
        return findings;
    }

    let views: Vec<View> = fleets.sites.into_values().collect();
    let id = engine.next_number();
    let tasks = views.iter().map(|view| task(engine, view, id, None));
    let search = engine
        .executor
        .find_orphans(tasks.collect(), fleets.roster, purpose);
    let report = engine
        .unless_interrupted(Box::pin(search))
        .await
        .unwrap_or_default();
    for warning in report.warnings {
        engine.warn(warning);
    }
    findings
        .problems
        .extend(report.problems.into_iter().flat_map(diagnostics));
    for (index, orphan) in report.orphans {
        findings
            .orphans
            .extend(views.get(index).map(|view| (view.clone(), orphan)));
    }
    findings
}

pub fn diagnostics(error: converge::Error) -> impl Iterator<Item = Diagnostic> {
    let problems = error.split().into_iter();
    problems.map(|problem| Stop::from(problem).into_diagnostic())
}

/// A module call that stands in no playbook, with the variables of `view`.
pub fn task(
    engine: &Engine,
    view: &View,
    id: u64,
    reporter: Option<Rc<TaskReporter>>,
) -> converge::Task {
    let iteration = Iteration {
        eval: Evaluator::new(view.clone()),
        delegate: None,
        facts_to: None,
        guest: GuestArguments::default(),
    };
    let host = view
        .host
        .unwrap_or_else(|| engine.vars.inventory.borrow().localhost());
    let context = Rc::new(ModuleContext::new(&iteration, &Arc::default(), reporter));
    converge::Task {
        mode: engine.options.mode,
        diff: engine.options.diff,
        ..context.task(id, host)
    }
}

/// The plays with their variables loaded. Those that use PVE come first, as they are sure to have a connection to it.
///
/// What is wrong with a play's files or pattern is left for the play itself to report.
fn with_hosts(engine: &Engine, plays: &[Rc<PlayVars>]) -> Result<Vec<PlayHosts>, Diagnostic> {
    let mut plays = plays.to_vec();
    plays.sort_by_cached_key(|vars| vars.play.pve_tasks.is_empty());
    if let Some(first) = plays.first() {
        engine.enter_playbook_dir(&first.play.dir)?;
    }
    let files = VarsFiles::default();
    let mut found = Vec::new();
    for vars in plays {
        let is_unloaded = vars.files.borrow().is_empty();
        if is_unloaded && files.choose(engine, &vars, None, true).is_err() {
            continue;
        }
        let eval = Evaluator::new(View::new(&engine.vars, Some(&vars), None));
        let pattern = eval.texts(&vars.play.hosts).unwrap_or_default().join(",");
        let hosts = engine.vars.inventory.borrow().select_quietly(&pattern);
        let mut hosts = hosts.unwrap_or_default();
        hosts.retain(|&host| {
            let is_loaded = vars.files.borrow().contains_key(&Some(host));
            is_loaded || files.choose(engine, &vars, Some(host), true).is_ok()
        });
        found.push((vars, hosts));
    }
    Ok(found)
}
