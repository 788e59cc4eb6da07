//! `state: absent`: removing a snippet that no guest uses.

use pvbook_converge::{
    AtArgument, Change, Diff, GuestKind, Impact, Observer, Plan, Report, Result,
};

use super::SnippetUpload;
use crate::pve::cluster::Usage;
use crate::pve::guest::cloud_init::snippet_removal::check_may_remove;
use crate::pve::storage_content::{file_title, remove_file, size_text};

pub(super) async fn plan(task: &SnippetUpload, observer: &Observer) -> Result<Plan> {
    let search = task.guest.search(observer, GuestKind::Vm).await?;
    let pve = &search.pve;
    let (_, own_node) = task.vm_and_node(&search).await?;
    let copies = task.storages(pve, own_node.as_ref()).await.at("storage")?;
    let volid = task.volid();
    let report = Report::new()
        .with("volid", volid.as_str())
        .warn_all(copies.warnings(&task.filename));

    let mut files = Vec::new();
    for storage in &copies.found {
        task.check_hosts_agree(pve, storage, None)?;
        check_may_remove(pve, storage).await.at("storage")?;
        if let Some(file) = pve.volume(&storage.node, &volid).await?.found() {
            files.push((storage, file));
        }
    }
    if files.is_empty() {
        return Ok(report.into());
    }

    // PVE removes a snippet without a word, and then fails at the next start of each guest that names it
    // (qemu-server, `read_cloudinit_snippets_file` in Cloudinit.pm; pve-guest-common, `exec_hookscript`).
    if !task.force {
        let is_shared = copies.found.iter().any(|storage| storage.shared);
        let sole_node = own_node.filter(|_| !is_shared && !task.spreads());
        let usage = Usage::of_volume(pve, &volid, sole_node.as_ref()).await?;
        usage.refuse_removal(&volid).at("filename")?;
    }
    let mut change = Change::new(report);
    for (storage, file) in files {
        // A late copy of the request would remove a snippet that a later task writes under the same name.
        let step = remove_file(storage, &volid)
            .wait_before_resending()
            .exclusive(task.key(storage));
        let diff = Diff::value(file_title(storage, &volid), Some(size_text(&file)), None);
        change = change.step(step).diff(diff.impact(Impact::Destroys));
    }
    Ok(change.into())
}
