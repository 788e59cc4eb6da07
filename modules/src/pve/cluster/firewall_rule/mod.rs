//! `firewall_rule`
//!
//! PVE knows a rule only by its position, and puts a new one on top without checking the digest. So a new rule
//! starts as a disabled draft, which a late or repeated request can copy without harm. Moving it into place and
//! turning it into the rule are both fenced.

mod list;

use pvbook_cluster::firewall::{RuleChange, rules_at};
use pvbook_cluster::objects::{field, scope_of};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, Json, KnownArgs, Module, Observer, Plan,
    Report, Result, Scope, Spec,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use self::list::{DRAFT, FIELDS, RuleList, describe, normalised};
use super::any_guest;
use super::firewall_group::{SECURITY_GROUP, group_path};
use crate::arguments::{Presence, refuse_arguments};
use crate::pve::guest::common::GuestSelector;

const CLUSTER_RULES: &str = "/cluster/firewall/rules";

pub(super) static SPEC: Spec = Spec::pve::<Rule>("firewall_rule")
    .may_change(may_change)
    .returns(&[("position", "The rule's place in its list, from 0; null if it is absent.")])
    .example(
        "
- firewall_rule: { scope: guest, comment: https, action: ACCEPT, proto: tcp, dport: 443 }
- firewall_rule: { scope: cluster, comment: ssh from the office, action: ACCEPT, macro: SSH, source: +office }
",
    );

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Owner {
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
    scope: Owner,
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
    macro_name: Option<String>,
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

fn node_rules_path(node: &str) -> String {
    format!("/nodes/{node}/firewall/rules")
}

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let scope = match (
        args.text("scope").as_deref(),
        args.text("group"),
        args.text("node"),
    ) {
        (Some("cluster"), ..) => scope_of(CLUSTER_RULES),
        (Some("group"), Some(group), _) => scope_of(&group_path(&group)),
        (Some("node"), _, Some(node)) => scope_of(&node_rules_path(&node)),
        (Some("guest"), ..) => Scope::firewall(args.text("vmid").and_then(|id| id.parse().ok())),
        _ => {
            return vec![
                scope_of("/cluster/firewall"),
                scope_of("/nodes"),
                Scope::firewall(None),
            ];
        }
    };
    vec![scope]
}

/// Whose rules the task is about.
struct Target {
    path: String,
    /// The path in access control lists, and the privilege that a write takes there.
    acl: String,
    privilege: &'static str,
    guest: Option<Guest>,
}

impl Target {
    fn outside_guests(path: String, acl: &str) -> Self {
        Self {
            path,
            acl: acl.to_owned(),
            privilege: "Sys.Modify",
            guest: None,
        }
    }
}

enum Next {
    /// The rule is as the task wants it, at this position if it is to exist.
    Done(Option<usize>),
    Write {
        label: String,
        change: RuleChange,
        diff: Option<Diff>,
    },
}

impl Next {
    fn write(label: impl Into<String>, change: RuleChange, diff: Option<Diff>) -> Self {
        let label = label.into();
        Self::Write {
            label,
            change,
            diff,
        }
    }
}

struct Observed {
    target: Target,
    list: RuleList,
    next: Next,
}

impl Rule {
    fn wanted(&self, comment: &str, enabled: bool) -> Json {
        json!({
            "type": self.direction, "action": self.action, "macro": self.macro_name, "proto": self.proto,
            "source": self.source, "dest": self.dest, "sport": self.sport, "dport": self.dport,
            "icmp-type": self.icmp_type, "iface": self.iface, "log": self.log,
            "enable": enabled, "comment": comment,
        })
    }

    /// `None` if the task removes a rule from a guest or a group that does not exist.
    async fn target(&self, observer: &Observer) -> Result<Option<Target>> {
        let pve = observer.pve()?;
        let removes = self.state == Presence::Absent;
        if self.scope == Owner::Guest {
            return match any_guest(&self.guest, observer).await? {
                (_, Some(guest)) => Ok(Some(Target {
                    path: guest.path("/firewall/rules"),
                    acl: guest.acl(),
                    privilege: "VM.Config.Network",
                    guest: Some(guest),
                })),
                _ if removes => Ok(None),
                (search, None) => Err(search.absent()),
            };
        }
        if let Some(group) = &self.group {
            if removes && SECURITY_GROUP.find(&pve, group).await?.is_none() {
                return Ok(None);
            }
            SECURITY_GROUP.must_exist(&pve, group).await.at("group")?;
            return Ok(Some(Target::outside_guests(group_path(group), "/")));
        }
        if let Some(node) = &self.guest.node {
            let node = pve.node(node).await.at("node")?.name;
            let path = node_rules_path(node.as_str());
            return Ok(Some(Target::outside_guests(
                path,
                &format!("/nodes/{node}"),
            )));
        }
        Ok(Some(Target::outside_guests(CLUSTER_RULES.to_owned(), "/")))
    }

    /// The position of the rule that `before` or `after` names.
    fn anchor(&self, list: &RuleList) -> Result<Option<usize>> {
        match (&self.before, &self.after) {
            (Some(comment), _) => list.require(comment).map(Some).at("before"),
            (_, Some(comment)) => list.require(comment).map(Some).at("after"),
            _ => Ok(None),
        }
    }

    /// The position that the rule has to move to, if it is out of place. A draft goes right next to its anchor, or
    /// else to the end.
    fn destination(
        &self,
        list: &RuleList,
        position: usize,
        is_draft: bool,
    ) -> Result<Option<usize>> {
        let (in_front_of, is_in_order) = match self.anchor(list)? {
            Some(anchor) if self.before.is_some() => (anchor, position < anchor),
            Some(anchor) => (anchor + 1, position > anchor),
            None if self.first => (0, true),
            None => (list.rules.len(), true),
        };
        let (destination, in_between) = if in_front_of > position {
            (in_front_of - 1, position + 1..in_front_of)
        } else {
            (in_front_of, in_front_of..position)
        };
        let must_be_adjacent = is_draft || self.first;
        if is_in_order && (!must_be_adjacent || list.has_only_drafts(in_between)) {
            return Ok(None);
        }
        Ok(Some(destination))
    }

    fn next(&self, list: &RuleList) -> Result<Next> {
        let comment = self.comment.trim();
        let name = format!("firewall rule {comment:?}");
        let draft_comment = format!("{comment}{DRAFT}");
        let existing = list.find(comment).at("comment")?;
        let drafts = list.with_comment(&draft_comment);
        let removes = self.state == Presence::Absent;

        if let Some(&(position, _)) = drafts.first()
            && (removes || existing.is_some() || drafts.len() > 1)
        {
            let label = format!("remove spare draft {}", drafts.len());
            let diff = Diff::value(format!("{name}: spare draft"), Some("present".into()), None);
            return Ok(Next::write(
                label,
                RuleChange::Remove { position },
                Some(diff),
            ));
        }
        let Some((position, current)) = existing.or(drafts.first().copied()) else {
            if removes {
                return Ok(Next::Done(None));
            }
            self.anchor(list)?;
            let draft = self.wanted(&draft_comment, false);
            return Ok(Next::write(
                "add a draft of the rule",
                RuleChange::Add(draft),
                None,
            ));
        };
        let before = existing.map(|_| describe(current));
        if removes {
            let diff = Diff::value(name, before, None);
            return Ok(Next::write(
                "remove the rule",
                RuleChange::Remove { position },
                Some(diff),
            ));
        }

        let is_draft = existing.is_none();
        if let Some(to) = self.destination(list, position, is_draft)? {
            let mut diff = None;
            if !is_draft {
                let key = format!("{name}: position");
                diff = Some(Diff::value(
                    key,
                    Some(position.to_string()),
                    Some(to.to_string()),
                ));
            }
            return Ok(Next::write(
                "move the rule",
                RuleChange::Move { from: position, to },
                diff,
            ));
        }

        let was_enabled = is_draft || normalised(current, "enable") != "0";
        let mut rule = self.wanted(comment, self.enabled.unwrap_or(was_enabled));
        if self.log.is_none() {
            rule["log"] = current["log"].clone();
        }
        let is_same = |key: &&str| normalised(&rule, key) == normalised(current, key);
        if !is_draft && FIELDS.iter().all(is_same) {
            return Ok(Next::Done(Some(position)));
        }
        let diff = Diff::value(name, before, Some(describe(&rule)));
        Ok(Next::write(
            "write the rule",
            RuleChange::Replace { position, rule },
            Some(diff),
        ))
    }

    /// Whether the task limits which packets the rule is about, other than by `iface`.
    fn has_matches(&self) -> bool {
        let rule = self.wanted("", true);
        FIELDS
            .iter()
            .filter(|key| !matches!(**key, "type" | "action" | "iface" | "enable"))
            .any(|key| !normalised(&rule, key).is_empty())
    }
}

impl Module for Rule {
    /// `None` if the list's owner does not exist.
    type Observed = Option<Observed>;

    fn check(&self) -> Result<()> {
        let GuestSelector { vmid, name, node } = &self.guest;
        let comment = self.comment.trim();
        let inserts_group = self.direction == Direction::Group;
        let action = self.action.as_deref();
        let anchor = self.before.as_ref().or(self.after.as_ref());
        let anchor_argument = if self.after.is_some() {
            "after"
        } else {
            "before"
        };
        let placements = [self.before.is_some(), self.after.is_some(), self.first];
        refuse_arguments([
            (
                comment.is_empty() || self.comment.contains(['\n', '\r']),
                "comment",
                "`comment` must be one line, and not empty",
            ),
            (
                matches!(comment, "-" | "0") || comment.ends_with(DRAFT),
                "comment",
                "that `comment` is reserved",
            ),
            (
                (self.scope == Owner::Group) != self.group.is_some(),
                if self.group.is_some() {
                    "group"
                } else {
                    "scope"
                },
                "`group` and `scope: group` go together",
            ),
            (
                self.scope == Owner::Node && node.is_none(),
                "scope",
                "`scope: node` needs `node`",
            ),
            (
                matches!(self.scope, Owner::Cluster | Owner::Group) && node.is_some(),
                "node",
                "`node` needs `scope: node`",
            ),
            (
                self.scope != Owner::Guest && (vmid.is_some() || name.is_some()),
                if vmid.is_some() { "vmid" } else { "name" },
                "`vmid` and `name` name a guest, and need `scope: guest`",
            ),
            (
                self.state == Presence::Present && action.is_none(),
                "action",
                "a rule needs `action`",
            ),
            (
                !inserts_group && !matches!(action, None | Some("ACCEPT" | "DROP" | "REJECT")),
                "action",
                "`action` is ACCEPT, DROP or REJECT; a security group needs `type: group`",
            ),
            (
                inserts_group && self.has_matches(),
                "type",
                "a rule of `type: group` takes no match but `iface`",
            ),
            (
                inserts_group && self.scope == Owner::Group && self.state == Presence::Present,
                "type",
                "a security group cannot insert another",
            ),
            (
                (self.dport.is_some() || self.sport.is_some()) && self.proto.is_none(),
                if self.dport.is_some() {
                    "dport"
                } else {
                    "sport"
                },
                "ports need `proto`",
            ),
            (
                placements.iter().filter(|is_given| **is_given).count() > 1,
                anchor_argument,
                "give only one of `before`, `after` and `first`",
            ),
            (
                anchor.is_some_and(|anchor| anchor.trim() == comment),
                anchor_argument,
                "a rule cannot be placed relative to itself",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let Some(target) = self.target(observer).await? else {
            return Ok(None);
        };
        let path = target.path.clone();
        let removes = self.state == Presence::Absent;
        let wish = format!("{removes} {}", self.wanted("", self.enabled != Some(false)));
        if let Some(host) = pve.disagreement(&format!("{path} {}", self.comment), &wish) {
            let message = format!(
                "this host and {host} want the rule {:?} of {path} to be different",
                self.comment
            );
            return Err(Error::invalid(message)
                .help("give each host's rule its own `comment`")
                .at("comment"));
        }
        // PVE accepts a group that does not exist, and then skips the rule.
        if let Some(group) = &self.action
            && self.direction == Direction::Group
            && !removes
        {
            SECURITY_GROUP.must_exist(&pve, group).await.at("action")?;
        }
        let rules = pve.objects(rules_at(&path)).await?;
        let list = RuleList { path, rules };
        let next = self.next(&list)?;
        if let Next::Write { change, .. } = &next
            && let RuleChange::Add(rule) | RuleChange::Replace { rule, .. } = change
        {
            for key in ["source", "dest"] {
                let address = field(rule, key);
                pve.check_firewall_address(address.trim(), target.guest.as_ref())
                    .await
                    .at(key)?;
            }
        }
        // A draft is disabled, so neither adding nor moving it changes what gets in. Only those two have no diff.
        if let Next::Write {
            change,
            diff: Some(_),
            ..
        } = &next
        {
            let effect = Effect::firewall_rule(&list.path, change.clone());
            pve.check_lockout(&[effect]).await?;
        }
        Ok(Some(Observed { target, list, next }))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let Some(Observed { target, list, next }) = observed else {
            return Ok(Report::new().with("position", Json::Null).into());
        };
        let report = match &target.guest {
            Some(guest) => Report::about(guest.subject()),
            None => Report::new(),
        };
        Ok(match next {
            Next::Done(position) => report.with("position", position).into(),
            Next::Write {
                label,
                change,
                diff,
            } => {
                let step = list
                    .step(label, change)
                    .requires(target.acl, target.privilege);
                Change::new(report).step(step).diffs(diff).into()
            }
        })
    }
}
