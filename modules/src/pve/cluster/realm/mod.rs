//! Realms, and the sync of their users and groups from a directory.
//!
//! What these assume of PVE is from pve-access-control: `API2/Domains.pm`, `API2/Jobs/RealmSync.pm` and `Auth`.

mod definition;
mod sync;
mod sync_job;

pub(super) use definition::REALM_SPEC;
use pvbook_cluster::objects::REALMS;
use pvbook_converge::{Error, Pve, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(super) use sync::SYNC_SPEC;
pub(super) use sync_job::{SYNC_JOB, SYNC_JOB_SPEC};

use super::fields::{check_id, field};
use super::object::{Kind, PLAIN};
use crate::arguments::word_of;

/// Any login sees all realms in the list.
const LISTED: Kind = Kind {
    noun: "realm",
    list: REALMS,
    ..PLAIN
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SyncScope {
    Users,
    Groups,
    Both,
}

/// What a sync removes of a user or a group that the directory no longer has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Vanished {
    Acl,
    Entry,
    Properties,
}

/// The value of `remove-vanished`. Without one, PVE would use the realm's own default, which may remove users.
fn removal_option(removed: &[Vanished]) -> String {
    let mut words: Vec<String> = removed.iter().map(word_of).collect();
    words.sort();
    words.dedup();
    if words.is_empty() {
        return "none".to_owned();
    }
    words.join(";")
}

fn check_name(realm: &str) -> Result<()> {
    check_id("a realm", realm, "._-", 32)
}

fn is_own_realm(pve: &Pve<'_>, realm: &str) -> bool {
    let user = pve.identity().split('!').next().unwrap_or_default();
    user.rsplit_once('@').is_some_and(|(_, own)| own == realm)
}

/// Refuses a realm that does not exist, or has no directory.
async fn check_syncable(pve: &Pve<'_>, name: &str) -> Result<()> {
    let Some(realm) = LISTED.find(pve, name).await? else {
        return LISTED.must_exist(pve, name).await;
    };
    match field(&realm, "type").as_str() {
        "ldap" | "ad" => Ok(()),
        other => Err(Error::setup(format!(
            "realm {name} has type `{other}`, and only `ldap` and `ad` can be synced"
        ))),
    }
}
