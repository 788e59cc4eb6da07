//! All that PVE removes along with a guest, for the plan to list.
//!
//! The source is `destroy_vm` in qemu-server's `API2/Qemu.pm` and `QemuServer.pm`; pve-container does the same.

use pvbook_cluster::objects::{BACKUP_JOBS, HA_RULES, REPLICATION_JOBS, field, items};
use pvbook_cluster::volume::Volumes;
use pvbook_converge::{Diff, Guest, Impact, Json, Observer, Power, Pve, Result, Storage};
use pvbook_pve::props::Props;
use serde_json::json;

use crate::pve::guest::common::volumes;
use crate::pve::guest::drive::Drive;

/// The key under which the task remembers the list, which takes many requests to make.
const LISTED: &str = "what goes with the guest";

fn destroyed(key: String, what: String) -> Diff {
    Diff::value(key, Some(what), None).impact(Impact::Destroys)
}

/// The guest itself with its attached disks, then each other volume that is freed.
pub(super) fn disks(guest: &Guest, unreferenced: &[(Storage, Drive)]) -> Result<Vec<Diff>> {
    let mut summary = format!("{guest} on {}", guest.node);
    let mut diffs = Vec::new();
    for disk in volumes::own_disks(guest)? {
        if volumes::is_detached(guest, &disk) {
            let key = format!("detached disk {}", disk.slot);
            diffs.push(destroyed(key, disk.volume().into()));
        } else {
            summary += &format!(", {}", disk.slot);
        }
    }
    if !unreferenced.is_empty() {
        let names: Vec<_> = unreferenced
            .iter()
            .map(|(_, drive)| drive.volume())
            .collect();
        diffs.push(destroyed("unreferenced disks".into(), names.join(", ")));
    }
    diffs.insert(0, destroyed(guest.kind.noun().to_lowercase(), summary));
    Ok(diffs)
}

/// The volumes on the guest's node that bear its id and that its config does not name, each with its storage.
pub(super) async fn unreferenced_volumes(
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Vec<(Storage, Drive)>> {
    let named = volumes::in_config(guest)?;
    let mut found = Vec::new();
    for storage in pve.storages(&guest.node).await? {
        if !storage
            .content
            .iter()
            .any(|held| held == guest.kind.disk_content())
        {
            continue;
        }
        for volume in pve.volumes(Volumes::disks(&storage, guest)).await? {
            if !named.iter().any(|drive| drive.volume() == volume.volid) {
                let drive = Drive {
                    slot: "unused0".into(),
                    props: Props::parse("unused0", &volume.volid)?,
                };
                found.push((storage.clone(), drive));
            }
        }
    }
    Ok(found)
}

/// One line for each kind of thing that goes, and one for the kinds that the login may not list.
pub(super) async fn besides_disks(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
    purge: bool,
) -> Result<Vec<Diff>> {
    if observer.is_preflight() {
        return Ok(Vec::new());
    }
    let lines = match observer.pinned(LISTED) {
        Some(lines) => lines,
        None => {
            let lines = list(pve, guest, purge).await?;
            observer.pin(LISTED, || Ok(json!(lines)))?
        }
    };
    let lines: Vec<(String, String)> = serde_json::from_value(lines).unwrap_or_default();
    Ok(lines
        .into_iter()
        .map(|(kind, what)| destroyed(kind, what))
        .collect())
}

async fn list(pve: &Pve<'_>, guest: &Guest, purge: bool) -> Result<Vec<(&'static str, String)>> {
    // What a firewall holds decides nothing about the destroy, so only this one line of the plan is left open.
    let firewall = if pve.has_restored_firewall(guest) {
        Ok(vec![pvbook_converge::UNKNOWN])
    } else {
        pve.firewall_contents(guest).await
    };
    let mut kinds = vec![
        ("snapshots", pve.snapshot_names(guest).await),
        (
            "firewall",
            firewall.map(|parts| parts.into_iter().map(String::from).collect()),
        ),
        ("grants", grants_on(pve, guest).await),
        (
            "pool membership",
            pve.pool_of(guest.vmid).await.map(Vec::from_iter),
        ),
    ];
    if purge {
        if is_ha_resource(pve, guest, &pve.power(guest).await?).await? {
            kinds.push(("HA resource", Ok(vec![guest.ha_id()])));
            kinds.push(("place in HA rules", ha_rules(pve, guest).await));
        }
        kinds.push(("replication jobs", replication_jobs(pve, guest).await));
        kinds.push(("place in backup jobs", backup_jobs(pve, guest).await));
    }
    let mut lines = Vec::new();
    let mut hidden = Vec::new();
    for (kind, found) in kinds {
        match found {
            Ok(found) if found.is_empty() => {}
            Ok(found) => lines.push((kind, found.join(", "))),
            Err(error) if error.is_forbidden() => hidden.push(kind),
            Err(error) => return Err(error),
        }
    }
    if !hidden.is_empty() {
        lines.push((
            "hidden from this login",
            format!("any {}", hidden.join(" or ")),
        ));
    }
    Ok(lines)
}

/// PVE lists only the grants that the login may audit or change.
async fn grants_on(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
    let mut grants = Vec::new();
    for grant in pve.grants_on(&guest.acl()).await? {
        grants.push(format!("{} for {}", grant.role, grant.subject));
    }
    grants.sort();
    Ok(grants)
}

/// Whether the guest is among HA's resources, even as one that HA ignores, which its status does not show.
pub(super) async fn is_ha_resource(pve: &Pve<'_>, guest: &Guest, power: &Power) -> Result<bool> {
    if power.ha_managed {
        return Ok(true);
    }
    match pve.ha_entry(guest).await {
        Ok(entry) => Ok(entry.is_some()),
        Err(error) if error.is_forbidden() => Ok(false),
        Err(error) => Err(error),
    }
}

/// PVE 9 takes the guest out of each rule, and removes a rule that it leaves empty.
async fn ha_rules(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
    if pve.version().await? < pvbook_pve::Version::new(9, 0) {
        return Ok(Vec::new());
    }
    let rules = pve.objects_naming(HA_RULES, guest).await?;
    Ok(lists_with(&rules, "rule", "resources", &guest.ha_id()))
}

pub(super) async fn replication_jobs(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for job in pve.objects_naming(REPLICATION_JOBS, guest).await? {
        if field(&job, "guest") == guest.vmid.to_string() {
            found.push(format!(
                "{} to {}",
                field(&job, "id"),
                field(&job, "target")
            ));
        }
    }
    Ok(found)
}

/// PVE takes the id out of each job's `vmid` or `exclude`, and removes a job whose `vmid` it leaves empty.
async fn backup_jobs(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
    let jobs = pve.objects_naming(BACKUP_JOBS, guest).await?;
    let vmid = guest.vmid.to_string();
    let mut found = lists_with(&jobs, "id", "vmid", &vmid);
    for job in &jobs {
        if items(job, "exclude").contains(&vmid) {
            found.push(format!("{} (as an exclusion)", field(job, "id")));
        }
    }
    Ok(found)
}

/// The names of the objects whose comma-separated `list` has `member`. The wording holds however many of their other
/// members the same run destroys, and in whatever order.
fn lists_with(objects: &[Json], name: &str, list: &str, member: &str) -> Vec<String> {
    let with_member = objects
        .iter()
        .filter(|object| items(object, list).iter().any(|item| item == member));
    with_member
        .map(|object| format!("{} (which goes with its last guest)", field(object, name)))
        .collect()
}
