//! A webhook's headers, body and secrets, which PVE takes in Base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use pvbook_converge::{Error, Json, Map, Observer, Result};

use crate::pve::cluster::fields::{is_empty, sorted_items, wire};
use crate::pve::cluster::object::{Object, Observed};

const SECRET: &str = "secret";

pub(super) fn encoded(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn item(name: &str, value: &Json) -> String {
    format!("name={name},value={}", encoded(&wire(value)))
}

/// A secret as PVE lists it. In an update, this keeps the value that the secret has.
fn name_only(name: &str) -> String {
    format!("name={name}")
}

pub(super) fn header_items(headers: &Map) -> Vec<String> {
    headers
        .iter()
        .map(|(name, value)| item(name, value))
        .collect()
}

pub(super) fn secret_names(secrets: &Map) -> Vec<String> {
    secrets.keys().map(|name| name_only(name)).collect()
}

/// Checks the argument `headers` or `secrets`.
pub(super) fn check_pairs(pairs: &Map) -> Result<()> {
    for (name, value) in pairs {
        let is_word = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if name.is_empty() || !name.chars().all(is_word) {
            let error = Error::invalid(format!("{name:?} is not a valid name here"));
            return Err(error.help("it takes letters, digits and `._-`").at(name));
        }
        if is_empty(value) || !(value.is_string() || value.is_number()) {
            return Err(Error::invalid(format!("`{name}` takes text that is not empty")).at(name));
        }
    }
    Ok(())
}

/// The names of the secrets are a field like any other. Their values go with them as the object's secrets.
pub(super) fn add_secrets(object: &mut Object, secrets: &Map, observer: &Observer) {
    object.unsent = &[SECRET];
    for (name, value) in secrets {
        observer.secret(&wire(value));
        object.secrets.push((SECRET.to_owned(), item(name, value)));
    }
}

/// An update replaces the whole list. So when the names change, those that stay are sent too, without their values.
pub(super) fn send_new_secrets(observed: &mut Observed, secrets: &Map) {
    let Some(current) = &observed.current else {
        return;
    };
    if observed.sets(SECRET).is_none() || observed.object.update_secrets == Some(true) {
        return;
    }
    let known = sorted_items(&current[SECRET]);
    observed.object.secrets.clear();
    for (name, value) in secrets {
        let kept = Some(name_only(name)).filter(|listed| known.contains(listed));
        let sent = kept.unwrap_or_else(|| item(name, value));
        observed.object.secrets.push((SECRET.to_owned(), sent));
    }
    observed.object.update_secrets = Some(true);
}
