//! `pve_token`

use pvbook_converge::{
    Change, Diff, Error, Json, Module, Observer, Plan, Report, Result, Spec, Step, UNKNOWN,
};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::acl;
use super::fields::{check_id, field};
use super::object::{Kind, Observed, PLAIN};
use super::removal::loss;
use super::users::{USER, check_user, tokens_path};
use crate::arguments::Presence;

static TOKEN: Kind = Kind {
    noun: "token",
    key: "tokenid",
    defaults: &[("privsep", "1"), ("expire", "0")],
    unsets_by_empty: true,
    ..PLAIN
};

const DISCARD_OLD: &str = "remove the old token";
const MAY_EXIST: &str =
    "the token may now exist with a secret that nobody has: run again with `regenerate: true`";

pub(super) static SPEC: Spec = Spec::pve::<Token>("pve_token")
    .returns(&[
        ("id", "`USER@REALM!NAME`."),
        (
            "secret",
            "The secret if this task made the token, else null. It is masked in all output.",
        ),
        (
            "token",
            "`USER@REALM!NAME=SECRET`, as `pve_token` and `PVE_TOKEN` take it, or null.",
        ),
    ])
    .example(
        "
- pve_token: { user: ci@pve, name: deploy, privsep: false }
  register: made
- copy: { content: \"{{ made.token }}\", dest: deploy.token, mode: \"0600\" }
  when: made.secret is not none
",
    );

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
    /// Replace an existing token by one with a new secret. Its grants go with the old one, so let `pve_acl` follow.
    #[serde(default)]
    regenerate: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

enum Found {
    /// This task made it, with this secret.
    Made(String),
    /// It exists, and must go before it is made anew. With the step's label, and the grants that go and stay.
    Stale(String, Option<(Vec<Json>, Vec<Json>)>),
    Listed(Box<Observed>),
    Ownerless,
}

impl Token {
    fn id(&self) -> String {
        format!("{}!{}", self.user, self.name)
    }

    fn path(&self) -> String {
        format!("{}/{}", tokens_path(&self.user), segment(&self.name))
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

    async fn look_up(&self, observer: &Observer, create: &str) -> Result<Found> {
        let pve = observer.pve()?;
        let fields =
            json!({ "privsep": self.privsep, "expire": self.expire, "comment": self.comment });
        let mut object = TOKEN.object_in(
            tokens_path(&self.user),
            TOKEN.key,
            &self.name,
            self.state,
            fields,
        );
        (object.name, object.create) = (format!("token {}", self.id()), Request::post(self.path()));
        let mut observed = match object.observe(observer).await {
            Err(error) if error.pve_said("no such user") && self.state == Presence::Absent => {
                return Ok(Found::Ownerless);
            }
            Err(error) if error.pve_said("no such user") => {
                return USER.must_exist(&pve, &self.user).await.and(Err(error));
            }
            // To anyone but root, PVE answers 403 for a user that does not exist.
            Err(error) if error.is_forbidden() => {
                let owner = USER
                    .object(&self.user, Presence::Present, Json::Null)
                    .observe(observer)
                    .await?;
                if owner.creates() && self.state == Presence::Absent {
                    return Ok(Found::Ownerless);
                }
                return USER.must_exist(&pve, &self.user).await.and(Err(error));
            }
            observed => observed?,
        };
        if let Some(old) = observed.current.as_ref().filter(|_| self.regenerate) {
            observer.pin("old", || Ok(old.clone()))?;
        }
        if observed.current.is_some() && observer.uncertain(create) {
            // More than one reply may be lost, and the executor takes the same step twice for a circle.
            let labels =
                (1..).map(|nth| format!("remove the token whose secret was lost (try {nth})"));
            let label = labels
                .into_iter()
                .find(|label| observer.done(label).is_none());
            return Ok(Found::Stale(label.unwrap_or_default(), None));
        }
        let replaces =
            observed.current.is_some() && self.regenerate && observer.done(DISCARD_OLD).is_none();
        if replaces {
            let grants = acl::grants_naming(&pve, "ugid", &self.id()).await?;
            return Ok(Found::Stale(DISCARD_OLD.to_owned(), Some(grants)));
        }
        if let Some(old) = observer.pinned("old") {
            observed.current = None;
            for key in ["privsep", "expire", "comment"] {
                observed
                    .object
                    .fields
                    .entry(key)
                    .or_insert_with(|| field(&old, key).into());
            }
        }
        Ok(Found::Listed(Box::new(observed)))
    }
}

impl Module for Token {
    type Observed = Found;

    fn check(&self) -> Result<()> {
        if self.regenerate && self.state == Presence::Absent {
            return Err(Error::invalid(
                "`regenerate` does not go with `state: absent`",
            ));
        }
        check_user(&self.user)?;
        check_id("a token", &self.name, "._-", 64)
    }

    async fn observe(&self, observer: &Observer) -> Result<Found> {
        let (pve, id) = (observer.pve()?, self.id());
        let create = format!("create token {id}");
        // No read comes between the reply and the result: one that failed would take the secret with it.
        if let Some(done) = observer.done(&create) {
            let secret = done
                .reply
                .get("value")
                .and_then(Json::as_str)
                .map(str::to_owned);
            secret.iter().for_each(|secret| observer.secret(secret));
            let secret = secret.or_else(|| observer.check_mode().then(|| UNKNOWN.to_owned()));
            let none =
                || Error::failed(format!("PVE gave no secret for token {id}")).help(MAY_EXIST);
            return secret.map(Found::Made).ok_or_else(none);
        }
        if pve.identity() == id && (self.regenerate || self.state == Presence::Absent) {
            return Err(Error::invalid(format!(
                "pvbook is logged in with {id}, and would lock itself out"
            ))
            .help("run this task with another login"));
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
            if observer.uncertain(&create) {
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
                let step = Step::api_without_effect(label, Request::delete(self.path()))
                    .raced_if("no such token")
                    .wait_before_resending();
                let (step, lost) = match grants {
                    Some((lost, rest)) => (step.predicts_fact(acl::ACL, rest), lost),
                    None => (step, Vec::new()),
                };
                let lost = lost.iter().map(|grant| loss(acl::describe(grant)));
                let diff = Diff::value(
                    format!("token {}: secret", self.id()),
                    Some("(old)".into()),
                    Some("(new)".into()),
                );
                Ok(Change::new(self.report(None))
                    .step(announced(step))
                    .diff(diff)
                    .diffs(lost)
                    .into())
            }
            Found::Listed(mut observed) if observed.creates() => {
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
