//! The Proxmox VE releases that can be simulated.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;

/// A release, as it behaves with its last updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub(crate) u8, pub(crate) u8);

impl Version {
    /// Every release that can be simulated, oldest first.
    pub const ALL: [Self; 9] = [
        Self(7, 4),
        Self(8, 0),
        Self(8, 1),
        Self(8, 2),
        Self(8, 3),
        Self(8, 4),
        Self(9, 0),
        Self(9, 1),
        Self(9, 2),
    ];

    /// The version of `pve-manager`, such as `9.2.11`.
    pub(crate) fn full(self) -> String {
        match self {
            Self(7, _) => format!("{self}-19"),
            Self(8, 0) => format!("{self}.9"),
            _ => format!("{self}.11"),
        }
    }

    pub(crate) fn qemu(self) -> &'static str {
        match self {
            Self(7, _) => "7.2.10",
            Self(8, 0) => "8.0.2",
            Self(8, 1 | 2) => "8.1.5",
            Self(8, _) => "9.2.0",
            _ => "10.0.2",
        }
    }
}

impl Default for Version {
    fn default() -> Self {
        Self(9, 2)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = Error;

    /// Reads `8.4`, `8.4.1`, `7.4-19`, or `8` for the last release of that series.
    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text
            .trim()
            .split(['.', '-'])
            .map(|part| part.parse::<u8>().ok());
        let (major, minor) = (parts.next().flatten(), parts.next());
        let fits = |v: &Self| Some(v.0) == major && minor.is_none_or(|minor| minor == Some(v.1));
        Self::ALL.into_iter().rev().find(fits).ok_or_else(|| {
            let known = Self::ALL.map(|version| version.to_string()).join(", ");
            Error::Invalid(format!(
                "cannot simulate Proxmox VE '{text}'; choose one of {known}"
            ))
        })
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
