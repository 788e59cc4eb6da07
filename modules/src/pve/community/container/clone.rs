//! `clone`

use pvbook_converge::{Guest, GuestKind, Plan, Result};
use pvbook_pve::Vmid;

use super::{CloneType, Container};
use crate::pve::community::Adapter;
use crate::pve::community::guest::config::replacing_whole_values;
use crate::pve::community::unused::{unused_arguments, warn_not_applied};
use crate::pve::guest::clone::{Recipe, VmClone};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::settings::Settings;

impl Container {
    /// `found` is the clone, if it exists.
    pub(super) async fn make_clone(
        &self,
        adapter: &Adapter<'_>,
        found: Option<&Guest>,
        source: Vmid,
    ) -> Result<Plan> {
        if let Some(guest) = found
            && Description::of(guest)?.field(Marker::PLACE).is_none()
        {
            return self.compare_finished_clone(adapter, guest, source).await;
        }
        let mut selector = self.guest().selector(self.node.as_deref());
        let mut settings = self.settings.translate(found, self.storage())?;
        let gives_root = settings.shift_remove("rootfs").is_some();
        let is_full = if let Some(guest) = found {
            selector.vmid = Some(guest.vmid);
            settings = replacing_whole_values(guest, settings)?;
            self.storage.is_some()
        } else {
            self.needs_full_clone(adapter, source).await?
        };
        // `ct_clone` is `vm_clone` with a container's settings.
        let clone = VmClone {
            guest: selector,
            template: source.to_string(),
            storage: is_full.then(|| self.storage().to_owned()),
            full: Some(is_full),
            pool: self.pool.clone(),
            snapshot: None,
            format: None,
            is_marked_until_finished: false,
            bwlimit: None,
            rename_from: None,
            allow_template: false,
            settings: Settings::parse_for(GuestKind::Container, settings)?,
        };
        let plan = adapter.clone_once(clone).await.map_err(|error| {
            error
                .renaming_argument("template", "clone")
                .renaming_argument("full", "clone_type")
        })?;
        let unused = unused_arguments([
            ("password", self.password.is_some(), false),
            ("pubkey", self.pubkey.is_some(), false),
            ("storage", self.storage.is_some(), is_full),
            ("disk", gives_root, false),
            ("ip_address", self.settings.ip_address.is_some(), false),
        ]);
        Ok(warn_not_applied(plan, unused, "to this clone"))
    }

    async fn needs_full_clone(&self, adapter: &Adapter<'_>, source: Vmid) -> Result<bool> {
        Ok(match self.clone_type {
            CloneType::Full => true,
            CloneType::Linked => false,
            CloneType::Opportunistic => {
                let source = adapter.pve.source(source).await?;
                !source.is_some_and(|source| source.is_template())
            }
        })
    }

    /// No change, and a warning for each argument that the clone does not match.
    async fn compare_finished_clone(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        source: Vmid,
    ) -> Result<Plan> {
        let recipe = Recipe {
            template: &source.to_string(),
            snapshot: None,
            full: match self.clone_type {
                CloneType::Opportunistic => None,
                CloneType::Full => Some(true),
                CloneType::Linked => Some(false),
            },
            storage: self.storage.as_deref(),
            format: None,
            node: self.node.as_deref(),
            pool: self.pool.as_deref(),
        };
        let differences = recipe.differences(&adapter.pve, guest).await?;
        let plan = self.leave_alone(guest)?;
        Ok(plan.map_report(|report| report.warn_all(differences)))
    }
}
