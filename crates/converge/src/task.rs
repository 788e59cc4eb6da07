//! What the engine tells the executor about the task at hand.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use pvbook_pve::Vmid;
use pvbook_remote::Target;

use crate::{Json, Map, Progress, Result, TaskOrigin};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// `run --check`: nothing is written, and what cannot be foreseen is skipped, as in Ansible.
    Check,
    /// `pvbook plan`: nothing is written, and what cannot be foreseen is undetermined.
    Plan,
}

/// One module call for one host.
#[derive(Clone)]
pub struct Task {
    /// The same for every host that runs this task of the playbook, and for no other task.
    pub id: u64,
    /// The number of the host's `serial` batch.
    pub batch: usize,
    /// The inventory name, which is the default name of the guest. `None` for the implicit localhost.
    pub host: Option<String>,
    /// The inventory name of the machine that scripts run on, after delegation.
    pub target_host: String,
    pub mode: Mode,
    /// Diffs will be shown, so file contents are worth fetching.
    pub diff: bool,
    /// The result goes into a variable, so fields that no report shows are worth making.
    pub registered: bool,
    /// Of two tasks that wait for a permit, the higher goes first.
    pub priority: u64,
    pub context: Rc<dyn TaskContext>,
}

/// The engine's side of a task. Everything is evaluated only when asked for.
pub trait TaskContext {
    /// A variable of the task's own host (not the delegate's), templated.
    fn var(&self, name: &str) -> Result<Option<Json>>;

    /// The values that the inventory gives a variable, over all its hosts, where they can be evaluated.
    fn var_of_every_host(&self, name: &str) -> Vec<Json>;

    /// Whether the task has this guest's id from the live inventory, rather than from something that the user wrote.
    fn is_live_vmid(&self, vmid: Vmid) -> bool;

    /// Whether an inventory source lists this host, so that its absence from a later run means that it was removed.
    fn is_lasting_host(&self, name: &str) -> bool;

    /// Whether the task, as it is written, means one guest for each host: it has no loop, no `run_once` and no fixed name.
    fn has_a_guest_per_host(&self) -> bool;

    /// How to reach the machine that the task runs on, after delegation, with become and environment.
    fn target(&self) -> Result<Target>;

    /// A variable of that machine, templated.
    fn target_var(&self, name: &str) -> Result<Option<Json>>;

    /// How to reach the inventory host named `node` by its own `ansible_*` variables, if there is one.
    fn node_target(&self, node: &str) -> Result<Option<Target>>;

    /// Finds a file or directory on the control machine by Ansible's search path; `folder` is `files` or
    /// `templates`. The error lists the places tried.
    fn find_file(&self, folder: &str, name: &str) -> Result<PathBuf>;

    /// The plain contents of a Vault-encrypted file, or `None` if it is not one.
    fn decrypted(&self, path: &Path) -> Result<Option<Vec<u8>>>;

    /// Renders a template file. `options` are the `template` module's (`trim_blocks` and so on).
    fn render_template(&self, path: &Path, options: &Map) -> Result<String>;

    /// Whether `text` holds something that the task's arguments or templates made from a Vault value.
    fn holds_vault_value(&self, text: &str) -> bool;

    /// Reads YAML 1.1 text; the error has the line and the cause.
    fn parse_yaml(&self, text: &str) -> Result<Json>;

    /// Keeps a value out of all output from now on.
    fn secret(&self, value: &str);

    fn progress(&self, progress: Progress);

    /// Where the task is written. `None` for work that no playbook holds.
    fn origin(&self) -> Option<TaskOrigin> {
        None
    }
}
