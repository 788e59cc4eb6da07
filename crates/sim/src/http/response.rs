//! Writes replies in the shapes that each version uses.

use serde_json::json;

use super::request::Head;
use crate::Version;
use crate::error::Failure;

pub(crate) struct Response {
    pub status: u16,
    pub reason: String,
    pub body: Option<String>,
    pub is_json: bool,
    pub keep_alive: bool,
    /// It came through an inner hop, whose `Connection: close` is passed on even when the socket stays open.
    pub relayed: bool,
}

impl Response {
    /// A status line and no body, as for a 59x or a failed header authentication.
    pub fn bare(status: u16, reason: &str) -> Self {
        let reason = reason
            .lines()
            .next()
            .unwrap_or_default()
            .replace(char::is_control, " ");
        Self {
            status,
            reason,
            body: None,
            is_json: false,
            keep_alive: false,
            relayed: false,
        }
    }

    /// An error from the HTTP server itself, which is never JSON.
    pub fn refusal(status: u16, text: &str, version: Version) -> Self {
        Self {
            body: (version >= Version(8, 4)).then(|| text.to_owned()),
            ..Self::bare(status, text)
        }
    }

    pub fn success(body: String) -> Self {
        Self {
            body: Some(body),
            is_json: true,
            keep_alive: true,
            ..Self::bare(200, "OK")
        }
    }

    /// A handler's error. Before 8.4 its text is only in the status line.
    pub fn failure(failure: &Failure, version: Version) -> Self {
        let mut body = json!({ "data": null });
        if version >= Version(8, 4) {
            body["message"] = json!(failure.message);
        }
        if !failure.errors.is_empty() {
            body["errors"] = json!(failure.errors);
        }
        Self {
            body: Some(body.to_string()),
            is_json: true,
            ..Self::bare(failure.status, &failure.message)
        }
    }

    /// The same reply under `/api2/extjs`, where a handler's error is a 200 with its status and text in the body.
    pub fn for_extjs(self) -> Self {
        let json = self.body.as_deref().filter(|_| self.is_json);
        let Some(mut body) =
            json.and_then(|json| serde_json::from_str::<serde_json::Value>(json).ok())
        else {
            return self;
        };
        body["success"] = json!(u8::from(self.status == 200));
        if self.status != 200 {
            body["status"] = json!(self.status);
            if body.get("message").is_none() {
                body["message"] = json!(self.reason);
            }
        }
        Self {
            status: 200,
            reason: "OK".into(),
            body: Some(body.to_string()),
            ..self
        }
    }

    pub fn with_standard_phrase(self) -> Self {
        match self.status {
            403 => Self {
                reason: "Forbidden".into(),
                ..self
            },
            500 => Self {
                reason: "Internal Server Error".into(),
                ..self
            },
            _ => self,
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut text = format!(
            "HTTP/1.1 {} {}\r\nCache-Control: max-age=0\r\n",
            self.status, self.reason
        );
        text.extend((self.relayed || !self.keep_alive).then_some("Connection: close\r\n"));
        text.extend(self.keep_alive.then_some("Connection: Keep-Alive\r\n"));
        text += "Pragma: no-cache\r\nServer: pve-api-daemon/3.0\r\n";
        text.extend(
            self.body
                .as_ref()
                .map(|body| format!("Content-Length: {}\r\n", body.len())),
        );
        text.extend(
            self.is_json
                .then_some("Content-Type: application/json;charset=UTF-8\r\n"),
        );
        (text + "\r\n" + self.body.as_deref().unwrap_or_default()).into_bytes()
    }
}

/// The answer to plain HTTP.
pub(super) fn redirect(head: &Head) -> Vec<u8> {
    let status = if head.method == "GET" {
        "301 Moved Permanently"
    } else {
        "308 Permanent Redirect"
    };
    let location = format!(
        "https://{}{}",
        head.header("Host").unwrap_or("localhost"),
        head.target
    );
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
        .into_bytes()
}
