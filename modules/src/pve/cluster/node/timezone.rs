//! `node_timezone`

use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{may_change, page};
use crate::pve::cluster::object::{Kind, Observed, PLAIN};
use crate::pve::cluster::values::{Rule, check_not_unset, check_values};

static CLOCK: Kind = Kind {
    noun: "clock",
    volatile: &["time", "localtime"],
    ..PLAIN
};

const ZONE: Rule = Rule::Pattern(
    "[A-Z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+)*",
    "a name such as `Europe/Vienna` or `UTC`",
);

pub(in crate::pve::cluster) static TIMEZONE_SPEC: Spec = Spec::pve::<Timezone>("node_timezone")
    .returns(&[("object", "The `timezone`.")])
    .may_change(|args| may_change(args, "time"))
    .example("\n- node_timezone: { node: pve1, timezone: Europe/Vienna }\n");

/// Sets a node's time zone, in which it also reads the schedules of jobs.
///
/// The API does not list the zones, so a plan cannot tell whether the node knows this one.
#[derive(Deserialize, JsonSchema)]
struct Timezone {
    /// The node.
    node: String,
    /// Such as `Europe/Vienna` or `UTC`.
    timezone: String,
}

impl Module for Timezone {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let fields = json!({ "timezone": self.timezone });
        check_not_unset(&fields, &["timezone"])?;
        check_values(&fields, &[("timezone", ZONE)])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let (pve, fields) = (observer.pve()?, json!({ "timezone": self.timezone }));
        let page = page(&pve, &CLOCK, &self.node, "time", fields).await?;
        let current = page.read_page(&pve).await?;
        page.compare_with(observer, Some(current)).await
    }

    fn plan(&self, clock: Observed) -> Result<Plan> {
        clock.plan()
    }
}
