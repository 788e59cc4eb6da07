//! Coloured text. Every piece is masked and made harmless on the way in, so the only escape codes are ours.

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::Duration;

use super::Status;
use super::terminal::{self, Stream};
use crate::secrets;

/// For standard output and standard error.
static COLOR: OnceLock<[bool; 2]> = OnceLock::new();

/// Forces colour on or off. It must come before the first output, and `NO_COLOR` outranks it.
pub fn set_color(on: bool) {
    let _ = COLOR.set([on && !no_color(); 2]);
}

fn no_color() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
}

fn colored(stream: Stream) -> bool {
    let [out, err] = *COLOR.get_or_init(|| {
        let wanted = !no_color() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        [
            wanted && std::io::stdout().is_terminal(),
            wanted && std::io::stderr().is_terminal(),
        ]
    });
    if stream == Stream::Out { out } else { err }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Magenta = 35,
    Cyan = 36,
}

impl From<Status> for Tone {
    fn from(status: Status) -> Self {
        match status {
            Status::Ok => Self::Green,
            Status::Changed => Self::Yellow,
            Status::Failed | Status::Unreachable => Self::Red,
            Status::Skipped => Self::Cyan,
            Status::Undetermined => Self::Magenta,
        }
    }
}

pub(super) struct Text {
    stream: Stream,
    text: String,
}

impl Text {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            text: String::new(),
        }
    }

    pub fn out() -> Self {
        Self::new(Stream::Out)
    }

    pub fn add(&mut self, tone: Tone, piece: &str) -> &mut Self {
        let piece = secrets::printable(piece);
        if tone == Tone::Plain || !colored(self.stream) {
            self.text.push_str(&piece);
        } else {
            self.text
                .push_str(&format!("\x1b[{}m{piece}\x1b[0m", tone as u8));
        }
        self
    }

    /// A name in a column. It stays on one line, so it cannot pose as another line of the report.
    pub fn cell(&mut self, tone: Tone, piece: &str, width: usize) -> &mut Self {
        let piece = one_line(piece);
        self.add(tone, &piece)
            .spaces(width.saturating_sub(console::measure_text_width(&piece)))
    }

    pub fn spaces(&mut self, count: usize) -> &mut Self {
        self.text.extend(std::iter::repeat_n(' ', count));
        self
    }

    pub fn end(&mut self) -> &mut Self {
        self.text.push('\n');
        self
    }

    pub fn line(&mut self, tone: Tone, piece: &str) -> &mut Self {
        self.add(tone, piece).end()
    }

    pub fn indented(&mut self, indent: usize, tone: Tone, block: &str) -> &mut Self {
        for line in secrets::printable(block).lines() {
            self.spaces(indent).line(tone, line);
        }
        self
    }

    /// An error or a warning. One that was rendered with its source line has its heading already.
    pub fn diagnostic(&mut self, level: &str, message: &str) -> &mut Self {
        let message = secrets::printable(message);
        let message = message
            .strip_prefix(level)
            .and_then(|rest| rest.strip_prefix(": "))
            .unwrap_or(&message);
        let tone = if level == "error" {
            Tone::Red
        } else {
            Tone::Yellow
        };
        let mut lines = message.split('\n');
        self.add(tone, level)
            .add(Tone::Plain, ": ")
            .line(Tone::Bold, lines.next().unwrap_or_default());
        for line in lines {
            match line
                .split_once('|')
                .filter(|(number, _)| number.chars().all(|c| c == ' ' || c.is_ascii_digit()))
            {
                Some((number, rest)) => {
                    let marks = if number.trim().is_empty() {
                        tone
                    } else {
                        Tone::Plain
                    };
                    self.add(Tone::Cyan, &format!("{number}|"))
                        .line(marks, rest)
                }
                None => self.line(Tone::Plain, line),
            };
        }
        self
    }

    pub fn line_count(&self) -> usize {
        self.text.lines().count()
    }

    pub fn print(&mut self) {
        terminal::write(self.stream, self.take().as_bytes());
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }
}

pub(super) fn one_line(text: &str) -> String {
    secrets::printable(text)
        .replace('\n', "\\n")
        .replace('\t', " ")
}

/// `1 host`, `2 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// `a, b, c and 9 more`.
pub(super) fn abbreviated_list<S: AsRef<str>>(names: &[S], shown: usize) -> String {
    let first: Vec<&str> = names.iter().take(shown).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        rest => format!("{} and {rest} more", first.join(", ")),
    }
}

/// Replaces `word` where it stands as a whole word.
pub(super) fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    let mut replaced = String::with_capacity(text.len());
    for token in text.split_inclusive(|c: char| !(c.is_alphanumeric() || word.contains(c))) {
        match token.strip_prefix(word) {
            Some(rest) if !rest.contains(char::is_alphanumeric) => {
                replaced.extend([replacement, rest])
            }
            _ => replaced.push_str(token),
        }
    }
    replaced
}
