//! A clone that is made only for its disks, as a rebuild needs one.

use pvbook_converge::{AtArgument, Guest, GuestKind, Plan, Pve, Result, Step};
use pvbook_pve::{NodeName, Vmid};

use super::placement::Move;
use super::route::Route;
use super::{VmClone, source};
use crate::pve::guest::common::{ClonedFrom, Description, GuestSelector, Marker, Search};
use crate::pve::guest::settings::Settings;

/// The VM that `template` names, preferring the copy on `node`, as PVE would copy it.
pub(crate) async fn find_template(
    pve: &Pve<'_>,
    template: &str,
    snapshot: Option<&str>,
    node: &NodeName,
) -> Result<Guest> {
    let found = source::find(pve, GuestKind::Vm, template, Some(node)).await;
    source::prepare(pve, found.at("template")?, snapshot).await
}

impl VmClone {
    /// A clone that has only its template's settings.
    pub fn plain(guest: GuestSelector, template: String) -> Self {
        Self {
            guest,
            template,
            storage: None,
            full: None,
            pool: None,
            snapshot: None,
            format: None,
            bwlimit: None,
            rename_from: None,
            allow_template: false,
            settings: Settings::default(),
            is_marked_until_finished: false,
        }
    }

    /// The step that makes this clone as a spare for the VM `owner`, and what the spare is then a clone of. Its marker
    /// has no `made`, fleet or claim, as it is no host's guest.
    pub async fn spare_step(
        &self,
        search: &Search<'_>,
        vmid: Vmid,
        owner: Vmid,
    ) -> Result<(Step, ClonedFrom)> {
        let name = self.guest.name.as_deref().unwrap_or_default();
        let mut route = Route::observe(self, search, vmid, name).await?;
        let origin = ClonedFrom::new(&route.source, self.snapshot.as_deref(), route.full)?;
        let mut marker = Marker::new(vmid);
        marker.set(Marker::SPARE, Some(owner.to_string()));
        marker.set(Marker::PLACE, Some(route.destination.to_string()));
        origin.write(&mut marker, ClonedFrom::FIELD);
        let description = Description {
            text: format!("pvbook is making the new system disk of VM {owner} here."),
            marker: Some(marker),
        };
        route.clone.set("description", Some(description.encode()?));
        let label = format!("clone {} to the spare VM {vmid}", route.source);
        // A late copy of the request would bring the spare back once it has been destroyed.
        Ok((
            route.step(self)?.relabel(label).wait_before_resending(),
            origin,
        ))
    }

    /// The move that brings a spare to `node`, where PVE could not clone straight to it.
    pub async fn spare_move(
        &self,
        search: &Search<'_>,
        spare: Guest,
        node: &NodeName,
    ) -> Result<Plan> {
        Move::observe(self, search, spare, node.as_str())
            .await?
            .plan(self)
    }
}
