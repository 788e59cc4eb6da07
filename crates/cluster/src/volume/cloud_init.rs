//! What PVE puts into a VM's cloud-init image.

use std::fmt;

use crate::{Effect, Found, Guest, Json, NotModelled, PowerState, Pve, Resource, Result, Scope};

/// The config keys that the image is made from, without their numbers (qemu-server, Cloudinit.pm).
const INPUTS: [&str; 12] = [
    "cicustom",
    "cipassword",
    "citype",
    "ciupgrade",
    "ciuser",
    "ipconfig",
    "name",
    "nameserver",
    "net",
    "ostype",
    "searchdomain",
    "sshkeys",
];

/// The `user` or `network` data that PVE generates for a VM.
pub struct CloudInitDump<'a>(pub &'a Guest, pub &'a str);

/// Whether PVE lists a setting that has changed since it last built the running VM's image. It leaves out a changed
/// `ipconfig`, name, NIC or password (qemu-server, `cloudinit_pending`).
pub struct CloudInitChanges<'a>(pub &'a Guest);

fn inputs(guest: &Guest) -> Vec<(&String, &String)> {
    let mut inputs: Vec<_> = guest.config.iter().collect();
    inputs.retain(|(key, _)| INPUTS.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit())));
    inputs.sort();
    inputs
}

/// Makes the read of `what` undetermined, unless the effect leaves the VM's data as PVE has it now.
async fn check_same_data(
    effect: &Effect,
    earlier: &Pve<'_>,
    what: &dyn fmt::Display,
) -> Result<()> {
    // The node counts too, as a VM without DNS settings gets its node's.
    if let Effect::UpdateGuest(after) = effect
        && let Found::Guest(before) = earlier.guest(after.vmid).await?
        && before.node == after.node
        && inputs(&before) == inputs(after)
    {
        return Ok(());
    }
    Err(earlier.not_modelled(what))
}

impl fmt::Display for CloudInitDump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cloud-init {} data of {}", self.1, self.0)
    }
}

impl Resource for CloudInitDump<'_> {
    type Value = String;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::config(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<String> {
        let path = self.0.path("/cloudinit/dump");
        let reply = pve.query(&path, &[("type", self.1)]).await?;
        Ok(reply.as_str().unwrap_or_default().to_owned())
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<String>> {
        check_same_data(effect, earlier, self).await?;
        Ok(None)
    }

    fn apply(&self, _: &mut String, _: &Effect) -> Result<(), NotModelled> {
        Ok(())
    }
}

impl fmt::Display for CloudInitChanges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pending cloud-init settings of {}", self.0)
    }
}

impl Resource for CloudInitChanges<'_> {
    type Value = bool;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::config(self.0.vmid), Scope::power(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<bool> {
        let is_change = |row: &Json| row.get("pending").is_some() || row.get("delete").is_some();
        Ok(match pve.get(&self.0.path("/cloudinit")).await? {
            Json::Array(rows) => rows.iter().any(is_change),
            // PVE 7 gives a map of the changed keys.
            Json::Object(changes) => !changes.is_empty(),
            _ => true,
        })
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<bool>> {
        // PVE builds the image anew at every start (qemu-server, `vm_start_nolock` in QemuServer.pm).
        if let Effect::SetPower { state, .. } = effect {
            return Ok((*state == PowerState::Running).then_some(false));
        }
        check_same_data(effect, earlier, self).await?;
        Ok(None)
    }

    fn apply(&self, _: &mut bool, _: &Effect) -> Result<(), NotModelled> {
        Ok(())
    }
}
