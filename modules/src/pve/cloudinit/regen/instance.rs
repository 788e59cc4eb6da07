//! Asking a running guest which cloud-init data it booted with.
//!
//! PVE's instance-id is the SHA-1 of the user data and the network data (qemu-server, `nocloud_gen_metadata`), and
//! cloud-init stores the id that it boots with.

use pvbook_cluster::volume::CloudInitDump;
use pvbook_converge::{ErrorKind, Guest, Pve, Result};
use sha1::{Digest, Sha1};

use crate::pve::guest::cloud_init::{inputs, snippets};

const INSTANCE_ID_FILE: &str = "/var/lib/cloud/data/instance-id";

/// Whether the guest's agent shows that it booted with the VM's present user and network data. `false` proves nothing.
pub(super) async fn is_current(pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
    // A plan could not ask a guest that the same play starts, so the run does not either.
    let can_ask = guest.has_agent() && pve.answerable(guest).is_ok() && !pve.has_started(guest);
    if !can_ask || inputs::is_windows(guest) || inputs::snippet(guest, "meta").is_some() {
        return Ok(false);
    }
    match compare(pve, guest).await {
        Err(error) if error.kind() != ErrorKind::Interrupted => Ok(false),
        result => result,
    }
}

async fn compare(pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
    let Some(booted) = pve.agent_file(guest, INSTANCE_ID_FILE).await? else {
        return Ok(false);
    };
    let mut hash = Sha1::new();
    for part in ["user", "network"] {
        let data = match inputs::snippet(guest, part) {
            Some(volid) => snippets::examine(pve, guest, &volid).await?.content,
            None => Some(pve.read(CloudInitDump(guest, part)).await?.into_bytes()),
        };
        let Some(data) = data else { return Ok(false) };
        hash.update(data);
    }
    Ok(booted.trim() == hex::encode(hash.finalize()))
}
