//! The variables that hold a secret by their very name.

use crate::secrets;
use crate::template::{self, Value};

pub(super) fn is_secret(name: &str) -> bool {
    matches!(
        name,
        "pve_token" | "pve_password" | "cipassword" | "api_password" | "api_token_secret"
    ) || name.starts_with("ansible_") && (name.ends_with("_pass") || name.ends_with("_password"))
}

/// Keeps the value out of all output if the name is that of a password or token.
pub fn hide_if_secret(name: &str, value: &Value) {
    if is_secret(name) && !value.is_none() {
        let text = template::to_text(value);
        // A token is `user@realm!name=secret`, and errors name the part before the secret.
        let secret = match text.split_once('=') {
            Some((_, secret)) if name == "pve_token" => secret,
            _ => &text,
        };
        secrets::register(secret);
    }
}
