//! Who may make an edit. The rules are those of qemu-server's `check_vm_modify_config_perm` and its neighbours.

use pvbook_converge::{Error, Guest, GuestKind, Step};
use pvbook_pve::props::Props;

use super::compare::Edit;
use super::keys::{Form, Right};
use crate::pve::guest::drive::Drive;

/// Why only root@pam may use this value, if that is so. A token never counts as root, even root's own.
pub(crate) fn host_device(name: &str, value: &str) -> Option<Error> {
    let props = Props::parse(name, value).ok();
    let has = |part| props.as_ref().and_then(|props| props.get(part));
    let kind = match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "hostpci" if has("host").or(has("romfile")).is_some() => "PCI",
        "usb" if has("host").is_some_and(|host| !host.eq_ignore_ascii_case("spice")) => "USB",
        _ => return None,
    };
    Some(
        Error::invalid(format!(
            "only root@pam may use a raw {kind} device, as `{name}` does; a token is never root"
        ))
        .help(format!(
            "on PVE 8 and later, add a resource mapping under Datacenter > Resource Mappings and give \
             `{name}: {{ mapping: NAME }}`; or log in with `pve_user: root@pam` and `pve_password`"
        )),
    )
}

pub(super) fn root_only(edit: &Edit) -> Option<Error> {
    let name = &edit.name;
    let mut values = [&edit.new, &edit.old].into_iter().flatten();
    let is_path = |value: &str| {
        value.starts_with('/')
            || value.contains("file=/")
            || value.contains("volume=/")
            || value.contains("import-from=/")
    };
    let restricted = edit.key.right == Right::Root
        || (edit.key.name == "serial" && values.clone().any(|value| value != "socket"))
        || (edit.key.form == Form::Drive && edit.new.as_deref().is_some_and(is_path));
    if restricted {
        return Some(
            Error::invalid(format!(
                "only root@pam may set `{name}` so; a token is never root"
            ))
            .help("set it on the template, or log in with `pve_user: root@pam` and `pve_password`"),
        );
    }
    values.find_map(|value| host_device(name, value))
}

/// Adds the privileges that PVE will ask for.
pub(super) fn require(step: Step, guest: &Guest, edit: &Edit) -> Step {
    let props = edit.new_props().or(edit.old_props());
    let drive = props
        .clone()
        .filter(|_| edit.key.form == Form::Drive)
        .map(|props| Drive::new(&edit.name, props));
    let any: &[&str] = match edit.key.right {
        Right::Disk if drive.as_ref().is_some_and(Drive::is_cdrom) => &["VM.Config.CDROM"],
        Right::Disk => &["VM.Config.Disk"],
        Right::Cpu => &["VM.Config.CPU"],
        Right::Memory => &["VM.Config.Memory"],
        Right::Hardware => &["VM.Config.HWType"],
        Right::Options if edit.key.name == "features" => &["VM.Allocate"],
        Right::Options => &["VM.Config.Options"],
        Right::Network => &["VM.Config.Network"],
        Right::CloudInit => &["VM.Config.Cloudinit", "VM.Config.Network"],
        Right::Power => &["VM.PowerMgmt"],
        Right::Root => return step,
    };
    let step = step.requires_any(guest.acl(), any);
    match (
        edit.key.name,
        props.as_ref().and_then(|props| props.get("mapping")),
    ) {
        ("startup", _) if guest.kind == GuestKind::Vm => step.requires("/", "Sys.Modify"),
        ("hostpci", Some(mapping)) => {
            step.requires(format!("/mapping/pci/{mapping}"), "Mapping.Use")
        }
        ("usb", Some(mapping)) => step.requires(format!("/mapping/usb/{mapping}"), "Mapping.Use"),
        _ if drive.as_ref().is_some_and(Drive::is_cloud_init) => {
            step.requires(guest.acl(), "VM.Config.Cloudinit")
        }
        _ => step,
    }
}
