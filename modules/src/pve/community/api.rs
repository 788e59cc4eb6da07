//! The `api_*` arguments and `PROXMOX_*` variables that every module of the collection takes.

use std::net::IpAddr;

use pvbook_converge::{Error, Json, Map, Observer, Pve, Result, boolean};
use pvbook_pve::{Connection, Trust};
use schemars::JsonSchema;
use serde::Deserialize;

const DEFAULT_PORT: u16 = 8006;

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct Api {
    /// A node's name or address, with or without a port. Defaults to `PROXMOX_HOST`. A task with no host and no
    /// login uses the `pve_*` connection.
    api_host: Option<String>,
    /// Defaults to `PROXMOX_PORT`, else 8006.
    api_port: Option<u16>,
    /// The user, with the realm. Defaults to `PROXMOX_USER`, else root@pam.
    api_user: Option<String>,
    /// The user's password, which is preferred to a token. Defaults to `PROXMOX_PASSWORD`.
    #[schemars(extend("writeOnly" = true))]
    api_password: Option<String>,
    /// Refused: pvbook takes no second factor. Use a token.
    #[schemars(extend("writeOnly" = true))]
    api_otp: Option<String>,
    /// The least that the task waits for PVE, in seconds. A request that gets no answer is tried again anyway.
    pub(super) api_timeout: Option<u32>,
    /// The token's name, without the user. Defaults to `PROXMOX_TOKEN_ID`.
    api_token_id: Option<String>,
    /// The token's secret. Defaults to `PROXMOX_TOKEN_SECRET`.
    #[schemars(extend("writeOnly" = true))]
    api_token_secret: Option<String>,
    /// Verify the server's certificate. Defaults to `PROXMOX_VALIDATE_CERTS`, else to true. A `pve_fingerprint`
    /// for the same server holds either way.
    validate_certs: Option<bool>,
    /// A file of certificate authorities to verify it against. Defaults to `PROXMOX_CA_PATH`.
    ca_path: Option<String>,
}

impl Api {
    /// Makes this the task's cluster, and has guests named by arguments alone. Call it first in `observe`.
    pub fn connect<'a>(&self, observer: &'a Observer) -> Result<Pve<'a>> {
        observer.name_guests_by_arguments();
        let target = observer.target()?;
        let variable = |name: &str| {
            let of_task = target.environment().iter().find(|(key, _)| key == name);
            match of_task {
                Some((_, value)) => Some(value.clone()),
                None => std::env::var(name).ok(),
            }
        };
        let api = self.with_environment(&variable)?;
        for secret in api.api_password.iter().chain(&api.api_token_secret) {
            observer.secret(secret);
        }
        if observer.real_world("a cluster").is_err() {
            return observer.pve();
        }
        if api.api_otp.is_some() {
            return Err(Error::invalid(
                "pvbook takes no second factor, as `api_otp` or PROXMOX_OTP gives",
            )
            .help("log in with a token, which needs none: `api_token_id` and `api_token_secret`")
            .at("api_otp"));
        }
        let remote = if target.is_local() {
            None
        } else {
            target.address()
        };
        observer.pve_with(&api.variables(observer, remote)?)
    }

    /// With the environment's values for what the task leaves out.
    fn with_environment(&self, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let text = |given: &Option<String>, name: &str| {
            given
                .clone()
                .or_else(|| variable(name))
                .filter(|text| !text.trim().is_empty())
        };
        let mut port = self.api_port;
        if port.is_none()
            && let Some(word) = text(&None, "PROXMOX_PORT")
        {
            let problem = format!("PROXMOX_PORT is {word:?}, which is no port");
            port = Some(word.trim().parse().map_err(|_| Error::invalid(problem))?);
        }
        let mut validate = self.validate_certs;
        if validate.is_none()
            && let Some(word) = text(&None, "PROXMOX_VALIDATE_CERTS")
        {
            let problem = format!("PROXMOX_VALIDATE_CERTS is {word:?}; it takes true or false");
            validate = Some(boolean(&word).ok_or_else(|| Error::invalid(problem))?);
        }
        Ok(Self {
            api_host: text(&self.api_host, "PROXMOX_HOST"),
            api_port: port,
            api_user: text(&self.api_user, "PROXMOX_USER"),
            api_password: text(&self.api_password, "PROXMOX_PASSWORD"),
            api_otp: text(&self.api_otp, "PROXMOX_OTP"),
            api_timeout: self.api_timeout,
            api_token_id: text(&self.api_token_id, "PROXMOX_TOKEN_ID"),
            api_token_secret: text(&self.api_token_secret, "PROXMOX_TOKEN_SECRET"),
            validate_certs: validate,
            ca_path: text(&self.ca_path, "PROXMOX_CA_PATH"),
        })
    }

    /// The `pve_*` variables that stand for these arguments. The server and the login come both from here or both
    /// from pvbook's own settings, so that neither's secret is sent to the other's server.
    ///
    /// `remote` is the machine that Ansible would have run the module on, if that is not this one.
    fn variables(&self, observer: &Observer, remote: Option<&str>) -> Result<Map> {
        let Some(host) = &self.api_host else {
            if self.has_settings_for_a_host() {
                return Err(missing("api_host", "PROXMOX_HOST"));
            }
            return Ok(Map::new());
        };
        // A null hides the value that the variable has in the inventory or the environment.
        let mut variables = Map::new();
        for name in Connection::VARIABLES {
            if name != "pve_request_limit" {
                variables.insert(name.to_owned(), Json::Null);
            }
        }
        let server = url(host.trim(), self.api_port, remote)?;
        let own = own_trust(observer, &server)?;
        variables.insert("pve_url".into(), server.into());
        variables.extend(self.login(host)?);
        let validate = self.validate_certs.unwrap_or(true);
        variables.insert("pve_validate_certs".into(), validate.into());
        if validate {
            let own_file = own.ca_file.map(|path| path.display().to_string());
            let ca_file = self.ca_path.clone().or(own_file);
            variables.insert("pve_ca_file".into(), ca_file.into());
        }
        let fingerprints = own.fingerprints.iter().map(ToString::to_string).collect();
        variables.insert("pve_fingerprint".into(), fingerprints);
        Ok(variables)
    }

    fn has_settings_for_a_host(&self) -> bool {
        self.api_user.is_some()
            || self.api_password.is_some()
            || self.api_token_id.is_some()
            || self.api_token_secret.is_some()
            || self.ca_path.is_some()
            || self.api_port.is_some()
            || self.validate_certs.is_some()
    }

    /// The `pve_*` variables for the password, or else for the token.
    fn login(&self, host: &str) -> Result<Map> {
        let user = self.api_user.as_deref().unwrap_or("root@pam").trim();
        if let Some(password) = &self.api_password {
            return Ok(Map::from_iter([
                ("pve_user".into(), user.into()),
                ("pve_password".into(), password.as_str().into()),
            ]));
        }
        let Some(id) = &self.api_token_id else {
            let help = "give `api_password`, or `api_token_id` and `api_token_secret`; \
                        PVE_TOKEN is never sent to an `api_host`";
            let error = Error::invalid(format!("the task has no login for {host}"));
            return Err(error.help(help).at("api_host"));
        };
        if id.contains('!') {
            let help =
                "of USER@REALM!NAME, give USER@REALM as `api_user` and NAME as `api_token_id`";
            // It blames no line, which might show the secret after the name.
            return Err(Error::invalid("`api_token_id` takes only the token's name").help(help));
        }
        let Some(secret) = &self.api_token_secret else {
            return Err(missing("api_token_secret", "PROXMOX_TOKEN_SECRET"));
        };
        let token = format!("{user}!{}={}", id.trim(), secret.trim());
        Ok(Map::from_iter([("pve_token".into(), token.into())]))
    }
}

/// What pvbook's own settings demand of this server's certificate.
fn own_trust(observer: &Observer, server: &str) -> Result<Trust> {
    let mut variables = Map::new();
    for name in ["pve_url", "pve_fingerprint", "pve_ca_file"] {
        variables.insert(name.to_owned(), observer.var(name)?.into());
    }
    Ok(Connection::trust_in(&server.parse()?, &|name| {
        variables.get(name).cloned()
    })?)
}

fn missing(argument: &str, variable: &str) -> Error {
    Error::invalid(format!(
        "the task needs `{argument}`, or {variable} in the environment"
    ))
}

/// A port in `host` wins over `port`, as in proxmoxer. On a remote machine, "localhost" is that machine.
fn url(host: &str, port: Option<u16>, remote: Option<&str>) -> Result<String> {
    // The error neither quotes nor blames the value, as a URL may hold a password.
    let bad =
        || Error::invalid("`api_host` takes a name or address, with or without a port, and no URL");
    if host.contains(['/', '@', ',', ' ']) {
        return Err(bad());
    }
    let (name, port) = match host.rsplit_once(':') {
        Some((name, own)) if name.ends_with(']') || !name.contains(':') => {
            (name, own.parse().map_err(|_| bad())?)
        }
        _ => (host, port.filter(|port| *port > 0).unwrap_or(DEFAULT_PORT)),
    };
    let name = name.trim_matches(['[', ']']);
    let loopback = name == "localhost"
        || name
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    let name = remote.filter(|_| loopback).unwrap_or(name);
    Ok(if name.contains(':') {
        format!("https://[{name}]:{port}")
    } else {
        format!("https://{name}:{port}")
    })
}

#[cfg(test)]
mod tests {
    use super::url;

    #[test]
    fn hosts_are_read_as_proxmoxer_reads_them() {
        for (host, port, remote, expected) in [
            (
                "pve.example.com",
                None,
                None,
                "https://pve.example.com:8006",
            ),
            (
                "pve.example.com",
                Some(443),
                None,
                "https://pve.example.com:443",
            ),
            ("192.0.2.1:9000", Some(443), None, "https://192.0.2.1:9000"),
            ("2001:db8::1", None, None, "https://[2001:db8::1]:8006"),
            ("[2001:db8::1]:443", None, None, "https://[2001:db8::1]:443"),
            (
                "localhost",
                None,
                Some("192.0.2.7"),
                "https://192.0.2.7:8006",
            ),
            (
                "192.0.2.1",
                None,
                Some("192.0.2.7"),
                "https://192.0.2.1:8006",
            ),
        ] {
            assert_eq!(url(host, port, remote).unwrap(), expected);
        }
        assert!(url("https://pve.example.com", None, None).is_err());
    }
}
