//! `backup_job`

use pvbook_cluster::objects::{BACKUP_JOBS, field, items, wire};
use pvbook_converge::{AtArgument, Error, Json, Map, Module, Observer, Plan, Pve, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{check_id, check_options};
use super::listed_guest;
use super::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use super::pool::POOL;
use super::storage::STORAGE;
use crate::arguments::Presence;

pub(super) static JOB: Kind = Kind {
    noun: "backup job",
    list: BACKUP_JOBS,
    writes: Some(("/", &["Sys.Modify"])),
    defaults: &[
        ("enabled", "1"),
        ("mode", "snapshot"),
        ("compress", "0"),
        ("remove", "1"),
        ("stdexcludes", "1"),
    ],
    added: |_| json!({ "type": "vzdump", "enabled": 1 }),
    required: &["schedule"],
    maps: &["prune-backups", "performance", "fleecing"],
    repeated: &["exclude-path"],
    widest: ASCII,
    unicode: &["comment"],
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<BackupJob>("backup_job").returns(RETURNS).may_change(|args| JOB.may_change(args)).example(
    "\n- backup_job: { name: nightly, schedule: \"02:30\", pool: web, storage: nas, prune_backups: { keep-daily: 7 } }\n",
);

#[derive(Clone, Copy, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Snapshot,
    Suspend,
    Stop,
}

/// Creates, changes or removes a scheduled backup job.
///
/// One of `guests`, `pool` and `all` says what it backs up.
#[derive(Deserialize, JsonSchema)]
struct BackupJob {
    /// The job's id.
    #[schemars(extend("x-aliases" = ["id"]))]
    name: String,
    /// A calendar event, such as `02:30` or `sat 01:00`.
    schedule: Option<String>,
    /// All guests to back up, each by its name or id.
    guests: Option<Vec<String>>,
    /// Back up the guests of this pool.
    pool: Option<String>,
    /// Back up every guest.
    all: Option<bool>,
    /// With `all`: guests to leave out, each by its name or id.
    exclude: Option<Vec<String>>,
    /// Back up only those that are on this node.
    node: Option<String>,
    /// Where the backups go.
    storage: Option<String>,
    /// How a running guest is made consistent.
    mode: Option<Mode>,
    /// `zstd`, `gzip`, `lzo`, or `0` for none.
    compress: Option<String>,
    /// How many backups to keep, such as `{keep-daily: 7, keep-weekly: 4}`. A limit that is left out stays; 0 ends it.
    prune_backups: Option<Map>,
    /// The note on each backup. Tag it `!unsafe` to keep PVE's `{{guestname}}` from being templated.
    notes_template: Option<String>,
    /// Whether it runs.
    enabled: Option<bool>,
    /// A note on the job.
    comment: Option<String>,
    /// Any other fields, under PVE's names.
    #[serde(default)]
    options: Map,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl BackupJob {
    fn fields(&self, guests: Option<Vec<String>>, exclude: Option<Vec<String>>) -> Json {
        json!({
            "id": null, "schedule": self.schedule, "vmid": guests, "pool": self.pool, "all": self.all, "exclude": exclude,
            "node": self.node, "storage": self.storage, "mode": self.mode, "compress": self.compress,
            "prune-backups": self.prune_backups, "notes-template": self.notes_template, "enabled": self.enabled,
            "comment": self.comment,
        })
    }

    async fn ids(
        &self,
        observer: &Observer,
        items: Option<&Vec<String>>,
    ) -> Result<Option<Vec<String>>> {
        let Some(items) = items.filter(|_| self.state == Presence::Present) else {
            return Ok(None);
        };
        let mut ids = Vec::new();
        for item in items {
            ids.push(match item.trim().parse::<pvbook_pve::Vmid>() {
                Ok(vmid) => vmid.to_string(),
                Err(_) => listed_guest(observer, item).await?.vmid.to_string(),
            });
        }
        Ok(Some(ids))
    }

    fn selections(&self) -> usize {
        [
            self.guests.is_some(),
            self.pool.is_some(),
            self.all == Some(true),
        ]
        .into_iter()
        .filter(|given| *given)
        .count()
    }
}

/// PVE accepts any storage, and the job then fails at night.
async fn check_storage(pve: &Pve<'_>, id: &str) -> Result<()> {
    let Some(storage) = STORAGE.find(pve, id).await? else {
        return STORAGE.must_exist(pve, id).await;
    };
    if items(&storage, "content")
        .iter()
        .any(|held| held == "backup")
    {
        return Ok(());
    }
    Err(Error::setup(format!(
        "storage `{id}` does not have the content type `backup`"
    )))
}

impl Module for BackupJob {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.selections() > 1 {
            return Err(
                Error::invalid("give only one of `guests`, `pool` and `all`")
                    .at(if self.pool.is_some() { "pool" } else { "all" }),
            );
        }
        if self.exclude.is_some() && self.all != Some(true) {
            return Err(Error::invalid("`exclude` needs `all: true`").at("exclude"));
        }
        if self.guests.as_ref().is_some_and(Vec::is_empty) {
            return Err(
                Error::invalid("`guests` is empty, and PVE keeps no job without any")
                    .help("use `state: absent`")
                    .at("guests"),
            );
        }
        // PVE turns these into a `schedule`, and never shows them again.
        if let Some(key) = ["starttime", "dow"]
            .into_iter()
            .find(|key| self.options.contains_key(*key))
        {
            return Err(
                Error::invalid(format!("`{key}` does not belong in `options`"))
                    .help("give `schedule`")
                    .at(key)
                    .at("options"),
            );
        }
        check_id("a backup job", &self.name, "_-", 50).at("name")?;
        check_options(&self.options, &self.fields(None, None))
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let fields = self.fields(
            self.ids(observer, self.guests.as_ref())
                .await
                .at("guests")?,
            self.ids(observer, self.exclude.as_ref())
                .await
                .at("exclude")?,
        );
        let mut observed = JOB
            .object(&self.name, self.state, fields)
            .with_options(&self.options)
            .observe(observer)
            .await?;
        if observed.creates() && self.selections() == 0 {
            return Err(Error::setup(format!(
                "backup job {} does not exist, and creating it takes `guests`, `pool` or `all`",
                self.name
            ))
            .at("name"));
        }
        // A job has one way to select guests, so PVE drops the others (pve-manager, `update_job` in `API2/Backup.pm`).
        if observed.sets("vmid").is_some() {
            observed.object.displaced = &["all", "exclude", "pool"];
        } else if observed.sets("pool").is_some() {
            observed.object.displaced = &["all", "exclude", "vmid"];
        } else if self.all == Some(true) && observed.sets("all").is_some() {
            observed.object.displaced = &["pool", "vmid"];
        }
        let selects = |job: &Json| {
            ["vmid", "pool", "all"]
                .iter()
                .any(|key| !matches!(&*field(job, key), "" | "0"))
        };
        if observed.writes() && observed.after().is_some_and(|job| !selects(&job)) {
            return Err(
                Error::setup(format!("backup job {} would select no guest", self.name))
                    .help("give `guests`, `pool` or `all: true`; `enabled: false` pauses it")
                    .at("all"),
            );
        }
        if let Some(pool) = observed.sets("pool").map(wire) {
            POOL.must_exist(&pve, &pool).await.at("pool")?;
            observed
                .object
                .requires
                .push((format!("/pool/{pool}"), "VM.Backup"));
        }
        if let Some(node) = observed.sets("node") {
            pve.node(&wire(node)).await.at("node")?;
        }
        // PVE takes these only in a request that also has the storage.
        if let Some(key) = ["notes-template", "protected"]
            .into_iter()
            .find(|key| observed.sets(key).is_some())
            && observed.sets("storage").is_none()
        {
            let storage = field(&observed.after().unwrap_or_default(), "storage");
            if storage.is_empty() {
                let message = format!("PVE takes `{key}` only for a job that has a `storage`");
                return Err(observed.object.blame(Error::setup(message), key));
            }
            observed.object.update = observed.object.update.param("storage", storage);
        }
        if let Some(id) = observed.sets("storage").map(wire) {
            check_storage(&pve, &id).await.at("storage")?;
            observed
                .object
                .requires
                .push((format!("/storage/{id}"), "Datastore.Allocate"));
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
