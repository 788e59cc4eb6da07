//! Taking over another VM's disk.

use pvbook_converge::{
    AtArgument, Change, Diff, Error, Guest, GuestKind, Plan, Report, Result, Selector, Step, Wait,
};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

use super::is_unused;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::cloned_from::boot_disk;
use crate::pve::guest::common::{Search, check_no_other_user, check_unprotected, wait_until_idle};
use crate::pve::guest::drive::{Drive, Reassignment, bus};
use crate::pve::guest::incoming_disk;
use crate::pve::guest::settings::{boot, plugs_disk, staged};

/// The drive options that only some buses have (qemu-server, `QemuServer/Drive.pm`).
const BUS_OPTIONS: [(&str, &[&str]); 9] = [
    ("iothread", &["scsi", "virtio"]),
    ("model", &["ide"]),
    ("product", &["scsi"]),
    ("queues", &["scsi"]),
    ("ro", &["scsi", "virtio"]),
    ("scsiblock", &["scsi"]),
    ("ssd", &["ide", "sata", "scsi"]),
    ("vendor", &["scsi"]),
    ("wwn", &["ide", "sata", "scsi"]),
];

/// A disk of another VM.
#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a map such as { name: db1, disk: scsi1 }"
)]
#[schemars(inline)]
pub(crate) struct Source {
    /// The VM's name.
    name: String,
    /// Its id, which is needed unless pvbook made it.
    vmid: Option<Vmid>,
    /// The slot that has the disk, such as `scsi1` or `unused0`. By default, the task's own `disk`.
    disk: Option<String>,
}

/// Whether a slot is one for an ordinary disk.
pub(super) fn takes_data(slot: &str) -> bool {
    bus(slot).is_some_and(|bus| !matches!(bus, "efidisk" | "tpmstate"))
}

impl Source {
    pub fn check(&self) -> Result<()> {
        let is_slot = |slot: &str| takes_data(slot) || is_unused(slot);
        refuse_arguments([(
            !self.disk.as_deref().is_none_or(is_slot),
            "disk",
            "the other VM's `disk` is a slot such as scsi1 or unused0",
        )])
        .at("take_from")
    }

    /// The change that brings the disk to `slot` of `target`. `None` once that has a disk and the source has none.
    pub async fn plan(&self, own: &Search<'_>, target: &Guest, slot: &str) -> Result<Option<Plan>> {
        self.next(own, target, slot).await.map_err(|error| {
            let error = error.renaming_argument("vmid", "take_from");
            error.renaming_argument("name", "take_from")
        })
    }

    /// Refuses a second VM that the task would give the same disk to, as timing would decide between them.
    pub fn check_one_taker(&self, own: &Search<'_>, slot: &str) -> Result<()> {
        let disk = format!("{} of {}", self.disk.as_deref().unwrap_or(slot), self.name);
        let taker = format!("{:?} {:?}", own.selector.vmid, own.selector.name);
        match own.pve.disagreement(&disk, &taker) {
            Some(host) => Err(Error::setup(format!("{host} takes {disk} too"))
                .help("run the task for one host")
                .at("take_from")),
            None => Ok(()),
        }
    }

    async fn next(&self, own: &Search<'_>, target: &Guest, slot: &str) -> Result<Option<Plan>> {
        let (observer, pve) = (own.observer, &own.pve);
        // The host's own name and id are no defaults for the other VM.
        let search = Search {
            observer,
            pve: observer.pve()?,
            selector: Selector {
                kind: GuestKind::Vm,
                vmid: self.vmid,
                name: Some(self.name.clone()),
                node: None,
            },
            former_name: None,
            allow_template: false,
            allow_other_fleet: false,
        };
        let source = search.optional().await?;
        if source
            .as_ref()
            .is_some_and(|source| source.vmid == target.vmid)
        {
            return Err(
                Error::invalid(format!("`take_from` names {target} itself")).at("take_from")
            );
        }
        let source_slot = self.disk.as_deref().unwrap_or(slot);
        let offered = source.as_ref().and_then(|source| source.get(source_slot));
        let plan_of =
            |step: Step| Plan::from(Change::new(Report::about(target.subject())).step(step));
        if target.get(slot).is_none()
            && let Some(step) = incoming_disk::recover(pve, target, slot).await?
        {
            let (Some(source), Some(_)) = (&source, offered) else {
                return Ok(Some(plan_of(step)));
            };
            let problem = format!(
                "a failed move has left a disk for {slot} of {target} in neither VM, and {source} has another at {source_slot}"
            );
            return Err(Error::setup(problem)
                .help("detach that other disk, and the next run attaches the one that was left")
                .at("take_from"));
        }
        let (source, offered) = match (&source, offered, target.get(slot)) {
            (Some(source), Some(offered), None) => (source, offered),
            (_, None, Some(_)) => return Ok(incoming_disk::conclude(target, slot)?.map(plan_of)),
            (Some(source), Some(_), Some(_)) => {
                let problem = format!(
                    "{target} has a disk at {slot} already, and {source} still has its {source_slot}"
                );
                return Err(Error::setup(problem).help("use a free slot").at("disk"));
            }
            (Some(source), None, None) => {
                return Err(missing_disk(own, source, source_slot, target).await);
            }
            (None, ..) => return Err(search.absent()),
        };
        let drive = Drive::new(source_slot, Props::parse(source_slot, offered)?);
        check_source(&search, source, &drive).await?;
        check_options(source, &drive, slot)?;
        check_target(own, source, target, slot).await?;

        let mut reassignment = Reassignment::observe(pve, &drive, target, slot).await?;
        if drive.size().is_none()
            && let Some(size) = drive.stored_size(pve, source).await?
        {
            reassignment.renamed.props.set("size", &size.to_string())?;
        }
        if let Some(step) = incoming_disk::announce(pve, target, &reassignment.renamed).await? {
            return Ok(Some(plan_of(step)));
        }
        let value = reassignment.renamed.props.to_string();
        let mut source_after = source.clone();
        source_after.config.shift_remove(source_slot);
        if let Some(order) = boot::without(source, source_slot) {
            boot::foresee(&mut source_after, &order);
        }
        let mut after = target.clone();
        after.set(slot, Some(value));
        let change = Change::new(Report::about(target.subject()))
            .step(reassignment.step((source, source_after), (target, after)))
            .diff(Diff::value(
                slot,
                None,
                Some(format!("{source_slot} of {source}, which loses it")),
            ));
        Ok(Some(change.into()))
    }
}

/// Neither VM has the disk. That is so for a moment in each hand-over, such as one that an interrupted run began.
async fn missing_disk(own: &Search<'_>, source: &Guest, slot: &str, target: &Guest) -> Error {
    let is_arriving = async || {
        let tasks = own.pve.running_tasks(&target.node, None).await?;
        Ok::<_, Error>(
            tasks.iter().any(|task| task == "qmmove")
                || own.existing().await?.digest != target.digest,
        )
    };
    match is_arriving().await {
        Ok(true) => Wait::new(format!("a disk's move on {} to end", target.node)).into(),
        Ok(false) => Error::setup(format!("{source} has no disk at {slot}")).at("take_from"),
        Err(error) => error,
    }
}

async fn check_source(search: &Search<'_>, source: &Guest, drive: &Drive) -> Result<()> {
    let (pve, slot) = (&search.pve, &drive.slot);
    let refusal =
        |problem: String, help: &str| Err(Error::setup(problem).help(help).at("take_from"));
    search.owned(source, "take its disk")?;
    check_unprotected(source)?;
    wait_until_idle(pve, source).await?;
    if drive.is_cdrom() || drive.owner() != Some(source.vmid) {
        let problem = format!(
            "{slot} of {source} is {}, which is no disk of its own",
            drive.volume()
        );
        return refusal(problem, "detach it there, and attach it here with `volume`");
    }
    if boot_disk(source)?.is_some_and(|disk| disk.slot == *slot) {
        let help = "if it is meant, detach it with `vm_disk`, and take its `unusedN`";
        return refusal(format!("{source} boots from {slot}"), help);
    }
    if source.pending.contains_key(slot) {
        let problem = format!("{slot} of {source} has a change that waits for a restart");
        return refusal(problem, "restart it first");
    }
    if let Some(snapshot) = pve.snapshot_holding(source, drive.volume()).await? {
        let problem = format!("{slot} of {source} is part of the snapshot `{snapshot}`");
        return refusal(problem, "remove the snapshot first");
    }
    if !is_unused(slot) && pve.power(source).await?.running {
        let help = "stop it with `vm_power`; or unmount the disk, detach it with `vm_disk`, and take its `unusedN`";
        return refusal(
            format!("{source} is running, and may be using {slot}"),
            help,
        );
    }
    // The volume gets a new name, under which another user would not find it.
    check_no_other_user(pve, source, std::slice::from_ref(drive)).await
}

/// A disk takes its options along.
fn check_options(source: &Guest, drive: &Drive, slot: &str) -> Result<()> {
    for (option, buses) in BUS_OPTIONS {
        if drive.props.get(option).is_some() && !buses.contains(&bus(slot).unwrap_or_default()) {
            let problem = format!(
                "{} of {source} has `{option}`, which a disk at {slot} cannot have",
                drive.slot
            );
            let help = "use a slot of the same bus, or first remove the option with `vm_disk`";
            return Err(Error::setup(problem).help(help).at("disk"));
        }
    }
    Ok(())
}

/// PVE renames the volume and takes it from the source before it tries to attach it, so whatever would stop that is
/// found here.
async fn check_target(
    search: &Search<'_>,
    source: &Guest,
    target: &Guest,
    slot: &str,
) -> Result<()> {
    let pve = &search.pve;
    search.identified(target, "give it another VM's disk")?;
    if source.node != target.node {
        let problem = format!(
            "{source} is on {} and {target} on {}, and PVE hands a disk over only within a node",
            source.node, target.node
        );
        return Err(Error::setup(problem)
            .help("move one of them with `vm_migrate`")
            .at("take_from"));
    }
    if target.pending.contains_key(slot) {
        let problem = format!("{slot} of {target} has a change that waits for a restart");
        return Err(Error::setup(problem)
            .help("restart it first, or use a free slot")
            .at("disk"));
    }
    staged::refuse_others(pve, target).await?;
    if !plugs_disk(target, slot) && pve.power(target).await?.running {
        let problem = format!("{target} is running, and cannot have a disk plugged in at {slot}");
        return Err(Error::setup(problem).help("stop it first").at("disk"));
    }
    Ok(())
}
