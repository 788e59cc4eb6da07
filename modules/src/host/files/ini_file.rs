use std::ops::Range;

use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::entry::Kind;
use super::{Access, File, Probe, TextFile, WriteOptions};
use crate::arguments::{Presence, yes};

pub(super) static SPEC: Spec = Spec::host::<IniFile>("ini_file")
    .collections(&["community.general"])
    .refuses(REFUSED)
    .example("- ini_file:\n    path: /etc/systemd/journald.conf\n    section: Journal\n    option: SystemMaxUse\n    value: 200M\n")
    .returns(&[("path", "The file."), ("msg", "What was done."), ("backup_file", "The backup's path.")]);

/// Sets or removes an option or a section of an INI file.
#[derive(Deserialize, JsonSchema)]
struct IniFile {
    /// The file.
    #[schemars(extend("x-aliases" = ["dest"]))]
    path: String,
    /// The section. Without one, the option comes before the first section.
    section: Option<String>,
    /// Among sections of one name, picks the first that has these options.
    #[serde(default)]
    section_has_values: Vec<Condition>,
    /// The option. Without one, the task is about the whole section.
    option: Option<String>,
    /// The option's value.
    value: Option<String>,
    /// Values for an option that is repeated.
    values: Option<Vec<String>>,
    /// Whether the option or section should be there. By default it should.
    #[serde(default)]
    state: Presence,
    /// Remove the option's other values.
    #[serde(default = "yes")]
    exclusive: bool,
    /// Write `a=b` instead of `a = b`.
    #[serde(default)]
    no_extra_spaces: bool,
    /// Leave a line that differs only by the spaces around `=`.
    #[serde(default)]
    ignore_spaces: bool,
    /// Allow an option with no `=` and no value.
    #[serde(default)]
    allow_no_value: bool,
    /// Reuse a line on which the option is commented out.
    #[serde(default = "yes")]
    modify_inactive_option: bool,
    /// Make the file if it is missing.
    #[serde(default = "yes")]
    create: bool,
    /// If the path is a symbolic link, edit what it leads to instead of replacing it.
    #[serde(default)]
    follow: bool,
    /// Keep a dated copy of the old file.
    #[serde(default)]
    backup: bool,
    #[serde(flatten)]
    access: Access,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Condition {
    option: String,
    value: Option<String>,
    #[serde(default)]
    values: Vec<String>,
}

/// A line that sets an option.
struct Setting<'a> {
    active: bool,
    value: &'a str,
}

fn setting<'a>(line: &'a str, option: &str) -> Option<Setting<'a>> {
    const BLANK: [char; 2] = [' ', '\t'];
    let line = line.trim_start_matches(BLANK).trim_end_matches('\n');
    let uncommented = line.strip_prefix(['#', ';']);
    let rest = uncommented
        .unwrap_or(line)
        .trim_start_matches(BLANK)
        .strip_prefix(option)?
        .trim_start_matches(BLANK);
    let value = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix('=')?.trim_start_matches(BLANK)
    };
    Some(Setting {
        active: uncommented.is_none(),
        value,
    })
}

impl Condition {
    fn holds(&self, lines: &[String]) -> bool {
        let wanted: Vec<&str> = self
            .value
            .iter()
            .chain(&self.values)
            .map(String::as_str)
            .collect();
        let mut settings = lines.iter().filter_map(|line| setting(line, &self.option));
        settings.any(|setting| wanted.is_empty() || wanted.contains(&setting.value))
    }
}

impl IniFile {
    fn section(&self) -> Option<&str> {
        self.section.as_deref().filter(|name| !name.is_empty())
    }

    fn option(&self) -> Option<&str> {
        self.option.as_deref().filter(|name| !name.is_empty())
    }

    fn values(&self) -> Vec<&str> {
        let all = self
            .value
            .iter()
            .chain(self.values.iter().flatten())
            .map(String::as_str);
        all.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    fn line(&self, option: &str, value: Option<&str>) -> String {
        match value {
            None => format!("{option}\n"),
            Some(value) if self.no_extra_spaces => format!("{option}={value}\n"),
            Some(value) => format!("{option} = {value}\n"),
        }
    }

    /// The section's lines, its heading included.
    fn locate(&self, lines: &[String]) -> Option<Range<usize>> {
        let end = |from: usize| {
            (from..lines.len())
                .find(|&i| lines[i].starts_with('['))
                .unwrap_or(lines.len())
        };
        let Some(name) = self.section() else {
            return Some(0..end(0));
        };
        let is_heading = |line: &str| {
            let rest = line
                .strip_prefix('[')
                .and_then(|line| line.trim_start().strip_prefix(name.trim()));
            rest.is_some_and(|rest| rest.trim_start().starts_with(']'))
        };
        let sections = (0..lines.len())
            .filter(|&i| is_heading(&lines[i]))
            .map(|i| i..end(i + 1));
        sections.into_iter().find(|range| {
            self.section_has_values
                .iter()
                .all(|c| c.holds(&lines[range.clone()]))
        })
    }

    fn set(&self, body: &mut Vec<String>, option: &str) -> &'static str {
        let before = body.clone();
        let values = self.values();
        let mut missing: Vec<Option<&str>> = if values.is_empty() {
            vec![None]
        } else {
            values.into_iter().map(Some).collect()
        };
        let mut spare = Vec::new();
        for (index, line) in before.iter().enumerate() {
            let Some(found) =
                setting(line, option).filter(|s| s.active || self.modify_inactive_option)
            else {
                continue;
            };
            match missing
                .iter()
                .position(|value| value.is_none_or(|value| value == found.value))
            {
                Some(position) => {
                    let value = missing.remove(position);
                    if !(self.ignore_spaces
                        && found.active
                        && value.unwrap_or_default() == found.value)
                    {
                        body[index] = self.line(
                            option,
                            value.filter(|v| !(v.is_empty() && self.allow_no_value)),
                        );
                    }
                }
                None => spare.push(index),
            }
        }
        if self.exclusive && !self.allow_no_value {
            for index in spare {
                body[index] = if missing.is_empty() {
                    String::new()
                } else {
                    self.line(option, missing.remove(0))
                };
            }
            body.retain(|line| !line.is_empty());
        }
        if missing.is_empty() {
            return if *body == before {
                "OK"
            } else {
                "option changed"
            };
        }
        let is_filler =
            |line: &String| line.trim().is_empty() || line.trim_start().starts_with(['#', ';']);
        let at = body
            .iter()
            .rposition(|line| !is_filler(line))
            .map_or(0, |index| index + 1);
        body.splice(
            at..at,
            missing.into_iter().map(|value| self.line(option, value)),
        );
        "option added"
    }

    fn add_section(&self, lines: &mut Vec<String>) -> &'static str {
        lines.push(format!("[{}]\n", self.section().unwrap_or_default()));
        for condition in self
            .section_has_values
            .iter()
            .filter(|c| Some(c.option.as_str()) != self.option())
        {
            let values: Vec<_> = condition.value.iter().chain(&condition.values).collect();
            if values.is_empty() && self.allow_no_value {
                lines.push(self.line(&condition.option, None));
            }
            lines.extend(
                values
                    .into_iter()
                    .map(|value| self.line(&condition.option, Some(value))),
            );
        }
        let Some(option) = self.option() else {
            return "only section added";
        };
        let mut body = Vec::new();
        self.set(&mut body, option);
        lines.extend(body);
        "section and option added"
    }

    fn apply(&self, lines: &mut Vec<String>) -> &'static str {
        let present = self.state == Presence::Present;
        let Some(range) = self.locate(lines) else {
            return if present {
                self.add_section(lines)
            } else {
                "OK"
            };
        };
        let mut body = lines[range.clone()].to_vec();
        let message = match self.option() {
            Some(option) if present => self.set(&mut body, option),
            Some(option) => {
                let values = self.values();
                let goes =
                    |s: Setting<'_>| s.active && (self.exclusive || values.contains(&s.value));
                body.retain(|line| !setting(line, option).is_some_and(goes));
                if body.len() == range.len() {
                    "OK"
                } else {
                    "option changed"
                }
            }
            None if present || body.is_empty() => "OK",
            None => {
                body.clear();
                "section removed"
            }
        };
        lines.splice(range, body);
        message
    }
}

impl Module for IniFile {
    /// The file, and the permissions that it does not get unless the task gives a `mode`.
    type Observed = (File, u32);

    fn check(&self) -> Result<()> {
        if self.value.is_some() && self.values.is_some() {
            return Err(Error::invalid("value and values exclude each other"));
        }
        if self.state == Presence::Present
            && self.option().is_some()
            && self.values().is_empty()
            && !self.allow_no_value
        {
            return Err(Error::invalid(
                "give value or values, or set allow_no_value",
            ));
        }
        self.access.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let through_link =
            "if [ -L \"$f\" ] && [ -f \"$f\" ]; then pv_field content; cat <\"$f\" || exit; fi";
        let file = Probe::new(&self.path)
            .follow(self.follow)
            .content()
            .also(through_link)
            .on(observer)
            .await?;
        let withheld = file.withheld_for(observer, &self.values().join("\n"));
        Ok((file, withheld))
    }

    fn plan(&self, (file, withheld): Self::Observed) -> Result<Plan> {
        let saved = TextFile::read(file.editable(self.create)?);
        let mut lines = saved.whole_lines();
        // Ansible starts a new file with a blank line.
        if lines.is_empty() {
            lines.push("\n".to_owned());
        }
        let before = lines.clone();
        let message = self.apply(&mut lines);
        let stays_empty = lines == before && saved.lines().is_empty();
        let content = saved.with_whole_lines(&lines.concat())?;
        let report = Report::new()
            .with("path", file.path.as_str())
            .with("msg", message)
            .with("diff", file.content_result_diff(&content));
        let edit = if stays_empty {
            file.adjust(&self.access)?
        } else {
            let options = WriteOptions {
                backup: self.backup,
                parents: true,
                withheld,
                ..WriteOptions::new(&self.access)
            };
            file.edit(&content, options)?
        };
        if file.kind() == Some(Kind::Link) && edit.is_none() && self.access.mode.is_some() {
            return Ok(report
                .warn("the mode was not set, as the path is a link and follow is off")
                .into());
        }
        Ok(file.conclude(edit, report))
    }
}
