use md5::Md5;
use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::{Content, Script};
use schemars::JsonSchema;
use serde::Deserialize;
use sha1::Digest;

use super::access::REFUSED;
use super::edit::SaveArguments;
use super::install::{Payload, unreadable};
use super::privacy::Privacy;
use super::{Fields, File, Pattern, Probe, WriteOptions, expand_path, local_content};
use crate::arguments::yes;

pub(super) static SPEC: Spec = Spec::host::<Assemble>("assemble")
    .refuses(REFUSED)
    .example("- assemble:\n    src: /etc/haproxy/conf.d\n    dest: /etc/haproxy/haproxy.cfg\n    regexp: '\\.cfg$'\n")
    .returns(&[
        ("dest", "The file's path."),
        ("checksum", "The SHA-1 of its content."),
        ("backup_file", "The copy of the old file, if one was made."),
    ]);

/// Joins the files of a directory into one, in the order of their names.
#[derive(Deserialize, JsonSchema)]
struct Assemble {
    /// The directory of the parts.
    src: String,
    /// The file to write. Without `mode`, it is no more readable than any of its parts.
    dest: String,
    /// Whether `src` is on the target. Otherwise it is looked for in `files/`.
    #[serde(default = "yes")]
    remote_src: bool,
    /// A line to put between two parts. `\n`, `\t` and `\\` are escapes.
    delimiter: Option<String>,
    /// Take only the files whose names match.
    regexp: Option<String>,
    /// Leave out the files whose names start with a dot.
    #[serde(default)]
    ignore_hidden: bool,
    /// Decrypt the parts on the control machine that are Vaults.
    #[serde(default = "yes")]
    decrypt: bool,
    #[serde(flatten)]
    save: SaveArguments,
}

struct Part {
    name: String,
    content: Vec<u8>,
    privacy: Privacy,
}

impl Assemble {
    fn takes(&self, name: &str) -> Result<bool> {
        if self.ignore_hidden && name.starts_with('.') {
            return Ok(false);
        }
        match &self.regexp {
            Some(regexp) => Pattern::line(regexp)?.is_match(name),
            None => Ok(true),
        }
    }

    async fn remote_parts(&self, observer: &Observer) -> Result<Vec<Part>> {
        let text = format!(
            "d={}; [ -d \"$d\" ] || exit 0; pv_field directory\n\
             for f in \"$d\"/* \"$d\"/.*; do [ ! -f \"$f\" ] || pv_field path \"$f\"; done",
            expand_path(&self.src)
        );
        let listing = Fields::read(observer, Script::new(text).brief()).await?;
        if !listing.has("directory") {
            let problem = format!("there is no directory {}", self.src);
            return Err(observer.missing(Error::failed(problem).at("src")));
        }
        let mut probes = Vec::new();
        for path in listing.all("path").map(String::from_utf8_lossy) {
            let path = path.trim_end_matches('\n');
            if self.takes(super::path::base_name(path))? {
                probes.push(Probe::exact(path).follow(true).content());
            }
        }
        let mut parts = Vec::new();
        for file in Probe::all(observer, &probes).await? {
            parts.push(Part {
                name: file.path.clone(),
                content: file.editable(false)?.to_vec(),
                privacy: Privacy::of_remote(file.entry.as_ref().map_or(0, |entry| entry.mode())),
            });
        }
        Ok(parts)
    }

    fn local_parts(&self, observer: &Observer) -> Result<Vec<Part>> {
        let directory = observer.find_file("files", &self.src).at("src")?;
        let failed = |error| unreadable(&directory, &error);
        let mut parts = Vec::new();
        for entry in directory.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let (path, name) = (
                entry.path(),
                entry.file_name().to_string_lossy().into_owned(),
            );
            if !path.is_file() || !self.takes(&name)? {
                continue;
            }
            let content = match local_content(observer, &path, self.decrypt)? {
                Content::Bytes(bytes) => bytes.to_vec(),
                Content::File(_) => std::fs::read(&path).map_err(failed)?,
            };
            let payload = Payload::of_bytes(&[]).made_from(observer, &path, self.decrypt)?;
            parts.push(Part {
                name,
                content,
                privacy: payload.privacy,
            });
        }
        Ok(parts)
    }

    fn joined(&self, parts: &[Part]) -> Vec<u8> {
        let given = self.delimiter.as_deref().unwrap_or_default();
        let pieces = given
            .split(r"\\")
            .map(|piece| piece.replace(r"\n", "\n").replace(r"\t", "\t"));
        let mut delimiter = pieces.collect::<Vec<_>>().join(r"\");
        // For parts on the control machine, Ansible adds a line break even to a delimiter that ends with one.
        let is_ended = self.remote_src && delimiter.ends_with('\n');
        if !delimiter.is_empty() && !is_ended {
            delimiter.push('\n');
        }
        let mut whole = Vec::new();
        let mut previous: Option<&Part> = None;
        for part in parts {
            if let Some(previous) = previous {
                if !previous.content.ends_with(b"\n") {
                    whole.push(b'\n');
                }
                whole.extend(delimiter.as_bytes());
            }
            whole.extend(&part.content);
            previous = Some(part);
        }
        whole
    }
}

impl Module for Assemble {
    type Observed = (Vec<Part>, File);

    fn check(&self) -> Result<()> {
        self.takes("").at("regexp")?;
        self.save.write_options().check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut parts = if self.remote_src {
            self.remote_parts(observer).await?
        } else {
            self.local_parts(observer)?
        };
        parts.sort_by(|one, other| one.name.cmp(&other.name));
        Ok((parts, Probe::new(&self.dest).content().on(observer).await?))
    }

    fn plan(&self, (parts, file): Self::Observed) -> Result<Plan> {
        let whole = self.joined(&parts);
        let mut withheld = 0;
        for part in &parts {
            withheld |= part.privacy.withheld_from(&file);
        }
        let options = WriteOptions {
            withheld,
            ..self.save.write_options()
        };
        let report = Report::new()
            .with("src", self.src.as_str())
            .with("dest", file.path.as_str())
            .with("checksum", Payload::of_bytes(&whole).sha1)
            .with("md5sum", hex::encode(Md5::digest(&whole)))
            .with("msg", "OK");
        Ok(file.conclude(file.edit(&whole, options)?, report))
    }
}
