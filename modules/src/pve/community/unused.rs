//! Warnings for what the collection does in silence: ignoring an argument, and dropping a device's options.

use pvbook_converge::Plan;
use pvbook_pve::props::Props;

/// The arguments that a task gives and has no use for. Each entry is a name, whether it is given, and whether it is used.
pub(super) fn unused_arguments<'a>(
    arguments: impl IntoIterator<Item = (&'a str, bool, bool)>,
) -> Vec<&'a str> {
    let mut unused = Vec::new();
    for (name, is_given, is_used) in arguments {
        if is_given && !is_used {
            unused.push(name);
        }
    }
    unused
}

/// Warns that these arguments, if there are any, are "not applied `when`".
pub(super) fn warn_not_applied<'a>(
    plan: Plan,
    names: impl IntoIterator<Item = &'a str>,
    when: &str,
) -> Plan {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() {
        return plan;
    }
    plan.map_report(|report| report.warn(format!("not applied {when}: {}", names.join(", "))))
}

/// Says which of a device's options stay although the collection would drop them, as the task does not name them.
pub(super) fn kept_options_warning(
    slot: &str,
    device: &Props,
    is_named: impl Fn(&str) -> bool,
) -> Option<String> {
    let mut kept = Vec::new();
    for (part, value) in device.iter() {
        if !is_named(part) {
            kept.push(format!("{part}={value}"));
        }
    }
    if kept.is_empty() {
        return None;
    }
    Some(format!(
        "{slot} keeps {}: community.proxmox would drop what a task leaves out",
        kept.join(", ")
    ))
}
