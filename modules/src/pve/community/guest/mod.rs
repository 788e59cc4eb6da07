//! What the adapters for guests share. This file finds a guest as the collection names it.

pub(super) mod config;
pub(super) mod power;
pub(super) mod removal;

use pvbook_converge::{Error, Found, Guest, GuestKind, KnownArgs, Plan, Report, Result, Scope};
use pvbook_pve::Vmid;

use super::Adapter;
use crate::pve::guest::clone::VmClone;
use crate::pve::guest::common::{Description, GuestSelector, Search};
use crate::pve::guest::drive::Format;

/// How a task names a guest.
#[derive(Clone, Copy)]
pub(crate) struct GuestRef<'a> {
    pub kind: GuestKind,
    pub vmid: Option<Vmid>,
    pub name: Option<&'a str>,
}

impl<'a> GuestRef<'a> {
    pub fn vm(vmid: Option<Vmid>, name: Option<&'a str>) -> Self {
        Self {
            kind: GuestKind::Vm,
            vmid,
            name,
        }
    }

    pub fn of(guest: &Guest) -> Self {
        Self {
            kind: guest.kind,
            vmid: Some(guest.vmid),
            name: None,
        }
    }

    pub fn without_name(self) -> Self {
        Self { name: None, ..self }
    }

    pub fn selector(self, node: Option<&str>) -> GuestSelector {
        GuestSelector {
            vmid: self.vmid,
            name: self.name.map(str::to_owned),
            node: node.map(str::to_owned),
        }
    }
}

/// Names a guest that has been found, for a native module.
pub(super) fn selector_of(guest: &Guest) -> GuestSelector {
    GuestSelector {
        vmid: Some(guest.vmid),
        name: Some(guest.name().to_owned()),
        node: None,
    }
}

/// An adapter gives a native module both the id and the name of its guest. This has an error about either blame the
/// one that the task gave.
pub(super) fn blame_given_name(error: Error, vmid: Option<Vmid>, name_argument: &str) -> Error {
    let error = error.renaming_argument("name", name_argument);
    match vmid {
        Some(_) => error,
        None => error.renaming_argument("vmid", name_argument),
    }
}

impl<'a> Adapter<'a> {
    pub(super) async fn search(&self, wanted: GuestRef<'_>) -> Result<Search<'a>> {
        let selector = wanted.selector(None);
        let mut search = selector.search(self.observer, wanted.kind).await?;
        search.allow_template = true;
        Ok(search)
    }

    /// The guest, or `None` if it provably does not exist. A name also finds a template, if no other guest has it.
    pub(super) async fn optional(&self, wanted: GuestRef<'_>) -> Result<Option<Guest>> {
        self.search(wanted).await?.optional().await
    }

    pub(super) async fn existing(&self, wanted: GuestRef<'_>) -> Result<Guest> {
        self.search(wanted).await?.existing().await
    }

    /// Refuses a guest that pvbook did not make, unless the task gives its id.
    pub(super) async fn check_owned(
        &self,
        wanted: GuestRef<'_>,
        guest: &Guest,
        in_order_to: &str,
    ) -> Result<()> {
        match self.search(wanted).await?.owned(guest, in_order_to) {
            Err(error) if wanted.vmid.is_none() => {
                let help = format!("if it is the right one, give `vmid: {}`", guest.vmid);
                Err(error.help(help))
            }
            checked => checked,
        }
    }

    /// Whether the id or the name is a container's rather than a VM's.
    pub(super) async fn kind_of(
        &self,
        vmid: Option<Vmid>,
        name: Option<&str>,
    ) -> Result<GuestKind> {
        if let Some(vmid) = vmid {
            return Ok(match self.pve.guest(vmid).await? {
                Found::Guest(guest) => guest.kind,
                _ => GuestKind::Vm,
            });
        }
        let name = name.unwrap_or_default();
        let containers = self.pve.all_named(GuestKind::Container, name).await?;
        if containers.is_empty() {
            return Ok(GuestKind::Vm);
        }
        if self.pve.all_named(GuestKind::Vm, name).await?.is_empty() {
            return Ok(GuestKind::Container);
        }
        let error = Error::failed(format!("a VM and a container are named `{name}`"));
        Err(error.help("say which one is meant with `vmid`").at("name"))
    }

    /// The next step of a clone whose settings are applied only until it is finished. Its marker says when that is.
    pub(super) async fn clone_once(&self, mut clone: VmClone) -> Result<Plan> {
        clone.is_marked_until_finished = !clone.settings.is_empty();
        self.observer.plan_for(&clone).await
    }
}

pub(super) fn check_names_a_guest(
    vmid: Option<Vmid>,
    name: Option<&str>,
    name_argument: &str,
) -> Result<()> {
    if vmid.is_some() || name.is_some() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the task names no guest: give `vmid` or `{name_argument}`"
    )))
}

/// For `Spec::may_change`: the guest that these two arguments name. The inventory name plays no part in the collection.
pub(super) fn guest_scopes(args: &KnownArgs, id_argument: &str, name_argument: &str) -> Vec<Scope> {
    let mut scopes = Vec::new();
    if let Some(Ok(vmid)) = args.text(id_argument).map(|id| id.parse::<Vmid>()) {
        scopes.extend(Scope::whole_guest(vmid));
    }
    if let Some(name) = args.text(name_argument) {
        scopes.push(Scope::guest_name(Some(&name)));
    }
    if scopes.is_empty() {
        return Scope::whole_guest(None);
    }
    scopes
}

/// Reads the collection's `format`, whose choices include some that no storage of PVE takes.
pub(super) fn image_format(word: Option<&str>) -> Result<Option<Format>> {
    let Some(word) = word else {
        return Ok(None);
    };
    for format in [Format::Raw, Format::Qcow2, Format::Vmdk] {
        if format.word() == word {
            return Ok(Some(format));
        }
    }
    Err(Error::invalid(format!("`format` takes raw, qcow2 or vmdk, not {word:?}")).at("format"))
}

pub(super) fn is_made_by_pvbook(guest: &Guest) -> Result<bool> {
    let marker = Description::of(guest)?.marker;
    Ok(marker.is_some_and(|marker| marker.made))
}

pub(super) fn unchanged(guest: &Guest) -> Plan {
    Report::about(guest.subject()).into()
}
