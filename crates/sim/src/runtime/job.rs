//! The steps that take time or locks, for a task or a synchronous handler alike.

use std::rc::Rc;

use super::{Held, Lock, Sim, Task};
use crate::Effect;
use crate::error::{Outcome, die};
use crate::world::{NewVolume, storage_of};

/// Work in progress on one node. Outside a task its log goes nowhere.
#[derive(Clone)]
pub(crate) struct Job {
    pub sim: Rc<Sim>,
    pub node: String,
    pub task: Option<Rc<Task>>,
}

fn render_bytes(bytes: f64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)]
        .map(|(unit, bits)| (unit, 2f64.powi(bits)));
    let (unit, factor) = units
        .into_iter()
        .find(|(_, factor)| bytes >= *factor)
        .unwrap_or(("B", 1.0));
    format!("{:.1} {unit}", bytes / factor)
}

impl Job {
    pub fn log(&self, line: impl Into<String>) {
        if let Some(task) = &self.task {
            task.log
                .borrow_mut()
                .extend(line.into().lines().map(String::from));
        }
    }

    pub fn warn(&self, text: &str) {
        self.log(format!("WARN: {text}"));
        if let Some(task) = &self.task {
            task.warnings.set(task.warnings.get() + 1);
        }
    }

    /// Lets time pass. Fails if the task is stopped meanwhile.
    pub async fn pause(&self, seconds: f64) -> Outcome {
        let Some(task) = &self.task else {
            self.sim.sleep(seconds).await;
            return Ok(());
        };
        let mut interrupted = task.interrupted.subscribe();
        tokio::select! {
            biased;
            _ = interrupted.wait_for(|interrupted| *interrupted) => {}
            () = self.sim.sleep(seconds) => return Ok(()),
        }
        task.interrupted.send_replace(false);
        die("interrupted by signal")
    }

    /// Lets the task's main work pass, which is where an injected failure or kill strikes.
    pub async fn work(&self, seconds: f64) -> Outcome {
        self.pause(seconds).await?;
        let Some(task) = &self.task else {
            return Ok(());
        };
        match task.sabotage.take() {
            Some(Effect::TaskFails(text)) => die(text),
            Some(Effect::TaskKilled) => {
                task.kill();
                std::future::pending().await
            }
            later => {
                task.sabotage.set(later);
                Ok(())
            }
        }
    }

    /// Applies whatever fault is left when the task has succeeded.
    pub(super) async fn last_sabotage(&self) -> Outcome {
        self.work(0.0).await?;
        match self.task.as_ref().and_then(|task| task.sabotage.take()) {
            Some(Effect::TaskFailsAfter(text)) => return die(text),
            Some(Effect::TaskWarns(text)) => self.warn(&text),
            _ => {}
        }
        Ok(())
    }

    pub async fn lock(&self, lock: &Lock, shared: bool, seconds: f64) -> Outcome<Held> {
        if let Ok(held) = self.sim.try_lock(lock, shared) {
            return Ok(held);
        }
        self.log("trying to acquire lock...");
        let held = self.sim.lock(lock, shared, seconds).await?;
        self.log(" OK");
        Ok(held)
    }

    /// The VM's file lock, with the usual 10 s wait.
    pub async fn lock_vm(&self, vmid: u32) -> Outcome<Held> {
        self.lock(&Lock::vm(&self.node, vmid), false, 10.0).await
    }

    /// Takes a storage's lock, and spends the time of one allocation under it.
    async fn use_storage(&self, storage: &str) -> Outcome<Held> {
        let lock = self.sim.storage_lock(&self.node, storage)?;
        let shared = matches!(lock, Lock::SharedStorage(_));
        if shared && !self.sim.world().is_quorate() {
            return die(format!("cfs-lock 'storage-{storage}' error: no quorum!"));
        }
        let seconds = self.sim.durations.allocate * self.sim.world().storage(storage)?.slowness;
        let held = self.lock(&lock, false, 10.0).await?;
        if shared && seconds > 60.0 {
            self.pause(60.0).await?;
            return die(format!(
                "'storage-{storage}'-locked command timed out - aborting"
            ));
        }
        self.pause(seconds).await?;
        Ok(held)
    }

    /// Allocates a volume and returns its id.
    pub async fn allocate(&self, storage: &str, volume: &NewVolume) -> Outcome<String> {
        let _held = self.use_storage(storage).await?;
        self.sim
            .world_mut()
            .create_volume(&self.node, storage, volume)
    }

    pub async fn free(&self, volid: &str) -> Outcome {
        let _held = self.use_storage(storage_of(volid).unwrap_or(volid)).await?;
        let mut world = self.sim.world_mut();
        if world.has_linked_clones(&self.node, volid) {
            return die(format!(
                "base volume '{volid}' is still in use by linked clones"
            ));
        }
        world.remove_volume(&self.node, volid);
        Ok(())
    }

    /// Frees volumes after a failure. One that cannot be freed is logged and stays as an orphan.
    pub async fn discard(&self, volids: &[String]) {
        for volid in volids {
            if let Err(failure) = self.free(volid).await {
                self.log(failure.one_line());
            }
        }
    }

    /// Copies data to a storage, with progress lines. `limit` is in KiB/s.
    pub async fn copy(&self, bytes: u64, storage: &str, limit: Option<u64>) -> Outcome {
        const STEPS: u32 = 5;
        let bytes = bytes as f64;
        let free_running = bytes / 2f64.powi(30) * self.sim.durations.copy_per_gib;
        let limited = limit
            .filter(|limit| *limit > 0)
            .map_or(0.0, |limit| bytes / 1024.0 / limit as f64);
        let seconds = limited.max(free_running * self.sim.world().storage(storage)?.slowness);
        for step in 0..=STEPS {
            let share = f64::from(step) / f64::from(STEPS);
            let (done, total) = (render_bytes(bytes * share), render_bytes(bytes));
            self.log(format!(
                "transferred {done} of {total} ({:.2}%)",
                share * 100.0
            ));
            match step {
                2 => self.work(seconds / f64::from(STEPS)).await?,
                STEPS => {}
                _ => self.pause(seconds / f64::from(STEPS)).await?,
            }
        }
        Ok(())
    }
}
