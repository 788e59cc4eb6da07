//! Telling a password's hash from a plain password, as PVE does.

/// PVE stores these as they are, and hashes anything else.
const KEPT: [&str; 5] = ["$1$", "$5$", "$6$", "$2a$", "$2y$"];

pub(crate) fn is_hash(text: &str) -> bool {
    KEPT.iter().any(|prefix| text.starts_with(prefix)) && text.matches('$').count() >= 3
}
