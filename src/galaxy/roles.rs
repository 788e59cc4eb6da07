//! Finding and unpacking roles, and the roles that they depend on.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use super::requirements::{Origin, Requirement};
use super::staged::{self, Work};
use super::version::Version;
use super::{Options, Result, archive, cannot, shown};
use crate::yaml::{self, Node};

/// Where ansible-galaxy records the version that it has installed.
const INSTALL_RECORD: &str = "meta/.galaxy_install_info";

pub async fn stage(listed: Vec<Requirement>, options: &Options, work: &mut Work) -> Result<()> {
    let listed_count = listed.len();
    let mut queue = VecDeque::from(listed);
    let mut versions: HashMap<String, Option<String>> = HashMap::new();
    for index in 0.. {
        let Some(role) = queue.pop_front() else { break };
        let is_listed = index < listed_count;
        if let Some(earlier) = versions.get(&role.name) {
            if let (Some(one), Some(other)) = (earlier, &role.version)
                && one != other
            {
                let conflict = format!("{} is wanted as both {one} and {other}", role.name);
                if is_listed {
                    return Err(role.error(conflict));
                }
                work.note(format!("{conflict}, and {one} is taken"));
            }
            continue;
        }
        versions.insert(role.name.clone(), role.version.clone());
        let folder = stage_role(&role, is_listed, options, work).await?;
        if options.with_dependencies {
            queue.extend(dependencies(&folder)?);
        }
    }
    Ok(())
}

/// Returns the folder that has the role's files for now.
async fn stage_role(
    role: &Requirement,
    is_listed: bool,
    options: &Options,
    work: &mut Work,
) -> Result<PathBuf> {
    let name = &role.name;
    if !archive::is_below(Path::new(name)) || name.starts_with('.') || name.is_empty() {
        return Err(role.error(format!("{name:?} cannot be the name of a role's folder")));
    }
    let replaces = options.force && is_listed;
    let mut places = options.roles_path.iter().map(|folder| folder.join(name));
    if let Some(place) = places.find(|place| place.exists()).filter(|_| !replaces) {
        let record = yaml::load(place.join(INSTALL_RECORD)).ok();
        let installed = record
            .as_ref()
            .and_then(|record| record.get("version")?.text());
        if let (Some(wanted), Some(installed)) = (&role.version, installed)
            && wanted != installed
        {
            let conflict = format!("{name} is installed as {installed:?}, and not as {wanted}");
            if is_listed {
                let help = "--force replaces it, with any changes that you have made to it";
                return Err(role.error(conflict).help(help));
            }
            work.note(conflict);
        }
        work.keep(name, &place);
        return Ok(place);
    }

    let roles_folder = options
        .roles_path
        .first()
        .map_or(Path::new("roles"), PathBuf::as_path);
    let place = roles_folder.join(name);
    if place.exists() && meta_file(&place, "main").is_none() {
        return Err(role.error(format!(
            "{} is no role from Galaxy, so it is not replaced",
            place.display()
        )));
    }
    let (bytes, version) = match role.origin {
        Origin::Galaxy => download(role, options).await?,
        _ => (
            staged::fetch(role, &options.server).await?,
            role.version.clone().unwrap_or_default(),
        ),
    };
    let unpacked = work.unpack(&bytes, &role.source, roles_folder)?;
    let Some(files) = role_within(&unpacked) else {
        return Err(role.error(format!(
            "{} has no meta/main.yml, so it is no role",
            shown(&role.source)
        )));
    };
    work.install(format!("{name} {version}").trim_end(), files.clone(), place)?;
    let record = files.join(INSTALL_RECORD);
    let text = serde_json::json!({ "install_date": jiff::Timestamp::now().to_string(), "version": version });
    std::fs::write(&record, format!("{text}\n")).map_err(cannot("write", &record))?;
    Ok(files)
}

/// The archive, and its version.
async fn download(role: &Requirement, options: &Options) -> Result<(Vec<u8>, String)> {
    let source = &role.source;
    let Some((owner, name)) = source
        .rsplit_once('.')
        .filter(|_| !source.contains(['/', ':']))
    else {
        let error = role.error(format!(
            "{} is no role's name on Galaxy, and no file",
            shown(source)
        ));
        return Err(error.help("write OWNER.ROLE, or `scm: git` for a repository"));
    };
    let Some((row, versions)) = options.server.api("v1").await?.role(owner, name).await? else {
        return Err(role.error(format!("Galaxy has no role {source}")));
    };
    let names: Vec<_> = versions
        .iter()
        .filter_map(|version| version["name"].as_str())
        .collect();
    let branch = row["github_branch"].as_str().unwrap_or("master");
    let version = match role.version.as_deref() {
        None => names
            .iter()
            .copied()
            .max_by_key(|name| Version::parse(name))
            .unwrap_or(branch),
        Some(wanted)
            if names.is_empty()
                || names.contains(&wanted)
                || [branch, "master"].contains(&wanted) =>
        {
            wanted
        }
        Some(wanted) => {
            let error = role.error(format!("Galaxy has no version {wanted} of {source}"));
            return Err(error.suggest(wanted, names));
        }
    };
    let release = versions.iter().find(|release| release["name"] == version);
    let url = match release.and_then(|release| release["download_url"].as_str()) {
        Some(url) => url.to_owned(),
        None => {
            let [user, repository] =
                ["github_user", "github_repo"].map(|key| row[key].as_str().unwrap_or_default());
            format!("https://github.com/{user}/{repository}/archive/{version}.tar.gz")
        }
    };
    Ok((options.server.download(&url).await?, version.to_owned()))
}

fn meta_file(role: &Path, name: &str) -> Option<PathBuf> {
    let files = ["yml", "yaml"].map(|extension| role.join(format!("meta/{name}.{extension}")));
    files.into_iter().find(|file| file.is_file())
}

/// An archive has its role at the top, or in one folder there.
fn role_within(unpacked: &Path) -> Option<PathBuf> {
    let entries = unpacked
        .read_dir()
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    let mut folders = std::iter::once(unpacked.to_owned()).chain(entries);
    folders.find(|folder| !folder.is_symlink() && meta_file(folder, "main").is_some())
}

fn dependencies(role: &Path) -> Result<Vec<Requirement>> {
    let main = meta_file(role, "main").map(yaml::load).transpose()?;
    let requirements = meta_file(role, "requirements")
        .map(yaml::load)
        .transpose()?;
    let lists = [
        main.as_ref().and_then(|main| main.get("dependencies")),
        requirements.as_ref(),
    ];
    let mut roles = Vec::new();
    for entry in lists
        .into_iter()
        .flatten()
        .filter_map(Node::as_seq)
        .flatten()
    {
        let role = Requirement::of_role(entry)?;
        // A name without an owner is one of the project's own roles, and one with two dots is in a collection.
        if role.origin != Origin::Galaxy || role.source.matches('.').count() == 1 {
            roles.push(role);
        }
    }
    Ok(roles)
}
