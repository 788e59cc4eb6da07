use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::edit::{SaveArguments, finish, with_access_note};
use super::{File, Pattern, TextFile};
use crate::arguments::Presence;

pub(super) static SPEC: Spec = Spec::host::<LineInFile>("lineinfile")
    .refuses(REFUSED)
    .example("- lineinfile:\n    path: /etc/ssh/sshd_config\n    regexp: ^#?PasswordAuthentication\n    line: PasswordAuthentication no\n")
    .returns(&[("msg", "What was done."), ("backup", "The backup's path."), ("found", "How many lines were removed.")]);

/// Makes sure that a file has a line, or lacks it.
#[derive(Deserialize, JsonSchema)]
struct LineInFile {
    /// The file.
    #[schemars(extend("x-aliases" = ["dest", "destfile", "name"]))]
    path: String,
    /// Whether the line should be there. By default it should.
    #[serde(default)]
    state: Presence,
    /// The line.
    #[schemars(extend("x-aliases" = ["value"]))]
    line: Option<String>,
    /// Finds the line to replace (the last match), or the lines to remove.
    #[schemars(extend("x-aliases" = ["regex"]))]
    regexp: Option<String>,
    /// As `regexp`, for literal text.
    search_string: Option<String>,
    /// `line` may use the groups of `regexp`. Without a match, nothing changes.
    #[serde(default)]
    backrefs: bool,
    /// A new line goes after the last match of this expression, or at `EOF`.
    insertafter: Option<String>,
    /// A new line goes before the last match of this expression, or at `BOF`.
    insertbefore: Option<String>,
    /// Use the first match instead of the last.
    #[serde(default)]
    firstmatch: bool,
    /// Make the file if it is missing.
    #[serde(default)]
    create: bool,
    #[serde(flatten)]
    save: SaveArguments,
}

impl LineInFile {
    fn read(&self, content: &[u8]) -> TextFile {
        let mut expressions = Vec::new();
        for expression in [&self.regexp, &self.insertafter, &self.insertbefore] {
            expressions.extend(expression.as_deref());
        }
        for text in [&self.line, &self.search_string] {
            // Without `backrefs` a backslash in these is only a backslash.
            if let Some(text) = text
                && (self.backrefs || text.contains('\r'))
            {
                expressions.push(text);
            }
        }
        TextFile::read_for(content, &expressions)
    }

    fn pick(&self, lines: &[String], test: &dyn Fn(&str) -> Result<bool>) -> Result<Option<usize>> {
        let mut picked = None;
        for (index, line) in lines.iter().enumerate() {
            if test(line)? {
                picked = Some(index);
                if self.firstmatch {
                    break;
                }
            }
        }
        Ok(picked)
    }

    fn is_the_line(&self, line: &str) -> bool {
        let ends = ['\r', '\n'];
        self.line
            .as_deref()
            .is_some_and(|wanted| wanted.trim_end_matches(ends) == line.trim_end_matches(ends))
    }

    fn is_sought(&self, regexp: Option<&Pattern>, line: &str) -> Result<bool> {
        match (regexp, &self.search_string) {
            (Some(regexp), _) => regexp.is_match(line),
            (None, Some(text)) => Ok(line.contains(text)),
            (None, None) => Ok(false),
        }
    }

    /// The line that `insertafter` or `insertbefore` matches.
    fn anchor(&self, lines: &[String]) -> Result<Option<usize>> {
        let source = match (self.insertafter.as_deref(), self.insertbefore.as_deref()) {
            (Some("" | "BOF" | "EOF"), _) | (None, None | Some("" | "BOF")) => return Ok(None),
            (Some(source), _) | (None, Some(source)) => source,
        };
        let pattern = Pattern::line(source)?;
        self.pick(lines, &|line| {
            Ok(!self.is_the_line(line) && pattern.is_match(line)?)
        })
    }

    /// Where the line is already. With `firstmatch`, one that comes after its wanted place does not count.
    fn find_line(&self, lines: &[String], anchor: Option<usize>) -> Option<usize> {
        let searched = match anchor.filter(|_| self.firstmatch) {
            Some(anchor) if self.insertafter.is_some() => anchor + 2,
            Some(anchor) => anchor,
            None => lines.len(),
        };
        let mut lines = lines.iter().take(searched);
        lines.rposition(|line| self.is_the_line(line))
    }

    fn ensure(&self, lines: &mut Vec<String>, regexp: Option<&Pattern>) -> Result<&'static str> {
        let mut wanted = self.line.clone().unwrap_or_default();
        let sought = self.pick(lines, &|line| self.is_sought(regexp, line))?;
        if self.backrefs
            && let (Some(regexp), Some(index)) = (regexp, sought)
            && let Some(found) = regexp.search(&lines[index])?
        {
            wanted = regexp.expand(&found, &wanted)?;
        }
        let anchor = match sought {
            Some(_) => None,
            None => self.anchor(lines)?,
        };
        if let Some(index) = sought.or_else(|| self.find_line(lines, anchor)) {
            if !wanted.ends_with('\n') {
                wanted.push('\n');
            }
            let old = std::mem::replace(&mut lines[index], wanted);
            return Ok(if old == lines[index] {
                ""
            } else {
                "line replaced"
            });
        }
        if self.backrefs {
            return Ok("");
        }
        let at = match (
            self.insertafter.as_deref(),
            self.insertbefore.as_deref(),
            anchor,
        ) {
            (Some("BOF"), ..) | (_, Some("BOF"), _) => 0,
            (.., None) => lines.len(),
            (Some(_), _, Some(anchor)) => anchor + 1,
            (None, _, Some(anchor)) => anchor,
        };
        // Ansible adds a line break even to a new line that ends with one.
        lines.insert(at, wanted + "\n");
        Ok("line added")
    }
}

impl Module for LineInFile {
    /// The file, and the permissions that it does not get unless the task gives a `mode`.
    type Observed = (File, u32);

    fn check(&self) -> Result<()> {
        let present = self.state == Presence::Present;
        let regexp = self.regexp.is_some();
        let search = self.search_string.is_some();
        let problem = if self.insertafter.is_some() && self.insertbefore.is_some() {
            "insertafter and insertbefore exclude each other"
        } else if search && (regexp || self.backrefs) {
            "search_string excludes regexp and backrefs"
        } else if present && self.line.is_none() {
            "line is required with state=present"
        } else if present && self.backrefs && !regexp {
            "regexp is required with backrefs=true"
        } else if !regexp && !search && self.line.is_none() {
            "one of line, search_string, or regexp is required with state=absent"
        } else {
            if let Some(source) = &self.regexp {
                Pattern::line(source)?;
            }
            return self.save.write_options().check();
        };
        Err(Error::invalid(problem))
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let file = File::read(observer, &self.path).await?;
        let withheld = file.withheld_for(observer, self.line.as_deref().unwrap_or_default());
        Ok((file, withheld))
    }

    fn plan(&self, (file, withheld): Self::Observed) -> Result<Plan> {
        if self.state == Presence::Absent && !file.exists() {
            return Ok(Report::new().with("msg", "file not present").into());
        }
        let saved = self.read(file.editable(self.create)?);
        let mut lines = saved.whole_lines();
        let regexp = self.regexp.as_deref().map(Pattern::line).transpose()?;
        let mut report = Report::new();
        if [&self.regexp, &self.search_string]
            .into_iter()
            .any(|text| text.as_deref() == Some(""))
        {
            report = report.warn("an empty regexp or search_string matches every line");
        }
        let message = if self.state == Presence::Present {
            self.ensure(&mut lines, regexp.as_ref())?.to_owned()
        } else {
            let by_line = regexp.is_none() && self.search_string.is_none();
            let mut found = 0;
            for line in &mut lines {
                if self.is_sought(regexp.as_ref(), line)? || (by_line && self.is_the_line(line)) {
                    line.clear();
                    found += 1;
                }
            }
            report = report.with("found", found);
            if found == 0 {
                String::new()
            } else {
                format!("{found} line(s) removed")
            }
        };
        let content = saved.with_whole_lines(&lines.concat())?;
        // With `backrefs` and no match there is nothing to make a file for.
        let mut edit = if file.exists() || !message.is_empty() {
            file.edit(&content, self.save.creating(withheld))?
        } else {
            None
        };
        let backup = edit
            .as_mut()
            .and_then(|edit| edit.backup.take())
            .unwrap_or_default();
        let report = report
            .with("msg", with_access_note(&message, edit.as_ref()))
            .with("backup", backup)
            .with("diff", file.edit_result_diff(&content, &self.save.access)?);
        Ok(finish(edit, report))
    }
}
