//! The one config write that makes a guest's settings hold, fenced by the digest of the config that was read.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Plan, Power, Report, Result, Step,
};
use pvbook_pve::{Method, Request};

use super::compare::Edit;
use super::keys::Form;
use super::windows::is_windows;
use super::{Context, Settings, boot, drives, impact, origin, password, refusals, rights, staged};
use crate::pve::guest::cloud_init::delivery::{self, Obstacle};
use crate::pve::guest::cloud_init::{inputs, restart, stale_volume};
use crate::pve::guest::common::Description;
use crate::pve::guest::drive::{Drive, apply_pending};
use crate::pve::guest::revoked_keys;

pub(crate) struct Update {
    pub(super) context: Context,
    /// The description to end with. Callers may edit its marker.
    pub description: Description,
    pub name: Option<String>,
    /// Write although the guest is locked, which only root@pam may.
    pub skiplock: bool,
    /// False for a caller that puts the boot order back as it was.
    pub shows_boot: bool,
    /// The step's label, for a caller that needs to know later whether the step was done.
    pub label: Option<String>,
}

/// A VM's identity, and what waits for its next restart.
pub(crate) fn report(guest: &Guest, description: &Description, power: &Power) -> Report {
    let awaits_restart = restart::awaits_restart(guest, description, power);
    let mut pending = guest.pending.keys().map(String::as_str).collect::<Vec<_>>();
    pending.retain(|key| !(awaits_restart && restart::is_reminder(guest, key)));
    pending.extend(awaits_restart.then_some("cloud-init"));
    pending.retain(|_| power.running);
    let obstacle = Obstacle::noted(guest, description).map(|obstacle| obstacle.error(guest));
    let report = Report::about(guest.subject())
        .warn_all(obstacle.iter().map(delivery::as_warning))
        .with("reboot_needed", !pending.is_empty())
        .with("pending", pending.clone());
    if pending.is_empty() {
        return report;
    }
    report.warn(format!(
        "pending reboot: {guest} gets its new {} at its next start",
        pending.join(", ")
    ))
}

impl Update {
    pub fn new(context: Context, settings: &Settings) -> Self {
        let mut description = context.description.clone();
        if let Some(text) = settings.description() {
            text.clone_into(&mut description.text);
        }
        Self {
            context,
            description,
            name: None,
            skiplock: false,
            shows_boot: true,
            label: None,
        }
    }

    /// `finish` adds the module's own values to the result.
    pub fn plan(mut self, finish: impl FnOnce(Report) -> Report) -> Result<Plan> {
        let revocation = std::mem::take(&mut self.context.revocation);
        let left_undone = revocation.left_undone();
        let finish = |report| match left_undone {
            Some(warning) => finish(report).leave_undone(warning),
            None => finish(report),
        };
        if let Some(plan) = revocation.plan(&self.context.guest, &mut self.description) {
            return Ok(plan);
        }
        self.name = self.name.filter(|name| name != self.context.guest.name());
        self.note_cloud_init()?;
        let Context {
            guest,
            power,
            edits,
            ..
        } = &self.context;
        let report = report(guest, &self.context.description, power);
        if edits.is_empty() && self.name.is_none() && self.description == self.context.description {
            return Ok(finish(report).warn_all(self.context.warnings).into());
        }
        if !self.skiplock
            && let Some(wait) = self.context.blocking_lock
        {
            return Ok(wait.into());
        }

        self.keep_what_must_go_first();
        let Context {
            guest,
            power,
            edits,
            ..
        } = &self.context;
        let mut after = self.foresee()?;
        if self.context.may_record {
            origin::record_disks(&mut self.description, edits);
            staged::record(guest, &after, &mut self.description);
        }
        let former_user =
            revoked_keys::note_change(guest, &after, self.context.unused, &mut self.description);
        let reaches = |name: &str| inputs::changed_parts(guest, &after, name);
        let redoes = |name: &str| {
            (power.running || !self.context.unused)
                && reaches(name)
                    .iter()
                    .any(|part| inputs::sets_instance(&after, part))
        };
        let mut diffs = Vec::new();
        for edit in edits {
            let waits = after.pending.contains_key(&edit.name)
                || (power.running && !reaches(&edit.name).is_empty());
            let impact = if redoes(&edit.name) {
                Impact::RerunsCloudInit
            } else if waits {
                Impact::NeedsReboot
            } else {
                Impact::Live
            };
            diffs.extend(edit.diffs.iter().map(|diff| diff.clone().impact(impact)));
        }
        for diff in self.side_effects() {
            let impact = if after.pending.contains_key(&diff.key) {
                Impact::NeedsReboot
            } else {
                Impact::Live
            };
            diffs.push(diff.impact(impact));
        }
        diffs.retain(|diff| self.shows_boot || diff.key != boot::KEY);
        if let Some(name) = &self.name {
            let impact = if redoes("name") {
                Impact::RerunsCloudInit
            } else {
                Impact::Live
            };
            diffs.push(
                Diff::value(
                    guest.kind.name_key(),
                    Some(guest.name().to_owned()),
                    Some(name.clone()),
                )
                .impact(impact),
            );
        }
        let text = |description: &Description| {
            Some(description.text.clone()).filter(|text| !text.is_empty())
        };
        if self.description.text != self.context.description.text {
            diffs.push(Diff::value(
                "description",
                text(&self.context.description),
                text(&self.description),
            ));
        }

        let description = (self.description != self.context.description)
            .then(|| self.description.encode())
            .transpose()?;
        match &description {
            Some(whole) if whole.is_empty() => drop(after.config.shift_remove("description")),
            Some(whole) => drop(after.config.insert("description".into(), whole.clone())),
            None => {}
        }
        let mut step = self
            .step(description.as_deref(), &diffs)?
            .effect(Effect::update_guest(after));
        for edit in edits
            .iter()
            .filter(|edit| edit.new.is_none() || edit.replaces_disk())
        {
            step = Drive::at(guest, &edit.name)?
                .into_iter()
                .fold(step, |step, old| old.leaves(guest, step));
        }
        if diffs.is_empty() {
            step = step.bookkeeping();
        }
        let report = finish(Report::about(guest.subject())).warn_all(former_user);
        Ok(Change::new(report).step(step).diffs(diffs).into())
    }

    /// PVE judges a request by the config as it was before, so a drive is still protected and a password still hashed
    /// although the same request ends that. Such an edit goes alone, and all else is left to the next round.
    fn keep_what_must_go_first(&mut self) {
        let Context {
            guest,
            edits,
            description,
            pinning,
            ..
        } = &mut self.context;
        let frees_drive = guest.get("protection") == Some("1")
            && edits.iter().any(|edit| refusals::is_guarded(guest, edit));
        let password_needs_windows = !is_windows(impact::in_effect(guest, "ostype"))
            && edits
                .iter()
                .any(|edit| edit.name == "ostype" && is_windows(edit.new.as_deref()))
            && edits
                .iter()
                .any(|edit| edit.key.form == Form::Password && edit.new.is_some());
        if frees_drive {
            edits.retain(refusals::lifts_protection);
            *pinning = None;
        } else if password_needs_windows {
            edits.retain(|edit| matches!(edit.name.as_str(), "ostype" | "machine"));
        } else {
            return;
        }
        (self.description, self.name) = (description.clone(), None);
    }

    /// What PVE changes unasked in an existing guest.
    fn side_effects(&self) -> Vec<Diff> {
        let Context {
            guest,
            edits,
            pinning,
            ..
        } = &self.context;
        let mut diffs = Vec::from_iter(boot::side_effect(guest, edits));
        diffs.extend(boot::drops_bootdisk(guest, edits));
        diffs.extend(pinning.clone());
        diffs
    }

    /// For a guest that is yet to be: `request` with the settings added, as a step, and the settings as diffs.
    pub fn creation(&self, label: String, request: Request) -> Result<(Step, Vec<Diff>)> {
        let mut after = self.foresee()?;
        let mut description = self.first_description(&after);
        origin::record_disks(&mut description, &self.context.edits);
        let description = description.encode()?;
        after
            .config
            .insert("description".into(), description.clone());
        for key in ["memory", "swap"]
            .into_iter()
            .filter(|_| self.context.guest.kind == GuestKind::Container)
        {
            after
                .config
                .entry(key.to_owned())
                .or_insert_with(|| "512".to_owned());
        }
        let request = self.parameters(request, Some(&description), true)?;
        let step = Step::api(label, request, Effect::create_guest(after));
        let diffs = self
            .context
            .edits
            .iter()
            .flat_map(|edit| edit.diffs.clone())
            .collect();
        Ok((self.needs(step, true), diffs))
    }

    /// The config as PVE will hold it, the description aside.
    pub fn foresee(&self) -> Result<Guest> {
        let Context {
            guest,
            power,
            edits,
            sizes,
            ..
        } = &self.context;
        let mut after = guest.clone();
        // A stopped container takes only the keys that the write names.
        if !power.running && guest.kind == GuestKind::Vm {
            apply_pending(&mut after)?;
        }
        after.config.extend(
            self.name
                .clone()
                .map(|name| (guest.kind.name_key().to_owned(), name)),
        );
        let mut set = |name: &str, value: Option<String>, hot_plugs: bool| {
            let old = impact::in_effect(guest, name).map(str::to_owned);
            if power.running && !hot_plugs && old != value {
                after.pending.insert(name.to_owned(), old);
            } else {
                after.pending.shift_remove(name);
            }
            match value {
                Some(value) => after.config.insert(name.to_owned(), value),
                None => after.config.shift_remove(name),
            };
        };
        for edit in edits {
            let value = match (edit.key.form, edit.new_props()) {
                (Form::Drive, Some(mut props)) => {
                    if let Some((_, size)) = sizes.iter().find(|(slot, _)| *slot == edit.name) {
                        props.set("size", &size.to_string())?;
                    }
                    Some(
                        drives::foreseen(
                            guest,
                            Drive {
                                slot: edit.name.clone(),
                                props,
                            },
                        )?
                        .to_string(),
                    )
                }
                _ => edit.new.clone(),
            };
            set(&edit.name, value, impact::hot_plugs(guest, edit));
        }
        for diff in self.side_effects() {
            set(&diff.key, diff.after, false);
        }
        for edit in edits.iter().filter(|edit| edit.key.form == Form::Drive) {
            match (Drive::at(guest, &edit.name)?, edit.new_props()) {
                (Some(old), None) if !after.pending.contains_key(&edit.name) => {
                    old.set_aside(&mut after)
                }
                (Some(old), Some(_))
                    if edit.replaces_disk() && !after.pending.contains_key(&edit.name) =>
                {
                    old.set_aside(&mut after)
                }
                (None, Some(props)) => {
                    after.config.retain(|key, volume| {
                        !key.starts_with("unused") || props.get("file") != Some(volume)
                    });
                }
                _ => {}
            }
        }
        if edits.iter().any(|edit| edit.key.form == Form::Password) {
            after.mask_password();
        }
        after.config.sort_keys();
        after.pending.sort_keys();
        Ok(after)
    }

    fn step(&self, description: Option<&str>, diffs: &[Diff]) -> Result<Step> {
        let Context {
            guest,
            power,
            edits,
            ..
        } = &self.context;
        // PUT answers at once but must do so within PVE's 30 s; POST is a task, for whatever may be slow.
        let is_device = |edit: &Edit| matches!(edit.key.name, "net" | "usb" | "memory" | "vcpus");
        let slow = edits
            .iter()
            .any(|edit| edit.key.form == Form::Drive || (power.running && is_device(edit)));
        // A container has only PUT.
        let slow = slow && guest.kind == GuestKind::Vm;
        let request = Request::new(
            if slow { Method::Post } else { Method::Put },
            guest.path("/config"),
        );
        let mut keys = diffs
            .iter()
            .filter_map(|diff| diff.key.split('.').next())
            .collect::<Vec<_>>();
        keys.dedup();
        keys.extend(
            edits
                .first()
                .filter(|_| keys.is_empty())
                .map(|edit| edit.name.as_str()),
        );
        let label = if let Some(label) = &self.label {
            label.clone()
        } else if keys.is_empty() {
            format!("update the marker of {guest}")
        } else {
            format!("set {} on {guest}", keys.join(", "))
        };
        let step = Step::api_without_effect(label, self.parameters(request, description, false)?)
            .on_guest_despite_lock(guest.vmid);
        Ok(self.needs(
            step,
            description.is_some() || (self.name.is_some() && guest.kind == GuestKind::Vm),
        ))
    }

    fn parameters(
        &self,
        mut request: Request,
        description: Option<&str>,
        creates: bool,
    ) -> Result<Request> {
        let Context { guest, edits, .. } = &self.context;
        // PVE hashes no password when it creates a VM, nor while the `ostype` in effect is a Windows one.
        let ostype = edits
            .iter()
            .find(|edit| edit.name == "ostype")
            .map_or(guest.get("ostype"), |edit| edit.new.as_deref());
        let needs_hashing =
            !is_windows(ostype) && (creates || is_windows(impact::in_effect(guest, "ostype")));
        let (mut deleted, mut reverted) = (Vec::new(), Vec::new());
        for edit in edits {
            match &edit.new {
                Some(value) if edit.key.form == Form::Password => {
                    let value = if needs_hashing {
                        password::hashed(value)?
                    } else {
                        value.clone()
                    };
                    request = request.secret_param(&edit.name, &value);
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
        deleted.extend((description == Some("")).then_some("description"));
        let (deleted, reverted) = (deleted.join(","), reverted.join(","));
        // Perl takes the text 0 for false, and PVE would store no description.
        if description == Some("0") {
            return Err(Error::invalid(
                "PVE cannot store a `description` that is only 0",
            ));
        }
        let own = [
            (guest.kind.name_key(), self.name.as_deref()),
            ("description", description),
            ("delete", Some(&deleted)),
            ("revert", Some(&reverted)),
            ("skiplock", self.skiplock.then_some("1")),
            ("digest", guest.digest.as_deref()),
        ];
        for (name, value) in own {
            request = value
                .filter(|value| !value.is_empty())
                .into_iter()
                .fold(request, |request, value| request.param(name, value));
        }
        Ok(request)
    }

    /// Adds the privileges and permits. `options` is whether the name or the description is written.
    fn needs(&self, mut step: Step, options: bool) -> Step {
        let Context {
            guest,
            edits,
            storages,
            bridges,
            ..
        } = &self.context;
        for edit in edits {
            step = rights::require(step, guest, edit);
        }
        if self.name.is_some() && guest.kind == GuestKind::Container {
            step = step.requires(guest.acl(), "VM.Config.Network");
        }
        if options {
            step = step.requires(guest.acl(), "VM.Config.Options");
        }
        for storage in storages {
            step = step
                .loads(storage)
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        let (vmid, storages) = (guest.vmid, storages.clone());
        let step = bridges
            .iter()
            .fold(step, |step, acl| step.requires(acl, "SDN.Use"));
        step.explain(move |text| stale_volume::explain_stale_volume(text, vmid, storages.first()?))
    }
}
