//! Drive settings. `STORE:32` allocates a disk each time that it is sent and pushes the old one aside, so it is
//! sent only to an empty slot; and no setting ever replaces a disk.

use pvbook_converge::{Error, Guest, GuestKind, Json, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, segment, text};

use crate::vm::drive::{Drive, bus, is_mount};

pub(super) const GIB: f64 = (1_u64 << 30) as f64;

/// Also reads `{ storage: S, size: 32G }`, as PVE's `S:32`.
pub(super) fn parse(slot: &str, value: &Json) -> Result<Props> {
    let mut value = value.clone();
    let storage = value.as_object_mut().and_then(|map| map.shift_remove("storage")).as_ref().and_then(text);
    let mut props = Props::from_json(slot, &value)?;
    // `pct` takes a bare number of GiB, for a storage that is named elsewhere.
    if let Some(gib) = props.get("volume").filter(|gib| is_mount(slot) && gib.parse::<f64>().is_ok()) {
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
            other.parse::<DiskSize>().is_ok_and(|other| other.bytes() as f64 != gib * GIB)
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
        if let Some(encoded) = props.get(key).filter(|text| !text.chars().all(plain)).map(segment) {
            props.set(key, &encoded)?;
        }
    }
    let size = props.get("size").map(str::parse::<DiskSize>).transpose();
    let size = size.map_err(|error| Error::invalid(format!("`{slot}`: {error}")))?;
    props.set("size", &size.map(|size| size.to_string()).unwrap_or_default())?;
    if let Some(storage) = storage.filter(|storage| !storage.is_empty()) {
        let gib = match size {
            _ if props.get("file").is_some() => {
                return Err(Error::invalid(format!("`{slot}` takes `storage` or `file`, not both")));
            }
            Some(size) => size.bytes() as f64 / GIB,
            None if props.get("import-from").is_some() => 0.0,
            None if has_fixed_size(slot) => 1.0,
            None => return Err(Error::invalid(format!("`{slot}` needs a `size` beside its `storage`"))),
        };
        props.remove("size");
        props.set("file", &format!("{storage}:{gib}"))?;
    }
    if props.get("file").is_some_and(|file| file.contains(":iso/") || matches!(file, "none" | "cdrom"))
        && props.get("media").is_none()
    {
        props.set("media", "cdrom")?;
    }
    Ok(props)
}

/// What follows the storage in `ceph:40` or `ceph:40G`, unless it is a volume's name.
fn gibibytes(text: &str) -> Option<f64> {
    let size = text.parse::<DiskSize>().or_else(|_| format!("{}G", text.trim()).parse()).ok()?;
    Some(text.trim().parse().unwrap_or(size.bytes() as f64 / GIB))
}

fn has_fixed_size(slot: &str) -> bool {
    matches!(bus(slot), Some("efidisk" | "tpmstate"))
}

/// The GiB that `STORE:GIB` asks for.
fn allocation(drive: &Drive) -> Option<f64> {
    let (_, size) = drive.volume().split_once(':')?;
    size.parse().ok().filter(|_| size.starts_with(|c: char| c.is_ascii_digit()))
}

pub(super) fn allocates(drive: &Drive) -> bool {
    allocation(drive).is_some() || drive.volume().ends_with(":cloudinit")
}

pub(super) enum Resolved {
    /// Merge this into the slot.
    Merge(Props),
    /// Leave everything, with this warning.
    Leave(String),
}

/// What of `wanted` still applies, given what the slot holds.
pub(super) fn resolve(guest: &Guest, slot: &str, wanted: &Props) -> Result<Resolved> {
    let mut wanted = Drive { slot: slot.to_owned(), props: wanted.clone() };
    if let Some(iso) = crate::image::seed::attached(guest)?.filter(|_| wanted.is_cloud_init()) {
        let why = format!("{guest} gets its cloud-init data from the ISO at {}", iso.slot);
        return Ok(Resolved::Leave(format!("{why}, so no cloud-init drive is added at {slot}")));
    }
    if let Some(own) = Drive::cloud_init(guest)?.filter(|own| wanted.is_cloud_init() && own.slot != slot) {
        return Ok(Resolved::Leave(format!(
            "{guest} has its cloud-init drive at {}, so none is added at {slot}",
            own.slot
        )));
    }
    let Some(present) = Drive::at(guest, slot)? else {
        if wanted.volume().is_empty() {
            return Err(Error::failed(format!("{guest} has no drive at {slot}"))
                .help("to add one, give its `storage` and `size`"));
        }
        if slot.starts_with("mp") && wanted.props.get("mp").is_none() {
            return Err(Error::failed(format!("the new {slot} of {guest} needs the path to mount it at"))
                .help("give it as `mp`, as in `mp: /srv/data`"));
        }
        return Ok(Resolved::Merge(wanted.props));
    };
    let refusal = |why: String| Error::failed(format!("{slot} of {guest} {why}"));
    let size = present.size();
    // PVE rounds a new disk down to KiB, and a container's volume to MiB.
    let (module, rounding) = match guest.kind {
        GuestKind::Vm => ("disk_resize", 1024.0),
        GuestKind::Container => ("ct_resize", 1024.0 * 1024.0),
    };
    let resize = format!("grow it with `{module}: {{ disk: {slot}, size: ... }}`");
    if wanted.is_cloud_init() && present.is_cloud_init() {
        wanted.props.remove("file");
    } else if let Some(gib) = allocation(&wanted).filter(|_| !present.is_cdrom()) {
        if present.storage() != wanted.storage() {
            return Err(refusal(format!(
                "is {}, which is not on {}",
                present.volume(),
                wanted.storage().unwrap_or_default()
            ))
            .help("name the storage that it is on, or move it first"));
        }
        if let Some(size) = size
            .filter(|size| !has_fixed_size(slot) && (size.bytes() as f64) < (gib * GIB).floor() - rounding)
        {
            return Err(refusal(format!("exists with {size}, and a setting resizes nothing")).help(resize));
        }
        for creation_only in ["file", "import-from", "format"] {
            wanted.props.remove(creation_only);
        }
    } else if !wanted.volume().is_empty() && wanted.volume() != present.volume() {
        if present.is_owned() || !present.is_cdrom() || !wanted.is_cdrom() {
            return Err(refusal(format!("holds {}, which a setting never replaces", present.volume()))
                .help(format!("use a free slot, or detach it first with `delete: {slot}`")));
        }
    } else if wanted.size().is_some_and(|asked| Some(asked) != size) && !present.is_cdrom() {
        return Err(refusal("has another size, and a setting resizes nothing".into()).help(resize));
    }
    wanted.props.remove("size");
    Ok(Resolved::Merge(wanted.props))
}

/// A drive as PVE would show it once it is allocated.
pub(crate) fn foreseen(guest: &Guest, drive: Drive) -> Result<Props> {
    let Some(storage) = drive.storage().filter(|_| allocates(&drive)).map(str::to_owned) else {
        return Ok(drive.props);
    };
    let size =
        allocation(&drive).filter(|gib| *gib > 0.0).map(|gib| DiskSize::from_bytes((gib * GIB) as u64));
    let mut drive = drive.foreseen(guest.vmid, &storage, None)?;
    drive.props.remove("import-from");
    drive.props.set("size", &size.map(|size| size.to_string()).unwrap_or_default())?;
    if drive.is_cloud_init() {
        drive.props.set("media", "cdrom")?;
    }
    Ok(drive.props)
}
