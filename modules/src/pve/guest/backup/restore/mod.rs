//! `vm_restore` and `ct_restore`

mod change;
mod contents;
mod copy;
mod existing;
mod stub;

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{
    AtArgument, Error, Found, Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec, Wait,
};
use pvbook_pve::{Vmid, VolumeId};
use schemars::JsonSchema;
use serde::Deserialize;

use self::change::{Due, Target};
use self::contents::Contents;
pub(super) use self::contents::is_saved;
use crate::arguments::refuse_arguments;
use crate::pve::guest::attempts::{Outcome, PveTasks, outcome};
use crate::pve::guest::common::claim::{self, Claim};
use crate::pve::guest::common::{AUTO, GuestSelector, Search, check_name, check_unprotected};

use crate::pve::guest::{NAME, NODE, VMID};

pub(crate) static VM_SPEC: Spec = Spec::pve::<VmRestore>("vm_restore")
    .returns(&[VMID, NAME, NODE])
    .example(
        r#"
- vm_restore:
    archive: local:backup/vzdump-qemu-101-2025_01_31-02_00_00.vma.zst
    vmid: 901
    name: web1-copy
    node: pve1
"#,
    );

pub(crate) static CT_SPEC: Spec = Spec::pve::<CtRestore>("ct_restore")
    .returns(&[VMID, NAME, NODE])
    .example(
        r#"
- ct_restore:
    archive: local:backup/vzdump-lxc-301-2025_01_31-02_00_00.tar.zst
    vmid: 902
    name: cache1-copy
    node: pve1
"#,
    );

/// Makes a VM from a backup. It is left stopped.
///
/// A VM that exists is left as it is, unless `replace` is set. A new one needs a `node`, and takes a
/// free id if it has no `vmid`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmRestore {
    #[serde(flatten)]
    pub common: Restore,
    /// The storage for all of its disks; by default each goes to the one that it was on.
    pub storage: Option<String>,
}

/// Makes a container from a backup. It is left stopped.
///
/// A container that exists is left as it is, unless `replace` is set. A new one needs a `node`, and takes a
/// free id if it has no `vmid`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtRestore {
    #[serde(flatten)]
    pub common: Restore,
    /// The storage for all of its volumes; by default the one that its root volume was on.
    pub storage: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Restore {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The backup's volume id, as `vm_backup` and `ct_backup` return it.
    pub archive: String,
    /// The pool that a new guest joins.
    pub pool: Option<String>,
    /// Make it a copy that can run beside the original: new MAC addresses and, while the original exists, DHCP in
    /// place of static addresses and no `onboot`. By default that is so when its id is not the original's. In a
    /// play of several hosts, the original also counts as existing if its id is another host's `pve_vmid`.
    pub unique: Option<bool>,
    /// Overwrite the guest if it exists, on every run. It must be stopped, and loses its disks and snapshots.
    #[serde(default)]
    pub replace: bool,
    /// With `replace`: go ahead although that destroys volumes of the guest that are in no backup.
    #[serde(default)]
    pub destroy_unsaved: bool,
    /// The most KiB/s.
    pub bwlimit: Option<u64>,
}

pub(crate) enum Observed {
    Done(Report),
    Unsettled(Box<Plan>),
    Due(Box<Due>),
}

/// Pinned once the task has set out to make its guest, so that `replace` does not then overwrite it.
const MAKES: &str = "new";
/// Pinned once the task has seen its guest being restored.
const WAITED: &str = "waited for a restore";

fn label(kind: GuestKind) -> String {
    format!("restore the {}", kind.noun())
}

fn task_type(kind: GuestKind) -> &'static str {
    if kind == GuestKind::Vm {
        "qmrestore"
    } else {
        "vzrestore"
    }
}

impl Restore {
    fn check(&self, kind: GuestKind) -> Result<()> {
        refuse_arguments([(
            self.destroy_unsaved && !self.replace,
            "destroy_unsaved",
            "`destroy_unsaved` goes with `replace: true`",
        )])?;
        let volume = self.archive.parse::<VolumeId>().ok();
        let Some(name) = volume
            .as_ref()
            .and_then(|volume| volume.name().strip_prefix("backup/"))
        else {
            return Err(Error::invalid(format!(
                "`archive` takes a backup's volume id, not {:?}",
                self.archive
            ))
            .help("it reads STORAGE:backup/NAME; `pvesm list STORAGE` shows them")
            .at("archive"));
        };
        let other = if kind == GuestKind::Vm {
            GuestKind::Container
        } else {
            GuestKind::Vm
        };
        // As a backup server names it, and as a file storage does.
        let starts = [
            format!("{}/", other.prefix()),
            format!("vzdump-{}-", other.segment()),
        ];
        if starts.iter().any(|start| name.starts_with(start)) {
            return Err(
                Error::invalid(format!("{} is a {}'s backup", self.archive, other.noun()))
                    .help(format!("use `{}_restore`", other.prefix()))
                    .at("archive"),
            );
        }
        Ok(())
    }

    /// Refuses to overwrite a guest that is not the task's, or that is in use.
    async fn check_replaceable(&self, search: &Search<'_>, guest: &Guest) -> Result<()> {
        let pve = &search.pve;
        // A guest that is locked for a backup may only seem to run, and one that is being restored has no name.
        if let Some(wait) = pve.blocking_lock(guest).await? {
            return Err(wait.into());
        }
        search.owned(guest, "overwrite it")?;
        let prefix = guest.kind.prefix();
        check_unprotected(guest)?;
        if pve.power(guest).await?.running {
            return Err(Error::failed(format!("{guest} is running")).help(format!(
                "stop it first: `{prefix}_power: {{ state: stopped }}`"
            )));
        }
        match pve.wait_for_running_task(guest).await? {
            Some(wait) => Err(wait.into()),
            None => Ok(()),
        }
    }

    async fn newcomer(&self, search: &Search<'_>, vmid: Option<Vmid>) -> Result<Guest> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        let (Some(vmid), Some(node)) =
            (vmid, selector.node.as_deref().filter(|node| *node != AUTO))
        else {
            return Err(Error::failed(format!(
                "{selector} does not exist, and restoring it takes a node"
            ))
            .help("name one as `node` or `pve_node`"));
        };
        if let Some(name) = &selector.name {
            check_name(name).at("name")?;
        }
        if let Some(pool) = &self.pool {
            pve.pool(pool).await.at("pool")?;
        }
        observer.pin(MAKES, || Ok(true.into()))?;
        Ok(Guest::new(
            selector.kind,
            vmid,
            pve.node(node).await.at("node")?.name,
        ))
    }

    /// The task's guest or the stub of it, or else the id for a new one; and warnings of other stubs.
    async fn find(&self, search: &Search<'_>) -> Result<(Found, Option<Vmid>, Vec<String>)> {
        let Search { pve, selector, .. } = search;
        let (found, vmid) = pve.find_or_allocate(selector).await?;
        let mut warnings = Vec::new();
        if matches!(found, Found::Absent)
            && selector.vmid.is_none()
            && selector.kind == GuestKind::Vm
        {
            for stub in stub::all(pve).await? {
                if stub::is_left_by(pve, &stub, &self.archive).await? {
                    return Ok((Found::Guest(Box::new(stub)), None, Vec::new()));
                }
                let Guest { vmid, node, .. } = stub;
                warnings.push(format!(
                    "VM {vmid} on {node} has no name and no disks, as a failed restore leaves it"
                ));
            }
        }
        Ok((found, vmid, warnings))
    }

    /// Whether this task, or a killed run whose restore it has waited for, has restored `guest`.
    async fn has_restored(&self, search: &Search<'_>, guest: &Guest) -> Result<bool> {
        let Search { observer, pve, .. } = search;
        if observer.pinned(MAKES).is_some() {
            return Ok(observer.done(&label(guest.kind)).is_some() || observer.anything_uncertain());
        }
        let kind = guest.kind;
        match outcome(observer, pve, guest, &label(kind), task_type(kind)).await? {
            Outcome::NotDone => Ok(false),
            Outcome::Done => Ok(true),
            Outcome::Inherited(task) => stub::restores(pve, &task, &self.archive).await,
        }
    }

    async fn observe(
        &self,
        observer: &Observer,
        kind: GuestKind,
        storage: Option<&str>,
    ) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        // The backup may be a template's, which PVE restores as one.
        search.allow_template = !self.replace
            || observer.done(&label(kind)).is_some()
            || observer.uncertain(&label(kind));
        let (found, vmid, warnings) = self.find(&search).await?;
        let pve = &search.pve;
        if let Found::Guest(guest) | Found::Unnamed(guest) = &found {
            // Noted before any wait, so that the result of a killed run's restore can be taken afterwards.
            if guest.lock() == Some("create") || stub::is_stub(guest) {
                observer.pin(WAITED, || Ok(true.into()))?;
                PveTasks::observe(observer, pve, guest, task_type(kind)).await?;
            }
            if stub::is_stub(guest) {
                return self.over_stub(&search, guest, storage).await;
            }
        }
        let Some(guest) = search.check_identity(found).await? else {
            let new = self.newcomer(&search, vmid).await?;
            let target = Target::Free {
                automatic: search.selector.vmid.is_none(),
            };
            let mut due = self.due(&search, new, target, storage).await?;
            due.contents.warnings.extend(warnings);
            return Ok(Observed::Due(due));
        };
        if let Some(plan) = claim::settle(&search, &guest).await? {
            return Ok(Observed::Unsettled(Box::new(plan)));
        }
        let may_have_restored =
            self.replace || observer.pinned(WAITED).is_some() || observer.pinned(MAKES).is_some();
        let restored = may_have_restored && self.has_restored(&search, &guest).await?;
        if self.replace && !restored && observer.pinned(MAKES).is_none() {
            self.check_replaceable(&search, &guest).await?;
            let target = Target::Guest(Box::new(guest.clone()));
            return Ok(Observed::Due(
                self.due(&search, guest, target, storage).await?,
            ));
        }
        let report = Report::about(guest.subject());
        Ok(Observed::Done(if restored {
            report.changed(true)
        } else {
            report.warn_all(existing::differences(pve, &guest, self, storage).await?)
        }))
    }

    async fn over_stub(
        &self,
        search: &Search<'_>,
        stub: &Guest,
        storage: Option<&str>,
    ) -> Result<Observed> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        if let Some(wait) = pve.wait_for_running_task(stub).await? {
            return Err(wait.into());
        }
        // The restore may have ended between the two reads.
        if !matches!(pve.guest(stub.vmid).await?, Found::Guest(now) if stub::is_stub(&now)) {
            return Err(Wait::new(format!("the restore of {stub} to end")).into());
        }
        let has_sent = observer.uncertain(&label(stub.kind));
        if has_sent || (selector.name.is_none() && !self.replace) {
            let help = if has_sent {
                stub::advice(stub)
            } else {
                "to restore over it, give `name` or set `replace: true`".to_owned()
            };
            return Err(
                Error::failed(format!("{stub} is empty, as a failed restore leaves it")).help(help),
            );
        }
        observer.pin(MAKES, || Ok(true.into()))?;
        Ok(Observed::Due(
            self.due(search, stub.clone(), Target::Stub, storage)
                .await?,
        ))
    }

    /// The restore that makes `guest`, of which only the id and the node count unless it is overwritten.
    async fn due(
        &self,
        search: &Search<'_>,
        guest: Guest,
        target: Target,
        storage: Option<&str>,
    ) -> Result<Box<Due>> {
        let pve = &search.pve;
        pve.usable(guest.vmid)?;
        let mut contents = Contents::read(search, guest, self, storage).await?;
        let mut losses = Vec::new();
        if let Target::Guest(old) = &target {
            // With only an id to go by, the backup's own name tells a mistyped one.
            let name = contents.after.name();
            if search.selector.name.is_none() && old.name() != name {
                return Err(Error::failed(format!(
                    "{} is a backup of `{name}`, not of {old}; nothing was changed",
                    self.archive
                ))
                .help("to overwrite it all the same, give its `name` as well")
                .at("archive"));
            }
            losses = existing::losses(pve, old, &contents, self.destroy_unsaved).await?;
            contents.warnings.extend(self.misplaced(pve, old).await?);
        }
        let new = &contents.after;
        let pool = self.pool.as_deref();
        let claim = match &target {
            Target::Guest(old) => Claim::of(old)?,
            // A copy may not take the name of any guest, whoever made that one.
            _ => {
                Claim::first_among(
                    search,
                    new,
                    pool,
                    &claim::earlier_namesakes(search, new).await?,
                )
                .await?
            }
        };
        if claim::may_mark(pve, new, pool).await? {
            // The backup's own record of a fleet may be long out of date.
            let membership = match &target {
                Target::Guest(old) => Membership::of(old)?,
                _ => search.membership_of_new(new).await?,
            };
            contents.mark(
                &self.archive,
                claim.map(Claim::word).as_deref(),
                membership.as_ref(),
            )?;
        }
        Ok(Box::new(Due {
            contents,
            target,
            losses,
        }))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        Ok(match observed {
            Observed::Done(report) => report.into(),
            Observed::Unsettled(plan) => *plan,
            Observed::Due(due) => self.change(*due).into(),
        })
    }
}

impl Module for VmRestore {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check(GuestKind::Vm)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common
            .observe(observer, GuestKind::Vm, self.storage.as_deref())
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.common.plan(observed)
    }
}

impl Module for CtRestore {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check(GuestKind::Container)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common
            .observe(observer, GuestKind::Container, self.storage.as_deref())
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.common.plan(observed)
    }
}
