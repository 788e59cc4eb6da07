//! `vm_create`: a VM from nothing, in one request that carries its settings and its marker.

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec,
};
use pvbook_pve::{Request, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;

use super::creation;
use crate::pve::guest::common::claim::Claim;
use crate::pve::guest::common::{CreationTarget, GuestSelector, Marker, Search, check_name, seek};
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

pub(crate) enum Observed {
    Absent(Box<Creation>),
    Unsettled(Box<Plan>),
    Present {
        context: Box<Context>,
        name: String,
        warnings: Vec<String>,
    },
}

/// A VM that is about to be created, its settings checked against its node.
pub(crate) struct Creation {
    guest: Guest,
    update: Update,
    pool: Option<String>,
    automatic: bool,
}

impl Creation {
    /// The node is the one that `search` names, or chooses. An empty `name` makes a VM that has none.
    pub async fn observe(
        search: &Search<'_>,
        (vmid, name): (Vmid, &str),
        settings: &Settings,
        pool: Option<&str>,
    ) -> Result<Self> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        pve.usable(vmid)?;
        let mut problems = Vec::from_iter(check_name(name).err().filter(|_| !name.is_empty()));
        if let Some(pool) = pool {
            problems.extend(pve.pool(pool).await.err());
        }
        let mut guest = Guest::new(
            GuestKind::Vm,
            vmid,
            creation::node(search, name, settings).await?,
        );
        guest
            .config
            .extend((!name.is_empty()).then(|| ("name".to_owned(), name.to_owned())));
        let context = Context::observe(observer, pve, guest.clone(), settings, false).await;
        Error::all(problems.into_iter().chain(context.as_ref().err().cloned()))?;
        let mut update = Update::new(context?, settings);
        (update.name, update.description.marker) =
            (Some(name.to_owned()), Some(Marker::made(vmid)));
        Ok(Self {
            guest,
            update,
            pool: pool.map(str::to_owned),
            automatic: selector.vmid.is_none(),
        })
    }

    /// Adds a field to the new VM's marker.
    pub fn marked(mut self, key: &str, value: String) -> Self {
        self.update.description.set(key, Some(value));
        self
    }

    /// The VM as it will be.
    pub fn foresee(&self) -> Result<Guest> {
        self.update.foresee()
    }

    pub fn claiming(mut self, claim: Option<Claim>) -> Self {
        self.update
            .description
            .set(Marker::CLAIM, claim.map(|claim| claim.word()));
        self
    }

    pub fn plan(self) -> Result<Plan> {
        let Self {
            guest,
            update,
            pool,
            automatic,
        } = self;
        let Guest { vmid, node, .. } = &guest;
        let request = Request::post(format!("/nodes/{node}/qemu")).param("vmid", vmid);
        let request = pool
            .iter()
            .fold(request, |request, pool| request.param("pool", pool));
        let (step, diffs) = update.creation(format!("create {guest} on {node}"), request)?;
        let step = creation::claim(step, &guest, automatic, pool.as_deref());
        let made = Diff::value("vm", None, Some(format!("{guest} on {node}")));
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(made)
            .diffs(diffs)
            .into())
    }
}

impl Module for VmCreate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.guest.name.as_deref().map_or(Ok(()), check_name)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Vm).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        let (name, sought) = seek(&search, None).await?;
        Ok(match sought {
            CreationTarget::Absent(vmid) => {
                observer.pin(creation::MADE_HERE, || Ok(true.into()))?;
                let pool = self.pool.as_deref();
                let settings =
                    creation::first_settings(&search, vmid, pool, self.settings.clone()).await?;
                let creation = Creation::observe(&search, (vmid, &name), &settings, pool).await?;
                let claim = Claim::first(&search, &creation.foresee()?, pool).await?;
                Observed::Absent(Box::new(creation.claiming(claim)))
            }
            CreationTarget::Unsettled(plan) => Observed::Unsettled(plan),
            CreationTarget::Present(guest) => {
                let (node, pool) = (self.guest.node.as_deref(), self.pool.as_deref());
                let warnings = creation::differences(&search, &guest, node, pool).await?;
                let renames = guest.name() != name;
                let context =
                    Context::observe(observer, &search.pve, *guest, &self.settings, renames)
                        .await?;
                Observed::Present {
                    context: Box::new(context),
                    name,
                    warnings,
                }
            }
        })
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Absent(creation) => creation.plan(),
            Observed::Unsettled(plan) => Ok(*plan),
            Observed::Present {
                context,
                name,
                warnings,
            } => {
                let mut update = Update::new(*context, &self.settings);
                update.name = Some(name);
                update.plan(|report| report.warn_all(warnings))
            }
        }
    }
}
