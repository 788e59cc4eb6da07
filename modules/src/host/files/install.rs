//! Putting given content at a destination: what `copy` and `template` share.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use md5::Md5;
use pvbook_converge::{Error, Json, Map, Observer, Plan, Report, Result};
use pvbook_remote::Content;
use schemars::JsonSchema;
use serde::Deserialize;
use sha1::{Digest, Sha1};

use super::edit::{Edit, SaveArguments, Source};
use super::entry::{Entry, Kind, fields};
use super::path::{exact, parent};
use super::privacy::Privacy;
use super::result_diff::AttributeDiff;
use super::{Access, File, Mode, Probe, WriteOptions};
use crate::arguments::yes;

/// A larger file is streamed from disk.
const IN_MEMORY: u64 = 256 * 1024;

/// Content to install, and what is known about it.
pub(crate) struct Payload {
    pub source: Source,
    pub size: u64,
    pub sha1: String,
    /// Known for a file that is not held in memory, if the task's result is registered.
    pub md5: Option<String>,
    /// The source file's permissions, for `mode: preserve`.
    pub mode: Option<u32>,
    /// The source's path.
    pub origin: Option<String>,
    pub privacy: Privacy,
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::failed(format!("cannot read {}: {error}", path.display()))
}

/// The permissions of a file or directory on the control machine.
pub(super) fn local_mode(path: &Path) -> Result<u32> {
    let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
    Ok(metadata.mode() & 0o7777)
}

/// The hash of a file on the control machine, read off the runtime's thread.
pub(super) async fn local_hash<D: Digest>(path: &Path) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let work = move || {
        let mut hash = D::new();
        let mut buffer = vec![0; 256 * 1024];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(hex::encode(hash.finalize())),
                count => hash.update(&buffer[..count]),
            }
        }
    };
    tokio::task::spawn_blocking(work).await?
}

/// A file on the control machine as a script's input, decrypted if `decrypt` and it is a vault.
pub(crate) fn local_content(observer: &Observer, path: &Path, decrypt: bool) -> Result<Content> {
    let failed = |error| unreadable(path, &error);
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Err(Error::failed(format!(
            "{} is not a regular file",
            path.display()
        )));
    }
    if decrypt && let Some(plain) = observer.decrypted(path)? {
        return Ok(plain.into());
    }
    Ok(if metadata.len() <= IN_MEMORY {
        std::fs::read(path).map_err(failed)?.into()
    } else {
        path.to_owned().into()
    })
}

impl Payload {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let size = bytes.len() as u64;
        let sha1 = hex::encode(Sha1::digest(bytes));
        Self {
            source: Source::Local(bytes.into()),
            size,
            sha1,
            md5: None,
            mode: None,
            origin: None,
            privacy: Privacy::default(),
        }
    }

    pub async fn of_local(observer: &Observer, path: &Path, decrypt: bool) -> Result<Self> {
        let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
        let payload = match local_content(observer, path, decrypt)? {
            Content::Bytes(bytes) => Self::of_bytes(&bytes),
            file @ Content::File(_) => {
                let failed = |error| unreadable(path, &error);
                let sha1 = local_hash::<Sha1>(path).await.map_err(failed)?;
                let mut md5 = None;
                if observer.is_registered() {
                    md5 = Some(local_hash::<Md5>(path).await.map_err(failed)?);
                }
                Self {
                    source: Source::Local(file),
                    size: metadata.len(),
                    sha1,
                    md5,
                    mode: None,
                    origin: None,
                    privacy: Privacy::default(),
                }
            }
        };
        payload.made_from(observer, path, decrypt)
    }

    /// Records the file on the control machine that the content comes from.
    pub fn made_from(self, observer: &Observer, path: &Path, decrypt: bool) -> Result<Self> {
        let mode = local_mode(path)?;
        let is_vault = decrypt && observer.decrypted(path)?.is_some();
        let privacy = if is_vault {
            Privacy::of_vault()
        } else {
            Privacy::of_local(path, mode)
        };
        Ok(Self {
            mode: Some(mode),
            origin: Some(path.display().to_string()),
            privacy,
            ..self
        })
    }

    /// A file on the target that was probed for its SHA-1.
    pub fn of_remote(file: &File) -> Result<Self> {
        match (&file.entry, &file.checksum) {
            (Some(entry), Some(sha1)) => Ok(Self {
                source: Source::Remote(file.word()),
                size: entry.size,
                sha1: sha1.clone(),
                md5: file.fields.hash("md5"),
                mode: Some(entry.mode()),
                origin: Some(file.path.clone()),
                privacy: Privacy::of_remote(entry.mode()),
            }),
            (Some(_), None) => Err(Error::failed(format!("Source {} not readable", file.path))),
            (None, _) => Err(Error::failed(format!("Source {} not found", file.path))),
        }
    }

    /// The content, if it is held in memory.
    fn bytes(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Local(Content::Bytes(bytes)) => Some(bytes),
            _ => None,
        }
    }

    fn is_remote(&self) -> bool {
        matches!(self.source, Source::Remote(_))
    }

    fn md5(&self) -> Option<String> {
        match self.bytes() {
            Some(bytes) => Some(hex::encode(Md5::digest(bytes))),
            None => self.md5.clone(),
        }
    }

    fn is_in(&self, file: &File) -> bool {
        let sha1 = file
            .content
            .as_ref()
            .map(|content| hex::encode(Sha1::digest(content)));
        sha1.as_ref().or(file.checksum.as_ref()) == Some(&self.sha1)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Destination {
    /// The path on the target. A directory, or a path that ends in `/`, receives the source's name.
    pub dest: String,
    /// Replace a file that differs. Otherwise only a missing one is written.
    #[serde(default = "yes")]
    pub force: bool,
    /// If `dest` is a symbolic link, write what it leads to instead of replacing it.
    #[serde(default)]
    pub follow: bool,
    #[serde(flatten)]
    pub save: SaveArguments,
}

impl Destination {
    fn write_options<'a>(&'a self, access: &'a Access) -> WriteOptions<'a> {
        WriteOptions {
            access,
            ..self.save.write_options()
        }
    }

    pub fn preserves_mode(&self) -> bool {
        self.save
            .access
            .mode
            .as_ref()
            .is_some_and(Mode::is_preserve)
    }

    pub fn access_for(&self, source_mode: Option<u32>) -> Access {
        let mode = if self.preserves_mode() {
            source_mode.map(Mode::Bits)
        } else {
            self.save.access.mode.clone()
        };
        Access {
            mode,
            ..self.save.access.clone()
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.dest.is_empty() {
            return Err(Error::invalid("dest is empty"));
        }
        self.write_options(&self.access_for(None)).check()
    }

    pub fn probe(&self, observer: &Observer, probe: Probe, payload: &Payload) -> Probe {
        let probe = probe.follow(self.follow);
        if self.force {
            probe.compared_with(payload.size, observer.wants_diff())
        } else {
            probe
        }
    }

    pub async fn observe(
        &self,
        observer: &Observer,
        name: &str,
        payload: &Payload,
    ) -> Result<File> {
        self.probe(observer, Probe::new(&self.dest).or_inside(name), payload)
            .on(observer)
            .await
    }

    /// With `keep_mode`, a file that is written takes the source's mode, and a `mode` other than `preserve`
    /// is not for this file.
    pub fn edit(&self, file: &File, payload: &Payload, keep_mode: bool) -> Result<Option<Edit>> {
        let mut access = self.access_for(payload.mode);
        if keep_mode && !self.preserves_mode() {
            access.mode = None;
        }
        if file.exists() && !self.force {
            Ok(None)
        } else if file.kind() == Some(Kind::File) && payload.is_in(file) {
            file.adjust(&access)
        } else {
            // As in Ansible, a file on the target gives its mode to one that it replaces. But it opens no private file.
            let is_public = |entry: &Entry| entry.kind() == Kind::File && entry.mode() & 0o004 != 0;
            let passes_mode = payload.is_remote() && file.entry.as_ref().is_some_and(is_public);
            if (keep_mode || passes_mode) && access.mode.is_none() {
                access.mode = payload.mode.map(Mode::Bits);
            }
            let options = WriteOptions {
                withheld: payload.privacy.withheld_from(file),
                ..self.write_options(&access)
            };
            let mut edit = file.replace(payload.source.clone(), options)?;
            // The group's bits do not count here: a umask of 027 takes nothing private into a checkout.
            let source_is_private = payload.mode.is_some_and(|mode| mode & 0o044 == 0);
            for diff in edit.diffs.iter_mut().filter(|diff| diff.text) {
                diff.private |= source_is_private;
            }
            Ok(Some(edit))
        }
    }

    /// The access of a directory that is made on the way.
    pub fn directory_access(&self, mode: Option<&Mode>) -> Access {
        Access {
            mode: mode.cloned(),
            ..self.save.access.clone()
        }
    }

    pub fn plan(
        &self,
        mut file: File,
        payload: &Payload,
        directory_mode: Option<&Mode>,
    ) -> Result<Plan> {
        if self.follow {
            file.resolve_link();
        }
        let file = &file;
        let mut report = Report::new()
            .with("dest", file.path.as_str())
            .with("src", payload.origin.clone());
        if file.exists() && !self.force {
            if payload.is_remote() {
                report = report
                    .with("msg", "file already exists")
                    .with_all(file.summary());
            }
            return Ok(report.into());
        }
        if self.save.access.mode.is_none() {
            report = report.warn_all(payload.privacy.umask_warning(file, "mode"));
        }
        let mut edit = self.edit(file, payload, false)?;
        // Any other missing directory fails the write, and not the plan: in check mode an earlier
        // task may have been about to make it.
        if let Some(edit) = edit.as_mut()
            && !file.parent_exists
            && self.dest.ends_with('/')
        {
            let access = self.directory_access(directory_mode);
            let make = access.make_directories(&exact(parent(&file.real)), file.umask)?;
            edit.script = edit.script.clone().preceded_by(&make);
        }
        let report = report.with_all(self.result_fields(file, payload, edit.as_ref())?);
        Ok(file.conclude(edit, report))
    }

    /// What the result says about the copy of one file, apart from its owner, mode and size.
    pub fn result_fields(
        &self,
        file: &File,
        payload: &Payload,
        edit: Option<&Edit>,
    ) -> Result<Map> {
        let rewrites = edit.is_some_and(|edit| edit.rewrites);
        let diff = if !file.registers_diff {
            Json::Array(Vec::new())
        } else if rewrites {
            let header = payload.origin.as_ref().unwrap_or(&file.path);
            file.copy_result_diff(header, payload.bytes())
        } else {
            let mut diff = AttributeDiff::of_path(&file.path, "file", "file");
            diff.extend(file.attribute_diff(&self.access_for(payload.mode))?);
            diff.into_fields().into()
        };
        let mut result = fields([("checksum", payload.sha1.as_str().into())]);
        if !payload.is_remote() {
            result.insert("diff".into(), diff);
        }
        if !rewrites {
            result.insert("path".into(), file.path.as_str().into());
        }
        if (rewrites || payload.is_remote())
            && let Some(md5) = payload.md5()
        {
            result.insert("md5sum".into(), md5.into());
        }
        Ok(result)
    }
}
