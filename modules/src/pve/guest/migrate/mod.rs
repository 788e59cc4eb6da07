//! `vm_migrate` and `ct_migrate`; `node_drain` makes the same journeys for a whole node.

mod devices;
pub(super) mod drain;
mod ha_rules;
mod migration;
pub(crate) mod outcome;
mod route;

use pvbook_converge::{
    Change, Error, Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::migration::{Migration, MigrationOptions, arrival};
use self::outcome::Arrival;
use crate::arguments::refuse_if;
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
    common: Migrate,
    /// `false` refuses a running VM instead of moving it live.
    online: Option<bool>,
}

/// Brings a container to another node with its local volumes, and waits until it is there, also under HA.
///
/// A container cannot move live, so a running one needs `restart`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtMigrate {
    #[serde(flatten)]
    common: Migrate,
    /// Shut a running container down, and start it again on the target.
    #[serde(default)]
    restart: bool,
    /// With `restart`: seconds for it to shut down; 180 by default. One that takes longer is not moved.
    timeout: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Migrate {
    #[serde(flatten)]
    guest: GuestSelector,
    /// The node that it is to be on.
    target: Option<String>,
    /// In place of `target`: a node that it is not to be on. Another is chosen by free memory.
    away_from: Option<String>,
    /// The storage on the target for its local disks; by default each goes to the one of the same name.
    target_storage: Option<String>,
    /// The most KiB/s.
    bwlimit: Option<u64>,
    /// Let the guest be a template.
    #[serde(default)]
    allow_template: bool,
}

pub(crate) struct Observed {
    guest: Guest,
    source: String,
    migration: Option<Migration>,
    arrival: Arrival,
}

impl Migrate {
    fn check(&self) -> Result<()> {
        refuse_if([(
            self.target.is_some() == self.away_from.is_some(),
            "give either `target` or `away_from`",
        )])
    }

    async fn observe(
        &self,
        observer: &Observer,
        kind: GuestKind,
        manner: MigrationOptions<'_>,
    ) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = self.allow_template;
        let pve = &search.pve;
        let named = pve
            .node(
                self.target
                    .as_deref()
                    .or(self.away_from.as_deref())
                    .unwrap_or_default(),
            )
            .await?;
        let guest = search.existing().await?;
        let source = observer
            .pin("source", || Ok(guest.node.as_str().into()))?
            .as_str()
            .unwrap_or_default()
            .to_owned();
        if (guest.node == named.name) == self.target.is_some() {
            let arrival = arrival(observer, pve, &guest).await?;
            return Ok(Observed {
                guest,
                source,
                migration: None,
                arrival,
            });
        }
        let manner = MigrationOptions {
            storage: self.target_storage.as_deref(),
            bwlimit: self.bwlimit,
            ..manner
        };
        let choices = if self.target.is_some() {
            vec![named]
        } else {
            pve.nodes().await?
        };
        let migration = Migration::observe(observer, pve, guest.clone(), &choices, manner).await?;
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
            let report = report.warn_all(self.arrival.warnings);
            return Ok(if self.arrival.moved {
                report.changed(true)
            } else {
                report
            }
            .into());
        };
        let (diff, report) = (
            migration.diff("node"),
            report.warn_all(migration.warnings.clone()),
        );
        Ok(Change::new(report).step(migration.step()).diff(diff).into())
    }
}

impl Module for VmMigrate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let refusal =
            (self.online == Some(false)).then_some("stop it first, or leave `online: false` out");
        self.common
            .observe(
                observer,
                GuestKind::Vm,
                MigrationOptions {
                    if_running: refusal,
                    ..MigrationOptions::default()
                },
            )
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}

impl Module for CtMigrate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.timeout.is_some() && !self.restart {
            return Err(Error::invalid("`timeout` goes with `restart: true`"));
        }
        self.common.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let refusal = (!self.restart)
            .then_some("a container cannot move live: set `restart: true`, or stop it first");
        let manner = MigrationOptions {
            if_running: refusal,
            timeout: self.timeout,
            ..MigrationOptions::default()
        };
        self.common
            .observe(observer, GuestKind::Container, manner)
            .await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}
