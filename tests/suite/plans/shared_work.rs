//! Comparing a task in which several hosts ask for one piece of work. Two runs would not split it alike either, so
//! the plan is held against what the hosts did between them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::compare::{ANY_HOST, Difference, agrees, is_possible_loss, list, summary};

/// Whether this is one host's part in shared work that went well.
pub(super) fn is_share(task: &Value) -> bool {
    task["name"] == ANY_HOST && (task["status"] == "ok" || task["status"] == "changed")
}

pub(super) fn differences(planned: &[&Value], ran: &[&Value]) -> Vec<Difference> {
    let mut found = Vec::new();
    let has_changed = |hosts: &[&Value]| hosts.iter().any(|task| task["status"] == "changed");
    let (mut said, did) = (all_changes(planned), all_changes(ran));
    said.retain(|said| !is_possible_loss(said) || did.iter().any(|did| agrees(said, did)));
    if has_changed(planned) != has_changed(ran) || !match_up(&said, &did) {
        let detail = format!("\n  plan: {}\n  run:  {}", summary(&said), summary(&did));
        found.push(("changes of all hosts".to_owned(), detail));
    }
    let results = planned.iter().chain(ran).map(|task| &task["result"]);
    let mut fields: BTreeSet<_> = results
        .filter_map(Value::as_object)
        .flat_map(|result| result.keys())
        .collect();
    fields.retain(|field| *field != "changed");
    for field in fields {
        let (said, did) = (all_values(planned, field), all_values(ran, field));
        if !match_up(&said, &did) {
            let detail = format!("result.{field}\n  plan: {said:?}\n  run:  {did:?}");
            found.push((format!("result.{field} of all hosts"), detail));
        }
    }
    found
}

/// Whether all that was planned came about, and nothing else.
fn match_up(planned: &[Value], actual: &[Value]) -> bool {
    let came_about = |said: &Value| actual.iter().any(|did| agrees(said, did));
    let was_planned = |did: &Value| planned.iter().any(|said| agrees(said, did));
    planned.iter().all(came_about) && actual.iter().all(was_planned)
}

/// What the hosts returned in one field. Their lists are joined.
fn all_values(hosts: &[&Value], field: &str) -> Vec<Value> {
    let mut values = Vec::new();
    for task in hosts {
        match &task["result"][field] {
            Value::Null => {}
            Value::Array(items) => values.extend(items.iter().cloned()),
            value => values.push(value.clone()),
        }
    }
    values
}

/// The hosts' changes. Where one goes on from another, they are joined, as a single host would report them.
fn all_changes(hosts: &[&Value]) -> Vec<Value> {
    let mut changes: Vec<Value> = Vec::new();
    for change in hosts.iter().flat_map(|task| list(&task["changes"])) {
        if changes.contains(change) {
            continue;
        }
        let is_same_setting = |known: &&mut Value| {
            known["key"] == change["key"] && known["guest"]["vmid"] == change["guest"]["vmid"]
        };
        match changes.iter_mut().find(is_same_setting) {
            Some(known) if known["after"] == change["before"] => {
                known["after"] = change["after"].clone();
            }
            Some(known) if known["before"] == change["after"] => {
                known["before"] = change["before"].clone();
            }
            _ => changes.push(change.clone()),
        }
    }
    changes
}
