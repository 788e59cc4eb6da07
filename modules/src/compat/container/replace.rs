//! `force` with `ostemplate`: destroying the container that is to be made anew.

use pvbook_converge::{Error, Guest, Json, Plan, Result};
use serde_json::json;

use super::Container;
use crate::compat::Front;

/// The pool that the old container was in, which the new one joins.
pub(super) const POOL: &str = "former pool";

/// PVE's own overwrite keeps these, and a destroy does not.
async fn check_nothing_else_goes(front: &Front<'_>, guest: &Guest) -> Result<()> {
    let mut lost = Vec::new();
    for (list, what) in [("rules", "firewall rules"), ("ipset", "IP sets"), ("aliases", "firewall aliases")] {
        lost.extend(
            (front.pve.get(&guest.path(&format!("/firewall/{list}"))).await? != json!([])).then_some(what),
        );
    }
    let options = front.pve.get(&guest.path("/firewall/options")).await?;
    let mut keys = options.as_object().into_iter().flat_map(|options| options.keys());
    lost.extend(keys.any(|key| key != "digest").then_some("firewall options"));
    let grants = front.pve.shared_now("/access/acl", &[]).await?;
    let own = |grant: &Json| grant["path"] == guest.acl().as_str();
    lost.extend(grants.as_array().is_some_and(|grants| grants.iter().any(own)).then_some("grants"));
    lost.is_empty().then_some(()).ok_or_else(|| {
        Error::failed(format!("{guest} has {}, which replacing it would lose", lost.join(" and ")))
            .help("if they may go, remove it with `state: absent` first")
    })
}

impl Container {
    pub(super) async fn cleared(&self, front: &Front<'_>, guest: &Guest) -> Result<Plan> {
        if front.look.pinned(POOL).is_none() && !guest.is_foreseen() {
            // Planning a twin, which is never made, finds a missing image or storage while the old one still stands.
            self.created(front, Json::Null, &format!("new.{}", guest.name())).await?;
            check_nothing_else_goes(front, guest).await?;
            let guests = front.pve.shared_now("/cluster/resources", &[("type", "vm")]).await?;
            let own = guests.as_array().into_iter().flatten().find(|row| row["vmid"] == guest.vmid.get());
            front.look.pin(POOL, || Ok(own.map(|row| row["pool"].clone()).unwrap_or_default()))?;
        }
        front.ask_about(guest, "ct_destroy", json!({ "purge": false })).await
    }
}
