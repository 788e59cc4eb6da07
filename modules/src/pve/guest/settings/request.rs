//! The request that writes a guest's settings, and the privileges and permits that it takes.

use pvbook_converge::{Error, GuestKind, Result, Step};
use pvbook_pve::{Method, Request};

use super::compare::Edit;
use super::keys::Form;
use super::windows::is_windows;
use super::{Context, Stage, Update, password, rights};
use crate::pve::guest::cloud_init::stale_volume::explain_stale_volume;

impl Update {
    /// PUT answers at once, but must do so within PVE's 30 s. POST is a task, for whatever may be slow. A container
    /// has only PUT.
    pub(super) fn update_request(&self, description: Option<&str>) -> Result<Request> {
        let Context {
            guest,
            power,
            edits,
            ..
        } = &self.context;
        let may_be_slow = |edit: &Edit| {
            let is_device = matches!(edit.key.name, "net" | "usb" | "memory" | "vcpus");
            edit.key.form == Form::Drive || (power.running && is_device)
        };
        let method = if guest.kind == GuestKind::Vm && edits.iter().any(may_be_slow) {
            Method::Post
        } else {
            Method::Put
        };
        self.with_parameters(Request::new(method, guest.path("/config")), description)
    }

    /// Adds the edits, the name and the `description` to write, which is empty if that is to be deleted.
    pub(super) fn with_parameters(
        &self,
        mut request: Request,
        description: Option<&str>,
    ) -> Result<Request> {
        let Context { guest, edits, .. } = &self.context;
        let (mut deleted, mut reverted) = (Vec::new(), Vec::new());
        for edit in edits {
            match &edit.new {
                Some(value) if edit.key.form == Form::Password => {
                    request = request.secret_param(&edit.name, &self.password_to_send(value)?);
                }
                Some(value) => request = request.param(&edit.name, value),
                // Deleting a container's key leaves its pending value, which a start would apply (pve-container,
                // `update_pct_config`). That is reverted, and the next round deletes what is in effect.
                None if guest.kind == GuestKind::Container
                    && guest.pending.contains_key(&edit.name) =>
                {
                    reverted.push(edit.name.as_str());
                }
                None => deleted.push(edit.name.as_str()),
            }
        }
        if let Some(name) = self.name.as_ref().filter(|name| !name.is_empty()) {
            request = request.param(guest.kind.name_key(), name);
        }
        match description {
            None => {}
            Some("") => deleted.push("description"),
            // Perl takes the text 0 for false, and PVE would store no description.
            Some("0") => {
                let problem = "PVE cannot store a `description` that is only 0";
                return Err(Error::invalid(problem).at("description"));
            }
            Some(text) => request = request.param("description", text),
        }
        for (parameter, keys) in [("delete", deleted), ("revert", reverted)] {
            if !keys.is_empty() {
                request = request.param(parameter, keys.join(","));
            }
        }
        if self.skiplock {
            request = request.param("skiplock", 1);
        }
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        Ok(request)
    }

    /// PVE hashes no password when it creates a VM, nor while the `ostype` in effect is a Windows one. Unless the VM
    /// is to run Windows, which needs the plain password, it is then hashed here.
    fn password_to_send(&self, given: &str) -> Result<String> {
        let Context {
            guest,
            edits,
            stage,
            ..
        } = &self.context;
        let ostype = match edits.iter().find(|edit| edit.name == "ostype") {
            Some(edit) => edit.new.as_deref(),
            None => guest.get("ostype"),
        };
        let is_stored_plain = *stage == Stage::ToBeCreated || is_windows(guest.in_effect("ostype"));
        if is_stored_plain && !is_windows(ostype) {
            return password::hashed(given);
        }
        Ok(given.to_owned())
    }

    /// Adds the privileges and permits that the write takes.
    pub(super) fn require(&self, mut step: Step, writes_description: bool) -> Step {
        let Context {
            guest, edits, uses, ..
        } = &self.context;
        for edit in edits {
            step = rights::require(step, guest, edit);
        }
        if self.context.addresses.chosen.is_some() {
            step = step.takes_address();
        }
        let renames = self.name.is_some();
        if renames && guest.kind == GuestKind::Container {
            step = step.requires(guest.acl(), "VM.Config.Network");
        }
        if writes_description || (renames && guest.kind == GuestKind::Vm) {
            step = step.requires(guest.acl(), "VM.Config.Options");
        }
        for storage in &uses.storages {
            step = step
                .loads(storage)
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        for acl in &uses.bridges {
            step = step.requires(acl, "SDN.Use");
        }
        let (vmid, storage) = (guest.vmid, uses.storages.first().cloned());
        step.explain(move |text| explain_stale_volume(text, vmid, storage.as_ref()?))
    }
}
