//! The SDN changes that are staged, and whether this run asked for each.

use pvbook_converge::{Intent, Json, Pve, Result};
use pvbook_pve::{Version, segment};

use super::fields::{field, rows, wire};
use super::sdn::subnets_path;

const FABRICS: Version = Version::new(9, 0);

/// One object with an edit that is not applied.
pub(super) struct Staged {
    /// Such as "SDN vnet web".
    pub what: String,
    /// PVE's word for the edit: `new`, `changed` or `deleted`.
    pub state: String,
    path: String,
    /// The fields whose staged value differs from the applied one.
    fields: Vec<String>,
}

impl Staged {
    fn read(noun: &str, list: &str, id: &str, row: &Json) -> Option<Self> {
        let state = field(row, "state");
        if state.is_empty() {
            return None;
        }
        // PVE compares a DHCP range as text, so it takes one that was sent again in another order for changed.
        let parts = |value: Option<&Json>| {
            let mut parts: Vec<String> = value
                .map(wire)
                .unwrap_or_default()
                .split(',')
                .map(str::to_owned)
                .collect();
            parts.sort();
            parts
        };
        let staged = row
            .get("pending")
            .and_then(Json::as_object)
            .into_iter()
            .flatten();
        let changed = staged
            .filter(|(key, value)| *key != "digest" && parts(Some(value)) != parts(row.get(key)));
        Some(Self {
            what: format!("SDN {noun} {id}"),
            state,
            path: format!("{list}/{}", segment(id)),
            fields: changed.map(|(key, _)| key.clone()).collect(),
        })
    }

    /// Describes the part of the edit that no task of this run has asked for, if there is one.
    pub fn unrequested(&self, pve: &Pve<'_>, in_forecast: bool) -> Option<String> {
        let intents = pve.intents(&self.path);
        let is_removed = intents.contains(&Intent::Absent);
        let is_wanted = intents.iter().any(|intent| *intent != Intent::Absent);
        let is_given = |key: &&String| {
            intents
                .iter()
                .any(|intent| matches!(intent, Intent::Present(given) if given.contains(key)))
        };
        let others: Vec<&str> = self
            .fields
            .iter()
            .filter(|key| !is_given(key))
            .map(String::as_str)
            .collect();
        // A forecast still reads the edit that one of its own tasks would have undone.
        let (is_requested, is_undone) = match self.state.as_str() {
            "new" => (is_wanted, is_removed),
            "deleted" => (is_removed, is_wanted),
            _ => (is_wanted && others.is_empty(), is_removed),
        };
        if is_requested || (in_forecast && is_undone) {
            return None;
        }
        Some(match self.state.as_str() {
            "changed" if !others.is_empty() => {
                format!("{} (changed: {})", self.what, others.join(", "))
            }
            state => format!("{} ({state})", self.what),
        })
    }
}

pub(super) async fn staged(pve: &Pve<'_>) -> Result<Vec<Staged>> {
    let mut lists: Vec<_> = ["zone", "controller", "vnet"]
        .map(|key| (key, format!("/cluster/sdn/{key}s")))
        .into();
    let mut found = Vec::new();
    while let Some((key, path)) = lists.pop() {
        for row in rows(&path, &pve.query(&path, &[("pending", "1")]).await?)? {
            let id = field(row, key);
            if key == "vnet" && field(row, "state") != "deleted" {
                lists.push(("subnet", subnets_path(&id)));
            }
            found.extend(Staged::read(key, &path, &id, row));
        }
    }
    if pve.version().await? >= FABRICS {
        found.extend(staged_in_fabrics(pve).await?);
    }
    found.sort_by(|one, other| one.what.cmp(&other.what));
    Ok(found)
}

async fn staged_in_fabrics(pve: &Pve<'_>) -> Result<Vec<Staged>> {
    let all = pve
        .query("/cluster/sdn/fabrics/all", &[("pending", "1")])
        .await?;
    let listed = |key: &str| all.get(key).and_then(Json::as_array).into_iter().flatten();
    // A new fabric or node has even its id only among its pending values.
    let either = |row: &Json, key: &str| {
        row.get(key)
            .or(row.pointer(&format!("/pending/{key}")))
            .map(wire)
            .unwrap_or_default()
    };
    let mut found = Vec::new();
    for fabric in listed("fabrics") {
        found.extend(Staged::read(
            "fabric",
            "/cluster/sdn/fabrics/fabric",
            &either(fabric, "id"),
            fabric,
        ));
    }
    for node in listed("nodes") {
        let fabric = either(node, "fabric_id");
        let (noun, list) = (
            format!("fabric {fabric}, node"),
            format!("/cluster/sdn/fabrics/node/{}", segment(&fabric)),
        );
        found.extend(Staged::read(&noun, &list, &either(node, "node_id"), node));
    }
    Ok(found)
}
