//! `pve_realm`

use pvbook_cluster::objects::{ObjectChange, REALMS};
use pvbook_converge::{
    AtArgument, Diff, Effect, Error, Json, Map, Module, Observer, Plan, Result, Spec,
};
use pvbook_pve::{Version, flag};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{LISTED, check_name, is_own_realm};
use crate::arguments::{Presence, refuse_arguments, word_of};
use crate::pve::cluster::fields::{Number, check_comment, field};
use crate::pve::cluster::object::{ASCII, Fields, Kind, Observed};
use crate::pve::cluster::values::{Rule, Rules, check_not_unset, check_type, check_values};

const GROUP_CLAIMS_SINCE: Version = Version::new(8, 4);

static REALM: Kind = Kind {
    newer: &[
        ("groups-claim", GROUP_CLAIMS_SINCE),
        ("groups-autocreate", GROUP_CLAIMS_SINCE),
        ("groups-overwrite", GROUP_CLAIMS_SINCE),
        ("query-userinfo", GROUP_CLAIMS_SINCE),
    ],
    listed_in_part: true,
    writes: Some(("/access/realm", &["Realm.Allocate"])),
    defaults: &[("case-sensitive", "1"), ("query-userinfo", "1")],
    // `tfa` can hold the key for Yubico's API.
    private: &["client-key", "tfa"],
    fixed: &["type", "username-claim"],
    widest: ASCII,
    unicode: &["comment"],
    ..LISTED
};

const DIRECTORY_FIELDS: &str = "server1 server2 port mode verify capath base_dn bind_dn password user_attr \
    case-sensitive filter user_classes sync_attributes group_dn group_filter group_name_attr group_classes";
const OPENID_FIELDS: &str = "issuer-url client-id client-key username-claim autocreate scopes prompt acr-values \
    groups-claim groups-autocreate groups-overwrite query-userinfo";

const RULES: Rules = &[
    ("server1 server2", Rule::Host),
    ("port", Rule::Between(1, 65535)),
    (
        "base_dn bind_dn group_dn issuer-url client-id client-key",
        Rule::Line(256),
    ),
    (
        "filter group_filter capath scopes username-claim password",
        Rule::Line(2048),
    ),
    ("comment", Rule::Line(4096)),
    (
        "domain prompt acr-values",
        Rule::Pattern(r"\S{1,256}", "text without spaces"),
    ),
    (
        "user_attr",
        Rule::Pattern(r"\S{2,256}", "the name of an attribute"),
    ),
    (
        "group_name_attr user_classes group_classes",
        Rule::Pattern("[A-Za-z0-9]+", "names of letters and digits"),
    ),
    (
        "groups-claim",
        Rule::Pattern("[A-Za-z0-9._-]+", "the name of a claim"),
    ),
    (
        "sync_attributes",
        Rule::Pattern(
            r"(username|enable|expire|firstname|lastname|email|comment|keys)=[^,\s]+",
            "items such as `email=mail`",
        ),
    ),
];

pub(in crate::pve::cluster) static REALM_SPEC: Spec = Spec::pve::<Realm>("pve_realm")
    .returns(&[(
        "object",
        "Its fields under PVE's names, without its keys; or null if it is absent.",
    )])
    .may_change(|_| vec![REALMS.scope()])
    .example(
        "
- pve_realm:
    name: office
    type: ldap
    server1: ldap.example.com
    mode: ldaps
    verify: true
    base_dn: ou=people,dc=example,dc=com
    user_attr: uid
    bind_dn: cn=pve,dc=example,dc=com
    password: \"{{ ldap_password }}\"
    update_secrets: false
- pve_realm:
    name: sso
    type: openid
    issuer_url: https://id.example.com
    client_id: pve
    client_key: \"{{ sso_key }}\"
    default: true
",
    );

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Ldap,
    Ad,
    Openid,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Ldap,
    Ldaps,
    #[serde(rename = "ldap+starttls")]
    Starttls,
}

/// Creates, changes or removes a realm: an LDAP server, an Active Directory or an OpenID provider that users log in
/// through.
///
/// Of the built-in `pam` and `pve`, it sets `comment` and `default`. PVE does not try the server when it saves a realm.
#[derive(Deserialize, JsonSchema)]
struct Realm {
    /// What follows the `@` in its users' names.
    name: String,
    /// Needed to create it, and with an argument that only some types have. It cannot change. What is marked
    /// "Directory" is for `ldap` and `ad`.
    #[serde(rename = "type")]
    protocol: Option<Protocol>,
    /// What the login form calls it.
    comment: Option<String>,
    /// Whether the login form starts with it. Only one realm can have this, so any other loses it.
    default: Option<bool>,
    /// Directory: the server's DNS name or IP address. Needed to create it.
    server1: Option<String>,
    /// Directory: the server to fall back on.
    server2: Option<String>,
    /// Directory: the port. PVE's default follows from `mode`.
    port: Option<Number>,
    /// Directory: the encryption. PVE's default is `ldap`, which has none.
    mode: Option<Mode>,
    /// Directory: whether PVE checks the server's certificate. By default it does not.
    verify: Option<bool>,
    /// Directory: the file or folder of CA certificates on the nodes.
    capath: Option<String>,
    /// Active Directory: the domain. Needed to create it.
    domain: Option<String>,
    /// Directory: where the users are. Needed for `ldap`.
    base_dn: Option<String>,
    /// Directory: the attribute that holds a user's name. Needed for `ldap`.
    user_attr: Option<String>,
    /// Directory: who PVE searches as.
    bind_dn: Option<String>,
    /// Directory: the password of `bind_dn`. It is sent on creation, with a new `bind_dn`, and with `update_secrets`.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// `true` sends the password to an existing realm too, which is a change on every run. `false` keeps it for
    /// creation. Left out, it is `false` with a warning.
    update_secrets: Option<bool>,
    /// Directory: whether the case of a user's name matters. By default it does.
    case_sensitive: Option<bool>,
    /// Directory: the LDAP filter for the users to sync.
    filter: Option<String>,
    /// Directory: the object classes of users.
    user_classes: Option<Vec<String>>,
    /// Directory: which attribute gives which of a user's fields, as in `email=mail`.
    sync_attributes: Option<Vec<String>>,
    /// Directory: where the groups are. By default, `base_dn`.
    group_dn: Option<String>,
    /// Directory: the LDAP filter for the groups to sync.
    group_filter: Option<String>,
    /// Directory: the attribute that holds a group's name.
    group_name_attr: Option<String>,
    /// Directory: the object classes of groups.
    group_classes: Option<Vec<String>>,
    /// OpenID: the provider. Needed to create it.
    issuer_url: Option<String>,
    /// OpenID: the client's id. Needed to create it.
    client_id: Option<String>,
    /// OpenID: the client's secret. PVE shows it to pvbook, so it is sent whenever it differs. It is never printed.
    #[schemars(extend("writeOnly" = true))]
    client_key: Option<String>,
    /// OpenID: the claim that gives a user's name, such as `email`. It cannot change.
    username_claim: Option<String>,
    /// OpenID: make a user at their first login.
    autocreate: Option<bool>,
    /// OpenID: the scopes to ask for, joined by spaces. PVE's default is `email profile`.
    scopes: Option<String>,
    /// OpenID: what the provider asks the user, such as `login` or `consent`.
    prompt: Option<String>,
    /// OpenID: the authentication context classes to ask for, joined by commas.
    acr_values: Option<String>,
    /// OpenID: the claim that lists a user's groups. This and the next three need PVE 8.4.
    groups_claim: Option<String>,
    /// OpenID: make the groups that do not exist.
    groups_autocreate: Option<bool>,
    /// OpenID: at each login, take the user out of all other groups.
    groups_overwrite: Option<bool>,
    /// OpenID: whether PVE asks the provider's userinfo endpoint. By default it does.
    query_userinfo: Option<bool>,
    /// Remove it even though it has users or a sync job. They stay, with their grants.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Realm {
    fn fields(&self) -> Json {
        json!({
            "type": self.protocol, "comment": self.comment, "default": self.default,
            "server1": self.server1, "server2": self.server2, "port": self.port, "mode": self.mode,
            "verify": self.verify, "capath": self.capath, "domain": self.domain,
            "base_dn": self.base_dn, "user_attr": self.user_attr, "bind_dn": self.bind_dn, "password": self.password,
            "case-sensitive": self.case_sensitive, "filter": self.filter, "user_classes": self.user_classes,
            "sync_attributes": self.sync_attributes, "group_dn": self.group_dn, "group_filter": self.group_filter,
            "group_name_attr": self.group_name_attr, "group_classes": self.group_classes,
            "issuer-url": self.issuer_url, "client-id": self.client_id, "client-key": self.client_key,
            "username-claim": self.username_claim, "autocreate": self.autocreate, "scopes": self.scopes,
            "prompt": self.prompt, "acr-values": self.acr_values, "groups-claim": self.groups_claim,
            "groups-autocreate": self.groups_autocreate, "groups-overwrite": self.groups_overwrite,
            "query-userinfo": self.query_userinfo,
        })
    }

    fn required(&self) -> Fields {
        match self.protocol {
            Some(Protocol::Ldap) => &["server1", "base_dn", "user_attr"],
            Some(Protocol::Ad) => &["server1", "domain"],
            Some(Protocol::Openid) => &["issuer-url", "client-id"],
            None => &["type"],
        }
    }
}

struct Found {
    realm: Observed,
    /// The realms that lose `default` to this one.
    displaced: Vec<String>,
}

impl Module for Realm {
    type Observed = Found;

    fn check(&self) -> Result<()> {
        check_name(&self.name).at("name")?;
        let is_built_in = matches!(self.name.as_str(), "pam" | "pve");
        refuse_arguments([
            (
                is_built_in && (self.state == Presence::Absent || self.protocol.is_some()),
                "name",
                "this realm is built in: it cannot be removed, and has a type of its own",
            ),
            (
                is_built_in
                    && self
                        .comment
                        .as_deref()
                        .is_some_and(|text| text.trim().is_empty()),
                "comment",
                "a built-in realm always has a `comment`",
            ),
        ])?;
        let own = match self.protocol {
            Some(Protocol::Ldap) => DIRECTORY_FIELDS.to_owned(),
            Some(Protocol::Ad) => format!("{DIRECTORY_FIELDS} domain"),
            Some(Protocol::Openid) => OPENID_FIELDS.to_owned(),
            None => String::new(),
        };
        let (fields, protocol) = (self.fields(), self.protocol.as_ref().map(word_of));
        check_type(&fields, &format!("type comment default {own}"), protocol)?;
        check_comment(self.comment.as_deref().unwrap_or_default()).at("comment")?;
        check_not_unset(&fields, self.required())?;
        check_not_unset(&fields, &["password"])?;
        check_values(&fields, RULES)
    }

    async fn observe(&self, observer: &Observer) -> Result<Found> {
        let pve = observer.pve()?;
        if self.state == Presence::Absent && is_own_realm(&pve, &self.name) {
            let message = format!(
                "pvbook is logged in through realm {}, and would lock itself out",
                self.name
            );
            return Err(Error::invalid(message)
                .help("run this task with another login")
                .at("name"));
        }
        let mut object = REALM.object(&self.name, self.state, self.fields());
        object.required = self.required();
        object.update_secrets = self.update_secrets;
        let mut realm = object.forced(self.force).observe(observer).await?;
        if realm.sets("bind_dn").is_some() {
            realm.object.update_secrets = Some(true);
        }
        let mut displaced = Vec::new();
        if realm.sets("default").is_some_and(flag) {
            for other in pve.objects(REALMS).await? {
                let name = field(&other, REALMS.key);
                if flag(&other["default"]) && name != self.name {
                    let key = format!("realm {name}: default");
                    realm
                        .side_effects
                        .push(Diff::value(key, Some("1".into()), None));
                    displaced.push(name);
                }
            }
        }
        Ok(Found { realm, displaced })
    }

    fn plan(&self, Found { realm, displaced }: Found) -> Result<Plan> {
        realm.plan_with(|mut step| {
            for name in displaced {
                let unset = Map::from_iter([("default".to_owned(), Json::Null)]);
                step = step.effect(Effect::object(
                    REALMS.object(&name),
                    ObjectChange::Update(unset),
                ));
            }
            step
        })
    }
}
