//! Giving a disk to another VM.

use pvbook_converge::{Change, Diff, Effect, Error, Guest, Plan, Report, Result, Step, Wait};
use pvbook_pve::props::Props;
use pvbook_pve::{Request, Vmid};

use super::{is_unused_slot, volume_at};
use crate::pve::community::Adapter;
use crate::pve::community::guest::config::with_digest;
use crate::pve::community::guest::{GuestRef, unchanged};
use crate::pve::guest::common::check_no_other_user;
use crate::pve::guest::drive::{Drive, VolumeNames, bus};
use crate::pve::guest::settings::{Settings, boot, staged};

/// Refuses what PVE would (qemu-server, `move_vm_disk` in API2/Qemu.pm).
async fn check_reassignable(
    adapter: &Adapter<'_>,
    (source, from): (&Guest, &str),
    (target, to): (&Guest, &str),
) -> Result<()> {
    let why = if source.vmid == target.vmid {
        "it is the same VM".to_owned()
    } else if target.get(to).is_some() {
        format!("that already has a disk at {to}")
    } else if source.node != target.node {
        format!("one is on {} and the other on {}", source.node, target.node)
    } else if source.is_template() || target.is_template() {
        "a template neither gives nor takes one".to_owned()
    } else if !is_unused_slot(from) && adapter.pve.power(source).await?.running {
        "the VM is running; stop it, or detach the disk first".to_owned()
    } else {
        return Ok(());
    };
    let problem = format!("cannot give {from} of {source} to {target}: {why}");
    Err(Error::setup(problem).at("target_vmid"))
}

/// `target` once it has the disk. PVE renames the volume, and attaches it as it would for any setting.
async fn with_disk(
    adapter: &Adapter<'_>,
    target: &Guest,
    slot: &str,
    value: &str,
) -> Result<Guest> {
    let mut drive = Drive {
        slot: slot.to_owned(),
        props: Props::parse(slot, value)?,
    };
    let mut after = target.clone();
    if adapter.observer.check_mode() && bus(slot).is_some() {
        // Only the volume: PVE spells a size in ways that a task may not.
        let settings = Settings::one(slot, drive.volume())?;
        after = adapter.update(after, &settings, None).await?.foresee()?;
        let size = drive
            .size()
            .or(Drive::at(&after, slot)?.and_then(|attached| attached.size()));
        drive.props.set(
            "size",
            &size.map(|size| size.to_string()).unwrap_or_default(),
        )?;
    }
    let storage = drive.storage().unwrap_or_default().to_owned();
    let mut storages = adapter.pve.storages(&target.node).await?;
    storages.retain(|known| known.id == storage);
    let mut names = VolumeNames::observe(adapter.observer, &adapter.pve, target, &storages).await?;
    let drive = names.copy(drive, &storage, None)?;
    let value = if bus(slot).is_some() {
        drive.props.to_string()
    } else {
        drive.volume().to_owned()
    };
    after.config.insert(slot.to_owned(), value);
    Ok(after)
}

pub(super) async fn plan(
    adapter: &Adapter<'_>,
    (source, from): (&Guest, &str),
    (vmid, to): (Vmid, &str),
) -> Result<Plan> {
    let pve = &adapter.pve;
    // PVE frees the one slot before it fills the other, in a task that is listed under neither VM. So this is
    // asked before the target is read.
    let mut is_moving = false;
    if source.get(from).is_none() {
        let tasks = pve.running_tasks(&source.node, None).await?;
        is_moving = tasks.iter().any(|task_type| task_type == "qmmove");
    }
    let target = adapter.existing(GuestRef::vm(Some(vmid), None)).await;
    let target = target.map_err(|error| error.renaming_argument("vmid", "target_vmid"))?;
    let volume = volume_at(source, from);
    let first_volume = adapter.first_value("volume to give", volume.clone())?;
    let value = match source.get(from) {
        Some(value) if volume == first_volume => value,
        _ if target.get(to).is_some() => return Ok(unchanged(source)),
        _ if is_moving => {
            let wait = Wait::new(format!("a disk to arrive at {to} of {target}"));
            return Err(wait.on_task().into());
        }
        _ => {
            let problem = format!("{source} has no disk at {from}, and {target} none at {to}");
            return Err(Error::failed(problem).at("disk"));
        }
    };
    // The move may have ended between the reads of the two VMs.
    if target.get(to).is_some()
        && adapter.existing(GuestRef::of(source)).await?.get(from) != Some(value)
    {
        return Ok(unchanged(source));
    }
    check_reassignable(adapter, (source, from), (&target, to)).await?;
    // PVE renames the volume, which any other VM that has it attached would then miss.
    let drive = Drive {
        slot: from.to_owned(),
        props: Props::parse(from, value)?,
    };
    check_no_other_user(pve, source, &[drive]).await?;
    // The executor waits for the lock of the step's own guest, which is the source.
    if let Some(wait) = pve.blocking_lock(&target).await? {
        return Err(wait.into());
    }
    // PVE attaches the disk with an ordinary write to the target's config.
    if bus(to).is_some() {
        staged::refuse_others(pve, &target).await?;
    }
    let mut request = Request::post(source.path("/move_disk"))
        .param("disk", from)
        .param("target-vmid", vmid)
        .param("target-disk", to);
    if let Some(digest) = &target.digest {
        request = request.param("target-digest", digest);
    }
    let target_after = with_disk(adapter, &target, to, value).await?;
    let mut source_after = source.clone();
    source_after.set(from, None);
    let boot_order = boot::without(source, from);
    if let Some(diff) = &boot_order {
        boot::foresee(&mut source_after, diff);
    }
    let step = Step::api(
        format!("give {from} to {target}"),
        with_digest(request, source),
        Effect::update_guest(source_after),
    )
    .effect(Effect::update_guest(target_after))
    .on_guest(source)
    .exclusive(format!("guest {vmid}"))
    .requires(source.acl(), "VM.Config.Disk")
    .requires(target.acl(), "VM.Config.Disk");
    let destination = format!("{to} of {target}");
    Ok(Change::new(Report::about(source.subject()))
        .step(step)
        .diff(Diff::value(from, Some(value.to_owned()), Some(destination)))
        .diffs(boot_order)
        .into())
}
