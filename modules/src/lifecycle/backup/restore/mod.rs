//! `vm_restore` and `ct_restore`

mod contents;

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Look, Module, Plan, Report, Result, Spec, Step,
};
use pvbook_pve::{Request, Vmid, VolumeId};
use schemars::JsonSchema;
use serde::Deserialize;

use self::contents::Contents;
use crate::arguments::refuse_if;
use crate::guest::{AUTO, Naming, Ready, Search, at_work, check_name, claim_id, hindrance, ready};
use crate::lifecycle::attempts::has_run;
use crate::lifecycle::snapshot;
use crate::vm::settings::password;
use crate::vm::{NAME, NODE, VMID};

pub(crate) static VM_SPEC: Spec = Spec::pve::<VmRestore>("vm_restore").returns(&[VMID, NAME, NODE]).example(
    r#"
- vm_restore:
    archive: local:backup/vzdump-qemu-101-2025_01_31-02_00_00.vma.zst
    vmid: 901
    name: web1-copy
    node: pve1
    unique: true
"#,
);

pub(crate) static CT_SPEC: Spec = Spec::pve::<CtRestore>("ct_restore").returns(&[VMID, NAME, NODE]).example(
    r#"
- ct_restore:
    archive: local:backup/vzdump-lxc-301-2025_01_31-02_00_00.tar.zst
    vmid: 902
    name: cache1-copy
    node: pve1
    unique: true
"#,
);

/// Makes a VM from a backup. It is left stopped.
///
/// A VM that exists is left as it is, unless `replace` is set. A new one needs a `node`, and takes a
/// free id if it has no `vmid`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmRestore {
    #[serde(flatten)]
    common: Restore,
    /// The storage for all of its disks; by default each goes to the one that it was on.
    storage: Option<String>,
}

/// Makes a container from a backup. It is left stopped.
///
/// A container that exists is left as it is, unless `replace` is set. A new one needs a `node`, and takes a
/// free id if it has no `vmid`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtRestore {
    #[serde(flatten)]
    common: Restore,
    /// The storage for all of its volumes; by default the one that its root volume was on.
    storage: Option<String>,
    /// With `replace`: go ahead although the container has volumes that the backup lacks. PVE destroys them.
    #[serde(default)]
    destroy_unsaved: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Restore {
    #[serde(flatten)]
    guest: Naming,
    /// The backup's volume id, as `vm_backup` and `ct_backup` return it.
    archive: String,
    /// The pool that a new guest joins.
    pool: Option<String>,
    /// Draw new MAC addresses, for a copy that will run beside the original.
    #[serde(default)]
    unique: bool,
    /// Overwrite the guest if it exists, on every run. It must be stopped, and loses its disks and snapshots.
    #[serde(default)]
    replace: bool,
    /// The most KiB/s.
    bwlimit: Option<u64>,
}

pub(crate) enum Seen {
    Done(Guest),
    /// `old` is the guest that is overwritten, and `automatic` whether pvbook chose the id.
    Due {
        contents: Contents,
        old: Option<Box<Guest>>,
        automatic: bool,
    },
}

fn label(kind: GuestKind) -> String {
    format!("restore the {}", kind.noun())
}

fn leftover(Guest { vmid, node, .. }: &Guest) -> String {
    format!(
        "PVE keeps what a failed restore has made: if VM {vmid} is there with no disks, on {node}, run `qm destroy {vmid}`"
    )
}

impl Restore {
    fn check(&self, kind: GuestKind) -> Result<()> {
        let volume = self.archive.parse::<VolumeId>().ok();
        let Some(name) = volume.as_ref().and_then(|volume| volume.name().strip_prefix("backup/")) else {
            return Err(Error::invalid(format!(
                "`archive` takes a backup's volume id, not {:?}",
                self.archive
            ))
            .help("it reads STORAGE:backup/NAME; `pvesm list STORAGE` shows them"));
        };
        let other = if kind == GuestKind::Vm { GuestKind::Container } else { GuestKind::Vm };
        // As a backup server names it, and as a file storage does.
        let starts = [format!("{}/", other.prefix()), format!("vzdump-{}-", other.segment())];
        if starts.iter().any(|start| name.starts_with(start)) {
            return Err(Error::invalid(format!("{} is a {}'s backup", self.archive, other.noun()))
                .help(format!("use `{}_restore`", other.prefix())));
        }
        Ok(())
    }

    /// Whether the guest that is there is still to be overwritten.
    async fn replaces(&self, search: &Search<'_>, guest: &Guest) -> Result<Ready<bool>> {
        let Search { look, pve, .. } = search;
        if !self.replace || look.pinned("new").is_some() {
            return Ok(Ready::Now(false));
        }
        if let Some(wait) = hindrance(look, pve, guest).await? {
            return Ok(Ready::After(wait));
        }
        let task = if guest.kind == GuestKind::Vm { "qmrestore" } else { "vzrestore" };
        if ready!(has_run(look, pve, guest, &label(guest.kind), task).await?) {
            return Ok(Ready::Now(false));
        }
        search.owned(guest, "overwrite it")?;
        let prefix = guest.kind.prefix();
        if guest.get("protection") == Some("1") {
            return Err(Error::failed(format!("{guest} is protected"))
                .help(format!("lift that first: `{prefix}_config: {{ protection: false }}`")));
        }
        if pve.power(guest).await?.running {
            return Err(Error::failed(format!("{guest} is running"))
                .help(format!("stop it first: `{prefix}_power: {{ state: stopped }}`")));
        }
        Ok(at_work(pve, guest).await?.map_or(Ready::Now(true), Ready::After))
    }

    async fn newcomer(&self, search: &Search<'_>, vmid: Option<Vmid>) -> Result<Guest> {
        let Search { look, pve, selector, .. } = search;
        let (Some(vmid), Some(node)) = (vmid, selector.node.as_deref().filter(|node| *node != AUTO)) else {
            return Err(Error::failed(format!("{selector} does not exist, and restoring it takes a node"))
                .help("name one as `node` or `pve_node`"));
        };
        selector.name.as_deref().map_or(Ok(()), check_name)?;
        if let Some(pool) = &self.pool {
            pve.pool(pool).await?;
        }
        look.pin("new", || Ok(true.into()))?;
        Ok(Guest::new(selector.kind, vmid, pve.node(node).await?.name))
    }

    async fn observe(&self, look: &Look, kind: GuestKind, storage: Option<&str>) -> Result<Ready<Seen>> {
        let mut search = self.guest.search(look, kind).await?;
        // The backup may be a template's, which PVE restores as one.
        search.allow_template =
            !self.replace || look.done(&label(kind)).is_some() || look.uncertain(&label(kind));
        let (found, vmid) = search.pve.find_or_allocate(&search.selector).await?;
        let (target, old) = match ready!(search.judge(found).await?) {
            Some(guest) if ready!(self.replaces(&search, &guest).await?) => {
                (guest.clone(), Some(Box::new(guest)))
            }
            Some(guest) if guest.config.is_empty() && kind == GuestKind::Vm => {
                return Err(Error::failed(format!("{guest} is empty, as a failed restore leaves it"))
                    .help(leftover(&guest)));
            }
            Some(guest) => return Ok(Ready::Now(Seen::Done(guest))),
            None => (self.newcomer(&search, vmid).await?, None),
        };
        search.pve.usable(target.vmid)?;
        let contents = Contents::read(&search, target, &self.archive, storage, self.unique).await?;
        // With only an id to go by, the backup's own name tells a mistyped one.
        let name = contents.after.name();
        if let Some(old) = old.as_ref().filter(|old| search.selector.name.is_none() && old.name() != name)
            && !old.config.is_empty()
        {
            return Err(Error::failed(format!(
                "{} is a backup of `{name}`, not of {old}; nothing was changed",
                self.archive
            ))
            .help("to overwrite it all the same, give its `name` as well"));
        }
        let automatic = old.is_none() && search.selector.vmid.is_none();
        Ok(Ready::Now(Seen::Due { contents, old, automatic }))
    }

    fn request(&self, contents: &Contents, replaces: bool) -> Request {
        let after = &contents.after;
        let (vm, flag) = (after.kind == GuestKind::Vm, |on: bool| on.then(|| "1".to_owned()));
        let optional = [
            ("restore", flag(!vm)),
            (after.kind.name_key(), Some(after.name().to_owned()).filter(|name| !name.is_empty())),
            ("storage", contents.storage.clone()),
            ("pool", self.pool.clone().filter(|_| !replaces)),
            ("unique", flag(self.unique)),
            ("force", flag(replaces)),
            ("bwlimit", self.bwlimit.map(|limit| limit.to_string())),
        ];
        let request = Request::post(format!("/nodes/{}/{}", after.node, after.kind.segment()))
            .param("vmid", after.vmid)
            .param(if vm { "archive" } else { "ostemplate" }, &self.archive);
        let given = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
        given.fold(request, |request, (key, value)| request.param(key, value))
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        let (contents, old, automatic) = match seen {
            Seen::Done(guest) => return Ok(Report::about(guest.subject()).into()),
            Seen::Due { contents, old, automatic } => (contents, old, automatic),
        };
        let after = &contents.after;
        let Guest { node, kind, .. } = after;
        let step = Step::api(label(*kind), self.request(&contents, old.is_some())).heavy(node);
        let step = claim_id(step, after, automatic);
        let mut step = snapshot::predict_none(contents.demands(step, old.as_deref()), after);
        let diff = if old.is_some() {
            step = step.requires_any(after.acl(), &["VM.Backup", "VM.Allocate"]);
            Diff::value("state", Some("current".into()), Some(self.archive.clone())).impact(Impact::Destroys)
        } else {
            let leftover = (*kind == GuestKind::Vm).then(|| leftover(after));
            step = step
                .requires(
                    self.pool.as_ref().map_or(after.acl(), |pool| format!("/pool/{pool}")),
                    "VM.Allocate",
                )
                .raced_if("already exists on node")
                .explain(move |text| leftover.clone().filter(|_| text.contains("task")));
            if let Some(pool) = &self.pool {
                step = step.predicts_fact(format!("pool of {}", after.acl()), pool.as_str());
            }
            let made = format!("{after} on {node}, from {}", self.archive);
            Diff::value(kind.noun().to_lowercase(), None, Some(made))
        };
        Ok(Change::new(Report::about(after.subject()))
            .step(password::predict(step, contents.after))
            .diff(diff)
            .into())
    }
}

impl Module for VmRestore {
    type Seen = Ready<Seen>;

    fn check(&self) -> Result<()> {
        self.common.check(GuestKind::Vm)
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        self.common.observe(look, GuestKind::Vm, self.storage.as_deref()).await
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| self.common.plan(seen))
    }
}

impl Module for CtRestore {
    type Seen = Ready<Seen>;

    fn check(&self) -> Result<()> {
        refuse_if([(
            self.destroy_unsaved && !self.common.replace,
            "`destroy_unsaved` goes with `replace: true`",
        )])?;
        self.common.check(GuestKind::Container)
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        self.common.observe(look, GuestKind::Container, self.storage.as_deref()).await
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| {
            if let (Seen::Due { contents, old: Some(old), .. }, false) = (&seen, self.destroy_unsaved) {
                contents.check_covers(old)?;
            }
            self.common.plan(seen)
        })
    }
}
