//! `cipassword` reads back as asterisks and is salted anew on every write, so it is compared with the hash that
//! the cloud-init dump shows.

pub(crate) use pvbook_cluster::guest::password::MASK;
use pvbook_cluster::guest::password::StoredPassword;
use pvbook_converge::{Error, Guest, Pve, Result};
use sha_crypt::{PasswordHashRef, PasswordHasher, PasswordVerifier, ShaCrypt};

use super::windows::is_windows;
pub(crate) use crate::pve::guest::common::password_hash::is_hash;

pub(super) fn check(given: &str) -> Result<()> {
    if given.is_empty() || given.contains(char::is_control) {
        return Err(Error::invalid("`cipassword` is empty or holds a line end")
            .help("use `| trim` on one read from a file, and `delete: cipassword` to have none"));
    }
    if ["$y$", "$2b$", "$7$", "$gy$"]
        .iter()
        .any(|prefix| given.starts_with(prefix))
        && given.matches('$').count() >= 3
    {
        return Err(Error::invalid(
            "`cipassword` is a kind of hash that PVE would hash again, so no login would work",
        )
        .help("give the plain password, or a SHA-512 hash: `password_hash('sha512', SALT)`"));
    }
    Ok(())
}

pub(crate) async fn stored(pve: &Pve<'_>, guest: &Guest) -> Result<Option<String>> {
    pve.read(StoredPassword(guest)).await
}

pub(crate) fn matches(given: &str, stored: &str) -> bool {
    let verified = |hash| {
        ShaCrypt::SHA256
            .verify_password(given.as_bytes(), hash)
            .is_ok()
    };
    given == stored || (!is_hash(given) && PasswordHashRef::new(stored).is_ok_and(verified))
}

/// The password as a salted hash, for the writes in which PVE would store it plain although the VM is no Windows one.
pub(super) fn hashed(given: &str) -> Result<String> {
    if is_hash(given) {
        return Ok(given.to_owned());
    }
    let mut salt = [0; 12];
    fastrand::fill(&mut salt);
    let hash = ShaCrypt::SHA256.hash_password_with_salt(given.as_bytes(), &salt);
    hash.map(|hash| hash.to_string())
        .map_err(|error| Error::failed(format!("cannot hash `cipassword`: {error}")))
}

/// Checks that a Windows VM can get the password. Cloudbase-init takes whatever it is given for the password itself,
/// and PVE leaves it plain only if the `ostype` in effect is a Windows one (qemu-server, `update_vm_api`).
pub(super) fn check_for_windows(guest: &Guest, running: bool, given: &str) -> Result<()> {
    if is_hash(given) {
        return Err(Error::failed(format!(
            "{guest} runs Windows, which would take the hash in `cipassword` for the password itself"
        ))
        .help("give the plain password"));
    }
    if given != given.trim() || (given.len() > 1 && given.starts_with('"') && given.ends_with('"'))
    {
        return Err(Error::failed(format!(
            "{guest} runs Windows, for which PVE would strip the spaces or double quotes around `cipassword`"
        )));
    }
    if running && !is_windows(guest.in_effect("ostype")) {
        return Err(Error::failed(format!(
            "PVE would hash `cipassword`, as {guest} is no Windows VM until its next start"
        ))
        .help("stop it first, or set `ostype` and reboot it in earlier tasks"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `openssl passwd -5 -salt Zx8/q1Xa`.
    const STORED: &str = "$5$Zx8/q1Xa$uyzn.nPlFtSLjIDUz4mJ/n/zCu1GJUe/EgclomyzAy.";

    #[test]
    fn a_password_matches_its_own_salted_hash_only() {
        assert!(matches("correct horse", STORED));
        assert!(matches(STORED, STORED));
        assert!(!matches("correct horse ", STORED));
    }
}
