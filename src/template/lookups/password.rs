//! The `password` lookup: makes a password once and keeps it in a file, in Ansible's format.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use minijinja::Value;

use super::{Table, as_lossy_text, inline_options, loops, number, read_bytes, refuse_if_simulated};
use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::filters::{crypt, random_salt, string};
use crate::template::python::random::Random;
use crate::template::{evaluation, file, provenance};

const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub const LOOKUPS: Table = &[("password", |args| {
    args.positional
        .iter()
        .map(|term| password(term, &args))
        .collect()
})];

fn alphabet(chars: Option<&Value>) -> Res<String> {
    let sets = loops::spread(vec![chars.cloned().unwrap_or("".into())])?;
    let mut all = String::new();
    for set in &sets {
        // In a single text, commas separate sets and a doubled one stands for itself.
        let names: Vec<&str> = match (chars, string(set)?) {
            (None, _) => vec!["ascii_letters", "digits", ".,:-_"],
            (Some(given), text) if given.as_str().is_some() => {
                let mut sets: Vec<&str> = text.split(',').collect();
                if text.contains(",,") {
                    sets.insert(0, ",");
                }
                sets
            }
            (_, text) => vec![text],
        };
        all.extend(names.into_iter().flat_map(|name| match name {
            "ascii_letters" => [LOWER, UPPER],
            "ascii_lowercase" => [LOWER, ""],
            "ascii_uppercase" => [UPPER, ""],
            "digits" => ["0123456789", ""],
            "hexdigits" => ["0123456789abcdefABCDEF", ""],
            "octdigits" => ["01234567", ""],
            "punctuation" => [r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##, ""],
            literal => [literal, ""],
        }));
    }
    Ok(all.replace(['"', '\''], ""))
}

fn password(term: &Value, shared: &Args) -> Res {
    let (name, options) = inline_options(term, shared)?;
    let [length, chars, encrypt, ident, seed] =
        options.bind(["length", "chars", "encrypt", "ident", "seed"])?;
    let base = file::running_scope()?
        .search_path()
        .pop()
        .unwrap_or_default();
    let path = (name != "/dev/null").then(|| base.join(crate::paths::expand_user(&name)));
    let stored = path
        .as_deref()
        .filter(|path| path.exists())
        .map(read_bytes)
        .transpose()?;
    if stored.as_deref().is_some_and(crate::vault::is_encrypted) {
        return fail("the password file is a vault; read it with the `file` lookup");
    }
    let stored = stored.map(|bytes| as_lossy_text(bytes).trim_end().to_owned());
    let line = match &stored {
        Some(line) => line.clone(),
        None => {
            let length = number(&length)?.unwrap_or(20).try_into().unwrap_or(0);
            Random::new(seed.optional()?)?.text(&alphabet(chars.optional()?)?, length)?
        }
    };
    let (plain, extras) = line.rsplit_once(" salt=").unwrap_or((&line, ""));
    let (salt, stored_ident) = extras
        .split_once(" ident=")
        .map_or((extras, None), |(salt, ident)| (salt, Some(ident)));
    evaluation::current()?.read_secret.set(true);
    let (result, line) = match encrypt.optional_str()? {
        None => (plain.to_owned(), line.clone()),
        Some(scheme) => {
            let salt = if salt.is_empty() {
                random_salt(scheme, None)?
            } else {
                salt.into()
            };
            let ident = stored_ident.or(ident.optional_str()?);
            let suffix = ident
                .map(|ident| format!(" ident={ident}"))
                .unwrap_or_default();
            (
                crypt(plain, scheme, &salt, None, ident)?,
                format!("{plain} salt={salt}{suffix}"),
            )
        }
    };
    if let Some(path) = path
        && stored.as_ref() != Some(&line)
    {
        refuse_if_simulated("write password files")?;
        save(&path, &line, stored.is_some())
            .or_else(|error| fail(format!("cannot write {}: {error}", path.display())))?;
    }
    let result = Value::from(result);
    provenance::note_if_named_secret("password", &result);
    Ok(result)
}

/// A file that another run made meanwhile is never replaced.
fn save(path: &Path, line: &str, replace: bool) -> std::io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    if replace {
        file.persist(path)
    } else {
        file.persist_noclobber(path)
    }?;
    Ok(())
}
