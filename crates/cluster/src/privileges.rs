//! What the login may do, so that a missing privilege is named before anything is written.

use pvbook_pve::{Vmid, flag};

use crate::grants::{Grant, Grantee};
use crate::objects::{ObjectChange, ROLES, USERS, items, wire};
use crate::pools::pool_after;
use crate::{Effect, Error, Json, Pve, Result, Scope};

const PERMISSIONS: &str = "/access/permissions";
const ROOT: &str = "root@pam";

/// `path`, then each path above it.
fn upwards(path: &str) -> impl Iterator<Item = &str> {
    let above = path
        .rmatch_indices('/')
        .filter_map(|(at, _)| path.get(..at.max(1)));
    std::iter::once(path).chain(above.filter(move |above| *above != path))
}

/// PVE lists the paths that have an ACL; any other path inherits from the nearest listed one above it.
fn granted(permissions: &Json, path: &str, privilege: &str) -> bool {
    let mut listed = upwards(path).filter_map(|at| Some((at, permissions.get(at)?)));
    listed.next().is_some_and(|(at, held)| {
        held.get(privilege)
            .is_some_and(|propagates| at == path || flag(propagates))
    })
}

/// Where to add a role for `path`. An ACL replaces the roles inherited from above it, so a role is added only where the
/// login already has one.
fn place_to_grant<'a>(permissions: &Json, path: &'a str) -> &'a str {
    for at in upwards(path) {
        let above = upwards(at).nth(1).and_then(|above| permissions.get(above));
        if permissions.get(at).is_some_and(|held| Some(held) != above) {
            return at;
        }
    }
    path
}

/// What every login may do.
pub(crate) fn scope() -> Scope {
    Scope::objects(PERMISSIONS)
}

/// What a grant on `path` lets a user or a token do, or with `None` the members of any group.
pub(crate) fn scope_of_grant(subject: Option<&str>, path: &str) -> Scope {
    scope().child(subject.unwrap_or("groups")).child(path)
}

impl Pve<'_> {
    /// Whether the login has this privilege on the ACL path `path`.
    pub async fn may(&self, path: &str, privilege: &str) -> Result<bool> {
        let permissions = self.shared(PERMISSIONS, &[]).await?;
        if self.is_root() {
            return Ok(true);
        }
        let pool = self.joined_pool(path);
        let paths: Vec<&str> = std::iter::once(path).chain(pool.as_deref()).collect();
        let is_held = paths
            .iter()
            .any(|path| granted(&permissions, path, privilege));
        if !self.task.is_forecast {
            return Ok(is_held);
        }
        let what = "what this login may do";
        if Box::pin(self.changes_own_privilege(&paths, privilege, is_held)).await? {
            return Err(self.not_modelled(&what));
        }
        // A task that nobody can foresee may grant what is missing. That it locks its own run out is not reckoned with.
        if !is_held {
            self.depends_on(&scope(), &what);
        }
        Ok(is_held)
    }

    /// A path at or below the top-level path `top` on which the login really lacks this privilege, if PVE shows one.
    pub(crate) async fn lacks_below(&self, top: &str, privilege: &str) -> Result<Option<String>> {
        let permissions = self.shared(PERMISSIONS, &[]).await?;
        let below = format!("{top}/");
        // PVE lists each top-level path on which the login has any privilege, so one that is missing has `NoAccess`
        // (pve-access-control, `get_effective_permissions`).
        if permissions.get(top).is_none() || !granted(&permissions, &below, privilege) {
            return Ok(Some(top.to_owned()));
        }
        let mut paths = permissions
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys());
        let is_denied =
            |path: &&String| path.starts_with(&below) && !granted(&permissions, path, privilege);
        Ok(paths.find(is_denied).cloned())
    }

    /// The ACL path of the pool that a plan has put the guest at `path` into. The guest has that pool's grants too.
    fn joined_pool(&self, path: &str) -> Option<String> {
        let vmid: Vmid = path.strip_prefix("/vms/")?.parse().ok()?;
        let (_, latest) = self.effects_within(&[Scope::membership(vmid)]).pop()?;
        let (_, pool) = pool_after(&latest)?;
        Some(format!("/pool/{}", pool?))
    }

    /// The login's user, who for a token is its owner.
    fn own_user(&self) -> &str {
        let identity = self.identity();
        identity.split_once('!').map_or(identity, |(user, _)| user)
    }

    /// Whether a plan has changed a grant, a role or a group that the answer on these paths follows from.
    async fn changes_own_privilege(
        &self,
        paths: &[&str],
        privilege: &str,
        is_held: bool,
    ) -> Result<bool> {
        let own_user = USERS.object(self.own_user());
        let mut scopes = vec![ROLES.scope(), own_user.scope()];
        for at in paths.iter().flat_map(|path| upwards(path)) {
            for subject in [Some(self.identity()), Some(self.own_user()), None] {
                scopes.push(scope_of_grant(subject, at));
            }
        }
        for (position, effect) in self.effects_within(&scopes) {
            let earlier = self.before(position);
            let mut grants = Vec::new();
            match &effect {
                Effect::Grant(effect) => grants.push(effect.grant().clone()),
                Effect::Object(role) if role.is_in(ROLES) => {
                    let changes_answer = match &role.change {
                        ObjectChange::Create(_) => false,
                        ObjectChange::Update(_) => role.sets("privs").is_some_and(|all| {
                            wire(all).split(',').any(|name| name == privilege) != is_held
                        }),
                        ObjectChange::Remove => true,
                    };
                    if changes_answer {
                        grants = earlier.grants_lost_with(&role.object).await?;
                    }
                }
                Effect::Object(user) if user.sets("groups").is_some() && own_user.id != ROOT => {
                    return Ok(true);
                }
                _ => {}
            }
            for grant in grants {
                let is_above = |path: &&str| upwards(path).any(|at| at == grant.path);
                if paths.iter().any(is_above) && earlier.is_for_login(&grant).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn is_for_login(&self, grant: &Grant) -> Result<bool> {
        if grant.kind != Grantee::Group {
            return Ok([self.identity(), self.own_user()].contains(&grant.subject.as_str()));
        }
        // No group adds to what root may do, or takes from it (pve-access-control, `roles` in `AccessControl.pm`).
        if self.own_user() == ROOT {
            return Ok(false);
        }
        let user = self.cached_object(USERS, self.own_user()).await?;
        Ok(user.is_some_and(|user| items(&user, "groups").contains(&grant.subject)))
    }

    /// The error for a login that has none of `privileges` on `path`, with the commands that grant the first.
    pub async fn lacks(&self, path: &str, privileges: &[String]) -> Option<Error> {
        for privilege in privileges {
            // Not knowing is no reason to refuse: PVE has the last word.
            if self.may(path, privilege).await.unwrap_or(true) {
                return None;
            }
        }
        let who = self.identity();
        let privilege = privileges.first()?;
        let permissions = self.shared(PERMISSIONS, &[]).await.ok()?;
        let at = place_to_grant(&permissions, path);
        // One line for a whole fleet, not one for each guest.
        let is_for_all_guests = path.starts_with("/vms/") && at != path;
        let path = if is_for_all_guests { "/vms" } else { path };
        let role = format!("pvbook-{privilege}");
        let grant = |kind, name| format!("pveum acl modify {at} --{kind} '{name}' --roles {role}");
        let grants = match who.split_once('!') {
            Some((ROOT, _)) => grant("tokens", who),
            Some((user, _)) => format!("{}; {}", grant("users", user), grant("tokens", who)),
            None => grant("users", who),
        };
        let help = format!("on a node, run: pveum role add {role} --privs {privilege}; {grants}");
        Some(Error::setup(format!("{who} lacks the privilege {privilege} on {path}")).help(help))
    }
}
