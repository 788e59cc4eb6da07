//! Saying beforehand that a VM will get host keys which pvbook cannot learn.

use super::host_keys::host_key_obstacle;
use crate::{
    Change, Effect, Error, Found, Guest, GuestKind, Impact, Observer, Plan, PowerState, Pve, Result,
};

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
        for effect in change.steps.iter().flat_map(|step| &step.effects) {
            if let Effect::SetPower {
                vmid,
                state: PowerState::Running,
                ..
            } = effect
                && !self.state.is_preflight
                && let Ok(session) = self.session()
            {
                session.cluster.note_started(*vmid);
            }
        }
        warning
    }

    async fn warning_of(&self, change: &Change) -> Option<String> {
        let mut effects = change.steps.iter().flat_map(|step| &step.effects);
        let reruns_cloud_init = change
            .diffs
            .iter()
            .any(|diff| diff.impact == Impact::RerunsCloudInit);
        let replaces_disks = change.steps.iter().any(|step| step.replaces_host_keys);
        if self.state.is_preflight || !(reruns_cloud_init || replaces_disks) {
            return None;
        }
        let pve = self.pve().ok()?;
        let vm = match effects.find_map(Effect::guest_after) {
            Some(vm) => vm.clone(),
            None => match pve.guest(change.report.subject.as_ref()?.vmid).await {
                Ok(Found::Guest(guest)) => *guest,
                _ => return None,
            },
        };
        if vm.kind != GuestKind::Vm {
            return None;
        }
        // A warning that cannot be worked out is no reason to stop the change.
        let obstacle = obstacle_after_next_boot(&pve, &vm).await.ok()??;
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
        let vm = self.guest_of_target(&pve).await.ok()??;
        if vm.kind != GuestKind::Vm || !vm.is_foreseen() {
            return None;
        }
        let obstacle = obstacle_after_next_boot(&pve, &vm).await.ok()??;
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

async fn obstacle_after_next_boot(pve: &Pve<'_>, vm: &Guest) -> Result<Option<Error>> {
    if let Some(obstacle) = host_key_obstacle(pve, vm, vm.has_agent_after_restart()).await? {
        return Ok(Some(obstacle));
    }
    // The silence of an agent means nothing in a VM that this run has only just started.
    if pve.has_started(vm) || pve.answerable(vm).is_err() || !pve.agent_is_silent(vm).await {
        return Ok(None);
    }
    host_key_obstacle(pve, vm, false).await
}
