//! `vm_backup` and `ct_backup`, through vzdump; and restoring.

mod archives;
pub(super) mod restore;

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Json, Module, Observer, Plan, Pve, Report,
    Result, Spec, Step, Storage,
};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use self::archives::Archive;
use super::attempts::{Outcome, outcome};
use crate::arguments::refuse_if;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::{NAME, NODE, VMID};

const BACK_UP: &str = "back up the guest";
const INTERRUPTS: &str = "the backup interrupts the guest";
/// The types of storage that can take a snapshot of a container's volume.
const SNAPSHOTS_CONTAINERS: &[&str] = &["zfspool", "lvmthin", "rbd", "btrfs"];

const RETURNS: &[(&str, &str)] = &[
    VMID,
    NAME,
    NODE,
    (
        "archive",
        "The volume id of the new backup, or of the one that was recent enough.",
    ),
    (
        "archives",
        "All of the guest's backups on the storage with these notes, oldest first.",
    ),
];

pub(super) static VM_SPEC: Spec = Spec::pve::<VmBackup>("vm_backup")
    .returns(RETURNS)
    .example("\n- vm_backup: { storage: local, max_age: 86400, keep: 3 }\n  register: backup\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtBackup>("ct_backup")
    .returns(RETURNS)
    .example("\n- ct_backup: { storage: local, mode: stop }\n");

/// Backs up a VM now, unless `max_age` finds a recent enough backup.
///
/// The storage's own retention is not applied, so no backup is removed unless `keep` says so.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmBackup {
    #[serde(flatten)]
    common: Backup,
}

/// Backs up a container now, unless `max_age` finds a recent enough backup.
///
/// The storage's own retention is not applied, so no backup is removed unless `keep` says so.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtBackup {
    #[serde(flatten)]
    common: Backup,
}

#[derive(Deserialize, JsonSchema)]
struct Backup {
    #[serde(flatten)]
    guest: GuestSelector,
    /// A storage with the content type `backup`.
    storage: String,
    /// How a running guest is held still; by default as the node's vzdump.conf says, which is `snapshot`.
    mode: Option<Mode>,
    /// The compression on a file storage; `zstd` by default.
    compress: Option<Compression>,
    /// One line of notes; `pvbook: NAME` by default. `max_age` and `keep` count only backups with the same notes.
    notes: Option<String>,
    /// Protect the new backup from removal.
    #[serde(default)]
    protected: bool,
    /// Take none if one is younger than this many seconds. With `protected`, only a protected one counts.
    max_age: Option<u64>,
    /// Afterwards keep only this many of the newest. Protected ones are neither counted nor removed.
    keep: Option<usize>,
    /// Let the guest be a template.
    #[serde(default)]
    allow_template: bool,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Snapshot,
    Suspend,
    Stop,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    Zstd,
    Gzip,
    Lzo,
    #[serde(rename = "none")]
    Off,
}

pub(crate) struct Observed {
    guest: Guest,
    storage: Storage,
    /// With any notes, oldest first.
    all: Vec<Archive>,
    due: bool,
    /// The backup that a killed run began stands for this task's.
    inherited: bool,
    /// The guest is running, and is stopped or frozen for the backup.
    interrupts: bool,
    /// The login may set the storage's retention aside.
    unlimited: bool,
}

impl Backup {
    fn check(&self) -> Result<()> {
        let notes = self.notes.as_deref().map(str::trim);
        refuse_if([
            (
                self.keep == Some(0),
                "`keep` counts the new backup too, so it is at least 1",
            ),
            (
                notes.is_some_and(|notes| {
                    !(1..=1024).contains(&notes.len())
                        || notes.contains(char::is_control)
                        || notes.contains('\\')
                        || notes.contains("{{")
                }),
                "`notes` takes one line of up to 1024 bytes, with no backslash or double brace",
            ),
        ])
    }

    fn notes(&self, guest: &Guest) -> String {
        self.notes
            .clone()
            .unwrap_or_else(|| format!("pvbook: {}", guest.name()))
            .trim()
            .to_owned()
    }

    async fn observe(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = self.allow_template;
        let (pve, guest) = (&search.pve, search.existing().await?);
        let storage = pve
            .storage(&guest.node, &self.storage, Some("backup"))
            .await?;
        if storage.kind == "pbs" && self.compress.is_some() {
            return Err(Error::setup(format!(
                "`{}` is a backup server, and would ignore `compress`",
                storage.id
            ))
            .help("leave it out"));
        }
        let outcome = outcome(observer, pve, &guest, BACK_UP, "vzdump").await?;
        let taken = matches!(outcome, Outcome::Done);
        // Before the list is read: an interrupted run's backup may be about to join it.
        let busy = if taken {
            None
        } else {
            pve.wait_for_running_task(&guest).await?
        };
        let (all, notes) = (
            archives::read(pve, &storage, &guest).await?,
            self.notes(&guest),
        );
        let newest = all.iter().rfind(|archive| archive.notes == notes);
        let volid = newest.map(|archive| archive.volid.as_str());
        if observer.pin("newest", || Ok(volid.into()))?.as_str() == volid
            && taken
            && !observer.check_mode()
        {
            return Err(Error::failed(format!(
                "PVE reported success, but `{}` holds no new backup of {guest}",
                storage.id
            ))
            .help("it does so for a guest that has just moved to another node; run again"));
        }
        if taken && observer.pinned(INTERRUPTS).is_some() && !pve.power(&guest).await?.running {
            // vzdump only logs a failure to start the guest again, and ends OK (pve-manager, `exec_backup_task`).
            return Err(Error::failed(format!(
                "the backup was taken, but PVE has not started {guest} again"
            ))
            .help(format!(
                "the cause is in the log of the last vzdump task on {}",
                guest.node
            ))
            .with("archive", volid));
        }
        let suitable = all
            .iter()
            .rfind(|archive| archive.notes == notes && (archive.protected || !self.protected));
        let recent = suitable
            .zip(self.max_age)
            .is_some_and(|(archive, most)| archives::now().saturating_sub(archive.time) < most);
        // A backup bears the time at which it began.
        let inherited = match (&outcome, suitable) {
            (Outcome::Inherited(task), Some(archive)) => archive.time >= task.upid.started(),
            _ => false,
        };
        let due = !taken && !inherited && !recent;
        let wait = if due {
            pve.blocking_lock(&guest).await?.or(busy)
        } else {
            None
        };
        let unlimited = due && pve.may(&storage.acl(), "Datastore.Allocate").await?;
        if let Some(wait) = wait {
            return Err(wait.into());
        }
        let interrupts =
            due && self.holds_still(pve, &guest).await? && pve.power(&guest).await?.running;
        if interrupts {
            observer.pin(INTERRUPTS, || Ok(true.into()))?;
        }
        Ok(Observed {
            guest,
            storage,
            all,
            due,
            inherited,
            interrupts,
            unlimited,
        })
    }

    /// Whether vzdump stops or freezes the guest if it is running.
    async fn holds_still(&self, pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
        if matches!(self.mode, Some(Mode::Stop | Mode::Suspend)) {
            return Ok(true);
        }
        if guest.kind == GuestKind::Vm {
            return Ok(false);
        }
        // vzdump falls back to `suspend` for a container with a volume that cannot have a snapshot.
        let storages = pve.storages(&guest.node).await?;
        for drive in Drive::all(guest)?
            .iter()
            .filter(|drive| restore::is_saved(drive))
        {
            let storage = storages
                .iter()
                .find(|storage| drive.storage() == Some(&storage.id));
            if storage.is_some_and(|storage| !SNAPSHOTS_CONTAINERS.contains(&storage.kind.as_str()))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn request(&self, guest: &Guest, storage: &Storage, unlimited: bool) -> Request {
        let compress = match self.compress.unwrap_or(Compression::Zstd) {
            Compression::Zstd => "zstd",
            Compression::Gzip => "gzip",
            Compression::Lzo => "lzo",
            Compression::Off => "0",
        };
        let mode = self.mode.map(|mode| match mode {
            Mode::Snapshot => "snapshot",
            Mode::Suspend => "suspend",
            Mode::Stop => "stop",
        });
        let request = Request::post(format!("/nodes/{}/vzdump", guest.node))
            .param("vmid", guest.vmid)
            .param("storage", &storage.id)
            .param("compress", compress)
            .param("notes-template", self.notes(guest))
            // By default vzdump goes on to prune the guest's other backups.
            .param("remove", 0);
        let request = mode
            .into_iter()
            .fold(request, |request, mode| request.param("mode", mode));
        // A retention that may not prune becomes a limit on the number of backups.
        let request = if unlimited {
            request.param("prune-backups", "keep-all=1")
        } else {
            request
        };
        if self.protected {
            request.param("protected", 1)
        } else {
            request
        }
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let Observed {
            guest,
            storage,
            mut all,
            due,
            inherited,
            interrupts,
            unlimited,
        } = observed;
        let notes = self.notes(&guest);
        let own = all
            .iter()
            .filter(|archive| archive.notes == notes)
            .cloned()
            .collect::<Vec<_>>();
        let suitable = own
            .iter()
            .rfind(|archive| archive.protected || !self.protected);
        let report = Report::about(guest.subject())
            .with("archive", suitable.map(|archive| archive.volid.as_str()))
            .with(
                "archives",
                own.iter()
                    .map(|archive| archive.volid.as_str())
                    .collect::<Json>(),
            );
        let removable = own
            .iter()
            .filter(|archive| !archive.protected)
            .collect::<Vec<_>>();
        let surplus = removable
            .first()
            .filter(|_| self.keep.is_some_and(|keep| removable.len() > keep));
        let (step, diff) = match surplus {
            _ if due => {
                let volid = format!(
                    "{}:backup/vzdump-{}-{}-new-{}",
                    storage.id,
                    guest.kind.segment(),
                    guest.vmid,
                    all.len()
                );
                let over_limit = format!(
                    "the storage's retention is a limit for a login without Datastore.Allocate on {}",
                    storage.acl()
                );
                // A node runs one vzdump at a time.
                let step =
                    Step::api_without_effect(BACK_UP, self.request(&guest, &storage, unlimited))
                        .exclusive(format!("vzdump on {}", guest.node))
                        .heavy(&guest.node)
                        .loads(&storage)
                        // The task ends with "job errors", whatever the cause. `qm cleanup` holds this lock after a stop.
                        .raced_if("failed - can't lock file")
                        .explain(move |text| {
                            text.contains("max backup limit")
                                .then(|| over_limit.clone())
                        });
                let step = archives::predict_config(step, &volid, &guest);
                // It will be the newest, also if the node's clock is ahead of this machine's.
                let time = archives::now()
                    .max(all.last().map_or(0, |newest| newest.time.saturating_add(1)));
                all.push(Archive {
                    volid,
                    notes,
                    time,
                    protected: self.protected,
                });
                let diff = Diff::value("backup", None, Some(format!("on {}", storage.id)));
                (
                    step,
                    diff.impact(if interrupts {
                        Impact::Downtime
                    } else {
                        Impact::Live
                    }),
                )
            }
            Some(Archive { volid, .. }) => {
                all.retain(|archive| archive.volid != *volid);
                let request =
                    Request::delete(format!("{}/{}", archives::path(&storage), segment(volid)));
                let diff = Diff::value(format!("backup {volid}"), Some("kept".into()), None);
                (
                    Step::api_without_effect(format!("remove {volid}"), request),
                    diff.impact(Impact::Destroys),
                )
            }
            None if inherited => return Ok(report.changed(true).into()),
            None => return Ok(report.into()),
        };
        let step = step
            .on_guest_despite_lock(guest.vmid)
            .requires(guest.acl(), "VM.Backup")
            .requires(storage.acl(), "Datastore.AllocateSpace");
        Ok(Change::new(report)
            .step(archives::predict(step, &storage, &guest, &all))
            .diff(diff)
            .into())
    }
}

impl Module for VmBackup {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common.observe(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.common.plan(observed)
    }
}

impl Module for CtBackup {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.common.observe(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.common.plan(observed)
    }
}
