//! The access control list: which roles users, groups and tokens have on which paths.

use std::fmt;

use pvbook_pve::flag;

use crate::catalog::entries;
use crate::objects::{GROUPS, ObjectId, POOLS, ROLES, STORAGES, USERS, field, token_owner};
use crate::{Effect, Json, NotModelled, Pve, Resource, Result, Scope, privileges};

pub const ACL: &str = "/access/acl";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grantee {
    User,
    Group,
    Token,
}

/// One role for one user, group or token on one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub path: String,
    pub kind: Grantee,
    /// The id of the user, group or token.
    pub subject: String,
    pub role: String,
    /// It also holds below the path.
    pub propagates: bool,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} for {}", self.role, self.path, self.subject)
    }
}

impl Grant {
    fn read(row: &Json) -> Self {
        Self {
            path: field(row, "path"),
            kind: match field(row, "type").as_str() {
                "group" => Grantee::Group,
                "token" => Grantee::Token,
                _ => Grantee::User,
            },
            subject: field(row, "ugid"),
            role: field(row, "roleid"),
            propagates: row.get("propagate").is_none_or(flag),
        }
    }

    /// Whether the two are the same entry of the list, whatever their `propagates`.
    pub fn is_same_entry(&self, other: &Self) -> bool {
        self.path == other.path
            && self.kind == other.kind
            && self.subject == other.subject
            && self.role == other.role
    }

    /// Whether PVE drops the grant when it removes this object (pve-access-control, `delete_user_acl`,
    /// `delete_group_acl`, `delete_pool_acl` and `remove_storage_access`). It drops those of a token or a role that
    /// no longer exists when it next reads the file (`parse_user_config`).
    pub fn goes_with(&self, object: &ObjectId) -> bool {
        if object.is_in(ROLES) {
            self.role == object.id
        } else if object.is_in(GROUPS) {
            self.kind == Grantee::Group && self.subject == object.id
        } else if object.is_in(USERS) {
            self.kind != Grantee::Group && self.subject.split('!').next() == Some(&object.id)
        } else if let Some(owner) = token_owner(object) {
            self.subject == format!("{owner}!{}", object.id)
        } else {
            path_of(object).as_ref() == Some(&self.path)
        }
    }
}

#[derive(Debug, Clone)]
pub enum GrantEffect {
    Give(Grant),
    Revoke(Grant),
}

impl GrantEffect {
    pub fn grant(&self) -> &Grant {
        match self {
            Self::Give(grant) | Self::Revoke(grant) => grant,
        }
    }

    pub(crate) fn scopes(&self) -> Vec<Scope> {
        let Grant {
            path,
            kind,
            subject,
            ..
        } = self.grant();
        let subject = Some(subject.as_str()).filter(|_| *kind != Grantee::Group);
        vec![scope(Some(path)), privileges::scope_of_grant(subject, path)]
    }
}

/// The grants on exactly this path, or on all.
pub fn scope(path: Option<&str>) -> Scope {
    match path {
        Some(path) => Scope::objects(ACL).child(path),
        None => Scope::objects(ACL),
    }
}

/// What giving or revoking unknown grants on this path, or on any, may change.
pub fn scopes_of_write(path: Option<&str>) -> Vec<Scope> {
    vec![scope(path), privileges::scope()]
}

/// The object's path in the access control list, if the grants there go with it.
pub(crate) fn path_of(object: &ObjectId) -> Option<String> {
    if object.is_in(STORAGES) {
        Some(format!("/storage/{}", object.id))
    } else if object.is_in(POOLS) {
        Some(format!("/pool/{}", object.id))
    } else {
        None
    }
}

fn can_take_grants_along(object: &ObjectId) -> bool {
    let lists = [USERS, GROUPS, ROLES, STORAGES, POOLS];
    lists.iter().any(|list| object.is_in(*list)) || token_owner(object).is_some()
}

/// The grants on one path, or on all.
struct Grants<'a>(Option<&'a str>);

impl fmt::Display for Grants<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(path) => write!(f, "the grants on {path}"),
            None => f.write_str("the grants"),
        }
    }
}

impl Resource for Grants<'_> {
    type Value = Vec<Grant>;

    fn scopes(&self) -> Vec<Scope> {
        vec![scope(self.0)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Grant>> {
        let reply = pve.shared_now(ACL, &[]).await?;
        let rows = entries("grants", &reply)?.iter();
        Ok(rows
            .filter(|row| self.0.is_none_or(|path| row["path"] == path))
            .map(Grant::read)
            .collect())
    }

    fn apply(&self, grants: &mut Vec<Grant>, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Grant(effect) => {
                grants.retain(|grant| !grant.is_same_entry(effect.grant()));
                if let GrantEffect::Give(grant) = effect {
                    grants.push(grant.clone());
                }
            }
            Effect::Object(effect) if effect.removes() => {
                grants.retain(|grant| !grant.goes_with(&effect.object));
            }
            Effect::DestroyGuest(guest) => {
                let path = guest.acl();
                grants.retain(|grant| grant.path != path);
            }
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

impl Pve<'_> {
    /// The grants on exactly this path. PVE lists only those that the login may audit or change.
    pub async fn grants_on(&self, path: &str) -> Result<Vec<Grant>> {
        self.read(Grants(Some(path))).await
    }

    /// The grants on all paths, as far as PVE lists them to the login.
    pub(crate) async fn all_grants(&self) -> Result<Vec<Grant>> {
        self.read(Grants(None)).await
    }

    /// The grants that PVE would drop with this object, in a fixed order.
    pub async fn grants_lost_with(&self, object: &ObjectId) -> Result<Vec<Grant>> {
        if !can_take_grants_along(object) {
            return Ok(Vec::new());
        }
        let mut grants = self.read(Grants(path_of(object).as_deref())).await?;
        grants.retain(|grant| grant.goes_with(object));
        grants.sort_by_cached_key(Grant::to_string);
        Ok(grants)
    }
}
