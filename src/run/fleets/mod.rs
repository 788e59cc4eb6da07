//! Orphans: listing them in a plan, and pruning them after the last play.
//!
//! `roster` works out what the inventory accounts for, `search` asks the clusters for the rest, and `prune` checks and
//! destroys what was found.

mod prune;
mod roster;
mod search;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_cluster::guest::fleet::{Orphan, OrphanUse};
use pvbook_converge::Mode;

use super::play;
use super::state::engine::Engine;
use crate::playbook::Playbook;
use crate::report::{Counts, Event, Recap};
use crate::source::Diagnostic;
use crate::vars::PlayVars;
pub use roster::roster_of;
use search::Findings;

type Problems = Vec<Diagnostic>;

/// What the recap says of orphans.
#[derive(Default)]
pub struct OrphanRecap {
    listed: RefCell<Vec<Orphan>>,
    /// By the name of the host that each orphan stood for.
    counts: RefCell<IndexMap<Arc<str>, Counts>>,
}

impl OrphanRecap {
    pub fn add_to(self, recap: &mut Recap) {
        recap.orphans = self.listed.into_inner();
        recap.hosts.extend(self.counts.into_inner());
    }

    fn list(&self, findings: &Findings) {
        let orphans = findings.orphans.iter().map(|(_, orphan)| orphan.clone());
        self.listed.replace(orphans.collect());
    }
}

/// Runs the plays, with what `plan` and `--prune` do before and after them.
pub async fn around_plays(
    engine: &Rc<Engine>,
    playbooks: &[Playbook],
    recap: &OrphanRecap,
) -> Result<(), Problems> {
    let plays = playbooks.iter().flat_map(|playbook| &playbook.plays);
    let plays: Vec<_> = plays.map(|play| Rc::new(PlayVars::new(play))).collect();
    let mut checked = None;
    if engine.options.prune {
        let found = prune::check_guards(engine, &plays, recap).await;
        if engine.is_interrupted() {
            return Ok(());
        }
        checked = Some(found.map_err(refusals)?);
    }

    let ended = play::run_all(engine, playbooks, &plays).await;
    if engine.is_interrupted() {
        return ended;
    }
    if let Some(checked) = checked {
        let has_succeeded =
            ended.is_ok() && !engine.has_failures() && !engine.unfinished.borrow().plays;
        // A retry that is limited to the failed hosts could not prune.
        engine.unfinished.borrow_mut().plays = true;
        if has_succeeded {
            return prune_after_plays(engine, &plays, &checked, recap).await;
        }
        let notice = "nothing is pruned, because the plays did not succeed";
        engine.sink.emit(Event::Notice(notice.into()));
    } else if engine.options.mode == Mode::Plan {
        let findings = search::find(engine, &plays, OrphanUse::Listing).await;
        recap.list(&findings);
        if findings.has_fleets && !engine.is_interrupted() {
            for problem in findings.problems {
                engine.warn(format!("some orphans may not be listed: {problem}"));
            }
        }
    }
    ended
}

/// Destroys those of the `checked` orphans that a fresh look finds again.
async fn prune_after_plays(
    engine: &Rc<Engine>,
    plays: &[Rc<PlayVars>],
    checked: &[Orphan],
    recap: &OrphanRecap,
) -> Result<(), Problems> {
    if checked.is_empty() {
        return Ok(());
    }
    // A forecast has only the cluster whose visibility was checked a moment ago.
    let purpose = match engine.options.mode {
        Mode::Apply => OrphanUse::Pruning,
        Mode::Check | Mode::Plan => OrphanUse::Listing,
    };
    let mut findings = search::find(engine, plays, purpose).await;
    if engine.is_interrupted() {
        return Ok(());
    }
    if !findings.problems.is_empty() {
        return Err(refusals(findings.problems));
    }
    let checked: HashSet<_> = checked.iter().map(Orphan::identity).collect();
    findings.orphans.retain(|(_, orphan)| {
        let was_checked = checked.contains(&orphan.identity());
        if !was_checked {
            engine.warn(format!(
                "{orphan} has become an orphan during the run, and is left for the next prune"
            ));
        }
        was_checked
    });
    recap.list(&findings);
    prune::destroy_all(engine, &findings.orphans, recap).await;
    Ok(())
}

fn refusals(problems: Problems) -> Problems {
    let in_context = |problem: Diagnostic| problem.context("cannot prune");
    problems.into_iter().map(in_context).collect()
}
