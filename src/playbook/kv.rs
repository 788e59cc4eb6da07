//! The `key=value` form of arguments, and the free-form text that may surround it.

use std::ops::Range;

/// The only keys that are taken out of a command line; any other `a=b` belongs to the command.
const COMMAND_KEYS: &[&str] = &[
    "chdir",
    "creates",
    "executable",
    "removes",
    "stdin",
    "stdin_add_newline",
    "strip_empty_ends",
    "warn",
];

/// Whether the module's free-form text is a command line.
pub(super) fn is_command(module: &str) -> bool {
    let short = module.rsplit('.').next().unwrap_or_default();
    [
        "command",
        "shell",
        "raw",
        "script",
        "win_command",
        "win_shell",
    ]
    .contains(&short)
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Parsed {
    pub pairs: Vec<(String, String)>,
    /// What is left, spaced as it was written.
    pub rest: String,
}

struct Word {
    range: Range<usize>,
    /// The first `=` outside quotes and templates.
    equals: Option<usize>,
    /// What was opened in this word and never closed.
    unclosed: Option<&'static str>,
}

/// Fails with the closing mark that is missing.
pub(super) fn parse(text: &str, is_command: bool) -> Result<Parsed, &'static str> {
    let mut parsed = Parsed::default();
    let mut done = 0;
    let mut continued = false;
    while let Some(word) = next_word(text, done) {
        let slice = |range: Range<usize>| text.get(range).unwrap_or_default();
        let whole = slice(word.range.clone());
        if let Some(mark) = word.unclosed {
            // An apostrophe in a script's comment is harmless, unless it hides an option.
            if !is_command
                || COMMAND_KEYS
                    .iter()
                    .any(|key| whole.contains(&format!("{key}=")))
            {
                return Err(mark);
            }
        }
        let gap = if continued {
            " "
        } else {
            slice(done..word.range.start)
        };
        done = word.range.end;
        continued = whole == "\\" && slice(done..text.len()).starts_with('\n');
        let pair = word
            .equals
            .map(|at| (slice(word.range.start..at), slice(at + 1..done)));
        match pair.filter(|(key, _)| !is_command || COMMAND_KEYS.contains(key)) {
            Some((key, value)) => parsed
                .pairs
                .push((key.to_owned(), unescape(unquote(value)))),
            None if continued => {}
            None if parsed.rest.is_empty() => parsed.rest.push_str(whole),
            None => parsed.rest.extend([gap, whole]),
        }
        if !parsed.rest.is_empty()
            && pair.is_some()
            && gap.contains('\n')
            && !parsed.rest.ends_with(whole)
        {
            parsed.rest.push('\n');
        }
    }
    if is_command && !parsed.rest.is_empty() && !parsed.rest.ends_with('\n') && text.ends_with('\n')
    {
        parsed.rest.push('\n');
    }
    Ok(parsed)
}

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\n' | '\t')
}

/// Spaces inside quotes, `{{ }}`, `{% %}` and `{# #}` do not end a word.
fn next_word(text: &str, from: usize) -> Option<Word> {
    let start = from + text.get(from..)?.find(|c| !is_space(c))?;
    let mut quote = None;
    let mut template = None;
    let mut equals = None;
    let mut at = start;
    while let Some(rest) = text.get(at..)
        && let Some(c) = rest.chars().next()
    {
        let mut width = c.len_utf8();
        if let Some(close) = template {
            if rest.starts_with(close) {
                template = None;
                width = 2;
            }
        } else if let Some(close) = template_opened(rest) {
            template = Some(close);
            width = 2;
        } else if c == '\\'
            && rest
                .get(1..)
                .is_some_and(|next| next.starts_with(['"', '\'', '\\', '=']))
        {
            width = 2;
        } else if let Some(close) = quote {
            if rest.starts_with(close) {
                quote = None;
            }
        } else if is_space(c) {
            break;
        } else if c == '=' && at > start {
            equals = equals.or(Some(at));
        } else {
            quote = ["\"", "'"].into_iter().find(|mark| rest.starts_with(mark));
        }
        at += width;
    }
    Some(Word {
        range: start..at,
        equals,
        unclosed: template.or(quote),
    })
}

fn template_opened(text: &str) -> Option<&'static str> {
    match text.as_bytes() {
        [b'{', b'{', ..] => Some("}}"),
        [b'{', b'%', ..] => Some("%}"),
        [b'{', b'#', ..] => Some("#}"),
        _ => None,
    }
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// Python's escapes. An unknown one, such as a pattern's `\d`, stays as it is.
fn unescape(value: &str) -> String {
    let mut plain = String::with_capacity(value.len());
    let mut rest = value;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let (c, width) = escape(after).unwrap_or(('\\', 0));
        plain.push(c);
        rest = after.get(width..).unwrap_or_default();
    }
    plain + rest
}

fn escape(text: &str) -> Option<(char, usize)> {
    let hex = |digits: usize| {
        let code = text
            .get(1..=digits)
            .filter(|code| code.chars().all(|c| c.is_ascii_hexdigit()))?;
        Some((
            char::from_u32(u32::from_str_radix(code, 16).ok()?)?,
            digits + 1,
        ))
    };
    let c = match text.chars().next()? {
        'x' => return hex(2),
        'u' => return hex(4),
        'U' => return hex(8),
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        c @ ('\\' | '\'' | '"') => c,
        _ => return None,
    };
    Some((c, 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn quoted(value: &str) -> String {
        format!(
            "\"{}\"",
            value
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    }

    #[test]
    fn an_option_is_taken_out_of_a_script_and_its_lines_are_kept() {
        let parsed = parse("a=1 run  'it'\nchdir=/tmp next # it's\n", true).unwrap();
        assert_eq!(parsed.pairs, [("chdir".to_owned(), "/tmp".to_owned())]);
        assert_eq!(parsed.rest, "a=1 run  'it'\n next # it's\n");
    }

    #[test]
    fn an_open_quote_may_not_hide_an_option() {
        assert_eq!(parse("echo it's creates=/x", true), Err("'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn quoted_pairs_come_back_whole(pairs in prop::collection::vec(("[a-z_]{1,5}", r#"[a é=\\"'\n}#%]{0,8}"#), 0..5)) {
            let text: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={}", quoted(value))).collect();
            prop_assert_eq!(parse(&text.join(" "), false), Ok(Parsed { pairs, rest: String::new() }));
        }

        #[test]
        fn a_command_without_options_is_left_alone(text in r#"[a"'{=][a é="'{}%#\n\t]{0,30}a"#) {
            prop_assert_eq!(parse(&text, true), Ok(Parsed { pairs: Vec::new(), rest: text }));
        }

        #[test]
        fn no_text_is_invented(text in r#"(chdir=|\\x4|\\u|[a é=\\"'{}%#\n\t]){0,30}"#, is_command: bool) {
            if let Ok(parsed) = parse(&text, is_command) {
                let pairs: usize = parsed.pairs.iter().map(|(key, value)| key.len() + value.len()).sum();
                prop_assert!(pairs + parsed.rest.len() <= text.len());
            }
        }
    }
}
