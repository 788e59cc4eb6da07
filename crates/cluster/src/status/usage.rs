//! PVE's figures for the use of memory, CPU and space, which a plan cannot work out.

use std::fmt;

use pvbook_pve::flag;

use crate::objects::HA_RESOURCES;
use crate::{Effect, Json, Pve, Resource, Result, Scope, UNKNOWN};

/// Whether PVE's figures for the use of memory, CPU and space still hold. Nobody can work out what they will be
/// after a guest or a file has changed, or on which storages: several can share one file system.
struct UsageIsKnown;

impl fmt::Display for UsageIsKnown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the use of memory and space")
    }
}

impl Resource for UsageIsKnown {
    type Value = bool;

    fn scopes(&self) -> Vec<Scope> {
        vec![
            Scope::config(None),
            Scope::power(None),
            Scope::snapshots(None),
            Scope::disks(None),
            Scope::all_files(),
            // HA starts and stops a guest to match its entry.
            HA_RESOURCES.scope(),
        ]
    }

    async fn fetch(&self, _: &Pve<'_>) -> Result<bool> {
        Ok(true)
    }

    async fn replaced_by(&self, _: &Effect, _: &Pve<'_>) -> Result<Option<bool>> {
        Ok(Some(false))
    }
}

/// The figures of usage in one row of the answer to a GET of `path`.
fn figures_in(path: &str, row: &Json) -> &'static [&'static str] {
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    match segments[..] {
        ["nodes"] => &["cpu", "mem", "disk"],
        ["cluster", "resources"] if row["type"] == "node" || row["type"] == "storage" => {
            &["cpu", "mem", "disk"]
        }
        ["nodes", _, "status"] => &[
            "cpu", "idle", "wait", "loadavg", "memory", "swap", "ksm", "rootfs",
        ],
        // PVE does not measure a storage that is inactive.
        ["nodes", _, "storage"] | ["nodes", _, "storage", _, "status"] if flag(&row["active"]) => {
            &["used", "avail", "used_fraction"]
        }
        _ => &[],
    }
}

impl Pve<'_> {
    /// In the rows of the answer to a GET of `path`, replaces each figure that earlier steps would have changed with
    /// [`UNKNOWN`]. Every read that hands PVE's own rows to a module passes through here.
    pub(crate) async fn mask_usage(&self, path: &str, rows: &mut [Json]) -> Result<()> {
        let has_figures = rows.iter().any(|row| !figures_in(path, row).is_empty());
        if !has_figures || self.read(UsageIsKnown).await? {
            return Ok(());
        }
        for row in rows {
            for key in figures_in(path, row) {
                if let Some(figure) = row.get_mut(key) {
                    *figure = UNKNOWN.into();
                }
            }
        }
        Ok(())
    }
}
