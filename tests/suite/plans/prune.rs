//! `plan --prune` against `run --prune`: a random playbook on a fleet, then another once some hosts have been removed.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};

use super::compare::{list, mismatches};
use super::generators;
use super::scenario::Scenario;
use super::trial::{Bench, Trial};

/// Modules that leave a guest with something that a prune must take along, or be refused for.
const SUBJECTS: &[&str] = &[
    "vm_config",
    "cloudinit_iso",
    "ct_config",
    "ha_resource",
    "vm_snapshot",
    "vm_disk",
    "vm_clone",
    "vm_power",
];

/// Every host gets a guest in the fleet, unless its id is a stranger's.
const ENROL: &str = "
- {hosts: vms, gather_facts: false, ignore_errors: true, tasks: [vm_clone: {template: debian-12}]}
- {hosts: cts, gather_facts: false, ignore_errors: true, tasks: [ct_clone: {template: base, storage: ceph}]}
";

#[track_caller]
fn assert_agree(trial: &Trial, scenario: &Scenario) {
    let found = mismatches(trial);
    assert!(
        found.is_empty(),
        "seed {}: {found:#?}\n{scenario}\n{}\n{}",
        scenario.seed,
        trial.plan,
        trial.run
    );
}

/// Takes each of the hosts that have a guest out of the inventory, with a chance of one in three.
fn remove_hosts(inventory: &mut Value, random: &mut fastrand::Rng) {
    for group in ["vms", "cts"] {
        let hosts = inventory[group]["hosts"].as_object_mut().unwrap();
        hosts.retain(|_, _| random.u8(0..3) > 0);
    }
}

/// The number of guests that were pruned, or `None` if the prune was refused.
fn prune_as_planned(seed: u64) -> Option<usize> {
    let subject = generators::find(SUBJECTS[seed as usize % SUBJECTS.len()]).unwrap();
    let mut scenario = Scenario::new(seed, Some(subject));
    scenario.inventory["all"] = json!({"vars": {"pve_fleet": "prod"}});
    let bench = Bench::new(&scenario.setting());
    assert_agree(
        &bench.plan_and_run(&scenario.playbooks[0].to_string()),
        &scenario,
    );
    assert_agree(&bench.plan_and_run(ENROL), &scenario);

    let mut random = fastrand::Rng::with_seed(seed);
    remove_hosts(&mut scenario.inventory, &mut random);
    let flags = if random.bool() {
        "--prune"
    } else {
        "--prune --max-destroy 99"
    };
    let bench = bench
        .with_inventory(&scenario.inventory.to_string())
        .with_flags(flags);
    // The tasks were drawn for the whole inventory, so some fail, and some work on what are now orphans.
    scenario.playbooks[1].ignore_errors = true;
    let trial = bench.plan_and_run(&scenario.playbooks[1].to_string());
    assert_agree(&trial, &scenario);
    if !trial.run.events("error").is_empty() {
        assert_eq!(
            trial.plan.events("error"),
            trial.run.events("error"),
            "seed {seed}"
        );
        assert_eq!(trial.vmids_before, trial.vmids_after, "seed {seed}");
        return None;
    }

    let totals = trial.plan.events("plan").pop().unwrap();
    let listed: BTreeSet<_> = list(&totals["orphans"])
        .iter()
        .map(|orphan| orphan["vmid"].to_string())
        .collect();
    let mut tasks = trial.run.events("task");
    tasks.retain(|task| task["module"] == "prune" && task["status"] == "changed");
    let pruned: BTreeSet<_> = tasks
        .iter()
        .map(|task| task["result"]["vmid"].to_string())
        .collect();
    assert!(
        pruned.is_subset(&listed) && pruned.is_disjoint(&trial.vmids_after),
        "seed {seed}\n{}",
        trial.run
    );
    assert!(
        pruned == listed || trial.run.code != Some(0),
        "seed {seed}\n{}",
        trial.run
    );
    Some(pruned.len())
}

fn prunes_equal_their_plans(seeds: Range<u64>) {
    let outcomes: Vec<_> = seeds.map(prune_as_planned).collect();
    let pruned: usize = outcomes.iter().flatten().sum();
    let refused = outcomes.iter().filter(|outcome| outcome.is_none()).count();
    println!(
        "{} cases: {pruned} guests pruned, {refused} refusals",
        outcomes.len()
    );
    assert!(
        pruned * 2 >= outcomes.len(),
        "too few guests were pruned: {outcomes:?}"
    );
}

#[test]
fn a_prune_equals_its_plan() {
    prunes_equal_their_plans(0..SUBJECTS.len() as u64);
}

#[test]
#[ignore = "the long form"]
fn full_plan_of_a_prune() {
    prunes_equal_their_plans(0..120);
}
