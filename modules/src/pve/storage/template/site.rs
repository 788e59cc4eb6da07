//! Which copies of a template a task needs, and finding each: whole, half-built or absent.

use pvbook_converge::{
    AtArgument, Error, Found, Guest, GuestKind, Observer, Plan, Pve, Result, Selector,
};
use pvbook_pve::{NodeName, Vmid};

use super::VmTemplate;
use crate::pve::guest::common::claim::{self, Claim};
use crate::pve::guest::common::{AUTO, Search};

pub(super) struct Site {
    /// Where the copy is built.
    pub node: NodeName,
    /// It is the only copy, so it counts wherever it is.
    sole: bool,
    /// Its storage is shared, so a template of its name on any node would be a duplicate of it.
    shared: bool,
    /// Its name until it is whole.
    pub working_name: String,
}

pub(super) enum Copy {
    Absent(Vmid),
    Present(Box<Guest>),
    /// What has to happen first, for it to be the only one.
    Unsettled(Box<Plan>),
}

/// The copies that the task needs, and a warning for each node that had to be left out.
pub(super) async fn all(
    task: &VmTemplate,
    observer: &Observer,
    pve: &Pve<'_>,
) -> Result<(Vec<Site>, Vec<String>)> {
    let mut nodes = task.nodes.clone();
    let mut storages = Vec::new();
    let mut warnings = Vec::new();
    if nodes.is_empty() {
        let copies = pve
            .storage_copies(&task.storage, "images")
            .await
            .at("storage")?;
        warnings = copies.warnings(&task.name);
        storages = copies.found;
        // For a shared storage all hosts take the same node, and so share one download.
        if storages.iter().any(|storage| !storage.shared)
            && let Some(own) = observer
                .var("pve_node")?
                .as_ref()
                .and_then(pvbook_pve::text)
            && own != AUTO
        {
            nodes.push(own);
        }
    }
    if !nodes.is_empty() {
        storages.clear();
    }
    for node in &nodes {
        let argument = if task.nodes.is_empty() {
            "node"
        } else {
            "nodes"
        };
        let node = pve.node(node).await.at(argument)?;
        if !node.online {
            return Err(Error::unreachable(format!(
                "cannot build `{}`: node {} is offline",
                task.name, node.name
            )));
        }
        storages.push(
            pve.storage(&node.name, &task.storage, Some("images"))
                .await
                .at("storage")?,
        );
    }
    let sole = task.vmid.is_some() || storages.iter().any(|storage| storage.shared);
    if sole {
        storages.truncate(1);
    }
    if sole || !nodes.is_empty() {
        warnings.clear();
    }
    let sites = storages.into_iter().map(|storage| {
        let suffix = if sole {
            String::new()
        } else {
            format!("-{}", storage.node)
        };
        Site {
            working_name: format!("{}-unfinished{suffix}", task.name),
            node: storage.node,
            sole,
            shared: storage.shared,
        }
    });
    Ok((sites.collect(), warnings))
}

impl Site {
    pub fn search<'a>(
        &self,
        task: &VmTemplate,
        observer: &'a Observer,
        pve: &Pve<'a>,
    ) -> Search<'a> {
        let selector = Selector {
            kind: GuestKind::Vm,
            vmid: task.vmid,
            name: Some(self.working_name.clone()),
            node: Some(self.node.to_string()),
        };
        Search {
            observer,
            pve: pve.clone(),
            selector,
            former_name: None,
            allow_template: true,
            allow_other_fleet: false,
        }
    }

    /// The guest of this name that is the site's, among templates or among all VMs.
    async fn named(&self, pve: &Pve<'_>, name: &str, any: bool) -> Result<Option<Vmid>> {
        let mut found = pve.all_named(GuestKind::Vm, name).await?;
        found
            .retain(|guest| any || (guest.is_template() && (self.sole || guest.node == self.node)));
        if any && found.len() > 1 {
            // Overlapping runs may each have begun one, and a search by name knows which to go on with.
            let selector = Selector {
                kind: GuestKind::Vm,
                vmid: None,
                name: Some(name.to_owned()),
                node: None,
            };
            if let Found::Guest(guest) = pve.find(&selector).await? {
                return Ok(Some(guest.vmid));
            }
        }
        if found.len() > 1 {
            let list = found
                .iter()
                .map(|guest| format!("{} on {}", guest.vmid, guest.node))
                .collect::<Vec<_>>();
            return Err(Error::setup(format!(
                "several guests are named `{name}`: {}",
                list.join(", ")
            ))
            .help("say which one is meant with `vmid`")
            .at("name"));
        }
        Ok(found.first().map(|guest| guest.vmid))
    }

    /// Of guests that have the template's name or working name, those that would be a second copy at this site.
    fn duplicates(&self, mut namesakes: Vec<Guest>) -> Vec<Guest> {
        namesakes.retain(|other| {
            (other.is_template() || other.name() == self.working_name)
                && (self.shared || other.node == self.node)
                && claim::competes(other).unwrap_or(true)
        });
        namesakes
    }

    /// The claim that `new` is made with.
    pub async fn first_claim(
        &self,
        task: &VmTemplate,
        search: &Search<'_>,
        new: &Guest,
    ) -> Result<Option<Claim>> {
        let namesakes = search
            .pve
            .namesakes(new, &[&task.name, &self.working_name])
            .await?;
        Claim::first_among(
            search,
            new,
            task.pool.as_deref(),
            &self.duplicates(namesakes),
        )
        .await
    }

    async fn settle(
        &self,
        task: &VmTemplate,
        search: &Search<'_>,
        guest: &Guest,
    ) -> Result<Option<Plan>> {
        let namesakes = match Claim::of(guest)? {
            Some(Claim::Pending(_) | Claim::Lost(_)) => {
                search
                    .pve
                    .namesakes_now(guest, &[&task.name, &self.working_name])
                    .await?
            }
            None if task.vmid.is_none() => {
                search
                    .pve
                    .known_namesakes(guest, &[&self.working_name])
                    .await?
            }
            _ => Vec::new(),
        };
        match claim::resolve_among(search, guest, self.duplicates(namesakes)).await? {
            Some(plan) => Ok(Some(plan)),
            None => claim::confirm(guest),
        }
    }

    pub async fn find(
        &self,
        task: &VmTemplate,
        observer: &Observer,
        pve: &Pve<'_>,
    ) -> Result<Copy> {
        let key = format!("template on {}", self.node);
        let mut vmid = task.vmid.or(observer
            .pinned(&key)
            .and_then(|vmid| serde_json::from_value(vmid).ok()));
        // A miss under the working name renews the index, so the second look sees a copy that was just renamed.
        for (name, any) in [
            (&task.name, false),
            (&self.working_name, true),
            (&task.name, false),
        ] {
            if vmid.is_none() {
                vmid = self.named(pve, name, any).await?;
            }
        }
        let mut search = self.search(task, observer, pve);
        let (found, vmid) = match vmid {
            Some(vmid) => (pve.guest(vmid).await?, Some(vmid)),
            None => pve.find_or_allocate(&search.selector).await?,
        };
        if matches!(found, Found::Absent)
            && task.vmid.is_none()
            && self.sole
            && let Some(down) = pve.nodes().await?.into_iter().find(|node| !node.online)
        {
            return Err(Error::unreachable(format!(
                "cannot tell whether the template `{}` exists, as node {} is offline",
                task.name, down.name
            ))
            .help("give `vmid`, or run again when the node is back"));
        }
        search.former_name = search.selector.name.replace(task.name.clone());
        Ok(match (search.check_identity(found).await?, vmid) {
            (Some(guest), _) => {
                if let Some(plan) = self.settle(task, &search, &guest).await? {
                    return Ok(Copy::Unsettled(Box::new(plan)));
                }
                observer.pin(&key, || Ok(guest.vmid.get().into()))?;
                Copy::Present(Box::new(guest))
            }
            (None, Some(vmid)) if task.vmid.is_some() || observer.pinned(&key).is_none() => {
                Copy::Absent(vmid)
            }
            (None, _) => {
                return Err(Error::failed(format!(
                    "`{}` was removed while it was being built",
                    task.name
                )));
            }
        })
    }
}
