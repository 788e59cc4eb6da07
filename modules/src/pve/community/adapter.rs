//! One round of an adapter: asking our planners in turn, and wording the result as the collection does.

use pvbook_converge::{Json, Map, Observer, Plan, Pve, Result};

use super::Api;

/// The prefixes that the collection's modules have had.
pub(crate) const COLLECTIONS: &[&str] = &["community.proxmox", "community.general"];

const CHANGED: &str = "adapter changed";

pub(crate) struct Adapter<'a> {
    pub observer: &'a Observer,
    pub pve: Pve<'a>,
}

impl<'a> Adapter<'a> {
    pub fn open(api: &Api, observer: &'a Observer) -> Result<Self> {
        Ok(Self {
            pve: api.connect(observer)?,
            observer,
        })
    }

    /// For a module with a `timeout`, after which the collection would fail and leave PVE's task running.
    pub(super) fn with_timeout(
        api: &Api,
        observer: &'a Observer,
        timeout: Option<u32>,
    ) -> Result<Self> {
        observer.wait_for_tasks_at_least(timeout.max(api.api_timeout).unwrap_or_default());
        Self::open(api, observer)
    }

    /// What our module `name` would do next. `args` is an object, whose nulls count as not given.
    pub async fn plan_of(&self, name: &str, args: Json) -> Result<Plan> {
        crate::arguments::plan_of(self.observer, name, args).await
    }

    /// Sets `msg`, to `changed` if this plan or an earlier one of the task is a change.
    pub fn with_msg(
        &self,
        plan: Plan,
        changed: impl Into<String>,
        unchanged: impl Into<String>,
    ) -> Plan {
        let message = if self.changes(&plan) {
            changed.into()
        } else {
            unchanged.into()
        };
        plan.map_report(|report| report.with("msg", message))
    }

    /// Whether this plan, or an earlier one of the task that was passed here, is a change.
    pub fn changes(&self, plan: &Plan) -> bool {
        match plan {
            Plan::Change(_) => self.observer.pin(CHANGED, || Ok(true.into())).is_ok(),
            _ => self.observer.pinned(CHANGED).is_some(),
        }
    }
}

/// `settings`, with the entries of the object `more` on top.
pub(super) fn joined(mut settings: Map, more: Json) -> Map {
    settings.extend(if let Json::Object(more) = more {
        more
    } else {
        Map::new()
    });
    settings
}
