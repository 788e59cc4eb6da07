//! What the guest modules need to know of cloud-init: what feeds a VM's data, whether that reaches the guest, and
//! which files hold it. The modules that write the data are in `pve::cloudinit`.

pub(crate) mod content;
pub(crate) mod delivery;
pub(crate) mod inputs;
pub(crate) mod isos;
pub(crate) mod own_snippets;
pub(crate) mod restart;
pub(crate) mod snippet_removal;
pub(crate) mod snippets;
pub(crate) mod stale_volume;
pub(crate) mod vendor;
