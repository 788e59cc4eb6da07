//! Where a cluster is and how to log in to it, read from host variables and the environment.

mod endpoint;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use endpoint::Endpoint;

use crate::reply::{boolean, scalar};
use crate::{Invalid, Secret, Trust};

/// PVE has three workers a daemon, so more would only queue there.
const DEFAULT_REQUEST_LIMIT: usize = 4;

const LOGIN: [&str; 3] = ["pve_token", "pve_user", "pve_password"];
const TRUST: [&str; 3] = ["pve_fingerprint", "pve_ca_file", "pve_validate_certs"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    /// Nodes of one cluster, tried in turn.
    pub urls: Vec<Endpoint>,
    pub credentials: Credentials,
    pub trust: Trust,
    /// Requests in flight per node.
    pub request_limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Credentials {
    /// `id` is `USER@REALM!NAME`.
    Token {
        id: String,
        secret: Secret,
    },
    Password {
        user: String,
        password: Secret,
    },
}

impl Credentials {
    /// Reads `USER@REALM!NAME=SECRET`, also with the header's `PVEAPIToken=` in front.
    pub fn token(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().trim_start_matches("PVEAPIToken=");
        let (id, secret) = text.rsplit_once('=').unwrap_or_default();
        if !id.contains('@')
            || !id.contains('!')
            || secret.is_empty()
            || text.contains(char::is_control)
        {
            return Err(Invalid(
                "a token has the form USER@REALM!NAME=SECRET; in a shell, put it in single quotes to keep the !".into(),
            ));
        }
        Ok(Self::Token {
            id: id.to_owned(),
            secret: Secret::new(secret),
        })
    }

    /// The user, or the token's full id.
    pub fn identity(&self) -> &str {
        match self {
            Self::Token { id, .. } => id,
            Self::Password { user, .. } => user,
        }
    }

    /// Only this login may use root-only options. A token of root's may not.
    pub fn is_root(&self) -> bool {
        matches!(self, Self::Password { user, .. } if user == "root@pam" || user == "root")
    }

    pub fn secret(&self) -> &Secret {
        match self {
            Self::Token { secret, .. } => secret,
            Self::Password { password, .. } => password,
        }
    }
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<Value>;

impl Connection {
    /// The host variables that are read. Each has an environment variable of the same name in capitals.
    pub const VARIABLES: [&str; 8] = [
        "pve_url",
        "pve_token",
        "pve_user",
        "pve_password",
        "pve_fingerprint",
        "pve_ca_file",
        "pve_validate_certs",
        "pve_request_limit",
    ];

    /// Reads a host's `pve_*` variables, with the environment for what they leave out.
    pub fn from_lookup(variables: Lookup<'_>) -> Result<Self, Invalid> {
        Self::from_sources(variables, &|name| std::env::var(name).ok())
    }

    /// A connection with a token and a pinned certificate, and nothing from the environment.
    pub fn pinned(
        urls: &[impl AsRef<str>],
        token: &str,
        fingerprint: &str,
    ) -> Result<Self, Invalid> {
        let urls: Vec<&str> = urls.iter().map(AsRef::as_ref).collect();
        let given = serde_json::json!({ "pve_url": urls, "pve_token": token, "pve_fingerprint": fingerprint });
        Self::from_sources(&|name| given.get(name).cloned(), &|_| None)
    }

    /// The servers that a host's `pve_url` names.
    pub fn urls_in(variables: Lookup<'_>) -> Result<Vec<Endpoint>, Invalid> {
        list(&|name| variables(name).filter(is_set), "pve_url")
    }

    /// As [`Self::from_lookup`], with the environment given.
    ///
    /// The login and the trust settings are each taken whole from one source, so that a stray `PVE_TOKEN` or
    /// `PVE_VALIDATE_CERTS` cannot override the inventory; only a pin is added where the inventory has neither
    /// a pin nor an authority. If `PVE_URL` names other servers than `pve_url`, the environment describes
    /// another cluster and none of it is used.
    pub fn from_sources(
        variables: Lookup<'_>,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Invalid> {
        let host = |name: &str| variables(name).filter(is_set);
        let env = |name: &str| {
            environment(&name.to_ascii_uppercase())
                .map(Value::String)
                .filter(is_set)
        };
        let own_urls: Vec<Endpoint> = list(&host, "pve_url")?;
        let env_urls: Result<Vec<Endpoint>, _> = list(&env, "pve_url");
        let elsewhere = !own_urls.is_empty()
            && !env_urls
                .as_ref()
                .is_ok_and(|urls| urls.is_empty() || urls.iter().any(|url| own_urls.contains(url)));
        let urls = if own_urls.is_empty() {
            env_urls?
        } else {
            own_urls
        };
        if urls.is_empty() {
            return Err(Invalid(
                "no Proxmox VE cluster is named: set pve_url in the inventory or PVE_URL in the environment, \
                 or run the playbook on the simulator with --sim"
                    .into(),
            ));
        }

        let env = |name: &str| env(name).filter(|_| !elsewhere);
        let either = |name: &str| host(name).or_else(|| env(name));
        let names_any = |names: &[&str]| names.iter().any(|name| host(name).is_some());
        let login = |name: &str| match name {
            // `pve_user` alone is no login, so it does not hide a token in the environment that is the user's.
            "pve_token" if names_any(&LOGIN) => host(name).or_else(|| {
                let user = format!("{}!", host("pve_user")?.as_str()?);
                env(name).filter(|token| {
                    host("pve_password").is_none()
                        && token.as_str().is_some_and(|t| t.starts_with(&user))
                })
            }),
            _ => either(name),
        };
        let request_limit = match either("pve_request_limit") {
            None => DEFAULT_REQUEST_LIMIT,
            Some(value) => crate::number(&value)
                .and_then(|limit| u16::try_from(limit).ok())
                .filter(|limit| *limit > 0)
                .ok_or_else(|| {
                    named(
                        "pve_request_limit",
                        "expected a whole number from 1 to 65535",
                    )
                })?
                .into(),
        };
        let mut demands = if names_any(&TRUST) {
            trust(&host)?
        } else {
            trust(&env)?
        };
        // `pve_validate_certs` by itself names nothing that vouches for the server, so the environment's pin holds.
        let has_authority = demands.ca_file.is_some() && demands.validate_certs;
        if demands.fingerprints.is_empty() && !has_authority {
            demands.fingerprints = trust(&env)?.fingerprints;
        }
        Ok(Self {
            urls,
            credentials: credentials(&login, elsewhere)?,
            trust: demands,
            request_limit,
        })
    }

    /// The pins and the authority that a host's `pve_*` variables, or else the environment, give for `server`.
    /// Those that stand beside the URLs of other servers are not for it.
    pub fn trust_in(server: &Endpoint, variables: Lookup<'_>) -> Result<Trust, Invalid> {
        let host = |name: &str| variables(name).filter(is_set);
        let env = |name: &str| {
            std::env::var(name.to_ascii_uppercase())
                .ok()
                .map(Value::String)
                .filter(is_set)
        };
        let sources: [(Lookup<'_>, Lookup<'_>); 2] = [(&host, &env), (&env, &host)];
        for (source, other) in sources {
            let mut urls: Vec<Endpoint> = list(source, "pve_url")?;
            if urls.is_empty() {
                urls = list(other, "pve_url")?;
            }
            if urls.is_empty() || urls.contains(server) {
                let given = trust(source)?;
                if !given.fingerprints.is_empty() || given.ca_file.is_some() {
                    return Ok(given);
                }
            }
        }
        Ok(Trust::default())
    }
}

fn credentials(source: Lookup<'_>, elsewhere: bool) -> Result<Credentials, Invalid> {
    if let Some(token) = single(source, "pve_token")? {
        return Credentials::token(&token).map_err(|cause| named("pve_token", &cause.0));
    }
    match (single(source, "pve_user")?, single(source, "pve_password")?) {
        (Some(user), Some(password)) => {
            Ok(Credentials::Password { user: user.trim().to_owned(), password: Secret::new(password) })
        }
        _ if elsewhere => Err(Invalid(
            "no login for pve_url: PVE_URL names other servers, so the environment's credentials are not sent \
             to these; set pve_token, or unset PVE_URL"
                .into(),
        )),
        (Some(_), None) => Err(named("pve_password", "not set, though pve_user is")),
        (None, Some(_)) => Err(named("pve_user", "not set, though pve_password is")),
        (None, None) => Err(Invalid(
            "no login for the cluster: set pve_token or PVE_TOKEN (USER@REALM!NAME=SECRET), or pve_user and \
             pve_password"
                .into(),
        )),
    }
}

fn trust(source: Lookup<'_>) -> Result<Trust, Invalid> {
    let validate_certs = source("pve_validate_certs").map(|value| {
        crate::text(&value)
            .and_then(|text| boolean(&text))
            .ok_or_else(|| named("pve_validate_certs", "expected true or false"))
    });
    // `openssl x509 -fingerprint` puts a space inside its prefix, which would split it into two entries.
    let fingerprints = |name: &str| match source(name)? {
        Value::String(text) => Some(text.replace(" Fingerprint=", "=").into()),
        other => Some(other),
    };
    Ok(Trust {
        fingerprints: list(&fingerprints, "pve_fingerprint")?,
        ca_file: single(source, "pve_ca_file")?.map(|path| {
            match (path.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => path.into(),
            }
        }),
        validate_certs: validate_certs.transpose()?.unwrap_or(true),
    })
}

/// An unset environment variable looked up in a template gives empty text, which means "not given".
fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
}

fn named(name: &str, reason: &str) -> Invalid {
    Invalid(format!(
        "{name} (or {}): {reason}",
        name.to_ascii_uppercase()
    ))
}

fn single(source: Lookup<'_>, name: &str) -> Result<Option<String>, Invalid> {
    source(name)
        .map(|value| scalar(&value).map_err(|cause| named(name, &cause.0)))
        .transpose()
}

/// A list, or one text with commas or spaces between the entries.
fn list<T: std::str::FromStr<Err = Invalid>>(
    source: Lookup<'_>,
    name: &str,
) -> Result<Vec<T>, Invalid> {
    let entries = match source(name) {
        None => Ok(Vec::new()),
        Some(Value::Array(items)) => items.iter().map(|item| scalar(item)?.parse()).collect(),
        Some(value) => scalar(&value).and_then(|text| {
            text.split(|c: char| c == ',' || c.is_whitespace())
                .filter(|e| !e.is_empty())
                .map(str::parse)
                .collect()
        }),
    };
    entries.map_err(|cause| named(name, &cause.0))
}
