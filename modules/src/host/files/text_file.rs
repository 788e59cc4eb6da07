//! Text as an editor saved it. Modules work on lines that end with `\n`, and a [`TextFile`] gives
//! the result the encoding, the byte-order mark and the line ends that the file had.

use std::collections::{HashMap, VecDeque};

use pvbook_converge::{Error, Result};

use super::encoding::{BYTE_ORDER_MARK, Encoding};
use super::text::{decode, encode};

/// How a regular expression can spell a carriage return, and a byte-order mark.
const RETURN_SPELLINGS: &[&str] = &[r"\r", r"\x0d", r"\x0D", r"\015", r"\u000d", r"\u000D"];
const MARK_SPELLINGS: &[&str] = &[r"\ufeff", r"\uFEFF"];

pub(crate) struct TextFile {
    encoding: Encoding,
    has_mark: bool,
    lines: Vec<Line>,
    /// What a new line ends with.
    usual_end: String,
}

struct Line {
    text: String,
    /// Empty for a last line that has no line break.
    end: String,
}

/// The text of `bytes`, with no byte-order mark and with `\n` for each line end.
pub(crate) fn normalized(bytes: &[u8]) -> String {
    TextFile::read(bytes).text()
}

/// A script as a kernel and a shell can run it. One that begins as Unix text keeps its bytes, as it
/// may carry an archive after its last line.
pub(crate) fn runnable(script: &[u8]) -> Vec<u8> {
    let file = TextFile::read(script);
    let has_returns = file
        .lines
        .first()
        .is_some_and(|line| line.end.contains('\r'));
    let text = file.text();
    if (file.has_mark || has_returns) && !text.contains('\0') {
        encode(&text)
    } else {
        script.to_vec()
    }
}

fn split(text: &str, keep_returns: bool) -> Vec<Line> {
    // Where there are line feeds, a carriage return on its own is part of a line.
    let separator = if keep_returns || text.contains('\n') {
        '\n'
    } else {
        '\r'
    };
    let mut lines = Vec::new();
    for line in text.split_inclusive(separator) {
        let text = match line.strip_suffix(separator) {
            Some(text) if keep_returns => text,
            Some(text) => text.trim_end_matches('\r'),
            None => line,
        };
        lines.push(Line {
            text: text.to_owned(),
            end: line[text.len()..].to_owned(),
        });
    }
    lines
}

impl TextFile {
    /// Reads UTF-8, or what a byte-order mark declares. Bytes that are not valid survive.
    pub fn read(bytes: &[u8]) -> Self {
        Self::read_for(bytes, &[])
    }

    /// As [`TextFile::read`], for a task with these regular expressions and replacements. One that
    /// spells out a carriage return or a byte-order mark is about it, so it stays in the text.
    pub fn read_for(bytes: &[u8], expressions: &[&str]) -> Self {
        let encoding = Encoding::declared_by(bytes).unwrap_or(Encoding::Utf8);
        match encoding.decode(bytes) {
            Some(text) => Self::new(&text, encoding, expressions),
            None => Self::new(&decode(bytes), Encoding::Utf8, expressions),
        }
    }

    /// As [`TextFile::read_for`], in the encoding that a task names, unless the file declares its own.
    pub(super) fn read_as(bytes: &[u8], name: &str, expressions: &[&str]) -> Result<Self> {
        let encoding = Encoding::declared_by(bytes).unwrap_or(Encoding::named(name)?);
        let text = encoding
            .decode(bytes)
            .ok_or_else(|| Error::failed(format!("the file is not {name}")))?;
        Ok(Self::new(&text, encoding, expressions))
    }

    fn new(text: &str, encoding: Encoding, expressions: &[&str]) -> Self {
        // Two backslashes stand for one, and escape nothing.
        let expressions = expressions.join(" ").replace(r"\\", "");
        let spells = |character: char, spellings: &[&str]| {
            expressions.contains(character)
                || spellings
                    .iter()
                    .any(|spelling| expressions.contains(spelling))
        };
        let unmarked = text
            .strip_prefix(BYTE_ORDER_MARK)
            .filter(|_| !spells(BYTE_ORDER_MARK, MARK_SPELLINGS));
        let lines = split(unmarked.unwrap_or(text), spells('\r', RETURN_SPELLINGS));
        let count = |end: &str| lines.iter().filter(|line| line.end == end).count();
        // Of equal counts the last wins.
        let usual_end = ["\r\r\n", "\r", "\r\n", "\n"]
            .into_iter()
            .max_by_key(|end| count(end))
            .unwrap_or("\n");
        Self {
            encoding,
            has_mark: unmarked.is_some(),
            usual_end: usual_end.to_owned(),
            lines,
        }
    }

    pub fn text(&self) -> String {
        self.lines
            .iter()
            .flat_map(|line| {
                [
                    line.text.as_str(),
                    if line.end.is_empty() { "" } else { "\n" },
                ]
            })
            .collect()
    }

    /// The lines, without their ends.
    pub fn lines(&self) -> Vec<String> {
        self.lines.iter().map(|line| line.text.clone()).collect()
    }

    /// The lines, each with `\n`, even a last one that lacks it in the file.
    pub(super) fn whole_lines(&self) -> Vec<String> {
        self.lines
            .iter()
            .map(|line| format!("{}\n", line.text))
            .collect()
    }

    /// What keeps programs such as sshd, mount and apt from reading all of the file.
    pub(super) fn obstacle_for_unix(&self) -> Option<&'static str> {
        if self.encoding != Encoding::Utf8 {
            Some("is saved as UTF-16, which the system cannot read")
        } else if self.usual_end == "\r" {
            Some("has only carriage returns for line ends, so the system reads it as one line")
        } else if self.has_mark {
            Some("begins with a byte-order mark, so the system cannot read its first line")
        } else {
            None
        }
    }

    /// Whether the line with this text, or else a new line, ends with a carriage return and a line feed.
    pub fn ends_with_crlf(&self, text: &str) -> bool {
        let line = self.lines.iter().find(|line| line.text == text);
        line.map_or(&self.usual_end, |line| &line.end)
            .ends_with("\r\n")
    }

    /// Gives the last line a line break, if it has none.
    pub fn end_last_line(&mut self) {
        if let Some(line) = self.lines.last_mut().filter(|line| line.end.is_empty()) {
            line.end.clone_from(&self.usual_end);
        }
    }

    /// The file with these lines, given without their ends.
    pub fn with_lines(&self, lines: &[String]) -> Result<Vec<u8>> {
        self.with_whole_lines(
            &lines
                .iter()
                .flat_map(|line| [line, "\n"])
                .collect::<String>(),
        )
    }

    /// As [`TextFile::with_text`], but a last line that had no line break gets none while it is last.
    pub(super) fn with_whole_lines(&self, text: &str) -> Result<Vec<u8>> {
        let open_line = self.lines.last().filter(|line| line.end.is_empty());
        let open_text = text.strip_suffix('\n').unwrap_or(text);
        let is_still_last =
            open_line.is_some_and(|line| open_text.rsplit('\n').next() == Some(&line.text));
        self.with_text(if is_still_last { open_text } else { text })
    }

    /// The file with this text. A line that was there keeps its own end.
    pub(super) fn with_text(&self, text: &str) -> Result<Vec<u8>> {
        let new = split(text, true);
        // Equal lines are paired from the bottom as far as the two agree, and the rest from the top.
        let pairs = self.lines.iter().rev().zip(new.iter().rev());
        let same_tail = pairs.take_while(|(old, new)| old.text == new.text).count();
        let (old_head, old_tail) = self.lines.split_at(self.lines.len() - same_tail);
        let mut ends: HashMap<&str, VecDeque<&str>> = HashMap::new();
        for line in old_head {
            ends.entry(&line.text).or_default().push_back(&line.end);
        }
        let mut saved = String::new();
        if self.has_mark {
            saved.push(BYTE_ORDER_MARK);
        }
        for (index, line) in new.iter().enumerate() {
            let old_end = match index.checked_sub(new.len() - same_tail) {
                Some(place) => old_tail.get(place).map(|old| old.end.as_str()),
                None => ends
                    .get_mut(line.text.as_str())
                    .and_then(VecDeque::pop_front),
            };
            saved.push_str(&line.text);
            if !line.end.is_empty() {
                saved.push_str(
                    old_end
                        .filter(|end| !end.is_empty())
                        .unwrap_or(&self.usual_end),
                );
            }
        }
        self.encoding.encode(&saved)
    }
}
