//! Tasks whose effect a plan or a simulation cannot tell, and the later tasks that this leaves in doubt.

use pvbook_cluster::{Caller, Doubt};

use super::rounds::{End, ModuleCall};
use crate::{Error, ErrorKind, Mode, Result};

impl ModuleCall<'_> {
    /// The end of a PVE task, as it is to be reported in view of what its reads could not know.
    pub(super) fn doubted(&self, end: Result<End>) -> Result<End> {
        let observer = self.observer;
        if let Err(error) = &end
            && observer.is_simulated()
            && status(error) == Some(501)
            && error.pve_said("not implemented")
        {
            let error = error.clone().context("the simulator does not model this");
            return Err(error.of_kind(ErrorKind::Undetermined));
        }
        let Some(doubt) = observer.state.first_doubt() else {
            return end;
        };
        match (end, &doubt) {
            // As in Ansible, `--check` and a rehearsal go on as if a skipped command changed nothing.
            (Ok(end), Doubt::UnknownEffect { .. }) if observer.task.mode != Mode::Plan => Ok(end),
            (Ok(_), _) => Err(Error::undetermined(doubt.to_string())),
            (Err(error), _) if self.has_written || !is_about_state(&error) => Err(error),
            (Err(error), Doubt::UnknownEffect { module, .. }) => Err(error
                .context(format_args!("unless an earlier `{module}` task sees to it"))
                .of_kind(ErrorKind::Undetermined)),
            (Err(_), Doubt::NotModelled { .. }) => Err(Error::undetermined(doubt.to_string())),
        }
    }
}

fn status(error: &Error) -> Option<u16> {
    error.pve().and_then(pvbook_pve::Error::status)
}

/// Whether the failure follows from what the cluster holds, and not from the task's words or the login.
fn is_about_state(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Failed | ErrorKind::Setup)
        && !matches!(status(error), Some(400..=403))
}
