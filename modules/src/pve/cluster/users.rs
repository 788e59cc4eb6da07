//! `pve_user`, `pve_group` and `pve_role`

use pvbook_cluster::objects::{GROUPS, ObjectChange, ROLES, USERS, field, items};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Json, Map, Module, Observer, Plan, Pve, Report,
    Result, Spec, Step, closest,
};
use pvbook_pve::{Request, flag};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

const ACCESS: Kind = Kind {
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static USER: Kind = Kind {
    noun: "user",
    list: USERS,
    sees: Some(("/access/groups", &["User.Modify", "Sys.Audit"])),
    defaults: &[("enable", "1"), ("expire", "0")],
    added: added_to_user,
    sets: &["groups"],
    ..ACCESS
};
pub(super) static GROUP: Kind = Kind {
    noun: "group",
    list: GROUPS,
    added: |_| json!({ "users": "" }),
    sees: Some((
        "/access/groups/{id}",
        &["Group.Allocate", "User.Modify", "Sys.Audit"],
    )),
    writes: Some(("/access/groups", &["Group.Allocate"])),
    ..ACCESS
};
pub(super) static ROLE: Kind = Kind {
    noun: "role",
    list: ROLES,
    added: |_| json!({ "privs": "", "special": 0 }),
    sets: &["privs"],
    writes: Some(("/access", &["Sys.Modify"])),
    ..ACCESS
};

/// The type of PVE's two built-in realms is their name. That of another is not known without reading the realms.
fn added_to_user(user: &Json) -> Json {
    let id = field(user, USERS.key);
    let realm_type = match id.rsplit_once('@') {
        Some((_, realm @ ("pam" | "pve"))) => realm,
        _ => pvbook_converge::UNKNOWN,
    };
    json!({ "enable": 1, "expire": 0, "groups": "", "realm-type": realm_type })
}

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
    if good {
        return Ok(());
    }
    let error = Error::invalid(format!("{name:?} is not a valid name for a {what}"));
    Err(error.help("PVE takes letters, digits and `._-`").at("name"))
}

pub(super) static USER_SPEC: Spec = Spec::pve::<User>("pve_user")
    .returns(RETURNS)
    .may_change(|args| USER.may_change(args))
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
            return Err(
                Error::invalid("`update_password` needs `initial_password`").at("update_password")
            );
        }
        check_user(&self.name).at("name").map(drop)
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
            .help("run this task with another login")
            .at("name"));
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
            .help("log in with `pve_user: root@pam` and `pve_password`").at("update_password"));
        }
        let groups = self.groups.as_deref().unwrap_or_default();
        if observed.sets("groups").is_some() {
            for group in groups {
                GROUP.must_exist(&pve, group.trim()).await.at("groups")?;
            }
        }
        if observed.creates() {
            // The privilege may also be held on one of the user's groups.
            let path = match groups.first() {
                Some(group) => format!("/access/groups/{}", group.trim()),
                None => "/access/groups".to_owned(),
            };
            observed.object.requires.push((path, "User.Modify"));
        }
        if observed.creates() || observed.removes() {
            observed.object.requires.push((
                format!("/access/realm/{}", check_user(&self.name)?),
                "Realm.AllocateUser",
            ));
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
        // No field that PVE shows changes with the password.
        let effect = Effect::object(observed.object.id.clone(), ObjectChange::Update(Map::new()));
        let step = Step::api(self.password_label(), request, effect).wait_before_resending();
        let report = Report::new().with("object", observed.after());
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("pve_group")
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
