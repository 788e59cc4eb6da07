use std::ops::RangeInclusive;

use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::edit::{SaveArguments, finish, with_access_note};
use super::pattern::is_multiline;
use super::{File, Pattern, TextFile};
use crate::arguments::Presence;

pub(super) static SPEC: Spec = Spec::host::<BlockInFile>("blockinfile")
    .refuses(REFUSED)
    .example(
        "- blockinfile:\n    path: /etc/hosts\n    block: |\n      192.0.2.11 pve1\n      192.0.2.12 pve2\n",
    )
    .returns(&[("msg", "What was done."), ("backup_file", "The backup's path.")]);

/// Keeps a block of lines between two marker lines in a file.
#[derive(Deserialize, JsonSchema)]
struct BlockInFile {
    /// The file.
    #[schemars(extend("x-aliases" = ["dest", "destfile", "name"]))]
    path: String,
    /// Whether the block should be there. By default it should.
    #[serde(default)]
    state: Presence,
    /// The text between the markers. Without any, the block is removed.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["content"]))]
    block: String,
    /// The marker line, `# {mark} ANSIBLE MANAGED BLOCK` by default.
    marker: Option<String>,
    /// What `{mark}` stands for in the first marker, `BEGIN` by default.
    marker_begin: Option<String>,
    /// What `{mark}` stands for in the last marker, `END` by default.
    marker_end: Option<String>,
    /// A new block goes after the last match of this expression, or at `EOF`.
    insertafter: Option<String>,
    /// A new block goes before the last match of this expression, or at `BOF`.
    insertbefore: Option<String>,
    /// Keep a blank line after the block, unless it ends the file.
    #[serde(default)]
    append_newline: bool,
    /// Keep a blank line before the block, unless it starts the file.
    #[serde(default)]
    prepend_newline: bool,
    /// Make the file if it is missing.
    #[serde(default)]
    create: bool,
    #[serde(flatten)]
    save: SaveArguments,
}

impl BlockInFile {
    fn marker(&self, mark: &Option<String>, default: &str) -> String {
        let marker = self
            .marker
            .as_deref()
            .unwrap_or("# {mark} ANSIBLE MANAGED BLOCK");
        marker.replace("{mark}", mark.as_deref().unwrap_or(default)) + "\n"
    }

    /// Where a block goes that is not there yet.
    fn place(&self, lines: &[String]) -> Result<usize> {
        let (source, after) = match (self.insertafter.as_deref(), self.insertbefore.as_deref()) {
            (None, Some("BOF")) => return Ok(0),
            (Some("EOF"), _) | (None, None) => return Ok(lines.len()),
            (Some(source), _) => (source, true),
            (None, Some(source)) => (source, false),
        };
        let mut line = None;
        if is_multiline(source) {
            let text = lines.concat();
            if let Some(found) = Pattern::whole(source, "")?
                .search(&text)?
                .and_then(|found| found.get(0))
            {
                let offset = if after { found.end() } else { found.start() };
                line = Some(text[..offset].matches('\n').count());
            }
        } else {
            let pattern = Pattern::line(source)?;
            for (index, text) in lines.iter().enumerate() {
                if pattern.is_match(text)? {
                    line = Some(index);
                }
            }
        }
        match line {
            Some(line) => Ok((line + usize::from(after)).min(lines.len())),
            None => Ok(lines.len()),
        }
    }
}

/// The last block, with its markers. A marker that has lost its partner delimits nothing, so the lines
/// between it and another block are safe.
fn find_block(lines: &[String], begin: &str, end: &str) -> Option<RangeInclusive<usize>> {
    let is = |line: &str, marker: &str| {
        line.trim_end_matches(['\r', '\n']) == marker.trim_end_matches(['\r', '\n'])
    };
    let mut block = None;
    let mut first = None;
    for (index, line) in lines.iter().enumerate() {
        if let Some(first) = first.take_if(|_| is(line, end)) {
            block = Some(first..=index);
        } else if is(line, begin) {
            first = Some(index);
        }
    }
    block
}

impl Module for BlockInFile {
    /// The file, and the permissions that it does not get unless the task gives a `mode`.
    type Observed = (File, u32);

    fn check(&self) -> Result<()> {
        if self.insertafter.is_some() && self.insertbefore.is_some() {
            return Err(Error::invalid(
                "insertafter and insertbefore exclude each other",
            ));
        }
        self.save.write_options().check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let file = File::read(observer, &self.path).await?;
        let withheld = file.withheld_for(observer, &self.block);
        Ok((file, withheld))
    }

    fn plan(&self, (file, withheld): Self::Observed) -> Result<Plan> {
        let mut expressions =
            Vec::from_iter(self.insertafter.as_deref().or(self.insertbefore.as_deref()));
        // A block with carriage returns of its own is written as it is given.
        for text in [&self.block].into_iter().chain(&self.marker) {
            if text.contains('\r') {
                expressions.push(text);
            }
        }
        let saved = TextFile::read_for(file.editable(self.create)?, &expressions);
        let mut lines = saved.whole_lines();
        let present = self.state == Presence::Present;
        if !present && !file.exists() {
            return Ok(Report::new()
                .with("msg", format!("File {} not present", file.path))
                .into());
        }
        let begin = self.marker(&self.marker_begin, "BEGIN");
        let end = self.marker(&self.marker_end, "END");
        let mut at = match find_block(&lines, &begin, &end) {
            Some(block) => {
                let first = *block.start();
                lines.drain(block);
                first
            }
            None => self.place(&lines)?,
        };
        let inserts = present && !self.block.is_empty();
        let block = if inserts {
            let break_needed = if self.block.ends_with('\n') { "" } else { "\n" };
            vec![format!("{begin}{}{break_needed}{end}", self.block)]
        } else {
            Vec::new()
        };
        if present && self.prepend_newline && lines[..at].last().is_some_and(|line| line != "\n") {
            lines.insert(at, "\n".to_owned());
            at += 1;
        }
        if present && self.append_newline && lines.get(at).is_some_and(|line| line != "\n") {
            lines.insert(at, "\n".to_owned());
        }
        lines.splice(at..at, block);
        let content = saved.with_whole_lines(&lines.concat())?;
        let edit = file.edit(&content, self.save.creating(withheld))?;
        let message = match &edit {
            None => "",
            Some(_) if !file.exists() => "File created",
            Some(_) if inserts => "Block inserted",
            Some(_) => "Block removed",
        };
        let report = Report::new()
            .with("msg", with_access_note(message, edit.as_ref()))
            .with("diff", file.edit_result_diff(&content, &self.save.access)?);
        Ok(finish(edit, report))
    }
}
