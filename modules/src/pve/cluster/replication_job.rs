//! `replication_job`
//!
//! What it assumes of PVE is from pve-manager, `API2/ReplicationConfig.pm`, and pve-guest-common,
//! `ReplicationConfig.pm` and `Replication.pm`.

use pvbook_cluster::objects::REPLICATION_JOBS;
use pvbook_converge::{
    AtArgument, Error, Guest, Json, Module, Observer, Plan, Pve, Report, Result, Spec, Wait,
};
use pvbook_pve::{NodeName, Version, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::any_guest;
use super::fields::{Number, check_comment, disable, field};
use super::object::{ASCII, Kind, Object, Observed, PLAIN, RETURNS};
use super::removal::loss;
use super::values::{Rule, Rules, check_not_unset, check_values};
use crate::arguments::{Presence, refuse_arguments};
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::drive::Drive;

/// Before this release, a job takes a privilege on all storages.
const OWN_PRIVILEGE_SINCE: Version = Version::new(9, 0);

static JOB: Kind = Kind {
    noun: "replication job",
    list: REPLICATION_JOBS,
    // Only the job's own path has the digest.
    listed_in_part: true,
    defaults: &[("schedule", "*/15")],
    required: &["target"],
    fixed: &["target"],
    widest: ASCII,
    unicode: &["comment"],
    ..PLAIN
};

const RULES: Rules = &[
    ("schedule", Rule::Line(128)),
    ("comment", Rule::Line(4096)),
    ("rate", Rule::AtLeast(1)),
];

pub(super) static SPEC: Spec = Spec::pve::<Job>("replication_job")
    .returns(RETURNS)
    .may_change(|_| vec![REPLICATION_JOBS.scope()])
    .example(
        "
- replication_job: { target: pve2, schedule: \"*/5\", rate: 100 }
- replication_job: { number: 1, state: absent, delete_replica: true }
",
    );

/// Creates, changes or removes a job that copies a guest's ZFS disks to another node.
///
/// A migration to the job's target turns the job round. While the guest is on `target`, the task leaves the job's
/// direction as it is. A removal waits for PVE's scheduler, which runs once a minute.
#[derive(Deserialize, JsonSchema)]
struct Job {
    /// The guest's id. Defaults to the host's `pve_vmid`.
    vmid: Option<Vmid>,
    /// The guest's name. Defaults to the inventory name.
    name: Option<String>,
    /// Which of the guest's jobs it is. The job's id is `VMID-NUMBER`.
    #[serde(default)]
    number: u16,
    /// The node that gets the copy. Needed to create the job, and it cannot change.
    target: Option<String>,
    /// A calendar event. PVE's default is `*/15`, every 15 minutes.
    schedule: Option<String>,
    /// The limit in MB/s.
    rate: Option<Number>,
    /// Whether it runs. A new job does.
    enabled: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// With `state: absent`: also delete the disks' copies on the target. Otherwise they stay there.
    #[serde(default)]
    delete_replica: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Job {
    fn fields(&self) -> Json {
        json!({
            "target": self.target.as_deref().map(str::trim), "schedule": self.schedule, "rate": self.rate,
            "disable": disable(self.enabled), "comment": self.comment,
        })
    }

    fn is_on_target(&self, guest: &Guest) -> bool {
        self.target.as_deref().map(str::trim) == Some(guest.node.as_str())
    }

    async fn wanted(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Object> {
        let id = format!("{}-{}", guest.vmid, self.number);
        let mut job = JOB.object(&id, self.state, self.fields());
        job.id_argument = "number";
        job.create = job.create.param("type", "local");
        if !self.delete_replica {
            job.delete = job.delete.param("keep", 1);
        }
        for (key, value) in [
            ("type", json!("local")),
            ("guest", json!(guest.vmid.get())),
            ("jobnum", json!(self.number)),
            ("source", json!(guest.node.as_str())),
        ] {
            job.implied.insert(key.to_owned(), value);
        }
        job.requires
            .push(if pve.version().await? >= OWN_PRIVILEGE_SINCE {
                (guest.acl(), "VM.Replicate")
            } else {
                ("/storage".to_owned(), "Datastore.Allocate")
            });
        Ok(job)
    }

    async fn check_creation(&self, pve: &Pve<'_>, guest: &Guest) -> Result<()> {
        let Some(target) = &self.target else {
            return Ok(());
        };
        let target = pve.node(target).await?.name;
        if target == guest.node {
            let message = format!("{guest} is on {target}, so it cannot be replicated there");
            return Err(Error::setup(message));
        }
        for job in pve.objects_naming(REPLICATION_JOBS, guest).await? {
            if field(&job, "guest") == guest.vmid.to_string() && job["target"] == target.as_str() {
                let (id, number) = (field(&job, "id"), field(&job, "jobnum"));
                let error =
                    Error::setup(format!("job {id} already replicates {guest} to {target}"));
                return Err(error.help(format!("`number: {number}` means that job")));
            }
        }
        check_disks(pve, guest, &target).await
    }

    /// Only the job that the task describes may go, so a `target` that it gives must fit.
    fn check_removal(&self, job: &Observed, guest: &Guest, own: &str) -> Result<()> {
        match self.target.as_deref().map(str::trim) {
            Some(target) if target != own && !self.is_on_target(guest) => {
                let name = &job.object.name;
                let error = Error::setup(format!("{name} replicates to {own}, not to {target}"));
                Err(error.help("`number` says which of the guest's jobs is meant"))
            }
            _ => Ok(()),
        }
    }
}

/// PVE copies every local disk that does not say `replicate=0`, and can do so only on ZFS (qemu-server,
/// `get_replicatable_volumes` in `QemuConfig.pm`). It does not look whether the target has the storage.
async fn check_disks(pve: &Pve<'_>, guest: &Guest, target: &NodeName) -> Result<()> {
    let mut has_any = false;
    for drive in Drive::all(guest)? {
        let replicates = drive.props.get("replicate").and_then(pvbook_pve::boolean);
        if drive.is_cdrom() || replicates == Some(false) {
            continue;
        }
        let refusal = |why: &str| {
            Error::setup(format!(
                "{} of {guest} cannot be replicated: {why}",
                drive.slot
            ))
            .help("move it to a local ZFS storage, or give it `replicate: false`")
        };
        let Some(id) = drive.storage() else {
            return Err(refusal("it is a path on the node"));
        };
        let storage = pve.storage(&guest.node, id, None).await?;
        if storage.shared {
            continue;
        }
        if storage.kind != "zfspool" {
            return Err(refusal(&format!("{id} is not ZFS")));
        }
        pve.storage(target, id, None).await?;
        has_any = true;
    }
    if !has_any {
        return Err(Error::setup(format!(
            "{guest} has no local disk to replicate"
        )));
    }
    Ok(())
}

impl Module for Job {
    /// `None` if the task removes the job of a guest that does not exist.
    type Observed = Option<Observed>;

    fn check(&self) -> Result<()> {
        refuse_arguments([(
            self.delete_replica && self.state == Presence::Present,
            "delete_replica",
            "`delete_replica` needs `state: absent`",
        )])?;
        check_comment(self.comment.as_deref().unwrap_or_default()).at("comment")?;
        check_not_unset(&self.fields(), &["target"])?;
        check_values(&self.fields(), RULES)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let selector = GuestSelector {
            vmid: self.vmid,
            name: self.name.clone(),
            node: None,
        };
        let guest = match any_guest(&selector, observer).await? {
            (_, Some(guest)) => guest,
            _ if self.state == Presence::Absent => return Ok(None),
            (search, None) => return Err(search.absent()),
        };
        let mut job = self.wanted(&pve, &guest).await?.observe(observer).await?;
        job.report = Report::about(guest.subject());
        let Some(current) = job.current.clone() else {
            if job.creates() {
                self.check_creation(&pve, &guest).await.at("target")?;
            }
            return Ok(Some(job));
        };
        let (name, own) = (job.object.name.clone(), field(&current, "target"));
        // A removal only marks the job. The scheduler then deletes its snapshots, and last the job itself.
        let is_marked = current.get("remove_job").is_some();
        if job.removes() {
            let label = job.object.label("remove");
            if is_marked && (observer.done(&label).is_some() || observer.uncertain(&label)) {
                let help = format!("its log is under Replication on node {}", guest.node);
                let wait = Wait::new(format!("PVE's scheduler to remove {name}"));
                return Err(wait.on_task().help(help).into());
            }
            self.check_removal(&job, &guest, &own).at("target")?;
            if self.delete_replica {
                job.side_effects
                    .push(loss(format!("the replica of {guest} on {own}")));
            }
        } else if is_marked {
            let error = Error::setup(format!("PVE is removing {name}"));
            return Err(error.help("run again once it has gone, which takes a minute or two"));
        } else if self.is_on_target(&guest) {
            job.object.fields.shift_remove("target");
            let warning = format!(
                "{guest} is on {} itself, so {name} replicates to {own}",
                guest.node
            );
            job.report = job.report.warn(warning);
        }
        Ok(Some(job))
    }

    fn plan(&self, job: Self::Observed) -> Result<Plan> {
        match job {
            Some(job) => job.plan(),
            None => Ok(Report::new().with("object", Json::Null).into()),
        }
    }
}
