//! Users, roles and the ACL: who holds which privilege where.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::World;
use crate::error::{Failure, Outcome, die};
use crate::{AclEntry, Cluster, TokenSpec, UserSpec, Version};

/// Who sent a request.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Caller {
    pub user: String,
    pub token: Option<String>,
}

impl Caller {
    pub fn root() -> Self {
        Self::parse("root@pam")
    }

    pub fn parse(id: &str) -> Self {
        let (user, token) = id
            .split_once('!')
            .map_or((id, None), |(user, token)| (user, Some(token)));
        Self {
            user: user.to_owned(),
            token: token.map(String::from),
        }
    }

    /// A token of `root@pam` is not root.
    pub fn is_root(&self) -> bool {
        self.user == "root@pam" && self.token.is_none()
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        self.token
            .iter()
            .try_for_each(|token| write!(f, "!{token}"))
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Audit,
    User,
    Admin,
    Root,
}

/// Each privilege of a version, with the lowest built-in role of its family that has it.
fn privileges(version: Version) -> Vec<(&'static str, Level)> {
    let (always, new) = (true, version >= Version(9, 0));
    let groups = [
        (
            always,
            Level::Audit,
            "VM.Audit Sys.Audit Datastore.Audit SDN.Audit Pool.Audit",
        ),
        (
            always,
            Level::User,
            "VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.Backup VM.PowerMgmt",
        ),
        (always, Level::User, "Datastore.AllocateSpace"),
        (
            always,
            Level::Admin,
            "VM.Config.Disk VM.Config.CPU VM.Config.Memory VM.Config.Network",
        ),
        (
            always,
            Level::Admin,
            "VM.Config.HWType VM.Config.Options VM.Allocate VM.Clone VM.Migrate",
        ),
        (
            always,
            Level::Admin,
            "VM.Snapshot VM.Snapshot.Rollback Sys.Console Sys.Syslog SDN.Allocate",
        ),
        (
            always,
            Level::Admin,
            "Datastore.Allocate Datastore.AllocateTemplate Pool.Allocate",
        ),
        (
            always,
            Level::Admin,
            "User.Modify Group.Allocate Realm.AllocateUser",
        ),
        (
            always,
            Level::Root,
            "Sys.PowerMgmt Sys.Modify Sys.Incoming Realm.Allocate Permissions.Modify",
        ),
        (version >= Version(8, 0), Level::Audit, "Mapping.Audit"),
        (version >= Version(8, 0), Level::User, "SDN.Use Mapping.Use"),
        (version >= Version(8, 0), Level::Admin, "Mapping.Modify"),
        (version >= Version(8, 2), Level::Root, "Sys.AccessNetwork"),
        (!new, Level::Admin, "VM.Monitor"),
        (new, Level::Audit, "VM.GuestAgent.Audit"),
        (
            new,
            Level::User,
            "VM.GuestAgent.FileRead VM.GuestAgent.FileWrite VM.GuestAgent.FileSystemMgmt",
        ),
        (new, Level::Admin, "VM.GuestAgent.Unrestricted VM.Replicate"),
    ];
    let present = groups.into_iter().filter(|(present, ..)| *present);
    present
        .flat_map(|(_, level, names)| names.split(' ').map(move |name| (name, level)))
        .collect()
}

fn built_in_roles(version: Version) -> BTreeMap<String, BTreeSet<String>> {
    let mut roles: BTreeMap<String, BTreeSet<String>> =
        BTreeMap::from([("NoAccess".into(), BTreeSet::new())]);
    for (name, level) in privileges(version) {
        let family = match name.split('.').next().unwrap_or_default() {
            "Group" | "Realm" => "User",
            family => family,
        };
        let holders = [
            (true, "Administrator".to_owned()),
            (
                level <= Level::Admin && name != "Mapping.Modify",
                "PVEAdmin".to_owned(),
            ),
            (level <= Level::Admin, format!("PVE{family}Admin")),
            (
                level <= Level::User && family != "Sys",
                format!("PVE{family}User"),
            ),
            (level == Level::Audit, "PVEAuditor".to_owned()),
            (
                matches!(name, "VM.Clone" | "VM.Audit"),
                "PVETemplateUser".to_owned(),
            ),
        ];
        for (_, role) in holders.into_iter().filter(|(holds, _)| *holds) {
            roles.entry(role).or_default().insert(name.to_owned());
        }
    }
    roles
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Access {
    pub users: BTreeMap<String, UserSpec>,
    pub roles: BTreeMap<String, BTreeSet<String>>,
    pub acl: Vec<AclEntry>,
    /// The token that the simulator hands to its user.
    pub login: String,
    /// Signs tickets. A new one ends every session.
    pub ticket_key: u64,
}

/// Role names, each with whether it propagates.
type Roles<'a> = Vec<(&'a str, bool)>;

impl Access {
    pub fn new(cluster: &Cluster, version: Version) -> Outcome<Self> {
        let mut roles = built_in_roles(version);
        let (known, anywhere) = (
            privileges(version),
            [Version(8, 4), Version(9, 2)].map(privileges).concat(),
        );
        let among =
            |list: &[(&str, Level)], name: &str| list.iter().any(|(known, _)| *known == name);
        for (role, names) in &cluster.roles {
            if let Some(name) = names.iter().find(|name| !among(&anywhere, name)) {
                return die(format!("role '{role}': there is no privilege '{name}'"));
            }
            // Those of other versions are dropped, as an upgrade drops them, so one file serves all.
            roles.insert(
                role.clone(),
                names
                    .iter()
                    .filter(|name| among(&known, name))
                    .cloned()
                    .collect(),
            );
        }
        let newest = built_in_roles(Version::default());
        for entry in &cluster.acl {
            if !roles.contains_key(&entry.role) && !newest.contains_key(&entry.role) {
                return die(format!("`acl`: there is no role '{}'", entry.role));
            }
            let user = Caller::parse(&entry.to).user;
            if !user.starts_with('@') && user != "root@pam" && !cluster.users.contains_key(&user) {
                return die(format!("`acl`: there is no user '{user}'"));
            }
        }
        let (users, acl, login) = (
            cluster.users.clone(),
            cluster.acl.clone(),
            cluster.login.clone(),
        );
        Ok(Self {
            users,
            roles,
            acl,
            login,
            ticket_key: fastrand::u64(..),
        })
    }

    pub fn token(&self, id: &str) -> Option<&TokenSpec> {
        let (user, name) = id.split_once('!')?;
        self.users.get(user)?.tokens.get(name)
    }

    /// The roles of a user or token at a path. A grant further down replaces those above it.
    fn roles_at(&self, who: &str, path: &str) -> Roles<'_> {
        let groups = self.users.get(who).map_or(&[][..], |user| &user.groups);
        let via_group = |to: &str| {
            to.strip_prefix('@')
                .is_some_and(|group| groups.iter().any(|g| g == group))
        };
        let path = path.trim_end_matches('/');
        let mut best = None;
        let mut roles = Vec::new();
        for entry in self
            .acl
            .iter()
            .filter(|entry| entry.to == who || via_group(&entry.to))
        {
            let granted = entry.path.trim_end_matches('/');
            let below = path.strip_prefix(granted);
            if below
                .is_some_and(|rest| rest.is_empty() || (entry.propagate && rest.starts_with('/')))
            {
                let rank = Some((granted.len(), entry.to == who));
                if rank > best {
                    (best, roles) = (rank, Vec::new());
                }
                if rank == best {
                    roles.push((entry.role.as_str(), entry.propagate));
                }
            }
        }
        roles
    }
}

impl World {
    fn roles_with_pools(&self, who: &str, path: &str) -> Roles<'_> {
        if who == "root@pam" {
            return vec![("Administrator", true)];
        }
        let mut roles = self.access.roles_at(who, path);
        let guest = path
            .strip_prefix("/vms/")
            .and_then(|vmid| self.guests.get(&vmid.parse().ok()?));
        let mut pools: Vec<&String> = guest
            .and_then(|guest| guest.pool.as_ref())
            .into_iter()
            .collect();
        if let Some(storage) = path.strip_prefix("/storage/") {
            let holding = self
                .pools
                .iter()
                .filter(|(_, pool)| pool.storages.iter().any(|s| s == storage));
            pools.extend(holding.map(|(name, _)| name));
        }
        for pool in pools {
            let inherited = self.access.roles_at(who, &format!("/pool/{pool}"));
            roles.extend(inherited.into_iter().map(|(role, _)| (role, false)));
        }
        if roles.iter().any(|(role, _)| *role == "NoAccess") {
            Vec::new()
        } else {
            roles
        }
    }

    /// `Some` if the caller holds the privilege at the path, with whether it propagates.
    fn grant(&self, caller: &Caller, path: &str, privilege: &str) -> Option<bool> {
        let held_by = |who: &str| {
            let holds = |role: &str| {
                self.access
                    .roles
                    .get(role)
                    .is_some_and(|held| held.contains(privilege))
            };
            let roles = self.roles_with_pools(who, path).into_iter();
            roles
                .filter(|(role, _)| holds(role))
                .map(|(_, propagates)| propagates)
                .max()
        };
        let by_user = held_by(&caller.user)?;
        let token = caller
            .token
            .as_ref()
            .and_then(|name| self.access.users.get(&caller.user)?.tokens.get(name));
        match token {
            Some(token) if token.privsep => Some(held_by(&caller.to_string())? && by_user),
            _ => Some(by_user),
        }
    }

    pub fn allows(&self, caller: &Caller, path: &str, privilege: &str) -> bool {
        self.grant(caller, path, privilege).is_some()
    }

    pub fn allows_any(&self, caller: &Caller, path: &str, privileges: &[&str]) -> bool {
        privileges
            .iter()
            .any(|privilege| self.allows(caller, path, privilege))
    }

    /// Fails with 403 unless the caller holds one of the privileges.
    pub fn require(&self, caller: &Caller, path: &str, any_of: &[&str]) -> Outcome {
        if self.allows_any(caller, path, any_of) {
            return Ok(());
        }
        Err(Failure::forbidden(format!("{path}, {}", any_of.join("|"))))
    }

    /// Everything that the caller holds at a path, each with 1 if it propagates.
    pub fn privileges_at(&self, caller: &Caller, path: &str) -> BTreeMap<&'static str, u8> {
        let all = privileges(self.version).into_iter();
        all.filter_map(|(name, _)| Some((name, self.grant(caller, path, name)?.into())))
            .collect()
    }
}
