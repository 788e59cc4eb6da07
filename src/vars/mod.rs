//! Which value a name has, for one host at one place in a play.
//!
//! Nothing is merged or copied for a task: a [`View`] looks a name up through Ansible's layers, highest first.
//! What tasks write is kept with the place that wrote it, so that a host which has run ahead can still be read
//! as it was. Nothing here runs a task.

mod magic;
mod play;
mod secret;
mod view;
mod written;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

pub use play::{BatchVars, PlayVars};
pub use secret::hide_if_secret;
pub use view::{Locals, Unavailable, View, Viewpoint};
pub use written::{Level, TaskVars, UnknownVars};

use crate::inventory::{HostId, Inventory};
use crate::template::Vars;

/// The variables that outlive a play.
pub struct RunVars {
    pub inventory: RefCell<Inventory>,
    pub simulated: bool,
    /// It is a plan, or runs in check mode.
    pub forecasting: bool,
    /// The magic variables that say how the run was started.
    pub settings: Vars,
    pub playbook_dir: RefCell<Option<PathBuf>>,
    pub extra: Arc<Vars>,
    /// From flags and configuration; below everything else.
    pub fallback: Vars,
    /// By host index; a host past the end has written nothing.
    pub written: RefCell<Vec<TaskVars>>,
}

impl RunVars {
    pub fn name(&self, host: HostId) -> Arc<str> {
        self.inventory.borrow().name(host).clone()
    }

    pub fn write<T>(&self, host: HostId, change: impl FnOnce(&mut TaskVars) -> T) -> T {
        let mut written = self.written.borrow_mut();
        if written.len() <= host.index() {
            written.resize_with(host.index() + 1, TaskVars::default);
        }
        change(&mut written[host.index()])
    }
}
