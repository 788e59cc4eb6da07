//! Turns the parser's complaints into the mistake that the user most likely made.

use std::sync::Arc;

use granit_parser::{ErrorKind, ScanError};

use super::parse::{MAX_DEPTH, too_deep};
use crate::source::{Diagnostic, Source, Span};

pub(super) fn explain(source: &Arc<Source>, error: &ScanError) -> Diagnostic {
    let text = source.text();
    let at = text.floor_char_boundary(
        error
            .marker()
            .byte_offset()
            .unwrap_or(0)
            .min(text.trim_end().len()),
    );
    let span = Span::new(
        source,
        at..text.ceil_char_boundary((at + 1).min(text.len())),
    );
    let start = text
        .get(..at)
        .and_then(|before| before.rfind('\n'))
        .map_or(0, |end| end + 1);
    let line = text
        .get(start..)
        .and_then(|rest| rest.lines().next())
        .unwrap_or_default();
    let line_span = Span::new(source, start..start + line.len());
    let indentation = line
        .get(..line.len() - line.trim_start().len())
        .unwrap_or_default();

    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(&span, MAX_DEPTH);
    }
    if indentation.contains('\t') {
        return tab(&line_span.narrow("\t"));
    }
    // The parser blames the value that comes before such a line.
    if matches!(error.kind(), ErrorKind::TabInPlainScalar)
        && let Some(ahead) = text.get(at..).and_then(|rest| rest.find('\t'))
    {
        return tab(&Span::new(source, at + ahead..at + ahead + 1));
    }
    if let Some(odd) = indentation.chars().find(|c| !c.is_ascii()) {
        return odd_space(&line_span, odd);
    }
    let above = text
        .get(..start)
        .unwrap_or_default()
        .trim_end()
        .rfind('\n')
        .map_or(0, |end| end + 1);
    for nearby in [Span::new(source, above..start), line_span.clone()] {
        if let Some(odd) = odd_after_key(nearby.text()) {
            return odd_space(&nearby, odd);
        }
    }
    if line.starts_with("```") {
        return Diagnostic::new("a Markdown code fence was copied into the file")
            .at(&line_span)
            .help("remove the lines of backticks");
    }
    if let Some(comment) = text
        .lines()
        .next()
        .into_iter()
        .chain([line])
        .find(|line| line.trim_start().starts_with("//"))
    {
        let place = if comment == line {
            line_span
        } else {
            Span::new(source, 0..comment.len())
        };
        return Diagnostic::new("`//` starts no comment in YAML or JSON")
            .at(&place)
            .help("write `#`");
    }
    if starts_with_bare_template(line) {
        return unquoted_template(&line_span.narrow("{{"));
    }
    let invalid = Diagnostic::new("invalid YAML").at(&span);
    let invalid = if source.is_secret() {
        invalid
    } else {
        invalid.cause(error.info())
    };
    match error.kind() {
        ErrorKind::TabNotAllowed | ErrorKind::TabInIndentation => invalid.help("replace the tab with spaces"),
        ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement
            if line.matches(": ").count() > 1 =>
        {
            invalid.help("put quotes around a value that holds `: `")
        }
        ErrorKind::MappingValueNotAllowed
        | ErrorKind::InvalidColonPlacement
        | ErrorKind::InvalidIndentation
        | ErrorKind::ExpectedBlockMappingKey
        | ErrorKind::ExpectedBlockSequenceEntry => invalid.help(
            "check that this line is indented like its neighbours, and the line above for a missing `:`",
        ),
        ErrorKind::InvalidTrailingDoubleQuotedScalar | ErrorKind::InvalidTrailingSingleQuotedScalar => {
            invalid
                .help("a value that starts with a quote must end with it; put other quotes around all of it")
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            invalid.help("inside double quotes write a backslash as `\\\\`, or use single quotes")
        }
        ErrorKind::UnknownAnchor => {
            invalid.help("if this is not an alias, put quotes around a value that starts with `*`")
        }
        ErrorKind::BomInsideDocument => {
            invalid.help("remove the invisible byte-order mark, left by joining two files")
        }
        _ => invalid,
    }
}

/// The unusual space in a line that begins like `key: value`, which makes all of it one string.
fn odd_after_key(line: &str) -> Option<char> {
    let after = line
        .trim_start_matches([' ', '-'])
        .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c));
    after
        .strip_prefix(':')?
        .chars()
        .next()
        .filter(|c| !c.is_ascii() && c.is_whitespace())
}

/// The same for a scalar, if it is the first thing on its line.
pub(super) fn space_after_key(scalar: &Span) -> Option<char> {
    let odd = odd_after_key(scalar.text())?;
    let before = scalar
        .source()
        .text()
        .get(..scalar.range().start)?
        .trim_end_matches([' ', '-']);
    (before.is_empty() || before.ends_with('\n')).then_some(odd)
}

fn starts_with_bare_template(line: &str) -> bool {
    let item = line.trim_start_matches([' ', '-']);
    let value = item
        .split_once(": ")
        .map_or(item, |(_, value)| value.trim_start());
    item.starts_with("{{") || value.starts_with("{{")
}

fn tab(span: &Span) -> Diagnostic {
    Diagnostic::new("a tab is used for indentation")
        .at(span)
        .cause("YAML allows only spaces there")
        .help("replace each tab with spaces")
}

pub(super) fn odd_space(within: &Span, space: char) -> Diagnostic {
    Diagnostic::new(format!(
        "an unusual space, U+{:04X}, stands where YAML needs a plain one",
        u32::from(space)
    ))
    .at(&within.narrow(&space.to_string()))
    .cause("text copied from a web page or a document often has non-breaking spaces")
    .help("replace it with an ordinary space, or use quotes if it belongs to the text")
}

pub(super) fn unquoted_template(span: &Span) -> Diagnostic {
    Diagnostic::new("a value that starts with `{{` needs quotes")
        .at(span)
        .cause("without them YAML reads the braces as a map")
        .help("quote the whole value: \"{{ name }}\"")
}
