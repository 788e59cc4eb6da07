//! Moving a disk to another storage or format.

use pvbook_converge::{Change, Diff, Effect, Error, Guest, Plan, Report, Result, Step, Storage};
use pvbook_pve::Request;

use super::{Format, VmDisk};
use crate::pve::guest::common::{Search, check_no_other_user};
use crate::pve::guest::drive::{Drive, check_format, format_of, left_behind};

const SOURCE: &str = "volume before the move";

pub(super) struct Relocation {
    drive: Drive,
    storage: Storage,
}

fn label(slot: &str, storage: &str) -> String {
    format!("move {slot} to {storage}")
}

/// The warning for the volume that this task's move was to free, if it is still there. PVE ends the move with `OK`
/// all the same.
pub(super) async fn unfreed(
    task: &VmDisk,
    search: &Search<'_>,
    guest: &Guest,
    drive: &Drive,
) -> Result<Option<String>> {
    let Search { observer, pve, .. } = search;
    let moved = observer
        .done(&label(&drive.slot, drive.storage().unwrap_or_default()))
        .is_some();
    let Some(source) = observer
        .pinned(SOURCE)
        .filter(|_| moved && !task.keep_source && !observer.check_mode())
    else {
        return Ok(None);
    };
    let mut old = drive.clone();
    old.props.set("file", source.as_str().unwrap_or_default())?;
    Ok(old
        .stored_size(pve, guest)
        .await
        .map(|_| left_behind(&guest.node, old.volume())))
}

impl Relocation {
    /// `None` if the disk is where and how the task wants it.
    pub async fn observe(
        task: &VmDisk,
        search: &Search<'_>,
        guest: &Guest,
        drive: &Drive,
    ) -> Result<Option<Self>> {
        let (pve, slot) = (&search.pve, &drive.slot);
        let id = task.storage.as_deref().or(drive.storage());
        if id == drive.storage()
            && task
                .format
                .is_none_or(|format| format.word() == format_of(drive))
        {
            return Ok(None);
        }
        let Some(id) = id.filter(|_| drive.storage().is_some()) else {
            return Err(Error::setup(format!(
                "{slot} of {guest} is the host's {}, which is on no storage",
                drive.volume()
            )));
        };
        let storage = pve.storage(&guest.node, id, Some("images")).await?;
        if let Some(format) = task.format {
            check_format(pve, &storage, format).await?;
        }
        if guest.pending.contains_key(slot) {
            return Err(Error::setup(format!(
                "{slot} of {guest} has a change that waits for a restart"
            ))
            .help("restart it before moving the disk"));
        }
        // A move sets no `lock`, so one that an interrupted run began shows only as a task.
        if let Some(wait) = pve
            .blocking_lock(guest)
            .await?
            .or(pve.wait_for_running_task(guest).await?)
        {
            return Err(wait.into());
        }
        // PVE frees the source whoever owns it.
        if let Some(owner) = drive
            .owner()
            .filter(|owner| *owner != guest.vmid && !task.keep_source)
        {
            return Err(Error::setup(format!(
                "{slot} of {guest} is {}, which belongs to guest {owner}, and a move would destroy it",
                drive.volume()
            ))
            .help("set `keep_source: true` to copy it"));
        }
        if !task.keep_source
            && let Some(snapshot) = pve.snapshot_holding(guest, drive.volume()).await?
        {
            return Err(Error::setup(format!(
                "{slot} of {guest} is part of the snapshot `{snapshot}`, which a move leaves behind"
            ))
            .help("remove the snapshot first, or set `keep_source: true`"));
        }
        if !task.keep_source {
            check_no_other_user(pve, guest, std::slice::from_ref(drive)).await?;
        }
        search.observer.pin(SOURCE, || Ok(drive.volume().into()))?;
        Ok(Some(Self {
            drive: drive.clone(),
            storage,
        }))
    }

    pub fn plan(self, task: &VmDisk, guest: &Guest) -> Result<Plan> {
        let Self { drive, storage } = self;
        let (slot, format) = (&drive.slot, task.format.map(Format::word));
        let optional = [
            ("format", format.map(str::to_owned)),
            ("bwlimit", task.bwlimit.map(|limit| limit.to_string())),
            ("digest", guest.digest.clone()),
        ];
        let mut request = Request::post(guest.path("/move_disk"))
            .param("disk", slot)
            .param("storage", &storage.id)
            .param("delete", u8::from(!task.keep_source));
        for (key, value) in optional {
            request = value
                .into_iter()
                .fold(request, |request, value| request.param(key, value));
        }
        let mut moved = drive.clone().foreseen(guest.vmid, &storage.id, format)?;
        moved.props.set("format", format.unwrap_or_default())?;
        let mut after = guest.clone();
        after.config.insert(slot.clone(), moved.props.to_string());
        if task.keep_source {
            drive.set_aside(&mut after);
        }
        let step = Step::api_without_effect(label(slot, &storage.id), request)
            .on_guest_despite_lock(guest.vmid)
            .heavy(&guest.node)
            .loads(&storage)
            .requires(guest.acl(), "VM.Config.Disk")
            .requires(storage.acl(), "Datastore.AllocateSpace")
            .effect(Effect::update_guest(after));
        let step = drive.leaves(guest, step);
        let parts = [
            ("storage", drive.storage(), Some(storage.id.as_str())),
            ("format", Some(format_of(&drive)), format),
        ];
        let diffs = parts
            .into_iter()
            .filter(|(_, old, new)| new.is_some() && old != new)
            .map(|(part, old, new)| {
                Diff::value(
                    format!("{slot}.{part}"),
                    old.map(str::to_owned),
                    new.map(str::to_owned),
                )
            });
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diffs(diffs)
            .into())
    }
}
