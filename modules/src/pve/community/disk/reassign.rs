//! Giving a disk to another VM.

use pvbook_converge::{Change, Diff, Effect, Error, Guest, GuestKind, Plan, Report, Result, Wait};
use pvbook_pve::props::Props;
use pvbook_pve::{Request, Vmid};
use serde_json::json;

use crate::pve::community::Adapter;
use crate::pve::community::guest::{Who, fenced, unchanged};
use crate::pve::guest::common::check_no_other_user;
use crate::pve::guest::drive::{Drive, VolumeNames, bus};
use crate::pve::guest::settings::{Context, Settings, Update, boot, staged};

/// Why PVE would not hand the disk over.
async fn obstacle(
    adapter: &Adapter<'_>,
    (source, from): (&Guest, &str),
    (target, to): (&Guest, &str),
) -> Result<Option<String>> {
    Ok(Some(if source.vmid == target.vmid {
        "it is the same VM".to_owned()
    } else if target.get(to).is_some() {
        format!("that already has a disk at {to}")
    } else if source.node != target.node {
        format!("one is on {} and the other on {}", source.node, target.node)
    } else if source.is_template() || target.is_template() {
        "a template neither gives nor takes one".to_owned()
    } else if !from.starts_with("unused") && adapter.pve.power(source).await?.running {
        "the VM is running; stop it, or detach the disk first".to_owned()
    } else {
        return Ok(None);
    }))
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
        let context =
            Context::observe(adapter.observer, &adapter.pve, after, &settings, false).await?;
        after = Update::new(context, &settings).foresee()?;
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
    let (observer, pve) = (adapter.observer, &adapter.pve);
    // PVE frees the one slot before it fills the other, in a task that is listed under neither VM. So this is
    // asked before the target is read.
    let value = source.get(from);
    let moving = value.is_none()
        && pve
            .running_tasks(&source.node, None)
            .await?
            .iter()
            .any(|kind| kind == "qmmove");
    let target = adapter
        .existing(Who {
            kind: GuestKind::Vm,
            vmid: Some(vmid),
            name: None,
        })
        .await?;
    let volume = json!(value.and_then(|value| value.split(',').next()));
    let first = observer.pin("volume to give", || Ok(volume.clone()))?;
    let Some(value) = value.filter(|_| volume == first) else {
        return match target.get(to) {
            Some(_) => Ok(unchanged(source)),
            None if moving => Ok(Wait::new(format!("a disk to arrive at {to} of {target}"))
                .on_task()
                .into()),
            None => Err(Error::failed(format!(
                "{source} has no disk at {from}, and {target} none at {to}"
            ))),
        };
    };
    // The move may have ended between the reads of the two VMs.
    if target.get(to).is_some() && adapter.existing(Who::of(source)).await?.get(from) != Some(value)
    {
        return Ok(unchanged(source));
    }
    if let Some(why) = obstacle(adapter, (source, from), (&target, to)).await? {
        return Err(Error::setup(format!(
            "cannot give {from} of {source} to {target}: {why}"
        )));
    }
    // PVE renames the volume, which any other VM that has it attached would then miss.
    let drive = Drive {
        slot: from.to_owned(),
        props: Props::parse(from, value)?,
    };
    check_no_other_user(pve, source, &[drive]).await?;
    if let Some(wait) = pve
        .blocking_lock(source)
        .await?
        .or(pve.blocking_lock(&target).await?)
    {
        return Ok(wait.into());
    }
    // PVE attaches the disk with an ordinary write to the target's config.
    if bus(to).is_some() {
        staged::refuse_others(pve, &target).await?;
    }
    let request = Request::post(source.path("/move_disk"))
        .param("disk", from)
        .param("target-vmid", vmid);
    let request = request.param("target-disk", to);
    let request = target.digest.iter().fold(request, |request, digest| {
        request.param("target-digest", digest)
    });
    let (mut giver, taker) = (
        source.clone(),
        with_disk(adapter, &target, to, value).await?,
    );
    giver.config.shift_remove(from);
    let order = boot::without(source, from);
    if let Some(diff) = &order {
        boot::foresee(&mut giver, diff);
    }
    let step = fenced(format!("give {from} to {target}"), source, request)
        .exclusive(format!("guest {vmid}"))
        .requires(source.acl(), "VM.Config.Disk")
        .requires(target.acl(), "VM.Config.Disk")
        .effect(Effect::update_guest(giver))
        .effect(Effect::update_guest(taker));
    let diff = Diff::value(
        from,
        Some(value.to_owned()),
        Some(format!("{to} of {target}")),
    );
    Ok(Change::new(Report::about(source.subject()))
        .step(step)
        .diff(diff)
        .diffs(order)
        .into())
}
