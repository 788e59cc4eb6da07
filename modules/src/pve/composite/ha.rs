//! The `ha` argument, which becomes the arguments of `ha_resource`.

use pvbook_converge::{Json, boolean};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::pve::cluster::ha::{Requested, Resource};
use crate::pve::guest::common::GuestSelector;

/// The map that `ha` takes. A word or a boolean stands for its `state`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ha {
    #[serde(default)]
    pub state: Requested,
    group: Option<String>,
    failback: Option<bool>,
    max_restart: Option<u32>,
    max_relocate: Option<u32>,
    comment: Option<String>,
}

impl Ha {
    /// For `#[serde(deserialize_with)]`.
    pub fn read<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        let given = Json::deserialize(from)?;
        let switch = given.as_bool().or(given.as_str().and_then(boolean));
        let map = match switch {
            Some(true) => json!({ "state": "present" }),
            Some(false) => json!({ "state": "absent" }),
            None if given.is_object() => given,
            None => json!({ "state": given }),
        };
        serde_json::from_value(map).map_err(serde::de::Error::custom)
    }

    /// For `#[schemars(schema_with)]`.
    pub fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let mut schema = Self::json_schema(generator);
        schema.insert("type".into(), json!(["string", "boolean", "object"]));
        schema
    }

    /// Whether the guest is to run, if the HA state says so.
    pub fn running(&self) -> Option<bool> {
        match self.state {
            Requested::Started => Some(true),
            Requested::Stopped | Requested::Disabled => Some(false),
            Requested::Present | Requested::Ignored | Requested::Absent => None,
        }
    }

    /// Whether HA is to start, stop and move the guest.
    pub fn manages(&self) -> bool {
        !matches!(self.state, Requested::Ignored | Requested::Absent)
    }

    /// The task for a guest that is already `running`, or stopped, so that HA has nothing to do.
    pub fn task(&self, guest: &GuestSelector, running: bool) -> Resource {
        let state = match self.state {
            Requested::Present if running => Requested::Started,
            Requested::Present => Requested::Stopped,
            state => state,
        };
        Resource {
            guest: guest.clone(),
            state,
            group: self.group.clone(),
            failback: self.failback,
            max_restart: self.max_restart,
            max_relocate: self.max_relocate,
            comment: self.comment.clone(),
            wait: Some(false),
            force: false,
        }
    }
}
