//! Reads `ansible.cfg`, which is in the dialect of Python's `configparser`.

use std::path::Path;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub section: String,
    pub key: String,
    pub value: String,
    pub line: usize,
}

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, String> {
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    parse(&text).map_err(|(line, problem)| format!("{}:{line}: {problem}", path.display()))
}

fn parse(text: &str) -> Result<Vec<Entry>, (usize, String)> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut section = None;
    let mut key_indent = None;
    for (raw, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        // Only `;` starts a comment after a value; `#` is part of it.
        let comment = [" ;", "\t;"].iter().filter_map(|mark| raw.find(mark)).min();
        let content = raw.split_at(comment.unwrap_or(raw.len())).0.trim();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let indent = raw.len() - raw.trim_start().len();
        if let Some(last) = entries.last_mut().filter(|_| key_indent.is_some_and(|outer| indent > outer)) {
            last.value.extend(["\n", content]);
        } else if let Some(header) = content.strip_prefix('[') {
            let (name, _) = header.split_once(']').ok_or((line, "this section has no closing `]`".into()))?;
            section = Some(name.to_owned());
            key_indent = None;
        } else {
            let (key, value) = content
                .split_once(['=', ':'])
                .ok_or((line, "expected `key = value` or `[section]`".into()))?;
            let section = section.clone().ok_or((line, "put a section such as `[defaults]` first".into()))?;
            let key = key.trim().to_lowercase();
            if let Some(first) = entries.iter().find(|entry| entry.section == section && entry.key == key) {
                return Err((line, format!("`{key}` is already set on line {}; keep one", first.line)));
            }
            entries.push(Entry { section, key, value: value.trim().to_owned(), line });
            key_indent = Some(indent);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_comments_continuations_and_windows_files() {
        let text = "\u{feff}# top\r\n[defaults]\r\nForks: 7 ; why\r\nargs = -o A=b#c\r\n  -o D=e\r\n";
        let found: Vec<_> = parse(text).unwrap().into_iter().map(|e| (e.key, e.value, e.line)).collect();
        assert_eq!(found, [("forks".into(), "7".into(), 3), ("args".into(), "-o A=b#c\n-o D=e".into(), 4)]);
    }

    #[test]
    fn malformed_lines_are_located() {
        for (text, line) in [("forks = 1", 1), ("[a\n", 1), ("[a]\nforks", 2), ("[a]\nb=1\nB=2", 3)] {
            assert_eq!(parse(text).unwrap_err().0, line, "{text}");
        }
    }
}
