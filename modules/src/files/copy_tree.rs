//! `copy` of a whole directory. One round trip observes all of it.

use std::path::{Path, PathBuf};

use pvbook_converge::{Change, Diff, Error, Look, Plan, Report, Result};
use pvbook_remote::{Script, quote};

use super::entry::{Entry, Kind};
use super::install::{Payload, Placement, unreadable};
use super::path::{base_name, join};
use super::tree::{abridged, list_command, listed};
use super::{Fields, File, Mode, Probe, Source};

enum Item {
    /// With the mode to make it with, unless the task gives one.
    Directory(Option<u32>),
    File(Payload),
    Link(String),
}

/// Each entry of the source, parents first, with what is at its destination.
pub(super) struct Tree {
    origin: String,
    items: Vec<(Item, File)>,
}

fn not_utf8(name: impl std::fmt::Debug) -> Error {
    Error::failed(format!("cannot copy {name:?}: its name is not UTF-8")).help("pack it, and use unarchive")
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
    let paths = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(failed)?;
    paths.sort();
    for path in paths {
        let name = path.file_name().and_then(|name| name.to_str()).ok_or_else(|| not_utf8(&path))?;
        let name = format!("{prefix}{name}");
        let followable = || follow && path.canonicalize().is_ok_and(|real| !above.contains(&real));
        if path.is_symlink() && !followable() {
            let text = path.read_link().map_err(failed)?.into_os_string().into_string().map_err(not_utf8)?;
            found.push((name, Some(Item::Link(text))));
        } else if path.is_dir() {
            found.push((name.clone(), Some(Item::Directory(None))));
            walk(&path, &format!("{name}/"), follow, above, found)?;
        } else {
            found.push((name, None));
        }
    }
    above.pop();
    Ok(())
}

impl Tree {
    pub async fn of_local(
        look: &Look,
        src: &str,
        root: &Path,
        follow: bool,
        decrypt: bool,
        place: &Placement,
    ) -> Result<Self> {
        let mut found = Vec::new();
        walk(root, "", follow, &mut Vec::new(), &mut found)?;
        let mut items = Vec::new();
        for (name, item) in found {
            let item = match item {
                Some(item) => item,
                None => Item::File(Payload::of_local(look, &root.join(&name), decrypt).await?),
            };
            items.push((name, item));
        }
        let tree = Self::observe(look, src, None, items, place).await?;
        Ok(Self {
            origin: root.display().to_string().trim_end_matches('/').to_owned()
                + if src.ends_with('/') { "/" } else { "" },
            ..tree
        })
    }

    pub async fn of_remote(
        look: &Look,
        src: &str,
        root: &File,
        follow: bool,
        place: &Placement,
    ) -> Result<Self> {
        let script = Script::new(format!("cd {} && {}", root.word(), list_command("item", ".", follow)));
        let mut names = Vec::new();
        for item in listed(&Fields::read(look, script).await?, "item")? {
            let name = str::from_utf8(&item.path).map_err(|_| not_utf8(item.path_text()))?;
            names.push(name.strip_prefix("./").unwrap_or(name).to_owned());
        }
        let probe = |name: &String| Probe::exact(&join(&root.real, name)).follow(follow).checksum("sha1");
        let sources = Probe::all(look, &names.iter().map(probe).collect::<Vec<_>>()).await?;
        let item = |source: File| match (source.kind(), &source.link) {
            (Some(Kind::Directory), _) => Ok(Item::Directory(source.entry.as_ref().map(Entry::mode))),
            (Some(Kind::Link), Some((_, text))) => Ok(Item::Link(text.clone())),
            _ => Payload::of_remote(&source).map(Item::File),
        };
        let items = sources.into_iter().map(item).collect::<Result<Vec<_>>>()?;
        Self::observe(
            look,
            src,
            root.entry.as_ref().map(Entry::mode),
            names.into_iter().zip(items).collect(),
            place,
        )
        .await
    }

    async fn observe(
        look: &Look,
        src: &str,
        root_mode: Option<u32>,
        items: Vec<(String, Item)>,
        place: &Placement,
    ) -> Result<Self> {
        let dest = Probe::new(&place.dest).on(look).await?.path;
        let root = if src.ends_with('/') { dest } else { join(&dest, base_name(src)) };
        let mut probes = vec![Probe::exact(&root).follow(true)];
        probes.extend(items.iter().map(|(name, item)| {
            let probe = Probe::exact(&join(&root, name));
            match item {
                Item::Directory(_) => probe.follow(true),
                Item::File(payload) => place.probe(look, probe, payload),
                Item::Link(_) => probe,
            }
        }));
        let items =
            std::iter::once(Item::Directory(root_mode)).chain(items.into_iter().map(|(_, item)| item));
        Ok(Self { origin: src.to_owned(), items: items.zip(Probe::all(look, &probes).await?).collect() })
    }

    pub fn plan(&self, place: &Placement, directory_mode: Option<&Mode>) -> Result<Plan> {
        let mut edits = Vec::new();
        for (index, (item, file)) in self.items.iter().enumerate() {
            let made = |what: String| vec![Diff::value(&file.path, None, Some(what))];
            edits.extend(match (item, file.kind()) {
                (Item::File(payload), _) => {
                    place.edit(file, payload, matches!(payload.source, Source::Remote(_)))?
                }
                // A directory that only receives the contents is not the source's to change.
                (Item::Directory(_), Some(Kind::Directory)) if index == 0 && self.origin.ends_with('/') => {
                    None
                }
                (Item::Directory(_), Some(Kind::Directory)) => file.adjust(&place.directory_access(None))?,
                (Item::Directory(mode), None) => {
                    let mode = mode.map(Mode::Bits);
                    let text = place
                        .directory_access(directory_mode.or(mode.as_ref()))
                        .make_directories(&file.word(), file.umask)?;
                    Some(file.change("make", text, made("directory".into())).brief())
                }
                (Item::Directory(_), _) | (Item::Link(_), Some(Kind::Directory)) => {
                    return Err(Error::failed(format!(
                        "{} is in the way, and is of another kind",
                        file.path
                    )));
                }
                (Item::Link(_), Some(_)) if !place.force => None,
                (Item::Link(text), _) if file.link.as_ref().is_some_and(|(_, old)| old == text) => None,
                (Item::Link(text), _) => {
                    let command = format!("ln -sfn -- {} {}", quote(text), file.word());
                    Some(file.change("link", command, made(format!("link to {text}"))))
                }
            });
        }
        let report = Report::new().with("dest", join(&place.dest, "")).with("src", self.origin.as_str());
        let report = report.with_all(self.items.first().map(|(_, root)| root.summary()).unwrap_or_default());
        if edits.is_empty() {
            return Ok(report.into());
        }
        let change = edits.iter().fold(Change::new(report), |change, edit| change.step(edit.step()));
        Ok(change.diffs(abridged(edits.into_iter().flat_map(|edit| edit.diffs).collect())).last().into())
    }
}
