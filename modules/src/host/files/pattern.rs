//! Regular expressions and replacement templates, as Python reads them.

use fancy_regex::{Captures, Regex, RegexBuilder};
use pvbook_converge::{Error, Json, Map, Result};

use crate::python_regex::{Piece, replacement, translate};

pub(crate) struct Pattern {
    regex: Regex,
    source: String,
}

impl Pattern {
    /// For one line at a time, with or without its line break.
    pub fn line(source: &str) -> Result<Self> {
        Self::compile(source, "", "(?m:$)")
    }

    /// For a whole text, with `^` and `$` matching at each line.
    pub fn multiline(source: &str) -> Result<Self> {
        Self::compile(source, "(?m)", "$")
    }

    /// For a whole text. `flags` is empty or such as `(?s)`.
    pub fn whole(source: &str, flags: &str) -> Result<Self> {
        Self::compile(
            source,
            flags,
            if is_multiline(source) {
                "$"
            } else {
                r"(?=\n?\z)"
            },
        )
    }

    fn compile(source: &str, flags: &str, dollar: &str) -> Result<Self> {
        let translated = format!("{flags}{}", translate(source, dollar));
        let regex = RegexBuilder::new(&translated)
            .backtrack_limit(200_000_000)
            .build();
        let regex = regex.map_err(|error| {
            Error::invalid(format!("bad regular expression `{source}`: {error}"))
        })?;
        Ok(Self {
            regex,
            source: source.to_owned(),
        })
    }

    fn gave_up(&self, error: &fancy_regex::Error) -> Error {
        Error::failed(format!(
            "cannot match the regular expression `{}`: {error}",
            self.source
        ))
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.regex
            .is_match(text)
            .map_err(|error| self.gave_up(&error))
    }

    pub fn search<'t>(&self, text: &'t str) -> Result<Option<Captures<'t, str>>> {
        self.regex
            .captures(text)
            .map_err(|error| self.gave_up(&error))
    }

    /// The first match's groups, by number and by name.
    pub fn groups(&self, text: &str) -> Result<Option<(Vec<Json>, Map)>> {
        Ok(self.search(text)?.map(|found| {
            let group = |index| Json::from(found.get(index).map(|group| group.as_str()));
            let names = self.regex.capture_names().enumerate();
            let named = names
                .filter_map(|(index, name)| Some((name?.to_owned(), group(index))))
                .collect();
            ((1..found.len()).map(group).collect(), named)
        }))
    }

    /// Whether a match starts at the first character.
    pub fn matches_start(&self, text: &str) -> Result<bool> {
        Ok(self
            .search(text)?
            .and_then(|found| found.get(0))
            .is_some_and(|found| found.start() == 0))
    }

    /// Replaces every match, and counts them. As in Python, an empty match may follow another.
    pub fn replace_all(&self, text: &str, template: &str) -> Result<(String, usize)> {
        let mut result = String::new();
        let mut count = 0;
        let mut copied = 0;
        let mut from = 0;
        while from <= text.len() {
            let found = self
                .regex
                .captures_from_pos(text, from)
                .map_err(|error| self.gave_up(&error))?;
            let Some((found, whole)) =
                found.and_then(|found| found.get(0).map(|whole| (found, whole)))
            else {
                break;
            };
            result.push_str(text.get(copied..whole.start()).unwrap_or_default());
            result.push_str(&self.expand(&found, template)?);
            count += 1;
            copied = whole.end();
            from = whole.end();
            if whole.start() == whole.end() {
                from += text[from..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok((result + &text[copied..], count))
    }

    /// Fills in a template's `\1`, `\g<name>` and escapes.
    pub fn expand(&self, found: &Captures<'_, str>, template: &str) -> Result<String> {
        let bad = |what: &str| Error::failed(format!("bad replacement `{template}`: {what}"));
        let group = |name: &str| {
            let index = name
                .parse()
                .ok()
                .or_else(|| self.regex.capture_names().position(|n| n == Some(name)));
            let index = index.filter(|index| *index < found.len());
            let index = index.ok_or_else(|| bad(&format!("the expression has no group {name}")))?;
            Ok::<_, Error>(found.get(index).map_or("", |group| group.as_str()))
        };
        let mut result = String::new();
        for piece in replacement(template).map_err(|error| bad(&error.to_string()))? {
            match piece {
                Piece::Text(text) => result.push_str(text),
                Piece::Char(character) => result.push(character),
                Piece::Group(name) => result.push_str(group(name)?),
            }
        }
        Ok(result)
    }
}

/// Whether the pattern opens with flags that include `m`.
pub(super) fn is_multiline(source: &str) -> bool {
    let flags = source
        .strip_prefix("(?")
        .and_then(|rest| rest.split_once(')'));
    flags.is_some_and(|(flags, _)| {
        flags.contains('m') && flags.chars().all(|c| c.is_ascii_lowercase())
    })
}
