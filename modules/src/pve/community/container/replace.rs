//! `force` with `ostemplate`: destroying the container that is to be made anew.

use pvbook_converge::{Error, Guest, Json, Plan, Result};
use serde_json::json;

use super::Container;
use crate::pve::community::Adapter;
use crate::pve::guest::common::pool_of;

/// The pool that the old container was in, which the new one joins.
pub(super) const POOL: &str = "former pool";

/// PVE's own overwrite keeps these, and a destroy does not.
async fn check_nothing_else_goes(adapter: &Adapter<'_>, guest: &Guest) -> Result<()> {
    let mut lost = adapter.pve.firewall_contents(guest).await?;
    if !adapter.pve.grants_on(&guest.acl()).await?.is_empty() {
        lost.push("grants");
    }
    if lost.is_empty() {
        return Ok(());
    }
    Err(Error::setup(format!(
        "{guest} has {}, which replacing it would lose",
        lost.join(" and ")
    ))
    .help("if they may go, remove it with `state: absent` first"))
}

impl Container {
    pub(super) async fn cleared(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        if adapter.observer.pinned(POOL).is_none() && !guest.is_foreseen() {
            // Planning a twin, which is never made, finds a missing image or storage while the old one still stands.
            self.created(adapter, Json::Null, &format!("new.{}", guest.name()))
                .await?;
            check_nothing_else_goes(adapter, guest).await?;
            let pool = pool_of(&adapter.pve, guest).await?;
            adapter.observer.pin(POOL, || Ok(pool.into()))?;
        }
        let args = json!({ "purge": false, "unreferenced_disks": self.removal.destroy_unreferenced_disks });
        adapter.ask_about(guest, "ct_destroy", args).await
    }
}
