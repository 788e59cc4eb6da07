//! The cluster's objects other than guests: whatever PVE lists at one path, and creates, updates and removes by id.
//!
//! One resource reads them all, and one effect writes them all, so a new kind of object needs no code here. Only a
//! kind whose writes also change another list does: `knock_on` has those rules.

mod access;
mod effect;
mod fields;
pub(crate) mod ha;
pub(crate) mod jobs;
mod knock_on;
mod listing;

pub(crate) use access::token_owner;
pub use access::{GROUPS, REALM_SYNC_JOBS, REALMS, ROLES, USERS, tokens_path};
pub use effect::{ObjectChange, ObjectEffect, ObjectId};
pub use fields::{field, items, wire};
pub use ha::{HA_GROUPS, HA_RESOURCES, HA_RULES, RULES_VERSION};
pub use jobs::{BACKUP_JOBS, REPLICATION_JOBS};
pub use listing::Freshness;
use pvbook_pve::Vmid;

pub use crate::pools::POOLS;
pub use crate::storages::STORAGES;
use crate::{GuestKind, Scope, grants};

pub const NOTIFICATION_MATCHERS: ObjectList =
    ObjectList::new("/cluster/notifications/matchers", "name");

/// A path at which PVE lists objects.
#[derive(Debug, Clone, Copy)]
pub struct ObjectList<'a> {
    pub path: &'a str,
    /// The field that holds an object's id.
    pub key: &'a str,
    pub query: &'a [(&'a str, &'a str)],
}

impl<'a> ObjectList<'a> {
    pub const fn new(path: &'a str, key: &'a str) -> Self {
        Self {
            path,
            key,
            query: &[],
        }
    }

    pub fn scope(&self) -> Scope {
        scope_of(self.path)
    }

    /// One object of the list, whether or not it exists.
    pub fn object(&self, id: &str) -> ObjectId {
        ObjectId {
            list: self.path.to_owned(),
            key: self.key.to_owned(),
            id: id.to_owned(),
            path_id: id.to_owned(),
        }
    }
}

/// Where the cluster's objects name a guest, or any guest, and lose it when it is destroyed.
pub fn scopes_naming(vmid: Option<Vmid>) -> Vec<Scope> {
    let Some(vmid) = vmid else {
        return vec![
            Scope::references(None),
            HA_RESOURCES.scope(),
            grants::scope(None),
        ];
    };
    let mut scopes = vec![
        Scope::references(vmid),
        grants::scope(Some(&format!("/vms/{vmid}"))),
    ];
    for kind in GuestKind::ALL {
        scopes.push(
            HA_RESOURCES
                .object(&format!("{}:{vmid}", kind.prefix()))
                .scope(),
        );
    }
    scopes
}

/// The scope of the objects at and below an API path. A guest's firewall is the same on whichever node it is.
pub fn scope_of(path: &str) -> Scope {
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    if let ["nodes", _, "qemu" | "lxc", vmid, "firewall", rest @ ..] = segments.as_slice() {
        return Scope::firewall(vmid.parse().ok()).below(&rest.join("/"));
    }
    Scope::objects(path)
}
