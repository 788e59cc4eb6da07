//! The limits and deadlines that host variables set.

use std::time::Duration;

use crate::{Error, Observer, Result};

pub(crate) struct Limits {
    pub per_node: usize,
    pub per_storage: usize,
    /// How long requests that get no answer are repeated.
    pub retry: Duration,
    /// How long a lock, or any other busy state, is waited out.
    pub lock: Duration,
    /// How long one PVE task may run.
    pub task: Duration,
}

impl Limits {
    pub const LOCK_SECONDS: u32 = 600;

    pub fn read(observer: &Observer) -> Result<Self> {
        let seconds = |name, default| {
            positive(observer, name, default)
                .map(|count| observer.run_state.scaled(Duration::from_secs(count.into())))
        };
        Ok(Self {
            per_node: positive(observer, "pve_node_limit", 4)? as usize,
            per_storage: positive(observer, "pve_storage_limit", 2)? as usize,
            retry: seconds("pve_retry_timeout", 90)?.max(Duration::from_secs(1)),
            lock: seconds("pve_lock_timeout", Self::LOCK_SECONDS)?.max(Duration::from_secs(1)),
            task: seconds("pve_task_timeout", 6 * 3600)?.max(Duration::from_secs(
                observer.least_task_seconds.get().max(1).into(),
            )),
        })
    }
}

fn positive(observer: &Observer, name: &str, default: u32) -> Result<u32> {
    let Some(value) = observer.var(name)? else {
        return Ok(default);
    };
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    text.trim()
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| {
            Error::invalid(format!(
                "`{name}` must be a whole number above 0, not {value}"
            ))
        })
}
