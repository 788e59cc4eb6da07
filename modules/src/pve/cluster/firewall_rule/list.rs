//! One list of firewall rules: finding a rule by its comment, and the request for each change.

use std::ops::Range;

use pvbook_cluster::firewall::RuleChange;
use pvbook_cluster::objects::field;
use pvbook_converge::{Effect, Error, Json, Result, Step};
use pvbook_pve::Request;

/// What the comment of a draft ends with.
pub(super) const DRAFT: &str = " [pvbook draft]";

/// All that PVE stores of a rule, besides its comment.
pub(super) const FIELDS: [&str; 12] = [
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

/// A field in the form in which two rules are compared.
pub(super) fn normalised(rule: &Json, key: &str) -> String {
    match (key, field(rule, key).replace(' ', "")) {
        ("log", level) if level == "nolog" => String::new(),
        ("enable", flag) if flag.is_empty() => "0".to_owned(),
        ("macro", name) => name.to_lowercase(),
        (_, text) => text,
    }
}

pub(super) fn describe(rule: &Json) -> String {
    let mut pairs = Vec::new();
    for key in FIELDS {
        if !normalised(rule, key).is_empty() {
            pairs.push(format!("{key}={}", field(rule, key)));
        }
    }
    pairs.join(" ")
}

fn with_fields(mut request: Request, rule: &Json) -> Request {
    for key in FIELDS {
        let value = field(rule, key);
        if !value.is_empty() {
            request = request.param(key, value.replace(' ', ""));
        }
    }
    request.param("comment", field(rule, "comment"))
}

pub(super) struct RuleList {
    pub path: String,
    pub rules: Vec<Json>,
}

impl RuleList {
    /// Each with its position.
    pub fn with_comment(&self, comment: &str) -> Vec<(usize, &Json)> {
        self.rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| field(rule, "comment").trim() == comment.trim())
            .collect()
    }

    pub fn find(&self, comment: &str) -> Result<Option<(usize, &Json)>> {
        let found = self.with_comment(comment);
        if found.len() > 1 {
            let positions: Vec<usize> = found.iter().map(|(position, _)| *position).collect();
            let path = &self.path;
            let message =
                format!("the rules at {positions:?} of {path} all have the comment {comment:?}");
            let help = "a rule is known by its comment, so give each its own; nothing was changed";
            return Err(Error::failed(message).help(help));
        }
        Ok(found.first().copied())
    }

    /// The position of a rule that has to exist.
    pub fn require(&self, comment: &str) -> Result<usize> {
        match self.find(comment)? {
            Some((position, _)) => Ok(position),
            None => Err(Error::setup(format!(
                "{} has no rule with the comment {comment:?}",
                self.path
            ))),
        }
    }

    pub fn has_only_drafts(&self, positions: Range<usize>) -> bool {
        let is_draft = |rule| field(rule, "comment").ends_with(DRAFT);
        self.rules
            .get(positions)
            .is_some_and(|rules| rules.iter().all(is_draft))
    }

    pub fn step(&self, label: String, change: RuleChange) -> Step {
        let request = self.request(&change);
        Step::api(label, request, Effect::firewall_rule(&self.path, change))
            .wait_before_resending()
            .exclusive(&self.path)
    }

    fn request(&self, change: &RuleChange) -> Request {
        match change {
            RuleChange::Add(rule) => with_fields(Request::post(&self.path), rule),
            RuleChange::Remove { position } => self.fenced(Request::delete, *position),
            RuleChange::Move { from, to } => {
                // `moveto` is the position, before the move, of the rule to go in front of (pve-firewall,
                // `update_rule` in API2/Firewall/Rules.pm).
                let in_front_of = if to > from { to + 1 } else { *to };
                self.fenced(Request::put, *from)
                    .param("moveto", in_front_of)
            }
            RuleChange::Replace { position, rule } => {
                let request = with_fields(self.fenced(Request::put, *position), rule);
                let current = self.rules.get(*position).unwrap_or(&Json::Null);
                let unset: Vec<&str> = FIELDS
                    .into_iter()
                    .filter(|key| field(rule, key).is_empty() && !field(current, key).is_empty())
                    .collect();
                if unset.is_empty() {
                    return request;
                }
                request.param("delete", unset.join(","))
            }
        }
    }

    /// A write to one rule that fails if the list has changed in any way. Every rule carries the list's digest.
    fn fenced(&self, request: fn(String) -> Request, position: usize) -> Request {
        let digest = self.rules.first().map(|rule| field(rule, "digest"));
        request(format!("{}/{position}", self.path)).param("digest", digest.unwrap_or_default())
    }
}
