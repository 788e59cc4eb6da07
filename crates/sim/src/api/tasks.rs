//! Reading and stopping tasks.

use std::rc::Rc;

use serde_json::{Value, json};

use super::call::{Call, Context};
use super::route::{Data, Table};
use crate::error::{Failure, Outcome, reject};
use crate::runtime::Task;
use crate::schema::{boolean, formats, int, list, one_of, text, vmid};
use crate::world::property::split_list;

/// How many finished tasks a node lists.
const ARCHIVE: usize = 2000;

pub(super) fn routes(table: &mut Table) {
    let paging = int("start|limit").min(0);
    table.add("GET /cluster/tasks", recent);
    table.add("GET /nodes/{node}/tasks", on_node).params(&[
        paging,
        one_of("source", "archive|active|all"),
        vmid("vmid"),
        text("typefilter|userfilter"),
        list("statusfilter", formats::task_status),
        int("since|until"),
        boolean("errors"),
    ]);
    table
        .add("GET /nodes/{node}/tasks/{upid}/status", status)
        .protected();
    table
        .add("GET /nodes/{node}/tasks/{upid}/log", log)
        .protected()
        .params(&[paging, boolean("download")]);
    table.add("DELETE /nodes/{node}/tasks/{upid}", stop);
}

/// A user owns the tasks of their tokens; a token owns only its own.
fn is_own(call: &Context, task: &Task) -> bool {
    task.caller == call.caller
        || (call.caller.token.is_none() && task.caller.user == call.caller.user)
}

fn find(call: &Context, privilege: &str) -> Outcome<Rc<Task>> {
    let upid = call.text("upid");
    if !upid.starts_with("UPID:") || !upid.ends_with(':') || upid.split(':').count() != 9 {
        return reject("upid", "unable to parse worker upid");
    }
    let task = call
        .sim
        .tasks
        .borrow()
        .find(upid)
        .filter(|task| task.node == call.node);
    let task = task.ok_or_else(|| Failure::parameter("upid", "no such task"))?;
    if !is_own(call, &task) {
        call.require(&format!("/nodes/{}", call.node), &[privilege])?;
    }
    Ok(task)
}

fn row(task: &Task, split_token: bool) -> Value {
    let mut row = json!({
        "upid": task.upid, "node": task.node, "pid": task.pid, "pstart": task.pstart, "starttime": task.starttime,
        "type": task.kind, "id": task.id, "user": task.caller.to_string(),
    });
    if let Some(token) = task.caller.token.as_ref().filter(|_| split_token) {
        (row["user"], row["tokenid"]) = (json!(task.caller.user), json!(token));
    }
    row
}

fn listed(task: &Task, split_token: bool) -> Value {
    let mut row = row(task, split_token);
    if let Some(end) = &*task.end.borrow() {
        (row["status"], row["endtime"]) = (json!(end.status), json!(end.time));
    }
    row
}

async fn status(call: Call) -> Outcome<Value> {
    let task = find(&call, "Sys.Audit")?;
    let mut row = row(&task, true);
    row["status"] = json!(if task.is_running() {
        "running"
    } else {
        "stopped"
    });
    if let Some(status) = task.exit_status() {
        row["exitstatus"] = json!(status);
    }
    Ok(row)
}

/// The start and length of the page asked for. A limit of 0 means everything.
fn page(call: &Context) -> (usize, usize) {
    let limit = call.number("limit").unwrap_or(50) as usize;
    (
        call.number("start").unwrap_or(0) as usize,
        if limit == 0 { usize::MAX } else { limit },
    )
}

async fn log(call: Call) -> Outcome<Data> {
    if call.flag("download") {
        return Err(Failure::not_modelled("downloading a task log"));
    }
    let task = find(&call, "Sys.Audit")?;
    let (lines, (start, limit)) = (task.log.borrow(), page(&call));
    if lines.is_empty() {
        return Ok(Data::Page(vec![json!({ "n": 1, "t": "no content" })], 1));
    }
    let page = (1..)
        .zip(lines.iter())
        .skip(start)
        .take(limit)
        .map(|(n, line): (u64, _)| json!({ "n": n, "t": line }));
    Ok(Data::Page(page.collect(), lines.len()))
}

async fn stop(call: Call) -> Outcome {
    find(&call, "Sys.Modify")?.interrupt();
    Ok(())
}

fn status_class(task: &Task) -> &'static str {
    match task.exit_status().as_deref() {
        Some("OK") => "ok",
        Some(status) if status.starts_with("WARNINGS: ") => "warning",
        None | Some("unexpected status") => "unknown",
        Some(_) => "error",
    }
}

async fn on_node(call: Call) -> Outcome<Data> {
    let auditor = call.allows(&format!("/nodes/{}", call.node), &["Sys.Audit"]);
    let [source, kind, id, user, statuses] =
        ["source", "typefilter", "vmid", "userfilter", "statusfilter"].map(|name| call.get(name));
    let period = call.number("since").unwrap_or(0)..=call.number("until").unwrap_or(u64::MAX);
    let only_errors = call.flag("errors");
    let wanted = |task: &&Rc<Task>| {
        kind.is_none_or(|kind| task.kind == kind)
            && id.is_none_or(|id| task.id == id)
            && (auditor || is_own(&call, task))
            && user.is_none_or(|user| {
                task.caller
                    .to_string()
                    .to_lowercase()
                    .contains(&user.to_lowercase())
            })
            && period.contains(&task.starttime)
            && statuses.is_none_or(|list| {
                split_list(list).any(|class| class.eq_ignore_ascii_case(status_class(task)))
            })
            && !(only_errors && status_class(task) == "ok")
    };
    let tasks = call.sim.tasks.borrow();
    let here = || tasks.all.iter().rev().filter(|task| task.node == call.node);
    let mut found = Vec::new();
    if matches!(source, Some("active" | "all")) {
        found.extend(here().filter(|task| task.is_running()).filter(wanted));
    }
    if source != Some("active") {
        found.extend(
            here()
                .filter(|task| !task.is_running())
                .take(ARCHIVE)
                .filter(wanted),
        );
    }
    let (start, limit) = page(&call);
    let rows = found.iter().skip(start).take(limit).map(|task| {
        let mut row = listed(task, !task.is_running());
        if task.is_running() {
            row["status"] = json!("RUNNING");
        }
        row
    });
    Ok(Data::Page(rows.collect(), found.len()))
}

async fn recent(call: Call) -> Outcome<Vec<Value>> {
    let auditor = call.allows("/", &["Sys.Audit"]);
    let tasks = call.sim.tasks.borrow();
    let newest = tasks
        .all
        .iter()
        .rev()
        .enumerate()
        .filter(|(age, task)| *age < 25 || task.is_running());
    // The token is split off before the comparison, so a token never recognises its own tasks.
    let visible = newest.filter(|(_, task)| auditor || task.caller.user == call.caller.to_string());
    Ok(visible.map(|(_, task)| listed(task, false)).collect())
}
