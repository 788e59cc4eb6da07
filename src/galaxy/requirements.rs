//! The entries of a `requirements.yml`, and of a role's own list of dependencies.

use std::path::Path;

use super::Result;
use crate::source::{Diagnostic, Span};
use crate::yaml::{self, Node};

const ROLE_KEYS: [&str; 5] = ["name", "role", "scm", "src", "version"];
const COLLECTION_KEYS: [&str; 4] = ["name", "source", "type", "version"];

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Galaxy,
    Git,
    /// A file, or a URL.
    Archive,
    Folder,
}

#[derive(Clone)]
pub struct Requirement {
    pub span: Span,
    pub origin: Origin,
    /// The name on Galaxy, or else a URL or a path.
    pub source: String,
    /// For a collection on Galaxy, a range.
    pub version: Option<String>,
    /// A role's folder. It is empty for a collection.
    pub name: String,
    /// Another Galaxy server, for a collection.
    pub server: Option<String>,
}

#[derive(Default)]
pub struct Requirements {
    pub roles: Vec<Requirement>,
    pub collections: Vec<Requirement>,
}

fn text(entry: &Node, key: &str) -> Option<String> {
    let text = entry.get(key)?.text()?.trim();
    Some(text.to_owned()).filter(|text| !text.is_empty())
}

fn check_keys(entry: &Node, known: &[&str]) -> Result<()> {
    for (name, key, _) in entry.as_map().into_iter().flat_map(|map| map.named()) {
        if !known.contains(&name) {
            let error = Diagnostic::new(format!("`{name}` is not supported here")).at(key.span());
            return Err(error
                .help(format!("the keys are {}", known.join(", ")))
                .unquoted());
        }
    }
    Ok(())
}

fn entries<'a>(list: Option<&'a Node>, what: &str) -> Result<&'a [Node]> {
    match list.filter(|list| !list.is_null()) {
        Some(list) => list.as_seq().ok_or_else(|| list.mismatch(what, "a list")),
        None => Ok(&[]),
    }
}

fn origin_of_collection(given: &str) -> Origin {
    let path = Path::new(given);
    if given.starts_with("git+") || given.starts_with("git@") {
        Origin::Git
    } else if given.contains("://") || path.is_file() {
        Origin::Archive
    } else if given.contains('/') || (path.is_dir() && path.extension().is_none()) {
        Origin::Folder
    } else {
        Origin::Galaxy
    }
}

impl Requirements {
    pub fn read(file: &Path) -> Result<Self> {
        let root = yaml::load(file)?;
        if root.is_null() {
            return Err(Diagnostic::new(format!("{} is empty", file.display())));
        }
        // A file that is one list has only roles.
        let mut role_list = Some(&root);
        if root.as_map().is_some() {
            check_keys(&root, &["roles", "collections"])?;
            role_list = root.get("roles");
        }
        let mut requirements = Self::default();
        for entry in entries(role_list, "`roles`")? {
            let included = text(entry, "include").map(yaml::load).transpose()?;
            let listed = match &included {
                Some(list) => entries(Some(list), "an included file")?,
                None => std::slice::from_ref(entry),
            };
            for entry in listed {
                check_keys(entry, &ROLE_KEYS)?;
                requirements.roles.push(Requirement::of_role(entry)?);
            }
        }
        for entry in entries(root.get("collections"), "`collections`")? {
            requirements
                .collections
                .push(Requirement::of_collection(entry)?);
        }
        Ok(requirements)
    }
}

impl Requirement {
    /// The source's line is not quoted, as a URL may hold a password.
    pub fn error(&self, problem: impl Into<String>) -> Diagnostic {
        Diagnostic::new(problem).at(&self.span).unquoted()
    }

    pub fn is_collection(&self) -> bool {
        self.name.is_empty()
    }

    /// A map, or the text `SOURCE[,VERSION[,NAME]]`.
    pub fn of_role(entry: &Node) -> Result<Self> {
        let mut parts = entry
            .text()
            .into_iter()
            .flat_map(|line| line.splitn(3, ','))
            .map(|part| part.trim().to_owned());
        let name_key = text(entry, "role").or(text(entry, "name"));
        let Some(given) = parts.next().or(text(entry, "src")).or(name_key.clone()) else {
            return Err(entry
                .mismatch("a role", "a name, or a map with `name` or `src`")
                .unquoted());
        };
        let version = parts.next().or(text(entry, "version"));
        let source = given.strip_prefix("git+").unwrap_or(&given);
        let is_on_github = source.starts_with("http")
            && source.contains("github.com")
            && !source.ends_with(".tar.gz");
        let origin = match text(entry, "scm").as_deref() {
            Some("git") => Origin::Git,
            None if source != given || is_on_github => Origin::Git,
            None if source.contains("://") || Path::new(source).is_file() => Origin::Archive,
            None => Origin::Galaxy,
            Some(_) => {
                return Err(Diagnostic::new("`scm` can only be git")
                    .at(entry.span())
                    .unquoted());
            }
        };
        // A query may hold a token.
        let path = source.split(['?', '#']).next().unwrap_or_default();
        let last_part = path
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let own_name = last_part
            .trim_end_matches(".git")
            .trim_end_matches(".tar.gz");
        Ok(Self {
            span: entry.span().clone(),
            origin,
            source: source.to_owned(),
            version: version.filter(|version| !version.is_empty()),
            name: parts.next().or(name_key).unwrap_or(own_name.to_owned()),
            server: None,
        })
    }

    fn of_collection(entry: &Node) -> Result<Self> {
        check_keys(entry, &COLLECTION_KEYS)?;
        let Some(name) = entry
            .text()
            .map(str::to_owned)
            .or(text(entry, "name"))
            .or(text(entry, "source"))
        else {
            return Err(entry
                .mismatch("a collection", "a name, or a map with `name`")
                .unquoted());
        };
        let origin = match text(entry, "type").as_deref() {
            None => origin_of_collection(&name),
            Some("galaxy") => Origin::Galaxy,
            Some("git") => Origin::Git,
            Some("file" | "url") => Origin::Archive,
            Some("dir" | "subdirs") => Origin::Folder,
            Some(_) => {
                let error = Diagnostic::new("`type` is galaxy, git, file, url, dir or subdirs");
                return Err(error.at(entry.span()).unquoted());
            }
        };
        let (given, server) = match (origin, text(entry, "source")) {
            (Origin::Galaxy, server) => (name, server),
            (_, source) => (source.unwrap_or(name), None),
        };
        let mut requirement =
            Self::collection_from(origin, &given, text(entry, "version"), entry.span());
        requirement.server = server;
        Ok(requirement)
    }

    /// `given` is `NAMESPACE.NAME[:RANGE]`, `git+URL[,VERSION]`, or a URL or a path.
    pub fn collection(given: &str, version: Option<String>, span: &Span) -> Self {
        Self::collection_from(origin_of_collection(given), given, version, span)
    }

    fn collection_from(origin: Origin, given: &str, version: Option<String>, span: &Span) -> Self {
        let separator = match origin {
            Origin::Git => Some(','),
            Origin::Galaxy => Some(':'),
            Origin::Archive | Origin::Folder => None,
        };
        let given = given.trim_start_matches("git+");
        let (source, version) = match separator.and_then(|separator| given.split_once(separator)) {
            Some((source, version)) => (source, Some(version.to_owned())),
            None => (given, version),
        };
        Self {
            span: span.clone(),
            origin,
            source: source.to_owned(),
            version: version.filter(|version| version != "*"),
            name: String::new(),
            server: None,
        }
    }
}
