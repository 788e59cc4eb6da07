//! Telling whether a duplicate guest is still exactly as it was made, so that destroying it loses nothing.
//!
//! An unconfirmed claim proves nothing by itself. It stays in the marker if its run is killed, whatever is then done
//! with the guest, and a rollback or a restore can bring it back. So whatever cannot be ruled out counts as use.

use std::time::{SystemTime, UNIX_EPOCH};

use pvbook_cluster::guest::PveTask;
use pvbook_converge::{Guest, Observer, Pve, Result};

use super::volumes::own_disks;
use super::{Description, Marker, Search, check_no_other_user};

/// How long after its making a guest that another run left can be judged. Some uses, such as `pct mount` or writing
/// to a disk on its node, leave no trace in the API.
const JUDGED_FOR_SECONDS: u64 = 3600;
/// A node keeps two files of finished tasks, and rotates them at 50 kB (pve-common, `active_workers`). That is always
/// more than this many.
const TASKS_KEPT: usize = 200;

/// What a new guest's marker records of it until its claim is confirmed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Birth {
    /// When its task set out to make it, in Unix seconds.
    time: u64,
    disks: usize,
    pub protected: bool,
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

fn time_key(guest: &Guest) -> String {
    format!("birth of {}", guest.vmid)
}

pub(super) fn is_protected(guest: &Guest) -> bool {
    guest.get("protection") == Some("1")
}

impl std::fmt::Display for Birth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}:{}:{}",
            self.time,
            self.disks,
            u8::from(self.protected)
        )
    }
}

impl Birth {
    /// The birth of `new`, a guest as it is predicted.
    pub fn of(observer: &Observer, new: &Guest) -> Result<Self> {
        let time = observer
            .pin(&time_key(new), || Ok(now().into()))?
            .as_u64()
            .unwrap_or_default();
        Ok(Self {
            time,
            disks: own_disks(new)?.len(),
            protected: is_protected(new),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [time, disks, protected] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            time: time.parse().ok()?,
            disks: disks.parse().ok()?,
            protected: protected == "1",
        })
    }

    /// Why `guest`, which was born so, may hold something that its making did not put there.
    pub async fn sign_of_use(self, search: &Search<'_>, guest: &Guest) -> Result<Option<String>> {
        let Search { observer, pve, .. } = search;
        let made_by_this_task = observer.pinned(&time_key(guest)) == Some(self.time.into());
        if let Some(change) = self.change_in(pve, guest).await? {
            return Ok(Some(change.to_owned()));
        }
        if let Some(task) = self.use_in_history(pve, guest, made_by_this_task).await? {
            return Ok(Some(match task.as_str() {
                "qmstart" | "qmstop" | "qmshutdown" | "vzstart" | "vzstop" | "vzshutdown" => {
                    "it has been started".to_owned()
                }
                _ => format!("a {task} task has run on it"),
            }));
        }
        if made_by_this_task {
            return Ok(None);
        }
        check_no_other_user(pve, guest, &own_disks(guest)?).await?;
        self.doubt(pve, guest).await
    }

    async fn change_in(self, pve: &Pve<'_>, guest: &Guest) -> Result<Option<&'static str>> {
        let power = pve.power(guest).await?;
        // After a restore, PVE lists every older volume that bears the id as unused, and a destroy frees those too.
        let has_detached_disk = guest.config.keys().any(|key| key.starts_with("unused"));
        let signs = [
            (power.running, "it is running"),
            (power.ha_managed, "HA manages it"),
            (has_detached_disk, "it has a detached disk"),
            (
                own_disks(guest)?.len() > self.disks,
                "it has been given a disk",
            ),
            (
                is_protected(guest) && !self.protected,
                "it has been protected",
            ),
            (
                !pve.snapshot_names(guest).await?.is_empty(),
                "it has a snapshot",
            ),
        ];
        Ok(signs
            .into_iter()
            .find(|(shows, _)| *shows)
            .map(|(_, sign)| sign))
    }

    /// The type of a task on `guest` that was no part of making it. A task stays in the history of the node that ran
    /// it, and the guest may have moved since, so every node is asked.
    async fn use_in_history(
        self,
        pve: &Pve<'_>,
        guest: &Guest,
        made_by_this_task: bool,
    ) -> Result<Option<String>> {
        let mut histories = Vec::new();
        for node in pve.nodes().await?.iter().filter(|node| node.online) {
            histories.push(pve.tasks_on_guest(&node.name, guest.vmid).await?);
        }
        // A destroy before its birth ended an earlier guest of this id. After a later one, it has been brought back.
        let ends_earlier_guest = |task: &PveTask| {
            is_destroy(task)
                && ended_ok(task)
                && (made_by_this_task || task.upid.started() <= self.time)
        };
        let all_tasks = histories.iter().flatten();
        let destroys = all_tasks.filter(|task| ends_earlier_guest(task));
        let earlier_end = destroys.map(|task| task.upid.started()).max();
        for history in &histories {
            for task in history.iter().take_while(|task| !ends_earlier_guest(task)) {
                let is_harmless = match task.upid.kind() {
                    "qmcreate" | "vzcreate" | "qmigrate" | "vzmigrate" => true,
                    "qmrestore" | "vzrestore" => made_by_this_task,
                    _ => is_destroy(task) && !ended_ok(task),
                };
                if !is_harmless && earlier_end.is_none_or(|end| task.upid.started() >= end) {
                    return Ok(Some(task.upid.kind().to_owned()));
                }
            }
        }
        Ok(None)
    }

    /// For a guest that another run has left, why use that has left no sign cannot be ruled out.
    async fn doubt(self, pve: &Pve<'_>, guest: &Guest) -> Result<Option<String>> {
        if Description::of(guest)?.field(Marker::RESTORED).is_some() {
            return Ok(Some(
                "it holds the data of a backup, which may be gone".to_owned(),
            ));
        }
        if now().abs_diff(self.time) > JUDGED_FOR_SECONDS {
            return Ok(Some(
                "it was made over an hour ago and may have been used".to_owned(),
            ));
        }
        for node in pve.nodes().await? {
            let name = &node.name;
            let obstacle = if !node.online {
                format!("node {name} is offline")
            } else if !pve.sees_all_tasks(name).await? {
                format!("the login lacks Sys.Audit on /nodes/{name}")
            } else if pve.tasks_since(name, self.time).await?.len() >= TASKS_KEPT {
                format!("node {name} may have dropped tasks from its history")
            } else {
                continue;
            };
            return Ok(Some(format!(
                "pvbook cannot tell whether it has been used, as {obstacle}"
            )));
        }
        Ok(None)
    }
}

fn is_destroy(task: &PveTask) -> bool {
    matches!(task.upid.kind(), "qmdestroy" | "vzdestroy")
}

fn ended_ok(task: &PveTask) -> bool {
    task.end.as_deref() == Some("OK")
}
