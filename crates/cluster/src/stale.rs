//! Reads that no forecast answers, such as PVE's listings. Once a forecast has changed what one would show, the
//! real answer is not the run's, so the read is undetermined.

use pvbook_pve::Vmid;

use crate::{Error, Result};
use crate::{GuestKind, Pve};

fn refuse(stale: bool, what: &str) -> Result<()> {
    match stale {
        true => Err(Error::undetermined(format!(
            "earlier tasks would change {what}"
        ))),
        false => Ok(()),
    }
}

impl Pve<'_> {
    /// Whether a forecast has put any guest, or `only` one, into a pool or taken it out.
    fn changes_pool(&self, only: Option<Vmid>) -> bool {
        let is_meant = |id: &str| only.is_none_or(|only| only.to_string() == id);
        self.any_fact(|key| key.strip_prefix("pool of /vms/").is_some_and(is_meant))
    }

    /// Call before listing the guests of a kind, or `only` one of them.
    pub fn guests_are_current(&self, kind: GuestKind, only: Option<Vmid>) -> Result<()> {
        refuse(self.changes_pool(only), "the members of a pool")?;
        let kind_of = |vmid| {
            let foreseen = self.foreseen_guest(vmid).flatten().map(|guest| guest.kind);
            foreseen.or_else(|| Some(self.cluster().directory.borrow().place(vmid)?.kind))
        };
        let concerned =
            |vmid: &Vmid| only.is_none_or(|only| only == *vmid) && kind_of(*vmid) == Some(kind);
        self.foreseen_ids()
            .into_iter()
            .find(concerned)
            .map_or(Ok(()), |vmid| {
                refuse(true, &format!("{} {vmid}", kind.noun()))
            })
    }

    /// Call before listing the volumes of these content types on a storage.
    pub fn volumes_are_current(&self, storage: &str, content: &[&str]) -> Result<()> {
        let holds = |wanted: &[&str]| content.iter().any(|held| wanted.contains(held));
        let prefix = format!("{storage}:");
        let files = self.any_fact(|key| {
            key.strip_prefix(&prefix)
                .is_some_and(|name| content.iter().any(|held| name.starts_with(held)))
                || (holds(&["backup"]) && key.contains("backup"))
        });
        let disks = holds(&["images", "rootdir"]) && !self.foreseen_ids().is_empty();
        refuse(files || disks, &format!("what storage {storage} holds"))
    }

    /// Call before a GET of any API path.
    pub fn path_is_current(&self, path: &str) -> Result<()> {
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["nodes", _, "qemu" | "lxc", id, ..] => {
                let snapshots = path.contains("/snapshot")
                    && self.fact(&format!("snapshots of {id}")).is_some();
                refuse(
                    snapshots
                        || id
                            .parse()
                            .is_ok_and(|vmid| self.foreseen_ids().contains(&vmid)),
                    path,
                )
            }
            ["nodes", _, "qemu" | "lxc"] | ["cluster", "resources" | "nextid"] | ["pools", ..] => {
                refuse(
                    !self.foreseen_ids().is_empty() || self.changes_pool(None),
                    path,
                )
            }
            ["cluster", "ha", ..] => {
                refuse(self.any_fact(|key| key.starts_with("HA state of")), path)
            }
            ["access", "acl"] => refuse(self.any_fact(|key| key.starts_with("no grants on")), path),
            ["nodes", _, "storage", id, "content", ..] => self.volumes_are_current(
                id,
                &["images", "iso", "vztmpl", "import", "snippets", "backup"],
            ),
            _ => Ok(()),
        }?;
        let within =
            |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        refuse(
            self.any_fact(|key| within(key, path) || within(path, key)),
            path,
        )
    }
}
