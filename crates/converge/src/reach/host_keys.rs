//! SSH to a guest whose host key `known_hosts` lacks or contradicts.
//!
//! A guest gets new host keys at its first boot and whenever cloud-init runs again, and old ones back with a
//! rollback or a restore. When `ssh` refuses a key, the guest's keys are read through PVE, and `ssh` tries again
//! with only those. Nothing is stored, so a later run asks again.

use pvbook_pve::{Connection, Vmid};
use pvbook_remote::{HostKey, Output, Script, Target};

use crate::{Error, Found, Guest, GuestKind, Json, Observer, Progress, Pve, Result, Selector};
use pvbook_cluster::Backoff;

/// A field of the failure of a login that waiting will not mend.
const UNVERIFIABLE: &str = "host_key_unverifiable";
const BY_HAND: &str =
    "compare the key with the one on the guest's console, and put it in known_hosts";

/// Whether `ssh` refused a guest's host key, and PVE has no way to tell the right one.
pub fn is_unverifiable_host_key(error: &Error) -> bool {
    error.values().contains_key(UNVERIFIABLE)
}

/// What PVE can say of the host keys of the task's target.
enum Answer {
    Keys(Box<Guest>, Vec<HostKey>),
    /// No cluster is configured, or it has no such guest.
    NoGuest,
}

impl Observer {
    /// Runs a script on a target that is reached directly.
    pub(super) async fn run_checking_host_key(
        &self,
        target: &Target,
        script: &Script,
    ) -> Result<Output> {
        let pool = &self.run_state.pool;
        let tried = pool.with_learnt_host_keys(target);
        let mut result = pool.run(target, script).await;
        if tried != *target
            && result
                .as_ref()
                .is_err_and(|error| error.is_host_key_refusal())
        {
            // The key has changed again, so `known_hosts` has the first word again: it may have the new key, or mark
            // it as revoked. Another task may have learnt the new key meanwhile.
            if pool.with_learnt_host_keys(target) == tried {
                pool.learn_host_keys(target, Vec::new());
            }
            result = pool.run(target, script).await;
        }
        let refusal = match result {
            Err(refusal) if refusal.is_host_key_refusal() => refusal,
            other => return Ok(other?),
        };
        // The script was not sent, so it is safe to try again. Boxed, so that every task's future stays small.
        let answer = Box::pin(self.ask_for_host_keys(target)).await;
        if let Ok(Answer::Keys(guest, keys)) = answer {
            pool.learn_host_keys(target, keys);
            return match pool.run(target, script).await {
                Err(error) if error.is_host_key_refusal() => Err(Error::unreachable(format!(
                    "cannot reach {}: Host key verification failed. The machine at {} has none of the host keys of {guest}",
                    target.name(),
                    target.address().unwrap_or_default()
                ))
                .help("check that `ansible_host` is this guest's address, that no other machine has it, and that any jump host is in known_hosts")),
                other => Ok(other?),
            };
        }
        match answer {
            Err(error) if error.kind() == crate::ErrorKind::Interrupted => Err(error),
            Err(error) => Err(error
                .context(format_args!(
                    "cannot reach {}: Host key verification failed, and PVE cannot confirm the key",
                    target.name()
                ))
                .of_kind(crate::ErrorKind::Unreachable)),
            Ok(_) => Err(refusal.into()),
        }
    }

    async fn ask_for_host_keys(&self, target: &Target) -> Result<Answer> {
        // With `proxmox_pct_remote` the key is a node's, for which no guest speaks.
        if !target.is_ssh() {
            return Ok(Answer::NoGuest);
        }
        let Some(pve) = self.cluster_of_target()? else {
            return Ok(Answer::NoGuest);
        };
        let Some(guest) = self.guest_of_target(&pve).await? else {
            return Ok(Answer::NoGuest);
        };
        let files = match guest.kind {
            GuestKind::Vm => self.host_key_files_of_vm(&pve, &guest).await?,
            GuestKind::Container => host_key_files_of_container(&pve, &guest).await?,
        };
        let keys: Vec<HostKey> = files.lines().filter_map(HostKey::parse).collect();
        if keys.is_empty() {
            return Err(
                Error::failed(format!("{guest} has no public host key in /etc/ssh")).help(BY_HAND),
            );
        }
        Ok(Answer::Keys(Box::new(guest), keys))
    }

    /// The cluster that the target's own variables name, which under `delegate_to` are not those of the task's host.
    /// It does not become the task's cluster, which would change the permits that its steps take.
    pub(super) fn cluster_of_target(&self) -> Result<Option<Pve<'_>>> {
        let variable = |name: &str| self.target_var(name).ok().flatten();
        let Ok(connection) = Connection::from_lookup(&variable) else {
            return Ok(None);
        };
        self.secret(connection.credentials.secret().expose());
        Ok(Some(Pve::new(self, self.log_in(connection)?)))
    }

    /// A variable of the machine that scripts run on, which may be a delegate.
    pub fn target_var(&self, name: &str) -> Result<Option<Json>> {
        Ok(self
            .task
            .context
            .target_var(name)?
            .filter(|value| !value.is_null()))
    }

    /// The guest that may speak for the task's target. It must have the inventory host's name, and more than that
    /// must tie the two, as a stranger's guest may be named like a machine that is no guest at all.
    pub(super) async fn guest_of_target(&self, pve: &Pve<'_>) -> Result<Option<Guest>> {
        let name = self.target_host();
        let address_source = self.target_var(Observer::ADDRESS_SOURCE)?;
        let vmid = self
            .target_var("pve_vmid")?
            .or_else(|| address_source?.get("vmid").cloned());
        let vmid: Option<Vmid> = serde_json::from_value(vmid.unwrap_or_default())
            .map_err(|error| Error::invalid(format!("bad value for `pve_vmid`: {error}")))?;
        for kind in [GuestKind::Vm, GuestKind::Container] {
            let selector = Selector {
                kind,
                vmid,
                name: Some(name.to_owned()),
                node: None,
            };
            let Found::Guest(guest) = pve.find(&selector).await? else {
                continue;
            };
            if guest.name() != name {
                return Err(Error::failed(format!(
                    "id {} belongs to {guest}, not to `{name}`",
                    guest.vmid
                ))
                .help("the inventory host must have its guest's name"));
            }
            if vmid.is_none() && !guest.is_made_by_pvbook()? {
                return Err(
                    Error::failed(format!("only its name ties {guest} to this host")).help(
                        format!("if it is the same machine, set `pve_vmid: {}`", guest.vmid),
                    ),
                );
            }
            return Ok(Some(*guest));
        }
        Ok(None)
    }

    async fn host_key_files_of_vm(&self, pve: &Pve<'_>, vm: &Guest) -> Result<String> {
        if let Some(obstacle) = host_key_obstacle(pve, vm, vm.has_agent()).await? {
            return Err(obstacle.with(UNVERIFIABLE, true));
        }
        // sshd can be up a moment before the agent is.
        let mut backoff = Backoff::default();
        loop {
            match read_host_key_files(pve, vm).await {
                Err(error) if error.pve_said("guest agent is not running") => {}
                other => return other,
            }
            if backoff.elapsed() >= pve.retry_timeout() / 3 {
                return Err(
                    Error::failed(format!("the guest agent of {vm} does not answer")).help(
                        format!("install and start qemu-guest-agent in it, or {BY_HAND}"),
                    ),
                );
            }
            self.progress(Progress::Waiting {
                what: format!("the guest agent of {vm}"),
                limit: None,
            });
            self.run_state.pause(backoff.next_delay()).await?;
        }
    }
}

/// Why the settings or the login's privileges keep a VM's agent from telling its host keys.
pub(super) async fn host_key_obstacle(
    pve: &Pve<'_>,
    vm: &Guest,
    has_agent: bool,
) -> Result<Option<Error>> {
    if !has_agent {
        return Ok(Some(
            Error::failed(format!("{vm} has no guest agent")).help(format!(
                "install qemu-guest-agent in it and set `agent: true`, or {BY_HAND}"
            )),
        ));
    }
    Ok(pve
        .lacks(
            &vm.acl(),
            &pve.agent_privileges("VM.GuestAgent.FileRead").await?,
        )
        .await)
}

async fn read_host_key_files(pve: &Pve<'_>, vm: &Guest) -> Result<String> {
    let mut lines = Vec::new();
    for path in HostKey::FILES {
        lines.extend(pve.agent_file(vm, path).await?);
    }
    Ok(lines.join("\n"))
}

/// A container has no agent, so its node is asked, whose own key `known_hosts` must have.
async fn host_key_files_of_container(pve: &Pve<'_>, container: &Guest) -> Result<String> {
    let script = Script::new(format!("cat {} 2>/dev/null", HostKey::FILES.join(" ")));
    Ok(pve
        .read_in_container(container, &script)
        .await?
        .stdout_text())
}
