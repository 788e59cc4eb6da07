//! Things that happen to a cluster without the client's doing.

use std::rc::Rc;
use std::time::Instant;

use super::{Control, When};
use crate::error::{Outcome, die};
use crate::runtime::{Lock, Sim};
use crate::{Error, Fault, GuestSpec, HaState, cluster};

impl Control {
    fn change(
        &self,
        name: &str,
        work: impl FnOnce(&Rc<Sim>, &str) -> Outcome + Send + 'static,
    ) -> Result<(), Error> {
        let name = name.to_owned();
        Ok(self.ask(move |sim| work(sim, &name))?)
    }

    pub fn add_fault(&self, fault: Fault) {
        self.ask(|sim| sim.faults.borrow_mut().add(fault));
    }

    /// Adds a fault rule from its text, such as `597,method=POST,path=/clone`.
    pub fn inject(&self, rule: &str) -> Result<(), Error> {
        rule.parse().map(|fault| self.add_fault(fault))
    }

    pub fn clear_faults(&self) {
        self.ask(|sim| sim.faults.borrow_mut().clear());
    }

    /// Runs `hook` at the `nth` request from now, counting from 1. It may use a clone of this `Control`.
    pub fn hook(&self, nth: u64, when: When, hook: impl FnOnce() + Send + 'static) {
        self.ask(move |sim| {
            let mut journal = sim.journal.borrow_mut();
            let number = journal.count() + nth;
            journal.hooks.push((number, when, Box::new(hook)));
        });
    }

    /// Cuts a node's power: its tasks die where they are, its guests stop, and its port refuses.
    pub fn node_down(&self, node: &str) -> Result<(), Error> {
        self.node_unreachable(node)?;
        self.change(node, |sim, name| {
            sim.tasks
                .borrow()
                .all
                .iter()
                .filter(|task| task.node == name)
                .for_each(|task| task.kill());
            let mut world = sim.world_mut();
            let round = world.stats.round();
            if let Some(node) = world.nodes.get_mut(name) {
                (node.spec.online, node.down_since) = (false, Some(round));
            }
            world
                .guests_on(name)
                .into_iter()
                .try_for_each(|vmid| world.guest_mut(vmid).map(|guest| guest.power_off()))
        })
    }

    /// Stops only a node's API: it stays a member, and its tasks and guests go on.
    pub fn node_unreachable(&self, node: &str) -> Result<(), Error> {
        self.change(node, |sim, name| set_api(sim, name, false))
    }

    /// Brings a node back. After a power cut, its guests with `onboot` or under HA start.
    pub fn node_up(&self, node: &str) -> Result<(), Error> {
        self.change(node, |sim, name| {
            set_api(sim, name, true)?;
            let mut world = sim.world_mut();
            let Some(node) = world.nodes.get_mut(name).filter(|node| !node.spec.online) else {
                return Ok(());
            };
            (node.spec.online, node.spec.just_started, node.down_since) = (true, true, None);
            for vmid in world.guests_on(name) {
                let guest = world.guest(vmid)?;
                let wanted = guest.config.flag("onboot") || guest.ha == Some(HaState::Started);
                let able = guest.lock().is_none() && !guest.is_template();
                if wanted && able && world.rebuild_cloudinit(&sim.files, vmid).is_ok() {
                    world.boot(&sim.files, vmid, Some(Instant::now()))?;
                }
            }
            Ok(())
        })
    }

    /// Takes quorum away, or gives it back, whatever the number of nodes that are up.
    pub fn set_quorum(&self, quorate: bool) {
        self.ask(move |sim| sim.world_mut().quorum_lost = !quorate);
    }

    /// Makes every ticket that has been issued invalid.
    pub fn expire_tickets(&self) {
        self.ask(|sim| sim.world_mut().access.ticket_key = fastrand::u64(..));
    }

    /// Runs a statistics round now, which brings `/cluster/resources` up to date.
    pub fn report_stats(&self) {
        self.ask(|sim| {
            let mut world = sim.world_mut();
            let round = world.stats.round();
            world.report_stats(round);
        });
    }

    /// Holds a VM's file lock for simulated seconds, or until [`Self::release_locks`].
    pub fn hold_vm_lock(&self, vmid: u32, seconds: f64) -> Result<(), Error> {
        self.change("", move |sim, _| {
            hold(
                sim,
                &Lock::vm(&sim.world().guest(vmid)?.node, vmid),
                seconds,
            )
        })
    }

    /// Holds a storage's lock for simulated seconds, or until [`Self::release_locks`].
    pub fn hold_storage_lock(&self, node: &str, storage: &str, seconds: f64) -> Result<(), Error> {
        let node = node.to_owned();
        self.change(storage, move |sim, storage| {
            hold(sim, &sim.storage_lock(&node, storage)?, seconds)
        })
    }

    /// Sets a guest's `lock` key for simulated seconds, or until [`Self::release_locks`].
    pub fn hold_config_lock(&self, vmid: u32, reason: &str, seconds: f64) -> Result<(), Error> {
        self.change(reason, move |sim, reason| {
            sim.world_mut().guest_mut(vmid)?.config.set("lock", reason);
            later(sim, seconds, move |sim| {
                drop(
                    sim.world_mut()
                        .guest_mut(vmid)
                        .map(|guest| guest.config.remove("lock")),
                )
            });
            Ok(())
        })
    }

    /// Ends every `hold_*` now.
    pub fn release_locks(&self) {
        self.ask(|sim| sim.let_go.notify_waiters());
    }

    /// Adds a guest, as if someone else had made it.
    pub fn add_guest(&self, guest: GuestSpec) -> Result<(), Error> {
        self.change("", move |sim, _| {
            let mut world = sim.world_mut();
            cluster::add_guest(&mut world, &guest)?;
            if guest.running {
                world.boot_long_ago(&sim.files, guest.vmid)
            } else {
                Ok(())
            }
        })
    }

    /// Removes a guest and its volumes, whatever state it is in.
    pub fn remove_guest(&self, vmid: u32) -> Result<(), Error> {
        self.change("", move |sim, _| {
            let mut world = sim.world_mut();
            let node = world.guest(vmid)?.node.clone();
            for volid in world.volumes_of(&node, vmid) {
                world.remove_volume(&node, &volid);
            }
            world.remove_guest(vmid);
            Ok(())
        })
    }

    /// Ends a guest as its own `poweroff` does, after which PVE applies nothing that is pending.
    pub fn power_off_from_inside(&self, vmid: u32) -> Result<(), Error> {
        self.change("", move |sim, _| {
            sim.world_mut()
                .guest_mut(vmid)
                .map(|guest| guest.power_off())
        })
    }

    /// Puts a guest on another node at once, as an HA recovery does. Its local volumes come along.
    pub fn move_guest(&self, vmid: u32, node: &str) -> Result<(), Error> {
        self.change(node, move |sim, node| {
            let mut world = sim.world_mut();
            world.node(node)?;
            let guest = world.guest_mut(vmid)?;
            let from = std::mem::replace(&mut guest.node, node.to_owned());
            for volid in guest.volume_ids() {
                let Some(old) = world.remove_volume(&from, &volid) else {
                    continue;
                };
                world.adopt_volume(node, &volid, old.size)?;
                if let Some(new) = world.volume_mut(node, &volid) {
                    new.cloud_init = old.cloud_init;
                }
            }
            Ok(())
        })
    }

    /// Writes or removes a key in a guest's configuration file, with no check and no side effect.
    pub fn edit_config(&self, vmid: u32, key: &str, value: Option<&str>) -> Result<(), Error> {
        let value = value.map(String::from);
        self.change(key, move |sim, key| {
            let mut world = sim.world_mut();
            let config = &mut world.guest_mut(vmid)?.config;
            config.remove(key);
            value.map(|value| config.set(key, value));
            Ok(())
        })
    }
}

fn set_api(sim: &Sim, node: &str, up: bool) -> Outcome {
    sim.world().node(node)?;
    sim.daemons
        .get(node)
        .map(|daemon| daemon.up.send_replace(up));
    Ok(())
}

fn hold(sim: &Rc<Sim>, lock: &Lock, seconds: f64) -> Outcome {
    let Ok(held) = sim.try_lock(lock, false) else {
        return die("that lock is held already");
    };
    later(sim, seconds, move |_| drop(held));
    Ok(())
}

/// Ends a hold. Meanwhile the simulator still counts as idle.
fn later(sim: &Rc<Sim>, seconds: f64, end: impl FnOnce(&Sim) + 'static) {
    let sim = Rc::clone(sim);
    tokio::task::spawn_local(async move {
        let _ = tokio::time::timeout(sim.scaled(seconds), sim.let_go.notified()).await;
        end(&sim);
    });
}
