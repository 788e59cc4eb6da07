//! How a host is written in an inventory: `web[01:12].example.com:2222`.

use std::net::Ipv6Addr;

use crate::source::Diagnostic;

pub(super) const LOCAL: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const MAX_RANGE: usize = 100_000;
/// The longest DNS name, and then some for the ranges in it.
const MAX_WRITTEN: usize = 1024;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub(super) fn is_local(name: &str) -> bool {
    LOCAL.contains(&name)
}

/// Splits off a port. An IPv6 address has one only when it is in brackets.
pub(super) fn split_port(written: &str) -> (&str, Option<u16>) {
    let Some((name, port)) = written.rsplit_once(':') else {
        return (written, None);
    };
    if port.starts_with('+') {
        return (written, None);
    }
    let Ok(port) = port.parse() else {
        return (written, None);
    };
    let bracketed = name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']'));
    match bracketed.filter(|inner| is_ipv6(inner) || !inner.contains([':', '[', ']'])) {
        Some(inner) => (inner, Some(port)),
        None if name.is_empty() || without_ranges(name).contains(':') => (written, None),
        None => (name, Some(port)),
    }
}

/// Whether it is an IPv6 address, perhaps with ranges in it.
pub(super) fn is_ipv6(written: &str) -> bool {
    without_ranges(written)
        .split('%')
        .next()
        .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
}

fn without_ranges(written: &str) -> String {
    let pieces = written
        .split('[')
        .map(|piece| piece.split_once(']').map_or(piece, |(_, after)| after));
    pieces.collect::<Vec<_>>().join("0")
}

/// The names that a host's entry stands for, and its port.
pub(super) fn expand(written: &str) -> Result<(Vec<String>, Option<u16>), Diagnostic> {
    if written.len() > MAX_WRITTEN {
        return Err(Diagnostic::new(format!(
            "a host's name is longer than {MAX_WRITTEN} bytes, which is the limit"
        )));
    }
    let invalid =
        |why: &str| Diagnostic::new(format!("`{written}` is not a valid host")).cause(why);
    let (mut rest, port) = split_port(written);
    if rest.matches('[').count() != rest.matches(']').count() {
        return Err(invalid("a bracket is not closed"));
    }
    if without_ranges(rest).contains(':') && !is_ipv6(rest) {
        return Err(invalid("only a port from 0 to 65535 may follow a colon"));
    }
    let mut names = vec![String::new()];
    while let Some((before, after)) = rest.split_once('[') {
        let (range, after) = after
            .split_once(']')
            .ok_or_else(|| invalid("a `[` is not closed"))?;
        let steps = steps(range).map_err(|why| invalid(&why))?;
        if names.len() * steps.len() > MAX_RANGE {
            return Err(invalid(&too_many()));
        }
        names = names
            .iter()
            .flat_map(|name| {
                steps
                    .iter()
                    .map(move |step| format!("{name}{before}{step}"))
            })
            .collect();
        rest = after;
    }
    for name in &mut names {
        name.push_str(rest);
    }
    Ok((names, port))
}

fn too_many() -> String {
    format!("it stands for more than {MAX_RANGE} hosts, which is the limit")
}

fn steps(range: &str) -> Result<Vec<String>, String> {
    let form = || {
        "a range is [FIRST:LAST] or [FIRST:LAST:STEP], in numbers or in single letters".to_owned()
    };
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (
            first,
            last,
            step.parse()
                .ok()
                .filter(|step| *step > 0)
                .ok_or_else(form)?,
        ),
        _ => return Err(form()),
    };
    let first = if first.is_empty() { "0" } else { first };
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let letters = letter(first).zip(letter(last));
    let (from, to) = letters
        .or_else(|| first.parse().ok().zip(last.parse().ok()))
        .ok_or_else(form)?;
    let width = if first.len() > 1 && first.starts_with('0') {
        first.len()
    } else {
        0
    };
    if from > to {
        return Err("its range runs backwards".into());
    }
    if width > 0 && last.len() != width {
        return Err(
            "with leading zeros, both ends of a range need the same number of digits".into(),
        );
    }
    if (to - from) / step >= MAX_RANGE {
        return Err(too_many());
    }
    let name = |at: usize| {
        if letters.is_some() {
            LETTERS[at..=at].to_owned()
        } else {
            format!("{at:0width$}")
        }
    };
    Ok((from..=to).step_by(step).map(name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_and_ports_expand() {
        for (written, names, port) in [
            ("web[08:10]", "web08 web09 web10", None),
            ("[a:b]-[:4:4].x:22", "a-0.x a-4.x b-0.x b-4.x", Some(22)),
            ("db[1:2]:2222", "db1 db2", Some(2222)),
            ("[1:2]:22", "1 2", Some(22)),
            ("2001:db8::22", "2001:db8::22", None),
            ("[2001:db8::[1:2]]:22", "2001:db8::1 2001:db8::2", Some(22)),
        ] {
            let expanded = expand(written).unwrap();
            assert_eq!((expanded.0.join(" ").as_str(), expanded.1), (names, port));
        }
    }

    #[test]
    fn bad_ranges_are_refused_with_the_reason() {
        for (written, reason) in [
            ("w[1-3]", "FIRST:LAST"),
            ("w[1:3:0]", "FIRST:LAST"),
            ("w[3:1]", "backwards"),
            ("w[01:100]", "same number of digits"),
            ("w[1:3", "not closed"),
            ("w:ssh", "port"),
            ("w[0:18446744073709551615]", "limit"),
            ("w[1:999][1:999]", "limit"),
        ] {
            let error = expand(written).unwrap_err().to_string();
            assert!(error.contains(reason), "{written}: {error}");
        }
    }
}
