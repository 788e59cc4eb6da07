//! `pve_datacenter`
//!
//! What it assumes of PVE is from pve-cluster, `DataCenterConfig.pm`, and pve-manager, `API2/Cluster.pm`.

use pvbook_converge::{AtArgument, Error, Json, Map, Module, Observer, Plan, Result, Scope, Spec};
use pvbook_pve::{Version, number};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{Number, sorted_items, wire};
use super::object::{ASCII, Kind, Observed, PLAIN};
use super::values::{Rule, Rules, check_values};
use crate::arguments::refuse_arguments;

const PATH: &str = "/cluster/options";
/// From this release on, PVE shows its own prefix when none is set, and does not store that one.
const PREFIX_SINCE: Version = Version::new(8, 1);
const PROXMOX_PREFIX: &str = "BC:24:11";

const OLDER_OPTIONS: Kind = Kind {
    noun: "datacenter",
    newer: &[("replication", Version::new(9, 0))],
    writes: Some(("/", &["Sys.Modify"])),
    added: |_| json!({ "description": "" }),
    reshaped,
    // A proxy's URL can hold a password.
    private: &["http_proxy"],
    volatile: &["allowed-tags"],
    maps: &[
        "crs",
        "ha",
        "migration",
        "next-id",
        "notify",
        "replication",
        "tag-style",
        "user-tag-access",
    ],
    widest: ASCII,
    unicode: &["description"],
    ..PLAIN
};

const OPTIONS: Kind = Kind {
    defaults: &[("mac_prefix", PROXMOX_PREFIX)],
    added: |_| json!({ "description": "", "mac_prefix": PROXMOX_PREFIX }),
    ..OLDER_OPTIONS
};

const TAGS: Rule = Rule::Pattern(
    "(?i-u)[a-z0-9_][a-z0-9_+.-]*(;[a-z0-9_][a-z0-9_+.-]*)*",
    "tags of letters, digits and `_+.-`",
);
const COLOURS: Rule = Rule::Pattern(
    "(?i-u)[a-z0-9_][a-z0-9_+.-]*(:[0-9a-f]{6}){1,2}(;[a-z0-9_][a-z0-9_+.-]*(:[0-9a-f]{6}){1,2})*",
    "items such as `web:ff0000` or `web:ff0000:ffffff`",
);

const RULES: Rules = &[
    (
        "keyboard",
        Rule::OneOf(
            "da de de-ch en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sl sv tr",
        ),
    ),
    (
        "language",
        Rule::OneOf(
            "ar ca da de en es eu fa fr he hr it ja ka kr nb nl nn pl pt_BR ru sl sv tr ukr zh_CN zh_TW",
        ),
    ),
    ("console", Rule::OneOf("vv html5 xtermjs")),
    (
        "email_from",
        Rule::Pattern(
            r"[\w+~-]+(\.[\w+~-]+)*(@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*)?",
            "an email address",
        ),
    ),
    (
        "http_proxy",
        Rule::Pattern(r"http://\S+", "a URL that starts with `http://`"),
    ),
    (
        "mac_prefix",
        Rule::Pattern(
            "(?i)[a-f0-9][02468ace](:[a-f0-9]{2}){0,2}(:[a-f0-9]?)?",
            "the start of a unicast MAC address",
        ),
    ),
    ("max_workers", Rule::AtLeast(1)),
    ("registered-tags", TAGS),
    (
        "migration replication",
        Rule::Map(&[
            ("type", Rule::OneOf("secure insecure")),
            ("network", Rule::Network),
        ]),
    ),
    (
        "bwlimit",
        Rule::Map(&[("default clone migration move restore", Rule::AtLeast(0))]),
    ),
    (
        "ha",
        Rule::Map(&[(
            "shutdown_policy",
            Rule::OneOf("conditional freeze failover migrate"),
        )]),
    ),
    (
        "crs",
        Rule::Map(&[
            ("ha", Rule::OneOf("basic static")),
            ("ha-rebalance-on-start", Rule::Flag),
        ]),
    ),
    (
        "next-id",
        Rule::Map(&[
            ("lower", Rule::Between(100, 999_999_999)),
            ("upper", Rule::Between(100, 1_000_000_000)),
        ]),
    ),
    (
        "notify",
        Rule::Map(&[("package-updates", Rule::OneOf("auto always never"))]),
    ),
    (
        "tag-style",
        Rule::Map(&[
            ("shape", Rule::OneOf("circle full dense none")),
            ("ordering", Rule::OneOf("alphabetical config")),
            ("case-sensitive", Rule::Flag),
            ("color-map", COLOURS),
        ]),
    ),
    (
        "user-tag-access",
        Rule::Map(&[
            ("user-allow", Rule::OneOf("free existing list none")),
            ("user-allow-list", TAGS),
        ]),
    ),
];

pub(super) static SPEC: Spec = Spec::pve::<Datacenter>("pve_datacenter")
    .returns(&[(
        "object",
        "The options under PVE's names, without `http_proxy`.",
    )])
    .may_change(|_| vec![Scope::objects(PATH)])
    .example(
        "
- pve_datacenter:
    keyboard: de
    migration: { network: 198.51.100.0/24 }
    ha: { shutdown_policy: migrate }
    next_id: { lower: 1000, upper: 2000 }
",
    );

/// Sets options of the datacenter.
///
/// A map sets only the keys that it names, under PVE's names. An empty value unsets a key or an option.
#[derive(Deserialize, JsonSchema)]
struct Datacenter {
    /// The keyboard layout of VNC consoles, such as `de` or `en-us`.
    keyboard: Option<String>,
    /// The web UI's default language, such as `en`.
    language: Option<String>,
    /// The default console: `html5`, `xtermjs` or `vv`.
    console: Option<String>,
    /// The sender of the cluster's mail.
    email_from: Option<String>,
    /// The proxy for downloads, as `http://[USER:PASSWORD@]HOST:PORT`. It is never printed.
    #[schemars(extend("writeOnly" = true))]
    http_proxy: Option<String>,
    /// How new MAC addresses begin.
    mac_prefix: Option<String>,
    /// How many tasks a node runs at once for HA and for bulk actions.
    max_workers: Option<Number>,
    /// The datacenter's notes.
    description: Option<String>,
    /// `type` (`secure` or `insecure`) and `network`.
    migration: Option<Map>,
    /// As `migration`. It needs PVE 9.
    replication: Option<Map>,
    /// Limits in KiB/s: `default`, `clone`, `migration`, `move` and `restore`.
    bwlimit: Option<Map>,
    /// `shutdown_policy`: `conditional`, `freeze`, `failover` or `migrate`.
    ha: Option<Map>,
    /// HA's scheduler: `ha` (`basic` or `static`) and `ha-rebalance-on-start`.
    crs: Option<Map>,
    /// The range of automatic VMIDs: `lower`, and `upper`, which is not in it.
    next_id: Option<Map>,
    /// `package-updates`: `auto`, `always` or `never`.
    notify: Option<Map>,
    /// `shape`, `ordering`, `case-sensitive`, and `color-map`, a list such as `[web:ff0000]`.
    tag_style: Option<Map>,
    /// Which tags users may set: `user-allow` (`free`, `existing`, `list` or `none`) and `user-allow-list`.
    user_tag_access: Option<Map>,
    /// All tags that only a login with `Sys.Modify` on `/` may set or remove.
    registered_tags: Option<Vec<String>>,
}

/// PVE takes these lists joined by semicolons, and sorts the tags whenever it writes the file.
fn joined(list: &Json) -> Json {
    match list {
        Json::Array(_) => sorted_items(list).join(";").into(),
        other => other.clone(),
    }
}

fn with_joined_lists(map: &Option<Map>) -> Option<Map> {
    let keys = map.as_ref()?.iter();
    Some(
        keys.map(|(key, value)| (key.clone(), joined(value)))
            .collect(),
    )
}

/// PVE gives lists of tags back split, the booleans in a map as numbers, and a number as text.
fn reshaped(key: &str, value: Json) -> Json {
    match (key, value) {
        (_, Json::Object(map)) => {
            let keys = map.into_iter();
            keys.map(|(key, value)| (key.clone(), reshaped(&key, value)))
                .collect()
        }
        ("registered-tags" | "user-allow-list", Json::String(tags)) => tags.split(';').collect(),
        ("case-sensitive" | "ha-rebalance-on-start", flag) => number(&flag).into(),
        (_, Json::Number(count)) => count.to_string().into(),
        (_, value) => value,
    }
}

impl Datacenter {
    fn fields(&self) -> Json {
        // The notes are kept as comment lines, each of which reads back with its line feed.
        let description = self
            .description
            .as_ref()
            .map(|text| text.trim_end().to_owned() + "\n");
        let mac_prefix = self.mac_prefix.as_deref().map(|prefix| {
            if prefix.eq_ignore_ascii_case(PROXMOX_PREFIX) {
                PROXMOX_PREFIX
            } else {
                prefix
            }
        });
        json!({
            "keyboard": self.keyboard, "language": self.language, "console": self.console,
            "email_from": self.email_from, "http_proxy": self.http_proxy, "mac_prefix": mac_prefix,
            "max_workers": self.max_workers, "description": description,
            "migration": self.migration, "replication": self.replication, "bwlimit": self.bwlimit,
            "ha": self.ha, "crs": self.crs, "next-id": self.next_id, "notify": self.notify,
            "tag-style": with_joined_lists(&self.tag_style),
            "user-tag-access": with_joined_lists(&self.user_tag_access),
            "registered-tags": joined(&json!(self.registered_tags)),
        })
    }
}

/// One bound may be the task's and the other the cluster's.
fn check_range(range: &Json) -> Result<()> {
    let lower = number(&range["lower"]).unwrap_or(100);
    let upper = number(&range["upper"]).unwrap_or(1_000_000);
    if lower < upper {
        return Ok(());
    }
    Err(Error::setup(format!(
        "`next_id` would run from {lower} to below {upper}, which leaves no id"
    )))
}

impl Module for Datacenter {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let fields = self.fields();
        let description = wire(&fields["description"]);
        refuse_arguments([(
            description.chars().count() > 65536,
            "description",
            "`description` takes at most 65536 characters",
        )])?;
        check_values(&fields, RULES)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        // Without this privilege PVE shows only two options, and a map would lose the keys that it hides.
        if !pve.may("/", "Sys.Audit").await? {
            let error = Error::setup("this login may not see the datacenter's options");
            return Err(error.help("that takes Sys.Audit on /"));
        }
        let kind = if pve.version().await? >= PREFIX_SINCE {
            &OPTIONS
        } else {
            &OLDER_OPTIONS
        };
        let page = kind.page("datacenter", PATH, self.fields());
        let current = page.read_page(&pve).await?;
        let mut observed = page.compare_with(observer, Some(current)).await?;
        observed.complete_map("migration", "type", "secure");
        observed.complete_map("replication", "type", "secure");
        if let Some(range) = observed.sets("next-id") {
            check_range(range).at("next_id")?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
