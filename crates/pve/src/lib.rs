//! The Proxmox VE API client: logins, certificates, errors, tasks and property strings.
//!
//! It makes one attempt per call and says what kind of failure came back. Whether to try again is the
//! caller's decision, as only the caller knows whether a request is safe to repeat.

mod client;
mod connection;
mod error;
mod http;
mod login;
mod names;
pub mod props;
mod reply;
mod request;
mod secret;
mod size;
pub mod sshkeys;
pub mod tags;
mod tasks;
mod tls;
mod upload;
mod wire;

pub use client::Client;
pub use connection::{Connection, Credentials, Endpoint};
pub use error::{Class, Error, Invalid};
pub use http::{http_client, root_cause};
pub use names::{NodeName, Upid, Version, Vmid, VolumeId};
pub use reply::{boolean, decode, flag, number, text};
pub use request::{Method, Request, segment};
pub use secret::Secret;
pub use size::DiskSize;
pub use tasks::TaskEnd;
pub use tls::{Fingerprint, Trust};
pub use upload::Source;

/// Gives a `FromStr` type its serde reader and JSON schema. A number is read as its digits, because both
/// PVE and YAML hand over numbers and strings interchangeably.
macro_rules! read_from_text {
    ($name:ident, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let value = serde_json::Value::deserialize(from)?;
                $crate::reply::scalar(&value)
                    .and_then(|text| text.parse::<Self>())
                    .map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Serialises a type as its `Display` text.
macro_rules! write_as_text {
    ($($name:ident),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    )+};
}

pub(crate) use {read_from_text, write_as_text};
