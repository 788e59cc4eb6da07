//! What a handler is given: the caller, the checked parameters, and the way to start a task.

use std::rc::Rc;

use crate::error::{Outcome, die, reject};
use crate::fault::Pick;
use crate::runtime::{Boxed, Job, Sim, Task};
use crate::world::Caller;
use crate::{Config, Effect, GuestKind};

pub(super) type Call = Rc<Context>;

pub(crate) struct Context {
    pub sim: Rc<Sim>,
    pub caller: Caller,
    /// The node that runs the handler.
    pub node: String,
    /// The kind of guest that the path is for.
    pub kind: GuestKind,
    pub params: Config,
    pub upload: Option<Vec<u8>>,
    /// The fault rules that want this request, in case it starts a task.
    pub picks: Vec<Pick>,
    /// Its place in the request log.
    pub number: Option<u64>,
}

impl Context {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name)
    }

    /// A required parameter.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.params.flag(name)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.params.number(name)
    }

    pub fn vmid(&self) -> u32 {
        self.text("vmid").parse().unwrap_or_default()
    }

    pub fn check_unused(&self, vmid: u32) -> Outcome {
        match self.sim.world().guests.get(&vmid) {
            Some(other) => die(format!(
                "{} {vmid} already exists on node '{}'",
                other.kind.noun(),
                other.node
            )),
            None => Ok(()),
        }
    }

    /// The end of a destroy: the guest's grants and configuration go, and with `purge` its place in backup jobs.
    pub fn remove_destroyed_guest(&self) {
        let (mut world, vmid) = (self.sim.world_mut(), self.vmid());
        let path = format!("/vms/{vmid}");
        world.access.acl.retain(|entry| entry.path != path);
        if self.flag("purge") {
            world.objects.purge_from_backup_jobs(vmid);
        }
        world.remove_guest(vmid);
    }

    pub fn allows(&self, path: &str, any_of: &[&str]) -> bool {
        self.sim.world().allows_any(&self.caller, path, any_of)
    }

    pub fn require(&self, path: &str, any_of: &[&str]) -> Outcome {
        self.sim.world().require(&self.caller, path, any_of)
    }

    pub fn require_space(&self, storage: &str) -> Outcome {
        self.require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"])
    }

    /// Refuses these options from anyone but `root@pam` itself.
    pub fn root_only(&self, options: &[&str]) -> Outcome {
        match options
            .iter()
            .find(|name| self.get(name).is_some_and(|value| value != "0"))
        {
            Some(name) if !self.caller.is_root() => reject(name, "Only root may use this option."),
            _ => Ok(()),
        }
    }

    /// For work that a handler does itself.
    pub fn job(&self) -> Job {
        Job {
            sim: Rc::clone(&self.sim),
            node: self.node.clone(),
            task: None,
        }
    }

    /// Starts a task, and returns its UPID.
    pub fn fork<F: Future<Output = Outcome> + 'static>(
        self: &Rc<Self>,
        kind: &'static str,
        id: impl ToString,
        body: impl FnOnce(Call, Job) -> F + 'static,
    ) -> Outcome<String> {
        let call = Rc::clone(self);
        self.start(
            kind,
            &id.to_string(),
            Box::new(move |job| Box::pin(body(call, job))),
        )
        .map(|task| task.upid.clone())
    }

    fn start(
        &self,
        kind: &'static str,
        id: &str,
        body: Box<dyn FnOnce(Job) -> Boxed<Outcome>>,
    ) -> Outcome<Rc<Task>> {
        let effect = self.sim.faults.borrow_mut().strike(&self.picks, true);
        if let Some(effect) = &effect {
            self.sim
                .journal
                .borrow_mut()
                .amend(self.number, |request| request.fault = Some(effect.clone()));
        }
        if effect == Some(Effect::NoWorker) {
            return die("got no worker upid - start worker failed");
        }
        let task = self
            .sim
            .fork((&self.node, &self.caller), (kind, id), effect, body);
        self.sim.journal.borrow_mut().amend(self.number, |request| {
            request.upid = Some(task.upid.clone())
        });
        Ok(task)
    }

    /// Waits for a task if the parameter `delay` asks to. Returns the UPID unless it ended in time.
    pub async fn wait_briefly(
        &self,
        upid: String,
        delay: &str,
        blame: &str,
    ) -> Outcome<Option<String>> {
        let task = self.sim.tasks.borrow().find(&upid);
        let (Some(task), Some(seconds)) = (task, self.number(delay)) else {
            return Ok(Some(upid));
        };
        tokio::select! {
            biased;
            end = task.finished() => end.map(|()| None).or_else(|status| die(format!("{blame}{status}"))),
            () = self.sim.sleep(seconds as f64) => Ok(Some(upid)),
        }
    }
}
