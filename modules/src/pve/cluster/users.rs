//! `pve_user`, `pve_group` and `pve_role`

use pvbook_converge::{
    Change, Diff, Error, Module, Observer, Plan, Report, Result, Spec, Step, closest,
};
use pvbook_pve::{Request, flag, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::field;
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

const ACCESS: Kind = Kind {
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static USER: Kind = Kind {
    noun: "user",
    list: "/access/users",
    query: &[("full", "1")],
    key: "userid",
    sees: Some(("/access/groups", &["User.Modify", "Sys.Audit"])),
    defaults: &[("enable", "1"), ("expire", "0")],
    ..ACCESS
};
pub(super) static GROUP: Kind = Kind {
    noun: "group",
    list: "/access/groups",
    key: "groupid",
    sees: Some((
        "/access/groups/{id}",
        &["Group.Allocate", "User.Modify", "Sys.Audit"],
    )),
    writes: Some(("/access/groups", &["Group.Allocate"])),
    ..ACCESS
};
pub(super) static ROLE: Kind = Kind {
    noun: "role",
    list: "/access/roles",
    key: "roleid",
    writes: Some(("/access", &["Sys.Modify"])),
    ..ACCESS
};

/// Returns the realm.
pub(super) fn check_user(name: &str) -> Result<&str> {
    let plain =
        !name.contains(|c: char| c.is_whitespace() || ":/!,;".contains(c)) && name.len() <= 64;
    match name.rsplit_once('@') {
        Some((user, realm)) if plain && !user.is_empty() && !realm.is_empty() => Ok(realm),
        _ => Err(Error::invalid(format!("{name:?} is not a valid user"))
            .help("write NAME@REALM, such as ops@pve")),
    }
}

fn check_plain(what: &str, name: &str) -> Result<()> {
    let good = !matches!(name, "" | "." | "..")
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    good.then_some(()).ok_or_else(|| {
        Error::invalid(format!("{name:?} is not a valid name for a {what}"))
            .help("PVE takes letters, digits and `._-`")
    })
}

pub(super) fn tokens_path(user: &str) -> String {
    format!("/access/users/{}/token", segment(user))
}

pub(super) static USER_SPEC: Spec = Spec::pve::<User>("pve_user")
    .returns(RETURNS)
    .refuses(&[(
        "password",
        "use `initial_password`: PVE lets no token change a password, and never shows one",
    )])
    .example("\n- pve_user: { name: ada@pve, groups: [ops], email: ada@example.com }\n");

/// Creates, changes or removes a PVE user.
///
/// Removing one also removes its tokens and grants. The user that pvbook is logged in as is never removed or disabled.
#[derive(Deserialize, JsonSchema)]
struct User {
    /// `NAME@REALM`.
    #[schemars(extend("x-aliases" = ["userid"]))]
    name: String,
    /// The password that a new user gets. PVE never shows it again, so an existing user keeps theirs, with a warning.
    #[schemars(extend("writeOnly" = true))]
    initial_password: Option<String>,
    /// `on_create` does without that warning. `always` sets the password on every run, which takes root@pam's own login.
    update_password: Option<UpdatePassword>,
    /// All groups that the user is in.
    groups: Option<Vec<String>>,
    /// Whether the user may log in.
    enabled: Option<bool>,
    /// The Unix time at which the account ends; 0 for never.
    expire: Option<u64>,
    /// The email address.
    email: Option<String>,
    /// The first name.
    firstname: Option<String>,
    /// The last name.
    lastname: Option<String>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum UpdatePassword {
    Always,
    OnCreate,
}

impl User {
    fn password_label(&self) -> String {
        format!("set the password of user {}", self.name)
    }
}

impl Module for User {
    /// With whether the password is still to be set.
    type Observed = (Observed, bool);

    fn check(&self) -> Result<()> {
        if self.update_password.is_some() && self.initial_password.is_none() {
            return Err(Error::invalid("`update_password` needs `initial_password`"));
        }
        check_user(&self.name).map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        if pve.identity().split('!').next() == Some(self.name.as_str())
            && (self.state == Presence::Absent || self.enabled == Some(false))
        {
            return Err(Error::invalid(format!(
                "pvbook is logged in as {}, and would lock itself out",
                self.name
            ))
            .help("run this task with another login"));
        }
        let fields = json!({
            "password": self.initial_password, "groups": self.groups, "enable": self.enabled, "expire": self.expire,
            "email": self.email, "firstname": self.firstname, "lastname": self.lastname, "comment": self.comment,
        });
        let mut object = USER.object(&self.name, self.state, fields);
        // PVE's update of a user takes no password.
        object.update_secrets = self.update_password.map(|_| false);
        object.secrets_help = "`update_password: always` sets it, and `update_password: on_create` says that it is for creation only";
        let was_created = observer.done(&object.label("create")).is_some();
        let mut observed = object.observe(observer).await?;
        let exists = self.state == Presence::Present && !observed.creates() && !was_created;
        let sets_password = exists
            && self.update_password == Some(UpdatePassword::Always)
            && observer.done(&self.password_label()).is_none();
        if sets_password && !pve.is_root() {
            return Err(Error::setup(
                "`update_password: always` needs root@pam's own login, as PVE lets no token set a password",
            )
            .help("log in with `pve_user: root@pam` and `pve_password`"));
        }
        for group in self
            .groups
            .iter()
            .flatten()
            .filter(|_| observed.sets("groups").is_some())
        {
            GROUP.must_exist(&pve, group.trim()).await?;
        }
        // The right may also be held on one of the user's groups.
        let group = self
            .groups
            .iter()
            .flatten()
            .next()
            .map(|group| format!("/{}", group.trim()));
        if observed.creates() {
            observed.object.requires.push((
                format!("/access/groups{}", group.unwrap_or_default()),
                "User.Modify",
            ));
        }
        if observed.creates() || observed.removes() {
            observed.object.requires.push((
                format!("/access/realm/{}", check_user(&self.name)?),
                "Realm.AllocateUser",
            ));
            observed.predicts(tokens_path(&self.name), json!([]));
        }
        Ok((observed, sets_password))
    }

    fn plan(&self, (observed, sets_password): Self::Observed) -> Result<Plan> {
        let Some(password) = self
            .initial_password
            .as_ref()
            .filter(|_| sets_password && !observed.writes())
        else {
            return observed.plan();
        };
        let request = Request::put("/access/password")
            .param("userid", &self.name)
            .secret_param("password", password);
        let diff = Diff::value(
            format!("{}: password", observed.object.name),
            None,
            Some("(hidden)".into()),
        );
        let change = Change::new(Report::new().with("object", observed.after()));
        Ok(change
            .step(Step::api_without_effect(self.password_label(), request).wait_before_resending())
            .diff(diff)
            .into())
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("pve_group")
    .returns(RETURNS)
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
        check_plain("group", &self.name)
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

pub(super) static ROLE_SPEC: Spec = Spec::pve::<Role>("pve_role")
    .returns(RETURNS)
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
        check_plain("role", &self.name)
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
        if observed.writes()
            && observed
                .current
                .as_ref()
                .and_then(|role| role.get("special"))
                .is_some_and(flag)
        {
            return Err(Error::setup(format!(
                "role {} is built in and cannot be changed",
                self.name
            )));
        }
        if let (Some(_), Some(admin)) = (
            observed.sets("privs"),
            ROLE.find(&pve, "Administrator").await?,
        ) {
            let (all, version) = (field(&admin, "privs"), pve.version().await?);
            let unknown = privileges
                .into_iter()
                .flatten()
                .filter(|name| !all.split(',').any(|known| known == *name));
            Error::all(unknown.map(|name| {
                let guess =
                    closest(name, all.split(',')).map(|guess| format!("did you mean `{guess}`?"));
                guess.into_iter().fold(
                    Error::setup(format!("PVE {version} has no privilege `{name}`")),
                    Error::help,
                )
            }))?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
