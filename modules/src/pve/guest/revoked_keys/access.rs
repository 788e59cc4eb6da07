//! The two ways to a VM's files as root: its guest agent, and SSH to the task's host.

use pvbook_converge::{Effect, Error, Guest, Observer, Pve, Result, Step};
use pvbook_pve::Request;
use pvbook_remote::{Script, quote};

use crate::pve::guest::addresses;

/// Cloud images give their user sudo without a password, so a play needs no `become` for this.
const AS_ROOT: &str = r#"as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }"#;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Agent,
    Ssh,
}

pub(super) struct Access<'a> {
    pub observer: &'a Observer,
    pub pve: &'a Pve<'a>,
    pub guest: &'a Guest,
    pub way: Way,
}

impl Access<'_> {
    /// Fails if this way does not lead into the guest.
    pub async fn check(&self) -> Result<()> {
        let Self {
            observer, guest, ..
        } = self;
        if self.way == Way::Agent {
            if !guest.has_agent() {
                return Err(Error::failed("it has none"));
            }
            return Ok(());
        }
        if observer.target_host() != guest.name() || !observer.target()?.is_ssh() {
            return Err(Error::failed(format!(
                "the task's host is not {} over SSH",
                guest.name()
            )));
        }
        // `ansible_host` may lead anywhere, even to the node, and another machine must not lose its keys.
        let script = Script::new("cat /sys/class/net/*/address 2>/dev/null");
        let present = observer.read(&script).await?.stdout_text().to_lowercase();
        if addresses::macs(guest)
            .iter()
            .any(|mac| present.contains(&mac.to_lowercase()))
        {
            return Ok(());
        }
        Err(Error::failed(
            "the machine that answers has none of the VM's MAC addresses",
        ))
    }

    /// A file's text, which is empty if there is no such file.
    pub async fn read(&self, path: &str) -> Result<String> {
        if self.way == Way::Agent {
            return Ok(self
                .pve
                .agent_file(self.guest, path)
                .await?
                .unwrap_or_default());
        }
        let text = format!(
            "{AS_ROOT}\nas_root sh -c '[ ! -e \"$1\" ] || cat \"$1\"' sh {}",
            quote(path)
        );
        let content = self
            .observer
            .read_ok(&format!("read {path}"), &Script::new(text))
            .await?;
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    /// The step that runs a command. Through the agent, the step ends once the command has begun.
    pub async fn command(&self, label: String, words: &[String]) -> Result<Step> {
        // The command changes nothing that PVE keeps. The effect has a plan go on to the change of the marker.
        let effect = Effect::update_guest(self.guest.clone());
        if self.way == Way::Ssh {
            let line = words
                .iter()
                .map(|word| quote(word))
                .collect::<Vec<_>>()
                .join(" ");
            let script = Script::new(format!("{AS_ROOT}\nas_root {line}"));
            return Ok(Step::script(label, script).effect(effect));
        }
        let privileges = self
            .pve
            .agent_privileges("VM.GuestAgent.Unrestricted")
            .await?;
        let privilege = privileges.first().map_or("", String::as_str);
        if !self.pve.may(&self.guest.acl(), privilege).await? {
            return Err(Error::failed(format!(
                "{} lacks the privilege {privilege}",
                self.pve.identity()
            )));
        }
        let mut request = Request::post(self.guest.path("/agent/exec"));
        for word in words {
            request = request.param("command", word);
        }
        Ok(Step::api(label, request, effect))
    }
}
