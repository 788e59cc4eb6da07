//! The limits and deadlines that host variables set.

use std::time::Duration;

use crate::{Caller, Error, Result};

pub struct Limits {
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

    /// One PVE task gets `least_task_seconds` even if `pve_task_timeout` is less.
    pub fn read(caller: &dyn Caller, least_task_seconds: u32) -> Result<Self> {
        let seconds = |name, default| {
            positive(caller, name, default)
                .map(|count| caller.scaled(Duration::from_secs(count.into())))
        };
        Ok(Self {
            per_node: positive(caller, "pve_node_limit", 4)? as usize,
            per_storage: positive(caller, "pve_storage_limit", 2)? as usize,
            retry: seconds("pve_retry_timeout", 90)?.max(Duration::from_secs(1)),
            lock: seconds("pve_lock_timeout", Self::LOCK_SECONDS)?.max(Duration::from_secs(1)),
            task: seconds("pve_task_timeout", 6 * 3600)?
                .max(Duration::from_secs(least_task_seconds.max(1).into())),
        })
    }
}

fn positive(caller: &dyn Caller, name: &str, default: u32) -> Result<u32> {
    let Some(value) = caller.var(name)? else {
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
