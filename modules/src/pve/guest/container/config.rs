//! `ct_config`

use pvbook_converge::{Look, Module, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::Naming;
use crate::pve::guest::config::VmConfig;
use crate::pve::guest::settings::CtSettings;

pub(super) static SPEC: Spec =
    Spec::pve::<CtConfig>("ct_config").refuses(super::REFUSED).returns(super::RETURNS).example(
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
    guest: Naming,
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
    type Seen = <VmConfig as Module>::Seen;

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        self.task().observe(look).await
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        self.task().plan(seen)
    }
}
