use pvbook_converge::{Diff, Error, Json, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{Presence, refuse_arguments, unless_empty};
use crate::host::admin::{
    Answer, PlannedSteps, check_line, check_name, query, query_with_file, script,
};
use crate::host::files::{Access, File, TextFile, WriteOptions, normalized};

pub(super) static SPEC: Spec = Spec::host::<Cron>("cron")
    .example("- cron:\n    name: trim disks\n    special_time: weekly\n    job: /sbin/fstrim -a\n")
    .returns(&[
        ("jobs", "The names of the table's managed jobs."),
        ("envs", "The names of its variables."),
        ("cron_file", "As given."),
        ("backup_file", "The backup's path."),
    ]);

/// Ansible's, so that jobs made by either tool are the other's too.
const MARKER: &str = "#Ansible: ";

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Special {
    Annually,
    Daily,
    Hourly,
    Monthly,
    Reboot,
    Weekly,
    Yearly,
}

/// Manages one job or variable in a user's crontab, or in a file under `/etc/cron.d`.
#[derive(Deserialize, JsonSchema)]
struct Cron {
    /// What identifies the job, or the variable's name.
    name: String,
    /// The command, or the variable's value.
    #[schemars(extend("x-aliases" = ["value"]))]
    job: Option<String>,
    /// Whether it should be there.
    #[serde(default)]
    state: Presence,
    /// Whose crontab it is. With `cron_file`, who the job runs as.
    #[serde(default, deserialize_with = "unless_empty")]
    user: Option<String>,
    /// A file under `/etc/cron.d`, or an absolute path, to use in place of a crontab.
    #[serde(default, deserialize_with = "unless_empty")]
    cron_file: Option<String>,
    /// The minutes, such as `*/5`. The default is `*`, as for the four that follow.
    minute: Option<String>,
    /// The hours.
    hour: Option<String>,
    /// The days of the month.
    #[schemars(extend("x-aliases" = ["dom"]))]
    day: Option<String>,
    /// The months.
    month: Option<String>,
    /// The days of the week.
    #[schemars(extend("x-aliases" = ["dow"]))]
    weekday: Option<String>,
    /// A schedule by name, in place of those five.
    special_time: Option<Special>,
    /// Keep the job, commented out.
    #[serde(default)]
    disabled: bool,
    /// Manage a variable, and not a job.
    #[serde(default)]
    env: bool,
    /// Put a new variable after this one.
    #[serde(default, deserialize_with = "unless_empty")]
    insertafter: Option<String>,
    /// Put a new variable before this one.
    #[serde(default, deserialize_with = "unless_empty")]
    insertbefore: Option<String>,
    /// Keep a copy of the old table in `/tmp`.
    #[serde(default)]
    backup: bool,
}

fn variable(line: &str) -> Option<&str> {
    let (name, _) = line.split_once('=')?;
    if name.is_empty() || name.starts_with('#') || name.contains(char::is_whitespace) {
        return None;
    }
    Some(name)
}

impl Cron {
    fn times(&self) -> [&str; 5] {
        [
            &self.minute,
            &self.hour,
            &self.day,
            &self.month,
            &self.weekday,
        ]
        .map(|field| field.as_deref().unwrap_or("*"))
    }

    fn command(&self) -> &str {
        self.job
            .as_deref()
            .unwrap_or_default()
            .trim_matches(['\r', '\n'])
    }

    fn path(&self) -> Option<String> {
        let file = self.cron_file.as_ref()?;
        Some(if file.starts_with(['/', '~']) {
            file.clone()
        } else {
            format!("/etc/cron.d/{file}")
        })
    }

    /// Puts crontab's options in `$@`. Only root may use `-u`, even for itself.
    fn user_options(&self) -> String {
        match self.user.as_deref().map(quote) {
            Some(user) => format!("set --; [ {user} = \"$(id -un)\" ] || set -- -u {user}"),
            None => "set --".to_owned(),
        }
    }

    fn job_line(&self) -> String {
        let when = match self.special_time {
            Some(time) => format!("@{time:?}").to_lowercase(),
            None => self.times().join(" "),
        };
        let who = self
            .cron_file
            .as_ref()
            .and(self.user.as_ref())
            .map(|user| format!(" {user}"));
        format!(
            "{}{when}{} {}",
            if self.disabled { "#" } else { "" },
            who.unwrap_or_default(),
            self.command()
        )
    }

    /// The job's line in this table. Cron takes a carriage return for part of the command, so in a file with CRLF
    /// the command ends with an empty comment, which takes it. After a `%`, the rest is input and not command.
    fn job_line_in(&self, table: &TextFile) -> String {
        let line = self.job_line();
        let has_input = line.replace("\\%", "").contains('%');
        let commented = format!("{line} #");
        let needs_comment = table.ends_with_crlf(&line) && !has_input;
        if needs_comment || table.lines().contains(&commented) {
            commented
        } else {
            line
        }
    }

    fn variable_line(&self) -> String {
        format!("{}=\"{}\"", self.name, self.command())
    }

    fn edit_job(&self, lines: &mut Vec<String>, job: String) {
        let entry = [format!("{MARKER}{}", self.name), job];
        let marked = |lines: &[String]| {
            let at = lines.iter().position(|line| *line == entry[0])?;
            // If somebody deleted the job's line, the next line is the marker of another job.
            let has_job = lines
                .get(at + 1)
                .is_some_and(|next| !next.starts_with(MARKER));
            Some(at..at + 1 + usize::from(has_job))
        };
        if !self.state.wanted() {
            while let Some(place) = marked(lines) {
                lines.drain(place);
            }
            return;
        }
        let unmarked = (0..lines.len()).find(|&at| {
            (lines[at] == entry[1] || lines[at] == self.job_line())
                && !lines[..at]
                    .last()
                    .is_some_and(|line| line.starts_with(MARKER))
        });
        let place = marked(lines)
            .or(unmarked.map(|at| at..at + 1))
            .unwrap_or(lines.len()..lines.len());
        lines.splice(place, entry);
    }

    fn edit_variable(&self, lines: &mut Vec<String>) -> Result<()> {
        let find = |name: &str| lines.iter().position(|line| variable(line) == Some(name));
        let line = self.variable_line();
        if !self.state.wanted() {
            lines.retain(|line| variable(line) != Some(&self.name));
        } else if find(&self.name).is_some() {
            for old in lines {
                if variable(old) == Some(&self.name) {
                    old.clone_from(&line);
                }
            }
        } else if let Some(other) = self.insertafter.as_ref().or(self.insertbefore.as_ref()) {
            let at = find(other)
                .ok_or_else(|| Error::failed(format!("the table has no variable named {other}")))?;
            lines.insert(at + usize::from(self.insertafter.is_some()), line);
        } else {
            lines.insert(0, line);
        }
        Ok(())
    }
}

impl Module for Cron {
    type Observed = (Option<File>, Answer);

    fn check(&self) -> Result<()> {
        check_line("name", &self.name)?;
        check_line("job", self.command())?;
        if let Some(user) = &self.user {
            check_name("user", user)?;
        }
        let present = self.state.wanted();
        let placed = self.insertafter.is_some() || self.insertbefore.is_some();
        let not_a_word = |text: &str| text.is_empty() || text.contains(char::is_whitespace);
        let problems = [
            (self.name.is_empty(), "name", "`name` cannot be empty"),
            (
                present && self.job.is_none(),
                "job",
                "`job` is needed unless the state is absent",
            ),
            (
                self.times().into_iter().any(not_a_word),
                "minute",
                "a time field cannot be empty or hold a space",
            ),
            (
                self.special_time.is_some() && self.times() != ["*"; 5],
                "special_time",
                "give `special_time` or time fields, not both",
            ),
            (
                present
                    && self.env
                    && (self.disabled || self.special_time.is_some() || self.times() != ["*"; 5]),
                "env",
                "a variable has no schedule, and cannot be `disabled`",
            ),
            (
                placed && !self.env,
                "insertafter",
                "`insertafter` and `insertbefore` need `env: true`",
            ),
            (
                self.insertafter.is_some() && self.insertbefore.is_some(),
                "insertafter",
                "give `insertafter` or `insertbefore`, not both",
            ),
            (
                self.env && (not_a_word(&self.name) || self.name.contains('=')),
                "name",
                "a variable's name cannot hold a space or `=`",
            ),
            (
                present && !self.env && self.cron_file.is_some() && self.user.is_none(),
                "cron_file",
                "a job in a `cron_file` needs a `user`",
            ),
            (
                self.path().as_deref() == Some("/etc/crontab"),
                "cron_file",
                "/etc/crontab is the system's: use a file under /etc/cron.d",
            ),
        ];
        refuse_arguments(problems)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        if let Some(path) = self.path() {
            return query_with_file(observer, &path, "")
                .await
                .map(|(file, answer)| (Some(file), answer));
        }
        // Any other failure must not pass for an empty table, which would then replace the real one.
        let text = format!(
            "pv_has crontab || {{ pv_field problem 'the target has no `crontab`: install cron'; exit 0; }}\n\
             {}; pv_field table\n\
             {{ e=$(crontab \"$@\" -l 2>&1 >&4); }} 4>&1 ||\n\
             case $e in *'no crontab for'*|*\"can't open\"*'No such file'*) ;; *) pv_field problem \"$e\";; esac",
            self.user_options()
        );
        Ok((None, query(observer, &text).await?))
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        if answer.has("problem") {
            return Err(answer.missing(format!(
                "cannot read the crontab: {}",
                answer.get("problem")
            )));
        }
        let old = match &file {
            Some(file) => file.editable(true)?,
            None => answer.fields.all("table").next().unwrap_or_default(),
        };
        let mut saved = TextFile::read(old);
        // Cron ignores a last line that has no line break.
        saved.end_last_line();
        let before = saved.lines();
        let mut after = before.clone();
        if self.env {
            self.edit_variable(&mut after)?;
        } else {
            self.edit_job(&mut after, self.job_line_in(&saved));
        }
        let mut report = Report::new()
            .with(
                "jobs",
                after
                    .iter()
                    .filter_map(|line| line.strip_prefix(MARKER))
                    .collect::<Json>(),
            )
            .with(
                "envs",
                after
                    .iter()
                    .filter_map(|line| variable(line))
                    .collect::<Json>(),
            );
        if let Some(name) = &self.cron_file {
            report = report.with("cron_file", name.as_str());
            let plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
            if !name.contains('/') && !name.chars().all(plain) {
                report = report.warn(format!(
                    "Debian's cron ignores {name}: use only letters, digits, `_` and `-`"
                ));
            }
        }
        report = report.warn_all(file.as_ref().and_then(File::format_warning));
        let new = saved.with_lines(&after)?;
        if new == old || (before == after && !self.state.wanted()) {
            return Ok(report.into());
        }
        let mut work = PlannedSteps::default();
        if self.backup {
            let path = format!("/tmp/crontab{:08x}", fastrand::u32(..));
            let save = script(&format!("umask 077; set -C; cat >{path}")).stdin(old);
            work.add(answer.step("crontabs", "back up the crontab", save), []);
            report = report.with("backup_file", path);
        }
        match &file {
            Some(file) if after.iter().all(|line| line.trim().is_empty()) => {
                report = report.with("state", self.state.name());
                work.edit(file.remove())
            }
            Some(file) => work.edit(file.edit(&new, WriteOptions::new(&Access::default()))?),
            None => {
                let install = script(&format!("{}; crontab \"$@\" -", self.user_options()))
                    .stdin(new.clone());
                let key = self
                    .user
                    .as_ref()
                    .map_or("crontab".to_owned(), |user| format!("crontab of {user}"));
                let [old, new] = [changed_entries(old, &new), changed_entries(&new, old)].map(Some);
                work.add(
                    answer.step("crontabs", "install the crontab", install),
                    [Diff::text(key, old, new)],
                );
            }
        }
        Ok(work.plan(report))
    }
}

/// The lines of `crontab` that `other` lacks, each with the comment that names its job. A user's crontab is a private
/// file, so a diff leaves out the entries that the task does not touch.
fn changed_entries(crontab: &[u8], other: &[u8]) -> String {
    let crontab = normalized(crontab);
    let other = normalized(other);
    let is_changed = |line: &str| !other.lines().any(|kept| kept == line);
    let mut shown = String::new();
    let mut lines = crontab.lines().peekable();
    while let Some(line) = lines.next() {
        let names_changed_job =
            line.starts_with(MARKER) && lines.peek().is_some_and(|job| is_changed(job));
        if is_changed(line) || names_changed_job {
            shown.extend([line, "\n"]);
        }
    }
    shown
}
