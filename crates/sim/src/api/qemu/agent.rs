//! The guest agent's endpoints. All are synchronous, and hold a worker while they wait.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{VM, guest_os};
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{array, boolean, int, text};
use crate::world::{Process, network};
use crate::{Guest, Version};

pub(super) fn routes(table: &mut Table) {
    let split = table.version >= Version(9, 0);
    let since_9 =
        |privileges: &'static [&'static str]| if split { privileges } else { &["VM.Monitor"] };
    let audit = since_9(&["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"]);
    let anything = since_9(&["VM.GuestAgent.Unrestricted"]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/agent/ping", |call| {
            query(call, |_, _| json!({}))
        })
        .needs(VM, audit);
    table
        .add(
            "GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces",
            |call| query(call, interfaces),
        )
        .needs(VM, audit)
        .protected();
    table
        .add("GET /nodes/{node}/qemu/{vmid}/agent/info", |call| {
            query(call, info)
        })
        .needs(VM, audit)
        .protected();
    table
        .add("GET /nodes/{node}/qemu/{vmid}/agent/get-osinfo", |call| {
            query(call, os)
        })
        .needs(VM, audit)
        .protected();
    table
        .add(
            "GET /nodes/{node}/qemu/{vmid}/agent/get-host-name",
            |call| query(call, host_name),
        )
        .needs(VM, audit)
        .protected();
    table
        .add("GET /nodes/{node}/qemu/{vmid}/agent/get-fsinfo", |call| {
            query(call, file_systems)
        })
        .needs(VM, audit)
        .protected();
    table
        .add("POST /nodes/{node}/qemu/{vmid}/agent/exec", exec)
        .needs(VM, anything)
        .params(&[
            array("command").required(),
            text("input-data").max_length(65_536),
        ]);
    table
        .add(
            "GET /nodes/{node}/qemu/{vmid}/agent/exec-status",
            exec_status,
        )
        .needs(VM, anything)
        .protected()
        .params(&[int("pid").required()]);
    table
        .add("GET /nodes/{node}/qemu/{vmid}/agent/file-read", read_file)
        .needs(
            VM,
            since_9(&["VM.GuestAgent.FileRead", "VM.GuestAgent.Unrestricted"]),
        )
        .protected()
        .params(&[
            text("file").required(),
            int("count|offset").min(0).since(9, 1),
            boolean("decode").since(9, 1),
        ]);
    table
        .add(
            "POST /nodes/{node}/qemu/{vmid}/agent/file-write",
            write_file,
        )
        .needs(
            VM,
            since_9(&["VM.GuestAgent.FileWrite", "VM.GuestAgent.Unrestricted"]),
        )
        .params(&[
            text("file").required(),
            text("content").required().max_length(61_440),
            boolean("encode"),
        ]);
}

/// The VM, once its agent has answered a ping.
async fn reach(call: &Context) -> Outcome<Guest> {
    let vm = call.vm()?;
    if !vm.agent_enabled() {
        return die("No QEMU guest agent configured");
    }
    if !vm.running {
        return die(format!("VM {} is not running", vm.vmid));
    }
    let answers = |vm: &Guest| {
        vm.running
            && !vm.paused
            && !vm.behaviour.no_agent
            && guest_os::is_up_for(&call.sim, vm, 0.0)
    };
    if answers(&vm) {
        return Ok(vm);
    }
    call.sim.sleep(call.sim.durations.agent_ping).await;
    die("QEMU guest agent is not running")
}

async fn query(call: Call, answer: fn(&Context, &Guest) -> Value) -> Outcome<Value> {
    let vm = reach(&call).await?;
    Ok(json!({ "result": answer(&call, &vm) }))
}

fn interfaces(call: &Context, vm: &Guest) -> Value {
    let leased = guest_os::is_up_for(&call.sim, vm, call.sim.durations.dhcp);
    let render = |interface: network::Interface| {
        let addresses = interface.addresses.iter().map(|(address, prefix)| {
            json!({ "ip-address": address, "ip-address-type": if address.is_ipv4() { "ipv4" } else { "ipv6" }, "prefix": prefix })
        });
        json!({ "name": interface.name, "hardware-address": interface.mac, "ip-addresses": addresses.collect::<Value>() })
    };
    network::interfaces(vm, leased)
        .into_iter()
        .map(render)
        .collect()
}

fn info(_: &Context, _: &Guest) -> Value {
    let commands = [
        "guest-ping",
        "guest-exec",
        "guest-exec-status",
        "guest-network-get-interfaces",
    ];
    let supported =
        commands.map(|name| json!({ "name": name, "enabled": true, "success-response": true }));
    json!({ "version": "7.2.0", "supported_commands": supported })
}

fn os(_: &Context, _: &Guest) -> Value {
    json!({
        "id": "debian", "name": "Debian GNU/Linux", "pretty-name": "Debian GNU/Linux 12 (bookworm)",
        "version-id": "12", "machine": "x86_64",
    })
}

fn host_name(_: &Context, vm: &Guest) -> Value {
    json!({ "host-name": guest_os::host_name(vm) })
}

fn file_systems(_: &Context, vm: &Guest) -> Value {
    let size = vm.boot_disk_size();
    json!([{ "name": "sda1", "mountpoint": "/", "type": "ext4", "total-bytes": size, "used-bytes": size / 10, "disk": [] }])
}

async fn exec(call: Call) -> Outcome<Value> {
    let vm = reach(&call).await?;
    let words: Vec<&str> = call.text("command").split('\0').collect();
    let (result, ends) = match words.as_slice() {
        ["sh", "-c", script, "sh", commands, paths @ ..] if script.contains("sed -i -e") => (
            call.edit_vm(|vm| guest_os::delete_lines(vm, commands, paths))??,
            Instant::now(),
        ),
        _ => guest_os::run(&call.sim, &vm, &words)?,
    };
    let pid = (1000 + call.sim.journal.borrow().count())
        .max(vm.processes.keys().max().map_or(0, |pid| pid + 1));
    call.edit_vm(|vm| vm.processes.insert(pid, Process { result, ends }))?;
    Ok(json!({ "pid": pid }))
}

async fn exec_status(call: Call) -> Outcome<Value> {
    let (vm, pid) = (reach(&call).await?, call.number("pid").unwrap_or_default());
    let Some(Process { result, ends }) = vm.processes.get(&pid) else {
        return die(format!("Agent error: PID {pid} does not exist"));
    };
    if Instant::now() < *ends {
        return Ok(json!({ "exited": 0 }));
    }
    // The agent forgets a process once it has reported its end.
    call.edit_vm(|vm| vm.processes.remove(&pid))?;
    let mut status = json!({ "exited": 1, "exitcode": result.exit });
    for (key, text) in [("out-data", &result.stdout), ("err-data", &result.stderr)] {
        if !text.is_empty() {
            status[key] = json!(text);
        }
    }
    Ok(status)
}

async fn read_file(call: Call) -> Outcome<Value> {
    if ["count", "offset", "decode"]
        .iter()
        .any(|name| call.get(name).is_some())
    {
        return Err(Failure::not_modelled("reading part of a guest's file"));
    }
    let (vm, path) = (reach(&call).await?, call.text("file"));
    match guest_os::read_file(&call.sim, &vm, path) {
        Some(content) => Ok(json!({ "content": content, "bytes-read": content.len() })),
        None => die(format!(
            "Agent error: failed to open file '{path}' (mode: 'r'): No such file or directory"
        )),
    }
}

async fn write_file(call: Call) -> Outcome {
    reach(&call).await?;
    let content = match call.get("encode") {
        Some("0") => STANDARD
            .decode(call.text("content"))
            .or_else(|_| die("Agent error: Base64 data contains invalid characters"))?,
        _ => call.text("content").into(),
    };
    call.edit_vm(|vm| drop(vm.files.insert(call.text("file").to_owned(), content)))
}
