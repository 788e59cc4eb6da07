//! A VM's `cipassword`. PVE shows it in the config as asterisks, and only the cloud-init dump has what is stored.

use std::fmt;

use pvbook_pve::Secret;

use crate::{Error, Guest, Pve, Resource, Result, Scope};

/// What the config shows in the place of a password.
pub const MASK: &str = "**********";
const KEY: &str = "cipassword";

/// Where the password of a guest with [`MASK`] in its config is to be found.
#[derive(Debug, Clone, Default)]
pub(crate) enum Password {
    /// PVE has it, at the guest's origin.
    #[default]
    AtOrigin,
    /// An earlier step would write this one.
    Foreseen(Secret),
    /// An earlier step would bring one back that was masked when it was read.
    Unknown,
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Foreseen(one), Self::Foreseen(other)) => one.expose() == other.expose(),
            (Self::AtOrigin, Self::AtOrigin) | (Self::Unknown, Self::Unknown) => true,
            _ => false,
        }
    }
}

impl Guest {
    /// Masks a `cipassword` that has been put into the config of a foreseen guest, and keeps it for
    /// [`StoredPassword`]. One that is masked already is unknown from then on.
    pub fn mask_password(&mut self) {
        let Some(shown) = self.config.get_mut(KEY) else {
            return;
        };
        let stored = std::mem::replace(shown, MASK.to_owned());
        self.password = if stored == MASK {
            Password::Unknown
        } else {
            Password::Foreseen(Secret::new(&stored))
        };
    }

    /// Whether its `cipassword` is one that an earlier step of a plan would write.
    pub fn has_foreseen_password(&self) -> bool {
        matches!(self.password, Password::Foreseen(_))
    }

    /// Makes this foreseen guest a copy of `source`, where what its config does not show can be read.
    pub fn take_origin_of(&mut self, source: &Guest) {
        self.origin.clone_from(&source.origin);
        self.password = source.password.clone();
    }
}

/// What PVE holds for `cipassword`: a hash, or for Windows the password itself.
pub struct StoredPassword<'a>(pub &'a Guest);

impl fmt::Display for StoredPassword<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the `cipassword` of {}", self.0)
    }
}

impl Resource for StoredPassword<'_> {
    type Value = Option<String>;

    /// The guest that is the key has the effects applied already.
    fn scopes(&self) -> Vec<Scope> {
        Vec::new()
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<String>> {
        let guest = self.0;
        if guest.get(KEY).is_none() {
            return Ok(None);
        }
        match &guest.password {
            Password::AtOrigin => {}
            Password::Foreseen(password) => return Ok(Some(password.expose().to_owned())),
            Password::Unknown => return Err(pve.not_modelled(self)),
        }
        let Some(path) = guest.origin_path("/cloudinit/dump") else {
            return Ok(None);
        };
        let dump = pve.query(&path, &[("type", "user")]).await?;
        let mut lines = dump.as_str().unwrap_or_default().lines();
        let stored = lines.find_map(|line| line.strip_prefix("password: "));
        if stored == Some(MASK) {
            return Err(Error::setup(format!(
                "cannot compare `cipassword`: PVE hides {guest}'s from this login"
            ))
            .help(format!("grant VM.Config.Cloudinit on {}", guest.acl())));
        }
        Ok(stored.map(str::to_owned))
    }
}
