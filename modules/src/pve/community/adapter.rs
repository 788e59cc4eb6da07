//! One round of a front: asking our planners in turn, and wording the result as the collection does.

use pvbook_converge::{Json, Look, Map, Plan, Pve, Result};

use super::Api;

/// The prefixes that the collection's modules have had.
pub(crate) const COLLECTIONS: &[&str] = &["community.proxmox", "community.general"];

const CHANGED: &str = "front changed";

pub(crate) struct Front<'a> {
    pub look: &'a Look,
    pub pve: Pve<'a>,
}

impl<'a> Front<'a> {
    pub fn open(api: &Api, look: &'a Look) -> Result<Self> {
        Ok(Self { pve: api.connect(look)?, look })
    }

    /// For a module with a `timeout`, after which the collection would fail and leave PVE's task running.
    pub(super) fn patient(api: &Api, look: &'a Look, timeout: Option<u32>) -> Result<Self> {
        look.wait_for_tasks_at_least(timeout.max(api.api_timeout).unwrap_or_default());
        Self::open(api, look)
    }

    /// What our module `name` would do next. `args` is an object, whose nulls count as not given.
    pub async fn ask(&self, name: &str, args: Json) -> Result<Plan> {
        crate::arguments::plan_of(self.look, name, args).await
    }

    /// Sets `msg`, to `changed` if this plan or an earlier one of the task is a change.
    pub fn saying(&self, plan: Plan, changed: impl Into<String>, unchanged: impl Into<String>) -> Plan {
        let message = if self.changes(&plan) { changed.into() } else { unchanged.into() };
        plan.map_report(|report| report.with("msg", message))
    }

    /// Whether this plan, or an earlier one of the task that was passed here, is a change.
    pub fn changes(&self, plan: &Plan) -> bool {
        match plan {
            Plan::Change(_) => self.look.pin(CHANGED, || Ok(true.into())).is_ok(),
            _ => self.look.pinned(CHANGED).is_some(),
        }
    }
}

/// `settings`, with the entries of the object `more` on top.
pub(super) fn joined(mut settings: Map, more: Json) -> Map {
    settings.extend(if let Json::Object(more) = more { more } else { Map::new() });
    settings
}
