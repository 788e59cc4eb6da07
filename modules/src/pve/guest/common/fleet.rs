//! A guest's fleet: refusing another fleet's guest, and having the task's own join its host's.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{Change, Diff, Effect, Error, Guest, GuestKind, Plan, Report, Result, Step};
use pvbook_pve::Vmid;

use super::{Description, Marker, Search, description_write};

/// The host variable that names the fleet which the host's guest may still be in.
const FORMER_FLEET: &str = "pve_fleet_from";

/// What a task does with its guest, which decides how much ties the guest to the task's host.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It would make the guest if there were none.
    Maker,
    /// It only changes settings, which a host's task may do to any guest.
    Editor,
}

impl Search<'_> {
    /// Refuses a guest of another fleet than the host's. A guest that was read by its status shows none.
    pub fn check_fleet(&self, guest: &Guest) -> Result<()> {
        let Some(own) = self.observer.fleet()? else {
            return Ok(());
        };
        let Some(Membership { fleet, .. }) = Membership::of(guest)? else {
            return Ok(());
        };
        if fleet == own || self.observer.fleet_in(FORMER_FLEET)?.as_ref() == Some(&fleet) {
            return Ok(());
        }
        let problem = format!(
            "{guest} on {} belongs to the fleet `{fleet}`, not to `{own}`; nothing was changed",
            guest.node
        );
        let help = format!(
            "choose another name or id; to move the guest to `{own}`, set `{FORMER_FLEET}: {fleet}` on its host"
        );
        Err(Error::setup(problem).help(help))
    }

    /// The membership of a guest that the task makes.
    pub async fn membership_of_new(&self, guest: &Guest) -> Result<Option<Membership>> {
        let Some(fleet) = self.observer.fleet()? else {
            return Ok(None);
        };
        let host = self.host_of(guest, Role::Maker).await?;
        Ok(Some(Membership { fleet, host }))
    }

    /// The write that brings the guest's marker in line with the host's `pve_fleet`, if one is due.
    pub async fn join_fleet(&self, guest: &Guest, role: Role) -> Result<Option<Plan>> {
        let observer = self.observer;
        let (fleet, former_fleet) = (observer.fleet()?, observer.fleet_in(FORMER_FLEET)?);
        if (fleet.is_none() && former_fleet.is_none()) || guest.is_template() {
            return Ok(None);
        }
        let old = Membership::of(guest)?;
        let old_fleet = old.as_ref().map(|old| &old.fleet);
        if fleet.is_none() && old_fleet != former_fleet.as_ref() {
            return Ok(None);
        }
        // A guest stays with its host while that is in the inventory, however many other hosts' tasks describe it.
        let old_host = old.as_ref().and_then(|old| old.host.as_deref());
        let keeps_host = old_host.is_some_and(|host| observer.is_lasting_host(host))
            && self.wanted_name(guest) == guest.name();
        if keeps_host && old_fleet == fleet.as_ref() {
            self.pve.note_described(guest.vmid);
            return Ok(None);
        }

        let host = self.host_of(guest, role).await?;
        if !self.may_enrol(guest, role, host.is_some(), old.is_some())? {
            return Ok(None);
        }
        self.pve.note_described(guest.vmid);
        let new = fleet.map(|fleet| Membership { fleet, host });
        if new == old || self.write_would_apply_pending(guest).await? {
            return Ok(None);
        }
        change_membership(guest, old.as_ref(), new.as_ref()).map(Some)
    }

    fn wanted_name<'a>(&'a self, guest: &'a Guest) -> &'a str {
        self.selector.name.as_deref().unwrap_or(guest.name())
    }

    /// The inventory host that the guest stands for, so that it is pruned once that host is removed.
    async fn host_of(&self, guest: &Guest, role: Role) -> Result<Option<String>> {
        let observer = self.observer;
        let name = self.wanted_name(guest);
        if role == Role::Maker && observer.is_lasting_host(name) {
            return Ok(Some(name.to_owned()));
        }
        let Some(host) = observer
            .host()
            .filter(|host| observer.is_lasting_host(host))
        else {
            return Ok(None);
        };
        let own_vmid = observer.var("pve_vmid")?;
        let own_vmid = own_vmid.and_then(|vmid| serde_json::from_value::<Vmid>(vmid).ok());
        if name == host || own_vmid == Some(guest.vmid) {
            return Ok(Some(host.to_owned()));
        }
        if role == Role::Editor || name.is_empty() || !observer.has_a_guest_per_host() {
            return Ok(None);
        }
        // A play on a node makes guests that must outlive the node.
        let short_name = host.split('.').next();
        let nodes = self.pve.nodes().await?;
        let is_node = nodes
            .iter()
            .any(|node| Some(node.name.as_str()) == short_name);
        Ok(Some(host.to_owned()).filter(|_| !is_node))
    }

    /// Joining lets a later prune destroy the guest, so it takes as much proof as a destroy does.
    fn may_enrol(
        &self,
        guest: &Guest,
        role: Role,
        has_host: bool,
        is_member: bool,
    ) -> Result<bool> {
        if is_member || guest.is_made_by_pvbook()? {
            return Ok(has_host || role == Role::Maker);
        }
        Ok(has_host && self.selector.vmid.is_some() && !self.observer.is_live_vmid(guest.vmid))
    }

    /// PVE applies all that is pending with any write to a stopped VM's config (qemu-server,
    /// `vmconfig_apply_pending`). Joining must change nothing else, so it waits until the VM has been started.
    async fn write_would_apply_pending(&self, guest: &Guest) -> Result<bool> {
        let has_pending = guest.kind == GuestKind::Vm && !guest.pending.is_empty();
        Ok(has_pending && !self.pve.power(guest).await?.running)
    }
}

fn change_membership(
    guest: &Guest,
    old: Option<&Membership>,
    new: Option<&Membership>,
) -> Result<Plan> {
    let mut description = Description::of(guest)?;
    let bare = Marker::new(guest.vmid);
    Membership::record(new, description.marker.get_or_insert(bare.clone()));
    description.marker.take_if(|marker| *marker == bare);
    let (request, after) = description_write(guest, &description)?;
    let step = Step::api(
        format!("record the fleet of {guest}"),
        request,
        Effect::update_guest(after),
    )
    .on_guest(guest)
    .requires(guest.acl(), "VM.Config.Options");

    let [old_fleet, new_fleet] = [old, new].map(|side| side.map(|side| side.fleet.to_string()));
    let diff = if old_fleet == new_fleet {
        let [old_host, new_host] = [old, new].map(|side| side.and_then(|side| side.host.clone()));
        Diff::value("fleet.host", old_host, new_host)
    } else {
        Diff::value("fleet", old_fleet, new_fleet)
    };
    Ok(Change::new(Report::about(guest.subject()))
        .step(step)
        .diff(diff)
        .into())
}
