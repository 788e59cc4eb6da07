//! What `vm_create` and `ct_create` share: a guest from nothing, in one request that carries its settings and its marker.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, GuestKind, Observer, Plan, Report, Result,
};
use pvbook_pve::{NodeName, Request, Vmid};

use crate::pve::guest::common::claim::Claim;
use crate::pve::guest::common::{
    AUTO, Description, Marker, Search, check_name, claim_id, placement_differences,
};
use crate::pve::guest::place;
use crate::pve::guest::settings::{Context, Settings, Stage, Update};

const FOUND_ABSENT: &str = "found its guest absent";

/// Has the task remember that it found no guest, so that the one it finds later is its own work.
pub(crate) fn note_absent(observer: &Observer) -> Result<()> {
    observer.pin(FOUND_ABSENT, || Ok(true.into()))?;
    Ok(())
}

pub(crate) fn is_made_by_this_task(observer: &Observer) -> bool {
    observer.pinned(FOUND_ABSENT).is_some()
}

/// How a guest differs from the task's `node` and `pool`. One that the task has just made is not looked up again.
pub(crate) async fn differences(
    search: &Search<'_>,
    guest: &Guest,
    node: Option<&str>,
    pool: Option<&str>,
) -> Result<Vec<String>> {
    if is_made_by_this_task(search.observer) {
        return Ok(Vec::new());
    }
    placement_differences(&search.pve, guest, node, pool).await
}

/// The node of the new guest. With `node: auto`, it is one that passes `check`.
pub(crate) async fn node(
    search: &Search<'_>,
    name: &str,
    settings: &Settings,
    check: impl AsyncFn(&NodeName) -> Result<()>,
) -> Result<NodeName> {
    let pve = &search.pve;
    match search.selector.node.as_deref() {
        Some(AUTO) => place::choose_node(pve, name, settings, None, None, check).await,
        Some(node) => place::named_node(pve, node, name).await,
        None => match pve.nodes().await?.as_slice() {
            [only] => place::named_node(pve, only.name.as_str(), name).await,
            _ => Err(Error::invalid(format!(
                "`{name}` does not exist, and the task does not say where to create it"
            ))
            .help("give `node` or `pve_node`: a node's name, or `auto`")),
        },
    }
}

/// The settings that go with the create itself. PVE checks the right to set tags before the guest has joined its
/// pool, so for a login with rights only there they are left to the next round.
pub(crate) async fn first_settings(
    search: &Search<'_>,
    vmid: Vmid,
    pool: Option<&str>,
    settings: Settings,
) -> Result<Settings> {
    let pooled = pool.is_some() && !search.observer.is_delegated();
    let later = pooled
        && !search
            .pve
            .may(&format!("/vms/{vmid}"), "VM.Config.Options")
            .await?;
    Ok(if later {
        settings.without(&["tags"])
    } else {
        settings
    })
}

/// A guest that is about to be created, its settings checked against its node.
pub(crate) struct Creation {
    guest: Guest,
    update: Update,
    pool: Option<String>,
    has_automatic_id: bool,
    /// The request, so far without the settings.
    pub(super) request: Request,
    /// The archive that a container is unpacked from.
    pub(super) archive: Option<String>,
    /// From 9.0 on, a privileged container takes a right of its own.
    pub(super) needs_sys_modify: bool,
}

impl Creation {
    /// A VM on the node that `search` names, or chooses. An empty `name` makes a VM that has none.
    pub async fn observe(
        search: &Search<'_>,
        (vmid, name): (Vmid, &str),
        settings: &Settings,
        pool: Option<&str>,
    ) -> Result<Self> {
        let node = node(search, name, settings, async |_| Ok(())).await?;
        let guest = Guest::new(GuestKind::Vm, vmid, node);
        Self::of(search, guest, name, settings, pool, Vec::new()).await
    }

    /// `problems` are those that the caller has found, which are reported along with any others.
    pub(super) async fn of(
        search: &Search<'_>,
        mut guest: Guest,
        name: &str,
        settings: &Settings,
        pool: Option<&str>,
        mut problems: Vec<Error>,
    ) -> Result<Self> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        pve.usable(guest.vmid)?;
        if !name.is_empty() {
            guest.set(guest.kind.name_key(), Some(name.to_owned()));
            if let Err(problem) = check_name(name) {
                problems.push(problem);
            }
        }
        if let Some(pool) = pool
            && let Err(problem) = pve.pool(pool).await.at("pool")
        {
            problems.push(problem);
        }
        let context = Context::observe_at(
            Stage::ToBeCreated,
            observer,
            pve,
            guest.clone(),
            settings,
            false,
        )
        .await;
        if let Err(problem) = &context {
            problems.push(problem.clone());
        }
        Error::all(problems)?;
        let mut update = Update::new(context?, settings);
        update.name = Some(name.to_owned());
        let membership = search.membership_of_new(&guest).await?;
        let marker = update.description.marker.insert(Marker::made(guest.vmid));
        Membership::record(membership.as_ref(), marker);
        Ok(Self {
            request: Request::post(guest.kind.list_path(&guest.node)).param("vmid", guest.vmid),
            guest,
            update,
            pool: pool.map(str::to_owned),
            has_automatic_id: selector.vmid.is_none(),
            archive: None,
            needs_sys_modify: false,
        })
    }

    /// Adds a field to the new guest's marker.
    pub fn marked(mut self, key: &str, value: String) -> Self {
        self.update.description.set(key, Some(value));
        self
    }

    pub(super) fn description_mut(&mut self) -> &mut Description {
        &mut self.update.description
    }

    /// The guest as it will be.
    pub fn foresee(&self) -> Result<Guest> {
        self.update.foresee()
    }

    pub fn claiming(mut self, claim: Option<Claim>) -> Self {
        self.update
            .description
            .set(Marker::CLAIM, claim.map(Claim::word));
        self
    }

    /// Has the guest claim its name, which is refused if pvbook has already given that to another.
    pub(super) async fn with_first_claim(self, search: &Search<'_>) -> Result<Self> {
        let claim = Claim::first(search, &self.foresee()?, self.pool.as_deref()).await?;
        Ok(self.claiming(claim))
    }

    pub fn plan(self) -> Result<Plan> {
        let guest = &self.guest;
        let mut request = self.request;
        if let Some(pool) = &self.pool {
            request = request.param("pool", pool);
        }
        let mut made = format!("{guest} on {}", guest.node);
        let (step, diffs) = self.update.creation(format!("create {made}"), request)?;
        let mut step = claim_id(step, guest, self.has_automatic_id)
            .heavy(&guest.node)
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("already exists on node");
        if let Some(pool) = &self.pool {
            step = step.effect(Effect::join_pool(guest.vmid, pool));
        }
        if self.needs_sys_modify {
            step = step.requires("/", "Sys.Modify");
        }
        if let Some(archive) = &self.archive {
            made += &format!(", from {archive}");
        }
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(Diff::value(
                guest.kind.noun().to_lowercase(),
                None,
                Some(made),
            ))
            .diffs(diffs)
            .into())
    }
}

/// What a task that creates its guest has found.
pub(crate) enum Observed {
    Absent(Box<Creation>),
    Present {
        /// The write to the config, if any is due.
        update: Box<Update>,
        /// For the arguments that count only when the guest is made.
        warnings: Vec<String>,
        /// What the task asks for and cannot yet do.
        undone: Option<String>,
    },
    /// Something else has to happen first.
    Unsettled(Box<Plan>),
}

impl Observed {
    pub fn plan(self) -> Result<Plan> {
        match self {
            Self::Absent(creation) => creation.plan(),
            Self::Present {
                update,
                warnings,
                undone,
            } => update.plan(|report| match undone {
                Some(undone) => report.warn_all(warnings).leave_undone(undone),
                None => report.warn_all(warnings),
            }),
            Self::Unsettled(plan) => Ok(*plan),
        }
    }
}
