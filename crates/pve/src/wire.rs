//! One HTTP exchange with one server: encoding the request and making sense of what comes back.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::redirect::Policy;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::error::Cause;
use crate::request::form;
use crate::tls::{self, Untrusted, Verifier};
use crate::upload::{FIELDS, Upload};
use crate::{Endpoint, Error, Invalid, Method, Request, http};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// PVE closes an idle connection after 5 s. A write must not meet that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than PVE's two inner hops of 30 s, so that its own error arrives first.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(75);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// The largest real replies, a guest's file or a huge cluster's resources, are a few tens of megabytes.
const REPLY_LIMIT: usize = 256 << 20;

/// Told the bytes sent and the total, while an upload runs.
pub(crate) type Progress<'a> = &'a dyn Fn(u64, u64);

pub(crate) struct Wire {
    pub endpoint: Endpoint,
    client: reqwest::Client,
    /// A reverse proxy has hidden the text of an error, so requests go to `/api2/extjs`, which puts it in the body.
    extjs: Cell<bool>,
}

struct Reply {
    code: u16,
    reason: String,
    body: Vec<u8>,
}

impl Wire {
    pub fn new(endpoint: &Endpoint, verifier: &Arc<Verifier>) -> Result<Self, Invalid> {
        let mut builder = http::with_verifier(verifier)?
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if endpoint.is_loopback() {
            builder = builder.no_proxy();
        }
        let client = builder
            .build()
            .map_err(|cause| Invalid(http::root_cause(&cause)))?;
        Ok(Self {
            endpoint: endpoint.clone(),
            client,
            extjs: Cell::new(false),
        })
    }

    pub async fn exchange(
        &self,
        request: &Request,
        login: HeaderMap,
        progress: Progress<'_>,
    ) -> Result<Value, Error> {
        let (started, was_extjs) = (Instant::now(), self.extjs.get());
        let result = match &request.upload {
            Some(upload) => self.upload(request, upload, login.clone(), progress).await,
            None => self.send(request, login.clone()).await,
        };
        let ms = started.elapsed().as_millis();
        // Parameters stay out of the log: any of them may hold a vaulted value.
        match &result {
            Ok(reply) => tracing::debug!(
                "{request}: {} in {ms} ms from {}",
                reply.code,
                self.endpoint
            ),
            Err(error) => tracing::debug!(
                "{request}: {} after {ms} ms from {}",
                error.text(),
                self.endpoint
            ),
        }
        let reply = result?;
        if !reply.lacks_error_text() || request.upload.is_some() || was_extjs {
            return reply.data(request);
        }
        self.extjs.set(true);
        // A write that ended in a 500 may have done part of its work, so the caller has to look first.
        if request.is_write() && reply.code == 500 {
            let text = "it is a 500 whose text a reverse proxy has replaced";
            return Err(Error::new(
                request,
                text,
                Cause::Shape { after_write: true },
            ));
        }
        self.send(request, login).await?.data(request)
    }

    /// A POST or a PUT carries its parameters as a form, and any other request as its query.
    async fn send(&self, request: &Request, login: HeaderMap) -> Result<Reply, Error> {
        let params = form(&request.params);
        let message = if matches!(request.method, Method::Post | Method::Put) {
            self.head(request, "", login)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .header(CONTENT_LENGTH, params.len())
                .body(params)
        } else {
            self.head(request, &params, login)
        };
        timeout(SILENCE_TIMEOUT, self.receive(request, message))
            .await
            .map_err(|_| self.silence(request))?
    }

    /// An upload may take any time, as long as it moves.
    async fn upload(
        &self,
        request: &Request,
        upload: &Upload,
        login: HeaderMap,
        progress: Progress<'_>,
    ) -> Result<Reply, Error> {
        let query = form(
            request
                .params
                .iter()
                .filter(|(key, _)| !FIELDS.contains(&key.as_str())),
        );
        let parts = upload
            .multipart(&request.params)
            .await
            .map_err(|cause| Error::local(request, cause))?;
        let head = self.head(request, &query, login);
        let head = head
            .header(CONTENT_TYPE, parts.content_type)
            .header(CONTENT_LENGTH, parts.length);
        let mut reply = std::pin::pin!(self.receive(request, head.body(parts.body)));
        let (mut sent, mut moved) = (0, Instant::now());
        while moved.elapsed() < SILENCE_TIMEOUT {
            let outcome = timeout(PROGRESS_EVERY, &mut reply).await;
            let now = parts.sent.load(Ordering::Relaxed);
            if now > sent {
                (sent, moved) = (now, Instant::now());
                progress(sent, parts.length);
            }
            if let Ok(reply) = outcome {
                return reply;
            }
        }
        Err(self.silence(request))
    }

    fn head(&self, request: &Request, query: &str, login: HeaderMap) -> RequestBuilder {
        let method = match request.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Delete => reqwest::Method::DELETE,
        };
        let format = if self.extjs.get() && request.upload.is_none() {
            "extjs"
        } else {
            "json"
        };
        self.client
            .request(method, self.endpoint.api(format, &request.path, query))
            .headers(login)
    }

    fn silence(&self, request: &Request) -> Error {
        let text = format!("nothing came for {} s", SILENCE_TIMEOUT.as_secs());
        Error::new(request, text, Cause::Lost(self.endpoint.clone()))
    }

    async fn receive(&self, request: &Request, message: RequestBuilder) -> Result<Reply, Error> {
        let mut response = message
            .send()
            .await
            .map_err(|cause| self.link_error(request, &cause))?;
        let status = response.status();
        let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        let mut body = Vec::new();
        while body.len() <= REPLY_LIMIT {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Err(cause) if status.is_success() => return Err(self.link_error(request, &cause)),
                // A 401 or 59x has no length and ends when PVE drops the socket. The status says it all.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(Reply {
            code: status.as_u16(),
            reason,
            body,
        })
    }

    /// Only a failure to build the request or to connect shows that nothing was sent.
    fn link_error(&self, request: &Request, error: &reqwest::Error) -> Error {
        let endpoint = self.endpoint.clone();
        if let Some(Untrusted { reason, seen }) = tls::refusal(error) {
            return Error::new(
                request,
                reason,
                Cause::Certificate {
                    endpoint,
                    seen: *seen,
                },
            );
        }
        let text = http::root_cause(error);
        if error.is_builder() {
            return Error::new(request, text, Cause::Local);
        }
        if !error.is_connect() {
            return Error::new(request, text, Cause::Lost(endpoint));
        }
        match tls::tls_error(error) {
            Some(cause) => Error::local(
                format!("cannot connect to {endpoint}"),
                Invalid(format!(
                    "the TLS handshake failed ({cause}); is this the port of PVE's API?"
                )),
            ),
            None => Error::new(request, text, Cause::Connect(endpoint)),
        }
    }
}

impl Reply {
    /// Before PVE 8.4 an error's text is only in the reason phrase, which a proxy may replace by the standard one.
    fn lacks_error_text(&self) -> bool {
        let standard = matches!(
            (self.code, self.reason.trim()),
            (500, "Internal Server Error" | "") | (403, "Forbidden" | "")
        );
        let is_from_pve = |json: Value| json.get("data").is_some() && json.get("message").is_none();
        standard && serde_json::from_slice(&self.body).is_ok_and(is_from_pve)
    }

    fn data(mut self, request: &Request) -> Result<Value, Error> {
        let mut json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        // Under `/api2/extjs` an error comes as a 200, with its own status in the body (pve-http-server,
        // `prepare_response_data`).
        let success = json.as_object_mut().and_then(|body| body.remove("success"));
        if success.is_some_and(|success| !crate::flag(&success)) {
            self.code = crate::number(&json["status"])
                .and_then(|code| code.try_into().ok())
                .unwrap_or(500);
        }
        if (200..300).contains(&self.code) {
            let text = "it is not the JSON of PVE's API; check that the URL leads to a node";
            let unreadable = || {
                Error::new(
                    request,
                    text,
                    Cause::Shape {
                        after_write: request.is_write(),
                    },
                )
            };
            if request.whole_reply && json.get("data").is_some() {
                return Ok(json);
            }
            return json.get_mut("data").map(Value::take).ok_or_else(unreadable);
        }
        // Before PVE 8.4 the reason phrase is the only text, and it is cut to one line.
        let message = json
            .get("message")
            .and_then(Value::as_str)
            .map(str::trim)
            .filter(|text| !text.is_empty());
        let plain = std::str::from_utf8(&self.body)
            .ok()
            .map(str::trim)
            .filter(|text| {
                json.is_null()
                    && text.len() < 2000
                    && !text.starts_with('<')
                    && text.len() > self.reason.len()
            });
        let text = message.or(plain).unwrap_or(self.reason.trim());
        let errors = json
            .get("errors")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let mut params: Vec<_> = errors
            .map(|(key, text)| {
                (
                    key.clone(),
                    crate::text(text).unwrap_or_default().trim().to_owned(),
                )
            })
            .collect();
        params.sort();
        Err(Error::new(
            request,
            text,
            Cause::Status {
                code: self.code,
                params,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    fn read(request: Request, code: u16, reason: &str, body: &str) -> Error {
        Reply {
            code,
            reason: reason.into(),
            body: body.into(),
        }
        .data(&request)
        .unwrap_err()
    }

    #[test]
    fn the_error_text_comes_from_the_body_or_the_reason_phrase() {
        let text = |reason, body| {
            read(Request::get("/x"), 500, reason, body)
                .text()
                .to_owned()
        };
        assert_eq!(
            text("VM is locked (clone)", r#"{"data":null}"#),
            "VM is locked (clone)"
        );
        assert_eq!(
            text("first", r#"{"data":null,"message":"first\nsecond\n"}"#),
            "first\nsecond"
        );
        assert_eq!(text("", "plain text"), "plain text");
        assert_eq!(text("Bad", "<html>a proxy's page</html>"), "Bad");
    }

    #[test]
    fn a_400_shows_each_parameter_but_no_secret() {
        let request = Request::put("/x").secret_param("key", "canary");
        let body =
            r#"{"errors":{"key":"value 'canary' is bad","net0.tag":"too large\n"},"data":null}"#;
        let shown = read(request.clone(), 400, "Parameter verification failed.", body)
            .without(request.secrets());
        assert!(
            shown
                .to_string()
                .ends_with("key: value '********' is bad\n  net0.tag: too large"),
            "{shown}"
        );
    }

    #[test]
    fn an_unreadable_success_leaves_a_write_in_doubt() {
        assert_eq!(
            read(Request::get("/x"), 200, "OK", "<html>").class(),
            Class::Rejected
        );
        assert_eq!(
            read(Request::post("/x"), 200, "OK", "[]").class(),
            Class::Unknown
        );
    }
}
