//! The differential suite. Each line of `cases/*.txt` is `EXPRESSION  ==> JSON`, or `==> fails`.
//! A whole template is written as `text: "JSON string"`. The same lines must hold for both programs.

use std::fs;

use serde_json::Value;

use super::{outcomes, write_batch};
use crate::support::{Project, Ran, repository};

const TABLES: [&str; 6] = [
    "language",
    "methods",
    "filters",
    "tests",
    "addresses",
    "lookups",
];

fn check(tables: &[&str], run: fn(&Project) -> Ran) {
    let (project, folder) = (Project::new(), repository("tests/suite/template/cases"));
    project.write_bytes("vars.yml", &fs::read(folder.join("vars.yml")).unwrap());
    for kind in ["files", "templates"] {
        for file in fs::read_dir(folder.join(kind)).unwrap().map(Result::unwrap) {
            project.write_bytes(
                &format!("{kind}/{}", file.file_name().display()),
                &fs::read(file.path()).unwrap(),
            );
        }
    }
    let tables: Vec<String> = tables
        .iter()
        .map(|name| fs::read_to_string(folder.join(format!("{name}.txt"))).unwrap())
        .collect();
    let cases: Vec<_> = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|line| line.split_once("  ==> ").expect(line))
        .collect();
    let template = |(case, _): &(&str, &str)| match case.strip_prefix("text: ") {
        Some(quoted) => serde_json::from_str(quoted).expect(case),
        None => format!("{{{{ {case} }}}}"),
    };
    write_batch(&project, &cases.iter().map(template).collect::<Vec<_>>());

    let outcomes = outcomes(run(&project));
    assert_eq!(outcomes.len(), cases.len());
    let mut wrong = String::new();
    for ((case, expected), outcome) in cases.iter().zip(outcomes) {
        let wanted =
            (*expected != "fails").then(|| serde_json::from_str::<Value>(expected).expect(case));
        if outcome.as_ref().ok() != wanted.as_ref() {
            let found =
                outcome.map_or_else(|error| format!("fails: {error}"), |value| value.to_string());
            wrong += &format!("{case}\n  expected {expected}\n     found {found}\n");
        }
    }
    assert!(
        wrong.is_empty(),
        "of {} cases, these differ:\n{wrong}",
        cases.len()
    );
}

#[test]
fn pvbook_gives_the_expected_values() {
    check(&TABLES, |project| project.json("run site.yml"));
}

#[test]
#[ignore = "needs Ansible"]
fn ansible_gives_the_expected_values() {
    check(&TABLES, |project| project.ansible_playbook("site.yml"));
}

/// These are listed in docs/reference/templating.md, and do not hold for ansible-core 2.19.
#[test]
fn known_differences_stay_as_documented() {
    check(&["differences"], |project| project.json("run site.yml"));
}
