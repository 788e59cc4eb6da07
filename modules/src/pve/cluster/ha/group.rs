//! `ha_group`

use pvbook_cluster::objects::HA_GROUPS;
use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{HA, check_nodes, ranked};
use crate::arguments::Presence;
use crate::pve::cluster::fields::check_id;
use crate::pve::cluster::object::{Kind, Observed, RETURNS};

pub static GROUP: Kind = Kind {
    noun: "HA group",
    list: HA_GROUPS,
    added: |_| json!({ "type": "group" }),
    required: &["nodes"],
    sets: &["nodes"],
    ..HA
};

pub(super) fn explain_groups(error: Error) -> Error {
    if !error.pve_said("migrated to rules") {
        return error;
    }
    Error::setup("this cluster has no HA groups: from PVE 9, rules take their place")
        .help("use `ha_rule` with `nodes` and the guests as `resources`")
}

pub static GROUP_SPEC: Spec = Spec::pve::<Group>("ha_group")
    .returns(RETURNS)
    .may_change(|args| GROUP.may_change(args))
    .example("\n- ha_group: { name: front, nodes: [\"pve1:2\", pve2], restricted: true }\n");

/// Creates, changes or removes an HA group, through PVE 8.
///
/// From PVE 9, use `ha_rule`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Group {
    /// The group's name.
    pub name: String,
    /// Each as `NODE` or `NODE:PRIORITY`. The highest priority is preferred.
    pub nodes: Option<Vec<String>>,
    /// Its guests may run on no other node.
    pub restricted: Option<bool>,
    /// Do not move guests back when a node of higher priority returns.
    pub nofailback: Option<bool>,
    /// A note.
    pub comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    pub state: Presence,
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("an HA group", &self.name, "_-", 128).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "restricted": self.restricted,
            "nofailback": self.nofailback, "comment": self.comment,
        });
        let observed = GROUP
            .object(&self.name, self.state, fields)
            .observe(observer)
            .await
            .map_err(explain_groups)?;
        check_nodes(&observer.pve()?, &observed).await?;
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
