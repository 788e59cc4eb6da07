//! Making sense of how a migration task ended.

use pvbook_converge::{Error, Guest, GuestKind, Observer, Pve, Result, Step, Storage, Wait};
use pvbook_pve::NodeName;

use crate::pve::guest::attempts::PveTasks;
use crate::pve::guest::cloud_init::stale_volume::explain_arrival;
use crate::pve::guest::drive::left_behind;

pub(super) fn task_type(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Vm => "qmigrate",
        GuestKind::Container => "vzmigrate",
    }
}

/// Completes the step that migrates `guest`. `receivers` are the storages that get each of its slots.
pub(crate) fn interpret(step: Step, guest: &Guest, receivers: &[(String, Storage)]) -> Step {
    let source = guest.node.clone();
    // A second migration of a guest waits for the first, and then finds the guest gone.
    let step = step
        .raced_if(format!("/{}.conf' does not exist", guest.vmid))
        .excuse(move |log| {
            let volumes = unfreed(log)?.into_iter();
            Some(volumes.map(|volume| left_behind(&source, volume)).collect())
        });
    match guest.kind {
        GuestKind::Vm => explain_arrival(step, guest, receivers),
        GuestKind::Container => step.explain(explain_slow_container),
    }
}

fn explain_slow_container(text: &str) -> Option<String> {
    let help = "PVE does not kill it for a migration, and it may yet go down by itself: raise `timeout` \
                of `ct_migrate`, or stop it first";
    text.contains("container did not stop")
        .then(|| help.to_owned())
}

/// A migration that has brought a guest to its node.
#[derive(Default)]
pub(crate) struct Arrival {
    /// It was under way during this task, whoever began it.
    pub moved: bool,
    pub warnings: Vec<String>,
}

fn source_key(guest: &Guest) -> String {
    format!("the node that {} leaves", guest.vmid)
}

/// The migrations of a guest that is still on the node which it is to leave. [`arrived`] reads their result.
pub(crate) async fn departures(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<PveTasks> {
    observer.pin(&source_key(guest), || Ok(guest.node.as_str().into()))?;
    PveTasks::observe(observer, pve, guest, task_type(guest.kind)).await
}

/// The node that `guest` has come from during this task.
async fn source(observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<Option<NodeName>> {
    let key = source_key(guest);
    // The config moves before the task ends, so a rerun may first see the guest on its new node.
    if observer.pinned(&key).is_none() && guest.lock() == Some("migrate") {
        for node in pve
            .nodes()
            .await?
            .iter()
            .filter(|node| node.online && node.name != guest.node)
        {
            let running = pve.running_tasks(&node.name, Some(guest.vmid)).await?;
            if running.iter().any(|kind| kind == task_type(guest.kind)) {
                observer.pin(&key, || Ok(node.name.as_str().into()))?;
            }
        }
    }
    let source = observer
        .pinned(&key)
        .and_then(|node| node.as_str()?.parse().ok());
    Ok(source.filter(|source| *source != guest.node))
}

/// Takes the result of a migration whose end the step `label` did not see: one that a killed run or HA began, or
/// whose reply was lost.
pub(crate) async fn arrived(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
    label: &str,
) -> Result<Arrival> {
    let kind = task_type(guest.kind);
    let reply = observer
        .done(label)
        .map(|done| done.reply)
        .unwrap_or_default();
    let followed = reply
        .as_str()
        .is_some_and(|upid| upid.contains(&format!(":{kind}:")));
    let Some(source) = source(observer, pve, guest).await?.filter(|_| !followed) else {
        return Ok(Arrival::default());
    };
    if !pve
        .nodes()
        .await?
        .iter()
        .any(|node| node.name == source && node.online)
    {
        return Ok(Arrival::default());
    }
    let attempts = PveTasks::on_node(observer, pve, &source, guest.vmid, kind).await?;
    if attempts.running() {
        return Err(Wait::new(format!("the migration of {guest} to end"))
            .on_task()
            .into());
    }
    let mut arrival = Arrival {
        moved: attempts.all().next().is_some(),
        warnings: Vec::new(),
    };
    // This is how a migration ends that failed after the guest had moved.
    for task in attempts
        .all()
        .filter(|task| task.end.as_deref() == Some("migration problems"))
    {
        let log = task.log(pve).await?;
        let Some(volumes) = unfreed(&log) else {
            return Err(Error::failed(format!(
                "{guest} is on {}, but its migration ended with problems: {}",
                guest.node,
                errors_in(&log).join("; ")
            ))
            .help(format!("see the log of {}", task.upid)));
        };
        for volume in volumes {
            arrival.warnings.push(left_behind(&source, volume));
        }
    }
    Ok(arrival)
}

fn errors_in(log: &[String]) -> Vec<&str> {
    let errors = log.iter().filter_map(|line| line.split_once("ERROR: "));
    errors.map(|(_, error)| error).collect()
}

/// The volumes that PVE could not free once the guest had moved, if nothing else went wrong.
fn unfreed(log: &[String]) -> Option<Vec<&str>> {
    let mut has_ended = false;
    let mut volumes = Vec::new();
    for error in errors_in(log) {
        if error.starts_with("migration finished with problems") || error == "migration problems" {
            has_ended = true;
            continue;
        }
        let (volume, _) = error
            .strip_prefix("removing local copy of '")?
            .split_once('\'')?;
        volumes.push(volume);
    }
    (has_ended && !volumes.is_empty()).then_some(volumes)
}

#[cfg(test)]
mod tests {
    use super::unfreed;

    #[test]
    fn only_a_failure_to_free_is_excused() {
        let freeing = "2025-01-31 02:00:09 ERROR: removing local copy of 'local-lvm:vm-101-disk-0' failed - in use";
        let ending =
            "2025-01-31 02:00:10 ERROR: migration finished with problems (duration 00:00:10)";
        let resuming = "2025-01-31 02:00:08 ERROR: tunnel replied 'ERR: resume failed'";
        let read = |lines: &[&str]| {
            let log: Vec<_> = lines.iter().map(|line| (*line).to_owned()).collect();
            unfreed(&log).map(|volumes| volumes.join(" "))
        };
        assert_eq!(
            read(&[freeing, ending, "TASK ERROR: migration problems"]).unwrap(),
            "local-lvm:vm-101-disk-0"
        );
        for lines in [&[resuming, freeing, ending][..], &[ending], &[freeing], &[]] {
            assert_eq!(read(lines), None, "{lines:?}");
        }
    }
}
