//! The output of `validate --report`.

use std::collections::BTreeMap;

use crate::playbook::{Support, SurveyedTask};
use crate::report;

const COLUMNS: [Support; 3] = [Support::Native, Support::Fallback, Support::Refused];

fn counts(tasks: &[&SurveyedTask]) -> [usize; 3] {
    COLUMNS.map(|support| tasks.iter().filter(|task| task.support == support).count())
}

pub fn print(tasks: &[SurveyedTask]) {
    let mut by_module: BTreeMap<&str, Vec<&SurveyedTask>> = BTreeMap::new();
    for task in tasks {
        by_module.entry(&task.module).or_default().push(task);
    }
    let mut rows = Vec::new();
    for (module, tasks) in by_module {
        let mut row = vec![module.to_owned()];
        row.extend(counts(&tasks).map(|count| count.to_string()));
        rows.push(row);
    }
    report::table(&["MODULE", "NATIVE", "FALLBACK", "REFUSED"], &rows);

    for (support, heading) in [
        (
            Support::Fallback,
            "These need --ansible-fallback on a host that comes to them:",
        ),
        (
            Support::Refused,
            "These are refused, also with --ansible-fallback:",
        ),
    ] {
        let mut listed = tasks
            .iter()
            .filter(|task| task.support == support)
            .peekable();
        if listed.peek().is_some() {
            report::out(&format!("\n{heading}"));
        }
        for task in listed {
            report::out(&format!("  {}: {}", task.span, task.module));
        }
    }
    let [native, fallback, refused] = counts(&Vec::from_iter(tasks));
    let total = report::count(tasks.len(), "task");
    report::out(&format!(
        "\n{total}: {native} native, {fallback} with the fallback, {refused} refused."
    ));
}
