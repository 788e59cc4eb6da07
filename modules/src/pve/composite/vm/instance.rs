//! An instance-id that follows the vendor data, so that an edit of it reaches a guest that has booted.
//!
//! cloud-init does first-boot work, such as `packages` and `runcmd`, once for each instance-id, and the default id
//! follows only the user and network data (qemu-server, `nocloud_gen_metadata`). So when vendor data asks a guest that
//! has booted for new work of that kind, the VM gets an id that is made from all three. Until then it has the default.

use pvbook_cluster::sha256;
use pvbook_converge::{Error, Guest, Observer, Pve, Result};

use crate::pve::cloudinit::iso;
use crate::pve::cloudinit::regen::vendor_edit::VendorWork;
use crate::pve::guest::cloud_init::{inputs, isos, own_snippets, snippets};
use crate::pve::guest::common::Description;
use crate::pve::guest::settings::password;

type Parts = [(&'static str, String)];

fn given<'a>(parts: &'a Parts, wanted: &str) -> Option<&'a [u8]> {
    let (_, text) = parts.iter().find(|(part, _)| *part == wanted)?;
    Some(text.as_bytes())
}

/// The id for this data. An empty part is PVE's own.
async fn id(
    observer: &Observer,
    pve: &Pve<'_>,
    vm: &Guest,
    [user, network, vendor]: [&[u8]; 3],
) -> Result<String> {
    let awaits_salt = user.is_empty() && vm.has_foreseen_password();
    if awaits_salt || (network.is_empty() && inputs::has_unknown_mac(vm)) {
        return Err(Error::undetermined(format!(
            "the instance-id of {vm} follows from a value that only the run will tell"
        )));
    }
    let user = match user {
        [] => inputs::of_generated(vm, "user", password::stored(pve, vm).await?.as_deref()),
        data => sha256(data),
    };
    let network = match network {
        [] => inputs::of_generated(vm, "network", None),
        data => sha256(data),
    };
    let first_boot = VendorWork::of(observer, vendor).first_boot;
    let hash = inputs::slow_hash(observer, vm, &format!("{user} {network} {first_boot}"))?;
    Ok(format!("pvbook-{}-{hash}", vm.vmid))
}

/// The id for the VM's ISO, unless the default will do.
pub(super) async fn id_for_iso(
    observer: &Observer,
    pve: &Pve<'_>,
    vm: &Guest,
    parts: &Parts,
) -> Result<Option<String>> {
    let data = ["user", "network", "vendor"].map(|part| given(parts, part).unwrap_or_default());
    let [.., vendor] = data;
    let work = VendorWork::of(observer, vendor);
    let is_recorded = Description::of(vm)?.field(inputs::VENDOR_WORK).is_some();
    let Some(drive) = isos::attached(vm)? else {
        return Ok(None);
    };
    if work.first_boot.is_empty() || !is_recorded || pve.never_booted(vm) {
        return Ok(None);
    }
    let name = drive.volume().rsplit('/').next().unwrap_or_default();
    let has_new_work = work.compare(observer, vm, name)?.needs_new_instance;
    match id(observer, pve, vm, data).await {
        Ok(id) if has_new_work || iso::has_instance_id(observer, vm, name, &id)? => Ok(Some(id)),
        Ok(_) => Ok(None),
        // The value that a plan does not know is a new one, and so the default id is new as well.
        Err(error) if !has_new_work && error.kind() == pvbook_converge::ErrorKind::Undetermined => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// The content of the snippet that the VM has for `part`; empty if it has none, and `None` if it cannot be read.
async fn present(pve: &Pve<'_>, vm: &Guest, part: &str) -> Result<Option<Vec<u8>>> {
    let Some(volid) = inputs::snippet(vm, part) else {
        return Ok(Some(Vec::new()));
    };
    let snippet = snippets::find(pve, vm, &volid).await?;
    Ok(snippet.and_then(|snippet| snippet.content))
}

/// PVE does not record whether a VM has ever run, so for a stopped one only its tasks can tell.
async fn has_booted(pve: &Pve<'_>, vm: &Guest) -> Result<bool> {
    if pve.never_booted(vm) {
        return Ok(false);
    }
    let marker = Description::of(vm)?.marker;
    if marker.as_ref().is_some_and(inputs::recorded) || vm.is_foreseen() {
        return Ok(true);
    }
    Ok(pve.power(vm).await?.running
        || !pve
            .task_history(&vm.node, vm.vmid, "qmstart")
            .await?
            .is_empty())
}

/// Whether `vendor` asks for first-boot work that the guest has booted without.
async fn has_new_work(
    observer: &Observer,
    pve: &Pve<'_>,
    vm: &Guest,
    vendor: &[u8],
) -> Result<bool> {
    let description = Description::of(vm)?;
    let recorded = description.field(&inputs::field("vendor"));
    let is_same = match inputs::has_content(recorded.unwrap_or_default(), vendor) {
        Some(is_same) => is_same,
        None => present(pve, vm, "vendor")
            .await?
            .is_none_or(|present| present == vendor),
    };
    if is_same {
        return Ok(false);
    }
    let edit = VendorWork::of(observer, vendor).compare(observer, vm, "")?;
    Ok(edit.needs_new_instance && has_booted(pve, vm).await?)
}

/// The id for the VM's own `meta` snippet, if it has or needs one.
pub(super) async fn id_for_snippets(
    observer: &Observer,
    pve: &Pve<'_>,
    vm: &Guest,
    parts: &Parts,
) -> Result<Option<String>> {
    let is_needed = match (inputs::snippet(vm, "meta"), given(parts, "vendor")) {
        (Some(volid), _) => own_snippets::owner(&volid).is_some(),
        (None, Some(vendor)) => has_new_work(observer, pve, vm, vendor).await?,
        (None, None) => false,
    };
    if !is_needed {
        return Ok(None);
    }
    let mut data = [Vec::new(), Vec::new(), Vec::new()];
    for (content, part) in data.iter_mut().zip(["user", "network", "vendor"]) {
        *content = match given(parts, part) {
            Some(given) => given.to_vec(),
            None => match present(pve, vm, part).await? {
                Some(present) => present,
                None => return Ok(None),
            },
        };
    }
    let data = data.each_ref().map(Vec::as_slice);
    id(observer, pve, vm, data).await.map(Some)
}
