//! Looking at the snippets that a VM's `cicustom` names, on the VM's own node.

use std::time::Duration;

use pvbook_converge::{Error, ErrorKind, Guest, Json, Pve, Result, Storage};
use pvbook_pve::{VolumeId, number, segment};

use super::inputs;
use crate::vm::snippet::{self, content};

/// Enough to see which kind of data it is.
const HEAD: usize = 256;
/// A storage listing is slow, so one serves the whole fleet for a while.
const LISTING_KEEPS: Duration = Duration::from_secs(60);

/// The fingerprint of the snippet that stands for `part`, and any warning about it.
pub(super) async fn examine(
    pve: &Pve<'_>,
    guest: &Guest,
    part: &str,
    volid: &str,
) -> Result<(String, Option<String>)> {
    let volume: VolumeId = volid.parse()?;
    let filename = volume.name().strip_prefix("snippets/").filter(|name| !name.contains('/'));
    let filename = filename
        .ok_or_else(|| Error::failed(format!("{guest}'s `cicustom` names {volid}, which is no snippet")))?;
    let unseen = || {
        let warning = format!(
            "cannot see {volid}, so edits to it go unnoticed: that takes SSH to {}, or Datastore.Allocate on /storage/{}",
            guest.node,
            volume.storage()
        );
        Ok((inputs::of_unseen(volid), Some(warning)))
    };
    let storage = match pve.storage(&guest.node, volume.storage(), Some("snippets")).await {
        Err(error)
            if error.pve().is_none()
                && !pve.may(&format!("/storage/{}", volume.storage()), "Datastore.Audit").await? =>
        {
            return unseen();
        }
        storage => storage?,
    };
    let file = match snippet::foreseen(pve, &storage, filename) {
        Some(file) => Ok(Some(file)),
        None => {
            pve.node_file_if_reachable(&guest.node, &snippet::path(pve, &storage, filename).await?, HEAD)
                .await
        }
    };
    match file {
        Ok(Some(file)) => {
            let ignored =
                matches!(part, "user" | "vendor") && file.size > 0 && !content::has_header(&file.head);
            let warning =
                format!("{volid} lacks a first line such as `#cloud-config`, so cloud-init will ignore it");
            let listing = format!("{} {}", file.size, file.ctime);
            Ok((inputs::of_snippet(Some(&file.sha256), &listing), ignored.then_some(warning)))
        }
        Ok(None) => Err(missing(guest, &storage, volid)),
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        Err(_) if !pve.may(&storage.acl(), "Datastore.Allocate").await? => unseen(),
        Err(_) => Ok((inputs::of_snippet(None, &listed(pve, guest, &storage, volid).await?), None)),
    }
}

/// The snippet's size and time in the storage's listing.
async fn listed(pve: &Pve<'_>, guest: &Guest, storage: &Storage, volid: &str) -> Result<String> {
    let path = format!("/nodes/{}/storage/{}/content", guest.node, segment(&storage.id));
    let params = [("content", "snippets")];
    let find = |listing: &Json| {
        let entry = listing.as_array()?.iter().find(|entry| entry["volid"] == volid)?;
        Some(format!("{} {}", number(&entry["size"])?, number(&entry["ctime"]).unwrap_or_default()))
    };
    match find(&*pve.shared_within(LISTING_KEEPS, &path, &params).await?) {
        Some(found) => Ok(found),
        None => find(&*pve.shared_now(&path, &params).await?).ok_or_else(|| missing(guest, storage, volid)),
    }
}

fn missing(guest: &Guest, storage: &Storage, volid: &str) -> Error {
    let Storage { id, node, shared, .. } = storage;
    let why = if *shared {
        String::new()
    } else {
        format!("; `{id}` is not shared, so a copy on another node does not count")
    };
    Error::failed(format!("{guest} uses the snippet {volid}, which is not on its node {node}{why}"))
        .help("run `snippet_upload` for this host first")
}
