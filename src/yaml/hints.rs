//! Turns the parser's complaints into the mistake that the user most likely made.

use std::sync::Arc;

use granit_parser::{ErrorKind, ScanError};

use super::parse::{MAX_DEPTH, too_deep};
use crate::source::{Diagnostic, Source, Span};

pub(super) fn explain(source: &Arc<Source>, error: &ScanError) -> Diagnostic {
    let text = source.text();
    let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0).min(text.trim_end().len()));
    let span = Span::new(source, at..text.ceil_char_boundary((at + 1).min(text.len())));
    let start = text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let line = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
    let line_span = Span::new(source, start..start + line.len());
    let indentation = line.get(..line.len() - line.trim_start().len()).unwrap_or_default();

    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(&span, MAX_DEPTH);
    }
    if indentation.contains('\t') {
        return tab(&line_span.narrow("\t"));
    }
    if let Some(odd) = indentation.chars().find(|c| !c.is_ascii()) {
        return odd_space(&line_span, odd);
    }
    if starts_with_bare_template(line) {
        return unquoted_template(&line_span.narrow("{{"));
    }
    let invalid = Diagnostic::new("invalid YAML").at(&span);
    let invalid = if source.is_secret() { invalid } else { invalid.cause(error.info()) };
    match error.kind() {
        ErrorKind::TabNotAllowed | ErrorKind::TabInPlainScalar | ErrorKind::TabInIndentation => {
            invalid.help("replace the tab with spaces")
        }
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

fn starts_with_bare_template(line: &str) -> bool {
    let item = line.trim_start_matches([' ', '-']);
    let value = item.split_once(": ").map_or(item, |(_, value)| value.trim_start());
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
