//! How the cluster compares and stores tags, which the datacenter option `tag-style` decides.

use std::collections::BTreeSet;

use pvbook_converge::{Pve, Result};
use pvbook_pve::{flag, tags};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TagStyle {
    /// The cluster tells `Web` from `web`.
    pub keeps_case: bool,
    keeps_order: bool,
}

impl TagStyle {
    pub async fn read(pve: &Pve<'_>) -> Result<Self> {
        let options = match pve.cached_settings("/cluster/options").await {
            Err(error) if error.is_forbidden() => return Ok(Self::default()),
            options => options?,
        };
        let style = &options["tag-style"];
        Ok(Self {
            keeps_case: flag(&style["case-sensitive"]),
            keeps_order: style["ordering"] == "config",
        })
    }

    /// The tags as PVE writes them into the config (pve-guest-common, `get_unique_tags` in GuestHelpers.pm).
    pub fn stored(self, given: &str) -> String {
        let mut stored: Vec<String> = Vec::new();
        for tag in tags::split(given) {
            let tag = if self.keeps_case {
                tag.to_owned()
            } else {
                tag.to_lowercase()
            };
            if !stored.contains(&tag) {
                stored.push(tag);
            }
        }
        if !self.keeps_order {
            stored.sort();
        }
        stored.join(";")
    }
}

/// Whether the two hold the same tags, even in their case.
pub(super) fn are_identical(old: &str, new: &str) -> bool {
    tags::split(old).collect::<BTreeSet<_>>() == tags::split(new).collect()
}

/// Whether nothing but case sets the two apart.
pub(super) fn differ_only_in_case(old: &str, new: &str) -> bool {
    tags::set(old) == tags::set(new) && !are_identical(old, new)
}
