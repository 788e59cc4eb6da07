//! `vm_backup` and `ct_backup`, through vzdump; and restoring.

pub(crate) mod restore;

use pvbook_cluster::volume::{Volume, Volumes};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, GuestKind, Impact, Json, KnownArgs, Module,
    Observer, Plan, Pve, Report, Result, Scope, Spec, Step, Storage, UNKNOWN,
};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::attempts::{Outcome, outcome};
use crate::arguments::refuse_arguments;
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
    .may_change(may_change)
    .returns(RETURNS)
    .example("\n- vm_backup: { storage: local, max_age: 86400, keep: 3 }\n  register: backup\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtBackup>("ct_backup")
    .may_change(may_change)
    .returns(RETURNS)
    .example("\n- ct_backup: { storage: local, mode: stop }\n");

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let backups = Scope::files("backup");
    match args.text("storage") {
        Some(storage) => vec![backups.child(&storage)],
        None => vec![backups],
    }
}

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
    /// The guest's backups with the task's notes, oldest first.
    backups: Vec<Volume>,
    /// The storage holds no others. That is not known of one which an earlier task of a plan defines.
    knows_all: bool,
    /// The backup to take, if one is due.
    new: Option<Volume>,
    /// The backup that a killed run began stands for this task's.
    inherited: bool,
    /// The guest is running, and is stopped or frozen for the backup.
    interrupts: bool,
    /// The login may set the storage's retention aside.
    unlimited: bool,
}

impl Backup {
    fn check(&self) -> Result<()> {
        let has_bad_notes = self.notes.as_deref().map(str::trim).is_some_and(|notes| {
            !(1..=1024).contains(&notes.len())
                || notes.contains(char::is_control)
                || notes.contains('\\')
                || notes.contains("{{")
        });
        let keep_rule = "`keep` counts the new backup too, so it is at least 1";
        let notes_rule =
            "`notes` takes one line of up to 1024 bytes, with no backslash or double brace";
        refuse_arguments([
            (self.keep == Some(0), "keep", keep_rule),
            (has_bad_notes, "notes", notes_rule),
        ])
    }

    /// The guest's backups that have the task's notes, oldest first, and whether it is known that there are no others.
    async fn backups(
        &self,
        pve: &Pve<'_>,
        storage: &Storage,
        guest: &Guest,
    ) -> Result<(Vec<Volume>, bool)> {
        let key = Volumes::backups(storage, guest.vmid);
        let (mut backups, knows_all) = if self.max_age.is_some() || self.keep.is_some() {
            (pve.volumes(key).await?, true)
        } else {
            let listing = pve.read(key).await?;
            (listing.known().to_vec(), listing.is_complete())
        };
        let notes = self.notes(guest);
        // The id may once have been a guest of the other kind, and a backup that someone has renamed is theirs.
        backups.retain(|backup| {
            let subtype = backup.subtype.as_deref();
            backup.notes == notes && subtype.is_none_or(|subtype| subtype == guest.kind.segment())
        });
        backups.sort_by(|a, b| (a.ctime, &a.volid).cmp(&(b.ctime, &b.volid)));
        Ok((backups, knows_all))
    }

    /// The newest backup that can stand for the one that the task asks for.
    fn suitable<'a>(&self, backups: &'a [Volume]) -> Option<&'a Volume> {
        backups
            .iter()
            .rfind(|backup| backup.protected || !self.protected)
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
        let pve = &search.pve;
        let guest = search.existing().await?;
        let storage = pve
            .storage(&guest.node, &self.storage, Some("backup"))
            .await
            .at("storage")?;
        if storage.kind == "pbs" && self.compress.is_some() {
            return Err(Error::setup(format!(
                "`{}` is a backup server, and would ignore `compress`",
                storage.id
            ))
            .help("leave it out")
            .at("compress"));
        }
        let outcome = outcome(observer, pve, &guest, BACK_UP, "vzdump").await?;
        let taken = matches!(outcome, Outcome::Done);
        // Before the list is read: an interrupted run's backup may be about to join it.
        let busy = if taken {
            None
        } else {
            pve.wait_for_running_task(&guest).await?
        };
        let (backups, knows_all) = self.backups(pve, &storage, &guest).await?;
        let volid = backups.last().map(|newest| newest.volid.as_str());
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
        let now = u64::try_from(jiff::Timestamp::now().as_second()).unwrap_or_default();
        let suitable = self.suitable(&backups);
        let recent = match (suitable, self.max_age) {
            (Some(backup), Some(max_age)) => now.saturating_sub(backup.ctime) < max_age,
            _ => false,
        };
        // A backup bears the time at which it began.
        let inherited = match (&outcome, suitable) {
            (Outcome::Inherited(task), Some(archive)) => archive.ctime >= task.upid.started(),
            _ => false,
        };
        let due = !taken && !inherited && !recent;
        if due && let Some(wait) = busy {
            return Err(wait.into());
        }
        let mut new = None;
        if due {
            // It will be the newest, also if the node's clock is ahead of this machine's.
            let earliest = backups
                .last()
                .map_or(0, |newest| newest.ctime.saturating_add(1));
            new = Some(Volume {
                volid: pve.next_backup_id(&storage, &guest),
                ctime: now.max(earliest),
                notes: self.notes(&guest),
                protected: self.protected,
                ..Volume::default()
            });
        }
        let unlimited = due && pve.may(&storage.acl(), "Datastore.Allocate").await?;
        let interrupts =
            due && self.holds_still(pve, &guest).await? && pve.power(&guest).await?.running;
        if interrupts {
            observer.pin(INTERRUPTS, || Ok(true.into()))?;
        }
        Ok(Observed {
            guest,
            storage,
            backups,
            knows_all,
            new,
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
        let mut request = Request::post(format!("/nodes/{}/vzdump", guest.node))
            .param("vmid", guest.vmid)
            .param("storage", &storage.id)
            .param("compress", compress)
            .param("notes-template", self.notes(guest))
            // By default vzdump goes on to prune the guest's other backups.
            .param("remove", 0);
        if let Some(mode) = mode {
            request = request.param("mode", mode);
        }
        if unlimited {
            // A retention that may not prune becomes a limit on the number of backups (pve-manager, `exec_backup_task`).
            request = request.param("prune-backups", "keep-all=1");
        }
        if self.protected {
            request = request.param("protected", 1);
        }
        request
    }

    fn take(&self, observed: &Observed, backup: Volume) -> (Step, Diff) {
        let Observed { guest, storage, .. } = observed;
        let over_limit = format!(
            "the storage's retention is a limit for a login without Datastore.Allocate on {}",
            storage.acl()
        );
        let request = self.request(guest, storage, observed.unlimited);
        let step = Step::api(BACK_UP, request, Effect::back_up(storage, backup, guest))
            .on_guest(guest)
            // A node runs one vzdump at a time.
            .exclusive(format!("vzdump on {}", guest.node))
            .heavy(&guest.node)
            .loads(storage)
            // The task ends with "job errors", whatever the cause. `qm cleanup` holds this lock after a stop.
            .raced_if("failed - can't lock file")
            .explain(move |text| {
                text.contains("max backup limit")
                    .then(|| over_limit.clone())
            });
        let mut diff = Diff::value("backup", None, Some(format!("on {}", storage.id)));
        if observed.interrupts {
            diff = diff.impact(Impact::Downtime);
        }
        (step, diff)
    }

    /// The oldest backup, if there are more than the task keeps.
    fn surplus<'a>(&self, backups: &'a [Volume]) -> Option<&'a Volume> {
        let removable: Vec<_> = backups.iter().filter(|backup| !backup.protected).collect();
        if removable.len() > self.keep? {
            removable.first().copied()
        } else {
            None
        }
    }

    fn plan(&self, mut observed: Observed) -> Result<Plan> {
        let new = observed.new.take();
        let Observed {
            guest,
            storage,
            backups,
            ..
        } = &observed;
        let archives: Json = if observed.knows_all {
            backups.iter().map(|backup| backup.volid.as_str()).collect()
        } else {
            UNKNOWN.into()
        };
        let report = Report::about(guest.subject())
            .with(
                "archive",
                self.suitable(backups).map(|backup| backup.volid.as_str()),
            )
            .with("archives", archives);
        let (step, diff) = if let Some(backup) = new {
            self.take(&observed, backup)
        } else if let Some(oldest) = self.surplus(backups) {
            remove(guest, storage, &oldest.volid)
        } else if observed.inherited {
            return Ok(report.changed(true).into());
        } else {
            return Ok(report.into());
        };
        let step = step
            .requires(guest.acl(), "VM.Backup")
            .requires(storage.acl(), "Datastore.AllocateSpace");
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

fn remove(guest: &Guest, storage: &Storage, volid: &str) -> (Step, Diff) {
    let Storage { node, id, .. } = storage;
    let path = format!("/nodes/{node}/storage/{id}/content/{}", segment(volid));
    let effect = Effect::remove_volume(storage, volid);
    let step = Step::api(format!("remove {volid}"), Request::delete(path), effect)
        .on_guest_despite_lock(guest.vmid);
    let diff = Diff::value(format!("backup {volid}"), Some("kept".into()), None);
    (step, diff.impact(Impact::Destroys))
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
