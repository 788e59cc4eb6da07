//! Moving a disk to another storage or format.

use pvbook_cluster::volume::Lookup;
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, Json, Plan, Pve, Report, Result, Step, Storage,
};
use pvbook_pve::Request;

use super::{Format, VmDisk};
use crate::pve::guest::common::{Search, check_no_other_user, wait_until_idle};
use crate::pve::guest::drive::{Drive, VolumeNames, check_format, format_of, left_behind};

pub(super) struct Relocation {
    drive: Drive,
    storage: Storage,
    /// The drive once it has been moved.
    moved: Drive,
}

fn label(slot: &str, storage: &str) -> String {
    format!("move {slot} to {storage}")
}

/// The key under which the task remembers the volume that it moves.
fn source_key(slot: &str) -> String {
    format!("volume at {slot} before the move")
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
    let label = label(&drive.slot, drive.storage().unwrap_or_default());
    if task.keep_source || observer.check_mode() || observer.done(&label).is_none() {
        return Ok(None);
    }
    let Some(Json::String(source)) = observer.pinned(&source_key(&drive.slot)) else {
        return Ok(None);
    };
    // The move is done, so a storage that does not answer is no reason to fail the task.
    match pve.volume(&guest.node, &source).await {
        Ok(Lookup::Found(_)) => Ok(Some(left_behind(&guest.node, &source))),
        Ok(Lookup::Missing(_)) | Err(_) => Ok(None),
    }
}

/// PVE frees the source of a move whoever owns it, and whoever else uses it (qemu-server, `move_vm_disk` in
/// API2/Qemu.pm).
async fn check_source_may_go(pve: &Pve<'_>, guest: &Guest, drive: &Drive) -> Result<()> {
    let slot = &drive.slot;
    let volume = drive.volume();
    if let Some(owner) = drive.owner()
        && owner != guest.vmid
    {
        let problem = format!(
            "{slot} of {guest} is {volume}, which belongs to guest {owner}, and a move would destroy it"
        );
        return Err(Error::setup(problem)
            .help("set `keep_source: true` to copy it")
            .at("disk"));
    }
    if let Some(snapshot) = pve.snapshot_holding(guest, volume).await? {
        let problem = format!(
            "{slot} of {guest} is part of the snapshot `{snapshot}`, which a move leaves behind"
        );
        let help = "remove the snapshot first, or set `keep_source: true`";
        return Err(Error::setup(problem).help(help).at("disk"));
    }
    check_no_other_user(pve, guest, std::slice::from_ref(drive)).await
}

impl Relocation {
    /// `None` if the disk is where and how the task wants it.
    pub async fn observe(
        task: &VmDisk,
        search: &Search<'_>,
        guest: &Guest,
        drive: &Drive,
    ) -> Result<Option<Self>> {
        let pve = &search.pve;
        let slot = &drive.slot;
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
            ))
            .at("disk"));
        };
        let storage = pve
            .storage(&guest.node, id, Some("images"))
            .await
            .at("storage")?;
        if let Some(format) = task.format {
            check_format(pve, &storage, format).await.at("format")?;
        }
        if guest.pending.contains_key(slot) {
            return Err(Error::setup(format!(
                "{slot} of {guest} has a change that waits for a restart"
            ))
            .help("restart it before moving the disk")
            .at("disk"));
        }
        // A move sets no `lock`, so one that an interrupted run began shows only as a task. A snapshot that is being
        // removed holds the disk until its lock goes.
        wait_until_idle(pve, guest).await?;
        if !task.keep_source {
            check_source_may_go(pve, guest, drive).await?;
        }
        search
            .observer
            .pin(&source_key(slot), || Ok(drive.volume().into()))?;
        let storages = std::slice::from_ref(&storage);
        let mut names = VolumeNames::observe(search.observer, pve, guest, storages).await?;
        Ok(Some(Self {
            moved: names.copy(drive.clone(), id, task.format.map(Format::word))?,
            drive: drive.clone(),
            storage,
        }))
    }

    pub fn plan(self, task: &VmDisk, guest: &Guest) -> Result<Plan> {
        let Self {
            drive,
            storage,
            moved,
        } = self;
        let slot = &drive.slot;
        let format = task.format.map(Format::word);
        let mut request = Request::post(guest.path("/move_disk"))
            .param("disk", slot)
            .param("storage", &storage.id)
            .param("delete", u8::from(!task.keep_source));
        if let Some(format) = format {
            request = request.param("format", format);
        }
        if let Some(limit) = task.bwlimit {
            request = request.param("bwlimit", limit);
        }
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        let mut after = guest.clone();
        after.config.insert(slot.clone(), moved.props.to_string());
        if task.keep_source {
            drive.set_aside(&mut after);
        }
        let step = Step::api(
            label(slot, &storage.id),
            request,
            Effect::update_guest(after),
        )
        .on_guest(guest)
        .heavy(&guest.node)
        .loads(&storage)
        .requires(guest.acl(), "VM.Config.Disk")
        .requires(storage.acl(), "Datastore.AllocateSpace");
        let mut change = Change::new(Report::about(guest.subject())).step(step);
        let parts = [
            ("storage", drive.storage(), Some(storage.id.as_str())),
            ("format", Some(format_of(&drive)), format),
        ];
        for (part, old, new) in parts {
            if new.is_some() && old != new {
                let key = format!("{slot}.{part}");
                change = change.diff(Diff::value(
                    key,
                    old.map(String::from),
                    new.map(String::from),
                ));
            }
        }
        Ok(change.into())
    }
}
