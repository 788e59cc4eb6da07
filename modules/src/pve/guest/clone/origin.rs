//! What a clone was made from: its record in the marker, and how a later task differs from it.

use pvbook_cluster::pools;
use pvbook_converge::{AtArgument, Change, Diff, Effect, Guest, Plan, Pve, Report, Result, Step};
use pvbook_pve::props::Props;
use pvbook_pve::{Method, Vmid};

use crate::pve::guest::common::{Description, Marker, placement_differences, storage_differences};
use crate::pve::guest::drive::Drive;

/// The id of the source.
const FROM: &str = "from";
const NAME: &str = "from.name";
const SNAPSHOT: &str = "from.snapshot";
/// `full` or `linked`. On LVM-thin and Btrfs, a volume's name does not tell.
const KIND: &str = "from.kind";
/// The slots of the disks that came from the source.
const DISKS: &str = "from.disks";

fn disks_of(guest: &Guest) -> Result<Vec<Drive>> {
    let mut drives = Drive::all(guest)?;
    drives.retain(|drive| drive.is_owned() && !drive.is_cloud_init());
    Ok(drives)
}

pub(super) fn record(
    marker: &mut Marker,
    source: &Guest,
    snapshot: Option<&str>,
    full: bool,
) -> Result<()> {
    let slots: Vec<_> = disks_of(source)?
        .into_iter()
        .map(|disk| disk.slot)
        .collect();
    marker.set(FROM, Some(source.vmid.to_string()));
    marker.set(
        NAME,
        Some(source.name().to_owned()).filter(|name| !name.is_empty()),
    );
    marker.set(SNAPSHOT, snapshot.map(str::to_owned));
    marker.set(KIND, Some(if full { "full" } else { "linked" }.to_owned()));
    marker.set(DISKS, Some(slots.join(",")));
    Ok(())
}

/// The id of the template that a linked volume depends on, as in `ceph:base-9000-disk-0/vm-101-disk-0`.
fn base_of(disk: &Drive) -> Option<Vmid> {
    let mut parents = disk.volume().rsplit([':', '/']).skip(1);
    parents.find_map(|part| {
        part.strip_prefix("base-")
            .or(part.strip_prefix("basevol-"))?
            .split('-')
            .next()?
            .parse()
            .ok()
    })
}

/// Without a record, only the disk that the guest boots from is taken to have come from its source.
fn inherited_disks(guest: &Guest, description: &Description) -> Result<Vec<Drive>> {
    let mut disks = disks_of(guest)?;
    if let Some(slots) = description.field(DISKS) {
        disks.retain(|disk| slots.split(',').any(|slot| slot == disk.slot));
        return Ok(disks);
    }
    let boot = Props::parse("boot", guest.get("boot").unwrap_or_default())?;
    let order = boot.get("order").unwrap_or_default().split(';');
    let mut candidates = order.chain(["rootfs", "scsi0", "virtio0", "sata0", "ide0"]);
    Ok(Vec::from_iter(
        candidates
            .find_map(|slot| disks.iter().find(|disk| disk.slot == slot))
            .cloned(),
    ))
}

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
        const NO_REBUILD: &str = "an existing guest is not rebuilt";
        let description = Description::of(guest)?;
        let disks = inherited_disks(guest, &description)?;
        let base = disks.iter().find_map(base_of);
        let recorded = description.field(FROM).and_then(|vmid| vmid.parse().ok());
        let mut warnings = Vec::new();

        let name = description.field(NAME);
        if let Some(source) = recorded.or(base)
            && !self.names(pve, guest, source, name).await?
        {
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            let wanted = self.template;
            warnings.push(format!(
                "{guest} is a clone of {source}{name}, not of the `template` {wanted}; {NO_REBUILD}"
            ));
        }
        let snapshot = description.field(SNAPSHOT);
        if let Some(wanted) = self
            .snapshot
            .filter(|wanted| recorded.is_some() && snapshot != Some(wanted))
        {
            warnings.push(format!(
                "{guest} was not cloned from the `snapshot` {wanted}; {NO_REBUILD}"
            ));
        }
        // A move makes a linked disk whole, so a name that shows no base outweighs the record where it would show one.
        let kind = description.field(KIND);
        if self.full == Some(true)
            && (base.is_some()
                || (kind == Some("linked") && hides_base(pve, guest, &disks).await?))
        {
            warnings.push(format!(
                "{guest} is a linked clone, though `full` is true; moving its disks to another storage copies them"
            ));
        }
        if self.full == Some(false) && kind == Some("full") {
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

    /// Whether `template` means the guest `source`, which had this `name` when it was cloned.
    async fn names(
        &self,
        pve: &Pve<'_>,
        clone: &Guest,
        source: Vmid,
        name: Option<&str>,
    ) -> Result<bool> {
        let wanted = self.template.trim();
        if let Ok(vmid) = wanted.parse::<Vmid>() {
            return Ok(vmid == source);
        }
        if name == Some(wanted) {
            return Ok(true);
        }
        // The source may have been renamed since. One that cannot be read proves nothing, unless its name is on record.
        match pve.source(source).await {
            Ok(Some(source)) => Ok(source.kind == clone.kind && source.name() == wanted),
            Ok(None) | Err(_) => Ok(name.is_none()),
        }
    }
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
