//! Changing a VM's configuration. Deletions go first, then one key at a time, so a failure leaves part behind.

use super::{VM, drives, pending, permits, rewrites};
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, int, list, text, vm};
use crate::world::property::{self, Drive, split_list};
use crate::world::{cloudinit, volume_owner};
use crate::{Config, Guest};

const ANY_CONFIG: &[&str] = &[
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.HWType",
    "VM.Config.Options",
    "VM.Config.Cloudinit",
];

pub(super) fn routes(table: &mut Table) {
    let controls = [
        list("delete|revert", formats::config_id),
        text("digest").max_length(40),
        boolean("force").requires("delete"),
        boolean("skiplock"),
    ];
    table
        .add("PUT /nodes/{node}/qemu/{vmid}/config", at_once)
        .needs(VM, ANY_CONFIG)
        .params(vm::SETTINGS)
        .params(&controls);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/config", in_task)
        .needs(VM, ANY_CONFIG)
        .params(vm::SETTINGS)
        .params(&controls)
        .params(&[
            int("background_delay").range(1, 30),
            formatted("import-working-storage", formats::storage_id).since(8, 3),
        ]);
    table
        .add("PUT /nodes/{node}/qemu/{vmid}/unlink", at_once)
        .needs(VM, &["VM.Config.Disk"])
        .params(&[
            list("idlist", formats::config_id).required(),
            boolean("force"),
        ]);
}

struct Change {
    set: Config,
    delete: Vec<String>,
    revert: Vec<String>,
}

async fn at_once(call: Call) -> Outcome {
    Change::read(&call)?.apply(&call, &call.job()).await
}

async fn in_task(call: Call) -> Outcome<Option<String>> {
    let change = Change::read(&call)?;
    let upid = call.fork("qmconfig", call.vmid(), async move |call, job| {
        change.apply(&call, &job).await
    })?;
    call.wait_briefly(
        upid,
        "background_delay",
        &format!("failed to update VM {}: ", call.vmid()),
    )
    .await
}

impl Change {
    /// Everything that is checked before a lock is taken or a task is started.
    fn read(call: &Context) -> Outcome<Self> {
        call.root_only(&["skiplock"])?;
        let keys = |list| {
            split_list(list)
                .map(|key| if key == "cdrom" { "ide2" } else { key }.to_owned())
                .collect()
        };
        let delete = keys(call.get("delete").unwrap_or(call.text("idlist")));
        let change = Self {
            set: drives::settings(call)?,
            delete,
            revert: keys(call.text("revert")),
        };
        if change.set.is_empty() && change.delete.is_empty() && change.revert.is_empty() {
            return die("no options specified");
        }
        for (list, keys) in [("revert", &change.revert), ("delete", &change.delete)] {
            for key in keys {
                if change.set.has(key) {
                    return reject(
                        "delete",
                        format!("you can't use '-{key}' and -{list} {key}' at the same time"),
                    );
                }
                if list == "delete" && change.revert.contains(key) {
                    return reject(
                        "revert",
                        format!(
                            "you can't use '-delete {key}' and -revert {key}' at the same time"
                        ),
                    );
                }
                if vm::setting(key, call.sim.version).is_none() {
                    return reject(list, format!("unknown option '{key}'"));
                }
            }
        }
        change
            .delete
            .iter()
            .chain(change.set.iter().map(|(key, _)| key))
            .try_for_each(|key| permits::check_key(call, key))?;
        permits::check_storages(call, &change.set)?;
        change
            .set
            .iter()
            .try_for_each(|(key, value)| permits::check_bridge(call, key, value))?;
        // Older versions look at the VM only once they hold its file lock, so they wait out a clone.
        if call.sim.since(9, 2) {
            change.check(call)?;
        }
        Ok(change)
    }

    fn check(&self, call: &Context) -> Outcome<Guest> {
        let vm = call.unlocked_vm()?;
        let after: Config = vm.with_pending().iter().chain(&self.set).collect();
        let resized = self.set.has("memory") || self.set.has("balloon");
        if resized
            && after
                .number("balloon")
                .is_some_and(|balloon| balloon > after.memory_mib())
        {
            return die("balloon value too large (must be smaller than assigned memory)");
        }
        Ok(vm)
    }

    async fn apply(&self, call: &Context, job: &Job) -> Outcome {
        let vmid = call.vmid();
        let _held = job.lock_vm(vmid).await?;
        let before = self.check(call)?;
        let running = before.running;
        // PVE edits the order that is in effect, and writes the result over a pending one.
        let mut order = before.config.boot_order();
        job.log(format!("update VM {vmid}:{}", arguments(call)));
        job.work(call.sim.durations.config).await?;
        call.check_writable()?;
        for key in &self.revert {
            call.edit_vm(|vm| (vm.pending.remove(key), vm.pending_delete.remove(key)))?;
        }
        for key in &self.delete {
            remove(call, job, key, &mut order).await?;
        }
        for (key, value) in &self.set {
            self.stage(call, job, (key, value), &mut order).await?;
        }
        call.edit_vm(pending::tidy)?;
        let mut world = call.sim.world_mut();
        if !running {
            pending::apply_all(&mut world, &call.sim.files, vmid)?;
            rewrites::drop_smp(&mut world.guest_mut(vmid)?.config);
            return Ok(());
        }
        let changed: Vec<String> = self
            .delete
            .iter()
            .chain(self.set.iter().map(|(key, _)| key))
            .cloned()
            .collect();
        pending::hotplug(&mut world, &call.sim.files, vmid, &changed)
    }

    /// Writes one key to the pending section.
    async fn stage(
        &self,
        call: &Context,
        job: &Job,
        (key, value): (&str, &str),
        order: &mut Vec<String>,
    ) -> Outcome {
        let vm = call.vm()?;
        [vm.config.get(key), Some(value)]
            .into_iter()
            .flatten()
            .try_for_each(|value| permits::check_value(call, key, value))?;
        let stored = match key {
            _ if vm.pending.get(key) == Some(value) => return Ok(()),
            _ if property::is_drive(key) => {
                stage_drive(call, job, &vm, (key, value), order).await?
            }
            "tags" => {
                permits::check_tags(call, vm.config.get(key).unwrap_or_default(), value)?;
                call.sim.world().normal_tags(value)
            }
            "boot" => self.checked_boot(&vm, value)?,
            "cipassword" => stored_password(call, &vm.config, value),
            _ => value.to_owned(),
        };
        let pins = key == "ostype"
            && value.starts_with('w')
            && call.sim.since(8, 4)
            && !(self.set.has("machine")
                || vm.pending.has("machine")
                || self.delete.iter().any(|key| key == "machine"));
        let pinned = rewrites::pinned_machine(call, vm.config.get("machine")).filter(|_| pins);
        call.edit_vm(|vm| {
            if let Some(machine) = pinned {
                vm.pending.set("machine", machine);
            }
            if key == "boot" && stored.starts_with("order=") && vm.config.has("bootdisk") {
                vm.pending_delete.insert("bootdisk".to_owned(), false);
            }
            vm.pending_delete.remove(key);
            match key {
                // An empty description is no comment lines at all.
                "description" if stored.is_empty() => drop(vm.config.remove(key)),
                // Written past the pending section, which is why a new password is never listed as a change.
                "cipassword" if call.sim.since(8, 2) => drop(vm.config.set(key, stored)),
                _ => drop(vm.pending.set(key, stored)),
            }
        })
    }

    fn checked_boot(&self, vm: &Guest, value: &str) -> Outcome<String> {
        let order = Config::from_iter([("boot", value)]).boot_order();
        let exists = |key: &String| {
            (vm.config.has(key) || vm.pending.has(key) || self.set.has(key))
                && !self.delete.contains(key)
        };
        match order.iter().find(|device| !exists(device)) {
            Some(device) => die(format!(
                "invalid bootorder: device '{device}' does not exist'"
            )),
            None if order.is_empty() => Ok(value.to_owned()),
            None => Ok(format!("order={}", order.join(";"))),
        }
    }
}

fn stored_password(call: &Context, config: &Config, password: &str) -> String {
    if cloudinit::is_hash(password) || (config.is_windows() && call.sim.since(8, 2)) {
        return password.to_owned();
    }
    cloudinit::hash_password(password, &mut call.sim.world_mut().random)
}

fn arguments(call: &Context) -> String {
    let named = call.params.iter().filter(|(key, _)| {
        !matches!(
            key.as_str(),
            "node" | "vmid" | "digest" | "background_delay"
        )
    });
    named
        .map(|(key, value)| {
            format!(
                " -{key} {}",
                if key == "cipassword" {
                    "<hidden>"
                } else {
                    value
                }
            )
        })
        .collect()
}

/// Changes the boot order that the next start will use, if the VM has one.
fn edit_boot_order(vm: &mut Guest, order: &mut Vec<String>, change: impl FnOnce(&mut Vec<String>)) {
    let before = order.clone();
    if !before.is_empty() {
        change(order);
    }
    if *order != before {
        vm.pending.set(
            "boot",
            if order.is_empty() {
                " ".into()
            } else {
                format!("order={}", order.join(";"))
            },
        );
    }
}

async fn stage_drive(
    call: &Context,
    job: &Job,
    vm: &Guest,
    (key, value): (&str, &str),
    order: &mut Vec<String>,
) -> Outcome<String> {
    if let Some(replaced) = vm.pending.get(key).map(Drive::parse) {
        let still_attached = vm
            .config
            .get(key)
            .is_some_and(|current| Drive::parse(current).file == replaced.file);
        if !still_attached {
            pending::detach(&mut call.sim.world_mut(), vm.vmid, &replaced, false)?;
        }
    }
    // A pending removal does not count: the cloud-init drive is attached until it is really gone.
    let others: Config = vm.config.iter().chain(&vm.pending).collect();
    let mut created = Vec::new();
    let realised =
        drives::realise((call, job), key, Drive::parse(value), &others, &mut created).await;
    if realised.is_err() {
        job.discard(&created).await;
    }
    let drive = realised?;
    if drive.is_medium() {
        let append = |order: &mut Vec<String>| {
            order.extend((!order.iter().any(|k| k == key)).then(|| key.to_owned()))
        };
        call.edit_vm(|vm| edit_boot_order(vm, order, append))?;
    }
    Ok(drive.to_string())
}

async fn remove(call: &Context, job: &Job, key: &str, order: &mut Vec<String>) -> Outcome {
    let vm = call.vm()?;
    let Some(value) = vm.config.get(key).or(vm.pending.get(key)) else {
        job.log(format!(
            "cannot delete '{key}' - not set in current configuration!"
        ));
        return Ok(());
    };
    let drive = Drive::parse(value);
    if key.starts_with("unused") {
        vm.check_protection(&format!("can't remove unused disk '{}'", drive.file))?;
        permits::check_value(call, key, value)?;
        if volume_owner(&drive.file) == Some(vm.vmid) {
            job.free(&drive.file).await?;
        }
        return call.edit_vm(|vm| drop(vm.config.remove(key)));
    }
    if property::is_drive(key) {
        vm.check_protection(&format!("can't remove drive '{key}'"))?;
    }
    permits::check_value(call, key, value)?;
    if key == "tags" {
        permits::check_tags(call, value, "")?;
    }
    if property::is_drive(key) && !vm.config.has(key) {
        pending::detach(&mut call.sim.world_mut(), vm.vmid, &drive, false)?;
    }
    call.edit_vm(|vm| {
        edit_boot_order(vm, order, |order| order.retain(|device| device != key));
        vm.pending.remove(key);
        vm.pending_delete.insert(key.to_owned(), call.flag("force"));
    })
}
