//! The devices of a VM that tie it to nodes (qemu-server, `check_local_resources` in `QemuMigrate/Helpers.pm`).

use pvbook_converge::{Error, Guest, GuestKind, Pve, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, flag};

/// The value of `name` in a list such as `node=pve1,path=0000:01:00.0`.
fn part<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',')
        .find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

/// Refuses a VM whose devices cannot follow it to `target`. A mapping that the login may not see is left to PVE.
pub(super) async fn check(
    pve: &Pve<'_>,
    guest: &Guest,
    running: bool,
    target: &NodeName,
) -> Result<()> {
    if guest.kind != GuestKind::Vm {
        return Ok(());
    }
    let not_live = |key: &str| {
        Error::setup(format!("{key} of {guest} cannot move while the VM runs"))
            .help("shut the VM down first")
    };
    let mut problems = Vec::new();
    for (key, value) in &guest.config {
        let family = key.trim_end_matches(|c: char| c.is_ascii_digit());
        let (kind, name) = match family {
            "hostpci" => ("pci", "mapping"),
            "usb" => ("usb", "mapping"),
            "virtiofs" => ("dir", "dirid"),
            "serial" | "parallel" | "ivshmem" if value != "socket" => {
                problems.push(
                    Error::setup(format!(
                        "{key} of {guest} is a device of {} itself",
                        guest.node
                    ))
                    .help("remove it"),
                );
                continue;
            }
            "amd-sev" | "intel-tdx" if running => {
                problems.push(not_live(key));
                continue;
            }
            _ => continue,
        };
        let props = Props::parse(key, value)?;
        let Some(id) = props.get(name) else { continue };
        let listed = pve.shared(&format!("/cluster/mapping/{kind}"), &[]).await?;
        let mapping = listed
            .as_array()
            .into_iter()
            .flatten()
            .find(|mapping| mapping["id"] == id);
        let may_be_live =
            kind == "pci" && mapping.is_none_or(|mapping| flag(&mapping["live-migration-capable"]));
        if running && !may_be_live {
            problems.push(not_live(key));
        }
        let Some(entries) = mapping.and_then(|mapping| mapping["map"].as_array()) else {
            continue;
        };
        if !entries.iter().any(|entry| {
            entry.as_str().and_then(|entry| part(entry, "node")) == Some(target.as_str())
        }) {
            problems.push(
                Error::setup(format!(
                    "{key} of {guest} uses the mapping `{id}`, which has no entry for {target}"
                ))
                .help("add the node under Datacenter > Resource Mappings, or Directory Mappings"),
            );
        }
    }
    Error::all(problems)
}
