//! `pve_notification_target`

use pvbook_converge::{
    AtArgument, Error, Json, Map, Module, Observer, Plan, Pve, Report, Result, Spec,
};
use pvbook_pve::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{COMMENT, KINDS, Section, check_name, webhook, with_races};
use crate::arguments::{Presence, word_of};
use crate::pve::cluster::fields::{Number, disable, field, sorted_items};
use crate::pve::cluster::object::Observed;
use crate::pve::cluster::user::USER;
use crate::pve::cluster::values::{Rule, Rules, check_not_unset, check_type, check_values};

/// From this release on, a target takes more than `Mapping.Modify`, as it has the nodes connect somewhere.
const NETWORK_PRIVILEGE_SINCE: Version = Version::new(8, 3);

const URL: Rule = Rule::Pattern(
    r"https?://[A-Za-z0-9.:\[\]-]+(/[^\x00-\x1f\x7f]*)?",
    "a URL that starts with `http://` or `https://`",
);

const RULES: Rules = &[
    COMMENT,
    (
        "mailto",
        Rule::Pattern(r"[\w+~.-]+(@[A-Za-z0-9.-]+)?", "email addresses"),
    ),
    (
        "mailto-user",
        Rule::Pattern(r"[^\s:/,]+@[A-Za-z][\w.-]+", "users, as `NAME@REALM`"),
    ),
    (
        "from-address author username password token",
        Rule::Line(1024),
    ),
    ("port", Rule::Between(1, 65535)),
    ("url", URL),
];

pub(in crate::pve::cluster) static TARGET_SPEC: Spec = Spec::pve::<Target>("pve_notification_target")
    .returns(&[(
        "object",
        "Its fields under PVE's names, without a webhook's URL, headers and body; or null if it is absent.",
    )])
    .may_change(|args| KINDS.iter().flat_map(|(_, kind)| kind.may_change(args)).collect())
    .example(
        "
- pve_notification_target:
    name: mail
    type: smtp
    server: mail.example.com
    from_address: pve@example.com
    mailto: [ops@example.com]
    username: pve
    password: \"{{ smtp_password }}\"
    update_secrets: false
- pve_notification_target:
    name: chat
    type: webhook
    method: post
    url: !unsafe https://chat.example.com/hooks/{{ secrets.key }}
    headers: { Content-Type: application/json }
    body: !unsafe '{\"text\": \"{{ escape title }}\"}'
    secrets: { key: \"{{ chat_key }}\" }
    update_secrets: false
",
    );

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Sendmail,
    Smtp,
    Gotify,
    Webhook,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encryption {
    Tls,
    Starttls,
    Insecure,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Method {
    Post,
    Put,
    Get,
}

/// Creates, changes or removes a target to which PVE can send notifications. It needs PVE 8.1.
///
/// Nothing goes to a target until a matcher names it. PVE does not try a target when it saves it.
#[derive(Deserialize, JsonSchema)]
struct Target {
    /// The name that matchers use.
    name: String,
    /// Needed to create it, and with an argument that only some types have. It cannot change. `webhook` needs PVE 8.3.
    #[serde(rename = "type")]
    transport: Option<Transport>,
    /// Whether PVE sends to it. A new one is enabled.
    enabled: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Mail: all addresses that it goes to. It needs these or `mailto_user`.
    mailto: Option<Vec<String>>,
    /// Mail: all PVE users to whose addresses it goes.
    mailto_user: Option<Vec<String>>,
    /// Mail: the sender's address. Needed for `smtp`.
    from_address: Option<String>,
    /// Mail: the sender's name.
    author: Option<String>,
    /// For `smtp` a DNS name or an IP address, and for `gotify` a URL. Needed for both.
    server: Option<String>,
    /// SMTP: the port. PVE's default follows from `mode`.
    port: Option<Number>,
    /// SMTP: the encryption. PVE's default is `tls`.
    mode: Option<Encryption>,
    /// SMTP: the login.
    username: Option<String>,
    /// SMTP: the login's password. It is sent on creation, with a new `username`, and with `update_secrets`.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// Gotify: the application's token. Needed to create it.
    #[schemars(extend("writeOnly" = true))]
    token: Option<String>,
    /// Webhook: the URL. Needed to create it. It is never printed.
    #[schemars(extend("writeOnly" = true))]
    url: Option<String>,
    /// Webhook: the HTTP method. Needed to create it.
    method: Option<Method>,
    /// Webhook: all of its headers, by name. They are never printed.
    headers: Option<Map>,
    /// Webhook: the body. Mark it `!unsafe`, so that PVE's own `{{ title }}` is left to PVE.
    body: Option<String>,
    /// Webhook: all of its secrets, by name. The URL, headers and body use them as `{{ secrets.NAME }}`.
    #[schemars(extend("writeOnly" = true))]
    secrets: Option<Map>,
    /// `true` sends the password, token or secrets to an existing target too, which is a change on every run. `false`
    /// keeps them for creation. Left out, it is `false` with a warning.
    update_secrets: Option<bool>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Target {
    fn fields(&self) -> Json {
        json!({
            "disable": disable(self.enabled), "comment": self.comment,
            "mailto": self.mailto, "mailto-user": self.mailto_user,
            "from-address": self.from_address, "author": self.author,
            "server": self.server, "port": self.port, "mode": self.mode,
            "username": self.username, "password": self.password, "token": self.token,
            "url": self.url, "method": self.method,
            "header": self.headers.as_ref().map(webhook::header_items),
            "body": self.body.as_deref().map(webhook::encoded),
            "secret": self.secrets.as_ref().map(webhook::secret_names),
        })
    }

    fn check_fields(&self) -> Result<()> {
        const MAIL: &str = "mailto mailto-user from-address author";
        let (own, kept, server): (_, &[&str], Rules) = match self.transport {
            Some(Transport::Sendmail) => (MAIL.to_owned(), &[], &[]),
            Some(Transport::Smtp) => (
                format!("{MAIL} server port mode username password"),
                &["server", "from-address", "password"],
                &[("server", Rule::Host)],
            ),
            Some(Transport::Gotify) => (
                "server token".to_owned(),
                &["server", "token"],
                &[("server", URL)],
            ),
            Some(Transport::Webhook) => ("url method header body secret".to_owned(), &["url"], &[]),
            None => (String::new(), &[], &[]),
        };
        let fields = self.fields();
        let transport = self.transport.as_ref().map(word_of);
        check_type(&fields, &format!("disable comment {own}"), transport)?;
        check_not_unset(&fields, kept)?;
        check_values(&fields, server)?;
        check_values(&fields, RULES)
    }

    /// Refuses a write that leaves the target without something that PVE wants, or with a user who does not exist.
    async fn check_write(&self, pve: &Pve<'_>, observed: &Observed, type_name: &str) -> Result<()> {
        let name = &observed.object.name;
        let Some(after) = observed.after().filter(|_| observed.writes()) else {
            return Ok(());
        };
        let has_recipient = ["mailto", "mailto-user"]
            .iter()
            .any(|key| !field(&after, key).is_empty());
        if matches!(type_name, "sendmail" | "smtp") && !has_recipient {
            let error = Error::setup(format!("{name} would have no recipient"));
            return Err(error.help("give `mailto` or `mailto_user`").at("mailto"));
        }
        if type_name == "gotify" && observed.creates() && self.token.is_none() {
            let message = format!("{name} does not exist, and creating it takes `token`");
            return Err(Error::setup(message).at("name"));
        }
        for user in observed
            .sets("mailto-user")
            .map(sorted_items)
            .unwrap_or_default()
        {
            USER.must_exist(pve, &user).await.at("mailto_user")?;
        }
        Ok(())
    }
}

struct Found {
    target: Observed,
    needs_network_privilege: bool,
}

impl Module for Target {
    /// `None` if a task without `type` removes a target that does not exist.
    type Observed = Option<Found>;

    fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        for (argument, pairs) in [("headers", &self.headers), ("secrets", &self.secrets)] {
            let Some(pairs) = pairs else { continue };
            if self.transport != Some(Transport::Webhook) {
                let message = format!("`{argument}` needs `type: webhook`");
                return Err(Error::invalid(message).at(argument));
            }
            webhook::check_pairs(pairs).at(argument)?;
        }
        self.check_fields()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let existing = Section::find(&pve, &self.name).await.at("name")?;
        let type_name = match (&self.transport, &existing) {
            (_, Some(section)) if section.is_matcher() => {
                let message = format!("`{}` is the name of a matcher", self.name);
                return Err(Error::setup(message).at("name"));
            }
            (Some(transport), _) => word_of(transport),
            (None, Some(section)) => section.type_name.to_owned(),
            (None, None) => String::new(),
        };
        if let Some(section) = &existing {
            section.check(&type_name, self.state).at("name")?;
        }
        let Some((_, kind)) = KINDS.iter().find(|(own, _)| *own == type_name) else {
            if self.state == Presence::Absent {
                return Ok(None);
            }
            let name = &self.name;
            let message =
                format!("notification target {name} does not exist, and creating it takes `type`");
            return Err(Error::setup(message).at("name"));
        };
        if let Some(since) = kind.since {
            let what = format!("`type: {type_name}`");
            pve.require_version(since, &what).await.at("type")?;
        }
        let mut object = kind.object(&self.name, self.state, self.fields());
        object.update_secrets = self.update_secrets;
        if let Some(secrets) = &self.secrets {
            webhook::add_secrets(&mut object, secrets, observer);
        }
        let mut target = object.observe(observer).await?;
        if let Some(secrets) = &self.secrets {
            webhook::send_new_secrets(&mut target, secrets);
        }
        if target.sets("username").is_some() {
            target.object.update_secrets = Some(true);
        }
        self.check_write(&pve, &target, &type_name).await?;
        Ok(Some(Found {
            target,
            needs_network_privilege: self.state == Presence::Present
                && pve.version().await? >= NETWORK_PRIVILEGE_SINCE,
        }))
    }

    fn plan(&self, found: Self::Observed) -> Result<Plan> {
        let Some(found) = found else {
            return Ok(Report::new().with("object", Json::Null).into());
        };
        found.target.plan_with(|mut step| {
            if found.needs_network_privilege {
                step = step.requires_any("/", &["Sys.AccessNetwork", "Sys.Modify"]);
            }
            with_races(step)
        })
    }
}
