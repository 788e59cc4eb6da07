//! The devices of a VM that tie it to nodes (qemu-server, `check_local_resources` in `QemuMigrate/Helpers.pm`).

use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{Error, Guest, GuestKind, Json, Pve, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, flag};

/// A mapping has an entry such as `node=pve1,path=0000:01:00.0` for each node that has the device.
fn lacks_node(mapping: &Json, node: &NodeName) -> bool {
    let Some(entries) = mapping["map"].as_array() else {
        return false;
    };
    let wanted = format!("node={node}");
    let mut parts = entries
        .iter()
        .filter_map(Json::as_str)
        .flat_map(|entry| entry.split(','));
    !parts.any(|part| part == wanted)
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
        let path = format!("/cluster/mapping/{kind}");
        let mapping = pve.cached_object(ObjectList::new(&path, "id"), id).await?;
        let may_be_live = kind == "pci"
            && mapping
                .as_ref()
                .is_none_or(|mapping| flag(&mapping["live-migration-capable"]));
        if running && !may_be_live {
            problems.push(not_live(key));
        }
        if mapping.is_some_and(|mapping| lacks_node(&mapping, target)) {
            let problem = format!(
                "{key} of {guest} uses the mapping `{id}`, which has no entry for {target}"
            );
            let help = "add the node under Datacenter > Resource Mappings, or Directory Mappings";
            problems.push(Error::setup(problem).help(help));
        }
    }
    Error::all(problems)
}
