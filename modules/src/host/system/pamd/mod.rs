//! `pamd`

mod rule;

use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::{refuse_arguments, unless_empty, word_of};
use crate::host::admin::{PlannedSteps, check_file_name, check_line, check_word};
use crate::host::files::{Access, File, Probe, WriteOptions};
use rule::Rule;

pub(super) static SPEC: Spec = Spec::host::<Pamd>("pamd")
    .collections(&["community.general", "ansible.builtin"])
    .example("- pamd:\n    name: su\n    type: auth\n    control: sufficient\n    module_path: pam_rootok.so\n    state: after\n    new_type: auth\n    new_control: required\n    new_module_path: pam_wheel.so\n")
    .returns(&[
        ("change_count", "How many rules were changed, added or removed."),
        ("backupdest", "The copy of the old file, if one was made."),
    ]);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RuleType {
    Account,
    Auth,
    Password,
    Session,
    #[serde(rename = "-account")]
    QuietAccount,
    #[serde(rename = "-auth")]
    QuietAuth,
    #[serde(rename = "-password")]
    QuietPassword,
    #[serde(rename = "-session")]
    QuietSession,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    Updated,
    Before,
    After,
    ArgsPresent,
    ArgsAbsent,
    Absent,
}

/// Changes the rules of a PAM service. As in Ansible, a change lays out all of the file's rules anew.
#[derive(Deserialize, JsonSchema)]
struct Pamd {
    /// The service, such as `sshd`.
    name: String,
    /// The type of the rules to look for.
    #[serde(rename = "type")]
    kind: RuleType,
    /// Their control, such as `required` or `[success=1 default=ignore]`.
    control: String,
    /// Their module.
    module_path: String,
    /// What to do with each such rule: change it, put a new one beside it, change its arguments, or remove it.
    #[serde(default)]
    state: State,
    /// The type of the changed or new rule.
    new_type: Option<RuleType>,
    /// Its control.
    #[serde(default, deserialize_with = "unless_empty")]
    new_control: Option<String>,
    /// Its module.
    #[serde(default, deserialize_with = "unless_empty")]
    new_module_path: Option<String>,
    /// Its arguments; or those to add or remove.
    module_arguments: Option<Vec<String>>,
    /// The folder of the services, by default `/etc/pam.d`.
    path: Option<String>,
    /// Keep a dated copy of the old file.
    #[serde(default)]
    backup: bool,
}

/// Whether the nearest of these lines that is neither empty nor a comment has a rule like `rule`.
fn begins_with<'a>(mut lines: impl Iterator<Item = &'a String>, rule: &Rule) -> bool {
    let nearest = lines.find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    nearest
        .and_then(|line| Rule::parse(line))
        .is_some_and(|other| other.is_like(rule))
}

impl Pamd {
    fn arguments(&self) -> Option<Vec<String>> {
        let given = self.module_arguments.as_ref()?;
        Some(given.iter().flat_map(|text| rule::split(text)).collect())
    }

    /// `rule` with the `new_` arguments and the `module_arguments` that the task gives.
    fn updated(&self, rule: &Rule) -> Rule {
        let old = rule.clone();
        Rule {
            kind: self.new_type.as_ref().map_or(old.kind, word_of),
            control: self
                .new_control
                .as_deref()
                .map_or(old.control, rule::plain_control),
            module: self.new_module_path.clone().unwrap_or(old.module),
            arguments: self.arguments().unwrap_or(old.arguments),
        }
    }

    /// What takes the place of a rule that the task is about, which stands between these lines.
    fn replacement(&self, rule: &Rule, above: &[String], below: &[String]) -> Vec<Rule> {
        let mut own = rule.clone();
        let arguments = self.arguments().unwrap_or_default();
        let neighbour = Rule {
            arguments: arguments.clone(),
            ..self.updated(rule)
        };
        match self.state {
            State::Absent => return Vec::new(),
            State::Before if !begins_with(above.iter().rev(), &neighbour) => {
                return vec![neighbour, own];
            }
            State::After if !begins_with(below.iter(), &neighbour) => return vec![own, neighbour],
            State::Before | State::After => {}
            State::Updated => own = self.updated(rule),
            State::ArgsAbsent => own
                .arguments
                .retain(|argument| !arguments.contains(argument)),
            State::ArgsPresent => {
                for argument in &arguments {
                    own.set_argument(argument);
                }
            }
        }
        vec![own]
    }
}

impl Module for Pamd {
    type Observed = File;

    fn check(&self) -> Result<()> {
        check_file_name("name", &self.name)?;
        if let Some(module) = &self.new_module_path {
            check_word("new_module_path", module)?;
        }
        check_line(
            "new_control",
            self.new_control.as_deref().unwrap_or_default(),
        )?;
        let arguments = self.arguments().unwrap_or_default();
        check_line("module_arguments", &arguments.join(" "))?;
        let new_parts = [
            self.new_type.is_some(),
            self.new_control.is_some(),
            self.new_module_path.is_some(),
        ];
        refuse_arguments([
            (
                self.new_control
                    .as_deref()
                    .is_some_and(|control| !rule::is_valid_control(control)),
                "new_control",
                "`new_control` is not one that PAM knows",
            ),
            (
                matches!(self.state, State::Before | State::After) && new_parts.contains(&false),
                "state",
                "a new rule needs `new_type`, `new_control` and `new_module_path`",
            ),
            (
                matches!(self.state, State::ArgsPresent | State::ArgsAbsent)
                    && self.module_arguments.is_none(),
                "state",
                "this `state` needs `module_arguments`",
            ),
            (
                self.state == State::ArgsPresent
                    && arguments.iter().any(|one| one.starts_with('[')),
                "module_arguments",
                "an argument in brackets needs `state: updated`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<File> {
        let path = format!(
            "{}/{}",
            self.path.as_deref().unwrap_or("/etc/pam.d"),
            self.name
        );
        Probe::new(&path).follow(true).content().on(observer).await
    }

    fn plan(&self, file: File) -> Result<Plan> {
        file.editable(false)?;
        let sought = Rule {
            kind: word_of(&self.kind),
            control: self.control.clone(),
            module: self.module_path.clone(),
            arguments: Vec::new(),
        };
        let before = file.lines()?;
        let mut after = Vec::new();
        let mut change_count = 0;
        for (index, line) in before.iter().enumerate() {
            match Rule::parse(line) {
                Some(_) if line.ends_with('\\') => {
                    let problem =
                        format!("line {} of {} goes on in the next", index + 1, file.path);
                    return Err(Error::failed(problem).help("put the rule on one line"));
                }
                Some(rule) if rule.is_like(&sought) => {
                    let rules = self.replacement(&rule, &after, before.split_at(index + 1).1);
                    after.extend(rules.iter().map(Rule::to_string));
                    change_count += usize::from(rules != [rule]);
                }
                Some(rule) => after.push(rule.to_string()),
                None => after.push(line.clone()),
            }
        }
        let access = Access::default();
        let options = WriteOptions {
            backup: self.backup,
            ..WriteOptions::new(&access)
        };
        let mut edit = None;
        if change_count > 0 {
            edit = file.edit_lines(&after, options)?;
        }
        let backup = edit.as_ref().and_then(|edit| edit.backup.clone());
        let mut work = PlannedSteps::default();
        work.edit(edit);
        let report = Report::new().with("change_count", change_count);
        Ok(work.plan(report.with("backupdest", backup.unwrap_or_default())))
    }
}
