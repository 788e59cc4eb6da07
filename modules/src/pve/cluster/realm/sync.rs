//! `pve_realm_sync`

use pvbook_cluster::grants;
use pvbook_cluster::objects::{GROUPS, REALMS, USERS};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Module, Observer, Plan, Report, Result, Scope, Spec,
    Step,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{SyncScope, Vanished, check_name, check_syncable, is_own_realm, removal_option};
use crate::arguments::word_of;
use crate::pve::cluster::removal::loss;

pub(in crate::pve::cluster) static SYNC_SPEC: Spec = Spec::pve::<RealmSync>("pve_realm_sync")
    .returns(&[("realm", "The realm's name.")])
    .may_change(|_| changed_scopes(true))
    .example("\n- pve_realm_sync: { realm: office, scope: both }\n  run_once: true\n");

fn changed_scopes(may_remove: bool) -> Vec<Scope> {
    let mut scopes = vec![USERS.scope(), GROUPS.scope()];
    scopes.extend(may_remove.then(|| grants::scope(None)));
    scopes
}

/// Copies the users and groups of an LDAP or Active Directory realm into PVE, now.
///
/// It is a change on every run. A plan does not ask the directory, so later tasks on users and groups are
/// undetermined. A group `ops` of the realm `office` becomes `ops-office`.
#[derive(Deserialize, JsonSchema)]
struct RealmSync {
    /// The realm.
    realm: String,
    /// What to sync.
    scope: SyncScope,
    /// What goes when the directory no longer has a user or a group: `entry` is the user, with their tokens, or the
    /// group, and `acl` their grants. `properties` clears the fields that the directory does not give. By default
    /// nothing goes, whatever the realm's own sync options say.
    #[serde(default)]
    remove_vanished: Vec<Vanished>,
    /// Whether new users may log in. Without it, the realm's own sync options decide, and by default they may.
    enable_new: Option<bool>,
}

impl RealmSync {
    fn label(&self) -> String {
        format!("sync realm {}", self.realm)
    }

    fn removes(&self) -> bool {
        self.remove_vanished
            .iter()
            .any(|part| *part != Vanished::Properties)
    }

    fn diffs(&self) -> Vec<Diff> {
        let what = match self.scope {
            SyncScope::Both => "users and groups".to_owned(),
            one => word_of(&one),
        };
        let name = format!("realm {}", self.realm);
        let mut diffs = vec![Diff::value(
            format!("{name}: {what}"),
            None,
            Some("synced".into()),
        )];
        for part in &self.remove_vanished {
            diffs.push(loss(match part {
                Vanished::Entry => format!("{name}: any {what} that the directory lacks"),
                Vanished::Acl => {
                    format!("{name}: the grants of any {what} that the directory lacks")
                }
                Vanished::Properties => {
                    format!("{name}: any fields of {what} that the directory lacks")
                }
            }));
        }
        diffs
    }
}

impl Module for RealmSync {
    /// Whether this task has synced it.
    type Observed = bool;

    fn check(&self) -> Result<()> {
        check_name(&self.realm).at("realm")
    }

    async fn observe(&self, observer: &Observer) -> Result<bool> {
        if observer.done(&self.label()).is_some() {
            return Ok(true);
        }
        let pve = observer.pve()?;
        if self.removes() && is_own_realm(&pve, &self.realm) {
            let message = format!(
                "pvbook is logged in through realm {}, and might lock itself out",
                self.realm
            );
            let error = Error::invalid(message).help("run this task with another login");
            return Err(error.at("remove_vanished"));
        }
        check_syncable(&pve, &self.realm).await.at("realm")?;
        Ok(false)
    }

    fn plan(&self, is_synced: bool) -> Result<Plan> {
        let report = Report::new().with("realm", self.realm.as_str());
        if is_synced {
            return Ok(report.into());
        }
        let mut request = Request::post(format!("{}/sync", REALMS.object(&self.realm).path()))
            .param("scope", word_of(&self.scope))
            .param("remove-vanished", removal_option(&self.remove_vanished));
        if let Some(enable) = self.enable_new {
            request = request.param("enable-new", u8::from(enable));
        }
        // A second sync does no more than the first, so one whose reply was lost is sent again.
        let step = Step::api(
            self.label(),
            request,
            Effect::Unknown(changed_scopes(self.removes())),
        )
        .exclusive(USERS.path)
        .wait_before_resending()
        .requires(
            format!("/access/realm/{}", self.realm),
            "Realm.AllocateUser",
        )
        .requires(GROUPS.path, "User.Modify");
        Ok(Change::new(report).step(step).diffs(self.diffs()).into())
    }
}
