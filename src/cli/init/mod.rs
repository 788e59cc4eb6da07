//! `pvbook init`: a new project, for the simulated cluster or fitted to a real one. It only reads a
//! cluster, and never replaces a file.

mod existing;
mod starter;
mod survey;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use pvbook_pve::{Client, Connection};

use super::{Exit, Failure, block_on};
use crate::report;
use starter::Choices;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the project
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Read the cluster at PVE_URL: use its nodes, storages and templates, and write out its guests
    #[arg(long)]
    from_cluster: bool,
}

/// Paths within the project, and contents.
type Files = Vec<(&'static str, String)>;

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let fleet = fleet_name(&args.directory);
    let (files, next) = if args.from_cluster {
        let client = Client::new(&Connection::from_lookup(&|_| None)?)?;
        let cluster = block_on(survey::cluster(&client))?;
        let mut files = Choices::fitting(&cluster).files(&fleet);
        let mut next = vec!["pvbook doctor", "pvbook plan playbooks/fleet.yml"];
        let existing = existing::files(&cluster);
        if !existing.is_empty() {
            next.push("pvbook plan playbooks/existing.yml");
        }
        files.extend(existing);
        (files, next)
    } else {
        (
            Choices::simulated().files(&fleet),
            vec!["pvbook run playbooks/fleet.yml --sim"],
        )
    };
    write(&args.directory, &files)?;
    let directory = args.directory.to_string_lossy();
    report::out(&format!(
        "\nNext:\n    cd {}\n    {}",
        shell_words::quote(&directory),
        next.join("\n    ")
    ));
    Ok(Exit::Done)
}

/// The project's name and a random tail. Two projects with one fleet name would see each other's guests as orphans, and
/// many people will call their project `my-fleet`.
fn fleet_name(directory: &Path) -> String {
    let directory = std::path::absolute(directory).unwrap_or_default();
    let project = directory.file_name().unwrap_or_default().to_string_lossy();
    let words = project.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");
    name.truncate(40);
    if name.is_empty() {
        name = "fleet".to_owned();
    }
    format!("{name}-{:06x}", fastrand::u32(..1 << 24))
}

fn write(directory: &Path, files: &Files) -> Result<(), Failure> {
    let paths: Vec<PathBuf> = files.iter().map(|(path, _)| directory.join(path)).collect();
    let taken: Vec<_> = paths
        .iter()
        .filter(|path| path.symlink_metadata().is_ok())
        .collect();
    if let Some(first) = taken.first() {
        return Err(format!(
            "{} exists already, so nothing was written; choose a new directory",
            first.display()
        )
        .into());
    }
    for (path, (_, text)) in paths.iter().zip(files) {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder
            .and_then(|()| File::create_new(path)?.write_all(text.as_bytes()))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        report::out(&format!("wrote {}", path.display()));
    }
    Ok(())
}

/// Replaces each placeholder of a starter file by its value.
fn fill_blanks(mut text: String, blanks: &[(&str, impl AsRef<str>)]) -> String {
    for (blank, value) in blanks {
        text = text.replace(blank, value.as_ref());
    }
    text
}

/// A YAML scalar that reads back as exactly this text, and is never taken for a template.
fn scalar(text: &str) -> String {
    let word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let keyword =
        ["true", "false", "yes", "no", "on", "off", "null"].contains(&&*text.to_lowercase());
    if word && !keyword {
        return text.to_owned();
    }
    let escaped: String = text
        .chars()
        .map(|c| match c {
            '"' | '\\' => format!("\\{c}"),
            ' '..='~' => c.to_string(),
            _ if c.is_alphanumeric() => c.to_string(),
            _ => format!("\\U{:08x}", u32::from(c)),
        })
        .collect();
    format!(
        "{}\"{escaped}\"",
        if crate::template::is_template(text) {
            "!unsafe "
        } else {
            ""
        }
    )
}
