//! Who uses a mapping. PVE removes one without looking, and a VM that names it can then no longer start.

use pvbook_converge::{Pve, Result};
use pvbook_pve::NodeName;

use super::Usage;

impl Usage {
    /// The VMs that name a mapping of this kind, on `node` or on any.
    pub async fn of_mapping(
        pve: &Pve<'_>,
        kind: &str,
        id: &str,
        node: Option<&NodeName>,
    ) -> Result<Self> {
        // In `virtiofs`, the id needs no key (qemu-server, `Virtiofs.pm`).
        let (family, spellings) = match kind {
            "pci" => ("hostpci", vec![format!("mapping={id}")]),
            "usb" => ("usb", vec![format!("mapping={id}")]),
            _ => ("virtiofs", vec![format!("dirid={id}"), id.to_owned()]),
        };
        let mut usage = Self::default();
        for guest in usage.guests_mentioning(pve, id, node).await? {
            usage.add_settings(&guest, |key, value| {
                let mut parts = value.split(',');
                key.starts_with(family) && parts.any(|part| spellings.iter().any(|own| own == part))
            });
        }
        Ok(usage)
    }
}
