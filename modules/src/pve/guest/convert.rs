//! `vm_to_template`, whose steps also end a `vm_template`.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result,
    Spec, Step,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::clone::LINKABLE;
use crate::pve::guest::common::{GuestSelector, Search};
use crate::pve::guest::drive::Drive;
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

fn label(guest: &Guest, disk: &str) -> String {
    format!("convert {disk} of template {}", guest.vmid)
}

pub(crate) async fn check_convertible(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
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
pub(crate) async fn subject(search: &mut Search<'_>) -> Result<Guest> {
    search.allow_template = true;
    // Another template may have the same name, so once the guest is known the task holds on to its id.
    let known = search
        .observer
        .pinned("vmid")
        .and_then(|vmid| serde_json::from_value(vmid).ok());
    search.selector.vmid = search.selector.vmid.or(known);
    let guest = search.existing().await?;
    match guest.is_template() {
        true => search.identified(&guest, "make it a template")?,
        false => search.owned(&guest, "make it a template")?,
    }
    search
        .observer
        .pin("vmid", || Ok(guest.vmid.get().into()))?;
    Ok(guest)
}

impl Conversion {
    /// `None` if `guest` is a whole template.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Option<Self>> {
        let mut disks = Vec::new();
        for drive in Drive::all(guest)?
            .into_iter()
            .filter(|drive| !drive.is_cdrom())
        {
            let own = drive.volume().contains(&format!("vm-{}-disk-", guest.vmid));
            let tried = observer.done(&label(guest, &drive.slot)).is_some();
            let Some(id) = drive.storage().filter(|_| own && !tried) else {
                continue;
            };
            // Other storages have no base volumes, and a template's disks keep their names there.
            let storages = pve.storages(&guest.node).await?;
            if storages
                .iter()
                .any(|storage| storage.id == id && LINKABLE.contains(&storage.kind.as_str()))
            {
                disks.push(drive);
            }
        }
        if guest.is_template() && disks.is_empty() {
            return Ok(None);
        }
        // PVE writes `template: 1` first and converts the disks afterwards, under no lock that shows.
        if let Some(wait) = pve
            .blocking_lock(guest)
            .await?
            .or(pve.wait_for_running_task(guest).await?)
        {
            return Err(wait.into());
        }
        check_convertible(pve, guest).await?;
        Ok(Some(Self {
            guest: guest.clone(),
            disks,
        }))
    }

    pub fn plan(self) -> Result<Plan> {
        let Self { guest, mut disks } = self;
        let (request, mut after) = (Request::post(guest.path("/template")), guest.clone());
        after.config.insert("template".into(), "1".into());
        let (step, diff) = match disks
            .first()
            .filter(|_| guest.is_template())
            .map(|disk| disk.slot.clone())
        {
            Some(slot) => {
                disks.truncate(1);
                let step =
                    Step::api_without_effect(label(&guest, &slot), request.param("disk", &slot));
                (
                    step,
                    Diff::value(
                        slot,
                        Some("a VM's disk".into()),
                        Some("a base volume".into()),
                    ),
                )
            }
            None => {
                let step =
                    Step::api_without_effect(format!("convert {guest} to a template"), request);
                (step, Diff::value("template", None, Some("1".into())))
            }
        };
        for mut disk in disks {
            let base = disk.volume().replace(
                &format!("vm-{}-", guest.vmid),
                &format!("base-{}-", guest.vmid),
            );
            disk.props.set("file", &base)?;
            after.config.insert(disk.slot, disk.props.to_string());
        }
        let step = step
            .on_guest_despite_lock(guest.vmid)
            .unfenced()
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("convert a template to a template")
            .effect(Effect::update_guest(after));
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into())
    }
}

impl Module for VmToTemplate {
    type Observed = (Report, Option<Conversion>);

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Vm).await?;
        let guest = subject(&mut search).await?;
        let conversion = Conversion::observe(observer, &search.pve, &guest).await?;
        Ok((Report::about(guest.subject()), conversion))
    }

    fn plan(&self, (report, conversion): Self::Observed) -> Result<Plan> {
        conversion.map_or(Ok(report.into()), Conversion::plan)
    }
}
