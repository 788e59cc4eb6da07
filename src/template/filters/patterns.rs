//! The `regex_*` filters.

use minijinja::Value;

use super::Table;
use crate::template::args::{Arg, Args};
use crate::template::error::{Res, fail};
use crate::template::python::regex::{self, Flags, Groups};
use crate::template::python::{self, list};

pub const FILTERS: Table = &[
    ("regex_replace", replace),
    ("regex_search", search),
    ("regex_findall", |value, args| {
        let [pattern, multiline, ignore_case] = args.bind(["regex", "multiline", "ignorecase"])?;
        let text = python::text(value)?;
        let compiled = regex::compile(pattern.str()?, flags(&ignore_case, &multiline)?, &text)?;
        let found = |groups: &Groups| {
            let part = |index| Value::from(groups.get(index).map_or("", |part| part.as_str()));
            match groups.len() {
                1 => part(0),
                2 => part(1),
                count => python::tuple((1..count).map(part).collect()),
            }
        };
        Ok(list(
            regex::matches(&compiled, &text, usize::MAX)?
                .iter()
                .map(found)
                .collect(),
        ))
    }),
    ("regex_escape", |value, args| {
        let special = match args.bind(["re_type"])?[0].str_or("python")? {
            "python" => "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c",
            "posix_basic" => "].[^$*\\",
            _ => return fail("`re_type` must be python or posix_basic"),
        };
        let escaped = |c: char| special.contains(c).then_some('\\').into_iter().chain([c]);
        Ok(python::text(value)?
            .chars()
            .flat_map(escaped)
            .collect::<String>()
            .into())
    }),
];

fn flags(ignore_case: &Arg, multiline: &Arg) -> Res<Flags> {
    Ok(Flags {
        ignore_case: ignore_case.flag(false)?,
        multiline: multiline.flag(false)?,
    })
}

fn replace(value: &Value, args: Args) -> Res {
    let [
        pattern,
        replacement,
        ignore_case,
        multiline,
        count,
        mandatory,
    ] = args.bind([
        "pattern",
        "replacement",
        "ignorecase",
        "multiline",
        "count",
        "mandatory_count",
    ])?;
    let text = python::text(value)?;
    let compiled = regex::compile(pattern.str_or("")?, flags(&ignore_case, &multiline)?, &text)?;
    let found = regex::matches(
        &compiled,
        &text,
        Some(count.size_or(0)?)
            .filter(|count| *count > 0)
            .unwrap_or(usize::MAX),
    )?;
    let mandatory = mandatory.size_or(0)?;
    if mandatory > 0 && mandatory != found.len() {
        return fail(format!(
            "the pattern should match {mandatory} time(s), but matches {}",
            found.len()
        ));
    }
    let mut out = String::new();
    let mut copied = 0;
    for (groups, whole) in found
        .iter()
        .filter_map(|groups| Some((groups, groups.get(0)?)))
    {
        out.push_str(text.get(copied..whole.start()).unwrap_or_default());
        regex::expand(&mut out, &compiled, groups, replacement.str_or("")?)?;
        copied = whole.end();
    }
    Ok((out + text.get(copied..).unwrap_or_default()).into())
}

fn search(value: &Value, mut args: Args) -> Res {
    let flags = flags(&args.take("ignorecase"), &args.take("multiline"))?;
    let pattern = if args.positional.is_empty() {
        args.take("regex")
    } else {
        args.shift("regex")
    };
    let text = python::text(value)?;
    let wanted = args.rest()?;
    let compiled = regex::compile(pattern.str()?, flags, &text)?;
    let Some(groups) = regex::search(&compiled, &text, 0)? else {
        return Ok(().into());
    };
    let group =
        |name: &str| Ok(regex::group(&compiled, &groups, name)?.map_or(().into(), Value::from));
    let reference = |reference: &Value| match super::string(reference)?.strip_prefix('\\') {
        Some(name) => group(
            name.strip_prefix("g<")
                .and_then(|name| name.strip_suffix('>'))
                .unwrap_or(name),
        ),
        None => fail(
            r"a group is asked for as '\1' or '\g<name>'; in `when:` and template files, double the backslash",
        ),
    };
    if wanted.is_empty() {
        group("0")
    } else {
        wanted.iter().map(reference).collect::<Res<_>>().map(list)
    }
}
