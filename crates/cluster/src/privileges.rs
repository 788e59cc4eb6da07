//! What the login may do, so that a missing privilege is named before anything is written.

use pvbook_pve::flag;

use crate::Pve;
use crate::{Error, Json, Result, Scope};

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

impl Pve<'_> {
    pub async fn may(&self, path: &str, privilege: &str) -> Result<bool> {
        let permissions = self.shared("/access/permissions", &[]).await?;
        if self.is_root() || granted(&permissions, path, privilege) {
            return Ok(true);
        }
        // A guest that a plan has put into a pool gets its rights from there.
        if let Some(Ok(vmid)) = path.strip_prefix("/vms/").map(str::parse)
            && let Some((_, effect)) = self.effects_within(&[Scope::membership(Some(vmid))]).pop()
            && let Some((_, Some(pool))) = crate::pools::pool_after(&effect)
        {
            return Ok(granted(&permissions, &format!("/pool/{pool}"), privilege));
        }
        Ok(false)
    }

    /// The error for a login that has none of `privileges` on `path`, with the commands that grant the first.
    pub async fn lacks(&self, path: &str, privileges: &[String]) -> Option<Error> {
        for privilege in privileges {
            // Not knowing is no reason to refuse: PVE has the last word.
            if self.may(path, privilege).await.unwrap_or(true) {
                return None;
            }
        }
        let who = self.session.connection.credentials.identity();
        let privilege = privileges.first()?;
        // An ACL replaces the roles inherited from above it, so a role is added only where the login already has one.
        let permissions = self.shared("/access/permissions", &[]).await.ok()?;
        let inherited = |at: &&str| {
            permissions.get(at) == upwards(at).nth(1).and_then(|up| permissions.get(up))
        };
        let at = upwards(path)
            .filter(|at| permissions.get(at).is_some())
            .find(|at| !inherited(at))
            .unwrap_or("/");
        let at = if permissions.get(at).is_some() {
            at
        } else {
            path
        };
        // One line for a whole fleet, not one for each guest.
        let path = if path.starts_with("/vms/") && at != path {
            "/vms"
        } else {
            path
        };
        let role = format!("pvbook-{privilege}");
        let grant = |kind, name| format!("pveum acl modify {at} --{kind} '{name}' --roles {role}");
        let grants = match who.split_once('!') {
            Some(("root@pam", _)) => grant("tokens", who),
            Some((user, _)) => format!("{}; {}", grant("users", user), grant("tokens", who)),
            None => grant("users", who),
        };
        Some(
            Error::setup(format!("{who} lacks the privilege {privilege} on {path}")).help(format!(
                "on a node, run: pveum role add {role} --privs {privilege}; {grants}"
            )),
        )
    }
}
