//! The route table: for each endpoint its parameters, its permission check and its handler.

use serde_json::Value;

use super::call::{Call, Context};
use crate::Version;
use crate::error::Outcome;
use crate::runtime::Boxed;
use crate::schema::{self, Param, formats};

/// What a handler answers with.
pub(crate) enum Data {
    Json(Value),
    /// One page of a list, and the length of the whole list.
    Page(Vec<Value>, usize),
    /// A list, and the difference that a staged configuration would make.
    Staged(Vec<Value>, String),
    /// JSON that is already text.
    Rendered(String),
}

impl<T: Into<Value>> From<T> for Data {
    fn from(value: T) -> Self {
        Self::Json(value.into())
    }
}

impl Data {
    pub fn into_body(self) -> String {
        match self {
            Self::Json(value) => format!(r#"{{"data":{value}}}"#),
            Self::Page(items, 0) => Self::from(items).into_body(),
            Self::Page(items, total) => {
                format!(r#"{{"data":{},"total":{total}}}"#, Value::from(items))
            }
            Self::Staged(items, changes) => {
                serde_json::json!({ "data": items, "changes": changes }).to_string()
            }
            Self::Rendered(text) => format!(r#"{{"data":{text}}}"#),
        }
    }
}

/// Checked before the parameters are, and before anything is looked up.
pub(super) enum Permission {
    /// No login needed.
    World,
    /// Any login.
    User,
    /// One of the privileges, at a path in which `{name}` stands for a parameter.
    AnyOf(&'static str, &'static [&'static str]),
    Custom(fn(&Context) -> Outcome),
}

pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    segments: Vec<&'static str>,
    pub(super) params: Vec<Param>,
    pub(super) permission: Permission,
    /// Runs in one of pvedaemon's workers.
    pub(super) protected: bool,
    /// Runs on the node in the path, not on the one that received it.
    pub(super) proxied: bool,
    pub(super) handler: Box<dyn Fn(Call) -> Boxed<Outcome<Data>>>,
    since: Version,
}

impl Route {
    /// Adds parameters. One that is named in the path replaces the check that it had by default.
    pub(super) fn params(&mut self, params: &[Param]) -> &mut Self {
        self.params.splice(0..0, params.iter().copied());
        self
    }

    pub(super) fn needs(
        &mut self,
        path: &'static str,
        any_of: &'static [&'static str],
    ) -> &mut Self {
        self.permission(Permission::AnyOf(path, any_of))
    }

    pub(super) fn permission(&mut self, permission: Permission) -> &mut Self {
        self.permission = permission;
        self
    }

    /// Marks a read as one that takes a worker. Writes always do.
    pub(super) fn protected(&mut self) -> &mut Self {
        self.protected = true;
        self
    }

    pub(super) fn on_entry_node(&mut self) -> &mut Self {
        self.proxied = false;
        self
    }

    pub(super) fn since(&mut self, major: u8, minor: u8) -> &mut Self {
        self.since = Version(major, minor);
        self
    }

    /// The parameters in a path, if it is this route's. A final `{volume}` or `{cidr}` takes all that is left.
    fn read(&self, parts: &[&str]) -> Option<Vec<(String, String)>> {
        let open_ended = matches!(self.segments.last(), Some(&("{volume}" | "{cidr}")))
            && parts.len() > self.segments.len();
        if parts.len() != self.segments.len() && !open_ended {
            return None;
        }
        let pairs = || self.segments.iter().zip(parts).enumerate();
        if !pairs()
            .rev()
            .all(|(_, (segment, part))| segment == part || segment.starts_with('{'))
        {
            return None;
        }
        let captured = pairs().filter_map(|(index, (segment, part))| match placeholder(segment)? {
            name @ ("volume" | "cidr") => Some((name.to_owned(), parts.get(index..)?.join("/"))),
            name => Some((name.to_owned(), (*part).to_owned())),
        });
        Some(captured.collect())
    }
}

fn placeholder(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn path_param(name: &'static str) -> Param {
    match name {
        "node" => schema::formatted(name, formats::node),
        "vmid" => schema::vmid(name),
        "storage" => schema::formatted(name, formats::storage_id),
        "snapname" => schema::formatted(name, formats::config_id).max_length(40),
        _ => schema::text(name),
    }
}

/// Every endpoint of one version.
pub(crate) struct Table {
    pub(super) version: Version,
    routes: Vec<Route>,
}

impl Table {
    pub fn new(version: Version) -> Self {
        let mut table = Self {
            version,
            routes: Vec::new(),
        };
        super::FAMILIES.iter().for_each(|family| family(&mut table));
        table.routes.retain(|route| route.since <= version);
        table
    }

    /// Adds an endpoint, given as `METHOD /path/{parameter}`, that any logged-in user may call.
    pub(super) fn add<T: Into<Data>, F: Future<Output = Outcome<T>> + 'static>(
        &mut self,
        endpoint: &'static str,
        handler: fn(Call) -> F,
    ) -> &mut Route {
        self.push(
            endpoint,
            Box::new(move |call| Box::pin(async move { handler(call).await.map(Into::into) })),
        )
    }

    fn push(
        &mut self,
        endpoint: &'static str,
        handler: Box<dyn Fn(Call) -> Boxed<Outcome<Data>>>,
    ) -> &mut Route {
        let (method, path) = endpoint.split_once(' ').unwrap_or(("GET", endpoint));
        let segments: Vec<_> = path.split('/').skip(1).collect();
        self.routes.push_mut(Route {
            method,
            path,
            params: segments
                .iter()
                .copied()
                .filter_map(placeholder)
                .map(path_param)
                .collect(),
            segments,
            permission: Permission::User,
            protected: method != "GET",
            proxied: path.starts_with("/nodes/{node}"),
            handler,
            since: Version(0, 0),
        })
    }

    pub(super) fn find(&self, method: &str, path: &str) -> Option<(&Route, Vec<(String, String)>)> {
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        self.routes
            .iter()
            .filter(|route| route.method == method)
            .find_map(|route| Some((route, route.read(&parts)?)))
    }
}
