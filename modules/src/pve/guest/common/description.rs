//! A write of nothing but a guest's description.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{Guest, Result};
use pvbook_pve::Request;

use super::Description;

/// The request, fenced by the config's digest, and the guest as it leaves it.
pub(crate) fn description_write(
    guest: &Guest,
    description: &Description,
) -> Result<(Request, Guest)> {
    let mut description = description.clone();
    if let Some(marker) = &mut description.marker {
        Membership::tie_to(guest, marker);
    }
    let text = Some(description.encode()?).filter(|text| !text.is_empty());
    let mut request = Request::put(guest.path("/config"));
    request = match &text {
        Some(text) => request.param("description", text),
        None => request.param("delete", "description"),
    };
    if let Some(digest) = &guest.digest {
        request = request.param("digest", digest);
    }
    let mut after = guest.clone();
    after.set("description", text);
    Ok((request, after))
}
