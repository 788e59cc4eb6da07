//! Where a plan differs from the run that followed it.
//!
//! A plan may call a task undetermined, or write `(undetermined)` for a value or a part of one. Nothing else that it
//! says may differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::shared_work;
use super::trial::Trial;
use crate::support::Ran;

/// The name of a task that several hosts ask for at once. Which of them does the work is a matter of timing.
pub const ANY_HOST: &str = "on whichever host comes first";

const UNDETERMINED: &str = "(undetermined)";

/// What the output shows in place of a secret.
const MASK: &str = "********";

/// Readings on which two runs would not agree either: time passes, and each simulator makes its own certificates.
const EVER_CHANGING: &[&str] = &["uptime", "ssl_fingerprint"];

/// Fields of results that hand on PVE's own answer, whose lists and comma-separated sets come in any order.
const UNORDERED: &[&str] = &["data", "proxmox_nodes", "network", "definition"];

#[derive(Clone, Debug)]
pub struct Mismatch {
    /// The module, or `playbook` for the totals and the exit code.
    pub module: String,
    /// What differs, without the names and numbers of this case.
    pub kind: String,
    pub detail: String,
}

/// A task's line in the playbook, and its host.
type Place = (u32, String);

/// Each finished task's event, in the playbook's order.
pub fn tasks(ran: &Ran) -> BTreeMap<Place, Value> {
    tasks_by_place(ran, true)
}

/// With `numbers_hosts`, the hosts of a task named [`ANY_HOST`] are told apart by number and not by name.
fn tasks_by_place(ran: &Ran, numbers_hosts: bool) -> BTreeMap<Place, Value> {
    let mut events = ran.events("task");
    events.sort_by_key(|event| (text(&event["status"]), text(&event["host"])));
    let mut tasks = BTreeMap::new();
    for mut event in events {
        sort_unordered(&mut event["result"], false);
        let line: u32 = match event["location"].as_str() {
            Some(location) => location.rsplit(':').next().unwrap().parse().unwrap(),
            // A prune follows the last line.
            None => u32::MAX,
        };
        let mut host = text(&event["host"]);
        if numbers_hosts && event["name"] == ANY_HOST {
            let earlier = tasks.keys().filter(|(other, _)| *other == line).count();
            host = format!("host {}", earlier + 1);
        }
        tasks.insert((line, host), event);
    }
    tasks
}

fn sort_unordered(value: &mut Value, is_unordered: bool) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                sort_unordered(field, is_unordered || UNORDERED.contains(&key.as_str()));
            }
        }
        Value::Array(items) => {
            for item in items.iter_mut() {
                sort_unordered(item, is_unordered);
            }
            if is_unordered {
                items.sort_by_key(Value::to_string);
            }
        }
        Value::String(set) if is_unordered => {
            let mut members: Vec<_> = set.split(',').collect();
            members.sort_unstable();
            *set = members.join(",");
        }
        _ => {}
    }
}

/// The mismatches up to the first that leaves plan and run with different clusters. Later ones may only follow from it.
pub fn mismatches(trial: &Trial) -> Vec<Mismatch> {
    if trial.run.events("recap").is_empty() || trial.plan.events("recap").is_empty() {
        return vec![of_playbook("it does not load", trial.run.stderr.clone())];
    }
    if trial.run.contains("cannot apply") {
        return vec![of_playbook(
            "the saved plan is refused",
            trial.run.stderr.clone(),
        )];
    }
    let mut found = Vec::new();
    if !trial.plan_writes.is_empty() {
        found.push(of_playbook("the plan writes", trial.plan_writes.join("\n")));
    }
    // A refused run reports only the hosts that it refuses, so their numbers would not be those of the plan.
    let was_refused = trial.run.events("task").iter().any(is_refusal);
    let planned = tasks_by_place(&trial.plan, !was_refused);
    let ran = tasks_by_place(&trial.run, !was_refused);
    let is_determined = planned
        .values()
        .all(|task| task["status"] != "undetermined");
    let places: BTreeSet<_> = planned.keys().chain(ran.keys()).collect();
    for place in places {
        let mut differences = Vec::new();
        let mut ends_comparison = true;
        match (planned.get(place), ran.get(place)) {
            _ if is_shared(&planned, &ran, place.0) => {
                if place.1 != "host 1" {
                    continue;
                }
                differences =
                    shared_work::differences(&at_line(&planned, place.0), &at_line(&ran, place.0));
                ends_comparison = !differences.is_empty();
            }
            (Some(plan), Some(run)) if plan["status"] == "undetermined" => {
                // The plan went on as if the task had succeeded, and the run stopped there.
                ends_comparison =
                    run["status"] == "failed" && run["ignored"] != true && !is_refusal(run);
            }
            (Some(plan), Some(run)) if plan["status"] == run["status"] => {
                compare_task(plan, run, &mut differences);
                let moves_the_guest =
                    |(kind, _): &Difference| kind == "result.vmid" || kind == "result.node";
                ends_comparison = differences.iter().any(moves_the_guest)
                    || (plan["status"] == "failed" && !differences.is_empty());
            }
            // The check before a play names all that it finds and runs nothing, while a plan ends at a failure.
            (Some(_), None) if was_refused => continue,
            (None, Some(run)) if is_refusal(run) && trial.plan.code == Some(2) => continue,
            (plan, run) => differences.push(status_difference(plan, run)),
        }
        let module = text(&planned.get(place).or(ran.get(place)).unwrap()["module"]);
        for (kind, detail) in differences {
            found.push(Mismatch {
                module: module.clone(),
                kind: generalised(&kind),
                detail: format!("line {} on {}: {detail}", place.0, place.1),
            });
        }
        if ends_comparison {
            return found;
        }
    }
    if found.is_empty() {
        found.extend(compare_exit_codes(trial, was_refused, is_determined));
        if !was_refused {
            found.extend(compare_totals(trial, is_determined));
        }
    }
    found
}

fn at_line(tasks: &BTreeMap<Place, Value>, line: u32) -> Vec<&Value> {
    let found = tasks.iter().filter(|(place, _)| place.0 == line);
    found.map(|(_, task)| task).collect()
}

/// Whether the task at this line is work that the same number of hosts shared in the plan and in the run.
fn is_shared(planned: &BTreeMap<Place, Value>, ran: &BTreeMap<Place, Value>, line: u32) -> bool {
    let (planned, ran) = (at_line(planned, line), at_line(ran, line));
    planned.len() == ran.len() && planned.into_iter().chain(ran).all(shared_work::is_share)
}

fn is_refusal(task: &Value) -> bool {
    task["result"]["preflight"] == true
}

fn of_playbook(kind: &str, detail: String) -> Mismatch {
    Mismatch {
        module: "playbook".to_owned(),
        kind: kind.to_owned(),
        detail,
    }
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A kind of difference, and its details.
pub(super) type Difference = (String, String);

fn status_difference(plan: Option<&Value>, run: Option<&Value>) -> Difference {
    let status =
        |task: Option<&Value>| task.map_or("nothing".to_owned(), |task| text(&task["status"]));
    let account = |task: Option<&Value>| match task {
        Some(task) if task["status"] == "failed" => text(&task["result"]["msg"]),
        Some(task) => summary(list(&task["changes"])),
        None => String::new(),
    };
    let mut kind = format!("planned {}, ran {}", status(plan), status(run));
    for task in [plan, run].into_iter().flatten() {
        if task["status"] == "failed" {
            kind = format!("{kind}: {}", account(Some(task)));
        }
    }
    let detail = format!(
        "\n  plan: {} {}\n  run:  {} {}",
        status(plan),
        account(plan),
        status(run),
        account(run)
    );
    (kind, detail)
}

pub(super) fn summary(changes: &[Value]) -> String {
    let line = |change: &Value| {
        let guest = &change["guest"];
        let place = if guest.is_null() {
            String::new()
        } else {
            format!(" of {} on {}", guest["vmid"], text(&guest["node"]))
        };
        let (key, impact) = (text(&change["key"]), text(&change["impact"]));
        format!(
            "[{key}{place}: {} -> {}, {impact}]",
            change["before"], change["after"]
        )
    };
    changes.iter().map(line).collect::<Vec<_>>().join(" ")
}

fn compare_task(plan: &Value, run: &Value, differences: &mut Vec<Difference>) {
    if is_refusal(run) {
        return;
    }
    let made = list(&run["changes"]);
    let mut planned = list(&plan["changes"]).to_vec();
    planned.retain(|said| !is_possible_loss(said) || made.iter().any(|did| agrees(said, did)));
    let planned = planned.as_slice();
    let pairs =
        (0..planned.len().max(made.len())).map(|index| (planned.get(index), made.get(index)));
    for (said, did) in pairs {
        if !said.zip(did).is_some_and(|(said, did)| agrees(said, did)) {
            let key = text(&did.or(said).unwrap()["key"]);
            let mut detail = format!("\n  plan: {}\n  run:  {}", summary(planned), summary(made));
            if run["status"] == "failed" {
                detail += &format!(
                    "\n  both fail: {} / {}",
                    plan["result"]["msg"], run["result"]["msg"]
                );
            }
            differences.push((format!("changes: {key}"), detail));
            break;
        }
    }
    let (planned, returned) = (&plan["result"], &run["result"]);
    // A failure may be told in other words: the plan's are pvbook's, and the run's may be PVE's.
    if run["status"] == "failed" {
        compare_value(
            "result.warnings",
            &planned["warnings"],
            &returned["warnings"],
            differences,
        );
    } else {
        compare_value("result", planned, returned, differences);
    }
}

/// The plan cannot tell what would be lost here, and it may turn out to be nothing.
pub(super) fn is_possible_loss(change: &Value) -> bool {
    change["before"] == UNDETERMINED && change["impact"] == "destroys"
}

pub(super) fn agrees(planned: &Value, actual: &Value) -> bool {
    let mut differences = Vec::new();
    compare_value("", planned, actual, &mut differences);
    differences.is_empty()
}

fn compare_value(path: &str, planned: &Value, actual: &Value, differences: &mut Vec<Difference>) {
    match (planned, actual) {
        _ if planned == actual || planned == UNDETERMINED => {}
        (Value::Object(said), Value::Object(did)) => {
            let keys: BTreeSet<_> = said.keys().chain(did.keys()).collect();
            for key in keys
                .into_iter()
                .filter(|key| !EVER_CHANGING.contains(&key.as_str()))
            {
                compare_value(
                    &format!("{path}.{key}"),
                    &planned[key],
                    &actual[key],
                    differences,
                );
            }
        }
        (Value::Array(said), Value::Array(did)) if said.len() == did.len() => {
            for (said, did) in said.iter().zip(did) {
                compare_value(path, said, did, differences);
            }
        }
        (Value::String(said), Value::String(did)) if fits(said, did) => {}
        (Value::String(said), Value::String(did)) if said == MASK && did.contains(MASK) => {}
        _ => differences.push((
            path.to_owned(),
            format!("{path}\n  plan: {planned}\n  run:  {actual}"),
        )),
    }
}

/// Whether the text is what was planned, with anything in place of each `(undetermined)`.
fn fits(planned: &str, actual: &str) -> bool {
    // A tag, as in `(undetermined #2)`, tells volumes apart whose names are not known.
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\(undetermined( #\w+)?\)").unwrap());
    let parts: Vec<_> = PLACEHOLDER.split(planned).map(regex::escape).collect();
    parts.len() > 1
        && Regex::new(&format!("(?s)^{}$", parts.join(".*")))
            .unwrap()
            .is_match(actual)
}

/// The start of a kind, without the names and numbers that vary from case to case.
pub fn generalised(kind: &str) -> String {
    static PARTICULARS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"`[^`]*`|'[^']*'|\([^)]*\)|\S+:\S+|\d+").unwrap());
    let first_line = kind.lines().next().unwrap_or_default();
    PARTICULARS
        .replace_all(first_line, "_")
        .chars()
        .take(90)
        .collect()
}

fn compare_exit_codes(trial: &Trial, was_refused: bool, is_determined: bool) -> Option<Mismatch> {
    let has_work = |task: &Value| {
        let warnings = list(&task["result"]["warnings"]);
        let is_unfinished = warnings
            .iter()
            .any(|warning| text(warning).contains("unfinished"));
        task["status"] == "changed" || !list(&task["changes"]).is_empty() || is_unfinished
    };
    let expected = match trial.run.code {
        Some(0) if trial.run.events("task").iter().any(has_work) => Some(3),
        Some(1) if was_refused => Some(2),
        code => code,
    };
    // An undetermined task is counted neither as a change nor as a failure.
    let is_open = !is_determined
        && matches!(trial.plan.code, Some(0 | 3))
        && (was_refused || expected == Some(3));
    let detail = format!(
        "the plan exits with {:?}, and the run with {:?}",
        trial.plan.code, trial.run.code
    );
    (trial.plan.code != expected && !is_open).then(|| of_playbook("exit code", detail))
}

/// Holds the plan's totals against what the run reported, and against the guests that really came and went.
fn compare_totals(trial: &Trial, is_determined: bool) -> Vec<Mismatch> {
    let totals = trial.plan.events("plan").pop().unwrap();
    let planned = tasks(&trial.plan);
    let mut found = Vec::new();
    let mut check = |name: &str, total: &Value, least: usize, most: usize| {
        if !(least..=most).contains(&(total.as_u64().unwrap() as usize)) {
            let detail = format!(
                "the plan counts {total}, and the run shows from {least} to {most}: {totals}"
            );
            found.push(of_playbook(&format!("totals: {name}"), detail));
        }
    };
    let undetermined = planned
        .values()
        .filter(|task| task["status"] == "undetermined")
        .count();
    check(
        "undetermined",
        &totals["undetermined"],
        undetermined,
        undetermined,
    );
    if !is_determined {
        return found;
    }

    let mut impacts: BTreeMap<String, usize> = BTreeMap::new();
    let (mut touched, mut created, mut destroyed) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut hosts_with_other_changes = BTreeSet::new();
    // Shared work has been compared as a whole, and is counted as the plan splits it.
    let ran = tasks(&trial.run);
    let (mut run_shares, mut plan_shares) = (0, 0);
    for (place, mut task) in &ran {
        if is_shared(&planned, &ran, place.0) {
            run_shares += u32::from(task["status"] == "changed");
            task = &planned[place];
            plan_shares += u32::from(task["status"] == "changed");
        }
        if task["status"] == "changed" && list(&task["changes"]).is_empty() {
            *impacts.entry("live".to_owned()).or_default() += 1;
            hosts_with_other_changes.insert(text(&task["host"]));
        }
        for change in list(&task["changes"]) {
            *impacts.entry(text(&change["impact"])).or_default() += 1;
            if change["guest"].is_null() {
                hosts_with_other_changes.insert(text(&task["host"]));
                continue;
            }
            let guest = (
                text(&change["guest"]["vmid"]),
                text(&change["guest"]["name"]),
            );
            touched.insert(guest.clone());
            let is_whole_guest = change["key"] == "vm" || change["key"] == "container";
            // A task that destroys a guest and makes it again reports one change, which has both sides.
            if is_whole_guest && !change["after"].is_null() {
                created.insert(guest.clone());
            }
            if is_whole_guest && !change["before"].is_null() {
                destroyed.insert(guest);
            }
        }
    }
    for (impact, total) in totals["impacts"].as_object().unwrap() {
        let count = impacts.get(impact).copied().unwrap_or(0);
        let changes = planned.values().flat_map(|task| list(&task["changes"]));
        let possible =
            changes.filter(|change| is_possible_loss(change) && change["impact"] == *impact);
        check(impact, total, count, count + possible.count());
    }
    let appeared = trial.vmids_after.difference(&trial.vmids_before).count();
    let vanished = trial.vmids_before.difference(&trial.vmids_after).count();
    check(
        "create",
        &totals["create"],
        appeared.max(created.len()),
        created.len(),
    );
    check(
        "destroy",
        &totals["destroy"],
        vanished.max(destroyed.len()),
        destroyed.len(),
    );
    // A host's other changes are counted with its guest, if that changes too.
    let changed = touched.len() - created.union(&destroyed).count();
    let hosts = trial
        .run
        .recap()
        .len()
        .min(hosts_with_other_changes.len() * 3);
    check("change", &totals["change"], changed, changed + hosts);

    let sum = |ran: &Ran, changed_shares: u32| {
        let mut sums = [0; 5];
        for counts in ran.recap().values() {
            let counts = [
                counts.ok,
                counts.changed,
                counts.failed,
                counts.skipped,
                counts.ignored,
            ];
            sums = std::array::from_fn(|index| sums[index] + counts[index]);
        }
        sums[1] -= changed_shares;
        sums
    };
    if sum(&trial.plan, plan_shares) != sum(&trial.run, run_shares) {
        let detail = format!(
            "plan: {:?}\nrun: {:?}",
            trial.plan.recap(),
            trial.run.recap()
        );
        found.push(of_playbook("recap", detail));
    }
    found
}
