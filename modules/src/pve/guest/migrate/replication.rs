//! A guest's replication jobs, which limit where it can move live, and which a migration turns round.

use pvbook_cluster::objects::{ObjectChange, REPLICATION_JOBS, field};
use pvbook_converge::{Effect, Guest, Json, Map, Pve, Result};
use pvbook_pve::NodeName;

use crate::pve::guest::drive::Drive;

/// Only ZFS can be replicated, so the jobs are not read for a guest that has no disk on it.
async fn jobs(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<Json>> {
    let drives = Drive::all(guest)?;
    let is_on_zfs = pve.storages(&guest.node).await?.iter().any(|storage| {
        storage.kind == "zfspool"
            && drives
                .iter()
                .any(|drive| drive.storage() == Some(&storage.id))
    });
    if !is_on_zfs {
        return Ok(Vec::new());
    }
    let mut jobs = pve.objects_naming(REPLICATION_JOBS, guest).await?;
    jobs.retain(|job| field(job, "guest") == guest.vmid.to_string());
    Ok(jobs)
}

/// The other nodes that hold a replica of the guest.
pub(super) async fn replicas(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<NodeName>> {
    let mut nodes = Vec::new();
    for job in jobs(pve, guest).await? {
        // After HA has recovered a guest, its job names the former node as `source` until it next runs.
        for end in ["source", "target"] {
            if let Ok(node) = field(&job, end).parse::<NodeName>()
                && node != guest.node
            {
                nodes.push(node);
            }
        }
    }
    nodes.sort();
    nodes.dedup();
    Ok(nodes)
}

/// A migration makes its `target` the source of each job, and a job that replicated to that node replicates to the
/// guest's former one instead (pve-guest-common, `switch_replication_job_target` in ReplicationConfig.pm).
pub(super) async fn effects_of_move(
    pve: &Pve<'_>,
    guest: &Guest,
    target: &NodeName,
) -> Result<Vec<Effect>> {
    let mut effects = Vec::new();
    for job in jobs(pve, guest).await? {
        let mut fields = Map::new();
        fields.insert("source".into(), target.as_str().into());
        if job["target"] == target.as_str() {
            fields.insert("target".into(), guest.node.as_str().into());
        }
        let id = REPLICATION_JOBS.object(&field(&job, REPLICATION_JOBS.key));
        effects.push(Effect::object(id, ObjectChange::Update(fields)));
    }
    Ok(effects)
}
