//! What keeps PVE from taking a write to a guest: its lock, or a task that is working on it.

use crate::{Error, Guest, Pve, Result, Wait};

/// Whether a PVE task of this type changes its guest. A console only watches it.
pub fn is_work(task_type: &str) -> bool {
    !matches!(task_type, "vncproxy" | "termproxy" | "spiceproxy")
}

impl Pve<'_> {
    /// The wait for the guest's lock, or for a task that an unanswered request began, if there is either.
    pub async fn blocking_lock(&self, guest: &Guest) -> Result<Option<Wait>> {
        let Guest { vmid, node, .. } = guest;
        let Some(lock) = guest.lock() else {
            if self.task.history.borrow().uncertain.is_empty() {
                return Ok(None);
            }
            return self.wait_for_running_task(guest).await;
        };
        if lock == "suspended" {
            let error = Error::failed(format!(
                "{guest} is hibernated, and PVE changes nothing on it then"
            ));
            return Err(error.help("resume it first, with `vm_power: { state: started }`"));
        }
        let mut help = format!(
            "if no task holds it, run `{} unlock {vmid}` on {node}; `pve_lock_timeout` sets how long to wait",
            guest.kind.tool()
        );
        if lock == "migrate" {
            help += &format!(
                ". A migration that died leaves copies of local disks: `pvesm list STORAGE --vmid {vmid}` on \
                 its other node shows them"
            );
        }
        let wait = Wait::new(format!("the `{lock}` lock on {guest} to go")).help(help);
        let is_held = if lock == "backup" {
            // A backup of several guests is one task, with no id.
            let tasks = self.running_tasks(node, None).await?;
            tasks.iter().any(|task_type| task_type == "vzdump")
        } else {
            let tasks = self.running_tasks(node, Some(*vmid)).await?;
            tasks.iter().any(|task_type| is_work(task_type))
        };
        Ok(Some(if is_held { wait.on_task() } else { wait }))
    }

    /// The wait for a task that is running on `guest`, if there is one.
    pub async fn wait_for_running_task(&self, guest: &Guest) -> Result<Option<Wait>> {
        if guest.is_foreseen() {
            return Ok(None);
        }
        for task_type in self.running_tasks(&guest.node, Some(guest.vmid)).await? {
            if is_work(&task_type) {
                let wait = Wait::new(format!("the {task_type} task on {guest} to end"));
                return Ok(Some(wait.on_task()));
            }
        }
        Ok(None)
    }
}
