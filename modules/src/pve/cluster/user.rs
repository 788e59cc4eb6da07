//! `pve_user`

use pvbook_cluster::objects::{ObjectChange, USERS, field};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Json, Map, Module, Observer, Plan, Report, Result,
    Spec, Step, UNKNOWN,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::group::GROUP;
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static USER: Kind = Kind {
    noun: "user",
    list: USERS,
    sees: Some(("/access/groups", &["User.Modify", "Sys.Audit"])),
    defaults: &[("enable", "1"), ("expire", "0")],
    added: added_to_user,
    sets: &["groups"],
    unsets_by_empty: true,
    ..PLAIN
};

/// The type of PVE's two built-in realms is their name. That of another is not known without reading the realms.
fn added_to_user(user: &Json) -> Json {
    let id = field(user, USERS.key);
    let realm_type = match id.rsplit_once('@') {
        Some((_, realm @ ("pam" | "pve"))) => realm,
        _ => UNKNOWN,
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

pub(super) static SPEC: Spec = Spec::pve::<User>("pve_user")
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
