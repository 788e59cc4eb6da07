//! Unpacking the chosen version of each collection.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::requirements::{Origin, Requirement};
use super::resolver::Resolver;
use super::server::Release;
use super::staged::{self, Work};
use super::{Options, Result, archive, cannot, shown, source_tree};
use crate::{template, yaml};

const FOLDER: &str = "ansible_collections";
const MANIFEST: &str = "MANIFEST.json";

/// One version of a collection.
pub struct Candidate {
    /// `NAMESPACE.NAME`.
    pub name: String,
    pub version: String,
    /// A range for each collection that it needs.
    pub dependencies: Json,
    pub location: Location,
}

pub enum Location {
    Installed(PathBuf),
    Unpacked(PathBuf),
    OnGalaxy(Release),
}

/// A built collection has a manifest, and its source a `galaxy.yml`.
fn read_info(folder: &Path) -> Option<Json> {
    let read = |file| {
        let root = yaml::load(folder.join(file)).ok()?;
        Some(template::to_json(&template::literal(&root)))
    };
    let manifest = read(MANIFEST).map(|manifest| manifest["collection_info"].clone());
    manifest.or_else(|| read("galaxy.yml"))
}

impl Candidate {
    pub fn in_folder(folder: &Path, location: fn(PathBuf) -> Location) -> Option<Self> {
        let info = read_info(folder)?;
        Some(Self {
            name: format!("{}.{}", info["namespace"].as_str()?, info["name"].as_str()?),
            version: info["version"].as_str().unwrap_or("0").to_owned(),
            dependencies: info["dependencies"].clone(),
            location: location(folder.to_owned()),
        })
    }
}

/// The namespace and the name, which become folders.
pub fn split_name<'a>(name: &'a str, requirement: &Requirement) -> Result<[&'a str; 2]> {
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

pub fn root_of(path: &Path) -> PathBuf {
    if path.ends_with(FOLDER) {
        path.to_owned()
    } else {
        path.join(FOLDER)
    }
}

/// The folder that receives the collections.
fn destination(options: &Options) -> PathBuf {
    let first = options.collections_path.first();
    root_of(first.map_or(Path::new("collections"), PathBuf::as_path))
}

/// The collections of a source that is not Galaxy: at its top, in the folder after a `#`, or one level below.
pub async fn unpack_source(
    requirement: &Requirement,
    options: &Options,
    work: &mut Work,
) -> Result<Vec<Candidate>> {
    let source = &requirement.source;
    let missing = || {
        let source = shown(source);
        requirement.error(format!("{source} has no MANIFEST.json or galaxy.yml"))
    };
    let bytes = staged::fetch(requirement, &options.server).await?;
    let mut folder = work.unpack(&bytes, source, &destination(options))?;
    if requirement.origin == Origin::Git
        && let Some((_, inner)) = source.split_once('#')
    {
        let inner = Path::new(inner.trim_matches('/'));
        let has_link = inner.ancestors().any(|part| folder.join(part).is_symlink());
        if has_link || !archive::is_below(inner) {
            return Err(missing());
        }
        folder.extend(inner);
    }
    let mut folders = vec![folder.clone()];
    if read_info(&folder).is_none() {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        folders = entries.map(|entry| entry.path()).collect();
        folders.retain(|folder| !folder.is_symlink());
    }
    let mut found = Vec::new();
    for folder in folders {
        if let Some(info) = read_info(&folder).filter(|_| !folder.join(MANIFEST).exists()) {
            source_tree::build(&folder, &info).map_err(cannot("build", &folder))?;
        }
        found.extend(Candidate::in_folder(&folder, Location::Unpacked));
    }
    if found.is_empty() {
        return Err(missing());
    }
    Ok(found)
}

pub async fn stage(listed: Vec<Requirement>, options: &Options, work: &mut Work) -> Result<()> {
    let root = destination(options);
    for (requirement, candidate) in Resolver::new(options).resolve(&listed, work).await? {
        let title = format!("{} {}", candidate.name, candidate.version);
        let place = root.join(split_name(&candidate.name, &requirement)?.join("/"));
        let files = match candidate.location {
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
        if place.exists() && !place.join(MANIFEST).exists() && !options.force {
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
