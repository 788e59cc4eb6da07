//! API requests that the user spells out, whose meaning is known only from their paths.

use std::fmt;

use pvbook_pve::{Method, Request, Vmid};

use crate::objects::{self, ObjectId, ObjectList, POOLS, STORAGES};
use crate::{Json, Pve, Resource, Result, Scope, sdn};

pub(crate) const FILE_CONTENT_TYPES: [&str; 5] = ["iso", "vztmpl", "import", "snippets", "backup"];

/// The parameters by which a request names guests.
pub const GUEST_PARAMS: [&str; 7] = [
    "vmid",
    "newid",
    "target-vmid",
    "vms",
    "sid",
    "name",
    "hostname",
];

/// A GET of any path. It is undetermined once any effect has touched what the path shows.
pub struct RawGet<'a>(pub &'a Request);

impl fmt::Display for RawGet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.path)
    }
}

impl Resource for RawGet<'_> {
    type Value = Json;

    fn scopes(&self) -> Vec<Scope> {
        shown_by(self.0)
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Json> {
        if self.0.is_write() {
            return Err(crate::Error::invalid(format!("{} is not a read", self.0)));
        }
        let mut reply = pve.send_read(self.0).await?;
        let rows = match &mut reply {
            Json::Array(rows) => rows.as_mut_slice(),
            row => std::slice::from_mut(row),
        };
        pve.mask_usage(&self.0.path, rows).await?;
        Ok(reply)
    }
}

fn segments(request: &Request) -> Vec<&str> {
    request.path.split('/').skip(1).collect()
}

fn param<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let (_, value) = request.params.iter().find(|(key, _)| key == name)?;
    Some(value)
}

/// The volumes of a storage, of one content type or of all.
pub fn volumes_on(storage: &str, content: Option<&str>) -> Vec<Scope> {
    let files = |content| Scope::files(content).child(storage);
    match content {
        Some("images" | "rootdir") => vec![Scope::disks(None)],
        Some(content) => vec![files(content)],
        None => {
            let mut scopes = Vec::from(FILE_CONTENT_TYPES.map(files));
            scopes.push(Scope::disks(None));
            scopes
        }
    }
}

/// What the answer to a GET depends on.
pub(crate) fn shown_by(request: &Request) -> Vec<Scope> {
    let own = Scope::objects(&request.path);
    let guest_list = || {
        vec![
            Scope::config(None),
            Scope::power(None),
            Scope::guest_name(None),
        ]
    };
    match segments(request)[..] {
        ["nodes", _, "qemu" | "lxc"] | ["cluster", "nextid"] => guest_list(),
        ["nodes", _, "qemu" | "lxc", id, ref rest @ ..] => {
            let vmid: Option<Vmid> = id.parse().ok();
            let mut scopes = vec![Scope::config(vmid), Scope::power(vmid)];
            match rest {
                ["firewall", ..] => scopes.push(Scope::firewall(vmid)),
                ["status", ..] => scopes.push(Scope::objects("/cluster/ha/resources")),
                // The config names the latest snapshot as its `parent`.
                _ => scopes.push(Scope::snapshots(vmid)),
            }
            scopes
        }
        ["cluster", "resources"] => {
            let mut scopes = guest_list();
            scopes.push(Scope::membership(None));
            scopes.extend(["/pools", "/storage", "/cluster/ha/resources"].map(Scope::objects));
            scopes
        }
        ["pools"] if param(request, "poolid").is_none() => vec![own],
        ["pools", ..] => {
            let mut scopes = guest_list();
            scopes.extend([own, Scope::membership(None), Scope::objects("/storage")]);
            scopes
        }
        ["nodes", _, "storage"] => vec![Scope::objects("/storage")],
        ["nodes", _, "storage", storage, ..] => {
            let mut scopes = volumes_on(storage, param(request, "content"));
            scopes.push(Scope::objects("/storage").child(storage));
            scopes
        }
        ["nodes", _, "vzdump", ..] => vec![Scope::files("backup")],
        ["nodes", _, "network" | "sdn", ..] => vec![own, sdn::applied_scope()],
        ["cluster", "sdn", ..]
            if param(request, "pending")
                .or(param(request, "running"))
                .is_some() =>
        {
            vec![own, sdn::applied_scope()]
        }
        ["nodes", _, "tasks"] | ["cluster", "tasks" | "log"] => vec![Scope::everything()],
        ["cluster", "ha", "rules", ..] | ["cluster", "backup" | "replication", ..] => {
            vec![own, Scope::references(None)]
        }
        ["cluster", "ha", "resources" | "status", ..] => {
            vec![Scope::objects("/cluster/ha"), Scope::power(None)]
        }
        // Users list their groups, groups their members, and permissions follow from both.
        ["access", ..] => vec![Scope::objects("/access")],
        _ => vec![own],
    }
}

/// What a write may change.
pub fn changed_by(request: &Request) -> Vec<Scope> {
    let mut scopes = Vec::new();
    for key in ["vmid", "newid", "target-vmid", "vms", "sid"] {
        let ids = param(request, key).unwrap_or_default();
        for id in ids.split([',', ';', ':', ' ']) {
            if let Ok(vmid) = id.parse::<Vmid>() {
                scopes.extend(Scope::whole_guest(vmid));
            }
        }
    }
    let name = param(request, "name").or(param(request, "hostname"));
    let removes = request.method == Method::Delete;
    let written_in = |list: ObjectList| match param(request, list.key) {
        Some(id) => list.object(id).scopes_of_write(removes),
        None => list.scopes_of_any_write(removes),
    };
    let named_guest = name.map(|name| Scope::guest_name(Some(name)));
    match segments(request)[..] {
        ["nodes", _, "qemu" | "lxc"] | ["nodes", _, "qemu" | "lxc", _, "clone"] => {
            scopes.extend(named_guest);
        }
        ["nodes", _, "qemu" | "lxc", id, "firewall", ..] => {
            scopes.push(Scope::firewall(id.parse().ok()));
        }
        ["nodes", _, "qemu" | "lxc", id] if removes => {
            scopes.extend(Scope::whole_guest(id.parse().ok()));
            scopes.extend(objects::scopes_naming(id.parse().ok()));
        }
        ["nodes", _, "qemu" | "lxc", id, ..] => {
            scopes.extend(Scope::whole_guest(id.parse().ok()));
            scopes.extend(named_guest);
        }
        [
            "nodes",
            _,
            "startall" | "stopall" | "suspendall" | "migrateall",
        ]
        | ["cluster", "bulk-action", ..] => scopes.extend(Scope::whole_guest(None)),
        ["nodes", _, "vzdump"] => scopes.push(Scope::files("backup")),
        ["nodes", _, "aplinfo"] => scopes.push(Scope::files("vztmpl")),
        ["nodes", _, "storage", storage, ..] => {
            scopes.extend(volumes_on(storage, param(request, "content")));
        }
        ["nodes", _, "disks", ..] => scopes.push(Scope::objects("/storage")),
        ["nodes", node, "network", ..] => {
            scopes.push(Scope::objects("/nodes").child(node).child("network"));
        }
        ["pools"] => scopes.extend(written_in(POOLS)),
        ["storage"] => scopes.extend(written_in(STORAGES)),
        ["pools" | "storage", _] => {
            scopes.extend(ObjectId::at(&request.path).scopes_of_write(removes))
        }
        // HA starts or stops the guest to match the entry's `state`.
        ["cluster", "ha", "resources", id, ..] => {
            let vmid = id.rsplit(':').next().and_then(|vmid| vmid.parse().ok());
            scopes.extend(Scope::whole_guest(vmid));
            scopes.push(Scope::objects("/cluster/ha"));
        }
        ["access", ..] => scopes.push(Scope::objects("/access")),
        ["cluster", area @ ("ha" | "sdn"), ..] => {
            scopes.push(Scope::objects("/cluster").child(area))
        }
        _ => scopes.push(Scope::objects(&request.path)),
    }
    scopes
}
