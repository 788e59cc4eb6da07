//! `pve_pool`

use pvbook_cluster::objects::POOLS;
use pvbook_cluster::pools::{NESTING, request};
use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static POOL: Kind = Kind {
    noun: "pool",
    list: POOLS,
    sees: Some(("/pool/{id}", &["Pool.Audit"])),
    writes: Some(("/pool/{id}", &["Pool.Allocate"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Pool>("pve_pool")
    .returns(RETURNS)
    .may_change(|args| POOL.may_change(args))
    .example("\n- pve_pool: { name: web, comment: Web servers }\n");

/// Creates, changes or removes a resource pool.
///
/// A pool that still has members, or that a backup job selects, is not removed.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Pool {
    /// From PVE 8.1, `parent/child` nests it in an existing pool.
    #[schemars(extend("x-aliases" = ["poolid"]))]
    pub name: String,
    /// A note.
    pub comment: Option<String>,
    /// Remove it even though a backup job selects it.
    #[serde(default)]
    pub force: bool,
    /// Whether it should exist.
    #[serde(default)]
    pub state: Presence,
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let level = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    if name.split('/').all(level) && name.split('/').count() <= 3 {
        return Ok(());
    }
    Err(
        Error::invalid(format!("{name:?} is not a valid name for a pool"))
            .help("PVE takes letters, digits and `._-`, in at most three levels joined by `/`"),
    )
}

impl Module for Pool {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name(&self.name).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        let mut object = POOL
            .object(&self.name, self.state, json!({ "comment": self.comment }))
            .forced(self.force);
        object.update = request(version, Method::Put, &self.name);
        object.delete = request(version, Method::Delete, &self.name);
        let observed = object.observe(observer).await?;
        if observed.creates()
            && let Some((parent, _)) = self.name.rsplit_once('/')
        {
            if version < NESTING {
                let message = format!("pools nest from PVE {NESTING}, and this is {version}");
                return Err(Error::setup(message).at("name"));
            }
            POOL.must_exist(&pve, parent).await.at("name")?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
