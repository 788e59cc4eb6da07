//! A guest's snapshots, as they are or as a forecast has them.

use indexmap::IndexMap;
use pvbook_converge::{Error, Guest, Json, Pve, Result, Step};
use pvbook_pve::{flag, number, text};
use serde_json::json;

#[derive(Debug, Clone, Default)]
pub(super) struct Entry {
    pub name: String,
    pub description: String,
    pub time: u64,
    pub parent: Option<String>,
    pub with_memory: bool,
    /// PVE's `snapstate`: it is being taken or removed, or that was interrupted.
    pub unfinished: Option<String>,
}

fn list_fact(guest: &Guest) -> String {
    format!("snapshots of {}", guest.vmid)
}

/// The key under which a forecast has the config of a snapshot that is yet to be taken.
pub(crate) fn config_fact(guest: &Guest, name: &str) -> String {
    format!("snapshot {name} of {}", guest.vmid)
}

/// Oldest first.
pub(super) async fn read(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<Entry>> {
    let reply = match (pve.fact(&list_fact(guest)), guest.origin_path("/snapshot")) {
        (Some(foreseen), _) => foreseen,
        (None, Some(path)) if !guest.is_foreseen() => pve.get(&path).await?,
        _ => return Ok(Vec::new()),
    };
    let rows = reply.as_array().ok_or_else(|| {
        Error::odd_reply(format!("PVE's snapshots of {guest} are not a list"), &reply)
    })?;
    let entries = rows.iter().filter_map(|row| {
        let field = |key| row.get(key).and_then(text);
        Some(Entry {
            name: field("name").filter(|name| name != "current")?,
            description: field("description").unwrap_or_default().trim().to_owned(),
            time: row.get("snaptime").and_then(number).unwrap_or_default(),
            parent: field("parent"),
            with_memory: row.get("vmstate").is_some_and(flag),
            unfinished: field("snapstate"),
        })
    });
    let all = entries.collect::<Vec<_>>();
    // Times are whole seconds, so within one a child is the newer.
    let depth = |entry: &Entry| {
        let parent = |entry: &&Entry| {
            all.iter()
                .find(|other| Some(&other.name) == entry.parent.as_ref())
        };
        std::iter::successors(parent(&entry), parent)
            .take(all.len())
            .count()
    };
    let mut sorted = all.clone();
    sorted.sort_by_cached_key(|entry| (entry.time, depth(entry), entry.name.clone()));
    Ok(sorted)
}

/// Has a forecast show `entries` as the guest's snapshots after `step`.
pub(super) fn predict(step: Step, guest: &Guest, entries: &[Entry]) -> Step {
    let rows = entries.iter().zip(0_u64..).map(|(entry, age)| {
        json!({ "name": entry.name, "description": entry.description, "snaptime": age, "vmstate": entry.with_memory })
    });
    step.predicts_fact(list_fact(guest), rows.collect::<Json>())
}

pub(crate) fn predict_none(step: Step, guest: &Guest) -> Step {
    predict(step, guest, &[])
}

/// The guest's config as the snapshot holds it.
pub(super) async fn config(
    pve: &Pve<'_>,
    guest: &Guest,
    name: &str,
) -> Result<IndexMap<String, String>> {
    let reply = match (
        pve.fact(&config_fact(guest, name)),
        guest.origin_path(&format!("/snapshot/{name}/config")),
    ) {
        (None, Some(path)) => pve.get(&path).await?,
        (foreseen, _) => foreseen.unwrap_or_default(),
    };
    let values = reply.as_object().into_iter().flatten();
    let own = |key: &str| matches!(key, "snaptime" | "description" | "digest" | "vmstate");
    Ok(values
        .filter(|(key, _)| !own(key))
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect())
}

/// A snapshot that needs `volume`, if there is one.
pub(crate) async fn holder_of(
    pve: &Pve<'_>,
    guest: &Guest,
    volume: &str,
) -> Result<Option<String>> {
    for entry in read(pve, guest).await? {
        if config(pve, guest, &entry.name)
            .await?
            .values()
            .any(|value| value.split(',').next() == Some(volume))
        {
            return Ok(Some(entry.name));
        }
    }
    Ok(None)
}

/// Oldest first. The config's `parent` is no guide: a guest can have snapshots and descend from none.
pub(crate) async fn names(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
    Ok(read(pve, guest)
        .await?
        .into_iter()
        .map(|entry| entry.name)
        .collect())
}

/// Whether the snapshot holds the guest's memory; `None` if there is no such snapshot.
pub(crate) async fn holds_memory(pve: &Pve<'_>, guest: &Guest, name: &str) -> Result<Option<bool>> {
    Ok(read(pve, guest)
        .await?
        .into_iter()
        .find(|entry| entry.name == name)
        .map(|entry| entry.with_memory))
}
