//! `--output json`: one object a line. `docs/reference/output.md` is the contract.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::terminal::{self, Stream};
use super::timing::Timing;
use super::{Change, Event, Finished, Recap, Status};
use crate::secrets::{redact, steers_terminal};

const CRITICAL_STEPS: usize = 20;

/// Writes serialised JSON. It escapes what JSON allows bare but a terminal would obey.
pub(super) fn print(json: &str) {
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if steers_terminal(c) {
            line.push_str(&format!("\\u{:04x}", u32::from(c)))
        } else {
            line.push(c)
        }
    }
    line.push('\n');
    terminal::write(Stream::Out, line.as_bytes());
}

pub(super) fn emit(event: &impl Serialize) {
    match serde_json::to_string(event) {
        Ok(json) => print(&json),
        Err(error) => super::error(&format!("an event could not be written as JSON: {error}")),
    }
}

/// Every event but `TaskFinished`.
pub(super) fn note(event: &Event) {
    emit(&match event {
        Event::PlayStarted { name, hosts, .. } => {
            json!({"event": "play", "name": redact(name), "hosts": hosts})
        }
        Event::ItemFinished {
            host,
            task,
            label,
            status,
            result,
        } => json!({
            "event": "item", "host": host, "name": redact(&task.name), "status": status,
            "label": redact(label), "result": result,
        }),
        Event::Retrying {
            host,
            task,
            attempt,
            attempts,
        } => json!({
            "event": "retry", "host": host, "name": redact(&task.name), "attempt": attempt, "attempts": attempts,
        }),
        Event::Warning(message) => json!({"event": "warning", "message": redact(message)}),
        Event::Notice(message) => json!({"event": "notice", "message": redact(message)}),
        Event::Error(message) => json!({"event": "error", "message": redact(message)}),
        _ => return,
    });
}

#[derive(Serialize)]
struct Task<'a> {
    event: &'static str,
    host: &'a str,
    name: &'a str,
    status: Status,
    result: &'a Value,
    module: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<&'a str>,
    seconds: f64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    changes: &'a [Change],
    #[serde(skip_serializing_if = "Option::is_none")]
    delegated_to: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    handler: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ignored: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    rescued: bool,
}

pub(super) fn finished(finished: &Finished, took: Duration) {
    emit(&Task {
        event: "task",
        host: &finished.host,
        name: &redact(&finished.task.name),
        status: finished.status,
        result: &finished.result,
        module: &finished.task.module,
        location: finished.task.location.as_deref(),
        seconds: seconds(took),
        changes: &finished.changes,
        delegated_to: finished.delegated_to.as_deref(),
        handler: finished.task.handler,
        ignored: finished.ignored,
        rescued: finished.rescued,
    });
}

pub(super) fn recap(recap: &Recap, timing: &Timing, total: Duration) {
    let steps = timing
        .longest_critical(CRITICAL_STEPS)
        .into_iter()
        .map(|step| {
            json!({
                "host": step.host, "name": redact(&step.task.name),
                "seconds": seconds(step.took()), "waited": seconds(step.queued()),
            })
        });
    let waits = timing
        .waits
        .iter()
        .map(|(limit, time)| (*limit, seconds(*time)));
    emit(&json!({
        "event": "recap",
        "hosts": recap.hosts,
        "interrupted": recap.interrupted,
        "seconds": seconds(total),
        "critical_path": steps.collect::<Value>(),
        "waits": waits.collect::<Value>(),
    }));
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}
