//! A module's read-only view of the world.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pvbook_cluster::{Caller, Session, TaskState, Turn};
use tokio::time::Instant;

use crate::executor::RunState;
use crate::lease::Writer;
use crate::{Done, Error, Json, Map, Mode, Progress, Report, Result, Task};

/// Everything that `observe` may do. Scripts are in `reach`, and the cluster is behind [`Observer::pve`].
pub struct Observer {
    pub(crate) run_state: Rc<RunState>,
    pub(crate) task: Task,
    pub(crate) state: TaskState,
    /// The call's place among the hosts that may ask for an automatic id.
    pub(crate) id_turn: Turn,
    pub(crate) has_changed: Cell<bool>,
    began: Instant,
    /// Seconds that a PVE task gets even if `pve_task_timeout` is less.
    pub(crate) least_task_seconds: Cell<u32>,
    pub(crate) session: RefCell<Option<Rc<Session>>>,
    /// Set once the task has been allowed to write to its fleet.
    pub(crate) fleet_writer: RefCell<Option<Writer>>,
    /// Set for the round in which the task takes an address from a range.
    pub(crate) address_writer: RefCell<Option<Writer>>,
    /// The result of each [stage](crate::Stages) that has converged, by its name.
    pub(crate) finished_stages: RefCell<Vec<(String, Report)>>,
    notes: RefCell<HashMap<String, Json>>,
}

impl Observer {
    pub(crate) fn new(run_state: Rc<RunState>, task: Task, is_preflight: bool) -> Self {
        let mut state = TaskState::new(
            task.id,
            task.mode != Mode::Apply,
            is_preflight,
            run_state.node_queue.join(task.id),
            run_state.address_queue.join(task.id),
        );
        state.batch = task.batch;
        state.is_plan = task.mode == Mode::Plan && !is_preflight;
        Self {
            id_turn: run_state.id_queue.join(task.id),
            has_changed: Cell::new(false),
            run_state,
            state,
            task,
            began: Instant::now(),
            least_task_seconds: Cell::new(0),
            session: RefCell::default(),
            fleet_writer: RefCell::default(),
            address_writer: RefCell::default(),
            finished_stages: RefCell::default(),
            notes: RefCell::default(),
        }
    }

    /// Lets the task's later hosts choose their nodes, ids and addresses.
    pub(crate) fn end_turns(&self) {
        self.state.node_turn.end();
        self.state.address_turn.end();
        self.id_turn.end();
    }

    /// Whether an earlier round has changed something. A change that was planned may have been left to another host.
    pub fn has_changed(&self) -> bool {
        self.has_changed.get()
    }

    pub(crate) fn forecasting(&self) -> bool {
        self.state.is_forecast
    }

    pub(crate) fn progress(&self, progress: Progress) {
        if !self.state.is_preflight {
            self.task.context.progress(progress);
        }
    }

    /// The inventory name of the task's host; `None` for the implicit localhost.
    pub fn host(&self) -> Option<&str> {
        self.task.host.as_deref()
    }

    /// The inventory name of the machine that scripts run on.
    pub fn target_host(&self) -> &str {
        &self.task.target_host
    }

    /// How long the task has been running.
    pub fn elapsed(&self) -> std::time::Duration {
        self.began.elapsed()
    }

    /// Whether this is check mode. It is for handing work to another program, for a read that only a prediction
    /// needs, and for doing without what only a real write gives. Holding writes back is the executor's job.
    pub fn check_mode(&self) -> bool {
        self.forecasting()
    }

    /// Whether diffs will be shown, so that old file contents are worth fetching.
    pub fn wants_diff(&self) -> bool {
        self.task.diff && !self.state.is_preflight
    }

    /// Whether a playbook can read the result, so that its costly fields are worth making.
    pub fn is_registered(&self) -> bool {
        self.task.registered && !self.state.is_preflight
    }

    /// A variable of the task's host.
    pub fn var(&self, name: &str) -> Result<Option<Json>> {
        Ok(self
            .task
            .context
            .var(name)?
            .filter(|value| !value.is_null()))
    }

    /// Whether a variable of the task's host is true. One that is not set is false.
    pub fn is_set(&self, variable: &str) -> Result<bool> {
        let Some(value) = self.var(variable)? else {
            return Ok(false);
        };
        pvbook_pve::text(&value)
            .and_then(|text| pvbook_pve::boolean(&text))
            .ok_or_else(|| Error::invalid(format!("`{variable}` takes true or false, not {value}")))
    }

    /// Whether the task has this guest's id from the live inventory, rather than from something that the user wrote.
    pub fn is_live_vmid(&self, vmid: pvbook_pve::Vmid) -> bool {
        self.task.context.is_live_vmid(vmid)
    }

    /// Whether this is the silent check ahead of a play, whose changes nobody sees.
    pub fn is_preflight(&self) -> bool {
        self.state.is_preflight
    }

    /// Something that the task needs is not there. A plan allows that an earlier task may supply it. Check mode
    /// fails, as Ansible's does.
    pub fn missing(&self, error: Error) -> Error {
        if self.state.is_plan || self.state.is_preflight {
            Error::undetermined(error.to_string())
        } else {
            error
        }
    }

    /// Finds a file on the control machine by Ansible's search path; `folder` is `files` or `templates`.
    pub fn find_file(&self, folder: &str, name: &str) -> Result<PathBuf> {
        self.task.context.find_file(folder, name)
    }

    /// The plain contents of a Vault-encrypted file on the control machine, or `None` if it is not one.
    pub fn decrypted(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.task.context.decrypted(path)
    }

    /// A whole file on the control machine, decrypted if need be.
    pub fn file_contents(&self, path: &Path) -> Result<Vec<u8>> {
        match self.decrypted(path)? {
            Some(plain) => Ok(plain),
            None => std::fs::read(path)
                .map_err(|error| Error::failed(format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn render_template(&self, path: &Path, options: &Map) -> Result<String> {
        self.task.context.render_template(path, options)
    }

    /// Whether `text` holds something that the task's arguments or templates made from a Vault value.
    pub fn holds_vault_value(&self, text: &str) -> bool {
        self.task.context.holds_vault_value(text)
    }

    pub fn parse_yaml(&self, text: &str) -> Result<Json> {
        self.task.context.parse_yaml(text)
    }

    /// Keeps a value out of all output from now on.
    pub fn secret(&self, value: &str) {
        self.task.context.secret(value);
    }

    /// Call this before any way out that does not go through the `Observer`: on the simulator it is undetermined.
    pub fn real_world(&self, what: &str) -> Result<()> {
        Caller::real_world(self, what)
    }

    /// What the step with this label returned, if an earlier round of this task applied it.
    pub fn done(&self, label: &str) -> Option<Done> {
        self.state.history.borrow().done.get(label).cloned()
    }

    /// Whether the step with this label was sent and its outcome never learnt.
    pub fn uncertain(&self, label: &str) -> bool {
        self.state.history.borrow().uncertain.contains_key(label)
    }

    /// Whether any step of this task was sent and its outcome never learnt.
    pub fn anything_uncertain(&self) -> bool {
        !self.state.history.borrow().uncertain.is_empty()
    }

    /// The first value that this task noted under `key`. It pins what must not drift between rounds, such as
    /// a rendered template or the size that a relative growth started from.
    pub fn pin(&self, key: &str, value: impl FnOnce() -> Result<Json>) -> Result<Json> {
        if let Some(pinned) = self.pinned(key) {
            return Ok(pinned);
        }
        let value = value()?;
        self.notes
            .borrow_mut()
            .insert(key.to_owned(), value.clone());
        Ok(value)
    }

    /// Forgets what the earlier rounds have concluded.
    pub(crate) fn start_over(&self) {
        self.notes.borrow_mut().clear();
        self.finished_stages.borrow_mut().clear();
    }

    pub fn pinned(&self, key: &str) -> Option<Json> {
        self.notes.borrow().get(key).cloned()
    }
}
