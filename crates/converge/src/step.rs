//! One write, described for the executor: what to send, what it needs, and what it will lead to.

use futures_util::future::LocalBoxFuture;
use pvbook_pve::{NodeName, Request, Vmid};
use pvbook_remote::{Output, Script};

use crate::executor::interim::Interim;
use crate::{Guest, Json, Result, Storage};

pub(crate) enum Effect {
    Api(Request),
    Script(Script),
    NodeScript(NodeName, Script),
    NodeFile {
        node: NodeName,
        path: String,
        content: Vec<u8>,
    },
    Local(Option<LocalBoxFuture<'static, Result<Json>>>),
}

#[derive(Clone)]
pub(crate) enum Prediction {
    Guest(Box<Guest>),
    Running(Vmid, bool),
    Paused(Vmid),
    Gone(Vmid),
    Fact(String, Json),
}

/// What an applied step returned.
#[derive(Debug, Clone, Default)]
pub struct Done {
    /// PVE's `data`, or a local step's value.
    pub reply: Json,
    pub output: Option<Output>,
}

type Explain = Box<dyn Fn(&str) -> Option<String>>;
type Excuse = Box<dyn Fn(&[String]) -> Option<Vec<String>>>;

pub struct Step {
    pub(crate) label: String,
    pub(crate) effect: Effect,
    pub(crate) exclusive: Vec<String>,
    pub(crate) heavy_node: Option<NodeName>,
    pub(crate) storages: Vec<String>,
    pub(crate) workload: String,
    pub(crate) privileges: Vec<(String, Vec<String>)>,
    pub(crate) predictions: Vec<Prediction>,
    pub(crate) raced: Vec<String>,
    pub(crate) explain: Option<Explain>,
    pub(crate) excuse: Option<Excuse>,
    pub(crate) guest: Option<Vmid>,
    pub(crate) allocates: Option<Vmid>,
    pub(crate) unfenced: bool,
    pub(crate) wait_before_resending: bool,
    pub(crate) action: bool,
    pub(crate) any_status: bool,
    pub(crate) bookkeeping: bool,
    pub(crate) interim: Option<Interim>,
    pub(crate) shared_as: Option<String>,
    pub(crate) replaces_host_keys: bool,
}

impl Step {
    fn new(label: impl Into<String>, effect: Effect) -> Self {
        Self {
            label: label.into(),
            effect,
            exclusive: Vec::new(),
            heavy_node: None,
            storages: Vec::new(),
            workload: String::new(),
            privileges: Vec::new(),
            predictions: Vec::new(),
            raced: Vec::new(),
            explain: None,
            excuse: None,
            guest: None,
            allocates: None,
            unfenced: false,
            wait_before_resending: false,
            action: false,
            any_status: false,
            bookkeeping: false,
            interim: None,
            shared_as: None,
            replaces_host_keys: false,
        }
    }

    /// A write to the cluster that the module observed. If PVE answers with a task, the step ends with it.
    ///
    /// `label` reads as an order ("resize scsi0") and names the step in messages and to [`crate::Observer::done`].
    pub fn api(label: impl Into<String>, request: Request) -> Self {
        Self::new(label, Effect::Api(request))
    }

    /// A script on the task's target. A non-zero exit fails the task with the script's stderr.
    pub fn script(label: impl Into<String>, script: Script) -> Self {
        Self::new(label, Effect::Script(script))
    }

    /// A script on a PVE node, over SSH.
    pub fn node_script(label: impl Into<String>, node: &NodeName, script: Script) -> Self {
        Self::new(label, Effect::NodeScript(node.clone(), script))
    }

    /// Replaces a file on a PVE node atomically. Unlike a script, it also works on the simulator.
    pub fn node_file(
        label: impl Into<String>,
        node: &NodeName,
        path: String,
        content: Vec<u8>,
    ) -> Self {
        Self::new(
            label,
            Effect::NodeFile {
                node: node.clone(),
                path,
                content,
            },
        )
    }

    /// Work on the control machine that is no script. The future is polled only when the step is applied.
    pub fn local(
        label: impl Into<String>,
        work: impl Future<Output = Result<Json>> + 'static,
    ) -> Self {
        Self::new(label, Effect::Local(Some(Box::pin(work))))
    }

    /// The step writes to this guest: one at a time, and a guest that has moved meanwhile is looked for again.
    pub fn on_guest(mut self, vmid: Vmid) -> Self {
        self.guest = Some(vmid);
        self.exclusive(format!("guest {vmid}"))
    }

    /// The step creates a guest under an id from [`crate::Pve::find_or_allocate`].
    pub fn allocates(mut self, vmid: Vmid) -> Self {
        self.allocates = Some(vmid);
        self
    }

    /// One step at a time holds `key`. Whoever planned before another's write under it observes again.
    pub fn exclusive(mut self, key: impl Into<String>) -> Self {
        self.exclusive.push(key.into());
        self
    }

    /// The step is a heavy PVE task on `node`, counted against `pve_node_limit`.
    pub fn heavy(mut self, node: &NodeName) -> Self {
        self.heavy_node = Some(node.clone());
        self
    }

    /// The step counts against this storage's `pve_storage_limit`.
    pub fn loads(mut self, storage: &Storage) -> Self {
        let key = storage.place();
        if !self.storages.contains(&key) {
            self.storages.push(key);
        }
        self
    }

    /// Tells slow tasks from quick ones of the same type, so that each is polled when it is likely to have ended.
    pub fn workload(mut self, workload: String) -> Self {
        self.workload = workload;
        self
    }

    /// PVE wants `privilege` on the ACL path `path`. It is checked ahead of the play.
    pub fn requires(self, path: impl Into<String>, privilege: &str) -> Self {
        self.requires_any(path, &[privilege])
    }

    pub fn requires_any(mut self, path: impl Into<String>, privileges: &[&str]) -> Self {
        self.privileges.push((
            path.into(),
            privileges.iter().map(|name| (*name).to_owned()).collect(),
        ));
        self
    }

    /// In check mode, the guest is like this from here on.
    pub fn predicts(mut self, guest: Guest) -> Self {
        self.predictions.push(Prediction::Guest(Box::new(guest)));
        self
    }

    pub fn predicts_running(mut self, vmid: Vmid, running: bool) -> Self {
        self.predictions.push(Prediction::Running(vmid, running));
        self
    }

    pub fn predicts_paused(mut self, vmid: Vmid) -> Self {
        self.predictions.push(Prediction::Paused(vmid));
        self
    }

    pub fn predicts_gone(mut self, vmid: Vmid) -> Self {
        self.predictions.push(Prediction::Gone(vmid));
        self
    }

    /// In check mode, [`crate::Pve::get`] and [`crate::Pve::shared`] of the path `key` answer `value` from here
    /// on, as does [`crate::Pve::fact`] for any key. In a run, the shared copy of `key` is dropped.
    pub fn predicts_fact(mut self, key: impl Into<String>, value: impl Into<Json>) -> Self {
        self.predictions
            .push(Prediction::Fact(key.into(), value.into()));
        self
    }

    /// A refusal, or a failed task's log, with this text means that someone got there first: observe again instead of failing.
    pub fn raced_if(mut self, text: impl Into<String>) -> Self {
        self.raced.push(text.into());
        self
    }

    /// Turns PVE's text for a failure into a fix.
    pub fn explain(mut self, explain: impl Fn(&str) -> Option<String> + 'static) -> Self {
        self.explain = Some(Box::new(explain));
        self
    }

    /// Reads the end of a failed task's log. If it gives warnings, the task did its work and the step is done.
    pub fn excuse(mut self, excuse: impl Fn(&[String]) -> Option<Vec<String>> + 'static) -> Self {
        self.excuse = Some(Box::new(excuse));
        self
    }

    /// A late copy of this request would do harm (a stop or a destroy). It is sent only on a fresh observation,
    /// and if its outcome is ever unknown the guest's id is out of use for the rest of the run.
    pub fn unfenced(mut self) -> Self {
        self.unfenced = true;
        self
    }

    /// A late copy of this request could undo a later write, so it is not sent again while one may still land.
    pub fn wait_before_resending(mut self) -> Self {
        self.wait_before_resending = true;
        self
    }

    /// The step has no end state, so it is never sent again once it may have run.
    pub fn action(mut self) -> Self {
        self.action = true;
        self
    }

    /// A script's non-zero exit is for the module to judge.
    pub fn any_status(mut self) -> Self {
        self.any_status = true;
        self
    }

    /// The step gives a guest disks from another time, which may hold other SSH host keys.
    pub fn replaces_host_keys(mut self) -> Self {
        self.replaces_host_keys = true;
        self
    }

    /// The step does the work of all hosts of the playbook task. They find its reply under `key`, with
    /// [`crate::Pve::shared_result`], before any of them gets its turn at what the step holds exclusively.
    pub fn shared_as(mut self, key: impl Into<String>) -> Self {
        self.shared_as = Some(key.into());
        self
    }

    /// The step only tidies up after another, and is no change in itself.
    pub fn bookkeeping(mut self) -> Self {
        self.bookkeeping = true;
        self
    }
}
