//! Lookups that read files on this machine.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::string::FromUtf8Error;

use minijinja::Value;

use super::{Table, inline_options, number, switch};
use crate::secrets::Origin;
use crate::source::read_log::{self, ReadAs};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::{self, shown};
use crate::template::filters::string;
use crate::template::python::{self, regex};
use crate::template::{FileOptions, Var, file, provenance, work};
use crate::{source, vault};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub const LOOKUPS: Table = &[
    ("file", |mut args| {
        let left = switch(&args.take("lstrip"), false)?;
        let right = switch(&args.take("rstrip"), true)?;
        let read = |name: &Value| match as_text(read(name)?) {
            Ok(text) => {
                let text = if left { text.trim_start() } else { &text };
                Ok(if right { text.trim_end() } else { text }.into())
            }
            Err(binary) => Ok(Value::from_bytes(binary.into_bytes())),
        };
        args.rest()?.iter().map(read).collect()
    }),
    ("unvault", |args| {
        args.rest()?
            .iter()
            .map(|name| read_text(name).map(Value::from))
            .collect()
    }),
    ("template", template),
    ("fileglob", |args| {
        let places = file::places(&file::running_scope()?, "files");
        let mut found = Vec::new();
        for pattern in args.rest()? {
            for place in &places {
                let place = std::path::absolute(place).unwrap_or_default();
                let place = PathBuf::from(glob::Pattern::escape(&place.to_string_lossy()));
                let files = glob_files(
                    &place
                        .join(crate::paths::expand_user(string(&pattern)?))
                        .to_string_lossy(),
                )?;
                if !files.is_empty() {
                    found.extend(files);
                    break;
                }
            }
        }
        Ok(found)
    }),
    ("first_found", first_found),
    ("ini", |args| {
        Ok(args
            .positional
            .iter()
            .map(|term| ini(term, &args))
            .collect::<Res<Vec<_>>>()?
            .concat())
    }),
    ("csvfile", |args| {
        args.positional
            .iter()
            .filter_map(|term| csv(term, &args).transpose())
            .collect()
    }),
];

pub fn read_bytes(path: &Path) -> Res<Vec<u8>> {
    let name = || shown(&path.to_string_lossy().as_ref().into());
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Fault::failed(format!("cannot read {}: {error}", name())))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return fail(format!(
            "{} is larger than {} MiB",
            name(),
            MAX_FILE_BYTES >> 20
        ));
    }
    work::charge_bytes(bytes.len()).map(|()| bytes)
}

fn locate(folder: &str, name: &Value) -> Res<PathBuf> {
    file::find(folder, string(name)?)?.ok_or_else(|| file::not_found(folder, name))
}

/// Decrypts the file if it is a vault.
fn read(name: &Value) -> Res<Vec<u8>> {
    let path = locate("files", name)?;
    let bytes = read_bytes(&path)?;
    read_log::note(&path, ReadAs::Data);
    if !vault::is_encrypted(&bytes) {
        let is_private = path.metadata().is_ok_and(|file| file.mode() & 0o044 == 0);
        // A public key is for anyone to read, whatever its file's mode.
        let is_public_key = path.extension().is_some_and(|extension| extension == "pub");
        if is_private && !is_public_key && evaluation::current()?.forecasting {
            provenance::note(&String::from_utf8_lossy(&bytes), Origin::Other);
        }
        return Ok(bytes);
    }
    let plain = vault::decrypt(&bytes)
        .or_else(|error| fail(format!("cannot decrypt {}: {error}", shown(name))))?;
    let text = as_lossy_text(plain.clone());
    provenance::note(&text, Origin::Vault);
    crate::secrets::register(&text);
    Ok(plain)
}

/// Text as a playbook is read, with no byte-order mark and with `\n` line ends. Binary data stays as it is.
fn as_text(bytes: Vec<u8>) -> Result<String, FromUtf8Error> {
    source::decode(Path::new(""), &bytes).or_else(|_| String::from_utf8(bytes))
}

/// As `as_text`, for what is text even if it is damaged.
pub fn as_lossy_text(bytes: Vec<u8>) -> String {
    as_text(bytes)
        .unwrap_or_else(|damaged| String::from_utf8_lossy(damaged.as_bytes()).into_owned())
}

fn read_text(name: &Value) -> Res<String> {
    as_text(read(name)?).or_else(|_| fail(format!("{} is not UTF-8 text", shown(name))))
}

/// In name order. As in Python, `*` passes over hidden files and `**` is no more than `*`.
pub fn glob_files(pattern: &str) -> Res<Vec<Value>> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let paths =
        glob::glob_with(&pattern.replace("**", "*"), options).or_else(|error| fail(error.msg))?;
    let mut files = Vec::new();
    for path in paths.flatten() {
        work::charge(file::READ_COST / 8)?;
        if path.is_file() {
            files.push(path.to_string_lossy().as_ref().into());
        }
    }
    Ok(files)
}

fn template(mut args: Args) -> Res<Vec<Value>> {
    let evaluation = evaluation::current()?;
    let mut options = FileOptions::default();
    for (name, value) in args
        .take("template_vars")
        .optional()?
        .map(python::loose_pairs)
        .transpose()?
        .unwrap_or_default()
    {
        options.vars.insert(string(&name)?.into(), Var::Data(value));
    }
    if switch(&args.take("convert_data"), false)? {
        return fail(
            "`convert_data` is not supported; pass the text through `from_yaml` or `from_json`",
        );
    }
    for (name, value) in std::mem::take(&mut args.named) {
        options.set(string(&name)?, &python::text(&value)?)?;
    }
    let mut values = Vec::new();
    for name in args.rest()? {
        let path = locate("templates", &name)?;
        let mut options = options.clone();
        let given_name = options.vars.entry("template_path".into());
        given_name.or_insert(Var::Data(name));
        values.push(file::evaluate(&evaluation, &path, &options)?);
    }
    if !options.vars.is_empty() {
        // The file cannot tell which of these variables are secret.
        provenance::distrust_last_output();
    }
    Ok(values)
}

/// Names and lists of names. An undefined one is passed over, as `{{ ansible_distribution }}.yml` may be.
fn names(value: &Value, separators: &[char]) -> Res<Vec<String>> {
    work::charge(1)?;
    Ok(match value.as_str() {
        Some(text) => text.split(separators).map(Into::into).collect(),
        None if crate::template::error::is_missing(value) => Vec::new(),
        None => python::loose_items(value)?
            .iter()
            .map(|item| names(item, separators))
            .collect::<Res<Vec<_>>>()?
            .concat(),
    })
}

fn first_found(mut args: Args) -> Res<Vec<Value>> {
    let mut terms = Vec::new();
    for term in std::mem::take(&mut args.positional) {
        terms.extend(if python::is_list(&term) {
            python::loose_items(&term)?
        } else {
            vec![term]
        });
    }
    let [files, paths, mut skip] = args.bind(["files", "paths", "skip"])?;
    terms.extend(files.value);
    let mut candidates = Vec::new();
    for term in terms {
        let mut files = Some(term.clone());
        let mut paths = paths.value.clone();
        if python::is_map(&term) {
            let own = Args {
                positional: Vec::new(),
                named: python::loose_pairs(&term)?,
            };
            let [own_files, own_paths, own_skip] = own.bind(["files", "paths", "skip"])?;
            files = own_files.value;
            paths = own_paths.value.or(paths);
            skip.value = own_skip.value.or(skip.value);
        }
        let files = files
            .map(|files| names(&files, &[',', ';']))
            .transpose()?
            .unwrap_or_default();
        let paths = paths
            .map(|paths| names(&paths, &[',', ':', ';']))
            .transpose()?
            .filter(|paths| !paths.is_empty());
        for path in paths.unwrap_or(vec![String::new()]) {
            work::charge(files.len().saturating_mul(file::READ_COST))?;
            candidates.extend(
                files
                    .iter()
                    .map(|name| Path::new(&path).join(name).to_string_lossy().into_owned()),
            );
        }
    }
    let folder = file::running_scope()?.file_folder();
    for name in &candidates {
        if let Some(found) = file::find(folder, name)? {
            return Ok(vec![found.to_string_lossy().as_ref().into()]);
        }
    }
    if switch(&skip, false)? {
        Ok(Vec::new())
    } else {
        Err(file::not_found(folder, &candidates.into()))
    }
}

fn ini(term: &Value, shared: &Args) -> Res<Vec<Value>> {
    let (key, options) = inline_options(term, shared)?;
    let [name, wanted, kind, is_pattern, default, case_sensitive] =
        options.bind(["file", "section", "type", "re", "default", "case_sensitive"])?;
    let text = read_text(&name.str_or("ansible.ini")?.into())?;
    work::charge(text.len() / 4)?;
    let wanted = if kind.str_or("ini")? == "properties" {
        ""
    } else {
        wanted.str_or("global")?
    };
    let case_sensitive = switch(&case_sensitive, false)?;
    let fold = |name: &str| {
        if case_sensitive {
            name.trim().into()
        } else {
            name.trim().to_lowercase()
        }
    };
    let mut section = "";
    let mut has_section = wanted.is_empty();
    let mut entries: Vec<(&str, String, String)> = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';']))
    {
        if let Some(header) = line
            .trim_end()
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            section = header;
            has_section = has_section || header == wanted;
        } else if let Some((.., value)) = entries
            .last_mut()
            .filter(|last| last.0 == section && line.starts_with([' ', '\t']))
        {
            value.extend(["\n", line.trim()]);
        } else if let Some((name, value)) = line.split_once(['=', ':']) {
            entries.push((section, fold(name), value.trim().into()));
        }
    }
    if !has_section {
        return fail(format!("there is no section {}", shown(&wanted.into())));
    }
    let visible = ["DEFAULT", wanted]
        .into_iter()
        .flat_map(|section| entries.iter().filter(move |entry| entry.0 == section));
    let visible: indexmap::IndexMap<&str, &str> = visible
        .map(|(_, name, value)| (name.as_str(), value.as_str()))
        .collect();
    if !switch(&is_pattern, false)? {
        return Ok(vec![
            visible
                .get(fold(&key).as_str())
                .map_or(default.value.unwrap_or("".into()), |value| (*value).into()),
        ]);
    }
    let pattern = regex::compile(&format!("\\A(?:{key})"), regex::Flags::default(), "")?;
    let matching = |(name, value): (&str, &str)| {
        regex::search(&pattern, name, 0)
            .map(|found| found.map(|_| value.into()))
            .transpose()
    };
    visible.into_iter().filter_map(matching).collect()
}

fn csv(term: &Value, shared: &Args) -> Res<Option<Value>> {
    let (key, options) = inline_options(term, shared)?;
    let [name, delimiter, column, key_column, default] =
        options.bind(["file", "delimiter", "col", "keycol", "default"])?;
    let delimiter = match delimiter.str_or("TAB")? {
        "TAB" | "\\t" => '\t',
        other => other
            .parse()
            .or_else(|_| fail("`delimiter` must be one character, or TAB"))?,
    };
    let index = |column: Option<i64>, default| {
        usize::try_from(column.unwrap_or(default)).unwrap_or(usize::MAX)
    };
    let column = index(number(&column)?, 1);
    let key_column = index(number(&key_column)?, 0);
    let text = read_text(&name.str_or("ansible.csv")?.into())? + "\n";
    work::charge(text.len() / 4)?;
    let mut row = Vec::new();
    let mut cell = String::new();
    let mut quoted = false;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if quoted && chars.next_if_eq(&'"').is_some() => cell.push(c),
            '"' if quoted || cell.is_empty() => quoted = !quoted,
            _ if quoted || c != delimiter && c != '\n' => cell.push(c),
            _ => row.push(std::mem::take(&mut cell)),
        }
        if c == '\n' && !quoted {
            if row.get(key_column) == Some(&key) {
                return match row.get(column) {
                    Some(cell) => Ok(Some(cell.as_str().into())),
                    None => fail("the row has no such column"),
                };
            }
            row.clear();
        }
    }
    Ok(default.value)
}
