//! Which settings differ from a guest's config, by meaning rather than by spelling.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{sshkeys, tags};

use super::drives::{self, Resolved};
use super::keys::{Form, Key};
use super::{Settings, Wanted, password};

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
    pub fn new_props(&self) -> Option<Props> {
        Props::parse(&self.name, self.new.as_deref()?).ok()
    }

    pub fn old_props(&self) -> Option<Props> {
        Props::parse(&self.name, self.old.as_deref()?).ok()
    }
}

/// The edits and any warnings. The description is left to the caller, as it shares its key with the marker.
pub(super) fn edits(
    settings: &Settings,
    guest: &Guest,
    stored_password: Option<&str>,
) -> Result<(Vec<Edit>, Vec<String>)> {
    let (mut edits, mut warnings, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let removed = settings.removals.iter().map(|(name, _)| name);
    let names = settings.values.keys().chain(removed).collect::<indexmap::IndexSet<_>>();
    for name in names.into_iter().filter(|name| *name != "description") {
        let Some(key) = Key::find(guest.kind, name) else { continue };
        let old = guest.get(name);
        let edit = |new: Option<String>, diffs| Edit {
            name: name.clone(),
            key,
            old: old.map(str::to_owned),
            new,
            diffs,
        };
        let whole = |new: Option<&str>| {
            let diff = Diff::value(name, old.map(|old| shown(key, old)), new.map(|new| shown(key, new)));
            edit(new.map(str::to_owned), vec![diff])
        };
        let removals = settings.removals.iter().filter(|(removed, _)| removed == name);
        let parts = removals.map(|(_, part)| part.as_deref()).collect::<Option<Vec<_>>>();
        let wanted = match (settings.values.get(name), &parts) {
            (_, None) => {
                edits.extend(old.map(|_| whole(None)));
                continue;
            }
            (Some((_, Wanted::Plain(new))), _) => {
                edits.extend(old.is_none_or(|old| !same(key, old, new)).then(|| whole(Some(new))));
                continue;
            }
            (Some((_, Wanted::Password(new))), _) => {
                let holds = stored_password.is_some_and(|stored| password::matches(new.expose(), stored));
                edits.extend((!holds).then(|| whole(Some(new.expose()))));
                continue;
            }
            (Some((_, Wanted::Props(props))), _) if key.form == Form::Drive => {
                match drives::resolve(guest, name, props) {
                    Ok(Resolved::Merge(props)) => props,
                    Ok(Resolved::Leave(warning)) => {
                        warnings.push(warning);
                        continue;
                    }
                    Err(problem) => {
                        problems.push(problem);
                        continue;
                    }
                }
            }
            (Some((_, Wanted::Props(props))), _) => props.clone(),
            (None, Some(_)) => Props::new(name),
        };
        let before = Props::parse(name, old.unwrap_or_default())?;
        let after = merged(guest.kind, name, &before, &wanted, &parts.unwrap_or_default())?;
        if after.same_meaning(&before) {
            continue;
        }
        let new = (!after.is_empty()).then(|| after.to_string());
        let simple =
            old.is_none() || new.is_none() || (before.iter().count() == 1 && after.iter().count() == 1);
        edits.push(if simple { whole(new.as_deref()) } else { edit(new, part_diffs(name, &before, &after)) });
    }
    Error::all(problems).map(|()| (edits, warnings))
}

fn merged(kind: GuestKind, name: &str, before: &Props, wanted: &Props, removed: &[&str]) -> Result<Props> {
    let mut after = before.clone();
    after.merge(wanted);
    for part in removed {
        after.remove(part);
    }
    // A medium's size goes with it.
    if before.get("file") != after.get("file") && before.get("media") == Some("cdrom") {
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
    let parts = before.iter().chain(after.iter()).map(|(part, _)| part).collect::<indexmap::IndexSet<_>>();
    let changed = parts.into_iter().filter(|part| before.get(part) != after.get(part));
    let side = |props: &Props, part| props.get(part).map(str::to_owned);
    changed.map(|part| Diff::value(format!("{name}.{part}"), side(before, part), side(after, part))).collect()
}

fn same(key: &Key, old: &str, new: &str) -> bool {
    match key.form {
        Form::Tags => tags::set(old) == tags::set(new),
        Form::SshKeys => sshkeys::decode(old) == sshkeys::decode(new),
        Form::Words(_) if key.name == "hotplug" => tags::set(old) == tags::set(new),
        Form::Words(_) => tags::split(old).eq(tags::split(new)),
        Form::Number => old.parse::<f64>().ok() == new.parse().ok(),
        _ => old == new,
    }
}

/// A value as people should see it.
fn shown(key: &Key, value: &str) -> String {
    match key.form {
        Form::Password => password::MASK.to_owned(),
        Form::Tags => Vec::from_iter(tags::set(value)).join(";"),
        Form::SshKeys => {
            sshkeys::decode(value).iter().map(|key| abridged(key)).collect::<Vec<_>>().join(", ")
        }
        _ => value.to_owned(),
    }
}

fn abridged(public_key: &str) -> String {
    let words = public_key.split_whitespace().map(|word| match word.get(word.len().saturating_sub(8)..) {
        Some(end) if word.starts_with("AAAA") => format!("...{end}"),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}
