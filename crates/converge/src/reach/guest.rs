//! Guests with no route to them: a VM through its agent, a container through `pct exec` on its node.

use std::time::Duration;

use pvbook_pve::{Class, NodeName, Request, Vmid, flag, text};
use pvbook_remote::{Guest as Way, Output, Script, Target};
use serde_json::json;

use crate::{Error, ErrorKind, Found, GuestKind, Mode, Observer, Result, Selector};
use pvbook_cluster::Backoff;

impl Observer {
    pub(super) async fn in_guest(
        &self,
        target: &Target,
        way: Way,
        vmid: Option<u32>,
        script: &Script,
    ) -> Result<Output> {
        let kind = if way == Way::Agent {
            GuestKind::Vm
        } else {
            GuestKind::Container
        };
        // To PVE, a command in a guest is a write, even one that only looks; and a plan sends none.
        if way == Way::Agent && self.task.mode == Mode::Plan {
            return Err(Error::undetermined(format!(
                "a plan sends no command to {}'s guest agent; `run --check` can look inside",
                target.name()
            )));
        }
        let (vmid, node) = self.place_of(kind, target.name(), vmid).await?;
        if way == Way::Container {
            let inside = target.in_container(&self.pve()?.node_target(&node).await?, vmid.get());
            return Ok(self.run_state.pool.run(&inside, script).await?);
        }
        match script
            .by_courier(target, &|text, resume| {
                Box::pin(self.outlasting_agent(&node, vmid, target.name(), text, resume))
            })
            .await
        {
            Err(error) if error.values().contains_key(SENT) && script.expects_to_be_cut_off() => {
                Ok(Output::default())
            }
            other => other,
        }
    }

    /// The guest that is the inventory host `name`. It is looked up once for each task.
    async fn place_of(
        &self,
        kind: GuestKind,
        name: &str,
        vmid: Option<u32>,
    ) -> Result<(Vmid, NodeName)> {
        const KEY: &str = "the target's guest";
        if let Some(place) = self
            .pinned(KEY)
            .and_then(|place| serde_json::from_value(place).ok())
        {
            return Ok(place);
        }
        let vmid = serde_json::from_value(json!(vmid));
        let vmid =
            vmid.map_err(|error| Error::invalid(format!("bad value for `pve_vmid`: {error}")))?;
        let selector = Selector {
            kind,
            vmid,
            name: Some(name.to_owned()),
            node: None,
        };
        let Found::Guest(guest) = self.pve()?.find(&selector).await? else {
            return Err(Error::unreachable(format!("there is no {selector}")));
        };
        if guest.kind != kind || guest.name() != name {
            return Err(Error::unreachable(format!(
                "{guest} is not {selector}, so nothing was run in it"
            ))
            .help("the inventory host must have the guest's name"));
        }
        self.pin(KEY, || Ok(json!([guest.vmid, guest.node])))?;
        Ok((guest.vmid, guest.node))
    }

    /// An agent that restarts forgets its commands. This waits for it to come back, and asks for the result again.
    async fn outlasting_agent(
        &self,
        node: &NodeName,
        vmid: Vmid,
        host: &str,
        text: String,
        resume: Option<String>,
    ) -> Result<String> {
        let lost = match self.through_agent(node, vmid, host, text).await {
            Err(error) if error.values().contains_key(SENT) => error,
            answer => return answer,
        };
        let Some(resume) = resume else {
            return Err(lost);
        };
        let (mut backoff, mut losses) = (Backoff::default(), 1);
        while backoff.elapsed() < self.session()?.limits.retry && losses < MOST_LOSSES {
            tokio::time::sleep(backoff.next_delay()).await;
            match self.through_agent(node, vmid, host, resume.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) if error.kind() == ErrorKind::Unreachable => {}
                Err(_) => (backoff, losses) = (Backoff::default(), losses + 1),
            }
        }
        Err(lost)
    }

    async fn through_agent(
        &self,
        node: &NodeName,
        vmid: Vmid,
        host: &str,
        script: String,
    ) -> Result<String> {
        let unknown = |cause: &dyn std::fmt::Display| {
            Error::failed(format!(
                "outcome unknown: {host}'s guest agent lost track of a command ({cause})"
            ))
            .help("the command was not repeated; check whether it took effect")
            .with(SENT, true)
        };
        let start = Request::post(format!("/nodes/{node}/qemu/{vmid}/agent/exec"))
            .param("command", "/bin/sh")
            .secret_param("input-data", script);
        let started = match self.session()?.client.send(&start).await {
            Ok(started) => started,
            Err(error) if error.class() == Class::Unknown || error.mentions("got timeout") => {
                return Err(unknown(&error));
            }
            Err(error) => {
                return Err(Error::unreachable(format!(
                    "cannot reach {host} through its guest agent: {error}"
                )));
            }
        };
        let pid = started
            .get("pid")
            .and_then(text)
            .ok_or_else(|| unknown(&"PVE gave no pid"))?;
        let mut pause = Duration::from_millis(10);
        loop {
            // An interrupt lets running work end, so this pause is not the run's.
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
            let status = self.pve()?.agent_exec_status(node, vmid, &pid).await;
            let status = status.map_err(|error| unknown(&error))?;
            if status.get("exited").is_some_and(flag) {
                if status.get("signal").is_some() {
                    return Err(unknown(&"its shell was killed"));
                }
                return Ok(status.get("out-data").and_then(text).unwrap_or_default());
            }
        }
    }
}

/// A field of the failure of a command that may have run.
const SENT: &str = "outcome_unknown";
/// How often the agent may lose track of one command before pvbook gives up on its result.
const MOST_LOSSES: u32 = 8;
