//! `state: present`: making a container from an image, and updating one that exists.

use pvbook_converge::{AtArgument, Error, Guest, GuestKind, Map, Plan, Result};
use pvbook_pve::Vmid;

use super::settings::old_defaults;
use super::{Container, replace};
use crate::pve::community::guest::config::replacing_whole_values;
use crate::pve::community::guest::{GuestRef, unchanged};
use crate::pve::community::unused::warn_not_applied;
use crate::pve::community::{Adapter, Defaults};
use crate::pve::guest::common::{GuestSelector, claim};
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::container::create::{CtCreate, Keys};
use crate::pve::guest::container::login::Login;
use crate::pve::guest::creation;
use crate::pve::guest::settings::{CtSettings, Settings, origin, public_keys};

/// The key under which a task notes that it has found no container, so that the one it finds later is its own work.
const WAS_ABSENT: &str = "was absent";

/// PVE drops `lock: create` before it has set up the system inside, and fills in these two keys at the very end
/// (pve-container, `create_vm` in API2/LXC.pm).
fn may_be_unfinished(guest: &Guest) -> bool {
    guest.get("memory").is_none() || guest.get("swap").is_none()
}

impl Container {
    pub(super) async fn present(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let mut wanted = self.guest();
        if self.update == Some(true) && self.vmid.is_some() {
            // `hostname` is then the name that the container is to get.
            wanted = wanted.without_name();
        }
        let found = adapter.optional(wanted).await?;
        if let Some(guest) = &found {
            if (may_be_unfinished(guest) || adapter.observer.anything_uncertain())
                && let Some(wait) = adapter.pve.wait_for_running_task(guest).await?
            {
                return Err(wait.into());
            }
            if let Some(plan) = claim::settle(&adapter.search(wanted).await?, guest).await? {
                return Ok(plan);
            }
        }
        let name = self.hostname.as_deref().unwrap_or_default();
        let first_found = adapter.first_value("existed", found.as_ref().map(|guest| guest.vmid))?;
        let plan = match (found, self.clone) {
            (found, Some(source)) => self.make_clone(adapter, found.as_ref(), source).await?,
            (None, None) => {
                adapter.note(WAS_ABSENT);
                self.create(adapter, first_found.or(self.vmid), name)
                    .await?
            }
            (Some(guest), None) if self.replaces() && adapter.has_noted(WAS_ABSENT) => {
                unchanged(&guest)
            }
            (Some(guest), None) if self.replaces() => {
                adapter.check_owned(wanted, &guest, "replace it").await?;
                self.destroy_to_replace(adapter, &guest).await?
            }
            (Some(guest), None) => {
                let plan = match self.update {
                    Some(false) => self.leave_alone(&guest)?,
                    _ => self.update_config(adapter, &guest, name).await?,
                };
                let differences = self.creation_differences(adapter, wanted, &guest).await?;
                plan.map_report(|report| report.warn_all(differences))
            }
        };
        let changed = if first_found.is_none() || self.replaces() {
            "has been created"
        } else {
            "has been updated"
        };
        Ok(adapter.with_msg(
            plan,
            format!("VM {name} {changed}."),
            format!("VM {name} already exists."),
        ))
    }

    /// No change, and a warning of the settings that the container does not have.
    pub(super) fn leave_alone(&self, guest: &Guest) -> Result<Plan> {
        let given = self.settings.translate(Some(guest), self.storage())?;
        let settings = Settings::parse_for(GuestKind::Container, given)?;
        Ok(warn_not_applied(
            unchanged(guest),
            settings.unmet(guest),
            "to an existing container by this task, and different there",
        ))
    }

    /// How the container differs from the arguments that count only when it is made.
    async fn creation_differences(
        &self,
        adapter: &Adapter<'_>,
        wanted: GuestRef<'_>,
        guest: &Guest,
    ) -> Result<Vec<String>> {
        let search = adapter.search(wanted).await?;
        let mut warnings =
            creation::differences(&search, guest, self.node.as_deref(), self.pool.as_deref())
                .await?;
        if let Some(archive) = &self.ostemplate
            && let Some(warning) = origin::other_archive(guest, archive)?
        {
            warnings.push(warning);
        }
        let is_unprivileged = guest.get("unprivileged") == Some("1");
        if self.unprivileged == Some(!is_unprivileged) {
            warnings.push(format!(
                "{guest} was made with another `unprivileged`, which PVE cannot change"
            ));
        }
        if let Some(ostype) = self.ostype()
            && guest.get("ostype") != Some(ostype)
        {
            warnings.push(format!(
                "{guest} does not have the `ostype` {ostype}; `ct_config` sets it"
            ));
        }
        let keys = match &self.pubkey {
            Some(text) => Some(public_keys("pubkey", text).at("pubkey")?),
            None => None,
        };
        let login = Login {
            keys,
            password: self.password.as_deref(),
        };
        if login.differs_from_record(guest)? {
            warnings.push(format!(
                "{guest} was made with another `password` or `pubkey`, and its old login still works; \
                 `ct_create` sets a new one"
            ));
        }
        Ok(warnings)
    }

    /// The collection writes whole values, but only if some part that the task names is missing.
    async fn update_config(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        name: &str,
    ) -> Result<Plan> {
        let mut settings = self.settings.translate(Some(guest), self.storage())?;
        settings.insert("delete".into(), self.delete.clone().into());
        let merging = self.native_config(guest, name, settings.clone())?;
        let plan = adapter.observer.plan_for(&merging).await?;
        if !matches!(plan, Plan::Change(_)) {
            return Ok(plan);
        }
        let replacing =
            self.native_config(guest, name, replacing_whole_values(guest, settings)?)?;
        adapter.observer.plan_for(&replacing).await
    }

    /// `ct_config` is `vm_config` with a container's settings.
    fn native_config(&self, guest: &Guest, name: &str, settings: Map) -> Result<VmConfig> {
        let settings = self.settings.with_address(settings, Some(guest))?;
        Ok(VmConfig {
            guest: GuestSelector {
                vmid: Some(guest.vmid),
                name: Some(name.to_owned()),
                node: None,
            },
            rename_from: Some(guest.name().to_owned()).filter(|former| former != name),
            allow_template: true,
            settings: Settings::parse_for(GuestKind::Container, settings)?,
        })
    }

    pub(super) async fn create(
        &self,
        adapter: &Adapter<'_>,
        vmid: Option<Vmid>,
        name: &str,
    ) -> Result<Plan> {
        let Some(ostemplate) = self.ostemplate.clone() else {
            return Err(Error::failed(format!("container `{name}` does not exist"))
                .help("to make it, give `ostemplate` or `clone`")
                .at("hostname"));
        };
        let mut settings = match self.proxmox_default_behavior {
            Defaults::Compatibility => old_defaults(self.storage()),
            Defaults::NoDefaults => Map::new(),
        };
        let given = self.settings.translate(None, self.storage())?;
        settings.extend(self.settings.with_address(given, None)?);
        if let Some(ostype) = self.ostype() {
            settings.insert("ostype".into(), ostype.into());
        }
        let storage = if self.settings.has_root() {
            None
        } else {
            Some(self.storage().to_owned())
        };
        let create = CtCreate {
            guest: GuestSelector {
                vmid,
                name: Some(name.to_owned()),
                node: self.node.clone(),
            },
            ostemplate,
            storage,
            unprivileged: Some(self.unprivileged.unwrap_or(true)),
            password: self.password.clone(),
            ssh_public_keys: self.pubkey.clone().map(Keys::Text),
            pool: self.pool.clone().or_else(|| replace::former_pool(adapter)),
            rename_from: None,
            allow_template: false,
            settings: CtSettings(Settings::parse_for(GuestKind::Container, settings)?),
            first_volumes: None,
        };
        let plan = adapter.observer.plan_for(&create).await;
        plan.map_err(|error| error.renaming_argument("ssh_public_keys", "pubkey"))
    }
}
