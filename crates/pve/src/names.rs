//! PVE's identifiers, each checked once on the way in.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::{Invalid, read_from_text, write_as_text};

/// The number of a VM or container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Vmid(u32);

impl Vmid {
    pub fn new(id: u32) -> Result<Self, Invalid> {
        if (100..=999_999_999).contains(&id) {
            Ok(Self(id))
        } else {
            Err(Self::invalid(&id.to_string()))
        }
    }

    pub fn get(self) -> u32 {
        self.0
    }

    fn invalid(text: &str) -> Invalid {
        Invalid(format!(
            "{text:?} is not a VMID: use a whole number from 100 to 999999999"
        ))
    }
}

impl FromStr for Vmid {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.trim();
        let id = digits.parse().ok().filter(|_| !digits.starts_with('+'));
        Self::new(id.ok_or_else(|| Self::invalid(text))?)
    }
}

impl fmt::Display for Vmid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a cluster node. It is safe in a URL path as it stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim();
        let well_formed = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !(name.is_empty() || name.starts_with('-') || name.ends_with('-'));
        if well_formed {
            return Ok(Self(name.to_owned()));
        }
        Err(Invalid(
            if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
                format!(
                    "{name:?} is an IP address, not a node name: use the name that PVE shows for the node"
                )
            } else if let Some((short, _)) = name.split_once('.') {
                format!(
                    "{name:?} is not a node name: PVE knows a node without its domain, as in {short:?}"
                )
            } else {
                format!("{name:?} is not a node name: use letters, digits and inner hyphens")
            },
        ))
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The identity of a PVE task: `UPID:NODE:PID:PSTART:STARTTIME:TYPE:ID:USER:`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upid {
    text: String,
    node: NodeName,
    started: u64,
    kind: String,
    id: String,
}

impl Upid {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The only node that knows this task.
    pub fn node(&self) -> &NodeName {
        &self.node
    }

    /// The task type, such as `qmclone`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// What the task works on. For a clone it is the source's VMID; it may be empty.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Seconds since the epoch, by the node's clock.
    pub fn started(&self) -> u64 {
        self.started
    }
}

impl FromStr for Upid {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid(format!("{text:?} is not a task id (UPID)"));
        let fields: Vec<&str> = text.split(':').collect();
        let ["UPID", node, _, _, started, kind, id, _, ""] = fields[..] else {
            return Err(invalid());
        };
        if text.contains(char::is_control) {
            return Err(invalid());
        }
        Ok(Self {
            text: text.to_owned(),
            node: node.parse().map_err(|_| invalid())?,
            started: u64::from_str_radix(started, 16).map_err(|_| invalid())?,
            kind: kind.to_owned(),
            id: id.to_owned(),
        })
    }
}

impl fmt::Display for Upid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// A volume on a storage: `STORAGE:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeId {
    storage: String,
    name: String,
}

impl VolumeId {
    pub fn storage(&self) -> &str {
        &self.storage
    }

    /// Everything after the colon, such as `snippets/vendor.yml`.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for VolumeId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (storage, name) = text.trim().split_once(':').unwrap_or_default();
        let storage_ok = storage.starts_with(|c: char| c.is_ascii_alphabetic())
            && storage
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let name_ok = !(name.is_empty()
            || name.contains(char::is_control)
            || name.split('/').any(|part| part == ".."));
        if storage_ok && name_ok {
            Ok(Self {
                storage: storage.to_owned(),
                name: name.to_owned(),
            })
        } else {
            Err(Invalid(format!(
                "{text:?} is not a volume: write STORAGE:NAME, as in local:snippets/vendor.yml"
            )))
        }
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.storage, self.name)
    }
}

/// A PVE release. The patch level is dropped, as the API changes by release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl FromStr for Version {
    type Err = Invalid;

    /// Reads `8.4`, `9.2.11` and PVE 7's `7.4-17`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.trim().split(['.', '-', '~']).map(str::parse);
        match (parts.next(), parts.next().unwrap_or(Ok(0))) {
            (Some(Ok(major)), Ok(minor)) => Ok(Self { major, minor }),
            _ => Err(Invalid(format!(
                "{text:?} is not a PVE version such as 8.4"
            ))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

read_from_text!(Vmid, { "type": ["integer", "string"], "minimum": 100, "maximum": 999_999_999 });
read_from_text!(NodeName, { "type": "string" });
read_from_text!(Upid, { "type": "string" });
read_from_text!(VolumeId, { "type": "string" });
read_from_text!(Version, { "type": "string" });
write_as_text!(NodeName, Upid, VolumeId, Version);

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn a_vmid_is_a_number_or_its_digits() {
        assert_eq!(
            from_value::<Vmid>(json!(101)).unwrap(),
            from_value(json!(" 101")).unwrap()
        );
        for bad in [
            json!(99),
            json!(-101),
            json!("+101"),
            json!(101.5),
            json!(1_000_000_000),
            json!([101]),
        ] {
            assert!(from_value::<Vmid>(bad.clone()).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_node_name_is_refused_with_the_reason() {
        let reason = |text: &str| text.parse::<NodeName>().unwrap_err().to_string();
        assert!(reason("192.0.2.1").contains("IP address"));
        assert!(reason("2001:db8::1").contains("IP address"));
        assert!(reason("pve1.example.com").contains("as in \"pve1\""));
        assert!(reason("a/b").contains("letters, digits"));
    }

    #[test]
    fn a_upid_names_its_node_and_subject() {
        let upid: Upid = "UPID:pve2:000A1B2C:10000FFFF:65000000:qmclone:9000:me@pve!ci:"
            .parse()
            .unwrap();
        assert_eq!(
            (upid.node().as_str(), upid.kind(), upid.id()),
            ("pve2", "qmclone", "9000")
        );
        assert_eq!(upid.started(), 0x6500_0000);
        assert!(
            "UPID:../x:1:1:1:qmclone:9000:me@pve:"
                .parse::<Upid>()
                .is_err()
        );
    }

    #[test]
    fn versions_order_by_release() {
        assert_eq!("7.4-17".parse(), Ok(Version::new(7, 4)));
        assert!("8.10.1".parse::<Version>().unwrap() > Version::new(8, 4));
    }

    #[test]
    fn a_volume_cannot_leave_its_storage() {
        assert_eq!(
            "local:snippets/a.yml".parse::<VolumeId>().unwrap().name(),
            "snippets/a.yml"
        );
        for bad in ["local", "local:", "/dev/sda", "local:snippets/../../x"] {
            assert!(bad.parse::<VolumeId>().is_err(), "{bad}");
        }
    }
}
