//! `vm_to_template`, whose steps also serve `ct_to_template` and end a `vm_template`.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result,
    Spec, Step, Wait,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::attempts::PveTasks;
use crate::pve::guest::common::{GuestSelector, Search, wait_until_idle};
use crate::pve::guest::drive::{Drive, has_base_volumes};
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<VmToTemplate>("vm_to_template")
    .returns(&[VMID, NAME, NODE])
    .example("\n- vm_to_template: { vmid: 9100, name: golden }\n");

/// Converts a stopped VM to a template, which cannot be undone.
///
/// It takes the id, or the name of a VM that pvbook made. A VM that runs or has snapshots is refused. A conversion
/// that was cut short, leaving a template with disks that cannot be linked to, is finished.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmToTemplate {
    #[serde(flatten)]
    pub guest: GuestSelector,
}

pub(crate) struct Conversion {
    guest: Guest,
    /// The disks that have yet to become base volumes.
    disks: Vec<Drive>,
}

fn label(guest: &Guest) -> String {
    format!("convert {guest} to a template")
}

fn disk_label(guest: &Guest, disk: &str) -> String {
    format!("convert {disk} of template {}", guest.vmid)
}

async fn check_convertible(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    if pve.power(guest).await?.running {
        return Err(Error::setup(format!(
            "{guest} is running, so it cannot become a template"
        ))
        .help(format!(
            "shut it down first: `{}_power: {{ state: stopped }}`",
            guest.kind.prefix()
        )));
    }
    check_no_snapshots(pve, guest).await
}

pub(crate) async fn check_no_snapshots(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    match pve.snapshot_names(guest).await?.first() {
        Some(name) => Err(Error::setup(format!(
            "{guest} has snapshots, such as `{name}`, and a template has none"
        ))
        .help("delete them first, or convert a full clone")),
        None => Ok(()),
    }
}

/// The guest that a task is to convert, or the template that it has become.
async fn subject(search: &mut Search<'_>) -> Result<Guest> {
    search.allow_template = true;
    // Another template may have the same name, so once the guest is known the task holds on to its id.
    let known = search
        .observer
        .pinned("vmid")
        .and_then(|vmid| serde_json::from_value(vmid).ok());
    search.selector.vmid = search.selector.vmid.or(known);
    let guest = search.existing().await?;
    if guest.is_template() {
        search.identified(&guest, "make it a template")?;
    } else {
        search.owned(&guest, "make it a template")?;
    }
    search
        .observer
        .pin("vmid", || Ok(guest.vmid.get().into()))?;
    Ok(guest)
}

/// A VM's disks that would become base volumes. On other storages a template's disks keep their names.
async fn unconverted_disks(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Vec<Drive>> {
    let mut disks = Vec::new();
    for drive in Drive::all(guest)? {
        let is_own = drive.volume().contains(&format!("vm-{}-disk-", guest.vmid));
        let was_tried = observer.done(&disk_label(guest, &drive.slot)).is_some();
        if drive.is_cdrom() || !is_own || was_tried {
            continue;
        }
        let storages = pve.storages(&guest.node).await?;
        let storage = storages
            .iter()
            .find(|storage| drive.storage() == Some(&storage.id));
        if storage.is_some_and(has_base_volumes) {
            disks.push(drive);
        }
    }
    Ok(disks)
}

/// PVE converts a container only if every mount point can become a base volume (pve-container, `template_create`).
/// A third party's storage plugin is left to PVE.
async fn check_mounts(pve: &Pve<'_>, guest: &Guest, mounts: &[Drive]) -> Result<()> {
    let storages = pve.storages(&guest.node).await?;
    for mount in mounts {
        let storage = storages
            .iter()
            .find(|storage| mount.storage() == Some(&storage.id));
        let has_no_base_volumes = storage.is_some_and(|storage| {
            matches!(storage.kind.as_str(), "lvm" | "iscsi" | "iscsidirect")
        });
        if mount.storage().is_none() || has_no_base_volumes {
            return Err(Error::setup(format!(
                "{guest} cannot become a template: PVE makes no base volume of {}, which is its {}",
                mount.volume(),
                mount.slot
            ))
            .help(
                "remove that mount point, or move it to a storage such as LVM-thin, ZFS or Ceph",
            ));
        }
    }
    Ok(())
}

impl Conversion {
    /// `None` if `guest` is a whole template.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Option<Self>> {
        let is_container = guest.kind == GuestKind::Container;
        // For a VM, PVE writes `template: 1` first and converts the disks afterwards, under no lock that shows. For
        // a container it writes both at once.
        let disks = match guest.kind {
            GuestKind::Vm => unconverted_disks(observer, pve, guest).await?,
            GuestKind::Container if guest.is_template() => Vec::new(),
            GuestKind::Container => Drive::all(guest)?,
        };
        if guest.is_template() && disks.is_empty() {
            return Ok(None);
        }
        if is_container {
            // PVE does the work in a task, but answers with no id for it.
            let attempts = PveTasks::observe(observer, pve, guest, "vztemplate").await?;
            if let Some(why) = attempts.failure() {
                return Err(Error::failed(format!("cannot {}: {why}", label(guest))));
            }
        }
        wait_until_idle(pve, guest).await?;
        if is_container && observer.done(&label(guest)).is_some() {
            return Err(Wait::new(format!("{guest} to become a template")).into());
        }
        check_convertible(pve, guest).await?;
        if is_container {
            check_mounts(pve, guest, &disks).await?;
        }
        Ok(Some(Self {
            guest: guest.clone(),
            disks,
        }))
    }

    pub fn plan(self) -> Result<Plan> {
        let Self { guest, mut disks } = self;
        let mut request = Request::post(guest.path("/template"));
        let mut step_label = label(&guest);
        let mut diff = Diff::value("template", None, Some("1".into()));
        // PVE finishes a conversion that was cut short only one disk at a time.
        if guest.is_template() {
            disks.truncate(1);
            for Drive { slot, .. } in &disks {
                request = request.param("disk", slot);
                step_label = disk_label(&guest, slot);
                diff = Diff::value(
                    slot,
                    Some("a VM's disk".into()),
                    Some("a base volume".into()),
                );
            }
        }
        let mut after = guest.clone();
        after.set("template", Some("1".into()));
        for disk in disks {
            let base = disk.into_base()?;
            after.set(&base.slot, Some(base.props.to_string()));
        }
        let step = Step::api(step_label, request, Effect::update_guest(after))
            .on_guest(&guest)
            .unfenced()
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("convert a template to a template");
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into())
    }
}

/// The next step in making the task's guest a template, if there is one.
pub(crate) async fn next_step(
    observer: &Observer,
    selector: &GuestSelector,
    kind: GuestKind,
) -> Result<Plan> {
    let mut search = selector.search(observer, kind).await?;
    let guest = subject(&mut search).await?;
    match Conversion::observe(observer, &search.pve, &guest).await? {
        Some(conversion) => conversion.plan(),
        None => Ok(Report::about(guest.subject()).into()),
    }
}

impl Module for VmToTemplate {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        next_step(observer, &self.guest, GuestKind::Vm).await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
