//! `pve_token`

use pvbook_cluster::grants::{self, Grant};
use pvbook_cluster::objects::{ObjectChange, ObjectId, ObjectList, USERS, field, tokens_path};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, ErrorKind, Json, KnownArgs, Module, Observer, Plan,
    Pve, Report, Result, Scope, Spec, Step, UNKNOWN,
};
use pvbook_pve::{Request, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::check_id;
use super::object::{Kind, Observed, PLAIN};
use super::removal::loss;
use super::user::{USER, check_user};
use crate::arguments::Presence;

pub(super) static TOKEN: Kind = Kind {
    noun: "token",
    list: ObjectList::new("", "tokenid"),
    defaults: &[("privsep", "1"), ("expire", "0")],
    added: |_| json!({ "privsep": 1, "expire": 0 }),
    unsets_by_empty: true,
    ..PLAIN
};

/// From this release on, an update can give a token a new secret (pve-access-control, `update_token_info` in
/// `API2/User.pm`). Before it, a token can only be removed and made again, which takes its grants.
const REGENERATION_SINCE: Version = Version::new(9, 2);
const DISCARD_OLD: &str = "remove the old token";
const MAY_EXIST: &str =
    "the token may now exist with a secret that nobody has: run again with `regenerate: true`";

pub(super) static SPEC: Spec = Spec::pve::<Token>("pve_token")
    .returns(&[
        ("id", "`USER@REALM!NAME`."),
        (
            "secret",
            "The secret if this task made or regenerated the token, else null. It is masked in all output.",
        ),
        (
            "token",
            "`USER@REALM!NAME=SECRET`, as `pve_token` and `PVE_TOKEN` take it, or null.",
        ),
    ])
    .may_change(may_change)
    .example(
        "
- pve_token: { user: ci@pve, name: deploy, privsep: false }
  register: made
- copy: { content: \"{{ made.token }}\", dest: deploy.token, mode: \"0600\" }
  when: made.secret is not none
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = match args.text("user") {
        Some(user) => {
            let path = tokens_path(&user);
            super::may_change_object(
                ObjectList::new(&path, TOKEN.list.key),
                args.text("name"),
                args,
            )
        }
        None => vec![USERS.scope(), grants::scope(None)],
    };
    if args.given("regenerate").is_some() {
        scopes.push(grants::scope(None));
    }
    scopes
}

/// Checks a reference to a token, as far as the login can see. PVE lists a user's tokens with the user.
pub(super) async fn must_exist(pve: &Pve<'_>, user: &str, name: &str) -> Result<()> {
    let Some(owner) = USER.find(pve, user).await? else {
        return USER.must_exist(pve, user).await;
    };
    let mut tokens = owner["tokens"].as_array().into_iter().flatten();
    if tokens.any(|token| field(token, TOKEN.list.key) == name) {
        return Ok(());
    }
    let id = format!("{user}!{name}");
    let error = Error::setup(format!("there is no token `{id}`"));
    Err(error
        .about(id)
        .help("an earlier `pve_token` task can create it"))
}

/// Creates, changes or removes an API token.
///
/// PVE gives the secret once, so only the task that makes the token returns it: `register` it and store it next.
/// If the reply with the secret is lost, the token is removed and made again.
#[derive(Deserialize, JsonSchema)]
struct Token {
    /// Its owner, as `NAME@REALM`.
    user: String,
    /// The token's name.
    name: String,
    /// The token has only what is granted to both it and its user. PVE's default is true.
    privsep: Option<bool>,
    /// The Unix time at which it ends; 0 for never.
    expire: Option<u64>,
    /// A note.
    comment: Option<String>,
    /// Give an existing token a new secret, on every run. The old one stops working at once. From PVE 9.2 the token
    /// keeps its grants. Before that it is removed and made again, and is refused if it has grants.
    #[serde(default)]
    regenerate: bool,
    /// Before PVE 9.2, regenerate it even though that removes its grants. Let `pve_acl` follow.
    #[serde(default)]
    discard_grants: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

enum Found {
    /// This task made or regenerated it, with this secret.
    Made(String),
    /// It exists, and must go before it is made anew. With the step's label, and the grants that go with it.
    Stale(String, Vec<Grant>),
    Listed(Box<Observed>),
    Ownerless,
}

impl Token {
    fn id(&self) -> String {
        format!("{}!{}", self.user, self.name)
    }

    fn object_id(&self) -> ObjectId {
        ObjectList::new(&tokens_path(&self.user), TOKEN.list.key).object(&self.name)
    }

    fn report(&self, secret: Option<String>) -> Report {
        let token = secret
            .as_ref()
            .map(|secret| format!("{}={secret}", self.id()));
        Report::new()
            .with("id", self.id())
            .with("secret", secret)
            .with("token", token)
    }

    fn new_secret(&self) -> Diff {
        let key = format!("token {}: secret", self.id());
        Diff::value(key, Some("(old)".into()), Some("(new)".into()))
    }

    /// Refuses to make the token again without leave, unless it is known to have no grants.
    async fn check_loss(&self, pve: &Pve<'_>, grants: &[Grant]) -> Result<()> {
        if self.discard_grants || (grants.is_empty() && pve.may("/access", "Sys.Audit").await?) {
            return Ok(());
        }
        let what = format!(
            "keeping any grants of token {} with a new secret",
            self.id()
        );
        let checked = pve.require_version(REGENERATION_SINCE, &what).await;
        checked.map_err(|error| {
            error.help("set `discard_grants: true`, and let `pve_acl` give them again")
        })
    }

    async fn look_up(&self, observer: &Observer, create: &str) -> Result<Found> {
        let pve = observer.pve()?;
        let fields =
            json!({ "privsep": self.privsep, "expire": self.expire, "comment": self.comment });
        let mut object = TOKEN.object_in(
            &tokens_path(&self.user),
            TOKEN.list.key,
            &self.name,
            self.state,
            fields,
        );
        object.name = format!("token {}", self.id());
        object.create = Request::post(object.id.path());
        let mut observed = match object.observe(observer).await {
            Ok(observed) => observed,
            // PVE refuses to list the tokens of a user that does not exist, and to anyone but root with a 403.
            Err(error) if error.kind() == ErrorKind::Failed => {
                let mut owner = USER.object(&self.user, Presence::Present, Json::Null);
                owner.id_argument = "user";
                if !owner.observe(observer).await?.creates() {
                    return Err(error);
                }
                if self.state == Presence::Absent {
                    return Ok(Found::Ownerless);
                }
                USER.must_exist(&pve, &self.user).await.at("user")?;
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let regenerates = observed.current.is_some() && self.regenerate;
        if regenerates && pve.version().await? >= REGENERATION_SINCE {
            observed.object.update = observed.object.update.param("regenerate", 1);
            observed.must_update = true;
            observed.side_effects.push(self.new_secret());
            return Ok(Found::Listed(Box::new(observed)));
        }
        if let Some(old) = observed.current.as_ref().filter(|_| regenerates) {
            observer.pin("old", || Ok(old.clone()))?;
        }
        if observed.current.is_some() && observer.uncertain(create) {
            // More than one reply may be lost, and the executor takes the same step twice for a circle.
            let labels =
                (1..).map(|nth| format!("remove the token whose secret was lost (try {nth})"));
            let label = labels
                .into_iter()
                .find(|label| observer.done(label).is_none());
            return Ok(Found::Stale(label.unwrap_or_default(), Vec::new()));
        }
        if regenerates && observer.done(DISCARD_OLD).is_none() {
            let grants = pve.grants_lost_with(&self.object_id()).await?;
            self.check_loss(&pve, &grants).await.at("regenerate")?;
            return Ok(Found::Stale(DISCARD_OLD.to_owned(), grants));
        }
        if let Some(old) = observer.pinned("old") {
            observed.current = None;
            for key in ["privsep", "expire", "comment"] {
                observed
                    .object
                    .fields
                    .entry(key)
                    .or_insert_with(|| old.get(key).cloned().unwrap_or_else(|| "".into()));
            }
        }
        Ok(Found::Listed(Box::new(observed)))
    }
}

impl Module for Token {
    type Observed = Found;

    fn check(&self) -> Result<()> {
        if self.regenerate && self.state == Presence::Absent {
            return Err(
                Error::invalid("`regenerate` does not go with `state: absent`").at("regenerate"),
            );
        }
        check_user(&self.user).at("user")?;
        check_id("a token", &self.name, "._-", 64).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Found> {
        let (pve, id) = (observer.pve()?, self.id());
        let create = format!("create token {id}");
        // No read comes between the reply and the result: one that failed would take the secret with it.
        let update = format!("update token {id}");
        let regenerated = observer.done(&update).filter(|_| self.regenerate);
        if let Some(done) = observer.done(&create).or(regenerated) {
            if observer.check_mode() {
                return Ok(Found::Made(UNKNOWN.to_owned()));
            }
            let Some(secret) = done.reply["value"].as_str() else {
                return Err(
                    Error::failed(format!("PVE gave no secret for token {id}")).help(MAY_EXIST)
                );
            };
            observer.secret(secret);
            return Ok(Found::Made(secret.to_owned()));
        }
        if pve.identity() == id && (self.regenerate || self.state == Presence::Absent) {
            return Err(Error::invalid(format!(
                "pvbook is logged in with {id}, and would lock itself out"
            ))
            .help("run this task with another login")
            .at("name"));
        }
        let first = pve.disagreement(
            &format!("secret of {id}"),
            observer.host().unwrap_or_default(),
        );
        if let Some(host) = first.filter(|_| self.state == Presence::Present) {
            return Err(Error::invalid(format!(
                "this host and {host} both ask for token {id}, and only one can get its secret"
            ))
            .help("set `run_once: true`"));
        }
        let found = self.look_up(observer, &create).await;
        found.map_err(|error| {
            if observer.uncertain(&create) || (self.regenerate && observer.uncertain(&update)) {
                error.help(MAY_EXIST)
            } else {
                error
            }
        })
    }

    fn plan(&self, found: Found) -> Result<Plan> {
        let announced = |step: Step| {
            step.explain(|text| (!text.contains("Permission check")).then(|| MAY_EXIST.to_owned()))
        };
        match found {
            Found::Made(secret) => Ok(self.report(Some(secret)).into()),
            Found::Ownerless => Ok(self.report(None).into()),
            Found::Stale(label, grants) => {
                let token = self.object_id();
                let request = Request::delete(token.path());
                let step = Step::api(label, request, Effect::object(token, ObjectChange::Remove))
                    .raced_if("no such token")
                    .wait_before_resending();
                let lost = grants.iter().map(|grant| loss(grant.to_string()));
                Ok(Change::new(self.report(None))
                    .step(announced(step))
                    .diff(self.new_secret())
                    .diffs(lost)
                    .into())
            }
            Found::Listed(mut observed) if observed.creates() || observed.must_update => {
                observed.report = self.report(None);
                observed.plan_with(announced)
            }
            Found::Listed(mut observed) => {
                observed.report = self.report(None);
                if self.state == Presence::Present {
                    observed.report = observed.report.with(
                        "msg",
                        "the token exists, so its secret is not known; `regenerate: true` makes a new one",
                    );
                }
                observed.plan()
            }
        }
    }
}
