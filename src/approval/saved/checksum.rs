//! Checksums that tell whether a file has changed, and from which no secret in it can be guessed.
//!
//! The plain checksum leaves out the lines that may hold a secret. Those are covered by a *seal*, which is keyed with
//! the secret of the API token. That is a random UUID, so nobody without it can test a guess.

use std::io::Read;
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use pvbook_pve::Secret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{secrets, source};

/// A larger file is an image, and is not searched for secrets.
const LARGEST_TEXT: u64 = 16 << 20;

pub enum Contents {
    /// With `\n` line ends and no byte-order mark, so that it is the same in any checkout.
    Text(String),
    Binary {
        sha256: String,
    },
}

impl Contents {
    pub fn of_file(path: &Path) -> std::io::Result<Self> {
        let mut file = std::fs::File::open(path)?;
        let mut bytes = Vec::new();
        file.by_ref().take(LARGEST_TEXT).read_to_end(&mut bytes)?;
        if (bytes.len() as u64) < LARGEST_TEXT
            && let Ok(text) = source::decode(path, &bytes)
        {
            return Ok(Self::Text(text));
        }
        let mut hasher = Sha256::new();
        while !bytes.is_empty() {
            hasher.update(&bytes);
            bytes.clear();
            file.by_ref().take(LARGEST_TEXT).read_to_end(&mut bytes)?;
        }
        Ok(Self::Binary {
            sha256: hex::encode(hasher.finalize()),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checksum {
    sha256: String,
    /// The lines that `sha256` leaves out, from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    without_lines: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seal: Option<String>,
}

impl Checksum {
    pub fn new(contents: &Contents, token: Option<&Secret>) -> Self {
        match contents {
            Contents::Text(text) => Self::without(text, secrets::lines_with_secrets(text), token),
            Contents::Binary { sha256 } => Self {
                sha256: sha256.clone(),
                without_lines: Vec::new(),
                seal: None,
            },
        }
    }

    /// For a text that is secret as a whole.
    pub fn of_secret(text: &str, token: Option<&Secret>) -> Self {
        Self::without(text, (1..=text.split('\n').count()).collect(), token)
    }

    fn without(text: &str, lines: Vec<usize>, token: Option<&Secret>) -> Self {
        let token = token.filter(|_| !lines.is_empty());
        Self {
            sha256: sha256_without(text, &lines),
            seal: token.map(|token| seal(text, token)),
            without_lines: lines,
        }
    }

    pub fn has_secrets(&self) -> bool {
        !self.without_lines.is_empty()
    }

    /// Without the `token` that sealed it, a change in a line with a secret goes unnoticed.
    pub fn fits(&self, contents: &Contents, token: Option<&Secret>) -> bool {
        let text = match contents {
            Contents::Text(text) => text,
            Contents::Binary { sha256 } => return *sha256 == self.sha256,
        };
        let is_seal_whole = match (&self.seal, token) {
            (Some(saved), Some(token)) => *saved == seal(text, token),
            _ => true,
        };
        is_seal_whole && self.sha256 == sha256_without(text, &self.without_lines)
    }
}

fn sha256_without(text: &str, lines: &[usize]) -> String {
    let mut kept = String::new();
    for (index, line) in text.split('\n').enumerate() {
        if lines.binary_search(&(index + 1)).is_err() {
            kept += line;
        }
        kept.push('\n');
    }
    sha256(kept.as_bytes())
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn token_check(token: &Secret) -> String {
    seal("", token)
}

fn seal(text: &str, token: &Secret) -> String {
    // HMAC takes a key of any length.
    let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(token.expose().as_bytes()) else {
        return String::new();
    };
    mac.update(b"pvbook saved plan\n");
    mac.update(text.as_bytes());
    hex::encode(mac.finalize().into_bytes())
}
