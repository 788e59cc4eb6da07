//! `copy` of a whole directory. One round trip observes all of it.

use std::path::{Path, PathBuf};

use pvbook_converge::{Change, Diff, Error, Json, Observer, Plan, Report, Result};
use pvbook_remote::{Script, quote};

use super::entry::{Entry, Kind, fields};
use super::install::{Destination, Payload, local_mode, unreadable};
use super::link::replace_with_link;
use super::path::{base_name, exact, join, parent};
use super::privacy::Privacy;
use super::tree::{abridged, list_command, listed};
use super::{Access, Edit, Fields, File, Mode, Probe};

enum Item {
    Directory(Directory),
    File(Payload),
    Link(String),
}

/// A directory of the source.
#[derive(Clone, Copy)]
struct Directory {
    mode: u32,
    privacy: Privacy,
}

/// Each entry of the source, parents first, with what is at its destination.
pub(super) struct Tree {
    origin: String,
    is_remote: bool,
    items: Vec<(Item, File)>,
}

fn not_utf8(name: impl std::fmt::Debug) -> Error {
    Error::failed(format!("cannot copy {name:?}: its name is not UTF-8"))
        .help("pack it, and use unarchive")
}

fn local_directory(path: &Path) -> Result<Directory> {
    let mode = local_mode(path)?;
    Ok(Directory {
        mode,
        privacy: Privacy::of_local(path, mode),
    })
}

fn remote_directory(file: &File) -> Directory {
    let mode = file.entry.as_ref().map_or(0o700, Entry::mode);
    Directory {
        mode,
        privacy: Privacy::of_remote(mode),
    }
}

/// Lists what is below `directory`. `above` holds the directories being listed, to notice a loop.
fn walk(
    directory: &Path,
    prefix: &str,
    follow: bool,
    above: &mut Vec<PathBuf>,
    found: &mut Vec<(String, Option<Item>)>,
) -> Result<()> {
    let failed = |error| unreadable(directory, &error);
    above.push(directory.canonicalize().map_err(failed)?);
    let paths = directory
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(failed)?;
    paths.sort();
    for path in paths {
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .ok_or_else(|| not_utf8(&path))?;
        let name = format!("{prefix}{name}");
        let followable = || follow && path.canonicalize().is_ok_and(|real| !above.contains(&real));
        if path.is_symlink() && !followable() {
            let text = path
                .read_link()
                .map_err(failed)?
                .into_os_string()
                .into_string()
                .map_err(not_utf8)?;
            found.push((name, Some(Item::Link(text))));
        } else if path.is_dir() {
            found.push((name.clone(), Some(Item::Directory(local_directory(&path)?))));
            walk(&path, &format!("{name}/"), follow, above, found)?;
        } else {
            found.push((name, None));
        }
    }
    above.pop();
    Ok(())
}

/// Makes `file` a symbolic link with this text.
fn link(file: &File, text: &str, destination: &Destination) -> Result<Edit> {
    let mut script = String::new();
    if destination.save.backup && file.kind() == Some(Kind::File) {
        script = format!(
            "cp -p {} {} || exit\n",
            file.word(),
            exact(&file.backup_path())
        );
    }
    script += &replace_with_link(file, &format!("ln -s -- {}", quote(text)));
    script += &destination
        .directory_access(None)
        .for_new(Kind::Link, file.umask)?
        .script(&file.word());
    let before = file.entry.as_ref().map(|entry| entry.state().to_owned());
    Ok(file.change(
        "link",
        script,
        vec![Diff::value(
            &file.path,
            before,
            Some(format!("link to {text}")),
        )],
    ))
}

impl Tree {
    pub async fn of_local(
        observer: &Observer,
        src: &str,
        root: &Path,
        follow: bool,
        decrypt: bool,
        destination: &Destination,
    ) -> Result<Self> {
        let mut found = Vec::new();
        walk(root, "", follow, &mut Vec::new(), &mut found)?;
        let mut items = Vec::new();
        for (name, item) in found {
            let item = match item {
                Some(item) => item,
                None => Item::File(Payload::of_local(observer, &root.join(&name), decrypt).await?),
            };
            items.push((name, item));
        }
        let tree = Self::observe(observer, src, local_directory(root)?, items, destination).await?;
        Ok(Self {
            origin: root.display().to_string().trim_end_matches('/').to_owned()
                + if src.ends_with('/') { "/" } else { "" },
            ..tree
        })
    }

    pub async fn of_remote(
        observer: &Observer,
        src: &str,
        root: &File,
        follow: bool,
        destination: &Destination,
    ) -> Result<Self> {
        let script = Script::new(format!(
            "cd -P {} && {}",
            root.word(),
            list_command("item", ".", follow)
        ));
        let mut names = Vec::new();
        for item in listed(&Fields::read(observer, script).await?, "item")? {
            let name = str::from_utf8(&item.path).map_err(|_| not_utf8(item.path_text()))?;
            names.push(name.strip_prefix("./").unwrap_or(name).to_owned());
        }
        let probe = |name: &String| {
            Probe::exact(&join(&root.real, name))
                .follow(follow)
                .checksum("sha1")
        };
        let sources = Probe::all(observer, &names.iter().map(probe).collect::<Vec<_>>()).await?;
        let item = |source: File| match (source.kind(), &source.link) {
            (Some(Kind::Directory), _) => Ok(Item::Directory(remote_directory(&source))),
            (Some(Kind::Link), Some((_, text))) => Ok(Item::Link(text.clone())),
            _ => Payload::of_remote(&source).map(Item::File),
        };
        let items = sources.into_iter().map(item).collect::<Result<Vec<_>>>()?;
        let tree = Self::observe(
            observer,
            src,
            remote_directory(root),
            names.into_iter().zip(items).collect(),
            destination,
        )
        .await?;
        Ok(Self {
            is_remote: true,
            ..tree
        })
    }

    async fn observe(
        observer: &Observer,
        src: &str,
        top: Directory,
        items: Vec<(String, Item)>,
        destination: &Destination,
    ) -> Result<Self> {
        let dest = Probe::new(&destination.dest).on(observer).await?.path;
        let root = if src.ends_with('/') {
            dest
        } else {
            join(&dest, base_name(src))
        };
        let mut probes = vec![Probe::exact(&root).follow(true)];
        probes.extend(items.iter().map(|(name, item)| {
            let probe = Probe::exact(&join(&root, name));
            match item {
                Item::Directory(_) => probe.follow(true),
                Item::File(payload) => destination.probe(observer, probe, payload),
                Item::Link(_) => probe,
            }
        }));
        let items =
            std::iter::once(Item::Directory(top)).chain(items.into_iter().map(|(_, item)| item));
        Ok(Self {
            origin: src.to_owned(),
            is_remote: false,
            items: items.zip(Probe::all(observer, &probes).await?).collect(),
        })
    }

    /// As in Ansible, the task's `mode` is for the top directory if the source is on the target.
    fn top_mode(&self, destination: &Destination, source_mode: u32) -> Option<Mode> {
        if self.is_remote {
            destination.access_for(Some(source_mode)).mode
        } else {
            None
        }
    }

    /// The mode for a directory that is made, if the task gives none.
    fn inherited_mode(&self, file: &File, source: Directory) -> Option<Mode> {
        if self.is_remote {
            return Some(Mode::Bits(source.mode));
        }
        let withheld = source.privacy.withheld_from(file);
        if withheld == 0 {
            return None;
        }
        Some(Mode::Bits(0o777 & !file.umask & !withheld))
    }

    /// See [`Privacy::umask_warning`]. One entry stands for them all.
    fn umask_warning(
        &self,
        destination: &Destination,
        directory_mode: Option<&Mode>,
    ) -> Option<String> {
        self.items.iter().find_map(|(item, file)| match item {
            Item::File(payload) if destination.save.access.mode.is_none() => {
                payload.privacy.umask_warning(file, "mode")
            }
            Item::Directory(source) if directory_mode.is_none() => {
                source.privacy.umask_warning(file, "directory_mode")
            }
            _ => None,
        })
    }

    /// If a directory of the control machine holds one file, Ansible's result describes that file's copy.
    fn only_file(&self) -> Option<&File> {
        let mut files = self
            .items
            .iter()
            .filter(|(item, _)| matches!(item, Item::File(_)));
        match (files.next(), files.next()) {
            (Some((_, file)), None) if !self.is_remote => Some(file),
            _ => None,
        }
    }

    pub fn plan(&self, destination: &Destination, directory_mode: Option<&Mode>) -> Result<Plan> {
        let mut edits = Vec::new();
        let only_file = self.only_file();
        let mut file_fields = fields([("checksum", Json::Null), ("md5sum", Json::Null)]);
        for (index, (item, file)) in self.items.iter().enumerate() {
            let top_mode = match item {
                Item::Directory(source) if index == 0 => self.top_mode(destination, source.mode),
                _ => None,
            };
            let edit = match (item, file.kind()) {
                (Item::File(payload), _) => {
                    let edit = destination.edit(file, payload, self.is_remote)?;
                    if only_file.is_some() {
                        file_fields = destination.result_fields(file, payload, edit.as_ref())?;
                    }
                    edit
                }
                // A directory that only receives the contents is not the source's to change.
                (Item::Directory(_), Some(Kind::Directory))
                    if index == 0 && self.origin.ends_with('/') =>
                {
                    file.adjust(&Access {
                        mode: top_mode.filter(|_| !destination.preserves_mode()),
                        ..Access::default()
                    })?
                }
                (Item::Directory(_), Some(Kind::Directory)) => {
                    file.adjust(&destination.directory_access(top_mode.as_ref()))?
                }
                (Item::Directory(source), None) => {
                    let mode = top_mode
                        .or(directory_mode.cloned())
                        .or(self.inherited_mode(file, *source));
                    let mut text = String::new();
                    if index == 0 {
                        let above = exact(parent(file.real.trim_end_matches('/')));
                        text = destination
                            .directory_access(directory_mode)
                            .make_directories(&above, file.umask)?;
                    }
                    text += &destination
                        .directory_access(mode.as_ref())
                        .make_directories(&file.word(), file.umask)?;
                    let diff = Diff::value(&file.path, None, Some("directory".into()));
                    Some(file.change("make", text, vec![diff]).brief())
                }
                (Item::Directory(_), _) | (Item::Link(_), Some(Kind::Directory)) => {
                    return Err(Error::failed(format!(
                        "{} is in the way, and is of another kind",
                        file.path
                    )));
                }
                (Item::Link(_), Some(_)) if !destination.force => None,
                (Item::Link(text), _) if file.link.as_ref().is_some_and(|(_, old)| old == text) => {
                    file.adjust(&destination.directory_access(None))?
                }
                (Item::Link(text), _) => Some(link(file, text, destination)?),
            };
            if let Some(edit) = edit {
                edits.push(edit);
            }
        }
        let Some((_, root)) = self.items.first() else {
            return Ok(Report::new().into());
        };
        // Ansible adds no slash to a directory that a copy on the target makes.
        let dest = if let Some(file) = only_file {
            file.path.clone()
        } else if self.is_remote && !root.exists() {
            destination.dest.clone()
        } else {
            join(&destination.dest, "")
        };
        let described = only_file.unwrap_or(root);
        let report = Report::new()
            .with("dest", dest)
            .with("src", self.origin.as_str())
            .with_all(file_fields)
            .with_all(described.summary());
        let report = report.warn_all(self.umask_warning(destination, directory_mode));
        if edits.is_empty() {
            return Ok(report.into());
        }
        let mut change = Change::new(report);
        let mut diffs = Vec::new();
        for edit in edits {
            change = change.step(edit.step());
            diffs.extend(edit.diffs);
        }
        let change = change.diffs(abridged(diffs));
        Ok(described.end_change_with(change, described.empty_edit()))
    }
}
