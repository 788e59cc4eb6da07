//! What all guest modules share: how a task names its guest, how it is told from a stranger's, and when to wait.

mod birth;
pub(crate) mod claim;
pub(crate) mod cloned_from;
mod consent;
mod description;
mod differences;
mod fleet;
pub(crate) mod generation;
mod ha;
mod locks;
pub(crate) mod password_hash;
mod seek;
pub(crate) mod volumes;

use pvbook_converge::{
    AtArgument, Error, Found, Guest, GuestKind, Observer, Pve, Report, Result, Selector,
};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use cloned_from::ClonedFrom;
pub(crate) use consent::{check_no_other_user, check_unprotected};
pub(crate) use description::description_write;
pub(crate) use differences::{placement_differences, storage_differences};
pub(crate) use fleet::Role;
pub(crate) use ha::{FOLLOW_UP, check_ha, follow_up, wait_for_ha_manager};
pub(crate) use locks::{is_being_created, wait_until_idle};
pub(crate) use pvbook_cluster::guest::marker::{Description, Marker};
pub(crate) use seek::{CreationTarget, claim_id, seek};

/// The `node` that leaves the choice to pvbook.
pub(crate) const AUTO: &str = "auto";

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct GuestSelector {
    /// The guest's id. Defaults to the host's `pve_vmid`.
    pub vmid: Option<Vmid>,
    /// The guest's name. Defaults to the inventory name. A guest of another name at `vmid` is refused.
    pub name: Option<String>,
    /// Where a new guest is placed. Defaults to the host's `pve_node`; `auto` chooses by free memory. An existing
    /// guest is found wherever it is.
    pub node: Option<String>,
}

/// The search for one task's guest.
pub(crate) struct Search<'a> {
    pub observer: &'a Observer,
    pub pve: Pve<'a>,
    pub selector: Selector,
    /// A name that the guest may still have.
    pub former_name: Option<String>,
    pub allow_template: bool,
    /// The task only reads, so the guest may be of another fleet than its host's.
    pub allow_other_fleet: bool,
}

impl GuestSelector {
    /// For a task that makes its guest: refuses a `name` that PVE would.
    pub fn check_name(&self) -> Result<()> {
        match &self.name {
            Some(name) => check_name(name),
            None => Ok(()),
        }
    }

    pub async fn search<'a>(&self, observer: &'a Observer, kind: GuestKind) -> Result<Search<'a>> {
        let pve = observer.pve()?;
        if let Some(node) = self.node.as_deref().filter(|node| *node != AUTO) {
            pve.node(node).await.at("node")?;
        }
        let selector = pve.selector(kind, self.vmid, self.name.as_deref(), self.node.as_deref())?;
        Ok(Search {
            observer,
            pve,
            selector,
            former_name: None,
            allow_template: false,
            allow_other_fleet: false,
        })
    }

    /// The task's VM, which must exist.
    pub async fn vm<'a>(&self, observer: &'a Observer) -> Result<(Pve<'a>, Guest)> {
        self.existing(observer, GuestKind::Vm).await
    }

    pub async fn existing<'a>(
        &self,
        observer: &'a Observer,
        kind: GuestKind,
    ) -> Result<(Pve<'a>, Guest)> {
        let search = self.search(observer, kind).await?;
        let guest = search.existing().await?;
        Ok((search.pve, guest))
    }
}

impl Search<'_> {
    /// The guest, or `None` if it provably does not exist. With `allow_template`, a name also finds a template, if no
    /// other guest has it.
    pub async fn optional(&self) -> Result<Option<Guest>> {
        let found = self
            .check_identity(self.pve.find(&self.selector).await?)
            .await?;
        if found.is_some() || !self.allow_template {
            return Ok(found);
        }
        match self.templates().await?.as_slice() {
            [] => Ok(None),
            // Templates are read once for the whole run, and this one may be about to change.
            [only] => self.check_identity(self.pve.guest(only.vmid).await?).await,
            several @ [first, ..] => Err(Error::setup(format!(
                "{} templates are named `{}`",
                several.len(),
                first.name()
            ))
            .help("say which one is meant with `vmid`")
            .at("name")),
        }
    }

    /// For a task that gives no id, the templates of its name, which [`Pve::find`] passes over.
    pub async fn templates(&self) -> Result<Vec<Guest>> {
        let (None, Some(name)) = (self.selector.vmid, &self.selector.name) else {
            return Ok(Vec::new());
        };
        let mut named = self.pve.all_named(self.selector.kind, name).await?;
        named.retain(Guest::is_template);
        Ok(named)
    }

    pub async fn existing(&self) -> Result<Guest> {
        self.optional().await?.ok_or_else(|| self.absent())
    }

    /// As [`Search::existing`], read by its status instead of its config.
    pub async fn existing_by_status(&self) -> Result<Guest> {
        let found = self.pve.find_by_status(&self.selector).await?;
        self.check_identity(found)
            .await?
            .ok_or_else(|| self.absent())
    }

    /// Decides whether what was found is the task's guest, a stranger, or not yet to be told.
    pub async fn check_identity(&self, found: Found) -> Result<Option<Guest>> {
        let found = match (found, &self.former_name, self.selector.vmid) {
            (Found::Absent, Some(former), None) => {
                self.pve
                    .find(&Selector {
                        name: Some(former.clone()),
                        ..self.selector.clone()
                    })
                    .await?
            }
            (found, ..) => found,
        };
        let guest = match found {
            Found::Absent => return Ok(None),
            Found::Hidden(vmid) => return Err(locks::hidden(&self.pve, vmid).await?.into()),
            Found::Guest(guest) | Found::Unnamed(guest) => *guest,
        };
        if let Some(wait) =
            locks::restoring(&self.pve, &guest, self.selector.name.is_some()).await?
        {
            return Err(wait.into());
        }
        let unfinished = is_being_created(&guest) || guest.lock() == Some("destroyed");
        if !(unfinished && guest.name().is_empty() && guest.kind == self.selector.kind) {
            self.check_is_meant(&guest)?;
        }
        if !self.allow_other_fleet {
            self.check_fleet(&guest)?;
        }
        if unfinished {
            return Err(locks::unfinished(&self.pve, &guest).await?.into());
        }
        Ok(Some(guest))
    }

    fn check_is_meant(&self, guest: &Guest) -> Result<()> {
        let wanted = &self.selector;
        let refusal = |why: String| Error::failed(format!("{why}; nothing was changed"));
        if guest.kind != wanted.kind {
            return Err(refusal(format!(
                "id {} belongs to {guest}, not to a {}",
                guest.vmid,
                wanted.kind.noun()
            ))
            .help("VMs and containers share their ids; choose a free one")
            .at("vmid"));
        }
        if guest.is_foreseen()
            && wanted
                .name
                .as_ref()
                .is_some_and(|name| name != guest.name())
            && self.former_name.is_none()
        {
            return Err(Error::setup(format!(
                "{wanted} would have the id of {guest}, which this play also makes"
            ))
            .help("give each its own id")
            .at("vmid"));
        }
        let known = |name: &String| {
            name == guest.name() || self.former_name.as_deref() == Some(guest.name())
        };
        if let Some(name) = wanted.name.as_ref().filter(|name| !known(name)) {
            return Err(refusal(format!(
                "id {} belongs to {guest} on {}, not to `{name}`",
                guest.vmid, guest.node
            ))
            .help("choose a free id, give the guest's own `name`, or rename it with `rename_from`")
            .at("vmid"));
        }
        if guest.is_template() && !self.allow_template {
            return Err(refusal(format!("{guest} is a template"))
                .help("modules that may work on a template take `allow_template: true`"));
        }
        Ok(())
    }

    pub fn absent(&self) -> Error {
        let error = Error::failed(format!("{} does not exist", self.selector));
        let similar = self
            .selector
            .name
            .as_deref()
            .and_then(|name| self.pve.similar_name(name));
        match (self.selector.vmid, similar) {
            (None, Some(name)) => error.help(format!("did you mean `{name}`?")).at("name"),
            (None, None) => error
                .help("a guest is seen only with VM.Audit on it")
                .at("name"),
            (Some(_), _) => error.at("vmid"),
        }
    }

    /// The result for a guest that is not there.
    pub fn report_absent(&self) -> Report {
        let Selector {
            vmid, name, node, ..
        } = &self.selector;
        Report::new()
            .with("vmid", vmid.map(Vmid::get))
            .with("name", name.clone())
            .with("node", node.clone())
    }
}

/// PVE's rule for a guest's name.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let label = |label: &str| {
        !(label.is_empty() || label.starts_with('-') || label.ends_with('-'))
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    if name.split('.').all(label) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} is not a valid guest name: PVE takes letters, digits, inner hyphens and dots"
    ))
    .help("rename the host, or give the task a `name`")
    .at("name"))
}
