//! One write, described for the executor: what to send, what it needs, and what it will lead to.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pvbook_cluster::lockout::changes_node_firewall;
use pvbook_cluster::succeeded;
use pvbook_pve::{NodeName, Request, Vmid};
use pvbook_remote::{Output, Script};

use crate::executor::guarding::Shown;
use crate::executor::interim::Interim;
use crate::{Effect, Guest, Json, Map, Observer, Purpose, Result, Storage};

const NODE_FIREWALL: &str = "the nodes' firewall";

pub(crate) enum Write {
    Api(Request),
    Script(Script),
    NodeScript(NodeName, Script),
    NodeFile {
        node: NodeName,
        path: String,
        content: Vec<u8>,
    },
    Scripts(Option<Scripts>),
}

type Scripts = Box<dyn for<'a> FnOnce(TargetShell<'a>) -> LocalBoxFuture<'a, Result<Json>>>;

/// Runs the scripts of a [`Step::scripts`] on the task's target.
pub struct TargetShell<'a>(pub(crate) &'a Observer);

impl TargetShell<'_> {
    /// A non-zero exit is not an error.
    pub async fn run(&self, script: &Script) -> Result<Output> {
        self.0.on_target(script).await
    }
}

type Explain = Box<dyn Fn(&str) -> Option<String>>;
type DescribeFailure = Box<dyn Fn(&Output) -> Map>;
type Excuse = Box<dyn Fn(&[String]) -> Option<Vec<String>>>;

pub struct Step {
    pub(crate) label: String,
    pub(crate) write: Write,
    pub(crate) exclusive: Vec<String>,
    pub(crate) heavy_node: Option<NodeName>,
    pub(crate) storages: Vec<String>,
    pub(crate) workload: String,
    pub(crate) privileges: Vec<(String, Vec<String>)>,
    pub(crate) effects: Vec<Effect>,
    pub(crate) raced: Vec<String>,
    pub(crate) explain: Option<Explain>,
    pub(crate) excuse: Option<Excuse>,
    describe_failure: Option<DescribeFailure>,
    pub(crate) guest: Option<Vmid>,
    /// The guest whose lock the executor waits out first.
    pub(crate) needs_unlocked: Option<Box<Guest>>,
    pub(crate) allocates: Option<Vmid>,
    pub(crate) takes_address: bool,
    pub(crate) unfenced: bool,
    pub(crate) wait_before_resending: bool,
    pub(crate) action: bool,
    pub(crate) any_status: bool,
    pub(crate) bookkeeping: bool,
    pub(crate) purpose: Purpose,
    pub(crate) precedes_destroy: Option<Box<Guest>>,
    /// Set by the executor, if the run has a guard.
    pub(crate) shown: Option<Rc<Shown>>,
    pub(crate) interim: Option<Interim>,
    pub(crate) shared_as: Option<String>,
    pub(crate) replaces_host_keys: bool,
}

impl Step {
    fn new(label: impl Into<String>, write: Write) -> Self {
        Self {
            label: label.into(),
            write,
            exclusive: Vec::new(),
            heavy_node: None,
            storages: Vec::new(),
            workload: String::new(),
            privileges: Vec::new(),
            effects: Vec::new(),
            raced: Vec::new(),
            explain: None,
            excuse: None,
            describe_failure: None,
            guest: None,
            needs_unlocked: None,
            allocates: None,
            takes_address: false,
            unfenced: false,
            wait_before_resending: false,
            action: false,
            any_status: false,
            bookkeeping: false,
            purpose: Purpose::Change,
            precedes_destroy: None,
            shown: None,
            interim: None,
            shared_as: None,
            replaces_host_keys: false,
        }
    }

    /// A write to the cluster that the module observed. If PVE answers with a task, the step ends with it.
    ///
    /// `label` reads as an order ("resize scsi0") and names the step in messages and to [`crate::Observer::done`].
    /// A plan applies `effect` to the forecast instead of sending the request.
    pub fn api(label: impl Into<String>, request: Request, effect: Effect) -> Self {
        Self::new(label, Write::Api(request)).effect(effect)
    }

    /// A script on the task's target. A non-zero exit fails the task with the script's stderr.
    pub fn script(label: impl Into<String>, script: Script) -> Self {
        Self::new(label, Write::Script(script))
    }

    /// A script on a PVE node, over SSH.
    pub fn node_script(
        label: impl Into<String>,
        node: &NodeName,
        script: Script,
        effect: Effect,
    ) -> Self {
        Self::new(label, Write::NodeScript(node.clone(), script)).effect(effect)
    }

    /// Replaces a file on a PVE node atomically. Unlike a script, it also works on the simulator.
    pub fn node_file(
        label: impl Into<String>,
        node: &NodeName,
        path: String,
        content: Vec<u8>,
        effect: Effect,
    ) -> Self {
        Self::new(
            label,
            Write::NodeFile {
                node: node.clone(),
                path,
                content,
            },
        )
        .effect(effect)
    }

    /// Scripts on the task's target, each of which depends on what the last one printed. It is an [action](Step::action).
    pub fn scripts(
        label: impl Into<String>,
        work: impl AsyncFnOnce(TargetShell<'_>) -> Result<Json> + 'static,
    ) -> Self {
        let work: Scripts = Box::new(move |shell| Box::pin(work(shell)));
        Self::new(label, Write::Scripts(Some(work))).action()
    }

    /// Something else that the write does. What the model knows to follow from an effect need not be added.
    pub fn effect(mut self, effect: Effect) -> Self {
        // The guard against a lockout judges one write at a time, and two may together close a port.
        if changes_node_firewall(&effect) && !self.exclusive.iter().any(|key| key == NODE_FIREWALL)
        {
            self.exclusive.push(NODE_FIREWALL.to_owned());
        }
        self.effects.push(effect);
        self
    }

    /// The step writes to this guest, as it was observed. The executor first waits for the guest's lock to go, sends
    /// one such step at a time, and looks for the guest again if it has moved.
    pub fn on_guest(mut self, guest: &Guest) -> Self {
        self.needs_unlocked = Some(Box::new(guest.clone()));
        self.on_guest_despite_lock(guest.vmid)
    }

    /// As [`Step::on_guest`], for a write that PVE takes whatever lock the guest has, or that makes the guest.
    pub fn on_guest_despite_lock(mut self, vmid: Vmid) -> Self {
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

    /// Makes more fields for the task's result from what the script printed, if it fails.
    pub fn describe_failure(mut self, describe: impl Fn(&Output) -> Map + 'static) -> Self {
        self.describe_failure = Some(Box::new(describe));
        self
    }

    /// The script's output, or the error that its exit status stands for.
    pub(crate) fn accept(&self, output: Output) -> Result<Output> {
        if self.any_status || output.success() {
            return Ok(output);
        }
        let fields = match &self.describe_failure {
            Some(describe) => describe(&output),
            None => Map::new(),
        };
        succeeded(&self.label, output).map_err(|error| error.with_all(fields))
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

    /// The step only prepares for destroying this guest, so it is refused wherever that would be.
    pub fn precedes_destroy(mut self, guest: &Guest) -> Self {
        self.precedes_destroy = Some(Box::new(guest.clone()));
        self
    }

    /// The step gives a guest an address from a range, which no other run may do meanwhile.
    pub fn takes_address(mut self) -> Self {
        self.takes_address = true;
        self
    }

    /// The step only tidies up after another, and is no change in itself.
    pub fn bookkeeping(mut self) -> Self {
        self.bookkeeping = true;
        if self.purpose == Purpose::Change {
            self.purpose = Purpose::Bookkeeping;
        }
        self
    }

    /// The step undoes or clears away the task's own unfinished work, which no plan can show: a failed attempt, what a
    /// killed run has left, or a guest that was only a means. A saved plan that holds any write of the host allows it,
    /// and it never counts as a destroy.
    pub fn recovery(mut self) -> Self {
        self.purpose = Purpose::Recovery;
        self
    }
}
