//! Tokens, tickets and CSRF tokens. Their lifetimes are real time, whatever the scale.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use crate::http::Incoming;
use crate::runtime::Sim;
use crate::world::{Caller, unix_time};

const LIFETIME: u64 = 2 * 3600;

fn signature(sim: &Sim, text: &str) -> String {
    STANDARD.encode(Sha256::digest(format!(
        "{}:{text}",
        sim.world().access.ticket_key
    )))
}

fn is_fresh(stamp: &str) -> bool {
    u64::from_str_radix(stamp, 16).is_ok_and(|issued| unix_time().saturating_sub(issued) < LIFETIME)
}

/// A ticket for a user, or for a half-finished login.
pub(super) fn ticket(sim: &Sim, subject: &str) -> String {
    let plain = format!("PVE:{subject}:{:08X}", unix_time());
    format!("{plain}::{}", signature(sim, &plain))
}

/// The subject of a valid ticket.
pub(super) fn ticket_subject<'a>(sim: &Sim, ticket: &'a str) -> Option<&'a str> {
    let (plain, signed) = ticket.split_once("::")?;
    let (subject, stamp) = plain.strip_prefix("PVE:")?.rsplit_once(':')?;
    (signed == signature(sim, plain) && is_fresh(stamp)).then_some(subject)
}

pub(super) fn csrf_token(sim: &Sim, user: &str, stamp: &str) -> String {
    format!("{stamp}:{}", signature(sim, &format!("{stamp}:{user}")))
}

/// Who sent the request, or the reason phrase of its 401.
pub(super) fn authenticate(sim: &Sim, incoming: &Incoming) -> Result<Caller, String> {
    let head = &incoming.head;
    let refusal = |older: &str| {
        if sim.since(9, 1) {
            "Authentication failed!".to_owned()
        } else {
            older.to_owned()
        }
    };
    let mut cookies = head.header("Cookie").unwrap_or_default().split(';');
    if let Some(cookie) = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie=")) {
        let ticket = percent_decode_str(cookie).decode_utf8_lossy();
        let user = ticket_subject(sim, &ticket)
            .filter(|user| sim.world().access.users.contains_key(*user));
        let user = user.ok_or_else(|| refusal("permission denied - invalid PVE ticket"))?;
        let csrf = head.header("CSRFPreventionToken").unwrap_or_default();
        let stamp = csrf.split(':').next().unwrap_or_default();
        let exempt = head.method == "GET"
            || (incoming.upload.is_some() && incoming.path.ends_with("/upload"));
        let genuine = is_fresh(stamp) && csrf == csrf_token(sim, user, stamp);
        if !exempt && !genuine {
            return Err("Permission denied - invalid csrf token".into());
        }
        return Ok(Caller::parse(user));
    }
    let value = head
        .header("Authorization")
        .and_then(|value| value.strip_prefix("PVEAPIToken")?.strip_prefix(['=', ' ']));
    let value = percent_decode_str(value.ok_or("No ticket")?).decode_utf8_lossy();
    let (id, secret) = value
        .rsplit_once('=')
        .ok_or_else(|| refusal("no tokenid specified"))?;
    match sim.world().access.token(id) {
        None => Err(refusal("no such token")),
        Some(token) if (1..unix_time()).contains(&token.expire) => Err(refusal("token expired")),
        Some(token) if token.secret.as_deref() != Some(secret) => {
            Err(refusal("invalid token value!"))
        }
        Some(_) => Ok(Caller::parse(id)),
    }
}
