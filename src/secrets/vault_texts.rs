//! Tells whether a text holds a Vault value, which decides who may read a file that is made of it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use super::matcher::Secrets;
use super::{Origin, SecretText};

/// Texts that were made from a Vault value. `--show-private` has no effect on them.
#[derive(Default)]
pub struct VaultTexts {
    /// Most tasks never search, so a text enters `matcher` only at the next search.
    waiting: RefCell<Vec<Arc<str>>>,
    matcher: RefCell<Secrets>,
}

impl VaultTexts {
    pub fn add(&self, secrets: &[SecretText]) {
        let from_vault = secrets
            .iter()
            .filter(|secret| secret.origin == Origin::Vault);
        self.waiting
            .borrow_mut()
            .extend(from_vault.map(|secret| secret.text.clone()));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty() && self.matcher.borrow().is_empty()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        let mut matcher = self.matcher.borrow_mut();
        for secret in self.waiting.take() {
            matcher.add(&secret, 1);
        }
        matches!(matcher.redact(text), Cow::Owned(_))
    }
}
