//! Filters on text.

use minijinja::Value;

use super::{Table, string};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::{python, work};

pub const FILTERS: Table = &[
    ("string", |value, args| {
        Ok(args.none().and(python::text(value))?.as_ref().into())
    }),
    ("trim", |value, args| method(value, "strip", args)),
    ("lower", |value, args| method(value, "lower", args)),
    ("upper", |value, args| method(value, "upper", args)),
    ("capitalize", |value, args| {
        method(value, "capitalize", args)
    }),
    ("split", |value, args| {
        string(value).and(method(value, "split", args))
    }),
    ("center", |value, args| {
        method(
            value,
            "center",
            Args::positional(vec![args.bind(["width"])?[0].int_or(80)?.into()]),
        )
    }),
    ("replace", |value, args| {
        let [old, new, count] = args.bind(["old", "new", "count"])?;
        let [old, new] = [
            python::text(old.required()?)?,
            python::text(new.required()?)?,
        ]
        .map(|text| text.as_ref().into());
        method(
            value,
            "replace",
            Args::positional(vec![old, new, count.int_or(-1)?.into()]),
        )
    }),
    ("title", |value, args| {
        let mut out = String::new();
        let mut starts_word = true;
        for c in args.none().and(python::text(value))?.chars() {
            if starts_word {
                out.extend(c.to_uppercase())
            } else {
                out.extend(c.to_lowercase())
            }
            starts_word = c.is_whitespace() || "-({[<".contains(c);
        }
        Ok(out.into())
    }),
    ("format", |value, args| {
        let values = match (args.positional.is_empty(), args.named.is_empty()) {
            (_, true) => python::tuple(args.positional),
            (true, false) => python::dict(args.named)?,
            _ => return fail("it takes positional or keyword arguments, not both"),
        };
        Ok(python::percent(&python::text(value)?, &values)?.into())
    }),
    ("indent", indent),
    ("truncate", truncate),
    ("wordwrap", word_wrap),
    ("wordcount", |value, args| {
        let text = args.none().and(python::text(value))?;
        Ok(text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
            .into())
    }),
    ("comment", comment),
    ("quote", |value, args| {
        let text = if value.is_none() {
            "".into()
        } else {
            python::text(value)?
        };
        let is_plain = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
        args.none().map(|()| {
            if is_plain {
                text.as_ref().into()
            } else {
                format!("'{}'", text.replace('\'', r#"'"'"'"#)).into()
            }
        })
    }),
    ("pprint", |value, args| {
        Ok(args
            .none()
            .and(python::repr(&super::json::sorted(value)?))?
            .into())
    }),
    ("escape", escape),
    ("e", escape),
    ("forceescape", |value, args| {
        escape(&python::text(value)?.as_ref().into(), args)
    }),
    ("safe", |value, args| {
        Ok(Value::from_safe_string(
            args.none().and(python::text(value))?.into(),
        ))
    }),
    ("striptags", |value, args| {
        Ok(
            minijinja_contrib::filters::striptags(args.none().and(python::text(value))?.into())
                .into(),
        )
    }),
    ("xmlattr", |value, args| {
        let mut out = String::new();
        for (name, value) in python::pairs(value)?
            .into_iter()
            .filter(|(_, value)| !value.is_none())
        {
            if string(&name)?.contains(|c: char| c.is_whitespace() || "/>=".contains(c)) {
                return fail("an attribute's name may not hold a space, `/`, `>` or `=`");
            }
            out.push_str(&format!(
                " {}=\"{}\"",
                escape(&name, Args::default())?,
                escape(&value, Args::default())?
            ));
        }
        Ok(if args.bind(["autospace"])?[0].flag(true)? {
            &out
        } else {
            out.trim_start()
        }
        .into())
    }),
];

fn method(value: &Value, name: &str, args: Args) -> Res {
    python::string_method(&python::text(value)?, name, args)?
        .ok_or_else(|| Fault::failed("text has no such method"))
}

fn escape(value: &Value, args: Args) -> Res {
    if args.none().map(|()| value.is_safe())? {
        return Ok(value.clone());
    }
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&#34;"),
        ('\'', "&#39;"),
    ];
    let text = python::text(value)?.into_owned();
    work::charge_bytes(5 * text.len())?;
    let mut escaped = text;
    for (c, entity) in entities {
        escaped = escaped.replace(c, entity);
    }
    Ok(Value::from_safe_string(escaped))
}

fn indent(value: &Value, args: Args) -> Res {
    let [width, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = match width.optional()?.and_then(Value::as_str) {
        Some(text) => text.into(),
        None => " ".repeat(width.size_or(4)?),
    };
    let text = format!("{}\n", string(value)?);
    let first = first.flag(false)?;
    let blank = blank.flag(false)?;
    let mut out = String::new();
    for (index, line) in python::lines(&text, false).into_iter().enumerate() {
        work::charge(1 + margin.len() / 16)?;
        let indented = if index == 0 {
            first
        } else {
            blank || !line.is_empty()
        };
        out.extend([
            if index > 0 { "\n" } else { "" },
            if indented { &margin } else { "" },
            line,
        ]);
    }
    Ok(out.into())
}

fn truncate(value: &Value, args: Args) -> Res {
    let [length, kill_words, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let text = string(value)?;
    let length = length.size_or(255)?;
    let end = end.str_or("...")?;
    let Some(room) = length.checked_sub(end.chars().count()) else {
        return fail("`length` is shorter than `end`");
    };
    if text.chars().count() <= length + leeway.size_or(5)? {
        return Ok(value.clone());
    }
    let kept: String = text.chars().take(room).collect();
    let whole_words = kept
        .rsplit_once(' ')
        .map_or(kept.as_str(), |(before, _)| before);
    Ok([
        if kill_words.flag(false)? {
            &kept
        } else {
            whole_words
        },
        end,
    ]
    .concat()
    .into())
}

fn word_wrap(value: &Value, args: Args) -> Res {
    let [width, break_long, separator, on_hyphens] = args.bind([
        "width",
        "break_long_words",
        "wrapstring",
        "break_on_hyphens",
    ])?;
    let width = width.size_or(79)?;
    let separator = separator.str_or("\n")?;
    if width == 0 {
        return fail("`width` must be positive");
    }
    let mut lines: Vec<String> = Vec::new();
    for paragraph in python::lines(string(value)?, false) {
        work::charge(1 + paragraph.len())?;
        let chars = paragraph.chars().collect::<Vec<_>>();
        let first_line = lines.len();
        let mut line: Vec<char> = Vec::new();
        let mut end_line = |line: &mut Vec<char>| {
            let text = line.drain(..).collect::<String>();
            if !text.trim_end().is_empty() {
                lines.push(text.trim_end().to_owned());
            }
        };
        let on_hyphens = on_hyphens.flag(true)?;
        let same_chunk = |a: &char, b: &char| {
            a.is_whitespace() == b.is_whitespace()
                && !(on_hyphens && *a == '-' && b.is_alphabetic())
        };
        for mut chunk in chars.chunk_by(same_chunk) {
            if line.len() + chunk.len() > width && chunk.iter().all(|c| c.is_whitespace()) {
                end_line(&mut line);
                continue;
            }
            if chunk.len() > width && break_long.flag(true)? {
                while let Some((head, rest)) = chunk
                    .split_at_checked(width.saturating_sub(line.len()))
                    .filter(|parts| !parts.1.is_empty())
                {
                    line.extend(head);
                    end_line(&mut line);
                    chunk = rest;
                }
            } else if line.len() + chunk.len() > width {
                end_line(&mut line);
            }
            line.extend(chunk);
        }
        end_line(&mut line);
        lines.resize(lines.len().max(first_line + 1), String::new());
    }
    work::charge_bytes(lines.len().saturating_mul(separator.len()))?;
    Ok(lines.join(separator).into())
}

fn comment(value: &Value, args: Args) -> Res {
    let names = [
        "style",
        "decoration",
        "beginning",
        "end",
        "prefix",
        "postfix",
        "prefix_count",
        "postfix_count",
        "newline",
    ];
    let [
        style,
        decoration,
        beginning,
        end,
        prefix,
        postfix,
        prefix_count,
        postfix_count,
        newline,
    ] = args.bind(names)?;
    let (opens, marks, closes) = match style.str_or("plain")? {
        "plain" => ("", "# ", ""),
        "erlang" => ("", "% ", ""),
        "c" => ("", "// ", ""),
        "cblock" => ("/*", " * ", " */"),
        "xml" => ("<!--", " - ", "-->"),
        _ => return fail("the style must be plain, erlang, c, cblock or xml"),
    };
    let marks = decoration.str_or(marks)?;
    let newline = newline.str_or("\n")?;
    let opens = beginning.str_or(opens)?;
    let closes = end.str_or(closes)?;
    let prefix = prefix.str_or(marks.trim_end())?;
    let postfix = postfix.str_or(marks.trim_end())?;
    let mut lines: Vec<String> = Vec::new();
    let mut add = |line: &str, times: usize| {
        work::charge(times.saturating_mul(2 + (line.len() + newline.len()) / 16))
            .map(|()| lines.extend(std::iter::repeat_n(line.to_owned(), times)))
    };
    add(opens, usize::from(!opens.is_empty()))?;
    add(
        if prefix == newline { "" } else { prefix },
        if prefix.is_empty() {
            0
        } else {
            prefix_count.size_or(1)?
        },
    )?;
    let mut body = string(value)?.split(newline).peekable();
    while let Some(line) = body.next() {
        add(
            &[
                if line.is_empty() && body.peek().is_some() {
                    marks.trim_end()
                } else {
                    marks
                },
                line,
            ]
            .concat(),
            1,
        )?;
    }
    add(postfix, postfix_count.size_or(1)?)?;
    add(closes, usize::from(!closes.is_empty()))?;
    Ok(lines.join(newline).into())
}
