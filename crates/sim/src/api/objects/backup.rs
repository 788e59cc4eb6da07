//! Backup jobs. They are kept, and never run.

use serde_json::{Value, json};

use super::section::{DELETE, PLAIN, Section, create, delete, index, read, typed, update};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, reject};
use crate::schema::{array, boolean, formats, formatted, int, list, one_of, text};
use crate::world::property;

pub(super) fn routes(table: &mut Table) {
    let fields = [
        formatted("id", formats::config_id),
        boolean("all|enabled|quiet|remove|repeat-missed|stdexcludes|stop"),
        int("bwlimit|ionice|lockwait|maxfiles|pigz|stopwait|zstd").min(0),
        text("comment|dow|dumpdir|mailto|performance|pool|prune-backups|script|starttime|tmpdir"),
        boolean("protected").requires("storage"),
        text("notes-template").requires("storage"),
        text("schedule").max_length(128),
        list("vmid|exclude", formats::vmid),
        array("exclude-path"),
        formatted("node", formats::node),
        formatted("storage", formats::storage_id),
        one_of("compress", "0|1|gzip|lzo|zstd"),
        one_of("mode", "snapshot|suspend|stop"),
        one_of("mailnotification", "always|failure"),
        one_of(
            "notification-mode",
            "auto|legacy-sendmail|notification-system",
        )
        .since(8, 1),
        text("notification-policy|notification-target")
            .since(8, 1)
            .before(9, 0),
        text("fleecing").since(8, 2),
        one_of("pbs-change-detection-mode", "legacy|data|metadata").since(8, 3),
    ];
    let (audit, modify) = (&["Sys.Audit"], &["Sys.Modify"]);
    table
        .add("GET /cluster/backup", |c| index(c, &JOB))
        .needs("/", audit);
    table
        .add("GET /cluster/backup/{id}", |c| read(c, &JOB))
        .needs("/", audit);
    table
        .add("POST /cluster/backup", add)
        .needs("/", modify)
        .params(&fields);
    table
        .add("PUT /cluster/backup/{id}", |c| update(c, &JOB))
        .needs("/", modify)
        .params(&fields)
        .params(&[DELETE]);
    table
        .add("DELETE /cluster/backup/{id}", |c| delete(c, &JOB))
        .needs("/", modify);
}

static JOB: Section = Section {
    file: "jobs",
    id: Some(|call| {
        Ok(call.get("id").map_or_else(
            || property::uuid(&mut call.sim.world_mut().random),
            String::from,
        ))
    }),
    kind: Some("vzdump"),
    numbers: "all enabled protected repeat-missed bwlimit",
    has_digest: false,
    exists: "Job '{}' already exists",
    missing: "No such job '{}'",
    show,
    store,
    ..PLAIN
};

/// Property strings read back parsed.
fn show(_: &Context, _: &str, row: &mut Value) {
    for key in ["prune-backups", "fleecing", "performance"] {
        if let Some(text) = row.get(key).and_then(Value::as_str) {
            row[key] = typed(&property::parse(text, "enabled"), "enabled");
        }
    }
    if let Some(paths) = row.get("exclude-path").and_then(Value::as_str) {
        row["exclude-path"] = json!(paths.split('\0').collect::<Vec<_>>());
    }
}

async fn add(call: Call) -> Outcome {
    if call.get("starttime").is_some() {
        return Err(Failure::not_modelled("a job with `starttime`"));
    }
    if call.get("schedule").is_none() {
        return reject("schedule", "neither 'starttime' nor 'schedule' were set");
    }
    create(call, &JOB).await
}

fn store(call: &Context, _: &str, job: Option<&mut Config>) -> Outcome {
    let Some(job) = job else { return Ok(()) };
    call.root_only(&["tmpdir", "dumpdir", "script"])?;
    if let Some(storage) = call.get("storage") {
        call.require(&format!("/storage/{storage}"), &["Datastore.Allocate"])?;
    }
    if let Some(pool) = call.get("pool") {
        if !call.sim.world().pools.contains_key(pool) {
            return Err(Failure::forbidden(format!("pool '{pool}' does not exist")));
        }
        call.require(&format!("/pool/{pool}"), &["VM.Backup"])?;
    }
    let given = |key: &&str| {
        call.get(key)
            .is_some_and(|value| !matches!(value, "" | "0"))
    };
    if let Some(key) = ["all", "exclude", "pool"]
        .into_iter()
        .find(given)
        .filter(|_| given(&"vmid"))
    {
        return reject(key, "option conflicts with option 'vmid'");
    }
    if job.has("exclude") && !job.has("pool") {
        job.set("all", "1");
    }
    let displaced: &[&str] = match (given(&"vmid"), given(&"all"), job.has("pool")) {
        (true, ..) => &["all", "exclude", "pool"],
        (_, true, _) => &["vmid", "pool"],
        (.., true) => &["vmid", "all", "exclude"],
        _ => &[],
    };
    job.retain(|key, _| !displaced.contains(&key));
    if !(job.flag("all") || job.has("pool") || job.has("vmid")) {
        return reject("vmid", "property is missing");
    }
    if !job.has("enabled") {
        job.set("enabled", "1");
    }
    // As pve-storage's `validate_prune_backups`.
    if let Some(text) = call.get("prune-backups") {
        let limits: Vec<&str> = text
            .split(',')
            .filter(|part| !part.starts_with("keep-all="))
            .collect();
        if limits.iter().all(|limit| limit.ends_with("=0")) {
            job.set("prune-backups", "keep-all=1");
        } else if text.contains("keep-all=1") {
            return reject(
                "prune-backups",
                "keep-all cannot be set together with other options.",
            );
        } else {
            job.set("prune-backups", limits.join(","));
        }
    }
    Ok(())
}
