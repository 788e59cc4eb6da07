//! Python's `os.path`, which works on the text: `a/b/` has an empty base name.

use minijinja::Value;

use super::{Table, string};
use crate::paths::{expand_user, expand_variables};
use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::python;

pub const FILTERS: Table = &[
    ("basename", |value, args| {
        Ok(split(only(value, args)?, &['/']).1.into())
    }),
    ("dirname", |value, args| {
        Ok(split(only(value, args)?, &['/']).0.into())
    }),
    ("win_basename", |value, args| {
        Ok(split(drive(only(value, args)?).1, &['/', '\\']).1.into())
    }),
    ("win_dirname", |value, args| {
        let (drive, path) = drive(only(value, args)?);
        Ok([drive, split(path, &['/', '\\']).0].concat().into())
    }),
    ("win_splitdrive", |value, args| {
        Ok(pair(drive(only(value, args)?)))
    }),
    ("splitext", |value, args| {
        let path = only(value, args)?;
        let name = split(path, &['/']).1.trim_start_matches('.');
        Ok(pair(path.split_at(
            path.len() - name.rfind('.').map_or(0, |dot| name.len() - dot),
        )))
    }),
    ("expanduser", |value, args| {
        Ok(expand_user(only(value, args)?).into())
    }),
    ("expandvars", |value, args| {
        Ok(expand_variables(only(value, args)?).into())
    }),
    ("normpath", |value, args| {
        Ok(normal(only(value, args)?).into())
    }),
    ("realpath", |value, args| {
        Ok(real(&absolute(only(value, args)?)).into())
    }),
    ("relpath", |value, args| {
        let path = absolute(string(value)?);
        let start = absolute(args.bind(["start"])?[0].str_or(".")?);
        let path = parts(&path);
        let start = parts(&start);
        let shared = path.iter().zip(&start).take_while(|(a, b)| a == b).count();
        let steps: Vec<&str> = std::iter::repeat_n("..", start.len() - shared)
            .chain(path.into_iter().skip(shared))
            .collect();
        Ok(normal(&steps.join("/")).into())
    }),
    ("path_join", |value, args| {
        let pieces = args.none().and(if value.as_str().is_some() {
            Ok(vec![value.clone()])
        } else {
            python::items(value)
        })?;
        let mut path = std::path::PathBuf::new();
        for piece in &pieces {
            crate::template::work::charge_bytes(string(piece)?.len())?;
            path.push(string(piece)?);
        }
        Ok(path.to_string_lossy().as_ref().into())
    }),
    ("commonpath", |value, args| {
        let paths = args.none().and(python::items(value))?;
        let paths = paths.iter().map(string).collect::<Res<Vec<_>>>()?;
        let Some(first) = paths.first().filter(|first| {
            paths
                .iter()
                .all(|path| path.starts_with('/') == first.starts_with('/'))
        }) else {
            return fail("it needs paths that are all absolute or all relative");
        };
        let mut shared = parts(first);
        for path in &paths {
            let length = shared
                .iter()
                .zip(parts(path))
                .take_while(|(a, b)| *a == b)
                .count();
            shared.truncate(length);
        }
        Ok(format!(
            "{}{}",
            if first.starts_with('/') { "/" } else { "" },
            shared.join("/")
        )
        .into())
    }),
    ("fileglob", |value, args| {
        Ok(python::list(crate::template::lookups::glob_files(only(
            value, args,
        )?)?))
    }),
];

fn only(value: &Value, args: Args) -> Res<&str> {
    args.none().and(string(value))
}

fn pair((first, second): (&str, &str)) -> Value {
    python::tuple(vec![first.into(), second.into()])
}

fn split<'p>(path: &'p str, separators: &[char]) -> (&'p str, &'p str) {
    let (head, tail) = path.split_at(path.rfind(separators).map_or(0, |at| at + 1));
    (
        Some(head.trim_end_matches(separators))
            .filter(|head| !head.is_empty())
            .unwrap_or(head),
        tail,
    )
}

fn drive(path: &str) -> (&str, &str) {
    let is_share = path.starts_with("\\\\") || path.starts_with("//");
    let end = match path.get(1..2) {
        _ if is_share => path
            .match_indices(['/', '\\'])
            .nth(3)
            .map_or(path.len(), |(at, _)| at),
        Some(":") => 2,
        _ => 0,
    };
    path.split_at(end)
}

fn parts(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect()
}

fn normal(path: &str) -> String {
    let root = match path.len() - path.trim_start_matches('/').len() {
        0 => "",
        2 => "//",
        _ => "/",
    };
    let mut kept = Vec::new();
    for part in parts(path) {
        if part != ".." || root.is_empty() && kept.last().is_none_or(|last| *last == "..") {
            kept.push(part);
        } else {
            kept.pop();
        }
    }
    if root.is_empty() && kept.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", kept.join("/"))
    }
}

fn absolute(path: &str) -> String {
    normal(
        &std::env::current_dir()
            .unwrap_or_default()
            .join(path)
            .to_string_lossy(),
    )
}

/// Resolves links in as much of the path as exists.
fn real(path: &str) -> String {
    let path = std::path::Path::new(path);
    let resolved = path.ancestors().take(256).find_map(|known| {
        Some(
            known
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(known).ok()?),
        )
    });
    normal(&resolved.as_deref().unwrap_or(path).to_string_lossy())
}
