//! The cloud-init endpoints, blind spots included.

use serde_json::{Value, json};

use super::VM;
use super::read::{MASK, shown};
use crate::api::call::Call;
use crate::api::route::Table;
use crate::error::Outcome;
use crate::schema::one_of;
use crate::world::cloudinit;

pub(super) fn routes(table: &mut Table) {
    table
        .add("GET /nodes/{node}/qemu/{vmid}/cloudinit", changes)
        .needs(VM, &["VM.Audit"]);
    table
        .add("PUT /nodes/{node}/qemu/{vmid}/cloudinit", regenerate)
        .needs(VM, &["VM.Config.Cloudinit"]);
    table
        .add("GET /nodes/{node}/qemu/{vmid}/cloudinit/dump", dump)
        .needs(VM, &["VM.Audit"])
        .params(&[one_of("type", "user|network|meta").required()]);
}

async fn changes(call: Call) -> Outcome<Value> {
    let vm = call.vm()?;
    let show = |key: &str, value: Option<&str>| value.map(|value| shown(&call, key, value));
    let object = |parts: Vec<(&str, Option<Value>)>| -> Value {
        parts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    };
    if !call.sim.since(8, 0) {
        let change = |(key, old): (&String, &Option<String>)| {
            (
                key.clone(),
                object(vec![
                    ("old", show(key, old.as_deref())),
                    ("new", show(key, vm.config.get(key))),
                ]),
            )
        };
        return Ok(vm.cloudinit_before.iter().map(change).collect());
    }
    let unchanged = cloudinit::KEYS
        .into_iter()
        .filter(|key| !vm.cloudinit_before.contains_key(*key));
    let rows = unchanged
        .chain(vm.cloudinit_before.keys().map(String::as_str))
        .filter_map(|key| {
            let (name, now) = (("key", Some(json!(key))), show(key, vm.config.get(key)));
            Some(object(match (vm.cloudinit_before.get(key), &now) {
                (None, None) => return None,
                (None, Some(_)) => vec![name, ("value", now)],
                (Some(_), None) => vec![name, ("delete", Some(json!(1)))],
                // A changed `ipconfigN`, `name` or `netN` is recorded, but this list passes over it.
                (Some(Some(_)), _) if !cloudinit::KEYS.contains(&key) => return None,
                (Some(old), _) => {
                    vec![name, ("value", show(key, old.as_deref())), ("pending", now)]
                }
            }))
        });
    Ok(call.sim.shuffled(rows.collect()).into())
}

async fn regenerate(call: Call) -> Outcome {
    let job = call.job();
    let _held = job.lock_vm(call.vmid()).await?;
    call.unlocked_vm()?;
    job.work(call.sim.durations.cloudinit_image).await?;
    call.check_writable()?;
    call.sim
        .world_mut()
        .rebuild_cloudinit(&call.sim.files, call.vmid())
}

/// Renders from the configuration. It ignores `cicustom`, and says nothing about the drive.
async fn dump(call: Call) -> Outcome<String> {
    let mut config = call.vm()?.config;
    let masked = call.sim.since(9, 1)
        && !call.allows(&format!("/vms/{}", call.vmid()), &["VM.Config.Cloudinit"]);
    if masked && config.has("cipassword") && call.text("type") == "user" {
        config.set("cipassword", MASK);
    }
    let user = cloudinit::user_data(&config, call.vmid(), call.sim.version);
    let network = cloudinit::network_data(&config, &call.sim.world().node_dns(&call.node));
    Ok(match call.text("type") {
        "user" => user,
        "network" => network,
        _ => cloudinit::meta_data(&user, &network),
    })
}
