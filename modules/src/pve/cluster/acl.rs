//! `pve_acl`

use pvbook_converge::{
    Change, Diff, Error, Json, Module, Observer, Plan, Pve, Report, Result, Spec, Step,
};
use pvbook_pve::{Request, flag};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{field, rows};
use super::users::{GROUP, ROLE, USER, check_user};
use crate::arguments::Presence;

pub(super) const ACL: &str = "/access/acl";

pub(super) static SPEC: Spec = Spec::pve::<Acl>("pve_acl")
    .returns(&[("path", "The path, as PVE stores it.")])
    .example("\n- pve_acl: { path: /pool/web, roles: [PVEVMUser], groups: [ops] }\n");

/// Grants roles on a path to users, groups and tokens, or takes them away.
///
/// Grants that the task does not name are left alone.
#[derive(Deserialize, JsonSchema)]
struct Acl {
    /// Such as `/`, `/vms/101`, `/pool/web` or `/storage/ceph`.
    path: String,
    /// The roles.
    #[schemars(extend("x-aliases" = ["role"]))]
    roles: Vec<String>,
    /// Each as `NAME@REALM`.
    #[serde(default)]
    users: Vec<String>,
    /// Groups, by name.
    #[serde(default)]
    groups: Vec<String>,
    /// Each as `NAME@REALM!TOKEN`.
    #[serde(default)]
    tokens: Vec<String>,
    /// The grant also holds below the path. A new one does by default.
    propagate: Option<bool>,
    /// Whether the grants should exist.
    #[serde(default)]
    state: Presence,
}

/// One role for one subject that is not as the task wants it.
struct Grant {
    row: Json,
    /// Whether it propagates, if it exists.
    before: Option<bool>,
}

/// The key under which a forecast has that the grants on `path` went with their guest.
pub(crate) fn cleared_fact(path: &str) -> String {
    format!("no grants on {path}")
}

fn same_grant(a: &Json, b: &Json) -> bool {
    ["path", "type", "ugid", "roleid"]
        .iter()
        .all(|key| field(a, key) == field(b, key))
}

/// Splits the grants into those whose `key` names `gone`, or a token of that user, and the rest.
pub(super) async fn grants_naming(
    pve: &Pve<'_>,
    key: &str,
    gone: &str,
) -> Result<(Vec<Json>, Vec<Json>)> {
    let mut listed = rows("grants", &*pve.shared_now(ACL, &[]).await?)?.to_vec();
    listed.retain(|grant| {
        pve.fact(&cleared_fact(&field(grant, "path")))
            .is_none_or(|cleared| cleared != true)
    });
    listed.sort_by_key(describe);
    let goes = |grant: &Json| {
        field(grant, key)
            .strip_prefix(gone)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('!'))
    };
    Ok(listed.into_iter().partition(goes))
}

pub(super) fn describe(grant: &Json) -> String {
    format!(
        "{} on {} for {}",
        field(grant, "roleid"),
        field(grant, "path"),
        field(grant, "ugid")
    )
}

impl Acl {
    fn path(&self) -> String {
        format!(
            "/{}",
            self.path
                .trim()
                .split('/')
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join("/")
        )
    }

    /// Any of these lets a login edit, and so see, the grants on the path.
    fn privileges(&self) -> Vec<&'static str> {
        let stand_ins = [
            ("/vms/", "VM.Allocate"),
            ("/storage/", "Datastore.Allocate"),
            ("/pool/", "Pool.Allocate"),
        ];
        let stand_in = stand_ins
            .into_iter()
            .filter(|(below, _)| self.path().starts_with(below));
        ["Permissions.Modify"]
            .into_iter()
            .chain(stand_in.map(|(_, privilege)| privilege))
            .collect()
    }

    fn wrong(&self, listed: &[Json]) -> Vec<Grant> {
        let mut grants: Vec<Grant> = Vec::new();
        for (kind, names) in [
            ("user", &self.users),
            ("group", &self.groups),
            ("token", &self.tokens),
        ] {
            for (name, role) in names
                .iter()
                .flat_map(|name| self.roles.iter().map(move |role| (name, role)))
            {
                let row = json!({
                    "path": self.path(), "type": kind, "ugid": name.trim(), "roleid": role.trim(),
                    "propagate": u8::from(self.propagate != Some(false)),
                });
                let before = listed.iter().find(|other| same_grant(other, &row));
                let before = before.map(|grant| grant.get("propagate").is_none_or(flag));
                let right = match self.state {
                    Presence::Present => {
                        before.is_some() && (self.propagate.is_none() || self.propagate == before)
                    }
                    Presence::Absent => before.is_none(),
                };
                if !right && !grants.iter().any(|grant| grant.row == row) {
                    grants.push(Grant { row, before });
                }
            }
        }
        grants
    }
}

impl Module for Acl {
    type Observed = Vec<Json>;

    fn check(&self) -> Result<()> {
        if !self.path.starts_with('/') {
            return Err(Error::invalid(format!(
                "the path {:?} does not start with `/`",
                self.path
            )));
        }
        if self.roles.is_empty()
            || [&self.users, &self.groups, &self.tokens]
                .iter()
                .all(|names| names.is_empty())
        {
            return Err(Error::invalid(
                "pve_acl needs a role, and one of `users`, `groups` and `tokens`",
            ));
        }
        if self.users.iter().any(|user| user.trim() == "root@pam") {
            return Err(Error::invalid(
                "root@pam may do everything, and PVE keeps no grants for it",
            ));
        }
        if self
            .tokens
            .iter()
            .any(|token| !token.contains('!') || token.contains('='))
        {
            return Err(Error::invalid(
                "each of `tokens` is NAME@REALM!TOKEN, without its secret",
            ));
        }
        self.users
            .iter()
            .try_for_each(|user| check_user(user.trim()).map(drop))
    }

    async fn observe(&self, observer: &Observer) -> Result<Vec<Json>> {
        let (pve, path) = (observer.pve()?, self.path());
        let mut sees = pve.may("/access", "Sys.Audit").await?;
        for privilege in self.privileges() {
            sees |= pve.may(&path, privilege).await?;
        }
        if !sees {
            return Err(Error::setup(format!(
                "this login may neither see nor change the grants on {path}"
            ))
            .help(format!(
                "that takes {} there",
                self.privileges().join(" or ")
            )));
        }
        let mut listed = rows("grants", &*pve.shared_now(ACL, &[]).await?)?.to_vec();
        if pve
            .fact(&cleared_fact(&path))
            .is_some_and(|cleared| cleared == true)
        {
            listed.retain(|row| field(row, "path") != path);
        }
        for Grant { row, .. } in self
            .wrong(&listed)
            .iter()
            .filter(|grant| grant.before.is_none())
        {
            ROLE.must_exist(&pve, &field(row, "roleid")).await?;
            let kind = if field(row, "type") == "group" {
                &GROUP
            } else {
                &USER
            };
            kind.must_exist(
                &pve,
                field(row, "ugid").split('!').next().unwrap_or_default(),
            )
            .await?;
        }
        Ok(listed)
    }

    fn plan(&self, mut listed: Vec<Json>) -> Result<Plan> {
        let (path, wrong) = (self.path(), self.wrong(&listed));
        let report = Report::new().with("path", path.as_str());
        if wrong.is_empty() {
            return Ok(report.into());
        }
        let present = self.state == Presence::Present;
        listed.retain(|row| !wrong.iter().any(|grant| same_grant(&grant.row, row)));
        listed.extend(
            wrong
                .iter()
                .filter(|_| present)
                .map(|grant| grant.row.clone()),
        );
        let reach = |propagates: bool| {
            if propagates {
                "here and below"
            } else {
                "here only"
            }
            .to_owned()
        };
        // One request for each, as one for all would also rewrite `propagate` of those that are right.
        let change = wrong
            .iter()
            .fold(Change::new(report), |change, Grant { row, before }| {
                let (role, name) = (field(row, "roleid"), field(row, "ugid"));
                let request = Request::put(ACL).param("path", &path).param("roles", &role);
                let request = request.param(format!("{}s", field(row, "type")), &name);
                let step = match present {
                    true => Step::api_without_effect(
                        format!("grant {role} on {path} to {name}"),
                        request.param("propagate", field(row, "propagate")),
                    ),
                    false => Step::api_without_effect(
                        format!("take {role} on {path} from {name}"),
                        request.param("delete", 1),
                    ),
                };
                let after = present.then(|| reach(self.propagate != Some(false)));
                change
                    .step(
                        step.exclusive(ACL)
                            .wait_before_resending()
                            .requires_any(&path, &self.privileges())
                            .predicts_fact(ACL, listed.clone())
                            .predicts_fact(cleared_fact(&path), false),
                    )
                    .diff(Diff::value(describe(row), before.map(reach), after))
            });
        Ok(change.into())
    }
}
