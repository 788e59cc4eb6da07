//! The one config write that makes a guest's settings hold, fenced by the digest of the config that was read.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{Change, Diff, Effect, Guest, Impact, Plan, Power, Report, Result, Step};
use pvbook_pve::Request;

use super::keys::Form;
use super::windows::is_windows;
use super::{Context, Settings, addresses, boot, origin, refusals, staged};
use crate::pve::guest::cloud_init::delivery::{self, Obstacle};
use crate::pve::guest::cloud_init::{inputs, restart};
use crate::pve::guest::common::Description;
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
    let mut pending = Vec::new();
    if power.running {
        pending.extend(guest.pending.keys().map(String::as_str));
    }
    if restart::awaits_restart(guest, description, power) {
        pending.retain(|key| !restart::is_reminder(guest, key));
        pending.push("cloud-init");
    }
    let mut report = Report::about(guest.subject())
        .with("reboot_needed", !pending.is_empty())
        .with("pending", pending.clone());
    if let Some(obstacle) = Obstacle::noted(guest, description) {
        report = report.warn_for_now(delivery::as_warning(&obstacle.error(guest)));
    }
    if pending.is_empty() {
        return report;
    }
    report.warn_for_now(format!(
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
            Some(warning) => finish(report).leave_undone_for_now(warning),
            None => finish(report),
        };
        if let Some(plan) = revocation.plan(&self.context.guest, &mut self.description) {
            return Ok(plan);
        }
        self.name.take_if(|name| name == self.context.guest.name());
        self.note_cloud_init()?;
        self.context.addresses.note_inherited(&mut self.description);
        let context = &self.context;
        if context.edits.is_empty()
            && self.name.is_none()
            && self.description == context.description
        {
            let report = report(&context.guest, &context.description, &context.power);
            return Ok(finish(report).warn_all(self.context.warnings).into());
        }

        self.keep_what_must_go_first();
        let Context {
            guest,
            edits,
            never_booted,
            ..
        } = &self.context;
        let mut after = self.foresee()?;
        if self.context.may_record {
            origin::record_disks(&mut self.description, edits);
            if edits.iter().any(|edit| edit.new_drive().is_some()) {
                origin::record_system_volume(guest, &mut self.description)?;
            }
            staged::record(guest, &after, &mut self.description);
            addresses::note_former_addresses(&self.context, &after, &mut self.description);
        }
        let former_user =
            revoked_keys::note_change(guest, &after, *never_booted, &mut self.description);
        let diffs = self.diffs(&after);
        let mut description = None;
        if self.description != self.context.description {
            if let Some(marker) = &mut self.description.marker {
                Membership::tie_to(&after, marker);
            }
            let whole = self.description.encode()?;
            after.set(
                "description",
                Some(whole.clone()).filter(|whole| !whole.is_empty()),
            );
            description = Some(whole);
        }
        let request = self.update_request(description.as_deref())?;
        let step = Step::api(
            self.step_label(&diffs),
            request,
            Effect::update_guest(after),
        );
        let mut step = self.require(step, description.is_some());
        step = if self.skiplock {
            step.on_guest_despite_lock(guest.vmid)
        } else {
            step.on_guest(guest)
        };
        if diffs.is_empty() {
            step = step.bookkeeping();
        }
        let report = finish(Report::about(guest.subject())).warn_all(former_user);
        Ok(Change::new(report).step(step).diffs(diffs).into())
    }

    /// For a guest that is yet to be: `request` with the settings added, as a step, and the settings as diffs.
    pub fn creation(&self, label: String, request: Request) -> Result<(Step, Vec<Diff>)> {
        let edits = &self.context.edits;
        let mut after = self.foresee()?;
        let mut description = self.first_description(&after);
        origin::record_disks(&mut description, edits);
        let description = description.encode()?;
        let request = self.with_parameters(request, Some(&description))?;
        after.set("description", Some(description));
        let step = Step::api(label, request, Effect::create_guest(after));
        let diffs = edits.iter().flat_map(|edit| edit.diffs.clone()).collect();
        Ok((self.require(step, true), diffs))
    }

    /// What the user is shown of the write that leads to `after`.
    fn diffs(&self, after: &Guest) -> Vec<Diff> {
        let Context {
            guest,
            edits,
            description,
            ..
        } = &self.context;
        let mut diffs = Vec::new();
        for edit in edits {
            let impact = self.impact(after, &edit.name);
            diffs.extend(edit.diffs.iter().map(|diff| diff.clone().impact(impact)));
        }
        for diff in self.side_effects() {
            let impact = self.impact(after, &diff.key);
            diffs.push(diff.impact(impact));
        }
        diffs.retain(|diff| self.shows_boot || diff.key != boot::KEY);
        if let Some(name) = &self.name {
            let diff = Diff::value(
                guest.kind.name_key(),
                Some(guest.name().to_owned()),
                Some(name.clone()),
            );
            let impact = if self.reruns_cloud_init(after, "name") {
                Impact::RerunsCloudInit
            } else {
                Impact::Live
            };
            diffs.push(diff.impact(impact));
        }
        if self.description.text != description.text {
            let text = |description: &Description| {
                Some(description.text.clone()).filter(|text| !text.is_empty())
            };
            diffs.push(Diff::value(
                "description",
                text(description),
                text(&self.description),
            ));
        }
        diffs
    }

    fn impact(&self, after: &Guest, key: &str) -> Impact {
        let Context { guest, power, .. } = &self.context;
        let changes_cloud_init = !inputs::changed_parts(guest, after, key).is_empty();
        if self.reruns_cloud_init(after, key) {
            Impact::RerunsCloudInit
        } else if after.pending.contains_key(key) || (power.running && changes_cloud_init) {
            Impact::NeedsReboot
        } else {
            Impact::Live
        }
    }

    /// Whether the change of `key` gives a guest that may have booted a new instance-id.
    fn reruns_cloud_init(&self, after: &Guest, key: &str) -> bool {
        let Context {
            guest,
            power,
            never_booted,
            ..
        } = &self.context;
        let parts = inputs::changed_parts(guest, after, key);
        (power.running || !never_booted)
            && parts.iter().any(|part| inputs::sets_instance(after, part))
    }

    fn step_label(&self, diffs: &[Diff]) -> String {
        if let Some(label) = &self.label {
            return label.clone();
        }
        let Context { guest, edits, .. } = &self.context;
        let mut keys: Vec<&str> = diffs
            .iter()
            .filter_map(|diff| diff.key.split('.').next())
            .collect();
        keys.dedup();
        match edits.first() {
            _ if !keys.is_empty() => format!("set {} on {guest}", keys.join(", ")),
            Some(edit) => format!("set {} on {guest}", edit.name),
            None => format!("update the marker of {guest}"),
        }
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
        let password_needs_windows = !is_windows(guest.in_effect("ostype"))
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
        self.description = description.clone();
        self.name = None;
    }
}
