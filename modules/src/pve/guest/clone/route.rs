//! How a clone gets to its node and storage, and the request that makes it.
//!
//! PVE clones straight to another node only from and to shared storage. Otherwise the clone is made beside its
//! template and then moved, with the marker saying where to.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Plan, Pve, Report, Result, Step, Storage,
};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Request, Vmid};

use super::{CLONE, VmClone, source};
use crate::pve::guest::addresses::draw_macs;
use crate::pve::guest::cloud_init::stale_volume::explain_stale_volume;
use crate::pve::guest::common::claim::Claim;
use crate::pve::guest::common::{AUTO, Description, Marker, Search, check_name, claim_id};
use crate::pve::guest::drive::{Drive, Format, check_format};
use crate::pve::guest::settings::{self, Context};

/// Storage types whose templates can be linked to.
pub(crate) const LINKABLE: &[&str] = &[
    "dir",
    "nfs",
    "cifs",
    "glusterfs",
    "btrfs",
    "lvmthin",
    "zfspool",
    "zfs",
    "rbd",
];
/// Keys that a clone does not inherit.
const DROPPED: &[&str] = &[
    "template",
    "lock",
    "parent",
    "snaptime",
    "vmstate",
    "runningcpu",
    "runningmachine",
];

pub(crate) struct Route {
    source: Guest,
    /// The VM as the clone task will leave it.
    clone: Guest,
    destination: NodeName,
    automatic: bool,
    full: bool,
    /// The `storage` of the request, which for a clone that moves on may be only a stop on the way.
    storage: Option<Storage>,
    /// The storages that get a volume.
    loaded: Vec<Storage>,
    bridges: Vec<String>,
}

impl Route {
    pub(super) async fn observe(
        task: &VmClone,
        search: &Search<'_>,
        vmid: Vmid,
        name: &str,
    ) -> Result<Self> {
        let (pve, kind) = (&search.pve, search.selector.kind);
        pve.usable(vmid)?;
        let mut problems = Vec::from_iter(check_name(name).err());
        let node = match search.selector.node.as_deref() {
            Some(AUTO) => {
                let inherited = source::memory(pve, kind, &task.template).await?;
                let chosen = crate::pve::guest::place(
                    pve,
                    name,
                    task.storage.as_deref(),
                    &task.settings,
                    inherited,
                )
                .await?;
                Some(pve.node(chosen.as_str()).await?)
            }
            Some(node) => pve
                .node(node)
                .await
                .map_err(|problem| problems.push(problem))
                .ok(),
            None => None,
        };
        if let Some(node) = node.as_ref().filter(|node| !node.online) {
            return Err(Error::unreachable(format!(
                "cannot make `{name}`: node {} is offline",
                node.name
            )));
        }
        let node = node.map(|node| node.name);
        let source = source::find(pve, kind, &task.template, node.as_ref())
            .await
            .map_err(|problem| problems.push(problem))
            .ok();
        let destination = node.or_else(|| Some(source.as_ref()?.node.clone()));
        let mut storage = None;
        if let (Some(id), Some(node)) = (&task.storage, &destination) {
            storage = pve
                .storage(node, id, Some(kind.disk_content()))
                .await
                .map_err(|problem| problems.push(problem))
                .ok();
        }
        if let Some(pool) = &task.pool {
            problems.extend(pve.pool(pool).await.err());
        }
        let (Some(mut source), Some(destination), true) =
            (source, destination.clone(), problems.is_empty())
        else {
            if let Some(node) = &destination {
                problems.extend(task.settings.problems_on(pve, node).await);
            }
            return Error::all(problems).and(Err(search.absent()));
        };
        if source.lock().is_some()
            && let Some(wait) = source::locked(search, &source).await?
        {
            return Err(wait.into());
        }
        if let Some(snapshot) = &task.snapshot {
            source = source::at_snapshot(pve, source, snapshot).await?;
        }
        if kind == GuestKind::Container {
            source::check_container(pve, &source, task.snapshot.is_some()).await?;
        }
        let clone = Guest::new(kind, vmid, destination.clone());
        let automatic = search.selector.vmid.is_none();
        let mut route = Self {
            source,
            clone,
            destination,
            automatic,
            full: true,
            storage,
            loaded: Vec::new(),
            bridges: Vec::new(),
        };
        let wanted = route.storage.clone();
        route.choose(task, pve).await?;
        // PVE falls back to the storage's own format in silence, which community.proxmox's playbooks rely on.
        if let Some(format) = task.format.filter(|_| !search.observer.is_delegated()) {
            for storage in wanted.iter().chain(&route.loaded) {
                check_format(pve, storage, format).await?;
            }
        }
        route.foresee(
            task,
            name,
            search.observer.pinned(super::UNTIL_FINISHED).is_some(),
        )?;
        if let Some(claim) = Claim::first(search, &route.clone, task.pool.as_deref()).await? {
            let mut description = Description::of(&route.clone)?;
            description.set(Marker::CLAIM, Some(claim.word()));
            route
                .clone
                .config
                .insert("description".into(), description.encode()?);
        }
        route.check(task, search).await.map(|()| route)
    }

    /// Decides on linked or full, and on the node and storage that the clone task writes to.
    async fn choose(&mut self, task: &VmClone, pve: &Pve<'_>) -> Result<()> {
        let Self {
            source,
            destination,
            ..
        } = &*self;
        let content = source.kind.disk_content();
        // A local cloud-init drive rules out a direct clone to another node. It is always copied, so it ties no linked one.
        let (mut own, mut tied_by, mut has_local) = (Vec::new(), None, false);
        let mut no_link = (!source.is_template()).then(|| "it is no template".to_owned());
        for drive in Drive::all(source)? {
            let Some(id) = drive.storage() else { continue };
            let storage = match pve.storage(&source.node, id, None).await {
                Ok(storage) => storage,
                // A login need not see the storages that it only reads from.
                Err(_) if self.storage.is_some() || !drive.is_owned() => continue,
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
            has_local |= !storage.shared;
            if drive.is_owned() && !drive.is_cloud_init() {
                tied_by = tied_by.or((!storage.shared).then(|| storage.clone()));
                no_link = no_link.or(link_obstacle(source, &drive, &storage));
            }
            own.extend(drive.is_owned().then_some(storage));
        }
        let moves = source.node != *destination
            && (has_local || self.storage.as_ref().is_some_and(|storage| !storage.shared));
        let must_copy = no_link.is_some() || (moves && tied_by.is_some());
        let full = task
            .full
            .unwrap_or(must_copy || task.storage.is_some() || task.format.is_some());
        // LVM-thin and Ceph also link to a snapshot, of any guest.
        if let Some(why) = no_link.filter(|_| !full && task.snapshot.is_none()) {
            return Err(Error::setup(format!("PVE cannot make a linked clone of {source}: {why}")).help(
                format!(
                    "set `full: true`; or, where the storage can link, run `{}_to_template` on the source",
                    source.kind.prefix()
                ),
            ));
        }
        if let Some(local) = tied_by.as_ref().filter(|_| moves && !full) {
            return Err(Error::setup(format!(
                "a linked clone of {source} cannot leave {}: `{}` is not shared",
                source.node, local.id
            ))
            .help(format!(
                "set `full: true`, or keep a copy of the template on {destination}"
            )));
        }
        match &self.storage {
            Some(wanted) if moves => {
                self.storage = Some(
                    match pve.storage(&source.node, &wanted.id, Some(content)).await {
                        Ok(same) => same,
                        Err(_) => way_station(pve, &source.node, content, wanted).await?,
                    },
                );
            }
            Some(_) => {}
            None => {
                for storage in own.iter().filter(|_| source.node != *destination) {
                    pve.storage(destination, &storage.id, Some(content)).await?;
                }
            }
        }
        if moves {
            self.clone.node = self.source.node.clone();
        }
        self.loaded = self.storage.clone().map_or(own, |storage| vec![storage]);
        self.full = full;
        Ok(())
    }

    fn foresee(&mut self, task: &VmClone, name: &str, marked: bool) -> Result<()> {
        let Self { source, clone, .. } = self;
        let mut marker = Marker::made(clone.vmid);
        // Even a direct clone shows on the source's node, unlocked, just before it moves.
        marker.set(
            Marker::PLACE,
            (marked || source.node != self.destination).then(|| self.destination.to_string()),
        );
        crate::pve::guest::revoked_keys::note_inherited(source, &mut marker)?;
        super::origin::record(&mut marker, source, task.snapshot.as_deref(), self.full)?;
        let inherited = Description::plain(source.get("description").unwrap_or_default());
        let text = task.settings.description().map_or(inherited, str::to_owned);
        for key in source.config.keys().chain(source.pending.keys()) {
            let Some(value) = settings::in_effect(source, key) else {
                continue;
            };
            let value = match Drive::at(source, key)? {
                _ if DROPPED.contains(&key.as_str()) || key.starts_with("unused") => continue,
                Some(drive) if drive.is_owned() => {
                    let storage = self
                        .storage
                        .as_ref()
                        .map(|storage| storage.id.as_str())
                        .or(drive.storage());
                    let storage = storage.unwrap_or_default().to_owned();
                    let mut own = drive.clone().foreseen(
                        clone.vmid,
                        &storage,
                        task.format.map(Format::word),
                    )?;
                    // A linked volume's name begins with its base's, where it depends on that.
                    let depends = |on: &Storage| {
                        on.id == storage && !matches!(on.kind.as_str(), "lvmthin" | "btrfs")
                    };
                    if !self.full && !drive.is_cloud_init() && self.loaded.iter().any(depends) {
                        own.props.set(
                            "file",
                            &format!("{}/vm-{}-{key}-new", drive.volume(), clone.vmid),
                        )?;
                    }
                    own.props.to_string()
                }
                _ => value.to_owned(),
            };
            clone.config.insert(key.clone(), value);
        }
        draw_macs(clone)?;
        clone
            .config
            .insert(clone.kind.name_key().into(), name.to_owned());
        clone.config.insert(
            "description".into(),
            Description {
                text,
                marker: Some(marker),
            }
            .encode()?,
        );
        clone.take_origin_of(source);
        Ok(())
    }

    /// Tries the settings on the VM that is to be, so that nothing is cloned that could not then be finished.
    async fn check(&mut self, task: &VmClone, search: &Search<'_>) -> Result<()> {
        let pve = &search.pve;
        let placed =
            super::placement::arrived(&self.clone, &self.destination, task.storage.as_deref())?;
        let mut problems = Vec::from_iter(
            Context::observe(search.observer, pve, placed, &task.settings, false)
                .await
                .err(),
        );
        for (key, value) in &self.source.config {
            let device = settings::host_device(key, value).filter(|_| !pve.is_root());
            problems.extend(
                device.map(|problem| problem.context(format_args!("cannot clone {}", self.source))),
            );
            if key.starts_with("net") {
                let nic = Props::parse(key, value)?;
                self.bridges
                    .extend(settings::bridge(pve, &self.source.node, &nic, false).await?);
            }
        }
        Error::all(problems)
    }

    pub(super) fn plan(self, task: &VmClone) -> Result<Plan> {
        let Self { source, clone, .. } = &self;
        let format = task.format.map(|format| format.word().to_owned());
        let optional = [
            ("description", clone.get("description").map(str::to_owned)),
            (
                "target",
                (clone.node != source.node).then(|| clone.node.to_string()),
            ),
            (
                "storage",
                self.storage.as_ref().map(|storage| storage.id.clone()),
            ),
            ("pool", task.pool.clone()),
            ("snapname", task.snapshot.clone()),
            ("format", format),
            ("bwlimit", task.bwlimit.map(|limit| limit.to_string())),
        ];
        let request = Request::post(source.path("/clone"))
            .param("newid", clone.vmid)
            .param(clone.kind.name_key(), clone.name())
            .param("full", u8::from(self.full));
        let request = optional
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .fold(request, |request, (key, value)| request.param(key, value));

        let created = Effect::create_guest(clone.clone());
        let step = match clone.kind {
            GuestKind::Vm => Step::api(CLONE, request, created),
            // PVE locks a container while it is cloned, so its clones queue here instead of failing there.
            GuestKind::Container => Step::api("clone the container", request, created)
                .exclusive(format!("guest {}", source.vmid))
                .raced_if("already exists on node"),
        };
        let mut step = claim_id(step, clone, self.automatic)
            .heavy(&source.node)
            .workload(format!("{source} {} {:?}", self.full, task.storage))
            .requires(source.acl(), "VM.Clone")
            .requires(clone.acl(), "VM.Allocate")
            .raced_if("config file already exists")
            .raced_if("failed: File exists");
        if let Some(pool) = &task.pool {
            step = step.effect(Effect::join_pool(clone.vmid, pool));
        }
        for storage in &self.loaded {
            step = step
                .loads(storage)
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        let step = self
            .bridges
            .iter()
            .fold(step, |step, acl| step.requires(acl, "SDN.Use"));
        let cloud_init = Drive::cloud_init(clone)?;
        let holder = self
            .loaded
            .iter()
            .find(|storage| cloud_init.as_ref().and_then(Drive::storage) == Some(&storage.id))
            .cloned();
        let vmid = clone.vmid;
        let unlock = format!(
            "if no task holds the lock, run `pct unlock {}` on {}",
            source.vmid, source.node
        );
        let step = step.explain(move |text| match text.contains("CT is locked") {
            true => Some(unlock.clone()),
            false => explain_stale_volume(text, vmid, holder.as_ref()?),
        });

        let kind = if self.full { "full" } else { "linked" };
        let on = task
            .storage
            .as_ref()
            .map(|storage| format!(", storage {storage}"))
            .unwrap_or_default();
        let diff = Diff::value(
            clone.kind.noun().to_lowercase(),
            None,
            Some(format!(
                "{kind} clone of {source} on {}{on}",
                self.destination
            )),
        );
        let text = task.settings.description().filter(|text| !text.is_empty());
        let description = text.map(|text| Diff::value("description", None, Some(text.to_owned())));
        Ok(Change::new(Report::about(clone.subject()))
            .step(step)
            .diff(diff)
            .diffs(description)
            .into())
    }
}

/// Why PVE cannot link to this disk of a template. It links only to a base volume, which a disk is not after
/// `qm set --template 1` or a conversion that was cut short (pve-storage, `volume_has_feature`).
fn link_obstacle(source: &Guest, disk: &Drive, storage: &Storage) -> Option<String> {
    if !can_link(source.kind, storage) {
        return Some(format!(
            "{} is on `{}`, of type {}",
            disk.slot, storage.id, storage.kind
        ));
    }
    let name = disk.volume().rsplit([':', '/']).next().unwrap_or_default();
    // A forecast does not know the names that a conversion will give to new volumes, or to a container's.
    let is_unknown =
        source.digest.is_none() && (source.kind == GuestKind::Container || name.contains("-new"));
    (!name.starts_with("base") && !is_unknown).then(|| format!("{} is no base volume", disk.slot))
}

/// Whether a template on this storage can be linked to. In files that takes qcow2, which no container can mount.
fn can_link(kind: GuestKind, storage: &Storage) -> bool {
    let in_files = matches!(storage.kind.as_str(), "dir" | "nfs" | "cifs" | "glusterfs");
    LINKABLE.contains(&storage.kind.as_str()) && (kind == GuestKind::Vm || !in_files)
}

/// A storage of the source's node to hold the clone until it moves. Disks on a shared one would not move with it.
async fn way_station(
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
    pve.storages(node).await?.into_iter().filter(usable).max_by_key(|storage| storage.available_bytes).ok_or_else(|| {
        Error::setup(format!(
            "the clone has to pass through node {node}, which has no storage that PVE can migrate from to `{}` ({})",
            wanted.id, wanted.kind
        ))
        .help(format!("keep a copy of the template on {}, or use a shared storage", wanted.node))
    })
}
