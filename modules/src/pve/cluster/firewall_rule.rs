//! `firewall_rule`
//!
//! PVE knows a rule only by its position, and puts a new one on top without checking the digest. So a new rule
//! starts as a disabled draft, which a late or repeated request can copy without harm. Moving it into place and
//! turning it into the rule are both fenced.

use pvbook_converge::{
    Change, Diff, Error, Json, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{field, rows};
use super::firewall_group::{SECURITY_GROUP, group_path};
use super::{any_guest, firewall_list};
use crate::arguments::{Presence, refuse_if};
use crate::pve::guest::common::GuestSelector;

const DRAFT: &str = " [pvbook draft]";
/// All that PVE stores of a rule, besides its comment.
const FIELDS: [&str; 12] = [
    "type",
    "action",
    "macro",
    "proto",
    "source",
    "sport",
    "dest",
    "dport",
    "icmp-type",
    "iface",
    "log",
    "enable",
];

pub(super) static SPEC: Spec = Spec::pve::<Rule>("firewall_rule")
    .returns(&[("position", "The rule's place in its list, from 0; null if it is absent.")])
    .example(
        "
- firewall_rule: { scope: guest, comment: https, action: ACCEPT, proto: tcp, dport: 443 }
- firewall_rule: { scope: cluster, comment: ssh from the office, action: ACCEPT, macro: SSH, source: +office }
",
    );

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Cluster,
    Group,
    Node,
    Guest,
}

#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    #[default]
    In,
    Out,
    Forward,
    Group,
}

/// Adds, changes, moves or removes one firewall rule.
///
/// The comment identifies the rule; others in the list are left alone. Its matches are one value, which the task
/// states whole, so a match that it leaves out is removed. A new rule goes last unless it is placed.
#[derive(Deserialize, JsonSchema)]
struct Rule {
    /// Whose list it is in. `group` takes `group`, `node` takes `node`, and `guest` is the host's guest.
    scope: Scope,
    /// The security group, for `scope: group`.
    group: Option<String>,
    #[serde(flatten)]
    guest: GuestSelector,
    /// The rule's comment, which no other rule in the list may have.
    comment: String,
    /// The direction; or `group`, to insert the security group that `action` names.
    #[serde(default, rename = "type")]
    direction: Direction,
    /// `ACCEPT`, `DROP` or `REJECT`, or a security group.
    action: Option<String>,
    /// One of PVE's macros, such as `SSH`.
    #[serde(rename = "macro")]
    template: Option<String>,
    /// Such as `tcp`, `udp` or `icmp`.
    proto: Option<String>,
    /// Addresses, networks or ranges; or an alias; or `+NAME` for an IP set.
    source: Option<Vec<String>>,
    /// As `source`.
    dest: Option<Vec<String>>,
    /// Source ports, or ranges such as `8000:8080`.
    sport: Option<Vec<String>>,
    /// Destination ports, or ranges.
    dport: Option<Vec<String>>,
    /// The ICMP type.
    icmp_type: Option<String>,
    /// The interface; for a guest, such as `net0`.
    iface: Option<String>,
    /// The log level, such as `info`; `nolog` turns logging off. Left out, it stays as it is.
    log: Option<String>,
    /// Whether it is in force. A new rule is, and an existing one stays as it is.
    enabled: Option<bool>,
    /// Keep it ahead of the rule with this comment.
    before: Option<String>,
    /// Keep it behind the rule with this comment.
    after: Option<String>,
    /// Keep it at the top.
    #[serde(default)]
    first: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

struct List {
    path: String,
    rules: Vec<Json>,
    right: (String, &'static str),
    report: Report,
}

/// A field in the form in which two rules are compared.
fn value(rule: &Json, key: &str) -> String {
    match (key, field(rule, key).replace(' ', "")) {
        ("log", level) if level == "nolog" => String::new(),
        ("enable", flag) if flag.is_empty() => "0".to_owned(),
        ("macro", name) => name.to_lowercase(),
        (_, text) => text,
    }
}

fn describe(rule: &Json) -> String {
    let set = FIELDS.iter().filter(|key| !value(rule, key).is_empty());
    set.map(|key| format!("{key}={}", field(rule, key)))
        .collect::<Vec<_>>()
        .join(" ")
}

fn with_fields(request: Request, rule: &Json) -> Request {
    let set = FIELDS.iter().filter(|key| !field(rule, key).is_empty());
    let request = set.fold(request, |request, key| {
        request.param(*key, field(rule, key).replace(' ', ""))
    });
    request.param("comment", field(rule, "comment"))
}

impl List {
    fn positions(&self, comment: &str) -> Vec<usize> {
        let found = self
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| field(rule, "comment").trim() == comment.trim());
        found.map(|(at, _)| at).collect()
    }

    fn only(&self, comment: &str) -> Result<Option<usize>> {
        match self.positions(comment).as_slice() {
            [] => Ok(None),
            [at] => Ok(Some(*at)),
            all => Err(Error::failed(format!(
                "the rules at {all:?} of {} all have the comment {comment:?}",
                self.path
            ))
            .help("a rule is known by its comment, so give each its own; nothing was changed")),
        }
    }

    fn anchor(&self, comment: &str) -> Result<usize> {
        self.only(comment)?.ok_or_else(|| {
            Error::setup(format!(
                "{} has no rule with the comment {comment:?}",
                self.path
            ))
        })
    }

    /// Whether only drafts stand in this stretch of the list.
    fn is_clear(&self, stretch: std::ops::Range<usize>) -> bool {
        self.rules.get(stretch).is_some_and(|rules| {
            rules
                .iter()
                .all(|rule| field(rule, "comment").ends_with(DRAFT))
        })
    }

    /// A write to the rule at `at` that fails if the list has changed in any way.
    fn fenced(&self, request: fn(String) -> Request, at: usize) -> Request {
        let digest = self
            .rules
            .first()
            .map(|rule| field(rule, "digest"))
            .unwrap_or_default();
        request(format!("{}/{at}", self.path)).param("digest", digest)
    }

    fn change(
        mut self,
        label: String,
        request: Request,
        edit: impl FnOnce(&mut Vec<Json>),
    ) -> Change {
        edit(&mut self.rules);
        let step = Step::api_without_effect(label, request)
            .wait_before_resending()
            .exclusive(&self.path)
            .requires(self.right.0, self.right.1);
        Change::new(self.report).step(step.predicts_fact(self.path, self.rules))
    }
}

impl Rule {
    fn wanted(&self, comment: &str, enabled: bool) -> Json {
        json!({
            "type": self.direction, "action": self.action, "macro": self.template, "proto": self.proto,
            "source": self.source, "dest": self.dest, "sport": self.sport, "dport": self.dport,
            "icmp-type": self.icmp_type, "iface": self.iface, "log": self.log,
            "enable": enabled, "comment": comment,
        })
    }

    /// The rule that this one has to move in front of, if it is out of place. A draft goes right next to its anchor.
    fn destination(&self, list: &List, at: usize, draft: bool) -> Result<Option<usize>> {
        let end = list.rules.len();
        Ok(match (&self.before, &self.after) {
            (Some(comment), _) => {
                let anchor = list.anchor(comment)?;
                (at > anchor || (draft && !list.is_clear(at + 1..anchor))).then_some(anchor)
            }
            (_, Some(comment)) => {
                let anchor = list.anchor(comment)?;
                (at < anchor || (draft && !list.is_clear(anchor + 1..at))).then_some(anchor + 1)
            }
            _ if self.first => (!list.is_clear(0..at)).then_some(0),
            _ => (draft && !list.is_clear(at + 1..end)).then_some(end),
        })
    }

    fn next(&self, list: List) -> Result<Plan> {
        let comment = self.comment.trim();
        let (key, draft_comment) = (
            format!("firewall rule {comment:?}"),
            format!("{comment}{DRAFT}"),
        );
        let (real, drafts) = (list.only(comment)?, list.positions(&draft_comment));
        let absent = self.state == Presence::Absent;
        if let Some(&at) = drafts
            .first()
            .filter(|_| absent || real.is_some() || drafts.len() > 1)
        {
            let (label, request) = (
                format!("remove spare draft {}", drafts.len()),
                list.fenced(Request::delete, at),
            );
            let diff = Diff::value(format!("{key}: spare draft"), Some("present".into()), None);
            return Ok(list
                .change(label, request, |rules| drop(rules.remove(at)))
                .diff(diff)
                .into());
        }
        let Some((at, current)) = real
            .or(drafts.first().copied())
            .and_then(|at| Some((at, list.rules.get(at)?.clone())))
        else {
            if absent {
                return Ok(list.report.with("position", Json::Null).into());
            }
            self.before
                .iter()
                .chain(&self.after)
                .try_for_each(|comment| list.anchor(comment).map(drop))?;
            let draft = self.wanted(&draft_comment, false);
            let request = with_fields(Request::post(&list.path), &draft);
            return Ok(list
                .change("add a draft of the rule".into(), request, |rules| {
                    rules.insert(0, draft)
                })
                .into());
        };
        let before = real.map(|_| describe(&current));
        if absent {
            let request = list.fenced(Request::delete, at);
            let change = list.change("remove the rule".into(), request, |rules| {
                drop(rules.remove(at))
            });
            return Ok(change.diff(Diff::value(key, before, None)).into());
        }
        if let Some(target) = self.destination(&list, at, real.is_none())? {
            let (request, to) = (
                list.fenced(Request::put, at).param("moveto", target),
                target - usize::from(target > at),
            );
            let diff = real.map(|_| {
                Diff::value(
                    format!("{key}: position"),
                    Some(at.to_string()),
                    Some(to.to_string()),
                )
            });
            let change = list.change("move the rule".into(), request, |rules| {
                rules.remove(at);
                rules.insert(to, current);
            });
            return Ok(change.diffs(diff).into());
        }
        let was_enabled = real.is_none() || value(&current, "enable") != "0";
        let mut wanted = self.wanted(comment, self.enabled.unwrap_or(was_enabled));
        if let (None, Some(level), Some(fields)) =
            (&self.log, current.get("log"), wanted.as_object_mut())
        {
            fields.insert("log".to_owned(), level.clone());
        }
        if real.is_some()
            && FIELDS
                .iter()
                .all(|key| value(&wanted, key) == value(&current, key))
        {
            return Ok(list.report.with("position", at).into());
        }
        let unset = FIELDS
            .into_iter()
            .filter(|key| field(&wanted, key).is_empty() && !field(&current, key).is_empty());
        let unset = Some(unset.collect::<Vec<_>>().join(",")).filter(|keys| !keys.is_empty());
        let request = with_fields(list.fenced(Request::put, at), &wanted);
        let request = unset
            .into_iter()
            .fold(request, |request, keys| request.param("delete", keys));
        let diff = Diff::value(key, before, Some(describe(&wanted)));
        Ok(list
            .change("write the rule".into(), request, |rules| {
                drop(rules.splice(at..=at, [wanted]))
            })
            .diff(diff)
            .into())
    }
}

impl Module for Rule {
    /// `None` if the list's owner does not exist.
    type Observed = Option<List>;

    fn check(&self) -> Result<()> {
        let (GuestSelector { vmid, name, node }, rule) = (&self.guest, self.wanted("", true));
        let (inserts_group, action) = (self.direction == Direction::Group, self.action.as_deref());
        let matches = FIELDS.iter().any(|key| {
            !matches!(*key, "type" | "action" | "iface" | "enable") && !value(&rule, key).is_empty()
        });
        let anchors = || self.before.iter().chain(&self.after);
        let problems = [
            (
                self.comment.trim().is_empty() || self.comment.contains(['\n', '\r']),
                "`comment` must be one line, and not empty",
            ),
            (
                matches!(self.comment.trim(), "-" | "0") || self.comment.trim().ends_with(DRAFT),
                "that `comment` is reserved",
            ),
            (
                (self.scope == Scope::Group) != self.group.is_some(),
                "`group` and `scope: group` go together",
            ),
            (
                self.scope == Scope::Node && node.is_none(),
                "`scope: node` needs `node`",
            ),
            (
                matches!(self.scope, Scope::Cluster | Scope::Group) && node.is_some(),
                "`node` needs `scope: node`",
            ),
            (
                self.scope != Scope::Guest && (vmid.is_some() || name.is_some()),
                "`vmid` and `name` name a guest, and need `scope: guest`",
            ),
            (
                self.state == Presence::Present && action.is_none(),
                "a rule needs `action`",
            ),
            (
                !inserts_group
                    && action.is_some_and(|action| !matches!(action, "ACCEPT" | "DROP" | "REJECT")),
                "`action` is ACCEPT, DROP or REJECT; a security group needs `type: group`",
            ),
            (
                inserts_group && matches,
                "a rule of `type: group` takes no match but `iface`",
            ),
            (
                (self.dport.is_some() || self.sport.is_some()) && self.proto.is_none(),
                "ports need `proto`",
            ),
            (
                anchors().count() + usize::from(self.first) > 1,
                "give only one of `before`, `after` and `first`",
            ),
            (
                anchors().any(|anchor| anchor.trim() == self.comment.trim()),
                "a rule cannot be placed relative to itself",
            ),
        ];
        refuse_if(problems)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let (pve, absent) = (observer.pve()?, self.state == Presence::Absent);
        let (mut report, mut right, mut owner) =
            (Report::new(), ("/".to_owned(), "Sys.Modify"), None);
        let path = match (self.scope, &self.group, &self.guest.node) {
            (Scope::Guest, ..) => {
                let guest = match any_guest(&self.guest, observer).await? {
                    (_, Some(guest)) => guest,
                    _ if absent => return Ok(None),
                    (search, None) => return Err(search.absent()),
                };
                (report, right) = (
                    Report::about(guest.subject()),
                    (guest.acl(), "VM.Config.Network"),
                );
                owner.insert(guest).path("/firewall/rules")
            }
            (_, Some(group), _) => {
                if absent && SECURITY_GROUP.find(&pve, group).await?.is_none() {
                    return Ok(None);
                }
                SECURITY_GROUP.must_exist(&pve, group).await?;
                group_path(group)
            }
            (.., Some(node)) => {
                right.0 = format!("/nodes/{}", segment(pve.node(node).await?.name.as_str()));
                format!("{}/firewall/rules", right.0)
            }
            _ => "/cluster/firewall/rules".to_owned(),
        };
        let wish = format!("{absent} {}", self.wanted("", self.enabled != Some(false)));
        if let Some(host) = pve.disagreement(&format!("{path} {}", self.comment), &wish) {
            return Err(Error::invalid(format!(
                "this host and {host} want the rule {:?} of {path} to be different",
                self.comment
            ))
            .help("give each host's rule its own `comment`"));
        }
        // PVE accepts a group that does not exist, and then skips the rule.
        if let Some(group) = self
            .action
            .as_ref()
            .filter(|_| self.direction == Direction::Group && !absent)
        {
            SECURITY_GROUP.must_exist(&pve, group).await?;
        }
        let listed = match &owner {
            Some(guest) => firewall_list(&pve, guest, "rules").await?,
            None => pve.shared_now(&path, &[]).await?,
        };
        let rules = rows("firewall rules", &listed)?.to_vec();
        Ok(Some(List {
            path,
            rules,
            right,
            report,
        }))
    }

    fn plan(&self, list: Self::Observed) -> Result<Plan> {
        match list {
            Some(list) => self.next(list),
            None => Ok(Report::new().with("position", Json::Null).into()),
        }
    }
}
