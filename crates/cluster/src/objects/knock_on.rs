//! Which lists PVE changes when something else is written. A list that is not named here changes only by writes to
//! its own objects.

use super::{
    BACKUP_JOBS, GROUPS, HA_RESOURCES, HA_RULES, ObjectId, ObjectList, POOLS, REPLICATION_JOBS,
    ROLES, STORAGES, USERS, access, ha, jobs,
};
use crate::{Effect, Json, NotModelled, Scope, grants};

/// What else a write to this object changes.
pub(super) fn scopes(object: &ObjectId, removes: bool) -> Vec<Scope> {
    let mut scopes = Vec::new();
    if object.is_in(USERS) {
        scopes.push(GROUPS.scope());
    }
    if !removes {
        return scopes;
    }
    if object.is_in(GROUPS) {
        scopes.push(USERS.scope());
    }
    if object.is_in(STORAGES) {
        scopes.push(POOLS.scope());
    }
    if object.is_in(HA_RESOURCES) {
        scopes.push(Scope::references(ha::vmid_of(&object.id)));
    }
    let is_grantee = [USERS, GROUPS, ROLES]
        .iter()
        .any(|list| object.is_in(*list));
    if is_grantee || access::token_owner(object).is_some() {
        scopes.push(grants::scope(None));
    } else if let Some(path) = grants::path_of(object) {
        scopes.push(grants::scope(Some(&path)));
    }
    scopes
}

/// Whether the list's objects name guests, and lose those that go.
pub(super) fn names_guests(list: ObjectList<'_>) -> bool {
    [HA_RULES.path, BACKUP_JOBS.path, REPLICATION_JOBS.path].contains(&list.path)
}

/// Applies an effect that is not a write to one of the list's own objects.
pub(super) fn apply(
    list: ObjectList<'_>,
    rows: &mut Vec<Json>,
    effect: &Effect,
) -> Result<(), NotModelled> {
    if let Effect::Firewall(effect) = effect {
        return effect.apply(list, rows);
    }
    match list.path {
        path if path == USERS.path => access::apply_to_users(rows, effect),
        path if path == GROUPS.path => access::apply_to_groups(rows, effect),
        path if path == HA_RESOURCES.path => ha::apply_to_resources(rows, effect),
        path if path == HA_RULES.path => ha::apply_to_rules(rows, effect),
        path if path == BACKUP_JOBS.path => jobs::apply_to_backup_jobs(rows, effect),
        path if path == REPLICATION_JOBS.path => jobs::apply_to_replication_jobs(rows, effect),
        // A row shows neither the lists below its object nor a pool's members.
        _ if matches!(effect, Effect::Object(_) | Effect::Pool(_)) => Ok(()),
        _ => Err(NotModelled),
    }
}
