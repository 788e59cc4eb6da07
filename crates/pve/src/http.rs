//! The one HTTP client: reqwest, with pvbook's own rules for certificates.

use std::sync::Arc;

use reqwest::ClientBuilder;

use crate::tls::Verifier;
use crate::{Invalid, Trust};

/// A client for any web server whose certificate satisfies `trust`. It never repeats a request.
pub fn http_client(trust: &Trust) -> Result<ClientBuilder, Invalid> {
    with_verifier(&Verifier::new(trust)?)
}

pub(crate) fn with_verifier(verifier: &Arc<Verifier>) -> Result<ClientBuilder, Invalid> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(verifier.config()?)
        .retry(reqwest::retry::never())
        .referer(false)
        .http1_title_case_headers()
        .user_agent(concat!("pvbook/", env!("CARGO_PKG_VERSION"))))
}

/// Why a request failed, in a few words and without its URL, which may hold a secret.
pub fn root_cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".into();
    }
    if let Some(untrusted) = crate::tls::refusal(error) {
        return format!("the server's certificate is not trusted: {untrusted}");
    }
    let Some(cause) = causes(error).skip(1).last() else {
        return "the request failed".into();
    };
    let text = cause.to_string();
    if text.contains("close_notify") {
        "the connection was closed".into()
    } else {
        text
    }
}

/// The chain of causes. An `io::Error` skips the error that it wraps, so that one is fetched by hand.
pub(crate) fn causes(
    error: &reqwest::Error,
) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |&error| {
        match error.downcast_ref::<std::io::Error>() {
            Some(io) => io
                .get_ref()
                .map(|inner| inner as &(dyn std::error::Error + 'static)),
            None => error.source(),
        }
    })
}
