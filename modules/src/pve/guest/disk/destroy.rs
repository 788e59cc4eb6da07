//! Destroying a disk, in one write: a run that died between detaching and destroying would lose track of it.

use pvbook_converge::{Change, Diff, Effect, Error, Guest, Impact, Plan, Report, Result, Step};
use pvbook_pve::Request;

use crate::pve::guest::common::{Search, check_no_other_user, check_unprotected};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::{boot, staged};

pub(super) struct Destruction {
    drive: Drive,
    /// The change to the boot order, which waits for a running VM's next start.
    boot: Option<Diff>,
}

impl Destruction {
    pub async fn observe(search: &Search<'_>, guest: &Guest, drive: &Drive) -> Result<Self> {
        let slot = &drive.slot;
        search.owned(guest, "destroy its disk")?;
        check_unprotected(guest)?;
        // A snapshot that is being removed holds the disk until its lock goes.
        if let Some(wait) = search.pve.blocking_lock(guest).await? {
            return Err(wait.into());
        }
        let is_freed = drive.owner() == Some(guest.vmid);
        if is_freed {
            check_no_other_user(&search.pve, guest, std::slice::from_ref(drive)).await?;
        }
        if !guest.pending.is_empty() {
            staged::check(guest, &search.pve.power(guest).await?, |key| key == slot)?;
        }
        // PVE finds this out only after it has unplugged the disk.
        if let Some(snapshot) = search.pve.snapshot_holding(guest, drive.volume()).await? {
            return Err(Error::setup(format!(
                "{slot} of {guest} is part of the snapshot `{snapshot}`"
            ))
            .help("remove the snapshot first, or use `state: detached`")
            .at("disk"));
        }
        let mut boot = boot::without(guest, slot);
        if boot.is_some() && search.pve.power(guest).await?.running {
            boot = boot.map(|diff| diff.impact(Impact::NeedsReboot));
        }
        Ok(Self {
            drive: drive.clone(),
            boot,
        })
    }

    pub fn plan(self, guest: &Guest) -> Plan {
        let Drive { slot, props } = &self.drive;
        let mut request = Request::post(guest.path("/config"))
            .param("delete", slot)
            .param("force", 1);
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        let mut after = guest.clone();
        after.config.shift_remove(slot);
        if let Some(diff) = &self.boot {
            boot::foresee(&mut after, diff);
            if diff.impact == Impact::NeedsReboot {
                after
                    .pending
                    .entry(boot::KEY.to_owned())
                    .or_insert_with(|| diff.before.clone());
            }
        }
        let label = format!("destroy {slot} of {guest}");
        let mut step = Step::api(label, request, Effect::update_guest(after))
            .on_guest(guest)
            .requires(guest.acl(), "VM.Config.Disk");
        if let Some(storage) = self.drive.storage() {
            step = step.requires(format!("/storage/{storage}"), "Datastore.AllocateSpace");
        }
        let mut diff = Diff::value(slot, Some(props.to_string()), None);
        let mut report = Report::about(guest.subject());
        // PVE frees only a volume that bears the VM's id (qemu-server, `try_deallocate_drive`).
        if self.drive.owner() == Some(guest.vmid) {
            diff = diff.impact(Impact::Destroys);
        } else {
            let volume = self.drive.volume();
            report = report.warn(format!(
                "{volume} does not belong to {guest}, so it is detached and keeps its data"
            ));
        }
        Change::new(report)
            .step(step)
            .diff(diff)
            .diffs(self.boot)
            .into()
    }
}
