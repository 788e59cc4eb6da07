//! A drive setting as a task gives it, put into the form that PVE stores.

use pvbook_converge::{Error, Json, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, segment, text};

use crate::pve::guest::drive::{Drive, bus, is_mount};

pub(super) const GIB: f64 = (1_u64 << 30) as f64;

/// Also reads `{ storage: S, size: 32G }`, as PVE's `S:32`.
pub(super) fn parse(slot: &str, value: &Json) -> Result<Props> {
    let mut value = value.clone();
    let storage = value
        .as_object_mut()
        .and_then(|map| map.shift_remove("storage"))
        .as_ref()
        .and_then(text);
    let mut props = Props::from_json(slot, &value)?;
    // `pct` takes a bare number of GiB, for a storage that is named elsewhere.
    if let Some(gib) = props
        .get("volume")
        .filter(|gib| is_mount(slot) && gib.parse::<f64>().is_ok())
    {
        let size = format!("{gib}G");
        props.remove("volume");
        props.set("size", &size)?;
    }
    // PVE would take the `40G` of `ceph:40G` for the name of a volume.
    let part = if is_mount(slot) { "volume" } else { "file" };
    if let Some((storage, size)) = props.get(part).and_then(|volume| volume.split_once(':'))
        && let Some(gib) = gibibytes(size)
    {
        if props.get("size").is_some_and(|other| {
            other
                .parse::<DiskSize>()
                .is_ok_and(|other| other.bytes() as f64 != gib * GIB)
        }) && gib > 0.0
            && !has_fixed_size(slot)
        {
            return Err(Error::invalid(format!("`{slot}` has two sizes"))
                .help("give it after the storage, or as `size`"));
        }
        props.set(part, &format!("{}:{gib}", storage.trim()))?;
    }
    // YAML reads a bare `on` as true, and this is no boolean to PVE.
    if let Some(on) = props.get("discard").and_then(pvbook_pve::boolean) {
        props.set("discard", if on { "on" } else { "ignore" })?;
    }
    // PVE wants these two percent-encoded. Text that already is stays as it is.
    for key in ["serial", "model"] {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-%_.!~*'()".contains(c);
        if let Some(encoded) = props
            .get(key)
            .filter(|text| !text.chars().all(plain))
            .map(segment)
        {
            props.set(key, &encoded)?;
        }
    }
    let size = props.get("size").map(str::parse::<DiskSize>).transpose();
    let size = size.map_err(|error| Error::invalid(format!("`{slot}`: {error}")))?;
    props.set(
        "size",
        &size.map(|size| size.to_string()).unwrap_or_default(),
    )?;
    if let Some(storage) = storage.filter(|storage| !storage.is_empty()) {
        let gib = match size {
            _ if props.get("file").is_some() => {
                return Err(Error::invalid(format!(
                    "`{slot}` takes `storage` or `file`, not both"
                )));
            }
            Some(size) => size.bytes() as f64 / GIB,
            None if props.get("import-from").is_some() => 0.0,
            None if has_fixed_size(slot) => 1.0,
            None => {
                return Err(Error::invalid(format!(
                    "`{slot}` needs a `size` beside its `storage`"
                )));
            }
        };
        props.remove("size");
        props.set("file", &format!("{storage}:{gib}"))?;
    }
    if props
        .get("file")
        .is_some_and(|file| file.contains(":iso/") || matches!(file, "none" | "cdrom"))
        && props.get("media").is_none()
    {
        props.set("media", "cdrom")?;
    }
    let drive = Drive::new(slot, props);
    refuse_rewritten(&drive)?;
    Ok(drive.props)
}

/// Refuses what PVE would accept and then store as something else (qemu-server, `create_disks` and
/// `cleanup_drive_path`).
fn refuse_rewritten(drive: &Drive) -> Result<()> {
    let (slot, volume) = (&drive.slot, drive.volume());
    let gib = allocation(drive);
    let has_size =
        drive.size().is_some_and(|size| size.bytes() > 0) || gib.is_some_and(|gib| gib > 0.0);
    if drive.props.get("import-from").is_some() {
        if gib.is_none() {
            return Err(Error::invalid(format!(
                "`{slot}` needs the `storage` that `import-from` copies to"
            )));
        }
        if has_size {
            return Err(Error::invalid(format!(
                "`{slot}` gets the size of what it imports, so it takes none"
            ))
            .help("grow it afterwards with `disk_resize`"));
        }
    } else if gib == Some(0.0) && has_size && !has_fixed_size(slot) {
        return Err(Error::invalid(format!("`{slot}` has two sizes"))
            .help("give it after the storage, or as `size`"));
    }
    if drive.is_cloud_init() && drive.props.get("media") == Some("disk") {
        return Err(Error::invalid(format!(
            "`{slot}`: PVE makes a cloud-init drive a CD-ROM, whatever its `media`"
        )));
    }
    if drive.is_cdrom() && gib.is_some() {
        return Err(Error::invalid(format!(
            "`{slot}` is a CD-ROM, which takes an ISO or `none`, not a size"
        )));
    }
    if !is_mount(slot)
        && volume.starts_with('/')
        && !volume.starts_with("/dev/")
        && !volume.contains(':')
    {
        return Err(Error::invalid(format!(
            "`{slot}` names the file {volume}, which PVE would store as a volume id"
        ))
        .help("give that id, as in local:iso/debian.iso"));
    }
    Ok(())
}

/// What follows the storage in `ceph:40` or `ceph:40G`, unless it is a volume's name.
fn gibibytes(text: &str) -> Option<f64> {
    let size = text
        .parse::<DiskSize>()
        .or_else(|_| format!("{}G", text.trim()).parse())
        .ok()?;
    Some(text.trim().parse().unwrap_or(size.bytes() as f64 / GIB))
}

fn has_fixed_size(slot: &str) -> bool {
    matches!(bus(slot), Some("efidisk" | "tpmstate"))
}

/// The GiB that `STORE:GIB` asks for.
pub(super) fn allocation(drive: &Drive) -> Option<f64> {
    let (_, size) = drive.volume().split_once(':')?;
    size.parse()
        .ok()
        .filter(|_| size.starts_with(|c: char| c.is_ascii_digit()))
}

/// The size that `STORE:GIB` asks for, unless PVE chooses it.
pub(super) fn allocated_size(drive: &Drive) -> Option<DiskSize> {
    let gib = allocation(drive).filter(|gib| *gib > 0.0 && !has_fixed_size(&drive.slot))?;
    Some(DiskSize::from_bytes((gib * GIB) as u64))
}

pub(super) fn allocates(drive: &Drive) -> bool {
    allocation(drive).is_some() || drive.volume().ends_with(":cloudinit")
}
