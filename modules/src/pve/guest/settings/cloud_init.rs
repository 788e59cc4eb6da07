//! What a write of a VM's settings means for cloud-init: what is refused, and what the marker notes.

use pvbook_converge::{Error, Guest, GuestKind, Result};

use super::compare::Edit;
use super::keys::Key;
use super::{Context, Settings, Update};
use crate::pve::guest::cloud_init::delivery::{self, Obstacle};
use crate::pve::guest::cloud_init::inputs;
use crate::pve::guest::cloud_init::{own_snippets, restart};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::Drive;

impl Context {
    /// Refuses a setting that the guest can never get.
    pub(super) fn check_cloud_init(&mut self, settings: &Settings) -> Result<()> {
        if self.guest.kind != GuestKind::Vm {
            return Ok(());
        }
        if self.description.field(Marker::STALE_PROCESS).is_some() {
            // Unset and the default mean the same, and writing either could cancel the reminder of a restart.
            self.edits.retain(|edit| {
                let values = [edit.old.as_deref(), edit.new.as_deref()];
                !values
                    .into_iter()
                    .all(|value| restart::is_default(&edit.name, value))
            });
        }
        let mut after = self.guest.clone();
        for edit in &self.edits {
            after.set(&edit.name, edit.new.clone());
        }
        let mut problems = Vec::new();
        for part in ["user", "network"] {
            if inputs::snippet(&after, part).is_none() {
                continue;
            }
            let mut void = delivery::settings_in(&after, part);
            if inputs::snippet(&self.guest, part).is_some() {
                void.retain(|key| settings.values.contains_key(*key));
            }
            if void.is_empty() {
                continue;
            }
            let error = delivery::voided(&after, &format!("`cicustom` {part}="), part, &void);
            let given = void.iter().find(|key| settings.values.contains_key(**key));
            problems.push(settings.blame(given.unwrap_or(&"cicustom"), error));
        }
        if settings.values.contains_key("cicustom") && after.get("citype") == Some("opennebula") {
            let error = Error::setup(
                "PVE reads no snippet of `cicustom` for a VM with `citype: opennebula`",
            );
            problems.push(error.help("set `citype: nocloud`").at("cicustom"));
        }
        Error::all(problems)
    }
}

impl Update {
    /// Notes that the guest gets new cloud-init data at its next start.
    pub fn await_restart(&mut self) {
        let Context {
            guest,
            power,
            edits,
            ..
        } = &mut self.context;
        if !power.running {
            return self.description.set(Marker::STALE_PROCESS, None);
        }
        let marker = self
            .description
            .marker
            .get_or_insert_with(|| Marker::new(guest.vmid));
        marker.set(Marker::STALE_PROCESS, Some(restart::process(power)));
        let is_reminder = |edit: &Edit| {
            restart::is_default(&edit.name, edit.new.as_deref()) && edit.diffs.is_empty()
        };
        if restart::has_reminder(guest) || edits.iter().any(is_reminder) {
            return;
        }
        for (name, default) in restart::REMINDERS {
            let old = guest.get(name);
            let in_use =
                guest.pending.contains_key(name) || edits.iter().any(|edit| edit.name == name);
            if !in_use
                && restart::is_default(name, old)
                && let Some(key) = Key::find(guest.kind, name)
            {
                let new = if old.is_none() {
                    Some(default.to_owned())
                } else {
                    None
                };
                let (name, old) = (name.to_owned(), old.map(str::to_owned));
                return edits.push(Edit {
                    name,
                    key,
                    old,
                    new,
                    diffs: Vec::new(),
                });
            }
        }
    }

    /// Has the marker say what this write leaves for the guest to read, and what keeps it from doing so.
    pub(super) fn note_cloud_init(&mut self) -> Result<()> {
        let keys = self.changed_keys();
        if self.context.guest.kind != GuestKind::Vm || keys.is_empty() {
            return Ok(());
        }
        let (before, after) = (self.context.guest.clone(), self.foresee()?);
        let new_password = keys.contains(&"cipassword");
        let new_data = keys
            .iter()
            .any(|key| !inputs::changed_parts(&before, &after, key).is_empty());
        let new_drive =
            Drive::cloud_init(&before)?.is_none() && Drive::cloud_init(&after)?.is_some();
        let obstacle = self.obstacle(&after);
        if let Some(obstacle) = obstacle {
            obstacle.note(
                self.description
                    .marker
                    .get_or_insert_with(|| Marker::new(after.vmid)),
            );
        } else if Obstacle::noted(&after, &self.description).is_none() {
            self.description.set(inputs::OBSTACLE, None);
        }
        for storage in own_snippets::in_use(&after) {
            let marker = &mut self.description.marker;
            own_snippets::note(
                marker.get_or_insert_with(|| Marker::new(after.vmid)),
                &storage,
            );
        }
        if new_password {
            inputs::note_new_password(&mut self.description);
        }
        if new_data
            && self
                .description
                .marker
                .as_ref()
                .is_some_and(inputs::recorded)
        {
            self.description
                .set(inputs::OWN_CHANGE, Some(inputs::of_settings(&after)));
        }
        if self.context.power.running && (new_data || new_drive || obstacle.is_some()) {
            self.await_restart();
        }
        Ok(())
    }

    /// The description that the new guest `after` is created with.
    pub(super) fn first_description(&self, after: &Guest) -> Description {
        let mut description = self.description.clone();
        if let (Some(obstacle), Some(marker)) = (self.obstacle(after), &mut description.marker) {
            obstacle.note(marker);
        }
        description
    }

    fn changed_keys(&self) -> Vec<&str> {
        let mut keys: Vec<_> = self
            .context
            .edits
            .iter()
            .map(|edit| edit.name.as_str())
            .collect();
        if self.name.is_some() {
            keys.push("name");
        }
        keys
    }

    /// What keeps the changed settings from the guest of the VM `after`.
    fn obstacle(&self, after: &Guest) -> Option<Obstacle> {
        let Context {
            guest,
            description,
            power,
            never_booted,
            ..
        } = &self.context;
        let keys = self.changed_keys();
        let sets_data = keys
            .iter()
            .any(|key| delivery::is_setting(key) && after.get(key).is_some());
        let parts: Vec<_> = keys
            .iter()
            .flat_map(|key| inputs::parts_fed_by(guest, after, key))
            .collect();
        let new_identity = parts.contains(&"user") || parts.contains(&"network");
        // A stopped VM with no record may be a clone that an interrupted run did not get to start.
        let has_booted = power.running
            || (!never_booted && description.marker.as_ref().is_some_and(inputs::recorded));
        let candidates = [
            (Obstacle::NoDrive, sets_data),
            (
                Obstacle::OldIso,
                new_identity || keys.contains(&"cicustom") && sets_data,
            ),
            (Obstacle::ConfigDrive, !parts.is_empty()),
            (
                Obstacle::FixedInstanceId,
                new_identity && has_booted && !parts.contains(&"meta"),
            ),
        ];
        let found = candidates
            .into_iter()
            .find(|(obstacle, matters)| *matters && obstacle.is_in(after));
        found
            .filter(|_| after.kind == GuestKind::Vm)
            .map(|(obstacle, _)| obstacle)
    }
}
