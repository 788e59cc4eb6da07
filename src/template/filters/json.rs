//! JSON as Python prints it, and JMESPath.

use std::fmt::Write;

use jmespath::Variable;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Table, string};
use crate::template::args::Args;
use crate::template::error::{Res, defined, fail};
use crate::template::{convert, evaluation, python, work};

/// The JMESPath library recurses on a query and has no limit of its own.
const MAX_QUERY_OPERATORS: usize = 100;

pub const FILTERS: Table = &[
    ("to_json", |value, args| dump(value, args, false)),
    ("to_nice_json", |value, mut args| {
        args.named.extend(
            args.positional
                .drain(..)
                .zip(["indent", "sort_keys"])
                .map(|(value, name)| (name.into(), value)),
        );
        dump(value, args, true)
    }),
    ("tojson", |value, args| {
        let indent = args.bind(["indent"])?[0].value.clone().unwrap_or(().into());
        let options = Args {
            positional: Vec::new(),
            named: vec![("indent".into(), indent)],
        };
        let mut text = dump(&sorted(value)?, options, false)?.to_string();
        for c in "<>&'".chars() {
            text = text.replace(c, &format!("\\u{:04x}", c as u32));
        }
        Ok(text.into())
    }),
    ("from_json", |value, args| {
        let text = args.none().and(string(value))?;
        work::charge(text.len() / 4)?;
        serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .map(|json| convert::from_json(&json))
            .or_else(|error| fail(format!("it is not JSON: {error}")))
    }),
    ("json_query", query),
];

/// A copy with every dict's keys in order.
pub fn sorted(value: &Value) -> Res {
    if python::is_list(value) {
        let items = python::items(value)?
            .iter()
            .map(sorted)
            .collect::<Res<_>>()?;
        Ok(if python::is_tuple(value) {
            python::tuple(items)
        } else {
            python::list(items)
        })
    } else if python::is_map(value) {
        let pairs = python::sort_by_key(python::pairs(value)?, false)?;
        python::dict(
            pairs
                .into_iter()
                .map(|(key, value)| Ok((key, sorted(&value)?)))
                .collect::<Res<_>>()?,
        )
    } else {
        Ok(value.clone())
    }
}

struct Writer {
    out: String,
    indent: Option<String>,
    separators: [String; 2],
    ascii: bool,
}

fn dump(value: &Value, mut args: Args, nice: bool) -> Res {
    if !args.take("vault_to_text").flag(true)? {
        return fail(
            "`vault_to_text=false` is not supported, as a vaulted value is decrypted when it is read",
        );
    }
    let [indent, sort_keys, ascii, separators] =
        args.bind(["indent", "sort_keys", "ensure_ascii", "separators"])?;
    let indent = match (&indent.value, indent.optional()?) {
        (None, _) if nice => Some("    ".into()),
        (_, None) => None,
        (_, Some(text)) if text.as_str().is_some() => Some(text.to_string()),
        _ => Some(" ".repeat(indent.size_or(0)?)),
    };
    let separators = match separators
        .optional()?
        .map(python::items)
        .transpose()?
        .as_deref()
    {
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
        Some([item, key]) => [string(item)?, string(key)?].map(String::from),
        Some(_) => return fail("`separators` must be a pair"),
    };
    let mut writer = Writer {
        out: String::new(),
        indent,
        separators,
        ascii: ascii.flag(true)?,
    };
    writer.value(
        &if sort_keys.flag(nice)? {
            sorted(value)?
        } else {
            value.clone()
        },
        0,
    )?;
    Ok(writer.out.into())
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Res<()> {
        let (brackets, entries): (_, Vec<(Option<Value>, Value)>) = match defined(value)?.kind() {
            ValueKind::Seq | ValueKind::Iterable => (
                ['[', ']'],
                python::items(value)?
                    .into_iter()
                    .map(|item| (None, item))
                    .collect(),
            ),
            ValueKind::Map => (
                ['{', '}'],
                python::pairs(value)?
                    .into_iter()
                    .map(|(key, item)| (Some(key), item))
                    .collect(),
            ),
            ValueKind::None | ValueKind::Bool | ValueKind::Number => {
                let text = if value.is_number() {
                    python::repr(value)?
                } else {
                    convert::json_key(value)
                };
                self.out
                    .push_str(&text.replace("inf", "Infinity").replace("nan", "NaN"));
                return Ok(());
            }
            _ => {
                return self.string(
                    &python::time::iso(value)
                        .map_or_else(|| python::text(value), |iso| Ok(iso.into()))?,
                );
            }
        };
        self.out.push(brackets[0]);
        let mut is_empty = true;
        for (key, item) in entries.iter().filter(|(_, item)| !convert::is_omit(item)) {
            work::charge(2 + (self.separators[0].len() + self.separators[1].len()) / 16)?;
            self.out.push_str(if std::mem::take(&mut is_empty) {
                ""
            } else {
                &self.separators[0]
            });
            self.new_line(depth + 1)?;
            if let Some(key) = key {
                self.string(&convert::json_key(key))?;
                self.out.push_str(&self.separators[1]);
            }
            self.value(item, depth + 1)?;
        }
        if !is_empty {
            self.new_line(depth)?;
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) -> Res<()> {
        if let Some(indent) = &self.indent {
            work::charge_bytes(indent.len().saturating_mul(depth))?;
            self.out.extend(["\n", &indent.repeat(depth)]);
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Res<()> {
        work::charge_bytes(4 * text.len())?;
        for c in serde_json::Value::from(text).to_string().chars() {
            if c < '\x7f' || !self.ascii {
                self.out.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(self.out, "\\u{unit:04x}");
            }
        }
        Ok(())
    }
}

fn query(value: &Value, args: Args) -> Res {
    let [query] = args.bind(["expr"])?;
    let query = quote_bare_literals(query.str()?);
    if query
        .matches(['.', '[', '{', '(', '|', '&', '!', '=', '<', '>', '*'])
        .count()
        > MAX_QUERY_OPERATORS
    {
        return fail(format!(
            "a query may have at most {MAX_QUERY_OPERATORS} operators"
        ));
    }
    let evaluation = evaluation::current()?;
    let data = convert::to_json(&evaluation.finish(value.clone())?);
    match jmespath::compile(&query).and_then(|compiled| compiled.search(&data)) {
        Ok(found) => from_variable(&found),
        Err(_) if evaluation.read_secret.get() => {
            fail("the query is invalid or does not suit the data")
        }
        Err(error) => fail(format!(
            "at character {} of the query: {}",
            error.offset, error.reason
        )),
    }
}

/// Python's JMESPath reads `` `web` `` as the text "web", and playbooks rely on it.
fn quote_bare_literals(query: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 && serde_json::from_str::<serde_json::Value>(part).is_err() {
            serde_json::Value::from(part.trim_start()).to_string()
        } else {
            part.into()
        }
    };
    query
        .split('`')
        .enumerate()
        .map(part)
        .collect::<Vec<_>>()
        .join("`")
}

fn from_variable(found: &Variable) -> Res {
    work::charge(2)?;
    Ok(match found {
        Variable::String(text) => work::charge_bytes(text.len()).map(|()| text.as_str().into())?,
        Variable::Bool(flag) => (*flag).into(),
        Variable::Number(number) => convert::from_json(&number.clone().into()),
        Variable::Array(items) => python::list(
            items
                .iter()
                .map(|item| from_variable(item))
                .collect::<Res<_>>()?,
        ),
        Variable::Object(map) => python::dict(
            map.iter()
                .map(|(key, item)| Ok((key.as_str().into(), from_variable(item)?)))
                .collect::<Res<_>>()?,
        )?,
        _ => ().into(),
    })
}
