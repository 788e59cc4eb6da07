//! `vm_create`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::creation::{self, Creation, Observed};
use crate::pve::guest::common::{CreationTarget, GuestSelector, seek};
use crate::pve::guest::settings::{Context, Settings, Update};

pub(super) static SPEC: Spec = Spec::pve::<VmCreate>("vm_create")
    .returns(crate::pve::guest::RETURNS)
    .example(
        r#"
- vm_create:
    vmid: 120
    name: router
    node: pve1
    cores: 2
    memory: 2048
    ostype: l26
    scsihw: virtio-scsi-single
    scsi0: { storage: local-lvm, size: 20G }
    ide2: local:iso/installer.iso
    net0: { bridge: vmbr0 }
"#,
    );

/// Makes a VM exist without a template, with any of `vm_config`'s settings.
///
/// `node` and `pool` say how the VM is made: one that exists is never rebuilt or moved, and a difference gets a
/// warning. The settings are applied on every run. Without a `vmid` it gets the lowest free one, and is found again by
/// its name and pvbook's marker. It is not started.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmCreate {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// A pool for the VM to join.
    pub pool: Option<String>,
    /// A name that the VM may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    /// Let the VM have become a template since it was made.
    #[serde(default)]
    pub allow_template: bool,
    #[serde(flatten)]
    pub settings: Settings,
}

impl Module for VmCreate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.guest.check_name()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Vm).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        let pool = self.pool.as_deref();
        let (name, target) = seek(&search, None).await?;
        Ok(match target {
            CreationTarget::Absent(vmid) => {
                creation::note_absent(observer)?;
                let settings =
                    creation::first_settings(&search, vmid, pool, self.settings.clone()).await?;
                let creation = Creation::observe(&search, (vmid, &name), &settings, pool).await?;
                Observed::Absent(Box::new(creation.with_first_claim(&search).await?))
            }
            CreationTarget::Unsettled(plan) => Observed::Unsettled(plan),
            CreationTarget::Present(guest) => {
                let warnings =
                    creation::differences(&search, &guest, self.guest.node.as_deref(), pool)
                        .await?;
                let renames = guest.name() != name;
                let context =
                    Context::observe(observer, &search.pve, *guest, &self.settings, renames)
                        .await?;
                let mut update = Update::new(context, &self.settings);
                update.name = Some(name);
                Observed::Present {
                    update: Box::new(update),
                    warnings,
                    undone: None,
                }
            }
        })
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        observed.plan()
    }
}
