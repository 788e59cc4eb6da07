//! Saying beforehand that a VM will get host keys which pvbook cannot learn.

use pvbook_pve::Vmid;

use crate::step::Prediction;
use crate::{Change, Error, Found, Guest, GuestKind, Impact, Observer, Plan, Pve, Result};

impl Plan {
    /// Marks the shutdown that comes before a step which [replaces host keys](crate::Step::replaces_host_keys). It is
    /// the last chance to see whether the guest's agent answers.
    pub fn before_new_host_keys(mut self) -> Self {
        if let Self::Change(change) = &mut self {
            for step in &mut change.steps {
                step.replaces_host_keys = true;
            }
        }
        self
    }
}

impl Observer {
    /// The warning for a change that gives a VM other host keys, if its agent cannot tell them.
    pub(crate) async fn host_key_warning(&self, change: &Change) -> Option<String> {
        let warning = self.warning_of(change).await;
        for prediction in change.steps.iter().flat_map(|step| &step.predictions) {
            if let Prediction::Running(vmid, true) = prediction
                && !self.is_preflight
            {
                self.run_state.started.borrow_mut().insert(*vmid);
            }
        }
        warning
    }

    async fn warning_of(&self, change: &Change) -> Option<String> {
        let mut predictions = change.steps.iter().flat_map(|step| &step.predictions);
        let reruns_cloud_init = change
            .diffs
            .iter()
            .any(|diff| diff.impact == Impact::RerunsCloudInit);
        let replaces_disks = change.steps.iter().any(|step| step.replaces_host_keys);
        if self.is_preflight || !(reruns_cloud_init || replaces_disks) {
            return None;
        }
        let pve = self.pve().ok()?;
        let predicted = predictions.find_map(|prediction| match prediction {
            Prediction::Guest(guest) => Some(guest.clone()),
            _ => None,
        });
        let vm = match predicted {
            Some(vm) => vm,
            None => pve.existing(change.report.subject.as_ref()?.vmid).await?,
        };
        if vm.kind != GuestKind::Vm {
            return None;
        }
        // A warning that cannot be worked out is no reason to stop the change.
        let obstacle = pve.obstacle_after_next_boot(&vm).await.ok()??;
        let when = if reruns_cloud_init {
            "will change at its next boot"
        } else {
            "may change"
        };
        Some(format!(
            "the SSH host key of {vm} {when}, and {}",
            locked_out(&obstacle)
        ))
    }

    /// The same for the task's target, when only a forecast has made it.
    pub(super) async fn first_host_key_warning(&self) -> Option<String> {
        let pve = self.cluster_of_target().ok()??;
        let vm = pve.guest_of_target().await.ok()??;
        if vm.kind != GuestKind::Vm || !vm.is_foreseen() {
            return None;
        }
        let obstacle = pve.obstacle_after_next_boot(&vm).await.ok()??;
        Some(format!(
            "It will have a new SSH host key, and {}",
            locked_out(&obstacle)
        ))
    }
}

fn locked_out(obstacle: &Error) -> String {
    let fix = obstacle.fix().unwrap_or_default();
    format!(
        "SSH tasks will then be refused, as pvbook cannot learn the key: {}; {fix}",
        obstacle.message()
    )
}

impl Pve<'_> {
    async fn existing(&self, vmid: Vmid) -> Option<Box<Guest>> {
        match self.guest(vmid).await {
            Ok(Found::Guest(guest)) => Some(guest),
            _ => None,
        }
    }

    async fn obstacle_after_next_boot(&self, vm: &Guest) -> Result<Option<Error>> {
        if let Some(obstacle) = self
            .host_key_obstacle(vm, vm.has_agent_after_restart())
            .await?
        {
            return Ok(Some(obstacle));
        }
        // The silence of an agent means nothing in a VM that this run has only just started.
        if self.observer.run_state.started.borrow().contains(&vm.vmid)
            || self.answerable(vm).is_err()
        {
            return Ok(None);
        }
        match self.query(&vm.path("/agent/info"), &[]).await {
            Err(error) if error.pve_said("guest agent is not running") => {
                self.host_key_obstacle(vm, false).await
            }
            _ => Ok(None),
        }
    }
}
