//! The output of `validate --report`.

use std::collections::BTreeMap;

use crate::playbook::{Support, Survey, SurveyedTask};
use crate::report;

const COLUMNS: [Support; 3] = [Support::Native, Support::Fallback, Support::Refused];

fn counts(tasks: &[&SurveyedTask]) -> [usize; 3] {
    COLUMNS.map(|support| tasks.iter().filter(|task| task.support == support).count())
}

fn print_list(heading: &str, lines: impl IntoIterator<Item = String>) {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            report::out(&format!("\n{heading}"));
        }
        report::out(&format!("  {line}"));
    }
}

pub fn print(survey: Survey) {
    let tasks = Vec::from_iter(survey.tasks.values());
    let mut by_module: BTreeMap<&str, Vec<&SurveyedTask>> = BTreeMap::new();
    for task in &tasks {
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
        let listed = tasks.iter().filter(|task| task.support == support);
        print_list(
            heading,
            listed.map(|task| format!("{}: {}", task.span, task.module)),
        );
    }
    print_list(
        "These filters, tests and lookups need --ansible-fallback:",
        pvbook_ansible::fallback()
            .into_iter()
            .flat_map(|ansible| ansible.template_plugins()),
    );
    print_list(
        "What these include is known only in a run, and is not counted:",
        survey.unread_includes,
    );
    let [native, fallback, refused] = counts(&tasks);
    let total = report::count(tasks.len(), "task");
    report::out(&format!(
        "\n{total}: {native} native, {fallback} with the fallback, {refused} refused."
    ));
}
