//! The lagging statistics behind `/cluster/resources`.
//!
//! No timer runs. The runtime announces the current round before anything reads or changes the world,
//! so a round that has passed unnoticed still sees the world as it was then.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Guest, World};

/// Entries expire after five minutes.
const ROUNDS_KEPT: u64 = 30;

#[derive(Default)]
pub(crate) struct Stats {
    round: u64,
    changed: BTreeSet<u32>,
    reports: BTreeMap<u32, Report>,
}

struct Report {
    /// JSON members, rendered once: building them for each request is too slow for a large cluster.
    members: String,
    /// The round in which the guest was found gone.
    gone_since: Option<u64>,
}

impl Stats {
    pub fn touch(&mut self, vmid: u32) {
        self.changed.insert(vmid);
    }

    pub fn round(&self) -> u64 {
        self.round
    }
}

fn render(guest: &Guest) -> String {
    let memory = guest.memory_bytes();
    format!(
        r#""name":{},"status":"{}","template":{},"maxcpu":{},"cpu":0,"maxmem":{memory},"mem":{},"maxdisk":{},"disk":0,"netin":0,"netout":0,"diskread":0,"diskwrite":0"#,
        Value::from(guest.display_name()),
        guest.status(),
        u8::from(guest.is_template()),
        guest.cpus(),
        if guest.running { memory / 4 } else { 0 },
        guest.boot_disk_size(),
    )
}

impl World {
    /// Has every node that is up report its guests.
    pub fn report_stats(&mut self, round: u64) {
        self.stats.round = round;
        for node in self.nodes.values_mut() {
            node.spec.just_started = false;
        }
        for vmid in std::mem::take(&mut self.stats.changed) {
            match self.guests.get(&vmid) {
                Some(guest) if self.is_online(&guest.node) => {
                    self.stats.reports.insert(
                        vmid,
                        Report {
                            members: render(guest),
                            gone_since: None,
                        },
                    );
                }
                Some(_) => self.stats.touch(vmid),
                None => {
                    if let Some(report) = self.stats.reports.get_mut(&vmid) {
                        report.gone_since = Some(round);
                    }
                }
            }
        }
    }

    /// The first report, as of a cluster that has been running for a while.
    pub fn report_everything(&mut self) {
        let fresh: Vec<bool> = self
            .nodes
            .values()
            .map(|node| node.spec.just_started)
            .collect();
        self.stats.changed.extend(self.guests.keys());
        self.report_stats(0);
        for (node, fresh) in self.nodes.values_mut().zip(fresh) {
            node.spec.just_started = fresh;
        }
    }

    /// The JSON members last reported for this VMID, which may be those of an earlier guest.
    pub fn reported(&self, guest: &Guest) -> Option<&str> {
        let recent = |since: u64| self.stats.round.saturating_sub(since) < ROUNDS_KEPT;
        let node = self.nodes.get(&guest.node)?;
        let report = self.stats.reports.get(&guest.vmid)?;
        let heard = node.spec.online || node.down_since.is_some_and(recent);
        (heard && report.gone_since.is_none_or(recent)).then_some(&report.members)
    }
}
