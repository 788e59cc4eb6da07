//! `--prune`: its guards before the first play, and the destruction of the orphans after the last.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::StreamExt;
use indexmap::IndexSet;
use pvbook_cluster::guest::fleet::{FleetName, Orphan, OrphanUse};
use pvbook_converge::{self as converge, GuestKind, Map, Upcoming};
use pvbook_modules::PRUNE;

use super::search::{self, diagnostics};
use super::{OrphanRecap, Problems};
use crate::report::{Event, Finished, TaskInfo};
use crate::run::outcome::Outcome;
use crate::run::play::prompt_all;
use crate::run::state::engine::Engine;
use crate::run::state::reporter::TaskReporter;
use crate::run::task::count;
use crate::secrets::TaskSecrets;
use crate::source::Diagnostic;
use crate::vars::{PlayVars, View};

/// Orphans that are worked on at once. The executor's permits limit each node and storage further.
const AT_ONCE: usize = 64;

/// The orphans, unless there is a reason not to destroy them. It writes nothing.
pub async fn check_guards(
    engine: &Engine,
    plays: &[Rc<PlayVars>],
    recap: &OrphanRecap,
) -> Result<Vec<Orphan>, Problems> {
    if engine.options.limit.is_some() {
        let problem = Diagnostic::new("`--limit` is given, so the other hosts would look removed");
        return Err(vec![problem.help("prune in a run of the whole inventory")]);
    }
    // The login to the cluster may be among the answers.
    for play in plays.iter().filter(|vars| !vars.play.pve_tasks.is_empty()) {
        let asked = prompt_all(engine, play).await;
        asked.map_err(|stop| vec![stop.into_diagnostic()])?;
    }

    let purpose = match engine.options.max_destroy {
        Some(_) => OrphanUse::Pruning,
        None => OrphanUse::UnboundedPruning,
    };
    let findings = search::find(engine, plays, purpose).await;
    recap.list(&findings);
    let mut problems = findings.problems;
    if !findings.has_fleets && problems.is_empty() {
        let help = format!("set `{}` on its hosts", FleetName::VARIABLE);
        problems.push(Diagnostic::new("the inventory names no fleet").help(help));
    }
    let total = findings.orphans.len();
    if let Some(most) = engine.options.max_destroy.filter(|most| total > *most) {
        let problem =
            format!("the number of orphans, {total}, is more than `--max-destroy {most}`");
        let help = "`pvbook plan` lists them; if they are all to go, raise the limit";
        problems.push(Diagnostic::new(problem).help(help));
    }
    if problems.is_empty() {
        problems = rehearse(engine, &findings.orphans).await;
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    Ok(findings
        .orphans
        .into_iter()
        .map(|(_, orphan)| orphan)
        .collect())
}

/// What the destruction itself would be refused for, such as `protection` or a missing privilege.
async fn rehearse(engine: &Engine, orphans: &[(View, Orphan)]) -> Problems {
    let id = engine.next_number();
    let calls = orphans.iter().map(|(view, orphan)| Upcoming {
        spec: &PRUNE,
        args: arguments(orphan),
        task: task_for(engine, view, orphan, id, None),
        blind: false,
    });
    let checking = Box::pin(engine.executor.preflight(calls.collect()));
    let mut errors = engine
        .unless_interrupted(checking)
        .await
        .unwrap_or_default();
    errors.sort_by_cached_key(|(_, error)| error.to_string());
    errors.dedup_by_key(|(_, error)| error.to_string());
    errors
        .into_iter()
        .flat_map(|(_, error)| diagnostics(error))
        .collect()
}

fn arguments(orphan: &Orphan) -> Map {
    Map::from_iter([
        ("vmid".into(), orphan.guest.vmid.get().into()),
        ("name".into(), orphan.guest.name.as_str().into()),
        (
            "container".into(),
            (orphan.kind == GuestKind::Container).into(),
        ),
        ("former_host".into(), orphan.host.as_str().into()),
    ])
}

fn task_for(
    engine: &Engine,
    view: &View,
    orphan: &Orphan,
    id: u64,
    reporter: Option<Rc<TaskReporter>>,
) -> converge::Task {
    converge::Task {
        host: Some(orphan.host.clone()),
        ..search::task(engine, view, id, reporter)
    }
}

/// Reports as a play would, whose hosts are those that the orphans stood for.
pub async fn destroy_all(engine: &Engine, orphans: &[(View, Orphan)], recap: &OrphanRecap) {
    if orphans.is_empty() {
        return;
    }
    let hosts: IndexSet<Arc<str>> = orphans
        .iter()
        .map(|(_, orphan)| orphan.host.as_str().into())
        .collect();
    engine.sink.emit(Event::PlayStarted {
        name: "Prune".into(),
        hosts: hosts.iter().cloned().collect(),
        tasks: 1,
        lockstep: true,
    });
    let info = Rc::new(TaskInfo {
        name: "destroy the orphan".into(),
        module: PRUNE.name.into(),
        ..TaskInfo::default()
    });
    let id = engine.next_number();
    futures_util::stream::iter(orphans)
        .for_each_concurrent(AT_ONCE, |(view, orphan)| {
            destroy(engine, view, orphan, id, &info, recap)
        })
        .await;
    for host in hosts {
        engine.sink.emit(Event::HostDone { host });
    }
}

async fn destroy(
    engine: &Engine,
    view: &View,
    orphan: &Orphan,
    id: u64,
    info: &Rc<TaskInfo>,
    recap: &OrphanRecap,
) {
    if engine.is_interrupted() {
        return;
    }
    let host: Arc<str> = orphan.host.as_str().into();
    let secrets = Rc::new(TaskSecrets::default());
    let reporter = TaskReporter::new(
        &engine.sink,
        engine.next_number(),
        host.clone(),
        info.clone(),
        secrets,
    );
    let unit = reporter.id;
    reporter.start();
    let task = task_for(engine, view, orphan, id, Some(Rc::new(reporter)));
    let done = Box::pin(engine.executor.run(&PRUNE, arguments(orphan), task)).await;
    for warning in &done.warnings {
        engine.warn(format!("{host}: {warning}"));
    }

    let outcome = Outcome::from(done);
    count(
        recap.counts.borrow_mut().entry(host.clone()).or_default(),
        &outcome,
        false,
        0,
    );
    let status = outcome.status();
    engine.sink.emit(Event::TaskFinished(Box::new(Finished {
        changes: outcome.changes,
        fates: outcome.fates,
        failed_pve_task: outcome.failed_pve_task,
        show_diff: engine.options.diff,
        ..Finished::new(unit, host, info.clone(), status, outcome.result.into())
    })));
}
