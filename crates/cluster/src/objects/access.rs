//! Users, groups, roles and tokens. Users list their groups and tokens, and groups their users.

use pvbook_pve::segment;

use super::fields::{field, items, set};
use super::{ObjectEffect, ObjectId, ObjectList};
use crate::{Effect, Json, NotModelled};

pub const USERS: ObjectList = ObjectList {
    // Without this, PVE leaves out the groups and tokens.
    query: &[("full", "1")],
    ..ObjectList::new("/access/users", "userid")
};
pub const GROUPS: ObjectList = ObjectList::new("/access/groups", "groupid");
pub const ROLES: ObjectList = ObjectList::new("/access/roles", "roleid");
pub const REALMS: ObjectList = ObjectList::new("/access/domains", "realm");
pub const REALM_SYNC_JOBS: ObjectList = ObjectList::new("/cluster/jobs/realm-sync", "id");

/// The path that lists a user's tokens.
pub fn tokens_path(user: &str) -> String {
    format!("{}/{}/token", USERS.path, segment(user))
}

/// The user whose token the object is, if it is one.
pub(crate) fn token_owner(object: &ObjectId) -> Option<String> {
    let owner = ObjectId::at(object.list.strip_suffix("/token")?);
    if owner.is_in(USERS) {
        return Some(owner.id);
    }
    None
}

pub(super) fn apply_to_users(users: &mut [Json], effect: &Effect) -> Result<(), NotModelled> {
    let Effect::Object(effect) = effect else {
        return Err(NotModelled);
    };
    let owner = token_owner(&effect.object);
    for user in users {
        if let Some(group) = effect.removed_from(GROUPS) {
            set_listed(user, "groups", group, false);
        } else if owner == Some(field(user, USERS.key)) {
            apply_to_tokens(user, effect)?;
        }
    }
    Ok(())
}

fn apply_to_tokens(user: &mut Json, effect: &ObjectEffect) -> Result<(), NotModelled> {
    let listed = user.get("tokens").and_then(Json::as_array);
    let mut tokens = listed.cloned().unwrap_or_default();
    effect.apply_to_rows(&mut tokens, "tokenid")?;
    tokens.sort_by_key(|token| field(token, "tokenid"));
    if tokens.is_empty() {
        set(user, "tokens", Json::Null);
    } else {
        set(user, "tokens", tokens.into());
    }
    Ok(())
}

pub(super) fn apply_to_groups(groups: &mut [Json], effect: &Effect) -> Result<(), NotModelled> {
    let Effect::Object(effect) = effect else {
        return Err(NotModelled);
    };
    let mut after = serde_json::json!({});
    match effect.sets("groups") {
        Some(joined) => set(&mut after, "groups", joined.clone()),
        None if effect.removes() => {}
        None => return Ok(()),
    }
    let user = &effect.object.id;
    let joined = items(&after, "groups");
    for group in groups {
        let is_member = joined.contains(&field(group, GROUPS.key));
        set_listed(group, "users", user, is_member);
    }
    Ok(())
}

/// PVE shows a user's groups and a group's users sorted, and as empty text if there are none (pve-access-control,
/// `index` in `API2/User.pm` and `API2/Group.pm`).
fn set_listed(row: &mut Json, key: &str, item: &str, is_listed: bool) {
    let mut all = items(row, key);
    all.retain(|other| other != item);
    if is_listed {
        all.push(item.to_owned());
    }
    all.sort();
    set(row, key, all.join(",").into());
}
