//! `vm_config`

use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::settings::{Context, Settings, Update};
use crate::pve::guest::common::{GuestSelector, Role, check_name};

pub(super) static SPEC: Spec = Spec::pve::<VmConfig>("vm_config")
    .returns(super::RETURNS)
    .example(
        r#"
- vm_config:
    cores: 4
    memory: 8192
    net0: { bridge: vmbr0, tag: 20 }
    ipconfig0: { ip: 192.0.2.10/24, gw: 192.0.2.1 }
    scsi1: { storage: ceph, size: 100G, discard: "on" }
    tags: [web, prod]
    delete: [balloon]
"#,
    );

/// Makes a VM's settings hold, under PVE's own key names.
///
/// Only the keys that are named change. A property string, given as text or as a map, merges into what is there,
/// and empty parts are left out. A change that a running VM cannot take stays pending, and is reported until
/// the VM has been restarted; this module never restarts one.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmConfig {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// A name that the VM may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    /// Let the VM be a template.
    #[serde(default)]
    pub allow_template: bool,
    #[serde(flatten)]
    pub settings: Settings,
}

pub(crate) enum Observed {
    /// The write by which the guest joins its host's fleet.
    Joining(Box<Plan>),
    /// With the name that it is to get.
    Settings(Box<Context>, Option<String>),
}

impl Module for VmConfig {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, self.settings.kind()).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        if self.rename_from.is_some() {
            let Some(name) = &search.selector.name else {
                return Err(Error::invalid("`rename_from` needs the new `name`").at("rename_from"));
            };
            check_name(name)?;
        }
        let Some(guest) = search.optional().await? else {
            let mut problems = vec![search.absent()];
            if let Some(node) = &search.selector.node
                && let Ok(node) = search.pve.node(node).await
            {
                problems.extend(
                    self.settings
                        .problems_on(&search.pve, &node.name, None)
                        .await,
                );
            }
            Error::all(problems)?;
            return Err(search.absent());
        };
        if let Some(plan) = search.join_fleet(&guest, Role::Editor).await? {
            return Ok(Observed::Joining(Box::new(plan)));
        }
        let name = search
            .selector
            .name
            .clone()
            .filter(|name| name != guest.name());
        let context =
            Context::observe(observer, &search.pve, guest, &self.settings, name.is_some()).await?;
        Ok(Observed::Settings(Box::new(context), name))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Joining(plan) => Ok(*plan),
            Observed::Settings(context, name) => {
                let mut update = Update::new(*context, &self.settings);
                update.name = name;
                update.plan(|report| report)
            }
        }
    }
}
