//! `ct_resize`

use pvbook_cluster::guest::PveTask;
use pvbook_converge::{Error, Guest, GuestKind, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::DiskSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::{Description, GuestSelector, Marker};
use crate::pve::guest::disk_resize::{self, DiskResize};
use crate::pve::guest::drive::is_mount;
use crate::pve::guest::settings::{Context, Settings, Update};
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtResize>("ct_resize")
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("disk", "The volume's key."),
        ("size", "Its size."),
    ])
    .example("\n- ct_resize: { size: 16G }\n- ct_resize: { disk: mp0, size: 100G }\n");

/// Grows a container's volume, and the file system on it, to an absolute size.
///
/// An equal size is no change, and a smaller one fails. The container may be running. If the volume grows and its
/// file system does not, the task fails, also on later runs, until a larger size has grown both.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtResize {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// `rootfs`, which is the default, or a mount point such as `mp0`.
    pub disk: Option<String>,
    /// The size to end with, with its unit: `16G`.
    pub size: DiskSize,
}

impl CtResize {
    fn task(&self) -> DiskResize {
        let disk = self.disk.as_deref().unwrap_or("rootfs").to_owned();
        DiskResize {
            guest: self.guest.clone(),
            disk,
            size: self.size,
        }
    }
}

/// PVE writes the new size first, and only logs this if `resize2fs` then fails: its task still ends `OK`
/// (pve-container, `resize_vm`).
const FAILURE: &str = "Failed to update the container's filesystem: ";

pub(crate) enum Observed {
    Resize(Box<disk_resize::Observed>),
    /// The write that notes in the marker that the file system has stayed behind, as the config does not show it.
    Ungrown(Box<Update>),
}

/// The log's reason why the resize that this task sent did not grow the file system.
async fn logged_failure(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
    label: &str,
) -> Result<Option<String>> {
    let task = if let Some(done) = observer.done(label) {
        let upid = done.reply.as_str().and_then(|upid| upid.parse().ok());
        upid.map(|upid| PveTask { upid, end: None })
    } else if observer.uncertain(label) {
        // The reply that named the task was lost, so it is the latest of its kind.
        let tasks = pve.task_history(&guest.node, guest.vmid, "resize").await?;
        tasks.into_iter().next()
    } else {
        None
    };
    let Some(task) = task else {
        return Ok(None);
    };
    let log = task.log(pve).await?;
    Ok(log
        .iter()
        .find_map(|line| line.strip_prefix(FAILURE))
        .map(str::to_owned))
}

impl Module for CtResize {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        match self.disk.as_deref().filter(|disk| !is_mount(disk)) {
            Some(disk) => Err(
                Error::invalid(format!("{disk:?} is not a container's volume"))
                    .help("give rootfs, or a mount point such as mp0")
                    .at("disk"),
            ),
            None => Ok(()),
        }
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let task = self.task();
        let observed = task.observe_as(observer, GuestKind::Container).await?;
        let Some(size) = observed.drive.size().filter(|size| *size >= self.size) else {
            return Ok(Observed::Resize(Box::new(observed)));
        };
        let (pve, guest, disk) = (observer.pve()?, &observed.guest, &task.disk);
        let field = format!("ungrown.{disk}");
        let is_noted = Description::of(guest)?.field(&field) == Some(&size.to_string());
        let reason = logged_failure(observer, &pve, guest, &task.label(guest)).await?;
        if !is_noted && reason.is_none() {
            return Ok(Observed::Resize(Box::new(observed)));
        }
        if is_noted || !pve.may(&guest.acl(), "VM.Config.Options").await? {
            let reason = reason.unwrap_or_else(|| "see the log of its last resize task".to_owned());
            let problem = format!(
                "{disk} of {guest} has grown to {size}, but its file system has not: {reason}"
            );
            let help = "mend the cause, then ask for a slightly larger `size`: \
                        PVE grows the file system only along with the volume";
            return Err(Error::failed(problem).help(help));
        }
        let context =
            Context::observe(observer, &pve, guest.clone(), &Settings::default(), true).await?;
        let mut update = Update::new(context, &Settings::default());
        update
            .description
            .marker
            .get_or_insert_with(|| Marker::new(guest.vmid))
            .set(&field, Some(size.to_string()));
        Ok(Observed::Ungrown(Box::new(update)))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Resize(observed) => self.task().plan(*observed),
            Observed::Ungrown(update) => update.plan(|report| report),
        }
    }
}
