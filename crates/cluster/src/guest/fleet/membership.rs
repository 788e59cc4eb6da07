//! What a guest's marker says of its fleet.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use crate::guest::marker::{Description, Marker};
use crate::{Error, Guest, Json, Result, sha256};

const FLEET: &str = "fleet";
const HOST: &str = "fleet.host";
const IDENTITY: &str = "identity";
const LONGEST_NAME: usize = 63;
/// A marker's values hold no space or parenthesis, and a host's name may.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct FleetName(String);

impl FleetName {
    /// The host variable that names a host's fleet.
    pub const VARIABLE: &str = "pve_fleet";

    /// Reads the value of the host variable `variable`. Null means no fleet.
    pub fn from_variable(variable: &str, value: &Json) -> Result<Option<Self>> {
        let name = match value {
            Json::Null => return Ok(None),
            Json::String(name) => name.clone(),
            Json::Number(number) => number.to_string(),
            _ => String::new(),
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_allowed) {
            return Ok(Some(Self(name)));
        }
        let problem = format!(
            "`{variable}` takes a name of up to {LONGEST_NAME} letters, digits, hyphens, underscores and dots, \
             not {value}"
        );
        Err(Error::invalid(problem).help("for a host in no fleet, leave it out or set it to null"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FleetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    pub fleet: FleetName,
    /// The inventory host that the guest stands for, whose removal makes it an orphan. A guest that stands for no host,
    /// such as one of several that a loop makes, is never an orphan.
    pub host: Option<String>,
}

fn identity_of(guest: &Guest) -> Option<String> {
    let identity = guest.identity()?.to_lowercase();
    Some(format!("{:.12}", sha256(identity.as_bytes())))
}

impl Membership {
    /// It needs the guest's whole config. A template is in no fleet, as any fleet may be cloned from it.
    pub fn of(guest: &Guest) -> Result<Option<Self>> {
        let description = Description::of(guest)?;
        let Some(fleet) = description.field(FLEET) else {
            return Ok(None);
        };
        if guest.is_template() || description.field(Marker::IMAGE).is_some() {
            return Ok(None);
        }
        let decoded = |host| percent_decode_str(host).decode_utf8_lossy().into_owned();
        let host = description.field(HOST).map(decoded);
        // A clone copies the description, so the clone of a clone may get the first guest's marker along with its id.
        let is_copy = host.as_deref() != Some(guest.name())
            && description
                .field(IDENTITY)
                .is_some_and(|recorded| Some(recorded) != identity_of(guest).as_deref());
        if is_copy {
            return Ok(None);
        }
        Ok(Some(Self {
            fleet: FleetName(fleet.to_owned()),
            host,
        }))
    }

    /// Ties the marker's membership to this very guest. That is possible only once PVE has made the guest.
    pub fn tie_to(guest: &Guest, marker: &mut Marker) {
        if marker.get(FLEET).is_some() && marker.get(IDENTITY).is_none() {
            marker.set(IDENTITY, identity_of(guest));
        }
    }

    /// Puts a membership in a marker, in place of any that it has. `None` leaves it with none.
    pub fn record(membership: Option<&Self>, marker: &mut Marker) {
        let host = membership.and_then(|membership| membership.host.as_deref());
        let encoded = |host| utf8_percent_encode(host, ESCAPED).to_string();
        marker.set(
            FLEET,
            membership.map(|membership| membership.fleet.to_string()),
        );
        marker.set(HOST, host.map(encoded));
        marker.set(IDENTITY, None);
    }
}

#[cfg(test)]
mod tests {
    use pvbook_pve::Vmid;
    use serde_json::json;

    use super::*;
    use crate::GuestKind;

    #[test]
    fn a_hosts_name_stays_text_in_the_marker() {
        let vmid = Vmid::new(101).unwrap();
        let membership = Membership {
            fleet: FleetName("prod".into()),
            host: Some("web 1) fleet=other %41\né".into()),
        };
        let mut marker = Marker::made(vmid);
        Membership::record(Some(&membership), &mut marker);
        let mut guest = Guest::new(GuestKind::Vm, vmid, "pve1".parse().unwrap());
        guest.set("description", Some(marker.to_string()));
        assert_eq!(Membership::of(&guest).unwrap(), Some(membership));
    }

    #[test]
    fn only_a_plain_word_names_a_fleet() {
        let read = |value| FleetName::from_variable("pve_fleet", &value);
        assert_eq!(read(json!(2024)).unwrap().unwrap().as_str(), "2024");
        assert_eq!(read(json!(null)).unwrap(), None);
        let long = "a".repeat(LONGEST_NAME + 1);
        for bad in [
            json!(""),
            json!("a b"),
            json!("a)"),
            json!(true),
            json!(["a"]),
            json!(long),
        ] {
            assert!(read(bad).is_err());
        }
    }
}
