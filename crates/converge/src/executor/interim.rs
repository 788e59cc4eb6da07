//! A state that a task sets for its own length, and that must not outlast a failure unnoticed.

use pvbook_pve::Request;

use super::rounds::ModuleCall;
use crate::Step;

#[derive(Clone)]
pub(crate) enum Interim {
    Holds {
        undo: Option<Request>,
        warning: String,
    },
    Ends,
}

impl Step {
    /// After this step the cluster is in a state that a later step is to end. If the task fails or is interrupted
    /// before that, `undo` is sent once. Without one, or unless that is sure to have worked, the task warns.
    pub fn leaves_interim(mut self, undo: Option<Request>, warning: String) -> Self {
        self.interim = Some(Interim::Holds { undo, warning });
        self
    }

    /// The step ends the state of [`Step::leaves_interim`].
    pub fn ends_interim(mut self) -> Self {
        self.interim = Some(Interim::Ends);
        self
    }
}

impl ModuleCall<'_> {
    /// Takes note of a step that was sent. `is_done` is false if its outcome is unknown.
    pub(super) fn note_interim(&mut self, step: &Step, is_done: bool) {
        match &step.interim {
            Some(Interim::Ends) if !is_done => {}
            Some(interim) if !self.observer.forecasting() => self.interim = interim.clone(),
            _ => {}
        }
    }

    /// For a task that has failed.
    pub(super) async fn leave_interim(&mut self) {
        let Interim::Holds { undo, warning } = self.interim.clone() else {
            return;
        };
        let is_undone = match (undo, self.observer.session()) {
            (Some(undo), Ok(session)) => {
                let may_send = || !self.observer.lease_has_lapsed();
                let sent = session.client.send_if(&undo, &may_send, &|_, _| {}).await;
                matches!(sent, Ok(Some(_)))
            }
            _ => false,
        };
        // A late copy of an unanswered request could bring the state back.
        if !is_undone || self.observer.anything_uncertain() {
            self.warnings.push(warning);
        }
    }
}
