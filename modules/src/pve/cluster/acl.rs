//! `pve_acl`

use pvbook_cluster::grants::{self, ACL, Grant, GrantEffect, Grantee};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Module, Observer, Plan, Pve, Report, Result, Spec,
    Step,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::group::GROUP;
use super::role::ROLE;
use super::user::{USER, check_user};
use crate::arguments::{Presence, refuse_arguments};

pub(super) static SPEC: Spec = Spec::pve::<Acl>("pve_acl")
    .returns(&[("path", "The path, as PVE stores it.")])
    .may_change(|args| {
        let path = args.text("path").map(|path| stored_path(&path));
        grants::scopes_of_write(path.as_deref())
    })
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

const VISIBLE: &str = "grants are visible";

/// A grant that is not as the task wants it.
struct WrongGrant {
    wanted: Grant,
    /// Whether it propagates, if it exists.
    before: Option<bool>,
}

/// PVE drops repeated and trailing slashes (pve-access-control, `normalize_path`).
fn stored_path(path: &str) -> String {
    let segments: Vec<&str> = path
        .trim()
        .split('/')
        .filter(|part| !part.is_empty())
        .collect();
    format!("/{}", segments.join("/"))
}

/// The task's argument and PVE's parameter for a kind of subject.
fn argument(kind: Grantee) -> &'static str {
    match kind {
        Grantee::User => "users",
        Grantee::Group => "groups",
        Grantee::Token => "tokens",
    }
}

fn reach(propagates: bool) -> String {
    let words = if propagates {
        "here and below"
    } else {
        "here only"
    };
    words.to_owned()
}

/// Any of these lets a login edit, and so see, the grants on the path (pve-access-control, `perm-modify` in
/// `RPCEnvironment.pm`).
fn privileges(path: &str) -> &'static [&'static str] {
    if path.starts_with("/vms/") {
        &["Permissions.Modify", "VM.Allocate"]
    } else if path.starts_with("/storage/") {
        &["Permissions.Modify", "Datastore.Allocate"]
    } else if path.starts_with("/pool/") {
        &["Permissions.Modify", "Pool.Allocate"]
    } else {
        &["Permissions.Modify"]
    }
}

async fn check_visible(pve: &Pve<'_>, path: &str) -> Result<()> {
    if pve.may("/access", "Sys.Audit").await? {
        return Ok(());
    }
    for privilege in privileges(path) {
        if pve.may(path, privilege).await? {
            return Ok(());
        }
    }
    let error = Error::setup(format!(
        "this login may neither see nor change the grants on {path}"
    ));
    Err(error.help(format!(
        "that takes {} there",
        privileges(path).join(" or ")
    )))
}

async fn check_references(pve: &Pve<'_>, grant: &Grant) -> Result<()> {
    ROLE.must_exist(pve, &grant.role).await.at("roles")?;
    let checked = match (grant.kind, grant.subject.split_once('!')) {
        (Grantee::Group, _) => GROUP.must_exist(pve, &grant.subject).await,
        (_, Some((user, name))) => super::token::must_exist(pve, user, name).await,
        (_, None) => USER.must_exist(pve, &grant.subject).await,
    };
    checked.at(argument(grant.kind))
}

impl Acl {
    /// Every grant that the task names, once.
    fn grants(&self) -> Vec<Grant> {
        let subjects = [
            (Grantee::User, &self.users),
            (Grantee::Group, &self.groups),
            (Grantee::Token, &self.tokens),
        ];
        let mut grants = Vec::new();
        for (kind, names) in subjects {
            for name in names {
                for role in &self.roles {
                    let grant = Grant {
                        path: stored_path(&self.path),
                        kind,
                        subject: name.trim().to_owned(),
                        role: role.trim().to_owned(),
                        propagates: self.propagate != Some(false),
                    };
                    if !grants.contains(&grant) {
                        grants.push(grant);
                    }
                }
            }
        }
        grants
    }

    fn step(&self, grant: &Grant) -> Step {
        let Grant {
            path,
            subject,
            role,
            ..
        } = grant;
        let request = Request::put(ACL)
            .param("path", path)
            .param("roles", role)
            .param(argument(grant.kind), subject);
        let step = match self.state {
            Presence::Present => Step::api(
                format!("grant {role} on {path} to {subject}"),
                request.param("propagate", u8::from(grant.propagates)),
                Effect::Grant(GrantEffect::Give(grant.clone())),
            ),
            Presence::Absent => Step::api(
                format!("take {role} on {path} from {subject}"),
                request.param("delete", 1),
                Effect::Grant(GrantEffect::Revoke(grant.clone())),
            ),
        };
        step.exclusive(ACL)
            .wait_before_resending()
            .requires_any(path, privileges(path))
    }
}

impl Module for Acl {
    type Observed = Vec<WrongGrant>;

    fn check(&self) -> Result<()> {
        if !self.path.starts_with('/') {
            let message = format!("the path {:?} does not start with `/`", self.path);
            return Err(Error::invalid(message).at("path"));
        }
        let is_no_token_id = |token: &String| !token.contains('!') || token.contains('=');
        refuse_arguments([
            (
                self.grants().is_empty(),
                "roles",
                "pve_acl needs a role, and one of `users`, `groups` and `tokens`",
            ),
            (
                self.users.iter().any(|user| user.trim() == "root@pam"),
                "users",
                "root@pam may do everything, and PVE keeps no grants for it",
            ),
        ])?;
        // This points at no argument, as the line that would be shown may hold a secret.
        if self.tokens.iter().any(is_no_token_id) {
            return Err(Error::invalid(
                "each of `tokens` is NAME@REALM!TOKEN, without its secret",
            ));
        }
        for (position, user) in self.users.iter().enumerate() {
            check_user(user.trim()).at(position).at("users")?;
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Vec<WrongGrant>> {
        let pve = observer.pve()?;
        let path = stored_path(&self.path);
        // Only the first round asks, since the task's own grants may change the answer.
        if observer.pinned(VISIBLE).is_none() {
            check_visible(&pve, &path).await.at("path")?;
            observer.pin(VISIBLE, || Ok(true.into()))?;
        }
        let listed = pve.grants_on(&path).await?;
        let mut wrong = Vec::new();
        for wanted in self.grants() {
            let existing = listed.iter().find(|other| other.is_same_entry(&wanted));
            let before = existing.map(|grant| grant.propagates);
            let is_right = match (self.state, before) {
                (Presence::Present, Some(_)) => {
                    self.propagate.is_none() || self.propagate == before
                }
                (Presence::Present, None) => {
                    check_references(&pve, &wanted).await?;
                    false
                }
                (Presence::Absent, _) => before.is_none(),
            };
            if !is_right {
                wrong.push(WrongGrant { wanted, before });
            }
        }
        Ok(wrong)
    }

    fn plan(&self, wrong: Vec<WrongGrant>) -> Result<Plan> {
        let report = Report::new().with("path", stored_path(&self.path));
        if wrong.is_empty() {
            return Ok(report.into());
        }
        let mut change = Change::new(report);
        // One request for each, as one for all would also rewrite `propagate` of those that are right.
        for WrongGrant { wanted, before } in wrong {
            let after = self.state.wanted().then(|| reach(wanted.propagates));
            let diff = Diff::value(wanted.to_string(), before.map(reach), after);
            change = change.step(self.step(&wanted)).diff(diff);
        }
        Ok(change.into())
    }
}
