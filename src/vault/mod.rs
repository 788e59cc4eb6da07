//! Ansible Vault: the file format, and the passwords of this run.
//!
//! The passwords are process-wide, as any file that anything reads may turn out to be encrypted.

pub mod format;
mod passwords;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use format::is_encrypted;
pub use passwords::{Key, Passwords, Prompt};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it is encrypted with Ansible Vault and no password was given; pass --ask-vault-pass, \
         --vault-password-file FILE or --vault-id ID@SOURCE"
    )]
    NoPassword,
    #[error("no vault password fits ({0}); the password is wrong, or the text was changed")]
    WrongPassword(String),
    #[error("it is not valid vault text: {0}")]
    Malformed(String),
    #[error("cannot get the vault password from {from}: {why}")]
    Password { from: String, why: String },
    #[error("{0}")]
    Other(String),
}

static KEYS: OnceLock<Vec<Key>> = OnceLock::new();

/// Reads this run's passwords. `configured` holds the `[ID@]SOURCE` entries of the settings.
pub fn unlock(passwords: &Passwords, configured: &[String]) -> Result<(), Error> {
    let keys = passwords.read(configured, Prompt::Once)?;
    KEYS.set(keys)
        .map_err(|_| Error::Other("the vault passwords were already read".into()))
}

/// Decrypts with this run's passwords. The caller registers the secrets in it.
pub fn decrypt(text: &[u8]) -> Result<Vec<u8>, Error> {
    let (plain, _) = format::Envelope::parse(text)?.open(KEYS.get().map_or(&[], Vec::as_slice))?;
    Ok(plain)
}

/// Decrypts an inline `!vault` value, and keeps it out of all output.
pub fn decrypt_value(text: &str) -> Result<Arc<str>, Error> {
    // Deriving a key takes milliseconds, and every host reads the same value.
    static OPENED: Mutex<BTreeMap<String, Arc<str>>> = Mutex::new(BTreeMap::new());
    let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(plain) = opened.get(text) {
        return Ok(plain.clone());
    }
    let plain = String::from_utf8(decrypt(text.as_bytes())?).map_err(|_| {
        Error::Other("it is not UTF-8 text; keep binary data in an encrypted file".into())
    })?;
    crate::secrets::register(&plain);
    Ok(opened.entry(text.into()).or_insert(plain.into()).clone())
}
