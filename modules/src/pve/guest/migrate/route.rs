//! What a guest needs of another node, checked before PVE has copied anything.

use pvbook_converge::{AtArgument, Error, Guest, GuestKind, Node, Pve, Result, Storage};
use pvbook_pve::NodeName;
use pvbook_pve::props::Props;

use crate::pve::guest::cloud_init::snippets;
use crate::pve::guest::drive::{Drive, bus, is_mount};

/// A guest's way to one node.
pub(super) struct Route {
    pub target: NodeName,
    /// The config keys of the volumes that are copied, each with the storage that receives it.
    pub copies: Vec<(String, Storage)>,
}

fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn holds_volume(key: &str) -> bool {
    bus(key).is_some() || is_mount(key) || family(key) == "unused"
}

impl Route {
    /// `storage` receives all local volumes, if it is given.
    pub async fn to(
        pve: &Pve<'_>,
        guest: &Guest,
        target: &Node,
        storage: Option<&str>,
    ) -> Result<Self> {
        if !target.online {
            return Err(Error::failed(format!("node {} is offline", target.name)));
        }
        let target = target.name.clone();
        let mut copies = Vec::new();
        let mut problems = Vec::new();
        for (key, value) in &guest.config {
            let Ok(props) = Props::parse(key, value) else {
                continue;
            };
            if let Some(bridge) = props.get("bridge").filter(|_| family(key) == "net") {
                // A bridge that the login cannot see where the guest is now proves nothing by being unseen there.
                if let Err(missing) = pve.bridge(&target, bridge).await
                    && pve.bridge(&guest.node, bridge).await.is_ok()
                {
                    problems.push(missing);
                }
            } else if holds_volume(key) {
                let drive = Drive {
                    slot: key.clone(),
                    props,
                };
                match receiver(pve, guest, &drive, &target, storage).await {
                    Ok(Some(receiver)) => copies.push((key.clone(), receiver)),
                    Ok(None) => {}
                    Err(problem) => problems.push(problem),
                }
            } else if matches!(family(key), "hostpci" | "usb")
                && props.get("host").is_some_and(|host| host != "spice")
            {
                problems.push(
                    Error::failed(format!(
                        "{key} of {guest} is a device of {} itself",
                        guest.node
                    ))
                    .help("remove it, or use a resource mapping"),
                );
            }
        }
        if let Err(problem) = snippets::check_copies_on(pve, guest, &target).await {
            problems.push(problem);
        }
        Error::all(problems)?;
        Ok(Self { target, copies })
    }
}

/// Why two storages have no stream format in common for a volume. A third party's plugin is left to PVE.
fn no_stream(from: &Storage, drive: &Drive, to: &Storage) -> Option<&'static str> {
    let blocks = |storage: &Storage| matches!(storage.kind.as_str(), "lvm" | "lvmthin" | "rbd");
    let other = |storage: &Storage| {
        blocks(storage) || matches!(storage.kind.as_str(), "dir" | "nfs" | "cifs" | "btrfs")
    };
    if (from.kind == "zfspool" && other(to)) || (other(from) && to.kind == "zfspool") {
        return Some("PVE sends such a volume from ZFS only to ZFS, and to ZFS from nothing else");
    }
    if drive.image_format().is_some() && blocks(to) {
        return Some("PVE sends an image file only to a file storage");
    }
    None
}

/// The volume in one of the slots of [`Route::copies`], which may be an unused one.
pub(super) fn drive_at(guest: &Guest, slot: &str) -> Result<Drive> {
    Ok(Drive {
        slot: slot.to_owned(),
        props: Props::parse(slot, guest.get(slot).unwrap_or_default())?,
    })
}

/// Whether QEMU copies the volume block by block. Any other travels as a stream from one storage to the other.
pub(super) fn is_mirrored(guest: &Guest, drive: &Drive, running: bool) -> bool {
    running
        && guest.kind == GuestKind::Vm
        && !drive.is_cloud_init()
        && !matches!(family(&drive.slot), "tpmstate" | "unused")
}

/// Refuses a local volume that PVE cannot copy.
pub(super) async fn check_copies(
    pve: &Pve<'_>,
    guest: &Guest,
    route: &Route,
    running: bool,
) -> Result<()> {
    let live = running && guest.kind == GuestKind::Vm;
    for (slot, receiver) in &route.copies {
        let drive = drive_at(guest, slot)?;
        let (id, name) = drive.volume().split_once(':').unwrap_or_default();
        let stuck = |why: String| {
            Error::failed(format!(
                "cannot migrate {guest}: {slot}, on the local `{id}`, {why}"
            ))
        };
        if name
            .rsplit('/')
            .skip(1)
            .any(|part| part.starts_with("base"))
        {
            return Err(stuck("is a linked clone".into())
                .help("move it to another storage first, which makes it whole"));
        }
        let source = pve.storage(&guest.node, id, None).await?;
        if !is_mirrored(guest, &drive, running)
            && let Some(why) = no_stream(&source, &drive, receiver)
        {
            return Err(
                stuck(format!("cannot be sent to `{}`: {why}", receiver.id)).help(
                    "choose another `target_storage`, or move the volume to one of that type first",
                ),
            );
        }
        // Under a running VM, ZFS carries snapshots only if it is replicated. That is left to PVE.
        let carries = source.kind == "zfspool"
            || (!live && (source.kind == "btrfs" || name.ends_with(".qcow2")));
        if !carries
            && !drive.is_cloud_init()
            && let Some(snapshot) = pve.snapshot_holding(guest, drive.volume()).await?
        {
            let help = "remove the snapshot: only ZFS carries one along, and for a stopped guest Btrfs and qcow2";
            return Err(stuck(format!("is part of the snapshot `{snapshot}`")).help(help));
        }
    }
    Ok(())
}

/// The storage that a volume is copied to; `None` if it stays where it is.
async fn receiver(
    pve: &Pve<'_>,
    guest: &Guest,
    drive: &Drive,
    target: &NodeName,
    storage: Option<&str>,
) -> Result<Option<Storage>> {
    let volume = drive.volume();
    let tied = |help: &str| {
        Error::failed(format!(
            "{} of {guest} is {volume}, which only {} has",
            drive.slot, guest.node
        ))
        .help(help)
    };
    if volume.starts_with('/') || volume == "cdrom" {
        let shared = drive
            .props
            .get("shared")
            .is_some_and(|shared| shared != "0");
        if shared {
            return Ok(None);
        }
        return Err(tied(
            "remove it, or if every node has it, mark it `shared=1`",
        ));
    }
    let Some((id, _)) = volume.split_once(':') else {
        return Ok(None);
    };
    // Migrating takes no right on a storage, so one that the login cannot see is left to PVE.
    let Some(here) = pve
        .storages(&guest.node)
        .await?
        .into_iter()
        .find(|here| here.id == id)
    else {
        return Ok(None);
    };
    if here.shared {
        pve.storage(target, id, None).await?;
        return Ok(None);
    }
    if crate::pve::guest::cloud_init::isos::attached(guest)?
        .is_some_and(|seed| seed.slot == drive.slot)
    {
        return Err(tied(
            "it holds the VM's cloud-init data: give `cloudinit_iso` a shared `storage`",
        ));
    }
    if drive.is_cdrom() && !drive.is_cloud_init() {
        return Err(tied(&format!(
            "eject it first: `vm_config: {{ {}: none }}`",
            drive.slot
        )));
    }
    let content = Some(guest.kind.disk_content());
    let receiver = match storage {
        Some(given) => pve
            .storage(target, given, content)
            .await
            .at("target_storage")?,
        None => pve.storage(target, id, content).await?,
    };
    Ok(Some(receiver))
}
