//! Python's syntax for regular expressions and replacements, which modules and Jinja filters both take.

use std::fmt;

/// Rewrites what Rust's syntax reads differently: `$`, `\Z`, `\<`, a brace that repeats nothing,
/// and set operators inside a class. `dollar` is what `$` becomes.
pub fn translate(source: &str, dollar: &str) -> String {
    let mut result = String::new();
    let mut characters = source.chars();
    let mut in_class = false;
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '\\' => match characters.next() {
                Some('Z') => result.push_str(r"\z"),
                Some('0') => result.push_str(r"\x00"),
                Some(letter) if letter.is_ascii_alphanumeric() => result.extend(['\\', letter]),
                Some(other) => result.push_str(&format!("\\x{{{:x}}}", u32::from(other))),
                None => result.push('\\'),
            },
            '[' | '&' | '~' if in_class => result.extend(['\\', character]),
            '[' => {
                in_class = true;
                let (opening, skip) = [("^]", r"[^\]"), ("]", r"[\]")]
                    .into_iter()
                    .find(|(start, _)| rest.starts_with(start))
                    .map_or(("[", 0), |(start, opening)| (opening, start.len()));
                result.push_str(opening);
                characters = rest[skip..].chars();
            }
            ']' if in_class => {
                in_class = false;
                result.push(']');
            }
            '$' if !in_class => result.push_str(dollar),
            '{' if !in_class => {
                let bounds = rest
                    .split_once('}')
                    .map(|(bounds, _)| bounds)
                    .filter(|bounds| {
                        !bounds.is_empty()
                            && bounds
                                .replacen(',', "", 1)
                                .chars()
                                .all(|c| c.is_ascii_digit())
                    });
                result.push_str(match bounds {
                    Some(bounds) if bounds.starts_with(',') => "{0",
                    Some(_) => "{",
                    None => r"\{",
                });
            }
            other => result.push(other),
        }
    }
    result
}

/// A part of a replacement.
pub enum Piece<'a> {
    Text(&'a str),
    Char(char),
    /// By number or name.
    Group(&'a str),
}

/// Why a replacement cannot be read. It quotes none of it, as that may be a secret.
pub enum BadEscape {
    Unfinished,
    Unknown,
    TooLarge,
}

impl fmt::Display for BadEscape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unfinished => "it ends with a backslash",
            Self::Unknown => r"it has an unknown escape; write \\ for a backslash",
            Self::TooLarge => r"write a group before digits as \g<1>",
        })
    }
}

/// Reads a replacement's `\1`, `\g<name>` and escapes.
pub fn replacement(mut rest: &str) -> Result<Vec<Piece<'_>>, BadEscape> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once('\\') {
        pieces.push(Piece::Text(before));
        let first = after.chars().next().ok_or(BadEscape::Unfinished)?;
        let digits = |radix, most| {
            after.split_at(
                after
                    .chars()
                    .take(most)
                    .take_while(|c| c.is_digit(radix))
                    .count(),
            )
        };
        let control = "abfnrtv\\"
            .chars()
            .zip("\x07\x08\x0c\n\r\t\x0b\\".chars())
            .find(|(letter, _)| *letter == first);
        let (piece, tail) = if let Some((name, tail)) = after
            .strip_prefix("g<")
            .and_then(|tail| tail.split_once('>'))
        {
            (Piece::Group(name), tail)
        } else if first == '0' || digits(8, 3).0.len() == 3 {
            let (code, tail) = digits(8, 3);
            (
                Piece::Char(
                    u8::from_str_radix(code, 8)
                        .map_err(|_| BadEscape::TooLarge)?
                        .into(),
                ),
                tail,
            )
        } else if first.is_ascii_digit() {
            let (number, tail) = digits(10, 2);
            (Piece::Group(number), tail)
        } else if let Some((_, meaning)) = control {
            (
                Piece::Char(meaning),
                after.strip_prefix(first).unwrap_or_default(),
            )
        } else if first.is_ascii_alphabetic() {
            return Err(BadEscape::Unknown);
        } else {
            (Piece::Char('\\'), after)
        };
        pieces.push(piece);
        rest = tail;
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}
