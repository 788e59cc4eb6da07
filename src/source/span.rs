//! A place in a source.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Source;

/// A range of bytes in a [`Source`]. Displays as `path:line:column`.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    start: u32,
    end: u32,
}

impl Span {
    /// The range is clamped to the text and to whole characters, so any range is safe.
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let clamp = |at| u32::try_from(source.text().floor_char_boundary(at)).unwrap_or(0);
        let start = clamp(range.start);
        Self {
            source: source.clone(),
            start,
            end: clamp(range.end).max(start),
        }
    }

    /// All of a source.
    pub fn whole(source: &Arc<Source>) -> Self {
        Self::new(source, 0..source.text().len())
    }

    /// Each line of a source, without the white space around it.
    pub fn lines(source: &Arc<Source>) -> impl Iterator<Item = Self> {
        source
            .text()
            .split_inclusive('\n')
            .scan(0, move |next, line| {
                *next += line.len();
                let start = *next - line.trim_start().len();
                Some(Self::new(source, start..start + line.trim().len()))
            })
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn path(&self) -> &Path {
        self.source.path()
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn text(&self) -> &str {
        self.source.text().get(self.range()).unwrap_or_default()
    }

    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.source.line_at(self.start as usize).0
    }

    /// Counted in characters from 1.
    pub fn column(&self) -> usize {
        let start = self.start as usize;
        let before = self.source.text().get(self.source.line_at(start).1..start);
        before.unwrap_or_default().chars().count() + 1
    }

    /// The first `needle` inside this span, or all of the span if escapes or folding hide it.
    pub fn narrow(&self, needle: &str) -> Self {
        // Bounded, so that narrowing to each word of a huge value is not quadratic.
        let text = self.text();
        let searched = &text[..text.floor_char_boundary(4096)];
        match searched.find(needle) {
            Some(at) if !needle.is_empty() => {
                let start = self.start as usize + at;
                Self::new(&self.source, start..start + needle.len())
            }
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}",
            super::shown(self.path()),
            self.line(),
            self.column()
        )
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
