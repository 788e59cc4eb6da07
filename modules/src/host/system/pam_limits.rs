use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::{refuse_arguments, word_of};
use crate::host::admin::{check_line, check_word};
use crate::host::files::{Access, File, Probe, WriteOptions, finish};

pub(super) static SPEC: Spec = Spec::host::<PamLimits>("pam_limits")
    .collections(&["community.general", "ansible.builtin"])
    .example("- pam_limits:\n    domain: postgres\n    limit_type: soft\n    limit_item: nofile\n    value: 65536\n")
    .returns(&[
        ("msg", "The limit's line."),
        ("backup_file", "The copy of the old file, if one was made."),
    ]);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LimitType {
    Soft,
    Hard,
    #[serde(rename = "-")]
    Both,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Item {
    As,
    Chroot,
    Core,
    Cpu,
    Data,
    Fsize,
    Locks,
    Maxlogins,
    Maxsyslogins,
    Memlock,
    Msgqueue,
    Nice,
    Nofile,
    Nproc,
    Priority,
    Rss,
    Rtprio,
    Sigpending,
    Stack,
}

/// Sets one limit in `limits.conf`. It applies from the next login on.
#[derive(Deserialize, JsonSchema)]
struct PamLimits {
    /// A user, `@group`, `*`, or a range of ids.
    domain: String,
    /// Which of the two limits it is. `-` is both.
    limit_type: LimitType,
    /// What is limited.
    limit_item: Item,
    /// A number, or `unlimited`.
    value: String,
    /// Keep a higher limit that is there.
    #[serde(default)]
    use_max: bool,
    /// Keep a lower limit that is there.
    #[serde(default)]
    use_min: bool,
    /// A comment for the end of the line, when that is written.
    #[serde(default)]
    comment: String,
    /// The file, by default `/etc/security/limits.conf`.
    dest: Option<String>,
    /// Keep a dated copy of the old file.
    #[serde(default)]
    backup: bool,
}

impl PamLimits {
    /// A value's place in the order of this item's values, if it is one.
    fn rank(&self, value: &str) -> Option<i128> {
        match self.limit_item {
            Item::Nice | Item::Priority => value
                .parse()
                .ok()
                .filter(|value| (-20..=19).contains(value)),
            _ if ["unlimited", "infinity", "-1"].contains(&value) => Some(i128::MAX),
            _ => value.parse::<u64>().ok().map(i128::from),
        }
    }

    fn keeps(&self, current: &str) -> bool {
        match (self.rank(current), self.rank(&self.value)) {
            (Some(current), Some(wanted)) if self.use_max => current >= wanted,
            (Some(current), Some(wanted)) if self.use_min => current <= wanted,
            _ => current == self.value,
        }
    }

    fn key(&self) -> [String; 3] {
        [
            self.domain.clone(),
            word_of(&self.limit_type),
            word_of(&self.limit_item),
        ]
    }

    fn line(&self, old_comment: &str) -> String {
        let line = format!("{}\t{}", self.key().join("\t"), self.value);
        match [self.comment.as_str(), old_comment]
            .into_iter()
            .find(|text| !text.is_empty())
        {
            Some(comment) => format!("{line}\t#{comment}"),
            None => line,
        }
    }
}

impl Module for PamLimits {
    type Observed = File;

    fn check(&self) -> Result<()> {
        check_word("domain", &self.domain)?;
        check_line("comment", &self.comment)?;
        refuse_arguments([
            (
                self.domain.contains('#'),
                "domain",
                "`domain` cannot hold `#`",
            ),
            (
                self.use_max && self.use_min,
                "use_min",
                "`use_max` does not go with `use_min`",
            ),
            (
                self.rank(&self.value).is_none(),
                "value",
                "`value` is a number from 0 up or `unlimited`; for nice and priority, from -20 to 19",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<File> {
        let path = self.dest.as_deref().unwrap_or("/etc/security/limits.conf");
        Probe::new(path).follow(true).content().on(observer).await
    }

    fn plan(&self, file: File) -> Result<Plan> {
        let before = file.lines()?;
        let mut lines = before.clone();
        let mut own_line = None;
        for line in &mut lines {
            let (setting, comment) = line.split_once('#').unwrap_or((line, ""));
            let fields: Vec<_> = setting.split_whitespace().collect();
            if let [key @ .., current] = &fields[..]
                && *key == self.key()
            {
                if !self.keeps(current) {
                    *line = self.line(comment);
                }
                own_line = Some(line.clone());
            }
        }
        if own_line.is_none() {
            lines.push(self.line(""));
        }
        let message = own_line.unwrap_or_else(|| self.line("")) + "\n";
        let report = Report::new()
            .with("msg", message)
            .warn_all(file.format_warning());
        if lines == before {
            return Ok(report.into());
        }
        let access = Access::default();
        let options = WriteOptions {
            backup: self.backup,
            ..WriteOptions::new(&access)
        };
        Ok(finish(file.edit_lines(&lines, options)?, report))
    }
}
