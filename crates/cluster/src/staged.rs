//! Changes that PVE only stages until someone applies them all: those to SDN, and to a node's network.
//!
//! PVE does not record who staged a change. So the run notes what its own tasks ask for, also where they find it
//! staged already, as after a killed run. Whatever else is staged is somebody else's.

use std::collections::HashMap;
use std::fmt;

use pvbook_pve::{NodeName, Request};

use crate::bridges::network_path;
use crate::objects::field;
use crate::{Effect, Pve, Resource, Result, Scope, sdn};

/// What a task asks of one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Intent {
    /// It is to exist, and the task gives these fields.
    Present(Vec<String>),
    Absent,
}

/// By the object's API path. A forecast keeps its own, as the run may skip a task that was forecast.
#[derive(Default)]
pub(crate) struct Requested {
    in_run: HashMap<String, Vec<Intent>>,
    in_forecast: HashMap<String, Vec<Intent>>,
}

impl Pve<'_> {
    /// Notes what this task asks of the object at `path`.
    pub fn note_intent(&self, path: &str, intent: Intent) {
        let mut requested = self.cluster().requested.borrow_mut();
        let by_path = if self.task.is_forecast {
            &mut requested.in_forecast
        } else {
            &mut requested.in_run
        };
        let known = by_path.entry(path.to_owned()).or_default();
        if !known.contains(&intent) {
            known.push(intent);
        }
    }

    /// All that the run's tasks have so far asked of the object at `path`.
    pub fn intents(&self, path: &str) -> Vec<Intent> {
        let requested = self.cluster().requested.borrow();
        let mut intents = requested.in_run.get(path).cloned().unwrap_or_default();
        if self.task.is_forecast {
            intents.extend(requested.in_forecast.get(path).cloned().unwrap_or_default());
        }
        intents
    }

    /// Whether the node has an `/etc/network/interfaces.new` that differs from its network's configuration.
    pub async fn has_staged_network(&self, node: &NodeName) -> Result<bool> {
        self.read(HasStagedNetwork(node)).await
    }
}

struct HasStagedNetwork<'a>(pub &'a NodeName);

impl fmt::Display for HasStagedNetwork<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "what is staged in the network of node {}", self.0)
    }
}

impl Resource for HasStagedNetwork<'_> {
    type Value = bool;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::objects(&network_path(self.0)), sdn::applied_scope()]
    }

    /// PVE gives the difference as `changes`, beside the reply's `data` (pve-manager, `API2/Network.pm`).
    async fn fetch(&self, pve: &Pve<'_>) -> Result<bool> {
        let request = Request::get(network_path(self.0)).whole_reply();
        let reply = pve.send_read(&request).await?;
        Ok(!field(&reply, "changes").is_empty())
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<bool>> {
        Ok(match effect {
            Effect::ApplySdn => Some(false),
            _ => None,
        })
    }
}
