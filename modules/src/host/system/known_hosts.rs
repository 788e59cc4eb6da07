use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use sha1::Sha1;

use crate::arguments::Presence;
use crate::host::admin::check_name;
use crate::host::files::{File, text_diff};

pub(super) static SPEC: Spec = Spec::host::<KnownHosts>("known_hosts")
    .example("- known_hosts:\n    name: git.example.com\n    key: \"{{ lookup('file', 'git.example.com.keys') }}\"\n")
    .returns(&[("path", "The file."), ("name", "As given."), ("key", "As given.")]);

/// Adds, replaces or removes a host's keys in an SSH `known_hosts` file.
#[derive(Deserialize, JsonSchema)]
struct KnownHosts {
    /// The host, or `[host]:port`.
    #[schemars(extend("x-aliases" = ["host"]))]
    name: String,
    /// Lines as `ssh-keyscan` prints them. Each replaces the host's key of the same type.
    key: Option<String>,
    /// `absent` removes `key`, or without it every key of the host.
    #[serde(default)]
    state: Presence,
    /// The file. The default is `~/.ssh/known_hosts`.
    path: Option<String>,
    /// Write the host's name as a hash.
    #[serde(default)]
    hash_host: bool,
}

struct Line<'a> {
    /// `@cert-authority`, `@revoked` or nothing.
    marker: &'a str,
    hosts: &'a str,
    kind: &'a str,
    data: &'a str,
}

fn hashed(name: &str, salt: &[u8]) -> Option<String> {
    let digest = Hmac::<Sha1>::new_from_slice(salt)
        .ok()?
        .chain_update(name)
        .finalize()
        .into_bytes();
    Some(format!(
        "|1|{}|{}",
        STANDARD.encode(salt),
        STANDARD.encode(digest)
    ))
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_whitespace().peekable();
        let marker = words
            .next_if(|word| word.starts_with('@'))
            .unwrap_or_default();
        let hosts = words.next().filter(|word| !word.starts_with('#'))?;
        Some(Self {
            marker,
            hosts,
            kind: words.next()?,
            data: words.next()?,
        })
    }

    fn is_hashed(&self) -> bool {
        self.hosts.starts_with("|1|")
    }

    /// Whether the line is for this host. Patterns are not expanded, because a line for `*.example.com` also serves
    /// other hosts and must not be removed for one of them.
    fn names(&self, name: &str) -> bool {
        match self
            .hosts
            .strip_prefix("|1|")
            .and_then(|rest| rest.split_once('|'))
        {
            Some((salt, _)) => {
                STANDARD
                    .decode(salt)
                    .ok()
                    .and_then(|salt| hashed(name, &salt))
                    .as_deref()
                    == Some(self.hosts)
            }
            None => self
                .hosts
                .split(',')
                .any(|host| host.eq_ignore_ascii_case(name)),
        }
    }

    fn same_key(&self, other: &Line<'_>) -> bool {
        (self.marker, self.kind, self.data) == (other.marker, other.kind, other.data)
    }
}

impl KnownHosts {
    fn given(&self) -> impl Iterator<Item = &str> {
        let lines = self
            .key
            .iter()
            .flat_map(|key| key.trim_start_matches('\u{FEFF}').split(['\r', '\n']))
            .map(str::trim);
        lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
    }

    fn edited(&self, mut lines: Vec<String>) -> Vec<String> {
        let name = self.name.to_lowercase();
        let is = |line: &str, test: &dyn Fn(&Line<'_>) -> bool| {
            Line::parse(line).is_some_and(|old| old.names(&name) && test(&old))
        };
        if self.given().next().is_none() {
            lines.retain(|line| !is(line, &|old| old.marker.is_empty()));
        }
        for (text, new) in self
            .given()
            .filter_map(|text| Some((text, Line::parse(text)?)))
        {
            // A name that is hashed stays so. One in clear is replaced if the task asks for a hash.
            let as_good = |old: &Line<'_>| {
                old.same_key(&new)
                    && (old.is_hashed() || (old.hosts == new.hosts && !self.hash_host))
            };
            if !self.state.wanted() {
                lines.retain(|line| !is(line, &|old| old.same_key(&new)));
            } else if !lines.iter().any(|line| is(line, &as_good)) {
                let also_given = |old: &Line<'_>| {
                    !old.same_key(&new)
                        && self
                            .given()
                            .filter_map(Line::parse)
                            .any(|given| given.same_key(old))
                };
                let replaced = |old: &Line<'_>| {
                    old.marker.is_empty()
                        && new.marker.is_empty()
                        && old.kind == new.kind
                        && !also_given(old)
                };
                lines.retain(|line| !is(line, &replaced));
                let salt: [u8; 20] = std::array::from_fn(|_| fastrand::u8(..));
                if self.hash_host
                    && let Some(hash) = hashed(&name, &salt)
                {
                    lines.push(text.replacen(new.hosts, &hash, 1));
                } else {
                    lines.push(text.to_owned());
                }
            }
        }
        lines
    }
}

impl Module for KnownHosts {
    type Observed = File;

    fn check(&self) -> Result<()> {
        check_name("name", &self.name)?;
        if self.name.contains([',', ' ']) {
            return Err(Error::invalid("`name` must be one host")
                .at("name")
                .help("loop over several"));
        }
        // As in Ansible, `''` is no `key`. Mere comments, from a failed ssh-keyscan, must not mean "every key".
        if (self.state.wanted() || self.key.as_ref().is_some_and(|key| !key.is_empty()))
            && self.given().next().is_none()
        {
            return Err(Error::invalid("`key` holds no key").at("key"));
        }
        let name = self.name.to_lowercase();
        let covers =
            |pattern: &str| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(&name));
        for line in self.given().map(Line::parse) {
            let line = line.ok_or_else(|| {
                Error::invalid("each line of `key` must be `HOST TYPE KEY`").at("key")
            })?;
            if !line.names(&name) {
                let mut error =
                    Error::invalid(format!("`key` is for {}, and `name` is {name}", line.hosts))
                        .at("key");
                if let Some(pattern) = line.hosts.split(',').find(|pattern| covers(pattern)) {
                    error = error.help(format!("use `name: '{pattern}'`"));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<File> {
        File::read(
            observer,
            self.path.as_deref().unwrap_or("~/.ssh/known_hosts"),
        )
        .await
    }

    fn plan(&self, file: File) -> Result<Plan> {
        let wanted = self.edited(file.lines()?);
        let before = file.content.as_deref().unwrap_or_default();
        let edit = file.with_lines(&wanted)?;
        let diff = if edit.is_some() {
            let after: String = wanted.iter().flat_map(|line| [line, "\n"]).collect();
            text_diff(&file.path, before, after.as_bytes())
        } else {
            text_diff(&file.path, before, before)
        };
        let report = Report::new()
            .with("diff", diff)
            .with("name", self.name.as_str())
            .with("key", self.key.clone())
            .with("path", file.path.as_str())
            .with("state", self.state.name())
            .with("hash_host", self.hash_host)
            .warn_all(file.format_warning());
        Ok(file.conclude(edit, report))
    }
}
