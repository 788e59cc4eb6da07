//! Migration. A running container is shut down, moved and started again.

use super::power;
use crate::Guest;
use crate::api::call::{Call, Context};
use crate::api::power::Stop;
use crate::api::qemu::VM;
use crate::api::qemu::migrate::{begin, carry, check_snapshots, mapped};
use crate::api::route::Table;
use crate::error::{Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, int, list, number};
use crate::world::property::split_list;
use crate::world::{Volume, storage_of};

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/lxc/{vmid}/migrate", start)
        .needs(VM, &["VM.Migrate"])
        .params(&[
            formatted("target", formats::node).required(),
            boolean("online|restart"),
            list("target-storage", formats::storage_pair),
            int("timeout"),
            number("bwlimit").min(0),
        ]);
}

async fn start(call: Call) -> Outcome<String> {
    let target = call.text("target");
    if target == call.node {
        return reject("target", "target is local node.");
    }
    call.sim.world().check_quorum()?;
    call.sim.world().node(target)?;
    let container = call.vm()?;
    if container.running && !call.flag("online") && !call.flag("restart") {
        return die("can't migrate running container without --online or --restart");
    }
    let entries = split_list(call.text("target-storage")).filter(|entry| *entry != "1");
    for storage in entries.filter_map(|entry| entry.rsplit(':').next()) {
        call.require(&format!("/vms/{}", container.vmid), &["VM.Config.Disk"])?;
        call.require_space(storage)?;
        if !call
            .sim
            .world()
            .storage_on(target, storage)?
            .holds("rootdir")
        {
            return die(format!("storage '{storage}' does not support CT rootdirs"));
        }
    }
    begin(&call, &container)
}

/// The volumes that have to be copied.
fn prepare(call: &Context, container: &Guest) -> Outcome<Vec<Volume>> {
    let (world, target) = (call.sim.world(), call.text("target"));
    // HA always migrates in restart mode.
    if container.running && call.flag("online") && !container.is_ha_managed() {
        return die("lxc live migration is currently not implemented");
    }
    let is_local = |path: &str, shared: bool| path.starts_with('/') && !shared;
    if let Some((key, _)) = container
        .config
        .volumes()
        .find(|(_, m)| is_local(&m.file, m.options.flag("shared")))
    {
        return die(format!("cannot migrate local bind mount point '{key}'"));
    }
    let mut volumes = Vec::new();
    for volid in container.volume_ids() {
        let Some(storage) = storage_of(&volid) else {
            continue;
        };
        let shared = world.storage(storage)?.is_shared();
        let there = if shared {
            storage
        } else {
            mapped(call, storage)
        };
        if !world.storage_on(target, there)?.holds("rootdir") {
            return die(format!(
                "{volid}: content type 'rootdir' is not available on storage '{there}'"
            ));
        }
        if !shared {
            let volume = world.existing_volume(&call.node, &volid)?;
            check_snapshots(call, container, volume)?;
            volumes.push(volume.clone());
        }
    }
    if world.is_online(target) {
        Ok(volumes)
    } else {
        die("Can't connect to destination address using public key")
    }
}

pub(in crate::api) async fn relocate(call: &Context, job: &Job) -> Outcome {
    let (vmid, target) = (call.vmid(), call.text("target"));
    let _held = job.lock_vm(vmid).await?;
    let container = call.unlocked_vm()?;
    let volumes = prepare(call, &container)?;
    let timeout = call.number("timeout").unwrap_or(180) as f64;
    if container.running {
        job.log(format!("shutdown CT {vmid}"));
        power::halt(
            job,
            &container,
            Stop::Shutdown {
                timeout,
                force: false,
            },
        )
        .await?;
    }
    job.log(format!(
        "starting migration of CT {vmid} to node '{target}'"
    ));
    let moved = match volumes
        .iter()
        .find_map(|volume| Some((&volume.volid, volume.base.as_ref()?)))
    {
        Some((volid, base)) => die(format!(
            "can't migrate local volume '{volid}': clone of '{base}'"
        )),
        None => carry(call, job, &volumes).await,
    };
    if container.running {
        // On the target, or back on the source if the move failed.
        let stopped = call.sim.world().guest(vmid)?.clone();
        power::boot(
            &Job {
                node: stopped.node.clone(),
                ..job.clone()
            },
            stopped,
        )
        .await?;
    }
    moved
}
