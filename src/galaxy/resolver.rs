//! Choosing a version of each collection, and of those that it depends on.
//!
//! Each gets the newest version within all the ranges that have been met. If a later range rules that out, the choosing
//! begins again with that range known. If no version of a collection fits, the last to ask for it is rejected first.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;

use indexmap::IndexSet;

use super::collections::{Candidate, Location, root_of, split_name, unpack_source};
use super::requirements::{Origin, Requirement};
use super::staged::Work;
use super::version::Version;
use super::{Options, Result};
use crate::source::Diagnostic;

/// A collection's name and version.
type Choice = (String, String);

#[derive(PartialEq, Eq, Hash)]
struct Range {
    collection: String,
    text: String,
    /// `None` for a range in the file.
    dependent: Option<Choice>,
}

pub struct Resolver<'a> {
    options: &'a Options,
    /// The collections that are to be fetched even if they are installed.
    forced: HashSet<String>,
    /// By name, those that have come from a source of their own.
    unpacked: HashMap<String, PathBuf>,
    /// The names of the collections in each such source and version.
    sources: HashMap<(String, Option<String>), Vec<String>>,
    ranges: IndexSet<Range>,
    rejected: HashSet<Choice>,
    /// The later ones only follow from the attempts to get round it.
    first_conflict: Option<Diagnostic>,
}

impl<'a> Resolver<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            forced: HashSet::new(),
            unpacked: HashMap::new(),
            sources: HashMap::new(),
            ranges: IndexSet::new(),
            rejected: HashSet::new(),
            first_conflict: None,
        }
    }

    pub async fn resolve(
        mut self,
        listed: &[Requirement],
        work: &mut Work,
    ) -> Result<Vec<(Requirement, Candidate)>> {
        let mut named = Vec::new();
        for requirement in listed {
            named.extend(self.by_name(requirement.clone(), work).await?);
        }
        for requirement in &named {
            self.add_range(requirement, None);
            if self.options.force {
                self.forced.insert(requirement.source.clone());
            }
        }
        loop {
            if let Some(chosen) = self.try_to_resolve(&named, work).await? {
                return Ok(chosen);
            }
        }
    }

    /// The requirement itself if it is a name, or else one for each collection in its source.
    async fn by_name(
        &mut self,
        requirement: Requirement,
        work: &mut Work,
    ) -> Result<Vec<Requirement>> {
        if requirement.origin == Origin::Galaxy {
            return Ok(vec![requirement]);
        }
        let is_git = requirement.origin == Origin::Git;
        let source = (requirement.source.clone(), requirement.version.clone());
        if !self.sources.contains_key(&source) {
            let mut names = Vec::new();
            for candidate in unpack_source(&requirement, self.options, work).await? {
                if let Location::Unpacked(folder) = candidate.location {
                    self.unpacked
                        .entry(candidate.name.clone())
                        .or_insert(folder);
                }
                // Many commits have the same version in `galaxy.yml`.
                if is_git {
                    self.forced.insert(candidate.name.clone());
                }
                names.push(candidate.name);
            }
            self.sources.insert(source.clone(), names);
        }
        // For git, `version` is a commit and no range.
        let range = requirement.version.filter(|_| !is_git);
        let names = self.sources.get(&source).into_iter().flatten();
        Ok(names
            .map(|name| Requirement {
                source: name.clone(),
                ..Requirement::collection("", range.clone(), &requirement.span)
            })
            .collect())
    }

    fn add_range(&mut self, requirement: &Requirement, dependent: Option<Choice>) {
        if let Some(text) = &requirement.version {
            self.ranges.insert(Range {
                collection: requirement.source.clone(),
                text: text.clone(),
                dependent,
            });
        }
    }

    fn ranges_of(&self, name: &str) -> impl Iterator<Item = &Range> {
        self.ranges
            .iter()
            .filter(move |range| range.collection == name)
    }

    fn fits(&self, name: &str, version: &str) -> bool {
        let is_within = |range: &Range| {
            Version::parse(version).and_then(|version| version.is_within(&range.text)) == Some(true)
        };
        !self
            .rejected
            .contains(&(name.to_owned(), version.to_owned()))
            && self.ranges_of(name).all(is_within)
    }

    fn reject(&mut self, choice: Choice) {
        self.ranges
            .retain(|range| range.dependent.as_ref() != Some(&choice));
        self.rejected.insert(choice);
    }

    /// For a collection of which no version fits. Fails if only the file has given it a range.
    fn reject_last_dependent(&mut self, requirement: &Requirement) -> Result<()> {
        let name = &requirement.source;
        let ranges: Vec<_> = self
            .ranges_of(name)
            .map(|range| range.text.as_str())
            .collect();
        let problem = if ranges.is_empty() {
            format!("{name} has no release, and a pre-release must be named")
        } else {
            format!("no version of {name} is within {}", ranges.join(" and "))
        };
        let help = "the ranges are those of this file, and of the collections that depend on it";
        let conflict = requirement.error(problem).help(help);
        let conflict = self.first_conflict.get_or_insert(conflict).clone();
        let dependents = self
            .ranges_of(name)
            .filter_map(|range| range.dependent.clone());
        let last = dependents.last().ok_or(conflict)?;
        self.reject(last);
        Ok(())
    }

    /// `None` if no version fits.
    async fn choose(
        &self,
        requirement: &Requirement,
        is_listed: bool,
    ) -> Result<Option<Candidate>> {
        let name = &requirement.source;
        let parts = split_name(name, requirement)?;
        let paths = self.options.collections_path.iter();
        let mut places = paths.map(|path| root_of(path).join(parts.join("/")));
        let installed = places.find_map(|place| Candidate::in_folder(&place, Location::Installed));
        let installed =
            installed.filter(|own| !self.forced.contains(name) && self.fits(name, &own.version));
        if let Some(folder) = self.unpacked.get(name) {
            let own = Candidate::in_folder(folder, Location::Unpacked);
            let Some(own) = own.filter(|own| self.fits(name, &own.version)) else {
                return Ok(None);
            };
            let same = installed.filter(|installed| installed.version == own.version);
            return Ok(Some(same.unwrap_or(own)));
        }
        if installed.is_some() {
            return Ok(installed);
        }
        let mut servers = Vec::from_iter(
            requirement
                .server
                .iter()
                .map(|url| self.options.server.at(url)),
        );
        // A dependency is sought beside its dependent first, so that no stranger's collection takes a private one's place.
        if servers.is_empty() || !is_listed {
            servers.push(self.options.server.clone());
        }
        for server in servers {
            let api = server.api("v3").await?;
            let versions = api.collection_versions(parts).await?;
            if versions.is_empty() {
                continue;
            }
            let Some(version) = self.newest(name, versions) else {
                return Ok(None);
            };
            let release = api.release(parts, &version).await?;
            return Ok(Some(Candidate {
                name: name.clone(),
                version,
                dependencies: release.dependencies.clone(),
                location: Location::OnGalaxy(release),
            }));
        }
        Err(requirement.error(format!("Galaxy has no collection {name}")))
    }

    /// A pre-release is taken only if a range names it.
    fn newest(&self, name: &str, mut versions: Vec<String>) -> Option<String> {
        let is_named = |text: &str| self.ranges_of(name).any(|range| range.text.contains(text));
        versions.retain(|text| {
            self.fits(name, text)
                && Version::parse(text).is_some_and(|version| version.is_release || is_named(text))
        });
        versions.into_iter().max_by_key(|text| Version::parse(text))
    }

    /// `None` if one of its choices has been ruled out.
    async fn try_to_resolve(
        &mut self,
        listed: &[Requirement],
        work: &mut Work,
    ) -> Result<Option<Vec<(Requirement, Candidate)>>> {
        let mut chosen: Vec<(Requirement, Candidate)> = Vec::new();
        let mut queue = VecDeque::from(listed.to_vec());
        while let Some(requirement) = queue.pop_front() {
            let name = &requirement.source;
            if let Some((_, earlier)) = chosen.iter().find(|(_, earlier)| earlier.name == *name) {
                if self.fits(name, &earlier.version) {
                    continue;
                }
                return Ok(None);
            }
            let is_listed = listed.iter().any(|listed| listed.source == *name);
            let Some(mut candidate) = self.choose(&requirement, is_listed).await? else {
                self.reject_last_dependent(&requirement)?;
                return Ok(None);
            };
            candidate.name.clone_from(name);
            let dependencies = candidate.dependencies.as_object();
            let dependencies = dependencies.filter(|_| self.options.with_dependencies);
            for (given, range) in dependencies.into_iter().flatten() {
                let range = range.as_str().map(str::to_owned);
                let dependency = Requirement {
                    server: requirement.server.clone(),
                    ..Requirement::collection(given, range, &requirement.span)
                };
                for dependency in self.by_name(dependency, work).await? {
                    self.add_range(&dependency, Some((name.clone(), candidate.version.clone())));
                    queue.push_back(dependency);
                }
            }
            chosen.push((requirement, candidate));
        }
        Ok(Some(chosen))
    }
}
