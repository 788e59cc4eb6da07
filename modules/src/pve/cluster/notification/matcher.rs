//! `pve_notification_matcher`

use pvbook_converge::{AtArgument, Error, Json, Module, Observer, Plan, Result, Spec};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{COMMENT, MATCHER, Section, check_name, with_races};
use crate::arguments::{Presence, word_of};
use crate::pve::cluster::fields::{disable, sorted_items};
use crate::pve::cluster::object::{Observed, RETURNS};
use crate::pve::cluster::values::{Rule, Rules, check_values};

const RULES: Rules = &[
    COMMENT,
    (
        "match-field",
        Rule::Pattern(
            r"(exact|regex):[A-Za-z0-9_][A-Za-z0-9._-]*=[^\r\n]*",
            "items such as `exact:type=vzdump,replication` or `regex:hostname=^pve`",
        ),
    ),
    (
        "match-calendar",
        Rule::Pattern(
            r"([A-Za-z.,]+ +)?[0-9]{1,2}(:[0-9]{1,2})? *- *[0-9]{1,2}(:[0-9]{1,2})?",
            "times such as `8-17` or `mon..fri 8:00-17:30`",
        ),
    ),
];

pub(in crate::pve::cluster) static MATCHER_SPEC: Spec =
    Spec::pve::<Matcher>("pve_notification_matcher")
        .returns(RETURNS)
        .may_change(|args| MATCHER.may_change(args))
        .example(
            "
- pve_notification_matcher:
    name: failed-backups
    match_severity: [warning, error]
    match_field: [\"exact:type=vzdump\"]
    target: [mail, chat]
- pve_notification_matcher: { name: default-matcher, enabled: false }
",
        );

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Info,
    Notice,
    Warning,
    Error,
    Unknown,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    All,
    Any,
}

/// Creates, changes or removes a matcher, which sends the notifications that pass its tests to its targets. It needs
/// PVE 8.1.
///
/// A matcher without tests passes every notification.
#[derive(Deserialize, JsonSchema)]
struct Matcher {
    /// The matcher's name.
    name: String,
    /// All targets that it sends to.
    target: Option<Vec<String>>,
    /// One test, which a notification passes if it has any of these severities.
    match_severity: Option<Vec<Severity>>,
    /// A test for each item: `exact:FIELD=VALUE,VALUE` or `regex:FIELD=REGEX`. PVE's fields are `type`, `hostname` and
    /// `job-id`.
    match_field: Option<Vec<String>>,
    /// A test for each item, which is a time such as `mon..fri 8:00-17:00`.
    match_calendar: Option<Vec<String>>,
    /// Whether a notification must pass all tests, which is PVE's default, or any.
    mode: Option<Mode>,
    /// Send those that do not pass.
    invert_match: Option<bool>,
    /// Whether it is in force. A new one is.
    enabled: Option<bool>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

/// An item of `match-field` as PVE writes it back: without space around an exact value.
fn stored_test(test: &str) -> String {
    match test.split_once('=') {
        Some((field, values)) if field.starts_with("exact:") => {
            let values: Vec<&str> = values.split(',').map(str::trim).collect();
            format!("{field}={}", values.join(","))
        }
        _ => test.trim().to_owned(),
    }
}

impl Matcher {
    /// The severities are one item. As several, they would be tests of which `mode: all` wants each to pass.
    fn severity_test(&self) -> Option<Vec<String>> {
        let mut levels = self.match_severity.clone()?;
        levels.sort();
        levels.dedup();
        let test = levels.iter().map(word_of).collect::<Vec<_>>().join(",");
        Some(Vec::from_iter((!test.is_empty()).then_some(test)))
    }

    fn fields(&self) -> Json {
        let field_tests: Option<Vec<String>> = self
            .match_field
            .as_ref()
            .map(|tests| tests.iter().map(|test| stored_test(test)).collect());
        json!({
            "target": self.target, "match-severity": self.severity_test(), "match-field": field_tests,
            "match-calendar": self.match_calendar, "mode": self.mode, "invert-match": self.invert_match,
            "disable": disable(self.enabled), "comment": self.comment,
        })
    }
}

impl Module for Matcher {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        check_values(&self.fields(), RULES)?;
        for (position, test) in self.match_field.iter().flatten().enumerate() {
            let regex = test
                .strip_prefix("regex:")
                .and_then(|rest| rest.split_once('='));
            // PVE compiles it with this same library.
            if let Some(Err(problem)) = regex.map(|(_, regex)| Regex::new(regex)) {
                let error =
                    Error::invalid(format!("PVE cannot use this regular expression: {problem}"));
                return Err(error.at(position).at("match_field"));
            }
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        if let Some(section) = Section::find(&pve, &self.name).await.at("name")? {
            section.check("matcher", self.state).at("name")?;
        }
        let object = MATCHER.object(&self.name, self.state, self.fields());
        let observed = object.observe(observer).await?;
        for name in observed
            .sets("target")
            .map(sorted_items)
            .unwrap_or_default()
        {
            let found = Section::find(&pve, &name).await?;
            if found.is_none_or(|section| section.is_matcher()) {
                let error = Error::setup(format!("there is no notification target `{name}`"));
                return Err(error
                    .about(name)
                    .help("an earlier task can create it")
                    .at("target"));
            }
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan_with(with_races)
    }
}
