//! How a later task differs from what a clone was made from.

use pvbook_cluster::pools;
use pvbook_converge::{AtArgument, Change, Diff, Effect, Guest, Plan, Pve, Report, Result, Step};
use pvbook_pve::{Method, Vmid};

use crate::pve::guest::common::cloned_from::inherited_disks;
use crate::pve::guest::common::{
    ClonedFrom, Description, placement_differences, storage_differences,
};
use crate::pve::guest::drive::Drive;

const NO_REBUILD: &str = "an existing guest is not rebuilt";

/// The arguments that say how a clone is made.
pub(crate) struct Recipe<'a> {
    pub template: &'a str,
    pub snapshot: Option<&'a str>,
    pub full: Option<bool>,
    pub storage: Option<&'a str>,
    pub format: Option<&'a str>,
    pub node: Option<&'a str>,
    pub pool: Option<&'a str>,
}

impl Recipe<'_> {
    /// A warning for each argument that the guest does not match.
    pub async fn differences(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
        let mut warnings = self.source_differences(pve, guest).await?;
        warnings.extend(self.differences_besides_source(pve, guest).await?);
        Ok(warnings)
    }

    async fn source_differences(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
        let record = ClonedFrom::of(&Description::of(guest)?);
        let mut warnings = Vec::new();
        if let Some(source) = other_source(pve, guest, self.template).await? {
            let wanted = self.template;
            warnings.push(format!(
                "{guest} is a clone of {source}, not of the `template` {wanted}; {NO_REBUILD}"
            ));
        }
        if let (Some(wanted), Some(record)) = (self.snapshot, record)
            && record.snapshot.as_deref() != Some(wanted)
        {
            warnings.push(format!(
                "{guest} was not cloned from the `snapshot` {wanted}; {NO_REBUILD}"
            ));
        }
        Ok(warnings)
    }

    /// As [`Recipe::differences`], without `template` and `snapshot`.
    pub async fn differences_besides_source(
        &self,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Vec<String>> {
        let description = Description::of(guest)?;
        let disks = inherited_disks(guest, &description)?;
        let base = disks.iter().find_map(Drive::base);
        let mut warnings = Vec::new();
        // A move makes a linked disk whole, so a name that shows no base outweighs the record where it would show one.
        let was_full = ClonedFrom::of(&description).map(|record| record.is_full);
        if self.full == Some(true)
            && (base.is_some()
                || (was_full == Some(false) && hides_base(pve, guest, &disks).await?))
        {
            warnings.push(format!(
                "{guest} is a linked clone, though `full` is true; moving its disks to another storage copies them"
            ));
        }
        if self.full == Some(false) && was_full == Some(true) {
            warnings.push(format!(
                "{guest} is a full clone, though `full` is false; {NO_REBUILD}"
            ));
        }
        warnings.extend(storage_differences(
            guest,
            &disks,
            self.storage,
            self.format,
        ));
        warnings.extend(placement_differences(pve, guest, self.node, self.pool).await?);
        Ok(warnings)
    }
}

/// The guest's source, as messages name it, if it is known to be another than `template`.
pub(crate) async fn other_source(
    pve: &Pve<'_>,
    guest: &Guest,
    template: &str,
) -> Result<Option<String>> {
    let description = Description::of(guest)?;
    let (source, name, shown) = match ClonedFrom::of(&description) {
        Some(record) => (record.vmid, record.name.clone(), record.to_string()),
        None => match inherited_disks(guest, &description)?
            .iter()
            .find_map(Drive::base)
        {
            Some(base) => (base, None, base.to_string()),
            None => return Ok(None),
        },
    };
    let wanted = template.trim();
    let is_meant = if let Ok(vmid) = wanted.parse::<Vmid>() {
        vmid == source
    } else if name.as_deref() == Some(wanted) {
        true
    } else {
        // The source may have been renamed since. One that cannot be read proves nothing, unless its name is on record.
        match pve.source(source).await {
            Ok(Some(source)) => source.kind == guest.kind && source.name() == wanted,
            Ok(None) | Err(_) => name.is_none(),
        }
    };
    Ok((!is_meant).then_some(shown))
}

/// Whether some disk is on a storage where a linked volume has a plain name.
async fn hides_base(pve: &Pve<'_>, guest: &Guest, disks: &[Drive]) -> Result<bool> {
    let mut storages = pve.storages(&guest.node).await?;
    storages.retain(|storage| matches!(storage.kind.as_str(), "lvmthin" | "btrfs"));
    Ok(disks.iter().any(|disk| {
        storages
            .iter()
            .any(|storage| disk.storage() == Some(&storage.id))
    }))
}

/// The change that puts a guest which is in no pool into the task's, if the login may see and do that.
pub(crate) async fn join_pool(
    pve: &Pve<'_>,
    guest: &Guest,
    pool: Option<&str>,
) -> Result<Option<Plan>> {
    let Some(pool) = pool else {
        return Ok(None);
    };
    if pve.indexed_pool_of(guest.vmid).await?.is_some() {
        return Ok(None);
    }
    // Without Pool.Audit on every pool, a guest that seems to be in none may be in a hidden one.
    let may_join = pve.may("/pool", "Pool.Audit").await?
        && pve.may(&format!("/pool/{pool}"), "Pool.Allocate").await?
        && pve.may(&guest.acl(), "VM.Allocate").await?;
    if !may_join || pve.pool_of(guest.vmid).await?.is_some() {
        return Ok(None);
    }
    pve.pool(pool).await.at("pool")?;
    let request = pools::request(pve.version().await?, Method::Put, pool).param("vms", guest.vmid);
    let step = Step::api(
        format!("add {guest} to pool {pool}"),
        request,
        Effect::join_pool(guest.vmid, pool),
    )
    .on_guest_despite_lock(guest.vmid)
    .raced_if("a pool member")
    .wait_before_resending();
    let diff = Diff::value("pool", None, Some(pool.to_owned()));
    Ok(Some(
        Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into(),
    ))
}
