//! `pve_group`

use pvbook_cluster::objects::GROUPS;
use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::check_access_id;
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static GROUP: Kind = Kind {
    noun: "group",
    list: GROUPS,
    added: |_| json!({ "users": "" }),
    sees: Some((
        "/access/groups/{id}",
        &["Group.Allocate", "User.Modify", "Sys.Audit"],
    )),
    writes: Some(("/access/groups", &["Group.Allocate"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Group>("pve_group")
    .returns(RETURNS)
    .may_change(|args| GROUP.may_change(args))
    .example("\n- pve_group: { name: ops, comment: Operators }\n");

/// Creates, changes or removes a group of PVE users.
///
/// Its members are set by `groups` of `pve_user`.
#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The group's name.
    #[schemars(extend("x-aliases" = ["groupid"]))]
    name: String,
    /// A note.
    comment: Option<String>,
    /// Remove it even though it has members.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_access_id("group", &self.name)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        GROUP
            .object(&self.name, self.state, json!({ "comment": self.comment }))
            .forced(self.force)
            .observe(observer)
            .await
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
