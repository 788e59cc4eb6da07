//! `vm_migrate` and `ct_migrate`; `node_drain` does the same for a whole node.

mod companions;
mod destination;
mod devices;
pub(super) mod drain;
mod ha_rules;
mod migration;
pub(crate) mod outcome;
mod replication;
mod route;

use pvbook_converge::{
    AtArgument, Change, Error, Guest, GuestKind, Json, Module, Observer, Plan, Report, Result, Spec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::migration::{Migration, MigrationOptions, arrival};
use self::outcome::Arrival;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::{NAME, NODE, VMID};

const RETURNS: &[(&str, &str)] = &[
    VMID,
    NAME,
    NODE,
    ("source", "The node that it was on when the task began."),
];

pub(super) static VM_SPEC: Spec = Spec::pve::<VmMigrate>("vm_migrate")
    .returns(RETURNS)
    .example("\n- vm_migrate: { target: pve2 }\n- vm_migrate: { away_from: pve1 }\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtMigrate>("ct_migrate")
    .returns(RETURNS)
    .example("\n- ct_migrate: { target: pve2, restart: true }\n");

/// Brings a VM to another node with its local disks, and waits until it is there, also under HA.
///
/// A running VM moves live. The storages and bridges that it needs there are checked first.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmMigrate {
    #[serde(flatten)]
    pub common: Migrate,
    /// `false` refuses a running VM instead of moving it live.
    pub online: Option<bool>,
}

/// Brings a container to another node with its local volumes, and waits until it is there, also under HA.
///
/// A container cannot move live, so a running one needs `restart`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtMigrate {
    #[serde(flatten)]
    pub common: Migrate,
    /// Shut a running container down, and start it again on the target.
    #[serde(default)]
    pub restart: bool,
    /// With `restart`: seconds for it to shut down; 180 by default. One that takes longer is not moved.
    pub timeout: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Migrate {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The node that it is to be on.
    pub target: Option<String>,
    /// In place of `target`: a node that it is not to be on. Another is chosen by free memory.
    pub away_from: Option<String>,
    /// The storage on the target for its local disks; by default each goes to the one of the same name.
    pub target_storage: Option<String>,
    /// The most KiB/s.
    pub bwlimit: Option<u64>,
    /// Let the guest be a template.
    #[serde(default)]
    pub allow_template: bool,
}

pub(crate) struct Observed {
    guest: Guest,
    source: Json,
    migration: Option<Migration>,
    arrival: Arrival,
}

impl Migrate {
    fn check(&self) -> Result<()> {
        refuse_arguments([(
            self.target.is_some() == self.away_from.is_some(),
            "away_from",
            "give either `target` or `away_from`",
        )])
    }

    async fn observe(
        &self,
        observer: &Observer,
        kind: GuestKind,
        options: MigrationOptions<'_>,
    ) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = self.allow_template;
        let pve = &search.pve;
        let named = match (&self.target, &self.away_from) {
            (Some(target), _) => pve.node(target).await.at("target")?,
            (None, other) => pve
                .node(other.as_deref().unwrap_or_default())
                .await
                .at("away_from")?,
        };
        let guest = search.existing().await?;
        let source = observer.pin("source", || Ok(guest.node.as_str().into()))?;
        let is_in_place = match self.target {
            Some(_) => guest.node == named.name,
            None => guest.node != named.name,
        };
        if is_in_place {
            let arrival = arrival(observer, pve, &guest).await?;
            companions::wait_for(observer, pve, &guest).await?;
            return Ok(Observed {
                guest,
                source,
                migration: None,
                arrival,
            });
        }
        let options = MigrationOptions {
            storage: self.target_storage.as_deref(),
            bwlimit: self.bwlimit,
            ..options
        };
        let choices = if self.target.is_some() {
            vec![named]
        } else {
            pve.nodes().await?
        };
        let migration = Migration::observe(observer, pve, guest.clone(), &choices, options).await?;
        companions::note(observer, &migration.companions)?;
        Ok(Observed {
            guest,
            source,
            migration: Some(migration),
            arrival: Arrival::default(),
        })
    }
}

impl Observed {
    fn plan(self) -> Result<Plan> {
        let report = Report::about(self.guest.subject()).with("source", self.source);
        let Some(migration) = self.migration else {
            let mut report = report.warn_all(self.arrival.warnings);
            if self.arrival.moved {
                report = report.changed(true);
            }
            return Ok(report.into());
        };
        let diff = migration.diff("node");
        let report = report.warn_all(migration.warnings.clone());
        Ok(Change::new(report).step(migration.step()).diff(diff).into())
    }
}

impl Module for VmMigrate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut options = MigrationOptions::default();
        if self.online == Some(false) {
            options.if_running = Some("stop it first, or leave `online: false` out");
        }
        self.common.observe(observer, GuestKind::Vm, options).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}

impl Module for CtMigrate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.timeout.is_some() && !self.restart {
            return Err(Error::invalid("`timeout` goes with `restart: true`").at("timeout"));
        }
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut options = MigrationOptions {
            timeout: self.timeout,
            ..MigrationOptions::default()
        };
        if !self.restart {
            options.if_running =
                Some("a container cannot move live: set `restart: true`, or stop it first");
        }
        self.common
            .observe(observer, GuestKind::Container, options)
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}
