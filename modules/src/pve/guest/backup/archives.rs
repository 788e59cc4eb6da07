//! The backups on a storage, as they are or as a forecast has them.

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use pvbook_converge::{Error, Guest, Json, Pve, Result, Step, Storage};
use pvbook_pve::{NodeName, flag, number, segment, text};
use serde_json::json;

#[derive(Debug, Clone)]
pub(super) struct Archive {
    pub volid: String,
    pub notes: String,
    pub time: u64,
    pub protected: bool,
}

pub(super) fn now() -> u64 {
    jiff::Timestamp::now()
        .as_second()
        .try_into()
        .unwrap_or_default()
}

pub(super) fn path(storage: &Storage) -> String {
    format!("/nodes/{}/storage/{}/content", storage.node, storage.id)
}

fn list_fact(storage: &Storage, guest: &Guest) -> String {
    format!("backups of {} in {}", guest.vmid, storage.place())
}

fn config_fact(volid: &str) -> String {
    format!("config in {volid}")
}

/// The guest's backups, oldest first.
pub(super) async fn read(pve: &Pve<'_>, storage: &Storage, guest: &Guest) -> Result<Vec<Archive>> {
    let reply = match pve.fact(&list_fact(storage, guest)) {
        Some(foreseen) => foreseen,
        None => {
            pve.query(
                &path(storage),
                &[("content", "backup"), ("vmid", &guest.vmid.to_string())],
            )
            .await?
        }
    };
    let rows = reply.as_array().ok_or_else(|| {
        Error::odd_reply(
            format!("PVE's backups on `{}` are not a list", storage.id),
            &reply,
        )
    })?;
    // An id may once have been a guest of the other kind.
    let rows = rows.iter().filter(|row| {
        row.get("subtype")
            .is_none_or(|kind| kind == guest.kind.segment())
    });
    let archives = rows.filter_map(|row| {
        Some(Archive {
            volid: row.get("volid").and_then(text)?,
            notes: row
                .get("notes")
                .and_then(text)
                .unwrap_or_default()
                .trim()
                .to_owned(),
            time: row.get("ctime").and_then(number).unwrap_or_default(),
            protected: row.get("protected").is_some_and(flag),
        })
    });
    let mut archives = archives.collect::<Vec<_>>();
    archives.sort_by(|a, b| (a.time, &a.volid).cmp(&(b.time, &b.volid)));
    Ok(archives)
}

pub(super) fn predict(step: Step, storage: &Storage, guest: &Guest, archives: &[Archive]) -> Step {
    let rows = archives.iter().map(
        |Archive {
             volid,
             notes,
             time,
             protected,
         }| {
            json!({ "volid": volid, "notes": notes, "ctime": time, "protected": protected })
        },
    );
    step.predicts_fact(list_fact(storage, guest), rows.collect::<Json>())
}

pub(super) fn predict_config(step: Step, volid: &str, guest: &Guest) -> Step {
    let notes = guest
        .get("description")
        .unwrap_or_default()
        .lines()
        .map(|line| format!("#{}\n", segment(line)));
    let kept = guest
        .config
        .iter()
        .filter(|(key, _)| *key != "description" && !key.starts_with("unused"));
    let lines = notes.chain(kept.map(|(key, value)| format!("{key}: {value}\n")));
    step.predicts_fact(config_fact(volid), lines.collect::<String>())
}

/// The config that an archive holds. Its comments are the description, but for vzdump's own.
pub(super) async fn config(
    pve: &Pve<'_>,
    node: &NodeName,
    volid: &str,
) -> Result<IndexMap<String, String>> {
    let reply = match pve.fact(&config_fact(volid)) {
        Some(foreseen) => foreseen,
        None => pve
            .query(
                &format!("/nodes/{node}/vzdump/extractconfig"),
                &[("volume", volid)],
            )
            .await
            .map_err(|error| {
                error.context(format_args!("cannot read the backup {volid} on {node}"))
            })?,
    };
    let (mut config, mut notes) = (IndexMap::new(), Vec::new());
    for line in reply.as_str().unwrap_or_default().lines() {
        match line.strip_prefix('#') {
            Some(own) if own.starts_with("qmdump#") || own.starts_with("vzdump#") => {}
            Some(note) => notes.push(percent_decode_str(note).decode_utf8_lossy()),
            None => config.extend(
                line.split_once(": ")
                    .map(|(key, value)| (key.into(), value.into())),
            ),
        }
    }
    config.extend((!notes.is_empty()).then(|| ("description".into(), notes.join("\n"))));
    Ok(config)
}
