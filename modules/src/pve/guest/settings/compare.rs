//! Which settings differ from a guest's config, by meaning rather than by spelling.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Result, UNKNOWN};
use pvbook_pve::props::Props;
use pvbook_pve::{sshkeys, tags};

use super::keys::{Form, Key};
use super::{Settings, Wanted, drives, password, refusals, slots, windows};
use crate::pve::guest::cloud_init::isos;
use crate::pve::guest::common::Description;
use crate::pve::guest::drive::Drive;

/// One key to write.
pub(super) struct Edit {
    pub name: String,
    pub key: &'static Key,
    pub old: Option<String>,
    /// The whole value to send; `None` deletes the key.
    pub new: Option<String>,
    pub diffs: Vec<Diff>,
}

impl Edit {
    /// An edit that is shown as one value replacing another.
    pub fn whole(name: &str, key: &'static Key, old: Option<&str>, new: Option<&str>) -> Self {
        let diff = Diff::value(
            name,
            old.map(|old| shown(key, old)),
            new.map(|new| shown(key, new)),
        );
        let (old, new) = (old.map(str::to_owned), new.map(str::to_owned));
        Self {
            name: name.to_owned(),
            key,
            old,
            new,
            diffs: vec![diff],
        }
    }

    pub fn new_props(&self) -> Option<Props> {
        Props::parse(&self.name, self.new.as_deref()?).ok()
    }

    /// The drive that it writes, if the key is a drive's.
    pub fn new_drive(&self) -> Option<Drive> {
        let props = self.new_props().filter(|_| self.key.form == Form::Drive)?;
        Some(Drive::new(&self.name, props))
    }

    /// Whether it puts a new disk in the place of one that is there.
    pub fn replaces_disk(&self) -> bool {
        self.old.is_some()
            && self
                .new_drive()
                .is_some_and(|drive| drives::allocation(&drive).is_some())
    }

    /// Whether it gives a part of a property string another value.
    pub fn changes(&self, part: &str) -> bool {
        match (self.old_props(), self.new_props()) {
            (Some(old), Some(new)) => old.get(part) != new.get(part),
            _ => true,
        }
    }

    pub fn old_props(&self) -> Option<Props> {
        Props::parse(&self.name, self.old.as_deref()?).ok()
    }
}

/// What a comparison needs to know beside the guest's config.
#[derive(Default)]
pub(super) struct Known {
    /// The `cipassword` that PVE holds, unless it is in a form that the guest cannot use.
    pub password: Option<String>,
    /// The cluster tells `Web` from `web`.
    pub tags_keep_case: bool,
}

/// The edits and any warnings. The description is left to the caller, as it shares its key with the marker.
pub(super) fn edits(
    settings: &Settings,
    guest: &Guest,
    known: &Known,
) -> Result<(Vec<Edit>, Vec<String>)> {
    let mut comparison = Comparison {
        settings,
        guest,
        known,
        warnings: Vec::new(),
    };
    let (mut edits, mut problems) = (Vec::new(), Vec::new());
    for name in settings
        .names()
        .into_iter()
        .filter(|name| *name != "description")
    {
        match comparison.edit(name) {
            Ok(Some(edit)) => edits.push(edit),
            Ok(None) => {}
            Err(problem) => problems.push(settings.blame(name, problem)),
        }
    }
    Error::all(problems)?;
    Ok((edits, comparison.warnings))
}

impl Settings {
    /// The keys in which the guest differs from these settings, for a task that will not apply them. A password is
    /// not compared.
    pub fn unmet(&self, guest: &Guest) -> Vec<&str> {
        let known = Known::default();
        let kept = self.keeping_addresses(guest);
        let mut unmet = Vec::new();
        for name in self.names() {
            let mut comparison = Comparison {
                settings: kept.as_deref().unwrap_or(self),
                guest,
                known: &known,
                warnings: Vec::new(),
            };
            let holds = match name {
                "description" => {
                    Description::of(guest).is_ok_and(|own| self.description() == Some(&own.text))
                }
                "cipassword" => guest.get(name).is_some() == self.values.contains_key(name),
                _ => matches!(comparison.edit(name), Ok(None)) && comparison.warnings.is_empty(),
            };
            if !holds {
                unmet.push(name);
            }
        }
        unmet
    }
}

struct Comparison<'a> {
    settings: &'a Settings,
    guest: &'a Guest,
    known: &'a Known,
    warnings: Vec<String>,
}

impl Comparison<'_> {
    /// The write that makes the key `name` hold, if it needs one.
    fn edit(&mut self, name: &str) -> Result<Option<Edit>> {
        let Self {
            settings,
            guest,
            known,
            ..
        } = *self;
        let Some(key) = Key::find(guest.kind, name) else {
            return Ok(None);
        };
        let old = guest.get(name);
        let whole = |new: Option<&str>| Edit::whole(name, key, old, new);
        let mut removed_parts = Vec::new();
        for (_, part) in settings
            .removals
            .iter()
            .filter(|(removed, _)| removed == name)
        {
            match part {
                Some(part) => removed_parts.push(part.as_str()),
                None => return Ok(old.map(|_| whole(None))),
            }
        }
        match settings.values.get(name).map(|(_, wanted)| wanted) {
            Some(Wanted::Plain(new)) => match old {
                Some(old) if self.same(key, old, new) => Ok(None),
                // PVE reads these two out of a new container's system, and may well find what the task gives.
                Some(UNKNOWN) if matches!(name, "ostype" | "arch") => Err(Error::undetermined(
                    format!("which `{name}` {guest} would have is not known"),
                )),
                _ => Ok(Some(whole(Some(new)))),
            },
            Some(Wanted::Password(new)) => {
                let holds = known
                    .password
                    .as_ref()
                    .is_some_and(|stored| password::matches(new.expose(), stored));
                if holds {
                    return Ok(None);
                }
                Ok(Some(whole(Some(new.expose()))))
            }
            Some(Wanted::Props(wanted)) if key.form == Form::Drive && settings.replaces_disks => {
                slots::check_merged(guest, name, &Props::new(name), wanted)?;
                Ok(Some(whole(Some(&wanted.to_string()))))
            }
            Some(Wanted::Props(wanted)) if key.form == Form::Drive => {
                match slots::resolve(guest, name, wanted, &mut self.warnings)? {
                    Some(wanted) => self.merge(name, key, wanted, &removed_parts),
                    None => Ok(None),
                }
            }
            Some(Wanted::Props(wanted)) => self.merge(name, key, wanted.clone(), &removed_parts),
            None if old.is_none() => Ok(None),
            None => self.merge(name, key, Props::new(name), &removed_parts),
        }
    }

    fn merge(
        &self,
        name: &str,
        key: &'static Key,
        mut wanted: Props,
        removed: &[&str],
    ) -> Result<Option<Edit>> {
        let guest = self.guest;
        let old = guest.get(name);
        // A device whose removal is pending is kept as it is, with its volume or its MAC address.
        let is_device = key.form == Form::Drive || key.name == "net";
        let base = old.or(guest.in_effect(name).filter(|_| is_device));
        let before = Props::parse(name, base.unwrap_or_default())?;
        if name == windows::MACHINE
            && self.settings.leaves_windows(guest)
            && windows::is_pinned(&before, &wanted)
        {
            wanted.remove("type");
        }
        let after = merged(guest.kind, name, &before, &wanted, removed)?;
        if base == old && after.same_meaning(&before) {
            return Ok(None);
        }
        if key.form == Form::Drive {
            slots::check_merged(guest, name, &before, &after)?;
        } else if name == "smbios1" {
            refusals::check_smbios(guest, &before, &wanted, &after)?;
        }
        let new = Some(after.to_string()).filter(|text| !text.is_empty());
        let mut edit = Edit::whole(name, key, old, new.as_deref());
        if old.is_some()
            && new.is_some()
            && (before.iter().count() != 1 || after.iter().count() != 1)
        {
            edit.diffs = part_diffs(name, &before, &after);
        }
        Ok(Some(edit))
    }

    fn same(&self, key: &Key, old: &str, new: &str) -> bool {
        match key.form {
            Form::Tags if self.known.tags_keep_case => super::tags::are_identical(old, new),
            Form::Tags => tags::set(old) == tags::set(new),
            // An ISO from `cloudinit_iso` quotes the keys, so a colon in a comment does no harm there.
            Form::SshKeys if matches!(isos::attached(self.guest), Ok(Some(_))) => {
                let stored: Option<Vec<_>> = sshkeys::decode(old)
                    .iter()
                    .map(|key| sshkeys::as_yaml_text(key))
                    .collect();
                stored == Some(sshkeys::decode(new))
            }
            Form::SshKeys => sshkeys::decode(old) == sshkeys::decode(new),
            Form::Words(_) if key.name == "hotplug" => tags::set(old) == tags::set(new),
            Form::Words(_) => tags::split(old).eq(tags::split(new)),
            Form::Number => old.parse::<f64>().ok() == new.parse().ok(),
            // PVE stores a fresh UUID for 1.
            Form::Text if key.name == "vmgenid" && new == "1" => old != "0",
            _ => old == new,
        }
    }
}

fn merged(
    kind: GuestKind,
    name: &str,
    before: &Props,
    wanted: &Props,
    removed: &[&str],
) -> Result<Props> {
    let mut after = before.clone();
    after.merge(wanted);
    for part in removed {
        after.remove(part);
    }
    // A medium's size goes with it.
    if before.get("file").is_some() && before.get("file") != after.get("file") {
        after.remove("size");
    }
    let nic = name.strip_prefix("net").filter(|_| !after.is_empty());
    match (kind, nic) {
        (GuestKind::Vm, Some(_)) if after.get("model").is_none() => after.set("model", "virtio")?,
        (GuestKind::Container, Some(index)) if after.get("name").is_none() => {
            after.set("name", &format!("eth{index}"))?;
        }
        _ => {}
    }
    // With a gateway left beside an automatic address, PVE gives the NIC none.
    for (address, gateway) in [("ip", "gw"), ("ip6", "gw6")] {
        if (name.starts_with("ipconfig") || nic.is_some())
            && matches!(wanted.get(address), Some("dhcp" | "auto"))
            && wanted.get(gateway).is_none()
        {
            after.remove(gateway);
        }
    }
    Ok(after)
}

fn part_diffs(name: &str, before: &Props, after: &Props) -> Vec<Diff> {
    let parts = before
        .iter()
        .chain(after.iter())
        .map(|(part, _)| part)
        .collect::<indexmap::IndexSet<_>>();
    let changed = parts
        .into_iter()
        .filter(|part| before.get(part) != after.get(part));
    let side = |props: &Props, part| props.get(part).map(str::to_owned);
    changed
        .map(|part| {
            Diff::value(
                format!("{name}.{part}"),
                side(before, part),
                side(after, part),
            )
        })
        .collect()
}

/// A value as people should see it.
fn shown(key: &Key, value: &str) -> String {
    match key.form {
        Form::Password => password::MASK.to_owned(),
        Form::Tags => {
            let mut sorted: Vec<_> = tags::split(value).collect();
            sorted.sort_by_key(|tag| tag.to_lowercase());
            sorted.join(";")
        }
        Form::SshKeys => sshkeys::decode(value)
            .iter()
            .map(|key| abridged(key))
            .collect::<Vec<_>>()
            .join(", "),
        _ => value.to_owned(),
    }
}

fn abridged(public_key: &str) -> String {
    let words =
        public_key
            .split_whitespace()
            .map(|word| match word.get(word.len().saturating_sub(8)..) {
                Some(end) if word.starts_with("AAAA") => format!("...{end}"),
                _ => word.to_owned(),
            });
    words.collect::<Vec<_>>().join(" ")
}
