//! `ct_config`

use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::settings::CtSettings;

pub(super) static SPEC: Spec = Spec::pve::<CtConfig>("ct_config")
    .refuses(super::REFUSED)
    .returns(super::RETURNS)
    .example(
        r#"
- ct_config:
    cores: 2
    memory: 1024
    net0: { ip: 192.0.2.31/24, gw: 192.0.2.1 }
    mp0: { storage: ceph, size: 50G, mp: /srv/data }
    features: { nesting: true }
    tags: [cache, prod]
    delete: [net0.tag]
"#,
    );

/// Makes a container's settings hold, under PVE's own key names. Its `hostname` is the task's `name`.
///
/// Only the keys that are named change. A property string, given as text or as a map, merges into what is there.
/// A change that a running container cannot take stays pending, and is reported until it has been restarted;
/// this module never restarts one.
#[derive(Deserialize, JsonSchema)]
struct CtConfig {
    #[serde(flatten)]
    guest: GuestSelector,
    /// A name that the container may still have. It is then renamed to `name`.
    rename_from: Option<String>,
    /// Let the container be a template.
    #[serde(default)]
    allow_template: bool,
    #[serde(flatten)]
    settings: CtSettings,
}

impl CtConfig {
    fn task(&self) -> VmConfig {
        VmConfig {
            guest: self.guest.clone(),
            rename_from: self.rename_from.clone(),
            allow_template: self.allow_template,
            settings: self.settings.0.clone(),
        }
    }
}

impl Module for CtConfig {
    type Observed = <VmConfig as Module>::Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task().observe(observer).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task().plan(observed)
    }
}
