//! Keeping a restored copy from passing for the guest that was backed up.

use pvbook_cluster::volume::owner_of;
use pvbook_converge::{Diff, Found, Guest, GuestKind, Pve, Result};

use pvbook_pve::props::Props;

/// A setting that the request gives in place of the backup's.
pub(super) struct Override {
    pub key: String,
    pub value: String,
    pub privileges: &'static [&'static str],
    pub diffs: Vec<Diff>,
}

/// Whether a guest may still be using what the backup holds.
pub(super) async fn source_remains(pve: &Pve<'_>, archive: &str, copy: &Guest) -> Result<bool> {
    match owner_of(archive) {
        Some(source) if source == copy.vmid => Ok(false),
        Some(source) => match pve.guest(source).await {
            // Another host may be restoring the original in this very task. Which of the two is quicker must not
            // decide whether they end up with one address.
            Ok(Found::Absent) => pve.may_belong_to_peer(source),
            // One that cannot be read, as its node is down, may come back.
            _ => Ok(true),
        },
        None => Ok(true),
    }
}

/// What PVE's `unique` leaves alone: static addresses, and starting with the node.
pub(super) fn overrides(copy: &Guest) -> Result<Vec<Override>> {
    let (family, privileges): (_, &[&str]) = match copy.kind {
        GuestKind::Vm => ("ipconfig", &["VM.Config.Cloudinit", "VM.Config.Network"]),
        GuestKind::Container => ("net", &["VM.Config.Network"]),
    };
    let mut overrides = Vec::new();
    for (key, value) in copy
        .config
        .iter()
        .filter(|(key, _)| key.starts_with(family))
    {
        let mut props = Props::parse(key, value)?;
        let mut diffs = Vec::new();
        for (part, gateway, automatic) in [("ip", "gw", "dhcp"), ("ip6", "gw6", "auto")] {
            if let Some(address) = props.get(part).filter(|address| address.contains('/')) {
                diffs.push(Diff::value(
                    format!("{key}.{part}"),
                    Some(address.into()),
                    Some(automatic.into()),
                ));
                props.set(part, automatic)?;
                props.remove(gateway);
            }
        }
        if !diffs.is_empty() {
            // PVE draws a MAC address for a NIC that is given without one.
            props.remove("hwaddr");
            overrides.push(Override {
                key: key.clone(),
                value: props.to_string(),
                privileges,
                diffs,
            });
        }
    }
    if copy.get("onboot") == Some("1") {
        let diffs = vec![Diff::value("onboot", Some("1".into()), Some("0".into()))];
        let privileges = &["VM.Config.Options"];
        overrides.push(Override {
            key: "onboot".into(),
            value: "0".into(),
            privileges,
            diffs,
        });
    }
    Ok(overrides)
}
