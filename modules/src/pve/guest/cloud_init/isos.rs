//! Where a VM's ISOs are, so that none outlives its use.

use pvbook_cluster::volume::SEED_ISO_PREFIX;
use pvbook_converge::{Change, Diff, Error, Guest, Pve, Report, Result, Storage};
use pvbook_pve::Vmid;

use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::Drive;
use crate::pve::storage_content::{Content, StorageContent};

/// The marker's field: a comma-separated list of `STORAGE` for shared ones and `STORAGE@NODE` for others.
const FIELD: &str = "iso";

pub(crate) fn prefix(vmid: Vmid) -> String {
    format!("{SEED_ISO_PREFIX}{vmid}-")
}

/// The drive that holds a `cloudinit_iso` image; in a clone, that may be its source's.
pub(crate) fn attached(guest: &Guest) -> Result<Option<Drive>> {
    let mark = format!(":iso/{SEED_ISO_PREFIX}");
    Ok(Drive::all(guest)?
        .into_iter()
        .find(|drive| drive.volume().contains(&mark)))
}

/// Whether the VM has another VM's ISO in its drive, as a clone or a restored copy does at first.
pub(crate) fn is_inherited(guest: &Guest) -> bool {
    matches!(attached(guest), Ok(Some(drive)) if !drive.volume().contains(&prefix(guest.vmid)))
}

/// Refuses a storage from which HA could not start the VM on every node.
pub(crate) fn check_for_ha(guest: &Guest, storage: &Storage) -> Result<()> {
    if storage.shared {
        return Ok(());
    }
    let problem = format!(
        "HA could not start {guest} on another node with its ISO on `{}`, which is not shared",
        storage.id
    );
    Err(Error::setup(problem)
        .help("give a shared `storage`")
        .at("storage"))
}

fn entry(storage_content: &StorageContent) -> String {
    let storage = &storage_content.storage;
    if storage.shared {
        storage.id.clone()
    } else {
        format!("{}@{}", storage.id, storage.node)
    }
}

pub(crate) fn noted(guest: &Guest) -> Result<Vec<String>> {
    let description = Description::of(guest)?;
    Ok(description
        .field(FIELD)
        .unwrap_or_default()
        .split_terminator(',')
        .map(str::to_owned)
        .collect())
}

pub(crate) fn is_noted(guest: &Guest, storage_content: &StorageContent) -> Result<bool> {
    Ok(noted(guest)?.contains(&entry(storage_content)))
}

pub(crate) fn note(marker: &mut Marker, mut places: Vec<String>, storage_content: &StorageContent) {
    if !places.contains(&entry(storage_content)) {
        places.push(entry(storage_content));
    }
    marker.set(FIELD, Some(places.join(",")));
}

/// A VM's ISOs that are due for removal.
pub(crate) struct Leftovers {
    vmid: Vmid,
    /// The VM goes too.
    all: bool,
    files: Vec<(StorageContent, String)>,
    /// The noted places that keep an ISO, or could not be looked at.
    pub(crate) occupied: Vec<String>,
    pub warnings: Vec<String>,
}

impl Leftovers {
    /// All that no other VM needs, for one that is about to be destroyed. One without the marker's field costs no request.
    pub async fn all(pve: &Pve<'_>, guest: &Guest) -> Result<Self> {
        Self::find(pve, guest, true).await
    }

    /// Those that neither the VM, a snapshot of it nor another VM refers to.
    pub(crate) async fn superseded(pve: &Pve<'_>, guest: &Guest) -> Result<Self> {
        Self::find(pve, guest, false).await
    }

    async fn find(pve: &Pve<'_>, guest: &Guest, all: bool) -> Result<Self> {
        let mut found = Self {
            vmid: guest.vmid,
            all,
            files: Vec::new(),
            occupied: Vec::new(),
            warnings: Vec::new(),
        };
        let prefix = prefix(guest.vmid);
        for place in noted(guest)? {
            let storage_content = match open(pve, guest, &place).await? {
                Ok(storage_content) => storage_content,
                Err(why) => {
                    found.warnings.push(format!(
                        "{prefix}*.iso of {guest} may be left on {place}: {why}"
                    ));
                    found.occupied.push(place);
                    continue;
                }
            };
            let own = storage_content.files().owned_by(guest.vmid);
            for name in storage_content.names(pve, own).await? {
                if all || !is_used(pve, guest, &storage_content, &name).await? {
                    let Some(other) = borrower(pve, guest, &storage_content, &name).await? else {
                        found.files.push((storage_content.clone(), name));
                        continue;
                    };
                    found.warnings.push(format!(
                        "{} is kept, as {other} has it in a drive and would not start without it",
                        storage_content.title(&name)
                    ));
                }
                if !found.occupied.contains(&place) {
                    found.occupied.push(place.clone());
                }
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn removal(self, report: Report) -> Change {
        let mut change = Change::new(report);
        for (storage_content, name) in &self.files {
            let diff = Diff::value(
                storage_content.title(name),
                Some("cloud-init data".into()),
                None,
            );
            let mut step = storage_content
                .remove(name)
                .on_guest_despite_lock(self.vmid);
            if self.all {
                // A VM that is made again under the id gets an ISO of the same name.
                step = step.unfenced();
            }
            change = change.step(step).diff(diff);
        }
        change
    }
}

async fn is_used(
    pve: &Pve<'_>,
    guest: &Guest,
    storage_content: &StorageContent,
    name: &str,
) -> Result<bool> {
    let volid = storage_content.volid(name);
    let attached = storage_content.storage.node == guest.node && guest.mentions(&volid);
    Ok(attached || pve.snapshot_holding(guest, &volid).await?.is_some())
}

/// Another VM that has the ISO in a drive, as a clone of `guest` does.
async fn borrower(
    pve: &Pve<'_>,
    guest: &Guest,
    storage_content: &StorageContent,
    name: &str,
) -> Result<Option<Guest>> {
    let holders = pve
        .holders(guest.kind, &storage_content.volid(name), guest.vmid)
        .await?;
    Ok(holders
        .into_iter()
        .find(|other| storage_content.storage.shared || other.node == storage_content.storage.node))
}

/// The inner error is why a place is out of reach, which must not keep the VM from being changed or destroyed.
async fn open(
    pve: &Pve<'_>,
    guest: &Guest,
    place: &str,
) -> Result<std::result::Result<StorageContent, String>> {
    let (id, node) = place
        .split_once('@')
        .unwrap_or((place, guest.node.as_str()));
    let Some(node) = pve
        .nodes()
        .await?
        .into_iter()
        .find(|known| known.name.as_str() == node && known.online)
    else {
        return Ok(Err(format!("node {node} is not online")));
    };
    match StorageContent::open(pve, &node.name, id, Content::Iso).await {
        Err(error) if error.pve().is_some() => Err(error),
        opened => Ok(opened.map_err(|error| error.message().to_owned())),
    }
}
