//! Reads `ansible.cfg`, which is in the dialect of Python's `configparser`.

use std::sync::Arc;

use crate::source::{Diagnostic, Source, Span};

pub(super) struct Entry {
    pub section: String,
    pub key: String,
    pub value: String,
    /// Its first line.
    pub at: Span,
}

pub(super) fn parse(file: &Arc<Source>) -> Result<Vec<Entry>, Diagnostic> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut section = None;
    let mut key_indent = None;
    for line in Span::lines(file) {
        // Only `;` starts a comment after a value; `#` is part of it.
        let raw = line.text();
        let comment = [" ;", "\t;"].iter().filter_map(|mark| raw.find(mark)).min();
        let content = raw.split_at(comment.unwrap_or(raw.len())).0.trim_end();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let at = line.narrow(content);
        let indent = line.column();
        let wrong = |problem: &str| Diagnostic::new(problem).at(&at);
        if let Some(last) = entries.last_mut()
            && key_indent.is_some_and(|outer| indent > outer)
        {
            last.value.extend(["\n", content]);
        } else if let Some(header) = content.strip_prefix('[') {
            let (name, _) = header
                .split_once(']')
                .ok_or_else(|| wrong("this section has no closing `]`"))?;
            section = Some(name.to_owned());
            key_indent = None;
        } else {
            let (key, value) = content
                .split_once(['=', ':'])
                .ok_or_else(|| wrong("expected `key = value` or `[section]`"))?;
            let section = section.clone().ok_or_else(|| {
                wrong("this setting is in no section").help("put `[defaults]` above it")
            })?;
            let key = key.trim().to_lowercase();
            if let Some(first) = entries
                .iter()
                .find(|entry| entry.section == section && entry.key == key)
            {
                let twice = format!("`{key}` is already set on line {}", first.at.line());
                return Err(wrong(&twice).help("keep one"));
            }
            entries.push(Entry {
                section,
                key,
                value: value.trim().to_owned(),
                at,
            });
            key_indent = Some(indent);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_comments_and_continuations() {
        let text = "# top\n[defaults]\nForks: 7 ; why\nargs = -o A=b#c\n  -o D=e\n";
        let entries = parse(&Source::new("ansible.cfg", text)).unwrap();
        let found: Vec<_> = entries
            .iter()
            .map(|e| (&*e.key, &*e.value, e.at.line()))
            .collect();
        assert_eq!(found, [("forks", "7", 3), ("args", "-o A=b#c\n-o D=e", 4)]);
    }

    #[test]
    fn malformed_lines_are_located() {
        for (text, line) in [
            ("forks = 1", 1),
            ("[a\n", 1),
            ("[a]\nforks", 2),
            ("[a]\nb=1\nB=2", 3),
        ] {
            let error = parse(&Source::new("ansible.cfg", text)).err().unwrap();
            assert_eq!(error.span.as_ref().unwrap().line(), line, "{text}");
        }
    }
}
