//! `vm_restore`

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Look, Module, Plan, Report, Result, Spec, Step, Storage,
};
use pvbook_pve::{Request, VolumeId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::archives;
use crate::guest::{AUTO, Naming, Ready, Search, at_work, check_name, hindrance, ready};
use crate::lifecycle::attempts::has_run;
use crate::vm::drive::Drive;
use crate::vm::{NAME, NODE, VMID};

const RESTORE: &str = "restore the VM";

pub(crate) static SPEC: Spec = Spec::pve::<VmRestore>("vm_restore").returns(&[VMID, NAME, NODE]).example(
    r#"
- vm_restore:
    archive: local:backup/vzdump-qemu-101-2025_01_31-02_00_00.vma.zst
    vmid: 901
    name: web1-copy
    node: pve1
    unique: true
"#,
);

/// Makes a VM from a backup. It is left stopped.
///
/// A VM that exists is left as it is, unless `replace` is set. A new one needs its `vmid` and `node`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmRestore {
    #[serde(flatten)]
    guest: Naming,
    /// The backup's volume id, as `vm_backup` returns it.
    archive: String,
    /// The storage for all of its disks; by default each goes to the one that it was on.
    storage: Option<String>,
    /// The pool that a new VM joins.
    pool: Option<String>,
    /// Draw new MAC addresses, for a copy that will run beside the original.
    #[serde(default)]
    unique: bool,
    /// Overwrite the VM if it exists, on every run. It must be stopped, and loses its disks and snapshots.
    #[serde(default)]
    replace: bool,
    /// The most KiB/s.
    bwlimit: Option<u64>,
}

pub(crate) enum Seen {
    Done(Guest),
    Due { after: Guest, replaces: bool, storages: Vec<Storage> },
}

fn leftover(Guest { vmid, node, .. }: &Guest) -> String {
    format!(
        "PVE keeps what a failed restore has made: if VM {vmid} is there with no disks, on {node}, run `qm destroy {vmid}`"
    )
}

impl VmRestore {
    /// Whether the VM that is there is still to be overwritten.
    async fn replaces(&self, search: &Search<'_>, guest: &Guest) -> Result<Ready<bool>> {
        let Search { look, pve, .. } = search;
        if let Some(wait) = hindrance(look, pve, guest).await?.filter(|_| self.replace) {
            return Ok(Ready::After(wait));
        }
        if !self.replace
            || look.pinned("new").is_some()
            || ready!(has_run(look, pve, guest, RESTORE, "qmrestore").await?)
        {
            return Ok(Ready::Now(false));
        }
        search.owned(guest, "overwrite it")?;
        if guest.get("protection") == Some("1") {
            return Err(Error::failed(format!("{guest} is protected"))
                .help("lift that first: `vm_config: { protection: false }`"));
        }
        if pve.power(guest).await?.running {
            return Err(Error::failed(format!("{guest} is running"))
                .help("stop it first: `vm_power: { state: stopped }`"));
        }
        Ok(at_work(pve, guest).await?.map_or(Ready::Now(true), Ready::After))
    }

    async fn newcomer(&self, search: &Search<'_>) -> Result<Guest> {
        let Search { look, pve, selector, .. } = search;
        let (Some(vmid), Some(node)) = (selector.vmid, selector.node.as_deref().filter(|node| *node != AUTO))
        else {
            return Err(Error::failed(format!(
                "{selector} does not exist, and restoring it takes an id and a node"
            ))
            .help("give `vmid` and `node`, or set `pve_vmid` and `pve_node`"));
        };
        selector.name.as_deref().map_or(Ok(()), check_name)?;
        if let Some(pool) = &self.pool {
            pve.pool(pool).await?;
        }
        look.pin("new", || Ok(true.into()))?;
        Ok(Guest::new(GuestKind::Vm, vmid, pve.node(node).await?.name))
    }

    fn request(&self, after: &Guest, replaces: bool) -> Request {
        let flag = |on: bool| on.then(|| "1".to_owned());
        let optional = [
            ("name", after.get("name").map(str::to_owned)),
            ("storage", self.storage.clone()),
            ("pool", self.pool.clone().filter(|_| !replaces)),
            ("unique", flag(self.unique)),
            ("force", flag(replaces)),
            ("bwlimit", self.bwlimit.map(|limit| limit.to_string())),
        ];
        let request = Request::post(format!("/nodes/{}/qemu", after.node))
            .param("vmid", after.vmid)
            .param("archive", &self.archive);
        let given = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
        given.fold(request, |request, (key, value)| request.param(key, value))
    }
}

impl Module for VmRestore {
    type Seen = Ready<Seen>;

    fn check(&self) -> Result<()> {
        let volume = self.archive.parse::<VolumeId>().ok();
        let name = volume.as_ref().and_then(|volume| volume.name().strip_prefix("backup/"));
        match name {
            Some(name) if name.starts_with("ct/") || name.starts_with("vzdump-lxc-") => {
                Err(Error::invalid(format!("{} is a container's backup", self.archive)))
            }
            Some(_) => Ok(()),
            None => {
                Err(Error::invalid(format!("`archive` takes a backup's volume id, not {:?}", self.archive))
                    .help("it reads STORAGE:backup/NAME; `pvesm list STORAGE` shows them"))
            }
        }
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let mut search = self.guest.search(look, GuestKind::Vm).await?;
        // The backup may be a template's, which PVE restores as one.
        search.allow_template = !self.replace || look.done(RESTORE).is_some() || look.uncertain(RESTORE);
        let pve = &search.pve;
        let (mut after, replaces) = match ready!(search.optional().await?) {
            Some(guest) if ready!(self.replaces(&search, &guest).await?) => (guest, true),
            Some(guest) if guest.config.is_empty() => {
                return Err(Error::failed(format!("{guest} is empty, as a failed restore leaves it"))
                    .help(leftover(&guest)));
            }
            Some(guest) => return Ok(Ready::Now(Seen::Done(guest))),
            None => (self.newcomer(&search).await?, false),
        };
        pve.usable(after.vmid)?;
        after.config = archives::config(pve, &after.node, &self.archive).await?;
        after.config.extend(search.selector.name.clone().map(|name| ("name".to_owned(), name)));
        after.pending.clear();
        let mut storages = Vec::new();
        for drive in Drive::all(&after)?.into_iter().filter(Drive::is_owned) {
            let id = self.storage.as_deref().or(drive.storage()).unwrap_or_default().to_owned();
            storages.push(pve.storage(&after.node, &id, Some("images")).await?);
            after.config.insert(drive.slot.clone(), drive.foreseen(after.vmid, &id)?.props.to_string());
        }
        Ok(Ready::Now(Seen::Due { after, replaces, storages }))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| {
            let (after, replaces, storages) = match seen {
                Seen::Done(guest) => return Ok(Report::about(guest.subject()).into()),
                Seen::Due { after, replaces, storages } => (after, replaces, storages),
            };
            let Guest { vmid, node, .. } = &after;
            let mut step = Step::api(RESTORE, self.request(&after, replaces)).on_guest(*vmid).heavy(node);
            for storage in &storages {
                step = step.loads(storage).requires(storage.acl(), "Datastore.AllocateSpace");
            }
            // PVE sees the name as a setting that overrides the archive's.
            if !after.name().is_empty() {
                step = step.requires(after.acl(), "VM.Config.Options");
            }
            let diff = if replaces {
                step = step.requires_any(after.acl(), &["VM.Backup", "VM.Allocate"]);
                Diff::value("state", Some("current".into()), Some(self.archive.clone()))
                    .impact(Impact::Destroys)
            } else {
                let leftover = leftover(&after);
                step = step
                    .requires(
                        self.pool.as_ref().map_or(after.acl(), |pool| format!("/pool/{pool}")),
                        "VM.Allocate",
                    )
                    .raced_if("already exists on node")
                    .explain(move |text| text.contains("task").then(|| leftover.clone()));
                if let Some(pool) = &self.pool {
                    step = step.predicts_fact(format!("pool of {}", after.acl()), pool.as_str());
                }
                Diff::value("vm", None, Some(format!("{after} on {node}, from {}", self.archive)))
            };
            Ok(Change::new(Report::about(after.subject())).step(step.predicts(after)).diff(diff).into())
        })
    }
}
