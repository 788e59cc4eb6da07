//! Choosing a version of each collection, and of those that it depends on.
//!
//! Each gets the newest version within all the ranges that have been met. If a later range rules that out, the choice
//! begins again with that range known. A collection's own older versions are not tried to get round a conflict.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value as Json;

use super::requirements::{Origin, Requirement};
use super::server::Release;
use super::staged::{self, Work};
use super::version::Version;
use super::{Options, Result, archive, shown};
use crate::{template, yaml};

const FOLDER: &str = "ansible_collections";

/// One version of a collection.
struct Candidate {
    /// `NAMESPACE.NAME`.
    name: String,
    version: String,
    /// A range for each collection that it needs.
    dependencies: Json,
    location: Location,
}

enum Location {
    Installed(PathBuf),
    Unpacked(PathBuf),
    OnGalaxy(Release),
}

impl Candidate {
    /// A built collection has a manifest, and its source a `galaxy.yml`.
    fn in_folder(folder: &Path, location: fn(PathBuf) -> Location) -> Option<Self> {
        let read = |file| {
            Some(template::to_json(&template::literal(
                &yaml::load(folder.join(file)).ok()?,
            )))
        };
        let manifest = read("MANIFEST.json").map(|manifest| manifest["collection_info"].clone());
        let info = manifest.or_else(|| read("galaxy.yml"))?;
        Some(Self {
            name: format!("{}.{}", info["namespace"].as_str()?, info["name"].as_str()?),
            version: info["version"].as_str().unwrap_or("0").to_owned(),
            dependencies: info["dependencies"].clone(),
            location: location(folder.to_owned()),
        })
    }
}

/// The namespace and the name, which become folders.
fn split_name<'a>(name: &'a str, requirement: &Requirement) -> Result<[&'a str; 2]> {
    let is_word = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match name.split_once('.') {
        Some((namespace, name)) if is_word(namespace) && is_word(name) => Ok([namespace, name]),
        _ => Err(requirement.error(format!(
            "{:?} is not a collection's name, as in community.general",
            shown(name)
        ))),
    }
}

fn root_of(path: &Path) -> PathBuf {
    if path.ends_with(FOLDER) {
        path.to_owned()
    } else {
        path.join(FOLDER)
    }
}

struct Resolver<'a> {
    options: &'a Options,
    /// The collections that are to be fetched even if they are installed.
    forced: Vec<String>,
    /// By name, those that have come from a source of their own.
    unpacked: IndexMap<String, PathBuf>,
    ranges: IndexMap<String, IndexSet<String>>,
}

impl Resolver<'_> {
    fn fits(&self, name: &str, version: &str) -> bool {
        let mut ranges = self.ranges.get(name).into_iter().flatten();
        ranges.all(|range| {
            Version::parse(version).and_then(|version| version.is_within(range)) == Some(true)
        })
    }

    fn conflict(&self, requirement: &Requirement) -> crate::source::Diagnostic {
        let name = &requirement.source;
        let ranges: Vec<_> = self
            .ranges
            .get(name)
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        let error = requirement.error(format!(
            "no version of {name} is within {}",
            ranges.join(" and ")
        ));
        error.help("the ranges are those of this file, and of the collections that depend on it")
    }

    async fn choose(&self, requirement: &Requirement) -> Result<Candidate> {
        let name = &requirement.source;
        let parts = split_name(name, requirement)?;
        let mut places = self
            .options
            .collections_path
            .iter()
            .map(|path| root_of(path).join(parts.join("/")));
        let installed = places.find_map(|place| Candidate::in_folder(&place, Location::Installed));
        let installed =
            installed.filter(|own| !self.forced.contains(name) && self.fits(name, &own.version));
        if let Some(folder) = self.unpacked.get(name) {
            let own = Candidate::in_folder(folder, Location::Unpacked)
                .filter(|own| self.fits(name, &own.version));
            let own = own.ok_or_else(|| self.conflict(requirement))?;
            return Ok(installed
                .filter(|installed| installed.version == own.version)
                .unwrap_or(own));
        }
        if let Some(installed) = installed {
            return Ok(installed);
        }
        let server = match &requirement.server {
            Some(url) => self.options.server.at(url),
            None => self.options.server.clone(),
        };
        let api = server.api("v3").await?;
        let mut versions = api.collection_versions(parts).await?;
        if versions.is_empty() {
            return Err(requirement.error(format!("Galaxy has no collection {name}")));
        }
        // A pre-release is taken only if a range names it.
        let is_named = |version: &str| {
            self.ranges
                .get(name)
                .into_iter()
                .flatten()
                .any(|range| range.contains(version))
        };
        versions.retain(|text| {
            self.fits(name, text)
                && Version::parse(text).is_some_and(|version| version.is_release || is_named(text))
        });
        let Some(version) = versions
            .into_iter()
            .max_by_key(|version| Version::parse(version))
        else {
            return Err(self.conflict(requirement));
        };
        let release = api.release(parts, &version).await?;
        Ok(Candidate {
            name: name.clone(),
            version,
            dependencies: release.dependencies.clone(),
            location: Location::OnGalaxy(release),
        })
    }

    /// `None` if a range has turned up that rules out an earlier choice.
    async fn try_to_resolve(
        &mut self,
        listed: &[Requirement],
    ) -> Result<Option<Vec<(Requirement, Candidate)>>> {
        let mut chosen: Vec<(Requirement, Candidate)> = Vec::new();
        let mut queue = VecDeque::from(listed.to_vec());
        while let Some(requirement) = queue.pop_front() {
            let name = &requirement.source;
            self.ranges
                .entry(name.clone())
                .or_default()
                .extend(requirement.version.clone());
            if let Some((_, earlier)) = chosen.iter().find(|(_, earlier)| earlier.name == *name) {
                if self.fits(name, &earlier.version) {
                    continue;
                }
                return Ok(None);
            }
            let mut candidate = self.choose(&requirement).await?;
            candidate.name.clone_from(name);
            let dependencies = candidate
                .dependencies
                .as_object()
                .filter(|_| self.options.with_dependencies);
            for (name, range) in dependencies.into_iter().flatten() {
                let range = range.as_str().map(str::to_owned);
                queue.push_back(Requirement {
                    server: requirement.server.clone(),
                    ..Requirement::collection(name, range, &requirement.span)
                });
            }
            chosen.push((requirement, candidate));
        }
        Ok(Some(chosen))
    }
}

/// The collections of a source that is not Galaxy: at its top, in the folder after a `#`, or one level below.
async fn unpack_source(
    requirement: &Requirement,
    options: &Options,
    root: &Path,
    work: &mut Work,
) -> Result<Vec<Candidate>> {
    let source = &requirement.source;
    let bytes = staged::fetch(requirement, &options.server).await?;
    let mut folder = work.unpack(&bytes, source, root)?;
    if let Some((_, inner)) = source
        .split_once('#')
        .filter(|_| requirement.origin == Origin::Git)
    {
        folder.extend(
            Some(Path::new(inner.trim_matches('/'))).filter(|inner| archive::is_below(inner)),
        );
    }
    let mut found = Vec::from_iter(Candidate::in_folder(&folder, Location::Unpacked));
    if found.is_empty() {
        let below = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let below = below.filter(|folder| !folder.is_symlink());
        found.extend(below.filter_map(|folder| Candidate::in_folder(&folder, Location::Unpacked)));
    }
    if found.is_empty() || folder.is_symlink() {
        return Err(requirement.error(format!(
            "{} has no MANIFEST.json or galaxy.yml",
            shown(source)
        )));
    }
    Ok(found)
}

pub async fn stage(listed: Vec<Requirement>, options: &Options, work: &mut Work) -> Result<()> {
    let root = root_of(
        options
            .collections_path
            .first()
            .map_or(Path::new("collections"), PathBuf::as_path),
    );
    let mut resolver = Resolver {
        options,
        forced: Vec::new(),
        unpacked: IndexMap::new(),
        ranges: IndexMap::new(),
    };
    let mut named = Vec::new();
    for requirement in listed {
        if requirement.origin == Origin::Galaxy {
            named.push(requirement);
            continue;
        }
        for Candidate { name, location, .. } in
            unpack_source(&requirement, options, &root, work).await?
        {
            // For git, `version` is a commit and no range.
            let range = requirement
                .version
                .clone()
                .filter(|_| requirement.origin != Origin::Git);
            named.push(Requirement::collection(&name, range, &requirement.span));
            if let Location::Unpacked(folder) = location {
                resolver.unpacked.insert(name, folder);
            }
        }
    }
    if options.force {
        resolver.forced = named
            .iter()
            .map(|requirement| requirement.source.clone())
            .collect();
    }
    let chosen = loop {
        if let Some(chosen) = resolver.try_to_resolve(&named).await? {
            break chosen;
        }
    };
    for (
        requirement,
        Candidate {
            name,
            version,
            location,
            ..
        },
    ) in chosen
    {
        let title = format!("{name} {version}");
        let place = root.join(split_name(&name, &requirement)?.join("/"));
        let files = match location {
            Location::Installed(folder) => {
                work.keep(&title, &folder);
                continue;
            }
            Location::Unpacked(folder) => folder,
            Location::OnGalaxy(release) => {
                let bytes = options.server.download(release.url.as_str()).await?;
                if pvbook_cluster::sha256(&bytes) != release.sha256 {
                    return Err(requirement.error(format!(
                        "the archive of {title} does not have the checksum that Galaxy gives"
                    )));
                }
                work.unpack(&bytes, &title, &root)?
            }
        };
        if place.exists() && !place.join("MANIFEST.json").exists() && !options.force {
            let error = requirement.error(format!(
                "{} holds a collection's source, so it is not replaced",
                place.display()
            ));
            return Err(
                error.help("--force replaces it, with any changes that you have made to it")
            );
        }
        work.install(&title, files, place)?;
    }
    Ok(())
}
