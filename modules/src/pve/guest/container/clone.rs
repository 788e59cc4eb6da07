//! `ct_clone`

use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::clone::VmClone;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::settings::CtSettings;

pub(super) static SPEC: Spec = Spec::pve::<CtClone>("ct_clone")
    .refuses(super::REFUSED)
    .returns(super::RETURNS)
    .example(
        r#"
- ct_clone:
    template: debian-base
    vmid: 302
    name: cache2
    node: pve2
    memory: 1024
    net0: { ip: dhcp }
"#,
    );

/// Makes a container exist as a clone of another, with any of `ct_config`'s settings.
///
/// `template`, `node`, `storage`, `full`, `pool` and `snapshot` say how it is made. One that exists is never rebuilt or
/// moved, and each of these that it does not match is a warning on every run. The settings are applied on every run.
/// PVE locks the source, so its clones are made one after another. Without a `vmid` it gets the lowest free one, and
/// is found again by its name and pvbook's marker. It is not started.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtClone {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The name of a container that is a template, or the id of any container. For an archive, use `ct_create`.
    pub template: String,
    /// The storage for the clone's volumes, which makes it a full clone. By default they stay on the source's.
    pub storage: Option<String>,
    /// Copy the volumes instead of linking them. By default a clone is linked wherever PVE can link it.
    pub full: Option<bool>,
    /// A pool for the container to join.
    pub pool: Option<String>,
    /// A snapshot of the source to clone. A running source needs one.
    pub snapshot: Option<String>,
    /// The most KiB/s to copy at.
    pub bwlimit: Option<u64>,
    /// A name that the container may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    /// Let the container have become a template since it was made.
    #[serde(default)]
    pub allow_template: bool,
    #[serde(flatten)]
    pub settings: CtSettings,
}

impl CtClone {
    fn task(&self) -> VmClone {
        VmClone {
            guest: self.guest.clone(),
            template: self.template.clone(),
            storage: self.storage.clone(),
            full: self.full,
            pool: self.pool.clone(),
            snapshot: self.snapshot.clone(),
            format: None,
            is_marked_until_finished: false,
            bwlimit: self.bwlimit,
            rename_from: self.rename_from.clone(),
            allow_template: self.allow_template,
            settings: self.settings.0.clone(),
        }
    }
}

impl Module for CtClone {
    type Observed = <VmClone as Module>::Observed;

    fn check(&self) -> Result<()> {
        self.task().check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task().observe(observer).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task().plan(observed)
    }
}
