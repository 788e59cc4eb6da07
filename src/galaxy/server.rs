//! Galaxy's API, as ansible-galaxy uses it (`galaxy/api.py`): version 1 for roles, and 3 for collections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Trust, http_client, root_cause};
use reqwest::{Client, StatusCode};
use serde_json::Value as Json;
use url::Url;

use super::{Result, shown};
use crate::source::Diagnostic;

pub const PUBLIC_SERVER: &str = "https://galaxy.ansible.com/api/";
const LARGEST_DOWNLOAD: usize = 256 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// A listing that has more goes round in a circle.
const MOST_PAGES: usize = 200;

#[derive(Clone)]
pub struct Server {
    client: Client,
    /// The reason, if no server may be asked.
    url: Result<Url>,
    /// Choosing versions may begin again many times.
    replies: Rc<RefCell<HashMap<Url, Json>>>,
}

/// What a server has of one version of a collection.
pub struct Release {
    pub url: Url,
    pub sha256: String,
    /// A range for each collection that it needs.
    pub dependencies: Json,
}

/// The root of one version of the API.
pub struct Api<'a> {
    server: &'a Server,
    root: Url,
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| {
        Diagnostic::new("a server's address is not a URL").cause(error.to_string())
    })
}

fn below(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments).push("");
    }
    url
}

fn odd_reply(url: &Url) -> Diagnostic {
    Diagnostic::new(format!(
        "{} does not answer as Galaxy does",
        shown(url.as_str())
    ))
}

impl Server {
    pub fn new(url: Result<&str>) -> Result<Self> {
        let builder =
            http_client(&Trust::default()).map_err(|invalid| Diagnostic::new(invalid.0))?;
        let builder = builder
            .connect_timeout(LONGEST_SILENCE)
            .read_timeout(LONGEST_SILENCE);
        let client = builder.user_agent("pvbook").build();
        Ok(Self {
            client: client.map_err(|error| Diagnostic::new(root_cause(&error)))?,
            url: url.and_then(parse),
            replies: Rc::default(),
        })
    }

    pub(super) fn at(&self, url: &str) -> Self {
        Self {
            url: parse(url),
            ..self.clone()
        }
    }

    /// `None` if the server does not have it.
    async fn get(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        let failure = |cause: String| {
            Diagnostic::new(format!("cannot fetch {}", shown(url.as_str()))).cause(cause)
        };
        let broken = |error: reqwest::Error| failure(root_cause(&error.without_url()));
        let mut response = self.client.get(url.clone()).send().await.map_err(broken)?;
        match response.status() {
            StatusCode::NOT_FOUND => return Ok(None),
            status if !status.is_success() => {
                return Err(failure(format!("the server answered {status}")));
            }
            _ => {}
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_DOWNLOAD {
                return Err(failure(format!(
                    "it is over {} MiB",
                    LARGEST_DOWNLOAD >> 20
                )));
            }
        }
        Ok(Some(body))
    }

    pub(super) async fn download(&self, url: &str) -> Result<Vec<u8>> {
        let missing = || Diagnostic::new(format!("there is nothing at {}", shown(url)));
        self.get(&parse(url)?).await?.ok_or_else(missing)
    }

    /// Null if the server does not have it, or has no JSON there.
    async fn json(&self, url: &Url) -> Result<Json> {
        if let Some(reply) = self.replies.borrow().get(url) {
            return Ok(reply.clone());
        }
        let body = self.get(url).await?.unwrap_or_default();
        let reply: Json = serde_json::from_slice(&body).unwrap_or_default();
        self.replies.borrow_mut().insert(url.clone(), reply.clone());
        Ok(reply)
    }

    /// `version` is `v1` or `v3`. A server's address may be that of its API or of its web site.
    pub(super) async fn api(&self, version: &str) -> Result<Api<'_>> {
        let url = self.url.as_ref().map_err(Clone::clone)?;
        for root in [below(url, &[]), below(url, &["api"])] {
            if let Some(path) = self.json(&root).await?["available_versions"][version].as_str() {
                let root = root.join(path).map_err(|_| odd_reply(url))?;
                return Ok(Api { server: self, root });
            }
        }
        Err(odd_reply(url).cause(format!("it does not offer {version} of the API")))
    }
}

impl Api<'_> {
    /// The rows of all pages.
    async fn list(&self, mut url: Url) -> Result<Vec<Json>> {
        let mut rows = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.server.json(&url).await?;
            let own = page["data"].as_array().or(page["results"].as_array());
            rows.extend(own.into_iter().flatten().cloned());
            let Some(next) = page["links"]["next"]
                .as_str()
                .or(page["next_link"].as_str())
            else {
                return Ok(rows);
            };
            url = url.join(next).map_err(|_| odd_reply(&url))?;
        }
        Err(odd_reply(&url))
    }

    /// The role's row, and one for each of its versions.
    pub async fn role(&self, owner: &str, name: &str) -> Result<Option<(Json, Vec<Json>)>> {
        let mut url = below(&self.root, &["roles"]);
        url.query_pairs_mut()
            .append_pair("owner__username", owner)
            .append_pair("name", name);
        let Some(role) = self.server.json(&url).await?["results"].get(0).cloned() else {
            return Ok(None);
        };
        let id = role["id"].to_string();
        let mut url = below(&self.root, &["roles", id.trim_matches('"'), "versions"]);
        url.set_query(Some("page_size=50"));
        Ok(Some((role, self.list(url).await?)))
    }

    /// `name` is the namespace and the collection.
    pub async fn collection_versions(&self, [namespace, name]: [&str; 2]) -> Result<Vec<String>> {
        let mut url = below(&self.root, &["collections", namespace, name, "versions"]);
        url.set_query(Some("limit=100"));
        let rows = self.list(url).await?;
        Ok(rows
            .iter()
            .filter_map(|row| row["version"].as_str().map(str::to_owned))
            .collect())
    }

    pub async fn release(&self, [namespace, name]: [&str; 2], version: &str) -> Result<Release> {
        let url = below(
            &self.root,
            &["collections", namespace, name, "versions", version],
        );
        let release = self.server.json(&url).await?;
        let archive = release["download_url"]
            .as_str()
            .and_then(|link| url.join(link).ok());
        let (Some(archive), Some(sha256)) = (archive, release["artifact"]["sha256"].as_str())
        else {
            return Err(odd_reply(&url));
        };
        Ok(Release {
            url: archive,
            sha256: sha256.to_owned(),
            dependencies: release["metadata"]["dependencies"].clone(),
        })
    }
}
