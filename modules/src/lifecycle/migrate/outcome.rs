//! Making sense of a migration task that failed.

use pvbook_converge::{Guest, GuestKind, Step, Storage};

use crate::vm::cloudinit::explain_arrival;
use crate::vm::drive::left_behind;

/// Completes the step that migrates `guest`. `receivers` are the storages that get each of its slots.
pub(crate) fn interpret(step: Step, guest: &Guest, receivers: &[(String, Storage)]) -> Step {
    let source = guest.node.clone();
    let step = step.excuse(move |log| {
        Some(unfreed(log)?.into_iter().map(|volume| left_behind(&source, volume)).collect())
    });
    match guest.kind {
        GuestKind::Vm => explain_arrival(step, guest, receivers),
        GuestKind::Container => step.explain(|text| {
            let help = "PVE does not kill it for a migration, and it may yet go down by itself: raise `timeout` \
                        of `ct_migrate`, or stop it first";
            text.contains("container did not stop").then(|| help.to_owned())
        }),
    }
}

/// The volumes that PVE could not free once the guest had moved, if nothing else went wrong.
fn unfreed(log: &[String]) -> Option<Vec<&str>> {
    let errors = log.iter().filter_map(|line| Some(line.split_once("ERROR: ")?.1));
    let (endings, causes): (Vec<_>, Vec<_>) = errors.partition(|error| {
        error.starts_with("migration finished with problems") || *error == "migration problems"
    });
    let volumes =
        causes.iter().map(|cause| cause.strip_prefix("removing local copy of '")?.split('\'').next());
    volumes.collect::<Option<Vec<_>>>().filter(|volumes| !volumes.is_empty() && !endings.is_empty())
}

#[cfg(test)]
mod tests {
    use super::unfreed;

    #[test]
    fn only_a_failure_to_free_is_excused() {
        let freeing =
            "2025-01-31 02:00:09 ERROR: removing local copy of 'local-lvm:vm-101-disk-0' failed - in use";
        let ending = "2025-01-31 02:00:10 ERROR: migration finished with problems (duration 00:00:10)";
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
