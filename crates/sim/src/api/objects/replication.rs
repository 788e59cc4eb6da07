//! Replication jobs (pve-manager, `API2/ReplicationConfig.pm`, and pve-guest-common, `ReplicationConfig.pm`).
//!
//! They copy nothing. A removal only marks the job, which the scheduler's next round then takes away.

use serde_json::{Value, json};

use super::section::{self, DELETE, DIGEST, PLAIN, Section};
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{Param, boolean, formats, formatted, number, one_of, pattern, text};
use crate::world::World;
use crate::world::objects::{REPLICATION, guest_of_job};
use crate::{Config, Guest, StorageKind};

/// The scheduler runs once a minute, so this is the usual wait for it.
const SECONDS_TO_REMOVAL: f64 = 30.0;

const JOB: Section = Section {
    file: REPLICATION,
    options: |_| Some("target! disable comment rate schedule remove_job source"),
    numbers: "disable rate",
    exists: "replication job '{}' already exists",
    missing: "no such job '{}'",
    visible: |call, id, _| call.allows(&acl_path(id), &["VM.Audit"]),
    show: |_, id, row| {
        let number = id.split_once('-').map(|(_, number)| number.parse::<u64>());
        row["guest"] = json!(guest_of_job(id));
        row["jobnum"] = json!(number.and_then(Result::ok));
    },
    store,
    ..PLAIN
};

const LISTED: Section = Section {
    has_digest: false,
    ..JOB
};

const READ: Section = Section {
    missing: "no such replication job '{}'",
    ..JOB
};

const ID: Param = pattern("id", "[1-9][0-9]{2,8}-[0-9]{1,9}").required();

pub(super) fn routes(table: &mut Table) {
    let fields = [
        ID,
        text("comment").max_length(4096),
        boolean("disable"),
        number("rate").min(1),
        one_of("remove_job", "local|full"),
        text("schedule").max_length(128),
        formatted("source", formats::node),
    ];
    let may_write = || Permission::Custom(may_write);
    table.add("GET /cluster/replication", |call| {
        section::index(call, &LISTED)
    });
    table
        .add("GET /cluster/replication/{id}", read)
        .params(&[ID]);
    table
        .add("POST /cluster/replication", create)
        .permission(may_write())
        .params(&fields)
        .params(&[
            formatted("target", formats::node).required(),
            one_of("type", "local").required(),
        ]);
    table
        .add("PUT /cluster/replication/{id}", |call| {
            section::update(call, &JOB)
        })
        .permission(may_write())
        .params(&fields)
        .params(&[DELETE, DIGEST]);
    table
        .add("DELETE /cluster/replication/{id}", remove)
        .permission(may_write())
        .params(&[ID, boolean("force|keep")]);
}

fn acl_path(id: &str) -> String {
    format!("/vms/{}", guest_of_job(id).unwrap_or_default())
}

fn may_write(call: &Context) -> Outcome {
    if call.sim.since(9, 0) {
        call.require(&acl_path(call.text("id")), &["VM.Replicate"])
    } else {
        call.require("/storage", &["Datastore.Allocate"])
    }
}

async fn read(call: Call) -> Outcome<Value> {
    let job = section::read(call.clone(), &READ).await?;
    call.require(&acl_path(call.text("id")), &["VM.Audit"])?;
    Ok(job)
}

async fn create(call: Call) -> Outcome {
    check_new_job(&call)?;
    section::create(call, &JOB).await
}

fn check_new_job(call: &Context) -> Outcome {
    let world = call.sim.world();
    let vmid = guest_of_job(call.text("id")).unwrap_or_default();
    let target = call.text("target");
    let guest = world.guests.get(&vmid);
    let guest = guest.ok_or_else(|| Failure::died(format!("Guest '{vmid}' does not exist.")))?;
    if !world.nodes.contains_key(target) {
        return die(format!("Target '{target}' does not exist."));
    }
    if let Some(source) = call.get("source").filter(|source| *source != guest.node) {
        return die(format!(
            "Source '{source}' does not match current node of guest '{vmid}' ({})",
            guest.node
        ));
    }
    if target == guest.node {
        return die("Source and target must not be identical");
    }
    check_volumes(&world, guest)
}

/// As `get_replicatable_volumes` in qemu-server's `QemuConfig.pm`.
fn check_volumes(world: &World, guest: &Guest) -> Outcome {
    let mut has_any = false;
    for (_, drive) in guest.config.volumes() {
        let is_left_out = drive.options.has("replicate") && !drive.options.flag("replicate");
        if drive.is_cdrom() || is_left_out {
            continue;
        }
        let volid = &drive.file;
        if volid.starts_with('/') {
            return die(format!("unable to replicate local file/device '{volid}'"));
        }
        let storage = world.storage_holding(volid)?;
        if storage.is_shared() {
            continue;
        }
        if storage.kind != StorageKind::Zfspool {
            return die(format!("missing replicate feature on volume '{volid}'"));
        }
        has_any = true;
    }
    if !has_any {
        return die("No replicatable volumes found");
    }
    Ok(())
}

fn store(call: &Context, id: &str, job: Option<&mut Config>) -> Outcome {
    let (Some(job), Some(vmid)) = (job, guest_of_job(id)) else {
        return Ok(());
    };
    let world = call.sim.world();
    // Only a creation has a `target`.
    if let Some(target) = call.get("target") {
        if world.objects.replication_targets(vmid).contains(&target) {
            return die(format!(
                "replication job for guest '{vmid}' to target 'local/{target}' already exists"
            ));
        }
        job.set("source", &world.guest(vmid)?.node);
    }
    job.retain(|key, value| !(matches!(key, "disable" | "comment") && value == "0"));
    Ok(())
}

async fn remove(call: Call) -> Outcome {
    let id = call.text("id").to_owned();
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    let jobs = world.objects.file(REPLICATION);
    if call.flag("force") {
        if call.flag("keep") {
            return reject("keep", "conflicts with parameter 'force'");
        }
        jobs.remove(&id);
        return Ok(());
    }
    let job = jobs.get_mut(&id).ok_or_else(|| JOB.absent(&id))?;
    job.set(
        "remove_job",
        if call.flag("keep") { "local" } else { "full" },
    );
    let sim = call.sim.clone();
    call.sim.in_background(Box::pin(async move {
        sim.sleep(SECONDS_TO_REMOVAL).await;
        let mut world = sim.world_mut();
        let jobs = world.objects.file(REPLICATION);
        jobs.retain(|other, job| *other != id || !job.has("remove_job"));
    }));
    Ok(())
}
