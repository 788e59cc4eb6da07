//! `pve_realm_sync_job`

use pvbook_cluster::objects::{GROUPS, REALM_SYNC_JOBS};
use pvbook_converge::{AtArgument, Json, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{SyncScope, Vanished, check_name, check_syncable, removal_option};
use crate::arguments::Presence;
use crate::pve::cluster::fields::{check_comment, check_id, field, same};
use crate::pve::cluster::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use crate::pve::cluster::removal::SYNC_JOBS_SINCE;
use crate::pve::cluster::values::{Rule, Rules, check_not_unset, check_values};

const REMOVAL: &str = "remove-vanished";

pub(in crate::pve::cluster) static SYNC_JOB: Kind = Kind {
    noun: "realm sync job",
    list: REALM_SYNC_JOBS,
    since: Some(SYNC_JOBS_SINCE),
    created_at_id: true,
    defaults: &[("enabled", "1")],
    added: |_| json!({ "type": "realm-sync", "enabled": 1 }),
    volatile: &["last-run", "next-run"],
    required: &["realm", "schedule", "scope"],
    fixed: &["realm"],
    resent: &["schedule"],
    widest: ASCII,
    unicode: &["comment"],
    ..PLAIN
};

const RULES: Rules = &[("schedule", Rule::Line(128)), ("comment", Rule::Line(512))];

pub(in crate::pve::cluster) static SYNC_JOB_SPEC: Spec = Spec::pve::<SyncJob>("pve_realm_sync_job")
    .returns(RETURNS)
    .may_change(|args| SYNC_JOB.may_change(args))
    .example("\n- pve_realm_sync_job: { name: office, realm: office, schedule: \"03:00\", scope: both }\n");

/// Creates, changes or removes a job that syncs an LDAP or Active Directory realm on a schedule. It needs PVE 8.
#[derive(Deserialize, JsonSchema)]
struct SyncJob {
    /// The job's id, which no backup job may have.
    name: String,
    /// Needed to create it, and it cannot change.
    realm: Option<String>,
    /// A calendar event, such as `03:00`. Needed to create it.
    schedule: Option<String>,
    /// What it syncs. Needed to create it.
    scope: Option<SyncScope>,
    /// As for `pve_realm_sync`. A new job removes nothing, whatever the realm's own sync options say.
    remove_vanished: Option<Vec<Vanished>>,
    /// Whether new users may log in. Without it, the realm's own sync options decide, and by default they may.
    enable_new: Option<bool>,
    /// Whether it runs. A new job does.
    enabled: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl SyncJob {
    fn fields(&self) -> Json {
        json!({
            "realm": self.realm, "schedule": self.schedule, "scope": self.scope,
            REMOVAL: self.remove_vanished.as_deref().map(removal_option),
            "enable-new": self.enable_new, "enabled": self.enabled, "comment": self.comment,
        })
    }
}

impl Module for SyncJob {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("a job", &self.name, "_-", 64).at("name")?;
        if let Some(realm) = &self.realm {
            check_name(realm).at("realm")?;
        }
        check_comment(self.comment.as_deref().unwrap_or_default()).at("comment")?;
        check_not_unset(&self.fields(), SYNC_JOB.required)?;
        check_values(&self.fields(), RULES)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let object = SYNC_JOB.object(&self.name, self.state, self.fields());
        let mut job = object.observe(observer).await?;
        // A job without `enable-new` follows the realm, so that is not the same as false.
        job.literal = true;
        if let (Some(current), Some(wanted)) = (&job.current, &self.remove_vanished)
            && same(
                &json!([removal_option(wanted)]),
                &json!(field(current, REMOVAL)),
            )
        {
            job.object.fields.shift_remove(REMOVAL);
        }
        if job.removes() {
            job.object.requires.push(("/".to_owned(), "Sys.Modify"));
            return Ok(job);
        }
        // An update does not name the realm, so PVE looks for the privilege on the path above it.
        let mut path = "/access/realm".to_owned();
        if let Some(realm) = self.realm.as_ref().filter(|_| job.creates()) {
            check_syncable(&observer.pve()?, realm).await.at("realm")?;
            let removal = job.object.fields.entry(REMOVAL);
            removal.or_insert(removal_option(&[]).into());
            path = format!("{path}/{realm}");
        }
        job.object.requires.push((path, "Realm.AllocateUser"));
        job.object
            .requires
            .push((GROUPS.path.to_owned(), "User.Modify"));
        Ok(job)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
