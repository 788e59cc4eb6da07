//! The address of one API server, read from the ways people write it.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use url::{Host, Url};

use crate::Invalid;

const PVE_PORT: u16 = 8006;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The host name or address, without brackets.
    pub fn host(&self) -> &str {
        self.0
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
    }

    /// The URL of an API path, in the `json` or `extjs` format. Whatever a URL cannot hold is percent-encoded.
    pub(crate) fn api(&self, format: &str, path: &str, query: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!(
            "{}/api2/{format}{path}",
            self.0.path().trim_end_matches('/')
        ));
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        url
    }

    pub(crate) fn has_default_https_port(&self) -> bool {
        self.0.port().is_none()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            Some(Host::Domain(name)) => name == "localhost",
            None => false,
        }
    }
}

impl FromStr for Endpoint {
    type Err = Invalid;

    /// Takes `host`, `host:port`, a URL with or without `/api2/json`, and one copied from the web UI.
    /// Without a scheme the port is PVE's; with one it is what a browser would use.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // Not echoed: what stands before the @ is likely a password.
        if text.contains('@') {
            return Err(Invalid(
                "a URL cannot hold a login: use pve_token, or pve_user and pve_password".into(),
            ));
        }
        let invalid = |reason: &dyn fmt::Display| {
            Invalid(format!(
                "{text:?} is not a URL like https://pve1.example.com:8006: {reason}"
            ))
        };
        let full = if text.contains("://") {
            text.to_owned()
        } else if text.parse::<Ipv6Addr>().is_ok() {
            format!("https://[{text}]:{PVE_PORT}")
        } else {
            let (authority, path) = text.split_once('/').unwrap_or((text, ""));
            let has_port = authority
                .rsplit(']')
                .next()
                .is_some_and(|tail| tail.contains(':'));
            if has_port {
                format!("https://{text}")
            } else {
                format!("https://{authority}:{PVE_PORT}/{path}")
            }
        };
        let mut url = Url::parse(&full).map_err(|cause| invalid(&cause))?;
        if url.scheme() != "https" {
            return Err(invalid(&"PVE's API is served over https only"));
        }
        let prefix = url
            .path()
            .split("/api2")
            .next()
            .unwrap_or_default()
            .trim_end_matches('/')
            .to_owned();
        url.set_path(&prefix);
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self(url))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
