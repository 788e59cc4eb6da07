//! Users, groups, roles and tokens. Users list their groups and tokens, and groups their users.

use pvbook_pve::segment;

use super::fields::{field, items, remove_item, set};
use super::{ObjectEffect, ObjectId, ObjectList};
use crate::{Effect, Json, NotModelled};

pub const USERS: ObjectList = ObjectList {
    // Without this, PVE leaves out the groups and tokens.
    query: &[("full", "1")],
    ..ObjectList::new("/access/users", "userid")
};
pub const GROUPS: ObjectList = ObjectList::new("/access/groups", "groupid");
pub const ROLES: ObjectList = ObjectList::new("/access/roles", "roleid");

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
            remove_item(user, "groups", group);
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
        remove_item(group, "users", user);
        if joined.contains(&field(group, GROUPS.key)) {
            let mut members = items(group, "users");
            members.push(user.clone());
            members.sort();
            set(group, "users", members.join(",").into());
        }
    }
    Ok(())
}
