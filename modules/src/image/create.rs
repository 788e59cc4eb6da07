//! `vm_create`: a VM from nothing, in one request that carries its settings and its marker.

use pvbook_converge::{Change, Diff, Error, Guest, GuestKind, Look, Module, Plan, Report, Result, Spec};
use pvbook_pve::{NodeName, Request, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::guest::{AUTO, Marker, Naming, Ready, Search, check_name, ready};
use crate::vm::settings::{Context, Settings, Update};

pub(super) static SPEC: Spec = Spec::pve::<VmCreate>("vm_create").returns(crate::vm::RETURNS).example(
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
/// `node` and `pool` say how the VM is made: one that exists is never rebuilt or moved. The settings are applied
/// on every run. Without a `vmid` it gets the lowest free one, and is found again by its name and pvbook's marker.
/// It is not started.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmCreate {
    #[serde(flatten)]
    pub guest: Naming,
    /// A pool for the VM to join.
    pub pool: Option<String>,
    /// A name that the VM may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    #[serde(flatten)]
    pub settings: Settings,
}

pub(crate) enum Seen {
    Absent(Box<Creation>),
    Present { context: Box<Context>, name: String },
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
        let Search { look, pve, selector, .. } = search;
        pve.usable(vmid)?;
        let mut problems = Vec::from_iter(check_name(name).err().filter(|_| !name.is_empty()));
        if let Some(pool) = pool {
            problems.extend(pve.pool(pool).await.err());
        }
        let mut guest = Guest::new(GuestKind::Vm, vmid, node(search, name, settings).await?);
        guest.config.extend((!name.is_empty()).then(|| ("name".to_owned(), name.to_owned())));
        let context = Context::observe(look, pve, guest.clone(), settings, false).await;
        Error::all(problems.into_iter().chain(context.as_ref().err().cloned()))?;
        let mut update = Update::new(context?, settings);
        (update.name, update.description.marker) = (Some(name.to_owned()), Some(Marker::made(vmid)));
        Ok(Self { guest, update, pool: pool.map(str::to_owned), automatic: selector.vmid.is_none() })
    }

    /// Adds a field to the new VM's marker.
    pub fn marked(mut self, key: &str, value: String) -> Self {
        self.update.description.set(key, Some(value));
        self
    }

    pub fn plan(self) -> Result<Plan> {
        let Self { guest, update, pool, automatic } = self;
        let Guest { vmid, node, .. } = &guest;
        let request = Request::post(format!("/nodes/{node}/qemu")).param("vmid", vmid);
        let request = pool.iter().fold(request, |request, pool| request.param("pool", pool));
        let (step, diffs) = update.creation(format!("create {guest} on {node}"), request)?;
        let step = if automatic {
            step.allocates(*vmid).exclusive(format!("the name {}", guest.name()))
        } else {
            step.on_guest(*vmid)
        };
        let step = step
            .heavy(node)
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("already exists on node")
            .predicts_running(*vmid, false);
        let joined = format!("pool of {}", guest.acl());
        let step = pool.into_iter().fold(step, |step, pool| step.predicts_fact(&joined, pool));
        let made = Diff::value("vm", None, Some(format!("{guest} on {node}")));
        Ok(Change::new(Report::about(guest.subject())).step(step).diff(made).diffs(diffs).into())
    }
}

pub(crate) async fn node(search: &Search<'_>, name: &str, settings: &Settings) -> Result<NodeName> {
    let pve = &search.pve;
    let node = match search.selector.node.as_deref() {
        Some(AUTO) => return crate::vm::place(pve, name, None, settings, None).await,
        Some(node) => pve.node(node).await?,
        None => <[_; 1]>::try_from(pve.nodes().await?).map(|[only]| only).map_err(|_| {
            Error::invalid(format!("`{name}` does not exist, and the task does not say where to create it"))
                .help("give `node` or `pve_node`: a node's name, or `auto`")
        })?,
    };
    if !node.online {
        return Err(Error::unreachable(format!("cannot make `{name}`: node {} is offline", node.name)));
    }
    Ok(node.name)
}

impl Module for VmCreate {
    type Seen = Ready<Seen>;

    fn check(&self) -> Result<()> {
        self.guest.name.as_deref().map_or(Ok(()), check_name)
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let mut search = self.guest.search(look, GuestKind::Vm).await?;
        search.former_name.clone_from(&self.rename_from);
        let name = search.selector.name.clone().ok_or_else(|| {
            Error::invalid(
                "vm_create needs a `name`, by which to tell its VM from a stranger's on the next run",
            )
        })?;
        let (found, vmid) = search.pve.find_or_allocate(&search.selector).await?;
        Ok(Ready::Now(match (ready!(search.judge(found).await?), vmid) {
            (None, None) => return Err(search.absent()),
            (None, Some(vmid)) => Seen::Absent(Box::new(
                Creation::observe(&search, (vmid, &name), &self.settings, self.pool.as_deref()).await?,
            )),
            (Some(guest), _) => {
                search.owned(&guest, "count it as this VM")?;
                let renames = guest.name() != name;
                let context = Context::observe(look, &search.pve, guest, &self.settings, renames).await?;
                Seen::Present { context: Box::new(context), name }
            }
        }))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| match seen {
            Seen::Absent(creation) => creation.plan(),
            Seen::Present { context, name } => {
                let mut update = Update::new(*context, &self.settings);
                update.name = Some(name);
                update.plan(|report| report)
            }
        })
    }
}
