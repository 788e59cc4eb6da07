//! How a clone gets to its node and storage.
//!
//! PVE clones straight to another node only from and to shared storage. Otherwise the clone is made beside its
//! template and then moved, with the marker saying where to.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{AtArgument, Error, ErrorKind, Guest, GuestKind, Pve, Result, Storage};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Vmid};

use super::{VmClone, placement, source};
use crate::pve::guest::common::claim::Claim;
use crate::pve::guest::common::{AUTO, Description, Marker, Search, check_name};
use crate::pve::guest::drive::{Drive, VolumeNames, check_format, has_base_volumes, holds_images};
use crate::pve::guest::place;
use crate::pve::guest::settings::{self, Context, Stage};

pub(crate) struct Route {
    pub(super) source: Guest,
    /// The guest as the clone task will leave it.
    pub(super) clone: Guest,
    pub(super) destination: NodeName,
    pub(super) has_automatic_id: bool,
    pub(super) full: bool,
    /// The `storage` of the request, which for a clone that moves on may be only a stop on the way.
    pub(super) storage: Option<Storage>,
    /// The storages that get a volume.
    pub(super) receivers: Vec<Storage>,
    /// The ACL paths of the bridges that the source's NICs use.
    pub(super) bridges: Vec<String>,
}

/// Where the source's volumes are.
#[derive(Default)]
struct SourceVolumes {
    /// The storage of each volume that the clone gets one of its own for.
    storages: Vec<Storage>,
    /// Some volume is not shared, which rules out a direct clone to another node.
    has_local: bool,
    /// A storage that would tie a linked clone to the source's node. A cloud-init drive is always copied.
    local_disk_storage: Option<Storage>,
    /// Why PVE cannot link to the source.
    link_obstacle: Option<String>,
}

impl SourceVolumes {
    async fn observe(
        pve: &Pve<'_>,
        task: &VmClone,
        source: &Guest,
        destination: &NodeName,
    ) -> Result<Self> {
        let mut volumes = Self::default();
        if !source.is_template() {
            volumes.link_obstacle = Some("it is no template".to_owned());
        }
        for drive in Drive::all(source)? {
            let Some(id) = drive.storage() else { continue };
            let storage = match pve.storage(&source.node, id, None).await {
                Ok(storage) => storage,
                // A login need not see the storages that it only reads from.
                Err(_) if task.storage.is_some() || !drive.is_owned() => continue,
                Err(problem) => return Err(problem),
            };
            if !storage.shared && !drive.is_owned() && source.node != *destination {
                return Err(Error::setup(format!(
                    "{source} has {} at {}, which {destination} cannot reach",
                    drive.volume(),
                    drive.slot
                ))
                .help("eject it from the template, or keep it on a shared storage"));
            }
            volumes.has_local |= !storage.shared;
            if !drive.is_owned() {
                continue;
            }
            if !drive.is_cloud_init() {
                if !storage.shared {
                    volumes
                        .local_disk_storage
                        .get_or_insert_with(|| storage.clone());
                }
                if volumes.link_obstacle.is_none() {
                    volumes.link_obstacle = link_obstacle(source.kind, &drive, &storage);
                }
            }
            volumes.storages.push(storage);
        }
        Ok(volumes)
    }
}

/// The node that the task names or leaves to pvbook. `None` means the source's.
async fn wanted_node(
    task: &VmClone,
    search: &Search<'_>,
    vmid: Vmid,
    name: &str,
) -> Result<Option<NodeName>> {
    let (pve, kind) = (&search.pve, search.selector.kind);
    let node = match search.selector.node.as_deref() {
        None => return Ok(None),
        Some(AUTO) => {
            let memory = source::memory(pve, kind, &task.template).await?;
            let can_be_reached = async |node: &NodeName| {
                let storage = wanted_storage(pve, task, node).await?;
                // A missing source is no node's fault, and is reported once a node is chosen.
                let Ok(source) = source::find(pve, kind, &task.template, Some(node)).await else {
                    return Ok(());
                };
                if task.snapshot.is_none() {
                    Route::choose(pve, task, source, node, storage).await?;
                }
                Ok(())
            };
            place::choose_node(
                pve,
                name,
                &task.settings,
                Some(vmid),
                memory,
                can_be_reached,
            )
            .await?
        }
        Some(node) => place::named_node(pve, node, name).await?,
    };
    Ok(Some(node))
}

async fn wanted_storage(pve: &Pve<'_>, task: &VmClone, node: &NodeName) -> Result<Option<Storage>> {
    let Some(id) = &task.storage else {
        return Ok(None);
    };
    let content = task.settings.kind().disk_content();
    Ok(Some(
        pve.storage(node, id, Some(content)).await.at("storage")?,
    ))
}

/// Keeps a failure for later, so that one run reports all that is wrong with the task.
fn collect<T>(result: Result<T>, problems: &mut Vec<Error>) -> Option<T> {
    result.map_err(|problem| problems.push(problem)).ok()
}

impl Route {
    pub(super) async fn observe(
        task: &VmClone,
        search: &Search<'_>,
        vmid: Vmid,
        name: &str,
    ) -> Result<Self> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        pve.usable(vmid)?;
        let mut problems = Vec::new();
        collect(check_name(name), &mut problems);
        let node = match wanted_node(task, search, vmid, name).await {
            // A node that the cluster lacks is only one more problem.
            Err(error)
                if error.kind() == ErrorKind::Setup && selector.node.as_deref() != Some(AUTO) =>
            {
                problems.push(error);
                None
            }
            node => node?,
        };
        let source = source::find(pve, selector.kind, &task.template, node.as_ref()).await;
        let source = collect(source.at("template"), &mut problems);
        let destination = node.or_else(|| Some(source.as_ref()?.node.clone()));
        let mut storage = None;
        if let Some(node) = &destination {
            match wanted_storage(pve, task, node).await {
                Ok(wanted) => storage = wanted,
                Err(problem) => problems.push(problem),
            }
        }
        if let Some(pool) = &task.pool {
            collect(pve.pool(pool).await.at("pool"), &mut problems);
        }
        if !problems.is_empty()
            && let Some(node) = &destination
        {
            problems.extend(task.settings.problems_on(pve, node, Some(vmid)).await);
        }
        Error::all(problems)?;
        let (Some(source), Some(destination)) = (source, destination) else {
            return Err(search.absent());
        };
        let source = source::prepare(pve, source, task.snapshot.as_deref()).await?;
        let mut route = Self::choose(pve, task, source, &destination, storage.clone()).await?;
        route.clone.vmid = vmid;
        route.has_automatic_id = selector.vmid.is_none();
        // PVE falls back to the storage's own format in silence, which community.proxmox's playbooks rely on.
        if let Some(format) = task.format.filter(|_| !observer.is_delegated()) {
            for storage in storage.iter().chain(&route.receivers) {
                check_format(pve, storage, format).await.at("format")?;
            }
        }
        let names = VolumeNames::observe(observer, pve, &route.clone, &route.receivers).await?;
        route.foresee(task, name, names)?;
        let claim = Claim::first(search, &route.clone, task.pool.as_deref()).await?;
        let membership = search.membership_of_new(&route.clone).await?;
        let mut description = Description::of(&route.clone)?;
        if let Some(marker) = &mut description.marker {
            marker.set(Marker::CLAIM, claim.map(Claim::word));
            Membership::record(membership.as_ref(), marker);
            let inherited = route.clone.static_addresses();
            marker.set_addresses(
                Marker::INHERITED_ADDRESSES,
                inherited.iter().map(|own| own.address),
            );
        }
        route.clone.set("description", Some(description.encode()?));
        route.check(task, search, storage).await?;
        Ok(route)
    }

    /// Decides on linked or full, and on the node and storage that the clone task writes to. The clone does not have
    /// its own id yet.
    async fn choose(
        pve: &Pve<'_>,
        task: &VmClone,
        source: Guest,
        destination: &NodeName,
        mut storage: Option<Storage>,
    ) -> Result<Self> {
        let content = source.kind.disk_content();
        let volumes = SourceVolumes::observe(pve, task, &source, destination).await?;
        let changes_node = source.node != *destination;
        let moves = changes_node
            && (volumes.has_local || storage.as_ref().is_some_and(|storage| !storage.shared));
        let tied_by = volumes.local_disk_storage.filter(|_| moves);
        let must_copy = volumes.link_obstacle.is_some() || tied_by.is_some();
        let full = task
            .full
            .unwrap_or(must_copy || task.storage.is_some() || task.format.is_some());
        // LVM-thin and Ceph also link to a snapshot, of any guest.
        if let Some(why) = volumes
            .link_obstacle
            .filter(|_| !full && task.snapshot.is_none())
        {
            let problem = format!("PVE cannot make a linked clone of {source}: {why}");
            let help = format!(
                "set `full: true`; or, where the storage can link, run `{}_to_template` on the source",
                source.kind.prefix()
            );
            return Err(Error::setup(problem).help(help).at("full"));
        }
        if let Some(local) = tied_by.filter(|_| !full) {
            let problem = format!(
                "a linked clone of {source} cannot leave {}: `{}` is not shared",
                source.node, local.id
            );
            let help = format!("set `full: true`, or keep a copy of the template on {destination}");
            return Err(Error::setup(problem).help(help).at("full"));
        }
        match &mut storage {
            Some(wanted) if moves => {
                *wanted = match pve.storage(&source.node, &wanted.id, Some(content)).await {
                    Ok(same) => same,
                    Err(_) => transit_storage(pve, &source.node, content, wanted).await?,
                };
            }
            None if changes_node => {
                for storage in &volumes.storages {
                    pve.storage(destination, &storage.id, Some(content))
                        .await
                        .at("node")?;
                }
            }
            _ => {}
        }
        let first_node = if moves { &source.node } else { destination };
        Ok(Self {
            clone: Guest::new(source.kind, source.vmid, first_node.clone()),
            source,
            destination: destination.clone(),
            has_automatic_id: false,
            full,
            receivers: match &storage {
                Some(storage) => vec![storage.clone()],
                None => volumes.storages,
            },
            storage,
            bridges: Vec::new(),
        })
    }

    /// Tries the settings on the guest that is to be, so that nothing is cloned that could not then be finished.
    async fn check(
        &mut self,
        task: &VmClone,
        search: &Search<'_>,
        storage: Option<Storage>,
    ) -> Result<()> {
        let Search { observer, pve, .. } = search;
        let mut placed = self.clone.clone();
        if placed.node != self.destination {
            let storages = Vec::from_iter(storage);
            let names = VolumeNames::observe(observer, pve, &placed, &storages).await?;
            placed =
                placement::arrived(&placed, &self.destination, task.storage.as_deref(), names)?;
        }
        let mut problems = Vec::new();
        let context = Context::observe_at(
            Stage::JustMade,
            observer,
            pve,
            placed,
            &task.settings,
            false,
        );
        collect(context.await, &mut problems);
        for (key, value) in &self.source.config {
            if !pve.is_root()
                && let Some(problem) = settings::host_device(key, value)
            {
                problems.push(
                    problem
                        .context(format_args!("cannot clone {}", self.source))
                        .at("template"),
                );
            }
            if key.starts_with("net")
                && let Some(acl) =
                    settings::bridge(pve, &self.source.node, &Props::parse(key, value)?, false)
                        .await?
            {
                self.bridges.push(acl);
            }
        }
        Error::all(problems)
    }
}

/// Why PVE cannot link to this disk of a template. It links only to a base volume, which a disk is not after
/// `qm set --template 1` or a conversion that was cut short (pve-storage, `volume_has_feature`). In files a link
/// takes qcow2, which no container can mount.
fn link_obstacle(kind: GuestKind, disk: &Drive, storage: &Storage) -> Option<String> {
    let slot = &disk.slot;
    if !has_base_volumes(storage) || (kind == GuestKind::Container && holds_images(storage)) {
        return Some(format!(
            "{slot} is on `{}`, of type {}",
            storage.id, storage.kind
        ));
    }
    if !disk.is_base() {
        return Some(format!("{slot} is no base volume"));
    }
    None
}

/// A storage of the source's node to hold the clone until it moves. Disks on a shared one would not move with it.
async fn transit_storage(
    pve: &Pve<'_>,
    node: &NodeName,
    content: &str,
    wanted: &Storage,
) -> Result<Storage> {
    // An offline migration needs a stream format that both ends have: ZFS has only its own, and qcow2 files too.
    let sends_to = |from: &Storage| match (from.kind.as_str(), wanted.kind.as_str()) {
        ("zfspool", to) => to == "zfspool",
        ("lvm" | "lvmthin", to) => matches!(to, "lvm" | "lvmthin" | "dir" | "nfs" | "cifs"),
        (from, to) => from == "dir" && matches!(to, "dir" | "nfs" | "cifs"),
    };
    let usable = |storage: &Storage| {
        !storage.shared && storage.content.iter().any(|kind| kind == content) && sends_to(storage)
    };
    let storages = pve.storages(node).await?;
    if let Some(roomiest) = storages
        .into_iter()
        .filter(usable)
        .max_by_key(|storage| storage.available_bytes)
    {
        return Ok(roomiest);
    }
    let problem = format!(
        "the clone has to pass through node {node}, which has no storage that PVE can migrate from to `{}` ({})",
        wanted.id, wanted.kind
    );
    let help = format!(
        "keep a copy of the template on {}, or use a shared storage",
        wanted.node
    );
    Err(Error::setup(problem).help(help).at("storage"))
}
