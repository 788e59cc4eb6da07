//! `cipassword` reads back as asterisks and is salted anew on every write, so it is compared with the hash that
//! the cloud-init dump shows.

use pvbook_converge::{Effect, Error, Guest, Pve, Result, Step, UNKNOWN};
use sha_crypt::{PasswordHashRef, PasswordHasher, PasswordVerifier, ShaCrypt};

use super::in_effect;
use super::windows::is_windows;
pub(crate) use crate::pve::guest::common::password_hash::is_hash;

pub(crate) const MASK: &str = "**********";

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

/// The forecast's key for a password that would have been written.
pub(super) fn fact(guest: &Guest) -> String {
    format!("cipassword of {}", guest.vmid)
}

/// Has a forecast show `after`, whose config comes from a snapshot or a backup, where the password is not masked.
pub(crate) fn predict(mut step: Step, mut after: Guest) -> Step {
    let key = fact(&after);
    if let Some(shown) = after.config.get_mut("cipassword") {
        let stored = std::mem::replace(shown, MASK.to_owned());
        step = step.predicts_fact(
            key,
            if stored == MASK {
                UNKNOWN.to_owned()
            } else {
                stored
            },
        );
    }
    step.effect(Effect::update_guest(after))
}

/// What PVE holds: a hash, or for Windows the password itself.
pub(crate) async fn stored(pve: &Pve<'_>, guest: &Guest) -> Result<Option<String>> {
    if guest.get("cipassword").is_none() {
        return Ok(None);
    }
    if let Some(foreseen) = pve.fact(&fact(guest)) {
        if foreseen == UNKNOWN {
            return Err(Error::undetermined(format!(
                "which `cipassword` {guest} would have is not known"
            )));
        }
        return Ok(foreseen.as_str().map(str::to_owned));
    }
    let Some(path) = guest.origin_path("/cloudinit/dump") else {
        return Ok(None);
    };
    let dump = pve.query(&path, &[("type", "user")]).await?;
    let stored = dump
        .as_str()
        .unwrap_or_default()
        .lines()
        .find_map(|line| line.strip_prefix("password: "));
    if stored == Some(MASK) {
        return Err(Error::setup(format!(
            "cannot compare `cipassword`: PVE hides {guest}'s from this login"
        ))
        .help(format!("grant VM.Config.Cloudinit on {}", guest.acl())));
    }
    Ok(stored.map(str::to_owned))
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
    if running && !is_windows(in_effect(guest, "ostype")) {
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
