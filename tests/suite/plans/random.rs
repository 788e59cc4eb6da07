//! Random playbooks on random clusters, for every PVE module in the registry.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use super::compare::{Mismatch, mismatches};
use super::counts::Counts;
use super::generators::{self, Generator};
use super::scenario::{PLAYBOOKS, Scenario};
use super::shrink::shrink;

/// The most of all tasks that a plan may call undetermined.
const UNDETERMINED_PERCENT: u32 = 5;

/// A plan cannot know what a write of these does.
const UNPLANNED: &[&str] = &["pve_api"];

/// Mismatches of one module and kind.
struct Group {
    seeds: Vec<u64>,
    /// The case with the fewest tasks, up to the playbook that has the mismatch.
    scenario: Scenario,
    mismatch: Mismatch,
    /// The module that the scenario was told to dwell on.
    focus: Option<&'static str>,
}

#[derive(Default)]
struct Findings {
    counts: Counts,
    groups: BTreeMap<(String, String), Group>,
}

fn in_parallel<T: Send>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    let threads = std::thread::available_parallelism().map_or(2, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(item) = next() {
                    work(item);
                }
            });
        }
    });
}

fn task_count(scenario: &Scenario) -> usize {
    scenario
        .playbooks
        .iter()
        .map(|playbook| playbook.tasks.len())
        .sum()
}

impl Findings {
    fn try_seeds(&mut self, seeds: Range<u64>, focus: Option<&'static Generator>) {
        let findings = Mutex::new(self);
        in_parallel(seeds, |seed| {
            let scenario = Scenario::new(seed, focus);
            let bench = scenario.bench();
            for (index, playbook) in scenario.playbooks.iter().enumerate() {
                let trial = bench.plan_and_run(&playbook.to_string());
                let found = mismatches(&trial);
                let mut so_far = scenario.clone();
                so_far.playbooks.truncate(index + 1);
                let mut findings = findings.lock().unwrap();
                findings.counts.add(&trial);
                for mismatch in found {
                    findings.note(&so_far, mismatch, focus);
                }
            }
        });
    }

    fn note(&mut self, scenario: &Scenario, mismatch: Mismatch, focus: Option<&'static Generator>) {
        let key = (mismatch.module.clone(), mismatch.kind.clone());
        let mut group = Group {
            seeds: vec![scenario.seed],
            scenario: scenario.clone(),
            mismatch,
            focus: focus.map(|generator| generator.module),
        };
        if let Some(mut earlier) = self.groups.remove(&key) {
            if task_count(&earlier.scenario) <= task_count(scenario) {
                std::mem::swap(&mut group, &mut earlier);
            }
            group.seeds.extend(earlier.seeds);
        }
        self.groups.insert(key, group);
    }

    fn has_changed(&self, module: &str) -> bool {
        let counts = self.counts.of(module);
        counts.changed_in_both > 0 || (UNPLANNED.contains(&module) && counts.changed_in_run > 0)
    }

    /// What would make the agreement of plans and runs worth little.
    fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for generator in writing_generators() {
            let (module, counts) = (generator.module, self.counts.of(generator.module));
            if !self.has_changed(module) {
                gaps.push(format!("{module} never changed anything as planned"));
            }
            if counts.undetermined * 2 > counts.planned && !UNPLANNED.contains(&module) {
                gaps.push(format!("{module} is mostly undetermined"));
            }
        }
        let (tasks, undetermined) = (
            self.counts.sum(|of| of.planned),
            self.counts.sum(|of| of.undetermined),
        );
        if undetermined * 100 > tasks * UNDETERMINED_PERCENT {
            gaps.push(format!(
                "more than {UNDETERMINED_PERCENT}% of the tasks are undetermined"
            ));
        }
        gaps
    }

    /// Prints every kind of mismatch, and shrinks the cases of the first few.
    fn report(&mut self, chosen: Option<&Generator>) {
        let most_shrunk = variable("PVBOOK_PLAN_SHRINK").map_or(3, |count| count.parse().unwrap());
        let mut groups: Vec<_> = self.groups.values_mut().collect();
        // The chosen module's come first, and a wrong status before wrong changes before a wrong result.
        groups.sort_by_key(|group| {
            let Mismatch { module, kind, .. } = &group.mismatch;
            let is_chosen = chosen.is_some_and(|generator| generator.module == module);
            (
                !is_chosen,
                kind.starts_with("result"),
                kind.starts_with("changes"),
            )
        });
        in_parallel(groups.iter_mut().take(most_shrunk), |group| {
            shrink(&mut group.scenario, &mut group.mismatch);
        });
        for (index, group) in groups.into_iter().enumerate() {
            let Mismatch {
                module,
                kind,
                detail,
            } = &group.mismatch;
            group.seeds.sort_unstable();
            group.seeds.dedup();
            println!("\n## {module}: {kind} (seeds {:?})\n{detail}", group.seeds);
            let focus = group
                .focus
                .map(|module| format!(" PVBOOK_PLAN_MODULE={module}"));
            println!(
                "again: PVBOOK_PLAN_SEEDS={}{}",
                group.scenario.seed,
                focus.unwrap_or_default()
            );
            if index < most_shrunk {
                print!("{}", group.scenario);
            }
        }
        println!("\n{}", self.counts);
    }
}

fn writing_generators() -> Vec<&'static Generator> {
    let mut all = generators::all();
    all.retain(|generator| !generator.spec().read_only);
    all
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `7`, or `10..20`.
fn parse_seeds(text: &str) -> Range<u64> {
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("PVBOOK_PLAN_SEEDS is N or FIRST..END")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    }
}

fn plans_equal_runs(seeds: Range<u64>) {
    let chosen_seeds = variable("PVBOOK_PLAN_SEEDS").map(|text| parse_seeds(&text));
    let focus = variable("PVBOOK_PLAN_MODULE")
        .map(|module| generators::find(&module).expect("PVBOOK_PLAN_MODULE names no PVE module"));
    let is_whole = chosen_seeds.is_none() && focus.is_none();
    let mut findings = Findings::default();
    findings.try_seeds(chosen_seeds.unwrap_or(seeds), focus);
    let mut gaps = Vec::new();
    if is_whole {
        // A new generator changes what every seed draws, so a module that was unlucky gets a few seeds of its own.
        for generator in writing_generators() {
            for seed in 0..5 {
                if !findings.has_changed(generator.module) {
                    findings.try_seeds(seed..seed + 1, Some(generator));
                }
            }
        }
        gaps = findings.gaps();
    }
    findings.report(focus);
    let kinds = findings.groups.len();
    assert!(
        kinds == 0 && gaps.is_empty(),
        "{kinds} kinds of mismatch, printed above; gaps: {gaps:?}"
    );
}

#[test]
fn every_pve_module_has_a_generator() {
    let pve_modules = pvbook_modules::all().filter(|spec| spec.kind == pvbook_converge::Kind::Pve);
    let mut missing: Vec<_> = pve_modules.map(|spec| spec.name).collect();
    missing.retain(|module| generators::find(module).is_none());
    assert!(
        missing.is_empty(),
        "add to tests/suite/plans/generators: {missing:?}"
    );
}

/// One playbook for each module, and a second for those of VMs and containers, which come first.
#[test]
fn the_plan_equals_the_run() {
    let playbooks = generators::all().len() + 30;
    plans_equal_runs(0..playbooks.div_ceil(PLAYBOOKS) as u64);
}

#[test]
#[ignore = "the long form"]
fn full_plan_equals_run() {
    plans_equal_runs(0..(1200 / PLAYBOOKS) as u64);
}
