//! Asking the QEMU guest agent.

use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Request, Version, Vmid, flag, number, text};

use crate::Backoff;
use crate::{Error, Json, Result};
use crate::{Guest, Pve};

fn is_enabled(setting: Option<&str>) -> bool {
    let agent = setting.and_then(|text| Props::parse("agent", text).ok());
    agent.is_some_and(|agent| agent.get("enabled").is_some_and(|on| flag(&on.into())))
}

impl Guest {
    /// Whether the settings that are in effect give the VM a channel to a guest agent.
    pub fn has_agent(&self) -> bool {
        is_enabled(
            self.pending
                .get("agent")
                .map_or(self.get("agent"), Option::as_deref),
        )
    }

    pub fn has_agent_after_restart(&self) -> bool {
        is_enabled(self.get("agent"))
    }
}

impl Pve<'_> {
    /// The privileges, any one of which allows what PVE 9 has `privilege` for. Until then `VM.Monitor` covered
    /// the whole agent (qemu-server: API2/Qemu/Agent.pm).
    pub async fn agent_privileges(&self, privilege: &str) -> Result<Vec<String>> {
        if self.version().await? < Version::new(9, 0) {
            return Ok(vec!["VM.Monitor".to_owned()]);
        }
        Ok(vec![
            privilege.to_owned(),
            "VM.GuestAgent.Unrestricted".to_owned(),
        ])
    }

    /// A text file in the guest, or `None` if there is no such file. To PVE this is a read, so a plan may do it.
    pub async fn agent_file(&self, guest: &Guest, path: &str) -> Result<Option<String>> {
        self.answerable(guest)?;
        match self
            .query(&guest.path("/agent/file-read"), &[("file", path)])
            .await
        {
            Ok(reply) if reply.get("truncated").is_some_and(flag) => Err(Error::failed(format!(
                "{path} in {guest} is too large for the guest agent to read"
            ))),
            Ok(reply) => Ok(Some(
                reply.get("content").and_then(text).unwrap_or_default(),
            )),
            Err(error) if error.pve_said("No such file or directory") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The answer to one of the agent's queries, such as `network-get-interfaces`. `None` while the agent, or the
    /// VM, is not running.
    pub async fn agent(&self, guest: &Guest, query: &str) -> Result<Option<Json>> {
        self.answerable(guest)?;
        match self
            .query(&guest.path(&format!("/agent/{query}")), &[])
            .await
        {
            Ok(mut reply) => Ok(Some(
                reply.get_mut("result").map(Json::take).unwrap_or_default(),
            )),
            Err(error) if error.pve_said("is not running") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs a brief command that changes nothing in the guest, and returns its exit status and output. `None` while
    /// the agent is not running.
    pub async fn agent_read(
        &self,
        guest: &Guest,
        command: &[&str],
    ) -> Result<Option<(u64, String)>> {
        self.answerable(guest)?;
        if self.task.is_forecast {
            return Err(Error::undetermined(format!(
                "a forecast runs no command in {guest}"
            )));
        }
        let mut start = Request::post(guest.path("/agent/exec"));
        for word in command {
            start = start.param("command", word);
        }
        let started = match self.send_read(&start).await {
            Err(error) if error.pve_said("is not running") => return Ok(None),
            started => started?,
        };
        let pid = started.get("pid").and_then(text).unwrap_or_default();
        let mut backoff = Backoff::default();
        while backoff.elapsed() < self.session.limits.retry {
            let status = match self.agent_exec_status(&guest.node, guest.vmid, &pid).await {
                // The agent forgets a finished command once it has been asked, and that reply may have been lost.
                Err(error) if error.pve().is_some() && !error.is_forbidden() => return Ok(None),
                status => status?,
            };
            if status.get("exited").is_some_and(flag) {
                let output = status.get("out-data").and_then(text).unwrap_or_default();
                return Ok(Some((
                    status.get("exitcode").and_then(number).unwrap_or(255),
                    output,
                )));
            }
            self.caller.pause(backoff.next_delay()).await?;
        }
        Ok(None)
    }

    /// How far the agent has got with the command `pid`.
    pub async fn agent_exec_status(&self, node: &NodeName, vmid: Vmid, pid: &str) -> Result<Json> {
        let path = format!("/nodes/{node}/qemu/{vmid}/agent/exec-status");
        self.query(&path, &[("pid", pid)]).await
    }

    /// Whether PVE says of a running VM that its agent does not answer.
    pub async fn agent_is_silent(&self, vm: &Guest) -> bool {
        let answer = self.query(&vm.path("/agent/info"), &[]).await;
        answer.is_err_and(|error| error.pve_said("guest agent is not running"))
    }

    /// Whether this run has started or restarted the guest, or a plan would have.
    pub fn has_started(&self, guest: &Guest) -> bool {
        self.cluster().started.borrow().contains(&guest.vmid)
    }

    /// Undetermined for a guest that only a forecast has started, stopped or moved.
    pub fn answerable(&self, guest: &Guest) -> Result<()> {
        let moved = guest
            .origin
            .as_ref()
            .is_some_and(|(node, _)| *node != guest.node);
        if moved || self.has_foreseen_power(guest) {
            return Err(Error::undetermined(format!(
                "{guest} can be asked only once it really runs there"
            )));
        }
        Ok(())
    }
}
