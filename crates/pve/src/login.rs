//! The headers that authenticate a request: a token's, or those of a ticket that is kept fresh.

use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::request::escape;
use crate::wire::Wire;
use crate::{Class, Credentials, Error, Invalid, Request, Secret};

/// Half of a ticket's two hours.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub(crate) struct Login {
    credentials: Credentials,
    /// Locked while logging in, so that many requests share one login. A refusal is kept: sending a wrong
    /// password again could lock the account.
    ticket: Mutex<Option<Result<Ticket, Error>>>,
}

struct Ticket {
    headers: HeaderMap,
    /// By the wall clock, which unlike `Instant` goes on while a laptop sleeps.
    issued: SystemTime,
}

impl Login {
    pub fn new(credentials: &Credentials) -> Self {
        Self {
            credentials: credentials.clone(),
            ticket: Mutex::new(None),
        }
    }

    pub async fn headers(&self, wire: &Wire) -> Result<HeaderMap, Error> {
        let (user, password) = match &self.credentials {
            Credentials::Token { id, secret } => {
                return headers(&[(
                    AUTHORIZATION,
                    format!("PVEAPIToken={id}={}", secret.expose()),
                )]);
            }
            Credentials::Password { user, password } => (user, password),
        };
        let mut kept = self.ticket.lock().await;
        match &*kept {
            Some(Ok(ticket)) if ticket.issued.elapsed().is_ok_and(|age| age < RENEW_AFTER) => {
                return Ok(ticket.headers.clone());
            }
            Some(Err(refusal)) => return Err(refusal.clone()),
            _ => {}
        }
        let result = log_in(wire, user, password).await;
        match &result {
            Ok(headers) => {
                *kept = Some(Ok(Ticket {
                    headers: headers.clone(),
                    issued: SystemTime::now(),
                }))
            }
            Err(error)
                if error.class() == Class::Rejected && error.untrusted_certificate().is_none() =>
            {
                *kept = Some(Err(error.clone()));
            }
            Err(_) => {}
        }
        result
    }

    /// Drops the ticket that PVE refused, unless another request has replaced it already. Says whether a
    /// second try can do better.
    pub async fn refused(&self, used: &HeaderMap) -> bool {
        self.ticket
            .lock()
            .await
            .take_if(|kept| kept.as_ref().is_ok_and(|ticket| ticket.headers == *used));
        matches!(self.credentials, Credentials::Password { .. })
    }
}

async fn log_in(wire: &Wire, user: &str, password: &Secret) -> Result<HeaderMap, Error> {
    let mut request = Request::post("/access/ticket")
        .param("username", user)
        .secret_param("password", password.expose());
    if !user.contains('@') {
        request = request.param("realm", "pam");
    }
    let reply = wire.exchange(&request, HeaderMap::new(), &|_, _| {}).await;
    let reply = reply.map_err(|error| error.without(request.secrets()))?;
    if reply.get("NeedTFA").is_some_and(crate::flag) {
        return Err(Error::local(
            user,
            Invalid("this user needs a second factor: use an API token instead".into()),
        ));
    }
    let field = |name: &str| {
        reply
            .get(name)
            .and_then(Value::as_str)
            .ok_or_else(|| Error::unexpected("the ticket", &format!("no {name}")))
    };
    headers(&[
        (
            COOKIE,
            format!("PVEAuthCookie={}", escape(field("ticket")?)),
        ),
        (
            HeaderName::from_static("csrfpreventiontoken"),
            field("CSRFPreventionToken")?.to_owned(),
        ),
    ])
}

fn headers(pairs: &[(HeaderName, String)]) -> Result<HeaderMap, Error> {
    let mut map = HeaderMap::new();
    for (name, text) in pairs {
        let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
            Error::local(
                name,
                Invalid("it holds a character that HTTP cannot carry".into()),
            )
        })?;
        value.set_sensitive(true);
        map.insert(name, value);
    }
    Ok(map)
}
