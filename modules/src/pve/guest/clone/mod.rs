//! `vm_clone`: a clone, the move to its node if PVE cannot put it there directly, and its settings.
//!
//! `ct_clone` is the same with a container's settings, whose kind then decides what is cloned.

mod forecast;
mod origin;
mod placement;
mod request;
mod route;
mod source;
mod spare;

use pvbook_converge::{Error, Guest, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::creation;
use super::drive::Format;
use super::settings::{Context, Settings, Stage, Update};
use crate::pve::guest::common::claim::{self, Claim};
use crate::pve::guest::common::{
    AUTO, CreationTarget, Description, GuestSelector, Marker, Search, generation, seek,
};
pub(crate) use origin::{Recipe, join_pool, other_source};
use placement::Move;
use route::Route;
pub(crate) use spare::find_template;

pub(super) static SPEC: Spec = Spec::pve::<VmClone>("vm_clone")
    .returns(super::RETURNS)
    .example(
        r#"
- vm_clone:
    template: debian-12
    vmid: 101
    name: web1
    node: pve2
    storage: local-lvm
    cores: 2
    memory: 4096
    ipconfig0: { ip: dhcp }
"#,
    );

/// Makes a VM exist as a clone of a template, with any of `vm_config`'s settings.
///
/// `template`, `node`, `storage`, `full`, `pool`, `snapshot` and `format` say how the VM is made. One that exists is
/// never rebuilt or moved, and each of these that it does not match is a warning on every run. The settings are
/// applied on every run, and a VM that is in no pool joins `pool`. Without a `vmid` it gets the lowest free one, and is found again by its name and pvbook's
/// marker. It is not started.
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct VmClone {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The name of a template, or the id of any VM. Of several templates of one name, the one on `node` is used.
    pub template: String,
    /// The storage for the clone's disks, which makes it a full clone. By default they stay on the template's.
    pub storage: Option<String>,
    /// Copy the disks instead of linking them. By default a clone is linked wherever PVE can link it.
    pub full: Option<bool>,
    /// A pool for the VM to join.
    pub pool: Option<String>,
    /// A snapshot of the source to clone, instead of its present state.
    pub snapshot: Option<String>,
    /// The image format of a full clone on a file storage.
    pub format: Option<Format>,
    /// The most KiB/s to copy at.
    pub bwlimit: Option<u64>,
    /// A name that the VM may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    /// Let the VM have become a template since it was made.
    #[serde(default)]
    pub allow_template: bool,
    #[serde(flatten)]
    pub settings: Settings,
    /// The clone carries [`Marker::PLACE`] until its settings are written, also if it need not move. An adapter that
    /// applies settings only once can then tell an unfinished clone on the next run.
    #[serde(skip)]
    pub is_marked_until_finished: bool,
}

pub(crate) enum Observed {
    Absent(Box<Route>),
    Unsettled(Box<Plan>),
    Misplaced(Box<Move>),
    Present {
        context: Box<Context>,
        name: String,
        differences: Vec<String>,
        /// The write that clears a pending claim, if the settings need none that could do so.
        confirmation: Option<Box<Plan>>,
    },
}

impl VmClone {
    fn recipe(&self) -> Recipe<'_> {
        Recipe {
            template: &self.template,
            snapshot: self.snapshot.as_deref(),
            full: self.full,
            storage: self.storage.as_deref(),
            format: self.format.map(Format::word),
            node: self.guest.node.as_deref(),
            pool: self.pool.as_deref(),
        }
    }

    async fn observe_existing(
        &self,
        search: &Search<'_>,
        guest: Guest,
        name: String,
    ) -> Result<Observed> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        let description = Description::of(&guest)?;
        let marked_node = description.field(Marker::PLACE);
        if let Some(marked_node) = marked_node {
            // Until it has been placed, the playbook may still change its mind.
            let named_node = selector.node.as_deref().filter(|node| *node != AUTO);
            let node = named_node.unwrap_or(marked_node);
            if node != guest.node.as_str() {
                let migration = Move::observe(self, search, guest, node).await?;
                return Ok(Observed::Misplaced(Box::new(migration)));
            }
        }
        let mut differences = Vec::new();
        // An adapter compares its own arguments, as it passes on defaults that the task did not give.
        if !creation::is_made_by_this_task(observer) && !observer.is_delegated() {
            if let Some(plan) = join_pool(pve, &guest, self.pool.as_deref()).await? {
                return Ok(Observed::Unsettled(Box::new(plan)));
            }
            let recipe = self.recipe();
            differences = if generation::is_announced(observer) {
                recipe.differences_besides_source(pve, &guest).await?
            } else {
                recipe.differences(pve, &guest).await?
            };
        }
        differences.extend(placement::arrival(search, &guest).await?.warnings);
        let writes = marked_node.is_some() || guest.name() != name;
        let stage = match observer.done(request::label(guest.kind)) {
            Some(_) => Stage::JustMade,
            None => Stage::Existing,
        };
        let context =
            Context::observe_at(stage, observer, pve, guest, &self.settings, writes).await?;
        let mut confirmation = None;
        if !writes && context.holds(&self.settings) {
            confirmation = claim::confirm(&context.guest)?.map(Box::new);
        }
        Ok(Observed::Present {
            context: Box::new(context),
            name,
            differences,
            confirmation,
        })
    }
}

impl Module for VmClone {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.full == Some(false) && (self.storage.is_some() || self.format.is_some()) {
            return Err(Error::invalid(
                "a linked clone stays on its template's storage, so it takes no `storage` or `format`",
            )
            .help("remove them, or set `full: true`").at("full"));
        }
        self.guest.check_name()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, self.settings.kind()).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        let (name, target) = seek(&search, Some(&self.template)).await?;
        match target {
            CreationTarget::Absent(vmid) => {
                creation::note_absent(observer)?;
                let mut route = Route::observe(self, &search, vmid, &name).await?;
                generation::record_announced(observer, &mut route.clone)?;
                Ok(Observed::Absent(Box::new(route)))
            }
            CreationTarget::Unsettled(plan) => Ok(Observed::Unsettled(plan)),
            CreationTarget::Present(guest) => self.observe_existing(&search, *guest, name).await,
        }
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Absent(route) => route.plan(self),
            Observed::Unsettled(plan) => Ok(*plan),
            Observed::Misplaced(migration) => migration.plan(self),
            Observed::Present {
                context,
                name,
                differences,
                confirmation,
            } => {
                let clears_claim = confirmation.is_none() && Claim::is_pending(&context.guest)?;
                let mut update = Update::new(*context, &self.settings);
                update.name = Some(name);
                update.description.set(Marker::PLACE, None);
                if clears_claim {
                    update.description.set(Marker::CLAIM, None);
                }
                let plan = update.plan(|report| report.warn_all(differences))?;
                Ok(match (plan, confirmation.map(|plan| *plan)) {
                    // The digest shows that nothing else has changed, so the clone is not read again.
                    (Plan::Converged(report), Some(Plan::Change(change))) => {
                        change.finish(|_, _| Ok(report)).into()
                    }
                    (plan, _) => plan,
                })
            }
        }
    }
}
