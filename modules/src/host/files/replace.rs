use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::edit::{SaveArguments, finish, with_access_note};
use super::encoding::Encoding;
use super::result_diff::text_diff;
use super::{File, Pattern, TextFile};

pub(super) static SPEC: Spec = Spec::host::<Replace>("replace")
    .refuses(REFUSED)
    .example("- replace:\n    path: /etc/fstab\n    regexp: '^([^#].*\\sswap\\s.*)$'\n    replace: '# \\1'\n")
    .returns(&[("msg", "How many replacements were made."), ("backup_file", "The backup's path.")]);

/// Replaces every match of a regular expression in a file.
#[derive(Deserialize, JsonSchema)]
struct Replace {
    /// The file.
    #[schemars(extend("x-aliases" = ["dest", "destfile", "name"]))]
    path: String,
    /// What to replace. `^` and `$` match at each line.
    regexp: String,
    /// The new text, with `\1` or `\g<name>` for a group. Without it, matches are removed.
    #[serde(default)]
    replace: String,
    /// Only replace after the first match of this expression.
    after: Option<String>,
    /// Only replace before the match of this expression.
    before: Option<String>,
    /// The file's encoding, such as `latin-1` or `windows-1252`. The default is `utf-8`.
    encoding: Option<String>,
    #[serde(flatten)]
    save: SaveArguments,
}

impl Replace {
    /// The expression for the part of the file to work on, if that is not all of it.
    fn section(&self) -> Option<String> {
        let after = self.after.as_deref().unwrap_or("");
        let before = self.before.as_deref().unwrap_or("");
        if after.is_empty() && before.is_empty() {
            return None;
        }
        let lazy = if after.is_empty() || before.is_empty() {
            ""
        } else {
            "?"
        };
        Some(format!("{after}(?P<subsection>.*{lazy}){before}"))
    }
}

impl Module for Replace {
    type Observed = File;

    fn check(&self) -> Result<()> {
        Pattern::multiline(&self.regexp)?;
        if let Some(name) = &self.encoding {
            Encoding::named(name)?;
        }
        self.save.write_options().check()
    }

    async fn observe(&self, observer: &Observer) -> Result<File> {
        File::read(observer, &self.path).await
    }

    fn plan(&self, file: File) -> Result<Plan> {
        let old = file.editable(false)?;
        let section = self.section();
        let expressions = [
            &self.regexp,
            &self.replace,
            section.as_deref().unwrap_or_default(),
        ];
        let saved = match &self.encoding {
            Some(name) => TextFile::read_as(old, name, &expressions)?,
            None => TextFile::read_for(old, &expressions),
        };
        let mut text = saved.text();
        let mut report = Report::new().with("rc", 0);
        let mut range = 0..text.len();
        if let Some(section) = section {
            match Pattern::whole(&section, "(?s)")?.search(&text)? {
                Some(found) => {
                    let part = found.name("subsection").map(|part| part.range());
                    range = part.ok_or_else(|| {
                        Error::failed("put a `|` of before or after inside parentheses")
                    })?;
                }
                None => {
                    let message = format!(
                        "Pattern for before/after params did not match the given file: {section}"
                    );
                    return Ok(report.with("msg", message).into());
                }
            }
        }
        let (new, count) =
            Pattern::multiline(&self.regexp)?.replace_all(&text[range.clone()], &self.replace)?;
        text.replace_range(range, &new);
        let content = saved.with_text(&text)?;
        if file.registers_diff && content != old {
            report = report.with("diff", text_diff(&file.path, old, &content));
        }
        let edit = file.edit(&content, self.save.write_options())?;
        let message = if edit.is_some() {
            format!("{count} replacements made")
        } else {
            String::new()
        };
        let report = report.with("msg", with_access_note(&message, edit.as_ref()));
        Ok(finish(edit, report))
    }
}
