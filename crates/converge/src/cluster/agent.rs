//! Asking the QEMU guest agent.

use pvbook_pve::{Request, flag, number, text};

use super::{Guest, Pve};
use crate::executor::Backoff;
use crate::{Error, Json, Result};

impl Pve<'_> {
    /// The answer to one of the agent's queries, such as `network-get-interfaces`. `None` while the agent, or the
    /// VM, is not running.
    pub async fn agent(&self, guest: &Guest, query: &str) -> Result<Option<Json>> {
        self.answerable(guest)?;
        match self.query(&guest.path(&format!("/agent/{query}")), &[]).await {
            Ok(mut reply) => Ok(Some(reply.get_mut("result").map(Json::take).unwrap_or_default())),
            Err(error) if error.pve_said("is not running") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs a brief command that changes nothing in the guest, and returns its exit status and output. `None` while
    /// the agent is not running.
    pub async fn agent_read(&self, guest: &Guest, command: &[&str]) -> Result<Option<(u64, String)>> {
        self.answerable(guest)?;
        if self.look.forecasting() {
            return Err(Error::undetermined(format!("a forecast runs no command in {guest}")));
        }
        let start = Request::post(guest.path("/agent/exec"));
        let started =
            match self.ask(&command.iter().fold(start, |request, word| request.param("command", word))).await
            {
                Err(error) if error.pve_said("is not running") => return Ok(None),
                started => started?,
            };
        let pid = started.get("pid").and_then(text).unwrap_or_default();
        let mut backoff = Backoff::default();
        while backoff.elapsed() < self.session.limits.retry {
            let status = match self.query(&guest.path("/agent/exec-status"), &[("pid", &pid)]).await {
                // The agent forgets a finished command once it has been asked, and that reply may have been lost.
                Err(error) if error.pve().is_some() && !error.is_forbidden() => return Ok(None),
                status => status?,
            };
            if status.get("exited").is_some_and(flag) {
                let output = status.get("out-data").and_then(text).unwrap_or_default();
                return Ok(Some((status.get("exitcode").and_then(number).unwrap_or(255), output)));
            }
            self.look.world.pause(backoff.next_delay()).await?;
        }
        Ok(None)
    }

    /// Undetermined for a guest that only a forecast has started, stopped or moved.
    pub fn answerable(&self, guest: &Guest) -> Result<()> {
        let moved = guest.origin.as_ref().is_some_and(|(node, _)| *node != guest.node);
        match moved || self.foreseen_power(guest).is_some() {
            true => Err(Error::undetermined(format!("{guest} can be asked only once it really runs there"))),
            false => Ok(()),
        }
    }
}
