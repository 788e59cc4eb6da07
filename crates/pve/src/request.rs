//! One API call, as plain data.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Invalid;
use crate::secret::MASK;
use crate::upload::{Source, Upload};

/// PVE splits a form on `;` too and cuts a value at a raw `=`, so all but the unreserved is escaped.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Percent-encodes one segment of a path. No encoding hides `.` and `..` from a URL parser, so the client
/// refuses to send a path that has such a segment, or an empty one.
pub fn segment(text: &str) -> String {
    escape(text)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Get,
    Post,
    Put,
    Delete,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Delete => "DELETE",
        }
    }
}

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        [Self::Get, Self::Post, Self::Put, Self::Delete]
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                Invalid(format!(
                    "{text:?} is not an API method: use GET, POST, PUT or DELETE"
                ))
            })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// `Display` gives the method and path; `Debug` adds the parameters, with secrets masked.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub method: Method,
    /// Below `/api2/json`, with a leading slash and each variable part passed through [`segment`].
    pub path: String,
    /// Not yet encoded, secrets included. An array is a repeated key.
    pub params: Vec<(String, String)>,
    secret_keys: Vec<String>,
    pub(crate) upload: Option<Upload>,
    pub(crate) whole_reply: bool,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            params: Vec::new(),
            secret_keys: Vec::new(),
            upload: None,
            whole_reply: false,
        }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::Get, path)
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::Post, path)
    }

    pub fn put(path: impl Into<String>) -> Self {
        Self::new(Method::Put, path)
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self::new(Method::Delete, path)
    }

    /// Adds a parameter. PVE takes a boolean only as 1 or 0.
    #[must_use]
    pub fn param(mut self, key: impl Into<String>, value: impl fmt::Display) -> Self {
        self.params.push((key.into(), value.to_string()));
        self
    }

    /// Adds a parameter whose value appears in no log or error. Pass `secret.expose()`.
    #[must_use]
    pub fn secret_param(mut self, key: impl Into<String>, value: impl AsRef<str>) -> Self {
        let key = key.into();
        self.secret_keys.push(key.clone());
        self.param(key, value.as_ref())
    }

    /// Attaches a file (`PathBuf`) or bytes (`Vec<u8>`) as a storage upload.
    #[must_use]
    pub fn upload(mut self, source: impl Into<Source>, filename: impl Into<String>) -> Self {
        self.upload = Some(Upload {
            source: source.into(),
            filename: filename.into(),
        });
        self
    }

    /// Asks for the whole reply instead of its `data`, for what PVE puts beside that, such as `changes`.
    #[must_use]
    pub fn whole_reply(mut self) -> Self {
        self.whole_reply = true;
        self
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::Get
    }

    /// The node that will serve the request, unless any node can.
    pub fn node(&self) -> Option<&str> {
        self.path.strip_prefix("/nodes/")?.split('/').next()
    }

    /// Passwords are secret by name too, as a raw API call cannot mark them.
    fn is_secret(&self, key: &str) -> bool {
        key.contains("password") || self.secret_keys.iter().any(|secret| secret == key)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.params
            .iter()
            .filter(|(key, _)| self.is_secret(key))
            .map(|(_, value)| value.as_str())
    }

    /// Refuses a path that would reach another endpoint than it seems to.
    pub(crate) fn check_path(&self) -> Result<(), Invalid> {
        let strays = |part: &str| {
            part.is_empty()
                || percent_decode_str(part)
                    .decode_utf8_lossy()
                    .split('/')
                    .any(|p| p == "." || p == "..")
        };
        let odd = self
            .path
            .contains(|c: char| "?#\\".contains(c) || c.is_control() || c.is_whitespace());
        match self.path.strip_prefix('/') {
            Some(rest) if !odd && (rest.is_empty() || !rest.split('/').any(strays)) => Ok(()),
            _ => Err(Invalid(
                "not a valid API path: it must start with / and have no query and no empty, . or .. part"
                    .into(),
            )),
        }
    }
}

pub(crate) fn form<'a>(params: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let pairs: Vec<_> = params
        .into_iter()
        .map(|(key, value)| format!("{}={}", escape(key), escape(value)))
        .collect();
    pairs.join("&")
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.method,
            percent_decode_str(&self.path).decode_utf8_lossy()
        )
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        for (key, value) in &self.params {
            write!(
                f,
                " {key}={:?}",
                if self.is_secret(key) { MASK } else { value }
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_cannot_leave_its_place() {
        let path = |part: &str| Request::delete(format!("/pools/{}", segment(part))).check_path();
        for bad in ["", ".", "..", "../nodes", "a/../b"] {
            assert!(path(bad).is_err(), "{bad}");
        }
        assert_eq!(path("local:iso/a b?#.iso"), Ok(()));
    }

    #[test]
    fn secrets_are_sent_but_not_shown() {
        let request = Request::put("/x")
            .param("a", "+1;b=c")
            .secret_param("k", "canary")
            .param("cipassword", "canary");
        assert_eq!(
            form(&request.params),
            "a=%2B1%3Bb%3Dc&k=canary&cipassword=canary"
        );
        assert!(!format!("{request} {request:?}").contains("canary"));
    }
}
