//! Failing early: a silent forecast of a play's PVE tasks, before its first write.
//!
//! It is the same observe and plan as a run, so a template or storage that an earlier task of the play makes is
//! not missed, and a privilege is asked for only if a write will need it.

use std::collections::HashSet;
use std::rc::Rc;

use futures_util::StreamExt;

use super::Executor;
use super::rounds::ModuleCall;
use crate::{Error, ErrorKind, Map, Mode, Observer, Spec, Task};

/// Hosts forecast at once. Requests are limited by the client; this bounds memory.
const AT_ONCE: usize = 64;

/// A PVE task that a play is going to run on one host.
pub struct Upcoming {
    pub spec: &'static Spec,
    pub args: Map,
    pub task: Task,
    /// Some earlier task may change the cluster in ways that cannot be forecast, so only what is wrong whatever
    /// the cluster holds is a problem.
    pub blind: bool,
}

impl Executor {
    /// Forecasts `upcoming`, which is in play order with each task's hosts together. Returns each problem with the
    /// index of the call that has it.
    pub async fn preflight(&self, upcoming: Vec<Upcoming>) -> Vec<(usize, Error)> {
        for cluster in self.run_state.clusters() {
            cluster.begin_preflight();
        }
        let mut problems = Vec::new();
        // After a call that cannot be foreseen, nothing is known of what its host does next.
        let (mut lost_hosts, mut all_lost) = (HashSet::new(), false);
        // The play will not run anyway, so whatever else is found for these is worth saying.
        let mut refused_hosts = HashSet::new();
        let mut calls = upcoming
            .into_iter()
            .enumerate()
            .filter(|(_, call)| !call.spec.read_only)
            .peekable();
        while let Some(id) = calls.peek().map(|(_, call)| call.task.id) {
            let hosts = std::iter::from_fn(|| calls.next_if(|(_, call)| call.task.id == id));
            let mut by_host: Vec<Vec<(usize, Upcoming)>> = Vec::new();
            for call in hosts {
                // The items of a loop run one after another.
                match by_host.last_mut() {
                    Some(items)
                        if items
                            .iter()
                            .any(|(_, item)| item.task.host == call.1.task.host) =>
                    {
                        items.push(call)
                    }
                    _ => by_host.push(vec![call]),
                }
            }
            let forecasts = by_host.into_iter().map(|items| async move {
                let mut found = Vec::new();
                for (index, call) in items {
                    found.push((
                        index,
                        call.task.host.clone(),
                        call.blind,
                        self.rehearse(call).await,
                    ));
                }
                found
            });
            let results = futures_util::stream::iter(forecasts)
                .buffered(AT_ONCE)
                .concat()
                .await;
            // A task that runs once may make what every host needs.
            let for_all = results
                .windows(2)
                .all(|pair| matches!(pair, [one, other] if one.1 == other.1));
            for (index, host, blind, errors) in results {
                let (sure, failed) = (
                    !blind && !all_lost && !lost_hosts.contains(&host),
                    !errors.is_empty(),
                );
                let known = problems.len();
                let stops = |error: &Error| {
                    error.kind() == ErrorKind::Invalid || (sure && error.kind() == ErrorKind::Setup)
                };
                problems.extend(errors.into_iter().filter(stops).map(|error| (index, error)));
                if problems.len() > known {
                    refused_hosts.insert(host);
                } else if failed && !refused_hosts.contains(&host) {
                    all_lost |= for_all;
                    lost_hosts.insert(host);
                }
            }
        }
        for cluster in self.run_state.clusters() {
            cluster.end_preflight();
        }
        self.run_state.foreseen_hosts.take();
        problems
    }

    async fn rehearse(&self, upcoming: Upcoming) -> Vec<Error> {
        let observer = Observer::new(
            Rc::clone(&self.run_state),
            Task {
                mode: Mode::Plan,
                ..upcoming.task
            },
            true,
        );
        let mut call = ModuleCall::new(&observer, upcoming.spec.name);
        let end = Box::pin(call.run(upcoming.spec, upcoming.args)).await;
        let end = call.doubted(end);
        let mut errors = std::mem::take(&mut call.missing_privileges);
        errors.extend(end.err().into_iter().flat_map(Error::split));
        errors
    }
}
