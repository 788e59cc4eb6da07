//! `force` with `ostemplate`: destroying the container that is to be made anew.

use pvbook_converge::{Error, Guest, Plan, Result};

use super::Container;
use crate::pve::community::Adapter;
use crate::pve::guest::destroy::VmDestroy;

/// The key under which a task remembers the pool that the old container was in.
const FORMER_POOL: &str = "former pool";

/// The pool of the container that this task has destroyed, which the new one joins.
pub(super) fn former_pool(adapter: &Adapter<'_>) -> Option<String> {
    let pool = adapter.observer.pinned(FORMER_POOL)?;
    pool.as_str().map(str::to_owned)
}

/// The collection has PVE overwrite the container, which keeps its firewall and its grants. A destroy does not.
async fn check_nothing_else_goes(adapter: &Adapter<'_>, guest: &Guest) -> Result<()> {
    let mut lost = adapter.pve.firewall_contents(guest).await?;
    if !adapter.pve.grants_on(&guest.acl()).await?.is_empty() {
        lost.push("grants");
    }
    if lost.is_empty() {
        return Ok(());
    }
    let lost = lost.join(" and ");
    let error = Error::setup(format!("{guest} has {lost}, which replacing it would lose"));
    Err(error
        .help("if they may go, remove it with `state: absent` first")
        .at("force"))
}

impl Container {
    pub(super) async fn destroy_to_replace(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
    ) -> Result<Plan> {
        if !adapter.has_noted(FORMER_POOL) {
            // Planning a twin, which is never made, finds a missing image or storage while the old one still stands.
            self.create(adapter, None, &format!("new.{}", guest.name()))
                .await?;
            check_nothing_else_goes(adapter, guest).await?;
            let pool = adapter.pve.pool_of(guest.vmid).await?;
            adapter.observer.pin(FORMER_POOL, || Ok(pool.into()))?;
        }
        let task = VmDestroy {
            purge: Some(false),
            ..self.removal.native(guest)
        };
        adapter.destroy(guest.kind, task).await
    }
}
