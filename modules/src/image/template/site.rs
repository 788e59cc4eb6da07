//! Which copies of a template a task needs, and finding each: whole, half-built or absent.

use pvbook_converge::{Error, Found, Guest, GuestKind, Look, Pve, Result, Selector};
use pvbook_pve::{NodeName, Vmid};

use super::VmTemplate;
use crate::guest::{AUTO, Ready, Search, ready};

pub(super) struct Site {
    /// Where the copy is built.
    pub node: NodeName,
    /// It is the only copy, so it counts wherever it is.
    sole: bool,
    /// Its name until it is whole.
    pub working_name: String,
}

pub(super) enum Copy {
    Absent(Vmid),
    Present(Box<Guest>),
}

/// The copies that the task needs, and a warning for each node that had to be left out.
pub(super) async fn all(task: &VmTemplate, look: &Look, pve: &Pve<'_>) -> Result<(Vec<Site>, Vec<String>)> {
    let mut nodes = task.nodes.clone();
    let (mut storages, mut warnings) = (Vec::new(), Vec::new());
    if nodes.is_empty() {
        let copies = pve.storage_copies(&task.storage, "images").await?;
        (warnings, storages) = (copies.warnings(&task.name), copies.found);
        // For a shared storage all hosts take the same node, and so share one download.
        if storages.iter().any(|storage| !storage.shared) {
            nodes.extend(look.var("pve_node")?.as_ref().and_then(pvbook_pve::text).filter(|own| own != AUTO));
        }
    }
    if !nodes.is_empty() {
        storages.clear();
    }
    for node in &nodes {
        let node = pve.node(node).await?;
        if !node.online {
            return Err(Error::unreachable(format!(
                "cannot build `{}`: node {} is offline",
                task.name, node.name
            )));
        }
        storages.push(pve.storage(&node.name, &task.storage, Some("images")).await?);
    }
    let sole = task.vmid.is_some() || storages.iter().any(|storage| storage.shared);
    storages.truncate(if sole { 1 } else { usize::MAX });
    if sole || !nodes.is_empty() {
        warnings.clear();
    }
    let sites = storages.into_iter().map(|storage| {
        let suffix = if sole { String::new() } else { format!("-{}", storage.node) };
        Site { working_name: format!("{}-unfinished{suffix}", task.name), node: storage.node, sole }
    });
    Ok((sites.collect(), warnings))
}

impl Site {
    pub fn search<'a>(&self, task: &VmTemplate, look: &'a Look, pve: &Pve<'a>) -> Search<'a> {
        let (name, node) = (Some(self.working_name.clone()), Some(self.node.to_string()));
        let selector = Selector { kind: GuestKind::Vm, vmid: task.vmid, name, node };
        Search { look, pve: pve.clone(), selector, former_name: None, allow_template: true }
    }

    /// The guest of this name that is the site's, among templates or among all VMs.
    async fn named(&self, pve: &Pve<'_>, name: &str, any: bool) -> Result<Option<Vmid>> {
        let mut found = pve.all_named(GuestKind::Vm, name).await?;
        found.retain(|guest| any || (guest.is_template() && (self.sole || guest.node == self.node)));
        if found.len() > 1 {
            let list =
                found.iter().map(|guest| format!("{} on {}", guest.vmid, guest.node)).collect::<Vec<_>>();
            return Err(Error::setup(format!("several guests are named `{name}`: {}", list.join(", ")))
                .help("say which one is meant with `vmid`"));
        }
        Ok(found.first().map(|guest| guest.vmid))
    }

    pub async fn find(&self, task: &VmTemplate, look: &Look, pve: &Pve<'_>) -> Result<Ready<Copy>> {
        let key = format!("template on {}", self.node);
        let mut vmid = task.vmid.or(look.pinned(&key).and_then(|vmid| serde_json::from_value(vmid).ok()));
        // A miss under the working name renews the index, so the second look sees a copy that was just renamed.
        for (name, any) in [(&task.name, false), (&self.working_name, true), (&task.name, false)] {
            if vmid.is_none() {
                vmid = self.named(pve, name, any).await?;
            }
        }
        let mut search = self.search(task, look, pve);
        let (found, vmid) = match vmid {
            Some(vmid) => (pve.guest(vmid).await?, Some(vmid)),
            None => pve.find_or_allocate(&search.selector).await?,
        };
        if let (Found::Absent, None, true) = (&found, task.vmid, self.sole)
            && let Some(down) = pve.nodes().await?.into_iter().find(|node| !node.online)
        {
            return Err(Error::unreachable(format!(
                "cannot tell whether the template `{}` exists, as node {} is offline",
                task.name, down.name
            ))
            .help("give `vmid`, or run again when the node is back"));
        }
        search.former_name = search.selector.name.replace(task.name.clone());
        Ok(Ready::Now(match (ready!(search.judge(found).await?), vmid) {
            (Some(guest), _) => {
                look.pin(&key, || Ok(guest.vmid.get().into()))?;
                Copy::Present(Box::new(guest))
            }
            (None, Some(vmid)) if task.vmid.is_some() || look.pinned(&key).is_none() => Copy::Absent(vmid),
            (None, _) => {
                return Err(Error::failed(format!("`{}` was removed while it was being built", task.name)));
            }
        }))
    }
}
