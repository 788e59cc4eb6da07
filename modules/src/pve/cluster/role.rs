//! `pve_role`

use pvbook_cluster::objects::{ROLES, items};
use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Pve, Result, Spec, closest};
use pvbook_pve::flag;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::check_access_id;
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static ROLE: Kind = Kind {
    noun: "role",
    list: ROLES,
    added: |_| json!({ "privs": "", "special": 0 }),
    sets: &["privs"],
    writes: Some(("/access", &["Sys.Modify"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Role>("pve_role")
    .returns(RETURNS)
    .may_change(|args| ROLE.may_change(args))
    .example("\n- pve_role: { name: Operator, privileges: [VM.Audit, VM.PowerMgmt] }\n");

/// Creates, changes or removes a role: a named set of privileges.
#[derive(Deserialize, JsonSchema)]
struct Role {
    /// The role's name. Those that start with `PVE` are PVE's own.
    #[schemars(extend("x-aliases" = ["roleid"]))]
    name: String,
    /// All of its privileges.
    #[schemars(extend("x-aliases" = ["privs"]))]
    privileges: Option<Vec<String>>,
    /// Remove it even though it is granted. Those grants go with it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Role {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_access_id("role", &self.name)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let privileges = self.privileges.as_ref().map(|given| {
            given
                .iter()
                .flat_map(|names| names.split_whitespace())
                .collect::<Vec<_>>()
        });
        let observed = ROLE
            .object(&self.name, self.state, json!({ "privs": privileges }))
            .forced(self.force)
            .observe(observer)
            .await?;
        let is_built_in = observed
            .current
            .as_ref()
            .is_some_and(|role| flag(&role["special"]));
        if is_built_in && observed.writes() {
            let message = format!("role {} is built in and cannot be changed", self.name);
            return Err(Error::setup(message).at("name"));
        }
        if observed.sets("privs").is_some() {
            check_privileges(&pve, &privileges.unwrap_or_default())
                .await
                .at("privileges")?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}

/// The built-in role `Administrator` has every privilege that this release of PVE knows.
async fn check_privileges(pve: &Pve<'_>, names: &[&str]) -> Result<()> {
    let Some(administrator) = ROLE.find(pve, "Administrator").await? else {
        return Ok(());
    };
    let known = items(&administrator, "privs");
    let version = pve.version().await?;
    let mut errors = Vec::new();
    for name in names {
        if known.iter().any(|other| other == name) {
            continue;
        }
        let mut error =
            Error::setup(format!("PVE {version} has no privilege `{name}`")).about(*name);
        if let Some(guess) = closest(name, known.iter().map(String::as_str)) {
            error = error.help(format!("did you mean `{guess}`?"));
        }
        errors.push(error);
    }
    Error::all(errors)
}
