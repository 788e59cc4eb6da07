//! Where notifications can go, and which go where.
//!
//! What these assume of PVE is from pve-manager, `API2/Cluster/Notifications.pm`, and the crate `proxmox-notify`.

mod matcher;
mod target;
mod webhook;

pub(super) use matcher::MATCHER_SPEC;
use pvbook_cluster::objects::{NOTIFICATION_MATCHERS, ObjectList};
use pvbook_converge::{AtArgument, Error, Json, Pve, Result, Step};
use pvbook_pve::Version;
pub(super) use target::TARGET_SPEC;

use super::fields::{check_id, field};
use super::object::{ASCII, Kind, PLAIN};
use super::values::Rule;
use crate::arguments::Presence;

const SINCE: Version = Version::new(8, 1);
const COMMENT: (&str, Rule) = ("comment", Rule::Line(128));

const SECTION: Kind = Kind {
    since: Some(SINCE),
    // Only the section's own path has the digest.
    listed_in_part: true,
    writes: Some(("/mapping/notifications", &["Mapping.Modify"])),
    defaults: &[("disable", "0")],
    volatile: &["origin"],
    widest: ASCII,
    ..PLAIN
};

const TARGET: Kind = Kind {
    noun: "notification target",
    repeated: &["delete", "mailto", "mailto-user", "header", "secret"],
    ..SECTION
};

static SENDMAIL: Kind = Kind {
    list: ObjectList::new("/cluster/notifications/endpoints/sendmail", "name"),
    ..TARGET
};

static SMTP: Kind = Kind {
    list: ObjectList::new("/cluster/notifications/endpoints/smtp", "name"),
    defaults: &[("disable", "0"), ("mode", "tls")],
    required: &["server", "from-address"],
    ..TARGET
};

static GOTIFY: Kind = Kind {
    list: ObjectList::new("/cluster/notifications/endpoints/gotify", "name"),
    required: &["server"],
    ..TARGET
};

static WEBHOOK: Kind = Kind {
    list: ObjectList::new("/cluster/notifications/endpoints/webhook", "name"),
    since: Some(Version::new(8, 3)),
    required: &["url", "method"],
    // Many services put their key in the URL or in a header.
    private: &["url", "header", "body"],
    itemised: &["header", "secret"],
    ..TARGET
};

static MATCHER: Kind = Kind {
    noun: "notification matcher",
    list: NOTIFICATION_MATCHERS,
    defaults: &[("disable", "0"), ("mode", "all")],
    repeated: &[
        "delete",
        "target",
        "match-field",
        "match-severity",
        "match-calendar",
    ],
    itemised: &["match-field", "match-severity", "match-calendar"],
    ..SECTION
};

/// Targets of all types and matchers share one set of names.
static KINDS: [(&str, &Kind); 5] = [
    ("sendmail", &SENDMAIL),
    ("smtp", &SMTP),
    ("gotify", &GOTIFY),
    ("webhook", &WEBHOOK),
    ("matcher", &MATCHER),
];

/// The target or matcher that has a name.
struct Section {
    /// A target's type, or `matcher`.
    type_name: &'static str,
    row: Json,
}

impl Section {
    async fn find(pve: &Pve<'_>, name: &str) -> Result<Option<Self>> {
        pve.require_version(SINCE, "a notification target or matcher")
            .await?;
        let version = pve.version().await?;
        for (type_name, kind) in KINDS {
            if kind.since <= Some(version)
                && let Some(row) = kind.find(pve, name).await?
            {
                return Ok(Some(Self { type_name, row }));
            }
        }
        Ok(None)
    }

    fn is_matcher(&self) -> bool {
        self.type_name == "matcher"
    }

    /// Refuses to take it for another type, and to remove one that is built in, which PVE would only reset.
    fn check(&self, type_name: &str, state: Presence) -> Result<()> {
        let (name, own) = (field(&self.row, "name"), self.type_name);
        if own != type_name {
            let error = Error::setup(format!(
                "`{name}` has the type `{own}`, which cannot become `{type_name}`"
            ));
            return Err(error.help("remove it first with `state: absent`, or choose another name"));
        }
        if state == Presence::Absent && field(&self.row, "origin").contains("builtin") {
            let error = Error::setup(format!("`{name}` is built in, and cannot be removed"));
            return Err(error.help("`enabled: false` turns it off"));
        }
        Ok(())
    }
}

fn check_name(name: &str) -> Result<()> {
    check_id("a notification target or matcher", name, "_-", 32).at("name")
}

/// These endpoints have their own words, and the status 400, for a write that somebody else's has overtaken.
fn with_races(step: Step) -> Step {
    step.raced_if("detected modified configuration")
        .raced_if("not found")
}
