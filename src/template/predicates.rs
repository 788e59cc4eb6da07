//! Jinja2's and ansible.builtin's tests: what follows `is`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use minijinja::Value;
use minijinja::value::ValueKind;
use pvbook_ansible::PluginKind;

use super::args::{Args, find_plugin};
use super::error::{Res, defined, fail, is_missing};
use super::filters::{self, ip, parse_bool, version};
use super::python::{self, regex};
use super::{file, lookups, runtime, work};

type Test = fn(&Value, Args) -> Res<bool>;

fn plain(args: Args, verdict: bool) -> Res<bool> {
    args.none().map(|()| verdict)
}

const JINJA: &[(&str, Test)] = &[
    ("defined", |value, args| {
        plain(args, !is_missing(value) && !runtime::is_nothing(value))
    }),
    ("undefined", |value, args| {
        plain(args, is_missing(value) || runtime::is_nothing(value))
    }),
    ("none", |value, args| plain(args, value.is_none())),
    ("string", |value, args| {
        plain(args, value.as_bytes().is_some())
    }),
    ("number", |value, args| {
        plain(args, python::as_float(value).is_some())
    }),
    ("integer", |value, args| plain(args, value.is_integer())),
    ("float", |value, args| {
        plain(args, value.is_number() && !value.is_integer())
    }),
    ("boolean", |value, args| {
        plain(args, value.kind() == ValueKind::Bool)
    }),
    ("true", |value, args| {
        plain(args, value.kind() == ValueKind::Bool && value.is_true())
    }),
    ("false", |value, args| {
        plain(args, value.kind() == ValueKind::Bool && !value.is_true())
    }),
    ("mapping", |value, args| plain(args, python::is_map(value))),
    ("sequence", |value, args| plain(args, value.len().is_some())),
    ("iterable", |value, args| plain(args, value.len().is_some())),
    ("callable", |value, args| {
        plain(args, !python::is_data(value))
    }),
    ("escaped", |value, args| plain(args, value.is_safe())),
    ("lower", |value, args| string_is(value, "islower", args)),
    ("upper", |value, args| string_is(value, "isupper", args)),
    ("odd", |value, args| {
        plain(args, python::binary("%", value, &2.into())? == 1.into())
    }),
    ("even", |value, args| {
        plain(args, python::binary("%", value, &2.into())? == 0.into())
    }),
    ("divisibleby", |value, args| {
        Ok(!operator("%", value, args)?)
    }),
    ("sameas", |value, args| {
        let [other] = args.bind(["other"])?;
        Ok(
            python::type_name(value) == python::type_name(other.required()?)
                && python::equal(value, other.required()?)?,
        )
    }),
    ("filter", |value, args| {
        plain(args, filters::find(&python::text(value)?).is_ok())
    }),
    ("test", |value, args| {
        plain(args, find(&python::text(value)?).is_ok())
    }),
    ("in", |value, args| {
        python::contains(args.bind(["seq"])?[0].required()?, value)
    }),
    ("==", |value, args| operator("==", value, args)),
    ("eq", |value, args| operator("==", value, args)),
    ("equalto", |value, args| operator("==", value, args)),
    ("!=", |value, args| operator("!=", value, args)),
    ("ne", |value, args| operator("!=", value, args)),
    (">", |value, args| operator(">", value, args)),
    ("gt", |value, args| operator(">", value, args)),
    ("greaterthan", |value, args| operator(">", value, args)),
    (">=", |value, args| operator(">=", value, args)),
    ("ge", |value, args| operator(">=", value, args)),
    ("<", |value, args| operator("<", value, args)),
    ("lt", |value, args| operator("<", value, args)),
    ("lessthan", |value, args| operator("<", value, args)),
    ("<=", |value, args| operator("<=", value, args)),
    ("le", |value, args| operator("<=", value, args)),
];

const RESULTS: &[(&str, Test)] = &[
    ("failed", |result, args| says(result, "failed", args)),
    ("failure", |result, args| says(result, "failed", args)),
    ("succeeded", succeeded),
    ("success", succeeded),
    ("successful", succeeded),
    ("changed", changed),
    ("change", changed),
    ("skipped", |result, args| says(result, "skipped", args)),
    ("skip", |result, args| says(result, "skipped", args)),
    ("unreachable", |result, args| {
        says(result, "unreachable", args)
    }),
    ("reachable", |result, args| {
        Ok(!says(result, "unreachable", args)?)
    }),
    ("timedout", |result, args| says(result, "timedout", args)),
    ("started", |result, args| {
        Ok(says(result, "started", args)? || !python::contains(result, &"started".into())?)
    }),
    ("finished", |result, args| {
        Ok(says(result, "finished", args)? || !python::contains(result, &"finished".into())?)
    }),
];

const ANSIBLE: &[(&str, Test)] = &[
    ("match", |value, args| matches(value, args, "match")),
    ("search", |value, args| matches(value, args, "search")),
    ("regex", |value, mut args| {
        let kind = args.take("match_type");
        matches(value, args, kind.str_or("search")?)
    }),
    ("version", version::test),
    ("version_compare", version::test),
    ("truthy", truthy),
    ("falsy", |value, args| Ok(!truthy(value, args)?)),
    ("any", |value, args| {
        plain(args, python::items(value)?.iter().any(Value::is_true))
    }),
    ("all", |value, args| {
        plain(args, python::items(value)?.iter().all(Value::is_true))
    }),
    ("contains", |value, args| {
        python::contains(value, args.bind(["value"])?[0].required()?)
    }),
    ("subset", |value, args| {
        is_subset(value, args.bind(["b"])?[0].required()?)
    }),
    ("issubset", |value, args| {
        is_subset(value, args.bind(["b"])?[0].required()?)
    }),
    ("superset", |value, args| {
        is_subset(args.bind(["b"])?[0].required()?, value)
    }),
    ("issuperset", |value, args| {
        is_subset(args.bind(["b"])?[0].required()?, value)
    }),
    ("nan", is_nan),
    ("isnan", is_nan),
    // Without `schemes`, Ansible takes any text for a URI.
    ("uri", |value, args| {
        Ok(args.positional.is_empty() && args.named.is_empty()
            || has_scheme(value, args, |_| true)?)
    }),
    ("url", |value, args| {
        has_scheme(value, args, |url| url.has_host() || url.scheme() == "file")
    }),
    ("urn", |value, args| {
        has_scheme(value, args, |url| url.scheme() == "urn")
    }),
    // An inline `!vault` value is already plain text when a test sees it, so it is known by that text.
    ("vault_encrypted", |value, args| {
        plain(
            args,
            super::evaluation::current()?
                .decrypted
                .borrow()
                .contains(value),
        )
    }),
    ("vaulted_file", |value, args| {
        let bytes = lookups::read_bytes(&path(value)?)?;
        plain(args, crate::vault::is_encrypted(&bytes))
    }),
    ("ip", |value, args| plain(args, ip::family(value).is_some())),
    ("ip_address", |value, args| {
        plain(
            args,
            ip::family(value).is_some() && !python::text(value)?.contains('/'),
        )
    }),
    ("ipv4", |value, args| {
        plain(args, ip::family(value) == Some(4))
    }),
    ("ipv6", |value, args| {
        plain(args, ip::family(value) == Some(6))
    }),
];

const PATHS: &[(&str, Test)] = &[
    ("abs", |value, args| plain(args, path(value)?.is_absolute())),
    ("is_abs", |value, args| {
        plain(args, path(value)?.is_absolute())
    }),
    ("exists", |value, args| plain(args, path(value)?.exists())),
    ("link_exists", |value, args| {
        plain(args, path(value)?.symlink_metadata().is_ok())
    }),
    ("file", |value, args| plain(args, path(value)?.is_file())),
    ("is_file", |value, args| plain(args, path(value)?.is_file())),
    ("directory", |value, args| {
        plain(args, path(value)?.is_dir())
    }),
    ("is_dir", |value, args| plain(args, path(value)?.is_dir())),
    ("link", |value, args| plain(args, path(value)?.is_symlink())),
    ("is_link", |value, args| {
        plain(args, path(value)?.is_symlink())
    }),
    ("mount", is_mount),
    ("is_mount", is_mount),
    ("same_file", is_same_file),
    ("is_same_file", is_same_file),
];

pub fn find(name: &str) -> Res<Option<Test>> {
    find_plugin(PluginKind::Test, name, &[JINJA, RESULTS, ANSIBLE, PATHS])
}

pub fn apply(name: &str, input: &Value, args: Args) -> Res<bool> {
    let test = find(name)?;
    if !name.ends_with("defined") {
        defined(input)?;
    }
    let verdict = match test {
        Some(test) => test(input, args),
        None => super::ansible::call(PluginKind::Test, name, Some(input), args)
            .and_then(|verdict| python::truth(&verdict)),
    };
    verdict.map_err(|fault| fault.context(format_args!("the test `{name}`")))
}

fn operator(symbol: &str, value: &Value, args: Args) -> Res<bool> {
    Ok(python::binary(symbol, value, args.bind(["other"])?[0].required()?)?.is_true())
}

fn string_is(value: &Value, method: &str, args: Args) -> Res<bool> {
    Ok(python::string_method(&python::text(value)?, method, args)?
        .is_some_and(|verdict| verdict.is_true()))
}

fn says(result: &Value, key: &str, args: Args) -> Res<bool> {
    if !python::is_map(result) {
        return fail(format!(
            "it needs a task's result, but this is {}",
            python::describe(result)
        ));
    }
    plain(args, result.get_attr(key).is_ok_and(|flag| flag.is_true()))
}

fn succeeded(result: &Value, args: Args) -> Res<bool> {
    Ok(!says(result, "failed", args)?)
}

fn changed(result: &Value, args: Args) -> Res<bool> {
    if says(result, "changed", args)? || python::contains(result, &"changed".into())? {
        return says(result, "changed", Args::default());
    }
    let items = result
        .get_attr("results")
        .ok()
        .filter(python::is_list)
        .map(|items| python::items(&items))
        .transpose()?;
    Ok(items
        .iter()
        .flatten()
        .any(|item| item.get_attr("changed").is_ok_and(|flag| flag.is_true())))
}

fn matches(value: &Value, args: Args, kind: &str) -> Res<bool> {
    let [pattern, ignore_case, multiline] = args.bind(["pattern", "ignorecase", "multiline"])?;
    let flags = regex::Flags {
        ignore_case: ignore_case.flag(false)?,
        multiline: multiline.flag(false)?,
    };
    let pattern = match kind {
        "search" | "match" => pattern.str_or("")?.to_owned(),
        "fullmatch" => format!("(?:{})\\Z", pattern.str_or("")?),
        _ => return fail("`match_type` must be search, match or fullmatch"),
    };
    let text = python::text(value)?;
    let found = regex::search(&*regex::compile(&pattern, flags, &text)?, &text, 0)?;
    Ok(found
        .and_then(|groups| groups.get(0))
        .is_some_and(|whole| kind == "search" || whole.start() == 0))
}

fn truthy(value: &Value, args: Args) -> Res<bool> {
    let convert = args.bind(["convert_bool"])?[0].flag(false)?;
    match parse_bool(value) {
        Some(flag) if convert => Ok(flag),
        _ => Ok(value.is_true()),
    }
}

fn is_subset(part: &Value, whole: &Value) -> Res<bool> {
    let whole = filters::Set::of(&python::items(whole)?)?;
    python::items(part)?
        .iter()
        .try_fold(true, |all, item| Ok(all && whole.contains(item)?))
}

fn is_nan(value: &Value, args: Args) -> Res<bool> {
    plain(args, python::as_float(value).is_some_and(f64::is_nan))
}

fn has_scheme(value: &Value, args: Args, fits: fn(&url::Url) -> bool) -> Res<bool> {
    let [schemes] = args.bind(["schemes"])?;
    let Some(url) = url::Url::parse(&python::text(value)?).ok().filter(fits) else {
        return Ok(false);
    };
    match schemes.optional()? {
        Some(schemes) => python::contains(schemes, &url.scheme().into()),
        None => Ok(true),
    }
}

fn path(value: &Value) -> Res<PathBuf> {
    work::charge(file::READ_COST / 8)?;
    Ok(filters::string(value)?.into())
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

fn is_mount(value: &Value, args: Args) -> Res<bool> {
    let path = path(value)?;
    let pair = identity(&path)
        .zip(identity(&path.join("..")))
        .filter(|_| !path.is_symlink());
    plain(
        args,
        pair.is_some_and(|(own, parent)| own.0 != parent.0 || own == parent),
    )
}

fn is_same_file(value: &Value, args: Args) -> Res<bool> {
    match (
        identity(&path(value)?),
        identity(&path(args.bind(["f2"])?[0].required()?)?),
    ) {
        (Some(one), Some(other)) => Ok(one == other),
        _ => fail("one of the files does not exist"),
    }
}
