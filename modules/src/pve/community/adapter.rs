//! What every adapter has: its connection to the cluster, and the collection's way of wording a result.

use pvbook_converge::{Observer, Plan, Pve, Result};

use super::Api;

/// The prefixes that the collection's modules have had.
pub(crate) const COLLECTIONS: &[&str] = &["community.proxmox", "community.general"];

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

    /// Sets `msg`, to `changed` if this plan is a change or the task has made one.
    pub fn with_msg(
        &self,
        plan: Plan,
        changed: impl Into<String>,
        unchanged: impl Into<String>,
    ) -> Plan {
        let message = if matches!(plan, Plan::Change(_)) || self.observer.has_changed() {
            changed.into()
        } else {
            unchanged.into()
        };
        plan.map_report(|report| report.with("msg", message))
    }

    /// Remembers, for the later rounds of this task, that it has come to the point that `key` names.
    pub(super) fn note(&self, key: &str) {
        // A pin fails only if working out its value does.
        let _ = self.observer.pin(key, || Ok(true.into()));
    }

    pub(super) fn has_noted(&self, key: &str) -> bool {
        self.observer.pinned(key).is_some()
    }

    /// What `value` was in the first round of this task that asked about `key`.
    pub(super) fn first_value<T>(&self, key: &str, value: T) -> Result<T>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        let pinned = self.observer.pin(key, || Ok(serde_json::json!(value)))?;
        Ok(serde_json::from_value(pinned).unwrap_or(value))
    }
}
