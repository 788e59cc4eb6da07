//! Cuts a scenario down to what it takes to show one mismatch.

use super::compare::{Mismatch, mismatches};
use super::scenario::Scenario;

/// The mismatch of the same module and kind in the scenario's last playbook, if it has one.
fn reproduce(scenario: &Scenario, wanted: &Mismatch) -> Option<Mismatch> {
    let (last, earlier) = scenario.playbooks.split_last().unwrap();
    if last.tasks.is_empty() {
        return None;
    }
    let bench = scenario.bench();
    for playbook in earlier.iter().filter(|playbook| !playbook.tasks.is_empty()) {
        bench.prepare(&playbook.to_string());
    }
    let found = mismatches(&bench.plan_and_run(&last.to_string()));
    found
        .into_iter()
        .find(|other| other.module == wanted.module && other.kind == wanted.kind)
}

/// The scenario's last playbook must be the one with the mismatch.
pub fn shrink(scenario: &mut Scenario, mismatch: &mut Mismatch) {
    // The earlier playbooks go first. Often they can go whole, and every later attempt is then cheaper.
    for index in 0..scenario.playbooks.len() {
        remove_items(scenario, mismatch, |scenario| {
            &mut scenario.playbooks[index].tasks
        });
    }
    remove_items(scenario, mismatch, |scenario| &mut scenario.guests);
}

/// Removes all of the list, or else halves, quarters and so on, wherever the mismatch stays.
fn remove_items<T>(
    scenario: &mut Scenario,
    mismatch: &mut Mismatch,
    list: impl Fn(&mut Scenario) -> &mut Vec<T>,
) {
    let mut size = list(scenario).len();
    while size > 0 {
        let mut end = list(scenario).len();
        while end > 0 {
            let start = end.saturating_sub(size);
            let mut smaller = scenario.clone();
            list(&mut smaller).drain(start..end);
            if let Some(found) = reproduce(&smaller, mismatch) {
                (*scenario, *mismatch) = (smaller, found);
            }
            end = start;
        }
        size = if size == 1 { 0 } else { size.div_ceil(2) };
    }
}
